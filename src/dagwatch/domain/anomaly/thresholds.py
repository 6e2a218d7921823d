"""Learns the normal duration range of a run or task from its previous durations.

The calculation uses logarithms, because durations vary by ratios. It removes hour and weekday seasonality, selects the
longer mode of a bimodal series, tracks the level through growth and step changes, and derives the margin from the
residuals.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from math import exp, floor, inf, log1p, sqrt
from operator import sub
from statistics import median
from typing import Literal

from dagwatch.domain.formatting import format_duration, format_duration_range
from dagwatch.domain.holiday_calendars import Holidays

HOUR = 3600
DAY = 24 * HOUR
WEEK = 7 * DAY
# Indexed by days since the Unix epoch, modulo 7.
WEEKDAYS = ("Thursdays", "Fridays", "Saturdays", "Sundays", "Mondays", "Tuesdays", "Wednesdays")

MIN_SAMPLE_COUNT = 8
STEP_UP_RUN_COUNT = 4
# Higher, so that the return to normal after a few fast runs is not reported as a slowdown.
STEP_DOWN_RUN_COUNT = 8
# The smallest slowdown that is reported, as a logarithm: about 20%.
MIN_MARGIN = 0.19
# The fraction of each residual that is added to the level.
SMOOTHING_FACTOR = 0.1
# The cost of a false alarm on the latest of 100 runs, in the same logarithmic unit as the margin.
FALSE_ALARM_COST = 0.25
# Slow runs are clustered in time, so the cost of a false alarm halves every this many runs (in a history of 100).
HALF_LIFE_RUNS = 35

Sensitivity = Literal["low", "medium", "high"]
SENSITIVITY_FACTORS: dict[Sensitivity, float] = {"low": 1.6, "medium": 1.0, "high": 0.7}
# The factors of the margin above a duration's baseline. Below the medium one, false alarms grow faster than detections.
MARGIN_FACTORS: dict[Sensitivity, float] = {"low": 1.6, "medium": 0.94, "high": 0.7}

# (local timestamp, duration in seconds). A local timestamp is seconds since 1970 in the DAG's time zone.
Sample = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Rule:
    sensitivity: Sensitivity = "medium"
    history: int = 100
    min_change_s: float = 30
    # A fixed limit replaces the learned one on its side.
    min_s: float | None = None
    max_s: float | None = None
    # Whether a value can breach by being too low.
    has_lower_limit: bool = True
    # The days on which a learned cadence expects nothing.
    holidays: Holidays | None = None

    def is_always_normal(self, value: float) -> bool:
        """Whether `value` is too short to breach any threshold, as most queue times are."""
        return not self.has_lower_limit and value <= min(self.min_change_s, self.max_s or value)


@dataclass(frozen=True, slots=True)
class ThresholdRange:
    low: float | None
    high: float | None
    # None if the upper limit was not learned.
    baseline: float | None
    reason: str

    def is_breached_by(self, value: float) -> bool:
        return (self.high is not None and value > self.high) or (self.low is not None and value < self.low)

    def is_firing_at(self, value: float, *, was_firing: bool) -> bool:
        """Whether the alert is open after `value`. The hysteresis prevents flapping on values close to `high`."""
        is_near_limit = self.baseline is not None and self.high is not None and value > (self.baseline + self.high) / 2
        return self.is_breached_by(value) or (was_firing and is_near_limit)

    def explain_value(self, value: float) -> str:
        return f"{format_duration(value)}; {self.reason}"


def learn_thresholds(previous_samples: Sequence[Sample], local_timestamp: float, rule: Rule) -> ThresholdRange:
    """Return the thresholds for a run at `local_timestamp`. `previous_samples` is ordered oldest first."""
    previous_samples = previous_samples[-rule.history :]
    if len(previous_samples) < MIN_SAMPLE_COUNT:
        thresholds = ThresholdRange(None, None, None, f"learning, {len(previous_samples)} of {MIN_SAMPLE_COUNT}")
    else:
        thresholds = _fit_thresholds(previous_samples, local_timestamp, rule)
    if rule.max_s is not None:
        low = None if thresholds.low is None or thresholds.low >= rule.max_s else thresholds.low
        thresholds = ThresholdRange(low, rule.max_s, None, f"the limit is {format_duration(rule.max_s)}")
    if rule.min_s is not None:
        high = None if thresholds.high is None or thresholds.high <= rule.min_s else thresholds.high
        thresholds = ThresholdRange(
            rule.min_s, high, thresholds.baseline, f"{thresholds.reason}; the minimum is {format_duration(rule.min_s)}"
        )
    return thresholds


def _fit_thresholds(previous_samples: Sequence[Sample], local_timestamp: float, rule: Rule) -> ThresholdRange:
    timestamps = [timestamp for timestamp, _ in previous_samples]
    # log1p accepts a duration of zero and damps the ratios between very short durations.
    log_durations = [log1p(value) for _, value in previous_samples]
    peer_indexes: Sequence[int] = range(len(log_durations))
    subject, effect, uncertainty = "runs", 0.0, 1.0
    for unit, period in ((HOUR, DAY), (DAY, WEEK)):
        period_count = (timestamps[-1] - timestamps[0]) / period
        if period_count < 1.25 or (runs_per_period := round((len(log_durations) - 1) / period_count)) < 2:
            continue
        slots = [floor(timestamp) % period // unit for timestamp in timestamps]
        if effects := _estimate_seasonal_effects(log_durations, slots, runs_per_period):
            slot = floor(local_timestamp) % period // unit
            log_durations = [
                value - effects[sample_slot] for value, sample_slot in zip(log_durations, slots, strict=True)
            ]
            effect += effects.get(slot, max(effects.values()))
            # In-sample residuals underestimate the prediction error, more so with more fitted effects.
            uncertainty *= 1 + len(effects) / len(log_durations)
            if same_slot_indexes := [i for i in peer_indexes if slots[i] == slot]:
                peer_indexes = same_slot_indexes
                subject = WEEKDAYS[slot] if unit == DAY else f"runs around {slot:02}:00"

    sorted_logs = sorted(log_durations)
    long_run_indexes = _find_longer_mode(log_durations, sorted_logs)
    level, residuals, count_since_step = _track_level(
        [log_durations[i] for i in long_run_indexes] if long_run_indexes else log_durations
    )
    bias, estimated_margin = _estimate_margin(residuals, uncertainty)
    margin = max(estimated_margin, MIN_MARGIN) * MARGIN_FACTORS[rule.sensitivity]
    baseline = exp(level + bias + effect) - 1
    high = max((baseline + 1) * exp(margin) - 1, baseline + rule.min_change_s)
    # Finishing early is rarely a fault, so `low` is far below the shortest previous run.
    low = min(
        exp(sorted_logs[0] + effect - 1.4 * SENSITIVITY_FACTORS[rule.sensitivity]) - 1, baseline - 2 * rule.min_change_s
    )

    current_indexes = long_run_indexes[-count_since_step:] or range(len(log_durations))[-count_since_step:]
    reported_indexes = (
        list(islice(filter(current_indexes.__contains__, reversed(peer_indexes)), 20)) or peer_indexes[-20:]
    )
    values = sorted([previous_samples[i][1] for i in reported_indexes])
    values = values[: bisect_right(values, high)] or values
    trim_count = len(values) // 10
    prefix = "longer " if long_run_indexes else ""
    usual_range = format_duration_range(values[trim_count], values[-1 - trim_count])
    reason = f"{prefix}{subject} usually take {usual_range} (last {len(reported_indexes)})"
    return ThresholdRange(max(low, 0) if rule.has_lower_limit else 0, high, baseline, reason)


def _compute_distance(first: Sequence[float], second: Sequence[float]) -> float:
    # Square roots limit the influence of outliers.
    return sum(map(sqrt, map(abs, map(sub, first, second, strict=False)))) / min(len(first), len(second))


def _estimate_seasonal_effects(log_durations: list[float], slots: list[int], runs_per_period: int) -> dict[int, float]:
    """Return the additive effect of each hour or weekday in `slots`.

    The result is empty unless runs are more similar within a slot than to the runs half a period later.
    """
    latest_by_slot: dict[int, float] = {}
    previous_values, next_values = [], []
    for slot, value in zip(slots, log_durations, strict=True):
        if slot in latest_by_slot:
            previous_values.append(latest_by_slot[slot])
            next_values.append(value)
        latest_by_slot[slot] = value
    if len(latest_by_slot) < 2 or len(next_values) < 5:
        return {}
    if _compute_distance(previous_values, next_values) >= (1 - 1.4 / sqrt(len(next_values))) * _compute_distance(
        log_durations, log_durations[runs_per_period // 2 :]
    ):
        return {}

    # Subtract each period's own level, because growth and step changes shift it.
    initial_effects = _compute_slot_medians(slots, log_durations)
    deseasonalized = [value - initial_effects[slot] for slot, value in zip(slots, log_durations, strict=True)]
    window_size = max(runs_per_period, 7)
    levels = [
        median(deseasonalized[max(0, min(start, len(log_durations) - window_size)) :][:window_size])
        for start in range(0, len(log_durations), window_size)
    ]
    return _compute_slot_medians(slots, [value - levels[i // window_size] for i, value in enumerate(log_durations)])


def _compute_slot_medians(slots: list[int], values: list[float]) -> dict[int, float]:
    groups = defaultdict(list)
    for slot, value in zip(slots, values, strict=True):
        groups[slot].append(value)
    return {slot: median(group) for slot, group in groups.items()}


def _find_longer_mode(log_durations: list[float], sorted_logs: list[float]) -> list[int]:
    """Return the indexes of the longer runs if the series alternates between two modes, else an empty list."""
    min_mode_size = max(4, len(log_durations) // 12)
    inner_values = sorted_logs[min_mode_size - 1 : len(log_durations) - min_mode_size + 1]
    gaps = list(map(sub, inner_values[1:], inner_values, strict=False))
    gap = max(gaps)
    if gap > 0.25:
        split_index = gaps.index(gap) + min_mode_size
        upper_mode = sorted_logs[split_index:]
        long_flags = [value >= upper_mode[0] for value in log_durations]
        is_tight = upper_mode[len(upper_mode) * 2 // 3] - upper_mode[len(upper_mode) // 4] < gap / 2
        # A step change with a few outliers also forms two groups, but with few switches between them.
        switch_count = sum(a != b for a, b in pairwise(long_flags))
        if is_tight and switch_count >= max(5, min(split_index, len(upper_mode)) / 2):
            return [i for i, is_long in enumerate(long_flags) if is_long]
    return []


def _track_level(log_durations: list[float]) -> tuple[float, list[float], int]:
    """Return the current level, each value's residual from the prior level, and the count since the last step."""
    noise = max(median(map(abs, map(sub, log_durations[1:], log_durations, strict=False))), 0.02)
    outlier_limit = 2 * noise
    level = median(log_durations[:7])
    residuals: list[float] = []
    streak = step_index = 0
    for value in log_durations:
        residual = value - level
        residuals.append(residual)
        if -outlier_limit <= residual <= outlier_limit:
            streak = 0
            level += SMOOTHING_FACTOR * residual
            continue
        sign = 1 if residual > 0 else -1
        streak = streak + sign if streak * sign > 0 else sign
        level += SMOOTHING_FACTOR * sign * noise
        if streak in (STEP_UP_RUN_COUNT, -STEP_DOWN_RUN_COUNT):
            step_index = len(residuals) - abs(streak)
            values_since_step = log_durations[step_index : len(residuals)]
            level = median(values_since_step)
            residuals[step_index:] = [step_value - level for step_value in values_since_step]
            streak = 0
    # Trailing slow runs may be the start of a step change, so they must not widen the margin that detects it.
    return level, residuals[:-streak] if streak > 0 else residuals, len(log_durations) - step_index


