"""The grid of runs by tasks. The instances of a mapped task are aggregated into one cell."""

from collections import defaultdict
from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.mapped_tasks import Interval, find_gaps, load_instance_times
from dagwatch.catalog.runs import Run, describe_run, get_effective_state, paginate_run_rows
from dagwatch.catalog.sources import Source
from dagwatch.db.pagination import Page
from dagwatch.db.tables.catalog import tries
from dagwatch.domain.schedules import to_utc_datetime
from dagwatch.domain.states import ENDED_TRY_STATES, aggregate_task_state, compute_duration_ms

MAX_IDLE_SPANS = 100


class GridRun(Run):
    task_states: dict[str, str | None]


class PreviousTry(BaseModel):
    try_number: int
    state: str | None
    started_at: datetime | None
    ended_at: datetime | None


class IdleSpan(BaseModel):
    started_at: datetime
    ended_at: datetime


class RunTask(BaseModel):
    """A task's latest tries in one run."""

    task_id: str
    state: str | None
    try_number: int
    queued_at: datetime | None
    started_at: datetime | None
    ended_at: datetime | None
    # From started_at to ended_at, without idle_ms.
    duration_ms: int | None
    # For a mapped task: the time between its instances in which none was running, such as a wait for a pool slot.
    idle_ms: int
    # The longest MAX_IDLE_SPANS of those periods, oldest first.
    idle_spans: list[IdleSpan]
    # For a mapped task: how many of its instances are in each state ("none" for those with no state).
    mapped_states: dict[str, int] | None
    # Empty for a mapped task.
    earlier_tries: list[PreviousTry]


def load_grid(
    conn: sa.Connection, scope: AccessScope, source: Source, dag_id: str, cursor: str | None, limit: int
) -> Page[GridRun]:
    page = paginate_run_rows(conn, scope, source, dag_id, cursor, limit)
    cells: dict[int, dict[str, str | None]] = {run.id: {} for run in page.items}
    query = sa.select(tries.c.run_pk, tries.c.task_id, tries.c.state).distinct()
    for run_pk, task_id, state in conn.execute(query.where(tries.c.run_pk.in_(cells), tries.c.is_latest)).all():
        task_states = cells[run_pk]
        task_states[task_id] = aggregate_task_state([state, task_states[task_id]]) if task_id in task_states else state
    items = [GridRun(**dict(describe_run(source, run)), task_states=cells[run.id]) for run in page.items]
    return Page(items=items, next=page.next)


def load_run_tasks(conn: sa.Connection, run_pk: int) -> list[RunTask]:
    query = sa.select(
        tries.c.task_id,
        tries.c.state,
        sa.func.count().label("instances"),
        *(sa.func.max(tries.c[name]).label(name) for name in ("map_index", "try_number", "ended_at")),
        *(sa.func.min(tries.c[name]).label(name) for name in ("queued_at", "started_at")),
    ).where(tries.c.run_pk == run_pk, tries.c.is_latest)
    groups_by_task: defaultdict[str, list[sa.RowMapping]] = defaultdict(list)
    for row in conn.execute(query.group_by(tries.c.task_id, tries.c.state)).mappings():
        groups_by_task[row.task_id].append(row)
    previous_tries: defaultdict[str, list[PreviousTry]] = defaultdict(list)
    previous_tries_query = (
        sa.select(tries).filter_by(run_pk=run_pk, map_index=-1, is_latest=False).order_by(tries.c.try_number)
    )
    for row in conn.execute(previous_tries_query).mappings():
        previous_tries[row.task_id].append(PreviousTry(**{**row, "state": get_effective_state(row)}))
    gaps_by_task = {
        task_id: find_gaps((instance.start, instance.end) for instance in instances)
        for (_, task_id), instances in load_instance_times(conn, [run_pk]).items()
    }
    return [
        _aggregate_run_task(task_id, state_groups, previous_tries[task_id], gaps_by_task.get(task_id, []))
        for task_id, state_groups in groups_by_task.items()
    ]


def _aggregate_run_task(
    task_id: str, state_groups: list[sa.RowMapping], previous_tries: list[PreviousTry], gaps: list[Interval]
) -> RunTask:
    has_ended = all(group.state in ENDED_TRY_STATES for group in state_groups)
    is_mapped = any(group.map_index >= 0 for group in state_groups)
    started_at = min((group.started_at for group in state_groups if group.started_at), default=None)
    ended_at = max((group.ended_at for group in state_groups if group.ended_at and has_ended), default=None)
    elapsed_ms, idle_ms = (
        compute_duration_ms(started_at, ended_at),
        round(1000 * sum(end - start for start, end in gaps)),
    )
    longest_gaps = sorted(gaps, key=lambda gap: gap[0] - gap[1])[:MAX_IDLE_SPANS]
    return RunTask(
        task_id=task_id,
        state=aggregate_task_state(group.state for group in state_groups),
        try_number=max(group.try_number for group in state_groups),
        queued_at=min((group.queued_at for group in state_groups if group.queued_at), default=None),
        started_at=started_at,
        ended_at=ended_at,
        duration_ms=None if elapsed_ms is None else max(0, elapsed_ms - idle_ms),
        idle_ms=idle_ms,
        idle_spans=[
            IdleSpan(started_at=to_utc_datetime(start), ended_at=to_utc_datetime(end))
            for start, end in sorted(longest_gaps)
        ],
        mapped_states={group.state or "none": group.instances for group in state_groups} if is_mapped else None,
        earlier_tries=previous_tries,
    )
