"""Warehouses and the queries that tasks ran. Literals are removed from all SQL in these tables."""

from sqlalchemy import BigInteger, Column, Index, LargeBinary, Table

from dagwatch.db.schema import Json, Text, Time, foreign_key_column, metadata, primary_key_column

COUNTER_COLUMNS = ("read", "tagged", "matched", "unparsed")

warehouses = Table(
    "warehouses",
    metadata,
    primary_key_column(),
    Column("name", Text, nullable=False, unique=True),
    Column("settings", Json, nullable=False),
    Column("secret", Text),
    # The next poll starts reading shortly before this time.
    Column("watermark", Time),
    Column("read_at", Time),
    Column("error", Text),
    *(Column(name, BigInteger, nullable=False, default=0) for name in COUNTER_COLUMNS),
    sqlite_autoincrement=True,
)

# Digests of the ids of imported queries, grouped by start time: 8 bytes per query.
seen_queries = Table(
    "seen_queries",
    metadata,
    foreign_key_column("warehouse_id", "warehouses", primary_key=True),
    Column("period", BigInteger, primary_key=True),
    Column("stored_at", Time, nullable=False),
    Column("digests", LargeBinary, nullable=False),
)

# `candidates` lists the tasks that match the tag: either none or more than one.
unmatched_tags = Table(
    "unmatched_tags",
    metadata,
    foreign_key_column("warehouse_id", "warehouses", primary_key=True),
    Column("tag", Text, primary_key=True),
    Column("candidates", Json, nullable=False),
    Column("last_seen_at", Time, nullable=False),
    Column("stored_at", Time, nullable=False),
)

# One row per task, normalized query and origin.
task_queries = Table(
    "task_queries",
    metadata,
    foreign_key_column("dag_pk", "dags", primary_key=True),
    Column("task_id", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("origin", Text, primary_key=True),
    foreign_key_column("warehouse_id", "warehouses", nullable=True),
    Column("sql", Text, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("reads", Json, nullable=False),
    Column("writes", Json, nullable=False),
    Column("error", Text),
    Column("run_id", Text),
    Column("last_seen_at", Time, nullable=False),
    Column("stored_at", Time, nullable=False),
    Index(None, "warehouse_id", "error"),
)

# TaskLineage facts whose queries have not been parsed yet. Parsing is too slow to do during the request.
pending_queries = Table(
    "pending_queries",
    metadata,
    primary_key_column(),
    foreign_key_column("source_id", "sources"),
    Column("activity", LargeBinary, nullable=False),
    Index(None, "source_id", "id"),
)
