from datetime import timedelta

import pytest
from msgspec.structs import replace

from dagwatch import worker
from dagwatch.alerts.incident_actions import resolve_incident
from dagwatch.alerts.notifications.channels import ChannelConfig, save_channel
from dagwatch.alerts.notifications.delivery import list_deliveries
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.domain import facts as f
from dagwatch.health.worker_heartbeat import record_heartbeat

DAY = timedelta(days=1)


def ingest_hourly_dag(harness, **fields):
    """Ingest an hourly DAG whose run for this hour has just started."""
    task = f.Task(observed_at=harness.now, dag_id="etl", task_id="load")
    harness.send_heartbeat(
        harness.make_dag(schedule="@hourly", fileloc="/dags/etl.py", **fields),
        task,
        *harness.make_past_runs(last_start=harness.now),
    )


@pytest.mark.both_databases
def test_weekday_schedule_does_not_alert_on_sunday_and_alerts_once_on_monday(harness):
    harness.send_heartbeat(
        harness.make_dag(schedule="0 6 * * 1-5", timezone="UTC"), *harness.make_run(harness.get_time_ago(hours=6))
    )
    harness.send_heartbeat(days=2)
    assert harness.list_alert_kinds() == []
    harness.send_heartbeat(hours=18, minutes=10)
    assert harness.list_alert_kinds() == []
    harness.send_heartbeat(minutes=20)
    assert [alert.summary for alert in harness.list_alerts()] == [
        "No run has started; one was due at 06:00 UTC on Mon 9 Feb"
    ]
    harness.send_heartbeat(days=2)
    assert len(harness.list_incidents(None)) == 1
    harness.send_heartbeat(*harness.make_run(harness.get_time_ago(minutes=30)))
    assert harness.list_alert_kinds() == []


def test_manual_run_or_backfill_does_not_count_as_a_scheduled_run(harness):
    ingest_hourly_dag(harness)
    harness.send_heartbeat(minutes=80)
    for minutes, run_type in ((11, "manual"), (12, "backfill")):
        harness.send_heartbeat(*harness.make_run(harness.get_time_ago(minutes=minutes), run_type=run_type))
    assert harness.list_alert_kinds() == ["missed_run"]


def test_runs_skipped_while_paused_are_not_missed_after_unpausing(harness):
    ingest_hourly_dag(harness, next_run_at=harness.now + timedelta(hours=1))
    harness.advance_clock(seconds=1)
    harness.send_heartbeat(harness.make_dag(is_paused=True))
    harness.send_heartbeat(days=3)
    harness.send_heartbeat(harness.make_dag(is_paused=False))
    harness.send_heartbeat(minutes=5)
    assert harness.list_incidents(None) == []
    harness.send_heartbeat(minutes=15)
    assert harness.list_alert_kinds() == ["missed_run"]


@pytest.mark.parametrize("next_run_in", [None, 30 * DAY])
def test_next_run_at_from_airflow_overrides_the_schedule(harness, next_run_in):
    ingest_hourly_dag(harness, next_run_at=next_run_in and harness.now + next_run_in)
    harness.send_heartbeat(days=3)
    assert harness.list_alert_kinds() == []


def test_custom_timetable_is_late_by_airflows_next_run_time(harness):
    harness.send_heartbeat(
        harness.make_dag(schedule="Trading days", next_run_at=harness.now + DAY),
        *harness.make_run(harness.get_time_ago(hours=1)),
    )
    harness.send_heartbeat(days=1, minutes=16)
    assert harness.list_alert_kinds() == ["missed_run"]


def test_import_error_is_the_reason_and_the_same_incident(harness):
    ingest_hourly_dag(harness)
    harness.send_heartbeat(
        f.ImportErrors(observed_at=harness.now, files=[f.FileImportError("etl.py", "SyntaxError: bad")])
    )
    assert harness.list_alert_kinds() == ["import_error"]
    harness.send_heartbeat(minutes=80)
    assert harness.list_alerts()[1].summary.endswith("Its file has an import error: etl.py")
    assert len(harness.list_incidents()) == 1
    harness.send_heartbeat(
        f.ImportErrors(observed_at=harness.now, files=[]), *harness.make_run(harness.get_time_ago(minutes=20))
    )
    assert harness.list_alert_kinds() == []


def test_removed_file_alerts_and_clears_after_a_week(harness):
    ingest_hourly_dag(harness)
    harness.advance_clock(seconds=1)
    harness.send_heartbeat(f.Snapshot(observed_at=harness.now, of="dags", ids=[]))
    harness.send_heartbeat(minutes=80)
    assert [alert.details["reason"] for alert in harness.list_alerts()] == ["file_gone"]
    harness.send_heartbeat(days=8)
    assert harness.list_alert_kinds() == []


def test_too_many_active_runs_is_the_reason(harness):
    harness.send_heartbeat(
        harness.make_dag(schedule="@hourly", max_active_runs=1, next_run_at=None),
        *harness.make_run(harness.now, state="running"),
    )
    harness.send_heartbeat(minutes=80)
    assert harness.list_alerts()[0].summary.endswith("Too many active runs: 1 of 1")


