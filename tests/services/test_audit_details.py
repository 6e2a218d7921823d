"""Every service that changes data writes one entry, which has details and no secret."""

import json
import socket
from datetime import UTC, datetime, timedelta

import pytest

from dagwatch.domain.facts import Dag, Run, Try
from tests.ingestion.pull.command import run_dagwatch
from tests.services.test_authorization import PUBLIC_FUNCTIONS

# No pattern recognizes this text as a secret.
SECRET = "plainwords"
NOW = datetime.now(UTC)
ENDS_AT = (NOW + timedelta(hours=1)).isoformat()
# Nothing connects to it: no worker runs, and no connection is tested.
URL = "http://127.0.0.1:9"
RUN = {"source": "prod", "dag_id": "etl", "run_id": "r"}
DAG = {"source": "prod", "dag_id": "etl"}
CHANNEL = {"name": "hook", "type": "webhook", "url": f"{URL}/{SECRET}", "secret": SECRET}
ROUTE = {"name": "all", "channels": ["hook"], "match": {"dags": ["etl"]}}
DEADLINE = DAG | {"name": "daily", "at": "08:00"}
WAREHOUSE_SETTINGS = {"kind": "postgres", "host": "127.0.0.1", "port": 9, "database": "shop", "username": "etl"}
WAREHOUSE = {"name": "shop", "settings": WAREHOUSE_SETTINGS, "secret": SECRET}
# (request, body, a value before the change, a value after it), in an order in which they succeed.
CHANGES = [
    ("POST groups", {"name": "ops", "permission": "can_admin"}, None, "can_admin"),
    ("PUT groups", {"name": "ops"}, "can_admin", None),
    ("POST people", {"username": "ana", "groups": ["ops"]}, None, ["ops"]),
    ("PATCH people", {"username": "ana", "groups": []}, ["ops"], []),
    ("DELETE groups?name=ops", None, "ops", None),
    ("POST tokens", {"name": "ci", "source": "prod"}, None, "prod"),
    ("DELETE tokens?name=ci", None, "prod", None),
    ("POST sources", {"name": "dev", "url": URL, "username": "etl", "password": SECRET}, None, URL),
    ("PATCH sources?name=dev", {"token": SECRET}, "***", "***"),
    ("POST sources/token?name=dev&expires_at=2999-01-01T00:00:00Z", None, None, "2999-01-01T00:00:00Z"),
    ("DELETE sources?name=dev", None, URL, None),
    ("POST channels", CHANNEL, None, "***"),
    ("PUT channels", CHANNEL | {"secret": f"{SECRET}2"}, "***", "***"),
    ("POST routes", ROUTE, None, ["etl"]),
    ("PUT routes", ROUTE | {"match": {"dags": ["sales"]}}, ["etl"], ["sales"]),
    ("DELETE routes?name=all", None, ["sales"], None),
    ("DELETE channels?name=hook", None, "webhook", None),
    ("POST silences", {"match": {"dags": ["etl"]}, "ends_at": ENDS_AT}, None, ["etl"]),
    ("DELETE silences/1", None, ["etl"], None),
    ("POST deadlines", DEADLINE, None, "08:00"),
    ("PUT deadlines", DEADLINE | {"at": "09:00"}, "08:00", "09:00"),
    ("DELETE deadlines?name=daily", None, "09:00", None),
    ("POST warehouses", WAREHOUSE, None, "shop"),
    ("PUT warehouses", WAREHOUSE | {"secret": f"{SECRET}2"}, "***", "***"),
    ("DELETE warehouses?name=shop", None, "shop", None),
    ("PUT odd-platforms", {"source": "prod", "url": URL, "token": SECRET}, None, URL),
    ("DELETE odd-platforms?source=prod", None, URL, None),
    ("POST lineage/aliases", {"namespace": "s3://a", "to_namespace": "s3://b"}, None, "s3://b"),
    ("DELETE lineage/aliases?namespace=s3://a", None, "s3://b", None),
]
# Requests whose target describes them. Those that need an Airflow or an unknown name are rejected.
ACTIONS = [
    ("PUT metric-settings?source=prod", {"metrics": {"execution_time": {"enabled": False}}}),
    ("POST sources/test", {"name": "prod", "token": SECRET}),
    ("POST sources/sync?name=prod", None),
    ("POST people/reset", {"username": "ana"}),
    ("POST channels/test?name=unknown", None),
    ("POST deliveries/99/retry", None),
    ("POST warehouses/test", {"name": "file", "settings": {"kind": "export", "namespace": "s3://a"}, "secret": SECRET}),
    ("POST warehouses/read?name=unknown", None),
    ("POST warehouses/import?name=unknown", None),
    ("POST incidents/1/acknowledge", None),
    ("POST incidents/1/notes", {"text": f"password={SECRET}"}),
    ("POST incidents/1/silence", {"ends_at": ENDS_AT, "comment": f"password={SECRET}"}),
    ("POST incidents/1/rerun", None),
    ("POST incidents/1/resolve", None),
    ("POST operations/trigger", RUN | {"conf": {"password": SECRET}}),
    ("POST operations/pause", DAG),
    ("POST operations/clear", RUN),
    ("POST operations/mark", RUN | {"state": "failed"}),
    ("POST operations/stop", RUN),
    ("POST operations/delete", DAG | {"confirm": "etl"}),
]


