"""Compares the CPU time of each page's API requests for a global viewer and a team's viewer: 2,000 DAGs, 50 teams.

python -m benchmarks.teams [--postgres] [--tries N]
"""

import argparse
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import batched
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.parse import urlencode
from uuid import uuid4

import psutil
import sqlalchemy as sa
from fastapi.testclient import TestClient

from benchmarks import errors, history
from benchmarks.servers import create_push_token, get_postgres_process, start_postgres
from benchmarks.size import LATEST_RUN_AT
from dagwatch.alerts import Alert, clear_alerts, raise_alerts
from dagwatch.alerts.matchers import Matcher
from dagwatch.alerts.notifications.channels import ChannelConfig, save_channel
from dagwatch.alerts.silences import SilenceOptions, add_silence
from dagwatch.api.app import create_app
from dagwatch.auth.api_tokens import create_token
from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.sources import Source, get_source
from dagwatch.catalog.teams import get_team_id, save_team
from dagwatch.db.engine import Database, open_database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.tables.catalog import dags, runs
from dagwatch.domain.diagnosis import diagnose_log
from dagwatch.domain.facts import FileImportError, ImportErrors
from dagwatch.domain.permissions import Permission
from dagwatch.domain.teams import TeamConfig
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from dagwatch.settings import Settings
from dagwatch.worker import drain_jobs

TEAM_COUNT, HISTORY_HOURS, REQUEST_COUNT, MAX_RATIO = 50, 5, 15, 1.5
DAGS_PER_TEAM = history.DAG_COUNT // TEAM_COUNT
# The incidents of each round but the last are resolved. Every tenth incident spans SHARED_DAG_COUNT DAGs.
ROUND_COUNT, INCIDENTS_PER_ROUND, SHARED_DAG_COUNT, IMPORT_ERROR_COUNT = 4, 150, 8, 20
# A DAG of the measured team. It is in a shared incident, and has a large part of the graph downstream.
DAG_INDEX = 1000
TEAM_NAME = f"team_{DAG_INDEX // DAGS_PER_TEAM}"
ADMIN_PATHS = ("deliveries", "channels")
DAG = {"source": "prod", "dag_id": f"dag_{DAG_INDEX}"}


def add_catalog(db: Database) -> None:
    create_push_token(db, "prod")
    with db.read() as conn:
        source = get_source(conn, "prod")
    history.ingest_definitions(db, source, LATEST_RUN_AT - timedelta(days=30))
    history.add_runs(db, LATEST_RUN_AT, range(HISTORY_HOURS))
    history.add_deadlines(db, datetime.now(UTC))


def add_teams(db: Database, now: datetime) -> None:
    """Each team has consecutive DAGs, a channel and a silence. No message is delivered."""
    with db.write() as conn:
        for index, dag_indexes in enumerate(batched(range(history.DAG_COUNT), DAGS_PER_TEAM, strict=True)):
            name, dag_ids = f"team_{index}", [f"dag_{dag_index}" for dag_index in dag_indexes]
            channel = ChannelConfig(name=name, type="webhook", url="http://127.0.0.1:1/unused", secret=uuid4().hex)
            save_channel(conn, channel, now)
            team_id = save_team(conn, TeamConfig(name=name, match={"dags": dag_ids}, channels=[name]))
            options = SilenceOptions(ends_at=now + timedelta(days=1))
            add_silence(conn, AccessScope(frozenset({team_id})), Matcher(dags=dag_ids[-1:]), options, "ada", now)


def add_failed_tries(db: Database, count: int, now: datetime) -> None:
    query = sa.select(runs.c.id.label("run_pk"), runs.c.dag_pk, runs.c.source_id).join(dags)
    query = query.where(dags.c.dag_id.startswith("dag_"), runs.c.run_id == history.format_run_id(LATEST_RUN_AT))
    with db.write() as conn:
        run_keys = conn.execute(query.order_by(runs.c.dag_pk)).mappings().all()
        rows = errors.generate_tries(count, 0.2, now)
        errors.insert_failed_tries(conn, [row | dict(run_keys[row["dag_pk"] - 1]) for row in rows])


