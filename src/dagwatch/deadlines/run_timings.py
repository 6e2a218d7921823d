"""Loads runs, tries and task definitions for forecasts and critical paths."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dagwatch.catalog.reconciliation import is_in_history
from dagwatch.db.bulk import Row, in_list
from dagwatch.db.tables.catalog import runs, tasks, tries
from dagwatch.domain.forecast.run_timings import RunTimes, TaskDefinition, TaskTimes
from dagwatch.domain.states import ENDED_TRY_STATES, SCHEDULED_RUN_TYPES, aggregate_task_state
from dagwatch.lineage.details import fetch_rows_by_ids

RUNS_QUERY = sa.select(
    *runs.c["dag_pk", "id", "run_id", "run_type", "state", "sort_at", "queued_at", "started_at", "ended_at"]
).where(is_in_history(), runs.c.run_type.is_distinct_from("backfill"))
SUCCESSFUL_RUNS_QUERY = (
    RUNS_QUERY.where(runs.c.dag_pk == sa.bindparam("dag_pk"), runs.c.sort_at < sa.bindparam("before"))
    # Concatenating "" keeps the query planner from choosing the index on state over the index on dag_pk.
    .where(runs.c.state + "" == "success", runs.c.started_at <= runs.c.ended_at)
    .order_by(runs.c.sort_at.desc())
    .limit(sa.bindparam("count"))
)
_TRY_GROUP_COLUMNS = tries.c["run_pk", "task_id", "try_number", "state", "is_latest"]
_TRIES_QUERY = (
    sa.select(
        *_TRY_GROUP_COLUMNS,
        sa.func.min(tries.c.started_at),
        sa.func.max(tries.c.ended_at),
        sa.func.max(tries.c.map_index),
        sa.func.max(tries.c.pool),
    )
    .where(in_list(tries.c.run_pk))
    .group_by(*_TRY_GROUP_COLUMNS)
    .order_by(*_TRY_GROUP_COLUMNS)
)
TASK_DEFINITION_COLUMNS = tasks.c[
    "task_id", "downstream_task_ids", "operator", "links", "trigger_rule", "retries", "retry_delay_s"
]
_TASKS_QUERY = sa.select(tasks.c.dag_pk, *TASK_DEFINITION_COLUMNS).where(in_list(tasks.c.dag_pk), tasks.c.is_active)


def build_run_times(row: Sequence[Any]) -> RunTimes:
    """`row` has the columns of RUNS_QUERY."""
    _, run_pk, run_id, run_type, state, sort_at, queued_at, started_at, ended_at = row
    # On Airflow 2, the sort_at of a triggered run is its logical date, which is arbitrary.
    due = (queued_at or started_at or sort_at) if run_type == "manual" else sort_at
    is_scheduled = run_type in SCHEDULED_RUN_TYPES
    start, end = started_at and started_at.timestamp(), ended_at and ended_at.timestamp()
    return RunTimes(run_pk, run_id, due.timestamp(), state, start, end, is_scheduled)


def load_task_times(conn: sa.Connection, dag_runs: Iterable[RunTimes]) -> None:
    """Set the `tasks` attribute of each run."""
    runs_by_pk = {run.id: run for run in dag_runs}
    try_rows: defaultdict[tuple[int, str], list[Row]] = defaultdict(list)
    for row in fetch_rows_by_ids(conn, _TRIES_QUERY, runs_by_pk):
        try_rows[row[0], row[1]].append(row)
    tasks_by_run: dict[int, dict[str, TaskTimes]] = {run_pk: {} for run_pk in runs_by_pk}
    for (run_pk, task_id), rows in try_rows.items():
        tasks_by_run[run_pk][task_id] = _aggregate_tries(rows, runs_by_pk[run_pk].start or 0)
    for run_pk, run in runs_by_pk.items():
        run.tasks = tasks_by_run[run_pk]


def _aggregate_tries(rows: list[Row], run_start: float) -> TaskTimes:
    task, is_mapped = TaskTimes("removed"), False
    for _, _, try_number, state, is_latest, started_at, ended_at, map_index, pool in rows:
        is_mapped |= map_index >= 0
        if is_latest:
            task.state = state if task.state == "removed" else aggregate_task_state([state, task.state])
        task.pool = pool or task.pool
        start, end = started_at and started_at.timestamp(), ended_at and ended_at.timestamp()
        # Tries from before the run was cleared do not belong to its current attempt.
        if start and (is_latest or start >= run_start):
            task.try_number, task.first_start = try_number, min(start, task.first_start or start)
            task.start = task.first_start if is_mapped else start
            # A sensor has an ended_at between pokes, but its try is still in progress.
            end = end if state in ENDED_TRY_STATES or not is_latest else None
            task.end = max(end or 0, task.end or 0) or None if is_mapped else end
    if is_mapped and task.state not in ENDED_TRY_STATES:
        task.end = None
    return task


def load_past_runs(
    conn: sa.Connection, dag_pks: Iterable[int], before: datetime, run_count: int
) -> dict[int, list[RunTimes]]:
    """Load each DAG's latest successful runs with their tasks, oldest first. Partially cleared runs are excluded."""
    past_runs = {
        dag_pk: [
            build_run_times(row)
            for row in conn.execute(SUCCESSFUL_RUNS_QUERY, {"dag_pk": dag_pk, "before": before, "count": run_count})
        ]
        for dag_pk in dag_pks
    }
    load_task_times(conn, (run for dag_runs in past_runs.values() for run in dag_runs))
    return {
        dag_pk: [run for run in dag_runs[::-1] if _is_single_attempt(run)] for dag_pk, dag_runs in past_runs.items()
    }


def _is_single_attempt(run: RunTimes) -> bool:
    return all((task.end or run.start or 0) >= (run.start or 0) for task in (run.tasks or {}).values())


def load_task_definitions(conn: sa.Connection, dag_pks: Collection[int]) -> dict[int, dict[str, TaskDefinition]]:
    definitions: dict[int, dict[str, TaskDefinition]] = {dag_pk: {} for dag_pk in dag_pks}
    rows = fetch_rows_by_ids(conn, _TASKS_QUERY, dag_pks)
    for row in rows:
        is_sensor = "sensor" in (row.operator or "").lower() or any(link["kind"] == "sensor" for link in row.links)
        definitions[row.dag_pk][row.task_id] = TaskDefinition(
            [], is_sensor, row.trigger_rule, row.retries or 0, row.retry_delay_s
        )
    for row in rows:
        for task_id in row.downstream_task_ids:
            if downstream_task := definitions[row.dag_pk].get(task_id):
                downstream_task.upstream.append(row.task_id)
    return definitions
