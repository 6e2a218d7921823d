from datetime import timedelta
from itertools import permutations

import pytest

from dagwatch.domain.facts import DatasetName, Task
from dagwatch.domain.lineage_facts import Check, TaskName

ORDERS = DatasetName("postgres://db:5432", "shop.public.orders")


def make_check(harness, passed, seconds=0, **fields):
    fields = {"dataset": ORDERS, "name": "not_null", "column": "id"} | fields
    return Check(observed_at=harness.now + timedelta(seconds=seconds), passed=passed, **fields)


@pytest.mark.both_databases
def test_failed_checks_on_a_dataset_are_one_incident_attributed_to_its_writer(harness):
    harness.ingest_facts(Task(observed_at=harness.now, dag_id="extract", task_id="load", outlets=[ORDERS]))
    harness.ingest_facts(
        make_check(harness, False, message="3 nulls", by=TaskName("quality", "test")),
        make_check(harness, False, name="unique"),
    )
    (incident,) = harness.list_incidents()
    assert (incident.title, incident.error) == ("A check on shop.public.orders failed", "3 nulls")
    assert [(alert.dag_id, alert.task_id) for alert in incident.alerts] == [("extract", "load")] * 2
    harness.ingest_facts(make_check(harness, True, 1, dataset=DatasetName("postgresql://DB", "SHOP.public.Orders")))
    assert len(harness.list_incidents()) == 1
    harness.ingest_facts(make_check(harness, True, 1, name="unique"))
    assert harness.list_incidents() == []


@pytest.mark.parametrize("order", sorted(set(permutations([(False, 0), (True, 1), (True, 1)]))))
def test_the_latest_result_counts_in_any_order(harness, order):
    for passed, seconds in order:
        harness.ingest_facts(make_check(harness, passed, seconds))
    assert harness.list_incidents() == []


def test_a_check_and_the_task_that_it_failed_are_one_incident(harness):
    harness.ingest_facts(Task(observed_at=harness.now, dag_id="extract", task_id="load", outlets=[ORDERS]))
    harness.ingest_facts(make_check(harness, False, by=TaskName("quality", "test"), run_id="r1"))
    harness.advance_clock(minutes=20)
    harness.raise_alerts(harness.make_failure_alerts("quality", task_id="test"))
    assert harness.list_dag_groups() == [["extract", "quality"]]


def test_a_non_blocking_check_has_severity_note(harness):
    harness.ingest_facts(make_check(harness, False, is_blocking=False))
    assert [incident.severity for incident in harness.list_incidents()] == ["note"]
