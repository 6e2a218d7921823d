"""Store a rerun for each access scope, so that teams rerun their parts of an incident independently."""

import sqlalchemy as sa
from alembic import op

from dagwatch.db.schema import Json, RowId, Text, Time

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.execute("CREATE TABLE previous_reruns AS SELECT * FROM reruns")
    op.drop_table("reruns")
    op.create_table(
        "reruns",
        sa.Column("incident_id", RowId, sa.ForeignKey("incidents.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("scope_key", Text, primary_key=True),
        sa.Column("actor", Text, nullable=False),
        sa.Column("steps", Json, nullable=False),
        sa.Column("started_at", Time),
    )
    op.execute(
        "INSERT INTO reruns (incident_id, scope_key, actor, steps)"
        " SELECT incident_id, '', actor, steps FROM previous_reruns"
    )
    op.drop_table("previous_reruns")
