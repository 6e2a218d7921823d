"""Store the team that Airflow assigns to each DAG."""

import sqlalchemy as sa
from alembic import op

from dagwatch.db.schema import Text

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("dags", sa.Column("airflow_team", Text))
