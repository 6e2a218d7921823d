"""Reads a PostgreSQL server's log files over an ordinary connection."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache
from typing import Any

lazy import psycopg

from dagwatch.connectors.warehouses.postgres_log import LogRecord, iter_committed_statements, read_records
from dagwatch.domain.errors import UpstreamError
from dagwatch.domain.warehouses import QueryHistory, WarehouseSettings

OVERLAP = timedelta(minutes=15)
CHUNK_BYTES = 4 * 2**20

_SETTINGS_QUERY = """
SELECT current_setting('logging_collector'), current_setting('log_destination'), current_setting('lc_messages'),
       current_setting('log_statement') = 'all' OR current_setting('log_min_duration_statement') = '0'
           OR EXISTS (SELECT FROM pg_db_role_setting
                      WHERE setconfig && '{log_statement=all,log_min_duration_statement=0}'),
       to_regprocedure('public.dagwatch_read_log(text, bigint, bigint)') IS NOT NULL,
       pg_has_role('pg_monitor', 'USAGE')
"""
# The watermark must not be later than the start of any open transaction or tagged session.
_ACTIVITY_QUERY = """
SELECT now(), coalesce(array_agg(pid) FILTER (WHERE state = 'active'), '{}'),
       greatest(least(now(), min(CASE WHEN application_name LIKE 'dw-%' THEN backend_start ELSE xact_start END)),
                now() - interval '1 day')
FROM pg_stat_activity WHERE backend_type = 'client backend'
"""
_SEARCH_PATHS_QUERY = """
SELECT datname, rolname, substr(setting, 13)
FROM pg_db_role_setting LEFT JOIN pg_database d ON d.oid = setdatabase LEFT JOIN pg_roles r ON r.oid = setrole,
     unnest(setconfig) AS setting
WHERE starts_with(setting, 'search_path=')
UNION ALL SELECT '', '', CASE WHEN source IN ('user', 'database', 'database user') THEN boot_val ELSE setting END
FROM pg_settings WHERE name = 'search_path'
"""


@contextmanager
def open_log(
    settings: WarehouseSettings, password: str | None, since: datetime, now: datetime
) -> Iterator[QueryHistory]:
    try:
        with psycopg.connect(
            host=settings.host,
            port=settings.port or 5432,
            dbname=settings.database,
            user=settings.username,
            password=password,
            sslmode=settings.sslmode,
            application_name="dagwatch",
            connect_timeout=10,
            client_encoding="utf8",
            autocommit=True,
        ) as conn:
            yield _read_history(conn, settings, since)
    except psycopg.Error as error:
        raise UpstreamError(f"PostgreSQL: {' '.join(str(error).split())}") from None


def _read_history(conn: psycopg.Connection[Any], settings: WarehouseSettings, since: datetime) -> QueryHistory:
    conn.execute("SET statement_timeout = '2min'")
    suffix, chunk_query = _check_server(conn)
    (queried_at, active_pids, watermark), *_ = conn.execute(_ACTIVITY_QUERY)
    # An error is written to the log file shortly after its session becomes idle.
    conn.execute("SELECT pg_sleep(0.2)")
    files_query = "SELECT name, size, modification FROM pg_ls_logdir() WHERE name LIKE %s ORDER BY modification, name"
    files = conn.execute(files_query, [f"%{suffix}"]).fetchall()
    recent_files = [(name, size) for name, size, modified_at in files if modified_at >= since - OVERLAP] or [
        file[:2] for file in files[-1:]
    ]
    search_paths = {(database, role): path for database, role, path in conn.execute(_SEARCH_PATHS_QUERY)}
    schemas = {name for (name,) in conn.execute("SELECT nspname FROM pg_namespace")}

    @cache
    def get_search_path(database: str, user: str) -> str:
        scopes = ((database, user), (None, user), (database, None), (None, None), ("", ""))
        path: str = next(search_paths[scope] for scope in scopes if scope in search_paths)
        return path.replace("$user", user) if database == settings.database and user in schemas else path

    def iter_records() -> Iterator[LogRecord]:
        for name, size in recent_files:
            chunks = (
                conn.execute(chunk_query, [name, start, min(CHUNK_BYTES, size - start)], binary=True).fetchall()[0][0]
                for start in range(0, size, CHUNK_BYTES)
            )
            yield from (
                record for record in read_records(_decode_lines(chunks)) if record.application_name != "dagwatch"
            )

    rows = iter_committed_statements(
        iter_records(),
        settings,
        lambda pid, started_at: pid in active_pids or started_at >= queried_at,
        get_search_path,
    )
    return QueryHistory(rows, watermark, f"Connected. Log files found: {len(files)} ({suffix[1:]}log).")


def _check_server(conn: psycopg.Connection[Any]) -> tuple[str, str]:
    """Validates logging settings and privileges. Returns the log file suffix and the query that reads a chunk."""
    (collector, destination, language, logs_all_statements, has_function, is_monitor), *_ = conn.execute(
        _SETTINGS_QUERY
    )
    if collector != "on" or not re.search("csvlog|jsonlog", destination, re.I):
        raise UpstreamError("PostgreSQL needs logging_collector = on, and csvlog or jsonlog in log_destination.")
    if not logs_all_statements:
        raise UpstreamError(
            "PostgreSQL does not log all statements, so a ROLLBACK would not be detected. "
            "Run ALTER ROLE ... SET log_statement = 'all' for the role that Airflow uses."
        )
    if not re.match(r"$|C\b|POSIX|en", language, re.I):
        raise UpstreamError(f"PostgreSQL's log must be in English, but lc_messages is {language}. Set it to C.")
    if not is_monitor:
        raise UpstreamError("This user cannot list PostgreSQL's log files. Run GRANT pg_monitor TO it.")
    suffix = ".json" if "jsonlog" in destination.lower() else ".csv"
    if has_function:
        return suffix, "SELECT public.dagwatch_read_log(%s, %s, %s)"
    (can_read_files,), *_ = conn.execute(
        "SELECT has_function_privilege('pg_read_binary_file(text,bigint,bigint)', 'EXECUTE')"
    )
    if not can_read_files:
        raise UpstreamError(
            "This user cannot read PostgreSQL's log files. Create the function dagwatch_read_log, "
            "as described on the manual's warehouses page."
        )
    return suffix, "SELECT pg_read_binary_file(current_setting('log_directory') || '/' || %s, %s, %s)"


def _decode_lines(chunks: Iterator[bytes]) -> Iterator[str]:
    partial_line = ""
    for text in codecs.iterdecode(chunks, "utf-8", "replace"):
        complete_lines, newline, partial_line = (partial_line + text).rpartition("\n")
        yield from io.StringIO(complete_lines + newline, newline="\n")