def _estimate_margin(residuals: list[float], uncertainty: float) -> tuple[float, float]:
    """Return the median residual and the margin above it within which a run is normal."""
    count = len(residuals)
    sorted_indexes = sorted(range(count), key=residuals.__getitem__)
    median_residual = (residuals[sorted_indexes[count // 2]] + residuals[sorted_indexes[(count - 1) // 2]]) / 2
    # Without the cap, a task that takes from a second to an hour would get an upper limit of a day.
    deviation = min((residuals[sorted_indexes[-1 - count // 5]] - residuals[sorted_indexes[count // 5]]) / 1.68, 1)

    # A higher cutoff hides slowdowns; a lower one raises a false alarm for each run above it. Minimize the total cost.
    history_scale = max(1, count / 100)
    cutoff, min_cost, false_alarm_cost = 0.0, inf, 0.0
    for i in reversed(sorted_indexes[count // 2 :]):
        height = residuals[i] - median_residual
        # Above 2.7 times the baseline most slowdowns are already hidden, so further height adds little cost.
        cost = false_alarm_cost + min(height, 0.9 + height / 10)
        if cost < min_cost:
            cutoff, min_cost = height, cost
        false_alarm_cost += FALSE_ALARM_COST / history_scale * 0.5 ** ((count - 1 - i) / history_scale / HALF_LIFE_RUNS)
        if false_alarm_cost >= min_cost:
            break
    # The next run may exceed the cutoff by chance, which is more likely with a small sample count.
    return median_residual, cutoff + (0.1 + 0.6 * deviation) * (1 + 12 / count) * uncertainty
