import random
from datetime import timedelta

import pytest

from dagwatch.alerts.store import load_alerts
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.health import evaluation
from dagwatch.health.backtests import preview_settings, replay_stored_history
from dagwatch.health.history import load_history
from dagwatch.health.replay import replay_failures
from dagwatch.health.rules import ScopeSettings
from tests.health.conftest import START_TIME

HOUR = timedelta(hours=1)
METRICS_BY_KIND = {"dag_failed": "dag_failure", "task_failed": "task_failure", "missed_run": "freshness"}
COMPARED_METRICS = ("dag_failure", "task_failure", "freshness", "job_duration", "execution_time")


def generate_runs(rng, max_active_runs):
    """Yield (start, duration_s, state, task_state) of hourly runs, of which some are skipped, slow or failed."""
    previous_end = START_TIME
    for hour in range(1, 46):
        start, duration_s = START_TIME + hour * HOUR, rng.randrange(600, 630)
        if (hour > 12 and rng.random() < 0.1) or (max_active_runs == 1 and start < previous_end):
            continue
        if hour > 12 and rng.random() < 0.2:
            duration_s = rng.choice([700, 1500, 3300, 4300, 5000])
        state, task_state = rng.choices(
            [("success", "success"), ("failed", "failed"), ("success", "failed"), ("success", "skipped")], [12, 3, 1, 1]
        )[0]
        if hour < 12:
            state = task_state = "success"
        elif hour in (12, 30):
            duration_s, state, task_state = 2000, "success", "success"
        previous_end = start + timedelta(seconds=duration_s)
        yield start, duration_s, state, task_state


def ingest_in_real_time(harness, runs):
    """Report each start and end when it happens, each after a heartbeat that reveals what was overdue until then."""
    events = []
    for start, duration_s, state, task_state in runs:
        events.append((start, start, duration_s, "running", "running"))
        events.append((start + timedelta(seconds=duration_s), start, duration_s, state, task_state))
    for time, start, duration_s, state, task_state in sorted(events):
        harness.now = time - timedelta(seconds=1)
        harness.send_heartbeat()
        harness.now = time
        run, _ = harness.make_run(start, duration_s, state)
        harness.send_heartbeat(run, harness.make_try(start, state=task_state, ended_at=run.ended_at))


def list_live_alerts(conn, runs):
    """Return (metric, start of the run). A missed run is identified by the next run that did start."""
    alerts = set()
    for alert in load_alerts(conn):
        metric = METRICS_BY_KIND.get(alert.kind, alert.kind)
        if metric == "freshness":
            alerts.update([(metric, start.isoformat()) for start, *_ in runs if start >= alert.since][:1])
        elif metric in COMPARED_METRICS:
            alerts.add((metric, alert.first_run_id))
    return sorted(alerts)


def list_replayed_alerts(conn):
    alerts = [
        (metric, started_at.isoformat())
        for _, started_at, metric, result in replay_stored_history(conn, "prod", "etl", START_TIME, None)
        if result.is_new_alert
    ]
    history = load_history(conn, UNRESTRICTED, "prod", "etl")
    results = history.load_run_results("load", 1000), history.load_run_results("", 1000)
    for metric in ("dag_failure", "task_failure"):
        alerts += [(metric, alert.run_id) for alert in replay_failures(history.dag, history.rules, metric, *results)]
    return sorted(alerts)


@pytest.mark.parametrize("seed", range(5, 11))
def test_backtest_and_preview_raise_the_same_alerts_as_live_evaluation(harness, seed):
    schedule, max_active_runs = ["@hourly", None][seed % 3 // 2], [16, 1][seed % 2]
    runs = list(generate_runs(random.Random(seed), max_active_runs))
    settings = {"job_duration": {"enabled": True}, "source_down": {"enabled": False}}
    harness.save_settings(settings)
    harness.now += HOUR / 2
    harness.send_heartbeat(harness.make_dag(schedule=schedule, max_active_runs=max_active_runs))
    ingest_in_real_time(harness, runs)

    with harness.db.read() as conn:
        live_alerts = list_live_alerts(conn, runs)
        assert list_replayed_alerts(conn) == live_alerts
        preview = preview_settings(conn, ScopeSettings(metrics=settings), harness.now)
        overrun_count = sum(alert.kind == "overrun" for alert in load_alerts(conn))
    live_metrics = [metric for metric, _ in live_alerts]
    assert [metric for metric in COMPARED_METRICS if metric not in live_metrics] == []
    assert {item.metric: item.alerts_now for item in preview.items if item.alerts_now} == {
        metric: live_metrics.count(metric) for metric in COMPARED_METRICS
    } | {"overrun": overrun_count}


def test_rules_decide_the_same_after_the_connection_is_closed(harness, monkeypatch):
    calls, apply_rules = [], evaluation.apply_rules

    def record_call(inputs):
        calls.append((inputs, apply_rules(inputs)))
        return calls[-1][1]

    monkeypatch.setattr(evaluation, "apply_rules", record_call)
    harness.send_heartbeat(
        *harness.make_past_runs(120, last_start=harness.get_time_ago(hours=3)),
        *harness.make_run(harness.get_time_ago(hours=2), 6000),
        *harness.make_run(harness.get_time_ago(hours=1), 60, "failed"),
        *harness.make_run(harness.now, state="running"),
    )
    harness.send_heartbeat(hours=2)
    assert set(harness.list_alert_kinds()) == {"dag_failed", "task_failed", "execution_time", "freshness", "overrun"}
    assert [apply_rules(inputs) for inputs, _ in calls] == [decision for _, decision in calls]
