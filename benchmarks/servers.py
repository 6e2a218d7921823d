"""Runs real servers on loopback and measures their CPU time, with a minimal client that adds little overhead."""

import http.client
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import psutil

from dagwatch.auth.api_tokens import create_token
from dagwatch.catalog.sources import add_source
from dagwatch.db.engine import Database
from harness.postgres import Postgres, find_free_port

DAGWATCH_EXECUTABLE = Path(sys.executable).with_name("dagwatch")


def start_postgres() -> Postgres:
    return Postgres.start({"fsync": "on", "shared_buffers": "512MB", "max_wal_size": "4GB"})


def get_postgres_process(postgres: Postgres) -> psutil.Process:
    return psutil.Process(int(Path(postgres.directory, "data/postmaster.pid").read_text().split()[0]))


def get_cpu_seconds(process: psutil.Process) -> float:
    """Returns the total for `process` and its children, including those that have exited."""
    total = 0.0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(member.cpu_times()[:4])
    return total


@dataclass
class Server:
    process: psutil.Popen
    port: int
    startup_s: float = 0

    def send_request(
        self, path: str, token: str = "", body: bytes | None = None, method: str = "POST", **headers: str
    ) -> bytes:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        try:
            connection.request("GET" if body is None else method, path, body, headers)
            response = connection.getresponse()
            response_body = response.read()
        finally:
            connection.close()
        if response.status >= 300:
            raise RuntimeError(f"{path} returned HTTP {response.status}: {response_body[:300]!r}")
        return response_body

    def measure_latencies_ms(self, path: str, token: str, count: int) -> list[float]:
        """Returns the latencies of `count` requests in milliseconds, in ascending order."""
        latencies = []
        for _ in range(count):
            start = time.perf_counter()
            self.send_request(path, token)
            latencies.append((time.perf_counter() - start) * 1000)
        return sorted(latencies)

    def wait_until_idle(self) -> None:
        while json.loads(self.send_request("/healthz"))["pending"]:
            time.sleep(0.1)


@contextmanager
def run_server_process(command: Sequence[object], env: Mapping[str, str], ready_path: str) -> Iterator[Server]:
    port, start = find_free_port(), time.perf_counter()
    arguments = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    server = Server(psutil.Popen(arguments, env={**os.environ, **env}, stdout=subprocess.DEVNULL), port)
    try:
        while not server.startup_s:
            if server.process.poll() is not None:
                raise RuntimeError(f"{arguments} exited before {ready_path} responded")
            try:
                server.send_request(ready_path)
                server.startup_s = time.perf_counter() - start
            except ConnectionError:
                time.sleep(0.05)
        yield server
    finally:
        if server.process.poll() is None:
            server.process.terminate()
        server.process.wait()


def build_environment(db: Database) -> dict[str, str]:
    url = db.settings.database_url
    return {
        "DAGWATCH_HOME": str(db.settings.home),
        "DAGWATCH_DATABASE_URL": url.get_secret_value() if url else "",
    }


def create_push_token(db: Database, source_name: str) -> str:
    with db.write() as conn:
        now = datetime.now(UTC)
        return create_token(conn, source_name, now, source_id=add_source(conn, source_name, now).id)


def create_admin_token(db: Database) -> str:
    with db.write() as conn:
        return create_token(conn, "benchmark", datetime.now(UTC), permission="can_admin")
