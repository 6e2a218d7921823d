"""A source that sends only events is reported once when they stop."""

import random
from datetime import timedelta
from itertools import accumulate, pairwise

import pytest

from dagwatch.domain.event_cadence import DAY, HOUR, WEEK, learn_idle_timeout
from dagwatch.domain.lineage_facts import Job, JobName

# The Unix epoch is a Thursday.
MONDAY = 4 * DAY


def build_office_times(interval, day_count=21):
    days = [day for day in range(day_count) if day % 7 < 5]
    return [MONDAY + day * DAY + minute for day in days for minute in range(9 * HOUR, 17 * HOUR + 1, interval)]


def count_false_alerts(times):
    timeouts = (
        (learn_idle_timeout(times[: index + 1], start), end - start)
        for index, (start, end) in enumerate(pairwise(times))
    )
    return sum(timeout is not None and gap > timeout for timeout, gap in timeouts)


@pytest.mark.parametrize("interval", [30, 60, 240])
@pytest.mark.parametrize("shift", [0, -HOUR, HOUR])
def test_nights_weekends_and_daylight_saving_time_are_not_outages(interval, shift):
    jitter = random.Random(0)
    times = [time + jitter.randrange(4) + shift * (time > MONDAY + 2 * WEEK) for time in build_office_times(interval)]
    assert count_false_alerts(times) == 0


def test_irregular_traffic_is_rarely_reported_but_has_a_limit():
    generator = random.Random(0)
    times = list(accumulate(1 + int(generator.expovariate(1 / 60)) for _ in range(400)))
    assert count_false_alerts(times) <= 1
    assert learn_idle_timeout(times, times[-1]) < DAY


@pytest.mark.parametrize(
    ("idle_since", "expected_time"),
    [
        (1 * DAY + 11 * HOUR, 1 * DAY + 12.5 * HOUR),
        (1 * DAY + 17 * HOUR, 2 * DAY + 11.5 * HOUR),
        (4 * DAY + 17 * HOUR, 7 * DAY + 12 * HOUR),
    ],
)
def test_an_outage_is_reported_soon_after_the_next_expected_event(idle_since, expected_time):
    week_start = MONDAY + 2 * WEEK
    times = [time for time in build_office_times(30) if time <= week_start + idle_since]
    assert times[-1] + learn_idle_timeout(times, times[-1]) == week_start + expected_time


@pytest.mark.both_databases
@pytest.mark.parametrize("method", ["openlineage", "odd"])
def test_a_source_without_airflow_is_reported_until_its_events_return(harness, method):
    def send_jobs(*times):
        harness.ingest_facts(*(Job(observed_at=time, job=JobName("spark", "app")) for time in times), method=method)

    send_jobs(*(harness.get_time_ago(minutes=10 * index) for index in range(20)))
    harness.advance_clock(minutes=29)
    assert harness.list_alert_kinds() == []
    harness.advance_clock(minutes=2)
    assert harness.list_alert_kinds() == ["source_down"]
    harness.advance_clock(days=3)
    send_jobs(harness.now)
    assert (harness.list_alert_kinds(), len(harness.list_incidents("resolved"))) == ([], 1)


def test_the_child_jobs_of_one_run_are_not_a_cadence(harness):
    for index in range(20):
        job = Job(observed_at=harness.now, job=JobName("dbt", f"model_{index}"), parent=JobName("dbt", "run"), run="1")
        harness.ingest_facts(job, method="openlineage")
        harness.advance_clock(minutes=1)
    harness.advance_clock(hours=5)
    assert harness.list_alert_kinds() == []


def test_an_outage_is_one_incident_and_only_later_runs_count_as_missed(harness):
    def send_runs(*dag_ids):
        harness.ingest_facts(
            *(fact for dag_id in dag_ids for fact in harness.make_run(harness.get_time_ago(minutes=10), dag_id=dag_id)),
            method="openlineage",
        )

    harness.now += timedelta(minutes=10)
    for dag_id in "abc":
        history = harness.make_past_runs(48, last_start=harness.get_time_ago(minutes=70), dag_id=dag_id)
        harness.ingest_facts(harness.make_dag(dag_id, schedule="@hourly"), *history, method="openlineage")
    send_runs(*"abc")
    for _ in range(11):
        harness.advance_clock(minutes=30)
    assert harness.list_alert_kinds() == ["source_down"]
    send_runs()
    harness.advance_clock(minutes=25)
    send_runs()
    harness.advance_clock(minutes=5)
    assert harness.list_alert_kinds() == []
    send_runs("a", "b")
    harness.advance_clock(minutes=20)
    send_runs()
    harness.advance_clock(minutes=2)
    assert [(alert.kind, alert.dag_id) for alert in harness.list_alerts()] == [("missed_run", "c")]
