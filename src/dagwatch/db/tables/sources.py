"""The monitored Airflow installations, and when data was last received from each."""

from sqlalchemy import Boolean, Column, Float, Integer, Table

from dagwatch.db.schema import Json, Text, Time, foreign_key_column, metadata, primary_key_column

sources = Table(
    "sources",
    metadata,
    primary_key_column(),
    Column("name", Text, nullable=False, unique=True),
    Column("url", Text),
    Column("credentials", Text),
    Column("options", Json, nullable=False),
    Column("created_at", Time, nullable=False),
    Column("airflow_version", Text),
    Column("web_url", Text),
    Column("scheduler_seen_at", Time),
    Column("field_versions", Json),
    # Ids are never reused, because queued jobs and URLs may still refer to a deleted source.
    sqlite_autoincrement=True,
)

ingestion_methods = Table(
    "ingestion_methods",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    Column("method", Text, primary_key=True),
    Column("last_received_at", Time, nullable=False),
    # From the latest heartbeat: everything that happened before the watermark has been reported.
    Column("watermark", Time),
    Column("interval_s", Float),
    Column("is_filtered", Boolean),
)

spools = Table(
    "spools",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    Column("spool_id", Text, primary_key=True),
    Column("waiting", Integer, nullable=False),
    Column("dropped", Integer, nullable=False),
    Column("observed_at", Time, nullable=False),
)
