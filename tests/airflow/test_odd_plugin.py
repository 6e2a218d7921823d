"""ODD's own Airflow plugin, unmodified, sending to Dagwatch."""

import json

import pytest

from dagwatch.domain.facts import DatasetName
from dagwatch.lineage.reachability import TaskKey, list_dag_edges
from harness.airflow import wait_until
from harness.install import run_uv
from tests.conftest import create_auth_headers, wait_until_idle

DAG_SOURCE = """
    from datetime import datetime
    from airflow import DAG
    from airflow.operators.bash import BashOperator

    with DAG("odd_etl", start_date=datetime(2026, 1, 1), schedule=None, doc_md="Loads orders"):
        load = BashOperator(
            task_id="load",
            bash_command="true",
            inlets=["//airflow/dev/dags/odd_up/tasks/end"],
            outlets=["//postgresql/host/db/databases/shop/schemas/public/tables/orders"],
        )
        load >> BashOperator(task_id="check", bash_command="false")
"""


def test_odds_plugin_reports_dags_lineage_and_task_runs(airflow, db, source, server, tmp_path):
    if airflow.version_info[:2] != (2, 11):
        pytest.skip("ODD's plugin is checked on Airflow 2.11")
    # Installed in a separate directory, so that the shared Airflow does not load it in other tests.
    install_arguments = ("pip", "install", "--python", airflow.venv, "--target", tmp_path)
    run_uv(*install_arguments, "--no-deps", "odd-airflow2-integration==0.0.8", "odd-models", "oddrn-generator")
    run_uv(*install_arguments, "pydantic", "pydantic-settings")
    token = create_auth_headers(db, source=source)["Authorization"].split()[1]
    connection = {"conn_type": "http", "host": f"{db.settings.public_url}/odd/{token}", "password": token}
    airflow.add_dags("odd_etl.py", DAG_SOURCE, "odd_etl")

    def list_items(path, **params):
        return server.get(f"/api/v1/{path}", params={"source": "prod", **params}).json()["items"]

    airflow.restart("scheduler", env={"PYTHONPATH": str(tmp_path), "AIRFLOW_CONN_ODD": json.dumps(connection)})
    try:
        airflow.wait_for_run("odd_etl", airflow.trigger_dag("odd_etl"))
        wait_until(lambda: sum(bool(run["ended_at"]) for run in list_items("runs")) == 2, "both task runs to end", 60)
    finally:
        airflow.restart("scheduler")
    wait_until_idle(server)

    assert [dag["dag_id"] for dag in list_items("dags")] == ["odd_etl"]
    assert {task["task_id"] for task in list_items("tasks", dag_id="odd_etl")} == {"load", "check"}
    tries = [
        row
        for run in list_items("runs")
        for row in list_items("task-instances", dag_id="odd_etl", run_id=run["run_id"])
    ]
    assert {(row["task_id"], row["state"]) for row in tries} == {("load", "success"), ("check", "failed")}
    load_task = TaskKey(source.id, "odd_etl", "load")
    with db.read() as conn:
        assert {edge[:2] for edge in list_dag_edges(conn, source.id, "odd_etl")} == {
            (TaskKey(source.id, "odd_up", "end"), load_task),
            (load_task, DatasetName("postgres://db:5432", "shop.public.orders")),
        }
