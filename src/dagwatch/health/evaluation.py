"""Evaluates DAGs in three steps: load their inputs, apply the rules, and write the alerts and next due times."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta

import sqlalchemy as sa

from dagwatch.alerts import Alert, AlertKind, load_open_alerts, sync_alerts
from dagwatch.alerts.model import FAILURE_KINDS, OVERDUE_KINDS, PAUSE_KINDS, SLOWDOWN_KINDS, StoredAlert
from dagwatch.catalog.watermarks import load_coverage
from dagwatch.db.bulk import Row
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs_by_key
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.catalog import runs
from dagwatch.db.tables.health import dag_evaluation_states
from dagwatch.health.backfill_failures import (
    evaluate_backfill_failures,
    explain_cleared_backfill_alert,
    load_backfill_inputs,
)
from dagwatch.health.clear_reasons import explain_cleared_dag_alert
from dagwatch.health.context import Decision, EvaluationContext
from dagwatch.health.duration_anomalies import evaluate_duration, evaluate_trend
from dagwatch.health.evaluation_inputs import DagInputs, load_dag_inputs
from dagwatch.health.failure_thresholds import apply_failure_thresholds
from dagwatch.health.failures import RUN_FAILURE_KINDS, evaluate_run_failure, evaluate_task_failure
from dagwatch.health.history import load_histories
from dagwatch.health.missed_runs import evaluate_next_run
from dagwatch.health.overdue import evaluate_timer
from dagwatch.health.pauses import evaluate_pause, filter_paused_failures, is_newly_auto_paused, update_pauses
from dagwatch.health.rules import list_settings
from dagwatch.health.run_results import ResultChanges, find_unrecorded_runs, record_run_results
from dagwatch.health.schedule_history import record_schedule_changes
from dagwatch.health.source_watermark import load_source, load_watermarks

DAG_ALERT_KINDS = FAILURE_KINDS | OVERDUE_KINDS | PAUSE_KINDS | SLOWDOWN_KINDS | {"creep"}
# The minimum time between evaluations of a DAG whose source has no heartbeat to trigger them.
MIN_REEVALUATION_INTERVAL = timedelta(minutes=1)

_SELECT_RUN_PKS = sa.select(runs.c.id).where(
    runs.c.dag_pk == sa.bindparam("dag_pk"), runs.c.run_id.in_(sa.bindparam("run_ids", expanding=True))
)


def evaluate_dags(
    conn: sa.Connection,
    source_id: int,
    dag_pks: Collection[int],
    run_pks: Collection[int],
    now: datetime,
    *,
    is_full_evaluation: bool = False,
) -> None:
    """Record the results of `run_pks` and evaluate `dag_pks`.

    With `is_full_evaluation` all tasks are evaluated; otherwise only those that changed or have an open alert.
    """
    source = load_source(conn, source_id)
    if source is None:
        return
    contexts = _load_contexts(conn, source, dag_pks, now)
    changes = ResultChanges()
    record_run_results(conn, {*run_pks, *_iter_overdue_run_pks(conn, contexts)}, changes)
    full_evaluation_pks = {
        context.dag.id
        for context in contexts
        if is_full_evaluation or _has_schedule_changed(context.dag) or is_newly_auto_paused(context)
    }

    def load_and_decide(dag_contexts: list[EvaluationContext]) -> dict[int, tuple[DagInputs, Decision]]:
        all_inputs = load_dag_inputs(conn, source_id, dag_contexts, changes, full_evaluation_pks)
        return {inputs.context.dag.id: (inputs, apply_rules(inputs)) for inputs in all_inputs}

    decisions = load_and_decide(contexts)
    # Other changed runs may still wait for their jobs. No alert is raised or cleared without their results.
    alerting_pks = [
        dag_pk
        for dag_pk, (inputs, decision) in decisions.items()
        if inputs.context.open_alerts or decision.firing_alerts
    ]
    if dag_pks_by_run := find_unrecorded_runs(conn, alerting_pks):
        record_run_results(conn, dag_pks_by_run, changes)
        outdated_pks = set(dag_pks_by_run.values())
        decisions |= load_and_decide([context for context in contexts if context.dag.id in outdated_pks])
    for dag_pk, (inputs, decision) in decisions.items():
        backfills = load_backfill_inputs(
            conn, inputs.context, changes, is_full_evaluation=dag_pk in full_evaluation_pks
        )
        if backfill_alerts := evaluate_backfill_failures(inputs.context, backfills):
            decisions[dag_pk] = inputs, decision._replace(firing_alerts=[*decision.firing_alerts, *backfill_alerts])
    _store_decisions(conn, source_id, decisions.values(), now)


def apply_rules(inputs: DagInputs) -> Decision:
    """Return the DAG's firing alerts and when it must be evaluated again. This runs no query."""
    context, thresholds = inputs.context, inputs.thresholds
    decisions = [Decision(_evaluate_failures(inputs)), Decision(evaluate_pause(context))]
    if next_run := inputs.next_run:
        decisions.append(evaluate_next_run(context, next_run, thresholds.get(next_run.measurement)))
    for duration in inputs.durations:
        alerts = evaluate_duration(context, duration, thresholds.get(duration.measurement))
        alerts += evaluate_trend(context, duration, inputs.daily_medians_by_task.get(duration.task_id, ()))
        decisions.append(Decision(alerts))
    decisions += [evaluate_timer(context, timer, thresholds.get(timer.measurement)) for timer in inputs.timers]
    return Decision(
        [alert for decision in decisions for alert in decision.firing_alerts],
        min((decision.due_at for decision in decisions if decision.due_at), default=None),
    )


