"""Track the teardown of a stopped run."""

import sqlalchemy as sa
from alembic import op

from dagwatch.db.schema import Json

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("stops", sa.Column("teardown", Json))
