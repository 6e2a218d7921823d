"""What is known about the senders of each source: their invalid input, their watermarks and their cadence."""

from sqlalchemy import BigInteger, Column, Float, LargeBinary, Table

from dagwatch.db.schema import Text, Time, foreign_key_column, metadata

# The events, facts and entities that were rejected or stored only in part.
invalid_inputs = Table(
    "invalid_inputs",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    Column("item_count", BigInteger, nullable=False),
    Column("last_error", Text, nullable=False),
    Column("last_received_at", Time, nullable=False),
)

# The latest heartbeat of each plugin or extract that has its own globs.
filtered_watermarks = Table(
    "filtered_watermarks",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    Column("method", Text, primary_key=True),
    # Empty if the sender reports none.
    Column("filter_key", Text, primary_key=True),
    Column("first_received_at", Time, nullable=False),
    Column("last_received_at", Time, nullable=False),
    Column("watermark", Time, nullable=False),
    Column("interval_s", Float),
)

# The recent minutes in which a source's OpenLineage and ODD senders were active.
event_activity = Table(
    "event_activity",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    # In minutes since 1970.
    Column("last_minute", BigInteger, nullable=False),
    # A big-endian integer. Bit n is set if minute `last_minute - n` was active.
    Column("bitmap", LargeBinary, nullable=False),
    # The root run of the latest job that was recorded.
    Column("last_root_run", Text),
)
