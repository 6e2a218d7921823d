"""Operations whose result is determined asynchronously."""

from sqlalchemy import Boolean, Column, Table

from dagwatch.db.schema import Json, RowId, Text, Time, foreign_key_column, metadata

# The latest operation that stopped a run or marked its running tasks as failed.
stops = Table(
    "stops",
    metadata,
    foreign_key_column("run_pk", "runs", primary_key=True),
    Column("audit_id", RowId, nullable=False),
    Column("asked_at", Time, nullable=False),
    Column("failed_the_run", Boolean, nullable=False),
    # Both are lists of [task_id, map_index, try_number].
    Column("tries", Json, nullable=False),
    Column("unconfirmed", Json, nullable=False),
    Column("status", Text, nullable=False),
    Column("message", Text, nullable=False),
    # A TeardownProgress, if the run had an unfinished teardown task.
    Column("teardown", Json),
)

# The latest rerun of an incident's runs that each access scope started.
reruns = Table(
    "reruns",
    metadata,
    foreign_key_column("incident_id", "incidents", primary_key=True),
    # The ids of the scope's teams, separated by commas. Empty for an unrestricted scope.
    Column("scope_key", Text, primary_key=True),
    Column("actor", Text, nullable=False),
    Column("steps", Json, nullable=False),
    Column("started_at", Time),
)
