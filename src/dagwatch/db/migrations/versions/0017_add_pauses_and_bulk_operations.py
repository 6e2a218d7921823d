"""Add the pauses of DAGs, and operations on many runs."""

import sqlalchemy as sa
from alembic import op

from dagwatch.db.schema import Json, RowId, Text, Time

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.create_table(
        "dag_pauses",
        sa.Column("dag_pk", RowId, sa.ForeignKey("dags.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("unpaused_at", Time),
        sa.Column("paused_at", Time, nullable=False),
        sa.Column("is_requested", sa.Boolean),
        sa.Column("max_failed_runs", sa.Integer),
        sa.Column("is_auto_paused", sa.Boolean),
        sa.Column("user_paused_at", Time),
        sa.Column("observed_at", Time),
        sa.Column("failed_run_id", Text),
        sa.Column("failed_at", Time),
        sa.Column("actor", Text),
        sa.Column("team_ids", Json),
        sa.Column("reason", Text),
        sa.Column("requested_at", Time),
        sa.Column("ends_at", Time),
        sa.Column("error", Text),
    )
    # Without a row, the next sync would treat an old pause as a new one.
    op.execute("INSERT INTO dag_pauses (dag_pk, paused_at) SELECT id, active_at FROM dags WHERE is_paused")
    op.create_table(
        "bulk_operations",
        sa.Column("id", RowId, primary_key=True),
        sa.Column("action", Text, nullable=False),
        sa.Column("failed_only", sa.Boolean, nullable=False),
        sa.Column("preview_id", Text, nullable=False),
        sa.Column("actor", Text, nullable=False),
        sa.Column("user_id", RowId),
        sa.Column("team_ids", Json),
        sa.Column("created_at", Time, nullable=False),
        sa.Column("progressed_at", Time, nullable=False),
        sa.Column("ended_at", Time),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "bulk_operation_runs",
        sa.Column("operation_id", RowId, sa.ForeignKey("bulk_operations.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("dag_pk", RowId, sa.ForeignKey("dags.id", ondelete="CASCADE"), nullable=False),
        sa.Column("run_id", Text, nullable=False),
        sa.Column("state", Text),
        sa.Column("changes", Json, nullable=False),
        sa.Column("status", Text, nullable=False),
        sa.Column("message", Text),
        sa.Column("audit_id", RowId),
    )
    op.create_index("ix_bulk_operation_runs_dag_pk", "bulk_operation_runs", ["dag_pk"])
