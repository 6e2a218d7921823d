"""Deadlines and the status of each of their occurrences."""

from sqlalchemy import Boolean, Column, Float, Index, Table

from dagwatch.db.schema import Json, Text, Time, foreign_key_column, metadata, primary_key_column

deadlines = Table(
    "deadlines",
    metadata,
    primary_key_column(),
    Column("name", Text, nullable=False, unique=True),
    # Null for a deadline on a dataset.
    foreign_key_column("source_id", "sources", nullable=True),
    Column("definition", Json, nullable=False),
    # Occurrences before this time are not evaluated.
    Column("since", Time, nullable=False),
    sqlite_autoincrement=True,
)

# One row for each due time of a deadline, up to and including the next one.
deadline_occurrences = Table(
    "deadline_occurrences",
    metadata,
    foreign_key_column("deadline_id", "deadlines", primary_key=True),
    Column("due_at", Time, primary_key=True),
    # False once the occurrence is final.
    Column("is_open", Boolean, nullable=False),
    Column("opens_at", Time),
    Column("status", Text, nullable=False),
    Column("summary", Text, nullable=False),
    Column("delivered_at", Time),
    Column("expected_at", Time),
    Column("earliest_at", Time),
    Column("latest_at", Time),
    Column("chance_of_miss", Float),
    Column("path", Json, nullable=False),
    Column("alerting_since", Time),
    Column("safe_since", Time),
    # The forecast range one hour before the expected time, recorded to measure forecast accuracy.
    Column("recorded_earliest_at", Time),
    Column("recorded_latest_at", Time),
    Index(None, "is_open", "deadline_id"),
)

# The DAGs whose changes can affect a deadline's forecast.
deadline_dags = Table(
    "deadline_dags",
    metadata,
    foreign_key_column("dag_pk", "dags", primary_key=True),
    foreign_key_column("deadline_id", "deadlines", primary_key=True),
    Index(None, "deadline_id"),
)
