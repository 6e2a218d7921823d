"""Measures event ingestion and lineage queries, compared with data-rentgen and an empty route.

python -m benchmarks.intake [--history 10]
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import urlencode

import psutil
import sqlalchemy as sa
import uvloop
from fastapi import FastAPI

from benchmarks import traffic
from benchmarks.servers import (
    DAGWATCH_EXECUTABLE,
    Server,
    build_environment,
    create_admin_token,
    create_push_token,
    get_cpu_seconds,
    get_postgres_process,
    run_server_process,
    start_postgres,
)
from dagwatch.db.engine import open_database
from dagwatch.db.tables.alerts import incidents
from dagwatch.db.tables.health import run_results
from dagwatch.settings import Settings
from harness.install import ROOT, create_environment, run_uv
from harness.postgres import Postgres

MEASURED_ROUNDS, SINGLE_ROUNDS, CONNECTION_COUNT = 5, 3, 8
# Indexes of the tables whose full downstream lineage is queried.
QUERY_TABLE_INDEXES = (0, 2)
Round = list[traffic.StateChange]

empty_app = FastAPI()


@empty_app.get("/")
async def get_empty_response() -> None:
    pass


class PayloadFormat(NamedTuple):
    batch_path: str
    single_path: str
    encode: Callable[[traffic.StateChange], bytes]
    join: Callable[[list[bytes]], bytes]


FORMATS = {
    "OpenLineage": PayloadFormat(
        "/api/v1/lineage/batch", "/api/v1/lineage", traffic.encode_event, lambda events: b"[%b]" % b",".join(events)
    ),
    "plugin": PayloadFormat(*["/api/v1/source/facts?way=plugin"] * 2, traffic.encode_facts, b"".join),
}


class Cost(NamedTuple):
    """Per 1,000 events."""

    cpu_s: float
    wall_s: float


class QueryTiming(NamedTuple):
    node_count: int
    latency_ms: float
    cpu_ms: float

    def __str__(self) -> str:
        return f"lineage, {self.node_count} nodes: {self.latency_ms:.1f} ms, {self.cpu_ms:.1f} CPU ms"


def measure_query(
    server: Server, processes: Sequence[psutil.Process], path: str, token: str, request_count: int
) -> QueryTiming:
    nodes = json.loads(server.send_request(path, token))["nodes"]
    server.measure_latencies_ms(path, token, request_count // 5)
    costs: list[Cost] = []
    with measure_cost(processes, request_count, costs):
        latencies = server.measure_latencies_ms(path, token, request_count)
    node_count = len(nodes) if isinstance(nodes, list) else sum(map(len, nodes.values()))
    return QueryTiming(node_count, median(latencies), costs[0].cpu_s)


@contextmanager
def measure_cost(processes: Sequence[psutil.Process], event_count: int, costs: list[Cost]) -> Iterator[None]:
    cpu, wall = sum(map(get_cpu_seconds, processes)), time.perf_counter()
    yield
    cpu, wall = sum(map(get_cpu_seconds, processes)) - cpu, time.perf_counter() - wall
    costs.append(Cost(cpu * 1000 / event_count, wall * 1000 / event_count))


def send_individually(server: Server, start_line: str, token: str, bodies: list[bytes]) -> None:
    request_head = (
        f"{start_line} HTTP/1.1\r\nHost: benchmark\r\nAuthorization: Bearer {token}\r\nContent-Length: ".encode()
    )
    pending_bodies = iter(bodies)

    async def send_on_connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        for body in pending_bodies:
            writer.write(b"%b%d\r\n\r\n%b" % (request_head, len(body), body))
            response_head = await reader.readuntil(b"\r\n\r\n")
            assert response_head.startswith(b"HTTP/1.1 200"), response_head
            await reader.readexactly(int(response_head.partition(b"content-length: ")[2].split()[0]))
        writer.close()

    async def send_all() -> None:
        await asyncio.gather(*(send_on_connection() for _ in range(CONNECTION_COUNT)))

    uvloop.run(send_all())


def measure_empty_route() -> Cost:
    costs: list[Cost] = []
    command = [sys.executable, "-m", "uvicorn", "benchmarks.intake:empty_app", "--log-level", "warning"]
    with run_server_process(command, {}, "/") as server, measure_cost([server.process], 20_000, costs):
        send_individually(server, "GET /", "", [b""] * 20_000)
    return costs[0]


def measure_dagwatch(
    home: Path, postgres: Postgres | None, payload_format: PayloadFormat, rounds: list[Round]
) -> tuple[list[Cost], list[QueryTiming]]:
    """Returns the costs of batched and single events, and each lineage query's node count and latency."""
    url = postgres.create_database(home.name) if postgres else None
    costs: list[Cost] = []
    events = [list(map(payload_format.encode, state_changes)) for state_changes in rounds]
    batches = list(map(payload_format.join, events[:-SINGLE_ROUNDS]))
    single_events = [event for round_events in events[-SINGLE_ROUNDS:] for event in round_events]
    with closing(open_database(Settings(home=home, database_url=url))) as db:
        token, admin_token = create_push_token(db, "prod"), create_admin_token(db)
        with run_server_process([DAGWATCH_EXECUTABLE, "serve"], build_environment(db), "/healthz") as server:
            processes = [server.process, get_postgres_process(postgres)] if postgres else [server.process]

            def send_batches(bodies: list[bytes]) -> None:
                for body in bodies:
                    server.send_request(payload_format.batch_path, token, body)
                    server.wait_until_idle()

            send_batches(batches[:-MEASURED_ROUNDS])
            if postgres:
                postgres.run_program("vacuumdb", "--analyze-only", str(url))
            with measure_cost(processes, MEASURED_ROUNDS * traffic.EVENTS_PER_ROUND, costs):
                send_batches(batches[-MEASURED_ROUNDS:])
            with measure_cost(processes, len(single_events), costs):
                send_individually(server, f"POST {payload_format.single_path}", token, single_events)
                server.wait_until_idle()
            queries = []
            for table_index in QUERY_TABLE_INDEXES:
                start_node = {"namespace": traffic.WAREHOUSE, "name": traffic.format_table_name(table_index)}
                path = "/api/v1/lineage/graph?" + urlencode(start_node | {"direction": "downstream", "depth": 20})
                queries.append(measure_query(server, processes, path, admin_token, 40))
        with db.read() as conn:
            result_count = conn.scalar(sa.select(sa.func.count()).select_from(run_results))
            assert result_count == len(rounds) * traffic.EVENTS_PER_ROUND // 2
            assert conn.scalar(sa.select(sa.func.count()).select_from(incidents))
    return costs, queries