def generate_failure_alerts(source: Source, rng: random.Random, since: datetime) -> Iterator[Alert]:
    dag_indexes = [*rng.sample([index for index in range(history.DAG_COUNT) if index != DAG_INDEX], 1000), DAG_INDEX]
    for index in range(INCIDENTS_PER_ROUND):
        host = "".join(rng.choices("ghijklmnopqrstuvwxyz", k=10))
        error = f'OperationalError: connection to server at "{host}", port 5432 failed: Connection refused'
        error_fields = {"error": error, "diagnosis": diagnose_log(None, error=error)}
        for _ in range(1 if index % 10 else SHARED_DAG_COUNT):
            dag_index = dag_indexes.pop()
            # The other tasks are not in the lineage graph, so that it does not merge their incidents.
            task_id = "task_3" if dag_index == DAG_INDEX else "notify"
            fields = {"source_id": source.id, "dag_id": f"dag_{dag_index}", "task_id": task_id, "try_number": 1}
            fields |= {"run_id": history.format_run_id(LATEST_RUN_AT), "since": since}
            yield Alert(kind="task_failed", summary="The task failed.", **fields, **error_fields)


def add_incidents(db: Database, now: datetime) -> None:
    def apply_change(change: Callable[..., object], items: list[object], at: datetime) -> None:
        with db.write() as conn:
            change(conn, items, at)
        for delay in (timedelta(), timedelta(minutes=5)):
            drain_jobs(db, at + delay, [JobKind.GROUP_ALERTS, JobKind.DISPATCH_NOTIFICATIONS])

    with db.read() as conn:
        source = get_source(conn, "prod")
    rng = random.Random(1)
    for age in reversed(range(ROUND_COUNT)):
        since = now - timedelta(days=age, minutes=30)
        alerts = list(generate_failure_alerts(source, rng, since))
        apply_change(raise_alerts, alerts, since)
        if age:
            apply_change(clear_alerts, [alert.key for alert in alerts], since + timedelta(hours=1))
    since, step = now - timedelta(minutes=10), history.DAG_COUNT // IMPORT_ERROR_COUNT
    files = [FileImportError(f"dags/dag_{index}.py", "SyntaxError") for index in range(0, history.DAG_COUNT, step)]
    apply_change(ingest_facts, [PreparedFacts(source, "plugin", [ImportErrors(observed_at=since, files=files)])], since)
    fields = {"kind": "import_error", "summary": "The import failed.", "since": since, "source_id": source.id}
    apply_change(raise_alerts, [Alert(**fields, subject=file.fileloc, error=file.error) for file in files], since)


def create_headers(db: Database, permission: Permission) -> list[dict[str, str]]:
    """Returns the request headers of a token with `permission` for everything, and of one for TEAM_NAME."""
    with db.write() as conn:
        tokens = [
            create_token(conn, uuid4().hex, datetime.now(UTC), permission=permission, team_id=team_id)
            for team_id in (None, get_team_id(conn, TEAM_NAME))
        ]
    return [{"Authorization": f"Bearer {token}"} for token in tokens]


