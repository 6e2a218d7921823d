"""Excludes the runs that read a table before its writer had refreshed it. Airflow does not wait for tables."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf

from dagwatch.domain.forecast.estimates import Estimate
from dagwatch.domain.forecast.profiles import DagProfile, ForecastStep, UpstreamInput
from dagwatch.domain.forecast.run_timings import RunTimes
from dagwatch.domain.forecast.simulation import Forecast, ForecastDataSource
from dagwatch.domain.schedules import to_utc_datetime

MAX_CHECKED_STEPS = 50


@dataclass(frozen=True)
class FreshnessChecker:
    forecast: Forecast
    data_source: ForecastDataSource
    # Takes a dag_pk and a timestamp, and returns whether all of the DAG's data up to that time has been received.
    is_complete_until: Callable[[int, float], bool]

    def estimate_fresh_completion(self, step: ForecastStep, since: float) -> Estimate:
        """Like `Forecast.estimate_completion`, but a run with a stale input blocks the step as a failed run does."""
        stale_read = None
        while True:
            estimate = self.forecast.estimate_completion(step, since)
            if estimate.stage == "unknown" or estimate.median_end == inf:
                return stale_read or estimate
            run = estimate.run if estimate.step.dag_pk == step.dag_pk else None
            due = run.due if run else _find_expected_start(estimate, step.dag_pk)
            if due is None or not (next_stale_read := self._find_stale_read(step, due, run)):
                return replace(estimate, blocking_failure=estimate.blocking_failure or stale_read)
            if run is None:
                return next_stale_read
            stale_read, since = next_stale_read, run.due

    def _find_stale_read(self, target: ForecastStep, due: float, run: RunTimes | None) -> Estimate | None:
        """Search `target`, the tasks before it in `run`, and then the runs that wrote their inputs."""
        pending, visited = [(target, due, run)], {target}
        for step, due, run in pending:
            profile = self.data_source.get_dag_state(step.dag_pk).profile
            for task_id in _list_reader_task_ids(profile, step.task_id):
                task = self.data_source.get_task_times(run).get(task_id) if run else None
                if task and task.state in ("skipped", "removed"):
                    continue
                read_at = task.start if task else None
                for dataset_input in profile.task_profiles[task_id].dataset_inputs:
                    writer = dataset_input.step
                    # DAGs that read each other's tables would otherwise pass one stale read back and forth.
                    if writer.dag_pk == target.dag_pk:
                        continue
                    since = self._compute_oldest_due(dataset_input, profile, due, read_at)
                    if writer_run := self._find_last_write(writer, since, read_at or inf):
                        if writer not in visited and len(visited) < MAX_CHECKED_STEPS:
                            visited.add(writer)
                            pending.append((writer, writer_run.due, writer_run))
                    elif read_at and self._is_write_missing(dataset_input, since, read_at):
                        cause = self._estimate_writer(writer, since)
                        return Estimate(ForecastStep(step.dag_pk, task_id), "stale", inf, inf, cause, run)
        return None

    def _compute_oldest_due(
        self, dataset_input: UpstreamInput, reader_profile: DagProfile, due: float, read_at: float | None
    ) -> float:
        """Return the timestamp after which the writer's run must be due for the input to be fresh."""
        since, interval_s = due + dataset_input.offset_s, dataset_input.interval_s
        if interval_s < 0.75 * (reader_profile.median_interval_s or 0):
            # A writer that runs more often than its reader may be one run behind.
            return since - interval_s
        has_schedule = self.data_source.get_dag_state(dataset_input.step.dag_pk).schedule is not None
        return since if has_schedule or read_at is None else min(since, read_at - interval_s)

    def _find_last_write(self, writer: ForecastStep, since: float, until: float) -> RunTimes | None:
        """A skipped task counts, since its DAG decided that there was nothing to write."""
        for run in reversed(self.data_source.get_runs(writer.dag_pk, since)):
            if since < run.due <= until:
                result = self.data_source.get_task_times(run).get(writer.task_id) or run
                if result.state in ("success", "skipped") and (result.end or run.due) <= until:
                    return run
        return None

    def _is_write_missing(self, dataset_input: UpstreamInput, since: float, read_at: float) -> bool:
        """False if the writer was not expected to run, as on a weekend, or if another writer took its place."""
        dag_pk = dataset_input.step.dag_pk
        schedule = self.data_source.get_dag_state(dag_pk).schedule
        was_expected = any(since < run.due <= read_at for run in self.data_source.get_runs(dag_pk, since)) or (
            schedule.get_next_slot(to_utc_datetime(since)).timestamp() <= read_at
            if schedule and not schedule.interval
            else dataset_input.is_always_updated
        )
        return (
            was_expected
            and self.is_complete_until(dag_pk, read_at)
            and not any(self._find_last_write(other, since, read_at) for other in dataset_input.alternative_steps)
        )

    def _estimate_writer(self, writer: ForecastStep, since: float) -> Estimate:
        estimate = self.forecast.estimate_completion(writer, since)
        if estimate.stage == "unknown":
            return Estimate(writer, "waiting", inf, inf)
        cause = estimate.blocking_failure or estimate
        return cause if cause.step == writer else Estimate(writer, "waiting", inf, inf, cause, cause.run)


def _find_expected_start(estimate: Estimate, dag_pk: int) -> float | None:
    starts = [entry for entry in estimate.get_path() if entry.step == (dag_pk, "") and entry.stage == "not_started"]
    return starts[-1].median_end if starts else None


def _list_reader_task_ids(profile: DagProfile, task_id: str) -> list[str]:
    """Return the tasks with dataset inputs among `task_id` and its ancestors, or among all if `task_id` is empty."""
    reader_ids = [reader_id for reader_id, reader in profile.task_profiles.items() if reader.dataset_inputs]
    if not (task_id and reader_ids):
        return reader_ids
    pending, ancestor_ids = [task_id], {task_id}
    for current_id in pending:
        if definition := profile.task_definitions.get(current_id):
            pending += set(definition.upstream) - ancestor_ids
            ancestor_ids.update(definition.upstream)
    return [reader_id for reader_id in reader_ids if reader_id in ancestor_ids]
