"""A preview counts the alerts that live evaluation raised, and accounts for every rule."""

from datetime import timedelta

import pytest

from dagwatch.health.backtests import preview_settings
from dagwatch.health.rules import METRICS, ScopeSettings


def run_preview(harness, metrics=None, **scope):
    with harness.db.read() as conn:
        return preview_settings(conn, ScopeSettings(metrics=metrics or {}, **scope), harness.now)


def count_alerts(harness, metric, metrics=None):
    [item] = [item for item in run_preview(harness, metrics).items if item.metric == metric]
    return item.alerts_now, item.alerts_after


def test_every_rule_is_replayed_or_named_with_a_reason(harness):
    preview = run_preview(harness)
    assert sorted(item.metric for item in [*preview.items, *preview.skipped]) == sorted(METRICS)
    assert [item.metric for item in preview.skipped] == [name for name in METRICS if METRICS[name].level == "source"]
    assert run_preview(harness, tag="finance").skipped == []


@pytest.mark.parametrize("state", ["success", "failed"])
@pytest.mark.parametrize(("duration_s", "expected_count"), [(610, 0), (900, 1), (3000, 2)])
def test_overrun_count_equals_the_live_alerts(harness, state, duration_s, expected_count):
    harness.send_heartbeat(*harness.make_past_runs())
    start = harness.now
    harness.send_heartbeat(*harness.make_run(start, state="running"), seconds=duration_s)
    assert harness.list_alert_kinds().count("overrun") == expected_count
    harness.send_heartbeat(*harness.make_run(start, duration_s, state), seconds=1)
    assert count_alerts(harness, "overrun", {"overrun": {"enabled": False}}) == (expected_count, 0)
    limits = {"execution_time": {"max_s": 5000}, "job_duration": {"max_s": 5000}}
    assert count_alerts(harness, "overrun", limits) == (expected_count, 0)


def test_stuck_tasks_and_runs_are_counted(harness):
    stuck_run = harness.make_run(harness.get_time_ago(hours=3))
    stuck_run[0].queued_at = stuck_run[0].run_after = harness.get_time_ago(hours=4)
    # The second run waits for the first, as it does at max_active_runs.
    blocked_run = harness.make_run(harness.get_time_ago(minutes=169))
    blocked_run[0].queued_at = blocked_run[0].run_after = harness.get_time_ago(hours=3, minutes=30)
    harness.send_heartbeat(*stuck_run, *blocked_run, *harness.make_run(harness.get_time_ago(hours=1), queued_s=900))
    assert count_alerts(harness, "stuck_queued", {"queue_time": {"min_change_s": 1000}}) == (2, 1)


def test_gap_that_is_still_open_is_counted(harness):
    harness.send_heartbeat(*harness.make_past_runs())
    harness.send_heartbeat(hours=5)
    assert count_alerts(harness, "freshness", {"freshness": {"max_s": 7 * 3600}}) == (1, 0)


def test_trend_counts_once(harness):
    first_start = harness.get_time_ago(days=50)
    runs = [harness.make_run(first_start + timedelta(days=day), 600 * 1.015**day) for day in range(50)]
    harness.send_heartbeat(*(fact for run in runs for fact in run))
    assert harness.list_alert_kinds() == ["creep"]
    assert count_alerts(harness, "creep", {"execution_time": {"enabled": False}}) == (1, 0)
