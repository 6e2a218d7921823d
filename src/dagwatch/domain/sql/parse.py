"""Parses normalized SQL into operations, within a CPU time limit."""

import logging
import re
from contextlib import suppress
from functools import cache
from operator import itemgetter
from threading import Lock
from time import thread_time
from typing import Any

from cachetools import LRUCache, cached
from sqlglot import exp
from sqlglot.errors import ParseError
from sqlglot.parser import Parser

from dagwatch.domain.sql import commands, rewriting
from dagwatch.domain.sql.names import DYNAMIC_NAME_MESSAGE, SqlAnalysisError, get_sqlglot_dialect
from dagwatch.domain.sql.operations import SqlOperation, Unparsed, Write
from dagwatch.domain.sql.script_splitting import split_script
from dagwatch.domain.sql.statements import extract_operations

MAX_SCRIPT_CHARS = 1_000_000
MAX_STATEMENT_CHARS = 200_000
MAX_CPU_S = 2.0
# The cache measures an entry by the length of its script, and a short script counts as MIN_CACHE_ENTRY_CHARS.
MAX_CACHED_CHARS = 40_000_000
MIN_CACHE_ENTRY_CHARS = 4000

_VARIABLE_TABLE = re.compile(r"\b(?:INTO|TABLE|VIEW|EXISTS|UPDATE)\s+IDENTIFIER\s*\((?!\s*'[^'?]+'\s*\))", re.I)

# sqlglot logs a warning for each unsupported statement. Dagwatch counts those statements as unparsed instead.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


class _ParseTimeoutError(BaseException):
    """Extends BaseException so that the parser's `except Exception` fallbacks cannot catch it."""


def parse_script(normalized_sql: str, dialect: str) -> tuple[SqlOperation, ...]:
    if len(normalized_sql) > MAX_SCRIPT_CHARS:
        return (Unparsed(f"The script is longer than {MAX_SCRIPT_CHARS:,} characters"),)
    return _parse_cached(normalized_sql, dialect)[0]


@cached(LRUCache(MAX_CACHED_CHARS, getsizeof=itemgetter(1)), lock=Lock())
def _parse_cached(normalized_sql: str, dialect: str) -> tuple[tuple[SqlOperation, ...], int]:
    """Returns the operations and the size of their cache entry."""
    return _parse_uncached(normalized_sql, dialect), max(len(normalized_sql), MIN_CACHE_ENTRY_CHARS)


def _parse_uncached(normalized_sql: str, dialect: str) -> tuple[SqlOperation, ...]:
    deadline = thread_time() + MAX_CPU_S
    operations: list[SqlOperation] = []
    try:
        for statement in split_script(normalized_sql, dialect):
            operations += _parse_statement(statement, dialect, deadline)
    except _ParseTimeoutError:
        return (Unparsed(f"Took more than {MAX_CPU_S:g} s to parse"),)
    return tuple(operations)


def _parse_statement(statement: str, dialect: str, deadline: float) -> list[SqlOperation]:
    if thread_time() > deadline:
        raise _ParseTimeoutError
    if len(statement) > MAX_STATEMENT_CHARS:
        return [Unparsed(f"A statement is longer than {MAX_STATEMENT_CHARS:,} characters")]
    if "{{" in statement or "{%" in statement:
        return [Unparsed("Contains an unrendered Jinja template")]
    if _VARIABLE_TABLE.search(statement):
        return [Unparsed(DYNAMIC_NAME_MESSAGE)]
    statement = rewriting.rewrite_statement(statement, dialect)
    try:
        if (operations := commands.parse_command(statement, dialect)) is not None:
            return operations
        return _parse_with_fallbacks(rewriting.fill_placeholders(statement), dialect, deadline)
    except SqlAnalysisError as error:
        return [Unparsed(str(error))]
    except ParseError as error:
        error_context = error.errors[0]["highlight"] if error.errors else None
        return [
            Unparsed(f"Cannot be parsed as {dialect} SQL" + (f" near {error_context[:40]}" if error_context else ""))
        ]
    except RecursionError:
        return [Unparsed("Nested too deeply")]
    except Exception:
        # sqlglot raises many exception types on unexpected SQL, and none of them may abort an import.
        return [Unparsed(f"Cannot be parsed as {dialect} SQL")]


def _parse_with_fallbacks(statement: str, dialect: str, deadline: float) -> list[SqlOperation]:
    """If parsing fails, retries without table options and then without expressions. Neither can reference a table."""
    with suppress(ParseError, SqlAnalysisError):
        return extract_operations(_build_syntax_tree(statement, dialect, deadline), dialect)
    if (simplified_statement := rewriting.remove_table_options(statement)) != statement:
        with suppress(ParseError, SqlAnalysisError):
            return extract_operations(_build_syntax_tree(simplified_statement, dialect, deadline), dialect)
    operations = extract_operations(
        _build_syntax_tree(rewriting.remove_expressions(simplified_statement), dialect, deadline), dialect
    )
    return [
        operation._replace(column_mappings=()) if isinstance(operation, Write) else operation
        for operation in operations
    ]


def _build_syntax_tree(statement: str, dialect: str, deadline: float) -> exp.Expr:
    sqlglot_dialect = get_sqlglot_dialect(dialect)
    parser = _create_timed_parser_class(sqlglot_dialect.parser_class)(dialect=sqlglot_dialect)
    parser.deadline = deadline
    tree: exp.Expr | None = parser.parse(sqlglot_dialect.tokenize(statement), statement)[0]
    if tree is None or isinstance(tree, exp.Command):
        raise SqlAnalysisError(f"Cannot be parsed as {dialect} SQL")
    return tree


@cache
def _create_timed_parser_class(base: type[Parser]) -> Any:
    class TimedParser(base):  # type: ignore[valid-type,misc]
        deadline = 0.0
        advance_count = 0

        def _advance(self, times: int = 1) -> None:
            # The parser backtracks, so a short statement can take exponential time. Some of that backtracking calls
            # no public method, so this overrides a private one, and pyproject.toml limits the version of sqlglot.
            self.advance_count += 1
            if not self.advance_count % 512 and thread_time() > self.deadline:
                raise _ParseTimeoutError
            base._advance(self, times)

    return TimedParser
