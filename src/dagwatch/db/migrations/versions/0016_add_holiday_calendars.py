"""Add holiday calendars."""

import sqlalchemy as sa
from alembic import op

from dagwatch.db.schema import Json, RowId, Text

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.create_table(
        "holiday_calendars",
        sa.Column("id", RowId, nullable=False),
        sa.Column("name", Text, nullable=False),
        sa.Column("country", Text),
        sa.Column("subdivision", Text),
        sa.Column("dates", Json, nullable=False),
        sa.Column("timezone", Text),
        sa.PrimaryKeyConstraint("id", name="pk_holiday_calendars"),
        sa.UniqueConstraint("name", name="uq_holiday_calendars_name"),
    )
