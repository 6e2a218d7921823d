"""Builds a DAG's duration profile from its recent runs.

Every duration is an array of SAMPLE_COUNT samples. For all tasks, sample n comes from the same number of runs ago.
That preserves correlations: tasks and DAGs that are slow in the same runs, and mutually exclusive branches.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dagwatch.domain.forecast.run_timings import RunTimes, TaskDefinition, compute_ready_time

Samples = NDArray[np.float64]

SAMPLE_COUNT = 200
MIN_PROFILE_RUNS = 5
MAX_PROFILE_RUNS = 40
# A run this many runs ago has half the weight of the latest run.
HALF_LIFE_RUNS = 20
# An input counts as a dependency if it was updated before at least this fraction of the DAG's runs.
MIN_UPDATED_FRACTION = 0.75
# A table that is no longer written stays a dependency for this long, unless another writer has taken over.
MAX_STALE_INPUT_AGE_S = 7 * 86400


class ForecastStep(NamedTuple):
    """A task, or a whole DAG if task_id is empty."""

    dag_pk: int
    task_id: str


class StepSuccess(NamedTuple):
    end: float
    start: float
    # The due time of its run.
    due: float


@dataclass(frozen=True, slots=True)
class UpstreamInput:
    step: ForecastStep
    # A run waits for the first run of `step` that is due after its own due time plus this offset.
    offset_s: float
    # The remaining fields are set only for the writer of a table. This is the median time between its runs.
    interval_s: float = 0
    # Whether the table was written before every run of the reader.
    is_always_updated: bool = False
    # The other writers of the table, except those that are dependencies themselves.
    alternative_steps: tuple[ForecastStep, ...] = ()


@dataclass(slots=True)
class TaskProfile:
    # Per past run: the time from ready to first start, and the time added by failed tries.
    wait_durations: Samples
    retry_durations: Samples
    # The duration of the successful try.
    work_samples: Samples
    baseline_s: float
    # If set, `work_samples` is the sensor's delay between the end of its inputs and its own end.
    sensor_inputs: list[UpstreamInput] = field(default_factory=list)
    dataset_inputs: list[UpstreamInput] = field(default_factory=list)

    @property
    def wait_samples(self) -> Samples:
        return self.wait_durations[_get_sample_run_indexes(len(self.wait_durations))]

    @property
    def retry_samples(self) -> Samples:
        return self.retry_durations[_get_sample_run_indexes(len(self.retry_durations))]

    @property
    def total_samples(self) -> Samples:
        """The time from ready to the end of the successful try."""
        delays = self.wait_durations + self.retry_durations
        return delays[_get_sample_run_indexes(len(delays))] + self.work_samples


@dataclass(frozen=True)
class DagDependencies:
    """The upstream steps of a DAG's tasks and of its start, according to lineage."""

    sensor_steps: Mapping[str, Sequence[ForecastStep]]
    writer_steps: Mapping[str, Sequence[ForecastStep]]
    trigger_steps: Sequence[ForecastStep]
    # The writers of each asset in the DAG's schedule.
    asset_writers: Sequence[Sequence[ForecastStep]]
    # For each of `writer_steps`, the other writers of its tables.
    other_writers: Mapping[ForecastStep, set[ForecastStep]] = field(default_factory=dict)

    def get_all_steps(self) -> set[ForecastStep]:
        groups = (*self.sensor_steps.values(), *self.writer_steps.values(), self.trigger_steps, *self.asset_writers)
        return {step for group in groups for step in group}


@dataclass(frozen=True)
class DagProfile:
    task_definitions: Mapping[str, TaskDefinition]
    leaf_task_ids: list[str]
    # Tasks with too little history are omitted. The empty task_id is the whole run.
    task_profiles: dict[str, TaskProfile]
    # The time from a run's due time, or from its triggering event, to its start.
    start_delay_samples: Samples
    due_times: list[float]
    median_interval_s: float | None
    # The median time from a run's due time to the end of each task.
    baseline_end_offsets: dict[str, float]
    trigger_steps: Sequence[ForecastStep]
    # A run starts when at least one step in every group has succeeded.
    asset_writers: Sequence[Sequence[ForecastStep]]
    # A permutation of quantiles, seeded per DAG, for resampling from other distributions.
    random_quantiles: Samples
    upstream_dag_pks: set[int]


