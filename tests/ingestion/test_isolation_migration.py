from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from alembic import command

from dagwatch.catalog.event_activity import load_active_minutes
from dagwatch.db.engine import open_database
from dagwatch.db.migrations import build_alembic_config
from dagwatch.db.tables.alerts import checks
from dagwatch.db.tables.lineage import nodes
from dagwatch.settings import Settings
from tests.catalog.test_snapshot_migration import insert_row

NOW = datetime.now(UTC)


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
def test_upgrade_scopes_checks_detaches_foreign_jobs_and_seeds_the_cadence(request, tmp_path, dialect):
    url = request.getfixturevalue("postgres").create_database("unisolated") if dialect != "sqlite" else None
    engine = sa.create_engine(
        sa.make_url(url).set(drivername="postgresql+psycopg") if url else f"sqlite:///{tmp_path}/dagwatch.db"
    )
    start_times = [NOW - timedelta(hours=hours) for hours in (3, 1)]
    with engine.begin() as conn:
        command.upgrade(build_alembic_config(conn), "0002")
        for source_id in (1, 2):
            insert_row(conn, "sources", id=source_id, name=f"s{source_id}", options={}, created_at=NOW)
            insert_row(
                conn,
                "lineage_nodes",
                id=source_id,
                kind="job",
                source_id=source_id,
                name="d",
                search_text="",
                same_as=3,
            )
        insert_row(conn, "lineage_nodes", id=3, kind="dag", source_id=1, name="d", search_text="")
        insert_row(conn, "checks", key="passing", passed=True, observed_at=NOW)
        insert_row(conn, "checks", key="failing", passed=False, observed_at=NOW, alert_key=[2, "check_failed"])
        insert_row(conn, "ways", source_id=1, way="openlineage", heard_at=NOW)
        common_values = {"source_id": 1, "is_active": True, "active_at": NOW, "first_seen_at": NOW}
        insert_row(
            conn, "dags", id=1, dag_id="d", tags=[], owners=[], trigger_assets=[], is_paused=False, **common_values
        )
        for time in start_times:
            insert_row(conn, "runs", dag_pk=1, run_id=str(time), sort_at=time, is_complete=True, **common_values)
    engine.dispose()
    with closing(open_database(Settings(home=tmp_path, database_url=url))) as db, db.read() as conn:
        assert set(conn.scalars(sa.select(checks.c.key))) == {"1:passing", "2:passing", "2:failing"}
        assert dict(conn.execute(sa.select(nodes.c.id, nodes.c.canonical_id)).all()) == {1: 3, 2: None, 3: None}
        assert load_active_minutes(conn, 1) == [int(time.timestamp()) // 60 for time in start_times]
