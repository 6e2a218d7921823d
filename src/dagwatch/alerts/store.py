"""Raises and clears alerts. Each change schedules the job that groups them into incidents."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from dagwatch.alerts.model import FAILURE_KINDS, RECOVERED, Alert, AlertKey, StoredAlert
from dagwatch.alerts.timeline import find_recorded_occurrences, format_occurrence, queue_alert_events
from dagwatch.catalog.try_diagnoses import parse_diagnosis
from dagwatch.db.bulk import in_list
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.statements import build_insert
from dagwatch.db.tables.alerts import alerts
from dagwatch.db.tables.catalog import dags, runs
from dagwatch.domain.diagnosis import Diagnosis
from dagwatch.domain.facts import DatasetName

_SELECT_ALERTS = sa.select(*(alerts.c[field.name] for field in fields(StoredAlert) if field.name in alerts.c))
_SELECT_ALERTS = _SELECT_ALERTS.order_by(alerts.c.id)
# Prebuilt, because every evaluation runs it.
_SELECT_OPEN_DAG_ALERTS = _SELECT_ALERTS.where(
    alerts.c.source_id == sa.bindparam("source_id"), alerts.c.cleared_at.is_(None), in_list(alerts.c.dag_id)
)
_OVERWRITTEN_FIELDS = (
    "run_id",
    "map_index",
    "try_number",
    "occurrence_key",
    "summary",
    "dataset",
    "cause_task_keys",
    "details",
)
_GROUPING_FIELDS = ("repeats", "since", "last_at", "fingerprints", "cause_task_keys", "error", "diagnosis")
_UPDATE_ALERT = alerts.update().where(alerts.c.id == sa.bindparam("alert_id"))
_SELECT_LAST_SUCCESSFUL_RUN = (
    sa.select(runs.c.run_id, runs.c.started_at)
    .join(dags, dags.c.id == runs.c.dag_pk)
    .where(dags.c.source_id == sa.bindparam("source_id"), dags.c.dag_id == sa.bindparam("dag_id"))
    .where(runs.c.sort_at <= sa.bindparam("before"), runs.c.ended_at < sa.bindparam("before"))
    .where(runs.c.state == "success", runs.c.started_at.is_not(None))
    .order_by(runs.c.sort_at.desc())
    .limit(1)
)


def compute_digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(msgspec.json.encode(list(parts))).hexdigest()[:32]


def load_alerts(conn: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[StoredAlert]:
    return [_build_stored_alert(row) for row in conn.execute(_SELECT_ALERTS.where(*conditions)).mappings()]


def load_open_alerts(
    conn: sa.Connection, source_id: int | None, dag_ids: Collection[str] | None = None
) -> list[StoredAlert]:
    if source_id is not None and dag_ids is not None:
        rows = conn.execute(_SELECT_OPEN_DAG_ALERTS, {"source_id": source_id, "ids": list(dag_ids)})
        return [_build_stored_alert(row) for row in rows.mappings()]
    dag_conditions = [] if dag_ids is None else [alerts.c.dag_id.in_(dag_ids)]
    return load_alerts(conn, alerts.c.source_id == source_id, alerts.c.cleared_at.is_(None), *dag_conditions)


def sync_alerts(
    conn: sa.Connection,
    source_id: int | None,
    kinds: Collection[str],
    firing_alerts: Iterable[Alert],
    now: datetime,
    dag_ids: Collection[str] | None = None,
    *,
    get_clear_reason: Callable[[StoredAlert], str] = lambda _: RECOVERED,
) -> None:
    """Raise `firing_alerts` and clear the source's other open alerts of `kinds`, limited to `dag_ids` if given."""
    firing_by_key = {alert.key: alert for alert in firing_alerts}
    open_alerts = load_open_alerts(conn, source_id, dag_ids)
    ended_alerts = [alert for alert in open_alerts if alert.kind in kinds and alert.key not in firing_by_key]
    _mark_cleared(conn, [(alert, get_clear_reason(alert)) for alert in ended_alerts], now)
    raise_alerts(conn, firing_by_key.values(), now)


def clear_alerts(conn: sa.Connection, keys: Iterable[AlertKey], now: datetime, reason: str = RECOVERED) -> None:
    """`reason` is a sentence. Leave it as RECOVERED only if a success has been observed."""
    _mark_cleared(conn, [(alert, reason) for alert in _load_open_alerts_by_key(conn, list(keys)).values()], now)


