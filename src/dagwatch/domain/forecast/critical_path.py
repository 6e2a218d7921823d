"""Computes the critical path of a run, and compares it with a baseline from the DAG's earlier runs."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal, get_args

from dagwatch.domain.forecast.run_timings import RunTimes, TaskDefinition, compute_ready_time
from dagwatch.domain.formatting import format_duration
from dagwatch.domain.states import ENDED_RUN_STATES, ENDED_TRY_STATES

Phase = Literal["queue", "work", "retries", "sensors"]
PHASES: tuple[Phase, ...] = get_args(Phase)
PhaseDurations = dict[Phase, float]
TaskDefinitions = Mapping[str, TaskDefinition]

MIN_BASELINE_RUNS = 5
# A duration within this fraction of the baseline, or within this many seconds of it, counts as normal.
TOLERANCE_FRACTION = 0.1
TOLERANCE_S = 5
_PHASE_LABELS: dict[Phase, str] = {"work": "in", "retries": "retrying", "sensors": "waiting on", "queue": "queued for"}


@dataclass(frozen=True)
class PathSegment:
    task_id: str
    durations: PhaseDurations
    pool: str | None


@dataclass(frozen=True)
class Baseline:
    """Median durations of earlier runs."""

    total_s: float
    durations: PhaseDurations
    task_durations: dict[str, PhaseDurations]


def compute_critical_path(run: RunTimes, task_definitions: TaskDefinitions, now: float) -> list[PathSegment]:
    """Trace back from the task that ended last, always to the upstream task that ended last before the start."""
    spans = _compute_task_spans(run, task_definitions, now)
    path: list[PathSegment] = []
    candidates = list(spans)
    while candidates:
        task_id = max(candidates, key=lambda candidate: (spans[candidate][2], spans[candidate][0], candidate))
        path.append(_build_segment(run, task_definitions, task_id, span := spans.pop(task_id)))
        upstream = task_definitions[task_id].upstream if task_id in task_definitions else []
        candidates = [
            candidate
            for candidate in _find_executed_upstream(upstream, spans, task_definitions)
            if spans[candidate][2] <= span[0]
        ]
    path.reverse()
    return path


def _find_executed_upstream(
    upstream: Sequence[str], executed_tasks: Mapping[str, object], task_definitions: TaskDefinitions
) -> set[str]:
    """Traverses past tasks that took no time, such as empty operators and skipped branches."""
    visited, pending = set(upstream), list(upstream)
    while pending:
        if (task_id := pending.pop()) not in executed_tasks and task_id in task_definitions:
            pending += set(task_definitions[task_id].upstream) - visited
            visited.update(task_definitions[task_id].upstream)
    return {task_id for task_id in visited if task_id in executed_tasks}


def _compute_task_spans(
    run: RunTimes, task_definitions: TaskDefinitions, now: float
) -> dict[str, tuple[float, float, float]]:
    """Map each task_id to (first try start, last try start, end). Unfinished tasks end at `now`."""
    spans = {}
    run_end = run.end if run.has_ended and run.end else now
    for task_id, task in (run.tasks or {}).items():
        is_finished = task.state in ENDED_TRY_STATES and task.state != "up_for_retry"
        # Airflow also sets start and end times on tasks that it did not run.
        if task.state == "upstream_failed" or (task.state == "skipped" and task.start == task.end):
            continue
        if task.start and task.first_start:
            end = max(task.start, task.end or task.start) if is_finished else max(run_end, task.start)
            is_between_tries = not is_finished and task.end is not None
            # Tasks that a partial clear did not include belong to the run's previous attempt.
            if end >= (run.start or 0):
                spans[task_id] = (task.first_start, end if is_between_tries else task.start, end)
        elif task.state in ("queued", "scheduled") and not run.has_ended:
            spans[task_id] = (run_end, run_end, run_end)
    return spans


def _build_segment(
    run: RunTimes, task_definitions: TaskDefinitions, task_id: str, span: tuple[float, float, float]
) -> PathSegment:
    first_start, start, end = span
    definition = task_definitions.get(task_id) or TaskDefinition([])
    task = (run.tasks or {})[task_id]
    queue_gap_s = min(task.queue_gap_s, end - start)
    retry_gap_s = min(task.retry_gap_s, end - start - queue_gap_s)
    durations: PhaseDurations = {
        "queue": first_start - compute_ready_time(run, definition, first_start) + queue_gap_s,
        "work": 0,
        "retries": start - first_start + retry_gap_s,
        "sensors": 0,
    }
    durations["sensors" if definition.is_sensor else "work"] = end - start - queue_gap_s - retry_gap_s
    return PathSegment(task_id, durations, task.pool)


def sum_phase_durations(path: Sequence[PathSegment]) -> PhaseDurations:
    return {phase: sum(segment.durations[phase] for segment in path) for phase in PHASES}


def compute_baseline(
    past_runs: Sequence[RunTimes], task_definitions: TaskDefinitions, task_ids: Container[str]
) -> Baseline | None:
    run_durations = [
        sum_phase_durations(path) for run in past_runs if (path := compute_critical_path(run, task_definitions, 0))
    ]
    if len(run_durations) < MIN_BASELINE_RUNS:
        return None
    durations_by_task = defaultdict(list)
    for run in past_runs:
        for task_id, span in _compute_task_spans(run, task_definitions, 0).items():
            if task_id in task_ids:
                durations_by_task[task_id].append(_build_segment(run, task_definitions, task_id, span).durations)
    task_medians = {
        task_id: _compute_phase_medians(observed_durations) for task_id, observed_durations in durations_by_task.items()
    }
    total_s = median(sum(durations.values()) for durations in run_durations)
    phase_medians = _compute_phase_medians(run_durations)
    # The medians of the phases need not sum to the median of the totals.
    scale = total_s / (sum(phase_medians.values()) or 1)
    return Baseline(total_s, {phase: seconds * scale for phase, seconds in phase_medians.items()}, task_medians)


def _compute_phase_medians(run_durations: Sequence[PhaseDurations]) -> PhaseDurations:
    return {phase: median(durations[phase] for durations in run_durations) for phase in PHASES}


def summarize_path(path: Sequence[PathSegment], baseline: Baseline | None, state: str | None) -> str:
    total_s = sum(sum_phase_durations(path).values())
    if baseline is None:
        return f"A comparison needs {MIN_BASELINE_RUNS} earlier successful runs."
    excess_s, baseline_text = total_s - baseline.total_s, format_duration(baseline.total_s)
    if excess_s <= (tolerance_s := max(TOLERANCE_FRACTION * baseline.total_s, TOLERANCE_S)):
        if state != "success":
            state_text = "Failed after" if state == "failed" else "Running for"
            return f"{state_text} {format_duration(total_s)}; usually takes {baseline_text}."
        if excess_s < -tolerance_s:
            return f"{format_duration(-excess_s)} shorter than the usual {baseline_text}."
        return f"About as long as the usual {baseline_text}."

    excess_by_cause: defaultdict[str, float] = defaultdict(float)
    for segment in path:
        for phase in PHASES:
            label = (
                f"queued in pool {segment.pool}"
                if phase == "queue" and segment.pool
                else f"{_PHASE_LABELS[phase]} {segment.task_id}"
            )
            excess_by_cause[label] += segment.durations[phase] - baseline.task_durations.get(segment.task_id, {}).get(
                phase, 0
            )
    # A task that is not usually critical has slack, and only the time beyond its slack delays the run.
    scale = min(1, excess_s / max(sum(seconds for seconds in excess_by_cause.values() if seconds > 0), 1e-9))
    excess_text = format_duration(excess_s)
    top_causes = [
        f"{format_duration(seconds * scale).removesuffix(' ' + excess_text.split()[1])} {label}"
        for label, seconds in sorted(excess_by_cause.items(), key=lambda cause: -cause[1])[:3]
        if seconds * scale >= excess_s / 10
    ]
    state_text = "" if state in ENDED_RUN_STATES else " so far"
    return f"{excess_text} longer than usual{state_text}: {', '.join(top_causes) or 'small delays in many tasks'}."
