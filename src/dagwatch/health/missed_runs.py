"""Finds a run that should have started and has not, with the reason if it is known."""

from collections.abc import Sequence
from datetime import UTC, timedelta
from math import inf
from typing import Any, NamedTuple

from dagwatch.alerts import AlertKind
from dagwatch.catalog.writer import DAG_FIELDS
from dagwatch.db.bulk import Row
from dagwatch.domain.anomaly.freshness import (
    MAX_INACTIVE_AGE_S,
    ExpectedRun,
    NoExpectedRun,
    PastRun,
    ScheduleState,
    extend_for_active_runs,
    predict_next_run,
)
from dagwatch.domain.anomaly.thresholds import ThresholdRange
from dagwatch.domain.dag_files import find_file
from dagwatch.domain.formatting import format_time
from dagwatch.domain.schedules import Schedule, parse_schedule, parse_timezone, to_utc_datetime
from dagwatch.health.context import Decision, EvaluationContext, Measurement
from dagwatch.health.overdue import get_run_limit, is_at_max_active_runs, measure_elapsed_time

# The time that Airflow needs after an outage to create the delayed runs.
CATCH_UP_GRACE = timedelta(minutes=10)


class NextRunState(NamedTuple):
    schedule_state: ScheduleState
    # Tasks are only read from active DAGs, so a DAG without tasks was never seen active.
    has_tasks: bool
    import_error_file: str | None
    # The number of unfinished runs if it has reached max_active_runs, else 0.
    blocking_run_count: int
    # The elapsed time of the oldest of those runs, if any has started.
    measurement: Measurement | None


def build_next_run_state(
    context: EvaluationContext,
    last_scheduled_run: Row | None,
    unfinished_runs: Sequence[Row],
    import_error_files: list[str],
    *,
    has_tasks: bool,
) -> NextRunState:
    """The result has no `schedule_state.start_times`, which the caller loads if they are needed."""
    dag = context.dag
    import_error_file = find_file(dag.fileloc, import_error_files) if import_error_files else None
    blocking_runs = unfinished_runs if is_at_max_active_runs(context, unfinished_runs) else ()
    # Airflow also reports no next run for a DAG that is inactive, not importable or at max_active_runs.
    has_schedule_ended = (
        dag.is_active
        and not (blocking_runs or import_error_file)
        and has_no_next_run(dag)
        and parse_schedule(dag.schedule, dag.interval_s, None) is not None
    )
    schedule_state = ScheduleState(
        get_verified_schedule(dag, last_scheduled_run),
        build_past_run(last_scheduled_run) if last_scheduled_run else None,
        next_run_at=dag.next_run_at and dag.next_run_at.timestamp(),
        has_schedule_ended=has_schedule_ended,
        first_seen_at=dag.first_seen_at.timestamp(),
        changed_at=context.changed_at.timestamp() if context.changed_at else -inf,
        clock_offset_s=dag.clock_offset_s,
    )
    started_at = min((run.started_at for run in blocking_runs if run.started_at), default=None)
    measurement = measure_elapsed_time(context, "job_duration", "", started_at) if started_at else None
    return NextRunState(schedule_state, has_tasks, import_error_file, len(blocking_runs), measurement)


def build_past_run(run: Row) -> PastRun:
    run_after, sort_at, queued_at, started_at, ended_at, *_ = run
    start = (started_at or sort_at).timestamp()
    created_at = min(start, queued_at.timestamp()) if queued_at else start
    return PastRun(run_after.timestamp() if run_after else start, created_at, start, ended_at and ended_at.timestamp())


def has_no_next_run(dag: Row) -> bool:
    """Whether Airflow reported `next_run_at` as null, as it does after an end date. False if never reported."""
    return dag.next_run_at is None and DAG_FIELDS.get_version(dag.field_versions, "next_run_at") > 0


