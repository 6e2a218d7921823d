"""Estimates the end of a wait or a try that is in progress, given that it has not ended by `now`."""

from math import inf

import numpy as np

from dagwatch.domain.forecast.estimates import Estimate
from dagwatch.domain.forecast.profiles import SAMPLE_COUNT, ForecastStep, Samples, TaskProfile
from dagwatch.domain.forecast.run_timings import RunTimes, TaskTimes

# The remaining duration of a step that exceeds all earlier runs, as fractions of its elapsed time.
OVERRUN_FRACTIONS = np.array([0.01, 0.05, 0.11, 0.19, 0.3, 0.45, 0.75, 1.5])
# Unlike a long execution, a long wait is a poor predictor of the remaining wait.
MAX_PREDICTIVE_WAIT_S = 1800


def estimate_started_task(
    now: float,
    step: ForecastStep,
    run: RunTimes | None,
    task: TaskTimes,
    task_profile: TaskProfile,
    random_quantiles: Samples,
    retry_delay_s: float,
) -> Estimate:
    first_start = task.first_start or now
    if task.end:
        start_samples, median_end = sample_conditional_end(
            now, task.end + retry_delay_s, task_profile.wait_samples, random_quantiles
        )
        end_samples, median_end = start_samples + task_profile.work_samples, median_end + task_profile.baseline_s
        excess_s = median_end - first_start - task_profile.baseline_s
        return Estimate(step, "retrying", end_samples, median_end, None, run, excess_s)
    # A sensor's own duration starts only when its inputs are complete.
    end_samples, median_end = sample_conditional_end(
        now,
        now if task_profile.sensor_inputs else task.start or first_start,
        task_profile.work_samples,
        random_quantiles,
        inf,
    )
    if task.start == first_start:
        end_samples = end_samples + task_profile.retry_samples
    excess_s = 0 if task_profile.sensor_inputs else median_end - first_start - task_profile.baseline_s
    return Estimate(step, "running", end_samples, median_end, None, run, excess_s)


def sample_conditional_end(
    now: float,
    start: float,
    durations: Samples,
    random_quantiles: Samples,
    max_predictive_s: float = MAX_PREDICTIVE_WAIT_S,
) -> tuple[Samples, float]:
    """Return the samples and median of `start` plus a duration, conditional on the end being after now."""
    elapsed_s, sorted_durations = now - start, np.sort(durations)
    if elapsed_s <= sorted_durations[0]:
        return start + durations, start + float(sorted_durations[SAMPLE_COUNT // 2])
    overrun_base_s = max(elapsed_s, sorted_durations[SAMPLE_COUNT * 9 // 10])
    overruns = overrun_base_s + min(overrun_base_s, max_predictive_s) * OVERRUN_FRACTIONS
    possible_durations = np.sort(
        np.concatenate((sorted_durations[sorted_durations.searchsorted(elapsed_s) :], overruns))
    )
    end_samples = start + possible_durations[(random_quantiles * len(possible_durations)).astype(int)]
    return end_samples, start + float(possible_durations[len(possible_durations) // 2])
