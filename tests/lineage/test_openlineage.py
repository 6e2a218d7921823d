import gzip
import itertools
import json
import random
import re
import uuid
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from openlineage.client import OpenLineageClient, event_v2
from openlineage.client.facet_v2 import schema_dataset

from dagwatch import worker
from dagwatch.catalog.sources import add_source
from dagwatch.db.schema import metadata
from tests.conftest import create_auth_headers
from tests.lineage.events import DB_NAMESPACE, build_dataset, build_event, format_edges, get_node_names, get_timestamp
from tests.recordings.record import load_recording

PRODUCERS = ["airflow", "dbt", "dbt-structured-logs", "python-client"]


def load_events(producer):
    return [request["body"] for request in load_recording(f"openlineage-{producer}")]


def build_task_event(task_id, kind, minute, try_number=1, retries=0, **options):
    facet = {
        "dag": {"dag_id": "d", "owner": "data", "tags": "['x']", "timetable": {}},
        "dagRun": {"dag_id": "d", "run_id": "r", "run_type": "manual", "start_date": get_timestamp(0).isoformat()},
        "task": {"task_id": task_id, "retries": retries, "operator_class": "BashOperator"},
        "taskInstance": {"try_number": try_number},
    }
    parent = {"run": build_dag_event("START", 0)["run"], "job": {"namespace": "jobs", "name": "d"}}
    return build_event(
        f"d.{task_id}", kind=kind, minute=minute, run_facets={"airflow": facet, "parent": parent}, **options
    )


def build_dag_event(kind, minute, **states):
    """Identifies the run only by its OpenLineage run id, as older providers do."""
    job_type = {"jobType": {"integration": "AIRFLOW", "jobType": "DAG"}}
    return build_event(
        "d", kind=kind, minute=minute, run="r", job_facets=job_type, run_facets={"airflowState": {"tasksState": states}}
    )


def get_tries(api, dag_id="d", run_id="r"):
    response = api.get(
        "/api/v1/task-instances", params={"source": "prod", "dag_id": dag_id, "run_id": run_id, "limit": 1000}
    )
    return {(item["task_id"], item["map_index"], item["try_number"]): item for item in response.json()["items"]}


def read_snapshot(api):
    """Returns the lineage graphs, datasets, runs and tries that the API serves."""
    snapshot = {}
    for node in api.get("/api/v1/lineage/search", params={"limit": 1000}).json()["items"]:
        if node["kind"] != "task":
            snapshot[node["id"]] = api.get("/api/v1/lineage/graph", params={"node": node["id"]}).json()
        if node["kind"] == "dataset":
            snapshot[node["id"], "page"] = api.get("/api/v1/lineage/dataset", params={"node": node["id"]}).json()
    for run in api.get("/api/v1/runs", params={"source": "prod", "limit": 1000}).json()["items"]:
        run_key = run["dag_id"], run["run_id"]
        snapshot[run_key] = run["state"], run["started_at"], run["ended_at"]
        for key, item in get_tries(api, *run_key).items():
            snapshot[*run_key, *key] = item["state"], item["started_at"], item["ended_at"], item["error"]
    return snapshot


@pytest.fixture
def replay_batches(api, app, create_database):
    def replay_batches(batches, dialect="sqlite"):
        app.state.db = db = create_database(dialect)
        with db.write() as conn:
            source = add_source(conn, "prod", datetime.now(UTC))
        headers = create_auth_headers(db, source=source)
        api.headers.update(create_auth_headers(db, "can_admin"))
        for batch in batches:
            assert api.post("/api/v1/lineage/batch", json=batch, headers=headers).json()["status"] == "success"
        return read_snapshot(api)

    return replay_batches


@pytest.mark.parametrize("producer", PRODUCERS)
def test_recorded_events_give_the_same_graph_in_any_order_and_twice(replay_batches, producer):
    events = load_events(producer)
    expected = replay_batches([item] for item in events)
    assert any("edges" in value and value["edges"] for value in expected.values())
    assert replay_batches([item] for item in reversed(events)) == expected
    random.Random(1).shuffle(events)
    assert replay_batches([events[offset::7] for offset in range(7)] * 2, "postgresql") == expected