def get_verified_schedule(dag: Row, last_scheduled_run: Row | None) -> Schedule | None:
    """Return the schedule, or None if Airflow's run times do not match it: Airflow 3's API omits the time zone."""
    schedule = parse_schedule(dag.schedule, dag.interval_s, dag.timezone)
    if schedule is None or schedule.interval:
        return schedule
    slot = last_scheduled_run.run_after if last_scheduled_run and has_no_next_run(dag) else dag.next_run_at
    return None if slot and schedule.get_next_slot(slot - timedelta(seconds=1)) != slot else schedule


def evaluate_next_run(context: EvaluationContext, state: NextRunState, thresholds: ThresholdRange | None) -> Decision:
    """`thresholds` are those of `state.measurement`."""
    dag, source = context.dag, context.source
    expected_run = predict_next_run(state.schedule_state, context.rules.get_rule("freshness"))
    complete_since = source.complete_since.timestamp()
    has_open_alert = context.get_open_alerts("missed_run", "") or context.get_open_alerts("freshness", "")
    if isinstance(expected_run, ExpectedRun) and expected_run.due_at < complete_since and not has_open_alert:
        # The events of that run may have been lost, so the first run after the gap is expected instead.
        schedule_state = state.schedule_state._replace(changed_at=complete_since, next_run_at=None)
        expected_run = predict_next_run(schedule_state, context.rules.get_rule("freshness"))
    if isinstance(expected_run, NoExpectedRun):
        return Decision()
    due_at, predicted_deadline = to_utc_datetime(expected_run.due_at), to_utc_datetime(expected_run.deadline)
    expires_at = None
    if not dag.is_active:
        expires_at = predicted_deadline + timedelta(seconds=MAX_INACTIVE_AGE_S)
        if predicted_deadline < dag.first_seen_at or not state.has_tasks or expires_at <= source.watermark:
            return Decision()

    deadline = predicted_deadline
    if state.measurement and thresholds:
        run_limit_s = get_run_limit(context.rules, thresholds)
        deadline = to_utc_datetime(
            extend_for_active_runs(expected_run.deadline, state.measurement.started_at, run_limit_s)
        )
    if source.recovered_at and source.was_down_between(due_at, predicted_deadline + CATCH_UP_GRACE):
        deadline = max(deadline, source.recovered_at + CATCH_UP_GRACE)
    kind: AlertKind = "missed_run" if expected_run.is_scheduled else "freshness"
    open_alerts = context.get_open_alerts(kind, "") if predicted_deadline <= context.now else []
    if due_at < source.complete_since:
        return Decision(open_alerts, expires_at)
    if deadline > source.watermark:
        return Decision(open_alerts, min(deadline, expires_at or deadline))

    diagnosis, details = _diagnose_missed_run(dag, state)
    summary = f"No run has started; {_explain_expected_run(dag, state, expected_run)}"
    summary = f"{summary}. {diagnosis}" if diagnosis else summary
    details |= {"due_at": due_at.isoformat()}
    alert = context.build_alert(kind, "", summary, deadline, occurrence_key=due_at.isoformat(), details=details)
    return Decision([alert], expires_at)


def _explain_expected_run(dag: Row, state: NextRunState, expected_run: ExpectedRun) -> str:
    zone = parse_timezone(dag.timezone) or UTC
    if expected_run.is_scheduled:
        return f"one was due at {format_time(to_utc_datetime(expected_run.due_at), zone)}"
    last_started_at = to_utc_datetime(state.schedule_state.start_times[-1])
    return f"the last was at {format_time(last_started_at, zone)}, and {expected_run.reason}"


def _diagnose_missed_run(dag: Row, state: NextRunState) -> tuple[str, dict[str, Any]]:
    if fileloc := state.import_error_file:
        return f"Its file has an import error: {fileloc}", {"reason": "import_error", "fileloc": fileloc}
    if not dag.is_active:
        return "Its file is gone, or no longer defines it", {"reason": "file_gone"}
    if run_count := state.blocking_run_count:
        return f"Too many active runs: {run_count} of {dag.max_active_runs}", {"reason": "max_active_runs"}
    if dag.trigger_assets and state.schedule_state.schedule is None:
        return f"Waiting for {', '.join(dag.trigger_assets[:3])}", {"reason": "asset", "assets": dag.trigger_assets}
    return "", {}
