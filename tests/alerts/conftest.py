import json
import socket
import threading
from datetime import UTC, datetime, timedelta
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import sqlalchemy as sa
from aiosmtpd.controller import Controller

from dagwatch import worker
from dagwatch.alerts import Alert, clear_alerts, raise_alerts
from dagwatch.alerts.incident_detail import load_incident_detail
from dagwatch.alerts.notifications.channels import ChannelConfig, Route, save_channel, save_route
from dagwatch.alerts.notifications.delivery import list_deliveries
from dagwatch.alerts.schemas import IncidentFilter, list_incidents
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.catalog.sources import add_source
from dagwatch.db.tables.alerts import channels, deliveries
from dagwatch.domain.diagnosis import diagnose_log
from dagwatch.domain.facts import Dag
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts


class AlertHarness:
    """One source's alerts with a fake clock. Health jobs do not run, so each test raises its own alerts."""

    def __init__(self, db):
        self.db = db
        self.now = datetime(2026, 3, 2, 6, tzinfo=UTC)
        with db.write() as conn:
            self.source = add_source(conn, "prod", self.now)

    def call_in_transaction(self, function, *arguments):
        with self.db.write() as conn:
            result = function(conn, *arguments, self.now)
        self._run_jobs()
        return result

    def advance_clock(self, **duration):
        self.now += timedelta(**duration or {"minutes": 1})
        self._run_jobs()

    def _run_jobs(self):
        worker.drain_jobs(self.db, self.now, ["group_alerts", "notify"])

    def deliver_messages(self):
        worker.drain_jobs(self.db, self.now, ["deliver"])

    def ingest_facts(self, *facts):
        self.call_in_transaction(ingest_facts, [PreparedFacts(self.source, "plugin", facts)])

    def ingest_dag(self, dag_id, **fields):
        self.ingest_facts(Dag(observed_at=self.now, dag_id=dag_id, **fields))

    def make_alert(self, kind, dag_id=None, task_id=None, **fields):
        fields = {"summary": f"It is {kind}.", "since": self.now, "source_id": self.source.id} | fields
        return Alert(kind=kind, dag_id=dag_id, task_id=task_id, **fields)

    def make_failure_alerts(self, dag_id, error="command failed with exit code 1", run_id="r1", task_id="load"):
        error_fields = {"error": error, "diagnosis": diagnose_log(None, error=error) if error else None}
        return [
            self.make_alert("task_failed", dag_id, task_id, run_id=run_id, try_number=1, **error_fields),
            self.make_alert("dag_failed", dag_id, run_id=run_id),
        ]

    def raise_alerts(self, alerts):
        self.call_in_transaction(raise_alerts, alerts)
        return alerts

    def clear_alerts(self, alerts):
        self.call_in_transaction(clear_alerts, [alert.key for alert in alerts])

    def save_channel(self, name="team", url="http://127.0.0.1:1/never-called", type="webhook", fallback=False, **match):
        secret = "s3cret" * (type == "webhook")
        with self.db.write() as conn:
            save_channel(conn, ChannelConfig(name=name, type=type, url=url, secret=secret, fallback=fallback), self.now)
            if match:
                save_route(conn, Route(name=name, channels=[name], match=match), self.now)

    def list_incidents(self, status="open"):
        with self.db.read() as conn:
            return list_incidents(conn, UNRESTRICTED, IncidentFilter(status=status), self.now, limit=1000).items

    def list_dag_groups(self):
        return sorted(sorted({alert.dag_id or "" for alert in incident.alerts}) for incident in self.list_incidents())

    def list_deliveries(self):
        with self.db.read() as conn:
            return list_deliveries(conn, UNRESTRICTED, limit=1000).items[::-1]

    def list_messages(self, channel="team"):
        query = sa.select(deliveries.c.message).join(channels).where(channels.c.name == channel)
        with self.db.read() as conn:
            return conn.scalars(query.order_by(deliveries.c.id)).all()

    def get_notifications(self):
        """Return the accounting of the newest incident by channel name."""
        with self.db.read() as conn:
            detail = load_incident_detail(conn, UNRESTRICTED, self.list_incidents(None)[0].id, self.now)
        return {notification.channel: notification for notification in detail.notifications}

    def list_events(self, channel="team"):
        return [delivery.event for delivery in self.list_deliveries() if delivery.channel == channel]


def list_announced(message):
    """Return (dag_id, task_id) of each alert that `message` announces."""
    alerts = [alert for alert in message["incident"]["alerts"] if alert["id"] in message["announced"]]
    return [(alert["dag_id"] or "", alert["task_id"] or "") for alert in alerts]


@pytest.fixture
def harness(db):
    return AlertHarness(db)


@pytest.fixture
def receiver():
    """An HTTP server that records requests. It responds with each of `statuses` in order, then with 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            status = server.statuses.pop(0) if server.statuses else 200
            server.requests.append((self.headers, body))
            server.paths.append(self.path)
            if status == 200:
                server.received.append(json.loads(body))
            self.send_response(status)
            self.send_header("Content-Length", str(len(server.response_body)))
            if status == 429 and server.retry_after:
                self.send_header("Retry-After", server.retry_after)
            self.end_headers()
            self.wfile.write(server.response_body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.statuses, server.requests, server.received, server.paths = [], [], [], []
        server.response_body, server.retry_after = b"ok", None
        server.address = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.address}/hook"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def mailbox():
    class Mailbox(list):
        async def handle_DATA(self, _server, _session, envelope):
            self.append(message_from_bytes(envelope.content, policy=policy.default))
            return "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    messages = Mailbox()
    messages.url = f"mailto://127.0.0.1:{port}?from=dagwatch@example.com&to=oncall@example.com"
    controller = Controller(messages, hostname="127.0.0.1", port=port)
    controller.start()
    yield messages
    controller.stop()
