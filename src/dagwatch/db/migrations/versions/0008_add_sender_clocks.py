"""Add the clocks of senders, and enqueue the repair of stored timestamps that are in the future."""

import sqlalchemy as sa
from alembic import op

from dagwatch.db.schema import EPOCH, RowId, Text, Time

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "sender_clocks",
        sa.Column("source_id", RowId, sa.ForeignKey("sources.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("method", Text, primary_key=True),
        sa.Column("offset_s", sa.Float, nullable=False),
        sa.Column("candidate_offset_s", sa.Float, nullable=False),
        sa.Column("candidate_since", Time),
        sa.Column("last_offset_s", sa.Float),
        sa.Column("last_corrected_at", Time),
    )
    op.create_table(
        "corrected_timestamps",
        sa.Column("source_id", RowId, sa.ForeignKey("sources.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("reported_us", sa.BigInteger, primary_key=True),
        sa.Column("subject", sa.BigInteger, primary_key=True),
        sa.Column("corrected_at", Time, nullable=False),
        sqlite_with_rowid=False,
    )
    # The repair is a job because it needs the latest schema, and also runs after the server's clock steps back.
    if op.get_bind().scalar(sa.text("SELECT count(*) FROM sources")):
        columns = (sa.column("kind", Text), sa.column("key", Text), sa.column("due_at", Time))
        job = {"kind": "repair_timestamps", "key": "", "due_at": EPOCH, "failures": 0}
        op.bulk_insert(sa.table("queued_jobs", *columns, sa.column("failures")), [job])
