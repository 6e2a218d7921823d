"""Clears and marks many runs."""

from datetime import UTC, datetime, timedelta

import pytest

from dagwatch import worker
from dagwatch.operations import bulk_job, bulk_preview
from tests.conftest import create_auth_headers, save_team
from tests.ingestion.pull.command import run_dagwatch
from tests.ingestion.pull.fake_airflow import Response

URL = "/api/v1/operations/bulk"
START = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=10)
FAILED_SALES = {"action": "clear", "dags": ["sales"], "states": ["failed"]}


@pytest.fixture(autouse=True)
def runs(airflow, sync_airflow):
    """Each DAG has the runs 0 to 3, one a day from START. Run 3 is a manual run that succeeded."""
    for dag_id, tags in {"sales": [{"name": "daily"}], "Sales": [], "hr": []}.items():
        airflow.add_dag(dag_id, tags=tags)
        for day in range(4):
            state, run_type = ("success", "manual") if day == 3 else ("failed", "scheduled")
            airflow.add_run(dag_id, str(day), state, run_type=run_type, execution_date=START + timedelta(days=day))
    sync_airflow()


def start_operation(api, request, headers=None):
    preview = api.post(f"{URL}/preview", json=request, headers=headers).raise_for_status().json()
    return api.post(URL, json=request | {"preview": preview["id"]}, headers=headers).raise_for_status().json()["id"]


def run_operation(api, db, operation_id, minutes=0):
    worker.drain_jobs(db, datetime.now(UTC) + timedelta(minutes=minutes), ["advance_bulk_operation"])
    return [run["status"] for run in api.get(f"{URL}/{operation_id}").json()["runs"]]


@pytest.mark.both_databases
def test_preview_applies_every_filter_and_sends_no_request(api, airflow):
    def list_runs(**filters):
        response = api.post(f"{URL}/preview", json={"action": "clear"} | filters).raise_for_status()
        return sorted(f"{run['dag_id']}/{run['run_id']}" for run in response.json()["runs"])

    airflow.requests.clear()
    since, until = ((START + timedelta(days=day)).isoformat() for day in (1, 3))
    assert list_runs(dags=["sales"], since=since, until=until) == ["sales/1", "sales/2"]
    assert list_runs(dags=["sal*"], states=["success"]) == ["Sales/3", "sales/3"]
    assert list_runs(source="prod", tags=["daily"], run_types=["manual"]) == ["sales/3"]
    assert list_runs(dags=["hr"], failed_only=True) == list_runs(dags=["hr"], action="mark_success")
    assert list_runs(dags=["hr"], action="mark_failed") == ["hr/3"]
    assert list_runs(until=until, date_field="started_at") == []
    assert airflow.requests == []


@pytest.mark.parametrize(
    ("fields", "expected_status"),
    [
        ({"dag_id": "sales"}, 422),
        ({"dags": [""]}, 422),
        ({"dags": ["sales", "typo"]}, 404),
        ({"source": "typo"}, 404),
        ({"since": "2026-02-01T00:00:00Z", "until": "2026-01-01T00:00:00Z"}, 422),
        ({"action": "mark_failed", "failed_only": True}, 422),
    ],
)
def test_invalid_filter_is_rejected(api, fields, expected_status):
    assert api.post(f"{URL}/preview", json={"action": "clear"} | fields).status_code == expected_status


@pytest.mark.parametrize("limit_name", ["MAX_RUN_COUNT", "MAX_INSTANCE_COUNT"])
def test_selection_over_a_limit_is_rejected(api, monkeypatch, limit_name):
    monkeypatch.setattr(bulk_preview, limit_name, 3)
    assert api.post(f"{URL}/preview", json=FAILED_SALES).status_code == 200
    assert "More than 3 " in api.post(f"{URL}/preview", json={"action": "clear"}).json()["detail"]


@pytest.mark.both_databases
@pytest.mark.parametrize("action", ["clear", "mark_success"])
def test_each_run_has_its_own_result_and_audit_entry(api, airflow, db, action):
    operation_id = start_operation(api, FAILED_SALES | {"action": action, "dags": ["sales", "hr"]})
    assert airflow.changed_runs == []
    airflow.runs[1]["state"] = "running"
    airflow.inject_response("hr/dagRuns/0", Response(500, {}))
    airflow.add_run("sales", "new", "failed")
    run_operation(api, db, operation_id)
    operation = api.get(f"{URL}/{operation_id}").json()
    results = {(run["dag_id"], run["run_id"]): run["status"] for run in operation["runs"]}
    assert (results.pop(("sales", "1")), results.pop(("hr", "0"))) == ("skipped", "failed")
    assert (airflow.changed_runs, operation["counts"]) == (list(results), {"done": 4, "skipped": 1, "failed": 1})
    entries = api.get("/api/v1/audit", params={"action": action.partition("_")[0]}).json()["items"][::-1]
    for entry, run in zip(entries, operation["runs"], strict=True):
        assert (entry["actor"], entry["target"]["run_id"]) == (operation["actor"], run["run_id"])
        assert entry["result"].endswith(run["message"])
    assert api.get(URL).json()["items"][0]["is_finished"]


