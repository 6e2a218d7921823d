"""Metric definitions and their settings. A narrower scope overrides a wider one, field by field."""

from collections.abc import Collection, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, Self

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, model_validator

from dagwatch.catalog.holiday_calendars import get_calendar, load_calendars
from dagwatch.catalog.sources import get_source
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.statements import build_json_contains
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.health import metric_settings
from dagwatch.db.tables.sources import sources
from dagwatch.domain.anomaly.thresholds import MIN_SAMPLE_COUNT, Rule, Sensitivity
from dagwatch.domain.errors import ModelFieldError
from dagwatch.domain.holiday_calendars import NO_CALENDAR, CalendarConfig

Metric = Literal[
    "dag_failure",
    "task_failure",
    "freshness",
    "execution_status",
    "job_duration",
    "execution_time",
    "queue_time",
    "overrun",
    "stuck_queued",
    "creep",
    "import_error",
    "source_down",
    "scheduler_down",
    "queue_stalled",
]
DurationMetric = Literal["job_duration", "execution_time", "queue_time"]
# The column of `run_results` that each duration metric reads.
DURATION_COLUMNS: dict[DurationMetric, str] = {
    "job_duration": "duration_s",
    "execution_time": "duration_s",
    "queue_time": "queued_s",
}
ScopeLevel = Literal["source", "dag", "task"]
Seconds = Annotated[float, Field(ge=0, le=10**9)]
Name = Annotated[str, Field(min_length=1, max_length=500, pattern=r"^[^\x00]*$")]


@dataclass(frozen=True)
class MetricDefinition:
    label: str
    description: str
    # The narrowest scope at which it can be set.
    level: ScopeLevel
    fields: tuple[str, ...] = ()
    rule: Rule = Rule()  # noqa: RUF009
    enabled: bool = True


_THRESHOLD_FIELDS = ("sensitivity", "history", "min_change_s", "min_s", "max_s")
_FAILURE_FIELDS = ("consecutive_failures", "backfills")
_FAILURE_METRICS: tuple[Metric, ...] = ("dag_failure", "task_failure", "execution_status")
# The defaults of the fields that `Rule` does not have.
_OPTION_DEFAULTS = {"consecutive_failures": 1, "backfills": False, "holidays": NO_CALENDAR}
# Below failures.RESULT_LIMIT, the number of results that an evaluation reads.
MAX_CONSECUTIVE_FAILURES = 30
METRICS: dict[Metric, MetricDefinition] = {
    "dag_failure": MetricDefinition("DAG failure", "A run failed.", "dag", _FAILURE_FIELDS),
    "task_failure": MetricDefinition("Task failure", "A task failed and will not be retried.", "task", _FAILURE_FIELDS),
    "freshness": MetricDefinition(
        "Freshness", "A run is late by its schedule or cadence.", "dag", ("sensitivity", "max_s", "holidays")
    ),
    "execution_status": MetricDefinition(
        "Execution status", "1 for a success, 0 for a failure.", "dag", ("consecutive_failures",), enabled=False
    ),
    "job_duration": MetricDefinition(
        "Job duration", "A run took an unusual time.", "dag", _THRESHOLD_FIELDS, enabled=False
    ),
    "execution_time": MetricDefinition("Execution time", "A task took an unusual time.", "task", _THRESHOLD_FIELDS),
    "queue_time": MetricDefinition(
        "Queue time",
        "A task waited unusually long for a worker.",
        "task",
        ("sensitivity", "history", "min_change_s", "max_s"),
        Rule(min_change_s=600, has_lower_limit=False),
    ),
    "overrun": MetricDefinition("Running too long", "A run or task is still running past its threshold.", "task"),
    "stuck_queued": MetricDefinition("Stuck in the queue", "A run or task is still queued past its threshold.", "task"),
    "creep": MetricDefinition("Duration trend", "Durations grow a little every day. No notification is sent.", "task"),
    "import_error": MetricDefinition("Import error", "Airflow cannot import a DAG file.", "source"),
    "source_down": MetricDefinition(
        "Source down", "Airflow is unreachable or sends no data.", "source", ("max_s", "holidays")
    ),
    "scheduler_down": MetricDefinition(
        "Scheduler down", "The scheduler has no heartbeat.", "source", ("max_s",), Rule(max_s=60)
    ),
    "queue_stalled": MetricDefinition(
        "Queue stalled", "Tasks are queued and none starts.", "source", ("max_s",), Rule(max_s=600)
    ),
}


