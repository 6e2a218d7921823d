"""Index failed tries by cause and by text. The job that revision 0005 schedules fills the tables"""

from typing import Any

import sqlalchemy as sa
from alembic import op

from dagwatch.db.schema import Json, RowId, Text

revision = "0013"
down_revision = "0012"

_INDEXES = [
    ("failed_tries", ["cause_key", "dag_pk", "id"]),
    ("failed_tries", ["cause_key", "id"]),
    ("failed_tries", ["dag_pk", "task_id", "id"]),
    ("failed_tries", ["dag_pk", "is_latest_in_dag", "id"]),
    ("failed_tries", ["dag_pk", "id"]),
    ("failed_tries", ["is_latest_in_source", "id"]),
    ("failed_tries", ["category", "id"]),
    ("failed_tries", ["source_id", "id"]),
    ("dag_causes", ["cause_key", "try_count", "last_try_id"]),
    ("incident_events", ["run_id", "alert_id"]),
]
_FTS5_INSERT = "INSERT INTO failed_tries_search (rowid, search_text) VALUES (new.id, new.search_text);"
_FTS5_DELETE = """INSERT INTO failed_tries_search (failed_tries_search, rowid, search_text)
    VALUES ('delete', old.id, old.search_text);"""
_SEARCH_INDEX_STATEMENTS = {
    "sqlite": [
        """CREATE VIRTUAL TABLE failed_tries_search USING fts5(search_text, content=failed_tries, content_rowid=id,
            tokenize='trigram case_sensitive 1', detail=none, columnsize=0)""",
        "CREATE VIRTUAL TABLE failed_tries_search_terms USING fts5vocab(failed_tries_search, row)",
        f"CREATE TRIGGER failed_tries_insert AFTER INSERT ON failed_tries BEGIN {_FTS5_INSERT} END",
        f"CREATE TRIGGER failed_tries_delete AFTER DELETE ON failed_tries BEGIN {_FTS5_DELETE} END",
        f"CREATE TRIGGER failed_tries_update AFTER UPDATE ON failed_tries BEGIN {_FTS5_DELETE} {_FTS5_INSERT} END",
    ],
    "postgresql": [
        # The high COST makes the planner use the index instead of calling the function for each row.
        """CREATE FUNCTION extract_trigrams(text) RETURNS tsvector LANGUAGE sql IMMUTABLE STRICT COST 100000 AS
            'SELECT array_to_tsvector(ARRAY(SELECT substr($1, i, 3) FROM generate_series(1, length($1) - 2) i))'""",
        # Each search reads the whole pending list.
        """CREATE INDEX failed_tries_search ON failed_tries USING gin (extract_trigrams(search_text))
            WITH (gin_pending_list_limit = 512)""",
        # Otherwise ANALYZE calls the function for each row of its sample.
        "ALTER INDEX failed_tries_search ALTER COLUMN 1 SET STATISTICS 0",
    ],
}


def _build_columns(column_type: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, nullable=False, autoincrement=False) for name in names]


def _build_rollup_columns() -> list[sa.Column[Any]]:
    return [
        *_build_columns(sa.Integer, "try_count"),
        *_build_columns(sa.BigInteger, "first_try_id", "last_try_id"),
        *_build_columns(Json, "daily_counts"),
    ]


def _build_foreign_key(name: str, table: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([name], [f"{table}.id"], ondelete="CASCADE")


def upgrade() -> None:
    op.create_table(
        "failed_tries",
        *_build_columns(RowId, "id", "run_pk"),
        *_build_columns(Text, "task_id"),
        *_build_columns(sa.Integer, "map_index", "try_number"),
        *_build_columns(RowId, "source_id", "dag_pk"),
        *_build_columns(Text, "cause_key", "category"),
        *_build_columns(sa.Boolean, "is_latest_in_dag", "is_latest_in_source"),
        *_build_columns(Text, "cause", "search_text"),
        _build_foreign_key("source_id", "sources"),
        _build_foreign_key("dag_pk", "dags"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("run_pk", "task_id", "map_index", "try_number"),
    )
    op.create_table(
        "dag_causes",
        *_build_columns(RowId, "dag_pk"),
        *_build_columns(Text, "cause_key"),
        *_build_columns(RowId, "source_id"),
        *_build_rollup_columns(),
        _build_foreign_key("dag_pk", "dags"),
        sa.PrimaryKeyConstraint("dag_pk", "cause_key"),
    )
    op.create_table(
        "source_causes",
        *_build_columns(Text, "cause_key"),
        *_build_columns(RowId, "source_id"),
        *_build_columns(sa.Integer, "dag_count"),
        *_build_rollup_columns(),
        _build_foreign_key("source_id", "sources"),
        sa.PrimaryKeyConstraint("cause_key", "source_id"),
    )
    op.create_table(
        "failed_tasks",
        *_build_columns(RowId, "dag_pk"),
        *_build_columns(Text, "task_id"),
        *_build_columns(sa.BigInteger, "last_try_id"),
        _build_foreign_key("dag_pk", "dags"),
        sa.PrimaryKeyConstraint("dag_pk", "task_id"),
    )
    for table, columns in _INDEXES:
        op.create_index(f"ix_{table}_{'_'.join(columns)}", table, columns)
    is_note = sa.text("kind = 'note'")
    op.create_index(
        "ix_incident_events_notes", "incident_events", ["id"], sqlite_where=is_note, postgresql_where=is_note
    )
    for statement in _SEARCH_INDEX_STATEMENTS[op.get_bind().dialect.name]:
        op.execute(statement)
