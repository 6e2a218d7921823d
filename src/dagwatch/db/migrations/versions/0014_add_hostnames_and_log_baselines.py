"""Add the hostnames of failed tries, and the line digests of successful logs."""

import sqlalchemy as sa
from alembic import op

from dagwatch.db.schema import Json, RowId, Text, Time

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("try_details", sa.Column("hostname", Text))
    op.create_table(
        "log_baselines",
        sa.Column("dag_pk", RowId, sa.ForeignKey("dags.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("task_id", Text, primary_key=True),
        sa.Column("observed_at", Time, nullable=False),
        sa.Column("checksum", sa.BigInteger, nullable=False),
        sa.Column("digests", Json, nullable=False),
    )
