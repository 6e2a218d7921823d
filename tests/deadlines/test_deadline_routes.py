import re
from pathlib import Path

import pytest

from dagwatch.api.dependencies import get_current_time
from dagwatch.config.apply import apply_document
from dagwatch.config.export import export_document
from dagwatch.config.yaml_loader import Document
from dagwatch.deadlines import run_analysis
from dagwatch.domain import facts as f
from tests.deadlines.conftest import MINUTE, parse_time

DEADLINE_BODY = {"name": "Finance", "at": "08:00", "timezone": "Europe/Berlin", "source": "prod", "dag_id": "finance"}
RUN_PARAMS = {"source": "prod", "dag_id": "finance", "run_id": parse_time("06:00").isoformat()}


@pytest.fixture
def api(api, app, finance_harness):
    app.dependency_overrides[get_current_time] = lambda: finance_harness.now
    finance_harness.advance_to("03:00")
    return api


def test_a_deadline_is_added_changed_and_removed(api):
    assert api.post("/api/v1/deadlines", json=DEADLINE_BODY).json()["status"] == "at_risk"
    assert api.post("/api/v1/deadlines", json=DEADLINE_BODY).status_code == 409
    api.put("/api/v1/deadlines", json=DEADLINE_BODY | {"at": "9.30 AM", "timezone": "europe/berlin"})
    [item] = api.get("/api/v1/deadlines").json()["items"]
    assert (item["due_at"], item["status"]) == ("2026-02-11T08:30:00Z", "on_track")
    assert item["expected_at"].startswith("2026-02-11T07:0")
    assert api.delete("/api/v1/deadlines?name=Finance").status_code == 204
    assert api.delete("/api/v1/deadlines?name=Finance").status_code == 404


def test_invalid_input_is_rejected_with_the_reason(api):
    for overrides, expected_text in [
        ({"at": "25:00"}, "time of day"),
        ({"timezone": "Mars/Olympus"}, "time zone"),
        ({"at": None, "cron": "0 8 31 2 *"}, "cron expression"),
        ({"cron": "0 8 * * *"}, "either"),
        ({"dataset": {"namespace": "n", "name": "t"}}, "either"),
        ({"source": "nowhere"}, "nowhere"),
        ({"name": " "}, "name"),
    ]:
        response = api.post("/api/v1/deadlines", json=DEADLINE_BODY | overrides)
        assert 400 <= response.status_code < 500 and expected_text in response.text, overrides
    assert "no DAG typo" in api.post("/api/v1/deadlines", json=DEADLINE_BODY | {"dag_id": "typo"}).json()["summary"]


def test_the_documented_yaml_applies_and_exports(db, finance_harness):
    example = re.search(r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/deadlines.md").read_text(), re.DOTALL)
    with db.write() as conn:
        assert len(apply_document(conn, Document("d.yaml", example[1].encode(), {}), finance_harness.now)) == 3
        assert (
            apply_document(
                conn, Document("d.yaml", export_document(conn).encode(), {}), finance_harness.now, prune=True
            )
            == []
        )
        assert len(apply_document(conn, Document("d.yaml", b"deadlines: []", {}), finance_harness.now, prune=True)) == 3


def test_a_running_run_has_an_expected_end_without_any_deadline(api, finance_harness):
    finance_harness.plan_run("finance", parse_time("06:00"), extract=30)
    finance_harness.advance_to("06:35")
    [end] = api.get("/api/v1/expected-ends").json()["items"]
    assert end["earliest_at"] < end["expected_at"] < end["latest_at"]
    assert end["expected_at"].startswith("2026-02-11T07:10")
    assert api.get("/api/v1/expected-ends", params=RUN_PARAMS).json()["items"] == [end]


def send_run(harness, tries, run_state="success"):
    key_fields, start = (
        {"observed_at": parse_time("09:00"), "dag_id": "finance", "run_id": RUN_PARAMS["run_id"]},
        parse_time("06:00"),
    )
    harness.now = parse_time("09:00")
    harness.send_facts(
        *(
            f.Try(**key_fields, task_id=task_id, try_number=try_number, state=state, pool="default", **times)
            for task_id, try_number, state, start_minute, end_minute in tries
            for times in [{"started_at": start + start_minute * MINUTE, "ended_at": start + end_minute * MINUTE}]
        ),
        f.Run(**key_fields, state=run_state, run_after=start, started_at=start, ended_at=start + tries[-1][4] * MINUTE),
    )


def test_the_summary_attributes_the_excess_duration(api, finance_harness):
    send_run(
        finance_harness,
        [("aside", 1, "success", 0, 70), ("extract", 1, "success", 0, 20), ("load", 1, "success", 24.2, 82.6)],
    )
    path = api.get("/api/v1/critical-path", params=RUN_PARAMS).json()
    assert path["summary"] == "22 min longer than usual: 18 in load, 4.2 queued in pool default."
    assert [task["task_id"] for task in path["tasks"]] == ["extract", "load"]
    assert path["usual_seconds"] == pytest.approx({"queue": 0, "work": 3636, "retries": 0, "sensors": 0})


@pytest.mark.both_databases
def test_retry_and_sensor_time_are_separate_from_work_and_the_flaky_task_is_listed(api, finance_harness):
    finance_harness.send_facts(
        f.Task(observed_at=parse_time("04:00"), dag_id="finance", task_id="extract", operator="S3KeySensor")
    )
    send_run(
        finance_harness,
        [("extract", 1, "success", 0, 20), ("load", 1, "failed", 21, 30), ("load", 2, "success", 40, 80)],
    )
    path = api.get("/api/v1/critical-path", params=RUN_PARAMS).json()
    assert path["seconds"] == {"queue": 60, "work": 2400, "retries": 1140, "sensors": 1200}
    assert api.get("/api/v1/bottlenecks?source=prod&dag_id=finance").json() == {
        "runs": 9,
        "critical": [{"task_id": "load", "runs": 9}, {"task_id": "extract", "runs": 9}],
        "flaky": [{"task_id": "load", "runs": 1}],
    }


def test_a_large_dag_is_compared_with_fewer_runs_also_after_one_that_failed_early(api, finance_harness, monkeypatch):
    monkeypatch.setattr(run_analysis, "MAX_BASELINE_TRIES", 14)
    send_run(finance_harness, [("extract", 1, "failed", 0, 20)], "failed")
    assert api.get("/api/v1/bottlenecks?source=prod&dag_id=finance").json()["runs"] == 7


def test_a_task_that_never_ran_is_not_on_the_critical_path(api, finance_harness):
    send_run(finance_harness, [("extract", 1, "failed", 0, 20), ("load", 0, "upstream_failed", 21, 21)])
    assert [task["task_id"] for task in api.get("/api/v1/critical-path", params=RUN_PARAMS).json()["tasks"]] == [
        "extract"
    ]


def test_an_edit_of_an_outdated_version_is_a_conflict(api):
    version = api.post("/api/v1/deadlines", json=DEADLINE_BODY).json()["version"]
    saved = api.put("/api/v1/deadlines", json=DEADLINE_BODY | {"at": "09:00", "version": version}).json()
    assert api.put("/api/v1/deadlines", json=DEADLINE_BODY | {"at": "10:00", "version": version}).status_code == 409
    [item] = api.get("/api/v1/deadlines").json()["items"]
    assert (item["at"], item["version"]) == ("09:00", saved["version"])
    api.delete("/api/v1/deadlines?name=Finance")
    assert api.put("/api/v1/deadlines", json=DEADLINE_BODY | {"version": saved["version"]}).status_code == 409
