import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import httpx2
import psutil
import pytest
from playwright.sync_api import expect

from dagwatch.api.authentication import SESSION_COOKIE
from dagwatch.auth import sessions, users
from dagwatch.catalog.sources import add_source
from dagwatch.db.engine import open_database
from dagwatch.domain.sources import Credentials, SourceOptions
from dagwatch.settings import Settings
from harness.airflow import wait_until
from tests.conftest import run_test_server, wait_until_idle

DAG_IDS = ("ops_etl", "ops_loop", "ops_producer", "ops_consumer", "ops_deleted", "ops_green")
DAG_SOURCE = """
import os
from datetime import datetime
from airflow import DAG
try:
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import Asset
except ImportError:
    from airflow import Dataset as Asset
    from airflow.operators.bash import BashOperator
    from airflow.operators.empty import EmptyOperator

HOME = os.environ["AIRFLOW_HOME"]
MANUAL = {"schedule": None, "start_date": datetime(2024, 1, 1)}
TABLE = Asset("s3://ops/table")

with DAG("ops_etl", **MANUAL) as etl:
    each = BashOperator.partial(task_id="each").expand(bash_command=["true", "false"])
    EmptyOperator(task_id="first") >> each >> EmptyOperator(task_id="last")

with DAG("ops_loop", **MANUAL) as loop:
    looping = BashOperator(task_id="looping", bash_command=f"echo $$ > {HOME}/ops.pid; while sleep 1; do :; done")
    looping >> EmptyOperator(task_id="after")

with DAG("ops_producer", **MANUAL) as producer:
    BashOperator(task_id="write", bash_command=f"test -e {HOME}/ops.fixed && touch {HOME}/ops.table", outlets=[TABLE])

with DAG("ops_consumer", schedule=[TABLE, Asset("s3://ops/never")], start_date=datetime(2024, 1, 1)) as consumer:
    BashOperator(task_id="read", bash_command=f"test -e {HOME}/ops.table")

with DAG("ops_green", **MANUAL) as green:
    load = BashOperator(task_id="load", bash_command=f"test -e {HOME}/ops.green -a {{{{ run_id }}}} != first")
    load >> EmptyOperator(task_id="end", trigger_rule="all_done")

deleted = DAG("ops_deleted", **MANUAL)
"""


@pytest.fixture(scope="module")
def db(airflow, tmp_path_factory):
    return open_database(Settings(home=tmp_path_factory.mktemp("home"), database_url=None))


@pytest.fixture(scope="module")
def server(airflow, db):
    airflow.add_dags("ops.py", DAG_SOURCE, *DAG_IDS)
    credentials = Credentials(username=airflow.username, password=airflow.password)
    with db.write() as conn:
        # Only the first poll runs, so later catalog changes come from the operations themselves.
        add_source(
            conn, "real", datetime.now(UTC), airflow.url, credentials, SourceOptions(include=["ops_*"], poll_s=3600)
        )
    with run_test_server(db) as client:
        wait_until(lambda: client.get("/api/v1/sources/one", params={"name": "real"}).json()["sync"]["status"] == "ok")
        wait_until_idle(client)
        yield client


def run_operation(server, operation, dag_id="ops_etl", **body):
    response = server.post(f"/api/v1/operations/{operation}", json={"source": "real", "dag_id": dag_id, **body})
    assert response.is_success, response.text
    return response.json()


def get_json(server, path, dag_id="ops_etl", **query):
    return server.get(f"/api/v1/{path}", params={"source": "real", "dag_id": dag_id, **query}).json()


def get_airflow_states(airflow, dag_id="ops_etl"):
    # Airflow 3.4 keeps earlier tries in the same table.
    rows = airflow.execute_sql("select * from task_instance where dag_id = :dag_id order by try_number", dag_id=dag_id)
    return {
        (row["run_id"], row["task_id"], row.get("map_index", row.get("region_index"))): row["state"] for row in rows
    }


