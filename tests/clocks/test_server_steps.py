import threading
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from dagwatch import worker
from dagwatch.db import job_queue
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.schema import Time, metadata
from dagwatch.db.tables.alerts import channels, deliveries
from dagwatch.db.tables.health import uptime
from dagwatch.db.tables.job_queue import queued_jobs
from dagwatch.domain import facts as f
from dagwatch.domain.lineage_facts import Check, DeclaredLineage, TaskName
from dagwatch.health.worker_heartbeat import record_heartbeat
from dagwatch.ingestion import clock_correction, clock_steps
from harness.airflow import wait_until
from tests.clocks.conftest import HOUR, MINUTE, SEVENTY_YEARS

ORDERS = f.DatasetName("postgres://db:5432", "shop.public.orders")


def ingest_state(harness, is_healthy):
    """Ingest a fact of each kind whose latest observation wins."""
    time = harness.now + harness.offset
    harness.ingest_facts(
        f.Dag(observed_at=time, dag_id="etl", is_active=True, description=str(is_healthy)),
        f.ImportErrors(observed_at=time, files=[] if is_healthy else [f.FileImportError("a.py", "SyntaxError")]),
        Check(observed_at=time, dataset=ORDERS, name="unique", passed=is_healthy),
        DeclaredLineage(observed_at=time, by=TaskName("etl", "load"), origin="code", reads=[ORDERS] * is_healthy),
        f.Heartbeat(observed_at=time, scheduler_seen_at=time, interval_s=3600),
    )


def assert_new_facts_win(harness):
    with harness.db.read() as conn:
        for column in (column for table in metadata.tables.values() for column in table.c):
            if isinstance(column.type, Time) and column.name not in ("run_after", "due_at", "at"):
                assert (conn.scalar(sa.select(sa.func.max(column))) or harness.now) <= harness.now, column
    harness.end_run("new", "failed")
    ingest_state(harness, is_healthy=False)
    assert harness.list_alert_kinds() == ["check_failed", "dag_failed", "import_error", "task_failed"]
    assert next(iter(harness.load_runs())) == "new"
    with harness.db.read() as conn:
        assert conn.scalar(sa.text("SELECT description FROM dags")) == "False"
        assert conn.scalar(sa.text("SELECT count(retired_at) FROM lineage_edges WHERE origin = 'code'")) == 1


@pytest.mark.both_databases
@pytest.mark.parametrize("step", [HOUR, SEVENTY_YEARS])
def test_facts_after_a_step_forward_and_back_outrank_earlier_ones(harness, step):
    harness.end_run("first", "success")
    harness.now += step
    harness.end_run("second", "failed")
    harness.end_run("third", "success", duration=2 * MINUTE)
    ingest_state(harness, is_healthy=True)
    harness.advance_clock(seconds=-step.total_seconds())
    third = harness.load_runs()["third"]
    assert (third.ended_at - third.started_at, harness.list_alert_kinds()) == (2 * MINUTE, [])
    assert list(harness.load_runs()) == ["third", "second", "first"]
    assert_new_facts_win(harness)


def test_a_failure_stays_unresolved_across_a_step_back(harness):
    harness.end_run("first", "success")
    harness.end_run("second", "failed", duration=4 * MINUTE)
    harness.advance_clock(hours=-1)
    assert harness.list_failed_run_ids() == ["second"]


@pytest.mark.parametrize(("run_type", "is_worker_running"), [("manual", True), ("scheduled", False)])
def test_a_failure_that_arrives_after_a_step_back_follows_the_success_before_it(harness, run_type, is_worker_running):
    harness.end_run("first", "success", run_type=run_type)
    harness.now += 5 * MINUTE
    delayed_facts = harness.make_ended_run("second", "failed", run_type=run_type)
    harness.now += 2 * MINUTE
    if is_worker_running:
        record_heartbeat(harness.db, [""], harness.now)
    harness.advance_clock(hours=-1)
    harness.offset, harness.is_offset_measured = HOUR, True
    harness.ingest_facts(*delayed_facts)
    assert harness.list_failed_run_ids() == ["second"]


