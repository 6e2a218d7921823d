from datetime import timedelta

import pytest
import sqlalchemy as sa

from dagwatch import worker
from dagwatch.alerts.incident_detail import load_incident_detail
from dagwatch.alerts.notifications.channels import ChannelConfig, save_channel
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.db import job_queue
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.schema import metadata
from dagwatch.db.tables.alerts import deliveries
from dagwatch.db.tables.catalog import code, runs, try_details
from dagwatch.deadlines.run_timings import load_past_runs
from dagwatch.domain import facts as f
from dagwatch.domain.forecast import profiles
from dagwatch.health.context import Measurement
from dagwatch.health.history import load_history, load_thresholds
from dagwatch.retention import batch_delete
from tests.health.conftest import HealthHarness

pytestmark = pytest.mark.both_databases

DAY = timedelta(days=1)


@pytest.fixture
def harness(db):
    return HealthHarness(db)


def run_retention(harness, days):
    harness.db.settings.retention_days = days
    with harness.db.write() as conn:
        job_queue.schedule_jobs(conn, JobKind.PRUNE_RECORDS, [""], harness.now)
    worker.drain_jobs(harness.db, harness.now, ["prune", "prune_dag"])


def count_rows(harness, table_name):
    with harness.db.read() as conn:
        return conn.scalar(sa.select(sa.func.count()).select_from(metadata.tables[table_name]))


def read_column(harness, column):
    with harness.db.read() as conn:
        return sorted(conn.scalars(sa.select(column)))


def load_baselines(harness, dag_id="etl"):
    with harness.db.read() as conn:
        history = load_history(conn, UNRESTRICTED, "prod", dag_id)
        past_runs = load_past_runs(conn, [history.dag.id], harness.now, profiles.MAX_PROFILE_RUNS)
        metrics = [("job_duration", ""), ("execution_time", "load"), ("queue_time", "load")]
        requests = [(history, Measurement(*metric, harness.now.timestamp(), 5000)) for metric in metrics]
        return (
            [thresholds for _, _, thresholds in load_thresholds(conn, requests)],
            history.load_cadence_start_times(),
            past_runs,
        )


def make_failed_run_facts(harness, start, dag_id):
    key = {"dag_id": dag_id, "run_id": start.isoformat(), "task_id": "load", "try_number": 1}
    detail = f.TryDetail(observed_at=harness.now, **key, error=f"{dag_id} broke", log=f"log of {dag_id}")
    return [*harness.make_run(start, state="failed", dag_id=dag_id), detail]


def test_nothing_is_pruned_by_default(harness):
    harness.ingest_facts(harness.make_dag(), *harness.make_past_runs(150, interval=10 * DAY))
    run_retention(harness, harness.db.settings.retention_days)
    assert count_rows(harness, "runs") == count_rows(harness, "tries") == 150


def test_old_runs_are_deleted_in_small_batches_and_baselines_are_unchanged(harness, monkeypatch):
    monkeypatch.setattr(batch_delete, "BATCH_SIZE", 50)
    harness.save_settings({"execution_time": {"history": 130}}, source="prod", dag_id="weekly")
    harness.ingest_facts(harness.make_dag(), *harness.make_past_runs(400, interval=DAY / 2))
    harness.ingest_facts(
        harness.make_dag("weekly"),
        *harness.make_past_runs(150, interval=7 * DAY, last_start=harness.get_time_ago(days=30), dag_id="weekly"),
    )
    harness.ingest_facts(*harness.make_run(harness.get_time_ago(days=300), state="running"))
    expected, deleted_counts = (load_baselines(harness), load_baselines(harness, "weekly")), []

    def record_deleted_count(conn, cursor, statement, *_):
        if statement.startswith("DELETE"):
            deleted_counts.append(cursor.rowcount)

    sa.event.listen(harness.db.engine, "after_cursor_execute", record_deleted_count)
    run_retention(harness, 10)

    assert (load_baselines(harness), load_baselines(harness, "weekly")) == expected
    # 72 days of `etl` runs, its unfinished run, and the 130 `weekly` runs that its `history` setting requires.
    assert count_rows(harness, "runs") == 144 + 1 + 130
    assert count_rows(harness, "tries") == 2 * profiles.MAX_PROFILE_RUNS + 1
    assert max(deleted_counts) <= 50


def test_open_incident_keeps_its_evidence_while_a_resolved_one_is_deleted(harness):
    with harness.db.write() as conn:
        save_channel(
            conn, ChannelConfig(name="team", type="webhook", url="http://127.0.0.1:1/unused", secret="s"), harness.now
        )

    def write_code(text):
        harness.ingest_facts(
            *(f.SourceCode(observed_at=harness.now, fileloc=name, text=text) for name in ("broken.py", "fixed.py"))
        )

    def send_notifications():
        harness.advance_clock(minutes=1)
        worker.drain_jobs(harness.db, harness.now, ["notify"])
        with harness.db.write() as conn:
            conn.execute(deliveries.update().values(status="sent"))

    write_code("first")
    harness.advance_clock(hours=1)
    for dag_id in ("broken", "fixed"):
        harness.ingest_facts(
            harness.make_dag(dag_id, fileloc=f"{dag_id}.py"),
            *harness.make_run(harness.get_time_ago(minutes=30), dag_id=dag_id),
        )
    write_code("second")
    for dag_id in ("fixed", "broken"):
        harness.advance_clock(days=1)
        harness.ingest_facts(*make_failed_run_facts(harness, harness.get_time_ago(minutes=15), dag_id))
        send_notifications()
    harness.ingest_facts(*harness.make_run(harness.get_time_ago(minutes=11), dag_id="fixed"))
    harness.advance_clock(days=1)
    send_notifications()
    # Add a later unfinished run, so that the failed run is not kept only because it is the latest.
    harness.ingest_facts(*harness.make_run(harness.now, state="queued", dag_id="broken"))
    harness.save_settings({"freshness": {"enabled": False}})
    [incident] = [candidate for candidate in harness.list_incidents() if "broken" in candidate.title]
    # Each incident has an opened message and a reminder, and one has a resolved message.
    assert (len(harness.list_incidents("resolved")), count_rows(harness, "deliveries")) == (1, 5)

    harness.now += 400 * DAY
    with harness.db.read() as conn:
        expected = load_incident_detail(conn, UNRESTRICTED, incident.id, harness.now)
    run_retention(harness, 30)

    with harness.db.read() as conn:
        assert load_incident_detail(conn, UNRESTRICTED, incident.id, harness.now) == expected
    assert expected.code_change
    assert harness.list_incidents("resolved") == []
    assert read_column(harness, deliveries.c.incident_id) == [incident.id] * 2
    assert read_column(harness, try_details.c.log) == ["log of broken"]
    assert read_column(harness, code.c.fileloc + " " + code.c.text) == [
        "broken.py second",
        "fixed.py second",
    ]
    assert "queued" in read_column(harness, runs.c.state)