def build_dag_profile(
    seed: int,
    task_definitions: Mapping[str, TaskDefinition],
    past_runs: Sequence[RunTimes],
    dependencies: DagDependencies,
    successes: Mapping[ForecastStep, Sequence[StepSuccess]],
) -> DagProfile:
    """`past_runs` are the DAG's successful runs and `successes` those of its upstream steps, both oldest first."""
    rng = np.random.default_rng(seed)
    random_quantiles = (rng.permutation(SAMPLE_COUNT) + 0.5) / SAMPLE_COUNT
    task_profiles: dict[str, TaskProfile] = {}
    baseline_end_offsets: dict[str, float] = {}
    asset_writers, start_delays = _infer_start_conditions(past_runs, dependencies, successes)
    if len(past_runs) >= MIN_PROFILE_RUNS:
        run_durations = [(0.0, 0.0, (run.end or 0) - (run.start or 0)) for run in past_runs]
        task_profiles[""] = _sample_durations(run_durations, rng)
        baseline_end_offsets[""] = median((run.end or 0) - run.due for run in past_runs)
        for task_id, definition in task_definitions.items():
            if task_profile := _build_task_profile(task_id, definition, past_runs, dependencies, successes, rng):
                task_profiles[task_id] = task_profile
                end_offsets = [end - run.due for run in past_runs if (end := _get_success_times(run, task_id)[2])]
                baseline_end_offsets[task_id] = median(end_offsets or [0])
    due_times = sorted(run.due for run in past_runs)
    non_leaf_task_ids = {task_id for definition in task_definitions.values() for task_id in definition.upstream}
    input_steps = [
        upstream_input.step
        for task_profile in task_profiles.values()
        for upstream_input in task_profile.sensor_inputs + task_profile.dataset_inputs
    ]
    return DagProfile(
        task_definitions=task_definitions,
        leaf_task_ids=[task_id for task_id in task_definitions if task_id not in non_leaf_task_ids],
        task_profiles=task_profiles,
        start_delay_samples=np.array(start_delays or [0.0])[_get_sample_run_indexes(len(start_delays) or 1)],
        due_times=due_times,
        median_interval_s=median(next_due - previous_due for previous_due, next_due in pairwise(due_times))
        if len(due_times) >= 3
        else None,
        baseline_end_offsets=baseline_end_offsets,
        trigger_steps=dependencies.trigger_steps,
        asset_writers=asset_writers,
        random_quantiles=random_quantiles,
        upstream_dag_pks={
            step.dag_pk for group in (input_steps, dependencies.trigger_steps, *asset_writers) for step in group
        },
    )


def _get_success_times(run: RunTimes, task_id: str) -> tuple[float, float, float]:
    """Return (first try start, last try start, end), or zeros if the task did not succeed."""
    task = (run.tasks or {}).get(task_id)
    if task and task.state == "success" and task.first_start and task.start and task.end:
        return task.first_start, task.start, max(task.end, task.start)
    return 0, 0, 0


def _build_task_profile(
    task_id: str,
    definition: TaskDefinition,
    past_runs: Sequence[RunTimes],
    dependencies: DagDependencies,
    successes: Mapping[ForecastStep, Sequence[StepSuccess]],
    rng: np.random.Generator,
) -> TaskProfile | None:
    executions = [(run, *_get_success_times(run, task_id)) for run in past_runs if task_id in (run.tasks or {})]
    if not executions:
        return None
    end_times = [(run.due, end) for run, _, _, end in executions if end]
    start_times = [(run.due, first_start) for run, first_start, _, end in executions if end]
    sensor_inputs = [
        upstream_input
        for step in dependencies.sensor_steps.get(task_id, ())
        if (upstream_input := _infer_upstream_input(step, successes[step], end_times))
    ]
    dataset_inputs = _infer_dataset_inputs(task_id, dependencies, successes, start_times)
    duration_rows = []
    for run, first_start, start, end in executions:
        inputs_ready_at = max(
            [start, *(_find_last_success_end(successes[upstream_input.step], end) for upstream_input in sensor_inputs)]
        )
        # A skipped task takes no time.
        duration_rows.append(
            (first_start - compute_ready_time(run, definition, first_start), start - first_start, end - inputs_ready_at)
            if end
            else (0.0, 0.0, 0.0)
        )
    task_profile = _sample_durations(duration_rows, rng)
    task_profile.sensor_inputs, task_profile.dataset_inputs = sensor_inputs, dataset_inputs
    return task_profile


