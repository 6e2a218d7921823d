"""Replays one DAG's stored history through the live rules, for charts, previews and backtests.

A replay assumes that the DAG's source had no outage.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import accumulate, groupby
from operator import attrgetter

from dagwatch.alerts import Alert
from dagwatch.db.bulk import Row
from dagwatch.db.schema import EPOCH
from dagwatch.domain.anomaly.backtest import (
    ConcurrencyLimit,
    EvaluationResult,
    fit_samples,
    replay_fitted_values,
    replay_runs,
)
from dagwatch.domain.anomaly.freshness import PastRun
from dagwatch.domain.anomaly.thresholds import DAY, learn_thresholds
from dagwatch.domain.anomaly.trend import LOOKBACK_DAYS, compute_daily_medians
from dagwatch.domain.schedules import shift_to_local, to_utc_datetime
from dagwatch.health.backfill_failures import BackfillInputs, evaluate_backfill_failures
from dagwatch.health.context import EvaluationContext
from dagwatch.health.duration_anomalies import LatestDuration, evaluate_trend
from dagwatch.health.evaluation_inputs import MAX_TREND_SAMPLES
from dagwatch.health.failure_thresholds import apply_failure_thresholds
from dagwatch.health.failures import RESULT_LIMIT, evaluate_run_failure, evaluate_task_failure
from dagwatch.health.history import DagHistory, load_failures_of_runs
from dagwatch.health.missed_runs import build_past_run
from dagwatch.health.overdue import get_run_limit
from dagwatch.health.rules import DURATION_COLUMNS, DurationMetric, EffectiveRules, Metric
from dagwatch.health.schedule_history import load_schedule_periods
from dagwatch.health.source_watermark import SourceWatermark

# (start time, run_id, result) of each run.
EvaluatedRuns = list[tuple[float, str, EvaluationResult]]


def replay_stored_durations(
    history: DagHistory, metric: DurationMetric, task_id: str, results: Sequence[Row]
) -> EvaluatedRuns:
    """Evaluate consecutive `results`, skipping backfills and failures."""
    column, rule = DURATION_COLUMNS[metric], history.rules.get_rule(metric, task_id)
    results = [result for result in results if getattr(result, column) is not None and not result.is_backfill]
    if not results:
        return []
    samples = history.load_samples(metric, task_id, rule.history, end=results[0].at)
    samples += [(shift_to_local(result.at, history.zone), getattr(result, column)) for result in results]
    fitted_values = fit_samples(samples, rule, len(samples) - len(results))
    cycle_durations = history.load_cycle_durations(metric, task_id, fitted_values, samples)
    evaluations = replay_fitted_values(fitted_values, cycle_durations, _find_superseded_indexes(results))
    return [(result.at, result.run_id, evaluation) for result, evaluation in zip(results, evaluations, strict=True)]


def replay_stored_runs(history: DagHistory, run_rows: Sequence[Row]) -> EvaluatedRuns:
    """Evaluate whether each of the consecutive `run_rows`, from `DagHistory.load_runs`, was late."""
    if not run_rows:
        return []
    runs = [build_past_run(row) for row in run_rows]
    previous_runs = _load_previous_runs(history, runs[0].started_at)
    all_runs, rule = previous_runs + runs, history.rules.get_rule("freshness")
    concurrency_limit = _load_concurrency_limit(history, all_runs)
    evaluations = replay_runs(all_runs, rule, len(previous_runs), load_schedule_periods(history), concurrency_limit)
    return [
        (run.started_at, row.run_id, evaluation)
        for run, row, evaluation in zip(runs, run_rows, evaluations, strict=True)
    ]


def replay_failures(
    dag: Row,
    rules: EffectiveRules,
    metric: Metric,
    task_results: Sequence[Row],
    run_results: Sequence[Row],
    task_failures: Sequence[Row] = (),
) -> Iterator[Alert]:
    """Yield each alert of `metric` that reaches its threshold as the results end.

    Only task_failure reads `task_results`. The other metrics read the `task_failures` of their runs.
    """
    is_task_metric = metric == "task_failure"
    if not any(result.is_failed for result in (task_results if is_task_metric else run_results)):
        return
    ended_task_results: list[Row] = []
    ended_run_results: list[Row] = []
    open_alerts: list[Alert] = []
    was_sent = False
    failures_by_run = defaultdict(list)
    for failure in task_failures:
        failures_by_run[failure.run_pk].append(failure)
    for result in sorted([*task_results, *run_results] if is_task_metric else run_results, key=attrgetter("end")):
        insort(ended_task_results if result.task_id else ended_run_results, result, key=attrgetter("at", "run_pk"))
        # Only a failure can raise an alert, and only a success can clear it.
        can_change = not was_sent if result.is_failed else bool(open_alerts)
        if not can_change or (is_task_metric and not open_alerts and not result.task_id):
            continue
        latest_run_results = ended_run_results[-RESULT_LIMIT:]
        context = build_replay_context(dag, rules, result.end, open_alerts)
        open_alerts = (
            evaluate_task_failure(context, ended_task_results[-RESULT_LIMIT:], latest_run_results)
            if is_task_metric
            else evaluate_run_failure(context, metric, latest_run_results)
        )
        open_alerts = apply_failure_thresholds(context, open_alerts, failures_by_run[result.run_pk])
        sent_alerts = [alert for alert in open_alerts if not alert.is_below_threshold]
        yield from () if was_sent else sent_alerts
        was_sent = bool(open_alerts) and (was_sent or bool(sent_alerts))


def replay_backfill_failures(history: DagHistory, task_id: str, start: float, count: int) -> Iterator[Alert]:
    """Yield the alert of the backfill failures since `start`, if any. It stays open until they have all been rerun."""
    if not history.rules.alerts_on_backfills(task_id) or not (
        failures := history.load_backfill_failures(task_id, count, start)
    ):
        return
    context = build_replay_context(history.dag, history.rules, min(failure.end for failure in failures))
    inputs = BackfillInputs(load_failures_of_runs(history.conn, [failure.run_pk for failure in failures]))
    for alert in evaluate_backfill_failures(context, inputs):
        if (alert.task_id or "") == task_id and not alert.is_below_threshold:
            yield alert


def replay_trends(history: DagHistory, task_id: str, results: Sequence[Row]) -> Iterator[Alert]:
    """Yield each creep alert of consecutive `results`. As in live evaluation, the first result of a day is checked."""
    metric: DurationMetric = "execution_time" if task_id else "job_duration"
    results = [result for result in results if result.duration_s is not None]
    if not results or not history.rules.is_enabled(metric, task_id):
        return
    samples = history.load_samples(metric, task_id, MAX_TREND_SAMPLES, results[0].at - LOOKBACK_DAYS * DAY)
    daily_medians = compute_daily_medians(samples)
    open_alerts: list[Alert] = []
    for day, day_results in groupby(results, lambda result: shift_to_local(result.at, history.zone) // DAY):
        result = next(day_results)
        context = build_replay_context(history.dag, history.rules, result.end, open_alerts)
        earlier_medians = daily_medians[: bisect_left(daily_medians, (day * DAY, 0))][-LOOKBACK_DAYS:]
        duration = LatestDuration(metric, task_id, result, should_check_trend=True)
        open_alerts = evaluate_trend(context, duration, [*earlier_medians, (day * DAY, result.duration_s)])
        if not context.open_alerts:
            yield from open_alerts


def build_replay_context(
    dag: Row,
    rules: EffectiveRules,
    timestamp: float,
    open_alerts: Sequence[Alert] = (),
    changed_at: datetime | None = None,
) -> EvaluationContext:
    """Return the context of an evaluation at `timestamp`, with complete data and no outage."""
    now = to_utc_datetime(timestamp)
    source = SourceWatermark(dag.source_id, EPOCH, now, EPOCH, True, None, None)
    alerts_by_key = {(alert.kind, alert.task_id or ""): alert for alert in open_alerts}
    return EvaluationContext(dag, rules, source, now, alerts_by_key, changed_at)


def _find_superseded_indexes(results: Sequence[Row]) -> set[int]:
    """Return the indexes of the results that ended after a later one. Live evaluation only reads the latest result."""
    end_times = [result.end for result in results]
    earliest_remaining_ends = list(accumulate(reversed(end_times), min))[::-1]
    return {index for index, end in enumerate(end_times) if end > earliest_remaining_ends[index]}


def _load_previous_runs(history: DagHistory, end: float) -> list[PastRun]:
    """Return the runs that started before `end` and that predicting the next one needs."""
    # The queries filter on sort_at, so they can return runs that were due before `end` but started after it.
    latest_rows = history.load_runs(2 * (history.dag.max_active_runs or 1) + 8, end=end)
    latest_runs = [run for run in map(build_past_run, latest_rows) if run.started_at < end]
    if history.schedule:
        return latest_runs
    cutoff = latest_runs[0].started_at if latest_runs else end
    older_times = [time for time in history.load_cadence_start_times(end=end) if time < cutoff]
    return [PastRun(time, time, time, time) for time in older_times] + latest_runs


def _load_concurrency_limit(history: DagHistory, runs: Sequence[PastRun]) -> ConcurrencyLimit | None:
    """Return None if `runs` never reach max_active_runs."""
    max_active_runs, rules, zone = history.dag.max_active_runs, history.rules, history.zone
    if not max_active_runs or max_active_runs < 0:
        return None
    run_pairs = zip(runs, runs[max_active_runs - 1 :], strict=False)
    if all(oldest.ended_at and oldest.ended_at <= newest.started_at for oldest, newest in run_pairs):
        return None
    rule = rules.get_rule("job_duration")
    samples = history.load_samples("job_duration", "", rule.history + len(runs), end=runs[-1].started_at)

    def compute_run_limit(started_at: float) -> float | None:
        local_timestamp = shift_to_local(started_at, zone)
        end_index = bisect_left(samples, (local_timestamp, 0))
        previous_samples = samples[max(0, end_index - rule.history) : end_index]
        return get_run_limit(rules, learn_thresholds(previous_samples, local_timestamp, rule))

    return ConcurrencyLimit(max_active_runs, compute_run_limit)
