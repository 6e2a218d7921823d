from datetime import UTC, datetime, timedelta

import pytest

from dagwatch.domain.facts import Run
from dagwatch.operations.rerun_selection import evaluate_rerun, select_incomplete
from dagwatch.operations.task_graph import TEARDOWN_RULE, TaskGraph
from dagwatch.operations.teardown import evaluate_teardowns, filter_schedulable, find_waiting_run

START = datetime(2026, 1, 1, tzinfo=UTC)


def format_time(seconds):
    return None if seconds is None else (START + timedelta(seconds=seconds)).isoformat()


def make_graph(edges, **trigger_rules):
    """`edges` lists pairs of one-letter task ids, such as "ab bc"."""
    return TaskGraph(
        {
            "task_id": task_id,
            "downstream_task_ids": [target for source, target in edges.split() if source == task_id],
            "trigger_rule": trigger_rules.get(task_id, "all_success"),
            "retry_delay": {"days": 0, "seconds": 60, "microseconds": 0},
        }
        for task_id in sorted(set(edges) - {" "})
    )


def make_instance(task_id, state, start_s=None, end_s=None, **fields):
    times = {"start_date": format_time(start_s), "end_date": format_time(end_s), "duration": end_s and end_s - start_s}
    key = {"dag_id": "etl", "task_id": task_id, "map_index": -1, "try_number": 1, "max_tries": 0}
    return key | times | {"state": state} | fields


@pytest.mark.parametrize(
    ("b", "d", "expected_ids"),
    [
        pytest.param(("skipped", 5, 5), ("failed", 10, 50), "d", id="skipped by the branch a"),
        pytest.param(("skipped", 11, 20), ("failed", 10, 50), "d", id="skipped itself"),
        pytest.param(("skipped", 50, 50), ("failed", 10, 50), "bcd", id="queued at the stop"),
        pytest.param(("skipped", 1, 1), ("failed", 10, 50), "bcd", id="timestamps of an earlier try"),
        pytest.param(("skipped", 11, None), ("success", 10, 50), "bc", id="timeout on Airflow 2"),
        pytest.param(("skipped", 11, 61), ("failed", 10, 50), "bcd", id="timeout on Airflow 3"),
        pytest.param(("skipped", 11, 20), ("success", 10, 50), "bc", id="rescheduled at the timeout"),
        pytest.param((None,), ("success", 10, 50), "bc", id="never scheduled"),
    ],
)
def test_interrupted_instances_are_selected_and_those_skipped_by_the_dag_are_not(b, d, expected_ids):
    instances = [make_instance("a", "success", 2, 10), make_instance("b", *b), make_instance("d", *d)]
    instances.append(make_instance("c", "skipped", 50, 50))
    run = Run(observed_at=START, dag_id="etl", run_id="r", state="failed", ended_at=START + timedelta(seconds=60))
    selected_rows = select_incomplete(make_graph("ab bc ad"), instances, run)
    assert "".join(sorted(row["task_id"] for row in selected_rows)) == expected_ids


def test_task_that_waited_for_a_retry_at_the_stop_is_selected():
    instances = [make_instance("a", "skipped", 1, 5, max_tries=3), make_instance("b", "failed", 1, 50)]
    run = Run(observed_at=START, dag_id="etl", run_id="r", state="failed")
    assert len(select_incomplete(make_graph("ac bc"), instances, run)) == 2


@pytest.mark.parametrize(
    ("state", "run_state", "expected"),
    [
        ("failed", "success", ("failed", "a failed.")),
        ("skipped", "failed", ("failed", "The run failed before a finished.")),
        ("skipped", "success", ("success", "Airflow skipped a.")),
        ("success", "success", ("success", None)),
    ],
)
def test_rerun_is_evaluated_by_its_task_instances(state, run_state, expected):
    assert (
        evaluate_rerun([make_instance("a", state), make_instance("b", "success")], run_state, {("a", -1)}) == expected
    )


@pytest.mark.parametrize(
    ("first_state", "now_s", "expected_ids"),
    [(None, 0, ["t"]), ("running", 0, []), ("up_for_retry", 69, []), ("up_for_retry", 70, ["t"]), ("failed", 0, ["u"])],
)
def test_dag_is_unpaused_only_for_a_teardown_that_can_be_scheduled(first_state, now_s, expected_ids):
    graph = make_graph("st tu", t=TEARDOWN_RULE, u=TEARDOWN_RULE)
    instances = [make_instance("s", "success"), make_instance("t", first_state, 0, 10), make_instance("u", None)]
    rows = filter_schedulable(graph, instances, START + timedelta(seconds=now_s))
    assert [row["task_id"] for row in rows] == expected_ids


def test_due_run_waits_only_if_airflow_cannot_drain_the_dag():
    dag_row = {"next_dagrun_create_after": None, "next_dagrun_data_interval_end": format_time(-1)}
    assert find_waiting_run(dag_row, [], "r", START) == "the next scheduled run"
    assert find_waiting_run(dag_row | {"scheduling_state": "paused"}, [], "r", START) is None
    assert find_waiting_run(dag_row, [], "r", START - timedelta(hours=1)) is None


@pytest.mark.parametrize(
    ("setup_state", "teardown_state", "expected_phase"),
    [
        ("success", "success", "ended"),
        ("skipped", "skipped", "ended"),
        ("success", "skipped", "failed"),
        ("success", "failed", "failed"),
        ("failed", "upstream_failed", "failed"),
    ],
)
def test_teardown_that_may_have_left_resources_is_reported_as_failed(setup_state, teardown_state, expected_phase):
    instances = [make_instance("s", setup_state), make_instance("t", teardown_state)]
    assert evaluate_teardowns(make_graph("st", t=TEARDOWN_RULE), instances)[0] == expected_phase
