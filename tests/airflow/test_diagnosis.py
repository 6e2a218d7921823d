"""Wrapped failures in a real Airflow, from its logs to the first messages, by pull and by plugin."""

import json
import shlex
import socket
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pytest

from dagwatch.catalog.sources import add_source
from dagwatch.domain.sources import Credentials, SourceOptions
from dagwatch.health.rules import ScopeSettings, save_settings
from harness.airflow import wait_until
from harness.postgres import find_binaries
from tests.conftest import create_auth_headers, run_test_server, skip_or_fail
from tests.faults.replica import WebhookReceiver

DAG_IDS = ["diagnosis_orders", "diagnosis_users", "diagnosis_export"]
EXPORT_CAUSE = "The export is missing 3 partitions"


@pytest.fixture
def closed_port():
    """A port that is bound and not listening refuses connections, and no other test can take it."""
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield reserved_socket.getsockname()[1]


@pytest.fixture
def servers(airflow, create_database):
    """A server and its webhook receiver by method. One server would group the failures that both methods report."""
    if not airflow.postgres:
        skip_or_fail("This test needs PostgreSQL")
    airflow.add_dags("diagnosis.py", (Path(__file__).parent / "dags/diagnosis.py").read_text(), *DAG_IDS)
    now, options, servers = datetime.now(UTC), SourceOptions(poll_s=3, include=["diagnosis_*"]), {}
    credentials = Credentials(username=airflow.username, password=airflow.password)
    with ExitStack() as stack:
        for method in ("pull", "plugin"):
            db, receiver = create_database(), stack.enter_context(WebhookReceiver())
            stack.callback(receiver.shutdown)
            with db.write() as conn:
                connection = (airflow.url, credentials) if method == "pull" else (None, None)
                source = add_source(conn, "real", now, *connection, options)
                # Other tests leave broken DAG files.
                save_settings(conn, ScopeSettings(metrics={"import_error": {"enabled": False}}), now)
            server = stack.enter_context(run_test_server(db))
            channel = {"name": "hook", "type": "webhook", "url": receiver.url, "secret": "s3cret"}
            server.post("/api/v1/channels", json=channel).raise_for_status()
            servers[method] = server, receiver.messages
        airflow.set_variable("dagwatch_options", json.dumps({"include": "diagnosis_*"}))
        stack.callback(airflow.set_variable, "dagwatch_options", None)
        airflow.connect_plugin(
            create_auth_headers(db, source=source)["Authorization"].split()[1], db.settings.public_url
        )
        stack.callback(airflow.connect_plugin, None)
        yield servers


def fetch_json(server, path, **params):
    return server.get(f"/api/v1/{path}", params=params).raise_for_status().json()


def test_wrapped_failures_are_grouped_and_reported_by_their_causes(airflow, servers, closed_port):
    good_run_id = airflow.trigger_dag("diagnosis_export", conf={"output": "Exported", "exit_code": 0})
    assert airflow.wait_for_run("diagnosis_export", good_run_id) == "success"
    for server, _ in servers.values():
        wait_until(partial(has_successful_run, server), "the successful run")
    conf = {"psql": str(find_binaries() / "psql"), "port": closed_port, "output": shlex.quote(EXPORT_CAUSE)}
    run_ids = {dag_id: airflow.trigger_dag(dag_id, conf=conf | {"exit_code": 1}) for dag_id in DAG_IDS}
    for dag_id, run_id in run_ids.items():
        assert airflow.wait_for_run(dag_id, run_id) == "failed"
    refusal = f'psql: error: connection to server at "127.0.0.1", port {closed_port} failed: Connection refused'
    expected_incidents = {refusal: {"diagnosis_orders", "diagnosis_users"}, EXPORT_CAUSE: {"diagnosis_export"}}

    for method, (server, messages) in servers.items():
        with suppress(TimeoutError):
            wait_until(partial(is_reported, server, messages, expected_incidents), timeout_s=120)
        assert list_dag_ids_by_cause(server) == expected_incidents, method
        for incident in fetch_json(server, "incidents", status="open")["items"]:
            assert incident["title"].startswith(incident["cause"])
        assert {message["text"].partition("\n")[0] for message in messages} == set(expected_incidents), method
        assert all(message["title"].startswith(tuple(expected_incidents)) for message in messages)

        run = {"source": "real", "dag_id": "diagnosis_users", "run_id": run_ids["diagnosis_users"]}
        [task_try] = fetch_json(server, "task-instances", **run)["items"]
        assert (task_try["cause"], task_try["category"]) == (refusal, "connection")
        assert task_try["hostname"] == socket.gethostname()
        assert "Bash command failed" in task_try["error"]
        log = fetch_json(server, "log", **run, task_id="users", try_number=1)
        assert log["origin"] == {"pull": "airflow", "plugin": "stored"}[method]
        assert log["text"].split("\n")[log["cause_line"] - 1].endswith(refusal)
        [good_try] = fetch_json(server, "task-instances", **run | {"dag_id": DAG_IDS[2], "run_id": good_run_id})[
            "items"
        ]
        assert (good_try["state"], good_try["error"], good_try["cause"]) == ("success", None, None)


def has_successful_run(server):
    return fetch_json(server, "runs", source="real", state="success")["items"]


def list_dag_ids_by_cause(server):
    incidents = fetch_json(server, "incidents", status="open")["items"]
    dag_ids_by_cause = {item["cause"]: {alert["dag_id"] for alert in item["alerts"]} for item in incidents}
    return dag_ids_by_cause if len(dag_ids_by_cause) == len(incidents) else incidents


def is_reported(server, messages, expected_incidents):
    first_lines = {message["text"].partition("\n")[0] for message in messages}
    return first_lines >= expected_incidents.keys() and list_dag_ids_by_cause(server) == expected_incidents
