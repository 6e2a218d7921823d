from datetime import timedelta

import pytest
import sqlalchemy as sa

from dagwatch import worker
from dagwatch.alerts.incident_detail import load_incident_detail
from dagwatch.alerts.notifications.channels import ChannelConfig, save_channel
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.db.tables.alerts import alerts, deliveries
from dagwatch.health.backtests import preview_settings
from dagwatch.health.rules import ScopeSettings

TASK_SCOPE = {"source": "prod", "dag_id": "etl", "task_id": "load"}
BACKFILLS = {"dag_failure": {"backfills": True}, "task_failure": {"backfills": True}}


@pytest.fixture
def harness(harness, monkeypatch):
    """Messages are enqueued, but not delivered."""
    drain_jobs, kinds = worker.drain_jobs, [*worker.get_ingestion_job_kinds(), "group_alerts", "notify"]
    monkeypatch.setattr(worker, "drain_jobs", lambda db, now: drain_jobs(db, now, kinds))
    with harness.db.write() as conn:
        save_channel(
            conn, ChannelConfig(name="team", type="webhook", url="http://127.0.0.1:1/", secret="s"), harness.now
        )
    harness.send_heartbeat(harness.make_dag())
    harness.save_settings({"freshness": {"enabled": False}, "source_down": {"enabled": False}}, source="prod")
    harness.send_heartbeat(hours=1)
    return harness


def run_dag(harness, state="failed", **fields):
    """Return the start of the run, which is its run_id."""
    start = harness.now
    harness.send_heartbeat(minutes=10)
    harness.send_heartbeat(*harness.make_run(start, 590, state, **fields))
    harness.send_heartbeat(minutes=1)
    return start


def list_events(harness):
    with harness.db.read() as conn:
        return [message["event"] for message in conn.scalars(sa.select(deliveries.c.message).order_by(deliveries.c.id))]


def get_notification(harness):
    with harness.db.read() as conn:
        return load_incident_detail(conn, UNRESTRICTED, harness.list_incidents(None)[0].id, harness.now).notifications[
            0
        ]


def preview_alert_counts(harness, metrics):
    with harness.db.read() as conn:
        items = preview_settings(conn, ScopeSettings(metrics=metrics), harness.now).items
    return [(item.alerts_now, item.alerts_after) for item in items if item.metric in ("dag_failure", "task_failure")]


@pytest.mark.parametrize(("metric", "scope"), [("dag_failure", {}), ("task_failure", {}), ("task_failure", TASK_SCOPE)])
def test_only_the_third_consecutive_failure_is_sent(harness, metric, scope):
    harness.save_settings({metric: {"consecutive_failures": 3}}, **scope)
    for state in ("failed", "failed", "success"):
        run_dag(harness, state)
    notification = get_notification(harness)
    assert notification.status == "not_sent"
    assert "3 consecutive failures, and has counted 2" in notification.reason
    for _ in range(2):
        run_dag(harness)
    harness.send_heartbeat(days=2)
    assert ([incident.severity for incident in harness.list_incidents()], list_events(harness)) == (["note"], [])
    run_dag(harness)
    assert ([incident.severity for incident in harness.list_incidents()], list_events(harness)) == (
        ["page"],
        ["opened"],
    )
    run_dag(harness, "success")
    assert list_events(harness) == ["opened", "resolved"]


def test_the_threshold_of_a_task_does_not_apply_to_another_task(harness):
    harness.save_settings({"task_failure": {"consecutive_failures": 3}}, **TASK_SCOPE)
    run_dag(harness, task_id="extract")
    assert list_events(harness) == ["opened"]


def test_runs_that_fail_in_different_tasks_reach_the_threshold(harness):
    harness.save_settings({"dag_failure": {"consecutive_failures": 2}})
    run_dag(harness, task_id="extract")
    assert list_events(harness) == []
    run_dag(harness)
    assert list_events(harness) == ["opened"]


def test_a_run_keeps_the_threshold_of_its_task_while_the_next_run_is_in_progress(harness):
    harness.save_settings({"task_failure": {"consecutive_failures": 2}}, **TASK_SCOPE)
    run_dag(harness)
    start = harness.now
    run, _ = harness.make_run(start, state="running")
    for task_id in ("load", "report"):
        harness.send_heartbeat(minutes=1)
        harness.send_heartbeat(run, harness.make_try(start, task_id=task_id, state="success", ended_at=harness.now))
    harness.send_heartbeat(minutes=1)
    assert (harness.list_alert_kinds(), list_events(harness)) == (["dag_failed"], [])


def test_removing_a_threshold_sends_the_open_failure_and_the_preview_agrees(harness):
    threshold = {"task_failure": {"consecutive_failures": 2}}
    harness.save_settings(threshold)
    for state in ("failed", "failed", "failed", "success", "failed"):
        run_dag(harness, state)
    assert (list_events(harness), preview_alert_counts(harness, {})) == (["opened", "resolved"], [(1, 2), (1, 2)])
    harness.save_settings({})
    harness.send_heartbeat(minutes=1)
    assert list_events(harness) == ["opened", "resolved", "opened"]
    assert [alert.summary for alert in harness.list_alerts() if alert.task_id] == ["Task load failed"]


@pytest.mark.both_databases
def test_a_backfill_failure_ends_only_with_the_success_of_its_own_run(harness):
    starts = [run_dag(harness, run_type="backfill")]
    assert (harness.list_alerts(), preview_alert_counts(harness, BACKFILLS)) == ([], [(0, 1), (0, 1)])
    harness.save_settings(BACKFILLS)
    starts.append(run_dag(harness, run_type="backfill"))
    run_dag(harness, "success", run_type="backfill")
    run_dag(harness, "success")
    harness.send_heartbeat(days=3)
    for start in starts[::-1]:
        assert harness.list_alert_kinds() == ["dag_failed", "task_failed"]
        harness.send_heartbeat(minutes=1)
        seconds = (harness.now - start).total_seconds()
        harness.send_heartbeat(*harness.make_run(start, seconds, run_type="backfill", try_number=2))
    harness.send_heartbeat(minutes=1)
    assert (list_events(harness)[0], list_events(harness)[-1], harness.list_alerts()) == ("opened", "resolved", [])
    with harness.db.read() as conn:
        assert set(conn.scalars(sa.select(alerts.c.clear_reason).filter_by(subject="backfill"))) == {"Recovered."}


def test_an_ordinary_failure_is_sent_during_a_backfill_failure_and_outlasts_it(harness):
    harness.save_settings(BACKFILLS)
    start = run_dag(harness, run_type="backfill")
    run_dag(harness)
    assert len(list_events(harness)) == 2
    seconds = (harness.now - start).total_seconds()
    harness.send_heartbeat(*harness.make_run(start, seconds, run_type="backfill", try_number=2))
    assert [(alert.kind, alert.subject) for alert in harness.list_alerts()] == [("dag_failed", ""), ("task_failed", "")]


def test_an_imported_backfill_failure_raises_no_alert(harness):
    harness.save_settings(BACKFILLS)
    harness.send_heartbeat(*harness.make_run(harness.now - timedelta(hours=5), state="failed", run_type="backfill"))
    assert harness.list_alerts() == []
