"""Automatic pauses by pull and by plugin, pauses with an end, and bulk operations. The tests are ordered."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from dagwatch.alerts import load_open_alerts
from dagwatch.catalog.sources import add_source
from dagwatch.db.engine import open_database
from dagwatch.domain.sources import Credentials, SourceOptions
from dagwatch.ingestion.pull.sync import sync_and_wait
from dagwatch.settings import Settings
from harness.airflow import wait_until
from tests.conftest import create_auth_headers, run_test_server, save_team, wait_until_idle

DAG_SOURCE = """
from datetime import datetime
from airflow import DAG, __version__
try:
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskMarker
except ImportError:
    from airflow.operators.bash import BashOperator
    from airflow.sensors.external_task import ExternalTaskMarker

MANUAL = {"schedule": None, "start_date": datetime(2024, 1, 1)}
LIMIT = {} if __version__.startswith("2.5") else {"max_consecutive_failed_dag_runs": 2}

with DAG("hold_failing", **MANUAL, **LIMIT):
    marker = ExternalTaskMarker(task_id="marker", external_dag_id="hold_other", external_task_id="load")
    BashOperator(task_id="load", bash_command="exit 1") >> marker

with DAG("hold_other", **MANUAL):
    BashOperator(task_id="load", bash_command="exit 1")
"""
DAG = {"source": "pull", "dag_id": "hold_failing"}


class Deployment:
    """A server that receives one Airflow's data twice: as the source `pull` and as the source `plugin`."""

    def __init__(self, airflow, db, api):
        self.airflow, self.db, self.api = airflow, db, api
        credentials = Credentials(username=airflow.username, password=airflow.password)
        with db.write() as conn:
            options = SourceOptions(include=["hold_*"])
            self.pull_source = add_source(conn, "pull", datetime.now(UTC), airflow.url, credentials, options)
            self.plugin_source = add_source(conn, "plugin", datetime.now(UTC))

    def sync_source(self):
        sync_and_wait(self.db, self.pull_source)
        wait_until_idle(self.api)

    def list_alerts(self, source):
        with self.db.read() as conn:
            return {alert.kind: alert for alert in load_open_alerts(conn, source.id, ["hold_failing"])}

    def set_paused(self, is_paused):
        self.airflow.call_api("PATCH", "/dags/hold_failing", {"is_paused": is_paused})

    def is_paused(self):
        return self.airflow.call_api("GET", "/dags/hold_failing")["is_paused"]

    def run_bulk_operation(self, **request):
        url, request = "/api/v1/operations/bulk", request | {"source": "pull", "dags": ["hold_failing"]}
        preview = self.api.post(f"{url}/preview", json=request).raise_for_status().json()
        url += f"/{self.api.post(url, json=request | {'preview': preview['id']}).raise_for_status().json()['id']}"
        wait_until(lambda: self.api.get(url).json()["is_finished"], "the bulk operation")
        return {run["run_id"]: run["message"] for run in self.api.get(url).json()["runs"]}


@pytest.fixture(scope="module")
def deployment(airflow, tmp_path_factory):
    airflow.add_dags("hold.py", DAG_SOURCE, "hold_failing", "hold_other")
    db = open_database(Settings(home=tmp_path_factory.mktemp("home"), database_url=None))
    with run_test_server(db) as api:
        deployment = Deployment(airflow, db, api)
        token = create_auth_headers(db, source=deployment.plugin_source)["Authorization"].split()[1]
        airflow.set_variable("dagwatch_options", json.dumps({"include": "hold_*"}))
        airflow.connect_plugin(token, str(api.base_url))
        try:
            for day, (dag_id, run_id) in [
                (1, ("hold_other", "a")),
                (1, ("hold_failing", "a")),
                (2, ("hold_failing", "b")),
            ]:
                body = {"dag_run_id": run_id, "logical_date": f"2025-01-0{day}T00:00:00Z"}
                airflow.call_api("POST", f"/dags/{dag_id}/dagRuns", body)
                airflow.wait_for_run(dag_id, run_id, "failed")
            deployment.sync_source()
            yield deployment
        finally:
            airflow.connect_plugin(None)
            airflow.set_variable("dagwatch_options", None)
    db.close()


