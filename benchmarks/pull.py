"""Compares `dagwatch sync` with prizm-airflow-cli, on one Airflow 2.11 with 50 DAGs of 30 runs each.

python -m benchmarks.pull

Airflow 2 hashes the password on every request. That cost is removed here, which favours the peer.
"""

import json
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil
import sqlalchemy as sa

from dagwatch import worker
from dagwatch.catalog.sources import get_source
from dagwatch.db.engine import open_database
from dagwatch.db.tables.catalog import tries
from dagwatch.ingestion.pull.sync import sync_source
from dagwatch.settings import Settings
from harness.airflow import Airflow
from harness.install import ROOT, run_uv

DAG_COUNT, RUNS_PER_DAG, TASKS_PER_DAG = 50, 30, 5
DAG_TEMPLATE = """
from collections.abc import Callable
from datetime import datetime
from airflow import DAG
from airflow.operators.bash import BashOperator
with DAG("{dag_id}", start_date=datetime(2024, 1, 1), schedule=None):
    for number in range({tasks}):
        BashOperator(task_id=f"step_{{number}}", bash_command="true")
"""
FAILED_LOG = (
    "[2026-01-01T00:00:00.000+0000] {a.py:1} ERROR - Task failed\nTraceback (most recent call last):\nOSError\n"
)
INSERT_RUNS_SQL = """
insert into dag_run (dag_id, run_id, run_type, state, execution_date, start_date, end_date, updated_at, clear_number,
                     external_trigger, log_template_id)
select dag_id, :run_id, 'manual', case when random() < 0.03 then 'failed' else 'success' end, :at, :at, :at, :at, 0,
       true, (select max(id) from log_template)
from dag order by dag_id limit :dags
"""
INSERT_INSTANCES_SQL = """
insert into task_instance (dag_id, run_id, task_id, map_index, state, try_number, start_date, end_date, updated_at,
                           duration, pool, pool_slots, operator, max_tries, hostname, unixname, queue, priority_weight,
                           executor_config)
select dag_id, run_id, 'step_' || n, -1, case when n = 0 then state else 'success' end, 1, start_date, end_date,
       updated_at, 0, 'default_pool', 1, 'BashOperator', 0, '', 'airflow', 'default', 1, :config
from dag_run, generate_series(0, :tasks - 1) as n where run_id = :run_id
"""


class Cost(NamedTuple):
    seconds: float
    # Total for the command and Airflow's web server.
    cpu_seconds: float
    requests: int


def install_peer() -> Path:
    environment = ROOT / ".cache/peers/prizm-cli"
    if not (environment / "bin/prizm-airflow").exists():
        run_uv("venv", "--clear", "--python", sys.executable, environment)
        run_uv("pip", "install", "--python", environment, "prizm-airflow-cli==0.1.1")
    return environment / "bin/prizm-airflow"


def add_runs(airflow: Airflow, run_id: str, timestamp: datetime, dag_count: int) -> None:
    """Inserts rows directly into Airflow's database, because running 7,500 tasks would take hours."""
    airflow.execute_sql(INSERT_RUNS_SQL, run_id=run_id, at=timestamp, dags=dag_count)
    airflow.execute_sql(INSERT_INSTANCES_SQL, run_id=run_id, tasks=TASKS_PER_DAG, config=pickle.dumps({}))
    failed_runs_sql = "select dag_id from dag_run where run_id = :run_id and state = 'failed'"
    for run in airflow.execute_sql(failed_runs_sql, run_id=run_id):
        log_directory = airflow.home / f"logs/dag_id={run['dag_id']}/run_id={run_id}/task_id=step_0"
        log_directory.mkdir(parents=True)
        (log_directory / "attempt=1.log").write_text(FAILED_LOG)


def populate_airflow(airflow: Airflow) -> None:
    for number in range(DAG_COUNT):
        dag_id = f"dag_{number:02}"
        (airflow.dags_directory / f"{dag_id}.py").write_text(DAG_TEMPLATE.format(dag_id=dag_id, tasks=TASKS_PER_DAG))
    airflow.start("web")
    airflow.run_cli("dags", "reserialize").check_returncode()
    for day in range(RUNS_PER_DAG, 0, -1):
        add_runs(airflow, f"day_{day}", datetime.now(UTC) - timedelta(days=day), DAG_COUNT)
    airflow.execute_sql("analyze")
    # Warm the web server's DAG cache, so that the first tool measured does not pay for it.
    for number in range(DAG_COUNT):
        airflow.call_api("GET", f"/dags/dag_{number:02}/tasks")


