"""Finds runs and tasks that are still running or queued past their threshold."""

from collections.abc import Iterator, Sequence, Sized
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from dagwatch.alerts import AlertKind
from dagwatch.db.bulk import Row
from dagwatch.domain.anomaly.thresholds import ThresholdRange
from dagwatch.domain.formatting import format_duration
from dagwatch.health.context import Decision, EvaluationContext, Measurement
from dagwatch.health.rules import DurationMetric, EffectiveRules

QUEUED_RUN_LIMIT_S = 600
IN_PROGRESS_STATES = ("running", "deferred", "up_for_reschedule")


class Timer(NamedTuple):
    """A run, or a try of the task `task_id`, that has been running or queued since `since`."""

    kind: AlertKind
    task_id: str
    since: datetime
    # The alert's run_id and, for a try, its map_index and try_number.
    instance_fields: dict[str, Any]
    # None if no threshold is learned.
    measurement: Measurement | None
    # The limit that applies without an upper threshold.
    default_limit_s: float | None = None


def iter_timers(
    context: EvaluationContext, unfinished_runs: Sequence[Row], active_tries: Sequence[Row], run_results: Sequence[Row]
) -> Iterator[Timer]:
    """Yield only the oldest instance per kind and task, so a mapped task or a run backlog raises one alert."""
    running_runs = {run.id: run for run in unfinished_runs if run.state == "running"}
    queued_runs = [run for run in unfinished_runs if run.state == "queued"]
    timers = []
    # Runs that are queued because of max_active_runs are not stuck.
    if queued_runs and not is_at_max_active_runs(context, running_runs):
        since, run_id = min((get_queued_since(run), run.run_id) for run in queued_runs)
        timers.append(build_queued_run_timer(context, since, run_id, run_results))

    starts = [(start, run.run_id) for run in running_runs.values() if (start := _get_timer_start(run, active_tries))]
    if starts:
        since, run_id = min(starts)
        timers.append(build_overrun_timer(context, "", since, {"run_id": run_id}))

    for (kind, task_id), (since, map_index, attempt) in _find_oldest_tries(active_tries).items():
        run_id = running_runs[attempt.run_pk].run_id
        fields = {"run_id": run_id, "map_index": map_index, "try_number": attempt.try_number}
        build_timer = build_overrun_timer if kind == "overrun" else build_queued_task_timer
        timers.append(build_timer(context, task_id, since, fields))
    yield from filter(None, timers)


def get_queued_since(run: Row) -> datetime:
    return _clamp_to_due_time(run, run.queued_at or run.first_seen_at)


def build_queued_run_timer(
    context: EvaluationContext, since: datetime, run_id: str, run_results: Sequence[Row]
) -> Timer | None:
    """Each of the three `build_*_timer` functions returns None if its rule is disabled."""
    if not context.rules.is_enabled("stuck_queued"):
        return None
    blocked_s = max(0, run_results[-1].end - since.timestamp()) if run_results else 0
    return Timer("stuck_queued", "", since, {"run_id": run_id}, None, QUEUED_RUN_LIMIT_S + blocked_s)


def build_queued_task_timer(
    context: EvaluationContext, task_id: str, since: datetime, instance_fields: dict[str, Any]
) -> Timer | None:
    if not context.rules.is_enabled("stuck_queued", task_id):
        return None
    measurement = measure_elapsed_time(context, "queue_time", task_id, since)
    default_limit_s = context.rules.get_rule("queue_time", task_id).min_change_s
    return Timer("stuck_queued", task_id, since, instance_fields, measurement, default_limit_s)


def build_overrun_timer(
    context: EvaluationContext, task_id: str, since: datetime, instance_fields: dict[str, Any]
) -> Timer | None:
    """An empty `task_id` is the run."""
    metric: DurationMetric = "execution_time" if task_id else "job_duration"
    if not context.rules.is_enabled("overrun", task_id) or (task_id and not context.rules.is_enabled(metric, task_id)):
        return None
    return Timer("overrun", task_id, since, instance_fields, measure_elapsed_time(context, metric, task_id, since))


