"""Replays stored history through the live rules to show which alerts a setting would have raised."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache, lru_cache, partial

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.db.bulk import Row
from dagwatch.domain.anomaly.backtest import EvaluationResult
from dagwatch.domain.anomaly.thresholds import Sensitivity
from dagwatch.domain.formatting import format_count
from dagwatch.domain.schedules import to_utc_datetime
from dagwatch.health.history import DagHistory, load_failures_of_runs, load_histories, load_history
from dagwatch.health.open_gap import evaluate_open_gap
from dagwatch.health.replay import (
    EvaluatedRuns,
    replay_backfill_failures,
    replay_failures,
    replay_stored_durations,
    replay_stored_runs,
    replay_trends,
)
from dagwatch.health.replay_timers import (
    replay_queued_runs,
    replay_queued_tasks,
    replay_run_overruns,
    replay_task_overruns,
)
from dagwatch.health.rules import (
    METRICS,
    EffectiveRules,
    Metric,
    ScopeSettings,
    Setting,
    list_dag_pks_in_scope,
    list_settings,
    resolve_calendars,
)

PREVIEW_DAYS = 90
# A preview must respond within seconds, so it stops after the DAG that exceeds this number of values.
MAX_PREVIEW_VALUES = 20_000
# The number of metrics of a task that evaluate each of its values.
COSTLY_METRIC_COUNT = 3
MAX_BACKTEST_VALUES = 10**9
# The metrics that are evaluated both for runs and for tasks.
SHARED_METRICS: tuple[Metric, ...] = ("overrun", "stuck_queued", "creep")
DAG_METRICS: tuple[Metric, ...] = ("dag_failure", "freshness", "execution_status", "job_duration", *SHARED_METRICS)
TASK_METRICS: tuple[Metric, ...] = ("task_failure", "execution_time", "queue_time", *SHARED_METRICS)
# The other metrics whose settings a metric reads.
_DEPENDENCIES: dict[Metric, tuple[Metric, ...]] = {
    "freshness": ("job_duration",),
    "overrun": ("job_duration", "execution_time"),
    "stuck_queued": ("queue_time",),
    "creep": ("job_duration", "execution_time"),
}
SKIP_REASONS: dict[Metric, str] = {
    "import_error": "Only the current import errors are stored.",
    "source_down": "Only the time of the latest data from a source is stored.",
    "scheduler_down": "Only the scheduler's latest heartbeat is stored.",
    "queue_stalled": "Airflow overwrites the queue time of a stalled task when it queues the task again.",
}
THRESHOLD_METRICS: tuple[Metric, ...] = ("freshness", "job_duration", "execution_time", "queue_time")

# Returns the results of a task_id, oldest first.
ResultLoader = Callable[[str], list[Row]]


class MetricPreview(BaseModel):
    metric: Metric
    label: str
    alerts_now: int
    alerts_after: int


class SkippedMetric(BaseModel):
    metric: Metric
    label: str
    reason: str


class Preview(BaseModel):
    days: int
    summary: str
    items: list[MetricPreview]
    # The scope's rules that the stored history cannot replay.
    skipped: list[SkippedMetric]
    dags_checked: int
    dags_total: int


def _list_metrics_by_task(history: DagHistory, task_id: str | None) -> dict[str, tuple[Metric, ...]]:
    """Return the metrics of one task or, if `task_id` is None, of the DAG's runs (empty key) and of all its tasks."""
    if task_id:
        return {task_id: TASK_METRICS}
    return {"": DAG_METRICS} | dict.fromkeys(history.load_recent_task_ids(), TASK_METRICS)


def _create_result_loader(history: DagHistory, since: datetime, limit: int) -> ResultLoader:
    # The metrics of a task share its results, and every task_failure replay also reads those of the runs.
    return lru_cache(maxsize=2)(partial(history.load_run_results, count=limit, start=since.timestamp()))


