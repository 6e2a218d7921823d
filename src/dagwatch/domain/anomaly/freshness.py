"""Predicts when a DAG's next run is late: from a fixed limit, else its schedule, else its learned cadence.

Live evaluation, charts, previews and backtests all call `predict_next_run`. Times are Unix timestamps.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from dagwatch.domain.anomaly.cadence import MIN_GRACE_S, ExpectedGap, learn_cadence
from dagwatch.domain.anomaly.thresholds import DAY, SENSITIVITY_FACTORS, Rule
from dagwatch.domain.formatting import format_duration
from dagwatch.domain.schedules import Schedule

MAX_GRACE_S = 900
# A DAG is treated as intentionally removed if it stopped this long before first_seen_at or its file is gone this long.
MAX_INACTIVE_AGE_S = 7 * DAY
# A scheduled run that started this long before it was due has a wrong due time.
MAX_EARLY_START_S = DAY


class PastRun(NamedTuple):
    due_at: float
    # When Airflow created the run. From then on it is not missing, even if it is still queued.
    created_at: float
    # `due_at` if it has not started.
    started_at: float
    ended_at: float | None


class ScheduleState(NamedTuple):
    """What is known about a DAG's runs at one moment."""

    schedule: Schedule | None
    last_scheduled_run: PastRun | None
    # The previous starts, oldest first. They are only read if `needs_start_times` is true.
    start_times: Sequence[float] = ()
    # As reported by Airflow.
    next_run_at: float | None = None
    has_schedule_ended: bool = False
    first_seen_at: float = float("-inf")
    # When the DAG was last unpaused or its schedule last changed.
    changed_at: float = float("-inf")
    # How far Airflow's clock is ahead of the server's. Slots are by Airflow's clock, all other times by the server's.
    clock_offset_s: float = 0


class ExpectedRun(NamedTuple):
    due_at: float
    deadline: float
    # False if it is predicted from a fixed limit or a cadence.
    is_scheduled: bool
    reason: str


class NoExpectedRun(NamedTuple):
    reason: str


def needs_start_times(state: ScheduleState, rule: Rule) -> bool:
    has_schedule = state.schedule or state.has_schedule_ended or _get_reported_slot(state)
    return rule.max_s is not None or not has_schedule


def predict_next_run(state: ScheduleState, rule: Rule) -> ExpectedRun | NoExpectedRun:
    if (run := state.last_scheduled_run) and run.due_at - state.clock_offset_s > run.started_at + MAX_EARLY_START_S:
        state = state._replace(last_scheduled_run=run._replace(due_at=run.started_at + state.clock_offset_s))
    if needs_start_times(state, rule):
        return _predict_from_start_times(state, rule)
    schedule, last_run = state.schedule, state.last_scheduled_run
    # Prefer Airflow's next_run_at, which covers start dates and custom timetables.
    slot = _get_reported_slot(state)
    if slot is None:
        if schedule is None or state.has_schedule_ended:
            return NoExpectedRun("the schedule has ended")
        after = last_run.due_at if last_run else state.first_seen_at + state.clock_offset_s
        slot = _get_next_slot(schedule, max(after, state.changed_at + state.clock_offset_s))
    gap_s = slot - last_run.due_at if last_run else DAY
    period_s = _get_next_slot(schedule, slot) - slot if schedule else gap_s
    grace_s = min(max(period_s / 4, MIN_GRACE_S), MAX_GRACE_S) * SENSITIVITY_FACTORS[rule.sensitivity]
    slot -= state.clock_offset_s
    # The slot may be far in the past for a DAG that is new, unpaused or catching up.
    last_activity_at = max(last_run.started_at, last_run.ended_at or 0) if last_run else state.first_seen_at
    deadline = max(slot, state.changed_at, last_activity_at) + grace_s
    return ExpectedRun(slot, deadline, True, f"the scheduled gap is {format_duration(gap_s)}")


def extend_for_active_runs(deadline: float, oldest_started_at: float, run_limit_s: float | None) -> float:
    """Return the deadline of a DAG at max_active_runs, whose runs may normally exceed the schedule interval."""
    return max(deadline, oldest_started_at + (run_limit_s or 0))


def _get_reported_slot(state: ScheduleState) -> float | None:
    """Return `next_run_at`, unless that run already exists."""
    last_run = state.last_scheduled_run
    return None if state.next_run_at and last_run and state.next_run_at <= last_run.due_at else state.next_run_at


def _get_next_slot(schedule: Schedule, after: float) -> float:
    return schedule.get_next_slot(datetime.fromtimestamp(after, UTC)).timestamp()


def _predict_from_start_times(state: ScheduleState, rule: Rule) -> ExpectedRun | NoExpectedRun:
    if state.start_times and rule.max_s is not None:
        gap = ExpectedGap(rule.max_s, rule.max_s, f"the limit is {format_duration(rule.max_s)}")
    else:
        gap = learn_cadence(state.start_times, rule.sensitivity, rule.holidays)
    if gap.gap_s is None or gap.limit_s is None:
        return NoExpectedRun(gap.reason)
    start = max(state.start_times[-1], state.changed_at)
    if rule.max_s is None and start > state.start_times[-1]:
        return NoExpectedRun("a cadence cannot predict the first run after the DAG is unpaused")
    if rule.max_s is None and start + gap.limit_s < state.first_seen_at - MAX_INACTIVE_AGE_S:
        return NoExpectedRun("the runs stopped long before the DAG was first seen")
    return ExpectedRun(start + gap.gap_s, start + gap.limit_s, False, gap.reason)
