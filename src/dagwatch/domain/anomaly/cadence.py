"""Infers the next start time of a DAG without a known schedule from its previous start times.

The gap after a run is predicted from the runs at the same time in earlier weeks, which handles nights, weekends and
fixed weekdays. A DAG has a cadence if this prediction would have matched most of its recent runs.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import islice
from operator import sub
from statistics import median_high
from zoneinfo import ZoneInfo

from dagwatch.domain.anomaly.thresholds import DAY, HOUR, MIN_SAMPLE_COUNT, SENSITIVITY_FACTORS, WEEK, Sensitivity
from dagwatch.domain.formatting import format_duration
from dagwatch.domain.holiday_calendars import Holidays, exclude_periods
from dagwatch.domain.schedules import shift_to_local, to_local_timestamp

# Pass `learn_cadence` the runs of the last LOOKBACK_S seconds: at least MIN_RUN_COUNT and at most MAX_RUN_COUNT.
LOOKBACK_S = 6 * WEEK
MIN_RUN_COUNT = 100
MAX_RUN_COUNT = 4000
VALIDATION_RUN_COUNT = 30
MIN_GRACE_S = 120
MAX_IMPUTED_RUN_COUNT = 50_000
# A run that is due this shortly before a holiday may belong to it, because start times vary.
HOLIDAY_MARGIN_S = 300
# One time zone for each distinct set of daylight saving time (DST) transition dates.
DST_ZONES = ("Europe/Berlin", "America/New_York", "Australia/Sydney", "Pacific/Auckland", "America/Santiago")


@dataclass(frozen=True, slots=True)
class ExpectedGap:
    """Seconds from the last run until the next is due (`gap_s`) and missed (`limit_s`). None if no run is expected."""

    gap_s: float | None
    limit_s: float | None
    reason: str


def select_cadence_start_times(start_times: Sequence[float], end_index: int) -> Sequence[float]:
    """Return the start times before `end_index` that `learn_cadence` needs."""
    lookback_index = bisect_left(start_times, start_times[end_index - 1] - LOOKBACK_S)
    return start_times[max(0, end_index - MAX_RUN_COUNT, min(end_index - MIN_RUN_COUNT, lookback_index)) : end_index]


def learn_cadence(
    start_times: Sequence[float], sensitivity: Sensitivity = "medium", holidays: Holidays | None = None
) -> ExpectedGap:
    """`start_times` holds the Unix timestamps of the previous runs, oldest first.

    The runs on `holidays` are replaced by those that the cadence predicts for an ordinary day.
    """
    last_started_at = start_times[-1] if start_times else 0
    periods = list(holidays.iterate_periods(start_times[0], last_started_at)) if holidays and start_times else []
    start_times = exclude_periods(start_times, periods)
    if len(start_times) <= MIN_SAMPLE_COUNT:
        return ExpectedGap(None, None, f"learning, {max(len(start_times) - 1, 0)} of {MIN_SAMPLE_COUNT}")
    recent_starts = start_times[-60:]
    gaps = sorted(map(sub, recent_starts[1:], recent_starts, strict=False))
    lower_quartile_gap = gaps[len(gaps) // 4]
    base_interval = median_high([gap for gap in gaps if gap <= 1.5 * lower_quartile_gap])

    # With a base interval of 12 hours or more, the grace period already covers a DST transition.
    transitions = _list_dst_transitions(int(start_times[-1] // WEEK)) if base_interval < 12 * HOUR else []
    candidate_series = _build_dst_adjusted_series(start_times, transitions)
    observed_times = set(candidate_series[0]) if holidays else None
    is_holiday = partial(_is_due_on_holiday, holidays, last_started_at, min(base_interval / 4, HOLIDAY_MARGIN_S))
    if holidays:
        candidate_series = [
            _impute_holidays(times, base_interval, is_holiday, periods, last_started_at) for times in candidate_series
        ]
    best_series = candidate_series[0]
    observed_indexes = (
        i
        for i in reversed(range(len(best_series) - 1))
        if observed_times is None or observed_times.issuperset(best_series[i : i + 2])
    )
    errors = []
    for i in islice(observed_indexes, VALIDATION_RUN_COUNT):
        gap = best_series[i + 1] - best_series[i]
        errors.append(
            gap - base_interval
            if abs(gap - base_interval) < base_interval / 5
            else gap - _predict_gap(best_series, i, base_interval, allow_lookahead=True)
        )
    if not errors:
        return ExpectedGap(None, None, "runs have no regular cadence")
    absolute_errors = sorted(map(abs, errors))
    jitter = absolute_errors[len(absolute_errors) * 3 // 4]
    if jitter >= base_interval / 4 or sum(error > base_interval / 2 for error in errors) > len(errors) / 5:
        return ExpectedGap(None, None, "runs have no regular cadence")

    previous_start, gap = max(
        ((times[-1], _predict_gap(times, len(times) - 1, base_interval)) for times in candidate_series), key=sum
    )
    # The night on which DST ends is one hour longer.
    if gap > 1.25 * HOUR and any(
        shift < 0 and -HOUR < timestamp - previous_start < gap + HOUR for timestamp, shift in transitions
    ):
        gap += HOUR
    gap += _get_first_weekend_allowance((start_times[0], previous_start), gap)
    # The grace period ends before the run after the missed one is due, unless the jitter requires a longer one.
    grace = max(
        min(base_interval / 2, max(1.5 * HOUR, base_interval / 8)),
        min(8 * jitter, 0.6 * base_interval),
        3.5 * jitter,
        MIN_GRACE_S,
    )
    subject = "runs" if gap == base_interval else "at this point of the week, runs"
    reason = f"{subject} usually come {format_duration(gap)} apart"
    due_at, grace = previous_start + gap, grace * SENSITIVITY_FACTORS[sensitivity]
    while is_holiday(due_at):
        due_at += DAY
    if due_at != last_started_at + gap:
        # Imputed runs drift from the phase of the real ones.
        gap, grace, reason = due_at - last_started_at, grace + min(base_interval, HOUR), f"{reason}, except on holidays"
    return ExpectedGap(gap, gap + grace, reason)


def _is_due_on_holiday(holidays: Holidays | None, last_started_at: float, margin: float, due_at: float) -> bool:
    """`due_at` is only accurate to `margin`. Runs that start just after midnight are assumed to keep doing so."""
    if holidays is None:
        return False
    starts_after_midnight = shift_to_local(last_started_at, holidays.zone) % DAY < margin
    return holidays.contains(due_at + margin) or (not starts_after_midnight and holidays.contains(due_at))


def _impute_holidays(
    times: Sequence[float],
    base_interval: float,
    is_holiday: Callable[[float], bool],
    periods: Sequence[tuple[float, float]],
    last_started_at: float,
) -> list[float]:
    """Add the predicted runs of the past holiday `periods`, and of the holidays before the next expected run."""
    series: list[float] = []

    def extend_series(is_imputed: Callable[[float], bool]) -> None:
        while len(series) < MAX_IMPUTED_RUN_COUNT and is_imputed(
            due_at := series[-1] + max(_predict_gap(series, len(series) - 1, base_interval), 1)
        ):
            series.append(due_at)

    start_index = 0
    for start, end in periods:
        index = bisect_left(times, (start + end) / 2)
        series += times[start_index:index]
        start_index = index
        if 0 < index < len(times):
            # The margin covers the adjustment of `times` for DST.
            extend_series(
                partial(_is_between, start - 1.5 * HOUR, min(end + 1.5 * HOUR, times[index] - base_interval / 2))
            )
    series += times[start_index:]
    # A run on a holiday is not learned from, but it shows that the runs due before it are no longer awaited.
    extend_series(lambda due_at: due_at < last_started_at + base_interval / 4 or is_holiday(due_at))
    return series


def _is_between(start: float, end: float, timestamp: float) -> bool:
    return start <= timestamp < end


def _predict_gap(times: Sequence[float], index: int, base_interval: float, *, allow_lookahead: bool = False) -> float:
    """Predict the gap after `times[index]` from the same time in other weeks or, if there are none, on other days."""
    timestamp = times[index]
    for period in (WEEK, DAY):
        if base_interval > 0.8 * period:
            break
        # A run in the first period has no earlier period, so it is compared with the later ones.
        direction = 1 if allow_lookahead and timestamp - period < times[0] - base_interval / 2 else -1
        gaps = []
        for period_count in range(1, 5):
            reference_time = timestamp + direction * period_count * period
            i = bisect_left(times, reference_time - base_interval / 2)
            if reference_time < times[0] - base_interval / 2 or i >= len(times) - 1:
                break
            gaps.append(
                times[i + 1] - times[i] if times[i] <= reference_time + base_interval / 2 else times[i] - reference_time
            )
        if gaps:
            gap = median_high(gaps)
            return base_interval if abs(gap - base_interval) < base_interval / 8 else gap
    return base_interval


def _get_first_weekend_allowance(start_times: Sequence[float], gap: float) -> float:
    """Return two extra days for the first weekend of a DAG that does not run at night, else 0."""
    is_first_week = start_times[-1] + gap - start_times[0] < WEEK
    # The Unix epoch is a Thursday. This window includes Saturday morning in most time zones.
    reaches_weekend = 1.75 * DAY <= (start_times[-1] + gap) % WEEK < 2.75 * DAY
    return 2 * DAY if is_first_week and reaches_weekend and gap >= 4 * HOUR else 0


def _build_dst_adjusted_series(
    start_times: Sequence[float], transitions: list[tuple[float, float]]
) -> list[Sequence[float]]:
    """Return `start_times` adjusted for each DST transition that fits best.

    Several series are returned until the runs after a transition distinguish the time zones.
    """
    past_transitions = [
        (timestamp, shift)
        for timestamp, shift in transitions
        if max(start_times[0], start_times[-1] - 4 * WEEK) < timestamp <= start_times[-1]
    ]
    if not past_transitions:
        return [start_times]
    candidate_series = [start_times]
    for timestamp, shift in past_transitions:
        split_index = bisect_left(start_times, timestamp)
        candidate_series.append([*[start - shift for start in start_times[:split_index]], *start_times[split_index:]])
    first_index = bisect_left(start_times, start_times[-1] - 5 * WEEK) + 1
    resume_indexes = [
        i for i in range(first_index, len(start_times)) if start_times[i] - start_times[i - 1] > 1.25 * HOUR
    ]
    mismatch_counts = sorted(
        (_count_mismatches([times[i] for i in resume_indexes]), index) for index, times in enumerate(candidate_series)
    )
    return [
        candidate_series[index]
        for mismatch_count, index in mismatch_counts
        if mismatch_count < mismatch_counts[0][0] + 2
    ]


def _count_mismatches(resume_times: list[float]) -> int:
    """Count the `resume_times` (first runs after an idle period) that have no counterpart one week earlier."""
    return sum(
        resume_times[bisect_left(resume_times, timestamp - WEEK - HOUR / 2)] > timestamp - WEEK + HOUR / 2
        for timestamp in resume_times
    )


@lru_cache(maxsize=256)
def _list_dst_transitions(week: int) -> list[tuple[float, float]]:
    """Return (timestamp, offset change) of each DST transition from 5 weeks before `week` to the end of the next."""
    hours = range((week - 5) * WEEK, (week + 2) * WEEK, HOUR)
    return [transition for zone_name in DST_ZONES if (transition := _find_dst_transition(ZoneInfo(zone_name), hours))]


def _find_dst_transition(zone: ZoneInfo, hours: range) -> tuple[float, float] | None:
    def get_utc_offset(timestamp: int) -> float:
        return to_local_timestamp(datetime.fromtimestamp(timestamp, UTC), zone) - timestamp

    first_offset, last_offset = get_utc_offset(hours[0]), get_utc_offset(hours[-1])
    if first_offset == last_offset:
        return None
    return hours[
        bisect_left(hours, True, key=lambda timestamp: get_utc_offset(timestamp) == last_offset)
    ], last_offset - first_offset
