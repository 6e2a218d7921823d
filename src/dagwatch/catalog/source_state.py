"""Merges source-level facts: heartbeats, spool backlogs and import errors."""

from datetime import datetime
from operator import attrgetter

import msgspec
import sqlalchemy as sa

from dagwatch.db.tables.catalog import dags, import_errors
from dagwatch.db.tables.clocks import sender_clocks
from dagwatch.db.tables.sources import ingestion_methods, sources, spools
from dagwatch.db.unit_of_work import UnitOfWork
from dagwatch.domain.facts import Heartbeat, ImportErrors, IngestionMethod, SpoolBacklog
from dagwatch.domain.merging import VersionedFields, make_version

SOURCE_FIELDS = VersionedFields({"airflow_version": 0, "web_url": 1, "scheduler_seen_at": 2}, compact_count=3)

# For a query on `dags`: the offset in seconds of the clock by which Airflow schedules the DAG's runs.
SCHEDULER_CLOCK_OFFSET = sa.func.coalesce(
    sa.select(sender_clocks.c.offset_s)
    .select_from(ingestion_methods)
    .outerjoin(
        sender_clocks,
        (sender_clocks.c.source_id == ingestion_methods.c.source_id)
        & (sender_clocks.c.method == ingestion_methods.c.method),
    )
    .where(ingestion_methods.c.source_id == dags.c.source_id)
    .order_by(ingestion_methods.c.watermark.desc().nulls_last(), ingestion_methods.c.last_received_at.desc())
    .limit(1)
    .correlate(dags)
    .scalar_subquery(),
    0.0,
).label("clock_offset_s")

LAST_RECEIVED_AT = sa.select(sa.func.max(ingestion_methods.c.last_received_at)).scalar_subquery()


def store_heartbeats(
    conn: sa.Connection, source_id: int, method: IngestionMethod, facts: list[Heartbeat], now: datetime
) -> None:
    method_rows = UnitOfWork(conn, ingestion_methods, ("source_id", "method"), {(source_id, method)})
    row = method_rows[source_id, method]
    row["last_received_at"] = now
    for fact in facts:
        if row["watermark"] is None or fact.observed_at > row["watermark"]:
            row["watermark"], row["interval_s"] = fact.observed_at, fact.interval_s
            row["is_filtered"] = fact.is_narrowed
    method_rows.save_changes()
    if facts:
        is_this_source = sources.c.id == source_id
        columns = [sources.c[name] for name in (*SOURCE_FIELDS.indexes, "field_versions")]
        source = conn.execute(sa.select(*columns).where(is_this_source)).one()._asdict()
        for fact in facts:
            reported_values = msgspec.to_builtins(fact, builtin_types=(datetime,))
            SOURCE_FIELDS.merge_values(source, reported_values, make_version(fact.observed_at, rank=not fact.is_hint))
        conn.execute(sources.update().where(is_this_source).values(source))


def store_backlogs(conn: sa.Connection, source_id: int, facts: list[SpoolBacklog]) -> None:
    rows = UnitOfWork(conn, spools, ("source_id", "spool_id"), {(source_id, fact.spool_id) for fact in facts})
    for fact in facts:
        row = rows[source_id, fact.spool_id]
        if row["observed_at"] is None or fact.observed_at > row["observed_at"]:
            row |= {"waiting": fact.waiting, "dropped": fact.dropped, "observed_at": fact.observed_at}
    rows.save_changes()


def store_import_errors(conn: sa.Connection, source_id: int, facts: list[ImportErrors]) -> None:
    if not facts:
        return
    fact = max(facts, key=attrgetter("observed_at"))
    rows = UnitOfWork(conn, import_errors, ("source_id",), {(source_id,)})
    row = rows[source_id,]
    if row["observed_at"] is None or fact.observed_at > row["observed_at"]:
        row |= {"observed_at": fact.observed_at, "files": msgspec.to_builtins(fact.files)}
    rows.save_changes()


def get_method_watermark(conn: sa.Connection, source_id: int, method: IngestionMethod) -> datetime | None:
    watermark: datetime | None = conn.scalar(
        sa.select(ingestion_methods.c.watermark).filter_by(source_id=source_id, method=method)
    )
    return watermark
