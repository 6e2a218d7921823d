from datetime import UTC, datetime, timedelta

import pytest

from dagwatch.domain.facts import Dag, Heartbeat, Run, Task, Try
from tests.query_parameters import select_parameters

pytestmark = pytest.mark.both_databases

NOW = datetime.now(UTC)
RUN_ID_WITH_PLUS = "scheduled__2026-03-01T00:00:00+00:00"


def get_response(api, path, **params):
    return api.get(f"/api/v1/{path}", params=select_parameters(path, source="prod") | params)


def make_run(dag_id, run_id, state, minutes_ago=0):
    return Run(
        observed_at=NOW, dag_id=dag_id, run_id=run_id, state=state, run_after=NOW - timedelta(minutes=minutes_ago)
    )


def test_pagination_returns_each_run_once_newest_first_even_with_equal_times(api, ingest_facts):
    ingest_facts(*(make_run("a", f"r{n}", "success", n // 2) for n in range(7)))
    items, cursor = [], ""
    while cursor is not None:
        page = get_response(api, "runs", dag_id="a", limit=2, cursor=cursor).json()
        items, cursor = items + page["items"], page["next"]
    assert sorted(item["run_id"] for item in items) == [f"r{n}" for n in range(7)]
    assert [item["run_after"] for item in items] == sorted((item["run_after"] for item in items), reverse=True)
    assert get_response(api, "runs", cursor="nonsense").status_code == 400


def test_unknown_id_returns_404_instead_of_a_similar_id(api, ingest_facts):
    ingest_facts(make_run("a/b.ü", RUN_ID_WITH_PLUS, "success"))
    assert get_response(api, "run", dag_id="a/b.ü", run_id=RUN_ID_WITH_PLUS).json()["run_id"] == RUN_ID_WITH_PLUS
    assert get_response(api, "run", dag_id="a/b.ü", run_id=RUN_ID_WITH_PLUS.replace("+", " ")).status_code == 404
    assert get_response(api, "dag", dag_id="\0").status_code == 404


def test_dags_are_filtered_by_text_tag_owner_and_state(api, ingest_facts):
    ingest_facts(
        Dag(observed_at=NOW, dag_id="sales_daily", tags=["finance"], owners=["data"]),
        Dag(observed_at=NOW, dag_id="salesXdaily", is_paused=True),
        make_run("sales_daily", "1", "success", 9),
        make_run("sales_daily", "2", "failed", 5),
        make_run("sales_daily", "3", "running"),
    )
    for filters in ({"q": "S_D"}, {"tag": "finance"}, {"owner": "data"}, {"state": "failed"}, {"state": "running"}):
        assert [
            (dag["dag_id"], dag["success_rate"]) for dag in get_response(api, "dags", **filters).json()["items"]
        ] == [("sales_daily", 0.5)]
    counts = get_response(api, "overview").json()
    assert [counts[name] for name in ("dags", "paused", "failing", "running", "runs_24h", "failed_24h")] == [
        2,
        1,
        1,
        1,
        3,
        1,
    ]


def test_mapped_task_is_one_cell_with_its_highest_priority_state(api, ingest_facts):
    key = {"observed_at": NOW, "dag_id": "a", "run_id": "r", "task_id": "each"}
    ingest_facts(
        Task(observed_at=NOW, dag_id="a", task_id="start", downstream_task_ids=["each"]),
        Task(observed_at=NOW, dag_id="a", task_id="each", is_mapped=True),
        Try(**key, map_index=0, try_number=1, state="failed"),
        Try(**key, map_index=0, try_number=2, state="success"),
        Try(**key, map_index=1, try_number=1, state="running"),
    )
    tasks = get_response(api, "tasks", dag_id="a").json()["items"]
    assert [(task["task_id"], task["upstream_task_ids"]) for task in tasks] == [("start", []), ("each", ["start"])]
    assert get_response(api, "grid", dag_id="a").json()["items"][0]["task_states"] == {"each": "running"}
    assert get_response(api, "run-tasks", dag_id="a", run_id="r").json()["items"][0]["mapped_states"] == {
        "success": 1,
        "running": 1,
    }


@pytest.mark.parametrize(
    ("instance_states", "expected_state"),
    [
        (["queued", "deferred"], "deferred"),
        (["running", "restarting"], "restarting"),
        (["success", "removed"], "success"),
        (["success", None], None),
        (["running", "failed", "success"], "failed"),
    ],
)
def test_grid_and_lineage_explorer_agree_on_a_mapped_tasks_state(api, ingest_facts, instance_states, expected_state):
    key = {"observed_at": NOW, "dag_id": "a", "run_id": "r", "task_id": "each", "try_number": 1}
    ingest_facts(
        Task(observed_at=NOW, dag_id="a", task_id="each", is_mapped=True),
        *(Try(**key, map_index=index, state=state) for index, state in enumerate(instance_states)),
    )
    [grid_run] = get_response(api, "grid", dag_id="a").json()["items"]
    [run_task] = get_response(api, "run-tasks", dag_id="a", run_id="r").json()["items"]
    nodes = get_response(api, "lineage/explore", dag_id="a", task_id="each").json()["nodes"]
    [node] = [node for node in nodes if node["kind"] == "task"]
    assert [grid_run["task_states"]["each"], run_task["state"], node["state"]] == [expected_state] * 3


@pytest.mark.parametrize(
    ("version", "expected_path"),
    [
        ("3.4.1", "/dags/a/runs/x%2B1/tasks/t?try_number=1"),
        ("2.11.2", "/dags/a/grid?dag_run_id=x%2B1&task_id=t&tab=logs"),
    ],
)
def test_log_link_opens_the_try_in_airflow(api, ingest_facts, version, expected_path):
    ingest_facts(
        Heartbeat(observed_at=NOW, airflow_version=version, web_url="https://airflow.example"),
        Try(observed_at=NOW, dag_id="a", run_id="x+1", task_id="t", try_number=1, state="success"),
    )
    assert (
        get_response(api, "task-instances", dag_id="a", run_id="x+1").json()["items"][0]["log_url"]
        == f"https://airflow.example{expected_path}"
    )
