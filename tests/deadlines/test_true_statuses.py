"""A deadline's status follows changes to its writers, its inputs and its own definition."""

import pytest

from dagwatch.domain import facts as f
from dagwatch.domain.lineage_facts import ObservedLineage, TaskName
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from tests.deadlines.conftest import parse_time

ORDERS = "postgres://db:5432/shop/core/orders"
REVENUE = {"namespace": "postgres://db:5432", "name": "shop.finance.revenue"}
REVENUE_NAME = f.DatasetName(**REVENUE)


@pytest.fixture
def table_harness(harness):
    """`orders` at 04:00 writes a table, from which `finance` at 06:00 builds REVENUE."""
    harness.add_dag("orders", "0 4 * * *", {"load": 60}, task_fields={"load": {"outlets": [ORDERS]}})
    build = {"inlets": [ORDERS], "outlets": [REVENUE_NAME]}
    harness.add_dag("finance", "0 6 * * *", {"build": 30, "mail": 5}, task_fields={"build": build})
    harness.plan_history("orders", "04:00")
    harness.plan_history("finance", "06:00")
    return harness


def send_to_prod(harness, *facts):
    with harness.db.write() as conn:
        ingest_facts(conn, [PreparedFacts(harness.sources["prod"], "plugin", facts)], harness.now)


REMOVALS = {
    "outlet": lambda now: f.Task(observed_at=now, dag_id="finance", task_id="build", outlets=[]),
    "task": lambda now: f.Snapshot(observed_at=now, of="tasks", dag_id="finance", ids=["mail"]),
    "dag": lambda now: f.Snapshot(observed_at=now, of="dags", ids=["orders"]),
}


@pytest.mark.parametrize(
    ("removal", "target"), [*((removal, {"dataset": REVENUE}) for removal in REMOVALS), ("task", {"task_id": "build"})]
)
def test_a_deadline_whose_writer_is_removed_is_at_risk_and_then_missed(table_harness, removal, target):
    harness = table_harness
    assert harness.create_deadline(**target).status == "on_track"
    harness.advance_to("03:10")
    send_to_prod(harness, REMOVALS[removal](harness.now))
    assert (harness.advance_to("03:11").status, harness.list_alert_kinds()) == ("at_risk", ["deadline_at_risk"])
    for day in range(2):
        deadline = harness.advance_to("08:00", day)
        assert (deadline.status, harness.list_alert_kinds()) == ("missed", ["deadline_missed"])
        assert deadline.summary.startswith("Missed.")
    assert deadline.records[0].missed == 2


def test_a_delivery_still_counts_after_its_writer_is_removed(table_harness):
    harness = table_harness
    harness.create_deadline(dataset=REVENUE)
    harness.plan_run("orders", parse_time("04:00"))
    harness.plan_run("finance", parse_time("06:00"))
    harness.advance_to("07:00")
    send_to_prod(harness, REMOVALS["dag"](parse_time("07:01")))
    assert harness.advance_to("08:00").records[0].met == 1


@pytest.mark.parametrize("target", [{"dag_id": "typo"}, {"task_id": "typo"}, {"dataset": REVENUE}])
def test_a_deadline_on_an_unknown_target_alerts_when_it_passes(finance_harness, target):
    assert (finance_harness.create_deadline(**target).status, finance_harness.list_alerts()) == ("unknown", [])
    assert finance_harness.advance_to("08:00").status == "missed"
    assert finance_harness.list_alert_kinds() == ["deadline_missed"]


def test_a_task_that_only_truncates_the_table_does_not_meet_its_deadline(finance_harness):
    harness, task = finance_harness, TaskName("finance", "extract")
    send_to_prod(
        harness, ObservedLineage(observed_at=harness.now, by=task, origin="sql", run="r", modifies=[REVENUE_NAME])
    )
    harness.create_deadline(dataset=REVENUE)
    harness.plan_run("finance", parse_time("06:00"))
    assert harness.advance_to("08:00").status == "missed"


