"""Measures the routes of the Errors page with a million failed tries, which are inserted directly into the tables.

python -m benchmarks.errors [--postgres] [--tries N] [--unique-share FRACTION]
"""

import argparse
import json
import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlencode

import sqlalchemy as sa

from benchmarks.servers import (
    DAGWATCH_EXECUTABLE,
    Server,
    build_environment,
    create_admin_token,
    run_server_process,
    start_postgres,
)
from dagwatch.catalog.failed_tries import build_try_search_text
from dagwatch.catalog.sources import add_source
from dagwatch.catalog.teams import save_team
from dagwatch.db.bulk import insert_many
from dagwatch.db.engine import Database, open_database
from dagwatch.db.tables.alerts import incident_events, incidents
from dagwatch.db.tables.catalog import dags, runs, tasks
from dagwatch.db.tables.failed_tries import dag_causes, failed_tasks, failed_tries, source_causes
from dagwatch.domain.failed_tries import compute_base_id, get_failed_at
from dagwatch.domain.teams import TeamConfig
from dagwatch.settings import Settings

SOURCE_COUNT, DAG_COUNT, TASKS_PER_DAG, RUNS_PER_DAG, NOTE_COUNT, REQUEST_COUNT = 4, 2000, 17, 20, 10_000, 20
HISTORY = timedelta(days=365)
# Each cause is half as frequent as the one before it. Every message has an id, so no two are equal.
SHARED_CAUSES = [
    ("connection", 'OperationalError: connection to server at "db-1", port 5432 failed: Connection refused ({})'),
    ("timeout", "ReadTimeout: HTTPSConnectionPool(host='api.example.com'): Read timed out, request {}"),
    ("missing_object", "SQL compilation error: Object 'SALES.STG_ORDERS' does not exist, query {}"),
    ("resource", "Pod worker-{} was evicted: the node was low on memory"),
    ("data", "ValueError: 100% of the rows of batch {} have an invalid Straße"),
    ("authentication", "AccessDenied: role 'loader' cannot read s3://lake/{}.parquet"),
    ("unknown", "RuntimeError: 注文 {} の同期に失敗しました"),
    ("code", "TypeError: unsupported operand in row {}"),
    ("resource", "OSError: [Errno 28] No space left on device: '/data/{}'"),
    ("connection", "BrokerNotAvailable: kafka-3:9092, correlation {}"),
]
# A tenth of all tries failed for this cause, in one period half a year ago. The newest rows do not have it.
OUTAGE_CAUSE = ("connection", "JDBC driver encountered a communication error with the warehouse, session {}")
UNIQUE_CAUSE = ("code", "KeyError: 'field_{}'")

type Row = dict[str, Any]


def generate_tries(count: int, unique_share: float, now: datetime) -> list[Row]:
    """Returns rows in the order of their ids. `unique_share` of them have a cause that no other try has."""
    rng, rows = random.Random(1), []
    weights = [0.5**index for index in range(len(SHARED_CAUSES))]
    for index, shared_index in enumerate(rng.choices(range(len(SHARED_CAUSES)), weights, k=count)):
        dag_index = rng.randrange(DAG_COUNT)
        if 0.45 <= index / count < 0.55:
            cause_key, (category, message) = "outage", OUTAGE_CAUSE
        elif rng.random() < unique_share:
            cause_key, (category, message) = f"unique{index}", UNIQUE_CAUSE
        else:
            cause_key, (category, message) = f"shared{shared_index}", SHARED_CAUSES[shared_index]
        rows.append(
            {
                "id": compute_base_id(now - HISTORY * (1 - index / count)) + 1,
                "run_pk": dag_index * RUNS_PER_DAG + index * RUNS_PER_DAG // count + 1,
                "task_id": f"load_{dag_index}_{rng.randrange(TASKS_PER_DAG)}",
                "map_index": index,
                "try_number": 1,
                "source_id": dag_index % SOURCE_COUNT + 1,
                "dag_pk": dag_index + 1,
                "cause_key": cause_key,
                "category": category,
                "is_latest_in_dag": False,
                "is_latest_in_source": False,
                "cause": message.format(rng.randbytes(8).hex()),
            }
        )
    return rows