def evaluate_timer(context: EvaluationContext, timer: Timer, thresholds: ThresholdRange | None) -> Decision:
    """`thresholds` are those of `timer.measurement`."""
    kind, task_id, since, instance_fields, _, limit_s = timer
    reason = ""
    if thresholds and thresholds.high is not None:
        limit_s, reason = thresholds.high if task_id else get_run_limit(context.rules, thresholds), thresholds.reason
    if limit_s is None:
        return Decision()
    source, limit = context.source, timedelta(seconds=limit_s)
    open_alerts = [
        alert for alert in context.get_open_alerts(kind, task_id) if alert.run_id == instance_fields["run_id"]
    ]
    if since < source.complete_since:
        return Decision(open_alerts)
    # The time limit restarts after an outage or a pause.
    deadline = max(since, source.recovered_at or since, context.changed_at or since) + limit
    if deadline > source.watermark:
        # Keep the alert while an outage hides the current state, but clear it if the threshold was raised.
        return Decision(open_alerts if since + limit <= context.now else [], deadline)
    elapsed_s = (source.watermark - since).total_seconds()
    summary = f"Still {'running' if kind == 'overrun' else 'queued'} after {format_duration(elapsed_s)}"
    summary = f"{summary}; {reason}" if reason else summary
    details = {"value": elapsed_s, "high": limit_s}
    return Decision([context.build_alert(kind, task_id, summary, deadline, details=details, **instance_fields)])


def is_at_max_active_runs(context: EvaluationContext, active_runs: Sized) -> bool:
    return 0 < (context.dag.max_active_runs or 0) <= len(active_runs)


def get_run_limit(rules: EffectiveRules, thresholds: ThresholdRange) -> float | None:
    """Return the seconds after which a run with these job_duration `thresholds` is overdue."""
    if thresholds.high is None or thresholds.baseline is None or rules.is_enabled("job_duration"):
        return thresholds.high
    # job_duration is disabled, and a run's duration includes queue time, so widen the limit to report only hung runs.
    return max(2 * thresholds.high, thresholds.high + 900)


def measure_elapsed_time(
    context: EvaluationContext, metric: DurationMetric, task_id: str, since: datetime
) -> Measurement:
    # A run or task that started before `complete_since` never raises this alert, so skip the search for long cycles.
    elapsed_s = (context.source.watermark - since).total_seconds() if since >= context.source.complete_since else 0
    return Measurement(metric, task_id, since.timestamp(), elapsed_s)


def _find_oldest_tries(active_tries: Sequence[Row]) -> dict[tuple[AlertKind, str], tuple[datetime, int, Row]]:
    """Map (kind, task_id) to (time of entering the state, map_index, try) of the try that entered it first."""
    oldest_tries: dict[tuple[AlertKind, str], tuple[datetime, int, Row]] = {}
    for attempt in active_tries:
        # A suspended try is scheduled and queued again before it resumes.
        is_resuming = attempt.first_started_at and attempt.state in ("scheduled", "queued")
        start_times: dict[AlertKind, datetime | None] = {
            "stuck_queued": attempt.queued_at if attempt.state == "queued" else None,
            "overrun": attempt.started_at if attempt.state in IN_PROGRESS_STATES or is_resuming else None,
        }
        for kind, since in start_times.items():
            key = kind, attempt.task_id
            if (
                attempt.is_latest
                and since
                and (key not in oldest_tries or (since, attempt.map_index) < oldest_tries[key][:2])
            ):
                oldest_tries[key] = since, attempt.map_index, attempt
    return oldest_tries


def _get_timer_start(run: Row, attempts: Sequence[Row]) -> datetime | None:
    """Return when the run's timer started. A retry restarts it; the result is None while a retry is pending."""
    run_attempts = [attempt for attempt in attempts if attempt.run_pk == run.id]
    retried_instances = {
        (attempt.task_id, attempt.map_index)
        for attempt in run_attempts
        if attempt.state == "up_for_retry" or not attempt.is_latest
    }
    retry_start_times = {
        (attempt.task_id, attempt.map_index): attempt.started_at
        for attempt in run_attempts
        if attempt.is_latest and attempt.state != "up_for_retry" and attempt.try_number > 1
    }
    if run.started_at is None or any(retry_start_times.get(instance) is None for instance in retried_instances):
        return None
    return _clamp_to_due_time(run, run.started_at, *retry_start_times.values())


def _clamp_to_due_time(run: Row, *times: datetime | None) -> datetime:
    """Return the latest of `times`, `run_after` and `logical_date`: Airflow defers a run until both have passed."""
    return max(time for time in (*times, run.run_after, run.logical_date) if time)
