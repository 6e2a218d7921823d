"""Let silences start later, recur and have a name, and keep those that were ended."""

import sqlalchemy as sa
from alembic import op

from dagwatch.db.schema import Json, Text, Time

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    conn = op.get_bind()
    is_sqlite = conn.dialect.name == "sqlite"
    # SQLite rebuilds the table, which would let it reuse the ids of deleted silences.
    last_id = conn.scalar(sa.text("SELECT seq FROM sqlite_sequence WHERE name = 'silences'")) if is_sqlite else None
    with op.batch_alter_table("silences", table_kwargs={"sqlite_autoincrement": True}) as table:
        table.alter_column("ends_at", existing_type=Time, nullable=True)
        table.add_column(sa.Column("starts_at", Time))
        table.add_column(sa.Column("window", Json))
        table.add_column(sa.Column("timezone", Text, nullable=False, server_default="UTC"))
        table.add_column(sa.Column("ended_by", Text))
        table.add_column(sa.Column("name", Text))
    if last_id:
        conn.execute(sa.text("DELETE FROM sqlite_sequence WHERE name = 'silences'"))
        conn.execute(sa.text("INSERT INTO sqlite_sequence VALUES ('silences', :seq)"), {"seq": last_id})