def _evaluate_failures(inputs: DagInputs) -> list[Alert]:
    if not inputs.failure_task_ids:
        return []
    context, run_results = inputs.context, inputs.results_by_task[""]
    alerts = []
    for task_id in filter(None, inputs.failure_task_ids):
        errors_by_run = inputs.errors_by_task.get(task_id, {})
        alerts += evaluate_task_failure(context, inputs.results_by_task[task_id], run_results, errors_by_run)
    alerting_task_ids = [task_id for kind, task_id in context.open_alerts if kind == "task_failed"]
    task_results = [result for task_id in alerting_task_ids for result in inputs.results_by_task.get(task_id, ())]
    for metric in RUN_FAILURE_KINDS:
        alerts += evaluate_run_failure(context, metric, run_results, task_results)
    if context.dag.is_paused:
        alerts = filter_paused_failures(context, alerts)
    results = [result for task_id in inputs.failure_task_ids for result in inputs.results_by_task[task_id]]
    return apply_failure_thresholds(context, alerts, results)


def _load_contexts(
    conn: sa.Connection, source: Row, dag_pks: Collection[int], now: datetime
) -> list[EvaluationContext]:
    histories = load_histories(conn, dag_pks, list_settings(conn))
    open_alerts_by_dag: defaultdict[str | None, dict[tuple[AlertKind, str], Alert]] = defaultdict(dict)
    backfill_alerts_by_dag = defaultdict(list)
    for alert in load_open_alerts(conn, source.id, [history.dag.dag_id for history in histories]):
        if alert.is_backfill:
            backfill_alerts_by_dag[alert.dag_id].append(alert)
        elif alert.kind in DAG_ALERT_KINDS:
            open_alerts_by_dag[alert.dag_id][alert.kind, alert.task_id or ""] = alert
    dags = [history.dag for history in histories]
    watermarks = load_watermarks(conn, source, load_coverage(conn, source.id), dags, now)
    pauses = update_pauses(conn, dags)
    contexts = []
    for history in histories:
        dag = history.dag
        changed_at = now if _has_schedule_changed(dag) else dag.changed_at
        open_alerts = open_alerts_by_dag[dag.dag_id]
        contexts.append(
            EvaluationContext(
                dag,
                history.rules,
                watermarks[dag.id],
                now,
                open_alerts,
                changed_at,
                backfill_alerts_by_dag[dag.dag_id],
                pauses.get(dag.id),
            )
        )
    return contexts


def _get_schedule_key(dag: Row) -> str:
    """A DAG known only from its runs has an empty key, so receiving its first schedule is not a change."""
    if not dag.field_versions:
        return ""
    return repr((dag.is_active, dag.is_paused, dag.schedule, dag.interval_s, dag.timezone))


def _has_schedule_changed(dag: Row) -> bool:
    return bool(dag.is_active and dag.schedule_key and dag.schedule_key != _get_schedule_key(dag))


def _iter_overdue_run_pks(conn: sa.Connection, contexts: Sequence[EvaluationContext]) -> Iterator[int]:
    """An overdue alert must not be cleared before the result that may replace it with a slowdown alert is recorded."""
    for context in contexts:
        alerts = context.open_alerts.values()
        if run_ids := [alert.run_id for alert in alerts if alert.kind in OVERDUE_KINDS and alert.run_id]:
            yield from conn.scalars(_SELECT_RUN_PKS, {"dag_pk": context.dag.id, "run_ids": run_ids})


def _store_decisions(
    conn: sa.Connection, source_id: int, decisions: Collection[tuple[DagInputs, Decision]], now: datetime
) -> None:
    state_rows, reevaluation_times = [], {}
    for inputs, (_, due_at) in decisions:
        context, dag = inputs.context, inputs.context.dag
        state = {"schedule_key": _get_schedule_key(dag), "changed_at": context.changed_at, "due_at": due_at}
        if any(getattr(dag, name) != value for name, value in state.items()):
            state_rows.append({"dag_pk": dag.id, "source_id": source_id} | state)
        # The watermark of an uncovered DAG does not advance. `evaluate_source` schedules it once it is covered again.
        if due_at and context.source.is_covered and not context.source.has_heartbeat:
            reevaluation_times[str(dag.id)] = max(due_at, now + MIN_REEVALUATION_INTERVAL)
    schedule_jobs_by_key(conn, JobKind.EVALUATE_DAG, reevaluation_times)
    upsert_rows(conn, dag_evaluation_states, state_rows)
    record_schedule_changes(conn, (inputs.context for inputs, _ in decisions))
    firing_alerts = [alert for _, decision in decisions for alert in decision.firing_alerts]
    if firing_alerts or any(
        inputs.context.open_alerts or inputs.context.open_backfill_alerts for inputs, _ in decisions
    ):
        inputs_by_dag = {inputs.context.dag.dag_id: inputs for inputs, _ in decisions}
        sync_alerts(
            conn,
            source_id,
            DAG_ALERT_KINDS,
            firing_alerts,
            now,
            inputs_by_dag,
            get_clear_reason=lambda alert: _explain_cleared_alert(conn, inputs_by_dag[alert.dag_id], alert),
        )


def _explain_cleared_alert(conn: sa.Connection, inputs: DagInputs, alert: StoredAlert) -> str:
    if alert.is_backfill:
        return explain_cleared_backfill_alert(conn, inputs.context, alert)
    return explain_cleared_dag_alert(inputs, alert)
