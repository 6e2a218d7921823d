"""Add the inbox and narrowed ways"""

import sqlalchemy as sa
from alembic import op

from dagwatch.db import schema

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "inbox",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("source_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("form", schema.Text(), nullable=False),
        sa.Column("sealed", schema.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("is_set_aside", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name=op.f("fk_inbox_source_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_inbox")),
    )
    op.create_index(op.f("ix_inbox_source_id_is_set_aside"), "inbox", ["source_id", "is_set_aside"], unique=False)
    op.add_column("ways", sa.Column("is_narrowed", sa.Boolean(), nullable=True))
