from datetime import timedelta

import pytest

from dagwatch.domain import facts as f
from dagwatch.domain.forecast.profiles import DagDependencies, ForecastStep, build_dag_profile
from dagwatch.domain.forecast.run_timings import RunTimes, TaskDefinition, TaskTimes
from dagwatch.domain.forecast.simulation import DagState, Forecast
from tests.deadlines.conftest import parse_time

ORDERS = "postgres://db:5432/shop/core/orders"
RATES = "postgres://db:5432/shop/core/rates"
REVENUE = {"namespace": "postgres://db:5432", "name": "shop.finance.revenue"}


def is_close_to(actual, time_of_day, day_offset=0, tolerance_minutes=3):
    return abs(actual - parse_time(time_of_day, day_offset)) <= timedelta(minutes=tolerance_minutes)


def get_bottleneck(deadline):
    return next((step.dag_id, step.task_id, step.stage) for step in deadline.path if step.is_deciding)


@pytest.mark.both_databases
def test_the_forecast_follows_the_schedule_then_the_run(finance_harness):
    deadline = finance_harness.create_deadline()
    assert (deadline.status, deadline.due_at) == ("on_track", parse_time("08:00"))
    assert is_close_to(deadline.expected_at, "07:00")
    assert deadline.earliest_at < deadline.expected_at < deadline.latest_at
    finance_harness.plan_run("finance", parse_time("06:00"), extract=45)
    assert is_close_to(finance_harness.advance_to("06:50").expected_at, "07:25")
    deadline = finance_harness.advance_to("07:30")
    assert (deadline.status, deadline.delivered_at, deadline.summary) == (
        "met",
        parse_time("07:25"),
        "Ready 35 min early.",
    )
    assert finance_harness.list_alerts() == []


def test_a_deadline_on_a_task_ignores_downstream_tasks(finance_harness):
    assert is_close_to(finance_harness.create_deadline(task_id="extract").expected_at, "06:20")


def test_the_status_is_unknown_with_too_little_history(harness):
    harness.add_dag("finance", "0 6 * * *", {"load": 40})
    harness.plan_history("finance", "06:00", days=3)
    deadline = harness.create_deadline()
    assert (deadline.status, deadline.expected_at) == ("unknown", None)
    assert "Too little history" in deadline.summary


def test_a_retry_adds_its_delay_and_is_not_a_failure(finance_harness):
    finance_harness.create_deadline()
    finance_harness.plan_run("finance", parse_time("06:00"))
    finance_harness.advance_to("06:30")
    key = {"dag_id": "finance", "run_id": parse_time("06:00").isoformat(), "task_id": "load", "try_number": 1}
    finance_harness.send_facts(
        f.Try(observed_at=finance_harness.now, is_hint=True, **key, state="failed", ended_at=finance_harness.now)
    )
    assert is_close_to(finance_harness.get_deadline().expected_at, "07:20")
    assert finance_harness.list_alerts() == []


def test_the_forecast_follows_a_trigger_upstream(harness):
    harness.add_dag(
        "orders",
        "0 4 * * *",
        {"load": 60, "go": 0},
        task_fields={"go": {"links": [f.CrossDagDependency("trigger", "finance")]}},
    )
    harness.add_dag("finance", None, {"build": 30})
    harness.plan_history("orders", "04:00")
    harness.plan_history("finance", "05:02", run_type="manual")
    assert is_close_to(harness.create_deadline().expected_at, "05:32")
    harness.plan_run("orders", parse_time("04:00"), load=500)
    deadline = harness.advance_to("07:20")
    assert (deadline.status, get_bottleneck(deadline)) == ("at_risk", ("orders", "load", "running"))


def test_the_forecast_waits_for_every_asset(harness):
    harness.add_dag("orders", "0 4 * * *", {"load": 60}, task_fields={"load": {"outlets": [ORDERS]}})
    harness.add_dag("rates", "0 2 * * *", {"load": 10}, task_fields={"load": {"outlets": [RATES]}})
    harness.add_dag("finance", "Asset", {"build": 30}, trigger_assets=[ORDERS, RATES])
    harness.plan_history("orders", "04:00")
    harness.plan_history("rates", "02:00")
    harness.plan_history("finance", "05:02", run_type="asset_triggered")
    harness.plan_run("rates", parse_time("02:00"))
    assert is_close_to(harness.create_deadline().expected_at, "05:32")
    harness.plan_run("orders", parse_time("04:00"), load=30)
    assert is_close_to(harness.advance_to("04:31").expected_at, "05:02")


def test_a_sensor_is_matched_to_the_same_upstream_run_as_in_its_history(harness):
    harness.add_dag("orders", "0 5 * * *", {"extract": 20, "load": 40})
    sensor = {"links": [f.CrossDagDependency("sensor", "orders", "load")]}
    harness.add_dag("finance", "0 4 * * *", {"wait": 121, "build": 30}, task_fields={"wait": sensor})
    harness.plan_history("orders", "05:00")
    harness.plan_history("finance", "04:00")
    assert is_close_to(harness.create_deadline().expected_at, "06:32")
    harness.plan_run("finance", parse_time("04:00"), wait=500)
    harness.plan_run("orders", parse_time("05:00"), extract=60)
    deadline = harness.advance_to("06:10")
    assert is_close_to(deadline.expected_at, "07:12")
    assert [step.task_id for step in deadline.path] == ["load", "wait", "build"]


