from datetime import UTC, datetime, timedelta
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagwatch.catalog.sources import add_source
from dagwatch.domain.facts import Dag, Run, Snapshot, SourceCode, Task, Try, TryDetail
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from tests.query_parameters import select_parameters

pytestmark = pytest.mark.both_databases

START = datetime(2026, 3, 1, tzinfo=UTC)


def make_time(seconds):
    return START + timedelta(seconds=seconds)


def make_run(seconds, state, run_id="r", **fields):
    return Run(observed_at=make_time(seconds), dag_id="etl", run_id=run_id, state=state, **fields)


def make_try(seconds, try_number, state, task_id="load", **fields):
    return Try(
        observed_at=make_time(seconds),
        dag_id="etl",
        run_id="r",
        task_id=task_id,
        try_number=try_number,
        state=state,
        **fields,
    )


@pytest.fixture
def build_catalog(db, api):
    """Ingests batches into a new source, and returns its catalog as the API reports it."""
    source_numbers = iter(range(10_000))

    def build_catalog(batches):
        with db.write() as conn:
            source = add_source(conn, f"s{next(source_numbers)}", START)
            for method, facts in batches:
                ingest_facts(conn, [PreparedFacts(source, method, facts)], START + timedelta(days=1))

        def fetch_items(path, **params):
            params |= select_parameters(path, source=source.name, dag_id="etl")
            body = api.get(f"/api/v1/{path}", params=params).json()
            items = body.get("items", [body])
            return [
                {name: value for name, value in item.items() if name not in ("source", "log_url")} for item in items
            ]

        return {
            "dags": fetch_items("dags"),
            "tasks": fetch_items("tasks", with_retired=True),
            "runs": fetch_items("runs", with_deleted=True),
            "tries": fetch_items("task-instances", run_id="r"),
            "code": fetch_items("dag-code"),
        }

    return build_catalog


@pytest.fixture
def ingest_in_every_order(build_catalog):
    def ingest_in_every_order(*facts):
        first_catalog, *other_catalogs = (
            build_catalog(("plugin", [fact]) for fact in order) for order in permutations(facts)
        )
        assert all(other == first_catalog for other in other_catalogs)
        return first_catalog

    return ingest_in_every_order


def get_try_states(catalog):
    return [(item["map_index"], item["try_number"], item["state"]) for item in catalog["tries"]]


def test_late_start_does_not_reopen_a_finished_run(ingest_in_every_order):
    catalog = ingest_in_every_order(
        make_run(0, "running", started_at=make_time(0), ended_at=None, is_hint=True),
        make_run(5, "running", is_hint=True),
        make_run(9, "success", ended_at=make_time(9), is_hint=True),
    )
    assert [(item["state"], item["duration_ms"]) for item in catalog["runs"]] == [("success", 9000)]


def test_provisional_fact_ends_a_run_that_the_database_last_showed_running(ingest_in_every_order):
    catalog = ingest_in_every_order(
        make_run(1, "running", ended_at=None), make_run(9, "failed", ended_at=make_time(9), is_hint=True)
    )
    assert catalog["runs"][0]["state"] == "failed"


def test_database_state_takes_precedence_over_a_later_provisional_state(ingest_in_every_order):
    catalog = ingest_in_every_order(
        make_run(10, "failed", ended_at=make_time(8)),
        make_try(10, 1, "failed"),
        make_try(30, 1, "success", is_hint=True),
    )
    assert get_try_states(catalog) == [(-1, 1, "failed")]


def test_cleared_run_returns_to_queued_and_keeps_its_previous_try(ingest_in_every_order):
    catalog = ingest_in_every_order(
        make_run(9, "failed", ended_at=make_time(9), is_hint=True),
        make_try(10, 1, "failed", started_at=make_time(1), ended_at=make_time(8)),
        make_run(60, "queued", ended_at=None),
        make_try(60, 1, None, started_at=make_time(1), ended_at=make_time(8)),
    )
    assert (catalog["runs"][0]["state"], catalog["runs"][0]["ended_at"]) == ("queued", None)
    assert get_try_states(catalog) == [(-1, 0, None), (-1, 1, "failed")]


def test_placeholder_try_is_replaced_by_the_next_try(ingest_in_every_order):
    catalog = ingest_in_every_order(make_try(5, 1, "up_for_retry"), make_try(7, 1, None), make_try(9, 2, "success"))
    assert get_try_states(catalog) == [(-1, 1, "failed"), (-1, 2, "success")]


def test_mapped_task_loses_its_placeholder_when_it_expands(ingest_in_every_order):
    catalog = ingest_in_every_order(
        make_try(1, 0, None), make_try(5, 1, "success", map_index=0), make_try(5, 1, "failed", map_index=1)
    )
    assert get_try_states(catalog) == [(0, 1, "success"), (1, 1, "failed")]