def group_rows(rows: Iterable[Row], *names: str) -> Iterator[tuple[Row, list[Row]]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[name] for name in names)].append(row)
    return ((dict(zip(names, key, strict=True)), group) for key, group in groups.items())


def generate_rollups(rows: Sequence[Row], flag: str, *key_names: str) -> Iterator[Row]:
    """Also sets `flag` in the latest row of each rollup."""
    for key, group in group_rows(rows, *key_names):
        group[-1][flag] = True
        rollup = key | {"try_count": len(group), "first_try_id": group[0]["id"], "last_try_id": group[-1]["id"]}
        rollup["daily_counts"] = dict(Counter(get_failed_at(row["id"]).date().isoformat() for row in group))
        yield rollup if "dag_pk" in key else rollup | {"dag_count": len({row["dag_pk"] for row in group})}


def insert_rows(conn: sa.Connection, table: sa.Table, rows: Iterable[Row]) -> None:
    statement = table.insert()
    for batch in batched(rows, 20_000, strict=False):
        insert_many(conn, statement, batch)


def insert_catalog(conn: sa.Connection, now: datetime) -> None:
    for index in range(SOURCE_COUNT):
        add_source(conn, f"source_{index}", now)
    active = {"is_active": True, "active_at": now}
    for index in range(DAG_COUNT):
        ids = {"source_id": index % SOURCE_COUNT + 1, "first_seen_at": now}
        conn.execute(dags.insert(), active | ids | {"dag_id": f"dag_{index}"})
        child = active | {"dag_pk": index + 1}
        conn.execute(tasks.insert(), [child | {"task_id": f"load_{index}_{n}"} for n in range(TASKS_PER_DAG)])
        conn.execute(runs.insert(), [child | ids | {"run_id": f"run_{n}", "sort_at": now} for n in range(RUNS_PER_DAG)])
    save_team(conn, TeamConfig(name="small", match={"dags": ["dag_10?", "dag_11?", "dag_12?", "dag_13?"]}))
    save_team(conn, TeamConfig(name="large", match={"sources": ["source_2"]}))
    incident = {"status": "resolved", "title": "Outage", "severity": "page", "cause_id": 0, "correlation_key": ""}
    conn.execute(incidents.insert(), incident | {"recurrence_count": 0, "opened_at": now, "updated_at": now})
    note = {"incident_id": 1, "at": now, "kind": "note", "actor": "ada"}
    text = "Restarted the database and cleared the failed tasks. See ticket OPS-{}."
    conn.execute(incident_events.insert(), [note | {"text": text.format(index)} for index in range(NOTE_COUNT)])


@contextmanager
def defer_search_index(conn: sa.Connection) -> Iterator[None]:
    """Builds the trigram index once after the block, which is several times faster than for each row."""
    if conn.dialect.name == "sqlite":
        definition = conn.scalar(sa.text("SELECT sql FROM sqlite_schema WHERE name = 'failed_tries_insert'"))
        conn.exec_driver_sql("DROP TRIGGER failed_tries_insert")
        yield
        conn.exec_driver_sql("INSERT INTO failed_tries_search (failed_tries_search) VALUES ('rebuild')")
    else:
        definition = conn.scalar(sa.text("SELECT pg_get_indexdef('failed_tries_search'::regclass)"))
        conn.exec_driver_sql("DROP INDEX failed_tries_search; SET LOCAL maintenance_work_mem = '1GB'")
        yield
    conn.exec_driver_sql(definition)


def insert_failed_tries(conn: sa.Connection, rows: Sequence[Row]) -> None:
    insert_rows(conn, dag_causes, generate_rollups(rows, "is_latest_in_dag", "dag_pk", "source_id", "cause_key"))
    insert_rows(conn, source_causes, generate_rollups(rows, "is_latest_in_source", "source_id", "cause_key"))
    task_groups = group_rows(rows, "dag_pk", "task_id")
    insert_rows(conn, failed_tasks, (key | {"last_try_id": group[-1]["id"]} for key, group in task_groups))
    with defer_search_index(conn):
        insert_rows(conn, failed_tries, (row | {"search_text": build_try_search_text(row)} for row in rows))


