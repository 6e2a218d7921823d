"""Reads a warehouse's query history on demand, on a schedule, or from files."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from dagwatch.connectors.csv_reader import DateOrder
from dagwatch.connectors.warehouses import HistoryFile, open_history, read_files
from dagwatch.db.engine import Database
from dagwatch.db.tables.query_history import warehouses
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.schedules import parse_timezone
from dagwatch.domain.warehouses import WarehouseSettings
from dagwatch.ingestion.query_history.importer import import_history_rows
from dagwatch.query_history.warehouses import QueryCounts, Warehouse, list_warehouses, resolve_secret

INITIAL_LOOKBACK = timedelta(days=7)


def check_connection(settings: WarehouseSettings, secret: str | None, now: datetime) -> str:
    with open_history(settings, secret, now, now) as history:
        next(history.rows, None)
        return history.summary


def read_warehouse(db: Database, warehouse: Warehouse, now: datetime) -> QueryCounts:
    try:
        with db.read() as conn:
            secret = resolve_secret(conn, warehouse, warehouse.settings)
        with open_history(warehouse.settings, secret, warehouse.watermark or now - INITIAL_LOOKBACK, now) as history:
            counts = import_history_rows(db, warehouse, history.rows, now)
    except DagwatchError as error:
        if warehouse.settings.is_polled:
            _update_status(db, warehouse, error=str(error))
        raise
    _update_status(db, warehouse, error=None, read_at=now, watermark=history.watermark)
    return counts


def import_files(
    db: Database,
    warehouse: Warehouse,
    files: Sequence[HistoryFile],
    now: datetime,
    date_order: DateOrder | None = None,
    timezone: str = "UTC",
) -> QueryCounts:
    if (zone := parse_timezone(timezone)) is None:
        raise DagwatchError(
            f"Unknown timezone {timezone!r}. Use a name such as Europe/Berlin or an offset such as +01:00.",
            field="timezone",
        )
    counts = import_history_rows(db, warehouse, read_files(warehouse.settings, files, date_order, zone), now)
    _update_status(db, warehouse, read_at=now)
    return counts


def poll_warehouses(db: Database, keys: list[str], now: datetime) -> dict[str, datetime]:
    with db.read() as conn:
        due_warehouses = [
            warehouse
            for warehouse in list_warehouses(conn)
            if str(warehouse.id) in keys and warehouse.settings.is_polled
        ]
    for warehouse in due_warehouses:
        # read_warehouse stores the error in warehouses.error, and the next poll resumes from the same watermark.
        with suppress(DagwatchError):
            read_warehouse(db, warehouse, now)
    return {str(warehouse.id): now + timedelta(seconds=warehouse.settings.interval_s) for warehouse in due_warehouses}


def _update_status(db: Database, warehouse: Warehouse, **values: object) -> None:
    with db.write() as conn:
        conn.execute(warehouses.update().where(warehouses.c.id == warehouse.id).values(values))
