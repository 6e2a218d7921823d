from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from dagwatch import worker
from dagwatch.deadlines.store import remove_deadline
from dagwatch.domain.deadlines import DeadlineConfig, evaluate_risk
from dagwatch.domain.facts import DatasetName
from dagwatch.domain.lineage_facts import JobName, ObservedLineage
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from tests.deadlines.conftest import parse_time

BERLIN = ZoneInfo("Europe/Berlin")


def list_due_times(start, count, **fields):
    calendar = DeadlineConfig(name="d", source="s", dag_id="d", timezone="Europe/Berlin", **fields).calendar
    due_times = [calendar.get_next_slot(start)]
    while len(due_times) < count:
        due_times.append(calendar.get_next_slot(due_times[-1]))
    return due_times


@pytest.mark.parametrize(("start", "utc_hours"), [((3, 28), [7, 6, 6]), ((10, 24), [6, 7, 7])])
def test_the_local_due_time_is_constant_across_dst_changes(start, utc_hours):
    due_times = list_due_times(datetime(2026, *start, tzinfo=UTC), 3, at="08:00")
    assert [due.hour for due in due_times] == utc_hours
    assert {due.astimezone(BERLIN).hour for due in due_times} == {8}


@pytest.mark.parametrize(("start", "hours"), [((3, 28), [2, 3, 2]), ((10, 24), [2, 2, 2])])
def test_a_skipped_or_repeated_time_is_due_once(start, hours):
    due_times = [due.astimezone(BERLIN) for due in list_due_times(datetime(2026, *start, tzinfo=UTC), 3, at="02:30")]
    assert [(due.day - start[1], due.hour) for due in due_times] == list(enumerate(hours))


def test_weekdays_and_cron_select_the_due_dates():
    assert [due.day for due in list_due_times(parse_time("12:00"), 3, at="8:00", days="weekdays")] == [12, 13, 16]
    assert [due.month for due in list_due_times(parse_time("12:00"), 2, cron="0 8 1 * *")] == [3, 4]


@pytest.mark.both_databases
def test_a_deadline_is_at_risk_before_it_is_missed_and_its_alert_clears_on_completion(finance_harness):
    finance_harness.create_deadline()
    finance_harness.plan_run("finance", parse_time("06:00"), extract=100)
    assert finance_harness.advance_to("06:25").status == "on_track"
    assert (finance_harness.advance_to("07:15").status, finance_harness.list_alert_kinds()) == ("at_risk", [])
    assert (finance_harness.advance_to("07:20").status, finance_harness.list_alert_kinds()) == (
        "at_risk",
        ["deadline_at_risk"],
    )
    assert "extract in finance is taking longer than usual" in finance_harness.list_alerts()[0].summary
    assert finance_harness.advance_to("07:59").status == "at_risk"
    assert (finance_harness.advance_to("08:00").status, finance_harness.list_alert_kinds()) == (
        "missed",
        ["deadline_missed"],
    )
    deadline = finance_harness.advance_to("08:21")
    assert (deadline.status, deadline.summary, finance_harness.list_alert_kinds()) == (
        "missed",
        "Missed. Ready 20 min late.",
        [],
    )
    assert finance_harness.advance_to("00:30", 1).due_at == parse_time("08:00", 1)


# A manual run does not end the scheduled DAG's missed_run alert, which puts the next occurrence at risk.
@pytest.mark.parametrize(
    ("schedule", "run_type", "next_status"), [("0 6 * * *", "scheduled", "at_risk"), (None, "manual", "on_track")]
)
def test_a_late_run_does_not_meet_the_next_occurrence(harness, schedule, run_type, next_status):
    harness.add_dag("finance", schedule, {"load": 60})
    harness.plan_history("finance", "06:00", run_type=run_type)
    harness.create_deadline()
    harness.plan_run("finance", parse_time("14:00"), run_type="manual")
    assert harness.advance_to("15:30").delivered_at == parse_time("15:00")
    assert (harness.advance_to("05:00", 1).status, harness.get_deadline().due_at) == (
        next_status,
        parse_time("08:00", 1),
    )
    assert harness.advance_to("08:01", 1).status == "missed"


def test_an_hourly_dag_is_evaluated_on_the_last_run_that_can_finish_in_time(harness):
    harness.add_dag("finance", "0 * * * *", {"load": 10})
    for hour in range(-8, 8):
        harness.plan_run("finance", parse_time(f"{hour}:00"))
    assert harness.create_deadline().expected_at == parse_time("07:10")
    assert harness.advance_to("06:30").status == "on_track"
    assert harness.advance_to("07:30").delivered_at == parse_time("07:10")