def test_exactly_the_previewed_instances_change_and_the_catalog_shows_it(airflow, server):
    run_operation(server, "pause")
    assert "stays queued" in run_operation(server, "trigger", run_id="one+1", conf={"day": 1})["message"]
    assert "exists already" in run_operation(server, "trigger", run_id="one+1", unpause=True)["message"]
    assert get_json(server, "run", run_id="one+1")["conf"] == {"day": 1}
    airflow.wait_for_run("ops_etl", "one+1")
    # Paused, so that the scheduler changes nothing between the comparisons.
    run_operation(server, "pause")
    run_operation(server, "trigger", run_id="one+1")
    run_operation(server, "trigger", run_id="other")
    assert len(airflow.execute_sql("select 1 from dag_run where dag_id = 'ops_etl'")) == 2

    def preview_and_apply(operation, **selection):
        previous_states = get_airflow_states(airflow)
        preview = run_operation(server, f"{operation}/preview", run_id="one+1", **selection)
        run_operation(server, operation, run_id="one+1", preview=preview["id"], **selection)
        previewed_states = {
            ("one+1", item["task_id"], item["map_index"]): item["new_state"] for item in preview["changes"]
        }
        assert get_airflow_states(airflow) == previous_states | previewed_states
        catalog_rows = get_json(server, "task-instances", run_id="one+1", latest_only=True)["items"]
        assert {("one+1", item["task_id"], item["map_index"]): item["state"] for item in catalog_rows}.items() <= (
            previous_states | previewed_states
        ).items()
        return [key[1:] for key in previewed_states], " ".join(preview["notes"])

    assert preview_and_apply("mark", task_id="each", map_index=1, state="success")[0] == [("each", 1), ("last", -1)]
    assert preview_and_apply("mark", task_id="last", state="failed")[0] == [("last", -1)]
    stale_preview_id = run_operation(server, "clear/preview", run_id="one+1", failed_only=True)["id"]
    assert preview_and_apply("clear", failed_only=True)[0] == [("last", -1)]
    stale_request = {
        "source": "real",
        "dag_id": "ops_etl",
        "run_id": "one+1",
        "failed_only": True,
        "preview": stale_preview_id,
    }
    assert server.post("/api/v1/operations/clear", json=stale_request).status_code == 409
    cleared, notes = preview_and_apply("clear", task_id="each", map_index=0)
    assert (cleared, "cannot clear one map index" in notes) == (
        ([("each", 0)], False) if airflow.major == 3 else ([("each", 0), ("each", 1)], True)
    )
    preview_and_apply("mark", state="failed")
    assert get_json(server, "run", run_id="one+1")["state"] == "failed"
    assert len(preview_and_apply("clear", task_id="first", downstream=True)[0]) == 4
    assert len(preview_and_apply("mark", state="success")[0]) == 4
    stored_tries = get_json(server, "task-instances", run_id="one+1", task_id="each", map_index=0)["items"]
    assert any(item["try_number"] == 1 for item in stored_tries)


@pytest.mark.parametrize(
    ("permission", "allowed_count"),
    [(None, 0), ("can_view_pipelines", 0), ("can_run_pipelines", 5), ("can_admin", 6)],
)
def test_each_permission_allows_exactly_its_documented_operations(airflow, server, db, permission, allowed_count):
    with db.write() as conn:
        session = sessions.issue_token(
            conn, "session", users.add_user(conn, f"ops {permission}", permission), datetime.now(UTC)
        )
    client = httpx2.Client(base_url=server.base_url, cookies={SESSION_COOKIE: session}, timeout=120)
    run = {"run_id": f"by_{permission}"}
    attempts = [
        ("pause", {}),
        ("trigger", run),
        ("mark", run | {"state": "failed"}),
        ("clear", run),
        ("stop", run),
        ("delete", {"confirm": "ops_deleted"}),
    ]
    statuses = [
        client.post(f"/api/v1/operations/{name}", json={"source": "real", "dag_id": "ops_deleted", **body}).status_code
        for name, body in attempts
    ]
    assert statuses == [200] * allowed_count + [403] * (6 - allowed_count)
    assert client.get("/api/v1/dags").status_code == (200 if permission else 403)
    if permission == "can_admin":
        assert airflow.execute_sql("select 1 from dag_run where dag_id = 'ops_deleted'") == []
        assert get_json(server, "runs", "ops_deleted")["items"] == []


