"""Pushes that exceed a limit or contain one invalid value. A sender that receives a 500 would retry indefinitely."""

import gzip
import json
import random
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest

from dagwatch import worker
from tests.conftest import create_auth_headers
from tests.faults.mutations import FUZZ_MULTIPLIER, MULTIBYTE_TEXT, generate_nested_variants, mutate_json
from tests.ingestion.test_odd import SHOP, TIMES, build_body, build_dag, build_job, build_job_run
from tests.lineage.events import build_dataset, build_event, build_parent_facet
from tests.query_parameters import select_parameters

PLUGIN_PATH, EVENTS_PATH, ODD_PATH = "/api/v1/source/facts?way=plugin", "/api/v1/lineage/batch", "/ingestion/entities"
READ_ROUTES = (
    "overview sources dags dag dag-code tasks runs run grid run-tasks task-instances metrics incidents task-queries"
)
READ_ROUTES += " import-errors lineage/graph lineage/explore lineage/changes lineage/broken-links"
ORDERS_QUERY = "namespace=postgres://db:5432&name=shop.public.orders"


def list_run_routes():
    run = {"source": "prod", "dag_id": "etl", "run_id": "r"}
    return [f"{route}?{urlencode(select_parameters(route, **run))}" for route in READ_ROUTES.split()]


def build_valid_payloads():
    now = datetime.now(UTC)
    observed_at, started_at = now.isoformat(), (now - timedelta(minutes=5)).isoformat()
    dag_fields = {"observed_at": observed_at, "dag_id": "etl"}
    run_fields = dag_fields | {"run_id": "r"}
    try_fields = run_fields | {"task_id": "load", "try_number": 1, "map_index": -1}
    times = {"queued_at": started_at, "started_at": started_at, "ended_at": observed_at}
    lineage_fields = {
        "inlets": ["s3://lake/raw"],
        "outlets": [{"namespace": "postgres://db:5432", "name": "shop.public.orders"}],
    }
    lineage_fields |= {"links": [{"kind": "sensor", "dag_id": "other", "task_id": "end"}]}
    schedule_fields = {
        "schedule": "0 * * * *",
        "interval_s": 3600.0,
        "timezone": "UTC",
        "next_run_at": observed_at,
        "is_active": True,
    }
    query = {"sql": "INSERT INTO a SELECT * FROM b", "conn_type": "postgres", "host": "db", "port": 5432}
    facts = [
        {
            "type": "dag",
            **dag_fields,
            **schedule_fields,
            "tags": ["a"],
            "owners": ["b"],
            "fileloc": "etl.py",
            "max_active_runs": 1,
        },
        {
            "type": "task",
            **dag_fields,
            **lineage_fields,
            "task_id": "load",
            "retries": 1,
            "timeout_s": 9.5,
            "group_id": "g",
        },
        {"type": "run", **run_fields, **times, "state": "failed", "run_after": started_at, "conf": {"day": 1}},
        {
            "type": "run",
            **run_fields,
            "run_id": "next",
            "state": "running",
            "started_at": started_at,
            "run_type": "scheduled",
        },
        {"type": "try", **try_fields, **times, "state": "failed", "pool": "p"},
        {"type": "try_detail", **try_fields, "error": "KeyError: 1", "log": "text", "peak_memory_bytes": 1},
        {"type": "activity", **try_fields, **lineage_fields, "queries": [query]},
        {"type": "listing", **dag_fields, "of": "runs", "ids": ["r", "next"], "since": started_at},
        {"type": "code", "observed_at": observed_at, "fileloc": "etl.py", "text": "from airflow import DAG"},
        {"type": "import_errors", "observed_at": observed_at, "files": [{"fileloc": "a.py", "error": "SyntaxError"}]},
        {
            "type": "heartbeat",
            "observed_at": observed_at,
            "airflow_version": "3.1",
            "scheduler_seen_at": observed_at,
            "interval_s": 30.0,
        },
        {"type": "backlog", "observed_at": observed_at, "spool_id": "s", "waiting": 1, "dropped": 0},
    ]
    orders = build_dataset(
        "shop.public.orders",
        schema={"fields": [{"name": "id", "type": "int", "fields": [{"name": "part"}]}]},
        symlinks={"identifiers": [{"namespace": "s3://lake", "name": "orders"}]},
        columnLineage={"fields": {"id": {"inputFields": [{"namespace": "a", "name": "b", "field": "c"}]}}},
        dataQualityAssertions={"assertions": [{"assertion": "unique", "success": False, "column": "id"}]},
    ) | {"outputFacets": {"outputStatistics": {"rowCount": 1, "size": 1}}}
    airflow_facet = {
        "dagRun": {"dag_id": "etl", "run_id": "r", "start_date": started_at, "conf": {"day": 1}},
        "dag": {"tags": "['a']", "owner": "b", "timetable": {"expression": "0 * * * *", "timezone": "UTC"}},
        "task": {"task_id": "load", "downstream_task_ids": "['end']", "inlets": [{"uri": "s3://lake/raw"}]},
        "taskInstance": {"try_number": 1, "queued_dttm": started_at},
    }
    airflow_job_facets = {"jobType": {"integration": "AIRFLOW", "jobType": "TASK"}}
    events = [
        build_event(
            "spark",
            ["raw"],
            [orders],
            run_facets=build_parent_facet("etl.load"),
            job_facets={"sql": {"query": "SELECT 1"}},
        ),
        build_event(
            "etl.load",
            ["raw"],
            run_facets={"airflow": airflow_facet} | build_parent_facet("etl"),
            job_facets=airflow_job_facets,
        ),
    ]
    table = f"{SHOP}/tables/orders"
    test = {"dataset_list": [table], "expectation": {"column": "id"}}
    result = {"data_quality_test_oddrn": "//t", "status": "FAILED", **TIMES}
    entities = [
        *build_dag(build_job("load", [table])),
        build_job_run("load", "FAILED"),
        {"oddrn": "//t", "name": "unique", "type": "JOB", "data_quality_test": test},
        {"oddrn": "//t/runs/1", "name": "1", "type": "JOB_RUN", "data_quality_test_run": result},
    ]
    check = {
        "dataset": {"namespace": "a", "name": "b"},
        "name": "c",
        "passed": False,
        "observed_at": observed_at,
        "message": "d",
    }
    return [
        *((PLUGIN_PATH, fact) for fact in facts),
        *((EVENTS_PATH, [item]) for item in events * 3),
        *((ODD_PATH, build_body(entity)) for entity in entities),
        ("/api/v1/source/checks", check),
    ]