def test_a_fluctuating_miss_probability_alerts_once():
    is_at_risk, safe_since, alerting_states = False, None, []
    for minute, miss_probability in enumerate([0.9, 0.96, 0.5, 0.96, 0.1, 0.4, 0.96] + [0.1] * 12):
        is_at_risk, safe_since = evaluate_risk(
            is_at_risk,
            safe_since,
            miss_probability,
            parse_time("08:00"),
            parse_time("06:00") + timedelta(minutes=minute),
        )
        alerting_states.append(is_at_risk)
    assert alerting_states == [False] + [True] * 16 + [False] * 2


def test_a_stale_source_alerts_only_after_the_due_time_and_new_data_resolves_the_occurrence(finance_harness):
    finance_harness.create_deadline()
    finance_harness.plan_run("finance", parse_time("06:00"))
    finance_harness.advance_to("06:10")
    for time_of_day, alert_kinds in (("07:50", []), ("08:30", ["deadline_at_risk"])):
        finance_harness.now = parse_time(time_of_day)
        worker.drain_jobs(finance_harness.db, finance_harness.now)
        assert (finance_harness.get_deadline().status, finance_harness.list_alert_kinds()) == ("unknown", alert_kinds)
    assert "No data received from prod" in finance_harness.get_deadline().summary
    assert (finance_harness.advance_to("09:00").status, finance_harness.list_alerts()) == ("met", [])


def test_a_miss_is_not_reported_until_the_first_sync_after_the_due_time(finance_harness):
    finance_harness.create_deadline()
    finance_harness.plan_run("finance", parse_time("06:00"), load=99.5)
    finance_harness.advance_to("07:59")
    worker.drain_jobs(finance_harness.db, parse_time("08:00"))
    assert "deadline_missed" not in finance_harness.list_alert_kinds()
    assert finance_harness.advance_to("08:01").status == "met"


def test_a_deadline_on_a_source_without_heartbeats_can_be_missed(harness):
    harness.sends_heartbeats = False
    harness.add_dag("finance", None, {"load": 60})
    harness.create_deadline()
    assert (harness.advance_to("08:00").status, harness.list_alert_kinds()) == ("missed", ["deadline_missed"])
    with harness.db.write() as conn:
        remove_deadline(conn, "Finance", harness.now)
    assert harness.list_alerts() == []


@pytest.mark.both_databases
def test_statistics_count_occurrences_and_forecast_ranges_even_after_downtime(finance_harness):
    finance_harness.create_deadline()
    for day, load_minutes in enumerate([40.5, 130]):
        finance_harness.plan_run("finance", parse_time("06:00", day), load=load_minutes)
        finance_harness.advance_to("06:05", day)
        finance_harness.advance_to("09:00", day)
    for day in (2, 4, 39):
        finance_harness.plan_run("finance", parse_time("06:00", day))
    month_statistics = finance_harness.advance_to("09:00", 4).records[0]
    assert (
        month_statistics.met,
        month_statistics.missed,
        month_statistics.forecasts,
        month_statistics.forecasts_held,
    ) == (3, 2, 2, 1)
    assert [day.status for day in finance_harness.get_deadline().recent] == ["met", "missed", "met", "missed", "met"]
    assert [(statistics.met, statistics.missed) for statistics in finance_harness.advance_to("09:00", 39).records] == [
        (1, 29),
        (4, 36),
    ]
    assert finance_harness.list_alerts() == []


def test_a_dataset_written_outside_airflow_is_met_or_missed_by_its_writes(harness):
    harness.add_dag("other", None, {})
    table = DatasetName("postgres://db:5432", "shop.finance.revenue")
    assert harness.create_deadline(dataset={"namespace": table.namespace, "name": table.name}).status == "unknown"
    harness.now, job = parse_time("07:00"), JobName("spark", "revenue")
    write = ObservedLineage(
        observed_at=harness.now, by=job, origin="openlineage", run="1", writes=[table], succeeded=True
    )
    with harness.db.write() as conn:
        ingest_facts(conn, [PreparedFacts(harness.sources["prod"], "openlineage", [write])], harness.now)
    assert harness.advance_to("07:01").status == "met"
    assert (harness.advance_to("08:00", 1).status, harness.list_alert_kinds()) == ("missed", ["deadline_missed"])
