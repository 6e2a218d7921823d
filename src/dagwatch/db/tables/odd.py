"""Open Data Discovery: received data quality tests, and the platforms that Dagwatch publishes to."""

from sqlalchemy import Boolean, Column, Integer, Table

from dagwatch.db.schema import Json, Text, Time, foreign_key_column, metadata

odd_tests = Table(
    "odd_tests",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    Column("oddrn", Text, primary_key=True),
    Column("test", Json),
    # The latest test run that arrived before the test's definition.
    Column("pending_run", Json),
)

odd_platforms = Table(
    "odd_platforms",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    Column("url", Text, nullable=False),
    Column("token", Text, nullable=False),
    Column("oddrn", Text, nullable=False),
    Column("is_registered", Boolean, nullable=False),
    Column("published_at", Time),
    Column("error", Text),
    Column("failures", Integer, nullable=False),
    Column("retry_at", Time),
)

# For each DAG, the digest of what the platform last accepted, or the error that it returned.
odd_dags = Table(
    "odd_dags",
    metadata,
    foreign_key_column("dag_pk", "dags", primary_key=True),
    Column("digest", Text),
    Column("error", Text),
)
