"""Learns how long a source that sends only events may stay idle. All times and durations are in minutes.

The events of many schedules have no single interval. The idle period that starts at some time is therefore predicted
from the gaps around the same time on earlier days and weeks, which covers nights and weekends.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_high

from dagwatch.domain.holiday_calendars import Holidays, exclude_periods

HOUR = 60
DAY = 24 * HOUR
WEEK = 7 * DAY
HISTORY_LENGTH = 8 * WEEK
MIN_TIMEOUT = 5
MIN_GAP_COUNT = 5
MIN_FIRST_DAY_GAP_COUNT = 10
# Covers jitter and a daylight saving time transition.
TOLERANCE = 90
# Up to this many gaps that did not recur are assumed to be outages. More of them mean that the traffic is irregular.
MAX_OUTAGE_COUNT = 2


def learn_idle_timeout(
    active_times: Sequence[int], idle_since: float, holidays: Holidays | None = None
) -> float | None:
    """Returns how long after `idle_since` the source is overdue, or None if the sorted `active_times` are too few.

    >>> learn_idle_timeout(range(0, 3 * DAY + 1, 10), 3 * DAY)
    30
    """
    if not holidays or not active_times:
        return _learn_timeout(active_times, idle_since)
    active_times, start, holiday_end = _impute_holidays(active_times, holidays), idle_since, idle_since
    while (timeout := _learn_timeout(active_times, start)) is not None:
        if start + timeout <= holiday_end:
            start = holiday_end
        elif periods := _list_periods(holidays, holiday_end, start + timeout):
            # A wait that reaches a holiday starts again at the last event that an ordinary day would have had.
            holiday_end = periods[-1][1]
            index = bisect_left(active_times, holiday_end - WEEK)
            start = max(start, active_times[index - 1] + WEEK) if index else holiday_end
        else:
            return start + timeout - idle_since
    return None


def _list_periods(holidays: Holidays, start: float, end: float) -> list[tuple[float, float]]:
    return [(first / 60, last / 60) for first, last in holidays.iterate_periods(start * 60, end * 60)]


def _impute_holidays(active_times: Sequence[int], holidays: Holidays) -> Sequence[int]:
    """Replaces the activity of each holiday by that of the nearest ordinary day, if possible of the same weekday."""
    periods = _list_periods(holidays, active_times[0], active_times[-1])
    times = exclude_periods(active_times, periods)
    imputed_times: list[int] = []
    for start, end in periods:
        if not times or not times[0] < start < times[-1]:
            continue
        for offset in (-WEEK, WEEK, -2 * WEEK, 2 * WEEK, -3 * WEEK, -DAY, DAY):
            middle = (start + end) / 2 + offset
            if times[0] < middle < times[-1] and not holidays.contains(middle * 60):
                reference_times = times[bisect_left(times, start + offset) : bisect_left(times, end + offset)]
                imputed_times += [time - offset for time in reference_times]
                break
    return sorted([*times, *imputed_times])


def _learn_timeout(active_times: Sequence[int], idle_since: float) -> float | None:
    if len(active_times) <= MIN_GAP_COUNT:
        return None
    gaps = sorted(((end - start, start) for start, end in pairwise(active_times)), reverse=True)
    weekly_waits, daily_waits = (
        [
            _measure_wait(active_times, time)
            for index in range(1, period_count + 1)
            if active_times[0] - TOLERANCE <= (time := idle_since - index * period) < active_times[-1]
        ]
        for period, period_count in ((WEEK, 4), (DAY, 7))
    )
    wait = max((median_high(waits) for waits in (weekly_waits, daily_waits) if waits), default=0)
    wait = wait or _predict_first_day_wait([length for length, _ in gaps])
    # The Unix epoch is a Thursday. Until a week is known, a source that is idle at night may also be idle at weekends.
    if not weekly_waits and wait >= 4 * HOUR and 1.75 * DAY <= (idle_since + wait) % WEEK < 3.75 * DAY:
        wait += 2 * DAY
    similar_gap = next((length for length, _ in gaps if length <= 1.5 * wait), 0)
    timeout = max(
        MIN_TIMEOUT, wait + min(2 * wait, TOLERANCE + min(wait, DAY) / 16), similar_gap + TOLERANCE * (wait > 4 * HOUR)
    )
    irregular_gaps = [
        length for length, start in gaps if 3 * length > timeout and not _has_recurred(active_times, start, length)
    ]
    return 3 * irregular_gaps[MAX_OUTAGE_COUNT] if len(irregular_gaps) > MAX_OUTAGE_COUNT else timeout


def _predict_first_day_wait(descending_gaps: Sequence[int]) -> float:
    """Only steady traffic is expected to continue, unless it has lasted for about one working day."""
    is_steady = len(descending_gaps) >= MIN_FIRST_DAY_GAP_COUNT and descending_gaps[0] <= 2 * median_high(
        descending_gaps
    )
    return descending_gaps[0] if is_steady and not 6 * HOUR <= sum(descending_gaps) <= 14 * HOUR else DAY


def _measure_wait(active_times: Sequence[int], time: float) -> float:
    """Returns the longest of the gaps around `time`. A long gap, such as a night, counts from `time` to its end."""
    tolerance = max(TOLERANCE, min(_measure_gap(active_times, time), DAY) / 4)
    first_index = max(bisect_right(active_times, time - TOLERANCE) - 1, 0)
    nearby_times = active_times[first_index : bisect_right(active_times, time + tolerance) + 1]
    waits = (end - start if end - start <= 2 * TOLERANCE else end - time for start, end in pairwise(nearby_times))
    return max(waits, default=0)


def _measure_gap(active_times: Sequence[int], time: float) -> int:
    """Returns the length of the gap that contains `time`, or 0 if `time` is outside the history."""
    index = bisect_right(active_times, time)
    return active_times[index] - active_times[index - 1] if 0 < index < len(active_times) else 0


def _has_recurred(active_times: Sequence[int], start: int, length: int) -> bool:
    middle = start + length / 2
    return any(_measure_gap(active_times, middle + offset) >= 0.8 * length for offset in (-WEEK, -DAY, DAY, WEEK))