def iter_requests(client: TestClient, headers: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yields a name and a URL for each request."""
    incidents = client.get("/api/v1/incidents", params=DAG | {"kind": "task_failed"}, headers=headers).json()["items"]
    incident_path = f"incidents/{incidents[0]['id']}"
    run = DAG | {"run_id": history.format_run_id(LATEST_RUN_AT)}
    dataset = {"namespace": history.WAREHOUSE, "name": history.build_dataset_name(DAG_INDEX, 3).name}
    list_paths = "overview dags dag-facets import-errors alerting-dags sources deadlines expected-ends silences"
    list_paths += " deliveries channels incidents lineage/search lineage/broken-links errors errors/causes errors/dags"
    requests = [
        *((path, {}) for path in list_paths.split()),
        ("dags", {"state": "failed"}),
        ("runs", {"source": "prod"}),
        ("runs", {"source": "prod", "state": "failed"}),
        *((path, DAG) for path in ("dag", "grid", "tasks", "metrics", "incidents")),
        *((path, run) for path in ("run", "run-tasks", "task-instances")),
        *(("incidents", {"status": status}) for status in ("open", "resolved")),
        *((incident_path + suffix, {}) for suffix in ("", "/alerts", "/timeline")),
        *(("lineage/search", {"q": text}) for text in ("table_100", "table_7")),
        *((f"lineage/{name}", node) for name in ("explore", "graph", "impact") for node in (dataset, DAG)),
        ("lineage/dataset", dataset),
        *((path, {"q": "timed out"}) for path in ("errors", "errors/causes")),
        ("errors/cause", {"cause_key": "shared0"}),
        ("errors/search", {"q": "load"}),
    ]
    for path, parameters in requests:
        labels = [value for key, value in parameters.items() if key not in ("source", "namespace", "run_id")]
        yield " ".join([path, *labels]), f"/api/v1/{path}?{urlencode(parameters)}"
    yield from ((path, path) for path in ("/metrics", "/auth/me"))


def get_cpu_ms(backends: list[psutil.Process]) -> float:
    """psutil counts in ticks of 10 ms, so the time of `backends` is read from Linux's scheduler statistics."""
    backend_ns = sum(int(Path(f"/proc/{backend.pid}/schedstat").read_text().split()[0]) for backend in backends)
    return (time.process_time_ns() + backend_ns) / 1e6


def measure_requests(db: Database, list_backends: Callable[[], list[psutil.Process]]) -> None:
    viewer_headers, admin_headers = create_headers(db, "can_view_pipelines"), create_headers(db, "can_admin")
    print(f"{'median CPU ms':48}{'global':>8}{'team':>8}{'ratio':>8}{'global items':>14}{'team items':>12}")
    with TestClient(create_app(db)) as client:
        for name, url in iter_requests(client, viewer_headers[1]):
            header_pair = admin_headers if name in ADMIN_PATHS else viewer_headers
            responses = [client.get(url, headers=headers).raise_for_status() for headers in header_pair]
            counts = [len(response.json().get("items", [0])) if name != "/metrics" else 1 for response in responses]
            backends, samples = list_backends(), ([], [])
            for _ in range(REQUEST_COUNT):
                for headers, durations in zip(header_pair, samples, strict=True):
                    start = get_cpu_ms(backends)
                    client.get(url, headers=headers).raise_for_status()
                    durations.append(get_cpu_ms(backends) - start)
            global_ms, team_ms = map(median, samples)
            ratio = team_ms / global_ms
            row = f"{name:48}{global_ms:8.1f}{team_ms:8.1f}{ratio:8.2f}{counts[0]:14}{counts[1]:12}"
            print(row + f"  over {MAX_RATIO}x" * (ratio > MAX_RATIO), flush=True)


def list_postgres_backends(postmaster: psutil.Process) -> list[psutil.Process]:
    """An idle backend serves a client connection. Autovacuum workers are left out."""
    return [child for child in postmaster.children() if "idle" in " ".join(child.cmdline())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--tries", type=int, default=100_000, help="the number of failed tries")
    options, now = parser.parse_args(), datetime.now(UTC)
    with ExitStack() as stack:
        postgres = stack.enter_context(start_postgres()) if options.postgres else None
        url = postgres.create_database("teams") if postgres else None
        home = Path(stack.enter_context(TemporaryDirectory()))
        db = stack.enter_context(closing(open_database(Settings(home=home, database_url=url))))
        add_catalog(db)
        add_teams(db, now)
        add_failed_tries(db, options.tries, now)
        add_incidents(db, now)
        if postgres:
            postgres.run_program("vacuumdb", "--analyze", str(url))
        measure_requests(db, partial(list_postgres_backends, get_postgres_process(postgres)) if postgres else list)


if __name__ == "__main__":
    main()