@pytest.mark.both_databases
def test_each_request_writes_one_entry_with_details_and_no_secret(api, ingest_facts):
    run = {"observed_at": NOW, "dag_id": "etl", "run_id": "r", "state": "failed", "ended_at": NOW}
    ingest_facts(Dag(observed_at=NOW, dag_id="etl", is_active=True), Run(**run), Try(**run, task_id="a", try_number=1))
    secrets = [SECRET]
    for entry_count, (request, body, *values) in enumerate([*CHANGES, *ACTIONS], 1):
        method, path = request.split()
        response = api.request(method, f"/api/v1/{path}", json=body)
        assert response.status_code != 422, response.text
        if response.content:
            secrets += [text.rpartition("#")[2] for name in ("token", "link") if (text := response.json().get(name))]
        entries = api.get("/api/v1/audit").json()["items"]
        assert len(entries) == entry_count, request
        if values:
            assert entries[0]["result"] == "done", request
            assert values in [[change["before"], change["after"]] for change in entries[0]["changes"]], entries[0]
        else:
            assert entries[0]["target"], request
    assert [secret for secret in secrets if secret in json.dumps(entries)] == []
    recorded_actions = {entry["action"] for entry in entries}
    audits = [service.audit for service in PUBLIC_FUNCTIONS if service.audit]
    assert [audit for audit in audits if audit.action not in recorded_actions and not audit.target_fields] == []


def test_apply_records_the_values_that_it_changed(api, db, tmp_path):
    for run_count, password in [(5, SECRET), (6, f"{SECRET}2")]:
        (file := tmp_path / "settings.yaml").write_text(
            f"sources: [{{name: prod, url: '{URL}', username: etl, password: {password}, runs: {run_count}}}]"
        )
        output = run_dagwatch("apply", file, db=db).out
    assert output == "Changed source prod: runs, password\n"
    response = api.get("/api/v1/audit")
    assert response.json()["items"][0]["changes"] == [
        {"field": "sources.prod.runs", "before": 5, "after": 6},
        {"field": "sources.prod.password", "before": "***", "after": "***"},
    ]
    assert SECRET not in response.text


def test_a_failed_connection_test_is_recorded_as_failed(api):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        port = non_listening_socket.getsockname()[1]
        api.post("/api/v1/channels", json=CHANNEL | {"url": f"http://127.0.0.1:{port}/{SECRET}"})
        api.post("/api/v1/channels/test?name=hook")
        api.post("/api/v1/warehouses/test", json=WAREHOUSE | {"settings": WAREHOUSE_SETTINGS | {"port": port}})
    response = api.get("/api/v1/audit?result=failed")
    assert [entry["action"] for entry in response.json()["items"]] == ["test warehouse", "test channel"]
    assert SECRET not in response.text
