"""Computes the net table and column lineage of the statements of one session."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from time import thread_time
from typing import NamedTuple

from dagwatch.domain.sql.columns import ColumnTracer
from dagwatch.domain.sql.commands import normalize_connection_name, parse_search_path
from dagwatch.domain.sql.dialects import resolve_dialect
from dagwatch.domain.sql.operations import (
    ColumnMapping,
    Drop,
    Read,
    Rename,
    SqlOperation,
    Swap,
    TableName,
    Transaction,
    Unparsed,
    Use,
    Write,
)
from dagwatch.domain.sql.parse import MAX_CPU_S, parse_script
from dagwatch.domain.sql.redaction import remove_literals

FullName = tuple[str, ...]
# Returns an existing table's columns in order (empty if unknown), or None if the table is not known to exist.
ColumnLookup = Callable[[FullName], Sequence[str] | None]

_DEFAULT_SCHEMAS = {"postgres": "public", "redshift": "public", "snowflake": "PUBLIC", "tsql": "dbo", "duckdb": "main"}
# In these dialects, a database is the equivalent of a schema.
_SINGLE_LEVEL_DIALECTS = {"clickhouse", "doris", "hive", "mysql", "singlestore", "sqlite", "starrocks", "teradata"}
_TEMPORARY_SCHEMAS = {
    "spark": "global_temp",
    "databricks": "global_temp",
    "postgres": "pg_temp",
    "bigquery": "_SESSION",
    "sqlite": "temp",
    "duckdb": "temp",
}
_METADATA_STATEMENT = re.compile(r"\s*(?:ALTER|COMMENT|CREATE|DROP|GRANT|REVOKE)\b(?!.*\bREFRESH\b)", re.I | re.S)


class Statement(NamedTuple):
    """Normalized SQL, and the defaults of the connection that ran it."""

    normalized_sql: str
    database: str | None = None
    # One schema, or a search path.
    schema: str | None = None
    # Distinguishes the connections of one task, which share no temporary tables or settings.
    connection_index: int = 0
    # The tables that the warehouse recorded. They supplement those parsed from the SQL.
    reads: tuple[FullName, ...] = ()
    writes: tuple[FullName, ...] = ()


class StatementLineage(NamedTuple):
    reads: list[FullName]
    writes: list[FullName]
    errors: list[str]


@dataclass(frozen=True)
class SessionLineage:
    # Maps each table's qualified name to the text of its first reference in the SQL.
    reads: dict[FullName, str]
    writes: dict[FullName, str]
    # The tables in `writes` that received no data: they were only emptied, deleted from, or created without rows.
    writes_without_data: set[FullName]
    # (from table, from column, to table, to column)
    columns: set[tuple[FullName, str, FullName, str]]
    # The columns of created tables, for tables whose columns are all known.
    schemas: dict[FullName, list[str]]
    # Only the statements that accessed a table or could not be parsed.
    statements: dict[Statement, StatementLineage]

    @property
    def errors(self) -> list[str]:
        return [error for statement_lineage in self.statements.values() for error in statement_lineage.errors]


def analyze_sql(
    sql: str, dialect: str | None, database: str | None = None, schema: str | None = None
) -> SessionLineage:
    """
    >>> sql = "CREATE TEMP TABLE t AS SELECT a FROM s; INSERT INTO x (b) SELECT a FROM t"
    >>> analyze_sql(sql, "postgres").columns
    {(('public', 's'), 'a', ('public', 'x'), 'b')}
    """
    return analyze_statements([Statement(remove_literals(sql, dialect), database, schema)], resolve_dialect(dialect))


def analyze_statements(
    statements: Iterable[Statement], dialect: str, lookup_columns: ColumnLookup = lambda name: None
) -> SessionLineage:
    operations = _discard_rolled_back(statements, dialect)
    session = _Session(dialect, lookup_columns)
    for statement, operation in operations:
        session.apply_operation(statement, operation)
    return session.build_lineage()


def _discard_rolled_back(statements: Iterable[Statement], dialect: str) -> list[tuple[Statement, SqlOperation]]:
    operations: list[tuple[Statement, SqlOperation]] = []
    savepoint_indexes: dict[str, int] = {}
    for statement in statements:
        # Drivers begin transactions implicitly, so a ROLLBACK without a BEGIN undoes the script that contains it.
        start_index = len(operations)
        for operation in _get_operations(statement, dialect):
            match operation:
                case Transaction("begin" | "savepoint", savepoint):
                    savepoint_indexes[savepoint] = len(operations)
                    continue
                case Transaction("rollback", savepoint):
                    del operations[savepoint_indexes.get(savepoint, start_index) :]
                    if savepoint:
                        continue
            operations.append((statement, operation))
            if isinstance(operation, Transaction):
                savepoint_indexes, start_index = {}, len(operations)
    return operations


def _get_operations(statement: Statement, dialect: str) -> Sequence[SqlOperation]:
    operations = parse_script(statement.normalized_sql, dialect)
    if not (statement.reads or statement.writes):
        return operations
    reads, writes = (
        [TableName(full_name, ".".join(full_name)) for full_name in names]
        for names in (statement.reads, statement.writes)
    )
    # A warehouse also records the target of a statement such as ALTER TABLE ADD COLUMN, which has no operations.
    if not operations and _METADATA_STATEMENT.match(statement.normalized_sql):
        return operations
    if not operations or any(isinstance(operation, Unparsed) for operation in operations):
        return [Read(tuple(reads)), *(Write(target, tuple(reads)) for target in writes)]
    # A BigQuery job can write the result of a plain SELECT to a destination table.
    if len(operations) == 1 and isinstance(operations[0], Read):
        return [*operations, *(Write(target, operations[0].tables) for target in writes)]
    return operations


@dataclass(eq=False)
class _Table:
    name: FullName
    original_text: str
    # Whether the table existed before the session.
    is_preexisting: bool
    columns: list[str]
    # True if the table is temporary, or was dropped or renamed.
    is_intermediate: bool = False
    is_written: bool = False
    has_new_data: bool = False
    source_tables: dict[_Table, None] = field(default_factory=dict)
    column_sources: dict[str, set[tuple[_Table, str]]] = field(default_factory=dict)
    # Tables from which all columns were copied, with unknown column names.
    wildcard_sources: set[_Table] = field(default_factory=set)


@dataclass
class _Connection:
    database: str | None
    initial_schemas: tuple[str, ...]
    schemas: tuple[str, ...] = ()
    # Set by SET LOCAL, and cleared when the transaction ends.
    local_schemas: tuple[str, ...] = ()
    temporary_tables: dict[FullName, _Table] = field(default_factory=dict)


class _Session:
    def __init__(self, dialect: str, lookup_columns: ColumnLookup) -> None:
        self.dialect = dialect
        self.lookup_columns = lookup_columns
        # After this CPU time, table lineage is still computed but column lineage is not.
        self.deadline = thread_time() + MAX_CPU_S
        self.default_schemas = (_DEFAULT_SCHEMAS[dialect],) if dialect in _DEFAULT_SCHEMAS else ()
        self.connections: dict[tuple[int, str | None, str | None], _Connection] = {}
        self.connection = _Connection(None, ())
        self.reported_tables: set[FullName] = set()
        self.current_tables: dict[FullName, _Table] = {}
        self.tables: list[_Table] = []
        self.original_texts: dict[FullName, str] = {}
        self.read_tables: dict[_Table, None] = {}
        self.statement_results: dict[Statement, tuple[list[_Table], list[_Table], list[str]]] = {}

    def apply_operation(self, statement: Statement, operation: SqlOperation) -> None:
        key = (statement.connection_index, statement.database, statement.schema)
        if key not in self.connections:
            self.connections[key] = self._create_connection(statement.database, statement.schema)
        connection = self.connection = self.connections[key]
        self.reported_tables = {*statement.reads, *statement.writes}
        reads, writes, errors = self.statement_results.setdefault(statement, ([], [], []))
        match operation:
            case Read(tables):
                reads += (read_tables := [self._resolve_table(name) for name in tables])
                self.read_tables.update(dict.fromkeys(read_tables))
            case Write():
                writes.append(self._apply_write(operation))
            case Drop(name):
                self._remove_table(self._resolve_table(name))
            case Rename(old_name, new_name):
                writes.append(self._add_renamed_table(self._remove_table(self._resolve_table(old_name)), new_name))
            case Swap(first_name, second_name):
                first_table, second_table = (
                    self._remove_table(self._resolve_table(first_name)),
                    self._remove_table(self._resolve_table(second_name)),
                )
                writes += [
                    self._add_renamed_table(first_table, second_name),
                    self._add_renamed_table(second_table, first_name),
                ]
            case Use(None, schemas, True):
                connection.local_schemas = schemas or connection.initial_schemas
            case Use(None, schemas):
                connection.schemas, connection.local_schemas = schemas or (), ()
            case Use(database, schemas):
                connection.database, connection.schemas = database, schemas or self.default_schemas
            case Transaction():
                connection.local_schemas = ()
            case Unparsed(reason):
                errors.append(reason)

    def build_lineage(self) -> SessionLineage:
        written_tables = [table for table in self.tables if table.is_written and not table.is_intermediate]
        # A renamed table counts as read only if its rows end up in a persistent table.
        read_tables = _resolve_persistent_tables(
            [*self.read_tables, *(source for table in written_tables for source in table.source_tables)]
        )
        return SessionLineage(
            reads={table.name: table.original_text for table in read_tables},
            writes={table.name: table.original_text for table in written_tables},
            writes_without_data={table.name for table in written_tables}
            - {table.name for table in written_tables if table.has_new_data},
            columns={
                (source.name, source_column, table.name, column)
                for table in written_tables
                for column in _get_written_columns(table)
                for source, source_column in _resolve_persistent_columns(table, column)
                if source.name != table.name
            },
            schemas={
                table.name: table.columns for table in written_tables if table.columns and not table.is_preexisting
            },
            statements={
                statement: StatementLineage(
                    sorted({table.name for table in reads if table.is_preexisting or not table.is_intermediate}),
                    sorted({table.name for table in writes if not table.is_intermediate}),
                    errors,
                )
                for statement, (reads, writes, errors) in self.statement_results.items()
                if reads or writes or errors
            },
        )

    def _create_connection(self, database: str | None, schema: str | None) -> _Connection:
        if self.dialect in _SINGLE_LEVEL_DIALECTS:
            database, schema = None, schema or database
        # PostgreSQL does not case-fold the database name of a connection.
        if database and self.dialect != "postgres":
            database = normalize_connection_name(database, self.dialect)
        return _Connection(database, parse_search_path(schema or "", self.dialect) or self.default_schemas)

    def _get_candidate_names(self, name: TableName) -> list[FullName]:
        *prefix, table = name.parts
        if table.startswith("#") or prefix[-1:] == [_TEMPORARY_SCHEMAS.get(self.dialect)]:
            return [("", table)]
        if self.dialect == "sqlite" and prefix == ["main"]:
            prefix = []
        if (
            not prefix
            and len(matches := [full_name for full_name in self.reported_tables if full_name[-1] == table]) == 1
        ):
            return matches
        connection = self.connection
        database = prefix[:-1] or [connection.database or ""]
        schemas: tuple[str, ...]
        if prefix:
            schemas = (prefix[-1],) if prefix[-1] else self.default_schemas
        else:
            schemas = connection.local_schemas or connection.schemas or connection.initial_schemas
        # Without a schema, "database.table" would be indistinguishable from "schema.table".
        return [(*filter(None, database), schema, table) for schema in schemas] or [(table,)]

    def _get_table_registry(self, full_name: FullName) -> dict[FullName, _Table]:
        """A temporary table's qualified name starts with an empty part."""
        return self.current_tables if full_name[0] else self.connection.temporary_tables

    def _resolve_table(self, name: TableName) -> _Table:
        if len(name.parts) == 1 and (temporary_table := self.connection.temporary_tables.get(("", *name.parts))):
            return temporary_table
        candidates = self._get_candidate_names(name)
        existing_names = (
            full_name
            for full_name in candidates
            if full_name in self.current_tables or self.lookup_columns(full_name) is not None
        )
        full_name = next(existing_names, candidates[0]) if len(candidates) > 1 else candidates[0]
        return self._get_table_registry(full_name).get(full_name) or self._add_table(
            full_name, name, is_preexisting=bool(full_name[0])
        )

    def _add_table(self, full_name: FullName, name: TableName, *, is_preexisting: bool) -> _Table:
        columns = [column.lower() for column in self.lookup_columns(full_name) or ()] if is_preexisting else []
        original_text = self.original_texts.setdefault(full_name, name.original_text)
        table = self._get_table_registry(full_name)[full_name] = _Table(
            full_name, original_text, is_preexisting, columns, is_intermediate=not full_name[0]
        )
        self.tables.append(table)
        return table

    def _remove_table(self, table: _Table) -> _Table:
        self._get_table_registry(table.name).pop(table.name, None)
        table.is_intermediate = True
        return table

    def _add_renamed_table(self, old_table: _Table, name: TableName) -> _Table:
        table = self._add_table(
            self._get_candidate_names(name)[0] if old_table.name[0] else ("", name.parts[-1]),
            name,
            is_preexisting=False,
        )
        table.is_written, table.columns, table.source_tables, table.wildcard_sources = (
            True,
            old_table.columns,
            {old_table: None},
            {old_table},
        )
        table.has_new_data = old_table.is_preexisting or old_table.has_new_data
        return table

    def _apply_write(self, operation: Write) -> _Table:
        existing_table = None if operation.creates_table else self._resolve_table(operation.target)
        sources = [self._resolve_table(name) for name in operation.reads]
        tracer = ColumnTracer(
            lambda name: ((resolved_table := self._resolve_table(name)), resolved_table.columns), self.deadline
        )
        traced_mappings = []
        with suppress(RecursionError, TimeoutError):
            traced_mappings = [(mapping, tracer.trace_query(mapping.query)) for mapping in operation.column_mappings]
        if existing_table is None:
            # In the three excluded dialects, temporary tables belong to an ordinary schema.
            has_separate_namespace = operation.is_temporary and self.dialect not in ("snowflake", "hive", "mysql")
            full_name = (
                ("", operation.target.parts[-1])
                if has_separate_namespace
                else self._get_candidate_names(operation.target)[0]
            )
            table = self._add_table(full_name, operation.target, is_preexisting=False)
            table.is_intermediate |= operation.is_temporary
            table.columns = list(operation.declared_columns)
        else:
            table = existing_table
        table.is_written = True
        if operation.has_new_data is not None:
            table.has_new_data = operation.has_new_data
        table.source_tables.update(dict.fromkeys(sources))
        for mapping, outputs in traced_mappings:
            column_names = _get_target_columns(
                mapping, [name for name, _ in outputs.named_columns], table, bool(outputs.wildcard_tables)
            )
            for column, (_, origins) in zip(column_names, outputs.named_columns, strict=False):
                table.column_sources.setdefault(column, set()).update(origins)
            if mapping.by_name and not mapping.columns and len(outputs.wildcard_tables) == 1:
                table.wildcard_sources.update(filter(None, outputs.wildcard_tables))
            if operation.creates_table and not outputs.wildcard_tables:
                table.columns = column_names
        return table


