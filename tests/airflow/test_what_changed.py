"""An edit of a shared module breaks two DAGs in a real Airflow with the plugin."""

import json

import pytest

from dagwatch.connectors.airflow.client import AirflowClient
from dagwatch.connectors.airflow.versions import fetch_providers
from dagwatch.db.tables.versions import version_spans
from dagwatch.domain.sources import Credentials
from harness.airflow import wait_until
from tests.conftest import create_auth_headers

DAG_IDS = ("changes_a", "changes_b")
DAG_SOURCE = """
    from datetime import datetime
    from airflow import DAG
    from airflow.decorators import task
    from changes_lib.settings import LIMITS

    with DAG("{dag_id}", start_date=datetime(2024, 1, 1), schedule=None):

        @task
        def load():
            print(LIMITS["{dag_id}"])

        load()
"""


@pytest.fixture
def limits_module(airflow, server, db, source):
    """Returns the path of a module that both DAGs import through another one."""
    package = airflow.dags_directory / "changes_lib"
    package.mkdir(exist_ok=True)
    (package / "settings.py").write_text("from .limits import LIMITS\n")
    (package / "limits.py").write_text(f"LIMITS = dict.fromkeys({DAG_IDS})\n")
    airflow.set_variable("dagwatch_options", json.dumps({"include": "changes_*"}))
    airflow.connect_plugin(create_auth_headers(db, source=source)["Authorization"].split()[1], db.settings.public_url)
    for dag_id in DAG_IDS:
        airflow.add_dags(f"{dag_id}.py", DAG_SOURCE.format(dag_id=dag_id), dag_id)
    yield package / "limits.py"
    airflow.connect_plugin(None)
    airflow.set_variable("dagwatch_options", None)
    for dag_id in DAG_IDS:
        (airflow.dags_directory / f"{dag_id}.py").unlink()


def test_a_shared_module_is_one_deploy_that_each_incident_links_to(airflow, server, db, limits_module):
    def read_series(kind):
        with db.read() as conn:
            return conn.execute(version_spans.select().filter_by(kind=kind)).all()

    def run_dags():
        return [airflow.wait_for_run(*key) for key in [(dag_id, airflow.trigger_dag(dag_id)) for dag_id in DAG_IDS]]

    def get_reports(kind, count):
        incidents = server.get("/api/v1/incidents", params={"kind": kind}).json()["items"]
        # The shared Airflow's spool can still hold the failures of another test's DAGs.
        incidents = [item for item in incidents if "changes_" in str(item["alerts"])]
        reports = [server.get(f"/api/v1/incidents/{item['id']}").json()["what_changed"] for item in incidents]
        is_complete = all(report and report["deploys"] and "conf" not in str(report["unknown"]) for report in reports)
        return len(reports) == count and is_complete and reports

    wait_until(lambda: len(read_series("imports")) == 2 and read_series("providers"), "the first sync")
    assert run_dags() == ["success"] * 2
    limits_module.write_text("LIMITS = {}\n")
    assert run_dags() == ["failed"] * 2

    first, second = wait_until(lambda: get_reports("task_failed", 2), "two incidents with a deploy")
    assert (first["changes"], first["deploys"]) == (second["changes"], second["deploys"])
    [change], [link] = first["changes"], first["deploys"]
    assert (change["name"], change["is_uncertain"]) == (str(limits_module), False)
    assert change["diff"].endswith("+LIMITS = {}")
    expected_kinds = {"dag_file", "conf", "airflow", "provider"} | ({"dag_version"} if airflow.major == 3 else set())
    assert {finding["kind"] for finding in first["unchanged"]} == expected_kinds
    deploy = server.get(f"/api/v1/deploys/{link['id']}").json()
    assert (deploy["changes"], len(deploy["incidents"])) == ([change], 2)

    # Airflow's database never gets the text of a file that it cannot import.
    with (airflow.dags_directory / "changes_a.py").open("a") as file:
        file.write("load(\n")
    wait_until(lambda: len(read_series("file")) == 6, "the text of the broken file")
    [report] = wait_until(lambda: get_reports("import_error", 1), "the import error")
    assert report["changes"][0]["diff"].endswith("+load(")

    with AirflowClient(airflow.url, Credentials(username=airflow.username, password=airflow.password)) as client:
        assert {item.name: item.version for item in fetch_providers(client)} == json.loads(
            read_series("providers")[0].value
        )
