"""Times pages, routes and commands on 2,000 DAGs and 100,000 lineage edges, during event ingestion.

python -m benchmarks.size [--millions 1 10] [--postgres]
"""

import argparse
import json
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

import sqlalchemy as sa

from benchmarks import changes, history, traffic
from benchmarks.pages import measure_pages
from benchmarks.servers import (
    DAGWATCH_EXECUTABLE,
    Server,
    build_environment,
    create_admin_token,
    create_push_token,
    run_server_process,
    start_postgres,
)
from dagwatch.api.app import create_api
from dagwatch.catalog.sources import get_source
from dagwatch.db.engine import Database, open_database
from dagwatch.db.tables.catalog import tries
from dagwatch.db.tables.lineage import edges
from dagwatch.settings import Settings

REQUEST_COUNT, EVENTS_PER_SECOND = 20, 20
P95_INDEX = REQUEST_COUNT * 95 // 100 - 1
LATEST_RUN_AT = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(hours=1)
DATASET = {"namespace": history.WAREHOUSE, "name": history.build_dataset_name(1800, 3).name}
# Values for required query parameters.
DEFAULT_PARAMETERS = {
    "source": "prod",
    "dag_id": "dag_1000",
    "run_id": history.format_run_id(LATEST_RUN_AT),
    "task_id": "task_3",
    "name": "prod",
}
DEFAULT_PARAMETERS |= {"try_number": "1", "column": "id"}
# One DAG has nothing downstream, and the other has a large part of the graph.
FAILING_DAG_IDS = ("wide", "dag_1000")
LARGE_DAGS = [{"dag_id": "wide"}, {"dag_id": "mapped"}]
# Additional query parameters, for routes that are timed in several variants.
ROUTE_VARIANTS: dict[str, list[dict[str, str]]] = {
    "dags": [{}, {"q": "dag_19"}, {"tag": "tag_7"}, {"state": "failed"}],
    "runs": [{}, {"dag_id": "dag_1000"}, {"state": "failed"}, {"state": "running"}],
    **{
        name: [{}, *LARGE_DAGS]
        for name in ("tasks", "grid", "run-tasks", "task-instances", "timeout-advice", "critical-path", "bottlenecks")
    },
    **{
        f"incidents/{{incident_id}}{variant}": [{"dag_id": dag_id} for dag_id in FAILING_DAG_IDS]
        for variant in ("", "/rerun", "/rerun/preview")
    },
    "metrics": [{}, {"task_id": "task_3"}, {"dag_id": "wide"}],
    "lineage/search": [{}, {"q": "table_100"}],
    "lineage/explore": [DATASET, {"source": "prod", "dag_id": "dag_1000"}, {"source": "prod", "dag_id": "wide"}],
    "lineage/broken-links": [{}, {"source": "prod", "dag_id": "dag_999"}],
    **{f"lineage/{name}": [DATASET] for name in ("changes", "dataset", "column", "impact.csv")},
    **{
        f"lineage/{name}": [DATASET, {"source": "prod", "dag_id": "dag_0", "limit": "1000"}]
        for name in ("graph", "impact")
    },
    "lineage/job": [{"source": "prod", "dag_id": "dag_1000", "task_id": "task_3"}],
}
COMMANDS = [
    "--help",
    *(f"{noun} list" for noun in ("source", "token", "user", "group", "warehouse", "odd", "lineage alias")),
    "export",
    "lineage impact --source prod --dag dag_1800",
    "backtest --source prod --dag dag_1000",
    *changes.COMMANDS,
]


def get_incident_id(server: Server, token: str, dag_id: str) -> int:
    return json.loads(server.send_request(f"/api/v1/incidents?source=prod&dag_id={dag_id}", token))["items"][0]["id"]


def iter_requests(server: Server, token: str) -> Iterator[tuple[str, str]]:
    """Yields a name and a URL for each variant of each GET route."""
    incident_ids = {dag_id: get_incident_id(server, token, dag_id) for dag_id in FAILING_DAG_IDS}
    edge = json.loads(server.send_request("/api/v1/lineage/graph?" + urlencode(DATASET), token))["edges"][0]
    parameter_values = DEFAULT_PARAMETERS | {"before": edge["from"], "after": edge["to"]}
    for path, methods in create_api().openapi()["paths"].items():
        if "get" in methods and not path.startswith(("/auth", "/api/v1/source/")):
            parameters = [parameter for parameter in methods["get"].get("parameters", ()) if parameter["in"] == "query"]
            required = {
                parameter["name"]: parameter_values.get(parameter["name"], "")
                for parameter in parameters
                if parameter["required"]
            }
            name = path.removeprefix("/api/v1/")
            for variant in ROUTE_VARIANTS.get(name, [{}]):
                incident_id = incident_ids.get(variant.get("dag_id", ""))
                query = required if "{incident_id}" in path else required | variant
                url = f"{path.replace('{incident_id}', str(incident_id))}?{urlencode(query)}"
                labels = (value for key, value in variant.items() if key not in ("namespace", "source"))
                yield " ".join([name, *labels]), url


