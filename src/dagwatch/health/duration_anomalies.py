"""Finds ended runs and tasks with an abnormal duration or an upward duration trend."""

from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from dagwatch.alerts import Alert
from dagwatch.db.bulk import Row
from dagwatch.domain.anomaly.thresholds import DAY, Sample, ThresholdRange
from dagwatch.domain.anomaly.trend import find_duration_trend
from dagwatch.domain.schedules import parse_timezone, shift_to_local, to_utc_datetime
from dagwatch.health.context import EvaluationContext, Measurement
from dagwatch.health.rules import DURATION_COLUMNS, DurationMetric

# The number of latest run results that are searched for the latest duration.
RECENT_RESULT_COUNT = 4
# A trend is not reported for a run or task that last ended longer ago.
MAX_TREND_AGE = timedelta(days=7)


class LatestDuration(NamedTuple):
    metric: DurationMetric
    task_id: str
    # None if no recent result has this duration.
    result: Row | None = None
    # None if the duration is normal whatever the thresholds are.
    measurement: Measurement | None = None
    should_check_trend: bool = False


def iter_latest_durations(
    context: EvaluationContext, task_id: str, results: Sequence[Row], changed_run_pks: Collection[int] | None
) -> Iterator[LatestDuration]:
    """Yield the latest duration of each enabled metric. If `changed_run_pks` is None, all runs count as changed."""
    metrics: tuple[DurationMetric, ...] = ("execution_time", "queue_time") if task_id else ("job_duration",)
    for metric in metrics:
        if not context.rules.is_enabled(metric, task_id):
            continue
        column = DURATION_COLUMNS[metric]
        timed_results = [result for result in results[-RECENT_RESULT_COUNT:] if getattr(result, column) is not None]
        if not timed_results:
            yield LatestDuration(metric, task_id)
            continue
        result, rule = timed_results[-1], context.rules.get_rule(metric, task_id)
        value = getattr(result, column)
        is_normal = rule.is_always_normal(value) and (metric, task_id) not in context.open_alerts
        measurement = None if is_normal else Measurement(metric, task_id, result.at, value)
        should_check_trend = _has_trend_rule(context, metric, task_id) and (
            changed_run_pks is None or _find_first_of_day(context, timed_results).run_pk in changed_run_pks
        )
        yield LatestDuration(metric, task_id, result, measurement, should_check_trend)


def evaluate_duration(
    context: EvaluationContext, duration: LatestDuration, thresholds: ThresholdRange | None
) -> list[Alert]:
    """`thresholds` are those of `duration.measurement`."""
    metric, task_id, result, measurement, _ = duration
    open_alerts = context.get_open_alerts(metric, task_id)
    if result is None or measurement is None or thresholds is None:
        return open_alerts
    value = measurement.value
    if not thresholds.is_firing_at(value, was_firing=bool(open_alerts)):
        return []
    start, end = to_utc_datetime(result.at - (result.queued_s or 0)), to_utc_datetime(result.end)
    is_delayed_by_outage = metric != "execution_time" and context.source.was_down_between(start, end)
    if not thresholds.is_breached_by(value) or is_delayed_by_outage or not context.is_recent(end):
        return open_alerts
    verb = "Queued for" if metric == "queue_time" else "Took"
    subject = f"The slowest of {result.instances} {verb.lower()}" if result.instances > 1 else verb
    summary = f"{subject} {thresholds.explain_value(value)}"
    details = {"value": value, "low": thresholds.low, "high": thresholds.high}
    instance_fields = {"run_id": result.run_id, "map_index": result.map_index, "try_number": result.try_number}
    return [context.build_alert(metric, task_id, summary, end, details=details, **instance_fields)]


def needs_trend_samples(context: EvaluationContext, duration: LatestDuration) -> bool:
    result = duration.result if duration.should_check_trend else None
    return result is not None and context.now - to_utc_datetime(result.end) <= MAX_TREND_AGE


def evaluate_trend(context: EvaluationContext, duration: LatestDuration, samples: Sequence[Sample]) -> list[Alert]:
    """`samples` cover the LOOKBACK_DAYS before `duration`. They are only read if `needs_trend_samples` is true."""
    metric, task_id, result, _, should_check_trend = duration
    open_alerts = context.get_open_alerts("creep", task_id)
    if result is None or not should_check_trend:
        return open_alerts if open_alerts and _has_trend_rule(context, metric, task_id) else []
    min_change_s = context.rules.get_rule(metric, task_id).min_change_s
    trend = needs_trend_samples(context, duration) and find_duration_trend(
        samples, min_change_s, had_trend=bool(open_alerts)
    )
    if not trend:
        return []
    details = {"daily_growth": trend.daily_growth}
    return [context.build_alert("creep", task_id, trend.summary, to_utc_datetime(result.end), details=details)]


def _has_trend_rule(context: EvaluationContext, metric: DurationMetric, task_id: str) -> bool:
    return metric != "queue_time" and context.rules.is_enabled("creep", task_id)


def _find_first_of_day(context: EvaluationContext, results: list[Row]) -> Row:
    """Return the first of `results` on the latest local day. Trends are checked daily and after bulk ingestion."""
    zone = parse_timezone(context.dag.timezone)
    days = [shift_to_local(result.at, zone) // DAY for result in results]
    return results[days.index(days[-1])]
