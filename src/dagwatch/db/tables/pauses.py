"""Why each paused DAG is paused."""

from sqlalchemy import Boolean, Column, Integer, Table

from dagwatch.db.schema import Json, Text, Time, foreign_key_column, metadata

# The current pause of a DAG. The row is deleted when the DAG is observed unpaused.
dag_pauses = Table(
    "dag_pauses",
    metadata,
    foreign_key_column("dag_pk", "dags", primary_key=True),
    # The pause began between these times. unpaused_at is null if the DAG was never observed unpaused.
    Column("unpaused_at", Time),
    Column("paused_at", Time, nullable=False),
    # True if a request through Dagwatch began it.
    Column("is_requested", Boolean),
    # The values of the latest Dag fact that had them, and when that fact was observed.
    Column("max_failed_runs", Integer),
    Column("is_auto_paused", Boolean),
    Column("user_paused_at", Time),
    Column("observed_at", Time),
    # The run whose failure made Airflow pause the DAG.
    Column("failed_run_id", Text),
    Column("failed_at", Time),
    # The latest pause request through Dagwatch. requested_at is on Airflow's clock, and ends_at on Dagwatch's.
    Column("actor", Text),
    # The actor's access scope. Null if it is unrestricted.
    Column("team_ids", Json),
    Column("reason", Text),
    Column("requested_at", Time),
    Column("ends_at", Time),
    # Why the DAG could not be unpaused at ends_at.
    Column("error", Text),
)
