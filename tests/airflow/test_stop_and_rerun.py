"""Stops and reruns runs that have teardown tasks, branches, timeouts and repeated failures."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import Mock

import pytest

from dagwatch.auth.principals import Principal
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.catalog.runs import get_run_row
from dagwatch.catalog.sources import add_source, get_source
from dagwatch.connectors.airflow.client import AirflowError
from dagwatch.db.engine import open_database
from dagwatch.domain.sources import Credentials, SourceOptions
from dagwatch.operations import stop, teardown
from dagwatch.operations.context import RunRef
from dagwatch.operations.dags import TriggerRequest
from dagwatch.operations.rerun_clear import RerunClearRequest
from dagwatch.operations.stop_verification import verify_stop
from dagwatch.services import operations
from dagwatch.services.access import Context
from dagwatch.settings import Settings
from harness.airflow import wait_until

DAG_SOURCE = """
import os
from datetime import datetime, timedelta
from airflow import DAG
try:
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.operators.python import BranchPythonOperator
    from airflow.sdk import TaskGroup
except ImportError:
    from airflow.operators.bash import BashOperator
    from airflow.operators.empty import EmptyOperator
    from airflow.operators.python import BranchPythonOperator
    from airflow.utils.task_group import TaskGroup

PREFIX = os.environ["AIRFLOW_HOME"] + "/{{ dag.dag_id }}"
LOOP = f"touch {PREFIX}.started; until test -e {PREFIX}.fixed; do sleep 0.2; done"
MANUAL = {"schedule": None, "start_date": datetime(2024, 1, 1)}

with DAG("halt_branch", **MANUAL):
    branch = BranchPythonOperator(task_id="branch", python_callable=lambda: "work")
    join = EmptyOperator(task_id="join", trigger_rule="none_failed_min_one_success")
    branch >> BashOperator(task_id="work", bash_command=LOOP) >> join
    branch >> EmptyOperator(task_id="other") >> EmptyOperator(task_id="after_other") >> join

with DAG("halt_timeout", dagrun_timeout=timedelta(seconds=10), **MANUAL):
    BashOperator(task_id="work", bash_command=LOOP) >> EmptyOperator(task_id="publish")

if hasattr(BashOperator, "as_teardown"):
    CATCHUP = {"schedule": "@daily", "start_date": datetime(2024, 1, 1), "catchup": True, "max_active_runs": 1}
    for dag_id, options in {"halt_catchup": CATCHUP, "halt_cluster": MANUAL}.items():
        with DAG(dag_id, is_paused_upon_creation=True, **options) as globals()[dag_id]:
            with TaskGroup("etl") as etl:
                create = BashOperator(task_id="create", bash_command=f"touch {PREFIX}.cluster")
                work = BashOperator(task_id="work", bash_command=f"{LOOP}; test -e {PREFIX}.cluster")
                # The first try fails in halt_catchup.
                command = f"test {dag_id}{{{{ ti.try_number }}}} != halt_catchup1 && rm {PREFIX}.cluster"
                delete = BashOperator(task_id="delete", bash_command=command, retries=1, retry_delay=1)
                create >> work >> EmptyOperator(task_id="publish") >> delete.as_teardown(setups=create)
            with TaskGroup("report") as report:
                mount = EmptyOperator(task_id="mount")
                mount >> EmptyOperator(task_id="render") >> EmptyOperator(task_id="unmount").as_teardown(setups=mount)
            etl >> report
