"""Extracts table names from sqlglot syntax trees, and distinguishes tables from CTEs, functions and files."""

from functools import cache

from sqlglot import Dialect, exp

from dagwatch.domain.sql.dialects import ANSI, GENERIC
from dagwatch.domain.sql.operations import TableName

MAX_TABLES = 1000
DYNAMIC_NAME_MESSAGE = "A table name is computed at run time"

_IMPLICIT_RECURSION_DIALECTS = {"fabric", "oracle", "snowflake", "sqlite", "tsql"}
_DUAL_TABLE_DIALECTS = {"exasol", "mysql", "oracle", "singlestore", "snowflake"}
_FILE_FORMATS = {"avro", "binaryfile", "csv", "json", "orc", "parquet", "text"}


class SqlAnalysisError(Exception):
    """The tables that a statement reads and writes cannot be determined."""


def check_table_count(table_count: int) -> None:
    if table_count > MAX_TABLES:
        raise SqlAnalysisError(f"A statement references more than {MAX_TABLES:,} tables")


@cache
def get_sqlglot_dialect(dialect: str) -> Dialect:
    return Dialect.get_or_raise("" if dialect in (GENERIC, ANSI) else dialect)


def parse_table_name(text: str, dialect: str) -> TableName:
    if name := get_table_name(exp.to_table(text, dialect=get_sqlglot_dialect(dialect)), dialect):
        return name
    raise SqlAnalysisError(DYNAMIC_NAME_MESSAGE)


def get_table_name(table: exp.Expr, dialect: str) -> TableName | None:
    """Returns None if `table` is a function, stage, file or variable in a table position."""
    name_node = table.this
    if isinstance(table, exp.TableFromRows) or isinstance(name_node, exp.DynamicIdentifier):
        argument = name_node if isinstance(table, exp.TableFromRows) else name_node.this
        if isinstance(argument, exp.Func | exp.Dot | exp.Window):
            return None
        if not argument.is_string or "?" in argument.name:
            raise SqlAnalysisError(DYNAMIC_NAME_MESSAGE)
        return parse_table_name(argument.name, dialect)
    if isinstance(name_node, exp.Placeholder):
        raise SqlAnalysisError(DYNAMIC_NAME_MESSAGE)
    if not isinstance(table, exp.Table) or not table.parts:
        return None
    identifiers = [part for part in table.parts if isinstance(part, exp.Identifier)]
    if len(identifiers) < len(table.parts) or not isinstance(name_node, exp.Identifier | exp.Dot):
        return None
    original_parts = [part.name for part in identifiers]
    if "?" in original_parts:
        # A file path, which was redacted with the other literals.
        if dialect == GENERIC:
            raise SqlAnalysisError("A quoted identifier cannot be distinguished from a string in the generic dialect")
        return None
    if dialect in _DUAL_TABLE_DIALECTS and len(original_parts) == 1 and original_parts[0].lower() == "dual":
        return None
    if (original_parts[0].lower() in _FILE_FORMATS and "/" in original_parts[-1]) or _is_outer_field(table, dialect):
        return None
    # BigQuery table names are case-sensitive, unlike its other identifiers.
    parts = original_parts.copy() if dialect == "bigquery" else [normalize_case(part, dialect) for part in identifiers]
    temporary_prefix = (
        "##" if identifiers[-1].args.get("global_") else "#" if identifiers[-1].args.get("temporary") else ""
    )
    for name_parts in (parts, original_parts):
        name_parts[-1] = temporary_prefix + name_parts[-1]
        if table.catalog and not table.db:
            name_parts.insert(1, "")
    return TableName(tuple(parts), ".".join(original_parts))


def _is_outer_field(table: exp.Table, dialect: str) -> bool:
    """In `SELECT (SELECT ... FROM o.items) FROM orders o`, `o.items` is an array in a row of `orders`."""
    if dialect not in ("bigquery", "redshift") or not table.db or table.meta.get("quoted_table"):
        return False
    node: exp.Expr = table
    while (parent := node.parent) is not None:
        if isinstance(parent, exp.Select) and node.arg_key not in ("from_", "joins", "with_"):
            clauses = filter(None, [parent.args.get("from_"), *(parent.args.get("joins") or [])])
            aliases = (clause.this.alias_or_name if dialect == "bigquery" else clause.this.alias for clause in clauses)
            if table.parts[0].name.lower() in map(str.lower, aliases):
                return True
        node = parent
    return False


def normalize_case(identifier: exp.Identifier, dialect: str) -> str:
    detached_identifier = exp.Identifier(this=identifier.name, quoted=identifier.quoted)
    return get_sqlglot_dialect(dialect).normalize_identifier(detached_identifier).name


def find_cte(table: exp.Expr, dialect: str) -> exp.CTE | None:
    """Returns the CTE in scope that shadows the table's name, if any."""
    if not isinstance(table.this, exp.Identifier) or table.args.get("db") or table.args.get("catalog"):
        return None
    table_name = normalize_case(table.this, dialect)
    child, in_union = table, False
    while (parent := child.parent) is not None:
        visible_ctes = []
        if isinstance(parent, exp.With) and isinstance(child, exp.CTE):
            visible_count = child.index or 0
            if parent.recursive:
                visible_count = len(parent.expressions)
            elif in_union and dialect in _IMPLICIT_RECURSION_DIALECTS:
                visible_count += 1
            visible_ctes = parent.expressions[:visible_count]
        elif (clause := parent.args.get("with_")) and clause is not child:
            visible_ctes = clause.expressions
        for cte in visible_ctes:
            alias = cte.args["alias"].this
            # In ClickHouse, `WITH 1 AS n` defines a scalar, not a table.
            if (
                not cte.args.get("scalar")
                and isinstance(alias, exp.Identifier)
                and normalize_case(alias, dialect) == table_name
            ):
                return cte  # type: ignore[no-any-return]
        in_union = (isinstance(parent, exp.Union) and child.arg_key == "expression") or (
            in_union and not isinstance(child, exp.CTE)
        )
        child = parent
    return None
