"""A unit of work for one table: the rows that a batch affects are read once, modified in memory and written once."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa

from dagwatch.db.bulk import insert_many, read_by_key
from dagwatch.db.statements import upsert_rows
from dagwatch.domain.merging import Row

Key = tuple[Any, ...]

# A later observation of the same values updates only these columns, which does not count as a change.
_BOOKKEEPING_COLUMNS = ("field_versions", "active_at", "first_seen_at")


class UnitOfWork:
    def __init__(
        self, conn: sa.Connection, table: sa.Table, key_columns: Sequence[str], key_prefixes: Collection[Key]
    ) -> None:
        """Loads the rows whose key starts with one of `key_prefixes`."""
        self._conn, self._table, self._key_columns = conn, table, key_columns
        self._default_row = _build_default_row(table)
        self._stored_rows: dict[Key, Row] = {}
        if key_prefixes:
            for values in read_by_key(conn, table, tuple(key_columns[: len(next(iter(key_prefixes)))]), key_prefixes):
                row = dict(zip(self._default_row, values, strict=True))
                self._stored_rows[tuple(row[name] for name in key_columns)] = row
        self.rows = {key: dict(row) for key, row in self._stored_rows.items()}

    def __getitem__(self, key: Key) -> Row:
        if key not in self.rows:
            self.rows[key] = self._default_row | dict(zip(self._key_columns, key, strict=True))
        return self.rows[key]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows.values())

    def save_changes(self) -> list[Row]:
        """Writes modified rows and assigns ids to new ones. Returns the rows that were inserted, changed or deleted."""
        dirty_rows = {key: row for key, row in self.rows.items() if row != self._stored_rows.get(key)}
        if "id" in self._default_row:
            self._insert_rows([row for row in dirty_rows.values() if row["id"] is None])
            upsert_rows(self._conn, self._table, [row for key, row in dirty_rows.items() if key in self._stored_rows])
        else:
            upsert_rows(self._conn, self._table, list(dirty_rows.values()))
        deleted_rows = [row for key, row in self._stored_rows.items() if key not in self.rows]
        if deleted_rows:
            delete_statement = self._table.delete().where(
                *(self._table.c[name] == sa.bindparam(name) for name in self._key_columns)
            )
            self._conn.execute(
                delete_statement, [{name: row[name] for name in self._key_columns} for row in deleted_rows]
            )
        return deleted_rows + [row for key, row in dirty_rows.items() if _has_changed(row, self._stored_rows.get(key))]

    def _insert_rows(self, rows: list[Row]) -> None:
        if rows:
            values = [{name: value for name, value in row.items() if name != "id"} for row in rows]
            for inserted in insert_many(
                self._conn, _build_insert_returning_id(self._table, tuple(self._key_columns)), values
            ):
                self.rows[inserted[1:]]["id"] = inserted.id


@cache
def _build_default_row(table: sa.Table) -> Row:
    return {column.name: getattr(column.default, "arg", None) for column in table.columns}


@cache
def _build_insert_returning_id(table: sa.Table, key_columns: tuple[str, ...]) -> sa.Insert:
    return table.insert().returning(*table.c["id", *key_columns])


def _has_changed(row: Row, stored_row: Row | None) -> bool:
    return stored_row is None or any(
        value != stored_row[name] for name, value in row.items() if name not in _BOOKKEEPING_COLUMNS
    )
