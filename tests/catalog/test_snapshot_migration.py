"""Revision 0002 stored filtered and unfiltered snapshots of DAGs alike, and deactivated DAGs by either."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from alembic import command

from dagwatch.catalog.sources import get_source
from dagwatch.db.engine import open_database
from dagwatch.db.migrations import build_alembic_config
from dagwatch.db.schema import Json, Time
from dagwatch.db.tables.catalog import dags
from dagwatch.domain.facts import Run, Snapshot
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from dagwatch.settings import Settings

LISTED_AT = datetime(2026, 3, 1, tzinfo=UTC)
NOW = LISTED_AT + timedelta(hours=1)


def insert_row(conn, table_name, **values):
    types = {datetime: Time, list: Json, dict: Json, bool: sa.Boolean}
    columns = [sa.column(name, types.get(type(value))) for name, value in values.items()]
    conn.execute(sa.table(table_name, *columns).insert().values(values))


def create_revision_0002(url, other_method):
    engine = sa.create_engine(url)
    with engine.begin() as conn:
        command.upgrade(build_alembic_config(conn), "0002")
        insert_row(conn, "sources", id=1, name="prod", options={}, created_at=LISTED_AT)
        insert_row(conn, "ways", source_id=1, way="plugin", heard_at=LISTED_AT, is_narrowed=True)
        insert_row(conn, "ways", source_id=1, way=other_method, heard_at=LISTED_AT)
        insert_row(conn, "listings", source_id=1, of="dags", dag_id="", observed_at=LISTED_AT, ids=["kept", "deleted"])
        for dag_id, is_active in {"kept": True, "deleted": True, "unlisted": False, "gone": False}.items():
            defaults = {"tags": [], "owners": [], "trigger_assets": [], "is_paused": False, "first_seen_at": LISTED_AT}
            insert_row(conn, "dags", source_id=1, dag_id=dag_id, is_active=is_active, active_at=LISTED_AT, **defaults)
    engine.dispose()


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
@pytest.mark.parametrize(
    ("other_method", "expected_ids"),
    # Beside `extract`, the stored snapshot may not be the plugin's, so the plugin's omission proves nothing.
    [("openlineage", {"kept", "unlisted"}), ("extract", {"kept", "unlisted", "deleted"})],
)
def test_upgrade_keeps_the_plugins_snapshot_and_a_new_run_reactivates_a_dag(
    request, tmp_path, dialect, other_method, expected_ids
):
    url = request.getfixturevalue("postgres").create_database(f"old_{other_method}") if dialect != "sqlite" else None
    engine_url = sa.make_url(url).set(drivername="postgresql+psycopg") if url else f"sqlite:///{tmp_path}/dagwatch.db"
    create_revision_0002(engine_url, other_method)
    run = Run(observed_at=NOW, dag_id="unlisted", run_id="r", started_at=NOW)
    snapshot = Snapshot(observed_at=NOW + timedelta(minutes=1), of="dags", ids=["kept"], is_narrowed=True)
    with closing(open_database(Settings(home=tmp_path, database_url=url))) as db, db.write() as conn:
        source = get_source(conn, "prod")
        batches = [PreparedFacts(source, other_method, [run]), PreparedFacts(source, "plugin", [snapshot])]
        ingest_facts(conn, batches, NOW)
        assert set(conn.scalars(sa.select(dags.c.dag_id).where(dags.c.is_active))) == expected_ids
