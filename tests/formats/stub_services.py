"""One loopback server that stands in for an Airflow 2, a webhook receiver and an ODD Platform.

It is reached as an HTTP proxy, so the URLs stored in the fixtures hold no port and stay valid in later test runs.
"""

import base64
import json
import os
import threading
from contextlib import contextmanager
from datetime import datetime, timedelta
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from unittest import mock
from urllib.parse import urlsplit

AIRFLOW_URL = "http://airflow.example"
WEBHOOK_URL = "http://hooks.example/dagwatch"
ODD_URL = "http://odd.example"
AIRFLOW_USERNAME = "reader"
AIRFLOW_PASSWORD = "airflow password"

TASK_LOG = b"Traceback (most recent call last):\nOSError: disk full\nTask exited with return code 1\n"


class RecordedRequest(NamedTuple):
    method: str
    url: str
    headers: Message
    body: bytes


class StubServices:
    """Its Airflow has the DAG `billing`, with one task and the runs in `run_states`."""

    def __init__(self, run_time: datetime):
        self.run_time = run_time
        self.run_states = {"first": "success", "second": "failed", "third": "running"}
        self.webhook_status = 200
        self.requests = []

    def get_requests(self, url_prefix):
        return [request for request in self.requests if request.url.startswith(url_prefix)]

    def handle_request(self, request):
        """Returns the status code and the body."""
        self.requests.append(request)
        if request.url == WEBHOOK_URL:
            return self.webhook_status, {}
        if request.url.startswith(ODD_URL):
            return 200, {}
        credentials = base64.b64encode(f"{AIRFLOW_USERNAME}:{AIRFLOW_PASSWORD}".encode()).decode()
        if not request.url.endswith("/version") and request.headers["Authorization"] != f"Basic {credentials}":
            return 401, {}
        body = self._call_airflow(request) if request.url.startswith(f"{AIRFLOW_URL}/api/v1/") else None
        return (404, {}) if body is None else (200, body)

    def _build_run(self, run_id):
        state = self.run_states[run_id]
        start = self.run_time + timedelta(minutes=list(self.run_states).index(run_id))
        run = {"dag_id": "billing", "dag_run_id": run_id, "state": state, "run_type": "manual"}
        end = None if state == "running" else start + timedelta(seconds=30)
        return run | {"execution_date": start, "start_date": start, "end_date": end}

    def _call_airflow(self, request):
        def build_page(name, rows):
            return {name: rows, "total_entries": len(rows)}

        parameters = json.loads(request.body or "{}")
        dag = {"dag_id": "billing", "is_paused": False, "fileloc": "/dags/billing.py", "file_token": "token"}
        dag["last_parsed_time"] = self.run_time
        runs = [self._build_run(run_id) for run_id in parameters.get("dag_run_ids", self.run_states)]
        instances = [run | {"task_id": "charge", "map_index": -1, "try_number": 1} for run in runs]
        match urlsplit(request.url).path.split("/")[3:]:
            case ["version"]:
                return {"version": "2.11.2"}
            case ["health"]:
                return {"scheduler": {"latest_scheduler_heartbeat": None}}
            case ["dags"]:
                return build_page("dags", [dag])
            case ["dags", _] | ["dags", _, "details"]:
                return dag | {"timezone": "UTC"}
            case ["dags", _, "tasks"]:
                return {"tasks": [{"task_id": "charge", "downstream_task_ids": [], "trigger_rule": "all_success"}]}
            case ["dagSources", _]:
                return {"content": "from airflow import DAG\n"}
            case ["dags", _, "dagRuns"] | ["dags", _, "dagRuns", "list"]:
                return build_page("dag_runs", runs)
            case ["dags", _, "dagRuns", run_id]:
                self.run_states[run_id] = parameters.get("state", self.run_states[run_id])
                return self._build_run(run_id)
            case ["dags", _, "clearTaskInstances"]:
                cleared = [instance for instance in instances if instance["dag_run_id"] == parameters["dag_run_id"]]
                return build_page("task_instances", cleared)
            case [*_, "taskInstances"] | [*_, "taskInstances", "list"]:
                return build_page("task_instances", instances)
            case [*_, "logs", _]:
                return TASK_LOG
            case ["datasets" | "importErrors" as name]:
                return build_page(name.replace("importErrors", "import_errors"), [])
        return None


@contextmanager
def run_stub_services(run_time):
    services = StubServices(run_time)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = services.handle_request(RecordedRequest(self.command, self.path, self.headers, request_body))
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body, default=datetime.isoformat).encode())

        do_POST = do_PATCH = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with mock.patch.dict(os.environ, http_proxy=f"http://127.0.0.1:{server.server_port}", no_proxy="127.0.0.1"):
                yield services
        finally:
            server.shutdown()