def populate_database(db: Database, count: int, unique_share: float) -> str:
    """Returns the message of an old try."""
    now = datetime.now(UTC)
    rows = generate_tries(count, unique_share, now)
    with db.write() as conn:
        insert_catalog(conn, now)
        insert_failed_tries(conn, rows)
    return next(row["cause"] for row in rows[count // 10 :] if row["cause_key"] == "shared0")


def iter_requests(old_message: str) -> Iterator[tuple[str, str, dict[str, str]]]:
    """Yields (route, case, parameters)."""
    cases: dict[str, dict[str, str]] = {
        "no filter": {},
        "in a third of the messages": {"q": "connection refused"},
        "in 1 of 200": {"q": "unsupported operand"},
        "in 1 of 1,500": {"q": "kafka-3"},
        "in an old outage": {"q": "communication error"},
        "one id": {"q": old_message[-17:-1]},
        "one whole message": {"q": old_message},
        "no match": {"q": "segmentation fault"},
        "no match, frequent words": {"q": "refused connection to server"},
        "one frequent character": {"q": "e"},
        "one absent character": {"q": "€"},
        "two characters": {"q": "注文"},
        "percent sign": {"q": "100%"},
        "source": {"source": "source_1"},
        "DAG": {"dag_id": "dag_7"},
        "category": {"category": "authentication"},
        "DAG and text": {"dag_id": "dag_7", "q": "timed out"},
        "source, category and text": {"source": "source_1", "category": "resource", "q": "space left"},
        "team of 40 DAGs": {"team": "small"},
        "team of 40 DAGs, frequent text": {"team": "small", "q": "timed out"},
        "team of 40 DAGs, no match": {"team": "small", "q": "segmentation fault"},
        "team of 500 DAGs": {"team": "large"},
        "text of another category": {"category": "timeout", "q": "refused"},
    }
    for route in ("errors", "errors/causes"):
        yield from ((route, case, parameters) for case, parameters in cases.items())
    yield "errors", "cause", {"cause_key": "outage"}
    yield "errors", "cause and text", {"cause_key": "shared0", "q": "abc1"}
    yield "errors/dags", "all", {}
    yield "errors/cause", "the most frequent cause", {"cause_key": "shared0"}
    for case, text in {
        "frequent": "load",
        "one task": "load_77_7",
        "one note": "ops-777.",
        "no match": "größe",
    }.items():
        yield "errors/search", case, {"q": text}


def measure_routes(server: Server, token: str, old_message: str) -> None:
    latencies_by_route = defaultdict(list)
    print(f"{'':48}{'items':>6}{'min ms':>8}{'p50 ms':>8}{'p95 ms':>8}")
    for route, case, parameters in iter_requests(old_message):
        path = f"/api/v1/{route}?{urlencode(parameters)}"
        item_count = len(json.loads(server.send_request(path, token)).get("items", [0]))
        latencies = server.measure_latencies_ms(path, token, REQUEST_COUNT)
        latencies_by_route[route] += latencies
        print(f"{f'{route}: {case}':48}{item_count:6}{format_percentiles(latencies)}", flush=True)
    for route, latencies in latencies_by_route.items():
        print(f"{f'{route}: all cases':54}{format_percentiles(sorted(latencies))}")


def format_percentiles(latencies: Sequence[float]) -> str:
    return "".join(f"{latencies[round((len(latencies) - 1) * rank)]:8.0f}" for rank in (0, 0.5, 0.95))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--tries", type=int, default=1_000_000)
    parser.add_argument("--unique-share", type=float, default=0.2, help="the share of tries with a cause of their own")
    options = parser.parse_args()
    with ExitStack() as stack:
        postgres = stack.enter_context(start_postgres()) if options.postgres else None
        url = postgres.create_database("errors") if postgres else None
        home = Path(stack.enter_context(TemporaryDirectory()))
        db = stack.enter_context(closing(open_database(Settings(home=home, database_url=url))))
        start = time.monotonic()
        old_message = populate_database(db, options.tries, options.unique_share)
        if postgres:
            postgres.run_program("vacuumdb", "--analyze", str(url))
        print(f"Inserted {options.tries:,} failed tries in {time.monotonic() - start:.0f} s", flush=True)
        env = build_environment(db)
        with run_server_process([DAGWATCH_EXECUTABLE, "serve"], env, "/healthz") as server:
            measure_routes(server, create_admin_token(db), old_message)


if __name__ == "__main__":
    main()
