"""Sync status and cursors of each source."""

from sqlalchemy import Column, Integer, Table

from dagwatch.db.schema import Json, Text, Time, foreign_key_column, metadata

syncs = Table(
    "syncs",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    # "sync" or "full" while a requested sync has not started.
    Column("request", Text),
    # The status of the current or last sync: running, ok, partial or failed.
    Column("status", Text),
    # The previous sync's error is kept until the current sync finishes.
    Column("error", Text),
    Column("done", Integer, nullable=False, default=0),
    Column("total", Integer, nullable=False, default=0),
    Column("started_at", Time),
    Column("ended_at", Time),
)

cursors = Table(
    "cursors",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    Column("method", Text, primary_key=True),
    Column("cursor", Json),
)