@pytest.fixture
def post_payload(api, db, source):
    default_headers = create_auth_headers(db, source=source) | {"Content-Type": "application/json"}
    return lambda path, content, **headers: api.post(path, content=content, headers=default_headers | headers)


@pytest.mark.both_databases
def test_one_edge_case_value_breaks_no_route_or_job(api, db, post_payload):
    rng, failures = random.Random(0), {}
    for path, payload in build_valid_payloads():
        response = post_payload(path, json.dumps(payload))
        assert response.status_code == 204 or not (
            response.json().get("rejected") or response.json().get("failed_events")
        )
        assert response.is_success

    def check_jobs_and_routes():
        worker.drain_jobs(db, datetime.now(UTC))
        run_routes = list_run_routes()
        incidents = [f"incidents/{item['id']}" for item in api.get("/api/v1/incidents?limit=3").json()["items"]]
        for route in (*run_routes, *incidents, f"lineage/dataset?{ORDERS_QUERY}", f"lineage/impact?{ORDERS_QUERY}"):
            assert api.get(f"/api/v1/{route}").status_code < 500

    for _ in range(3 * FUZZ_MULTIPLIER):
        for path, payload in build_valid_payloads():
            content = mutate_json(rng, payload)
            try:
                assert post_payload(path, content).status_code < 500
            except Exception as error:
                failures[f"{path}: {error!r}"[:200]] = content[:1000]
        check_jobs_and_routes()
    assert not failures, "\n".join(f"{failure}\n    {content}" for failure, content in failures.items())


