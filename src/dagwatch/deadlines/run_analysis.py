"""The critical path of a run, and the tasks of a DAG that are most often critical or flaky."""

from collections import Counter
from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.catalog.mapped_tasks import find_gaps, load_instance_times
from dagwatch.db.tables.catalog import runs, tries
from dagwatch.db.tables.health import run_results
from dagwatch.deadlines.run_timings import (
    RUNS_QUERY,
    SUCCESSFUL_RUNS_QUERY,
    build_run_times,
    load_past_runs,
    load_task_definitions,
    load_task_times,
)
from dagwatch.domain.forecast.critical_path import (
    Phase,
    compute_baseline,
    compute_critical_path,
    sum_phase_durations,
    summarize_path,
)
from dagwatch.domain.forecast.run_timings import RunTimes
from dagwatch.domain.states import ENDED_TRY_STATES

MAX_BASELINE_RUNS = 30
# A very large DAG is compared with fewer runs, to limit the response time.
MIN_BASELINE_RUNS = 7
MAX_BASELINE_TRIES = 8000
MAX_LISTED_TASKS = 8


class CriticalTask(BaseModel):
    task_id: str
    seconds: dict[Phase, float]
    usual_seconds: dict[Phase, float] | None


class CriticalPath(BaseModel):
    summary: str
    has_ended: bool
    tasks: list[CriticalTask]
    seconds: dict[Phase, float]
    usual_seconds: dict[Phase, float] | None


class TaskCount(BaseModel):
    task_id: str
    runs: int


class Bottlenecks(BaseModel):
    """For each task, how many recent successful runs had it on the critical path, or needed a retry of it."""

    runs: int
    critical: list[TaskCount]
    flaky: list[TaskCount]


def _load_baseline_runs(conn: sa.Connection, dag_pk: int, before: datetime) -> list[RunTimes]:
    # The try count comes from a successful run: a run that failed early has few tries even in a large DAG.
    latest_success = SUCCESSFUL_RUNS_QUERY.with_only_columns(runs.c.id).scalar_subquery()
    parameters = {"dag_pk": dag_pk, "before": before, "count": 1}
    try_count = conn.scalar(sa.select(sa.func.count()).where(tries.c.run_pk == latest_success), parameters) or 1
    past_runs = load_past_runs(
        conn, [dag_pk], before, min(max(MAX_BASELINE_TRIES // try_count, MIN_BASELINE_RUNS), MAX_BASELINE_RUNS)
    )[dag_pk]
    _load_mapped_task_gaps(conn, past_runs, before.timestamp())
    return past_runs


def _load_mapped_task_gaps(conn: sa.Connection, dag_runs: list[RunTimes], now: float) -> None:
    """Set `queue_gap_s` and `retry_gap_s` on the mapped tasks of `dag_runs`."""
    runs_by_pk = {run.id: run for run in dag_runs}
    for (run_pk, task_id), instances in load_instance_times(conn, runs_by_pk).items():
        run = runs_by_pk[run_pk]
        task = (run.tasks or {})[task_id]
        start = task.start or 0
        end = task.end if task.end and task.state in ENDED_TRY_STATES else run.end or now
        bounds = [(start, start), (end, end)]
        all_tries = [(max(instance.first_start, start), instance.end) for instance in instances]
        latest_tries = [(instance.start, instance.end) for instance in instances]
        task.queue_gap_s, total_gap_s = (
            sum(gap_end - gap_start for gap_start, gap_end in find_gaps(bounds + intervals))
            for intervals in (all_tries, latest_tries)
        )
        task.retry_gap_s = total_gap_s - task.queue_gap_s


def explain_run(conn: sa.Connection, run_pk: int, now: datetime) -> CriticalPath:
    row = conn.execute(sa.select(*RUNS_QUERY.selected_columns).where(runs.c.id == run_pk)).one()
    run, task_definitions = build_run_times(row), load_task_definitions(conn, [row.dag_pk])[row.dag_pk]
    load_task_times(conn, [run])
    _load_mapped_task_gaps(conn, [run], now.timestamp())
    path = compute_critical_path(run, task_definitions, now.timestamp())
    baseline = compute_baseline(
        _load_baseline_runs(conn, row.dag_pk, row.sort_at), task_definitions, {segment.task_id for segment in path}
    )
    return CriticalPath(
        summary=summarize_path(path, baseline, run.state),
        has_ended=run.has_ended,
        tasks=[
            CriticalTask(
                task_id=segment.task_id,
                seconds=segment.durations,
                usual_seconds=baseline.task_durations.get(segment.task_id) if baseline else None,
            )
            for segment in path
        ],
        seconds=sum_phase_durations(path),
        usual_seconds=baseline.durations if baseline else None,
    )


def find_bottlenecks(conn: sa.Connection, dag_pk: int, now: datetime) -> Bottlenecks:
    past_runs, task_definitions = _load_baseline_runs(conn, dag_pk, now), load_task_definitions(conn, [dag_pk])[dag_pk]
    critical_seconds: Counter[str] = Counter()
    critical_counts: Counter[str] = Counter()
    for segment in (segment for run in past_runs for segment in compute_critical_path(run, task_definitions, 0)):
        critical_counts[segment.task_id] += 1
        critical_seconds[segment.task_id] += round(sum(segment.durations.values()))
    flaky_query = sa.select(run_results.c.task_id).where(
        run_results.c.run_pk.in_(run.id for run in past_runs), run_results.c.is_flaky
    )
    flaky_counts = Counter(task_id for task_id in conn.scalars(flaky_query) if task_id)

    def list_top_tasks(counts: Counter[str]) -> list[TaskCount]:
        ranked_task_ids = sorted(counts, key=lambda task_id: (-counts[task_id], -critical_seconds[task_id], task_id))
        return [TaskCount(task_id=task_id, runs=counts[task_id]) for task_id in ranked_task_ids[:MAX_LISTED_TASKS]]

    return Bottlenecks(
        runs=len(past_runs), critical=list_top_tasks(critical_counts), flaky=list_top_tasks(flaky_counts)
    )
