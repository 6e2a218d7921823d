import json
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import httpx2
import pytest

from dagwatch import worker
from dagwatch.alerts.store import load_alerts
from dagwatch.domain import facts as f
from dagwatch.ingestion.odd import ingest_entities
from dagwatch.lineage.reachability import JobKey, TaskKey, get_reachable_subgraph, list_dag_edges
from harness.airflow import wait_until
from harness.postgres import find_free_port
from tests.conftest import create_auth_headers
from tests.recordings.record import load_recording

AIRFLOW = "//airflow/internal_host"
SHOP = "//postgresql/host/db/databases/shop/schemas/public"
ORDERS = f.DatasetName("postgres://db:5432", "shop.public.orders")
TIMES = {"start_time": "2026-03-01T06:00:00Z", "end_time": "2026-03-01T06:01:00Z"}


def build_body(*items, source=AIRFLOW):
    return {"data_source_oddrn": source, "items": list(items)}


def build_job(task_id, inputs=(), outputs=()):
    transformer = {"inputs": inputs, "outputs": outputs}
    return {
        "oddrn": f"{AIRFLOW}/dags/etl/tasks/{task_id}",
        "name": task_id,
        "type": "JOB",
        "data_transformer": transformer,
    }


def build_dag(*jobs):
    group = {"entities_list": [entity["oddrn"] for entity in jobs]}
    return [*jobs, {"oddrn": f"{AIRFLOW}/dags/etl", "name": "etl", "type": "DAG", "data_entity_group": group}]


def build_job_run(task_id, status):
    oddrn = build_job(task_id)["oddrn"]
    result = {"transformer_oddrn": oddrn, "status": status, "status_reason": "Task Failed", **TIMES}
    return {"oddrn": f"{oddrn}/runs/1", "name": "1", "type": "JOB_RUN", "data_transformer_run": result}


@pytest.fixture
def token(db, source):
    return create_auth_headers(db, source=source)["Authorization"].split()[1]


@pytest.fixture
def post_entities(api, token):
    def post_entities(*items, **options):
        response = api.post(
            f"/odd/{token}/ingestion/entities", json=build_body(*items, **options), headers={"Authorization": ""}
        )
        assert response.status_code == 200, response.text
        return response.json()

    return post_entities


def get_edges(db, source, dag_id="etl"):
    with db.read() as conn:
        return {step[:2] for step in list_dag_edges(conn, source.id, dag_id)}


def list_items(api, path, **params):
    return api.get(f"/api/v1/{path}", params={"source": "prod", **params}).json()["items"]


def test_each_push_replaces_a_tasks_edges_and_a_dags_tasks(api, db, source, post_entities):
    load = TaskKey(source.id, "etl", "load")
    post_entities(
        *build_dag(build_job("load", ["//airflow/dev/dags/up/tasks/end"], [f"{SHOP}/tables/orders"]), build_job("old"))
    )
    assert get_edges(db, source) == {(TaskKey(source.id, "up", "end"), load), (load, ORDERS)}
    post_entities(*build_dag(build_job("load", [f"{SHOP}/tables/orders"])))
    assert get_edges(db, source) == {(ORDERS, load)}
    assert [task["task_id"] for task in list_items(api, "tasks", dag_id="etl")] == ["load"]


def test_task_run_is_stored_once_even_before_its_task(api, post_entities):
    post_entities(build_job_run("load", "FAILED"))
    post_entities(build_job_run("load", "FAILED"))
    [run] = list_items(api, "runs")
    [attempt] = list_items(api, "task-instances", dag_id="etl", run_id=run["run_id"])
    assert (attempt["task_id"], attempt["state"], attempt["error"]) == ("load", "failed", "Task Failed")


def test_task_run_adds_no_run_where_real_runs_are_known(api, post_entities, ingest_facts):
    ingest_facts(f.Run(observed_at=datetime.now(UTC), dag_id="etl", run_id="real"))
    post_entities(build_job_run("load", "SUCCESS"))
    assert [run["run_id"] for run in list_items(api, "runs")] == ["real"]


def test_invalid_entities_are_reported_and_valid_ones_are_stored(api, post_entities):
    response = post_entities({"oddrn": 1}, build_job("x" * 600), *build_dag(build_job("load")))
    assert response["accepted"] == 2
    assert [item["index"] for item in response["rejected"]] == [0, 1]
    assert [task["task_id"] for task in list_items(api, "tasks", dag_id="etl")] == ["load"]


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff", b'{"data_source_oddrn": "x", "items": [{}]}'])
def test_invalid_body_is_rejected(api, token, content):
    assert api.post(f"/odd/{token}/ingestion/entities", content=content).status_code == 400


@pytest.mark.parametrize(
    ("path", "content"),
    [("/ingestion/entities", build_body()), ("/ingestion/datasources", {"items": [{"oddrn": AIRFLOW, "name": "a"}]})],
)
def test_only_a_source_token_is_authorized(api, token, path, content):
    def get_status(prefix="", header=""):
        return api.post(prefix + path, json=content, headers={"Authorization": header}).status_code

    admin = api.headers["Authorization"]
    assert (get_status(f"/odd/{token}"), get_status(header=f"Bearer {token}")) == (200, 200)
    assert (get_status(), get_status("/odd/wrong")) == (401, 401)
    assert (get_status(header=admin), get_status(f"/odd/{admin.split()[1]}")) == (403, 403)