@pytest.mark.parametrize("schedule", ["0 6 * * *", "0 * * * *"])
def test_a_deadline_is_not_on_track_while_its_writer_is_hours_late(harness, schedule):
    harness.add_dag("finance", schedule, {"load": 10})
    if schedule == "0 6 * * *":
        harness.plan_history("finance", "06:00")
    for hour in range(-8, 4) if schedule == "0 * * * *" else ():
        harness.plan_run("finance", parse_time(f"{hour}:00"))
    assert harness.create_deadline("23:30").status == "on_track"
    harness.advance_to("12:00")
    deadline = harness.advance_to("12:01")
    assert (deadline.status, deadline.summary[:16]) == ("at_risk", "At risk: finance")
    harness.plan_run("finance", parse_time("12:00"))
    harness.advance_to("12:20")
    assert harness.advance_to("12:21").status in ("on_track", "met")


@pytest.mark.parametrize("target", [{"dataset": REVENUE}, {}, {"task_id": "mail"}])
@pytest.mark.parametrize("orders_run", [{"failing_task_id": "load"}, {"load": 130}, None])
def test_a_run_that_read_stale_input_is_no_delivery(table_harness, target, orders_run):
    harness = table_harness
    harness.create_deadline(**target)
    if orders_run:
        harness.plan_run("orders", parse_time("04:00"), **orders_run)
    harness.plan_run("finance", parse_time("06:00"))
    for time_of_day in ("06:15", "07:00"):
        assert (harness.advance_to(time_of_day).status, harness.list_alert_kinds()) == ("at_risk", ["deadline_at_risk"])
    assert harness.advance_to("08:00").summary == (
        "Missed. Not ready by 08:00 UTC on Wed 11 Feb: "
        "build in finance read stale data, because load in orders had not succeeded when it started."
    )
    harness.plan_run("orders", parse_time("08:10"), run_type="manual")
    harness.plan_run("finance", parse_time("09:30"), run_type="manual")
    assert harness.advance_to("10:10").delivered_at >= parse_time("10:00")
    assert harness.list_alerts() == []


def test_input_is_stale_on_every_day_of_an_outage_and_through_other_tables(table_harness):
    harness = table_harness
    harness.add_dag("report", "0 7 * * *", {"render": 10}, task_fields={"render": {"inlets": [REVENUE_NAME]}})
    harness.plan_history("report", "07:00")
    harness.create_deadline(dag_id="report")
    for day in range(5):
        harness.plan_run("orders", parse_time("04:00", day), failing_task_id="load" if day < 4 else None)
        harness.plan_run("finance", parse_time("06:00", day))
        harness.plan_run("report", parse_time("07:00", day))
        if day == 0:
            assert "build in finance read stale data" in harness.advance_to("06:45").summary
        harness.advance_to("08:00", day)
    assert [occurrence.status for occurrence in harness.get_deadline().recent] == ["missed"] * 4 + ["met"]


def test_input_is_fresh_if_another_writer_has_taken_over(table_harness):
    harness = table_harness
    harness.add_dag("orders_v2", "0 4 * * *", {"load": 60}, task_fields={"load": {"outlets": [ORDERS]}})
    harness.create_deadline()
    for day in range(4):
        harness.plan_run("orders_v2", parse_time("04:00", day))
        harness.plan_run("finance", parse_time("06:00", day))
        assert harness.advance_to("08:00", day).status == "met"


def test_input_is_fresh_on_a_day_on_which_its_writer_is_not_scheduled(table_harness):
    harness = table_harness
    harness.send_facts(f.Dag(observed_at=parse_time("03:01"), dag_id="orders", schedule="0 4 * * 0-2,4-6"))
    harness.create_deadline()
    harness.plan_run("finance", parse_time("06:00"))
    assert harness.advance_to("08:00").status == "met"


@pytest.mark.both_databases
@pytest.mark.parametrize("edits", [["10:00"], ["10:00", "11:00"], ["10:00", "07:30"], ["23:59"]])
def test_an_edit_counts_each_day_once(finance_harness, edits):
    harness = finance_harness
    harness.create_deadline()
    harness.plan_run("finance", parse_time("06:00"))
    harness.advance_to("09:00")
    for time_of_day in edits:
        harness.create_deadline(time_of_day)
    harness.plan_run("finance", parse_time("06:00", 1))
    assert [harness.advance_to("23:59", day).records[0].met for day in range(2)] == [1, 2]


def test_the_summary_of_a_missed_deadline_says_so_while_it_has_a_forecast(finance_harness):
    finance_harness.create_deadline()
    finance_harness.plan_run("finance", parse_time("06:00"), extract=95)
    assert finance_harness.advance_to("08:01").summary.startswith("Missed. Expected at 08:15 UTC, 15 min late: ")