def test_recorded_airflow_events_fill_the_catalog_and_the_graph(send_events, api, get_lineage):
    def get_states(dag_id):
        return {key: item["state"] for key, item in get_tries(api, dag_id, "r1").items()}

    send_events(*load_events("airflow"))
    assert format_edges(get_lineage("graph", dag_id="sql")) >= {
        "wh.public.raw_orders > sql.load",
        "sql.load > wh.public.orders",
        "wh.public.orders > sql.hook",
        "sql.hook > wh.public.totals",
    }
    assert format_edges(get_lineage("graph", dag_id="basic")) >= {
        "basic.trigger > child",
        "basic.flaky > waiter.wait",
        "orders.csv > consumer",
    }
    states = get_states("basic")
    assert (states["self_skipping", -1, 1], states["not_taken", -1, 0]) == ("skipped", "skipped")
    assert states["mapped", 1, 1] == "success"
    assert get_states("marked_run") == {
        ("downstream", -1, 0): "skipped",
        ("first", -1, 1): "failed",
        ("second", -1, 1): "failed",
    }
    assert get_states("cleared") == {("work", -1, 1): "failed", ("work", -1, 2): "success"}


def test_recorded_running_task_that_was_marked_as_success_stays_successful(send_events, api):
    send_events(*load_events("airflow"))
    assert get_tries(api, "marked_task", "r1")["sleep", -1, 1]["state"] == "success"


@pytest.mark.parametrize("producer", ["dbt", "dbt-structured-logs"])
def test_recorded_dbt_events_link_models_and_report_the_failed_test(send_events, api, db, producer):
    send_events(*load_events(producer))
    worker.drain_jobs(db, datetime.now(UTC))
    params = {"namespace": "postgres://warehouse.example:5432", "name": "wh.public.stg_orders"}
    graph = api.get("/api/v1/lineage/graph", params=params).json()
    # The two modes of dbt-ol give a model's job different prefixes and suffixes.
    assert {re.sub(r"[\w.]*shop\.|\.build\.run", "", edge) for edge in format_edges(graph)} >= {
        "wh.public.raw_orders > stg_orders",
        "stg_orders > wh.public.stg_orders",
        "wh.public.stg_orders > revenue",
        "revenue > wh.public.revenue",
    }
    columns = api.get("/api/v1/lineage/dataset", params=params).json()["columns"]
    assert [column["name"] for column in columns] == ["id", "amount"]
    [incident] = api.get("/api/v1/incidents").json()["items"]
    [alert] = incident["alerts"]
    assert alert["kind"] == "check_failed"
    assert "wh.public.revenue" in alert["summary"]


def test_recorded_client_events_join_datasets_across_events_and_symlinks(send_events, get_lineage):
    send_events(*load_events("python-client"))
    node_ids = {node["name"]: node["id"] for node in get_lineage("search", kind="dataset")["items"]}
    assert node_ids.keys() == {"default.clicks", "default.daily", "shop.web.pages", "daily"}
    assert format_edges(get_lineage("graph", node=node_ids["default.daily"])) >= {
        "app.create_table > default.clicks",
        "default.clicks > app.insert",
        "shop.web.pages > app.insert",
        "app.insert > default.daily",
        "default.daily > app.export",
        "app.export > daily",
    }
    assert get_lineage("dataset", node=node_ids["default.daily"])["last_write"]["rows"] == 12


def test_final_task_states_are_inferred_from_the_end_of_the_run_in_any_order(replay_batches):
    events = [
        build_task_event("killed", "START", 1),
        build_task_event("killed", "START", 2, try_number=2),
        build_task_event("skips", "COMPLETE", 3),
        build_dag_event("FAIL", 4, killed="failed", skips="skipped", never="upstream_failed"),
    ]
    for order in list(itertools.permutations(events))[::4]:
        states = {
            key: value[0] for key, value in replay_batches([item] for item in order).items() if key[:2] == ("d", "r")
        }
        assert states == {
            ("d", "r"): "failed",
            ("d", "r", "killed", -1, 1): "failed",
            ("d", "r", "killed", -1, 2): "failed",
            ("d", "r", "skips", -1, 1): "skipped",
            ("d", "r", "never", -1, 0): "upstream_failed",
        }


