"""Summary statistics over all sources."""

from datetime import datetime, timedelta
from functools import lru_cache

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.dags import DAG_STATE_CONDITIONS
from dagwatch.catalog.runs import RUNS_WITH_DAG, Run, describe_run
from dagwatch.catalog.sources import list_sources
from dagwatch.db.bulk import Query
from dagwatch.db.statements import expand_json_array
from dagwatch.db.tables.catalog import dags, import_errors, runs
from dagwatch.domain.states import is_simulated

HOUR = timedelta(hours=1)
HOUR_COUNT = 24
MAX_RUNNING_RUNS = 50
_COUNT_RUNS_BY_STATE = (
    sa.select(runs.c.state, sa.func.count(), sa.func.count().filter(is_simulated(runs.c.run_type)))
    .where(runs.c.sort_at >= sa.bindparam("start"), runs.c.sort_at < sa.bindparam("end"))
    .group_by(runs.c.state)
)


class HourlyRunCounts(BaseModel):
    """The number of runs that were due in one hour, by state."""

    starts_at: datetime
    states: dict[str, int]


class DagImportError(BaseModel):
    source: str
    fileloc: str
    error: str


class Overview(BaseModel):
    dags: int
    paused: int
    failing: int
    running: int
    runs_24h: int
    failed_24h: int
    simulated_24h: int
    hours: list[HourlyRunCounts]
    # The longest-running first.
    running_runs: list[Run]
    import_errors: list[DagImportError]


def load_overview(conn: sa.Connection, scope: AccessScope, now: datetime) -> Overview:
    sources = {source.id: source for source in list_sources(conn)}
    is_visible = runs.c.source_id.in_(sources) & runs.c.is_active & scope.includes_dag(runs.c.dag_pk)
    is_running = (runs.c.state == "running") & is_visible
    running_rows = conn.execute(RUNS_WITH_DAG.where(is_running).order_by(runs.c.started_at).limit(MAX_RUNNING_RUNS))
    running_runs = [describe_run(sources[run.source_id], run) for run in running_rows.mappings()]
    hour_starts = [now.replace(minute=0, second=0, microsecond=0) - hours_ago * HOUR for hours_ago in range(HOUR_COUNT)]
    count_query = _COUNT_RUNS_BY_STATE.where(is_visible)
    counts_by_hour = {
        start: conn.execute(count_query, {"start": start, "end": start + HOUR}).all() for start in hour_starts
    }
    hours = [
        HourlyRunCounts(starts_at=starts_at, states={state: run_count for state, run_count, _ in rows if state})
        for starts_at, rows in counts_by_hour.items()
    ]

    def count_rows(condition: sa.ColumnElement[bool]) -> int:
        return conn.execute(sa.select(sa.func.count()).where(condition)).scalar_one()

    is_in_scope = scope.includes_dag(dags.c.id)
    return Overview(
        dags=count_rows(is_in_scope & dags.c.is_active),
        paused=count_rows(is_in_scope & DAG_STATE_CONDITIONS["paused"]),
        failing=count_rows(is_in_scope & DAG_STATE_CONDITIONS["failed"]),
        running=count_rows(is_running),
        runs_24h=sum(sum(hour.states.values()) for hour in hours),
        failed_24h=sum(hour.states.get("failed", 0) for hour in hours),
        simulated_24h=sum(simulated_count for rows in counts_by_hour.values() for *_, simulated_count in rows),
        hours=hours[::-1],
        running_runs=running_runs,
        import_errors=list_import_errors(conn, scope),
    )


def list_import_errors(conn: sa.Connection, scope: AccessScope) -> list[DagImportError]:
    errors_by_source = {row.source_id: row.files for row in conn.execute(sa.select(import_errors))}
    return [
        DagImportError(source=source.name, **file)
        for source in list_sources(conn)
        for file in _select_visible_files(conn, scope, source.id, errors_by_source.get(source.id, []))
    ]


def _select_visible_files(
    conn: sa.Connection, scope: AccessScope, source_id: int, files: list[dict[str, str]]
) -> list[dict[str, str]]:
    if not (files and scope.is_restricted):
        return files
    parameters = {"paths": [file["fileloc"] for file in files], "source_id": source_id}
    visible_paths = set(conn.scalars(_build_visible_paths_query(conn.dialect.name, scope), parameters))
    return [file for file in files if file["fileloc"] in visible_paths]


@lru_cache(maxsize=256)
def _build_visible_paths_query(dialect: str, scope: AccessScope) -> Query:
    path = expand_json_array(dialect, sa.bindparam("paths", type_=sa.JSON)).c.value
    source_id = sa.bindparam("source_id", type_=dags.c.source_id.type)
    return sa.select(path).where(scope.includes_file(source_id, path))
