"""What the cursor keeps pending after each kind of failure, and its stored format."""

import itertools
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest
import sqlalchemy as sa

from dagwatch.connectors.airflow import change_detection
from dagwatch.connectors.airflow import sync as airflow_sync
from dagwatch.connectors.airflow.cursor import parse_cursor
from dagwatch.connectors.bundle import validate_bundle
from dagwatch.db.tables.catalog import tasks
from dagwatch.ingestion.pull import sync
from dagwatch.ingestion.pull.cursors import load_cursor
from tests.ingestion.pull.fake_airflow import Response

RELEASE_BUNDLE = Path(__file__).parents[2] / "formats/fixtures/0.1.0/bundle.jsonl.gz"


def count_requests(fake_airflow, substring):
    return sum(substring in request.path for request in fake_airflow.requests)


def edit_dag_file(fake_airflow, task_ids):
    fake_airflow.source_files["/dags/all.py"] = f"# {task_ids}\n"
    for row in fake_airflow.dags.values():
        row |= {"tasks": task_ids, "last_parsed_time": fake_airflow.get_current_time().isoformat()}


def list_task_ids(get_json, dag_id):
    return [task["task_id"] for task in get_json("tasks", dag_id=dag_id)]


def test_the_cursor_of_the_release_is_read_and_written_with_its_field_names():
    released = validate_bundle(RELEASE_BUNDLE).cursor
    written = msgspec.json.decode(msgspec.json.encode(parse_cursor(released)))
    assert set(written.pop("seen")) == set(released.pop("seen"))
    assert written.pop("dags") == {"billing": [*released.pop("dags")["billing"], False, 0]}
    assert written.pop("files") == {"/dags/billing.py": [*released.pop("files")["/dags/billing.py"], None]}
    assert written == written | released


def test_a_partial_sync_removes_nothing_and_the_next_sync_does(fake_airflow, run_sync, get_json):
    fake_airflow.add_run("sales", "deleted")
    run_sync()
    fake_airflow.runs.clear()
    edit_dag_file(fake_airflow, ["renamed"])
    fake_airflow.inject_response("importErrors", Response(400))
    for _ in range(2):
        assert run_sync().status == "partial"
        assert (list_task_ids(get_json, "sales"), len(get_json("runs"))) == (["load", "renamed"], 1)
    assert count_requests(fake_airflow, "/tasks") + count_requests(fake_airflow, "dagRuns/list") == 0
    fake_airflow.intercept = lambda request: None
    assert run_sync().status == "ok"
    assert (list_task_ids(get_json, "sales"), get_json("runs")) == (["renamed"], [])


def test_a_dag_that_existed_only_during_a_partial_sync_is_deactivated(db, source, fake_airflow, run_sync, get_json):
    run_sync()
    fake_airflow.add_dag("temporary")
    fake_airflow.inject_response("importErrors", Response(400), count=1)
    assert run_sync().status == "partial"
    del fake_airflow.dags["temporary"]
    sync.sync_source(db, source)
    assert [dag["dag_id"] for dag in get_json("dags") if dag["is_active"]] == ["sales"]


def test_an_edit_is_read_for_a_dag_on_a_failed_page_of_the_list(fake_airflow, run_sync, get_json):
    for index in range(100):
        fake_airflow.add_dag(f"dag_{index:03}")
    run_sync()
    edit_dag_file(fake_airflow, ["renamed"])
    fake_airflow.inject_response("'offset': '100'", Response(400), count=1)
    assert (run_sync().status, run_sync().status) == ("partial", "ok")
    assert list_task_ids(get_json, "sales") == ["renamed"]


def test_a_dag_that_was_not_serialized_yet_is_read_again(fake_airflow, run_sync, get_json):
    fake_airflow.inject_response("/details", Response(404), count=1)
    assert (run_sync().status, run_sync().status) == ("ok", "ok")
    assert list_task_ids(get_json, "sales") == ["load"]


def test_assets_are_read_again_after_a_failure(db, fake_airflow, run_sync):
    fake_airflow.assets.append({"uri": "s3://sales", "producing_tasks": [{"dag_id": "sales", "task_id": "load"}]})
    fake_airflow.inject_response("/datasets", Response(500), count=4)
    assert (run_sync().status, run_sync().status) == ("partial", "ok")
    with db.read() as conn:
        assert conn.scalar(sa.select(tasks.c.outlets)) == ["s3://sales"]


