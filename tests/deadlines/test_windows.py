"""The assignment of runs to occurrences."""

import random
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from dagwatch.domain.deadline_windows import compute_window_start
from dagwatch.domain.deadlines import DeadlineConfig
from dagwatch.domain.schedules import parse_schedule, to_utc_datetime
from tests.deadlines.conftest import parse_time

ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe"]
# A Monday, a Wednesday, and the days on and after clock changes in ZONES.
DAYS = [date(2026, *day) for day in ((2, 9), (2, 11), (3, 8), (3, 29), (3, 30), (4, 5), (10, 25), (11, 1), (11, 2))]


def build_calendar(zone="UTC", **fields):
    return DeadlineConfig(name="d", source="s", dag_id="d", timezone=zone, **fields).calendar


@pytest.mark.parametrize(
    ("cron", "minutes", "deadline", "expected_slot"),
    [
        ("0 7 * * *", 30, {"at": "00:30"}, "Mon 07:00"),
        ("0 7 * * *", 30, {"at": "06:30"}, "Mon 07:00"),
        ("0 7 * * *", 30, {"at": "07:00"}, "Mon 07:00"),
        ("0 7 * * *", 30, {"at": "23:59"}, "Mon 07:00"),
        ("0 7 * * *", 30, {"at": "07:30", "zone": "Europe/Berlin"}, "Mon 07:00"),
        ("0 7,8 * * *", 30, {"at": "06:30"}, "Mon 07:00"),
        ("0 7 * * 1", 30, {"cron": "30 6 * * 1"}, "Mon 07:00"),
        ("0 0 * * *", 30, {"at": "23:30"}, "Mon 00:00"),
        ("0 0 * * *", 30, {"at": "00:00"}, "Sun 00:00"),
        ("0 23 * * *", 30, {"at": "06:00"}, "Sun 23:00"),
        ("0 23 * * *", 30, {"at": "22:30"}, "Mon 23:00"),
        ("0 23 * * 1-5", 30, {"at": "06:00", "days": "weekdays"}, "Fri 23:00"),
        ("0 16 * * *", 30, {"at": "09:00"}, "Sun 16:00"),
        ("0 14 * * *", 18 * 60, {"at": "09:00"}, "Sun 14:00"),
        ("0 * * * *", 90, {"at": "08:00"}, "Mon 06:00"),
        ("0 9-17 * * *", 10, {"at": "08:30"}, "Sun 17:00"),
        ("10 * * * *", 5, {"cron": "5 * * * *"}, "Mon 00:10"),
        ("0 * * * *", 5, {"cron": "50 * * * *"}, "Mon 00:00"),
        # Saturday's run has served Saturday's occurrence, so only a new run counts.
        ("0 7 * * 6", 30, {"at": "08:00"}, "Mon 00:00"),
    ],
)
def test_the_run_that_serves_mondays_occurrence(cron, minutes, deadline, expected_slot):
    calendar = build_calendar(**deadline)
    due_at = calendar.get_next_slot(datetime(2026, 2, 8, 23, 59, 59, tzinfo=UTC))
    window_start = compute_window_start(calendar, due_at, parse_schedule(cron, None, "UTC"), [], None, minutes * 60)
    assert f"{to_utc_datetime(window_start + 1):%a %H:%M}" == expected_slot


@pytest.mark.parametrize("seed", range(60))
def test_a_stricter_deadline_is_never_met_where_a_looser_one_for_the_same_period_is_missed(seed):
    """The period of a morning run is its calendar day. That of a later run starts 6 hours before it."""
    rng = random.Random(seed)
    zone_name, day, hour, minute = rng.choice(ZONES), rng.choice(DAYS), rng.randrange(24), rng.randrange(1, 60)
    zone, days = ZoneInfo(zone_name), rng.choice(["daily", "weekdays"])
    kind, duration_s = rng.choice(["cron", "triggered", "interval"]), rng.randrange(60, 1800)
    noon = datetime(day.year, day.month, day.day, 12, tzinfo=zone).astimezone(UTC)
    schedule = parse_schedule(f"{minute} {hour} * * {rng.choice(['*', '1-5'])}", None, zone_name)
    slots = [schedule.get_next_slot(noon - timedelta(days=20))]
    while slots[-1] < noon + timedelta(days=4):
        slots.append(schedule.get_next_slot(slots[-1]))
    past_due_times = [slot.timestamp() for slot in slots if slot < noon - timedelta(days=3)]
    schedule = {"cron": schedule, "triggered": None, "interval": parse_schedule(None, 86400, zone_name)}[kind]
    # Some runs fail, some are slow, and some are triggered by hand.
    due_times = [slot.timestamp() for slot in slots if rng.random() < 0.8]
    due_times += [noon.timestamp() + rng.uniform(-3, 3) * 86400 for _ in range(rng.randrange(4))]
    deliveries = [(due, due + duration_s * rng.choice([1, 1, 20])) for due in due_times]

    results_by_period = defaultdict(list)
    for deadline_minute in rng.sample(range(1440), 24):
        calendar = build_calendar(zone_name, at=f"{deadline_minute // 60}:{deadline_minute % 60:02}", days=days)
        due_at = calendar.get_next_slot(noon - timedelta(days=1))
        window_start = compute_window_start(calendar, due_at, schedule, past_due_times, 86400, duration_s)
        is_met = any(due > window_start and end <= due_at.timestamp() for due, end in deliveries)
        local_date = due_at.astimezone(zone).date()
        run_at = datetime(local_date.year, local_date.month, local_date.day, hour, minute, tzinfo=zone).astimezone(UTC)
        is_for_previous_run = hour >= 12 and due_at < run_at - timedelta(hours=6)
        results_by_period[local_date, is_for_previous_run].append((due_at, is_met))
    for results in results_by_period.values():
        met_flags = [is_met for _, is_met in sorted(results)]
        assert met_flags == sorted(met_flags)


@pytest.mark.parametrize(
    ("schedule", "run_type", "history_days"),
    [("0 7 * * *", "scheduled", 8), ("Asset", "asset_triggered", 8), (None, "manual", 1)],
)
@pytest.mark.parametrize("time_of_day", ["03:30", "06:30", "07:01"])
def test_a_dag_that_starts_after_its_deadline_is_late_every_day(harness, schedule, run_type, history_days, time_of_day):
    harness.add_dag("finance", schedule, {"load": 30})
    harness.plan_history("finance", "07:00", days=history_days, run_type=run_type)
    assert harness.create_deadline(time_of_day).status != "met"
    for day in range(2):
        assert harness.advance_to(time_of_day, day).status == "missed"
        assert harness.list_alert_kinds() == ["deadline_missed"]
        harness.plan_run("finance", parse_time("07:00", day), run_type=run_type)
        deadline = harness.advance_to("08:00", day)
        assert (deadline.status, deadline.delivered_at) == ("missed", parse_time("07:30", day))
