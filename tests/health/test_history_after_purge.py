"""History outlives Airflow's copy of it."""

from contextlib import closing
from datetime import timedelta

import pytest
import sqlalchemy as sa
from alembic import command

from dagwatch import worker
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.catalog.dags import describe_dag, get_dag_row
from dagwatch.db.engine import open_database
from dagwatch.db.migrations import build_alembic_config
from dagwatch.db.tables.catalog import runs, tries
from dagwatch.db.tables.health import past_schedules, run_results
from dagwatch.db.tables.sources import sources
from dagwatch.domain import facts as f
from dagwatch.health.charts import build_charts
from dagwatch.health.history import load_history
from dagwatch.settings import Settings
from tests.catalog.test_snapshot_migration import insert_row
from tests.health.conftest import START_TIME


def purge_runs(harness, kept_ids=()):
    harness.send_heartbeat(seconds=1)
    harness.ingest_facts(f.Snapshot(observed_at=harness.now, of="runs", dag_id="etl", ids=list(kept_ids)))


def load_points(harness):
    with harness.db.read() as conn:
        history = load_history(conn, UNRESTRICTED, "prod", "etl")
        charts = [build_charts(history, task_id, 100, None, harness.now) for task_id in ("", "load")]
    return {series.metric: series.points for chart in charts for series in chart.items}


@pytest.mark.both_databases
@pytest.mark.parametrize("are_tries_pruned", [False, True])
def test_purge_keeps_charts_and_baselines(harness, are_tries_pruned):
    facts = harness.make_past_runs(30)
    harness.send_heartbeat(harness.make_dag(), *facts)
    points = load_points(harness)
    assert [len(series) for series in points.values()] == [29, 30, 30, 30, 30]
    if are_tries_pruned:
        with harness.db.write() as conn:
            conn.execute(tries.delete())
    purge_runs(harness, {fact.run_id for fact in facts[-8:]})
    assert load_points(harness) == points
    start = harness.now
    harness.advance_clock(minutes=25)
    harness.send_heartbeat(*harness.make_run(start, 1400))
    assert harness.list_alert_kinds() == ["execution_time"]


@pytest.mark.parametrize("kept_count", [0, 1])
def test_purge_of_a_failed_run_is_no_recovery(harness, kept_count):
    success = harness.make_run(harness.get_time_ago(hours=2))
    failure = harness.make_run(harness.get_time_ago(minutes=20), state="failed", run_type="manual")
    harness.send_heartbeat(harness.make_dag(), *success, *failure)
    purge_runs(harness, [success[0].run_id][:kept_count])
    assert harness.list_alert_kinds() == ["dag_failed", "task_failed"]
    assert len(harness.list_incidents()) == 1
    with harness.db.read() as conn:
        dag = describe_dag(conn, harness.source, get_dag_row(conn, UNRESTRICTED, harness.source, "etl"))
    assert sorted(run.state for run in dag.recent_runs) == ["failed", "success"]
    harness.send_heartbeat(*harness.make_run(harness.now, 0), seconds=5)
    assert "dag_failed" not in harness.list_alert_kinds()


def test_empty_run_list_of_a_plugin_that_reads_no_runs_deletes_nothing(harness):
    with harness.db.write() as conn:
        conn.execute(sources.update().values(options={"runs": 0}))
    harness.send_heartbeat(*harness.make_past_runs(3))
    purge_runs(harness)
    with harness.db.read() as conn:
        assert conn.scalars(sa.select(runs.c.is_active)).all() == [True] * 3


def create_release_database(url):
    """A deleted run without results, a run whose rescheduled sensor has a duration of one poke, and a past pause."""
    start, engine = START_TIME, sa.create_engine(url)
    with engine.begin() as conn:
        command.upgrade(build_alembic_config(conn), "0002")
        insert_row(conn, "sources", id=1, name="prod", options={"runs": 0}, created_at=start)
        active = {"is_active": True, "active_at": start}
        dag = {"tags": [], "owners": [], "trigger_assets": [], "is_paused": False, "first_seen_at": start}
        insert_row(conn, "dags", id=1, source_id=1, dag_id="etl", **dag, **active)
        insert_row(conn, "dag_watches", dag_pk=1, source_id=1, plan="", changed_at=start)
        task = {"is_mapped": False, "downstream_task_ids": [], "inlets": [], "outlets": [], "links": [], **active}
        for task_id in ("rescheduled", "immediate"):
            insert_row(conn, "tasks", dag_pk=1, task_id=task_id, operator="FileSensor", **task)
        times = {"state": "success", "started_at": start, "ended_at": start + timedelta(seconds=90)}
        run = {"dag_pk": 1, "source_id": 1, "is_complete": True, "first_seen_at": start, "sort_at": start, **times}
        insert_row(conn, "runs", id=1, run_id="deleted", is_active=False, active_at=start, **run)
        insert_row(conn, "runs", id=2, run_id="kept", **run, **active)
        attempt = {"map_index": -1, "try_number": 1, "after_try": 0, "is_latest": True}
        insert_row(conn, "tries", run_pk=1, task_id="load", **attempt, **times)
        result = {"dag_pk": 1, "run_pk": 2, "map_index": -1, "instances": 1, "queued_s": 1, "due": start.timestamp()}
        result |= dict.fromkeys(("is_failed", "is_flaky", "is_backfill"), False)
        for task_id, offset_s, duration_s in (("", 0, 90), ("rescheduled", 83, 1), ("immediate", 2, 1)):
            at = start.timestamp() + offset_s
            insert_row(conn, "outcomes", task_id=task_id, at=at, end=at + duration_s, duration_s=duration_s, **result)
    engine.dispose()


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
def test_upgrade_rebuilds_dropped_results_and_clears_last_poke_durations(request, tmp_path, dialect):
    url = request.getfixturevalue("postgres").create_database("purged") if dialect != "sqlite" else None
    create_release_database(
        sa.make_url(url).set(drivername="postgresql+psycopg") if url else f"sqlite:///{tmp_path}/dagwatch.db"
    )
    with closing(open_database(Settings(home=tmp_path, database_url=url))) as db:
        worker.drain_jobs(db, START_TIME + timedelta(hours=1))
        with db.read() as conn:
            durations = set(conn.execute(sa.select(*run_results.c["run_pk", "task_id", "duration_s"])))
            assert conn.scalars(sa.select(runs.c.is_active)).all() == [True, True]
            assert conn.execute(sa.select(past_schedules)).all() == [(1, START_TIME, "")]
    assert durations == {(1, "", 90), (1, "load", 90), (2, "", 90), (2, "rescheduled", None), (2, "immediate", 1)}
