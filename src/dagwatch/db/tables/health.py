"""Results of runs and tasks, metric rules, and evaluation state."""

from sqlalchemy import Boolean, Column, Float, Index, Integer, Table

from dagwatch.db.schema import Json, Text, Time, foreign_key_column, metadata, primary_key_column

# One row for each ended run (task_id is empty) and each of its ended tasks, aggregated over all map indexes.
# Times are seconds since 1970, which are cheap to decode: every evaluation reads about 100 of these rows.
run_results = Table(
    "run_results",
    metadata,
    foreign_key_column("dag_pk", "dags", primary_key=True),
    Column("task_id", Text, primary_key=True),
    Column("at", Float, primary_key=True),
    foreign_key_column("run_pk", "runs", primary_key=True),
    Column("due", Float, nullable=False),
    Column("end", Float, nullable=False),
    Column("is_failed", Boolean, nullable=False),
    Column("is_flaky", Boolean, nullable=False),
    Column("is_backfill", Boolean, nullable=False),
    # Set only for a success.
    Column("duration_s", Float),
    Column("queued_s", Float),
    # The first failed instance, or else the slowest, and the number of instances that failed or succeeded.
    Column("map_index", Integer, nullable=False),
    Column("try_number", Integer),
    Column("instances", Integer, nullable=False),
    Index(None, "run_pk"),
    sqlite_with_rowid=False,
)

metric_settings = Table(
    "metric_settings",
    metadata,
    primary_key_column(),
    foreign_key_column("source_id", "sources", nullable=True),
    Column("tag", Text),
    Column("dag_id", Text),
    Column("task_id", Text),
    Column("metrics", Json, nullable=False),
)

dag_evaluation_states = Table(
    "dag_evaluation_states",
    metadata,
    foreign_key_column("dag_pk", "dags", primary_key=True),
    foreign_key_column("source_id", "sources"),
    # The last seen schedule and paused state, and when they changed. No run is expected before changed_at.
    Column("schedule_key", Text, nullable=False),
    Column("changed_at", Time),
    # The DAG is evaluated again when the source's watermark reaches this time.
    Column("due_at", Time),
    Index(None, "source_id", "due_at"),
)

# Each earlier value of dag_evaluation_states.schedule_key, so that a replay knows of pauses and schedule changes.
past_schedules = Table(
    "past_schedules",
    metadata,
    foreign_key_column("dag_pk", "dags", primary_key=True),
    Column("ended_at", Time, primary_key=True),
    # Empty for a change that release 0.1.0 observed, which did not store the earlier value.
    Column("schedule_key", Text, nullable=False),
)

source_evaluation_states = Table(
    "source_evaluation_states",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    Column("task_started_at", Time),
    # Keeps the last value of sources.scheduler_seen_at, which Airflow 3 clears when its last scheduler stops.
    Column("scheduler_alive_at", Time),
    # The current outage, or the most recent one if it has ended.
    Column("outage_since", Time),
    Column("recovered_at", Time),
)

# A single row: since when Dagwatch has been running without interruption.
uptime = Table(
    "uptime",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("since", Time, nullable=False),
    Column("alive_at", Time, nullable=False),
)
