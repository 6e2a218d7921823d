"""The clocks of senders, and their corrected timestamps. A source whose clocks were always correct has no rows."""

from sqlalchemy import BigInteger, Column, Float, Table

from dagwatch.db.schema import Text, Time, foreign_key_column, metadata

# Offsets are the seconds by which the sender's clock is ahead of the server's.
sender_clocks = Table(
    "sender_clocks",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    # Empty for facts that no ingestion method delivered.
    Column("method", Text, primary_key=True),
    # The fields of SenderClock.
    Column("offset_s", Float, nullable=False),
    Column("candidate_offset_s", Float, nullable=False),
    Column("candidate_since", Time),
    # The latest correction, which may have applied to only one fact.
    Column("last_offset_s", Float),
    Column("last_corrected_at", Time),
)

# A repeated timestamp must get the same value, whichever offset applies by then.
corrected_timestamps = Table(
    "corrected_timestamps",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    # Microseconds since 1970, by the sender's clock.
    Column("reported_us", BigInteger, primary_key=True),
    Column("subject", BigInteger, primary_key=True),
    Column("corrected_at", Time, nullable=False),
    sqlite_with_rowid=False,
)
