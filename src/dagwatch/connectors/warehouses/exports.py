"""Reads a query history export in CSV, JSON Lines or JSON array format."""

import re
from collections.abc import Iterable, Iterator
from datetime import tzinfo
from functools import lru_cache
from itertools import chain, islice, repeat
from typing import Any, TextIO

import msgspec

from dagwatch.connectors.csv_reader import NULL_VALUES, CsvChunk, DateOrder, read_csv_chunks
from dagwatch.domain.errors import DagwatchError, describe_decode_error
from dagwatch.domain.warehouses import HistoryRow

# Each column's aliases in Snowflake, Redshift, Databricks, ClickHouse, BigQuery, MySQL and Trino.
COLUMN_ALIASES = {
    "query_text": ("statement_text", "sql_text", "querytxt", "sql", "statement", "query", "argument", "text"),
    "start_time": ("started_at", "query_start_time", "creation_time", "event_time", "created", "timestamp", "time"),
    "query_id": ("statement_id", "job_id", "query_execution_id", "id"),
    "query_tag": ("query_tags", "log_comment", "query_label", "labels", "application_name", "tag", "label"),
    "database_name": ("database", "current_database", "catalog", "project_id", "db"),
    "schema_name": ("schema", "current_schema"),
    "session_id": ("session", "thread_id", "pid"),
    "status": ("execution_status", "state", "type"),
    "error": ("error_message", "error_code", "error_result", "exception", "mysql_errno", "aborted"),
}
REQUIRED_COLUMNS = ("query_text", "start_time")
CHUNK_SIZE = 10_000

_UNSUCCESSFUL_STATUS = re.compile(
    r"fail|err|cancel|abort|exception|incident|time.?out|running|queue|pending|block|plan|start"
)
# JSON after a comment or a Markdown fence is still JSON, so that the error names that line and not a missing column.
_JSON_START = re.compile(r"\s*(?:(?://|```).*\n\s*)*(?:\[\s*)?\{")
_NO_ERROR_VALUES = NULL_VALUES | {"0", "0.0", "false", "{}"}


def read_export(file: TextIO, date_order: DateOrder | None, zone: tzinfo) -> Iterator[HistoryRow]:
    is_json = _JSON_START.match(file.read(4096))
    file.seek(0)
    optional_columns = COLUMN_ALIASES.keys() - REQUIRED_COLUMNS
    for chunk in (
        _read_json_chunks(file) if is_json else read_csv_chunks(file, COLUMN_ALIASES, optional_columns, CHUNK_SIZE)
    ):
        start_times = chunk.parse_times("start_time", date_order, zone)
        cells = zip(
            chunk.line_numbers,
            start_times,
            *(chunk.columns.get(name) or repeat("") for name in COLUMN_ALIASES),
            strict=False,
        )
        for line_number, started_at, sql, _, query_id, tag, database, schema, session, status, error in cells:
            if _is_blank(sql) or _has_failed(status, error):
                continue
            if started_at is None:
                raise DagwatchError(f"Line {line_number} has no start_time.")
            # Spreadsheets round long ids to values such as 1.2E+17, which are no longer unique.
            if _is_blank(query_id) or "E+" in query_id:
                query_id = f"{started_at.timestamp()} {session} {tag} {sql}"
            database, schema = ("" if _is_blank(name) else name for name in (database, schema))
            yield HistoryRow(
                query_id, started_at, sql, _parse_tag_cell(tag), database or None, schema or None, session or None
            )


def _is_blank(cell: str) -> bool:
    return len(cell) < 5 and cell.lower() in NULL_VALUES


@lru_cache(maxsize=256)
def _has_failed(status: str, error: str) -> bool:
    return bool(_UNSUCCESSFUL_STATUS.search(status.lower())) or error.lower() not in _NO_ERROR_VALUES


def _parse_tag_cell(cell: str) -> str | dict[str, str]:
    """BigQuery exports labels as a list of key/value objects."""
    if cell.startswith("[") or '"key"' in cell:
        return dict(re.findall(r'"key":\s*"([^"]*)",\s*"value":\s*"([^"]*)"', cell)) or cell
    return cell


def _read_json_chunks(lines: Iterable[str]) -> Iterator[CsvChunk]:
    objects = _iter_json_objects(iter(lines))
    while batch := list(islice(objects, CHUNK_SIZE)):
        chunk = CsvChunk([line_number for line_number, _ in batch], {name: [] for name in COLUMN_ALIASES}, ",")
        for line_number, fields in batch:
            keys = _map_columns_to_keys(tuple(fields))
            if missing_fields := [name for name in REQUIRED_COLUMNS if name not in keys]:
                raise DagwatchError(f"Line {line_number} has no field {' or '.join(missing_fields)}.")
            for name, cells in chunk.columns.items():
                cells.append(_format_cell(fields[keys[name]]) if name in keys else "")
        yield chunk


def _format_cell(value: object) -> str:
    """Converts a JSON value to the cell that the CSV reader would return for it."""
    if isinstance(value, str):
        return value.strip()
    return "" if value is None else msgspec.json.encode(value).decode()


def _iter_json_objects(lines: Iterator[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields (line number, object). In a JSON array, the item's 1-based index is used as the line number."""
    for line_number, line in enumerate(lines, 1):
        try:
            if line.lstrip().startswith("["):
                yield from enumerate(msgspec.json.decode("".join(chain([line], lines)), type=list[dict[str, Any]]), 1)
            elif line.strip():
                yield line_number, msgspec.json.decode(line, type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError) as error:
            raise DagwatchError(f"Line {line_number} is not a JSON object: {describe_decode_error(error)}.") from None


@lru_cache(maxsize=256)
def _map_columns_to_keys(object_keys: tuple[str, ...]) -> dict[str, str]:
    """Maps each column name to the key in `object_keys` that contains its value."""
    keys_by_normalized_name = {re.sub(r"[\W_]", "", key).lower(): key for key in object_keys}
    normalized_aliases = {
        name: [alias.replace("_", "") for alias in (name, *aliases)] for name, aliases in COLUMN_ALIASES.items()
    }
    return {
        name: keys_by_normalized_name[alias]
        for name in COLUMN_ALIASES
        for alias in reversed(normalized_aliases[name])
        if alias in keys_by_normalized_name
    }
