"""Saves what this release stores and serves: `python -m tests.formats.create_fixtures VERSION`.

Run it at each release and commit the new directory under fixtures/. It needs PostgreSQL. Never regenerate the
directory of a past release: test_released_formats.py opens each one to show that an upgrade keeps users' data.

    database.sqlite.sql.gz      A database with rows in every table and pending jobs of every kind
    database.postgresql.sql.gz  The same rows in PostgreSQL
    backup.db.gz                The output of `dagwatch backup`
    responses.json.gz           The responses to GET requests on that database
    interfaces.json.gz          Routes, commands and Prometheus metrics
    manifest.json               The time of the snapshot, and the plain text of its generated tokens
    spool/                      A spool of the plugin
    bundle.jsonl.gz             The output of `dagwatch extract --out`
"""

import gzip
import hashlib
import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import uuid
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import sqlalchemy as sa
from fastapi.testclient import TestClient

from dagwatch import worker
from dagwatch.api.app import create_api, create_app
from dagwatch.api.dependencies import get_current_time
from dagwatch.auth.api_tokens import create_token
from dagwatch.catalog.sources import get_source
from dagwatch.db import job_queue
from dagwatch.db.engine import open_database
from dagwatch.db.tables.inbox import inbox
from dagwatch.ingestion.inbox import enqueue_batches
from dagwatch.ingestion.payload_formats import parse_body
from dagwatch.settings import Settings
from harness.postgres import Postgres
from tests.formats.interfaces import describe_commands, describe_metrics, describe_routes
from tests.formats.stub_services import (
    AIRFLOW_PASSWORD,
    AIRFLOW_URL,
    AIRFLOW_USERNAME,
    ODD_URL,
    WEBHOOK_URL,
    run_stub_services,
)
from tests.plugin.conftest import dagwatch_airflow  # noqa: F401

FIXTURES_DIRECTORY = Path(__file__).parent / "fixtures"
SECRET_KEY = "frozen"
USER_PASSWORD = "correct horse battery staple"
WEBHOOK_SECRET = "webhook secret"
ODD_TOKEN = "odd-token"
SSO_VERIFIER = "sso-verifier"
WAREHOUSE = "postgres://db:5432"
WAREHOUSE_HOST = "warehouse.example"
WAREHOUSE_PASSWORD = "warehouse password"
HISTORY_DAYS = 10
ODD_ORDERS = "//postgresql/host/db/databases/shop/schemas/public/tables/orders"


