from datetime import timedelta

import pytest
from msgspec.structs import replace

from dagwatch.domain import facts as f
from tests.health.conftest import HealthHarness


@pytest.fixture(autouse=True)
def baseline_history(harness):
    harness.save_settings({"freshness": {"enabled": False}})
    harness.send_heartbeat(harness.make_dag(), *harness.make_past_runs())


def finish_run(harness, seconds, **fields):
    harness.now += timedelta(hours=2)
    harness.send_heartbeat(*harness.make_run(harness.get_time_ago(seconds=seconds), seconds, **fields))
    return harness.list_alert_kinds()


def test_slow_task_alerts_with_its_thresholds_and_recovers(harness):
    assert finish_run(harness, 2460) == ["execution_time"]
    [alert] = harness.list_alerts()
    assert alert.summary == "Took 41 min; runs usually take 10 min (last 20)"
    assert alert.details["low"] < 600 < alert.details["high"] < 800
    assert finish_run(harness, 605) == []


def test_permanent_step_change_alerts_once_and_is_then_learned(harness):
    assert [finish_run(harness, 1500) for _ in range(7)] == [["execution_time"]] * 4 + [[]] * 3
    assert len(harness.list_incidents(None)) == 1


def test_queue_time_is_evaluated_separately_from_execution_time(harness):
    assert finish_run(harness, 600, queued_s=300) == []
    assert finish_run(harness, 600, queued_s=1800) == ["queue_time"]


def test_backfills_and_failures_are_neither_evaluated_nor_learned(harness):
    for _ in range(6):
        assert finish_run(harness, 3000, run_type="backfill") == []
        assert finish_run(harness, 3000, state="failed") == ["dag_failed", "task_failed"]
        finish_run(harness, 600)
    assert finish_run(harness, 3000) == ["execution_time"]


def test_slow_run_in_imported_history_does_not_alert(harness):
    harness.send_heartbeat(
        *harness.make_past_runs(last_start=harness.get_time_ago(hours=9), dag_id="old"),
        *harness.make_run(harness.get_time_ago(hours=8), 3000, dag_id="old"),
    )
    assert harness.list_alert_kinds() == []


@pytest.mark.both_databases
def test_overrun_is_raised_at_the_threshold_and_becomes_an_execution_time_alert(harness):
    start = harness.now
    harness.send_heartbeat(*harness.make_run(start, state="running"))
    harness.send_heartbeat(minutes=11)
    assert harness.list_alert_kinds() == []
    harness.send_heartbeat(minutes=3)
    assert [alert.summary for alert in harness.list_alerts()] == [
        "Still running after 14 min; runs usually take 10 min (last 20)"
    ]
    harness.send_heartbeat(minutes=20)
    assert [alert.task_id for alert in harness.list_alerts()].count(None) == 1
    harness.send_heartbeat(*harness.make_run(start, 34 * 60), seconds=1)
    assert harness.list_alert_kinds() == ["execution_time"]
    assert len(harness.list_incidents(None)) == 1


def test_task_left_running_in_an_ended_run_is_not_an_overrun(harness):
    run, _ = harness.make_run(harness.now, 60, "failed")
    harness.send_heartbeat(run, harness.make_try(harness.now, state="running"), minutes=1)
    harness.send_heartbeat(hours=5)
    assert harness.list_alert_kinds() == ["dag_failed"]


def test_run_with_a_pending_retry_is_not_an_overrun(harness):
    start = harness.now
    harness.send_heartbeat(*harness.make_run(start, state="running"), harness.make_try(start, state="up_for_retry"))
    harness.send_heartbeat(hours=1)
    harness.send_heartbeat(harness.make_try(start, try_number=2, state="running", started_at=harness.now))
    harness.send_heartbeat(minutes=9)
    assert harness.list_alert_kinds() == []


def test_task_or_run_stuck_in_the_queue(harness):
    run, _ = harness.make_run(harness.now, state="running")
    harness.send_heartbeat(run, harness.make_try(harness.now, state="queued", queued_at=harness.now, started_at=None))
    harness.send_heartbeat(*harness.make_run(harness.now, state="queued", dag_id="other"))
    harness.send_heartbeat(minutes=9)
    assert harness.list_alert_kinds() == []
    harness.send_heartbeat(minutes=2)
    assert [(alert.kind, alert.dag_id, alert.task_id) for alert in harness.list_alerts()] == [
        ("stuck_queued", "etl", "load"),
        ("stuck_queued", "other", None),
    ]


def test_run_queued_behind_max_active_runs_is_not_stuck(harness):
    harness.send_heartbeat(
        harness.make_dag("one", max_active_runs=1), *harness.make_run(harness.now, state="running", dag_id="one")
    )
    harness.send_heartbeat(*harness.make_run(harness.get_time_ago(seconds=1), state="queued", dag_id="one"))
    harness.send_heartbeat(hours=1)
    assert harness.list_alert_kinds() == []


def test_duration_trend_is_detected_within_a_month(harness):
    for day in range(30):
        harness.now += timedelta(days=1)
        harness.send_heartbeat(
            *harness.make_run(harness.get_time_ago(hours=1), 600 * 1.01**day + day * 7 % 20, dag_id="growing")
        )
    [alert] = harness.list_alerts()
    assert (alert.kind, alert.task_id) == ("creep", "load")
    assert alert.summary.startswith("Slower by 1.0% a day")


def test_overrun_is_detected_from_events_without_a_heartbeat(create_database):

    harness = HealthHarness(create_database())
    harness.ingest_facts(
        *harness.make_past_runs(), *harness.make_run(harness.now, state="running"), method="openlineage"
    )
    harness.advance_clock(minutes=15)
    assert harness.list_alert_kinds() == []
    harness.ingest_facts(f.Dag(observed_at=harness.now, dag_id="other"), method="openlineage")
    harness.advance_clock(minutes=1)
    assert harness.list_alert_kinds() == ["overrun"]


@pytest.mark.parametrize(
    ("state", "field", "kind"), [("queued", "run_after", "stuck_queued"), ("running", "logical_date", "overrun")]
)
def test_run_triggered_for_tomorrow_is_not_late_before_then(harness, state, field, kind):
    run = harness.make_run(harness.now, state=state, run_type="manual")[0]
    harness.send_heartbeat(replace(run, **{field: harness.now + timedelta(days=1)}))
    harness.send_heartbeat(days=1, minutes=5)
    assert harness.list_incidents(None) == []
    harness.send_heartbeat(hours=1)
    assert harness.list_alert_kinds() == [kind]


@pytest.mark.parametrize(("state", "kind"), [("queued", "stuck_queued"), ("running", "overrun")])
def test_time_limit_of_a_run_restarts_after_a_pause(harness, state, kind):
    harness.send_heartbeat(seconds=1)
    harness.send_heartbeat(harness.make_dag(is_paused=True), harness.make_run(harness.now, state=state)[0])
    harness.send_heartbeat(days=2)
    harness.send_heartbeat(harness.make_dag(is_paused=False))
    harness.send_heartbeat(minutes=5)
    assert harness.list_incidents(None) == []
    harness.send_heartbeat(hours=1)
    assert harness.list_alert_kinds() == [kind]