def _get_target_columns(
    mapping: ColumnMapping, output_names: list[str], table: _Table, has_wildcard: bool
) -> list[str]:
    if mapping.by_name and not mapping.columns:
        return output_names
    # A wildcard with an unknown column count makes positional mapping unreliable.
    if has_wildcard:
        return []
    if mapping.by_name:
        return [*mapping.columns, *output_names[len(mapping.columns) :]]
    return list(mapping.columns) or table.columns


def _resolve_persistent_tables(tables: Iterable[_Table]) -> Iterator[_Table]:
    """Yields `tables`, with each intermediate table replaced recursively by its source tables."""
    pending = list(dict.fromkeys(tables))
    seen = set(pending)
    for table in pending:
        if table.is_preexisting or not table.is_intermediate:
            yield table
        if table.is_intermediate:
            pending += [source for source in table.source_tables if source not in seen]
            seen.update(table.source_tables)


def _get_written_columns(table: _Table) -> set[str]:
    names = set(table.columns) if table.wildcard_sources else set()
    pending = [table]
    for current_table in pending:
        names.update(current_table.column_sources)
        pending += [
            source for source in current_table.wildcard_sources if source.is_intermediate and source not in pending
        ]
    return names - {"", "*"}


def _resolve_persistent_columns(target: _Table, target_column: str) -> Iterator[tuple[_Table, str]]:
    pending = [(target, target_column)]
    seen = set(pending)
    for table, column in pending:
        if table is not target and (table.is_preexisting or not table.is_intermediate):
            yield table, column
        if table is target or table.is_intermediate:
            sources = table.column_sources.get(column, {(source, column) for source in table.wildcard_sources})
            pending += sources - seen
            seen |= sources
