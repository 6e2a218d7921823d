"""SQL statements whose syntax differs between SQLite and PostgreSQL."""

from collections.abc import Mapping, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from dagwatch.db.bulk import insert_many


def build_insert(conn: sa.Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """Builds an INSERT that supports on_conflict_do_update, on_conflict_do_nothing and excluded."""
    return build_dialect_insert(conn.dialect.name, table)


def build_dialect_insert(dialect: str, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def upsert_rows(
    conn: sa.Connection,
    table: sa.Table,
    rows: Sequence[Mapping[str, Any]],
    key_columns: Sequence[str] = (),
    *,
    update_columns: Sequence[str] | None = None,
    if_greater: str | None = None,
) -> None:
    """Inserts `rows`. On a conflict in `key_columns` (default: the primary key), updates the existing row.

    `update_columns` defaults to all other columns in `rows`. With `if_greater`, the existing row is updated only if
    its value in that column is null or smaller than the new value.
    """
    if not rows:
        return
    key_columns = tuple(key_columns or table.primary_key.columns.keys())
    columns_to_update = (
        tuple(name for name in rows[0] if name not in key_columns) if update_columns is None else tuple(update_columns)
    )
    if columns_to_update:
        # PostgreSQL rejects a statement that updates the same row twice.
        sorted_rows = sorted(rows, key=itemgetter(if_greater)) if if_greater else rows
        rows = list(dict(zip(map(itemgetter(*key_columns), sorted_rows), sorted_rows, strict=True)).values())
        # Sorted, so that two transactions take row locks in the same order.
        rows.sort(key=itemgetter(*key_columns))
    insert_many(conn, _build_upsert(conn.dialect.name, table, key_columns, columns_to_update, if_greater), rows)


@cache
def _build_upsert(
    dialect: str,
    table: sa.Table,
    key_columns: tuple[str, ...],
    columns_to_update: tuple[str, ...],
    if_greater: str | None,
) -> sa.Insert:
    statement = build_dialect_insert(dialect, table)
    if not columns_to_update:
        return statement.on_conflict_do_nothing()
    updates = {name: statement.excluded[name] for name in columns_to_update}
    is_greater = None
    if if_greater:
        is_greater = table.c[if_greater].is_(None) | (table.c[if_greater] < statement.excluded[if_greater])
    return statement.on_conflict_do_update(index_elements=key_columns, set_=updates, where=is_greater)


def build_sql_min(first: sa.ColumnElement[Any], second: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    """Builds the minimum of two values. The result is `second` if `first` is null."""
    return sa.case((first < second, first), else_=second)


def build_sql_max(first: sa.ColumnElement[Any], second: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    """Builds the maximum of two values. The result is `second` if `first` is null."""
    return sa.case((first > second, first), else_=second)


def expand_json_array(dialect: str, array: sa.ColumnElement[Any]) -> sa.TableValuedAlias:
    """Builds a table with one row for each item of `array`, in the column `value`."""
    expand_array = sa.func.json_each if dialect == "sqlite" else sa.func.json_array_elements_text
    return expand_array(array).table_valued("value")


def build_json_contains(conn: sa.Connection, column: sa.Column[Any], text: str) -> sa.ColumnElement[bool]:
    items = expand_json_array(conn.dialect.name, column)
    return sa.exists().select_from(items).where(sa.cast(items.c.value, sa.Text) == text.replace("\0", ""))
