"""Attributes SQL to the task that ran it, as lineage facts and task_queries rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple

import sqlalchemy as sa

from dagwatch.db.statements import build_insert
from dagwatch.db.tables.lineage import nodes
from dagwatch.db.tables.query_history import task_queries
from dagwatch.domain.dataset_names import canonicalize_dataset
from dagwatch.domain.facts import DatasetName
from dagwatch.domain.lineage_facts import Column, ColumnLineage, Dataset, ObservedLineage, Origin, TaskName
from dagwatch.domain.sql.session_analysis import FullName, SessionLineage, Statement, analyze_statements
from dagwatch.lineage.datasets import load_column_names
from dagwatch.lineage.node_keys import get_node_id

MAX_STORED_SQL_CHARS = 20_000
MAX_QUERIES_PER_TRY = 200

_SYSTEM_SCHEMAS = {"information_schema", "pg_catalog", "sys", "performance_schema"}
_SYSTEM_TABLE_PREFIXES = {
    "postgres": ("pg_",),
    "redshift": ("pg_", "stl_", "stv_", "svl_", "svv_"),
    "sqlite": ("sqlite_",),
}
_PLACEHOLDER = re.compile(r"-?'?\?'?(?:::\w+)?|\$\d+")


class CatalogTask(NamedTuple):
    source_id: int
    dag_pk: int
    dag_id: str
    task_id: str


class Script(NamedTuple):
    namespace: str
    dialect: str
    statements: tuple[Statement, ...]


@dataclass(frozen=True)
class ScriptLineage:
    """The lineage of a script, with tables converted to dataset names."""

    reads: list[DatasetName]
    writes: list[DatasetName]
    modifies: list[DatasetName]
    columns: list[ColumnLineage]
    new_schemas: dict[DatasetName, list[str]]
    sql: str
    # Rows of task_queries, without the columns that identify the task and its execution.
    queries: list[dict[str, Any]]
    unparsed_statements: set[Statement]


class TaskExecution(NamedTuple):
    task: CatalogTask
    run_id: str | None
    executed_at: datetime
    lineage: ScriptLineage


class SqlAnalyzer:
    """Analyzes each distinct script once. It only reads the database, so parsing does not block writers."""

    def __init__(self) -> None:
        self._lineage_cache: dict[Script, ScriptLineage] = {}
        self._column_cache: dict[DatasetName, list[str] | None] = {}

    def analyze_script(self, conn: sa.Connection, script: Script) -> ScriptLineage:
        if script not in self._lineage_cache:
            if len(self._lineage_cache) >= 5000:
                self._lineage_cache.clear()
                self._column_cache.clear()
            lineage = analyze_statements(
                script.statements,
                script.dialect,
                lambda full_name: self._load_columns(conn, _build_dataset_name(script, full_name)),
            )
            self._lineage_cache[script] = self._build_script_lineage(conn, script, lineage)
        return self._lineage_cache[script]

    def _load_columns(self, conn: sa.Connection, dataset: DatasetName) -> list[str] | None:
        if dataset not in self._column_cache:
            exists = conn.scalar(sa.select(nodes.c.id).where(nodes.c.id == get_node_id(dataset))) is not None
            self._column_cache[dataset] = load_column_names(conn, [dataset]).get(dataset, []) if exists else None
        return self._column_cache[dataset]

    def _build_script_lineage(self, conn: sa.Connection, script: Script, lineage: SessionLineage) -> ScriptLineage:
        datasets = {
            full_name: _build_dataset_name(script, full_name)
            for full_name in (*lineage.reads, *lineage.writes)
            if not _is_system_table(script, full_name)
        }
        new_schemas = {}
        for full_name, columns in lineage.schemas.items():
            # A schema from another origin has types and descriptions, so it is kept while the column names match.
            stored_columns = [
                column.lower() for column in self._load_columns(conn, _build_dataset_name(script, full_name)) or ()
            ]
            if full_name in datasets and all(columns) and stored_columns != columns:
                self._column_cache[datasets[full_name]] = new_schemas[datasets[full_name]] = columns
        queries: list[dict[str, Any]] = [
            {
                "digest": _compute_digest(statement.normalized_sql),
                "sql": statement.normalized_sql[:MAX_STORED_SQL_CHARS],
                "position": position,
                "reads": [datasets[full_name] for full_name in statement_lineage.reads if full_name in datasets],
                "writes": [datasets[full_name] for full_name in statement_lineage.writes if full_name in datasets],
                "error": next(iter(statement_lineage.errors), None),
            }
            for position, (statement, statement_lineage) in enumerate(lineage.statements.items())
            if not statement_lineage.reads
            or statement_lineage.writes
            or not all(_is_system_table(script, full_name) for full_name in statement_lineage.reads)
        ][:MAX_QUERIES_PER_TRY]
        writes = [full_name for full_name in lineage.writes if full_name in datasets]
        return ScriptLineage(
            reads=[datasets[full_name] for full_name in lineage.reads if full_name in datasets],
            writes=[datasets[full_name] for full_name in writes if full_name not in lineage.writes_without_data],
            modifies=[datasets[full_name] for full_name in writes if full_name in lineage.writes_without_data],
            columns=[
                ColumnLineage(datasets[target], column, datasets[source], source_column)
                for source, source_column, target, column in sorted(lineage.columns)
                if source in datasets and target in datasets
            ],
            new_schemas=new_schemas,
            sql=";\n".join(query["sql"] for query in queries)[:MAX_STORED_SQL_CHARS],
            queries=queries,
            unparsed_statements={
                statement for statement, statement_lineage in lineage.statements.items() if statement_lineage.errors
            },
        )


def build_lineage_facts(execution: TaskExecution, origin: Origin) -> list[ObservedLineage | Dataset]:
    task, run_id, executed_at, lineage = execution
    observed_lineage = ObservedLineage(
        observed_at=executed_at,
        by=TaskName(task.dag_id, task.task_id),
        origin=origin,
        # Without a run_id, the date is the run key, so that many queries do not deactivate edges early.
        run=run_id or executed_at.date().isoformat(),
        reads=[*lineage.reads],
        writes=[*lineage.writes],
        modifies=lineage.modifies,
        columns=lineage.columns,
        sql=lineage.sql,
        # SQL that names no table, such as CALL, is no evidence that an earlier edge has ended.
        succeeded=bool(lineage.reads or lineage.writes or lineage.modifies),
    )
    datasets = [
        Dataset(observed_at=executed_at, dataset=dataset, columns=[Column(name) for name in columns])
        for dataset, columns in lineage.new_schemas.items()
    ]
    return [observed_lineage, *datasets]


def store_task_queries(
    conn: sa.Connection, executions: Sequence[TaskExecution], origin: Origin, now: datetime, warehouse_id: int | None
) -> None:
    """`executions` must be in ascending order of `executed_at`."""
    rows = {}
    for task, run_id, executed_at, lineage in executions:
        values = {"dag_pk": task.dag_pk, "task_id": task.task_id, "origin": origin, "warehouse_id": warehouse_id}
        values |= {"run_id": run_id, "last_seen_at": executed_at, "stored_at": now}
        rows.update({(task, query["digest"]): query | values for query in lineage.queries})
    if rows:
        statement = build_insert(conn, task_queries)
        key_columns = task_queries.primary_key.columns.keys()
        conn.execute(
            statement.on_conflict_do_update(
                index_elements=key_columns,
                set_={column.name: column for column in statement.excluded if column.name not in key_columns},
                where=task_queries.c.last_seen_at <= statement.excluded.last_seen_at,
            ),
            list(rows.values()),
        )


def _build_dataset_name(script: Script, full_name: FullName) -> DatasetName:
    """The parts are already case-normalized, and quoting preserves that. Other dialects use the namespace's rule."""
    preserves_case = script.dialect in ("postgres", "snowflake", "oracle")
    unquoted_pattern = r"[a-z0-9_$]+" if script.dialect == "postgres" else r"[A-Z0-9_$]+"
    parts = (f'"{part}"' if preserves_case and not re.fullmatch(unquoted_pattern, part) else part for part in full_name)
    return canonicalize_dataset(script.namespace, ".".join(parts))


def _is_system_table(script: Script, full_name: FullName) -> bool:
    in_system_schema = any(part.lower() in _SYSTEM_SCHEMAS for part in full_name[-2:-1])
    return in_system_schema or full_name[-1].startswith(_SYSTEM_TABLE_PREFIXES.get(script.dialect, ()))


def _compute_digest(normalized_sql: str) -> str:
    """Returns the same digest for a statement with parameter placeholders and with the parameter values inlined."""
    return blake2b(
        "".join(_PLACEHOLDER.sub("?", normalized_sql).split()).encode(errors="replace"), digest_size=12
    ).hexdigest()
