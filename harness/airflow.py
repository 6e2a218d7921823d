"""A real Airflow on loopback, for the demo, the tests and the benchmarks.

All state is in its home directory, so a later process can attach to a running instance.
`python -m harness.airflow start 3 DIRECTORY` starts one and returns; the same command with `stop` terminates it.
"""

import base64
import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx2
import psutil
import sqlalchemy as sa
from filelock import FileLock

from harness.install import VERSIONS, install_airflow
from harness.postgres import MissingDependencyError, Postgres, find_binaries, find_free_port

# An idle Airflow should cost little CPU, so a DAG file is parsed again only when it changes.
_COMMON_CONFIG = {
    "core__executor": "LocalExecutor",
    "core__parallelism": 4,
    "core__load_examples": False,
    "core__dags_are_paused_at_creation": False,
    "core__min_serialized_dag_update_interval": 0,
    "core__dagbag_import_timeout": 180,
    "core__hostname_callable": "socket.gethostname",
    "scheduler__scheduler_idle_sleep_time": 1,
    "scheduler__scheduler_health_check_threshold": 120,
    "scheduler__parsing_cleanup_interval": 10,
    "usage_data_collection__enabled": False,
    "openlineage__disabled": True,
}
_AIRFLOW_2_CONFIG = {
    "api__auth_backends": "airflow.api.auth.backend.basic_auth,airflow.api.auth.backend.session",
    "core__min_serialized_dag_fetch_interval": 0,
    "core__dag_file_processor_timeout": 240,
    "scheduler__dag_dir_list_interval": 2,
    "scheduler__min_file_process_interval": 3600,
    "scheduler__parsing_processes": 1,
    "webserver__workers": 1,
    "webserver__worker_refresh_interval": 0,
    "webserver__web_server_master_timeout": 600,
    "webserver__web_server_worker_timeout": 600,
    "webserver__update_fab_perms": False,
    "webserver__auth_rate_limited": False,
}
_AIRFLOW_3_CONFIG = {
    "dag_processor__refresh_interval": 2,
    "dag_processor__bundle_refresh_check_interval": 2,
    "dag_processor__min_file_process_interval": 3600,
    "dag_processor__parsing_processes": 1,
    "dag_processor__dag_file_processor_timeout": 240,
    "dag_processor__print_stats_interval": 0,
    "workers__execution_api_timeout": 60,
}


def wait_until[T](condition: Callable[[], T | None], description: str = "the condition", timeout_s: float = 300) -> T:
    """Polls `condition` until it returns a true value. The poll interval grows from 0.02 s to 0.3 s."""
    started_at = time.monotonic()
    while not (result := condition()):
        if (elapsed_s := time.monotonic() - started_at) > timeout_s:
            raise TimeoutError(f"Timed out after {timeout_s} s waiting for {description}")
        time.sleep(min(0.02 + elapsed_s / 10, 0.3))
    return result


