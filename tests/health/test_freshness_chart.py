"""The freshness chart shows the gap that is still open, and knows of pauses and earlier schedules."""

from datetime import timedelta

import pytest

from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.db.tables.health import past_schedules
from dagwatch.health.charts import build_charts
from dagwatch.health.history import load_history


def make_dag(harness, **fields):
    return harness.make_dag(**{"schedule": "0 * * * *", "timezone": "UTC"} | fields)


def load_freshness(harness):
    with harness.db.read() as conn:
        return build_charts(load_history(conn, UNRESTRICTED, "prod", "etl"), "", 100, None, harness.now).items[0]


@pytest.mark.parametrize("schedule", ["0 * * * *", None])
@pytest.mark.parametrize("is_enabled", [True, False])
def test_open_gap_is_a_breach_until_a_run_starts(harness, schedule, is_enabled):
    harness.save_settings({"freshness": {"enabled": is_enabled}})
    harness.send_heartbeat(make_dag(harness, schedule=schedule), *harness.make_past_runs())
    assert load_freshness(harness).open_gap is None
    harness.send_heartbeat(hours=5)
    gap = load_freshness(harness).open_gap
    assert (gap.value, gap.high, gap.is_breach) == (6 * 3_600_000, (75 if schedule else 90) * 60_000, True)
    harness.send_heartbeat(*harness.make_run(harness.now, state="running"))
    series = load_freshness(harness)
    assert (series.open_gap, series.points[-1].is_breach) == (None, True)


def test_gap_without_data_is_unknown(harness):
    harness.send_heartbeat(make_dag(harness), *harness.make_past_runs())
    harness.advance_clock(hours=5)
    gap = load_freshness(harness).open_gap
    assert (gap.value, gap.is_breach, gap.is_unknown) == (6 * 3_600_000, False, True)


def pause_dag(harness, hours, **fields):
    harness.send_heartbeat(seconds=1)
    harness.send_heartbeat(make_dag(harness, is_paused=True, **fields))
    harness.send_heartbeat(hours=hours)
    gap = load_freshness(harness).open_gap
    assert not gap.is_breach
    assert gap.reason.endswith("The DAG is paused")
    # Airflow starts a run before a sync observes that the DAG is unpaused.
    harness.send_heartbeat(seconds=20)
    run = harness.make_run(harness.get_time_ago(seconds=15), 5)
    harness.send_heartbeat(make_dag(harness, **fields), *run)


@pytest.mark.parametrize("schedule", ["0 * * * *", None])
def test_no_pause_is_a_breach(harness, schedule):
    harness.send_heartbeat(make_dag(harness, schedule=schedule), *harness.make_past_runs())
    pause_dag(harness, 6, schedule=schedule)
    pause_dag(harness, 9, schedule=schedule)
    points = load_freshness(harness).points
    assert not any(point.is_breach for point in points)
    assert [point.reason.partition("; ")[2] for point in points[-2:]] == ["the DAG was paused"] * 2


def test_pause_that_the_release_observed_is_no_breach(harness):
    harness.send_heartbeat(make_dag(harness), *harness.make_past_runs(last_start=harness.get_time_ago(hours=9)))
    harness.send_heartbeat(*harness.make_past_runs(3))
    pause_dag(harness, 6)
    with harness.db.write() as conn:
        conn.execute(past_schedules.delete().where(past_schedules.c.ended_at < harness.now))
        conn.execute(past_schedules.update().values(schedule_key=""))
    assert [point.value for point in load_freshness(harness).points if point.is_breach] == [6 * 3_600_000]


def test_run_that_was_missed_before_a_pause_stays_a_breach(harness):
    harness.send_heartbeat(make_dag(harness), *harness.make_past_runs())
    harness.send_heartbeat(hours=2)
    pause_dag(harness, 6)
    assert load_freshness(harness).points[-1].is_breach


def test_runs_are_judged_by_the_schedule_of_their_time(harness):
    daily_runs = harness.make_past_runs(5, timedelta(days=1), harness.now)
    harness.send_heartbeat(make_dag(harness, schedule="0 12 * * *"), *daily_runs, minutes=30)
    harness.send_heartbeat(make_dag(harness), minutes=1)
    harness.send_heartbeat(hours=3)
    harness.send_heartbeat(*harness.make_run(harness.now, state="running"))
    assert [point.is_breach for point in load_freshness(harness).points] == [False] * 4 + [True]
