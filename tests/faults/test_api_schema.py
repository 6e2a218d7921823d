"""Runs Schemathesis on every route, and asserts that no request causes a server error."""

import json
import random
import re
import socket
from datetime import UTC, datetime, timedelta

import hypothesis
import pytest
import schemathesis
from fastapi.testclient import TestClient

from dagwatch.domain.facts import Dag, Run, Task, Try
from tests.conftest import create_auth_headers
from tests.faults.mutations import EDGE_CASE_VALUES, FUZZ_MULTIPLIER, mutate_json

# These routes connect to a URL from the request or the database. No worker runs, so nothing else connects.
OUTBOUND_ROUTES = re.compile(r"/(sources|channels|warehouses)/(test|read)$|/auth/oidc/")
# These routes run last, so that the others see only this test's source, which has no URL.
SOURCE_WRITE_ROUTES = re.compile(r"(POST|PATCH|DELETE) /api/v1/sources$")
PUSH_ROUTES = re.compile(r"/api/v1/source/|/ingestion/|/api/v1/lineage(/batch)?$")
# Random ids would only exercise the 404 path.
EXISTING_IDS = {"source": "prod", "dag_id": "etl", "run_id": "r", "task_id": "load", "incident_id": 1}
EXISTING_IDS |= {"namespace": "s3://lake", "name": "orders"}


def substitute_existing_ids(rng, values):
    if isinstance(values, dict) and rng.random() < 0.8:
        return {name: EXISTING_IDS.get(name, value) for name, value in values.items()}
    return values


@pytest.mark.parametrize("db", ["postgresql", "sqlite"][: 1 + (FUZZ_MULTIPLIER > 1)], indirect=True)
def test_no_request_causes_a_server_error(app, db, source, ingest_facts, monkeypatch):
    ended_at = datetime.now(UTC)
    run = {"observed_at": ended_at, "dag_id": "etl", "run_id": "r", "state": "failed", "ended_at": ended_at}
    ingest_facts(
        Dag(observed_at=ended_at, dag_id="etl", schedule="@daily", is_active=True),
        Task(observed_at=ended_at, dag_id="etl", task_id="load", outlets=["s3://lake/orders"]),
        Run(**run, started_at=ended_at - timedelta(minutes=1)),
        Try(**run, task_id="load", try_number=1),
    )
    admin_headers, push_headers = create_auth_headers(db, "can_admin"), create_auth_headers(db, source=source)
    rng, failures = random.Random(0), {}
    monkeypatch.setattr(
        socket.socket, "connect", lambda *_: pytest.fail("A route opened a connection. Add it to OUTBOUND_ROUTES.")
    )
    operations = [result.ok() for result in schemathesis.openapi.from_dict(app.openapi()).get_all_operations()]
    assert len(operations) > 100

    def send_case(case):
        case.path_parameters = substitute_existing_ids(rng, case.path_parameters)
        case.query, case.body = substitute_existing_ids(rng, case.query), substitute_existing_ids(rng, case.body)
        request = case.as_transport_kwargs(base_url="http://testserver")
        query, body = request["params"] or {}, request.get("json")
        variants = [(query, json.dumps(body, default=repr))]
        # Schemathesis rarely generates the edge-case values that break storage.
        if names := [parameter.name for parameter in case.operation.query]:
            edge_case_value = str(rng.choice(EDGE_CASE_VALUES))[:4000].encode(errors="replace").decode()
            variants.append((query | {rng.choice(names): edge_case_value}, variants[0][1]))
        if body and isinstance(body, dict):
            variants += [(query, mutate_json(rng, json.loads(variants[0][1]))) for _ in range(3)]
        headers = {"Content-Type": "application/json"} | (
            push_headers if PUSH_ROUTES.search(case.path) else admin_headers
        )
        for query, content in variants:
            try:
                response = api.request(case.method, request["url"], params=query, content=content, headers=headers)
                assert response.status_code < 500, response.text
            except Exception as error:
                failures[f"{case.operation.label}: {error!r}"[:200]] = (request["url"], query, content)

    with TestClient(app, follow_redirects=False) as api:
        for operation in sorted(operations, key=lambda operation: bool(SOURCE_WRITE_ROUTES.match(operation.label))):
            if not OUTBOUND_ROUTES.search(operation.path):
                cases = hypothesis.strategies.one_of(map(operation.as_strategy, schemathesis.GenerationMode))
                settings = hypothesis.settings(max_examples=3 * FUZZ_MULTIPLIER, phases=["generate"], database=None)
                settings(hypothesis.given(cases)(send_case))()
    assert not failures, "\n".join(f"{failure}\n    {str(request)[:500]}" for failure, request in failures.items())
