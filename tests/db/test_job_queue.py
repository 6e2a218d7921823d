import threading
from datetime import UTC, datetime, timedelta

import pytest

from dagwatch import worker
from dagwatch.db import job_queue

pytestmark = pytest.mark.both_databases

NOW = datetime(2026, 3, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)


def test_job_scheduled_while_leased_runs_again(db):
    with db.write() as conn:
        job_queue.schedule_jobs(conn, "k", ["a", "b"], NOW)
        lease = job_queue.lease_jobs(conn, "k", NOW, 10)
        job_queue.schedule_jobs(conn, "k", ["a"], NOW)
        assert job_queue.lease_jobs(conn, "k", NOW, 10).keys == []
        job_queue.release_lease(conn, lease, {"a": NOW + HOUR, "b": NOW + HOUR}, (), NOW)
        assert job_queue.count_pending_jobs(conn, ["k"], NOW) == 1
        assert job_queue.lease_jobs(conn, "k", NOW, 10).keys == ["a"]


def test_expired_lease_is_taken_over_and_releasing_it_later_has_no_effect(db):
    with db.write() as conn:
        job_queue.schedule_jobs(conn, "k", ["a"], NOW)
        expired_lease = job_queue.lease_jobs(conn, "k", NOW, 10)
        assert job_queue.lease_jobs(conn, "k", NOW + job_queue.LEASE_DURATION, 10).keys == ["a"]
        job_queue.release_lease(conn, expired_lease, {}, (), NOW + job_queue.LEASE_DURATION)
        assert job_queue.count_pending_jobs(conn, ["k"], NOW + job_queue.LEASE_DURATION) == 1


def test_failing_key_does_not_block_its_batch(db, monkeypatch):
    handled_keys, all_handled = set(), threading.Event()

    def handle_keys(db, keys, now):
        if "3" in keys:
            raise ValueError("Simulated failure for key=3")
        handled_keys.update(keys)
        if len(handled_keys) == 7:
            all_handled.set()

    monkeypatch.setattr(worker, "get_job_registry", lambda: {"k": job_queue.Job("k", handle_keys)})
    with db.write() as conn:
        job_queue.schedule_jobs(conn, "k", range(8), NOW)
    with worker.Worker(db).run_in_background():
        assert all_handled.wait(60)
    with db.write() as conn:
        assert job_queue.lease_jobs(conn, "k", datetime.now(UTC) + HOUR, 10).keys == ["3"]
