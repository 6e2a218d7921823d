"""Times `dagwatch warehouse import` on a million rows of 1,000 normalised statements, against parsing each row.

Every row is tagged, matches a task and has distinct literals. sqlglot is timed on a sample, and only parses.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

import sqlglot

from dagwatch.catalog.sources import add_source
from dagwatch.db.engine import open_database
from dagwatch.domain.facts import Dag, Task
from dagwatch.domain.warehouses import WarehouseSettings
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from dagwatch.query_history.warehouses import add_warehouse
from dagwatch.settings import Settings

START = datetime(2026, 3, 1, tzinfo=UTC)
TASK_COUNT = 250
CSV_HEADER = "QUERY_ID,START_TIME,QUERY_TEXT,QUERY_TAG,DATABASE_NAME,SCHEMA_NAME,SESSION_ID,EXECUTION_STATUS"
# Each try runs these four statements, on tables specific to its task.
STATEMENTS = [
    "CREATE TEMPORARY TABLE fresh_{t} AS WITH latest AS (SELECT id, customer_id, amount, status, ROW_NUMBER() OVER "
    "(PARTITION BY id ORDER BY loaded_at DESC) AS place FROM raw.events_{t} WHERE loaded_at >= '{at}' AND batch = {n}) "
    "SELECT id, customer_id, amount, status FROM latest WHERE place = 1",
    "MERGE INTO core.orders_{t} o USING fresh_{t} f ON o.id = f.id WHEN MATCHED AND f.status <> 'void' THEN UPDATE SET "
    "amount = f.amount, changed_at = '{at}' WHEN NOT MATCHED THEN INSERT (id, customer_id, amount, batch) "
    "VALUES (f.id, f.customer_id, f.amount, {n})",
    "DELETE FROM mart.totals_{t} WHERE day = '{at}' AND batch IN ({n}, {m})",
    "INSERT INTO mart.totals_{t} (day, region, total, buyers) SELECT '{at}', c.region, SUM(o.amount) * 1.{m}, "
    "COUNT(DISTINCT c.id) FROM core.orders_{t} o JOIN core.customers c ON c.id = o.customer_id "
    "LEFT JOIN core.refunds r ON r.order_id = o.id WHERE r.id IS NULL AND o.batch > {n} GROUP BY c.region",
]


def generate_history(row_count: int) -> Iterator[tuple[str, str, str, str, str, str, int, str]]:
    rng = random.Random(0)
    for number in range(row_count):
        (run, task), statement_index = divmod(number // 4, TASK_COUNT), number % 4
        timestamp = (START + timedelta(seconds=number)).isoformat()
        sql = STATEMENTS[statement_index].format(
            t=f"t{task}", at=timestamp, n=rng.randrange(10**6), m=rng.randrange(100)
        )
        tag = {"dag_id": f"dag_{task // 5}", "task_id": f"task_{task}", "run_id": f"run_{run}", "try_number": 1}
        yield f"{rng.getrandbits(128):032x}", timestamp, sql, json.dumps(tag), "SHOP", "PUBLIC", number // 4, "SUCCESS"


def prepare_database(home: Path) -> None:
    db = open_database(Settings(home=home, database_url=None))
    facts = [Dag(observed_at=START, dag_id=f"dag_{number}") for number in range(TASK_COUNT // 5)]
    facts += [Task(observed_at=START, dag_id=f"dag_{task // 5}", task_id=f"task_{task}") for task in range(TASK_COUNT)]
    with db.write() as conn:
        ingest_facts(conn, [PreparedFacts(add_source(conn, "prod", START), "pull", facts)], START)
        add_warehouse(conn, "dwh", WarehouseSettings(kind="export", namespace="snowflake://org-account"), None, START)
    db.close()


def write_export(path: Path, row_count: int) -> None:
    with path.open("w", newline="") as file:
        print(CSV_HEADER, end="\r\n", file=file)
        csv.writer(file).writerows(generate_history(row_count))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    row_count = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as directory:
        home, export_path = Path(directory, "home"), Path(directory, "history.csv")
        prepare_database(home)
        write_export(export_path, row_count)
        command = [Path(sys.executable).with_name("dagwatch"), "warehouse", "import", "dwh", export_path, "--json"]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("DAGWATCH_")}
        start_time = time.perf_counter()
        with subprocess.Popen(
            command, env=environment | {"DAGWATCH_HOME": str(home)}, stdout=subprocess.PIPE
        ) as process:
            counts = json.loads(process.stdout.read())
            usage = os.wait4(process.pid, 0)[2]
        wall, cpu = time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime
        assert counts == {"read": row_count, "tagged": row_count, "matched": row_count, "unparsed": 0}, counts
        print(f"{row_count:,} rows, {export_path.stat().st_size / 1e6:.0f} MB of CSV")

    sample = [row[2] for row in islice(generate_history(row_count), 4000)]
    sqlglot.parse_one(sample[0], read="snowflake")
    start_time = time.process_time()
    for sql in sample:
        sqlglot.parse_one(sql, read="snowflake")
    baseline = (time.process_time() - start_time) / len(sample) * row_count
    print(f"dagwatch: {wall:.1f} s, {cpu:.1f} CPU s, {usage.ru_maxrss / 1024:.0f} MB peak memory")
    print(f"sqlglot on each row: {baseline:.0f} CPU s, {baseline / cpu:.1f}x as long")


if __name__ == "__main__":
    main()
