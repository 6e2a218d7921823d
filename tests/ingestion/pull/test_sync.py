import itertools
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from dagwatch import worker
from dagwatch.connectors.airflow import logs
from dagwatch.connectors.airflow import sync as airflow_sync
from dagwatch.db import job_queue
from dagwatch.db.tables.sources import ingestion_methods
from dagwatch.ingestion.pull.sync import sync_source as poll_source
from harness.airflow import wait_until
from tests.ingestion.pull.fake_airflow import FAILED_TASK_LOG, Response

HOUR = timedelta(hours=1)


def list_active_dag_ids(get_json):
    return {dag["dag_id"] for dag in get_json("dags") if dag["is_active"]}


def list_run_ids(get_json):
    return [run["run_id"] for run in get_json("runs")]


def load_watermark(db):
    with db.read() as conn:
        return conn.scalar(sa.select(ingestion_methods.c.watermark))


@pytest.mark.both_databases
def test_the_first_sync_imports_the_last_hundred_runs_newest_first(fake_airflow, run_sync, get_json):
    for number in range(130):
        fake_airflow.add_run("sales", f"r/{number}+é", age=(number + 1) * HOUR)
    progress = []
    status = run_sync(on_progress=lambda *step: progress.append(step))
    assert (status.status, status.done, status.total, progress[-1]) == ("ok", 1, 1, (1, 1))
    assert list_run_ids(get_json) == [f"r/{number}+é" for number in range(100)]


def test_an_already_inactive_dag_is_imported_with_its_runs_and_opens_no_incident(fake_airflow, run_sync, get_json):
    fake_airflow.add_dag("gone", is_active=False)
    fake_airflow.add_run("gone", "last", "failed")
    for _ in range(2):
        assert run_sync().status == "ok"
        assert {dag["dag_id"]: dag["is_active"] for dag in get_json("dags")} == {"gone": False, "sales": True}
        assert (list_run_ids(get_json), get_json("incidents")) == (["last"], [])


def test_a_failed_page_of_dags_deactivates_nothing_and_is_reported(db, fake_airflow, run_sync, get_json):
    for number in range(395):
        fake_airflow.add_dag(f"dag_{number:03}")
    run_sync()
    initial_watermark = load_watermark(db)
    del fake_airflow.dags["dag_000"]
    fake_airflow.inject_response("'offset': '100'", Response(500, {"detail": "Oops"}))
    status = run_sync()
    assert (status.status, len(list_active_dag_ids(get_json)), load_watermark(db)) == (
        "partial",
        396,
        initial_watermark,
    )
    assert "500" in status.error
    fake_airflow.intercept = lambda request: None
    assert (run_sync().status, len(list_active_dag_ids(get_json))) == ("ok", 395)
    assert len(fake_airflow.requests) < 20


def test_a_dag_deleted_between_two_pages_does_not_deactivate_another_dag(fake_airflow, run_sync, get_json):
    for number in range(110):
        fake_airflow.add_dag(f"dag_{number:03}")
    run_sync()
    fake_airflow.intercept = lambda request: (
        request.query.get("offset") == "100" and fake_airflow.dags.pop("dag_000", 0) and None
    )
    run_sync()
    assert list_active_dag_ids(get_json) == set(fake_airflow.dags)


def test_shuffled_pages_are_read_until_every_task_instance_is_found(fake_airflow, run_sync, get_json):
    fake_airflow.add_run("sales", "wide", instance_count=300)
    fake_airflow.add_run("sales", "narrow")
    fake_airflow.is_shuffled = True
    assert run_sync().status == "ok"
    assert len(get_json("task-instances", dag_id="sales", run_id="wide")) == 300
    assert get_json("run", dag_id="sales", run_id="wide")["is_complete"]


def test_a_run_with_missing_task_instances_is_marked_incomplete_and_read_again(fake_airflow, run_sync, get_json):
    fake_airflow.add_run("sales", "wide", instance_count=3)
    fake_airflow.inject_response(
        "taskInstances/list", Response(200, {"task_instances": fake_airflow.instances[:2], "total_entries": 3})
    )
    assert run_sync().status == "partial"
    assert not get_json("run", dag_id="sales", run_id="wide")["is_complete"]
    fake_airflow.intercept = lambda request: None
    assert run_sync().status == "ok"
    assert get_json("run", dag_id="sales", run_id="wide")["is_complete"]
    assert len(get_json("task-instances", dag_id="sales", run_id="wide")) == 3


