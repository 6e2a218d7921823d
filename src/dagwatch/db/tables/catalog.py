"""DAGs, tasks, runs and tries. A column named *_id holds Airflow's id, and one named *_pk a Dagwatch row id."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Float, Index, Integer, Table, UniqueConstraint, true

from dagwatch.db.schema import Json, Text, Time, foreign_key_column, metadata, primary_key_column


def _build_active_columns() -> list[Column[Any]]:
    # is_active becomes false when a snapshot omits the row. active_at is when the is_active value was observed.
    return [Column("is_active", Boolean, nullable=False), Column("active_at", Time, nullable=False)]


def _build_try_key_columns() -> list[Column[Any]]:
    return [
        foreign_key_column("run_pk", "runs", primary_key=True),
        Column("task_id", Text, primary_key=True),
        Column("map_index", Integer, primary_key=True),
        Column("try_number", Integer, primary_key=True),
    ]


dags = Table(
    "dags",
    metadata,
    primary_key_column(),
    foreign_key_column("source_id", "sources"),
    Column("dag_id", Text, nullable=False),
    Column("schedule", Text),
    Column("interval_s", Float),
    Column("timezone", Text),
    Column("tags", Json, nullable=False, default=[]),
    Column("owners", Json, nullable=False, default=[]),
    Column("description", Text),
    Column("is_paused", Boolean, nullable=False, default=False),
    Column("fileloc", Text),
    Column("next_run_at", Time),
    Column("max_active_runs", Integer),
    Column("trigger_assets", Json, nullable=False, default=[]),
    Column("airflow_team", Text),
    Column("first_seen_at", Time, nullable=False),
    *_build_active_columns(),
    # is_active is is_reported_active, as of active_at, unless a filtered snapshot omitted the DAG later, at omitted_at.
    Column("is_reported_active", Boolean, nullable=False, server_default=true()),
    Column("omitted_at", Time),
    Column("field_versions", Json),
    UniqueConstraint("source_id", "dag_id"),
    sqlite_autoincrement=True,
)

tasks = Table(
    "tasks",
    metadata,
    primary_key_column(),
    foreign_key_column("dag_pk", "dags"),
    Column("task_id", Text, nullable=False),
    Column("operator", Text),
    Column("retries", Integer),
    Column("retry_delay_s", Float),
    Column("pool", Text),
    Column("queue", Text),
    Column("timeout_s", Float),
    Column("trigger_rule", Text),
    Column("is_mapped", Boolean, nullable=False, default=False),
    Column("group_id", Text),
    Column("downstream_task_ids", Json, nullable=False, default=[]),
    Column("inlets", Json, nullable=False, default=[]),
    Column("outlets", Json, nullable=False, default=[]),
    Column("links", Json, nullable=False, default=[]),
    *_build_active_columns(),
    Column("field_versions", Json),
    UniqueConstraint("dag_pk", "task_id"),
)

runs = Table(
    "runs",
    metadata,
    primary_key_column(),
    foreign_key_column("dag_pk", "dags"),
    Column("run_id", Text, nullable=False),
    foreign_key_column("source_id", "sources"),
    Column("run_type", Text),
    Column("state", Text),
    Column("logical_date", Time),
    Column("run_after", Time),
    Column("queued_at", Time),
    Column("started_at", Time),
    Column("ended_at", Time),
    Column("conf", Json),
    Column("is_complete", Boolean, nullable=False, default=True),
    Column("first_seen_at", Time, nullable=False),
    # The sort key of runs: the first non-null of run_after, logical_date, queued_at, started_at and first_seen_at.
    Column("sort_at", Time, nullable=False),
    # The latest end reported by a provisional fact, and the unfinished state from Airflow's database that it overrides.
    Column("provisional_state", Text),
    Column("provisional_ended_at", Time),
    Column("superseded_state", Text),
    *_build_active_columns(),
    Column("field_versions", Json),
    UniqueConstraint("dag_pk", "run_id"),
    Index(None, "dag_pk", "sort_at", "id"),
    Index(None, "source_id", "sort_at", "id"),
    Index(None, "state", "source_id", "sort_at", "id"),
    sqlite_autoincrement=True,
)

tries = Table(
    "tries",
    metadata,
    *_build_try_key_columns(),
    Column("after_try", Integer, nullable=False, default=0),
    Column("state", Text),
    Column("queued_at", Time),
    Column("started_at", Time),
    Column("ended_at", Time),
    Column("pool", Text),
    # The earliest known start of a try that was suspended. If Airflow reports a later start, that one is stored in
    # resumed_at, and started_at equals first_started_at.
    Column("first_started_at", Time),
    Column("resumed_at", Time),
    # True for the one try that has the task instance's current state.
    Column("is_latest", Boolean, nullable=False, default=True),
    Column("field_versions", Json),
    sqlite_with_rowid=False,
)

try_details = Table(
    "try_details",
    metadata,
    *_build_try_key_columns(),
    Column("error", Text),
    Column("peak_memory_bytes", BigInteger),
    Column("field_versions", Json),
    Column("log", Text),
    Column("hostname", Text),
)

# The latest snapshot (complete id list) of each scope. dag_id is empty for the snapshot of DAGs.
snapshots = Table(
    "snapshots",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    Column("of", Text, primary_key=True),
    Column("dag_id", Text, primary_key=True),
    Column("observed_at", Time, nullable=False),
    Column("since", Time),
    Column("ids", Json, nullable=False),
)

# The recent snapshots of DAGs from senders with globs, which are not stored in `snapshots`.
filtered_snapshots = Table(
    "filtered_snapshots",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    Column("method", Text, primary_key=True),
    Column("observed_at", Time, primary_key=True),
    Column("filter_key", Text),
    Column("ids", Json, nullable=False),
)

# Every version of every DAG file. The current one has the latest last_seen_at.
code = Table(
    "code",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    Column("fileloc", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("first_seen_at", Time, nullable=False),
    Column("last_seen_at", Time, nullable=False),
    Column("text", Text, nullable=False),
)

# `files` is a list of {"fileloc", "error"} with all of the source's current import errors.
import_errors = Table(
    "import_errors",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    Column("observed_at", Time, nullable=False),
    Column("files", Json, nullable=False),
)
