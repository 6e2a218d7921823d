"""Today's code reads what each release stored, and keeps its interfaces. create_fixtures.py writes the fixtures."""

import base64
import gzip
import hmac
import json
import shutil
import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from importlib import import_module

import psycopg
import pytest
from fastapi.testclient import TestClient

from dagwatch import worker
from dagwatch.api.app import create_api
from dagwatch.catalog.sources import get_source, load_credentials
from dagwatch.connectors.bundle import iter_fact_lines, validate_bundle
from dagwatch.db.engine import open_database
from dagwatch.db.tables.auth import audit_log
from dagwatch.domain.sources import Credentials
from dagwatch.settings import Settings
from tests.conftest import create_auth_headers
from tests.formats.create_fixtures import (
    FIXTURES_DIRECTORY,
    ODD_TOKEN,
    SECRET_KEY,
    SSO_VERIFIER,
    USER_PASSWORD,
    WAREHOUSE,
    WAREHOUSE_HOST,
    WAREHOUSE_PASSWORD,
    WEBHOOK_SECRET,
    Installation,
    build_fact,
    build_orders_facts,
    build_run_facts,
    build_spark_event,
    count_rows,
    run_command,
)
from tests.formats.interfaces import describe_commands, describe_metrics, describe_routes
from tests.formats.stub_services import AIRFLOW_URL, ODD_URL, WEBHOOK_URL, run_stub_services

# This directory predates the first release, and has only a small SQLite database, a spool and a bundle.
REVISION_0001 = FIXTURES_DIRECTORY / "revision-0001"
RELEASES = sorted(path.parent.name for path in FIXTURES_DIRECTORY.glob("*/manifest.json"))
RENAMED_TABLES = import_module("dagwatch.db.migrations.versions.0003_use_standard_names").TABLES
# By route, the fields whose sentences are composed for each request and not stored. Their wording may change.
PROSE_FIELDS = {
    "metric-settings": {"description", "label"},
    "metrics": {"description", "reason"},
    "critical-path": {"summary"},
}


def read_compressed(path):
    return gzip.decompress(path.read_bytes())


def load_sqlite_dump(home, dump):
    with closing(sqlite3.connect(home / "dagwatch.db")) as connection:
        connection.executescript(dump)