def test_a_row_that_causes_http_500_affects_only_its_own_run(db, fake_airflow, run_sync, get_json):
    fake_airflow.add_run("sales", "good")
    fake_airflow.add_run("sales", "bad")
    fake_airflow.inject_response("'bad'", Response(500))
    assert run_sync().status == "partial"
    assert {run["run_id"]: run["is_complete"] for run in get_json("runs")} == {"good": True, "bad": False}
    assert load_watermark(db)


def test_one_broken_dag_does_not_block_the_others(db, fake_airflow, run_sync, get_json):
    fake_airflow.add_dag("broken")
    fake_airflow.add_run("sales", "first")
    fake_airflow.inject_response("broken/tasks", Response(500))
    status = run_sync()
    assert (status.status, list_run_ids(get_json)) == ("partial", ["first"])
    assert status.error.startswith("broken: ")
    assert load_watermark(db)
    fake_airflow.intercept = lambda request: None
    assert (run_sync().status, len(get_json("tasks", dag_id="broken"))) == ("ok", 1)


def test_the_request_count_of_a_repeated_sync_depends_only_on_changes(fake_airflow, run_sync, get_json):
    run_sync()
    run_sync()
    idle_request_count = len(fake_airflow.requests)
    for number in range(30):
        fake_airflow.add_dag(f"dag_{number}")
        fake_airflow.add_run(f"dag_{number}", "old", "failed")
    run_sync()
    run_sync()
    assert len(fake_airflow.requests) == idle_request_count
    fake_airflow.add_run("sales", "new", "failed", age=timedelta())
    run_sync()
    assert len(fake_airflow.requests) == idle_request_count + 2
    run_sync()
    assert len(fake_airflow.requests) == idle_request_count
    [failed_instance] = get_json("task-instances", dag_id="sales", run_id="new")
    assert failed_instance["error"] == "ValueError: bad row, password=***"


@pytest.mark.parametrize("skew", [-HOUR, HOUR])
def test_changes_are_found_despite_clock_skew(fake_airflow, run_sync, get_json, skew):
    fake_airflow.clock_skew = skew
    run_sync()
    # The Date header has a resolution of 1 s, so the measured skew can appear to change like this.
    fake_airflow.clock_skew -= timedelta(seconds=2)
    fake_airflow.add_run("sales", "new", age=timedelta())
    run_sync()
    assert list_run_ids(get_json) == ["new"]


def test_an_open_run_is_tracked_even_if_no_filter_returns_its_end(fake_airflow, run_sync, get_json):
    ending_run, deleted_run = (
        fake_airflow.add_run("sales", "ends", "running"),
        fake_airflow.add_run("sales", "vanishes", "running"),
    )
    run_sync()
    ending_run["state"] = "failed"
    fake_airflow.runs.remove(deleted_run)
    run_sync()
    assert [(run["run_id"], run["state"]) for run in get_json("runs")] == [("ends", "failed")]


def test_a_run_created_during_an_outage_is_not_lost(fake_airflow, run_sync, get_json):
    run_sync()
    fake_airflow.add_run("sales", "missed", age=timedelta())
    fake_airflow.inject_response("dagRuns", Response(503))
    fake_airflow.clock_skew = HOUR
    assert run_sync().status != "ok"
    fake_airflow.intercept = lambda request: None
    run_sync()
    assert list_run_ids(get_json) == ["missed"]


def test_reconciliation_finds_changes_that_no_filter_returns(db, fake_airflow, source, run_sync, get_json):
    fake_airflow.add_run("sales", "first")
    run_sync()
    fake_airflow.instances[0]["state"] = "failed"
    fake_airflow.dags["sales"]["tasks"] = ["group.load"]
    poll_source(db, source)
    assert get_json("task-instances", dag_id="sales", run_id="first")[0]["state"] == "success"
    fake_airflow.clock_skew = airflow_sync.RECONCILIATION_INTERVAL * 1.1
    poll_source(db, source)
    assert get_json("task-instances", dag_id="sales", run_id="first")[0]["state"] == "failed"
    assert [task["task_id"] for task in get_json("tasks", dag_id="sales")] == ["group.load"]


def test_a_scheduled_run_beyond_the_last_hundred_is_not_treated_as_deleted(fake_airflow, run_sync, get_json):
    fake_airflow.dags["sales"]["schedule_interval"] = {"__type": "CronExpression", "value": "@monthly"}
    fake_airflow.add_run(
        "sales", "month", age=700 * HOUR, run_type="scheduled", data_interval_end=fake_airflow.get_current_time() - HOUR
    )
    run_sync()
    for number in range(100):
        fake_airflow.add_run("sales", f"manual_{number}", age=(2 + number) * HOUR)
    run_sync(full=True)
    assert "month" in list_run_ids(get_json)