def test_a_marked_task_is_found_after_the_query_for_it_failed(fake_airflow, run_sync, get_json, monkeypatch):
    monkeypatch.setattr(change_detection, "QUERY_OVERLAP", timedelta())
    fake_airflow.add_run("sales", "old")
    run_sync()
    fake_airflow.instances[0] |= {"state": "failed", "updated_at": fake_airflow.get_current_time()}
    fake_airflow.inject_response("~/taskInstances?", Response(400), count=2)
    assert [run_sync().status for _ in range(3)] == ["partial", "partial", "ok"]
    assert get_json("task-instances", dag_id="sales", run_id="old")[0]["state"] == "failed"


def test_a_task_instance_that_always_causes_http_500_is_skipped_after_three_syncs(fake_airflow, run_sync, monkeypatch):
    monkeypatch.setattr(change_detection, "QUERY_OVERLAP", timedelta())
    run_sync()
    updated_at = fake_airflow.get_current_time().isoformat()
    fake_airflow.intercept = lambda request: (
        request.path.endswith("taskInstances") and request.query["updated_at_gte"] <= updated_at and Response(500)
    )
    assert [run_sync().status for _ in range(4)] == ["partial", "partial", "partial", "ok"]


@pytest.mark.parametrize(
    ("substring", "status_code", "expected_sync_count"),
    [("/logs/", 500, 3), ("/logs/", 404, 1), ("/dagSources", 500, 3), ("/dagSources", 403, 1), ("/datasets", 500, 3)],
)
def test_an_optional_read_is_repeated_only_after_a_retryable_error_and_at_most_twice(
    fake_airflow, run_sync, substring, status_code, expected_sync_count
):
    fake_airflow.add_run("sales", "first", "failed")
    fake_airflow.inject_response(substring, Response(status_code))
    assert sum(bool(run_sync() and count_requests(fake_airflow, substring)) for _ in range(5)) == expected_sync_count


def test_an_outage_while_a_connection_is_read_fails_the_sync(fake_airflow, run_sync):
    fake_airflow.add_run("sales", "first")
    fake_airflow.instances[0]["rendered_fields"] = {"sql": "select 1", "conn_id": "warehouse"}
    fake_airflow.inject_response("/connections", Response(503), count=4)
    assert (run_sync().status, run_sync().status) == ("partial", "ok")
    assert count_requests(fake_airflow, "/connections/warehouse") == 1


def test_logs_beyond_the_time_limit_of_a_poll_are_read_by_the_next(db, source, fake_airflow, monkeypatch):
    fake_airflow.add_run("sales", "wide", "failed", instance_count=10)
    with monkeypatch.context() as patch:
        patch.setattr(airflow_sync, "POLL_LOG_TIME_LIMIT_S", -1)
        sync.sync_source(db, source)
    assert count_requests(fake_airflow, "/logs/") == 4
    sync.sync_source(db, source)
    assert count_requests(fake_airflow, "/logs/") == 10


def test_dags_that_abort_a_sync_by_timing_out_are_read_last_in_the_next(fake_airflow, run_sync, get_json, monkeypatch):
    monkeypatch.setattr(airflow_sync, "DAG_BATCH_SIZE", 8)
    for index in range(8):
        fake_airflow.add_dag(f"a_slow_{index}")
    fake_airflow.add_run("sales", "first")
    fake_airflow.intercept = lambda request: "a_slow" in request.path and "details" in request.path and Response(504)
    assert ("504" in run_sync().error, get_json("runs")) == (True, [])
    run_sync()
    assert len(get_json("runs")) == 1


def test_a_keyboard_interrupt_saves_the_progress_of_the_stored_batches(db, source, fake_airflow, run_sync):
    batch_indexes = itertools.count()

    def interrupt_third_batch(*_):
        if next(batch_indexes) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_sync(on_progress=interrupt_third_batch)
    with db.read() as conn:
        assert not load_cursor(conn, source, "pull").dags["sales"].needs_definition