@pytest.mark.both_databases
def test_a_failure_in_another_source_propagates_through_a_table_and_its_incident_includes_the_deadline(harness):
    harness.add_dag("orders", "0 4 * * *", {"load": 60}, source="east", task_fields={"load": {"outlets": [ORDERS]}})
    build = {"inlets": [ORDERS], "outlets": [f.DatasetName(**REVENUE)]}
    harness.add_dag("finance", "0 6 * * *", {"build": 30, "mail": 30}, task_fields={"build": build})
    harness.plan_history("orders", "04:00")
    harness.plan_history("finance", "06:00")
    assert is_close_to(harness.create_deadline(dataset=REVENUE).expected_at, "06:30")
    harness.plan_run("orders", parse_time("04:00"), failing_task_id="load")
    deadline = harness.advance_to("05:01")
    assert (deadline.status, deadline.expected_at) == ("at_risk", None)
    assert deadline.summary == "Will not be ready by 08:00 UTC on Wed 11 Feb: load in orders has failed."
    [incident] = harness.list_open_incidents()
    assert incident.alerts[0].kind == "task_failed"
    assert "deadline_at_risk" in [alert.kind for alert in incident.alerts]


def test_dags_that_read_each_others_tables_have_a_forecast(harness):
    harness.add_dag("orders", "0 4 * * *", {"load": 60}, task_fields={"load": {"inlets": [RATES], "outlets": [ORDERS]}})
    harness.add_dag(
        "finance", "0 6 * * *", {"build": 30}, task_fields={"build": {"inlets": [ORDERS], "outlets": [RATES]}}
    )
    harness.plan_history("orders", "04:00")
    harness.plan_history("finance", "06:00")
    assert is_close_to(harness.create_deadline().expected_at, "06:30")


def test_hourly_dags_that_read_each_others_tables_are_not_simulated_beyond_their_next_run(harness, monkeypatch):
    names = ["finance", *(f"dag{index}" for index in range(11))]
    for name, inputs in zip(names, (names[index + 1 : index + 4] for index in range(12)), strict=True):
        lineage_fields = {
            "inlets": [f"{ORDERS}_{input_name}" for input_name in inputs],
            "outlets": [f"{ORDERS}_{name}"],
        }
        harness.add_dag(name, "0 * * * *", {"load": 10}, task_fields={"load": lineage_fields})
        for hour in range(-8, 3):
            harness.plan_run(name, parse_time("00:00") + timedelta(hours=hour))
    assert is_close_to(harness.create_deadline("23:30").expected_at, "23:10")

    simulated_runs, estimate_task = [], Forecast._estimate_task
    monkeypatch.setattr(
        Forecast,
        "_estimate_task",
        lambda self, run, *args: simulated_runs.append(run) or estimate_task(self, run, *args),
    )
    harness.advance_to("03:01")
    assert len(simulated_runs) == 1
    harness.send_facts(f.Dag(observed_at=parse_time("03:01"), dag_id="dag1", is_paused=True))
    assert "dag1 is paused" in harness.list_alerts()[0].summary


def test_an_externally_triggered_dag_is_expected_at_its_median_time(harness):
    harness.add_dag("finance", None, {"build": 30})
    harness.plan_history("finance", "05:15", run_type="manual")
    assert is_close_to(harness.create_deadline().expected_at, "05:45")


def test_a_paused_dag_puts_its_deadline_at_risk(finance_harness):
    finance_harness.create_deadline()
    finance_harness.send_facts(
        f.Dag(observed_at=finance_harness.now + timedelta(seconds=1), dag_id="finance", is_paused=True)
    )
    assert "finance is paused" in finance_harness.list_alerts()[0].summary


def test_a_chain_of_thousands_of_tasks_is_simulated():
    names = [f"t{index}" for index in range(2000)]
    task_definitions = {
        name: TaskDefinition(names[index - 1 : index] if index else []) for index, name in enumerate(names)
    }
    tasks = {name: TaskTimes("success", 1, index + 1, index + 1, index + 2) for index, name in enumerate(names)}
    past_runs = [RunTimes(index, "", 1, "success", 1, 2001, True, tasks) for index in range(5)]
    running = RunTimes(9, "", 5000, "running", 5000, None, True, {})

    class StubDataSource:
        def get_dag_state(self, dag_pk):
            return dag_state

        def get_runs(self, dag_pk, since):
            return [running]

        def get_task_times(self, run):
            return run.tasks

    dag_state = DagState(
        build_dag_profile(1, task_definitions, past_runs, DagDependencies({}, {}, [], []), {}), None, None, False, False
    )
    assert Forecast(StubDataSource(), 5000).estimate_completion(ForecastStep(1, ""), 0).get_quantiles()[
        1
    ] == pytest.approx(7000)


def test_next_run_at_advancing_before_the_due_run_is_reported_is_not_a_risk(harness):
    harness.add_dag("finance", "a timetable", {"build": 30}, next_run_at=parse_time("06:00"))
    harness.plan_history("finance", "06:00")
    assert is_close_to(harness.create_deadline().expected_at, "06:30")
    harness.advance_to("06:01")
    harness.send_facts(f.Dag(observed_at=harness.now, dag_id="finance", next_run_at=parse_time("06:00", 1)))
    assert (harness.get_deadline().status, harness.list_alerts()) == ("on_track", [])


def test_an_interval_is_counted_from_the_last_run(harness):
    harness.add_dag("finance", "every day", {"build": 30}, interval_s=86400)
    harness.plan_history("finance", "05:10")
    assert is_close_to(harness.create_deadline().expected_at, "05:40")
