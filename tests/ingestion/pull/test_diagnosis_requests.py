"""The requests that a pull adds for a failure: the task's last successful log, and the report of a lost worker."""

from datetime import timedelta

import pytest

from dagwatch import worker
from tests.domain.diagnosis.log_builders import build_log, build_text_record
from tests.ingestion.pull.fake_airflow import Response

CAUSE = "The export is missing 3 partitions"
NOISE = "ERROR: could not connect to metrics:8125"
HEARTBEAT_EVENT = {"event": "heartbeat timeout", "extra": "Task did not emit heartbeat within time limit (300 seconds)"}


@pytest.fixture
def sync_causes(db, fake_airflow, run_sync, get_json):
    fake_airflow.add_run("sales", "good", age=timedelta(hours=3))
    fake_airflow.add_run("sales", "bad", "failed", instance_count=6)
    for row in fake_airflow.instances:
        row["hostname"] = "worker-1"

    def sync_causes(responses):
        """`responses` are keyed by a part of the path. The first match wins."""
        fake_airflow.intercept = lambda request: next(
            (response for part, response in responses.items() if part in f"{request.path}$"), None
        )
        assert run_sync().error is None
        worker.drain_jobs(db, fake_airflow.get_current_time())
        return {item["cause"] for item in get_json("task-instances", dag_id="sales", run_id="bad")}

    return sync_causes


def count_requests(fake_airflow, path_part):
    return sum(path_part in request.path for request in fake_airflow.requests)


def build_responses(fake_airflow, failed_log):
    success = fake_airflow.instances[0]
    return {
        "/good/taskInstances/load/logs": build_text_record(NOISE).encode(),
        "/bad/taskInstances/load/logs": failed_log.encode(),
        "/sales/dagRuns$": {"dag_runs": fake_airflow.runs[::-1]},
        "/good/taskInstances/load$": success,
        "/sales/dagRuns/~/taskInstances$": {"task_instances": [success]},
    }


@pytest.mark.parametrize("version", ["2.11.2", "3.4.1"])
def test_the_baseline_is_read_once_for_all_map_indexes(fake_airflow, sync_causes, version):
    fake_airflow.version = version
    assert sync_causes(build_responses(fake_airflow, build_log(f"{CAUSE}\n{NOISE}"))) == {CAUSE}
    assert count_requests(fake_airflow, "/good/taskInstances/load/logs") == 1
    assert count_requests(fake_airflow, "/eventLogs") == 0


def test_no_baseline_is_read_if_the_exception_is_the_cause(fake_airflow, sync_causes):
    assert sync_causes(build_responses(fake_airflow, build_log(NOISE, "KeyError: 'id'"))) == {"KeyError: 'id'"}
    assert count_requests(fake_airflow, "/good/") == 0


def test_an_unreadable_baseline_does_not_fail_the_sync(fake_airflow, sync_causes):
    responses = build_responses(fake_airflow, build_log(NOISE)) | {"/good/taskInstances/load/logs": Response(503, {})}
    assert sync_causes(responses) == {NOISE}


@pytest.mark.parametrize(
    ("events", "expected_cause"),
    [
        (
            {"event_logs": [{"event": "failed", "extra": None}, HEARTBEAT_EVENT]},
            "Worker worker-1 was lost: its heartbeat stopped",
        ),
        ({"event_logs": [{"event": "failed", "extra": None}]}, None),
        (Response(403, {"title": "Forbidden"}), None),
    ],
)
def test_the_event_log_names_a_lost_worker_whose_log_is_unreachable(sync_causes, events, expected_cause):
    responses = {"/logs/": b"worker-1\n*** Could not read served logs: timed out\n", "/eventLogs": events}
    assert sync_causes(responses) == {expected_cause}
