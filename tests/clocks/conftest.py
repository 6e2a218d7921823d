"""A harness whose sender has its own clock."""

from datetime import timedelta

import pytest
import sqlalchemy as sa

from dagwatch import worker
from dagwatch.db.tables.catalog import runs
from dagwatch.domain import facts as f
from dagwatch.domain.clock_skew import Receipt
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from tests.health.conftest import HealthHarness

MINUTE, HOUR, SEVENTY_YEARS = timedelta(minutes=1), timedelta(hours=1), timedelta(days=70 * 365)


class ClockHarness(HealthHarness):
    # Of the sender's clock.
    offset = timedelta()
    is_offset_measured = False

    def ingest_facts(self, *facts, method="plugin"):
        receipt = Receipt(self.now, self.offset.total_seconds() if self.is_offset_measured else None)
        with self.db.write() as conn:
            ingest_facts(conn, [PreparedFacts(self.source, method, facts, receipt)], self.now)
        worker.drain_jobs(self.db, self.now)

    def make_ended_run(self, run_id, state, duration=MINUTE, **run_fields):
        """Return the facts of a run with one task that ends now, by the sender's clock."""
        end = self.now + self.offset
        fields = {"observed_at": end, "dag_id": "etl", "run_id": run_id, "state": state}
        fields |= {"started_at": end - duration, "ended_at": end}
        run_fields = {"run_after": end - duration} | run_fields
        return [f.Run(**fields, **run_fields), f.Try(**fields, task_id="load", try_number=1)]

    def end_run(self, run_id, state, **fields):
        """Advance the clock by five minutes and ingest a run that ends then. Return its facts."""
        self.now += 5 * MINUTE
        self.ingest_facts(*(facts := self.make_ended_run(run_id, state, **fields)))
        return facts

    def send_heartbeats(self, count, scheduler_seen_at=None):
        for _ in range(count):
            self.now += MINUTE
            time = self.now + self.offset
            self.ingest_facts(f.Heartbeat(observed_at=time, scheduler_seen_at=scheduler_seen_at or time, interval_s=30))

    def load_runs(self):
        """Return the stored runs by run_id, newest first."""
        with self.db.read() as conn:
            return {row.run_id: row for row in conn.execute(sa.select(runs).order_by(runs.c.sort_at.desc()))}

    def list_failed_run_ids(self):
        return [alert.run_id for alert in self.list_alerts() if alert.kind == "task_failed"]


@pytest.fixture
def harness(db):
    return ClockHarness(db)
