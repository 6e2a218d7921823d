import random
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from dagwatch import worker
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.config.holiday_calendars import save_calendar
from dagwatch.domain.anomaly.cadence import learn_cadence
from dagwatch.domain.event_cadence import learn_idle_timeout
from dagwatch.domain.holiday_calendars import CalendarConfig
from dagwatch.health.backtests import preview_settings
from dagwatch.health.charts import build_charts
from dagwatch.health.history import load_history
from dagwatch.health.rules import ScopeSettings

BERLIN = ZoneInfo("Europe/Berlin")
# Good Friday is April 3, five days after the change to summer time. More holidays are on April 6, May 1, 14 and 25.
HOLIDAYS = CalendarConfig(name="de", country="DE").get_holidays("Europe/Berlin")
PATTERNS = {
    "daily": lambda at: (at.hour, at.minute) == (6, 0),
    "midnight": lambda at: (at.hour, at.minute) == (0, 0),
    "weekdays": lambda at: (at.hour, at.minute) == (6, 0) and at.weekday() < 5,
    "hourly": lambda at: at.minute == 30,
    "office hours": lambda at: 8 <= at.hour < 18 and at.minute == 0 and at.weekday() < 5,
    "fridays": lambda at: (at.weekday(), at.hour, at.minute) == (4, 6, 0),
    "every other day": lambda at: (at.toordinal() % 2, at.hour, at.minute) == (0, 6, 0),
}


def list_start_times(pattern, *, runs_on_holidays):
    generator, start = random.Random(pattern), datetime(2026, 1, 5, tzinfo=BERLIN)
    slots = [
        at.timestamp() for index in range(145 * 48) if PATTERNS[pattern](at := start + index * timedelta(minutes=30))
    ]
    times = {slot + generator.uniform(0, 60) for slot in set(slots) if runs_on_holidays or not HOLIDAYS.contains(slot)}
    return sorted(times)


def list_april_and_may_indexes(times):
    """Skips most of the runs of a frequent DAG that follow each other directly."""
    first_time = datetime(2026, 4, 1, tzinfo=BERLIN).timestamp()
    return [
        index
        for index in range(1, len(times))
        if times[index] > first_time and (times[index] - times[index - 1] > 4000 or index % 7 == 0)
    ]


@pytest.mark.parametrize("runs_on_holidays", [False, True])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_cadence_expects_the_next_run_of_an_ordinary_day(pattern, runs_on_holidays):
    times = list_start_times(pattern, runs_on_holidays=runs_on_holidays)
    max_delay_s = {"fridays": 24, "every other day": 8, "hourly": 2.6, "office hours": 2.6}.get(pattern, 5.1) * 3600
    for index in list_april_and_may_indexes(times):
        deadline = times[index - 1] + learn_cadence(times[:index], "medium", HOLIDAYS).limit_s
        next_time = next((time for time in times[index:] if not HOLIDAYS.contains(time)), deadline)
        assert 0 <= deadline - next_time < max_delay_s, datetime.fromtimestamp(next_time, BERLIN)


def test_a_holiday_does_not_give_irregular_runs_a_cadence():
    generator, end = random.Random(1), datetime(2026, 4, 2, 23, 59, tzinfo=BERLIN).timestamp()
    times = [*sorted(end - generator.uniform(0, 200_000) for _ in range(300)), end]
    assert learn_cadence(times, "medium", HOLIDAYS).limit_s is None


@pytest.mark.parametrize("pattern", ["daily", "weekdays", "hourly", "office hours"])
def test_an_event_source_may_be_idle_on_a_holiday_but_not_after_it(pattern):
    minutes = [int(time // 60) for time in list_start_times(pattern, runs_on_holidays=False)]
    for index in list_april_and_may_indexes([60 * minute for minute in minutes]):
        deadline = minutes[index - 1] + learn_idle_timeout(minutes[:index], minutes[index - 1], HOLIDAYS)
        assert deadline >= minutes[index]
        if minutes[index] - minutes[index - 1] > 24 * 60 + 1:
            # The margin is at most three hours, and one more after a clock change.
            assert deadline <= minutes[index] + 4 * 60


def save_dates(harness, *dates):
    with harness.db.write() as conn:
        save_calendar(conn, CalendarConfig(name="office", dates=list(dates)), harness.now)
    worker.drain_jobs(harness.db, harness.now)


def test_alerts_charts_and_previews_follow_the_calendar_of_a_rule(harness):
    last_start = datetime(2026, 2, 6, 6, tzinfo=UTC)
    runs = harness.make_past_runs(20, timedelta(days=1), last_start, run_type="manual")
    harness.send_heartbeat(harness.make_dag(tags=["finance"]), *runs)
    save_dates(harness, date(2026, 12, 24))
    harness.save_settings({"freshness": {"holidays": "office"}}, tag="finance")
    harness.send_heartbeat(days=1)
    assert harness.list_alert_kinds() == ["freshness"]
    save_dates(harness, date(2026, 2, 7))
    assert harness.list_alerts() == []

    harness.send_heartbeat(*harness.make_run(last_start + timedelta(days=2), run_type="manual"), days=1)
    with harness.db.read() as conn:
        series = build_charts(load_history(conn, UNRESTRICTED, "prod", "etl"), "", 100, None, harness.now).items[0]
        proposed = ScopeSettings(source="prod", dag_id="etl", metrics={"freshness": {"holidays": "none"}})
        preview = next(
            item for item in preview_settings(conn, proposed, harness.now).items if item.metric == "freshness"
        )
    assert (series.points[-1].is_breach, preview.alerts_now, preview.alerts_after) == (False, 0, 1)
    harness.send_heartbeat(days=1)
    assert harness.list_alert_kinds() == ["freshness"]
