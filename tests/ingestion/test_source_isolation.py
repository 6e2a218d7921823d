"""A source's token changes only that source, unless an administrator lets it attach to another."""

from datetime import UTC, datetime

import msgspec
import pytest
import sqlalchemy as sa

from dagwatch import worker
from dagwatch.api.app import create_api
from dagwatch.db.schema import metadata
from dagwatch.db.tables.catalog import dags, runs
from dagwatch.domain import facts as f
from tests.ingestion.test_odd import SHOP, build_body, build_dag, build_job, build_job_run
from tests.lineage.events import (
    DB_NAMESPACE,
    build_dataset,
    build_event,
    build_parent_facet,
    format_edges,
    get_timestamp,
)
from tests.lineage.test_openlineage import build_dag_event, build_task_event

pytestmark = pytest.mark.both_databases

ORDERS = {"namespace": DB_NAMESPACE, "name": "shop.public.orders"}
SIGN_IN_ROUTES = {"/api/v1/source/handover", "/api/v1/source/visitor"}


def build_requests(label, minute, passed):
    """Returns (route, body) for every intake. All names are the same for each `label`, except that of one table."""
    time = get_timestamp(minute)
    assertions = [{"assertion": "unique", "success": passed}, {"assertion": label, "success": False}]
    orders = build_dataset(
        ORDERS["name"],
        schema={"fields": [{"name": label}]},
        documentation={"description": label},
        ownership={"owners": [{"name": label}]},
        symlinks={"identifiers": [{"namespace": DB_NAMESPACE, "name": f"a.{label}.alias"}]},
        dataQualityAssertions={"assertions": assertions},
    )
    raw = build_dataset(
        "raw", symlinks={"identifiers": [{"namespace": DB_NAMESPACE, "name": "rates"}]} if passed else None
    )
    events = [
        build_task_event("t", "COMPLETE" if passed else "FAIL", minute, reads=[raw, "rates"], writes=[orders]),
        build_dag_event("COMPLETE" if passed else "FAIL", minute),
        # Each source names as a parent the task that only the other one has.
        build_task_event(label, "COMPLETE", minute),
        *(
            build_event("spark", [], [f"{label}_out"], minute=minute, run_facets=build_parent_facet(f"d.{parent}"))
            for parent in ("prod", "staging")
        ),
    ]
    facts = [
        f.Task(observed_at=time, dag_id="d", task_id="t", outlets=[f"s3://lake/{label}"]),
        f.Snapshot(observed_at=time, of="dags", ids=["d", "etl"] if not passed else ["d"]),
        f.SourceCode(observed_at=time, fileloc="d.py", text=label),
        f.ImportErrors(observed_at=time, files=[] if passed else [f.FileImportError("d.py", "SyntaxError")]),
        f.Heartbeat(observed_at=time, web_url=f"https://{label}.example.com"),
    ]
    test = {"dataset_list": [f"{SHOP}/tables/orders"], "expectation": {}}
    test_run = {"data_quality_test_oddrn": "//test", "status": "SUCCESS" if passed else "FAILED", "start_time": time}
    entities = build_body(
        *build_dag(build_job("load", outputs=[f"{SHOP}/tables/{label}"])),
        build_job_run("load", "FAILED"),
        {"oddrn": f"{SHOP}/tables/orders", "name": "o", "type": "TABLE", "owner": label, "dataset": {"field_list": []}},
        {"oddrn": "//test", "name": "odd", "type": "JOB", "data_quality_test": test},
        {"oddrn": "//run", "name": "1", "type": "JOB_RUN", "data_quality_test_run": test_run},
    )
    return [
        ("/api/v1/lineage/batch", events),
        ("/api/v1/lineage", {"eventTime": time, "dataset": orders}),
        *((f"/api/v1/source/facts?way={method}", fact) for method in ("plugin", "extract") for fact in facts),
        ("/api/v1/source/checks", {"dataset": ORDERS, "name": "rows", "passed": passed, "observed_at": time}),
        ("/api/v1/source/checks", {"dataset": ORDERS, "name": label, "passed": False, "dag_id": "d", "task_id": "t"}),
        ("/api/v1/source/cursor", {"cursor": {"since": time}}),
        *((f"{prefix}/ingestion/entities", entities) for prefix in ("", "/odd/{token}")),
        *((f"{prefix}/ingestion/datasources", {"items": []}) for prefix in ("", "/odd/{token}")),
    ]


