"""Measures the latency from a task's final failure to the open incident, with a real Airflow, plugin and server.

python -m benchmarks.incident_latency [2.5|2.11|3]
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import httpx2

from harness.airflow import Airflow, wait_until

FAILURE_COUNT = 10
DAG_SOURCE = f"""
import time
import airflow
from datetime import datetime
from pathlib import Path
if airflow.__version__.startswith("2."):
    from airflow import DAG
    from airflow.decorators import task
else:
    from airflow.sdk import DAG, task

def fail(timestamp_path):
    Path(timestamp_path).write_text(str(time.time()))
    raise ValueError("intentional failure")

for number in range({FAILURE_COUNT}):
    with DAG(f"fails_{{number}}", schedule=None, start_date=datetime(2024, 1, 1)):
        task(fail)(str(Path(__file__).parents[1] / "failed_at"))
"""


def has_open_incident(api: httpx2.Client, dag_id: str) -> bool:
    incidents = api.get("/api/v1/incidents", params={"status": "open"}).raise_for_status().json()["items"]
    return any(alert["dag_id"] == dag_id for incident in incidents for alert in incident["alerts"])


def main(version: str = "3") -> None:
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        airflow = Airflow(version, Path(directory, "airflow"))
        executable = Path(sys.executable).with_name("dagwatch")
        env = {name: value for name, value in os.environ.items() if not name.startswith("DAGWATCH_")}
        env["DAGWATCH_HOME"] = f"{directory}/dagwatch"

        def run_dagwatch(command: str) -> str:
            return subprocess.check_output([executable, *command.split()], env=env, text=True).strip()

        run_dagwatch("source add bench")
        token = run_dagwatch("token create plugin --source bench")
        headers = {"Authorization": f"Bearer {run_dagwatch('token create reader --permission can_view_pipelines')}"}
        command = [str(executable), "serve", "--port", str(airflow.dagwatch_port)]
        server = stack.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL))
        stack.callback(server.terminate)
        airflow.extra_env = {"DAGWATCH_URL": airflow.dagwatch_url, "DAGWATCH_TOKEN": token}
        stack.enter_context(airflow).add_dags(
            "fails.py", DAG_SOURCE, *(f"fails_{number}" for number in range(FAILURE_COUNT))
        )
        api = stack.enter_context(httpx2.Client(base_url=airflow.dagwatch_url, headers=headers, trust_env=False))
        wait_until(lambda: api.get("/api/v1/dags").json()["items"], "the plugin to report its DAGs")
        latencies = []
        for number in range(FAILURE_COUNT):
            run_id, deadline = airflow.trigger_dag(f"fails_{number}"), time.monotonic() + 90
            while not has_open_incident(api, f"fails_{number}"):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"No incident opened for dag_id=fails_{number} within 90 s")
                time.sleep(0.05)
            latencies.append(time.time() - float((airflow.home / "failed_at").read_text()))
            airflow.wait_for_run(f"fails_{number}", run_id)
        print(f"Airflow {airflow.version}, {FAILURE_COUNT} failures, from the raise to the open incident:")
        print(f"median {median(latencies):.2f} s, max {max(latencies):.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
