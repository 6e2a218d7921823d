"""An invalid part of a push is counted and shown, and the failure that the push reports is kept."""

import json
from copy import deepcopy
from datetime import UTC, datetime

import pytest

from dagwatch import worker
from dagwatch.alerts import load_open_alerts
from dagwatch.connectors.openlineage.translate import translate_event
from dagwatch.domain.facts import Snapshot, Try
from dagwatch.domain.lineage_facts import Check, RunReport
from tests.conftest import create_auth_headers
from tests.ingestion.test_odd import SHOP, TIMES, build_body, build_job_run
from tests.lineage.events import DB_NAMESPACE, build_dataset, build_event
from tests.lineage.test_openlineage import build_dag_event, build_task_event


def iter_paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key), child
        yield from iter_paths(child, (*path, key))


def replace_at(value, path, replacement):
    parent = value = deepcopy(value)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = replacement
    return value


def build_checked_dataset(*assertions):
    return build_dataset("orders") | {"inputFacets": {"dataQualityAssertions": {"assertions": list(assertions)}}}


def translate(event):
    return translate_event(json.dumps(event).encode())


@pytest.fixture
def headers(db, source):
    return create_auth_headers(db, source=source)


def test_a_task_failure_survives_any_malformed_value_in_the_airflow_facet():
    event = build_task_event("t", "FAIL", 1)
    for path, _ in iter_paths(event):
        if path[:3] == ("run", "facets", "airflow") and path[-2:] not in (("dag", "tags"), ("dag", "dag_id")):
            result = translate(replace_at(event, path, [[]]))
            failed_tasks = [fact.task_id for fact in result.facts if isinstance(fact, Try) and fact.state == "failed"]
            failed_tasks += [task_id for fact in result.facts if isinstance(fact, RunReport) for task_id in fact.marks]
            assert failed_tasks == ["t"], path
            assert "facet `airflow" in result.incomplete[0], path


@pytest.mark.parametrize(
    ("path", "name"),
    [(("run", "facets"), name) for name in ("airflow", "airflowDagRun", "parent", "errorMessage")]
    + [(("job", "facets"), name) for name in ("jobType", "sql", "ownership", "documentation")]
    + [
        (("outputs", 0, "facets"), name)
        for name in ("schema", "symlinks", "ownership", "columnLineage", "lifecycleStateChange")
    ]
    + [(("outputs", 0, "outputFacets"), "outputStatistics"), (("inputs", 0, "inputFacets"), "dataQualityAssertions")],
)
def test_each_malformed_facet_is_reported_but_a_null_or_deleted_one_is_not(path, name):
    event = build_event("job", ["a"], ["b"])
    assert f"facet `{name}`" in translate(replace_at(event, path, {name: 7})).incomplete[0]
    for facet in (None, {"_deleted": True}):
        assert translate(replace_at(event, path, {name: facet, "unknown": 7})).incomplete == {}


def test_valid_assertions_and_datasets_are_kept_beside_invalid_ones():
    dataset = build_checked_dataset({"assertion": "a", "success": False, "column": 7}, "x", {"success": False})
    result = translate(build_event("job", [{"name": ""}, dataset]))
    checks = [(fact.name, fact.passed) for fact in result.facts if isinstance(fact, Check)]
    assert checks == [("a", False), ("unnamed assertion", False)]
    assert "$.inputs[0]" in result.incomplete[0]
    assert "$.assertions[0].column" in result.incomplete[0]


def test_a_partly_invalid_task_list_deactivates_no_task():
    run_facets = {"airflowDagRun": {"dagRun": {"dag_id": "d", "run_id": "r"}}}
    result = translate(build_event("d", run_facets=run_facets, job_facets={"airflow": {"tasks": {"a": {}, "b": 7}}}))
    assert result.incomplete
    assert not any(isinstance(fact, Snapshot) for fact in result.facts)


@pytest.mark.both_databases
def test_invalid_inputs_are_counted_and_shown(api, db, source, headers):
    def get_invalid_inputs():
        return api.get("/api/v1/sources/one?name=prod").json()["invalid_inputs"]

    api.post("/api/v1/lineage/batch", json=[7, build_task_event("other", "START", 0)], headers=headers)
    api.post("/api/v1/lineage", content=b"{", headers=headers)
    api.post("/api/v1/source/facts?way=plugin", content=b"{}", headers=headers)
    api.post("/ingestion/entities", json=build_body(7), headers=headers)
    event = replace_at(build_task_event("t", "FAIL", 1), ("run", "facets", "airflow"), "text")
    response = api.post("/api/v1/lineage", json=event, headers=headers)
    assert (response.status_code, response.json()["summary"]["successful"]) == (200, 0)
    assert get_invalid_inputs()["count"] == 5
    assert "d.t was stored without its invalid parts: facet `airflow`" in get_invalid_inputs()["last_error"]
    metrics = api.get("/metrics").text
    assert 'dagwatch_source_invalid_inputs{source="prod"} 5.0' in metrics
    assert 'reason="The event of d.t' in metrics

    api.post("/api/v1/lineage", json=build_dag_event("FAIL", 2), headers=headers)
    worker.drain_jobs(db, datetime.now(UTC))
    with db.read() as conn:
        assert ("task_failed", "t") in [(alert.kind, alert.task_id) for alert in load_open_alerts(conn, source.id)]
    api.delete("/api/v1/sources/invalid-inputs?name=prod").raise_for_status()
    assert get_invalid_inputs()["count"] == 0


@pytest.mark.both_databases
@pytest.mark.parametrize("character", ["\0", "\ud800"], ids=["nul", "surrogate"])
def test_a_nul_or_lone_surrogate_in_any_string_is_stored(api, db, source, headers, character):
    test = {"dataset_list": [f"{SHOP}/tables/orders"], "expectation": {"column": "id"}}
    test_run = {"data_quality_test_oddrn": "//test", "status": "FAILED", "status_reason": "nulls", **TIMES}
    dataset = build_checked_dataset({"assertion": "not_null", "column": "id", "success": False})
    fact = {"observed_at": TIMES["end_time"], "dag_id": "d", "run_id": "r", "task_id": "t", "try_number": 1}
    bodies = {
        "/api/v1/lineage/batch": [build_task_event("t", "FAIL", 1, reads=[dataset], writes=["out"])],
        "/ingestion/entities": build_body(
            build_job_run("load", "FAILED"),
            {"oddrn": "//test", "name": "odd", "type": "JOB", "data_quality_test": test},
            {"oddrn": "//run", "name": "1", "type": "JOB_RUN", "data_quality_test_run": test_run},
        ),
        "/api/v1/source/facts?way=plugin": fact | {"type": "activity", "outlets": ["s3://b/k"]},
        "/api/v1/source/checks": {"dataset": {"namespace": DB_NAMESPACE, "name": "t"}, "name": "api", "passed": False},
    }
    for route, body in bodies.items():
        for path, value in iter_paths(body):
            if isinstance(value, str) and path[-1] not in ("type", "eventTime", "observed_at", "start_date", *TIMES):
                content = json.dumps(replace_at(body, path, value + character))
                response = api.post(route, content=content, headers=headers | {"Content-Type": "application/json"})
                assert response.is_success, (route, path, response.text)
    assert api.get("/api/v1/sources/one?name=prod").json()["invalid_inputs"]["last_error"] is None
    with db.read() as conn:
        names = {alert.subject.split()[0] for alert in load_open_alerts(conn, source.id) if alert.subject}
    assert names >= {"not_null\ufffd", "odd\ufffd", "api\ufffd"}