@pytest.fixture
def send_requests(api, db):
    def send_requests(name, *requests):
        api.post("/api/v1/sources", json={"name": name})
        token = api.post("/api/v1/sources/token", params={"name": name}).json()["token"]
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        for route, body in requests:
            method, content = "PUT" if route.endswith("cursor") else "POST", msgspec.json.encode(body)
            api.request(method, route.format(token=token), content=content, headers=headers).raise_for_status()
        worker.drain_jobs(db, datetime.now(UTC))

    return send_requests


def read_production_state(api, db):
    """Returns the rows of the first source, and what the API shows of its tasks' edges and its table."""
    state = {}
    with db.read() as conn:
        owned_ids = {"source_id": [1]} | {
            name: sa.select(table.c.id).where(table.c.source_id == 1)
            for name, table in (("dag_pk", dags), ("run_pk", runs))
        }
        for table in metadata.sorted_tables:
            if name := next((name for name in owned_ids if name in table.c), None):
                rows = conn.execute(sa.select(table).where(table.c[name].in_(owned_ids[name]))).mappings()
                # Incidents may span sources by design, and their ids change when they merge.
                state[table.name] = sorted(str({**row, "incident_id": None}) for row in rows)
    for task_id in ("t", "prod"):
        params = {"source": "prod", "dag_id": "d", "task_id": task_id}
        edges = format_edges(api.get("/api/v1/lineage/graph", params=params | {"depth": 1}).json())
        state[task_id] = {edge for edge in edges if f"d.{task_id}" in edge.split(" > ")}
    dataset = api.get("/api/v1/lineage/dataset", params=ORDERS).json()
    return state | {name: dataset[name] for name in ("node", "aliases", "description", "owners", "columns")}


def list_check_alerts(api):
    incidents = api.get("/api/v1/incidents?status=open").json()["items"]
    return [
        (alert["source"], alert["task_id"]) for item in incidents for alert in item["alerts"] if not alert["cleared_at"]
    ]


def test_no_intake_changes_another_source(api, db, send_requests):
    requests = build_requests("staging", 10, passed=True)
    token_routes = {
        path
        for path, operations in create_api().openapi()["paths"].items()
        for method, operation in operations.items()
        if method != "get" and ("source token" in str(operation.get("security")) or "{token}" in path)
    }
    assert token_routes - SIGN_IN_ROUTES == {route.partition("?")[0] for route, _ in requests}

    send_requests("prod", *build_requests("prod", 1, passed=False))
    expected_state = read_production_state(api, db)
    assert len(expected_state["alerts"]) >= 5
    send_requests("staging", *requests)
    assert read_production_state(api, db) == expected_state


def test_a_source_attaches_jobs_and_checks_only_while_it_is_permitted(api, send_requests):
    def set_attach_to(*names):
        return api.patch("/api/v1/sources?name=spark", json={"options": {"attach_to": names}})

    def report_check(passed):
        send_requests("spark", ("/api/v1/source/checks", {"dataset": ORDERS, "name": "rows", "passed": passed}))

    def get_upstream_edges():
        return format_edges(api.get("/api/v1/lineage/graph", params=ORDERS).json())

    send_requests("prod", ("/api/v1/lineage", build_task_event("t", "COMPLETE", 0)))
    send_requests("spark", ("/api/v1/lineage", build_event("app", [], [ORDERS], run_facets=build_parent_facet("d.t"))))
    report_check(False)
    assert list_check_alerts(api) == [("spark", None)]
    assert "'prdo'" in set_attach_to("prdo").json()["detail"]
    set_attach_to("prod")
    report_check(False)
    assert list_check_alerts(api) == [("prod", "t")]
    report_check(True)
    assert list_check_alerts(api) == []
    set_attach_to()
    report_check(False)
    assert list_check_alerts(api) == [("spark", None)]

    set_attach_to("prod")
    api.delete("/api/v1/sources?name=prod")
    assert api.get("/api/v1/sources/one?name=spark").json()["options"]["attach_to"] == []
    assert "app > shop.public.orders" in get_upstream_edges()


def test_the_sole_writer_of_a_dataset_takes_over_its_description(api, send_requests):
    for minute, (name, role, expected_description) in enumerate(
        [("a", "reads", "a"), ("b", "reads", "a"), ("c", "writes", "c"), ("a", "writes", "c"), ("c", "writes", "c")]
    ):
        dataset = build_dataset(ORDERS["name"], documentation={"description": name})
        send_requests(name, ("/api/v1/lineage", build_event("job", minute=minute, **{role: [dataset]})))
        assert api.get("/api/v1/lineage/dataset", params=ORDERS).json()["description"] == expected_description
