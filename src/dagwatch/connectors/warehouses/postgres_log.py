"""Extracts committed statements from PostgreSQL's csvlog and jsonlog.

A statement is logged before it runs. Only later records of its session show whether it failed or was rolled back.
"""

import csv
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain

import msgspec

from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.sql.commands import parse_transaction_command
from dagwatch.domain.sql.operations import Transaction
from dagwatch.domain.sql.redaction import remove_literals
from dagwatch.domain.warehouses import HistoryRow, WarehouseSettings

# The log does not record session ends. Above this count, the least recently active session is assumed to have ended.
MAX_SESSIONS = 20_000

_STATEMENT_PREFIX = re.compile(r"(?:duration: \S+ ms +)?(?:statement|execute (?!fetch from )[^:]*): ")
_SESSION_ID = re.compile(r"[0-9a-f]{1,9}\.[0-9a-f]+")
_TRANSACTION_KEYWORD = re.compile(r"begin|start|commit|end|rollback|abort|savepoint")
_INVALID_RECORD_MESSAGE = "is not a record of PostgreSQL's csvlog or jsonlog."


class LogRecord(msgspec.Struct, gc=False):
    """The field names match jsonlog's keys."""

    timestamp: str
    error_severity: str
    user: str = ""
    dbname: str = ""
    pid: int = 0
    session_id: str = ""
    line_num: int = 0
    session_start: str = ""
    vxid: str = ""
    message: str = ""
    application_name: str = ""


_RECORD_DECODER = msgspec.json.Decoder(LogRecord)


def read_records(lines: Iterable[str]) -> Iterator[LogRecord]:
    """Tolerates a truncated last record, because the server may still be writing it."""
    lines = iter(lines)
    first_line = next((line for line in lines if line.strip()), "")
    invalid_record_number = None
    all_lines = chain([first_line], lines)
    for record_number, record in enumerate(
        map(_parse_json_line, all_lines) if first_line.startswith("{") else _parse_csv_lines(all_lines), 1
    ):
        if invalid_record_number and record is not ...:
            raise DagwatchError(f"Record {invalid_record_number} {_INVALID_RECORD_MESSAGE}")
        if isinstance(record, LogRecord):
            yield record
        elif record is None:
            invalid_record_number = record_number
    if invalid_record_number == 1 and first_line.endswith("\n"):
        raise DagwatchError(f"Record 1 {_INVALID_RECORD_MESSAGE}")


def _parse_json_line(line: str) -> object:
    try:
        return _RECORD_DECODER.decode(line) if line.strip() else ...
    except msgspec.DecodeError:
        return None


def _parse_csv_lines(lines: Iterable[str]) -> Iterator[object]:
    try:
        for row in csv.reader(lines):
            if len(row) < 23 or not _SESSION_ID.fullmatch(row[5]) or not (row[3] + row[6]).isdecimal():
                yield None if any(row) else ...
            else:
                pid, line_number = int(row[3] or 0), int(row[6] or 0)
                yield LogRecord(
                    row[0], row[11], row[1], row[2], pid, row[5], line_number, row[8], row[9], row[13], row[22]
                )
    except csv.Error:
        yield None


@dataclass(slots=True)
class _Session:
    pid: int
    # The virtual transaction id of the session's latest record.
    vxid: str = ""
    pending_rows: list[HistoryRow] = field(default_factory=list)
    savepoints: dict[str, int] = field(default_factory=dict)
    in_transaction_block: bool = False
    has_failed: bool = False

    def apply_transaction_command(self, command: Transaction) -> None:
        if command.action == "savepoint":
            self.savepoints[command.savepoint] = len(self.pending_rows)
        elif command.savepoint:
            del self.pending_rows[self.savepoints.get(command.savepoint, 0) :]
            self.has_failed = False
        else:
            if command.action == "rollback" or self.has_failed:
                self.pending_rows.clear()
            # Rows remain pending after a COMMIT, because the COMMIT itself can fail.
            self.in_transaction_block, self.has_failed, self.savepoints = command.action == "begin", False, {}


def iter_committed_statements(
    records: Iterable[LogRecord],
    settings: WarehouseSettings,
    may_be_running: Callable[[int, datetime], bool] = lambda pid, started_at: False,
    get_search_path: Callable[[str, str], str | None] = lambda database, user: None,
) -> Iterator[HistoryRow]:
    databases = {settings.database, *settings.other_databases}
    sessions: OrderedDict[str, _Session] = OrderedDict()
    for record in records:
        is_error = record.error_severity in ("ERROR", "FATAL", "PANIC")
        prefix = _STATEMENT_PREFIX.match(record.message) if record.error_severity == "LOG" else None
        if record.dbname not in databases or not (is_error or prefix):
            continue
        session = sessions[record.session_id] = sessions.get(record.session_id) or _Session(record.pid)
        sessions.move_to_end(record.session_id)
        if not session.in_transaction_block and (record.vxid != session.vxid or record.vxid.endswith("/0")):
            yield from session.pending_rows
            session.pending_rows = []
        session.vxid = record.vxid
        if prefix:
            sql = record.message[prefix.end() :]
            commands = _parse_transaction_commands(sql)
            for command in filter(None, commands):
                session.apply_transaction_command(command)
            if not all(commands):
                query_id, search_path = (
                    f"{record.session_id}.{record.line_num}",
                    get_search_path(record.dbname, record.user),
                )
                tag = record.application_name
                session.pending_rows.append(
                    HistoryRow(
                        query_id, _compute_utc_time(record), sql, tag, record.dbname, search_path, record.session_id
                    )
                )
        elif session.in_transaction_block:
            session.has_failed = True
        else:
            session.pending_rows.clear()
        if len(sessions) > MAX_SESSIONS:
            yield from _get_remaining_committed_rows(sessions.popitem(last=False)[1], may_be_running)
    for session in sessions.values():
        yield from _get_remaining_committed_rows(session, may_be_running)


def _get_remaining_committed_rows(
    session: _Session, may_be_running: Callable[[int, datetime], bool]
) -> list[HistoryRow]:
    is_committed = (
        session.pending_rows
        and not session.in_transaction_block
        and not may_be_running(session.pid, session.pending_rows[-1].started_at)
    )
    return session.pending_rows if is_committed else []


def _parse_transaction_commands(sql: str) -> list[Transaction | None]:
    """Returns, for each statement in `sql`, its transaction command, or None if it is another kind of statement."""
    if not _TRANSACTION_KEYWORD.search(sql.lower()):
        return [None]
    return [parse_transaction_command(statement.strip()) for statement in remove_literals(sql, "postgres").split(";")]


def _compute_utc_time(record: LogRecord) -> datetime:
    """Timestamps are local, with ambiguous abbreviations such as CST. session_id encodes the session start in UTC."""
    try:
        local_time, local_session_start = (
            datetime.fromisoformat(text.rpartition(" ")[0]) for text in (record.timestamp, record.session_start)
        )
        return datetime.fromtimestamp(int(record.session_id.partition(".")[0], 16), UTC) + (
            local_time - local_session_start
        )
    except ValueError, OverflowError, OSError, TypeError:
        raise DagwatchError(f"The record of {record.timestamp[:40]!r} {_INVALID_RECORD_MESSAGE}") from None
