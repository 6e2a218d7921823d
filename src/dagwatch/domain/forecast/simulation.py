"""Estimates the next success of a task or DAG, as a pure function of the data known at `now`.

The remaining work is simulated for all samples at once, going upstream until it reaches completed steps. The end time
of a step that cannot complete without manual intervention is infinity.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from math import inf
from typing import Protocol

import numpy as np

from dagwatch.domain.forecast.estimates import (
    Estimate,
    build_successor_estimate,
    build_unknown_estimate,
    combine_earliest,
    combine_latest,
)
from dagwatch.domain.forecast.profiles import DagProfile, ForecastStep
from dagwatch.domain.forecast.remaining_time import estimate_started_task, sample_conditional_end
from dagwatch.domain.forecast.run_timings import RunTimes, TaskTimes
from dagwatch.domain.schedules import Schedule

MAX_RECURSION_DEPTH = 60
MAX_REPORT_DELAY_S = 300
DEFAULT_RETRY_DELAY_S = 300
_FAILURE_TOLERANT_TRIGGER_RULES = frozenset(
    {"all_done", "all_done_setup_success", "always", "all_failed", "one_failed", "one_done"}
)


@dataclass(frozen=True)
class DagState:
    profile: DagProfile
    schedule: Schedule | None
    next_run_at: float | None
    is_paused: bool
    has_serial_runs: bool


class ForecastDataSource(Protocol):
    def get_dag_state(self, dag_pk: int) -> DagState: ...

    def get_runs(self, dag_pk: int, since: float) -> Sequence[RunTimes]:
        """Return the runs due after `since`, and always the latest few. Oldest first."""

    def get_task_times(self, run: RunTimes) -> dict[str, TaskTimes]: ...


@dataclass(slots=True)
class _SimulatedRun:
    """An existing or future run, with its memoized estimates."""

    dag_pk: int
    due: float
    start: Estimate
    actual: RunTimes | None
    end_estimates: dict[str, Estimate]


class Forecast:
    def __init__(self, data_source: ForecastDataSource, now: float) -> None:
        self._data_source, self._now = data_source, now
        self._runs: dict[tuple[int, float, int | None], _SimulatedRun] = {}
        self._in_progress: set[tuple[object, ...]] = set()

    def estimate_run_end(self, dag_pk: int, run: RunTimes) -> Estimate:
        return self._estimate_end(self._get_existing_run(dag_pk, run), "")

    def estimate_completion(self, step: ForecastStep, since: float, *, allow_later_run: bool = True) -> Estimate:
        """Estimate the first success of `step` in a run that is due after `since`."""
        runs = [run for run in self._data_source.get_runs(step.dag_pk, since) if run.due > since]
        estimates = self._estimate_in_runs(step, runs if allow_later_run else runs[:1])
        if estimates and not allow_later_run:
            return estimates[0]
        return self._select_existing_or_future(step, estimates, since)

    def _estimate_in_runs(self, step: ForecastStep, runs: Iterable[RunTimes]) -> list[Estimate]:
        estimates = []
        for run in runs:
            estimates.append(self._estimate_end(self._get_existing_run(step.dag_pk, run), step.task_id))
            if estimates[-1].stage == "done" and not self._has_succeeded(run, step.task_id):
                estimates.pop()
            elif estimates[-1].stage == "done":
                break
        return estimates

    def _has_succeeded(self, run: RunTimes, task_id: str) -> bool:
        task = self._data_source.get_task_times(run).get(task_id) if task_id else run
        return task is not None and task.state == "success"

    def _estimate_next_success(self, step: ForecastStep, after: float, *, by_start: bool = False) -> Estimate:
        """Estimate the first success of `step` that ends (or starts, if `by_start`) after the timestamp `after`."""
        baseline_s = self._data_source.get_dag_state(step.dag_pk).profile.baseline_end_offsets.get(step.task_id, 0)

        def is_after_cutoff(run: RunTimes) -> bool:
            if run.has_ended and (run.end or 0) <= after:
                return False
            task = self._data_source.get_task_times(run).get(step.task_id)
            timestamp = task and (task.start if by_start else task.end if task.state == "success" else None)
            return (timestamp or inf) > after

        runs = filter(is_after_cutoff, self._data_source.get_runs(step.dag_pk, after - baseline_s))
        return self._select_existing_or_future(step, self._estimate_in_runs(step, runs), after - baseline_s)

    def _select_existing_or_future(self, step: ForecastStep, estimates: list[Estimate], since: float) -> Estimate:
        if unblocked := [estimate for estimate in estimates if estimate.median_end < inf]:
            return combine_earliest(unblocked)
        future_estimate = self._estimate_end(self._get_future_run(step.dag_pk, since), step.task_id)
        if not estimates:
            return future_estimate
        return (
            estimates[-1]
            if future_estimate.stage == "unknown" or future_estimate.median_end == inf
            else replace(future_estimate, blocking_failure=estimates[-1])
        )

    def _get_existing_run(self, dag_pk: int, run: RunTimes) -> _SimulatedRun:
        if (key := (dag_pk, run.due, run.id)) not in self._runs:
            if run.start or run.has_ended:
                timestamp = run.start or run.due
                start = Estimate(ForecastStep(dag_pk, ""), "done", timestamp, timestamp, run=run)
            else:
                start = self._estimate_start(dag_pk, run.due, None, run)
            self._runs[key] = _SimulatedRun(dag_pk, run.due, start, run, {})
        return self._runs[key]

    def _get_future_run(self, dag_pk: int, since: float) -> _SimulatedRun:
        """Return the first run that does not exist yet and will be due after `since`."""
        dag_state, step = self._data_source.get_dag_state(dag_pk), ForecastStep(dag_pk, "")
        runs = self._data_source.get_runs(dag_pk, inf)
        slot, last_due = _compute_next_slot(dag_state, runs, since, self._now), runs[-1].due if runs else self._now
        if not slot:
            # Many callers request the same run with different `since` values, so reuse the memoized one.
            if since > last_due and (next_run := self._get_future_run(dag_pk, last_due)).due > since:
                return next_run
            since = max(since, last_due) if runs else since
        if (key := (dag_pk, slot or since, None)) in self._runs:
            return self._runs[key]
        if dag_state.is_paused:
            start = Estimate(step, "paused", inf, inf)
        elif slot:
            start = self._estimate_start(dag_pk, slot, None)
        elif (dag_pk,) in self._in_progress or len(self._in_progress) > MAX_RECURSION_DEPTH:
            return _SimulatedRun(dag_pk, since, build_unknown_estimate(step), None, {})
        else:
            self._in_progress.add((dag_pk,))
            start = self._estimate_triggered_start(dag_pk, last_due, since)
            self._in_progress.remove((dag_pk,))
        self._runs[key] = _SimulatedRun(dag_pk, slot or start.median_end, start, None, {})
        return self._runs[key]

    def _estimate_triggered_start(self, dag_pk: int, last_due: float, since: float) -> Estimate:
        profile = self._data_source.get_dag_state(dag_pk).profile
        cause = None
        for after in (last_due, since) if since > last_due else (last_due,):
            causes = [self._estimate_next_success(step, after, by_start=True) for step in profile.trigger_steps]
            if profile.asset_writers:
                causes.append(
                    combine_latest(
                        [
                            combine_earliest([self._estimate_next_success(step, after) for step in writers])
                            for writers in profile.asset_writers
                        ]
                    )
                )
            cause = combine_earliest(causes) if causes else None
            if cause is None or cause.median_end > since:
                break
        if cause is None or cause.stage == "unknown":
            return (
                self._estimate_periodic_start(dag_pk, last_due, since)
                or cause
                or build_unknown_estimate(ForecastStep(dag_pk, ""))
            )
        return self._estimate_start(dag_pk, cause.median_end, cause)

    def _estimate_periodic_start(self, dag_pk: int, last_due: float, since: float) -> Estimate | None:
        """Estimate the start of a DAG that an external system triggers at regular times."""
        profile = self._data_source.get_dag_state(dag_pk).profile
        if not profile.median_interval_s or not profile.task_profiles:
            return None
        period_s = next(
            (
                multiple * unit_s
                for unit_s in (86400, 3600)
                if abs((multiple := round(profile.median_interval_s / unit_s)) * unit_s / profile.median_interval_s - 1)
                < 0.1
            ),
            profile.median_interval_s,
        )
        due_times = np.array(profile.due_times[-15:])
        offsets = np.sort((due_times - due_times[-1] + period_s / 2) % period_s - period_s / 2)
        if offsets[len(offsets) * 3 // 4] - offsets[len(offsets) // 4] > period_s / 5:
            return None
        median_due, after = due_times[-1] + offsets[len(offsets) // 2], max(since, last_due + period_s / 2)
        earliest_start = (
            median_due + np.ceil((after - median_due) / period_s) * period_s - offsets[len(offsets) // 2] + offsets[0]
        )
        delay_samples = np.quantile(offsets - offsets[0], profile.random_quantiles) + profile.start_delay_samples
        end_samples, median_end = sample_conditional_end(
            self._now, earliest_start, delay_samples, profile.random_quantiles
        )
        return Estimate(ForecastStep(dag_pk, ""), "not_started", end_samples, median_end)

    def _estimate_start(self, dag_pk: int, due: float, cause: Estimate | None, run: RunTimes | None = None) -> Estimate:
        dag_state, step = self._data_source.get_dag_state(dag_pk), ForecastStep(dag_pk, "")
        profile = dag_state.profile
        if dag_state.is_paused:
            return Estimate(step, "paused", inf, inf, run=run)
        if dag_state.has_serial_runs:
            running_runs = [
                other_run
                for other_run in self._data_source.get_runs(dag_pk, inf)
                if other_run.state == "running" and other_run.start
            ]
            if (
                running_runs
                and (running_end := self.estimate_run_end(dag_pk, running_runs[-1])).stage != "unknown"
                and due < running_end.median_end < inf
            ):
                cause = (
                    combine_latest([running_end, cause])
                    if cause
                    else replace(running_end, end_samples=np.maximum(running_end.end_samples, due))
                )
        if cause and cause.stage != "done":
            return build_successor_estimate(cause, step, "not_started", profile.start_delay_samples, 0, run)
        end_samples, median_end = sample_conditional_end(
            self._now, due, profile.start_delay_samples, profile.random_quantiles
        )
        return Estimate(step, "not_started", end_samples, median_end, cause, run, median_end - due)

    def _estimate_end(self, run: _SimulatedRun, task_id: str) -> Estimate:
        if task_id in run.end_estimates:
            return run.end_estimates[task_id]
        step, key = ForecastStep(run.dag_pk, task_id), (id(run), task_id)
        if key in self._in_progress or len(self._in_progress) > MAX_RECURSION_DEPTH:
            return build_unknown_estimate(step)
        self._in_progress.add(key)
        if task_id:
            self._estimate_tasks(run, [task_id])
        else:
            run.end_estimates[""] = self._estimate_whole_run(run)
        self._in_progress.remove(key)
        return run.end_estimates[task_id]

    def _estimate_whole_run(self, run: _SimulatedRun) -> Estimate:
        profile = self._data_source.get_dag_state(run.dag_pk).profile
        actual = run.actual
        step = ForecastStep(run.dag_pk, "")
        if actual and actual.state == "success":
            return Estimate(step, "done", actual.end or run.due, actual.end or run.due, run=actual)
        if actual and actual.state == "failed":
            return self._build_failure_estimate(run, step)
        self._estimate_tasks(run, profile.leaf_task_ids)
        last_leaf = (
            combine_latest([run.end_estimates[leaf] for leaf in profile.leaf_task_ids])
            if profile.leaf_task_ids
            else build_unknown_estimate(step)
        )
        if last_leaf.stage == "done":
            return Estimate(step, "running", self._now, self._now, last_leaf, actual)
        if last_leaf.stage != "unknown" or last_leaf.step.dag_pk != run.dag_pk or "" not in profile.task_profiles:
            return last_leaf
        # Fall back to the durations of whole runs when task durations are unavailable.
        run_profile = profile.task_profiles[""]
        if run.start.stage != "done":
            return build_successor_estimate(
                run.start, step, "waiting", run_profile.work_samples, run_profile.baseline_s, actual
            )
        end_samples, median_end = sample_conditional_end(
            self._now, run.start.median_end, run_profile.work_samples, profile.random_quantiles, inf
        )
        return Estimate(
            step,
            "running",
            end_samples,
            median_end,
            None,
            actual,
            median_end - run.start.median_end - run_profile.baseline_s,
        )

    def _build_failure_estimate(self, run: _SimulatedRun, step: ForecastStep) -> Estimate:
        tasks = self._data_source.get_task_times(run.actual) if run.actual else {}
        failed_tasks = [(task.end or 0, task_id) for task_id, task in tasks.items() if task.state == "failed"]
        return Estimate(
            ForecastStep(run.dag_pk, min(failed_tasks)[1]) if failed_tasks else step, "failed", inf, inf, run=run.actual
        )

    def _estimate_tasks(self, run: _SimulatedRun, task_ids: Iterable[str]) -> None:
        """Iterative, because a long chain of tasks would exceed the recursion limit."""
        profile, end_estimates = self._data_source.get_dag_state(run.dag_pk).profile, run.end_estimates
        tasks = self._data_source.get_task_times(run.actual) if run.actual else {}
        stack, visited = list(task_ids), set()
        while stack:
            task_id = stack[-1]
            task, definition = tasks.get(task_id), profile.task_definitions.get(task_id)
            upstream = (
                definition.upstream if definition and not (task and (task.start or task.state == "success")) else []
            )
            if task_id not in visited and task_id not in end_estimates:
                visited.add(task_id)
                stack += [
                    upstream_id
                    for upstream_id in upstream
                    if upstream_id not in end_estimates and upstream_id not in visited
                ]
            elif stack.pop() not in end_estimates:
                end_estimates[task_id] = self._estimate_task(
                    run,
                    profile,
                    task_id,
                    task,
                    [end_estimates[upstream_id] for upstream_id in upstream if upstream_id in end_estimates],
                )

    def _estimate_task(
        self, run: _SimulatedRun, profile: DagProfile, task_id: str, task: TaskTimes | None, upstream: list[Estimate]
    ) -> Estimate:
        step, actual, state = ForecastStep(run.dag_pk, task_id), run.actual, task and task.state
        definition, task_profile = profile.task_definitions.get(task_id), profile.task_profiles.get(task_id)
        retry_delay_s = (
            DEFAULT_RETRY_DELAY_S if not definition or definition.retry_delay_s is None else definition.retry_delay_s
        )
        if task and actual:
            if state in ("success", "skipped", "removed"):
                timestamp = task.end or max(
                    [run.start.median_end, *(item.median_end for item in upstream if item.stage == "done")]
                )
                return Estimate(step, "done", timestamp, timestamp, run=actual)
            # A listener hook also reports a try as failed when it will be retried.
            can_retry = (
                definition
                and 0 < task.try_number <= definition.retries
                and self._now < (task.end or 0) + 2 * retry_delay_s + 60
            )
            if state == "failed" and (actual.has_ended or not can_retry):
                return Estimate(step, "failed", inf, inf, run=actual)
        if actual and actual.state == "success":
            return Estimate(step, "done", actual.end or run.due, actual.end or run.due, run=actual)
        if state == "upstream_failed" or (actual and actual.has_ended):
            return Estimate(
                step, "waiting", inf, inf, self._build_failure_estimate(run, ForecastStep(run.dag_pk, "")), actual
            )
        if definition and definition.trigger_rule in _FAILURE_TOLERANT_TRIGGER_RULES:
            upstream = [item for item in upstream if item.median_end < inf]
        elif definition and definition.trigger_rule == "one_success" and upstream:
            upstream = [combine_earliest(upstream)]
        ready = combine_latest(upstream) if upstream else run.start
        if (
            ready.median_end < inf
            and not (task and task.start)
            and self._data_source.get_dag_state(run.dag_pk).is_paused
        ):
            return Estimate(ForecastStep(run.dag_pk, ""), "paused", inf, inf, run=actual)
        if task_profile is None:
            return (
                build_successor_estimate(ready, step, "waiting", 0, 0, actual)
                if ready.median_end == inf
                else build_unknown_estimate(step)
            )
        if task and task.start:
            task_estimate = estimate_started_task(
                self._now, step, run.actual, task, task_profile, profile.random_quantiles, retry_delay_s
            )
        else:
            if task_profile.dataset_inputs and ready.median_end < inf:
                inputs = [(item.step, run.due + item.offset_s) for item in task_profile.dataset_inputs]
                input_estimates = [
                    self.estimate_completion(writer, since)
                    for writer, since in inputs
                    if self._is_within_horizon(writer.dag_pk, since)
                ]
                ready = combine_latest(
                    [ready, *(item for item in input_estimates if item.stage not in ("unknown", "done"))]
                )
            if ready.stage == "done":
                ready_at = max(ready.median_end, run.start.median_end)
                start_samples, median_end = sample_conditional_end(
                    self._now, ready_at, task_profile.wait_samples, profile.random_quantiles
                )
                end_samples = start_samples + task_profile.retry_samples + task_profile.work_samples
                excess_s = median_end - ready_at
                task_estimate = Estimate(
                    step, "queued", end_samples, median_end + task_profile.baseline_s, ready, actual, excess_s
                )
            else:
                task_estimate = build_successor_estimate(
                    ready, step, "waiting", task_profile.total_samples, task_profile.baseline_s, actual
                )
        if not task_profile.sensor_inputs or task_estimate.median_end == inf:
            return task_estimate
        sensor_inputs_end = combine_latest(
            [
                self.estimate_completion(upstream_input.step, run.due + upstream_input.offset_s, allow_later_run=False)
                for upstream_input in task_profile.sensor_inputs
            ]
        )
        if sensor_inputs_end.stage == "done":
            return task_estimate
        sensor_end = build_successor_estimate(sensor_inputs_end, step, "waiting", task_profile.work_samples, 0, actual)
        return sensor_end if task and task.start else combine_latest([task_estimate, sensor_end])

    def _is_within_horizon(self, dag_pk: int, since: float) -> bool:
        """True unless the first run after `since` is beyond the next run, where only the profile predicts it."""
        runs = self._data_source.get_runs(dag_pk, inf)
        if self._data_source.get_dag_state(dag_pk).is_paused or not runs or since < runs[-1].due:
            return True
        return since < self._get_future_run(dag_pk, runs[-1].due).due


def _compute_next_slot(dag_state: DagState, runs: Sequence[RunTimes], since: float, now: float) -> float | None:
    last_scheduled_due = max((run.due for run in runs if run.is_scheduled), default=None)
    after, next_run_at, schedule = max(since, last_scheduled_due or since), dag_state.next_run_at, dag_state.schedule
    if schedule is None:
        # Airflow may advance next_run_at shortly before it reports the run that was just due.
        expected_due = (last_scheduled_due or 0) + (dag_state.profile.median_interval_s or 0)
        if next_run_at and after < expected_due < next_run_at and abs(now - expected_due) < MAX_REPORT_DELAY_S:
            return expected_due
        return next_run_at if next_run_at and next_run_at > after else None
    if schedule.interval:
        period_s, anchor = schedule.interval.total_seconds(), last_scheduled_due or next_run_at
        return anchor and anchor + ((after + 1 - anchor) // period_s + 1) * period_s
    # Start from the last run: the argument is then the same on every call, so the result is cached.
    for start in (last_scheduled_due or after, after // 60 * 60):
        if (slot := schedule.get_next_slot(datetime.fromtimestamp(start, UTC)).timestamp()) > after:
            break
    return slot
