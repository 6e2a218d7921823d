"""Replays the rules for runs and tasks in progress: each stored one is evaluated as of the moment that it ended."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

import sqlalchemy as sa

from dagwatch.alerts import Alert
from dagwatch.db.bulk import Row, in_list
from dagwatch.db.schema import EPOCH
from dagwatch.db.tables.catalog import runs, tries
from dagwatch.db.tables.health import run_results
from dagwatch.domain.anomaly.backtest import SchedulePeriod
from dagwatch.domain.schedules import to_utc_datetime
from dagwatch.health.context import EvaluationContext
from dagwatch.health.history import DagHistory, load_thresholds
from dagwatch.health.overdue import (
    QUEUED_RUN_LIMIT_S,
    Timer,
    build_overrun_timer,
    build_queued_run_timer,
    build_queued_task_timer,
    evaluate_timer,
    get_queued_since,
)
from dagwatch.health.replay import build_replay_context
from dagwatch.health.rules import DurationMetric
from dagwatch.health.schedule_history import load_schedule_periods

# A result, and the start and end timestamps of the period in which it was running or queued.
Span = tuple[Row, float, float]

_SELECT_UNSUCCESSFUL_TRIES = sa.select(*tries.c["run_pk", "started_at", "ended_at"]).where(
    in_list(tries.c.run_pk),
    tries.c.task_id == sa.bindparam("task_id"),
    tries.c.state != "success",
    tries.c.started_at < tries.c.ended_at,
)
_SELECT_LAST_RETRY_STARTS = (
    sa.select(run_results.c.run_pk, sa.func.max(run_results.c.at))
    .where(in_list(run_results.c.run_pk), run_results.c.try_number > 1)
    .group_by(run_results.c.run_pk)
)
_SELECT_RUN_TIMES = sa.select(
    *runs.c["id", "queued_at", "first_seen_at", "run_after", "logical_date", "started_at"]
).where(in_list(runs.c.id), runs.c.started_at.is_not(None))


def replay_run_overruns(history: DagHistory, results: Sequence[Row]) -> list[Alert]:
    """As in live evaluation, a retry restarts its run's timer."""
    rows = history.conn.execute(_SELECT_LAST_RETRY_STARTS, {"ids": [result.run_pk for result in results]})
    retry_starts = {run_pk: started_at for run_pk, started_at in rows}  # noqa: C416
    spans = [(result, max(result.at, retry_starts.get(result.run_pk, 0)), result.end) for result in results]
    return _replay_overruns(history, "", "job_duration", spans)


def replay_task_overruns(
    history: DagHistory, task_id: str, results: Sequence[Row], dag_results: Sequence[Row]
) -> list[Alert]:
    """Evaluate the successes in `results`, and the task's other tries in the runs of `dag_results`."""
    spans = [(result, result.at, result.at + result.duration_s) for result in results if result.duration_s]
    results_by_pk = {result.run_pk: result for result in dag_results}
    rows = history.conn.execute(_SELECT_UNSUCCESSFUL_TRIES, {"ids": list(results_by_pk), "task_id": task_id})
    spans += [(results_by_pk[run_pk], start.timestamp(), end.timestamp()) for run_pk, start, end in rows]
    return _replay_overruns(history, task_id, "execution_time", spans)


def _replay_overruns(history: DagHistory, task_id: str, metric: DurationMetric, spans: Iterable[Span]) -> list[Alert]:
    timers = [
        (context, build_overrun_timer(context, task_id, since, {"run_id": result.run_id}))
        for result, since, context in _iter_contexts(history, spans, _get_min_limit(history, metric, task_id))
    ]
    return _evaluate_timers(history, timers)


def replay_queued_tasks(history: DagHistory, task_id: str, results: Sequence[Row]) -> list[Alert]:
    spans = [(result, result.at - result.queued_s, result.at) for result in results if result.queued_s]
    timers = [
        (context, build_queued_task_timer(context, task_id, since, {"run_id": result.run_id}))
        for result, since, context in _iter_contexts(history, spans, _get_min_limit(history, "queue_time", task_id))
    ]
    return _evaluate_timers(history, timers)


def replay_queued_runs(history: DagHistory, results: Sequence[Row]) -> list[Alert]:
    results_by_pk = {result.run_pk: result for result in results}
    spans = [
        (results_by_pk[run.id], get_queued_since(run).timestamp(), run.started_at.timestamp())
        for run in history.conn.execute(_SELECT_RUN_TIMES, {"ids": list(results_by_pk)})
    ]
    timers = []
    for result, since, context in _iter_contexts(history, spans, QUEUED_RUN_LIMIT_S):
        ended_results = [other for other in results if other.end <= result.at and other is not result]
        timers.append((context, build_queued_run_timer(context, since, result.run_id, ended_results)))
    return _evaluate_timers(history, timers)


def _get_min_limit(history: DagHistory, metric: DurationMetric, task_id: str) -> float:
    """Return a number of seconds that no upper threshold of `metric` is below."""
    rule = history.rules.get_rule(metric, task_id)
    return rule.min_change_s if rule.max_s is None else rule.max_s


def _iter_contexts(
    history: DagHistory, spans: Iterable[Span], min_limit_s: float
) -> Iterator[tuple[Row, datetime, EvaluationContext]]:
    """Yield (result, start, context at the end) of each of `spans` that lasted longer than `min_limit_s`."""
    periods: list[SchedulePeriod] = []
    for result, start, end in spans:
        if end - start > min_limit_s:
            periods = periods or load_schedule_periods(history)
            index = next(index for index, period in enumerate(periods) if end <= period.ended_at)
            if not periods[index].is_paused:
                changed_at = to_utc_datetime(periods[index - 1].ended_at) if index else None
                context = build_replay_context(history.dag, history.rules, end, changed_at=changed_at)
                yield result, to_utc_datetime(start), context


def _evaluate_timers(history: DagHistory, timers: Sequence[tuple[EvaluationContext, Timer | None]]) -> list[Alert]:
    requests = [(history, timer.measurement) for _, timer in timers if timer and timer.measurement]
    thresholds = {measurement: limits for _, measurement, limits in load_thresholds(history.conn, requests)}
    firing_periods = [
        (alert, context.now)
        for context, timer in timers
        if timer
        for alert in evaluate_timer(context, timer, timer.measurement and thresholds[timer.measurement]).firing_alerts
    ]
    # Runs that are overdue at the same time share one alert.
    alerts, cleared_at = [], EPOCH
    for alert, ended_at in sorted(firing_periods, key=lambda period: period[0].since):
        if alert.since > cleared_at:
            alerts.append(alert)
        cleared_at = max(cleared_at, ended_at)
    return alerts