"""


class Operator:
    """Calls the services without a server, and runs the background jobs on demand."""

    def __init__(self, airflow, db):
        self.airflow, self.db = airflow, db

    def call_service(self, service, *arguments, **options):
        caller = Principal("kim", ("can_view_pipelines", "can_run_pipelines"))
        return service(Context(self.db, caller, datetime.now(UTC)), *arguments, **options)

    def run_command(self, *arguments):
        command = [Path(sys.executable).with_name("dagwatch"), *arguments]
        env = os.environ | {"DAGWATCH_HOME": str(self.db.settings.home)}
        return subprocess.run(command, env=env, capture_output=True, text=True)

    def trigger_dag(self, dag_id, run_id, unpause=True):
        request = TriggerRequest(source="real", dag_id=dag_id, run_id=run_id, unpause=unpause)
        self.call_service(operations.trigger_dag, request)

    def sync_source(self):
        assert self.run_command("sync", "real").returncode == 0

    def stop_run(self, dag_id, run_id):
        self.call_service(operations.stop_run, RunRef(source="real", dag_id=dag_id, run_id=run_id))

    def poll_stop(self, dag_id, run_id):
        with self.db.read() as conn:
            run = get_run_row(conn, UNRESTRICTED, get_source(conn, "real"), dag_id, run_id)
        verify_stop(self.db, run.id, datetime.now(UTC))

    def wait_for_stop(self, dag_id, run_id):
        def get_final_status():
            self.poll_stop(dag_id, run_id)
            verification = self.call_service(operations.get_stop_status, "real", dag_id, run_id)
            return verification.status != "waiting" and verification

        return wait_until(get_final_status, "the stop to finish")

    def clear_run(self, dag_id, run_id, unpause=True):
        request = RerunClearRequest(source="real", dag_id=dag_id, run_id=run_id, unpause=unpause)
        return [change.task_id for change in self.call_service(operations.clear_run_for_rerun, request).changes]

    def get_file(self, dag_id, suffix):
        return self.airflow.home / f"{dag_id}.{suffix}"

    def get_run_states(self, dag_id):
        rows = self.airflow.execute_sql("select run_id, state from dag_run where dag_id = :dag_id", dag_id=dag_id)
        return {row["run_id"]: row["state"] for row in rows}

    def get_task_states(self, dag_id, run_id):
        rows = self.airflow.call_api("GET", f"{self.airflow.build_run_path(dag_id, run_id)}/taskInstances")
        return {row["task_id"]: row["state"] for row in rows["task_instances"]}

    def is_paused(self, dag_id):
        return self.airflow.call_api("GET", f"/dags/{dag_id}")["is_paused"]


@pytest.fixture(scope="module")
def operator(airflow, tmp_path_factory):
    airflow.add_dags("halt.py", DAG_SOURCE, "halt_branch", "halt_timeout")
    db = open_database(Settings(home=tmp_path_factory.mktemp("home"), database_url=None))
    credentials = Credentials(username=airflow.username, password=airflow.password)
    with db.write() as conn:
        add_source(conn, "real", datetime.now(UTC), airflow.url, credentials, SourceOptions(include=["halt_*"]))
    operator = Operator(airflow, db)
    operator.sync_source()
    return operator


@pytest.fixture
def requires_teardown(airflow):
    if airflow.version_info < (2, 7):
        pytest.skip("Teardown tasks were added in Airflow 2.7")


@pytest.mark.usefixtures("requires_teardown")
def test_stop_without_a_server_retries_the_teardown_and_starts_no_catchup_run(airflow, operator):
    airflow.call_api("PATCH", "/dags/halt_catchup", {"is_paused": False})
    wait_until(operator.get_file("halt_catchup", "started").exists, "the task to start")
    [run_id] = operator.get_run_states("halt_catchup")
    operator.trigger_dag("halt_catchup", "queued")
    operator.sync_source()
    result = operator.run_command("run", "stop", "real", "halt_catchup", run_id)
    assert result.returncode == 0, result.stderr
    assert "Teardown etl.delete succeeded." in result.stdout
    assert "Teardown report.unmount was skipped, because its setup did not run." in result.stdout
    assert not operator.get_file("halt_catchup", "cluster").exists()
    assert operator.get_run_states("halt_catchup") == {run_id: "failed", "queued": "queued"}
    assert operator.is_paused("halt_catchup")
    # Without a failed leaf, the scheduler could end the run as a success.
    assert operator.get_task_states("halt_catchup", run_id)["report.render"] == "failed"

    operator.stop_run("halt_catchup", "queued")
    assert operator.wait_for_stop("halt_catchup", "queued").status == "ended"
    assert set(operator.get_task_states("halt_catchup", "queued").values()) == {"skipped"}
    assert operator.get_run_states("halt_catchup") == {run_id: "failed", "queued": "failed"}


@pytest.mark.usefixtures("requires_teardown")
def test_interrupted_stop_is_resumed_and_the_rerun_repeats_the_setup(airflow, operator, monkeypatch):
    operator.trigger_dag("halt_cluster", "r")
    wait_until(operator.get_file("halt_cluster", "started").exists, "the task to start")
    airflow.call_api("PATCH", "/dags/halt_cluster", {"is_paused": True})
    operator.trigger_dag("halt_cluster", "queued", unpause=False)
    # Airflow 2.7 to 2.10.4 need each task to be marked separately.
    monkeypatch.setattr(teardown, "MIN_TEARDOWN_AWARE_VERSION", (99,))
    with monkeypatch.context() as patch, pytest.raises(AirflowError):
        patch.setattr(stop, "stop_work_tasks", Mock(side_effect=AirflowError("Interrupted before marking.")))
        operator.stop_run("halt_cluster", "r")
    verification = operator.wait_for_stop("halt_cluster", "r")
    assert (verification.status, "starts the queued run queued" in verification.message) == ("teardown_blocked", True)
    assert operator.get_run_states("halt_cluster") == {"r": "running", "queued": "queued"}

    operator.stop_run("halt_cluster", "queued")
    with monkeypatch.context() as patch:
        patch.setattr(teardown, "set_paused", Mock(side_effect=AirflowError("Interrupted before pausing again.")))
        operator.poll_stop("halt_cluster", "r")
    assert not operator.is_paused("halt_cluster")
    assert operator.wait_for_stop("halt_cluster", "r").status == "ended"
    assert operator.is_paused("halt_cluster")
    assert operator.get_run_states("halt_cluster") == {"r": "failed", "queued": "failed"}
    assert not operator.get_file("halt_cluster", "cluster").exists()

    operator.get_file("halt_cluster", "fixed").touch()
    assert len(operator.clear_run("halt_cluster", "r")) == 7
    assert operator.call_service(operations.get_stop_status, "real", "halt_cluster", "r") is None
    assert airflow.wait_for_run("halt_cluster", "r") == "success"
    assert set(operator.get_task_states("halt_cluster", "r").values()) == {"success"}
    assert not operator.get_file("halt_cluster", "cluster").exists()


def test_rerun_after_a_stop_runs_the_downstream_tasks_but_not_the_other_branch(airflow, operator):
    operator.trigger_dag("halt_branch", "r")
    wait_until(operator.get_file("halt_branch", "started").exists, "the task to start")
    operator.stop_run("halt_branch", "r")
    assert operator.wait_for_stop("halt_branch", "r").status == "ended"
    operator.get_file("halt_branch", "fixed").touch()
    assert operator.clear_run("halt_branch", "r") == ["join", "work"]
    assert operator.call_service(operations.get_stop_status, "real", "halt_branch", "r") is None
    assert airflow.wait_for_run("halt_branch", "r") == "success"
    states = operator.get_task_states("halt_branch", "r")
    assert [states[task_id] for task_id in ("work", "join", "other")] == ["success", "success", "skipped"]


def test_rerun_clears_the_tasks_that_dagrun_timeout_skipped(airflow, operator):
    operator.trigger_dag("halt_timeout", "r")
    assert airflow.wait_for_run("halt_timeout", "r") == "failed"
    airflow.call_api("PATCH", "/dags/halt_timeout", {"is_paused": True})
    assert operator.clear_run("halt_timeout", "r", unpause=False) == ["publish", "work"]


def test_trigger_keeps_the_conf_numbers(airflow, operator):
    conf_text = '{"big": 123456789012345678901234567890, "id": 9007199254740993, "ratio": 1.0}'
    airflow.call_api("PATCH", "/dags/halt_timeout", {"is_paused": True})
    result = operator.run_command("dag", "trigger", "real", "halt_timeout", "--run-id", "conf", "--conf", conf_text)
    assert result.returncode == 0, result.stderr
    conf = airflow.call_api("GET", airflow.build_run_path("halt_timeout", "conf"))["conf"]
    assert json.dumps(conf, sort_keys=True) == conf_text