def test_looping_task_is_stopped_from_the_command_line(airflow, server, db):
    pid_file = airflow.home / "ops.pid"
    pid_file.unlink(missing_ok=True)
    run_operation(server, "trigger", "ops_loop", run_id="r", unpause=True)
    pid = int(wait_until(lambda: pid_file.exists() and pid_file.read_text(), "the task to start"))
    assert "current run continues" in run_operation(server, "pause", "ops_loop")["message"]
    command = [Path(sys.executable).with_name("dagwatch"), "run", "stop", "real", "ops_loop", "r"]
    result = subprocess.run(
        command, env=os.environ | {"DAGWATCH_HOME": str(db.settings.home)}, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "looping ended."), result.stderr
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    assert get_json(server, "run", "ops_loop", run_id="r")["state"] == "failed"
    assert get_json(server, "dag", "ops_loop")["is_paused"] is True
    entry = next(item for item in server.get("/api/v1/audit").json()["items"] if item["action"] == "stop")
    assert entry["result"] == "Marked failed. looping ended."


def test_incident_is_rerun_in_dependency_order_from_its_page(airflow, server, page):
    for name in ("ops.fixed", "ops.table"):
        (airflow.home / name).unlink(missing_ok=True)
    for dag_id in ("ops_producer", "ops_consumer"):
        run_operation(server, "trigger", dag_id, run_id="r")
        assert airflow.wait_for_run(dag_id, "r") == "failed"
    server.post("/api/v1/sources/sync", params={"name": "real"}).raise_for_status()

    def find_incident_id():
        incidents = get_json(server, "incidents", "ops_consumer", status="open")["items"]
        return incidents and incidents[0]["dag_count"] == 2 and incidents[0]["id"]

    page.goto(f"/incident?id={wait_until(find_incident_id, 'one incident of both DAGs', 120)}")
    (airflow.home / "ops.fixed").touch()
    page.get_by_role("button", name="Rerun").click()
    expect(page.get_by_role("dialog")).to_contain_text("after ops_producer")
    page.get_by_role("dialog").get_by_role("button", name="Rerun").click()
    airflow.wait_for_run("ops_consumer", "r", "success")
    wait_until(
        lambda: not get_json(server, "incidents", "ops_consumer", status="open")["items"], "the incident to resolve"
    )


def test_rerun_previews_every_failed_run_and_reports_a_failed_task_of_a_green_run(airflow, server, db, open_page):
    (airflow.home / "ops.green").unlink(missing_ok=True)
    for run_id in ("first", "second"):
        run_operation(server, "trigger", "ops_green", run_id=run_id, unpause=True)
        assert airflow.wait_for_run("ops_green", run_id) == "success"
        server.post("/api/v1/sources/sync", params={"name": "real"}).raise_for_status()

        def find_incident(run_id=run_id):
            incidents = get_json(server, "incidents", "ops_green", status="open")["items"]
            return incidents and incidents[0]["alerts"][0]["run_id"] == run_id and incidents[0]

        incident = wait_until(find_incident, f"the alert of run {run_id}", 120)
    run_operation(server, "pause", "ops_green")
    (airflow.home / "ops.green").touch()
    path = f"/api/v1/incidents/{incident['id']}/rerun"
    assert server.post(path, params={"preview": "outdated"}).status_code == 409
    steps = server.get(f"{path}/preview").json()["steps"]
    assert [(step["run_id"], [change["task_id"] for change in step["changes"]]) for step in steps] == [
        ("first", ["load"]),
        ("second", ["load"]),
    ]

    page = open_page(db, "can_run_pipelines")
    page.goto(f"/incident?id={incident['id']}")
    page.get_by_role("button", name="Rerun").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("The DAG is paused")
    dialog.get_by_label("Unpause ops_green").check()
    dialog.get_by_role("button", name="Rerun").click()
    expect(dialog).to_be_hidden()
    wait_until(lambda: server.get(path).json()["steps"][1]["status"] == "success", "the rerun of the second run")
    first_step = server.get(path).json()["steps"][0]
    assert (first_step["status"], first_step["note"]) == ("failed", "load failed.")
    assert [step["run_id"] for step in server.get(f"{path}/preview").json()["steps"]] == ["first"]
