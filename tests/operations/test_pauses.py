"""Pauses with a reason and an end."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from dagwatch import worker
from dagwatch.alerts import load_open_alerts
from tests.conftest import create_auth_headers, save_team
from tests.ingestion.pull.command import run_dagwatch
from tests.ingestion.pull.fake_airflow import Response

DAG = {"source": "prod", "dag_id": "etl"}


@pytest.fixture(autouse=True)
def dag(airflow, sync_airflow):
    airflow.add_dag("etl")
    airflow.add_run("etl", "r")
    sync_airflow()


def get_time(minutes):
    return datetime.now(UTC) + timedelta(minutes=minutes)


def pause_dag(api, minutes=60, headers=None, **fields):
    body = DAG | {"reason": "Migration", "until": minutes and get_time(minutes).isoformat()} | fields
    return api.post("/api/v1/operations/pause", json=body, headers=headers).raise_for_status().json()["message"]


def get_pause(api):
    return api.get("/api/v1/dag", params=DAG).json()["pause"]


def run_jobs(db, minutes):
    worker.drain_jobs(db, get_time(minutes), ["end_pause", "judge_dag"])


def list_unpause_results(api):
    return [entry["result"] for entry in api.get("/api/v1/audit", params={"action": "unpause"}).json()["items"]][::-1]


def list_alert_kinds(db, source):
    with db.read() as conn:
        return [alert.kind for alert in load_open_alerts(conn, source.id, ["etl"])]


@pytest.mark.both_databases
@pytest.mark.parametrize("skew_s", [-3, 3])
def test_pause_is_shown_and_ends_at_its_latest_end(api, airflow, db, sync_airflow, skew_s):
    airflow.clock_skew = timedelta(seconds=skew_s)
    pause_dag(api, 10)
    assert pause_dag(api, 60, reason="Migration, password=hunter2").startswith("Paused until ")
    sync_airflow()
    pause = get_pause(api)
    assert (pause["actor"][:6], pause["reason"][:10], "hunter2" in pause["reason"]) == ("token ", "Migration,", False)
    assert api.get("/api/v1/dags").json()["items"][0]["pause"] == pause
    run_jobs(db, 59)
    assert airflow.dags["etl"]["is_paused"]
    run_jobs(db, 61)
    assert (airflow.dags["etl"]["is_paused"], get_pause(api)) == (False, None)
    assert list_unpause_results(api) == ["Unpaused by Dagwatch at the end of the pause."]


@pytest.mark.parametrize("evidence", ["sync", "event log", "scheduled run", "dagwatch"])
def test_dag_that_was_unpaused_and_paused_again_stays_paused(api, airflow, db, sync_airflow, evidence):
    airflow.is_log_readable = evidence == "event log"
    pause_dag(api)
    airflow.set_paused("etl", False)
    if evidence == "sync":
        sync_airflow()
    if evidence == "scheduled run":
        airflow.add_run("etl", "later", age=timedelta(seconds=-10), run_type="scheduled")
    if evidence == "dagwatch":
        pause_dag(api, None, reason=None)
    airflow.set_paused("etl", True)
    sync_airflow()
    run_jobs(db, 61)
    assert airflow.dags["etl"]["is_paused"]
    assert (get_pause(api) or {}).get("until") is None


@pytest.mark.both_databases
@pytest.mark.parametrize(("status", "is_immediate"), [(503, False), (403, True)])
def test_failure_to_unpause_raises_an_alert_until_a_retry_succeeds(api, airflow, db, source, status, is_immediate):
    pause_dag(api)
    airflow.inject_response("update_mask", Response(status, {}))
    run_jobs(db, 61)
    assert list_alert_kinds(db, source) == ["unpause_failed"] * is_immediate
    for minutes in (63, 64):
        run_jobs(db, minutes)
    assert (list_alert_kinds(db, source), str(status) in get_pause(api)["error"]) == (["unpause_failed"], True)
    airflow.intercept = lambda request: None
    run_jobs(db, 65)
    assert (airflow.dags["etl"]["is_paused"], list_alert_kinds(db, source)) == (False, [])
    assert [result.split()[0] for result in list_unpause_results(api)] == ["failed:", "Unpaused"]


def test_stop_cancels_the_end_of_a_pause_and_keeps_the_reason_of_a_pause_without_one(api, airflow, db):
    def stop_run():
        return api.post("/api/v1/operations/stop", json=DAG | {"run_id": "r"}).json()["message"]

    pause_dag(api)
    assert "no longer unpaused at" in stop_run()
    run_jobs(db, 61)
    assert (airflow.dags["etl"]["is_paused"], get_pause(api)["reason"]) == (True, "Stopped run r")
    pause_dag(api, None)
    stop_run()
    assert get_pause(api)["reason"] == "Migration"


def test_sync_reports_a_dag_that_airflow_paused_again_after_an_unpause(api, airflow, sync_airflow):
    airflow.set_paused("etl", True)
    sync_airflow()
    api.post("/api/v1/operations/pause", json=DAG | {"is_paused": False}).raise_for_status()
    airflow.set_paused("etl", True)
    sync_airflow()
    assert api.get("/api/v1/dag", params=DAG).json()["is_paused"]


@pytest.mark.parametrize("is_log_readable", [True, False])
def test_sync_finds_an_automatic_pause_with_few_requests(airflow, db, source, sync_airflow, is_log_readable):
    airflow.is_log_readable = is_log_readable
    for dag_id in ("etl", *"abcde"):
        airflow.add_dag(dag_id, is_paused=True, max_consecutive_failed_dag_runs=1)
    sync_airflow()
    # The DAG is unpaused, fails and is paused by the scheduler between two syncs.
    airflow.add_run("etl", "failed", "failed", age=timedelta())
    airflow.set_paused("etl", True)
    airflow.events[0] |= {"event": "paused", "owner": "scheduler"}
    airflow.requests.clear()
    sync_airflow()
    worker.drain_jobs(db, get_time(0))
    assert sorted(list_alert_kinds(db, source)) == ["auto_paused", "dag_failed", "task_failed"]
    assert sum(request.path.endswith("eventLogs") for request in airflow.requests) == 1 + is_log_readable


def test_team_does_not_unpause_a_dag_that_it_no_longer_owns(api, airflow, db, source):
    save_team(db, "etl")
    pause_dag(api, headers=create_auth_headers(db, "can_run_pipelines", team="etl"))
    save_team(db, "etl", match={"dags": "other"})
    run_jobs(db, 61)
    assert (airflow.dags["etl"]["is_paused"], list_alert_kinds(db, source)) == (True, ["unpause_failed"])


@pytest.mark.parametrize(
    "fields",
    [
        {"until": "2020-01-01T00:00:00Z"},
        {"until": "9999-12-31T23:59:59-10:00"},
        {"until": "2090-01-01T00:00:00"},
        {"reason": "x" * 501},
        {"reason": "x", "is_paused": False},
    ],
)
def test_invalid_pause_is_rejected(api, airflow, fields):
    assert api.post("/api/v1/operations/pause", json=DAG | fields).status_code == 422
    assert airflow.events == []


def test_command_pauses_with_a_reason_and_lists_it(db):
    until = get_time(60).replace(microsecond=0)
    result = run_dagwatch("dag", "pause", "prod", "etl", "--reason", "Migration", "--until", until.isoformat(), db=db)
    assert (result.code, result.err) == (0, "")
    row = json.loads(run_dagwatch("dag", "paused", "--json", db=db).out)
    assert (row["dag_id"], row["reason"], datetime.fromisoformat(row["until"])) == ("etl", "Migration", until)
