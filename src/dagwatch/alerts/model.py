"""The alert model, which other features use to report a current problem."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple, get_args

from dagwatch.domain.diagnosis import Diagnosis
from dagwatch.domain.facts import DatasetName

# Ordered from most likely cause to most likely effect: an incident's primary alert has the earliest kind.
AlertKind = Literal[
    "source_down",
    "scheduler_down",
    "queue_stalled",
    "import_error",
    "task_failed",
    "dag_failed",
    "execution_status",
    "auto_paused",
    "unpause_failed",
    "check_failed",
    "stuck_queued",
    "overrun",
    "missed_run",
    "freshness",
    "execution_time",
    "queue_time",
    "job_duration",
    "deadline_missed",
    "deadline_at_risk",
    "check_warning",
    "creep",
]
ALERT_KINDS: tuple[AlertKind, ...] = get_args(AlertKind)

OUTAGE_KINDS = frozenset({"source_down", "scheduler_down", "queue_stalled"})
FAILURE_KINDS = frozenset({"task_failed", "dag_failed", "execution_status"})
# The kinds whose error is an exception or a log.
DIAGNOSED_KINDS = FAILURE_KINDS | {"import_error"}
OVERDUE_KINDS = frozenset({"missed_run", "freshness", "stuck_queued", "overrun"})
SLOWDOWN_KINDS = frozenset({"execution_time", "queue_time", "job_duration"})
PAUSE_KINDS = frozenset({"auto_paused", "unpause_failed"})
DEADLINE_KINDS = frozenset({"deadline_missed", "deadline_at_risk"})
# Listed as incidents, but never sent as notifications.
INFO_KINDS = frozenset({"check_warning", "creep"})

# The subject of the failure alerts of backfill runs.
BACKFILL_SUBJECT = "backfill"

# The clear reason of an alert whose problem has ended with a success. Any other reason is a sentence of its own.
RECOVERED = "Recovered."


class AlertKey(NamedTuple):
    """At most one alert is open for each key."""

    source_id: int | None
    kind: str
    dag_id: str | None = None
    task_id: str | None = None
    subject: str = ""


@dataclass(frozen=True, kw_only=True)
class Alert:
    kind: AlertKind
    source_id: int | None
    # One sentence that explains why the alert fired.
    summary: str
    # When the problem started, which may be long before it was detected.
    since: datetime
    dag_id: str | None = None
    task_id: str | None = None
    # The file, deadline or check that the alert refers to, if any.
    subject: str = ""
    run_id: str | None = None
    map_index: int = -1
    try_number: int | None = None
    # With run_id and try_number, distinguishes a new occurrence from a duplicate report of the same one.
    occurrence_key: str = ""
    error: str | None = None
    diagnosis: Diagnosis | None = None
    dataset: DatasetName | None = None
    # Known causes, as (source_id, dag_id, task_id).
    cause_task_keys: tuple[tuple[int, str, str | None], ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
    # Older occurrences that are still unresolved. One evaluation can find several failed runs.
    earlier_occurrences: tuple[Alert, ...] = ()

    @property
    def key(self) -> AlertKey:
        return AlertKey(self.source_id, self.kind, self.dag_id, self.task_id, self.subject)

    @property
    def label(self) -> str:
        """The task, DAG, file, check or deadline that the alert is about. It is empty for an outage."""
        return " / ".join(filter(None, [self.dag_id, self.task_id])) or self.subject

    @property
    def cause(self) -> str | None:
        """The error in one line, if it is known."""
        if self.kind in DIAGNOSED_KINDS:
            return self.diagnosis.cause if self.diagnosis else None
        return self.error and self.error.strip().partition("\n")[0]

    @property
    def signature(self) -> str | None:
        """Equal for two occurrences with the same cause. None if the error does not say what the cause is."""
        return self.diagnosis.signature if self.diagnosis and not self.diagnosis.is_wrapper else None

    @property
    def is_diagnosis_pending(self) -> bool:
        """Whether the cause of a failed task is unknown, and its log may still arrive."""
        return self.kind == "task_failed" and not (self.signature or (self.diagnosis and self.diagnosis.excerpt_lines))

    @property
    def is_backfill(self) -> bool:
        return self.kind in FAILURE_KINDS and self.subject == BACKFILL_SUBJECT

    @property
    def is_below_threshold(self) -> bool:
        """Whether its rule requires more consecutive failures before it is sent."""
        return bool(self.details.get("failure_count", 0) < self.details.get("required_failures", 0))

    @property
    def level(self) -> int:
        """The severity: 0 is slow, 1 is late, and 2 is failed."""
        if self.kind in SLOWDOWN_KINDS | INFO_KINDS or self.kind == "overrun":
            return 0
        return 1 if self.kind in OVERDUE_KINDS or self.kind == "deadline_at_risk" else 2


@dataclass(frozen=True, kw_only=True)
class StoredAlert(Alert):
    """An alert with its history. `since` is the first occurrence; run_id and summary are the latest."""

    id: int
    incident_id: int | None = None
    # False once its incident has resolved.
    in_open_incident: bool = True
    first_run_id: str | None = None
    last_at: datetime
    repeats: int = 0
    cleared_at: datetime | None = None
    clear_reason: str | None = None
    fingerprints: tuple[str, ...] = ()
    # When the DAG's last successful run before this alert started.
    last_good_at: datetime | None = None

    @property
    def is_open(self) -> bool:
        return self.cleared_at is None

    @property
    def is_firing(self) -> bool:
        """Whether the alert is open and has not been resolved by hand."""
        return self.is_open and self.in_open_incident
