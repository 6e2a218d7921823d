"""Measures how long each listener blocks Airflow 2.11 when its server is fast, slow (2 s) or down.

python -m benchmarks.hooks
"""

import json
import os
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

from harness.airflow import Airflow, wait_until
from harness.install import ROOT, run_uv
from harness.postgres import find_free_port

PEERS = ["prizm-airflow-plugin==0.2.0", "odd-airflow2-integration==0.0.8", "apache-airflow-providers-openlineage"]
# Name: (listener package, plugin module).
LISTENERS = {
    "no listener": ("no listener", "airflow.plugins_manager"),
    "Dagwatch": ("dagwatch_airflow", "dagwatch_airflow.plugin"),
    "Dagwatch, no agent": ("dagwatch_airflow", "dagwatch_airflow.plugin"),
    "Prizm": ("prizm_airflow_plugin", "prizm_airflow_plugin.plugin"),
    "ODD": ("odd_airflow2_integration", "odd_airflow2_integration.plugin"),
    "OpenLineage": ("openlineage", "airflow.providers.openlineage.plugins.openlineage"),
}
TASK_HOOKS = ["on_task_instance_running", "on_task_instance_success", "on_task_instance_failed"]
# With a slow or unreachable server, a peer's latency is its timeout, so one sample is enough.
ROUNDS = {"fast": 6, "slow": 2, "down": 2}
DAG_TEMPLATE = """
from airflow import DAG
from airflow.operators.python import PythonOperator
with DAG("{name}", schedule=None):
    PythonOperator(task_id="fails", python_callable=lambda: 1 / 0)
    for number in range({count} - 1):
        PythonOperator(task_id=f"succeeds_{{number}}", python_callable=lambda: None)
"""
# A response body that every listener's client accepts.
RESPONSE_BODY = json.dumps(
    {"accepted": 1, "source": "bench", "heard_until": None, "runs": [], "runs_per_dag": 0}
).encode()

Timings = defaultdict[str, list[float]]


@contextmanager
def run_fake_server(port: int, server_state: str, requested_paths: set[str]) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requested_paths.add(self.path.partition("?")[0])
            time.sleep(2 if server_state == "slow" else 0)
            with suppress(ConnectionError):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(RESPONSE_BODY)

        do_GET = do_POST

        def log_message(self, format: str, *args: object) -> None:
            pass

    if server_state == "down":
        yield
        return
    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as http_server:
        threading.Thread(target=http_server.serve_forever, daemon=True).start()
        yield
        http_server.shutdown()


def install_peers(airflow: Airflow) -> Path:
    python = ROOT / ".cache/peers/hooks/bin/python"
    if not python.exists():
        run_uv("venv", "--python", airflow.venv / "bin/python", python.parents[1])
    requirements = [f"apache-airflow=={airflow.version}", "cryptography<47", "psycopg2-binary", *PEERS]
    run_uv("pip", "install", "--compile-bytecode", "--python", python, *requirements, "--editable", ROOT / "plugin")
    return python


class Driver:
    def __init__(self, name: str, python: Path, airflow: Airflow, url: str) -> None:
        slug = name.replace(" ", "_").replace(",", "")
        # Every listener is configured through environment variables, which is the fastest option for each.
        env = {
            "DAGWATCH_URL": url,
            "DAGWATCH_TOKEN": "token",
            "DAGWATCH_SPOOL": str(airflow.home / slug),
            "WITH_AGENT": "yes" if name == "Dagwatch" else "",
            "AIRFLOW_VAR_PRIZM_URL": url,
            "AIRFLOW_VAR_PRIZM_API_TOKEN": "token",
            "AIRFLOW_VAR_PRIZM_CONNECTION_NAME": "bench",
            "AIRFLOW_CONN_ODD": json.dumps({"conn_type": "http", "host": url, "password": "token"}),
            "AIRFLOW__OPENLINEAGE__DISABLED": str(name != "OpenLineage"),
            "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps({"type": "http", "url": url}),
            # Otherwise a finished task would schedule its siblings, and that would be included in the timing.
            "AIRFLOW__SCHEDULER__SCHEDULE_AFTER_TASK_EXECUTION": "False",
        }
        read_fd, write_fd = os.pipe()
        self._log_path = airflow.home / f"{slug}.log"
        script = Path(__file__).with_name("hooks_driver.py")
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(
                [python, script, *LISTENERS[name], airflow.home / f"{slug}.times", str(write_fd)],
                env=airflow.env | env,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[write_fd],
                text=True,
            )
        os.close(write_fd)
        self._responses = os.fdopen(read_fd)
        self.import_s = self._read_response()["import"][0]

    def send_command(self, command: str) -> dict[str, list[float]]:
        print(command, file=self.process.stdin, flush=True)
        return self._read_response()

    def _read_response(self) -> dict[str, list[float]]:
        if not (line := self._responses.readline()):
            raise RuntimeError(self._log_path.read_text()[-3000:])
        return dict(json.loads(line))


