"""Test harness: a real `dagwatch serve` process, a load generator and a webhook receiver."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import msgspec
import sqlalchemy as sa

from dagwatch.db.tables.catalog import runs, tries
from dagwatch.db.tables.health import run_results
from dagwatch.domain.facts import Run, Try, TryDetail
from harness.airflow import wait_until
from harness.postgres import find_free_port

SECRET_KEY = "the shared key"
TASK_COUNT = 5

# Runs the CLI with a shorter notification delay and lease duration. `prelude` runs first.
SERVE_SCRIPT = """
from datetime import timedelta
from dagwatch.alerts.notifications import policy
policy.GROUP_WAIT = timedelta(seconds=1)
from dagwatch.db import job_queue
job_queue.LEASE_DURATION = timedelta(seconds={lease_s})
{prelude}
from dagwatch.cli import main
main()
"""


class Replica:
    def __init__(self, home, database_url="", role="all", lease_s=2, **env):
        self.home, self.role, self.lease_s, self.port = home, role, lease_s, find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("DAGWATCH_")}
        self.env |= {
            "DAGWATCH_HOME": str(home),
            "DAGWATCH_DATABASE_URL": database_url,
            "DAGWATCH_SECRET_KEY": SECRET_KEY,
        }
        self.env |= env
        self.http = httpx2.Client(base_url=self.url, timeout=120)
        self.process, self.log = None, []

    def start(self, prelude=""):
        program = SERVE_SCRIPT.format(lease_s=self.lease_s, prelude=prelude)
        command = [sys.executable, "-c", program, "serve", "--port", str(self.port), "--role", self.role]
        self.process = subprocess.Popen(command, env=self.env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        self._stderr_thread = threading.Thread(target=lambda: self.log.extend(map(bytes.decode, self.process.stderr)))
        self._stderr_thread.start()
        return self

    def get_health(self):
        with suppress(httpx2.TransportError):
            return self.http.get("/healthz")

    def wait_until_ready(self):
        def is_ready():
            assert self.process.poll() is None, "".join(self.log)
            return (response := self.get_health()) and response.is_success

        wait_until(is_ready)
        return self

    def wait_until_idle(self):
        wait_until(lambda: self.wait_until_ready().get_health().json().get("pending") == 0)

    def wait_for_exit(self):
        """Waits for the process to exit, and returns its exit code."""
        exit_code = self.process.wait(120)
        self._stderr_thread.join()
        self.process.stderr.close()
        return exit_code

    def kill(self):
        self.process.kill()
        self.wait_for_exit()


def encode_run_facts(dag_id, run_id, error=None):
    """Returns one ended run with its tries, in the push format."""
    now = datetime.now(UTC)
    key = {"observed_at": now, "dag_id": dag_id, "run_id": run_id}
    times = {"started_at": now - timedelta(seconds=5), "ended_at": now}
    facts = [Run(**key, **times, run_type="manual", state="failed" if error else "success")]
    for task_index in range(TASK_COUNT):
        state = "failed" if error and task_index == 0 else "success"
        facts.append(Try(**key, **times, task_id=f"t{task_index}", try_number=1, state=state))
    if error:
        facts.append(TryDetail(**key, task_id="t0", try_number=1, error=error))
    return msgspec.json.Encoder().encode_lines(facts)


def push_facts(replica, headers, body):
    return replica.http.post("/api/v1/source/facts?way=plugin", content=body, headers=headers)


class LoadGenerator:
    """Pushes new runs to the replicas round-robin without retries, and records which runs were acknowledged."""

    def __init__(self, replicas, headers, sender_count=3):
        self.acknowledged_run_ids, self.statuses = [], set()
        self._replicas, self._headers, self._stop_event = replicas, headers, threading.Event()
        self._threads = [threading.Thread(target=self._send_runs, args=(number,)) for number in range(sender_count)]

    def _send_runs(self, sender):
        count = 0
        while not self._stop_event.wait(0.02):
            count += 1
            run_id, replica = f"{sender}-{count}", self._replicas[count % len(self._replicas)]
            with suppress(httpx2.TransportError):
                status = push_facts(replica, self._headers, encode_run_facts(f"load{sender}", run_id)).status_code
                self.statuses.add(status)
                if status == 200:
                    self.acknowledged_run_ids.append(run_id)

    def wait_for_pushes(self, count=20):
        target_count = len(self.acknowledged_run_ids) + count
        wait_until(lambda: len(self.acknowledged_run_ids) >= target_count)

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        for thread in self._threads:
            thread.join()

    def assert_no_data_loss(self, db):
        """Asserts that every acknowledged run is stored, and that every stored run is complete and evaluated."""
        counts = [
            sa.select(sa.func.count()).where(table.c.run_pk == runs.c.id).scalar_subquery()
            for table in (tries, run_results)
        ]
        with db.read() as conn:
            rows = conn.execute(sa.select(runs.c.run_id, *counts).where(runs.c.run_id.like("_-%"))).all()
        assert set(self.acknowledged_run_ids) <= {run_id for run_id, *_ in rows}
        assert {tuple(counts) for _, *counts in rows} == {(TASK_COUNT, TASK_COUNT + 1)}


class WebhookReceiver(ThreadingHTTPServer):
    """A webhook receiver that blocks its responses until `can_respond` is set."""

    def __init__(self):
        self.messages, self.can_respond = [], threading.Event()
        self.can_respond.set()

        def handle_post(handler):
            self.messages.append(json.loads(handler.rfile.read(int(handler.headers["Content-Length"]))))
            self.can_respond.wait()
            with suppress(OSError):
                handler.send_response_only(204)
                handler.end_headers()

        super().__init__(("127.0.0.1", 0), type("Handler", (BaseHTTPRequestHandler,), {"do_POST": handle_post}))
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
