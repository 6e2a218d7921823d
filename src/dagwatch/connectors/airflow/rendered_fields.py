"""Extracts the SQL and cross-DAG dependencies of a successful try from its rendered template fields."""

import ast
from collections.abc import Callable
from contextlib import suppress

from dagwatch.connectors.airflow.client import Row
from dagwatch.domain.facts import CrossDagDependency, Query, TaskLineage, Try

_OPERATOR_CONN_TYPES = ("postgres", "mysql", "mssql", "snowflake", "bigquery", "sqlite", "oracle", "trino", "redshift")


def extract_task_lineage(instance: Row, try_fact: Try, get_connection: Callable[[str], Row]) -> TaskLineage | None:
    fields = instance.get("rendered_fields")
    if not fields or not isinstance(fields, dict):
        return None
    operator = instance.get("operator") or ""
    dependencies, queries = _extract_dependencies(fields, operator), _extract_queries(fields, operator, get_connection)
    if not dependencies and not queries:
        return None
    return TaskLineage(
        observed_at=try_fact.ended_at or try_fact.observed_at,
        dag_id=try_fact.dag_id,
        run_id=try_fact.run_id,
        task_id=try_fact.task_id,
        map_index=try_fact.map_index,
        try_number=try_fact.try_number,
        links=dependencies,
        queries=queries,
    )


def _parse_strings(value: object) -> list[str]:
    if isinstance(value, str) and value.startswith(("['", '["', "('")):
        # Some versions store a list as its Python repr.
        with suppress(ValueError, SyntaxError, MemoryError, RecursionError):
            value = ast.literal_eval(value)
    values = value if isinstance(value, list | tuple) else [value]
    # An escape in a repr can produce a lone surrogate, which cannot be stored.
    texts = (text.encode(errors="replace").decode() for text in values if isinstance(text, str))
    # Airflow truncates long values, and a truncated statement would give the wrong tables.
    return [text for text in texts if text and not text.startswith("Truncated. You can")]


def _extract_dependencies(fields: Row, operator: str) -> list[CrossDagDependency]:
    dependencies = [CrossDagDependency("trigger", dag_id) for dag_id in _parse_strings(fields.get("trigger_dag_id"))]
    task_ids = _parse_strings(fields.get("external_task_ids") or fields.get("external_task_id"))
    for dag_id in _parse_strings(fields.get("external_dag_id")):
        for task_id in task_ids or [""]:
            dependencies.append(
                CrossDagDependency("marker" if "Marker" in operator else "sensor", dag_id, task_id or None)
            )
    return dependencies


def _extract_queries(fields: Row, operator: str, get_connection: Callable[[str], Row]) -> list[Query]:
    sql = fields.get("sql")
    with suppress(KeyError, TypeError):
        sql = sql or fields["configuration"]["query"]["query"]
    statements = _parse_strings(sql)
    if not statements:
        return []
    conn_id = next(iter(_parse_strings(fields.get("conn_id"))), None)
    connection = get_connection(conn_id) if conn_id else {}
    operator_conn_type = next((name for name in _OPERATOR_CONN_TYPES if name in operator.lower()), None)
    conn_type = connection.get("conn_type") or operator_conn_type
    # For these types, "schema" is the database name. Other types keep their location in fields that are not read.
    location = connection if conn_type in ("postgres", "mysql", "mssql", "redshift", "sqlite") else {}
    return [
        Query(
            sql=statement,
            conn_type=conn_type,
            conn_id=conn_id,
            host=location.get("host") or None,
            port=location.get("port"),
            database=location.get("schema") or None,
        )
        for statement in statements
    ]
