import pytest

from dagwatch.deadlines import profile_cache
from dagwatch.deadlines.evaluation import update_deadlines
from dagwatch.deadlines.store import find_deadline_id
from dagwatch.domain import facts as f
from tests.deadlines.conftest import parse_time

ORDERS = "postgres://db:5432/shop/core/orders"


def send_task(harness, dag_id, task_id, **fields):
    harness.send_facts(f.Task(observed_at=harness.now, dag_id=dag_id, task_id=task_id, **fields))


def reorder_tasks(harness):
    send_task(harness, "finance", "extract", downstream_task_ids=[])


def add_older_runs(harness):
    for day_offset in range(-30, -10):
        harness.plan_run("finance", parse_time("06:00", day_offset), load=100)


def correct_a_past_try(harness):
    start = parse_time("06:00", -1)
    key = {"dag_id": "finance", "run_id": start.isoformat(), "task_id": "extract", "try_number": 1}
    harness.send_facts(f.Try(observed_at=harness.now, **key, state="success", ended_at=parse_time("06:02", -1)))


def add_a_writer_of_the_input(harness):
    send_task(harness, "orders", "copy", outlets=[ORDERS])


@pytest.mark.both_databases
@pytest.mark.parametrize("change", [reorder_tasks, add_older_runs, correct_a_past_try, add_a_writer_of_the_input])
def test_a_replica_with_cached_profiles_forecasts_like_a_new_one(finance_harness, change):
    harness = finance_harness
    harness.add_dag("orders", "0 3 * * *", {"copy": 30})
    send_task(harness, "finance", "extract", inlets=[ORDERS])
    harness.plan_history("orders", "03:00")
    harness.plan_run("orders", parse_time("03:00"), failing_task_id="copy")
    # The profile of a DAG that was first seen just now expires at once.
    harness.advance_to("05:00")
    old_forecast = harness.create_deadline()

    harness.advance_to("05:01")
    change(harness)
    cached_forecast = harness.advance_to("05:02")
    profile_cache._caches.clear()
    with harness.db.read() as conn:
        deadline_ids = [find_deadline_id(conn, "Finance")]
    update_deadlines(harness.db, deadline_ids, harness.now)
    assert get_forecast(cached_forecast) == get_forecast(harness.get_deadline()) != get_forecast(old_forecast)


def get_forecast(deadline):
    return deadline.status, deadline.earliest_at, deadline.expected_at, deadline.latest_at


def test_a_decision_does_not_depend_on_a_cached_profile(finance_harness, monkeypatch):
    harness = finance_harness
    harness.add_dag("orders", "0 3 * * *", {"copy": 30})
    send_task(harness, "finance", "extract", inlets=[ORDERS])
    harness.plan_history("orders", "03:00")
    harness.plan_run("finance", parse_time("06:00"))
    harness.advance_to("07:50")
    # Simulates a change that no checksum covers.
    monkeypatch.setattr(profile_cache, "_load_checksums", lambda conn, dags: {dag.id: 0 for dag in dags})
    assert harness.create_deadline().status == "met"
    harness.advance_to("07:55")
    add_a_writer_of_the_input(harness)
    assert harness.advance_to("07:56").status == "met"
    assert harness.advance_to("08:00").status == "missed"
