"""The estimated end time of a forecast step, and functions that combine estimates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import inf
from typing import Literal

import numpy as np

from dagwatch.domain.forecast.profiles import SAMPLE_COUNT, ForecastStep, Samples
from dagwatch.domain.forecast.run_timings import RunTimes

Stage = Literal[
    "done", "running", "queued", "retrying", "waiting", "failed", "paused", "not_started", "stale", "unknown"
]

# The 80% interval drops 7% of the samples at each tail, not 10%, because they come from only a few dozen runs.
TAIL_SAMPLE_COUNT = SAMPLE_COUNT * 7 // 100


@dataclass(slots=True)
class Estimate:
    """The end time of a step. With an empty task_id and stage "not_started", the start time of its run."""

    step: ForecastStep
    stage: Stage
    end_samples: Samples | float
    # A cheap approximation of the median of `end_samples`, used to select the critical path.
    median_end: float
    # The upstream step that ends last.
    predecessor: Estimate | None = None
    run: RunTimes | None = None
    # The expected duration in excess of the baseline.
    excess_s: float = 0
    # The failure because of which only a later run can complete the step.
    blocking_failure: Estimate | None = None

    def get_quantiles(self) -> tuple[float, float, float]:
        """Return (low, median, high), where low and high bound the 80% interval."""
        if not isinstance(self.end_samples, np.ndarray):
            return self.end_samples, self.end_samples, self.end_samples
        low, median_end, high = np.sort(self.end_samples)[
            [TAIL_SAMPLE_COUNT, SAMPLE_COUNT // 2, -1 - TAIL_SAMPLE_COUNT]
        ].tolist()
        return low, median_end, high

    def get_probability_after(self, timestamp: float) -> float:
        return float(np.mean(self.end_samples > timestamp))

    def get_path(self) -> list[Estimate]:
        path = [self]
        while predecessor := path[-1].predecessor:
            path.append(predecessor)
        return path[::-1]


def combine_latest(estimates: Sequence[Estimate]) -> Estimate:
    """Estimate when all have ended. An estimate that never ends takes precedence, then an unknown one."""
    if len(estimates) == 1:
        return estimates[0]
    last = max(
        estimates, key=lambda estimate: (estimate.median_end == inf, estimate.stage == "unknown", estimate.median_end)
    )
    if last.median_end == inf or last.stage == "unknown" or all(estimate.stage == "done" for estimate in estimates):
        return last
    last = max(
        (estimate for estimate in estimates if estimate.stage != "done"), key=lambda estimate: estimate.median_end
    )
    end_samples = reduce(np.maximum, [estimate.end_samples for estimate in estimates])
    return Estimate(
        last.step,
        last.stage,
        end_samples,
        last.median_end,
        last.predecessor,
        last.run,
        last.excess_s,
        last.blocking_failure,
    )


def combine_earliest(estimates: Sequence[Estimate]) -> Estimate:
    known_estimates = [estimate for estimate in estimates if estimate.stage != "unknown"] or estimates[:1]
    first = min(known_estimates, key=lambda estimate: estimate.median_end)
    if len(known_estimates) == 1 or first.stage == "done":
        return first
    return replace(first, end_samples=reduce(np.minimum, [estimate.end_samples for estimate in known_estimates]))


def build_unknown_estimate(step: ForecastStep) -> Estimate:
    return Estimate(step, "unknown", 0.0, 0.0)


def build_successor_estimate(
    predecessor: Estimate,
    step: ForecastStep,
    stage: Stage,
    duration_samples: Samples | float,
    baseline_s: float,
    run: RunTimes | None,
) -> Estimate:
    if predecessor.stage == "unknown":
        return predecessor
    return Estimate(
        step,
        stage,
        predecessor.end_samples + duration_samples,
        predecessor.median_end + baseline_s,
        predecessor,
        run,
        0,
        predecessor.blocking_failure,
    )
