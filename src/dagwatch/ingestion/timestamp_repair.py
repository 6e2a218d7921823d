"""Moves stored event times out of the future, where they would outrank every new fact and delay every retry.

They come from release 0.1.0, which trusted the clocks of senders, or from before the server's clock stepped back. All
are moved to just before `now` in their original order. Columns are found by their type, so a new one is covered.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from dagwatch.db.schema import MICROSECOND, Time, metadata
from dagwatch.db.tables.alerts import silences
from dagwatch.db.tables.catalog import runs, tries, try_details
from dagwatch.db.tables.health import uptime
from dagwatch.db.tables.lineage import nodes, openlineage_runs
from dagwatch.domain.fact_timestamps import SCHEDULE_FIELDS, map_timestamps
from dagwatch.domain.merging import Row, get_observed_at, replace_observed_at
from dagwatch.lineage.edge_lifecycle import ReportHistory

type _Converter = Callable[[datetime], datetime]

# These are append-only, or their times are in the future by design.
_SKIPPED_TABLES = {"audit_log", "incident_events", "queued_jobs", "deadline_occurrences", "sender_clocks"}
_SKIPPED_COLUMNS = (SCHEDULE_FIELDS - {"since"}) | {
    "due_at",
    "ends_at",
    "expires_at",
    "snapshots.since",
    "silences.starts_at",
}
# A silence that started at its creation and had expired by the worker's latest heartbeat must not apply again.
_END_EXPIRED_SILENCES = (
    silences.update()
    .where(silences.c.starts_at.is_(None), silences.c.ends_at > sa.bindparam("now"))
    .where(silences.c.ends_at <= sa.select(uptime.c.alive_at).scalar_subquery())
    .values(ends_at=sa.bindparam("now"))
)


def repair_timestamps(conn: sa.Connection, now: datetime) -> None:
    """The caller must hold every source's lock, and call `repair_run_times` first."""
    conn.execute(_END_EXPIRED_SILENCES, {"now": now})
    rows_by_table = _load_future_rows(conn, now)
    convert = _build_converter(rows_by_table, now)
    for table, rows in rows_by_table.items():
        for row in rows:
            new_values = {
                name: value for name, value in _convert_row(table, row, convert).items() if value != row[name]
            }
            key_conditions = (column == row[column.name] for column in table.primary_key)
            conn.execute(table.update().where(*key_conditions).values(new_values))


def _list_time_columns(table: sa.Table) -> list[sa.Column[Any]]:
    time_columns = (column for column in table.c if isinstance(column.type, Time))
    return [column for column in time_columns if not {column.name, str(column)} & _SKIPPED_COLUMNS]


def _load_future_rows(conn: sa.Connection, now: datetime) -> dict[sa.Table, list[Row]]:
    """Returns every row that contains a future time, including one that is encoded in a version or a blob."""
    # A run's `active_at` is its latest observation, so it bounds the versions of the run and its tries.
    future_run_pks = sa.select(runs.c.id).where(runs.c.active_at > now)
    rows_by_table = {}
    for table in metadata.tables.values():
        conditions: list[sa.ColumnElement[bool]] = [column > now for column in _list_time_columns(table)]
        if table in (tries, try_details):
            conditions.append(table.c.run_pk.in_(future_run_pks))
        elif table is not runs:
            conditions += [table.c[name].is_not(None) for name in _ENCODED_COLUMNS if name in table.c]
        if conditions and table.name not in _SKIPPED_TABLES:
            rows = (row._asdict() for row in conn.execute(sa.select(table).where(sa.or_(*conditions))))
            rows_by_table[table] = [row for row in rows if _list_future_times(table, row, now)]
    return rows_by_table


def _list_future_times(table: sa.Table, row: Row, now: datetime) -> list[datetime]:
    times: list[datetime] = []

    def collect_time(time: datetime) -> datetime:
        times.append(time)
        return time

    _convert_row(table, row, collect_time)
    return [time for time in times if time > now]


def _build_converter(rows_by_table: dict[sa.Table, list[Row]], now: datetime) -> _Converter:
    future_times = {
        time for table, rows in rows_by_table.items() for row in rows for time in _list_future_times(table, row, now)
    }
    new_times = {time: now - rank * MICROSECOND for rank, time in enumerate(sorted(future_times, reverse=True), 1)}
    return lambda time: new_times.get(time, time)


def _convert_row(table: sa.Table, row: Row, convert: _Converter) -> Row:
    new_values = {column.name: convert(row[column.name]) for column in _list_time_columns(table) if row[column.name]}
    if table in (nodes, openlineage_runs) or "field_versions" in row:
        new_values |= {name: encode(row[name], convert) for name, encode in _ENCODED_COLUMNS.items() if row.get(name)}
    if row.get("created_at") and not (row.get("starts_at") or row.get("window")):
        # A silence that started at its creation keeps its duration.
        offset = row["created_at"] - new_values["created_at"]
        new_values |= {name: row[name] - offset for name in ("ends_at", "expires_at") if row.get(name)}
    return row | new_values


def _convert_versions(versions: Any, convert: _Converter) -> Any:
    if isinstance(versions, list):
        return [_convert_versions(version, convert) for version in versions]
    return replace_observed_at(versions, convert(get_observed_at(versions)))


def _convert_reports(reports: bytes, convert: _Converter) -> bytes:
    return msgspec.msgpack.encode(map_timestamps(msgspec.msgpack.decode(reports, type=ReportHistory), convert))


def _convert_marks(marks: dict[str, list[str]], convert: _Converter) -> dict[str, list[str]]:
    return {task_id: [convert(datetime.fromisoformat(at)).isoformat(), state] for task_id, (at, state) in marks.items()}


_ENCODED_COLUMNS: dict[str, Callable[[Any, _Converter], Any]] = {
    "field_versions": _convert_versions,
    "reports": _convert_reports,
    "marks": _convert_marks,
}