@pytest.mark.both_databases
def test_decodable_json_nested_beyond_the_recursion_limit_causes_no_server_error(api, db, post_payload):
    for path, payload in {json.dumps(payload): (path, payload) for path, payload in build_valid_payloads()}.values():
        for content in generate_nested_variants(payload, 5000):
            assert post_payload(path, content).status_code < 500
    worker.drain_jobs(db, datetime.now(UTC))
    for route in list_run_routes():
        assert api.get(f"/api/v1/{route}").status_code < 500
    for path, payload in [
        ("sources", {"name": "a", "options": {"include": ["b"]}}),
        ("people/reset", {"username": "a"}),
    ]:
        for content in generate_nested_variants(payload, 5000):
            response = api.post(f"/api/v1/{path}", content=content, headers={"Content-Type": "application/json"})
            assert response.status_code in (400, 422)


def test_input_over_a_limit_is_rejected_quickly_with_the_limit_in_the_message(post_payload):
    run = {"type": "run", "observed_at": "2026-03-01T00:00:00Z", "dag_id": "etl"}
    nested_json = b"[" * 500_000 + b"]" * 500_000
    gzipped = gzip.compress(b" " * 2**20) * 10_000
    cases = [
        *((path, gzipped, "uncompressed body exceeds 64 MB") for path in (PLUGIN_PATH, EVENTS_PATH, ODD_PATH)),
        ("/api/v1/source/checks", b" " * (2**20 + 1), "too large"),
        (PLUGIN_PATH, b"{}\n" * 100_001, "100,000 lines"),
        (EVENTS_PATH, json.dumps([0] * 100_001), "100,000 events"),
        (ODD_PATH, json.dumps(build_body(*[0] * 100_001)), "100,000 entities"),
        (PLUGIN_PATH, json.dumps(run | {"run_id": "x" * 501}), "length <= 500"),
        (PLUGIN_PATH, json.dumps(run | {"run_id": "r", "observed_at": "9999-12-31T23:59:59-23:59"}), "out of range"),
        (PLUGIN_PATH, json.dumps(run | {"type": "heartbeat", "interval_s": 1e308}), "interval_s"),
        (EVENTS_PATH, json.dumps([build_event("x" * 4001)]), "length <= 4000"),
        (
            PLUGIN_PATH,
            json.dumps(run | {"run_id": "r"})[:-1].encode() + b', "conf": {"a": %b}}' % nested_json,
            "nested too deeply",
        ),
        (EVENTS_PATH, nested_json, "nested too deeply"),
        (ODD_PATH, b'{"items": %b}' % nested_json, "nested too deeply"),
        ("/api/v1/source/checks", nested_json, "body"),
    ]
    for path, content, expected_message in cases:
        started_at = time.process_time()
        response = post_payload(path, content, **{"Content-Encoding": "gzip"} if content is gzipped else {})
        assert (
            path,
            response.status_code < 500,
            expected_message in response.text.lower() or expected_message in response.text,
        ) == (path, True, True)
        assert time.process_time() - started_at < 3


@pytest.mark.both_databases
def test_longest_ids_and_deepest_conf_are_stored(api, post_payload):
    ids = {"dag_id": MULTIBYTE_TEXT[:500], "run_id": MULTIBYTE_TEXT[500:1000]}
    conf = json.loads('{"a":' * 200 + "1" + "}" * 200)
    common_fields = {"observed_at": "2026-03-01T00:00:00Z", **ids}
    facts = [{"type": "run", "conf": conf}, {"type": "try", "task_id": MULTIBYTE_TEXT[1000:1500], "try_number": 1}]
    assert (
        post_payload(PLUGIN_PATH, "\n".join(json.dumps(common_fields | fact) for fact in facts)).json()["accepted"] == 2
    )
    stored_conf = api.get("/api/v1/run", params={"source": "prod", **ids}).json()["conf"]
    assert stored_conf == json.loads('{"a":' * 50 + '"(nested too deeply)"' + "}" * 50)


def test_lone_surrogate_is_rejected_and_does_not_prevent_audit_logging(api, source):
    def send_request(method, path, content):
        return api.request(method, f"/api/v1/{path}", content=content, headers={"Content-Type": "application/json"})

    assert "surrogate" in send_request("POST", "people/reset", rb'{"username": "\ud800"}').json()["detail"]
    # This route takes no body, so the error and its audit entry name the field.
    assert send_request("DELETE", "sources?name=prod", rb'{"\ud800": "\ud800"}').status_code == 422
    entry = api.get("/api/v1/audit").json()["items"][0]
    assert (entry["action"], entry["result"]) == ("remove source", "refused: ?: unknown field")