def iter_pages() -> Iterator[tuple[str, str]]:
    for name in ("", "pipelines", "incidents", "deadlines", "sources"):
        yield f"/{name}", f"/{name}"
    yield "/incident", "/incident?id=1"
    for name in ("lineage", "dataset"):
        yield f"/{name}", f"/{name}?{urlencode(DATASET)}"
    for name, tab, dag_ids in (
        ("dag", "grid", ["dag_1000", "wide", "mapped"]),
        ("dag", "graph", ["wide"]),
        ("dag", "metrics", ["dag_1000"]),
        ("run", "timeline", ["wide", "mapped"]),
        ("task", "", ["mapped"]),
    ):
        for dag_id in dag_ids:
            parameters = {"source": "prod", "dag_id": dag_id, "tab": tab}
            parameters |= {"run_id": DEFAULT_PARAMETERS["run_id"]} if name != "dag" else {}
            parameters |= {"task_id": "task_0"} if name == "task" else {}
            yield f"/{name} {tab} {dag_id}", f"/{name}?{urlencode(parameters)}"


@contextmanager
def send_background_events(server: Server, token: str, state_changes: Iterator[traffic.StateChange]) -> Iterator[None]:
    stop_event = threading.Event()

    def send_events() -> None:
        while not stop_event.wait(1 / EVENTS_PER_SECOND):
            server.send_request("/api/v1/lineage", token, traffic.encode_event(next(state_changes)))

    sender = threading.Thread(target=send_events)
    sender.start()
    try:
        yield
        assert sender.is_alive()
    finally:
        stop_event.set()
        sender.join()


def measure_disk_mb(db: Database) -> float:
    with db.read() as conn:
        if conn.dialect.name == "sqlite":
            return conn.scalar(sa.text("select page_count * page_size from pragma_page_count, pragma_page_size")) / 1e6
        return conn.scalar(sa.text("select pg_database_size(current_database())")) / 1e6


def measure_server(
    db: Database, admin_token: str, push_token: str, state_changes: Iterator[traffic.StateChange]
) -> dict[str, float]:
    measurements, env = {}, build_environment(db)
    with run_server_process([DAGWATCH_EXECUTABLE, "serve"], env, "/healthz") as server:
        server.send_request(
            "/api/v1/source/facts?way=plugin", push_token, b"".join(map(history.encode_failed_run, FAILING_DAG_IDS))
        )
        server.wait_until_idle()
        with send_background_events(server, push_token, state_changes):
            for name, url in iter_requests(server, admin_token):
                try:
                    server.send_request(url, admin_token)
                except RuntimeError as error:
                    print(f"Not timed: {error}")
                    continue
                latencies = server.measure_latencies_ms(url, admin_token, REQUEST_COUNT)
                measurements[f"{name}, p95 ms"] = latencies[P95_INDEX]
            write_latencies = changes.measure_write_routes(
                server, admin_token, push_token, get_incident_id(server, admin_token, "wide"), REQUEST_COUNT
            )
            measurements |= {f"{name}, p95 ms": latencies[P95_INDEX] for name, latencies in write_latencies.items()}
            measurements |= {
                f"page {name}, ms": ms for name, ms in measure_pages(server.port, admin_token, dict(iter_pages()))
            }
            for command in COMMANDS:
                start = time.perf_counter()
                subprocess.run(
                    [DAGWATCH_EXECUTABLE, *command.split()], env=os.environ | env, check=True, stdout=subprocess.DEVNULL
                )
                measurements[f"dagwatch {command}, ms"] = (time.perf_counter() - start) * 1000
        measurements["dagwatch serve until it responds, ms"] = server.startup_s * 1000
        status = Path(f"/proc/{server.process.pid}/status")
        peak_kb = int(status.read_text().partition("VmHWM:")[2].split()[0]) if status.exists() else 0
        measurements["server's peak memory, MB"] = max(peak_kb * 1024, server.process.memory_info().rss) / 1e6
    return measurements


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, nargs="+", default=[1], help="task instance counts, in millions")
    parser.add_argument("--postgres", action="store_true")
    options, columns, hours = parser.parse_args(), [], 0
    state_changes = (state_change for hourly_round in traffic.generate_rounds(48) for state_change in hourly_round)
    with ExitStack() as stack:
        postgres = stack.enter_context(start_postgres()) if options.postgres else None
        url = postgres.create_database("size") if postgres else None
        home = Path(stack.enter_context(TemporaryDirectory()))
        db = stack.enter_context(closing(open_database(Settings(home=home, database_url=url))))
        admin_token, push_token = create_admin_token(db), create_push_token(db, "prod")
        with db.read() as conn:
            source = get_source(conn, "prod")
        history.ingest_definitions(db, source, LATEST_RUN_AT - timedelta(days=30))
        baseline_disk_mb = measure_disk_mb(db)
        for millions in sorted(options.millions):
            previous_hours, hours = hours, -(-millions * 10**6 // (history.DAG_COUNT * history.TASKS_PER_DAG))
            history.add_runs(db, LATEST_RUN_AT, range(previous_hours, hours))
            history.add_deadlines(db, datetime.now(UTC))
            if postgres:
                postgres.run_program("vacuumdb", "--analyze", str(url))
            with db.read() as conn:
                instance_count, edge_count = (
                    conn.scalar(sa.select(sa.func.count()).select_from(table)) for table in (tries, edges)
                )
            measurements = {
                "task instances": instance_count,
                "edges": edge_count,
                "load before measuring": os.getloadavg()[0],
            }
            measurements["disk for a million task instances, MB"] = (
                (measure_disk_mb(db) - baseline_disk_mb) * 1e6 / instance_count
            )
            columns.append(measurements | measure_server(db, admin_token, push_token, state_changes))
    for name in columns[0]:
        print(f"{name:64}" + "".join(f"{column.get(name, float('nan')):12,.0f}" for column in columns))


if __name__ == "__main__":
    main()
