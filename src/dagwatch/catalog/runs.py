"""Queries for runs and their tries."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

import sqlalchemy as sa
from pydantic import BaseModel, Field

from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.dags import get_dag_row
from dagwatch.catalog.sources import Source
from dagwatch.catalog.try_merging import TRY_KEY_COLUMNS
from dagwatch.db.bulk import Row
from dagwatch.db.pagination import Page, paginate_query
from dagwatch.db.tables.catalog import dags, runs, tries, try_details
from dagwatch.db.tables.diagnoses import try_diagnoses
from dagwatch.domain.diagnosis import Category
from dagwatch.domain.errors import NotFoundError
from dagwatch.domain.states import ENDED_TRY_STATES, compute_duration_ms


class Run(BaseModel):
    source: str
    dag_id: str
    run_id: str
    run_type: str | None
    state: str | None
    logical_date: datetime | None
    run_after: datetime | None
    queued_at: datetime | None
    started_at: datetime | None
    ended_at: datetime | None
    duration_ms: int | None
    conf: dict[str, Any] | None
    # False while some of its task instances could not be read.
    is_complete: bool
    # False once the run has been deleted in Airflow.
    is_active: bool
    airflow_url: str | None


class TaskTry(BaseModel):
    task_id: str
    map_index: int
    try_number: int
    is_latest: bool
    state: str | None
    queued_at: datetime | None
    started_at: datetime | None
    ended_at: datetime | None
    duration_ms: int | None
    pool: str | None
    # As Airflow reported it, which can be a wrapper such as "Bash command failed".
    error: str | None
    # The diagnosis and the worker of a failed try, where they are known.
    cause: str | None
    category: Category | None
    hostname: str | None
    # Whether its execution_timeout ended it.
    is_timeout: bool
    peak_memory_bytes: int | None
    # The log in Airflow's UI if its URL is known, otherwise this try's page in Dagwatch.
    log_url: str
    airflow_url: str | None


class TryFilter(BaseModel):
    task_id: str | None = None
    map_index: int | None = Field(None, ge=-1, lt=2**31)
    state: str | None = None
    latest_only: bool = False


FAILED_TRY_STATES = ("failed", "up_for_retry")
RUNS_WITH_DAG = sa.select(runs, dags.c.dag_id).join_from(runs, dags)


def get_run_row(conn: sa.Connection, scope: AccessScope, source: Source, dag_id: str, run_id: str) -> sa.RowMapping:
    query = RUNS_WITH_DAG.where(runs.c.dag_pk == get_dag_row(conn, scope, source, dag_id).id, runs.c.run_id == run_id)
    row = conn.execute(query).mappings().first()
    if row is None:
        raise NotFoundError(f"DAG {dag_id!r} has no run {run_id!r}.")
    return row


def describe_run(source: Source, row: sa.RowMapping) -> Run:
    return Run(
        **row,
        source=source.name,
        duration_ms=compute_duration_ms(row.started_at, row.ended_at),
        airflow_url=source.get_airflow_url(row.dag_id, row.run_id),
    )


def paginate_run_rows(
    conn: sa.Connection,
    scope: AccessScope,
    source: Source,
    dag_id: str | None,
    cursor: str | None,
    limit: int,
    *,
    state: str | None = None,
    with_deleted: bool = False,
) -> Page[Any]:
    """Returns a page of run rows, newest first."""
    query = RUNS_WITH_DAG.where(
        runs.c.source_id == source.id
        if dag_id is None
        else runs.c.dag_pk == get_dag_row(conn, scope, source, dag_id).id,
        scope.includes_dag(runs.c.dag_pk) if dag_id is None else sa.true(),
        runs.c.state == state if state else sa.true(),
        sa.true() if with_deleted else runs.c.is_active,
    )
    return paginate_query(conn, query, [runs.c.sort_at, runs.c.id], cursor, limit, lambda row: row, descending=True)


def list_tries(
    conn: sa.Connection,
    source: Source,
    run: sa.RowMapping,
    filters: TryFilter,
    cursor: str | None,
    limit: int,
    public_url: str,
) -> Page[TaskTry]:
    tries_with_details = tries.outerjoin(
        try_details, sa.and_(*(tries.c[name] == try_details.c[name] for name in TRY_KEY_COLUMNS))
    ).outerjoin(try_diagnoses)
    detail_columns = try_details.c["error", "peak_memory_bytes", "hostname"]
    query = sa.select(tries, *detail_columns, try_diagnoses.c.diagnosis).select_from(tries_with_details)
    filter_values = filters.model_dump(exclude_none=True, exclude={"latest_only"}) | {"run_pk": run.id}
    query = query.where(*(tries.c[name] == value for name, value in filter_values.items()))
    if filters.latest_only:
        query = query.where(tries.c.is_latest)

    def describe_try(row: sa.RowMapping) -> TaskTry:
        key = {name: row[name] for name in TRY_KEY_COLUMNS[1:]}
        airflow_url = source.get_airflow_url(run.dag_id, run.run_id, **key)
        page_parameters = {"source": source.name, "dag_id": run.dag_id, "run_id": run.run_id} | key
        state = get_effective_state(row)
        diagnosis = (state in FAILED_TRY_STATES and row.diagnosis) or {}
        return TaskTry(
            **{**row, "state": state},
            cause=diagnosis.get("cause"),
            category=diagnosis["category"] if diagnosis.get("cause") else None,
            duration_ms=compute_duration_ms(row.started_at, row.ended_at),
            is_timeout="AirflowTaskTimeout" in (row.error or "").partition(":")[0],
            log_url=airflow_url or f"{public_url}/task?{urlencode(page_parameters)}",
            airflow_url=airflow_url,
        )

    return paginate_query(conn, query, [tries.c[name] for name in TRY_KEY_COLUMNS[1:]], cursor, limit, describe_try)


def get_effective_state(row: sa.RowMapping) -> str | None:
    """As in Airflow's try history, a try that was superseded before it reached a final state counts as failed."""
    state: str | None = row.state
    return state if row.is_latest or (state in ENDED_TRY_STATES and state != "up_for_retry") else "failed"


def list_complete_runs(conn: sa.Connection, source_id: int, dag_id: str, limit: int) -> Sequence[Row]:
    # `conf` is set only by a sender that read the run from Airflow's database.
    is_complete = sa.and_(runs.c.is_active, runs.c.is_complete, runs.c.conf.is_not(None))
    query = sa.select(runs.c.run_id, runs.c.state, runs.c.ended_at).join_from(runs, dags)
    query = query.where(dags.c.source_id == source_id, dags.c.dag_id == dag_id, is_complete)
    return conn.execute(query.order_by(runs.c.sort_at.desc()).limit(limit)).all()
