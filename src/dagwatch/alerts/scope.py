"""The scope of an incident: the problems that it has had. It tells a new problem from a repeat of a known one."""

from collections.abc import Iterable
from typing import Any, Literal, Self

import msgspec

from dagwatch.alerts.model import DEADLINE_KINDS, FAILURE_KINDS, OUTAGE_KINDS, PAUSE_KINDS, StoredAlert

# joined: another DAG, task, check or file has the problem. worse: a delay became a failure. new_error: another cause.
Change = Literal["joined", "worse", "new_error"]


class _SubjectScope(msgspec.Struct, omit_defaults=True):
    """The problems of one DAG, file, deadline or source."""

    source_id: int | None
    level: int
    # The failed tasks and checks, or the kinds of outage.
    items: set[str] = set()
    signatures: set[str] = set()
    # The first failed run, its tries, and the tries that added to `signatures`. Their later facts are only details.
    first_tries: set[str] = set()


class IncidentScope:
    def __init__(self, stored: dict[str, Any] | None = None) -> None:
        self._subjects = msgspec.convert(stored or {}, dict[str, _SubjectScope])

    def to_json(self) -> dict[str, Any]:
        result: dict[str, Any] = msgspec.to_builtins(self._subjects, order="deterministic")
        return result

    @property
    def level(self) -> int:
        return max((subject.level for subject in self._subjects.values()), default=0)

    @property
    def subject_count(self) -> int:
        return len(self._subjects)

    @property
    def source_ids(self) -> set[int]:
        return {subject.source_id for subject in self._subjects.values() if subject.source_id is not None}

    def find_change(self, alert: StoredAlert) -> Change | None:
        """Return what `alert` adds to the scope, or None if it is a repeat or only gives more detail."""
        known = self._subjects.get(_get_subject_key(alert))
        if known is None:
            return "joined"
        if alert.level > known.level:
            return "worse"
        # The first failed task of a run that is known to have failed is only a detail.
        if alert.kind == "task_failed" and not known.items and _get_run_key(alert) in known.first_tries:
            return None
        is_other_try = (known.signatures or known.first_tries) and _get_try_key(alert) not in known.first_tries
        if alert.signature and alert.signature not in known.signatures and is_other_try:
            return "new_error"
        item = _get_item(alert)
        return "joined" if item and item not in known.items else None

    def add_alerts(self, alerts: Iterable[StoredAlert]) -> Self:
        for alert in alerts:
            known = self._subjects.setdefault(_get_subject_key(alert), _SubjectScope(alert.source_id, alert.level))
            item = _get_item(alert)
            if alert.kind in FAILURE_KINDS:
                # A scope that was migrated from release 0.1.0 has failed tasks without `first_tries`.
                is_first_failure = not (known.first_tries or (known.items and item in {None, *known.items}))
                if is_first_failure:
                    known.first_tries.add(_get_run_key(alert))
                is_in_first_run = item not in known.items and _get_run_key(alert) in known.first_tries
                if is_in_first_run or alert.signature not in {None, *known.signatures}:
                    known.first_tries.add(_get_try_key(alert))
            known.level = max(known.level, alert.level)
            known.items.update(filter(None, [item]))
            known.signatures.update(filter(None, [alert.signature]))
        return self

    def add_scope(self, other: IncidentScope) -> Self:
        for key, subject in other._subjects.items():
            known = self._subjects.setdefault(key, subject)
            known.level = max(known.level, subject.level)
            known.items |= subject.items
            known.signatures |= subject.signatures
            known.first_tries |= subject.first_tries
        return self


def _get_subject_key(alert: StoredAlert) -> str:
    if alert.kind in DEADLINE_KINDS:
        return f"deadline {alert.subject}"
    return f"{alert.source_id} {alert.dag_id or alert.subject}" + " backfill" * alert.is_backfill


def _get_item(alert: StoredAlert) -> str | None:
    if alert.kind in OUTAGE_KINDS | PAUSE_KINDS:
        return alert.kind
    return {"task_failed": alert.task_id, "check_failed": alert.subject}.get(alert.kind)


def _get_run_key(alert: StoredAlert) -> str:
    return f"run {alert.run_id}"


def _get_try_key(alert: StoredAlert) -> str:
    if alert.task_id is None:
        return _get_run_key(alert)
    return f"{alert.task_id} {alert.map_index} {alert.try_number} {alert.run_id}"
