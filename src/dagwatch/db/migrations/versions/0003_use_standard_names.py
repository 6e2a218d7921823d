"""Use standard names for tables and columns, record the failures of inbox rows, and keep filtered snapshots apart"""

from typing import Literal

import sqlalchemy as sa
from alembic import op

from dagwatch.db.schema import Json, RowId, Text, Time

revision = "0003"
down_revision = "0002"

TABLES = {
    "dag_watches": "dag_evaluation_states",
    "deadline_days": "deadline_occurrences",
    "handovers": "authorization_codes",
    "lineage_twins": "lineage_alias_pairs",
    "listings": "snapshots",
    "notices": "notification_states",
    "outcomes": "run_results",
    "passes": "session_tokens",
    "source_watches": "source_evaluation_states",
    "waiting_queries": "pending_queries",
    "ways": "ingestion_methods",
    "work": "queued_jobs",
}
# Keyed by the table name of revision 0002.
COLUMNS = {
    "alerts": {
        "blames": "cause_task_keys",
        "is_live": "in_open_incident",
        "occurrence": "occurrence_key",
        "signatures": "fingerprints",
    },
    "cursors": {"way": "method"},
    "dag_watches": {"plan": "schedule_key"},
    "dags": {"stamp": "field_versions"},
    "deadline_days": {"told_earliest_at": "recorded_earliest_at", "told_latest_at": "recorded_latest_at"},
    "deadlines": {"form": "definition"},
    "inbox": {"form": "payload_format", "is_set_aside": "is_dead_letter", "sealed": "ciphertext"},
    "incidents": {"relapses": "recurrence_count", "topic": "correlation_key"},
    "key_check": {"sealed": "ciphertext"},
    "lineage_edges": {"part": "role"},
    "lineage_nodes": {"same_as": "canonical_id"},
    "notices": {"extent": "scope", "has_grown": "has_escalated", "threads": "dedup_keys"},
    "odd_dags": {"refusal": "error"},
    "odd_tests": {"waiting_run": "pending_run"},
    "runs": {
        "hinted_end": "provisional_ended_at",
        "hinted_state": "provisional_state",
        "overtaken_state": "superseded_state",
        "stamp": "field_versions",
    },
    "sources": {"stamp": "field_versions"},
    "tasks": {"stamp": "field_versions"},
    "tries": {"stamp": "field_versions"},
    "try_details": {"stamp": "field_versions"},
    "warehouses": {"complete_at": "watermark"},
    "ways": {"complete_at": "watermark", "heard_at": "last_received_at", "is_narrowed": "is_filtered", "way": "method"},
    "work": {"again_at": "rescheduled_at"},
}


def upgrade() -> None:
    for table in sorted({*TABLES, *COLUMNS}):
        new_table = TABLES.get(table, table)
        if new_table != table:
            op.rename_table(table, new_table)
        for column, new_column in COLUMNS.get(table, {}).items():
            op.alter_column(new_table, column, new_column_name=new_column)
        _rename_indexes(new_table)
        if op.get_bind().dialect.name == "postgresql" and new_table != table:
            _rename_constraints(table, new_table)
    _extend_inbox()
    _separate_filtered_snapshots()


def _extend_inbox() -> None:
    recreate: Literal["always", "never"] = "always" if op.get_bind().dialect.name == "sqlite" else "never"
    with op.batch_alter_table("inbox", recreate=recreate, table_kwargs={"sqlite_autoincrement": True}) as inbox:
        inbox.add_column(sa.Column("failure_count", sa.Integer, nullable=False, server_default="0"))
        inbox.add_column(sa.Column("retry_at", Time))
        inbox.add_column(sa.Column("error", Text))


def _separate_filtered_snapshots() -> None:
    op.add_column("dags", sa.Column("is_reported_active", sa.Boolean, nullable=False, server_default=sa.true()))
    op.add_column("dags", sa.Column("omitted_at", Time))
    op.execute("UPDATE dags SET is_reported_active = is_active WHERE NOT is_active")
    op.create_table(
        "filtered_snapshots",
        sa.Column("source_id", RowId, nullable=False),
        sa.Column("method", Text, nullable=False),
        sa.Column("observed_at", Time, nullable=False),
        sa.Column("filter_key", Text),
        sa.Column("ids", Json, nullable=False),
        sa.ForeignKeyConstraint(
            ["source_id"], ["sources.id"], name="fk_filtered_snapshots_source_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", "method", "observed_at", name="pk_filtered_snapshots"),
    )
    # Revision 0002 did not store a snapshot's method. It is certain only if no other method could have sent it.
    op.execute("""
        INSERT INTO filtered_snapshots (source_id, method, observed_at, ids)
        SELECT snapshots.source_id, sender.method, observed_at, ids
        FROM snapshots JOIN ingestion_methods sender ON sender.source_id = snapshots.source_id AND sender.is_filtered
        WHERE snapshots."of" = 'dags' AND NOT EXISTS (
            SELECT 1 FROM ingestion_methods other
            WHERE other.source_id = sender.source_id AND other.method NOT IN (sender.method, 'openlineage', 'odd')
        )
    """)
    op.execute("""
        DELETE FROM snapshots WHERE "of" = 'dags' AND source_id IN (SELECT source_id FROM filtered_snapshots)
    """)


def _rename_indexes(table: str) -> None:
    """Recreates each index whose name no longer follows from its table and columns. SQLite cannot rename one."""
    for index in sa.inspect(op.get_bind()).get_indexes(table):
        name, columns = str(index["name"]), [str(column) for column in index["column_names"]]
        expected_name = "_".join(["ix", table, *columns])
        if name.startswith("ix_") and name not in (expected_name, "ix_lineage_edges_links"):
            op.drop_index(name, table)
            op.create_index(expected_name, table, columns, **index.get("dialect_options", {}))


def _rename_constraints(old_table: str, table: str) -> None:
    inspector = sa.inspect(op.get_bind())
    for name in [
        inspector.get_pk_constraint(table)["name"],
        *(key["name"] for key in inspector.get_foreign_keys(table)),
    ]:
        op.execute(f"ALTER TABLE {table} RENAME CONSTRAINT {name} TO {str(name).replace(old_table, table, 1)}")
