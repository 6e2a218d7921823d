"""Detects gradual growth in duration, which learned thresholds adapt to and therefore never report."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import exp, log, sqrt
from statistics import fmean, linear_regression, median

from dagwatch.domain.anomaly.thresholds import DAY, Sample
from dagwatch.domain.formatting import format_duration

WINDOW_DAYS = 28
# The days before WINDOW_DAYS are used to confirm a trend in the window.
LOOKBACK_DAYS = 56
MIN_DAY_COUNT = 15
MIN_DAILY_GROWTH = 0.006
MIN_TOTAL_GROWTH = 0.15


@dataclass(frozen=True, slots=True)
class DurationTrend:
    daily_growth: float
    summary: str


def compute_daily_medians(samples: Sequence[Sample]) -> list[Sample]:
    """Reduce `samples` to one per local day, at midnight. This does not change the result of `find_duration_trend`."""
    durations_by_day = defaultdict(list)
    for local_timestamp, value in samples:
        durations_by_day[local_timestamp // DAY].append(value)
    return [(day * DAY, median(values)) for day, values in sorted(durations_by_day.items())]


def find_duration_trend(
    samples: Sequence[Sample], min_change_s: float, *, had_trend: bool = False
) -> DurationTrend | None:
    """Find steady growth in the last WINDOW_DAYS of `samples`. If `had_trend`, weaker evidence is sufficient."""
    daily_medians = compute_daily_medians(samples)
    days_ago = ((round((daily_medians[-1][0] - midnight) / DAY), value) for midnight, value in daily_medians)
    lookback_logs = {-age: log(value + 1) for age, value in days_ago if age < LOOKBACK_DAYS}
    window_logs = {day: y for day, y in lookback_logs.items() if day > -WINDOW_DAYS}
    if len(window_logs) < MIN_DAY_COUNT:
        return None
    # Comparing equal weekdays cancels weekly seasonality.
    slopes = [
        (window_logs[day + n] - window_logs[day]) / n
        for day in window_logs
        for n in (7, 14, 21)
        if day + n in window_logs
    ]
    min_growth = MIN_DAILY_GROWTH / 2 if had_trend else MIN_DAILY_GROWTH
    if len(slopes) < 8 or (median_slope := median(slopes)) < min_growth:
        return None

    weekday_levels = {
        n: median(y - median_slope * day for day, y in window_logs.items() if day % 7 == n)
        for n in {d % 7 for d in window_logs}
    }
    residuals = [y - median_slope * day - weekday_levels[day % 7] for day, y in window_logs.items()]
    outlier_limit = 4 * median(map(abs, residuals)) + 0.02
    days = list(window_logs)
    clipped_logs = [
        median_slope * day + max(-outlier_limit, min(residual, outlier_limit))
        for day, residual in zip(days, residuals, strict=True)
    ]
    slope, intercept = linear_regression(days, clipped_logs)
    squared_error = sum((y - intercept - slope * day) ** 2 for day, y in zip(days, clipped_logs, strict=True))
    residual_variance = squared_error / (len(days) - 8)
    mean_day = fmean(days)
    slope_uncertainty = sqrt(residual_variance / sum((day - mean_day) ** 2 for day in days))
    increases = [
        window_logs[day] - lookback_logs[day - n]
        for day in days
        if day > -10
        for n in (28, 35, 42)
        if day - n in lookback_logs
    ]
    if len(increases) >= 10:
        is_significant = slope > 3 * slope_uncertainty and median(increases) > MIN_TOTAL_GROWTH
    else:
        is_significant = slope > 5.5 * slope_uncertainty and slope * -days[0] > MIN_TOTAL_GROWTH
    level = median(weekday_levels.values()) + intercept
    start_duration, end_duration = exp(level + slope * days[0]) - 1, exp(level) - 1
    # A step change is reported by the thresholds instead.
    is_gradual = squared_error < _compute_step_fit_error(clipped_logs) + residual_variance
    if not had_trend and not (is_significant and is_gradual and end_duration - start_duration >= min_change_s):
        return None
    change = f"from {format_duration(start_duration)} to {format_duration(end_duration)} in {1 - days[0]} days"
    return DurationTrend(slope, f"Slower by {slope:.1%} a day: {change}")


def _compute_step_fit_error(values: list[float]) -> float:
    """Return the residual sum of squares of the best fit with a single step change."""
    total, count = sum(values), len(values)
    explained = max(
        prefix_sum**2 / prefix_count + (total - prefix_sum) ** 2 / (count - prefix_count)
        for prefix_count, prefix_sum in enumerate(accumulate(values[:-1]), 1)
    )
    return sum(value**2 for value in values) - explained