def test_run_history_is_preserved_across_an_airflow_upgrade(fake_airflow, run_sync, get_json):
    fake_airflow.add_run("sales", "before")
    run_sync()
    fake_airflow.version = "3.2.0"
    for number in range(3):
        fake_airflow.add_run("sales", f"after_{number}", age=timedelta(minutes=3 - number))
        fake_airflow.runs[-1] |= {"logical_date": None, "run_after": fake_airflow.runs[-1]["start_date"]}
    assert run_sync().status == "ok"
    assert list_run_ids(get_json) == ["after_2", "after_1", "after_0", "before"]
    assert get_json("sources")[0]["airflow_version"] == "3.2.0"


def test_a_huge_log_with_control_characters_is_read_within_limits(fake_airflow, run_sync, get_json, monkeypatch):
    monkeypatch.setattr(logs, "MAX_DOWNLOAD_BYTES", 3_000_000)
    control_characters = b"\x1b[31mred\x1b[0m \xff\xfe \x00 line\n" * 1000
    fake_airflow.add_run("sales", "large", "failed")
    fake_airflow.add_run("sales", "endless", "failed")
    bodies = {"large": [control_characters] * 80 + [FAILED_TASK_LOG], "endless": itertools.repeat(control_characters)}
    fake_airflow.intercept = lambda request: (
        "/logs/" in request.path and Response(200, bodies[request.path.split("/")[6]])
    )
    assert run_sync().status == "ok"
    assert get_json("task-instances", dag_id="sales", run_id="large")[0]["error"].startswith("ValueError")
    assert get_json("task-instances", dag_id="sales", run_id="endless")[0]["error"] is None
    log = get_json("log", dag_id="sales", run_id="endless", task_id="load", try_number=1)
    assert (log["is_start_cut"], log["is_end_cut"]) == (True, True)
    assert len(log["text"]) <= logs.MAX_FULL_LOG_CHARS
    assert log["text"].startswith("red \ufffd\ufffd  line\n")


def test_two_hundred_failures_alert_without_logs_and_log_concurrency_is_limited(db, fake_airflow, run_sync, get_json):
    fake_airflow.add_run("sales", "wide", "failed", age=timedelta(), instance_count=200)
    active_threads, concurrency_samples = set(), []

    def fail_log_request(request):
        if "/logs/" in request.path:
            active_threads.add(threading.get_ident())
            concurrency_samples.append(len(active_threads))
            time.sleep(0.002)
            active_threads.remove(threading.get_ident())
            return Response(500)
        return None

    fake_airflow.intercept = fail_log_request
    assert run_sync().status == "ok"
    worker.drain_jobs(db, datetime.now(UTC))
    assert (len(concurrency_samples), len(get_json("incidents", status="open"))) == (200, 1)
    assert max(concurrency_samples) <= 4


def test_the_server_polls_and_a_concurrent_command_waits_for_its_sync(fake_airflow, source, server, run_sync):
    def get_source():
        return server.get("/api/v1/sources/one", params={"name": "prod"}).json()

    wait_until(lambda: get_source()["sync"]["status"] == "ok", "the first poll", 60)
    fake_airflow.add_dag("second")
    assert server.post("/api/v1/sources/sync", params={"name": "prod"}).status_code == 202
    fake_airflow.add_dag("third")
    assert run_sync().status == "ok"
    assert (get_source()["dag_count"], get_source()["ways"][0]["way"]) == (3, "pull")


def test_a_sync_keeps_renewing_its_lease_after_the_database_failed_once(run_sync, monkeypatch):
    call_counter, original_renew = itertools.count(), job_queue.renew_lease
    renewed = threading.Event()

    def fail_first_renewal(*arguments):
        if next(call_counter) == 0:
            raise sa.exc.OperationalError("", None, OSError("gone"))
        original_renew(*arguments)
        renewed.set()

    monkeypatch.setattr(job_queue, "LEASE_DURATION", timedelta(seconds=0.2))
    monkeypatch.setattr(job_queue, "renew_lease", fail_first_renewal)
    wait_results = []
    run_sync(on_progress=lambda *_: wait_results or wait_results.append(renewed.wait(10)))
    assert wait_results == [True]