def run_command(*arguments, home, database_url="", stdin="", **variables):
    """Runs `dagwatch` in a subprocess, and fails with its error output."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("DAGWATCH_")}
    env |= {"DAGWATCH_HOME": str(home), "DAGWATCH_DATABASE_URL": database_url, "DAGWATCH_SECRET_KEY": SECRET_KEY}
    command = [sys.executable, "-c", "from dagwatch.cli import main; main()", *map(str, arguments)]
    result = subprocess.run(command, env=env | variables, input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def encode_json(value):
    return json.dumps(value, default=datetime.isoformat).encode()


def encode_lines(facts):
    return b"".join(encode_json(fact) + b"\n" for fact in facts)


def build_fact(fact_type, observed_at, **fields):
    return {"type": fact_type, "observed_at": observed_at, **fields}


def build_run_facts(dag_id, task_id, run_id, ended_at, error=None, try_number=1):
    """A run with one try, which failed if `error` is given."""
    run = {"dag_id": dag_id, "run_id": run_id}
    try_key = run | {"task_id": task_id, "try_number": try_number}
    started_at = ended_at - timedelta(minutes=1)
    result = {"state": "failed" if error else "success", "started_at": started_at, "ended_at": ended_at}
    return [
        build_fact("run", ended_at, **run, **result, run_after=started_at),
        build_fact("try", ended_at, **try_key, **result),
        *([build_fact("try_detail", ended_at, **try_key, error=error, log="Loading")] if error else []),
    ]


def build_etl_facts(now):
    """One fact of each type, about a DAG whose only run failed."""
    try_key = {"dag_id": "etl", "run_id": "r", "task_id": "load", "try_number": 1}
    return [
        build_fact("dag", now, dag_id="etl", tags=["sales"], fileloc="etl.py", is_active=True),
        build_fact("task", now, dag_id="etl", task_id="load", outlets=["s3://lake/orders"]),
        *build_run_facts("etl", "load", "r", now, "KeyError: 'price'"),
        build_fact("run", now, dag_id="etl", run_id="r", conf={"day": "März"}),
        build_fact("activity", now, **try_key, inlets=["s3://lake/raw"]),
        build_fact("listing", now, of="tasks", dag_id="etl", ids=["load"]),
        build_fact("code", now, fileloc="etl.py", text="from airflow import DAG\n"),
        build_fact("import_errors", now, files=[]),
        build_fact("backlog", now, spool_id="worker", waiting=0, dropped=0),
        build_fact("heartbeat", now, airflow_version="3.1.0"),
    ]


def build_event(job_name, now, inputs=(), outputs=(), run_facets=None, job_facets=None):
    return {
        "eventType": "COMPLETE",
        "eventTime": now,
        "run": {"runId": str(uuid.uuid5(uuid.NAMESPACE_OID, f"{job_name} {now}")), "facets": run_facets or {}},
        "job": {"namespace": "spark", "name": job_name, "facets": job_facets or {}},
        "inputs": inputs,
        "outputs": outputs,
    }


def build_spark_event(now):
    """A job that reads a table and writes a dataset with a symlink, a schema and column lineage."""
    orders = {"namespace": WAREHOUSE, "name": "shop.public.orders"}
    facets = {
        "symlinks": {"identifiers": [{"namespace": "hive://metastore:9083", "name": "default.daily", "type": "TABLE"}]},
        "schema": {"fields": [{"name": "total", "type": "long", "description": "Sum of amounts"}]},
        "columnLineage": {"fields": {"total": {"inputFields": [orders | {"field": "amount"}]}}},
        "ownership": {"owners": [{"name": "team:data"}]},
    }
    daily = {"namespace": "s3://lake", "name": "daily", "facets": facets}
    daily["outputFacets"] = {"outputStatistics": {"rowCount": 12, "size": 340}}
    job_facets = {"sql": {"query": "insert into daily select sum(amount) from orders"}}
    return build_event("aggregate", now, [orders], [daily], job_facets=job_facets)


def build_orders_facts(now, run_id):
    """A scheduled DAG that writes a table, and one successful run of it."""
    query = {"sql": "insert into orders select * from raw_orders", "conn_type": "postgres"}
    query |= {"host": "db", "port": 5432, "database": "shop", "schema": "public"}
    links = [{"kind": "trigger", "dag_id": "report"}, {"kind": "sensor", "dag_id": "missing"}]
    return [
        build_fact("dag", now, dag_id="orders", schedule="@daily", timezone="UTC", owners=["data"], is_active=True),
        build_fact("task", now, dag_id="orders", task_id="load", operator="SQLExecuteQueryOperator", links=links),
        *build_run_facts("orders", "load", run_id, now),
        build_fact("activity", now, dag_id="orders", run_id=run_id, task_id="load", try_number=1, queries=[query]),
    ]


class Installation:
    """A database and its API in this process. Requests and jobs both see the time `now`."""

    def __init__(self, db, now, admin_token):
        self.db, self.now = db, now
        app = create_app(db)
        app.dependency_overrides[get_current_time] = lambda: self.now
        self.client = TestClient(app, headers={"Authorization": f"Bearer {admin_token}"})

    def call_api(self, method, path, body=None, *, token=None, content=None, **params):
        """A `path` without a leading slash is relative to /api/v1/."""
        headers = {"Content-Type": "application/json"} | ({} if token is None else {"Authorization": f"Bearer {token}"})
        response = self.client.request(
            method,
            path if path.startswith("/") else f"/api/v1/{path}",
            content=content if body is None else encode_json(body),
            params=params or None,
            headers=headers,
        )
        assert response.is_success, f"{method} {path} returned {response.status_code}: {response.text}"
        return response.json() if response.content else None

    def list_items(self, path, **params):
        return self.call_api("GET", path, **params)["items"]

    def push_facts(self, token, facts):
        response = self.call_api("POST", "source/facts", content=encode_lines(facts), token=token, way="plugin")
        assert response["rejected"] == []

    def drain_jobs(self, *kinds, seconds=0):
        """Advances the time by `seconds`, then runs the due jobs of `kinds` (by default, the ingestion jobs)."""
        self.now += timedelta(seconds=seconds)
        worker.drain_jobs(self.db, self.now, kinds or None)

    def find_incident_id(self, dag_id):
        return self.list_items("incidents", dag_id=dag_id)[0]["id"]


def add_configuration(installation):
    """Returns the push token of the source `prod`."""
    call_api = installation.call_api
    call_api("POST", "sources", {"name": "prod", "options": {"web_url": "https://prod.example", "exclude": ["tmp_*"]}})
    webhook = {"name": "hook", "type": "webhook", "url": WEBHOOK_URL, "secret": WEBHOOK_SECRET}
    call_api("POST", "channels", webhook)
    call_api("POST", "channels", {"name": "chat", "type": "apprise", "url": "json://chat.example/token"})
    call_api("POST", "routes", {"name": "all", "channels": ["hook"]})
    call_api("POST", "routes", {"name": "hr", "match": {"tags": ["hr"], "kinds": ["creep"]}, "channels": ["chat"]})
    return call_api("POST", "tokens", {"name": "plugin", "source": "prod"})["token"]


def add_run_history(installation, token, end):
    midnight = end.replace(hour=0, minute=0, second=0, microsecond=0)
    for days_ago in range(HISTORY_DAYS, -1, -1):
        installation.now = now = midnight - timedelta(days=days_ago, minutes=-1)
        installation.push_facts(token, [*build_orders_facts(now, f"day_{days_ago}"), build_fact("heartbeat", now)])
        if days_ago == HISTORY_DAYS:
            deadline = {"name": "Orders", "at": "06:00", "timezone": "UTC", "source": "prod", "dag_id": "orders"}
            installation.call_api("POST", "deadlines", deadline)
        installation.drain_jobs()
    installation.now = end
    metrics = {"metrics": {"execution_time": {"max_s": 3600}}}
    installation.call_api("PUT", "metric-settings", metrics, source="prod", dag_id="orders", task_id="load")


def add_fully_specified_dag(installation, token):
    """Facts that set every field give each row one integer as its field version, instead of a list."""
    dag = dict.fromkeys(("schedule", "interval_s", "fileloc", "next_run_at", "max_active_runs"))
    dag |= {"timezone": "UTC", "tags": [], "owners": ["data"], "description": "Old", "is_paused": True}
    task = dict.fromkeys(("operator", "retries", "retry_delay_s", "pool", "queue", "timeout_s", "trigger_rule"))
    task |= {"is_mapped": False, "group_id": None, "downstream_task_ids": [], "inlets": [], "outlets": [], "links": []}
    facts = [
        build_fact("dag", installation.now, dag_id="specified", trigger_assets=[], is_active=True, **dag),
        build_fact("task", installation.now, dag_id="specified", task_id="work", **task),
    ]
    installation.push_facts(token, facts)


def add_lineage(installation, token):
    call_api, now = installation.call_api, installation.now
    call_api("POST", "lineage", build_spark_event(now), token=token)
    airflow_facet = {
        "dag": {"dag_id": "report", "owner": "finance"},
        "dagRun": {"dag_id": "report", "run_id": "r", "run_type": "manual", "start_date": now},
        "task": {"task_id": "render", "operator_class": "BashOperator"},
        "taskInstance": {"try_number": 1},
    }
    parent = {"run": {"runId": str(uuid.UUID(int=1))}, "job": {"namespace": "spark", "name": "report"}}
    inputs = [{"namespace": "hive://metastore:9083", "name": "default.daily"}]
    event = build_event("report.render", now, inputs, run_facets={"airflow": airflow_facet, "parent": parent})
    call_api("POST", "lineage", event, token=token)
    replica_orders = {"namespace": "postgres://replica:5432", "name": "shop.public.orders"}
    call_api("POST", "lineage", build_event("export", now, [replica_orders]), token=token)
    call_api("POST", "lineage/aliases", {"namespace": replica_orders["namespace"], "to_namespace": WAREHOUSE})

    test = {"suite_name": "shop", "dataset_list": [ODD_ORDERS], "expectation": {"column": "id"}}
    entity = {"oddrn": "//gx/tests/1", "name": "not_null", "type": "JOB", "data_quality_test": test}
    call_api("POST", "/ingestion/entities", {"data_source_oddrn": "//gx", "items": [entity]}, token=token)
    check = {"dataset": {"namespace": "s3://lake", "name": "audit"}, "name": "row_count", "passed": False}
    call_api("POST", "source/checks", check | {"message": "0 rows"}, token=token)

    settings = {"kind": "export", "dialect": "postgres", "namespace": WAREHOUSE, "database": "shop"}
    call_api("POST", "warehouses", {"name": "exported", "settings": settings})
    history = [
        {"query_text": sql, "start_time": now, "query_tag": json.dumps({"dag_id": dag_id, "task_id": "load"})}
        for dag_id, sql in (
            ("orders", "insert into public.totals select sum(amount) from public.orders"),
            ("orders", "insert into ((("),
            ("unknown", "insert into public.a select * from public.b"),
        )
    ]
    call_api("POST", "warehouses/import", content=encode_lines(history), name="exported")
    installation.drain_jobs()


def add_incidents(installation, token, services):
    """Leaves incidents that are open, acknowledged, silenced, merged and resolved, and a delivery of each status."""

    def push_failure(dag_id, error):
        installation.push_facts(token, build_run_facts(dag_id, "work", "r", installation.now, error))
        installation.drain_jobs()

    def send_notifications(webhook_status):
        services.webhook_status = webhook_status
        installation.drain_jobs("notify", "deliver", seconds=60)

    call_api = installation.call_api
    installation.push_facts(token, build_etl_facts(installation.now))
    cause = build_run_facts("upstream", "work", "r", installation.now - timedelta(minutes=2), "OSError: refused")
    tasks = [
        build_fact("task", installation.now, dag_id=dag_id, task_id="work", **{direction: ["s3://lake/events"]})
        for dag_id, direction in (("upstream", "outlets"), ("left", "inlets"), ("right", "inlets"))
    ]
    installation.push_facts(token, tasks)
    push_failure("left", "FileNotFoundError: part-0")
    push_failure("right", "IndexError: no rows")
    send_notifications(200)
    # The common cause arrives late, which merges the two incidents.
    installation.push_facts(token, cause)
    installation.drain_jobs()
    merged_id = installation.find_incident_id("upstream")
    call_api("POST", f"incidents/{merged_id}/acknowledge")
    call_api("POST", f"incidents/{merged_id}/notes", {"text": "Größe prüfen"})
    send_notifications(200)

    push_failure("resolved", "ZeroDivisionError: division by zero")
    send_notifications(400)
    call_api("POST", f"incidents/{installation.find_incident_id('resolved')}/resolve")
    push_failure("silenced", "MemoryError: out of memory")
    silence = {"ends_at": installation.now + timedelta(days=7), "comment": "Maintenance"}
    call_api("POST", f"incidents/{installation.find_incident_id('silenced')}/silence", silence)
    call_api("POST", "silences", silence | {"match": {"dags": ["sandbox_*"], "sources": ["prod"]}})
    send_notifications(200)
    push_failure("undelivered", "PermissionError: denied")
    send_notifications(503)


def add_users(installation):
    """Returns the secrets that were issued."""
    call_api = installation.call_api
    call_api("PUT", "groups", {"name": "operators", "permission": "can_run_pipelines", "oidc_group": "ops"})
    links = [call_api("POST", "people", {"username": name, "groups": ["operators"]})["link"] for name in ("ana", "ben")]
    used_code, invitation_code = (re.split("[#=/]", link)[-1] for link in links)
    browser = TestClient(installation.client.app, follow_redirects=False)
    browser.post("/auth/welcome", json={"code": used_code, "password": USER_PASSWORD}).raise_for_status()
    assert browser.post("/auth/sign-in", json={"name": "ben", "password": "wrong"}).is_client_error
    challenge = hashlib.sha256(SSO_VERIFIER.encode()).hexdigest()
    redirect = browser.get("/auth/airflow", params={"source": "prod", "challenge": challenge})
    return {
        "cookies": dict(browser.cookies),
        "invitation_code": invitation_code,
        "sso_code": redirect.next_request.url.params["code"],
    }


def add_pulled_source(installation):
    """Syncs and operations read the system clock, so `installation.now` follows it from here on."""
    call_api = installation.call_api
    installation.now = datetime.now(UTC)
    credentials = {"username": AIRFLOW_USERNAME, "password": AIRFLOW_PASSWORD}
    call_api("POST", "sources", {"name": "pulled", "url": AIRFLOW_URL, **credentials})
    installation.drain_jobs("pull")
    call_api("POST", "operations/stop", {"source": "pulled", "dag_id": "billing", "run_id": "third"})
    installation.now = datetime.now(UTC)
    installation.drain_jobs()
    call_api("POST", f"incidents/{installation.find_incident_id('billing')}/rerun")


def add_pending_jobs(installation, token):
    call_api, db = installation.call_api, installation.db
    call_api("PUT", "odd-platforms", {"source": "prod", "url": ODD_URL, "token": ODD_TOKEN})
    installation.drain_jobs("odd_source", "odd_dag")
    now = installation.now
    with db.write() as conn:
        for kind, job in worker.get_job_registry().items():
            if job.runs_at_start:
                job_queue.schedule_jobs(conn, kind, [""], now)
    db.settings.retention_days = 365
    installation.drain_jobs("prune", "note_alive")

    settings = {"kind": "postgres", "host": WAREHOUSE_HOST, "database": "shop", "username": "reader"}
    call_api("POST", "warehouses", {"name": "polled", "settings": settings, "secret": WAREHOUSE_PASSWORD})
    call_api("PUT", "metric-settings", {"metrics": {"job_duration": {"sensitivity": "high"}}}, source="prod")
    deadline = {"name": "Daily", "cron": "0 7 * * *", "dataset": {"namespace": "s3://lake", "name": "daily"}}
    call_api("POST", "deadlines", deadline)
    query = {"sql": "insert into parsed_later select * from orders", "conn_type": "postgres", "host": "db"}
    code = "from airflow import DAG\nfrom airflow.operators.trigger_dagrun import TriggerDagRunOperator\n"
    code += 'with DAG("scanned"):\n    TriggerDagRunOperator(task_id="start", trigger_dag_id="report")\n'
    facts = [
        build_fact("task", now, dag_id="evaluated_later", task_id="work"),
        *build_run_facts("evaluated_later", "work", "r", now, "TypeError: bad operand"),
        build_fact("activity", now, dag_id="orders", run_id="day_0", task_id="load", try_number=1, queries=[query]),
        # This field gets a later version than the other fields of its row.
        build_fact("dag", now, dag_id="orders", description="Loads orders"),
        build_fact("dag", now, dag_id="scanned", fileloc="scanned.py", is_active=True),
        build_fact("task", now, dag_id="scanned", task_id="start", operator="TriggerDagRunOperator"),
        build_fact("code", now, fileloc="scanned.py", text=code),
        build_fact("import_errors", now, files=[{"fileloc": "broken.py", "error": "SyntaxError: invalid syntax"}]),
        build_fact("heartbeat", now, scheduler_seen_at=now),
    ]
    installation.push_facts(token, facts)


def add_inbox_rows(installation):
    """The API fills the inbox only under concurrent requests, so the rows are inserted directly."""

    def build_inbox_event(name):
        return build_event(name, now, outputs=[{"namespace": "s3://inbox", "name": name}])

    def build_inbox_facts(dag_id):
        return encode_lines(build_run_facts(dag_id, "work", "r", now, "No route to postgres://me:hunter2@db"))

    now = installation.now
    bodies_by_format = {
        "event": [encode_json(build_inbox_event("inbox_event_1")), encode_json(build_inbox_event("inbox_event_2"))],
        "batch": [encode_json([build_inbox_event("inbox_batch")])],
        "plugin": [build_inbox_facts("inbox_plugin")],
        "extract": [build_inbox_facts("inbox_extract")],
    }
    with installation.db.write() as conn:
        source = get_source(conn, "prod")
        enqueue_batches(conn, source.id, [parse_body(source, "plugin", build_inbox_facts("inbox_dead_letter"))[1]], now)
        conn.execute(inbox.update().values(is_dead_letter=True, failure_count=1, retry_at=now, error="KeyError: 1"))
        for payload_format, bodies in bodies_by_format.items():
            enqueue_batches(conn, source.id, [parse_body(source, payload_format, body)[1] for body in bodies], now)


def count_rows(conn):
    names = sa.inspect(conn).get_table_names()
    return {name: conn.scalar(sa.select(sa.func.count()).select_from(sa.table(name))) for name in names}


def check_coverage(db):
    with db.read() as conn:
        empty_tables = [name for name, row_count in count_rows(conn).items() if not row_count]
        assert not empty_tables, f"Add rows to these tables: {empty_tables}"
        missing_kinds = worker.get_job_registry().keys() - set(conn.scalars(sa.text("select kind from queued_jobs")))
        assert not missing_kinds, f"Add pending jobs of these kinds: {missing_kinds}"
        statuses = set(conn.scalars(sa.text("select status from incidents union select status from deliveries")))
        assert statuses == {"open", "merged", "resolved", "pending", "sent", "failed"}, statuses


def collect_responses(installation, token):
    responses = []

    def record_response(path, token=None, **params):
        body = installation.call_api("GET", path, token=token, **params)
        responses.append({"path": path, "params": params, "token": token, "body": body})
        return body

    for path in (
        *("/auth/me", "overview", "import-errors", "dag-facets", "deadlines", "expected-ends", "alerting-dags"),
        *("silences", "lineage/broken-links", "lineage/aliases", "metric-settings/all", "channels", "routes"),
        *("deliveries", "odd-platforms", "people", "groups", "tokens", "audit", "sources", "warehouses"),
    ):
        record_response(path)
    record_response("source/whoami", token)
    record_response("source/holdings", token)
    record_response("source/held-runs", token, dag_id="orders")
    record_response("warehouses/unmatched", name="exported")
    record_response("warehouses/unparsed", name="exported")
    record_response("operations/stop", source="pulled", dag_id="billing", run_id="third")
    record_response("dag-code", source="prod", dag_id="etl")
    record_response("task-queries", source="prod", dag_id="orders", task_id="load")
    record_response("metrics", source="prod", dag_id="orders", task_id="load")
    record_response("metric-settings", source="prod", dag_id="orders", task_id="load")
    record_response("lineage/column", namespace=WAREHOUSE, name="shop.public.orders", column="amount")
    for dag in record_response("dags")["items"]:
        dag_key = {"source": dag["source"], "dag_id": dag["dag_id"]}
        for path in ("dag", "tasks", "grid", "metrics", "bottlenecks", "timeout-advice"):
            record_response(path, **dag_key)
        for run in record_response("runs", **dag_key)["items"][:2]:
            for path in ("run", "run-tasks", "task-instances", "critical-path"):
                record_response(path, **dag_key, run_id=run["run_id"])
    for incident_id in range(1, max(incident["id"] for incident in record_response("incidents")["items"]) + 1):
        record_response(f"incidents/{incident_id}")
    record_response(f"incidents/{installation.find_incident_id('billing')}/rerun")
    for node in record_response("lineage/search", limit=1000)["items"]:
        for path in ("impact", "changes", *({node["kind"]} & {"dataset", "job"})):
            record_response(f"lineage/{path}", node=node["id"])
        record_response("lineage/graph", node=node["id"])
    for edge in record_response("lineage/graph", source="prod", dag_id="orders")["edges"]:
        record_response("lineage/evidence", before=edge["from"], after=edge["to"])
    return responses


def write_compressed(path, content):
    path.write_bytes(gzip.compress(content, mtime=0))


def write_spool(directory, now):
    """Leaves one file that the agent began to send, and one that hooks append to."""
    from dagwatch_airflow.event_writer import EventWriter
    from dagwatch_airflow.settings import Options
    from dagwatch_airflow.spool import Spool

    def fail_to_send(_lines):
        raise ConnectionError

    spool, facts = Spool(directory), build_etl_facts(now)
    spool.prepare_directory()
    writer = EventWriter(spool, Options(), "prod")
    writer.write_facts(*facts[:4])
    with suppress(ConnectionError):
        spool.drain_lines(fail_to_send)
    for fact in facts[4:]:
        writer.write_facts(fact)


def write_database_files(home, directory):
    with closing(sqlite3.connect(home / "dagwatch.db")) as connection:
        write_compressed(directory / "database.sqlite.sql.gz", "\n".join(connection.iterdump()).encode())
    run_command("backup", home / "backup.db", home=home)
    write_compressed(directory / "backup.db.gz", (home / "backup.db").read_bytes())
    with Postgres.start() as postgres:
        url = postgres.create_database("dagwatch")
        run_command("restore", home / "backup.db", home=home, database_url=url)
        dump = postgres.run_program("pg_dump", "--inserts", "--no-owner", "--no-privileges", url)
    # Without psql's meta-commands and the session settings, any driver can run the dump on any server version.
    dump = re.sub(r"(?m)^(\\(un)?restrict |SET |--).*\n", "", dump)
    write_compressed(directory / "database.postgresql.sql.gz", dump.encode())


def create_fixtures(directory, home):
    directory.mkdir()
    start = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=1)
    write_spool(directory / "spool", start)
    with (
        run_stub_services(start) as services,
        closing(open_database(Settings(home=home, database_url=None, secret_key=SECRET_KEY))) as db,
    ):
        airflow_options = ("--url", AIRFLOW_URL, "--username", AIRFLOW_USERNAME, "--password-stdin")
        bundle_path = directory / "bundle.jsonl.gz"
        run_command("extract", *airflow_options, "--out", bundle_path, home=home, stdin=AIRFLOW_PASSWORD)

        installed_at = start - timedelta(days=HISTORY_DAYS + 1)
        with db.write() as conn:
            admin_token = create_token(conn, "admin", installed_at, permission="can_admin")
        installation = Installation(db, installed_at, admin_token)
        token = add_configuration(installation)
        add_run_history(installation, token, start)
        add_fully_specified_dag(installation, token)
        add_lineage(installation, token)
        add_incidents(installation, token, services)
        add_pulled_source(installation)
        secrets = add_users(installation)
        add_pending_jobs(installation, token)
        add_inbox_rows(installation)
        check_coverage(db)

        write_database_files(home, directory)
        write_compressed(directory / "responses.json.gz", encode_json(collect_responses(installation, token)))
        interfaces = {
            "routes": describe_routes(create_api().openapi()),
            "commands": describe_commands(),
            "metrics": describe_metrics(installation.client.get("/metrics").text),
        }
        write_compressed(directory / "interfaces.json.gz", encode_json(interfaces))
        manifest = {"now": installation.now.isoformat(), "admin_token": admin_token, "source_token": token, **secrets}
        with db.read() as conn:
            manifest["row_counts"] = count_rows(conn)
        (directory / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        create_fixtures(FIXTURES_DIRECTORY / sys.argv[1], Path(temporary_directory))