class Setting(BaseModel):
    """An omitted field is inherited from the wider scopes."""

    model_config = ConfigDict(extra="forbid")

    enabled: bool | None = None
    sensitivity: Sensitivity | None = None
    history: Annotated[int, Field(ge=MIN_SAMPLE_COUNT, le=1000)] | None = None
    min_change_s: Seconds | None = None
    min_s: Seconds | None = None
    max_s: Seconds | None = None
    consecutive_failures: Annotated[int, Field(ge=1, le=MAX_CONSECUTIVE_FAILURES)] | None = None
    backfills: bool | None = None
    # The name of a holiday calendar, or NO_CALENDAR.
    holidays: Name | None = None

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        if self.max_s is not None and self.max_s <= (self.min_s or 0):
            raise ModelFieldError(
                f"The upper limit must be above {'the lower limit' if self.min_s else 'zero'}.",
                field="max_s",
                detail="max_s must be above zero and above min_s",
            )
        return self


class ScopeSettings(BaseModel):
    """The settings of one scope. Without source, tag, dag_id and task_id, the scope is global."""

    model_config = ConfigDict(extra="forbid")

    source: Name | None = None
    tag: Name | None = None
    dag_id: Name | None = None
    task_id: Name | None = None
    metrics: dict[Metric, Setting] = {}
    # The calendars that `metrics` names. `list_settings` and `resolve_calendars` load them.
    _calendars: dict[str, CalendarConfig] = PrivateAttr(default={})

    @model_validator(mode="after")
    def _validate_scope(self) -> Self:
        if (self.dag_id and not self.source) or (self.task_id and not self.dag_id) or (self.tag and self.dag_id):
            raise ValueError("the scope must be source, tag, both, or source and dag_id with an optional task_id")
        for metric, setting in self.metrics.items():
            if metric not in self.list_allowed_metrics():
                raise ValueError(f"{metric} cannot be set for anything narrower than a {METRICS[metric].level}")
            fields = ("enabled", *METRICS[metric].fields)
            if unsupported_fields := [name for name in setting.model_dump(exclude_none=True) if name not in fields]:
                raise ValueError(f"{metric} has no {unsupported_fields[0]}; it takes {', '.join(fields)}")
        return self

    def list_allowed_metrics(self) -> list[Metric]:
        levels = (
            ("task",) if self.task_id else ("task", "dag") if self.dag_id or self.tag else ("task", "dag", "source")
        )
        return [metric for metric, definition in METRICS.items() if definition.level in levels]

    @property
    def scope(self) -> tuple[str | None, str | None, str | None, str | None]:
        return self.source, self.tag, self.dag_id, self.task_id

    @property
    def label(self) -> str:
        return ", ".join(f"{key} {value}" for key, value in self if isinstance(value, str)) or "the global scope"

    @property
    def calendar_names(self) -> set[str]:
        return {setting.holidays for setting in self.metrics.values() if setting.holidays} - {NO_CALENDAR}


class EffectiveRules:
    """The effective settings of one source or DAG, or of one of its tasks when a method is given `task_id`."""

    def __init__(
        self,
        all_settings: Iterable[ScopeSettings],
        source: str | None,
        tags: Collection[str] = (),
        dag_id: str | None = None,
        timezone: str | None = None,
    ) -> None:
        self._timezone = timezone
        applicable_settings = [
            scope_settings
            for scope_settings in all_settings
            if scope_settings.dag_id in (None, dag_id)
            and scope_settings.source in (None, source)
            and (not scope_settings.tag or scope_settings.tag in tags)
        ]
        self._settings = sorted(applicable_settings, key=_get_precedence)

    def override_setting(self, metric: Metric, setting: Setting) -> Self:
        """Return a copy in which `setting` takes precedence over every scope."""
        rules = copy(self)
        rules._settings = [*self._settings, ScopeSettings(metrics={metric: setting})]
        return rules

    def get_values(self, metric: Metric, task_id: str | None = None) -> dict[str, Any]:
        definition = METRICS[metric]
        values = {"enabled": definition.enabled} | {
            name: _OPTION_DEFAULTS[name] if name in _OPTION_DEFAULTS else getattr(definition.rule, name)
            for name in definition.fields
        }
        for scope_settings in self._settings:
            if metric in scope_settings.metrics and scope_settings.task_id in (None, task_id):
                values |= scope_settings.metrics[metric].model_dump(exclude_none=True)
        if metric in _FAILURE_METRICS:
            values["consecutive_failures"] = self.get_required_failures(task_id)
        return values

    def get_required_failures(self, task_id: str | None) -> int:
        """The failure rules share one threshold, since one failure fires several: the narrowest scope's highest."""
        for scope_settings in reversed(self._settings):
            counts = [setting.consecutive_failures or 0 for setting in scope_settings.metrics.values()]
            if any(counts) and scope_settings.task_id in (None, task_id):
                return max(counts)
        return 1

    @property
    def has_failure_thresholds(self) -> bool:
        return any(setting.consecutive_failures for scope in self._settings for setting in scope.metrics.values())

    @property
    def has_backfill_rules(self) -> bool:
        return any(setting.backfills for scope in self._settings for setting in scope.metrics.values())

    def alerts_on_backfills(self, task_id: str) -> bool:
        """An empty `task_id` stands for the DAG's runs."""
        values = self.get_values("task_failure" if task_id else "dag_failure", task_id)
        return bool(values["enabled"] and values["backfills"])

    def is_enabled(self, metric: Metric, task_id: str | None = None) -> bool:
        return bool(self.get_values(metric, task_id)["enabled"])

    def get_rule(self, metric: Metric, task_id: str | None = None) -> Rule:
        values = self.get_values(metric, task_id)
        del values["enabled"]
        if (name := values.pop("holidays", NO_CALENDAR)) != NO_CALENDAR:
            calendar = next((scope._calendars[name] for scope in self._settings if name in scope._calendars), None)
            values["holidays"] = calendar and calendar.get_holidays(calendar.timezone or self._timezone)
        return Rule(**values, has_lower_limit=METRICS[metric].rule.has_lower_limit)


