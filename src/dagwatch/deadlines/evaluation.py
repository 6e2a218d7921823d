"""Evaluates deadlines, stores their occurrences, and raises and clears their alerts."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial

import sqlalchemy as sa

from dagwatch.alerts import Alert, clear_alerts, raise_alerts
from dagwatch.catalog.holiday_calendars import load_calendars
from dagwatch.db.bulk import Row
from dagwatch.db.engine import Database
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.deadlines import deadline_dags, deadline_occurrences, deadlines
from dagwatch.deadlines.access import load_dags_hidden_from_owners, redact_summary
from dagwatch.deadlines.alerting import build_alert, format_clear_reason
from dagwatch.deadlines.dependencies import find_dag_pks, find_writer_steps
from dagwatch.deadlines.forecast_inputs import ForecastDataLoader
from dagwatch.deadlines.occurrence_status import DeadlineEvaluator, Occurrence
from dagwatch.deadlines.store import load_deadline_alerts
from dagwatch.domain.anomaly.thresholds import DAY
from dagwatch.domain.deadline_windows import get_day_start, get_occurrence_interval
from dagwatch.domain.deadlines import DeadlineConfig
from dagwatch.domain.facts import DatasetName
from dagwatch.domain.forecast.profiles import ForecastStep

EVALUATION_INTERVAL = timedelta(seconds=30)
# Used while an occurrence is past due and its source has not yet reported the result.
FAST_POLL_INTERVAL = timedelta(seconds=3)
MAX_HISTORY_AGE = timedelta(days=90)
MAX_OCCURRENCES_PER_UPDATE = 100
# Only the latest occurrences stay open. Older ones that were missed and never completed are closed.
MAX_OPEN_OCCURRENCES = 3


@dataclass(frozen=True)
class _EvaluationResult:
    row: Row
    occurrences: list[Occurrence]
    changed_occurrences: list[Occurrence]
    # Whether the status or the alert of an occurrence changed, or an occurrence became due or final.
    has_new_decision: bool
    dag_pks: set[int]
    alert: Alert | None
    # Without current data from the source, the alert is neither raised nor cleared.
    is_undecided: bool
    next_evaluation_at: datetime


def update_deadlines(db: Database, deadline_ids: Collection[int], now: datetime) -> dict[int, datetime]:
    """Returns the time of the next evaluation by deadline id."""
    with db.read() as conn:
        results = _evaluate_deadlines(ForecastDataLoader(conn, now), deadline_ids)
        # Cached profiles only refresh the forecast. A decision is computed again from the database alone.
        if decided_ids := [result.row.id for result in results if result.has_new_decision]:
            results = [result for result in results if not result.has_new_decision]
            results += _evaluate_deadlines(ForecastDataLoader(conn, now, rebuild_profiles=True), decided_ids)
    with db.write() as conn:
        acquire_lock(conn, Lock.DEADLINES)
        # Skip deadlines that were changed or removed since the read. A change enqueues its own evaluation.
        current_versions = set(
            map(tuple, conn.execute(sa.select(*deadlines.c["id", "since"]).where(deadlines.c.id.in_(deadline_ids))))
        )
        results = [result for result in results if (result.row.id, result.row.since) in current_versions]
        upsert_rows(
            conn,
            deadline_occurrences,
            [vars(occurrence) for result in results for occurrence in result.changed_occurrences],
        )
        for result in results:
            _delete_replaced_occurrence(conn, result, now)
        _update_deadline_dags(
            conn, {(dag_pk, result.row.id) for result in results for dag_pk in result.dag_pks}, deadline_ids
        )
        firing_alerts = {result.alert.key: result.alert for result in results if result.alert}
        decided_results = {result.row.name: result for result in results if not result.is_undecided}
        for alert in load_deadline_alerts(conn, decided_results.keys()):
            if alert.key not in firing_alerts:
                result = decided_results[alert.subject]
                clear_alerts(conn, [alert.key], now, format_clear_reason(alert, result.occurrences, result.alert))
        raise_alerts(conn, firing_alerts.values(), now)
    return {result.row.id: result.next_evaluation_at for result in results}


def _evaluate_deadlines(loader: ForecastDataLoader, deadline_ids: Collection[int]) -> list[_EvaluationResult]:
    conn, now = loader.conn, loader.now
    rows = conn.execute(sa.select(deadlines).where(deadlines.c.id.in_(deadline_ids))).all()
    definitions = {row.id: DeadlineConfig(**row.definition) for row in rows}
    calendars = load_calendars(conn, (definition.holidays for definition in definitions.values()))
    open_occurrences = defaultdict(list)
    query = sa.select(deadline_occurrences).where(
        deadline_occurrences.c.is_open == sa.true(), deadline_occurrences.c.deadline_id.in_(deadline_ids)
    )
    for stored_row in conn.execute(query.order_by(deadline_occurrences.c.due_at)).mappings():
        open_occurrences[stored_row["deadline_id"]].append(Occurrence(**stored_row))
    target_steps = _load_target_steps(loader, rows, definitions)
    evaluator, results = DeadlineEvaluator(loader), []
    for row in rows:
        definition, steps, stored_occurrences = definitions[row.id], target_steps[row.id], open_occurrences[row.id]
        had_target = any(occurrence.opens_at for occurrence in stored_occurrences)
        get_next_due_at = partial(definition.get_next_due_at, holiday_calendar=calendars.get(definition.holidays or ""))
        occurrences = [
            evaluator.evaluate_occurrence(definition, steps, occurrence, had_target=had_target)
            for occurrence in _add_new_occurrences(row, get_next_due_at, stored_occurrences, now)
        ]
        occurrences = [
            replace(occurrence, is_open=False) for occurrence in occurrences[:-MAX_OPEN_OCCURRENCES]
        ] + occurrences[-MAX_OPEN_OCCURRENCES:]
        past_due = [occurrence for occurrence in occurrences if occurrence.is_open and occurrence.due_at <= now]
        is_result_pending = any(
            occurrence.status != "missed" and now - occurrence.due_at < 10 * EVALUATION_INTERVAL
            for occurrence in past_due
        )
        alert_occurrence = (
            next((occurrence for occurrence in past_due[::-1] if occurrence.status == "missed"), None)
            or next(filter(_is_unconfirmed, past_due[-1:]), None)
            or occurrences[-1]
        )
        is_undecided = any(
            occurrence.status != "missed" and not _is_unconfirmed(occurrence) for occurrence in past_due[-1:]
        ) or (alert_occurrence is occurrences[-1] and _is_unconfirmed(alert_occurrence))
        source_id = loader.dags[steps[0].dag_pk].source_id if steps else None
        dag_pks = loader.get_upstream_closure(step.dag_pk for step in steps)
        if alert := None if is_undecided else build_alert(definition, alert_occurrence, source_id):
            hidden_dags = load_dags_hidden_from_owners(conn, definition, dag_pks)
            alert = replace(alert, summary=redact_summary(alert.summary, hidden_dags))
        results.append(
            _EvaluationResult(
                row,
                occurrences,
                changed_occurrences=[occurrence for occurrence in occurrences if occurrence not in stored_occurrences],
                has_new_decision=list(map(_get_decision, occurrences)) != list(map(_get_decision, stored_occurrences)),
                dag_pks=dag_pks,
                alert=alert,
                is_undecided=is_undecided,
                next_evaluation_at=now + FAST_POLL_INTERVAL
                if is_result_pending
                else min(now + EVALUATION_INTERVAL, occurrences[-1].due_at),
            )
        )
    return results


def _is_unconfirmed(occurrence: Occurrence) -> bool:
    return occurrence.status == "unknown" and occurrence.alerting_since is not None


def _get_decision(occurrence: Occurrence) -> tuple[object, ...]:
    return occurrence.due_at, occurrence.status, occurrence.is_open, occurrence.alerting_since


def _delete_replaced_occurrence(conn: sa.Connection, result: _EvaluationResult, now: datetime) -> None:
    """When an edited deadline is due again in the same period, the new occurrence replaces the earlier one."""
    past_due = [occurrence for occurrence in result.changed_occurrences if occurrence.due_at <= now]
    if not past_due:
        return
    row, occurrence, columns = result.row, past_due[0], deadline_occurrences.c
    calendar = DeadlineConfig(**row.definition).calendar
    if occurrence.due_at != calendar.get_next_slot(row.since):
        return
    interval_s = get_occurrence_interval(calendar, occurrence.due_at)
    period_start = (
        get_day_start(occurrence.due_at, calendar.zone)
        if interval_s == DAY
        else occurrence.due_at - timedelta(seconds=interval_s / 2)
    )
    has_same_run = columns.opens_at == occurrence.opens_at if occurrence.opens_at else sa.false()
    is_replaced = (columns.due_at <= row.since) & ((columns.due_at >= period_start) | has_same_run)
    conn.execute(deadline_occurrences.delete().where(columns.deadline_id == row.id, is_replaced))


def _load_target_steps(
    loader: ForecastDataLoader, rows: Collection[Row], definitions: dict[int, DeadlineConfig]
) -> dict[int, list[ForecastStep]]:
    """Return the steps that must complete for each deadline id, and load their DAGs into `loader`."""
    datasets = {
        deadline_id: DatasetName(definition.dataset.namespace, definition.dataset.name)
        for deadline_id, definition in definitions.items()
        if definition.dataset
    }
    writers = find_writer_steps(loader.graph, set(datasets.values()))
    target_steps = {row.id: writers[datasets[row.id]] if row.id in datasets else [] for row in rows}
    dag_identities = {row.id: (row.source_id, definitions[row.id].dag_id or "") for row in rows if row.source_id}
    dag_pks = find_dag_pks(loader.conn, dag_identities.values())
    target_steps |= {
        deadline_id: [ForecastStep(dag_pks[dag_identity], definitions[deadline_id].task_id or "")]
        for deadline_id, dag_identity in dag_identities.items()
        if dag_identity in dag_pks
    }
    loader.load_dags(step.dag_pk for steps in target_steps.values() for step in steps)
    return {
        deadline_id: [step for step in steps if _has_step(loader, step)] for deadline_id, steps in target_steps.items()
    }


def _has_step(loader: ForecastDataLoader, step: ForecastStep) -> bool:
    if not step.task_id or step.task_id in loader.get_dag_state(step.dag_pk).profile.task_definitions:
        return True
    return any(
        step.task_id in loader.get_task_times(run) for run in loader.get_runs(step.dag_pk, loader.now.timestamp())
    )


def _add_new_occurrences(
    row: Row, get_next_due_at: Callable[[datetime], datetime], stored_occurrences: list[Occurrence], now: datetime
) -> list[Occurrence]:
    """Return the open occurrences, those that became due since the last evaluation, and the next one."""
    occurrences = stored_occurrences or [Occurrence(row.id, get_next_due_at(max(row.since, now - MAX_HISTORY_AGE)))]
    while occurrences[-1].due_at <= now and len(occurrences) < MAX_OCCURRENCES_PER_UPDATE:
        occurrences = [
            *occurrences,
            Occurrence(row.id, get_next_due_at(max(occurrences[-1].due_at, now - MAX_HISTORY_AGE))),
        ]
    # After a very long downtime, occurrences beyond MAX_OCCURRENCES_PER_UPDATE are not recorded.
    return occurrences if occurrences[-1].due_at > now else [*occurrences, Occurrence(row.id, get_next_due_at(now))]


def _update_deadline_dags(
    conn: sa.Connection, expected_pairs: set[tuple[int, int]], deadline_ids: Collection[int]
) -> None:
    stored_pairs = set(
        map(tuple, conn.execute(sa.select(deadline_dags).where(deadline_dags.c.deadline_id.in_(deadline_ids))))
    )
    upsert_rows(
        conn,
        deadline_dags,
        [{"dag_pk": dag_pk, "deadline_id": deadline_id} for dag_pk, deadline_id in expected_pairs - stored_pairs],
    )
    if obsolete_rows := [
        {"dag_pk": dag_pk, "deadline_id": deadline_id} for dag_pk, deadline_id in stored_pairs - expected_pairs
    ]:
        conn.execute(
            deadline_dags.delete().where(*(column == sa.bindparam(column.name) for column in deadline_dags.c)),
            obsolete_rows,
        )
