"""The operations of a SQL statement, independent of its session. They are cached, so they must be immutable."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class TableName(NamedTuple):
    # In the dialect's letter case. An omitted part, as in `db..table`, is an empty string.
    parts: tuple[str, ...]
    original_text: str


class Projection(NamedTuple):
    """One item of a select list."""

    name: str
    # (table alias or "", column)
    columns: tuple[tuple[str, str], ...] = ()
    subqueries: tuple[Query, ...] = ()


class StarProjection(NamedTuple):
    table_alias: str
    excluded_columns: frozenset[str] = frozenset()
    replacements: tuple[Projection, ...] = ()


class QuerySource(NamedTuple):
    alias: str
    # None for a source that is not backed by a table, such as a function.
    relation: TableName | Query | None
    column_aliases: tuple[str, ...] = ()
    using_columns: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Query:
    """The parts of a query that are needed to trace its columns."""

    sources: tuple[QuerySource, ...] = ()
    projections: tuple[Projection | StarProjection, ...] = ()
    union_branches: tuple[Query, ...] = ()


class ColumnMapping(NamedTuple):
    """Maps a query's projections to target columns: to `columns` if given, otherwise by name or by position."""

    query: Query
    columns: tuple[str, ...] = ()
    by_name: bool = False


class Read(NamedTuple):
    tables: tuple[TableName, ...]


class Write(NamedTuple):
    target: TableName
    reads: tuple[TableName, ...] = ()
    column_mappings: tuple[ColumnMapping, ...] = ()
    creates_table: bool = False
    is_temporary: bool = False
    declared_columns: tuple[str, ...] = ()
    # Whether the target has new data afterwards. None if that is unchanged, as by DELETE.
    has_new_data: bool | None = True


class Rename(NamedTuple):
    old_name: TableName
    new_name: TableName


class Swap(NamedTuple):
    first_table: TableName
    second_table: TableName


class Drop(NamedTuple):
    table: TableName


class Use(NamedTuple):
    """Changes the session's defaults. None leaves a default unchanged; `schemas=()` restores the initial schemas."""

    database: str | None = None
    schemas: tuple[str, ...] | None = None
    is_transaction_local: bool = False


class Transaction(NamedTuple):
    action: Literal["begin", "commit", "rollback", "savepoint"]
    savepoint: str = ""


class Unparsed(NamedTuple):
    reason: str


SqlOperation = Read | Write | Rename | Swap | Drop | Use | Transaction | Unparsed