def _get_precedence(scope_settings: ScopeSettings) -> tuple[str, ...]:
    return (
        scope_settings.task_id or "",
        scope_settings.dag_id or "",
        scope_settings.tag or "",
        scope_settings.source or "",
    )


_SELECT_SETTINGS = sa.select(
    sources.c.name.label("source"), *metric_settings.c["tag", "dag_id", "task_id", "metrics"]
).select_from(metric_settings.outerjoin(sources))


def list_settings(conn: sa.Connection) -> list[ScopeSettings]:
    """Return the settings of all scopes, widest first."""
    all_settings = [ScopeSettings.model_validate(row._asdict()) for row in conn.execute(_SELECT_SETTINGS)]
    _attach_calendars(conn, all_settings)
    return sorted(all_settings, key=_get_precedence)


def _attach_calendars(conn: sa.Connection, all_settings: Sequence[ScopeSettings]) -> None:
    calendars = load_calendars(conn, (name for settings in all_settings for name in settings.calendar_names))
    for settings in all_settings:
        settings._calendars = calendars


def resolve_calendars(conn: sa.Connection, scope_settings: ScopeSettings) -> None:
    """Load the calendars of settings that are not stored yet. Raise an error if one does not exist."""
    scope_settings._calendars = {
        setting.holidays: get_calendar(conn, setting.holidays, f"metrics.{metric}.holidays")
        for metric, setting in scope_settings.metrics.items()
        if setting.holidays and setting.holidays != NO_CALENDAR
    }


def save_settings(conn: sa.Connection, scope_settings: ScopeSettings, now: datetime) -> None:
    """Replace the scope's settings and schedule the re-evaluation of its DAGs and sources."""
    acquire_lock(conn, Lock.ALERT_RULES)
    resolve_calendars(conn, scope_settings)
    source_id = get_source(conn, scope_settings.source).id if scope_settings.source else None
    scope = {
        "source_id": source_id,
        "tag": scope_settings.tag,
        "dag_id": scope_settings.dag_id,
        "task_id": scope_settings.task_id,
    }
    conn.execute(metric_settings.delete().where(*(metric_settings.c[name] == value for name, value in scope.items())))
    metrics = {
        name: overrides
        for name, setting in scope_settings.metrics.items()
        if (overrides := setting.model_dump(exclude_none=True))
    }
    if metrics:
        conn.execute(metric_settings.insert().values(**scope, metrics=metrics))
    schedule_reevaluation(conn, scope_settings, now)


def schedule_reevaluation(conn: sa.Connection, scope_settings: ScopeSettings, now: datetime) -> None:
    source_id = get_source(conn, scope_settings.source).id if scope_settings.source else None
    schedule_jobs(conn, JobKind.REEVALUATE_DAG, list_dag_pks_in_scope(conn, scope_settings), now)
    schedule_jobs(
        conn, JobKind.EVALUATE_SOURCE, [source_id] if source_id else list(conn.scalars(sa.select(sources.c.id))), now
    )


def list_dag_pks_in_scope(conn: sa.Connection, scope: ScopeSettings) -> list[int]:
    query = sa.select(dags.c.id).order_by(dags.c.id)
    if scope.source:
        query = query.where(dags.c.source_id == get_source(conn, scope.source).id)
    if scope.tag:
        query = query.where(build_json_contains(conn, dags.c.tags, scope.tag))
    if scope.dag_id:
        query = query.where(dags.c.dag_id == scope.dag_id)
    return list(conn.scalars(query))
