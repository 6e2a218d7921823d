"""Response models and database queries for the warehouse and task query endpoints."""

from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.auth.changes import compute_version
from dagwatch.db.pagination import Page, paginate_query
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.query_history import task_queries, unmatched_tags
from dagwatch.db.tables.sources import sources
from dagwatch.domain.dataset_names import canonicalize_namespace
from dagwatch.domain.warehouses import WarehouseSettings
from dagwatch.query_history.warehouses import QueryCounts, Warehouse

MAX_TASK_QUERIES = 400


class WarehouseView(BaseModel):
    name: str
    settings: WarehouseSettings
    namespace: str
    has_secret: bool
    # Null if the warehouse is not polled.
    interval_s: int | None
    read_at: datetime | None
    error: str | None
    counts: QueryCounts
    version: str


class UnmatchedTag(BaseModel):
    tag: str
    # The tasks that match the tag: none, or several if it is ambiguous.
    candidates: list[str]
    last_seen_at: datetime


class UnparsedQuery(BaseModel):
    source: str
    dag_id: str
    task_id: str
    digest: str
    sql: str
    error: str
    last_seen_at: datetime


class QueryTable(BaseModel):
    namespace: str
    name: str


class TaskQuery(BaseModel):
    digest: str
    sql: str
    reads: list[QueryTable]
    writes: list[QueryTable]
    error: str | None
    origins: list[str]
    run_id: str | None
    last_seen_at: datetime


def describe_warehouse(warehouse: Warehouse) -> WarehouseView:
    settings = warehouse.settings
    return WarehouseView(
        **vars(warehouse),
        namespace=canonicalize_namespace(settings.dataset_namespace),
        interval_s=settings.interval_s if settings.is_polled else None,
        version=compute_version(warehouse.values),
    )


def list_unmatched_tags(
    conn: sa.Connection, warehouse: Warehouse, cursor: str | None, limit: int
) -> Page[UnmatchedTag]:
    query = sa.select(unmatched_tags).where(unmatched_tags.c.warehouse_id == warehouse.id)
    return paginate_query(conn, query, [unmatched_tags.c.tag], cursor, limit, UnmatchedTag.model_validate)


def list_unparsed_queries(
    conn: sa.Connection, warehouse: Warehouse, cursor: str | None, limit: int
) -> Page[UnparsedQuery]:
    query = sa.select(task_queries, dags.c.dag_id, sources.c.name.label("source")).join_from(task_queries, dags)
    query = query.join(sources).where(task_queries.c.warehouse_id == warehouse.id, task_queries.c.error > "")
    order = [task_queries.c.dag_pk, task_queries.c.task_id, task_queries.c.digest]
    return paginate_query(conn, query, order, cursor, limit, UnparsedQuery.model_validate)


def list_task_queries(conn: sa.Connection, dag_pk: int, task_id: str) -> list[TaskQuery]:
    """Returns the queries of the latest try first, in execution order."""
    query = sa.select(task_queries).where(task_queries.c.dag_pk == dag_pk, task_queries.c.task_id == task_id)
    query = query.order_by(task_queries.c.last_seen_at.desc(), task_queries.c.position).limit(MAX_TASK_QUERIES)
    queries_by_digest: dict[str, TaskQuery] = {}
    for row in conn.execute(query).mappings():
        task_query = queries_by_digest.setdefault(row["digest"], TaskQuery.model_validate({**row, "origins": []}))
        task_query.origins = sorted([*task_query.origins, row["origin"]])
    return list(queries_by_digest.values())
