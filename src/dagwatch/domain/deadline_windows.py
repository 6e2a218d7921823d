"""Assigns runs to the occurrences of a deadline.

Each slot of a DAG's schedule has a period, and serves the occurrences in it. Periods and their windows do not depend on
the deadline's time of day, so a delivery that meets a deadline also meets every later one in the same period.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache

from dagwatch.domain.anomaly.thresholds import DAY, HOUR
from dagwatch.domain.schedules import Schedule, to_local_timestamp, to_utc_datetime

USUAL_TIME_RUN_COUNT = 15


@lru_cache(maxsize=8192)
def find_previous_slot(schedule: Schedule, at: datetime) -> datetime:
    """Returns the last slot of a cron schedule that is earlier than `at`."""
    lookback = timedelta(minutes=2)
    while (slot := schedule.get_next_slot(at - lookback)) >= at:
        lookback *= 6
    while (next_slot := schedule.get_next_slot(slot)) < at:
        slot = next_slot
    return slot


def compute_window_start(
    calendar: Schedule,
    due_at: datetime,
    schedule: Schedule | None,
    run_due_times: Sequence[float],
    gap_s: float | None,
    duration_s: float,
) -> float:
    """Returns the timestamp after which a run must be due to count for `due_at`.

    `run_due_times` are the due times of the DAG's recent runs, `gap_s` is the typical interval between them, and
    `duration_s` is the typical time from a run's due time to its completion.
    """
    previous_due_at, interval_s = find_previous_slot(calendar, due_at), get_occurrence_interval(calendar, due_at)
    previous_due, tolerance_s = previous_due_at.timestamp(), 1.0
    next_midnight = get_day_start(previous_due_at, calendar.zone, days_later=1).timestamp()
    if not schedule or schedule.interval:
        gap_s = schedule.interval.total_seconds() if schedule and schedule.interval else gap_s
        if gap_s is not None and gap_s < 0.8 * DAY:
            return max(previous_due, due_at.timestamp() - duration_s - 1.5 * gap_s)
        if interval_s < DAY:
            return previous_due + interval_s / 4
        if gap_s is None or gap_s > 1.5 * DAY or not run_due_times:
            # Each run is treated as the slot of a daily schedule. These are the runs that serve no earlier occurrence.
            return min(max(previous_due + DAY / 4, next_midnight - DAY / 2), next_midnight) - 1
        schedule = _infer_daily_schedule(tuple(run_due_times[-USUAL_TIME_RUN_COUNT:]), calendar.zone)
        tolerance_s = DAY / 4
    slot = _find_serving_slot(calendar, due_at, schedule, round(duration_s))
    if slot == _find_serving_slot(calendar, previous_due_at, schedule, round(duration_s)):
        # The DAG runs less often than the deadline is due, and a run serves only one occurrence.
        return (next_midnight if interval_s == DAY else previous_due) - 1
    return slot.timestamp() - tolerance_s


def get_occurrence_interval(calendar: Schedule, due_at: datetime) -> float:
    """Returns the seconds since the previous occurrence, or DAY if that is a day or more in local time."""
    interval_s = (due_at - find_previous_slot(calendar, due_at)).total_seconds()
    return DAY if interval_s >= DAY - 2 * HOUR else interval_s


def get_day_start(at: datetime, zone: tzinfo, days_later: int = 0) -> datetime:
    midnight = at.astimezone(zone).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    return (midnight + timedelta(days=days_later)).astimezone(UTC)


@lru_cache(maxsize=8192)
def _find_serving_slot(calendar: Schedule, due_at: datetime, schedule: Schedule, duration_s: int) -> datetime:
    """Returns the latest slot whose period starts by `due_at`. It is after `due_at` if the DAG starts too late."""
    interval_s, due = get_occurrence_interval(calendar, due_at), due_at.timestamp()
    slot = schedule.get_next_slot(find_previous_slot(schedule, due_at))
    while True:
        previous_slot = find_previous_slot(schedule, slot)
        if _compute_period_start(previous_slot, slot, duration_s, interval_s, calendar.zone) <= due:
            return slot
        slot = previous_slot


def _compute_period_start(
    previous_slot: datetime, slot: datetime, duration_s: int, interval_s: float, zone: tzinfo
) -> float:
    """`interval_s` is the interval between the deadline's occurrences."""
    start, gap_s = slot.timestamp(), (slot - previous_slot).total_seconds()
    if gap_s < 0.75 * interval_s:
        # With several runs for each occurrence, the last one that typically ends in time serves it.
        return start + max(duration_s, 1)
    unit_s = next((unit_s for unit_s in (DAY, HOUR) if min(gap_s, interval_s) >= 0.75 * unit_s), None)
    offset_s = to_local_timestamp(slot, zone) % unit_s if unit_s else 0
    if not unit_s or not offset_s:
        return start + 1
    if offset_s >= unit_s / 2:
        # An afternoon run serves the next morning too.
        period_start = start - unit_s / 4
    else:
        period_start = get_day_start(slot, zone).timestamp() if unit_s == DAY else start - offset_s
    # A long run keeps the occurrences that are nearer to its typical end than to that of the next run.
    return min(max(period_start, start - gap_s / 2 + duration_s), start + 1)


@lru_cache(maxsize=2048)
def _infer_daily_schedule(run_due_times: tuple[float, ...], zone: tzinfo) -> Schedule:
    """Returns the usual start time of a DAG that runs about daily, on the weekdays on which it has run."""
    local_times = [to_utc_datetime(due).astimezone(zone) for due in run_due_times]
    minutes = [time.hour * 60 + time.minute for time in local_times]
    usual_minute = min(minutes, key=lambda minute: sum(abs((other - minute + 720) % 1440 - 720) for other in minutes))
    # A run near midnight counts for the day of the nearest slot.
    weekdays = {
        (time + timedelta(minutes=(usual_minute - minute + 720) % 1440 - 720)).isoweekday() % 7
        for time, minute in zip(local_times, minutes, strict=True)
    }
    days = ",".join(map(str, sorted(weekdays))) if run_due_times[-1] - run_due_times[0] > 7.5 * DAY else "*"
    return Schedule(zone, (f"{usual_minute % 60} {usual_minute // 60} * * {days}",))
