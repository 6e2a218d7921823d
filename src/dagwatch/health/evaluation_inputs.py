"""Loads everything that the rules need for a batch of DAGs. Each stage selects its rows from the earlier stages."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from dagwatch.catalog.try_diagnoses import TryError, get_try_key, load_errors
from dagwatch.db.bulk import Row, in_list
from dagwatch.db.tables.catalog import runs, tasks, tries
from dagwatch.domain.anomaly.freshness import needs_start_times
from dagwatch.domain.anomaly.thresholds import DAY, Sample, ThresholdRange
from dagwatch.domain.anomaly.trend import LOOKBACK_DAYS, compute_daily_medians
from dagwatch.health.context import EvaluationContext, Measurement
from dagwatch.health.duration_anomalies import (
    RECENT_RESULT_COUNT,
    LatestDuration,
    iter_latest_durations,
    needs_trend_samples,
)
from dagwatch.health.failures import RESULT_LIMIT, list_unresolved_failures
from dagwatch.health.history import (
    DagHistory,
    SeriesRange,
    load_last_scheduled_runs,
    load_result_series,
    load_thresholds,
)
from dagwatch.health.missed_runs import NextRunState, build_next_run_state
from dagwatch.health.overdue import IN_PROGRESS_STATES, Timer, iter_timers
from dagwatch.health.run_results import ResultChanges
from dagwatch.health.source_health import load_import_errors

MAX_TREND_SAMPLES = 50_000

_SELECT_TASKS = sa.select(*tasks.c["dag_pk", "task_id", "is_active"]).where(in_list(tasks.c.dag_pk))
_SELECT_UNFINISHED_RUNS = (
    sa.select(*runs.c["id", "dag_pk", "run_id", "run_type", "state", "queued_at", "started_at", "first_seen_at"])
    .add_columns(*runs.c["run_after", "logical_date"])
    .where(runs.c.source_id == sa.bindparam("source_id"), runs.c.state.in_(["queued", "running"]))
    .where(in_list(runs.c.dag_pk), runs.c.is_active, runs.c.run_type.is_distinct_from("backfill"))
)
_SELECT_ACTIVE_TRIES = sa.select(tries).where(
    in_list(tries.c.run_pk),
    tries.c.state.in_([*IN_PROGRESS_STATES, "queued", "up_for_retry", "failed"])
    | (tries.c.try_number > 1)
    | ((tries.c.state == "scheduled") & tries.c.first_started_at.is_not(None)),
)


@dataclass
class DagInputs:
    """The input of one DAG's rules. It holds no connection. In each dict, the empty task_id is the DAG's runs."""

    context: EvaluationContext
    is_active_by_task: dict[str, bool] = field(default_factory=dict)
    unfinished_runs: list[Row] = field(default_factory=list)
    # The tries of running runs that are in progress, queued, failed or retried.
    active_tries: list[Row] = field(default_factory=list)
    # The tasks to evaluate, with the run_pks of their changed results. None means all runs.
    changed_runs_by_task: dict[str, Collection[int] | None] = field(default_factory=dict)
    # The tasks whose failure alert may change.
    failure_task_ids: list[str] = field(default_factory=list)
    # The latest results, oldest first.
    results_by_task: dict[str, list[Row]] = field(default_factory=dict)
    # task_id -> run_pk -> the error of the failed try.
    errors_by_task: dict[str, dict[int, TryError]] = field(default_factory=dict)
    next_run: NextRunState | None = None
    durations: list[LatestDuration] = field(default_factory=list)
    timers: list[Timer] = field(default_factory=list)
    thresholds: dict[Measurement | None, ThresholdRange] = field(default_factory=dict)
    daily_medians_by_task: dict[str, list[Sample]] = field(default_factory=dict)


def load_dag_inputs(
    conn: sa.Connection,
    source_id: int,
    contexts: Sequence[EvaluationContext],
    changes: ResultChanges,
    full_evaluation_pks: Collection[int],
) -> list[DagInputs]:
    """A DAG in `full_evaluation_pks` gets all of its tasks; another only those that changed or have an open alert."""
    inputs_by_dag = {context.dag.id: DagInputs(context) for context in contexts}
    histories = {context.dag.id: DagHistory(conn, context.dag, context.rules) for context in contexts}
    for dag_pk, task_id, is_active in conn.execute(_SELECT_TASKS, {"ids": list(inputs_by_dag)}):
        inputs_by_dag[dag_pk].is_active_by_task[task_id] = is_active
    _load_unfinished_runs(conn, source_id, inputs_by_dag)
    for dag_pk, inputs in inputs_by_dag.items():
        if inputs.context.dag.is_active:
            all_task_ids = ["", *histories[dag_pk].load_recent_task_ids()] if dag_pk in full_evaluation_pks else None
            _select_tasks(inputs, changes, all_task_ids)
    _load_results(conn, inputs_by_dag)
    _load_errors(conn, inputs_by_dag.values())

    # A paused DAG is only evaluated for failures.
    unpaused_inputs = {dag_pk: inputs for dag_pk, inputs in inputs_by_dag.items() if not inputs.context.dag.is_paused}
    _load_next_runs(conn, source_id, unpaused_inputs, histories)
    for dag_pk, inputs in unpaused_inputs.items():
        if inputs.context.dag.is_active:
            _select_durations_and_timers(inputs)
            _load_daily_medians(inputs, histories[dag_pk])
    requests = [
        (histories[dag_pk], measurement)
        for dag_pk, inputs in unpaused_inputs.items()
        for measurement in _get_measurements(inputs)
    ]
    for history, measurement, thresholds in load_thresholds(conn, requests):
        inputs_by_dag[history.dag.id].thresholds[measurement] = thresholds
    return list(inputs_by_dag.values())


def _load_unfinished_runs(conn: sa.Connection, source_id: int, inputs_by_dag: Mapping[int, DagInputs]) -> None:
    inputs_by_running_run = {}
    for run in conn.execute(_SELECT_UNFINISHED_RUNS, {"source_id": source_id, "ids": list(inputs_by_dag)}).all():
        inputs_by_dag[run.dag_pk].unfinished_runs.append(run)
        if run.state == "running":
            inputs_by_running_run[run.id] = inputs_by_dag[run.dag_pk]
    if inputs_by_running_run:
        for attempt in conn.execute(_SELECT_ACTIVE_TRIES, {"ids": list(inputs_by_running_run)}):
            inputs_by_running_run[attempt.run_pk].active_tries.append(attempt)


def _select_tasks(inputs: DagInputs, changes: ResultChanges, all_task_ids: list[str] | None) -> None:
    dag_pk = inputs.context.dag.id
    alerting_tasks = dict.fromkeys((task_id for _, task_id in inputs.context.open_alerts), ())
    changed_runs_by_task: dict[str, Collection[int] | None] = {**alerting_tasks, **changes.runs_by_dag[dag_pk]}
    if all_task_ids:
        changed_runs_by_task = dict.fromkeys([*changed_runs_by_task, *all_task_ids])
    inputs.changed_runs_by_task = {
        task_id: run_pks
        for task_id, run_pks in changed_runs_by_task.items()
        if inputs.is_active_by_task.get(task_id, True)
    }
    # A new success can clear a failure alert but cannot raise one.
    inputs.failure_task_ids = [
        task_id
        for task_id, run_pks in inputs.changed_runs_by_task.items()
        if run_pks is None or task_id in alerting_tasks or (dag_pk, task_id) in changes.possibly_failed_tasks
    ]


def _load_results(conn: sa.Connection, inputs_by_dag: Mapping[int, DagInputs]) -> None:
    ranges = []
    for dag_pk, inputs in inputs_by_dag.items():
        counts = {"": 1} if any(run.state == "queued" for run in inputs.unfinished_runs) else {}
        counts |= dict.fromkeys(inputs.changed_runs_by_task, RECENT_RESULT_COUNT)
        if inputs.failure_task_ids:
            counts |= dict.fromkeys(["", *inputs.failure_task_ids], RESULT_LIMIT)
        ranges += [SeriesRange(dag_pk, task_id, count) for task_id, count in counts.items()]
    for series_range, results in zip(ranges, load_result_series(conn, ranges), strict=True):
        inputs_by_dag[series_range.dag_pk].results_by_task[series_range.task_id] = results


def _load_errors(conn: sa.Connection, all_inputs: Collection[DagInputs]) -> None:
    failures = [
        (inputs, failure)
        for inputs in all_inputs
        for task_id in filter(None, inputs.failure_task_ids)
        for failure in _select_recent_failures(inputs, task_id)
    ]
    errors = load_errors(conn, [get_try_key(failure) for _, failure in failures])
    for (inputs, failure), error in zip(failures, errors, strict=True):
        inputs.errors_by_task.setdefault(failure.task_id, {})[failure.run_pk] = error


def _select_recent_failures(inputs: DagInputs, task_id: str) -> list[Row]:
    """Return the task's latest failure and those of changed runs. The errors of the others are already recorded."""
    failures, changed_run_pks = (
        list_unresolved_failures(inputs.results_by_task[task_id]),
        inputs.changed_runs_by_task[task_id],
    )
    return [
        failure
        for failure in failures
        if failure is failures[-1] or changed_run_pks is None or failure.run_pk in changed_run_pks
    ]


