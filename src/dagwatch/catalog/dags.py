"""Queries for DAGs and their tasks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.pauses import Pause, load_pauses
from dagwatch.catalog.reconciliation import is_in_history
from dagwatch.catalog.sources import Source, get_source, list_sources, list_visible_sources
from dagwatch.catalog.team_ownership import load_owner_names
from dagwatch.db.bulk import Row, select_batch
from dagwatch.db.pagination import Page, paginate_query
from dagwatch.db.statements import build_json_contains
from dagwatch.db.tables.catalog import dags, runs, tasks
from dagwatch.domain.errors import NotFoundError
from dagwatch.domain.states import ENDED_RUN_STATES, compute_duration_ms
from dagwatch.domain.task_order import sort_topologically

RECENT_RUN_COUNT = 20
DagState = Literal["failed", "running", "success", "paused", "inactive"]


class RecentRun(BaseModel):
    run_id: str
    run_type: str | None
    state: str | None
    started_at: datetime | None
    duration_ms: int | None


class Dag(BaseModel):
    source: str
    dag_id: str
    schedule: str | None
    timezone: str | None
    tags: list[str]
    owners: list[str]
    # The names of the teams that own the DAG.
    teams: list[str]
    description: str | None
    is_paused: bool
    # Null unless the DAG was paused through Dagwatch, or by Airflow's scheduler.
    pause: Pause | None
    is_active: bool
    fileloc: str | None
    next_run_at: datetime | None
    max_active_runs: int | None
    # Newest first. success_rate is the fraction of the ended runs in this list that succeeded.
    recent_runs: list[RecentRun]
    success_rate: float | None
    airflow_url: str | None


class Task(BaseModel):
    task_id: str
    operator: str | None
    retries: int | None
    retry_delay_s: float | None
    pool: str | None
    queue: str | None
    timeout_s: float | None
    trigger_rule: str | None
    is_mapped: bool
    is_active: bool
    group_id: str | None
    upstream_task_ids: list[str]
    downstream_task_ids: list[str]


class DagFilter(BaseModel):
    source: str | None = None
    q: str | None = None
    tag: str | None = None
    owner: str | None = None
    state: DagState | None = None


class DagFacets(BaseModel):
    sources: list[str]
    tags: list[str]
    owners: list[str]


_NEWEST_FIRST = (runs.c.sort_at.desc(), runs.c.id.desc())
_SELECT_RECENT_RUNS = (
    sa.select(runs.c.run_id, runs.c.run_type, runs.c.state, runs.c.started_at, runs.c.ended_at)
    .where(runs.c.dag_pk == sa.bindparam("dag_pk"), is_in_history())
    .order_by(*_NEWEST_FIRST)
    .limit(RECENT_RUN_COUNT)
)
_LAST_ENDED_STATE = (
    sa.select(runs.c.state)
    .where(runs.c.dag_pk == dags.c.id, runs.c.state.in_(sorted(ENDED_RUN_STATES)))
    .order_by(*_NEWEST_FIRST)
    .limit(1)
    .scalar_subquery()
)
DAG_STATE_CONDITIONS: dict[DagState, sa.ColumnElement[bool]] = {
    "failed": dags.c.is_active & (_LAST_ENDED_STATE == "failed"),
    "success": dags.c.is_active & (_LAST_ENDED_STATE == "success"),
    "running": dags.c.id.in_(sa.select(runs.c.dag_pk).where(runs.c.state == "running", runs.c.is_active)),
    "paused": dags.c.is_active & dags.c.is_paused,
    "inactive": ~dags.c.is_active,
}


def get_dag_row(conn: sa.Connection, scope: AccessScope, source: Source, dag_id: str) -> sa.RowMapping:
    """A DAG outside `scope` is reported like one that does not exist."""
    query = sa.select(dags).where(dags.c.source_id == source.id, dags.c.dag_id == dag_id, scope.includes_dag(dags.c.id))
    row = conn.execute(query).mappings().first()
    if row is None:
        raise NotFoundError(f"Source {source.name!r} has no DAG {dag_id!r}.")
    return row


def describe_dag(conn: sa.Connection, source: Source, row: sa.RowMapping) -> Dag:
    pause = load_pauses(conn, [row.id] if row.is_paused else []).get(row.id)
    recent_run_rows = conn.execute(_SELECT_RECENT_RUNS, {"dag_pk": row.id}).all()
    return _build_dag(source, row, recent_run_rows, pause, load_owner_names(conn, [row.id])[row.id])


def _build_dag(
    source: Source, row: sa.RowMapping, recent_run_rows: Sequence[Row], pause: Pause | None, team_names: list[str]
) -> Dag:
    recent_runs = [
        RecentRun(
            run_id=run_id, run_type=run_type, state=state, started_at=start, duration_ms=compute_duration_ms(start, end)
        )
        for run_id, run_type, state, start, end, *_ in recent_run_rows
    ]
    success_flags = [run.state == "success" for run in recent_runs if run.state in ENDED_RUN_STATES]
    return Dag(
        **row,
        source=source.name,
        pause=pause,
        teams=team_names,
        recent_runs=recent_runs,
        success_rate=sum(success_flags) / len(success_flags) if success_flags else None,
        airflow_url=source.get_airflow_url(row.dag_id),
    )


def list_dags(conn: sa.Connection, scope: AccessScope, filters: DagFilter, cursor: str | None, limit: int) -> Page[Dag]:
    query = sa.select(dags).where(scope.includes_dag(dags.c.id))
    if filters.source is not None:
        query = query.where(dags.c.source_id == get_source(conn, filters.source).id)
    for word in (filters.q or "").split()[:10]:
        query = query.where(
            dags.c.dag_id.icontains(word, autoescape=True) | build_json_contains(conn, dags.c.tags, word)
        )
    if filters.tag:
        query = query.where(build_json_contains(conn, dags.c.tags, filters.tag))
    if filters.owner:
        query = query.where(build_json_contains(conn, dags.c.owners, filters.owner))
    if filters.state:
        query = query.where(DAG_STATE_CONDITIONS[filters.state])
    sources = {source.id: source for source in list_sources(conn)}
    query = query.where(dags.c.source_id.in_(sources))
    order_by = [dags.c.dag_id, dags.c.source_id]
    page: Page[Any] = paginate_query(conn, query, order_by, cursor, limit, lambda row: row)
    recent_run_rows = select_batch(conn, _SELECT_RECENT_RUNS, [{"dag_pk": row.id} for row in page.items])
    pauses = load_pauses(conn, [row.id for row in page.items if row.is_paused])
    team_names = load_owner_names(conn, (row.id for row in page.items))
    items = [
        _build_dag(sources[row.source_id], row, run_rows, pauses.get(row.id), team_names[row.id])
        for row, run_rows in zip(page.items, recent_run_rows, strict=True)
    ]
    return Page(items=items, next=page.next)


def load_dag_facets(conn: sa.Connection, scope: AccessScope) -> DagFacets:
    rows = conn.execute(
        sa.select(dags.c.tags, dags.c.owners).where(dags.c.is_active, scope.includes_dag(dags.c.id))
    ).all()
    return DagFacets(
        sources=[source.name for source in list_visible_sources(conn, scope)],
        tags=sorted({tag for row in rows for tag in row.tags}),
        owners=sorted({owner for row in rows for owner in row.owners}),
    )


def list_tasks(conn: sa.Connection, dag_pk: int, *, with_retired: bool = False) -> list[Task]:
    """Returns a DAG's tasks in topological order."""
    query = sa.select(tasks).where(tasks.c.dag_pk == dag_pk, sa.true() if with_retired else tasks.c.is_active)
    rows: Mapping[str, sa.RowMapping] = {row.task_id: row for row in conn.execute(query).mappings()}
    upstream: defaultdict[str, list[str]] = defaultdict(list)
    for task_id in sorted(rows):
        for downstream_id in rows[task_id].downstream_task_ids if rows[task_id].is_active else ():
            upstream[downstream_id].append(task_id)
    sorted_task_ids = sort_topologically({task_id: upstream[task_id] for task_id in rows})
    return [Task(**rows[task_id], upstream_task_ids=upstream[task_id]) for task_id in sorted_task_ids]
