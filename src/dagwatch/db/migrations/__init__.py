"""The Alembic history, shared by SQLite and PostgreSQL. A revision id is the numeric prefix of its file name."""

from pathlib import Path

import sqlalchemy as sa
lazy from alembic import command
lazy from alembic.config import Config

from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.domain.errors import DagwatchError

MIGRATIONS_DIRECTORY = Path(__file__).parent
HEAD_REVISION = max(file.name[:4] for file in MIGRATIONS_DIRECTORY.glob("versions/[0-9]*.py"))


def upgrade_schema(conn: sa.Connection) -> None:
    """Runs in the caller's transaction, so a crash leaves the schema unchanged."""
    acquire_lock(conn, Lock.MIGRATIONS)
    current_revision = get_revision(conn)
    if current_revision and current_revision > HEAD_REVISION:
        raise DagwatchError(
            f"This database was written by a later Dagwatch "
            f"(schema revision {current_revision}, supported up to {HEAD_REVISION}). "
            "Upgrade Dagwatch."
        )
    if current_revision != HEAD_REVISION:
        command.upgrade(build_alembic_config(conn), "head")


def get_revision(conn: sa.Connection) -> str | None:
    if not sa.inspect(conn).has_table("alembic_version"):
        return None
    return str(conn.scalar(sa.text("SELECT version_num FROM alembic_version")))


def build_alembic_config(conn: sa.Connection) -> Config:
    config = Config(attributes={"connection": conn})
    config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    return config
