"""Acknowledged pushes that have not been ingested yet."""

from sqlalchemy import Boolean, Column, Index, Integer, Table

from dagwatch.db.schema import Text, Time, foreign_key_column, metadata, primary_key_column

inbox = Table(
    "inbox",
    metadata,
    primary_key_column(),
    foreign_key_column("source_id", "sources"),
    # "prepared", or in rows of release 0.1.0 the format of the raw request bodies.
    Column("payload_format", Text, nullable=False),
    # One payload for each request, from PreparedFacts.to_json: a MessagePack list, deflated, then encrypted.
    Column("ciphertext", Text, nullable=False),
    Column("size", Integer, nullable=False),
    # Reading or ingesting the row failed. The remaining columns describe the failure.
    Column("is_dead_letter", Boolean, nullable=False),
    Column("failure_count", Integer, nullable=False, server_default="0"),
    Column("retry_at", Time),
    Column("error", Text),
    Index(None, "source_id", "is_dead_letter"),
    # A drain deletes the ids that it read earlier, so SQLite must not reuse the id of a deleted row.
    sqlite_autoincrement=True,
)
