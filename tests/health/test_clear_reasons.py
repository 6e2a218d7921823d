from datetime import timedelta

import pytest

from dagwatch.alerts.incident_detail import load_incident_detail
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.domain import facts as f


def list_resolutions(harness):
    return [incident.resolution for incident in harness.list_incidents("resolved")]


def succeed_in_next_run(harness, start):
    harness.send_heartbeat(*harness.make_run(harness.get_time_ago(minutes=15)))


def succeed_in_rerun(harness, start):
    run, _ = harness.make_run(start, seconds=(harness.now - start).total_seconds())
    harness.send_heartbeat(run, harness.make_try(start, try_number=2, state="success", ended_at=harness.now))


def mark_as_successful(harness, start):
    harness.send_heartbeat(*harness.make_run(start))


def skip_task_in_next_run(harness, start):
    harness.send_heartbeat(harness.make_run(harness.get_time_ago(minutes=15))[0])


def remove_dag(harness, start):
    harness.send_heartbeat(harness.make_dag(is_active=False))


def disable_rules(harness, start):
    harness.save_settings({"dag_failure": {"enabled": False}, "task_failure": {"enabled": False}})


@pytest.mark.parametrize(
    ("end_failure", "expected_resolution"),
    [
        (succeed_in_next_run, "Recovered."),
        (succeed_in_rerun, "Recovered."),
        (mark_as_successful, "The failed task was marked as successful."),
        (skip_task_in_next_run, "A later run succeeded without running this task."),
        (remove_dag, "Airflow no longer has this DAG: its file is gone, cannot be imported, or is filtered out."),
        (disable_rules, "The alert rule was turned off."),
    ],
)
def test_a_failure_has_recovered_only_after_a_real_success(harness, end_failure, expected_resolution):
    start = harness.get_time_ago(minutes=15)
    harness.send_heartbeat(harness.make_dag(), *harness.make_run(start, state="failed"))
    harness.now += timedelta(hours=1)
    end_failure(harness, start)
    assert list_resolutions(harness) == [expected_resolution]


def test_rerunning_only_the_latest_of_three_failed_runs_is_not_a_recovery(harness):
    starts = [harness.get_time_ago(minutes=minutes) for minutes in (45, 30, 15)]
    harness.send_heartbeat(
        harness.make_dag(), *(fact for start in starts for fact in harness.make_run(start, state="failed"))
    )
    harness.now += timedelta(hours=1)
    succeed_in_rerun(harness, starts[-1])
    assert list_resolutions(harness) == ["The latest run has succeeded, but not the 2 failed runs before it."]


@pytest.mark.parametrize(
    ("is_paused", "expected_resolution"), [(True, "The DAG was paused."), (False, "A run has started.")]
)
def test_a_missed_run_says_why_it_ended(harness, is_paused, expected_resolution):
    harness.send_heartbeat(harness.make_dag(schedule="0 * * * *", timezone="UTC"), *harness.make_past_runs())
    for _ in range(30):
        harness.send_heartbeat(minutes=1)
    assert harness.list_alert_kinds() == ["missed_run"]
    runs = [] if is_paused else harness.make_run(harness.now, state="running")
    harness.send_heartbeat(harness.make_dag(is_paused=is_paused), *runs, seconds=1)
    assert list_resolutions(harness) == [expected_resolution]


@pytest.mark.parametrize(
    ("is_back", "expected_resolution"), [(True, "Recovered."), (False, "The alert rule was turned off.")]
)
def test_an_outage_has_recovered_only_if_the_scheduler_is_back(harness, is_back, expected_resolution):
    harness.send_heartbeat(scheduler_seen_at=harness.get_time_ago(hours=1))
    assert harness.list_alert_kinds() == ["scheduler_down"]
    if is_back:
        harness.send_heartbeat(seconds=30)
    else:
        harness.save_settings({"scheduler_down": {"enabled": False}})
    assert list_resolutions(harness) == [expected_resolution]


@pytest.mark.both_databases
def test_the_timeline_keeps_every_failed_run_of_a_batch_once_with_its_error(harness):
    def make_failed_run(minutes_ago):
        start = harness.get_time_ago(minutes=minutes_ago)
        key = {"dag_id": "etl", "run_id": start.isoformat(), "task_id": "load", "try_number": 1}
        detail = f.TryDetail(observed_at=harness.now, error=f"OSError: disk {minutes_ago} is full", **key)
        return [*harness.make_run(start, seconds=60, state="failed"), detail]

    for batch in ([40, 30, 10], [20], [40, 30, 20, 10]):
        harness.send_heartbeat(harness.make_dag(), *(fact for age in batch for fact in make_failed_run(age)))
    with harness.db.read() as conn:
        detail = load_incident_detail(conn, UNRESTRICTED, harness.list_incidents()[0].id, harness.now)
    task_entries = [entry for entry in detail.timeline if entry.alert_id == detail.alerts[0].id]
    assert [entry.text.split("disk ")[1] for entry in task_entries] == [f"{age} is full" for age in (40, 30, 10, 20)]
    assert [alert.repeats for alert in detail.alerts] == [3, 3]