def find_differences(expected, actual, path, prose_fields):
    """Yields where `actual` differs from `expected`. Objects in `actual` may have additional fields."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for name, value in expected.items():
            if name not in actual:
                yield f"{path}.{name}: missing"
            elif name == "fields" and path.startswith("metric-settings"):
                # It lists the keys of a rule's settings, so it grows with them.
                yield from find_differences(value, actual[name][: len(value)], f"{path}.{name}", prose_fields)
            elif not (name in prose_fields and isinstance(value, str) and isinstance(actual[name], str)):
                yield from find_differences(value, actual[name], f"{path}.{name}", prose_fields)
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, (expected_item, actual_item) in enumerate(zip(expected, actual, strict=True)):
            yield from find_differences(expected_item, actual_item, f"{path}[{index}]", prose_fields)
    elif expected != actual:
        yield f"{path}: expected {expected!r}, got {actual!r}"


def find_missing_names(expected, actual):
    """Both arguments map a key to a list of names."""
    missing_names = [f"{key}: {name}" for key in expected for name in expected[key] if name not in actual.get(key, ())]
    return sorted(expected.keys() - actual.keys()) + missing_names


def assert_etl_is_stored(api):
    def get_json(path, **params):
        return api.get(f"/api/v1/{path}", params={"source": "prod", "dag_id": "etl"} | params).json()

    assert get_json("dag")["tags"] == ["sales"]
    assert get_json("run", run_id="r")["conf"] == {"day": "März"}
    assert [(item["state"], item["error"]) for item in get_json("task-instances", run_id="r")["items"]] == [
        ("failed", "KeyError: 'price'")
    ]
    assert len([node for node in get_json("lineage/graph")["nodes"] if node["kind"] == "dataset"]) == 2
    assert [incident["status"] for incident in get_json("incidents")["items"]] == ["open"]


@pytest.fixture
def send_lines(api, db, source):
    def send_lines(lines):
        response = api.post("/api/v1/source/facts?way=plugin", content=b"\n".join(lines), headers=headers)
        assert response.json()["rejected"] == []
        worker.drain_jobs(db, datetime.now(UTC))
        return 0

    headers = create_auth_headers(db, source=source)
    return send_lines


@pytest.fixture(params=RELEASES)
def release_directory(request):
    return FIXTURES_DIRECTORY / request.param


@pytest.fixture
def manifest(release_directory):
    return json.loads((release_directory / "manifest.json").read_text())


@pytest.fixture
def interfaces(release_directory):
    return json.loads(read_compressed(release_directory / "interfaces.json.gz"))


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """The URL of an empty PostgreSQL database, or "" for SQLite."""
    if request.param == "sqlite":
        return ""
    return request.getfixturevalue("postgres").create_database(f"t{uuid.uuid4().hex}")


@pytest.fixture
def open_installation(manifest, database_url, tmp_path):
    """Opens the database, which migrates it, with the time set to that of the snapshot."""

    def open_installation():
        databases.append(
            open_database(Settings(home=tmp_path, database_url=database_url or None, secret_key=SECRET_KEY))
        )
        return Installation(databases[-1], datetime.fromisoformat(manifest["now"]), manifest["admin_token"])

    databases = []
    yield open_installation
    for database in databases:
        database.close()


@pytest.fixture
def installation(release_directory, database_url, tmp_path, open_installation):
    if database_url:
        with psycopg.connect(database_url) as connection:
            connection.execute(read_compressed(release_directory / "database.postgresql.sql.gz"))
    else:
        load_sqlite_dump(tmp_path, read_compressed(release_directory / "database.sqlite.sql.gz").decode())
    return open_installation()


@pytest.fixture
def services(manifest):
    with run_stub_services(datetime.fromisoformat(manifest["now"]) - timedelta(hours=1)) as services:
        yield services


@pytest.fixture
def warehouse_passwords(monkeypatch):
    """Rejects connections to WAREHOUSE_HOST, and lists their passwords."""

    def connect(*arguments, **options):
        if options.get("host") != WAREHOUSE_HOST:
            return original_connect(*arguments, **options)
        passwords.append(options["password"])
        raise psycopg.OperationalError("connection refused")

    passwords, original_connect = [], psycopg.connect
    monkeypatch.setattr(psycopg, "connect", connect)
    return passwords


def assert_no_rows_are_lost(installation, manifest):
    with installation.db.read() as conn:
        expected, actual = manifest["row_counts"], count_rows(conn)
    assert [name for name, count in expected.items() if actual[RENAMED_TABLES.get(name, name)] < count] == []


def assert_responses_match(installation, release_directory):
    differences = []
    for recorded in json.loads(read_compressed(release_directory / "responses.json.gz")):
        actual = installation.call_api("GET", recorded["path"], token=recorded["token"], **recorded["params"])
        label = f"{recorded['path']} {recorded['params']} "
        # Release 0.1.0 showed the DAGs of a resolved incident as alerting.
        if recorded["path"].startswith("incidents/") and recorded["body"].get("status") == "resolved":
            recorded["body"]["dags"] = [dag | {"is_alerting": False} for dag in recorded["body"]["dags"]]
        differences += find_differences(recorded["body"], actual, label, PROSE_FIELDS.get(recorded["path"], ()))
    assert not differences, "\n".join(differences)


def test_release_fixtures_exist():
    assert "0.1.0" in RELEASES


@pytest.mark.both_databases
@pytest.mark.parametrize("name", [REVISION_0001.name, *RELEASES])
def test_spool_is_sent(name, db, api, send_lines, tmp_path):
    from dagwatch_airflow.spool import Spool

    Spool(shutil.copytree(FIXTURES_DIRECTORY / name / "spool", tmp_path / "spool")).drain_lines(send_lines)
    assert_etl_is_stored(api)


@pytest.mark.both_databases
def test_bundle_is_uploaded(release_directory, db, source, server, tmp_path):
    token = create_auth_headers(db, source=source)["Authorization"].removeprefix("Bearer ")
    bundle_path = release_directory / "bundle.jsonl.gz"
    run_command("upload", bundle_path, "--server", db.settings.public_url, home=tmp_path, DAGWATCH_TOKEN=token)

    def get_json(path, **params):
        return server.get(f"/api/v1/{path}", params={"source": "prod", "dag_id": "billing"} | params).json()

    run_states = {run["run_id"]: run["state"] for run in get_json("runs")["items"]}
    assert run_states == {"first": "success", "second": "failed", "third": "running"}
    assert [
        (item["task_id"], item["error"].splitlines()[0])
        for item in get_json("task-instances", run_id="second")["items"]
    ] == [("charge", "OSError: disk full")]
    assert get_json("dag-code")["text"] == "from airflow import DAG\n"


def test_migration_loses_no_rows(installation, manifest):
    assert_no_rows_are_lost(installation, manifest)


def test_responses_contain_those_of_the_release(installation, release_directory):
    assert_responses_match(installation, release_directory)
    assert_etl_is_stored(installation.client)


def test_backup_is_restored(release_directory, manifest, database_url, open_installation, tmp_path):
    backup_path = tmp_path / "backup.db"
    backup_path.write_bytes(read_compressed(release_directory / "backup.db.gz"))
    run_command("restore", backup_path, home=tmp_path, database_url=database_url)
    installation = open_installation()
    with installation.db.write() as conn:
        is_restore_entry = audit_log.c.action == "restore backup"
        assert conn.scalars(audit_log.delete().where(is_restore_entry).returning(audit_log.c.result)).all() == ["done"]
    assert_no_rows_are_lost(installation, manifest)
    assert_responses_match(installation, release_directory)
    # These inserts fail if an id sequence was not restored.
    installation.push_facts(manifest["source_token"], build_run_facts("new", "work", "r", installation.now, "Error"))
    installation.drain_jobs()
    assert installation.find_incident_id("new")


def test_sessions_passwords_and_one_time_codes_stay_valid(installation, manifest):
    app = installation.client.app
    assert TestClient(app, cookies=manifest["cookies"]).get("/auth/me").json()["name"] == "ana"
    assert TestClient(app).post("/auth/sign-in", json={"name": "ana", "password": USER_PASSWORD}).is_success
    assert installation.call_api("POST", "/auth/invitation", {"code": manifest["invitation_code"]})["name"] == "ben"
    body = {"code": manifest["sso_code"], "verifier": SSO_VERIFIER}
    identity = installation.call_api("POST", "source/handover", body, token=manifest["source_token"])["visitor"]
    assert (identity["name"], "can_run_pipelines" in identity["permissions"]) == ("ana", True)


def test_pending_delivery_is_sent_with_the_stored_secret(installation, services):
    [delivery] = installation.list_items("deliveries", status="pending")
    installation.drain_jobs("deliver", seconds=60)
    assert installation.list_items("deliveries", status="pending") == []
    [request] = services.get_requests(WEBHOOK_URL)
    message = json.loads(request.body)
    assert (message["event"], message["title"]) == ("opened", delivery["title"])
    assert message["incident"]["id"] == installation.find_incident_id("undelivered")
    signed_content = f"{message['id']}.{request.headers['Webhook-Timestamp']}.".encode() + request.body
    signature = base64.b64encode(hmac.digest(WEBHOOK_SECRET.encode(), signed_content, "sha256")).decode()
    assert request.headers["Webhook-Signature"] == f"v1,{signature}"


def test_notified_incident_resolves_under_its_deduplication_key(installation, manifest, services, release_directory):
    incident_id = installation.find_incident_id("etl")
    installation.drain_jobs(seconds=1)
    installation.push_facts(
        manifest["source_token"], build_run_facts("etl", "load", "r", installation.now, try_number=2)
    )
    installation.drain_jobs()
    installation.drain_jobs("notify", "deliver", seconds=60)
    assert installation.call_api("GET", f"incidents/{incident_id}")["status"] == "resolved"
    messages = [json.loads(request.body) for request in services.get_requests(WEBHOOK_URL)]
    [message] = [message for message in messages if (message["incident"] or {}).get("id") == incident_id]
    assert message["event"] == "resolved"
    [deduplication_key] = message["threads"]
    assert deduplication_key in read_compressed(release_directory / "database.sqlite.sql.gz").decode()


@pytest.mark.parametrize("is_key_rotated", [False, True], ids=["same key", "rotated key"])
def test_pending_jobs_and_inbox_rows_are_processed(
    installation, services, warehouse_passwords, database_url, tmp_path, is_key_rotated
):
    if is_key_rotated:
        run_command("rotate-key", home=tmp_path, database_url=database_url, DAGWATCH_SECRET_KEY=f"new,{SECRET_KEY}")
        db = open_database(Settings(home=tmp_path, database_url=database_url or None, secret_key="new"))
        installation.db.close()
        installation.db = installation.client.app.state.db = db
    services.run_states |= {"third": "failed", "fourth": "success"}
    # Some jobs queue another for a few seconds later, and the periodic grouping is due within 15 minutes.
    for seconds in (60, 15 * 60):
        installation.drain_jobs(*worker.get_job_registry(), seconds=seconds)

    # A job whose kind no longer has a handler would still be due.
    metrics = installation.client.get("/metrics").text.splitlines()
    assert [line for line in metrics if line.startswith(("dagwatch_work_due", "dagwatch_work_failing"))] == []
    assert installation.call_api("GET", "/healthz")["pending"] == 0

    node_names = {node["name"] for node in installation.list_items("lineage/search", limit=1000)}
    assert node_names >= {"inbox_event_1", "inbox_event_2", "inbox_batch"}
    for dag_id in ("inbox_plugin", "inbox_extract", "inbox_dead_letter"):
        [instance] = installation.list_items("task-instances", source="prod", dag_id=dag_id, run_id="r")
        assert instance["error"] == "No route to postgres://me:***@db"
    assert installation.find_incident_id("evaluated_later")
    assert any(name.endswith("parsed_later") for name in node_names)
    scanned_graph = installation.call_api("GET", "lineage/graph", source="prod", dag_id="scanned")
    assert "report" in {node["name"] for node in scanned_graph["nodes"]}

    # The stub Airflow returns 401 unless the stored password was decrypted.
    assert installation.call_api("GET", "run", source="pulled", dag_id="billing", run_id="fourth")["state"] == "success"
    stop = installation.call_api("GET", "operations/stop", source="pulled", dag_id="billing", run_id="third")
    assert stop["status"] == "ended"
    assert services.get_requests(f"{AIRFLOW_URL}/api/v1/dags/billing/clearTaskInstances")
    odd_requests = services.get_requests(ODD_URL)
    assert {request.headers["Authorization"] for request in odd_requests} == {f"Bearer {ODD_TOKEN}"}
    assert any(b"/dags/evaluated_later/tasks/work/runs/" in request.body for request in odd_requests)
    assert set(warehouse_passwords) == {WAREHOUSE_PASSWORD}
    installation.db.close()


def test_new_events_join_the_stored_lineage_nodes(installation, manifest):
    def get_lineage():
        node_ids = {node["id"] for node in installation.list_items("lineage/search", limit=1000)}
        graph = installation.call_api("GET", "lineage/graph", namespace=WAREHOUSE, name="shop.public.orders")
        return node_ids, {(edge["from"], edge["to"], *edge["origins"]) for edge in graph["edges"]}

    installation.drain_jobs()
    expected = get_lineage()
    installation.now += timedelta(minutes=1)
    token, now = manifest["source_token"], installation.now
    event = build_spark_event(now)
    # These two names reach the stored datasets only through the alias rule and the symlink.
    event["inputs"].append({"namespace": "postgres://replica:5432", "name": "shop.public.orders"})
    event["outputs"].append({"namespace": "hive://metastore:9083", "name": "default.daily"})
    installation.call_api("POST", "lineage", event, token=token)
    installation.push_facts(token, build_orders_facts(now, "new"))
    installation.drain_jobs()
    assert get_lineage() == expected
    for namespace, name in (("s3://lake", "daily"), (WAREHOUSE, "shop.public.orders")):
        dataset = installation.call_api("GET", "lineage/dataset", namespace=namespace, name=name)
        assert datetime.fromisoformat(dataset["last_write"]["at"]) >= now


def test_stored_field_versions_decide_which_value_is_kept(installation, manifest):
    def update_dag(dag_id, age):
        fact = build_fact("dag", installation.now - age, dag_id=dag_id, description="new", owners=["new"])
        installation.push_facts(manifest["source_token"], [fact])
        installation.drain_jobs()
        dag = installation.call_api("GET", "dag", source="prod", dag_id=dag_id)
        return dag["description"], dag["owners"]

    def update_try(age):
        try_key = {"dag_id": "etl", "run_id": "r", "task_id": "load"}
        fact = build_fact("try", installation.now - age, **try_key, try_number=1, state="skipped")
        installation.push_facts(manifest["source_token"], [fact])
        installation.drain_jobs()
        return installation.list_items("task-instances", source="prod", **try_key)[0]["state"]

    # The description of `orders` was observed at the time of the snapshot, and its owners at least an hour earlier.
    assert update_dag("orders", timedelta(days=30)) == ("Loads orders", ["data"])
    assert update_dag("orders", timedelta(minutes=1)) == ("Loads orders", ["new"])
    # This row has one version for all its fields.
    assert update_dag("specified", timedelta(days=30)) == ("Old", ["data"])
    assert update_dag("specified", timedelta(minutes=1)) == ("new", ["new"])
    assert [update_try(timedelta(days=30)), update_try(timedelta(minutes=1))] == ["failed", "skipped"]


def test_routes_parameters_and_fields_still_exist(interfaces):
    expected, actual = interfaces["routes"], describe_routes(create_api().openapi())
    expected_fields, actual_fields = (
        {route: routes[route]["fields"] for route in routes} for routes in (expected, actual)
    )
    assert find_missing_names(expected_fields, actual_fields) == []
    newly_required = [
        f"{route}: {field}"
        for route in expected
        for field in set(actual[route]["required"]) - set(expected[route]["required"])
        if field.rpartition(".")[0] in ("", *expected_fields[route])
    ]
    assert newly_required == []


def test_commands_and_flags_still_exist(interfaces):
    assert find_missing_names(interfaces["commands"], describe_commands()) == []


def test_prometheus_metrics_and_labels_still_exist(interfaces, installation):
    assert find_missing_names(interfaces["metrics"], describe_metrics(installation.client.get("/metrics").text)) == []


class TestRevision0001:
    def test_bundle_is_read(self, api, send_lines):
        assert validate_bundle(REVISION_0001 / "bundle.jsonl").facts
        send_lines(iter_fact_lines(REVISION_0001 / "bundle.jsonl"))
        assert_etl_is_stored(api)

    def test_database_is_read_and_written(self, tmp_path):
        load_sqlite_dump(tmp_path, (REVISION_0001 / "database.sql").read_text("utf-8"))
        with closing(open_database(Settings(home=tmp_path, database_url=None, secret_key=SECRET_KEY))) as db:
            with db.read() as conn:
                source = get_source(conn, "prod")
                assert load_credentials(conn, source) == Credentials(token="frozen too")
            admin_token, source_token = (
                headers["Authorization"].removeprefix("Bearer ")
                for headers in (create_auth_headers(db, "can_admin"), create_auth_headers(db, source=source))
            )
            installation = Installation(db, datetime(2026, 3, 1, 6, 0, 30, tzinfo=UTC), admin_token)
            assert_etl_is_stored(installation.client)
            installation.push_facts(source_token, build_run_facts("etl", "load", "r", installation.now, try_number=2))
            installation.drain_jobs()
            assert installation.list_items("incidents", status="open") == []
