"""Raises the upper threshold for a run that is slow in a cycle longer than the learned history, such as month end.

`fit_value` names the earlier times that have to be compared, so that the caller can load their durations first.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from statistics import median
from typing import NamedTuple

from dateutil.relativedelta import relativedelta

from dagwatch.domain.anomaly.thresholds import DAY, HOUR, WEEK, Rule, Sample, ThresholdRange, learn_thresholds
from dagwatch.domain.formatting import format_duration_range

# Maps a local timestamp to the durations of the runs that started within half an hour of it.
CycleDurations = Mapping[float, Sequence[float]]


class LongCycle(NamedTuple):
    label: str
    # The local timestamps of its last two occurrences.
    timestamps: list[float]
    # The seconds from an occurrence back to an ordinary run, or 0 to skip that comparison.
    contrast_offset: float


class FittedValue(NamedTuple):
    value: float
    learned_thresholds: ThresholdRange
    # Empty unless `value` exceeds the learned upper threshold.
    cycles: list[LongCycle]


def fit_value(value: float, previous_samples: Sequence[Sample], local_timestamp: float, rule: Rule) -> FittedValue:
    thresholds = learn_thresholds(previous_samples, local_timestamp, rule)
    if thresholds.baseline is None or thresholds.high is None or value <= thresholds.high:
        return FittedValue(value, thresholds, [])
    span_s = local_timestamp - previous_samples[-rule.history :][0][0]
    return FittedValue(value, thresholds, list(_iter_long_cycles(local_timestamp, span_s)))


def get_cycle_timestamps(fitted_values: Iterable[FittedValue]) -> set[float]:
    """Return the keys of the CycleDurations that `resolve_thresholds` needs for `fitted_values`."""
    return {
        timestamp - offset
        for fitted_value in fitted_values
        for cycle in fitted_value.cycles
        for timestamp in cycle.timestamps
        for offset in (0, cycle.contrast_offset)
    }


def select_cycle_durations(samples: Sequence[Sample], timestamps: set[float]) -> dict[float, list[float]]:
    ordered_samples = sorted(samples) if timestamps else []

    def select_durations(timestamp: float) -> list[float]:
        start, end = (bisect_left(ordered_samples, (timestamp + offset, 0)) for offset in (-HOUR / 2, HOUR / 2))
        return [value for _, value in ordered_samples[start:end]]

    return {timestamp: select_durations(timestamp) for timestamp in timestamps}


def resolve_thresholds(fitted_value: FittedValue, cycle_durations: CycleDurations) -> ThresholdRange:
    """Return the learned thresholds, raised if the last two occurrences of a long cycle were slow too."""
    thresholds = fitted_value.learned_thresholds
    if not fitted_value.cycles or thresholds.baseline is None or thresholds.high is None:
        return thresholds
    margin = (thresholds.high + 1) / (thresholds.baseline + 1)

    def get_median_duration(timestamp: float) -> float:
        return median(cycle_durations[timestamp] or [0])

    for label, timestamps, contrast_offset in fitted_value.cycles:
        durations = [get_median_duration(timestamp) for timestamp in timestamps]
        exceeds_contrast = not contrast_offset or all(
            get_median_duration(timestamp) > margin * get_median_duration(timestamp - contrast_offset)
            for timestamp in timestamps
        )
        if min(durations) > (thresholds.baseline + thresholds.high) / 2 and exceeds_contrast:
            usual_range = format_duration_range(min(durations), max(durations))
            reason = f"runs {label} usually take {usual_range} (last {len(durations)})"
            return replace(thresholds, high=(min(durations) + 1) * margin, baseline=min(durations), reason=reason)
    return thresholds


def _iter_long_cycles(local_timestamp: float, span_s: float) -> Iterator[LongCycle]:
    """Yield the cycles that a history of `span_s` seconds is too short to learn."""
    local_time = datetime.fromtimestamp(local_timestamp, UTC)
    same_days = [(local_time - relativedelta(months=count)).timestamp() for count in (1, 2)]
    yield LongCycle("at this time of the month", same_days, WEEK)
    if (local_time + relativedelta(days=1)).day == 1:
        month_ends = [(local_time + relativedelta(months=-count, day=31)).timestamp() for count in (1, 2)]
        yield LongCycle("at the end of the month", month_ends, WEEK)
    for label, period in (("at this time of the week", WEEK), ("at this time of day", DAY)):
        if span_s < 3 * period:
            yield LongCycle(label, [local_timestamp - period, local_timestamp - 2 * period], 0)
