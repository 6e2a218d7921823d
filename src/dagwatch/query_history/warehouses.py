"""Stores the settings and secrets of the warehouses whose query history is read."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.auth.changes import Ciphertext, Values
from dagwatch.catalog.sources import get_source
from dagwatch.db.encryption import decrypt_secret, encrypt_secret
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.tables.query_history import COUNTER_COLUMNS, warehouses
from dagwatch.domain.errors import ConflictError, DagwatchError, NotFoundError, set_error_field
from dagwatch.domain.name_validation import check_name
from dagwatch.domain.warehouses import WarehouseSettings


class QueryCounts(BaseModel):
    """Each count is a subset of the preceding one."""

    read: int
    tagged: int
    matched: int
    unparsed: int


@dataclass(frozen=True)
class Warehouse:
    id: int
    name: str
    settings: WarehouseSettings
    has_secret: bool
    watermark: datetime | None
    read_at: datetime | None
    error: str | None
    counts: QueryCounts
    # The editable values, of which `version` is computed.
    values: Values


def _build_warehouse(row: sa.Row[*tuple[Any, ...]]) -> Warehouse:
    settings = WarehouseSettings.model_validate(row.settings)
    counts = QueryCounts(**{name: getattr(row, name) for name in COUNTER_COLUMNS})
    values = {**settings.model_dump(exclude_defaults=True), "secret": Ciphertext(row.secret)}
    return Warehouse(
        row.id, row.name, settings, row.secret is not None, row.watermark, row.read_at, row.error, counts, values
    )


def list_warehouses(conn: sa.Connection) -> list[Warehouse]:
    return [_build_warehouse(row) for row in conn.execute(sa.select(warehouses).order_by(warehouses.c.name))]


def find_warehouse(conn: sa.Connection, name: str) -> Warehouse | None:
    row = conn.execute(sa.select(warehouses).where(warehouses.c.name == name)).first()
    return _build_warehouse(row) if row else None


def get_warehouse(conn: sa.Connection, name: str) -> Warehouse:
    if warehouse := find_warehouse(conn, name):
        return warehouse
    raise NotFoundError(f"There is no warehouse named {name!r}.")


def add_warehouse(
    conn: sa.Connection, name: str, settings: WarehouseSettings, secret: str | None, now: datetime
) -> Warehouse:
    if find_warehouse(conn, name):
        raise ConflictError(f"A warehouse named {name!r} already exists.", field="name")
    return save_warehouse(conn, name, settings, secret, now)


def save_warehouse(
    conn: sa.Connection, name: str, settings: WarehouseSettings, secret: str | None, now: datetime
) -> Warehouse:
    """Adds a warehouse or replaces its settings. If `secret` is empty, the stored secret is kept."""
    stored = find_warehouse(conn, check_name(name, "warehouse"))
    if settings.source:
        with set_error_field("settings.source"):
            get_source(conn, settings.source)
    if secret and not settings.is_polled:
        raise DagwatchError(
            "A secret was given, but this warehouse is not polled. Enter a username, or omit the secret.",
            field="secret",
        )
    secret = resolve_secret(conn, stored, settings, secret)
    values = {
        "settings": settings.model_dump(exclude_defaults=True),
        "secret": secret and encrypt_secret(conn, secret),
        "error": None,
    }
    if stored is None:
        conn.execute(warehouses.insert().values(name=name, **values))
    else:
        # New settings may match queries that were skipped, so the watermark is reset to re-read INITIAL_LOOKBACK.
        watermark = stored.watermark if stored.settings == settings else None
        conn.execute(warehouses.update().where(warehouses.c.id == stored.id).values(watermark=watermark, **values))
    saved = get_warehouse(conn, name)
    if settings.is_polled:
        schedule_jobs(conn, JobKind.POLL_WAREHOUSE, [saved.id], now)
    return saved


def resolve_secret(
    conn: sa.Connection, stored: Warehouse | None, settings: WarehouseSettings, new_secret: str | None = None
) -> str | None:
    """Returns `new_secret` if set, otherwise the stored secret, provided that the warehouse's address is unchanged."""
    if new_secret or not stored or not stored.has_secret or not settings.is_polled:
        return new_secret or None
    if not settings.has_same_endpoint(stored.settings):
        raise DagwatchError(
            "A stored secret is sent only to the host it was entered for. Enter it again.", field="secret"
        )
    return decrypt_secret(
        conn, conn.execute(sa.select(warehouses.c.secret).where(warehouses.c.id == stored.id)).scalar_one()
    )


def remove_warehouse(conn: sa.Connection, name: str) -> None:
    """The lineage edges derived from its queries are kept."""
    conn.execute(warehouses.delete().where(warehouses.c.id == get_warehouse(conn, name).id))