def _replay_thresholds(
    history: DagHistory, metric: Metric, task_id: str, load_results: ResultLoader, since: datetime, limit: int
) -> EvaluatedRuns:
    """Evaluate the latest `limit` values of one of THRESHOLD_METRICS, whether or not it is enabled."""
    if metric in ("job_duration", "execution_time", "queue_time"):
        return replay_stored_durations(history, metric, task_id, load_results(task_id))
    return replay_stored_runs(history, history.load_runs(limit, since.timestamp()))


class _SeriesReplay:
    """Counts the alerts of one task, or of a DAG's runs, under one set of rules. Its metrics share their thresholds."""

    def __init__(
        self, history: DagHistory, task_id: str, load_results: ResultLoader, since: datetime, limit: int
    ) -> None:
        self._history, self._task_id, self._load_results = history, task_id, load_results
        self._since, self._limit = since, limit
        self._replay_thresholds = cache(
            lambda metric: _replay_thresholds(history, metric, task_id, load_results, since, limit)
        )

    def count_alerts(self, metric: Metric, now: datetime) -> tuple[int, int]:
        """Return the number of alerts that `metric` would have raised, and the number of values that it evaluated."""
        history, task_id = self._history, self._task_id
        if not history.rules.is_enabled(metric, task_id):
            return 0, 0
        results = self._load_results(task_id)
        if metric == "queue_time":
            queue_times = [result.queued_s for result in results if result.queued_s is not None]
            if history.rules.get_rule(metric, task_id).is_always_normal(max(queue_times, default=0)):
                return 0, len(queue_times)
        if metric in THRESHOLD_METRICS:
            evaluated_runs = self._replay_thresholds(metric)
            alert_count = sum(result.is_new_alert for _, _, result in evaluated_runs)
            open_gap = evaluate_open_gap(history, now) if metric == "freshness" else None
            return alert_count + bool(open_gap and open_gap.is_breach), len(evaluated_runs)
        if metric == "overrun":
            candidates = self._exclude_normal_durations(results)
            if task_id:
                return len(replay_task_overruns(history, task_id, candidates, self._load_results(""))), len(candidates)
            return len(replay_run_overruns(history, candidates)), len(candidates)
        if metric == "stuck_queued":
            alerts = replay_queued_tasks(history, task_id, results) if task_id else replay_queued_runs(history, results)
            return len(alerts), 0
        if metric == "creep":
            return len(list(replay_trends(history, task_id, results))), 0
        needs_tasks = not task_id and history.rules.has_failure_thresholds
        task_failures = load_failures_of_runs(
            history.conn, [run.run_pk for run in results if needs_tasks and run.is_failed]
        )
        alerts = list(
            replay_failures(history.dag, history.rules, metric, results, self._load_results(""), task_failures)
        )
        if metric != "execution_status":
            alerts += replay_backfill_failures(history, task_id, self._since.timestamp(), self._limit)
        return len(alerts), len(results)

    def _exclude_normal_durations(self, results: list[Row]) -> list[Row]:
        """A run or task that ended within its thresholds was never overdue, so they need not be learned again."""
        metric: Metric = "execution_time" if self._task_id else "job_duration"
        if not self._history.rules.is_enabled(metric, self._task_id):
            return results
        normal_run_ids = {run_id for _, run_id, result in self._replay_thresholds(metric) if not result.is_breach}
        return [result for result in results if result.run_id not in normal_run_ids]


