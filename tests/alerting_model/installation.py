"""The Dagwatch under test: a database that each example resets, and its webhook requests, which are not sent."""

import json
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from dagwatch import worker
from dagwatch.catalog.sources import add_source
from dagwatch.db.schema import EPOCH, MICROSECOND
from dagwatch.domain.facts import Heartbeat
from dagwatch.health.rules import METRICS, ScopeSettings, save_settings
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from tests.alerting_model.airflow import SimulatedAirflow
from tests.alerting_model.oracle_records import Alert, Incident, Snapshot, TimelineEntry

START_TIME = datetime(2026, 2, 6, 12, tzinfo=UTC)

_SELECT_ALERTS = """
SELECT id, incident_id, dag_id, task_id, run_id, try_number, cleared_at IS NULL, cleared_at IS NULL AND in_open_incident
FROM alerts
"""
_SELECT_INCIDENTS = "SELECT id, status, merged_into, recurrence_count >= 2 FROM incidents"
_SELECT_EVENTS = "SELECT incident_id, kind, text, alert_id, run_id FROM incident_events ORDER BY id"
_SELECT_RESPONSES = """
SELECT id, NULL, acknowledged_by, snoozed_until > :now FROM incidents
UNION ALL
SELECT incident_id, name, acknowledged_by, snoozed_until > :now FROM team_responses JOIN teams ON id = team_id
"""


class Installation:
    def __init__(self, db):
        self.db, self.messages, self.step_counts = db, [], Counter()
        sa.event.listen(db.engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=OFF"))
        metrics = {name: {"enabled": name in ("dag_failure", "task_failure")} for name in METRICS}
        now = START_TIME - timedelta(hours=1)
        with db.write() as conn:
            self.source = add_source(conn, "prod", now)
            save_settings(conn, ScopeSettings(metrics=metrics), now)
        facts = [*SimulatedAirflow(now, None).describe_dags(), Heartbeat(observed_at=now)]
        with db.write() as conn:
            ingest_facts(conn, [PreparedFacts(self.source, "plugin", facts)], now)
        worker.drain_jobs(db, START_TIME)
        db.close()
        self._path = db.settings.home / "dagwatch.db"
        self._template = self._path.read_bytes()

    def reset_database(self):
        self.db.close()
        self._path.write_bytes(self._template)
        self.messages.clear()

    def record_request(self, url, body, _headers):
        self.messages.append((url.rpartition("/")[2], json.loads(body)))

    def load_snapshot(self, now):
        """Read the tables with the driver, because this runs after every step."""
        with self.db.read() as conn:
            execute = conn.connection.driver_connection.execute
            timelines = defaultdict(list)
            for row in execute(_SELECT_EVENTS):
                timelines[row[0]].append(TimelineEntry._make(row[1:]))
            responses = execute(_SELECT_RESPONSES, {"now": (now - EPOCH) // MICROSECOND}).fetchall()
            return Snapshot(
                {row[0]: Alert._make(row) for row in execute(_SELECT_ALERTS)},
                {row[0]: Incident._make(row[1:]) for row in execute(_SELECT_INCIDENTS)},
                dict(timelines),
                {(incident_id, team) for incident_id, team, acknowledged_by, _ in responses if acknowledged_by},
                {(incident_id, team) for incident_id, team, _, is_snoozed in responses if is_snoozed},
            )
