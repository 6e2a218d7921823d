"""Bulk reads and writes in a single statement.

The values are passed as one JSON parameter, so the SQL text is constant: it is built, compiled and planned once, and
the limit on the number of bind parameters does not apply.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.sql.visitors import replacement_traverse
from sqlalchemy.types import TypeEngine

from dagwatch.db.schema import Time, clamp_time

Row = sa.Row[*tuple[Any, ...]]
Query = sa.Select[*tuple[Any, ...]]
Values = Mapping[str, Any]

_ROWS_PARAMETER: sa.BindParameter[Any] = sa.bindparam("rows", type_=sa.JSON)
_JSON_CONVERTERS: dict[type, Callable[[Any], Any]] = {
    Time: lambda time: clamp_time(time).astimezone(UTC),
    sa.LargeBinary: lambda data: "\\x" + data.hex(),
}


class _InList(FunctionElement[Any]):
    inherit_cache = True


def in_list(column: sa.ColumnElement[Any], parameter: str = "ids") -> sa.ColumnElement[bool]:
    """Builds `column IN (...)` over the list of integers or strings bound to `parameter`."""
    return _InList(column, sa.bindparam(parameter, type_=sa.JSON))


@compiles(_InList)
def _compile_in_list(element: _InList, compiler: SQLCompiler, **options: Any) -> str:
    column, json_array = (compiler.process(clause, **options) for clause in element.clauses)
    if compiler.dialect.name != "postgresql":
        return f"{column} IN (SELECT value FROM json_each({json_array}))"
    column_type = next(iter(element.clauses)).type.compile(compiler.dialect)
    return f"{column} = ANY(ARRAY(SELECT json_array_elements_text({json_array})::{column_type}))"


def insert_many(conn: sa.Connection, statement: sa.Insert, rows: Sequence[Values]) -> sa.CursorResult[Any]:
    """Executes a reusable INSERT `statement`. All `rows` must have the same columns and distinct keys."""
    if conn.dialect.name == "sqlite":
        return conn.execute(statement, rows)
    types = {name: statement.table.c[name].type for name in rows[0]}
    return conn.execute(_build_recordset_insert(statement, tuple(types)), {"rows": _to_json_rows(rows, types)})


def select_batch(conn: sa.Connection, query: Query, parameter_sets: Sequence[Values]) -> list[list[Row]]:
    """Returns the rows of a reusable `query` for each parameter set. Rows may have an extra trailing column."""
    if conn.dialect.name == "sqlite" or len(parameter_sets) < 2:
        return [list(conn.execute(query, values).all()) for values in parameter_sets]
    statement, types = _build_lateral_query(query, tuple(parameter_sets[0]))
    indexed_parameters = [{**values, "parameter_index": index} for index, values in enumerate(parameter_sets)]
    results: list[list[Row]] = [[] for _ in parameter_sets]
    for row in conn.execute(statement, {"rows": _to_json_rows(indexed_parameters, types)}).all():
        results[row[-1]].append(row)
    return results


def read_by_key(
    conn: sa.Connection, table: sa.Table, column_names: tuple[str, ...], keys: Collection[tuple[Any, ...]]
) -> Sequence[Row]:
    """Returns the rows whose `column_names` values equal one of `keys`. The columns must be a prefix of an index."""
    return conn.execute(_build_key_query(conn.dialect.name, table, column_names), {"rows": list(keys)}).all()


@lru_cache(maxsize=256)
def _build_key_query(dialect: str, table: sa.Table, column_names: tuple[str, ...]) -> Query:
    if dialect == "sqlite":
        keys = sa.func.json_each(_ROWS_PARAMETER).table_valued("value")
        conditions = (
            table.c[name] == sa.func.json_extract(keys.c.value, f"$[{index}]")
            for index, name in enumerate(column_names)
        )
        return sa.select(table).join_from(keys, table, sa.and_(*conditions))
    keys = sa.func.json_array_elements(_ROWS_PARAMETER).table_valued("value", name="requested")
    key_parts = (sa.literal_column(f"requested.value ->> {index}", sa.Text) for index in range(len(column_names)))
    conditions = (
        column == sa.cast(key_part, column.type)
        for column, key_part in zip(table.c[column_names], key_parts, strict=True)
    )
    subquery = _make_lateral_subquery(sa.select(table).where(*conditions))
    return sa.select(subquery).join_from(keys, subquery, sa.true())


@lru_cache(maxsize=256)
def _build_recordset_insert(statement: sa.Insert, column_names: tuple[str, ...]) -> sa.Insert:
    return statement.from_select(
        column_names, sa.select(_build_recordset({name: statement.table.c[name].type for name in column_names}))
    )


@lru_cache(maxsize=256)
def _build_lateral_query(query: Query, parameter_names: tuple[str, ...]) -> tuple[Query, dict[str, TypeEngine[Any]]]:
    types: dict[str, TypeEngine[Any]] = {"parameter_index": sa.Integer()}

    def replace_parameter(element: Any, **_: Any) -> Any:
        if isinstance(element, sa.BindParameter) and element.key in parameter_names:
            types[element.key] = element.type
            return sa.literal_column(f'requested."{element.key}"', element.type)
        return None

    subquery = _make_lateral_subquery(replacement_traverse(query, {}, replace_parameter))
    recordset = _build_recordset(types)
    return sa.select(subquery, recordset.c.parameter_index).join_from(recordset, subquery, sa.true()), types


def _make_lateral_subquery(query: Any) -> Any:
    # OFFSET 0 is an optimization fence: PostgreSQL runs the subquery once per record instead of scanning the table.
    return query.offset(sa.literal_column("0")).lateral()


def _build_recordset(types: Mapping[str, TypeEngine[Any]]) -> sa.TableValuedAlias:
    columns = (sa.column(name, column_type) for name, column_type in types.items())
    return (
        sa.func.json_to_recordset(_ROWS_PARAMETER).table_valued(*columns).render_derived("requested", with_types=True)
    )


def _to_json_rows(rows: Sequence[Values], types: Mapping[str, TypeEngine[Any]]) -> list[dict[str, Any]]:
    json_rows = [dict(row) for row in rows]
    for name, column_type in types.items():
        if convert := _JSON_CONVERTERS.get(type(column_type)):
            for row in json_rows:
                if row[name] is not None:
                    row[name] = convert(row[name])
    return json_rows