def raise_alerts(conn: sa.Connection, firing_alerts: Iterable[Alert], now: datetime) -> None:
    firing_by_key = {alert.key: alert for alert in firing_alerts}
    open_alerts = _load_open_alerts_by_key(conn, firing_by_key)
    # After a manual resolution, only a new occurrence opens another incident.
    recurring_alerts = [
        stored_alert
        for key, stored_alert in open_alerts.items()
        if not stored_alert.in_open_incident and _is_new_occurrence(stored_alert, firing_by_key[key])
    ]
    _mark_cleared(
        conn, [(alert, "It occurred again, which opened another incident.") for alert in recurring_alerts], now
    )
    for stored_alert in recurring_alerts:
        del open_alerts[stored_alert.key]

    occurrences_by_key = _find_new_occurrences(conn, firing_by_key.values(), open_alerts)
    new_rows, updates, events, needs_regrouping = [], [], [], False
    for key, alert in firing_by_key.items():
        if key not in open_alerts:
            new_rows.append(_build_new_row(conn, alert, occurrences_by_key[key]))
            continue
        stored_alert = open_alerts[key]
        values = _build_update_values(stored_alert, alert, len(occurrences_by_key[key]))
        if changed_names := {name for name, value in values.items() if getattr(stored_alert, name) != value}:
            updates.append(values | {"alert_id": stored_alert.id})
        # A running task's summary changes on every evaluation, so only changes to _GROUPING_FIELDS trigger regrouping.
        needs_regrouping = needs_regrouping or not changed_names.isdisjoint(_GROUPING_FIELDS)
        needs_regrouping |= alert.is_below_threshold != stored_alert.is_below_threshold
        if (
            alert.cause not in (None, stored_alert.cause)
            and "diagnosis" in changed_names
            and not occurrences_by_key[key]
        ):
            events.append(_build_event(stored_alert.id, alert, "error", now, format_occurrence(alert)))
    if new_rows or needs_regrouping:
        schedule_regrouping(conn, now)
    if updates:
        conn.execute(_UPDATE_ALERT, updates)
    if new_rows:
        conn.execute(build_insert(conn, alerts).on_conflict_do_nothing(), new_rows)
        open_alerts |= _load_open_alerts_by_key(conn, firing_by_key.keys() - open_alerts.keys())
    events += [
        _build_event(open_alerts[key].id, occurrence, "alert", occurrence.since, format_occurrence(occurrence))
        | {"occurrence_digest": _compute_occurrence_digest(occurrence)}
        for key, occurrences in occurrences_by_key.items()
        for occurrence in occurrences
    ]
    queue_alert_events(conn, events)


def schedule_regrouping(conn: sa.Connection, now: datetime) -> None:
    acquire_lock(conn, Lock.INCIDENTS)
    schedule_jobs(conn, JobKind.GROUP_ALERTS, [""], now)


def find_last_successful_run(conn: sa.Connection, alert: Alert) -> sa.Row[str, datetime] | None:
    parameters = {"source_id": alert.source_id, "dag_id": alert.dag_id, "before": alert.since}
    return conn.execute(_SELECT_LAST_SUCCESSFUL_RUN, parameters).first() if alert.dag_id else None


def _build_stored_alert(row: sa.RowMapping) -> StoredAlert:
    values = dict(row)
    values["dataset"] = row["dataset"] and DatasetName(**row["dataset"])
    values["cause_task_keys"] = tuple(map(tuple, row["cause_task_keys"]))
    values["diagnosis"] = parse_diagnosis(row["diagnosis"])
    values["fingerprints"] = tuple(row["fingerprints"])
    return StoredAlert(**values)


def _load_open_alerts_by_key(conn: sa.Connection, keys: Collection[AlertKey]) -> dict[AlertKey, StoredAlert]:
    digests = [compute_digest(key) for key in keys]
    chunks = (digests[start : start + 5000] for start in range(0, len(digests), 5000))
    return {alert.key: alert for chunk in chunks for alert in load_alerts(conn, alerts.c.open_key.in_(chunk))}


def _mark_cleared(conn: sa.Connection, reasons: Collection[tuple[StoredAlert, str]], now: datetime) -> None:
    if not reasons:
        return
    schedule_regrouping(conn, now)
    values = {"cleared_at": now, "open_key": None}
    conn.execute(_UPDATE_ALERT, [values | {"alert_id": alert.id, "clear_reason": reason} for alert, reason in reasons])
    queue_alert_events(
        conn,
        [
            _build_event(alert.id, alert, "cleared", now, f"{alert.label}: {reason}" if alert.label else reason)
            for alert, reason in reasons
        ],
    )