@pytest.mark.both_databases
@pytest.mark.parametrize("offset", [8 * HOUR, SEVENTY_YEARS])
def test_future_timestamps_stored_without_correction_are_repaired(harness, monkeypatch, offset):
    with monkeypatch.context() as patch:
        patch.setattr(clock_correction.ClockCorrector, "correct_batch", lambda _, batch: batch.facts)
        harness.offset = offset
        success = harness.end_run("future", "success")
        ingest_state(harness, is_healthy=True)
        harness.offset = timedelta()
        harness.end_run("hidden", "failed")
    assert harness.list_failed_run_ids() == []
    with harness.db.write() as conn:
        job_queue.schedule_jobs(conn, JobKind.REPAIR_TIMESTAMPS, [""], harness.now)
    harness.advance_clock(minutes=1)
    assert harness.list_failed_run_ids() == ["hidden"]
    harness.ingest_facts(*success)
    assert harness.list_failed_run_ids() == ["hidden"]
    assert_new_facts_win(harness)


def test_jobs_and_leases_are_due_after_a_step_back(harness, db):
    record_heartbeat(db, [""], harness.now)
    with db.write() as conn:
        job_queue.schedule_jobs(conn, JobKind.SEND_HEARTBEAT, [""], harness.now + MINUTE)
        job_queue.schedule_jobs(conn, JobKind.PULL_SOURCE, [1], harness.now)
        job_queue.lease_jobs(conn, JobKind.PULL_SOURCE, harness.now, 1)
    harness.advance_clock(hours=-1)
    kinds = [JobKind.SEND_HEARTBEAT, JobKind.PULL_SOURCE]
    with db.read() as conn:
        assert job_queue.list_due_kinds(conn, kinds, harness.now) == kinds[:1]
        assert job_queue.list_due_kinds(conn, kinds, harness.now + job_queue.LEASE_DURATION) == kinds


def test_healthz_reports_a_step_until_a_worker_starts(api, db):
    record_heartbeat(db, [""], datetime.now(UTC) + HOUR)
    assert api.get("/healthz").json()["status"] == "clock_behind"
    with worker.Worker(db).run_in_background():
        assert api.get("/healthz").json()["status"] == "ok"


def test_a_running_worker_follows_steps_and_postpones_pruning(db, monkeypatch):
    class SteppedDatetime(datetime):
        offset = timedelta()

        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + cls.offset

    def wait_for_heartbeat():
        def is_current():
            with db.read() as conn:
                alive_at = conn.scalar(sa.select(uptime.c.alive_at))
                is_idle = not conn.scalar(sa.select(sa.func.count(queued_jobs.c.lease)))
            return is_idle and alive_at and abs(alive_at - SteppedDatetime.now(UTC)) < MINUTE

        wait_until(is_current, "a heartbeat at the current time", 30)

    monkeypatch.setattr(worker, "datetime", SteppedDatetime)
    with worker.Worker(db).run_in_background():
        wait_for_heartbeat()
        has_pruned = threading.Event()
        monkeypatch.setattr("dagwatch.retention.jobs.prune_incidents", lambda *_: has_pruned.set())
        SteppedDatetime.offset = 1000 * clock_steps.PRUNING_DELAY
        wait_for_heartbeat()
        assert not has_pruned.is_set()
        SteppedDatetime.offset = -HOUR
        wait_for_heartbeat()


def test_a_delivery_retry_is_due_after_a_step_back(harness, db):
    harness.send_heartbeats(1)
    with db.write() as conn:
        channel = {"id": 1, "name": "ops", "type": "webhook", "service": "", "url": "", "secret": ""}
        conn.execute(channels.insert(), channel)
        message = {"channel_id": 1, "event": "opened", "title": "", "message": {}, "status": "pending"}
        conn.execute(deliveries.insert(), message | {"created_at": harness.now, "next_at": harness.now + MINUTE})
    harness.advance_clock(hours=-1)
    with db.read() as conn:
        assert conn.scalar(sa.select(deliveries.c.next_at)) <= harness.now