def test_outdated_or_repeated_preview_is_rejected(api, airflow, sync_airflow):
    def submit_preview(preview_id, **fields):
        return api.post(URL, json=FAILED_SALES | fields | {"preview": preview_id}).status_code

    preview_id = api.post(f"{URL}/preview", json=FAILED_SALES).json()["id"]
    assert submit_preview(preview_id, action="mark_success") == 409
    airflow.add_run("sales", "new", "failed", age=timedelta())
    sync_airflow()
    assert submit_preview(preview_id) == 409
    preview_id = api.post(f"{URL}/preview", json=FAILED_SALES).json()["id"]
    assert [submit_preview(preview_id), submit_preview(preview_id)] == [202, 409]


def test_run_with_a_task_instance_that_was_not_previewed_is_skipped(api, airflow, db):
    operation_id = start_operation(api, FAILED_SALES)
    airflow.instances.append(airflow.instances[0] | {"task_id": "new"})
    assert run_operation(api, db, operation_id) == ["skipped", "done", "done"]


@pytest.mark.parametrize(("minutes", "expected_status"), [(1, "done"), (3, "failed")])
def test_operation_waits_two_minutes_for_an_unreachable_airflow(api, airflow, db, minutes, expected_status):
    operation_id = start_operation(api, FAILED_SALES)
    airflow.inject_response("", Response(503, {}))
    assert run_operation(api, db, operation_id) == ["waiting"] * 3
    if expected_status == "done":
        airflow.intercept = lambda request: None
    assert run_operation(api, db, operation_id, minutes) == [expected_status] * 3


def test_interrupted_operation_resumes_and_changes_no_run_twice(api, airflow, db, monkeypatch):
    def exit_process(*_):
        raise SystemExit

    operation_id = start_operation(api, FAILED_SALES)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(bulk_job, "_finish_run", exit_process)
        bulk_job.advance_operation(db, operation_id, datetime.now(UTC))
    assert run_operation(api, db, operation_id) == ["failed", "done", "done"]
    assert airflow.changed_runs == [("sales", run_id) for run_id in "012"]


def test_cancel_leaves_the_waiting_runs_unchanged(api, airflow, db, monkeypatch):
    monkeypatch.setattr(bulk_job, "STEP_DURATION_S", 0)
    operation_id = start_operation(api, FAILED_SALES)
    bulk_job.advance_operation(db, operation_id, datetime.now(UTC))
    assert api.post(f"{URL}/{operation_id}/cancel").json()["is_finished"]
    assert (run_operation(api, db, operation_id), len(airflow.changed_runs)) == (["done", "cancelled", "cancelled"], 1)


@pytest.mark.both_databases
def test_team_selects_sees_and_cancels_only_its_own_runs(api, airflow, db):
    save_team(db, "hr")
    headers = create_auth_headers(db, "can_run_pipelines", team="hr")
    assert api.post(f"{URL}/preview", json=FAILED_SALES, headers=headers).status_code == 404
    other_id, shared_id = start_operation(api, FAILED_SALES), start_operation(api, {"action": "mark_failed"})
    assert api.post(f"{URL}/{other_id}/cancel", headers=headers).status_code == 404
    assert [item["counts"] for item in api.get(URL, headers=headers).json()["items"]] == [{"waiting": 1}]
    assert "ales" not in api.post(f"{URL}/{shared_id}/cancel", headers=headers).text
    assert sorted(run_operation(api, db, shared_id)) == ["cancelled", "done", "done"]

    operation_id = start_operation(api, {"action": "clear"}, headers)
    save_team(db, "hr", match={"dags": "sales"})
    assert run_operation(api, db, operation_id) == ["failed"] * 4
    assert "hr" not in dict(airflow.changed_runs)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("trigger", {"run_id": "new"}),
        ("pause", {}),
        ("delete", {"confirm": "sales"}),
        ("stop", {"run_id": "0"}),
        *((path, {"run_id": "0", "task_id": "load"}) for path in ("clear", "clear/preview")),
        *((path, {"run_id": "0", "state": "success"}) for path in ("mark", "mark/preview")),
    ],
)
def test_operation_on_another_teams_dag_sends_no_request(api, airflow, db, path, fields):
    save_team(db, "hr")
    airflow.requests.clear()
    body, headers = {"source": "prod", "dag_id": "sales"} | fields, create_auth_headers(db, "can_admin", team="hr")
    assert (api.post(f"/api/v1/operations/{path}", json=body, headers=headers).status_code, airflow.requests) == (
        404,
        [],
    )


def test_command_previews_and_applies_without_a_server(airflow, db):
    arguments = ["bulk", "mark", "success", "--dag", "sales", "--dag", "hr", "--since", START + timedelta(days=2)]
    result = run_dagwatch(*arguments, db=db)
    assert (result.code, "2 runs will change." in result.out, airflow.changed_runs) == (1, True, [])
    result = run_dagwatch(*arguments, "--yes", db=db)
    assert (result.code, result.out.splitlines()[-1]) == (0, "Runs: 2 done.")
    assert "Marked success" in run_dagwatch("bulk", "show", 1, db=db).out
    airflow.inject_response("clearTaskInstances", Response(500, {}))
    result = run_dagwatch("bulk", "clear", "--dag", "hr", "--state", "failed", "--yes", db=db)
    assert (result.code, "Runs: 2 failed." in result.err) == (1, True)
    assert "mark_success" in run_dagwatch("bulk", "list", db=db).out