def test_renamed_task_is_deactivated_and_keeps_its_history(ingest_in_every_order):
    catalog = ingest_in_every_order(
        Task(observed_at=make_time(0), dag_id="etl", task_id="t2"),
        make_try(1, 1, "success", task_id="t2"),
        Task(observed_at=make_time(9), dag_id="etl", task_id="g.t2"),
        Snapshot(observed_at=make_time(9), of="tasks", dag_id="etl", ids=["g.t2"]),
    )
    assert [(task["task_id"], task["is_active"]) for task in catalog["tasks"]] == [("g.t2", True), ("t2", False)]
    assert [item["task_id"] for item in catalog["tries"]] == ["t2"]


def test_run_snapshot_deactivates_only_runs_inside_its_window(ingest_in_every_order):
    catalog = ingest_in_every_order(
        make_run(50, "success", "old", run_after=make_time(0)),
        make_run(50, "success", "deleted", run_after=make_time(20)),
        make_run(99, "queued", "new", run_after=make_time(30)),
        Snapshot(observed_at=make_time(60), of="runs", dag_id="etl", ids=[], since=make_time(10)),
    )
    assert {item["run_id"]: item["is_active"] for item in catalog["runs"]} == {
        "old": True,
        "deleted": False,
        "new": True,
    }


def test_dag_is_reactivated_when_a_later_snapshot_includes_it(ingest_in_every_order):
    empty_snapshot = Snapshot(observed_at=make_time(5), of="dags", ids=[])
    dag = Dag(observed_at=make_time(0), dag_id="etl", is_active=True)
    assert not ingest_in_every_order(dag, empty_snapshot)["dags"][0]["is_active"]
    assert ingest_in_every_order(dag, empty_snapshot, Snapshot(observed_at=make_time(9), of="dags", ids=["etl"]))[
        "dags"
    ][0]["is_active"]


HISTORY = [
    (
        "pull",
        Dag(observed_at=make_time(0), dag_id="etl", schedule="@daily", tags=["a"], fileloc="etl.py", is_active=True),
    ),
    ("pull", SourceCode(observed_at=make_time(0), fileloc="etl.py", text="old")),
    ("pull", Task(observed_at=make_time(0), dag_id="etl", task_id="gone", operator="Empty")),
    ("pull", Task(observed_at=make_time(0), dag_id="etl", task_id="load", retries=1)),
    ("plugin", make_run(1, "running", run_after=make_time(0), started_at=make_time(1), ended_at=None)),
    ("pull", make_try(2, 0, None)),
    ("pull", make_try(2, 0, None, task_id="each")),
    ("plugin", make_try(3, 1, "running", started_at=make_time(3), is_hint=True)),
    ("plugin", make_try(5, 1, "up_for_retry", ended_at=make_time(5), is_hint=True)),
    (
        "plugin",
        TryDetail(observed_at=make_time(5), dag_id="etl", run_id="r", task_id="load", try_number=1, error="Boom"),
    ),
    ("openlineage", make_try(5, 1, "failed", ended_at=make_time(5), is_hint=True)),
    ("extract", make_try(7, 2, "running", started_at=make_time(6), ended_at=None, pool="default")),
    ("plugin", make_try(8, 2, "success", ended_at=make_time(8), is_hint=True)),
    ("plugin", make_try(9, 2, "failed", started_at=make_time(6), ended_at=make_time(7), pool="default")),
    ("plugin", make_try(9, 1, "skipped", task_id="each", map_index=0)),
    ("openlineage", make_run(9, "failed", ended_at=make_time(9), is_hint=True)),
    ("plugin", make_run(9, "failed", run_after=make_time(0), started_at=make_time(1), ended_at=make_time(9))),
    ("pull", make_run(20, "queued", run_after=make_time(0), started_at=None, ended_at=None)),
    ("pull", make_try(20, 2, None)),
    ("plugin", Dag(observed_at=make_time(21), dag_id="etl", is_paused=True)),
    ("plugin", SourceCode(observed_at=make_time(21), fileloc="etl.py", text="new")),
    ("plugin", Snapshot(observed_at=make_time(21), of="tasks", dag_id="etl", ids=["load"])),
    ("extract", make_try(25, 3, "success", started_at=make_time(22), ended_at=make_time(24))),
    ("openlineage", make_run(26, "success", ended_at=make_time(26), is_hint=True)),
]


@settings(max_examples=12)
@given(data=st.data())
def test_catalog_is_independent_of_fact_order_duplicates_and_ingestion_method(build_catalog, data):
    history = HISTORY[: data.draw(st.integers(8, len(HISTORY)))]
    shuffled = data.draw(st.permutations(history + data.draw(st.lists(st.sampled_from(history), max_size=8))))
    expected = build_catalog([("pull", [fact for _, fact in history])])
    assert build_catalog((method, [fact]) for method, fact in shuffled) == expected