def _load_next_runs(
    conn: sa.Connection, source_id: int, inputs_by_dag: Mapping[int, DagInputs], histories: Mapping[int, DagHistory]
) -> None:
    dag_pks = [dag_pk for dag_pk, inputs in inputs_by_dag.items() if inputs.context.rules.is_enabled("freshness")]
    import_errors = load_import_errors(conn, source_id) if dag_pks else None
    error_files = [file["fileloc"] for file in import_errors.files] if import_errors else []
    for dag_pk, last_run in zip(dag_pks, load_last_scheduled_runs(conn, dag_pks), strict=True):
        inputs, history = inputs_by_dag[dag_pk], histories[dag_pk]
        has_tasks, rule = bool(inputs.is_active_by_task), history.rules.get_rule("freshness")
        state = build_next_run_state(inputs.context, last_run, inputs.unfinished_runs, error_files, has_tasks=has_tasks)
        if needs_start_times(state.schedule_state, rule):
            times = [time for time, _ in history.load_starts(1)] if rule.max_s else history.load_cadence_start_times()
            state = state._replace(schedule_state=state.schedule_state._replace(start_times=times))
        inputs.next_run = state


def _select_durations_and_timers(inputs: DagInputs) -> None:
    context, results_by_task = inputs.context, inputs.results_by_task
    for task_id, run_pks in inputs.changed_runs_by_task.items():
        inputs.durations += iter_latest_durations(context, task_id, results_by_task[task_id], run_pks)
    inputs.timers += iter_timers(context, inputs.unfinished_runs, inputs.active_tries, results_by_task.get("", ()))


def _load_daily_medians(inputs: DagInputs, history: DagHistory) -> None:
    """Each series is reduced before the next is loaded, because it can have MAX_TREND_SAMPLES rows."""
    for duration in inputs.durations:
        if duration.result and needs_trend_samples(inputs.context, duration):
            start = duration.result.at - LOOKBACK_DAYS * DAY
            samples = history.load_samples(duration.metric, duration.task_id, MAX_TREND_SAMPLES, start)
            inputs.daily_medians_by_task[duration.task_id] = compute_daily_medians(samples)


def _get_measurements(inputs: DagInputs) -> set[Measurement]:
    items: list[LatestDuration | Timer | NextRunState | None] = [*inputs.durations, *inputs.timers, inputs.next_run]
    return {item.measurement for item in items if item and item.measurement}
