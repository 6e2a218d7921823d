"""A harness that ingests scripted Airflow data with a fake clock."""

from datetime import UTC, datetime, timedelta

import pytest

from dagwatch import worker
from dagwatch.alerts import load_open_alerts
from dagwatch.alerts.schemas import IncidentFilter, list_incidents
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.catalog.sources import add_source
from dagwatch.domain import facts as f
from dagwatch.health.rules import ScopeSettings, save_settings
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts

# A Friday.
START_TIME = datetime(2026, 2, 6, 12, tzinfo=UTC)


class HealthHarness:
    def __init__(self, db, now=START_TIME):
        self.db, self.now = db, now
        with db.write() as conn:
            self.source = add_source(conn, "prod", now)

    def ingest_facts(self, *facts, method="plugin"):
        with self.db.write() as conn:
            ingest_facts(conn, [PreparedFacts(self.source, method, facts)], self.now)
        worker.drain_jobs(self.db, self.now)

    def send_heartbeat(self, *facts, scheduler_seen_at=None, **duration):
        """Advance the clock by `duration`, then ingest `facts` and a heartbeat, which completes a sync."""
        self.now += timedelta(**duration)
        seen_at = scheduler_seen_at or self.now
        self.ingest_facts(*facts, f.Heartbeat(observed_at=self.now, scheduler_seen_at=seen_at, interval_s=30))

    def advance_clock(self, **duration):
        self.now += timedelta(**duration)
        worker.drain_jobs(self.db, self.now)

    def make_dag(self, dag_id="etl", **fields):
        return f.Dag(observed_at=self.now, dag_id=dag_id, **{"is_active": True, "is_paused": False} | fields)

    def make_run(
        self, start, seconds=600, state="success", *, dag_id="etl", queued_s=1, run_type="scheduled", **fields
    ):
        """Return the facts of a run with one task, `load`. The run_id is `start` in ISO format."""
        end = start + timedelta(seconds=seconds) if state in ("success", "failed") else None
        run = f.Run(
            observed_at=self.now,
            dag_id=dag_id,
            run_id=start.isoformat(),
            run_type=run_type,
            run_after=start,
            queued_at=start,
            started_at=None if state == "queued" else start,
            ended_at=end,
            state=state,
        )
        if state == "queued":
            return [run]
        fields = {"state": state, "queued_at": start - timedelta(seconds=queued_s), "ended_at": end} | fields
        return [run, self.make_try(start, dag_id=dag_id, **fields)]

    def make_try(self, start, dag_id="etl", **fields):
        fields = {"task_id": "load", "try_number": 1, "started_at": start} | fields
        return f.Try(observed_at=self.now, dag_id=dag_id, run_id=start.isoformat(), **fields)

    def make_past_runs(self, count=20, interval=timedelta(hours=1), last_start=None, **fields):
        """Return the facts of `count` runs of about ten minutes each, oldest first."""
        last_start = last_start or self.now - interval
        return [
            fact
            for n in range(count)[::-1]
            for fact in self.make_run(last_start - n * interval, 600 + n * 7 % 20, **fields)
        ]

    def get_time_ago(self, **duration):
        return self.now - timedelta(**duration)

    def save_settings(self, metrics, **scope):
        with self.db.write() as conn:
            save_settings(conn, ScopeSettings(metrics=metrics, **scope), self.now)
        worker.drain_jobs(self.db, self.now)

    def list_alerts(self):
        with self.db.read() as conn:
            return sorted(load_open_alerts(conn, self.source.id), key=lambda alert: (alert.kind, alert.dag_id))

    def list_alert_kinds(self):
        return [alert.kind for alert in self.list_alerts()]

    def list_incidents(self, status="open"):
        with self.db.read() as conn:
            return list_incidents(conn, UNRESTRICTED, IncidentFilter(status=status), self.now).items


@pytest.fixture
def harness(db):
    return HealthHarness(db)