def replay_stored_history(
    conn: sa.Connection, source: str, dag_id: str | None, since: datetime, sensitivity: Sensitivity | None
) -> Iterator[tuple[str, datetime, Metric, EvaluationResult]]:
    """Yield (series name, time, metric, result) for each duration and freshness value of a source or DAG."""
    settings = list_settings(conn)
    if sensitivity:
        override = Setting(sensitivity=sensitivity)
        settings.insert(0, ScopeSettings(metrics=dict.fromkeys(THRESHOLD_METRICS, override)))
        for scope_settings in settings:
            for setting in scope_settings.metrics.values():
                setting.sensitivity = setting.sensitivity and sensitivity
    dag_pks = (
        [load_history(conn, UNRESTRICTED, source, dag_id).dag.id]
        if dag_id
        else list_dag_pks_in_scope(conn, ScopeSettings(source=source))
    )
    for dag_pk in dag_pks:
        [history] = load_histories(conn, [dag_pk], settings)
        load_results = _create_result_loader(history, since, MAX_BACKTEST_VALUES)
        for task_id, metrics in _list_metrics_by_task(history, None).items():
            for metric in filter(THRESHOLD_METRICS.__contains__, metrics):
                series_name = f"{history.dag.dag_id} / {task_id}" if task_id else history.dag.dag_id
                evaluated_runs = _replay_thresholds(history, metric, task_id, load_results, since, MAX_BACKTEST_VALUES)
                for timestamp, _, result in evaluated_runs:
                    yield series_name, to_utc_datetime(timestamp), metric, result


def preview_settings(conn: sa.Connection, proposed: ScopeSettings, now: datetime) -> Preview:
    resolve_calendars(conn, proposed)
    stored_settings = list_settings(conn)
    proposed_settings = [
        scope_settings for scope_settings in stored_settings if scope_settings.scope != proposed.scope
    ] + [proposed]
    dag_pks = list_dag_pks_in_scope(conn, proposed)
    since = now - timedelta(days=PREVIEW_DAYS)
    counters: tuple[Counter[Metric], Counter[Metric]] = Counter(), Counter()
    value_count = checked_dag_count = 0
    is_truncated = False
    while checked_dag_count < len(dag_pks) and value_count < MAX_PREVIEW_VALUES:
        [current_history] = load_histories(conn, [dag_pks[checked_dag_count]], stored_settings)
        dag = current_history.dag
        proposed_rules = EffectiveRules(proposed_settings, dag.source, dag.tags, dag.dag_id, dag.timezone)
        proposed_history = replace(current_history, rules=proposed_rules)
        metrics_by_task = _list_metrics_by_task(current_history, proposed.task_id)
        limit = max(MAX_PREVIEW_VALUES // (COSTLY_METRIC_COUNT * len(metrics_by_task)), 10)
        load_results = _create_result_loader(current_history, since, limit)
        for task_id, metrics in metrics_by_task.items():
            replays = [
                _SeriesReplay(history, task_id, load_results, since, limit)
                for history in (current_history, proposed_history)
            ]
            for metric in metrics:
                alert_counts_by_settings = {}
                for rules, replay, counter in zip(
                    (current_history.rules, proposed_rules), replays, counters, strict=True
                ):
                    settings = repr(
                        [rules.get_values(name, task_id) for name in (metric, *_DEPENDENCIES.get(metric, ()))]
                    )
                    if settings not in alert_counts_by_settings:
                        alert_counts_by_settings[settings], series_length = replay.count_alerts(metric, now)
                        value_count, is_truncated = value_count + series_length, is_truncated or series_length == limit
                    counter[metric] += alert_counts_by_settings[settings]
        checked_dag_count += 1

    items = [
        MetricPreview(
            metric=name, label=METRICS[name].label, alerts_now=counters[0][name], alerts_after=counters[1][name]
        )
        for name in proposed.list_allowed_metrics()
        if name not in SKIP_REASONS
    ]
    skipped = [
        SkippedMetric(metric=name, label=METRICS[name].label, reason=SKIP_REASONS[name])
        for name in proposed.list_allowed_metrics()
        if name in SKIP_REASONS
    ]
    proposed_total = counters[1].total()
    proposed_alerts = format_count(proposed_total, "alert")
    summary = f"This would have raised {proposed_alerts} in {PREVIEW_DAYS} days (now: {counters[0].total()})."
    if checked_dag_count < len(dag_pks):
        summary += f" Counted on {checked_dag_count} of {len(dag_pks)} DAGs."
    if is_truncated:
        summary += " Only the latest runs of very frequent DAGs were counted."
    return Preview(
        days=PREVIEW_DAYS,
        summary=summary,
        items=items,
        skipped=skipped,
        dags_checked=checked_dag_count,
        dags_total=len(dag_pks),
    )