@pytest.fixture
def requires_event_log(airflow):
    if airflow.version_info < (2, 9):
        pytest.skip("Automatic pauses and their log entries were added in Airflow 2.9")


@pytest.mark.usefixtures("requires_event_log")
def test_automatic_pause_joins_its_failure_and_a_later_pause_by_a_user_raises_nothing(deployment):
    sources = (deployment.pull_source, deployment.plugin_source)
    for source in sources:
        wait_until(lambda: "auto_paused" in deployment.list_alerts(source), f"the alert of {source.name}")  # noqa: B023
        wait_until_idle(deployment.api)
        alerts = deployment.list_alerts(source)
        assert alerts["auto_paused"].incident_id == alerts["task_failed"].incident_id is not None
    assert deployment.api.get("/api/v1/dag", params=DAG).json()["pause"]["failed_run_id"] == "b"

    deployment.set_paused(False)
    deployment.set_paused(True)
    deployment.sync_source()
    wait_until(lambda: all("auto_paused" not in deployment.list_alerts(source) for source in sources), "the alerts")


@pytest.mark.parametrize("is_paused_again", [False, True])
def test_pause_ends_unless_it_was_replaced_in_airflow(deployment, request, is_paused_again):
    def list_results():
        entries = deployment.api.get("/api/v1/audit", params={"action": "unpause"}).json()["items"]
        return [entry["result"] for entry in entries]

    if is_paused_again:
        request.getfixturevalue("requires_event_log")
    previous_count = len(list_results())
    body = DAG | {"reason": "Migration", "until": (datetime.now(UTC) + timedelta(seconds=6)).isoformat()}
    deployment.api.post("/api/v1/operations/pause", json=body).raise_for_status()
    assert deployment.is_paused()
    if is_paused_again:
        deployment.set_paused(False)
        deployment.set_paused(True)
        # A sync that observes the unpaused DAG ends the pause without an audit entry.
        wait_until(lambda: not deployment.api.get("/api/v1/dag", params=DAG).json()["pause"], "the pause to end")
    else:
        assert wait_until(lambda: list_results()[: -previous_count or None], "the entry")[0].startswith("Unpaused")
    assert deployment.is_paused() == is_paused_again


def test_team_does_not_reach_another_dag_through_a_marker(airflow, deployment):
    deployment.set_paused(True)
    save_team(deployment.db, "hold_failing")
    headers = create_auth_headers(deployment.db, "can_run_pipelines", team="hold_failing")
    task = DAG | {"run_id": "a", "task_id": "load"}
    for path, fields in (("mark", {"state": "success"}), ("clear", {"downstream": True})):
        response = deployment.api.post(f"/api/v1/operations/{path}", json=task | fields, headers=headers)
        assert (response.status_code in (200, 403, 409), "hold_other" in response.text) == (True, False)
        assert airflow.execute_sql("select state from task_instance where dag_id = 'hold_other'") == [
            {"state": "failed"}
        ]


def test_bulk_operations_change_the_previewed_runs(airflow, deployment):
    def get_task_states():
        rows = airflow.call_api("GET", "/dags/hold_failing/dagRuns/b/taskInstances")["task_instances"]
        return [row["state"] for row in rows]

    results = deployment.run_bulk_operation(action="clear", failed_only=True, since="2025-01-02T00:00:00Z")
    assert (results, get_task_states()) == ({"b": "Cleared 2 task instances."}, [None, None])
    for state in ("failed", "success"):
        results = deployment.run_bulk_operation(action=f"mark_{state}")
        assert "b" in results
        assert all(message.startswith(f"Marked {state}") for message in results.values()), results
        rows = airflow.execute_sql("select state from dag_run where dag_id = 'hold_failing'")
        assert [row["state"] for row in rows] == [state, state]
    results = deployment.run_bulk_operation(action="clear", until="2025-01-02T00:00:00Z")
    assert results == {"a": "Cleared 2 task instances."}
