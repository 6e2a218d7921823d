"""Cases that a real Airflow cannot reproduce on demand, tested against a local stub of its API."""

import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dagwatch import worker
from dagwatch.catalog.sources import add_source
from dagwatch.domain.facts import Run, Task, Try, TryDetail
from dagwatch.domain.sources import Credentials

NOW = datetime.now(UTC)
RUN_REF = {"source": "prod", "dag_id": "etl", "run_id": "r"}


@pytest.fixture
def airflow():
    class Handler(BaseHTTPRequestHandler):
        def send_stub_response(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            path = self.path.partition("?")[0]
            server.calls.append(f"{self.command} {path}")
            instance = {"dag_id": "etl", "dag_run_id": "r", "task_id": "load", "map_index": -1, "try_number": 1}
            instance |= {"state": server.state, "start_date": NOW.isoformat(), "end_date": None, "pool": "p"}
            run = instance | {"run_type": "manual", "state": "running", "logical_date": None} | server.run
            body = {
                "version": {"version": "3.1.0"},
                "r": run,
                "list": {"task_instances": [instance], "total_entries": 1},
                "clearTaskInstances": {"task_instances": [instance, instance | {"dag_run_id": "earlier"}]},
                "tasks": {"tasks": [{"task_id": "load", "downstream_task_ids": [], "trigger_rule": "all_success"}]},
                "1": {"content": [{"event": "still working"}]},
            }.get(path.rpartition("/")[2], {"task_instances": []})
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_GET = do_POST = do_PATCH = send_stub_response

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.state, server.run = [], "running", {}
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def source(db, airflow):
    with db.write() as conn:
        return add_source(conn, "prod", NOW, f"http://127.0.0.1:{airflow.server_port}", Credentials(token="t"))


@pytest.fixture(autouse=True)
def running_task(ingest_facts):
    ingest_facts(Try(observed_at=NOW, dag_id="etl", run_id="r", task_id="load", try_number=1, state="running"))


@pytest.mark.parametrize(
    "selection",
    [{"task_id": ""}, {"task_id": "typo"}, {"task_ids": []}, {"task_id": "load", "map_index": 3}, {"run_id": "x"}],
)
def test_clear_of_an_unknown_task_or_run_sends_no_request_to_airflow(api, airflow, selection):
    assert api.post("/api/v1/operations/clear", json=RUN_REF | selection).status_code in (404, 422)
    assert airflow.calls == []


def test_clear_that_would_affect_other_runs_is_rejected(api, airflow):
    response = api.post("/api/v1/operations/clear", json=RUN_REF)
    assert (response.status_code, "earlier" in response.json()["detail"]) == (409, True)
    assert sum(call.endswith("clearTaskInstances") for call in airflow.calls) == 1


def test_delete_requires_confirm_to_equal_the_dag_id(api, airflow):
    assert (
        api.post("/api/v1/operations/delete", json={"source": "prod", "dag_id": "etl", "confirm": "ETL"}).status_code
        == 400
    )
    assert airflow.calls == []


@pytest.mark.both_databases
def test_stop_is_reported_as_ineffective_if_the_task_later_succeeds(api, airflow, db):
    def get_status_after(seconds):
        worker.drain_jobs(db, datetime.now(UTC) + timedelta(seconds=seconds), ["confirm_stop"])
        return api.get("/api/v1/operations/stop", params=RUN_REF).json()["status"]

    api.post("/api/v1/operations/mark", json=RUN_REF | {"task_id": "load", "state": "failed"}).raise_for_status()
    airflow.state = "failed"
    assert [get_status_after(5), get_status_after(100)] == ["waiting", "unconfirmed"]
    airflow.state = "success"
    assert get_status_after(200) == "did_not_hold"
    assert api.get("/api/v1/task-instances", params=RUN_REF).json()["items"][0]["state"] == "success"
    [entry] = api.get("/api/v1/audit").json()["items"]
    assert (entry["action"], "was ineffective" in entry["result"]) == ("mark", True)


@pytest.mark.parametrize("is_cleared", [False, True])
def test_stopped_run_is_failed_again_only_if_nobody_restarted_it(api, airflow, db, is_cleared):
    airflow.run = {"state": "failed"}
    api.post("/api/v1/operations/mark", json=RUN_REF | {"state": "failed"}).raise_for_status()
    later = datetime.now(UTC) + timedelta(seconds=30)
    airflow.calls, airflow.state = [], "failed"
    airflow.run = {"start_date": later.isoformat()} if is_cleared else {}
    worker.drain_jobs(db, later, ["confirm_stop"])
    assert sum(call.startswith("PATCH") for call in airflow.calls) == (not is_cleared)


@pytest.mark.both_databases
def test_timeouts_are_detected_and_recommended_for_tasks_without_one(api, ingest_facts):
    key = {"observed_at": NOW, "dag_id": "etl"}
    facts = [Task(**key, task_id="load"), Task(**key, task_id="new"), Task(**key, task_id="bounded", timeout_s=60)]
    for day in range(1, 11):
        times = {"started_at": NOW - timedelta(day), "ended_at": NOW - timedelta(day) + timedelta(minutes=day)}
        run = key | times | {"run_id": str(day), "state": "success"}
        facts += [Run(**run), Try(**run, task_id="load", try_number=1)]
    ingest_facts(
        *facts, TryDetail(**key, run_id="r", task_id="load", try_number=1, error="AirflowTaskTimeout: Timeout, PID: 7")
    )
    recommendations = api.get("/api/v1/timeout-advice", params={"source": "prod", "dag_id": "etl"}).json()["items"]
    assert {item["task_id"]: item["suggested_s"] for item in recommendations} == {"load": 1800, "new": None}
    assert api.get("/api/v1/task-instances", params=RUN_REF).json()["items"][0]["is_timeout"]


@pytest.mark.parametrize(
    ("fields_text", "expected_message"),
    [('"run_id": "a/b"', "no slash"), ('"run_id": "r", "conf": {"ratio": 1e999}', "infinite number")],
)
def test_invalid_trigger_is_rejected_with_a_sentence(api, airflow, fields_text, expected_message):
    body = f'{{"source": "prod", "dag_id": "etl", {fields_text}}}'
    response = api.post("/api/v1/operations/trigger", content=body, headers={"Content-Type": "application/json"})
    assert (response.status_code, expected_message in response.json()["detail"]) == (422, True)
    assert airflow.calls == []


@pytest.mark.both_databases
def test_stop_notice_ends_when_the_task_is_cleared_in_airflow(api, airflow, ingest_facts):
    api.post("/api/v1/operations/mark", json=RUN_REF | {"task_id": "load", "state": "failed"}).raise_for_status()
    assert api.get("/api/v1/operations/stop", params=RUN_REF).json()["status"] == "waiting"
    key = {"observed_at": datetime.now(UTC), "dag_id": "etl", "run_id": "r", "task_id": "load"}
    ingest_facts(Try(**key, try_number=2, state="running"))
    assert api.get("/api/v1/operations/stop", params=RUN_REF).json() is None