def _build_event(alert_id: int, alert: Alert, kind: str, at: datetime, text: str) -> dict[str, Any]:
    event = {"alert_id": alert_id, "run_id": alert.run_id, "occurrence_digest": None}
    return event | {"kind": kind, "at": at, "text": text}


def _compute_occurrence_digest(alert: Alert) -> str:
    # An import error has no run, so only another error makes it a new occurrence.
    error = alert.error if alert.kind == "import_error" else None
    return compute_digest([*alert.key, alert.run_id, alert.try_number, alert.occurrence_key, error])


def _is_other_occurrence(stored_alert: StoredAlert, alert: Alert) -> bool:
    return _compute_occurrence_digest(stored_alert) != _compute_occurrence_digest(alert)


def _is_new_occurrence(stored_alert: StoredAlert, alert: Alert) -> bool:
    # After a successful rerun of its latest failure, an alert returns to an earlier one that is still unresolved.
    is_earlier_failure = alert.kind in FAILURE_KINDS and alert.since < stored_alert.last_at
    return _is_other_occurrence(stored_alert, alert) and not is_earlier_failure


def _find_new_occurrences(
    conn: sa.Connection, firing_alerts: Collection[Alert], open_alerts: Mapping[AlertKey, StoredAlert]
) -> dict[AlertKey, list[Alert]]:
    """Return the occurrences of each alert that are on no timeline yet, oldest first."""
    candidates = {
        _compute_occurrence_digest(occurrence): occurrence
        for alert in firing_alerts
        for occurrence in alert.earlier_occurrences
    }
    recorded_digests = find_recorded_occurrences(conn, candidates)
    occurrences_by_key: dict[AlertKey, list[Alert]] = {alert.key: [] for alert in firing_alerts}
    for digest, occurrence in candidates.items():
        if digest not in recorded_digests:
            occurrences_by_key[occurrence.key].append(occurrence)
    for alert in firing_alerts:
        if alert.key not in open_alerts or _is_new_occurrence(open_alerts[alert.key], alert):
            occurrences_by_key[alert.key].append(alert)
    return occurrences_by_key


def _get_fingerprints(diagnosis: Diagnosis | None) -> tuple[str, ...]:
    return (diagnosis.fingerprint,) if diagnosis and diagnosis.fingerprint else ()


def _build_new_row(conn: sa.Connection, alert: Alert, occurrences: Sequence[Alert]) -> dict[str, Any]:
    last_successful_run = find_last_successful_run(conn, alert)
    return {field.name: getattr(alert, field.name) for field in fields(Alert) if field.name in alerts.c} | {
        "open_key": compute_digest(alert.key),
        "in_open_incident": True,
        "first_run_id": alert.run_id,
        "repeats": len(occurrences) - 1,
        "last_at": alert.since,
        "last_good_at": last_successful_run.started_at if last_successful_run else None,
        "fingerprints": _get_fingerprints(alert.diagnosis),
    }


def _build_update_values(stored_alert: StoredAlert, alert: Alert, new_occurrence_count: int) -> dict[str, Any]:
    is_repeat = _is_other_occurrence(stored_alert, alert)
    error = alert.error or (None if is_repeat else stored_alert.error)
    diagnosis = alert.diagnosis or (None if is_repeat or error != stored_alert.error else stored_alert.diagnosis)
    # An alert stays in its group until the cause of its new occurrence is known.
    is_cause_pending = diagnosis is None or replace(alert, diagnosis=diagnosis).is_diagnosis_pending
    fingerprints = stored_alert.fingerprints if is_cause_pending else _get_fingerprints(diagnosis)
    # A different error is a new problem that may have a different cause, so it resets `since`.
    is_different_error = fingerprints != stored_alert.fingerprints
    return {name: getattr(alert, name) for name in _OVERWRITTEN_FIELDS} | {
        "error": error,
        "fingerprints": fingerprints,
        "diagnosis": diagnosis,
        "repeats": stored_alert.repeats + new_occurrence_count,
        "since": alert.since if is_different_error else stored_alert.since,
        "last_at": max(alert.since, stored_alert.last_at) if is_repeat else stored_alert.last_at,
    }