def _sample_durations(duration_rows: Sequence[tuple[float, float, float]], rng: np.random.Generator) -> TaskProfile:
    wait_durations, retry_durations, work_samples = np.array(duration_rows).T
    # Add noise: the next duration may be outside the observed range, especially with few runs.
    sorted_durations = sorted(row[2] for row in duration_rows)
    relative_iqr = min(
        (sorted_durations[len(sorted_durations) * 3 // 4] - sorted_durations[len(sorted_durations) // 4])
        / (sorted_durations[len(sorted_durations) // 2] or 1),
        1,
    )
    work_samples = work_samples[_get_sample_run_indexes(len(duration_rows))] * np.exp(
        rng.standard_normal(SAMPLE_COUNT) * relative_iqr * 1.5 / len(duration_rows) ** 0.5
    )
    return TaskProfile(wait_durations, retry_durations, work_samples, median(map(sum, duration_rows)))


@cache
def _get_sample_run_indexes(run_count: int) -> NDArray[np.intp]:
    """Return, for each sample, the index of the run that it is taken from."""
    weights = np.cumsum(0.5 ** (np.arange(MAX_PROFILE_RUNS) / HALF_LIFE_RUNS))
    runs_ago: NDArray[np.intp] = weights.searchsorted((np.arange(SAMPLE_COUNT) + 0.5) / SAMPLE_COUNT * weights[-1])
    return run_count - 1 - runs_ago % run_count


def _find_last_success_end(successes: Sequence[StepSuccess], timestamp: float) -> float:
    index = bisect_right(successes, (timestamp, np.inf))
    return successes[index - 1].end if index else 0


def _infer_upstream_input(
    step: ForecastStep, successes: Sequence[StepSuccess], task_times: Sequence[tuple[float, float]]
) -> UpstreamInput | None:
    """Infer which run of `step` a run waits for: the one that usually ended last before its time in `task_times`."""
    offsets = [
        (successes[index - 1].due + successes[index - 2].due) / 2 - due
        for due, timestamp in task_times
        if (index := bisect_right(successes, (timestamp, np.inf))) >= 2
    ]
    return UpstreamInput(step, median(offsets)) if len(offsets) >= 3 else None


def _infer_dataset_inputs(
    task_id: str,
    dependencies: DagDependencies,
    successes: Mapping[ForecastStep, Sequence[StepSuccess]],
    start_times: Sequence[tuple[float, float]],
) -> list[UpstreamInput]:
    """Return the writers that usually succeed before the task starts. `start_times` has (run due time, task start)."""
    inputs = {}
    for step in dependencies.writer_steps.get(task_id, ()):
        if len(writes := successes[step]) < 2 or not start_times:
            continue
        other_writers, last_end, read_times = dependencies.other_writers.get(step, set()), writes[-1].end, start_times
        is_replaced = any(successes[other] and successes[other][-1].end > last_end for other in other_writers)
        if not is_replaced and start_times[-1][1] - last_end < MAX_STALE_INPUT_AGE_S:
            # The runs that read stale data during the writer's current outage are no evidence against the dependency.
            read_times = start_times[: sum(start < last_end for _, start in start_times) + 1]
        timestamps = [start for _, start in read_times]
        if _is_required_input(writes, timestamps) and (base_input := _infer_upstream_input(step, writes, read_times)):
            inputs[step] = replace(
                base_input,
                interval_s=median(later.due - earlier.due for earlier, later in pairwise(writes)),
                is_always_updated=all(_list_update_flags(writes, timestamps)),
            )
    return [
        replace(item, alternative_steps=tuple(sorted(dependencies.other_writers.get(step, set()) - inputs.keys())))
        for step, item in inputs.items()
    ]


def _list_update_flags(successes: Sequence[StepSuccess], timestamps: Sequence[float]) -> list[bool]:
    """Return, for each interval between `timestamps` since the first success, whether a success ended in it."""
    covered_times = [timestamp for timestamp in timestamps if successes and timestamp >= successes[0].end]
    return [
        _find_last_success_end(successes, timestamp) > previous_timestamp
        for previous_timestamp, timestamp in pairwise(covered_times)
    ]


def _is_required_input(successes: Sequence[StepSuccess], timestamps: Sequence[float]) -> bool:
    """False for a table that is rarely written, or is no longer written."""
    was_updated = _list_update_flags(successes, timestamps)
    return any(was_updated[-2:]) and sum(was_updated) >= MIN_UPDATED_FRACTION * len(was_updated)


def _infer_start_conditions(
    past_runs: Sequence[RunTimes],
    dependencies: DagDependencies,
    successes: Mapping[ForecastStep, Sequence[StepSuccess]],
) -> tuple[list[Sequence[ForecastStep]], list[float]]:
    """Return the writer groups of the assets that a run waits for, and the start delay of each past run."""
    due_times = [run.due for run in past_runs]
    asset_successes = [
        sorted(success for step in writers for success in successes[step]) for writers in dependencies.asset_writers
    ]
    # Airflow does not report whether a schedule needs all of its assets or any one, so infer it from past runs.
    required_writers = [
        writers
        for writers, writer_successes in zip(dependencies.asset_writers, asset_successes, strict=True)
        if _is_required_input(writer_successes, due_times)
    ]
    all_writers = [step for writers in dependencies.asset_writers for step in writers]
    event_times = sorted(
        [success.end for writer_successes in asset_successes for success in writer_successes]
        + [success.start for step in dependencies.trigger_steps for success in successes[step]]
    )
    start_delays = []
    for previous_due, run in zip([0.0, *due_times], past_runs, strict=False):
        index = 0 if run.is_scheduled else bisect_right(event_times, run.due)
        triggered_at = event_times[index - 1] if index and event_times[index - 1] > previous_due else run.due
        start_delays.append(max((run.start or triggered_at) - triggered_at, 0))
    return required_writers or ([all_writers] if all_writers else []), start_delays
