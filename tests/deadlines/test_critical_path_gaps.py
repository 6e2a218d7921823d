"""Critical paths and forecasts of runs that waited between map indexes, or were deleted in Airflow."""

import sqlalchemy as sa

from dagwatch.db.tables.catalog import runs
from dagwatch.deadlines.run_analysis import explain_run
from dagwatch.deadlines.run_timings import load_past_runs
from dagwatch.domain import facts as f
from tests.health.conftest import START_TIME, HealthHarness
from tests.health.test_history_after_purge import purge_runs
from tests.health.test_waiting_tasks import make_time, make_try


def test_waits_between_map_indexes_are_queue_or_retry_time(db):
    harness = HealthHarness(db, make_time(200))
    times = {"started_at": START_TIME, "ended_at": make_time(106)}
    harness.ingest_facts(
        f.Run(observed_at=harness.now, dag_id="etl", run_id="run", state="success", **times),
        make_try(150, "success", 10, 20, map_index=0),
        make_try(150, "failed", 60, 70, map_index=1),
        make_try(150, "success", 100, 105, map_index=1, try_number=2),
    )
    with db.read() as conn:
        path = explain_run(conn, conn.scalar(sa.select(runs.c.id)), harness.now)
    assert path.seconds == {"queue": 50, "work": 15, "retries": 40, "sensors": 0}


def test_forecast_history_survives_a_purge(db):
    harness = HealthHarness(db)
    harness.ingest_facts(*harness.make_past_runs(30))
    purge_runs(harness)
    with db.read() as conn:
        dag_pk = conn.scalar(sa.select(runs.c.dag_pk))
        assert len(load_past_runs(conn, [dag_pk], harness.now, 40)[dag_pk]) == 30
