import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from dagwatch.domain.anomaly.backtest import replay_freshness
from dagwatch.domain.anomaly.thresholds import Rule
from dagwatch.domain.schedules import parse_schedule

WARM_UP_RUN_COUNT = 40


def list_next_slots(cron, after, count):
    schedule, time = parse_schedule(cron, None, "Europe/Berlin"), datetime.fromisoformat(after).replace(tzinfo=UTC)
    return [f"{(time := schedule.get_next_slot(time)):%d %H:%M}" for _ in range(count)]


def test_daily_slot_occurs_once_across_both_dst_transitions():
    assert list_next_slots("30 2 * * *", "2026-03-28", 3) == ["28 01:30", "29 01:30", "30 00:30"]
    assert list_next_slots("30 2 * * *", "2026-10-24", 3) == ["24 00:30", "25 01:30", "26 01:30"]


def test_hourly_slot_occurs_every_hour_across_both_dst_transitions():
    assert list_next_slots("30 * * * *", "2026-03-29", 3) == ["29 00:30", "29 01:30", "29 02:30"]
    assert list_next_slots("30 * * * *", "2026-10-25", 3) == ["25 00:30", "25 01:30", "25 02:30"]


@pytest.mark.parametrize("text", [None, "Asset", "@once", "@continuous", "0 0 30 2 *", "Never, external triggers only"])
def test_non_cron_text_and_impossible_dates_parse_to_no_schedule(text):
    assert parse_schedule(text, None, "UTC") is None


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Australia/Sydney"])
@pytest.mark.parametrize(
    ("days", "is_due"),
    [
        pytest.param(330, lambda time: time.weekday() < 5 and time.hour == 6, id="weekdays"),
        pytest.param(450, lambda time: time.weekday() in (0, 3) and time.hour == 23, id="twice a week"),
        pytest.param(300, lambda time: time.weekday() < 5 and 9 <= time.hour < 13, id="mornings"),
    ],
)
def test_cadence_detects_only_skipped_runs_across_dst_transitions(zone, days, is_due):
    rng, first_hour = random.Random(1), datetime(2026, 1, 20, tzinfo=ZoneInfo(zone))
    hours = (first_hour + timedelta(hours=index) for index in range(24 * days))
    starts = [time.timestamp() + rng.uniform(0, 180) for time in hours if is_due(time)]
    del starts[61], starts[110]
    results = replay_freshness(starts, Rule(), start_index=WARM_UP_RUN_COUNT)
    assert [index for index, result in enumerate(results, WARM_UP_RUN_COUNT) if result.is_new_alert] == [61, 110]


def test_runs_at_random_times_get_no_threshold():
    rng = random.Random(1)
    results = list(replay_freshness(sorted(rng.uniform(1.7e9, 1.71e9) for _ in range(300)), Rule()))
    assert {result.high for result in results[WARM_UP_RUN_COUNT:]} == {None}
    assert results[-1].reason.endswith("runs have no regular cadence")


def test_runs_with_identical_start_times_do_not_alert():
    assert not any(result.is_new_alert for result in replay_freshness([1.7e9] * 20 + [1.8e9], Rule()))