def run_command(*command: object, stdin: str = "", **env: str) -> None:
    subprocess.run(
        list(map(str, command)), input=stdin, env=os.environ | env, check=True, capture_output=True, text=True
    )


def measure_cost(airflow: Airflow, operation: Callable[[], None]) -> Cost:
    web_process = psutil.Process(json.loads((airflow.home / "web.process").read_text())[0])

    def read_usage() -> Cost:
        web_cpu_s = sum(sum(process.cpu_times()[:2]) for process in web_process.children(recursive=True))
        return Cost(time.perf_counter(), web_cpu_s + sum(os.times()[:4]), airflow.read_log("web").count(' HTTP/1.1" '))

    start_usage = read_usage()
    operation()
    end_usage = read_usage()
    return Cost(
        end_usage.seconds - start_usage.seconds,
        end_usage.cpu_seconds - start_usage.cpu_seconds,
        end_usage.requests - start_usage.requests,
    )


def simulate_activity(airflow: Airflow, run_id: str) -> None:
    """Simulates a live Airflow: every file has been parsed again, and two DAGs have run."""
    airflow.execute_sql("update dag set last_parsed_time = now()")
    add_runs(airflow, run_id, datetime.now(UTC), 2)


def compare_tools(airflow: Airflow, directory: Path) -> dict[str, Cost]:
    peer_command = [str(install_peer()), "extract", "--dry-run", "--out", str(directory / "peer.json")]
    peer_command += ["--hostname", airflow.url, "--username", airflow.username, "--password", airflow.password]
    peer_command += ["--prizm-url", airflow.dagwatch_url, "--api-token", "unused", "--connection-name", "unused"]
    costs = {"prizm-airflow-cli, every time": measure_cost(airflow, lambda: run_command(*peer_command))}
    peer_output = json.loads((directory / "peer.json").read_text())
    assert peer_output["total_task_instances"] == DAG_COUNT * RUNS_PER_DAG * TASKS_PER_DAG

    env = {"DAGWATCH_HOME": str(directory / "dagwatch"), "DAGWATCH_DATABASE_URL": ""}
    executable = Path(sys.executable).with_name("dagwatch")
    connection_arguments = ["--url", airflow.url, "--username", airflow.username, "--password-stdin"]
    run_command(executable, "source", "add", "prod", *connection_arguments, stdin=airflow.password, **env)
    costs["dagwatch sync, first import"] = measure_cost(airflow, lambda: run_command(executable, "sync", **env))
    simulate_activity(airflow, "later")
    costs["dagwatch sync, repeated"] = measure_cost(airflow, lambda: run_command(executable, "sync", **env))

    db = open_database(Settings(home=directory / "dagwatch", database_url=None))
    worker.get_job_registry()

    def poll_source() -> None:
        with db.read() as conn:
            source = get_source(conn, "prod")
        sync_source(db, source)
        worker.drain_jobs(db, datetime.now(UTC))

    simulate_activity(airflow, "latest")
    costs["a running server's poll"] = measure_cost(airflow, poll_source)
    with db.read() as conn:
        try_count = conn.scalar(sa.select(sa.func.count()).select_from(tries))
    assert try_count == (DAG_COUNT * RUNS_PER_DAG + 4) * TASKS_PER_DAG
    return costs


def main() -> None:
    with TemporaryDirectory() as directory:
        airflow = Airflow("2.11", Path(directory, "airflow"))
        try:
            populate_airflow(airflow)
            costs = compare_tools(airflow, Path(directory))
        finally:
            airflow.close()
    peer_cost = next(iter(costs.values()))
    print(f"{'':32}{'seconds':>9}{'faster':>8}{'CPU s':>8}{'less':>8}{'requests':>10}")
    for name, cost in costs.items():
        print(
            f"{name:32}{cost.seconds:9.1f}{peer_cost.seconds / cost.seconds:7.1f}x"
            f"{cost.cpu_seconds:8.1f}{peer_cost.cpu_seconds / cost.cpu_seconds:7.1f}x{cost.requests:10}"
        )


if __name__ == "__main__":
    main()