def measure_listeners(drivers: dict[str, Driver], server_state: str) -> dict[str, Timings]:
    timings: dict[str, Timings] = {name: defaultdict(list) for name in drivers}
    for round_index in range(ROUNDS[server_state]):
        for name, driver in drivers.items():
            if server_state != "fast" and round_index and not name.startswith("Dagwatch"):
                continue
            if name != "Prizm":
                task_id = "fails" if round_index % 2 else "succeeds_0"
                for hook, seconds in driver.send_command(f"task {task_id}").items():
                    timings[name][hook] += seconds
            if name in ("Dagwatch", "Prizm"):
                for size in ["small"] * (3 if server_state == "fast" else 1) + ["large"] * (round_index % 2 == 0):
                    timings[name][size] += driver.send_command(f"end {size}")["on_dag_run_success"]
    return timings


def format_median_ms(seconds: list[float]) -> str:
    return f"{median(seconds) * 1000:.2f}" if seconds else "-"


def print_report(server_state: str, timings: dict[str, Timings]) -> None:
    columns = ["running", "success", "failed", "start+stop", "whole task", "run end, 2", "run end, 1000"]
    print(f"\nServer {server_state}: median ms\n{'':20}" + "".join(f"{column:>14}" for column in columns))
    for name, samples in timings.items():
        lifecycle_s = sum(samples["on_starting"] + samples["before_stopping"])
        start_stop_s = [lifecycle_s / len(samples["task"])] if samples["on_starting"] else []
        hook_cells = [samples[hook] for hook in TASK_HOOKS]
        cells = [*hook_cells, start_stop_s, samples["task"], samples["small"], samples["large"]]
        print(f"{name:20}" + "".join(f"{format_median_ms(cell):>14}" for cell in cells))
    task_hook_timings = {
        name: [seconds for hook in TASK_HOOKS for seconds in samples[hook]] for name, samples in timings.items()
    }
    hook_s = median(task_hook_timings["Dagwatch"])
    peer_s = min(median(task_hook_timings[name]) for name in ("ODD", "OpenLineage"))
    small_speedup, large_speedup = (
        median(timings["Prizm"][size]) / median(timings["Dagwatch"][size]) for size in ("small", "large")
    )
    cpu_ms = format_median_ms([seconds for hook in TASK_HOOKS for seconds in timings["Dagwatch"][f"{hook} cpu"]])
    print(f"Task hooks: {hook_s * 1000:.2f} ms ({cpu_ms} ms of CPU), {peer_s / hook_s:.0f}x faster than the best peer.")
    print(f"Run end: {small_speedup:.1f}x faster than Prizm with 2 tasks, {large_speedup:.1f}x with 1,000.", flush=True)


def main() -> None:
    port, requested_paths = find_free_port(), set[str]()
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        airflow = Airflow("2.11", Path(directory))
        stack.callback(airflow.close)
        python = install_peers(airflow)
        airflow.start("scheduler")
        for name, count in {"small": 2, "large": 1000}.items():
            airflow.add_dags(f"{name}.py", DAG_TEMPLATE.format(name=name, count=count), name)
        airflow.kill()
        drivers = {}
        with run_fake_server(port, "fast", requested_paths):
            for name in LISTENERS:
                drivers[name] = Driver(name, python, airflow, f"http://127.0.0.1:{port}")
                stack.callback(drivers[name].process.communicate)
            wait_until((airflow.home / "Dagwatch/agent.v1.json").exists, "the agent")
        print(
            "Plugin import, ms:",
            ", ".join(f"{name} {format_median_ms([driver.import_s])}" for name, driver in drivers.items()),
        )
        for server_state in ROUNDS:
            with run_fake_server(port, server_state, requested_paths):
                print_report(server_state, measure_listeners(drivers, server_state))
        print("\nRoutes called:", ", ".join(sorted(requested_paths)))


if __name__ == "__main__":
    main()