class Airflow:
    """Use as `with Airflow("3", home) as airflow`. Components: web, scheduler, dag-processor (on 3), triggerer."""

    username = "admin"

    def __init__(
        self, version: str, home: Path, *, env: Mapping[str, str] | None = None, triggerer: bool = False
    ) -> None:
        self.version = VERSIONS.get(version, version)
        self.version_info = tuple(int(part) for part in self.version.split("."))
        self.major = self.version_info[0]
        if self.major == 2 and not find_binaries():
            raise MissingDependencyError(f"Airflow {self.version} needs PostgreSQL, which is not installed")
        self.venv = install_airflow(self.version)
        self.home = home.resolve()
        self.dags_directory = self.home / "dags"
        self.dags_directory.mkdir(parents=True, exist_ok=True)
        self.components = ["web", "scheduler"] + ["dag-processor"] * (self.major == 3) + ["triggerer"] * triggerer

        state_file = self.home / "instance.json"
        if not state_file.exists():
            state_file.touch(0o600)
            initial_state = {
                "port": find_free_port(),
                "dagwatch_port": find_free_port(),
                "secret": os.urandom(32).hex(),
            }
            state_file.write_text(json.dumps(initial_state))
        state = json.loads(state_file.read_text())
        self.port: int = state["port"]
        self.url = f"http://127.0.0.1:{self.port}"
        # Reserved for a Dagwatch server whose URL Airflow must know in advance. This class does not listen on it.
        self.dagwatch_port: int = state["dagwatch_port"]
        self.dagwatch_url = f"http://127.0.0.1:{self.dagwatch_port}"
        self._secret: str = state["secret"]
        self.password = hashlib.sha256(self._secret.encode()).hexdigest()[:16]
        self.extra_env = dict(env or {})

    # Processes

    def start(self, *components: str, env: Mapping[str, str] | None = None) -> Self:
        """Starts the `components` (default: all) that are not running. `env` applies to this start only."""
        self._prepare_database()
        components = components or tuple(self.components)
        started_at = time.time()
        launched = [name for name in components if not self._find_process(name)]
        for name in launched:
            with (self.home / f"{name}.log").open("a") as log_file:
                child = psutil.Popen(
                    [self.venv / "bin/airflow", *self._build_command(name)],
                    env=self.env | dict(env or {}),
                    cwd=self.home,
                    stdin=subprocess.DEVNULL,
                    stdout=log_file,
                    stderr=log_file,
                    start_new_session=True,
                )
            (self.home / f"{name}.process").write_text(json.dumps([child.pid, child.create_time()]))
        for name in launched:
            wait_until(lambda name=name: self._is_ready(name, started_at), f"Airflow's {name}", 600)  # type: ignore[misc]
        return self

    def kill(self, *components: str) -> None:
        """Sends SIGKILL to the `components` (default: all) and all their descendants, including tasks."""
        for name in components or [path.stem for path in self.home.glob("*.process")]:
            if leader := self._find_process(name):
                process_tree = {leader, *leader.children(recursive=True)}
                for process in psutil.process_iter():
                    with contextlib.suppress(OSError):
                        if os.getsid(process.pid) == leader.pid:
                            process_tree.add(process)
                for process in process_tree:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
                wait_until(lambda name=name: not self._find_process(name), f"{name} to exit")  # type: ignore[misc]
        if not self._find_process("web"):
            (self.home / "airflow-webserver.pid").unlink(missing_ok=True)

    def stop(self, component: str) -> None:
        """Sends SIGTERM to `component`, as a service manager would, and waits for it to exit."""
        if leader := self._find_process(component):
            leader.terminate()
            wait_until(lambda: not self._find_process(component), f"{component} to exit")

    def restart(self, *components: str, env: Mapping[str, str] | None = None) -> None:
        self.kill(*components)
        self.start(*components, env=env)

    def close(self) -> None:
        """Kills every process and deletes the Airflow database."""
        self.kill()
        if postgres := self.postgres:
            postgres.stop()
        for name in ("postgres.json", "database-ready", "airflow.db", "airflow.db-wal", "airflow.db-shm"):
            (self.home / name).unlink(missing_ok=True)

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def read_log(self, component: str) -> str:
        return (self.home / f"{component}.log").read_text(errors="replace")

    def run_cli(self, *arguments: str, env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
        command = [str(self.venv / "bin/airflow"), *arguments]
        return subprocess.run(command, env=self.env | dict(env or {}), cwd=self.home, capture_output=True, text=True)

    @property
    def env(self) -> dict[str, str]:
        config = _COMMON_CONFIG | (_AIRFLOW_3_CONFIG if self.major == 3 else _AIRFLOW_2_CONFIG)
        web_section = "api" if self.major == 3 else "webserver"
        config |= {
            "database__sql_alchemy_conn": self.database_url.replace("postgresql:", "postgresql+psycopg2:"),
            "core__fernet_key": base64.urlsafe_b64encode(bytes.fromhex(self._secret)).decode(),
            "api_auth__jwt_secret": self._secret,
            f"{web_section}__secret_key": self._secret,
            f"{web_section}__base_url": self.url,
        }
        inherited_env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("AIRFLOW", "DAGWATCH", "OPENLINEAGE", "PYTHON", "VIRTUAL_ENV"))
        }
        harness_env = {
            "AIRFLOW_HOME": str(self.home),
            "PATH": f"{self.venv}/bin{os.pathsep}{os.environ['PATH']}",
            "PYTHONWARNINGS": "ignore",
            "PYTHONUNBUFFERED": "1",
            "SCARF_ANALYTICS": "false",
            "DO_NOT_TRACK": "1",
            "no_proxy": "*",
        }
        if self.version_info[:2] == (2, 11):
            harness_env["GUNICORN_CMD_ARGS"] = "--no-control-socket"
        config_env = {f"AIRFLOW__{name.upper()}": str(value) for name, value in config.items()}
        return inherited_env | harness_env | config_env | self.extra_env

    def _build_command(self, name: str) -> list[str]:
        if name == "web":
            server = ["api-server", "--host"] if self.major == 3 else ["webserver", "--hostname"]
            return [*server, "127.0.0.1", "--port", str(self.port)]
        # The log servers would listen on every interface. A name such as "scheduler-2" starts another scheduler.
        has_log_server = name != "dag-processor" and (name != "triggerer" or self.version_info >= (2, 6))
        return [name.partition("-")[0], "--skip-serve-logs"] if has_log_server else [name]

    def _find_process(self, name: str) -> psutil.Process | None:
        with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess):
            pid, created_at = json.loads((self.home / f"{name}.process").read_text())
            process = psutil.Process(pid)
            if abs(process.create_time() - created_at) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def _is_ready(self, name: str, since: float) -> bool:
        if not self._find_process(name):
            raise RuntimeError(f"Airflow component {name} exited:\n{self.read_log(name)[-4000:]}")
        if name == "web":
            try:
                return httpx2.get(f"{self.api_url}/version", timeout=30, trust_env=False).is_success
            except httpx2.TransportError:
                return False
        job_type = {"s": "SchedulerJob", "d": "DagProcessorJob", "t": "TriggererJob"}[name[0]]
        epoch = "extract(epoch from start_date)" if self.postgres else "strftime('%s', start_date) + 1"
        return bool(
            self.execute_sql(
                f"select 1 from job where job_type = :kind and {epoch} >= :since", kind=job_type, since=since
            )
        )

    # Airflow's database

    @property
    def postgres(self) -> Postgres | None:
        """The server of the Airflow database; None on SQLite. Tests may create their own databases in it."""
        state_file = self.home / "postgres.json"
        return Postgres(**json.loads(state_file.read_text())) if state_file.exists() else None

    @property
    def database_url(self) -> str:
        return self.postgres.get_url("airflow") if self.postgres else f"sqlite:///{self.home}/airflow.db"

    @cached_property
    def _engine(self) -> sa.Engine:
        return sa.create_engine(self.database_url.replace("postgresql:", "postgresql+psycopg:"), pool_pre_ping=True)

    def execute_sql(self, statement: str, **parameters: object) -> list[dict[str, Any]]:
        """Executes `statement`, with `:name` parameters, in the Airflow database."""
        with self._engine.begin() as conn:
            result = conn.execute(sa.text(statement), parameters)
            return [dict(row) for row in result.mappings()] if result.returns_rows else []

    def _prepare_database(self) -> None:
        if (self.home / "database-ready").exists():
            return
        postgres = None
        if find_binaries():
            postgres = Postgres.start()
            (self.home / "postgres.json").touch(0o600)
            (self.home / "postgres.json").write_text(json.dumps(asdict(postgres)))
            postgres.create_database("airflow")
        # Migrating takes many seconds, so the migrated database is cached and copied.
        cache_file = self.venv / ("migrated.sql" if postgres else "migrated.db")
        with FileLock(f"{cache_file}.lock"):
            if not cache_file.exists():
                self._migrate_database()
                if postgres:
                    cache_file.write_text(postgres.run_program("pg_dump", self.database_url))
                else:
                    self.execute_sql("vacuum into :path", path=str(cache_file))
            elif postgres:
                postgres.run_program("psql", "-q", "-v", "ON_ERROR_STOP=1", "-f", str(cache_file), self.database_url)
            else:
                shutil.copy(cache_file, self.home / "airflow.db")
        if self.major == 3:
            passwords = self.home / "simple_auth_manager_passwords.json.generated"
            passwords.touch(0o600)
            passwords.write_text(json.dumps({self.username: self.password}))
        else:
            # The first command writes airflow.cfg. A component that starts at the same time could read half of it.
            self.run_cli("version").check_returncode()
            # Airflow 2 hashes the password on every request. One PBKDF2 iteration makes the cost negligible.
            digest = hashlib.pbkdf2_hmac("sha256", self.password.encode(), b"salt", 1).hex()
            self.execute_sql("update ab_user set password = :hashed", hashed=f"pbkdf2:sha256:1$salt${digest}")
        (self.home / "database-ready").touch()

    def _migrate_database(self) -> None:
        steps = ["db upgrade" if self.version_info < (2, 7) else "db migrate"]
        if self.major == 2:
            steps += ["sync-perm", "users create -u admin -f Ad -l Min -r Admin -e a@example.com --use-random-password"]
        for step in steps:
            result = self.run_cli(*step.split(), env={"AIRFLOW__WEBSERVER__UPDATE_FAB_PERMS": "True"})
            if result.returncode:
                raise RuntimeError(f"airflow {step} failed:\n{result.stdout[-2000:]}{result.stderr[-4000:]}")

    # REST

    @property
    def api_url(self) -> str:
        return f"{self.url}/api/v{self.major - 1}"

    @cached_property
    def http(self) -> httpx2.Client:
        """An HTTP client authenticated as the administrator, with the REST API as its base URL."""
        client = httpx2.Client(base_url=self.api_url, timeout=180, trust_env=False, headers={"Connection": "close"})
        if self.major == 2:
            client.auth = (self.username, self.password)
        else:
            response = client.post(
                f"{self.url}/auth/token", json={"username": self.username, "password": self.password}
            )
            client.headers["Authorization"] = f"Bearer {response.raise_for_status().json()['access_token']}"
        return client

    def call_api(self, method: str, path: str, body: object = None, **parameters: Any) -> Any:
        response = self.http.request(method, path, json=body, params=parameters or None)
        if response.is_error:
            raise RuntimeError(f"{method} {path} returned HTTP {response.status_code}: {response.text[:2000]}")
        return response.json() if response.content else None

    @staticmethod
    def build_run_path(dag_id: str, run_id: str) -> str:
        return f"/dags/{dag_id}/dagRuns/{quote(run_id, safe='')}"

    def add_dags(self, filename: str, source: str, *dag_ids: str) -> None:
        """Writes a DAG file and waits until Airflow has parsed `dag_ids` from it."""
        target, text = self.dags_directory / filename, textwrap.dedent(source)
        query = "select dag_id, last_parsed_time from dag where "
        query += "not is_stale" if self.major == 3 else "is_active"
        query += " and dag_id in (select dag_id from serialized_dag)"
        previous_rows = []
        if not target.exists() or target.read_text() != text:
            previous_rows = self.execute_sql(query)
            temporary_file = self.home / f"{filename}.tmp"
            temporary_file.write_text(text)
            temporary_file.replace(target)

        def is_parsed() -> bool:
            for row in self.execute_sql(
                "select stacktrace from import_error where filename like :name", name=f"%{filename}"
            ):
                if dag_ids and row not in previous_errors:
                    raise RuntimeError(f"Airflow cannot import {filename}:\n{row['stacktrace']}")
            return set(dag_ids) <= {row["dag_id"] for row in self.execute_sql(query) if row not in previous_rows}

        previous_errors = self.execute_sql("select stacktrace from import_error")
        wait_until(is_parsed, f"Airflow to parse {filename}")

    def trigger_dag(self, dag_id: str, run_id: str | None = None, conf: Mapping[str, Any] | None = None) -> str:
        body: dict[str, Any] = {"dag_run_id": run_id or f"run_{os.urandom(4).hex()}", "conf": dict(conf or {})}
        if self.major == 3:
            body["logical_date"] = None
        return str(self.call_api("POST", f"/dags/{dag_id}/dagRuns", body)["dag_run_id"])

    def wait_for_run(self, dag_id: str, run_id: str, *states: str) -> str:
        """Waits until the run is in one of `states` (default: success or failed), and returns that state."""
        query = "select state from dag_run where dag_id = :dag_id and run_id = :run_id"

        def get_matching_state() -> str | None:
            current_states = [row["state"] for row in self.execute_sql(query, dag_id=dag_id, run_id=run_id)]
            return next((state for state in current_states if state in (states or ("success", "failed"))), None)

        return wait_until(get_matching_state, f"run {run_id} of {dag_id}")

    def set_variable(self, key: str, value: str | None) -> None:
        """Sets a Variable; None deletes it."""
        if value is None:
            self.http.delete(f"/variables/{key}")
        elif self.http.patch(f"/variables/{key}", json={"key": key, "value": value}).is_error:
            self.call_api("POST", "/variables", {"key": key, "value": value})

    def set_connection(self, connection_id: str, conn_type: str, **fields: object) -> None:
        self.http.delete(f"/connections/{connection_id}")
        self.call_api("POST", "/connections", {"connection_id": connection_id, "conn_type": conn_type, **fields})

    def connect_plugin(self, token: str | None, url: str | None = None) -> None:
        """Configures the plugin's server URL and token without a restart. `token=None` disables the plugin."""
        self.set_variable("dagwatch_token", token)
        self.set_variable("dagwatch_url", token and (url or self.dagwatch_url))


if __name__ == "__main__":
    action, version, directory = sys.argv[1:]
    airflow = Airflow(version, Path(directory) / version)
    if action == "stop":
        airflow.close()
    else:
        airflow.start()
        print(f"Airflow {airflow.version} is at {airflow.url}; sign in as {airflow.username}, {airflow.password}")
