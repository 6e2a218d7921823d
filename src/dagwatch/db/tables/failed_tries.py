"""The failed tries that have a cause, and their rollups. All rows are derived from tries and their diagnoses."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, Table, UniqueConstraint, text

from dagwatch.db.schema import Json, RowId, Text, foreign_key_column, metadata
from dagwatch.db.tables.alerts import incident_events

failed_tries = Table(
    "failed_tries",
    metadata,
    # Encodes the time of the failure (see domain/failed_tries.py), so that the search index is in the order of time.
    Column("id", RowId, primary_key=True, autoincrement=False),
    # Not a foreign key: a cascade would delete the row without updating the rollups.
    Column("run_pk", RowId, nullable=False),
    Column("task_id", Text, nullable=False),
    Column("map_index", Integer, nullable=False),
    Column("try_number", Integer, nullable=False),
    foreign_key_column("source_id", "sources"),
    foreign_key_column("dag_pk", "dags"),
    Column("cause_key", Text, nullable=False),
    Column("category", Text, nullable=False),
    # Whether the row is the last_try_id of a row of dag_causes, and of source_causes.
    Column("is_latest_in_dag", Boolean, nullable=False),
    Column("is_latest_in_source", Boolean, nullable=False),
    Column("cause", Text, nullable=False),
    # Indexed by db/text_search.py.
    Column("search_text", Text, nullable=False),
    UniqueConstraint("run_pk", "task_id", "map_index", "try_number"),
    Index(None, "cause_key", "dag_pk", "id"),
    Index(None, "cause_key", "id"),
    Index(None, "dag_pk", "task_id", "id"),
    Index(None, "dag_pk", "is_latest_in_dag", "id"),
    Index(None, "dag_pk", "id"),
    Index(None, "is_latest_in_source", "id"),
    Index(None, "category", "id"),
    Index(None, "source_id", "id"),
)


def _build_rollup_columns() -> list[Column[Any]]:
    return [
        Column("try_count", Integer, nullable=False),
        Column("first_try_id", BigInteger, nullable=False),
        Column("last_try_id", BigInteger, nullable=False),
        # The try count of each UTC date that has any, by ISO date.
        Column("daily_counts", Json, nullable=False),
    ]


dag_causes = Table(
    "dag_causes",
    metadata,
    foreign_key_column("dag_pk", "dags", primary_key=True),
    Column("cause_key", Text, primary_key=True),
    Column("source_id", RowId, nullable=False),
    *_build_rollup_columns(),
    Index(None, "cause_key", "try_count", "last_try_id"),
)

source_causes = Table(
    "source_causes",
    metadata,
    Column("cause_key", Text, primary_key=True),
    foreign_key_column("source_id", "sources", primary_key=True),
    Column("dag_count", Integer, nullable=False),
    *_build_rollup_columns(),
)

failed_tasks = Table(
    "failed_tasks",
    metadata,
    foreign_key_column("dag_pk", "dags", primary_key=True),
    Column("task_id", Text, primary_key=True),
    Column("last_try_id", BigInteger, nullable=False),
)

# These find the incidents of a failed try, and the notes among all events.
Index(None, incident_events.c.run_id, incident_events.c.alert_id)
IS_NOTE = text("kind = 'note'")
Index("ix_incident_events_notes", incident_events.c.id, sqlite_where=IS_NOTE, postgresql_where=IS_NOTE)