def test_a_mark_outranks_the_failure_of_the_terminated_process_in_any_order(replay_batches):
    start = build_task_event("t", "START", 1)
    job_type = {"jobType": {"integration": "AIRFLOW", "jobType": "TASK"}}
    mark = build_event("d.t", minute=2, job_facets=job_type, run_facets={"parent": start["run"]["facets"]["parent"]})
    for order in itertools.permutations([start, mark, build_task_event("t", "FAIL", 3)]):
        snapshot = replay_batches([item] for item in order * 2)
        tries = {key[2:]: value[:3] for key, value in snapshot.items() if key[:3] == ("d", "r", "t")}
        assert tries == {("t", -1, 1): ("success", "2026-03-01T00:01:00Z", "2026-03-01T00:02:00Z")}


def test_a_late_start_event_does_not_overwrite_a_final_state(send_events, api):
    for index, order in enumerate(itertools.permutations([("START", 1), ("RUNNING", 2), ("COMPLETE", 2)])):
        for kind, minute in order:
            send_events(build_task_event(f"t{index}", kind, minute))
    actual = [(item["state"], item["started_at"], item["ended_at"]) for item in get_tries(api).values()]
    assert actual == [("success", "2026-03-01T00:01:00Z", "2026-03-01T00:02:00Z")] * 6


def test_repeated_events_open_one_incident(send_events, api, db):
    failure = build_task_event("t", "FAIL", 1)
    failure["run"]["facets"]["errorMessage"] = {"message": "no route to postgres://me:hunter2@db"}
    for _ in range(2):
        send_events(build_task_event("t", "START", 0), failure, build_dag_event("FAIL", 2, t="failed"))
        worker.drain_jobs(db, datetime.now(UTC))
    (incident,) = api.get("/api/v1/incidents", params={"status": "open"}).json()["items"]
    assert {alert["dag_id"] for alert in incident["alerts"]} == {"d"}
    assert get_tries(api)["t", -1, 1]["error"] == "no route to postgres://me:***@db"


def test_the_official_client_needs_only_a_url_and_an_api_key(server, push_headers, monkeypatch):
    monkeypatch.setenv("OPENLINEAGE_URL", str(server.base_url))
    monkeypatch.setenv("OPENLINEAGE_API_KEY", push_headers["Authorization"].removeprefix("Bearer "))
    client, now = OpenLineageClient(), datetime.now(UTC).isoformat()
    schema = schema_dataset.SchemaDatasetFacet([schema_dataset.SchemaDatasetFacetFields("id", "int")])
    run = {"eventTime": now, "run": event_v2.Run(str(uuid.uuid4())), "job": event_v2.Job("jobs", "ran")}
    client.emit(
        event_v2.RunEvent(eventType=event_v2.RunState.START, outputs=[event_v2.OutputDataset(DB_NAMESPACE, "a")], **run)
    )
    client.emit(event_v2.RunEvent(eventType=event_v2.RunState.COMPLETE, **run))
    client.emit(
        event_v2.JobEvent(
            eventTime=now, job=event_v2.Job("jobs", "static"), inputs=[event_v2.InputDataset(DB_NAMESPACE, "a")]
        )
    )
    client.emit(
        event_v2.DatasetEvent(
            eventTime=now, dataset=event_v2.StaticDataset(DB_NAMESPACE, "a", facets={"schema": schema})
        )
    )
    details = server.get("/api/v1/lineage/dataset", params={"namespace": DB_NAMESPACE, "name": "a"}).json()
    assert [item["node"]["name"] for item in details["writers"] + details["readers"]] == ["ran", "static"]
    assert (details["columns"][0]["name"], details["last_write"]["by"]["name"]) == ("id", "ran")


@pytest.mark.both_databases
def test_facets_are_stored_without_sql_literals(send_events, get_lineage, db):
    def build_column_lineage(table, column):
        return {"fields": {"total": {"inputFields": [{"namespace": DB_NAMESPACE, "name": table, "field": column}]}}}

    output = build_dataset(
        "b", columnLineage=build_column_lineage("A", "amount"), ownership={"owners": [{"name": "team:b"}]}
    )
    output["outputFacets"] = {"outputStatistics": {"rowCount": 12, "size": 340}}
    sql = {"sql": {"query": "insert into b select amount from a where card = '4111-secret' and pin = 987654"}}
    send_events(
        build_event("j", ["a"], [output], job_facets=sql),
        build_event("k", ["b"], [build_dataset("c", columnLineage=build_column_lineage("b", "TOTAL"))]),
    )
    details = get_lineage("dataset", "b")
    assert (details["owners"], details["last_write"]["rows"], details["columns"][0]["name"]) == (
        ["team:b"],
        12,
        "total",
    )
    steps = get_lineage("column", "a", column="amount")["steps"]
    assert [(step["by"]["name"], step["dataset"]["name"]) for step in steps] == [("j", "b"), ("k", "c")]
    (evidence,) = get_lineage("evidence", before=details["writers"][0]["node"]["id"], after=details["node"]["id"])[
        "items"
    ]
    assert evidence["sql"].lower().startswith("insert into b")
    with db.read() as conn:
        stored = str([conn.execute(sa.select(table)).all() for table in metadata.tables.values()])
    assert "4111-secret" not in stored
    assert "987654" not in stored


