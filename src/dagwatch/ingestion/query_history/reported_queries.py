"""Parses the SQL that Airflow reported, from the pending_queries table."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

import msgspec
import sqlalchemy as sa

from dagwatch.db.engine import Database
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.query_history import pending_queries
from dagwatch.domain.facts import Query, TaskLineage
from dagwatch.domain.sql.dialects import GENERIC, resolve_dialect
from dagwatch.domain.sql.session_analysis import Statement
from dagwatch.ingestion.query_history.executions import prepare_executions, store_executions
from dagwatch.query_history.attribution import CatalogTask, Script, SqlAnalyzer, TaskExecution

BATCH_SIZE = 500

_DECODER = msgspec.msgpack.Decoder(TaskLineage)


def parse_pending_queries(db: Database, keys: list[str], now: datetime) -> dict[str, datetime]:
    next_run_times = {}
    for key in keys:
        source_id = int(key)
        with db.read() as conn:
            pending_query = sa.select(pending_queries).where(pending_queries.c.source_id == source_id)
            rows = conn.execute(pending_query.order_by(pending_queries.c.id).limit(BATCH_SIZE)).all()
            executions = _analyze_queries(conn, source_id, [_DECODER.decode(row.activity) for row in rows])
            prepared = prepare_executions(conn, executions, "sql")
        with db.write() as conn:
            store_executions(conn, prepared, now)
            conn.execute(pending_queries.delete().where(pending_queries.c.id.in_([row.id for row in rows])))
        if len(rows) == BATCH_SIZE:
            next_run_times[key] = now
    return next_run_times


def _analyze_queries(conn: sa.Connection, source_id: int, activities: list[TaskLineage]) -> list[TaskExecution]:
    dags_query = sa.select(dags.c.dag_id, dags.c.id).where(
        dags.c.source_id == source_id, dags.c.dag_id.in_({activity.dag_id for activity in activities})
    )
    dag_pks, analyzer, executions = dict(conn.execute(dags_query).all()), SqlAnalyzer(), []
    for activity in activities:
        if dag_pk := dag_pks.get(activity.dag_id):
            task = CatalogTask(source_id, dag_pk, activity.dag_id, activity.task_id)
            for script in _group_into_scripts(activity):
                lineage = analyzer.analyze_script(conn, script)
                executions.append(TaskExecution(task, activity.run_id, activity.observed_at, lineage))
    return executions


def _group_into_scripts(activity: TaskLineage) -> Iterator[Script]:
    statements_by_connection: defaultdict[tuple[str, str], list[Statement]] = defaultdict(list)
    for query in activity.queries:
        dialect = resolve_dialect(query.conn_type)
        statements_by_connection[_build_namespace(query, dialect, activity.dag_id), dialect].append(
            Statement(query.sql, query.database, query.schema)
        )
    for (namespace, dialect), statements in statements_by_connection.items():
        yield Script(namespace, dialect, tuple(statements))


def _build_namespace(query: Query, dialect: str, dag_id: str) -> str:
    scheme = {"tsql": "mssql", GENERIC: query.conn_type or "sql"}.get(dialect, dialect).replace("_", "-")
    if scheme == "bigquery":
        return scheme
    if not query.host:
        # Without a host, table names are scoped to the conn_id, or else to the DAG. An alias can merge them.
        return f"{scheme}://" + (f"{query.conn_id}.airflow-connection" if query.conn_id else f"{dag_id}.airflow-dag")
    if scheme in ("sqlite", "duckdb"):
        return f"{scheme}:///{query.host.lstrip('/')}"
    return f"{scheme}://{query.host}" + (f":{query.port}" if query.port else "")