def install_peer() -> Path:
    environment = ROOT / ".cache/peers/data-rentgen"
    if not list(environment.glob("lib/*/site-packages/data_rentgen")):
        create_environment(environment, ["3.12", "3.13"], "data-rentgen")
        run_uv("pip", "install", "--python", environment, "data-rentgen[server,consumer,postgres]==0.7.2")
    return environment / "bin/python"


def measure_peer(directory: Path, postgres: Postgres, rounds: list[Round]) -> tuple[Cost, list[QueryTiming]]:
    python, url = install_peer(), postgres.create_database("peer")
    settings = {
        "DATABASE__URL": url.replace("postgresql", "postgresql+asyncpg", 1),
        "AUTH__ACCESS_TOKEN__SECRET_KEY": os.urandom(32).hex(),
        "AUTH__PERSONAL_TOKENS__ENABLED": "false",
        "SERVER__STATIC_FILES__ENABLED": "false",
        "LOGGING__SETUP": "false",
    }
    env = (
        os.environ | {"PYTHONWARNINGS": "ignore"} | {f"DATA_RENTGEN__{name}": value for name, value in settings.items()}
    )
    since, until = rounds[0][0].run_after - timedelta(days=1), datetime.now(UTC) + timedelta(days=32)
    partition_range = ["--start", f"{since:%Y-%m-01}", "--end", f"{until:%Y-%m-%d}"]
    for arguments in (
        ["data_rentgen.db.migrations", "upgrade", "head"],
        ["data_rentgen.db.scripts.create_partitions", *partition_range],
    ):
        subprocess.run([python, "-m", *arguments], env=env, cwd=directory, check=True, capture_output=True)

    costs: list[Cost] = []
    script = Path(__file__).with_name("intake_peer.py")
    with psutil.Popen(
        [python, "-P", script], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:
        for index, state_changes in enumerate(rounds):
            (directory / "batch").write_bytes(b"\n".join(map(traffic.encode_event, state_changes)))
            with measure_cost([peer, get_postgres_process(postgres)], len(state_changes), costs):
                print(directory / "batch", file=peer.stdin, flush=True)
                assert peer.stdout.readline() == "stored\n"
            if index in (0, len(rounds) - 1):
                postgres.run_program("vacuumdb", "--analyze-only", url)

    queries = []
    command = [python, "-m", "data_rentgen.server", "--log-level", "warning"]
    with run_server_process(command, env, "/monitoring/ping") as server:
        form_headers = {"Content-Type": "application/x-www-form-urlencoded"}
        response_body = server.send_request("/v1/auth/token", "", b"username=a&password=a", **form_headers)
        token = json.loads(response_body)["access_token"]
        for index in QUERY_TABLE_INDEXES:
            start_node_id = postgres.run_program(
                "psql", "-Atc", f"select id from dataset where name = '{traffic.format_table_name(index)}'", url
            )
            parameters = {
                "start_node_id": int(start_node_id),
                "since": since.isoformat(),
                "depth": 10,
                "granularity": "JOB",
            }
            path = "/v1/datasets/lineage?" + urlencode(parameters | {"direction": "DOWNSTREAM"})
            queries.append(measure_query(server, [server.process, get_postgres_process(postgres)], path, token, 10))
    return Cost(*map(median, zip(*costs[2:], strict=True))), queries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--history", type=int, default=10, help="runs per DAG to ingest before measuring starts")
    rounds = list(traffic.generate_rounds(parser.parse_args().history + MEASURED_ROUNDS + SINGLE_ROUNDS))
    size_bytes = median(len(traffic.encode_event(state_change)) for state_change in rounds[0])
    print(f"Initial load: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores. Median event: {size_bytes:,.0f} bytes.")
    with TemporaryDirectory() as directory, start_postgres() as postgres:
        peer_cost, peer_queries = measure_peer(Path(directory), postgres, rounds[-MEASURED_ROUNDS:])
        empty_cost = measure_empty_route()
        print(f"data-rentgen, batches of 1,000: {peer_cost.cpu_s:.2f} CPU s per 1,000 events")
        for query in peer_queries:
            print(f"  {query}")
        print(f"Empty route: {1000 / empty_cost.wall_s:,.0f} per second, {empty_cost.cpu_s:.3f} CPU s per 1,000")
        for name, payload_format in FORMATS.items():
            for database, server in (("PostgreSQL", postgres), ("SQLite", None)):
                home = Path(directory, f"{name}_{database}".lower())
                (batch_cost, single_cost), queries = measure_dagwatch(home, server, payload_format, rounds)
                print(f"{name} on {database}")
                print(
                    f"  batches: {batch_cost.cpu_s:.2f} CPU s per 1,000, {peer_cost.cpu_s / batch_cost.cpu_s:.1f}x less"
                )
                print(
                    f"  one per request: {1000 / single_cost.wall_s:,.0f} per second, "
                    f"1/{single_cost.wall_s / empty_cost.wall_s:.0f} of the empty route, "
                    f"{single_cost.cpu_s:.2f} CPU s per 1,000"
                )
                for dagwatch_query, peer_query in zip(queries, peer_queries, strict=True):
                    node_ratio = dagwatch_query.node_count / peer_query.node_count
                    speedup = node_ratio * peer_query.latency_ms / dagwatch_query.latency_ms
                    cpu_ratio = node_ratio * peer_query.cpu_ms / dagwatch_query.cpu_ms
                    print(f"  {dagwatch_query}; per node {speedup:.1f}x faster, {cpu_ratio:.1f}x less CPU")


if __name__ == "__main__":
    main()