def test_token_in_the_path_is_not_logged(db, token, tmp_path):
    port, log = find_free_port(), tmp_path / "log"
    command = [sys.executable, "-c", "from dagwatch.cli import main; main()", "serve", "--port", str(port)]
    env = {"DAGWATCH_HOME": str(db.settings.home)}

    def is_ready():
        assert server.poll() is None, log.read_text()
        with suppress(httpx2.TransportError):
            return client.get("/healthz").is_success

    with log.open("w") as log_file, subprocess.Popen(command, env=env, stdout=log_file, stderr=log_file) as server:
        try:
            with httpx2.Client(base_url=f"http://127.0.0.1:{port}") as client:
                wait_until(is_ready)
                for path in ("entities", "datasources", "alerts"):
                    client.post(f"/odd/{token}/ingestion/{path}", json=build_body({}, build_job("load")))
        finally:
            server.terminate()
    assert "Rejected 1 ODD entities" in log.read_text()
    assert token not in log.read_text()


def test_views_and_dashboards_of_other_collectors_join_the_graph(db, source, post_entities):
    view = {"oddrn": f"{SHOP}/views/big", "name": "big", "type": "VIEW", "dataset": {"field_list": []}}
    post_entities(view | {"data_transformer": {"inputs": [f"{SHOP}/tables/orders"], "outputs": []}}, source=SHOP)
    dashboard = {"oddrn": "//superset/dashboards/7", "name": "Sales", "type": "DASHBOARD"}
    post_entities(dashboard | {"data_consumer": {"inputs": [view["oddrn"]]}}, source="//superset")
    with db.read() as conn:
        assert (
            JobKey(source.id, "//superset", "dashboards/7")
            in get_reachable_subgraph(conn, [ORDERS], "downstream").depths
        )


@pytest.mark.both_databases
@pytest.mark.parametrize("order", ["same request", "test first", "run first"])
def test_quality_test_run_becomes_a_check(db, source, order):
    details = {"suite_name": "s", "dataset_list": [f"{SHOP}/tables/orders"], "expectation": {"column": "id"}}
    test = {"oddrn": "//gx/tests/1", "name": "not_null", "type": "JOB", "data_quality_test": details}
    result = {"data_quality_test_oddrn": "//gx/tests/1", "status": "FAILED", **TIMES}
    result["status_reason"] = "3 nulls, password=hunter2"
    run = {"oddrn": "//gx/tests/1/runs/1", "name": "1", "type": "JOB_RUN", "data_quality_test_run": result}
    for request in {"same request": [[run, test]], "test first": [[test], [run]], "run first": [[run], [test]]}[order]:
        ingest_entities(db, source, json.dumps(build_body(*request)).encode(), datetime.now(UTC))
    with db.read() as conn:
        assert [(alert.dataset, alert.kind, alert.summary, alert.error) for alert in load_alerts(conn)] == [
            (ORDERS, "check_failed", f"The check not_null (id) failed on {ORDERS.name}.", "3 nulls, password=***")
        ]


@pytest.mark.parametrize("direction", [1, -1])
def test_recorded_requests_of_the_odd_airflow_plugin_are_accepted(api, db, source, token, direction):
    requests = load_recording("odd-airflow")
    for request in requests[::direction]:
        response = api.post(f"/odd/{token}{request['path']}", json=request["body"])
        assert (response.status_code, response.json()["rejected"]) == (200, [])
    assert (TaskKey(source.id, "good", "load"), TaskKey(source.id, "fail", "bad")) in get_edges(db, source, "good")
    entities = [entity for request in requests for entity in request["body"]["items"]]
    runs = {entity["oddrn"] for entity in entities if entity.get("type") == "JOB_RUN"}
    assert len(list_items(api, "runs", limit=1000)) == len(runs) > 0


def test_healthy_dag_known_only_through_odd_raises_no_incident_until_a_task_fails(api, db, source):
    def send_entities(now, *entities):
        ingest_entities(db, source, json.dumps(build_body(*entities)).encode(), now)
        worker.drain_jobs(db, now)

    def send_run(task_id, start, status="SUCCESS"):
        entity, end = build_job_run(task_id, status), start + timedelta(minutes=20)
        entity["data_transformer_run"] |= {"start_time": start.isoformat(), "end_time": end.isoformat()}
        send_entities(end, entity)

    entities = build_dag(build_job("a"), build_job("b"), build_job("c"))
    # ODD entities have no time zone. This DAG is five hours west of UTC.
    entities[-1]["metadata"] = [{"schema_url": "https://example.com", "metadata": {"schedule": "0 1 * * *"}}]
    for day in range(1, 10):
        start = datetime(2026, 3, day, 6, 0, 5, tzinfo=UTC)
        send_entities(start, *entities)
        for index, task_id in enumerate("abc"):
            send_run(task_id, start + timedelta(minutes=21 * index))
        worker.drain_jobs(db, start + timedelta(hours=23))
    assert api.get("/api/v1/incidents").json()["items"] == []
    send_run("a", start + timedelta(days=1), "FAILED")
    assert len(api.get("/api/v1/incidents", params={"status": "open"}).json()["items"]) == 1