@pytest.mark.parametrize(("input_count", "expected_count", "is_truncated"), [(200, 200, False), (600, 250, True)])
def test_a_column_trace_limits_each_direction_separately(
    send_events, get_lineage, input_count, expected_count, is_truncated
):
    def build_column_lineage(table, columns):
        return {"inputFields": [{"namespace": DB_NAMESPACE, "name": table, "field": column} for column in columns]}

    total = {"total": build_column_lineage("a", [f"part{index}" for index in range(input_count)])}
    copies = {f"copy{n}": build_column_lineage("b", ["total"]) for n in range(100)}
    send_events(
        build_event("j", ["a"], [build_dataset("b", columnLineage={"fields": total})]),
        build_event("k", ["b"], [build_dataset("c", columnLineage={"fields": copies})]),
    )
    trace = get_lineage("column", "b", column="total")
    directions = [step["direction"] for step in trace["steps"]]
    assert (directions.count("upstream"), directions.count("downstream")) == (expected_count, 100)
    assert trace["truncated"] == is_truncated


@pytest.mark.both_databases
def test_invalid_events_are_reported_and_malformed_facets_are_tolerated(api, push_headers, get_lineage):
    malformed = build_event(
        "odd\0", ["a"], [build_dataset("nul\0", schema=7, symlinks=None, novel={"x": 1})], job_facets={"sql": []}
    )
    malformed["eventTime"] = "2026-03-01T00:00"
    batch = [
        malformed,
        {"eventTime": "yesterday", "job": malformed["job"]},
        7,
        {"eventTime": malformed["eventTime"]},
        build_event("good", ["a"]),
    ]
    response = api.post("/api/v1/lineage/batch", json=batch, headers=push_headers).json()
    assert (response["status"], [item["index"] for item in response["failed_events"]]) == (
        "partial_success",
        [0, 1, 2, 3],
    )
    assert get_node_names(get_lineage("graph", "a")) == {"a", "good", "odd\ufffd", "nul\ufffd"}
    for body in (b"", b"{", b"[]", b"\xff", b'{"eventTime": "2026-03-01", "x": ' + b"[" * 100_000):
        assert api.post("/api/v1/lineage", content=body, headers=push_headers).status_code == 400


def test_gzip_is_read_up_to_the_limit(api, push_headers):
    def post_event(padding, headers=push_headers):
        body = gzip.compress(json.dumps(build_event("j")).encode() + b" " * padding, 1)
        return api.post("/api/v1/lineage", content=body, headers=headers | {"Content-Encoding": "gzip"}).status_code

    assert [
        post_event(63 * 2**20),
        post_event(64 * 2**20),
        post_event(0, {"Authorization": "Bearer no"}),
        post_event(0, {}),
    ] == [
        200,
        413,
        401,
        403,
    ]


def test_a_sparse_airflow_facet_still_fills_the_catalog(send_events, api):
    sparse_event = build_task_event("t", "FAIL", 1)
    facet = sparse_event["run"]["facets"]["airflow"]
    facet["dagRun"] = {"run_id": "r", "start_date": "2026-03-01T06:00:00"}
    del facet["taskInstance"]
    send_events(sparse_event)
    assert get_tries(api)["t", -1, 1]["state"] == "failed"
    assert api.get("/api/v1/runs?source=prod").json()["items"][0]["started_at"] == "2026-03-01T06:00:00Z"


def test_a_task_without_events_takes_its_state_from_the_latest_end_of_its_run(send_events, api):
    send_events(build_task_event("t", "FAIL", 1), build_dag_event("FAIL", 2, t="failed", after="upstream_failed"))
    send_events(
        build_task_event("t", "COMPLETE", 5, try_number=2), build_dag_event("COMPLETE", 6, t="success", after="success")
    )
    assert get_tries(api)["after", -1, 0]["state"] == "success"
