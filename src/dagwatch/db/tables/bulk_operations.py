"""Operations that clear or mark many runs."""

from sqlalchemy import Boolean, Column, Index, Integer, Table

from dagwatch.db.schema import Json, RowId, Text, Time, foreign_key_column, metadata, primary_key_column

bulk_operations = Table(
    "bulk_operations",
    metadata,
    primary_key_column(),
    Column("action", Text, nullable=False),
    Column("failed_only", Boolean, nullable=False),
    Column("preview_id", Text, nullable=False),
    Column("actor", Text, nullable=False),
    # The actor's user, if any, and access scope. team_ids is null if the scope is unrestricted.
    Column("user_id", RowId),
    Column("team_ids", Json),
    Column("created_at", Time, nullable=False),
    # When the operation started, or last sent a request for a run.
    Column("progressed_at", Time, nullable=False),
    Column("ended_at", Time),
    sqlite_autoincrement=True,
)

bulk_operation_runs = Table(
    "bulk_operation_runs",
    metadata,
    foreign_key_column("operation_id", "bulk_operations", primary_key=True),
    Column("position", Integer, primary_key=True),
    foreign_key_column("dag_pk", "dags"),
    Column("run_id", Text, nullable=False),
    # The run and the changes to its task instances, as previewed.
    Column("state", Text),
    Column("changes", Json, nullable=False),
    Column("status", Text, nullable=False),
    Column("message", Text),
    Column("audit_id", RowId),
    Index(None, "dag_pk"),
)