def test_dag_whose_runs_always_exceed_the_schedule_interval_is_not_late(harness):
    dag = harness.make_dag(schedule="* * * * *", max_active_runs=1)
    harness.send_heartbeat(
        dag, *harness.make_past_runs(interval=timedelta(minutes=11)), *harness.make_run(harness.now, state="running")
    )
    harness.send_heartbeat(minutes=10)
    assert harness.list_alert_kinds() == []


def test_asset_driven_dag_is_late_by_its_learned_cadence(harness):
    runs = harness.make_past_runs(30, DAY, last_start=harness.get_time_ago(hours=1), run_type="asset_triggered")
    harness.send_heartbeat(harness.make_dag(schedule="Asset", trigger_assets=["s3://raw/orders"]), *runs)
    harness.send_heartbeat(hours=24)
    assert harness.list_alert_kinds() == []
    harness.send_heartbeat(hours=3)
    [alert] = harness.list_alerts()
    assert alert.kind == "freshness"
    assert alert.summary.endswith("runs usually come 24 h apart. Waiting for s3://raw/orders")


def test_dags_that_stopped_long_before_the_import_do_not_alert(harness):
    runs = harness.make_past_runs(30, DAY, last_start=harness.get_time_ago(days=90), run_type="manual")
    harness.send_heartbeat(harness.make_dag(), *runs, harness.make_dag("gone", schedule="@daily", is_active=False))
    harness.send_heartbeat(*harness.make_run(harness.get_time_ago(days=2), dag_id="gone"), hours=1)
    harness.send_heartbeat(harness.make_dag("gone_today", schedule="@hourly", is_active=False))
    harness.send_heartbeat(hours=3)
    assert harness.list_alert_kinds() == []


def test_new_dag_gets_a_grace_period(harness):
    harness.send_heartbeat(harness.make_dag(schedule="@daily", next_run_at=harness.get_time_ago(days=400)))
    assert harness.list_alert_kinds() == []
    harness.send_heartbeat(minutes=16)
    assert harness.list_alert_kinds() == ["missed_run"]


def test_fixed_limit_replaces_the_schedule(harness):
    ingest_hourly_dag(harness)
    harness.save_settings({"freshness": {"max_s": 4 * 3600}}, source="prod", dag_id="etl")
    harness.send_heartbeat(hours=3)
    assert harness.list_alert_kinds() == []
    harness.send_heartbeat(hours=2)
    assert harness.list_alert_kinds() == ["freshness"]


def test_schedule_in_an_unreported_time_zone_is_not_read_as_utc(harness, api):
    last_start = harness.now.replace(hour=5)
    harness.send_heartbeat(
        harness.make_dag(schedule="0 6 * * *", next_run_at=last_start + DAY),
        *harness.make_past_runs(20, DAY, last_start=last_start),
    )
    harness.send_heartbeat(hours=17)
    assert harness.list_alert_kinds() == []
    freshness = api.get("/api/v1/metrics?source=prod&dag_id=etl").json()["items"][0]
    assert not any(point["is_breach"] for point in freshness["points"])
    harness.send_heartbeat(minutes=20)
    assert harness.list_alert_kinds() == ["missed_run"]


def test_upgrade_that_changes_the_meaning_of_logical_dates_misses_no_run(harness):
    harness.send_heartbeat(harness.make_dag(schedule="0 12 * * *"))
    for day in range(6):
        run, attempt = harness.make_run(harness.now)
        logical_date = harness.now - DAY if day < 3 else harness.now
        harness.send_heartbeat(replace(run, logical_date=logical_date), attempt, minutes=20)
        harness.send_heartbeat(hours=23, minutes=40)
    assert harness.list_incidents(None) == []


@pytest.mark.parametrize("schedule", ["@hourly", None])
@pytest.mark.parametrize("is_resolved_manually", [False, True])
def test_paused_dag_of_an_event_only_source_notifies_once(harness, schedule, is_resolved_manually):
    def advance_hours(count):
        for _ in range(count):
            harness.advance_clock(hours=1)
            harness.ingest_facts(method="openlineage")
            harness.advance_clock(minutes=1)
            worker.drain_jobs(harness.db, harness.now + timedelta(minutes=1), ["notify"])

    with harness.db.write() as conn:
        save_channel(
            conn,
            ChannelConfig(name="team", type="webhook", url="http://127.0.0.1:1/never-called", secret="s3cret"),
            harness.now,
        )
    dag = f.Dag(observed_at=harness.now, is_hint=True, dag_id="etl", schedule=schedule)
    harness.ingest_facts(dag, *harness.make_past_runs(60, last_start=harness.now), method="openlineage")
    advance_hours(3)
    [incident] = harness.list_incidents()
    if is_resolved_manually:
        with harness.db.write() as conn:
            resolve_incident(conn, UNRESTRICTED, incident.id, "kim", harness.now)
    advance_hours(30)
    # Dagwatch restarts and is then down for 30 days.
    record_heartbeat(harness.db, [""], harness.now)
    harness.advance_clock(days=30)
    harness.save_settings({"freshness": {"enabled": True}})
    advance_hours(3)
    with harness.db.read() as conn:
        events = [delivery.event for delivery in list_deliveries(conn, UNRESTRICTED).items[::-1]]
    # An unacknowledged incident is repeated after a day, and once more after the downtime.
    assert events == (["opened", "resolved"] if is_resolved_manually else ["opened", "reminder", "reminder"])
