"""Records the requests of real lineage producers: `python -m tests.recordings.record [NAME...]`.

Each name in RECORDERS is written to NAME.ndjson.gz in this directory. The replay tests in
tests/lineage/test_openlineage.py and tests/ingestion/test_odd.py read those files. Recording needs PostgreSQL.
"""

import gzip
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psycopg
from openlineage.client import OpenLineageClient, event_v2
from openlineage.client.facet_v2 import (
    column_lineage_dataset,
    job_type_job,
    output_statistics_output_dataset,
    parent_run,
    schema_dataset,
    symlinks_dataset,
)
from openlineage.client.transport.http import HttpConfig, HttpTransport
from openlineage.client.uuid import generate_new_uuid

from harness.airflow import Airflow, wait_until
from harness.install import ROOT, create_environment, run_uv
from harness.postgres import Postgres

RECORDINGS_DIRECTORY = Path(__file__).parent
IDLE_SECONDS = 10

WAREHOUSE_SCHEMA = """
    create table raw_orders (id int, amount int);
    create table orders (id int, amount int);
    create table totals (amount int);
    insert into raw_orders values (1, 10), (2, null);
"""

OPENLINEAGE_DAGS = """
    import os, signal
    from datetime import timedelta
    from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
    from airflow.providers.postgres.hooks.postgres import PostgresHook
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.providers.standard.sensors.time_delta import TimeDeltaSensor
    from airflow.sdk import DAG, Asset, task

    ORDERS = Asset("s3://lake/orders.csv")
    RETRY = {"retries": 1, "retry_delay": timedelta(seconds=1)}

    def create_task(task_id, command="true", **options):
        return BashOperator(task_id=task_id, bash_command=command, **options)

    with DAG("basic"):
        @task.branch
        def branch():
            return "taken"

        @task
        def mapped(value):
            return value

        branch() >> [create_task("taken", outlets=[ORDERS]), create_task("not_taken")]
        mapped.expand(value=[1, 2])
        create_task("self_skipping", "exit 99")
        create_task("flaky", "test {{ ti.try_number }} -gt 1", **RETRY)
        TriggerDagRunOperator(task_id="trigger", trigger_dag_id="child")

    with DAG("child"):
        create_task("work")

    with DAG("consumer", schedule=[ORDERS]):
        create_task("work")

    with DAG("waiter"):
        ExternalTaskSensor(task_id="wait", external_dag_id="basic", external_task_id="flaky", poke_interval=2)

    with DAG("deferred"):
        TimeDeltaSensor(task_id="wait", delta=timedelta(days=1000), deferrable=True)

    with DAG("sql"):
        @task
        def hook():
            PostgresHook("warehouse").run("insert into totals select sum(amount) from orders")

        statement = "insert into orders select id, amount from raw_orders"
        SQLExecuteQueryOperator(task_id="load", conn_id="warehouse", sql=statement) >> hook()

    with DAG("failing"):
        @task
        def killed():
            os.kill(os.getpid(), signal.SIGKILL)

        killed()
        create_task("retried", "false", **RETRY) >> create_task("downstream")
        create_task("bad_template", "{{ undefined_name }}")

    with DAG("cleared"):
        create_task("work", "test {{ ti.try_number }} -gt 1")

    with DAG("timed_out", dagrun_timeout=timedelta(seconds=20)):
        create_task("sleep", "sleep 600")

    with DAG("marked_task"):
        create_task("sleep", "sleep 600")

    with DAG("marked_run"):
        [create_task("first", "sleep 600"), create_task("second", "sleep 600")] >> create_task("downstream")
"""

ODD_DAGS = """
    from datetime import datetime, timedelta
    from airflow import DAG
    from airflow.decorators import task
    from airflow.operators.bash import BashOperator

    with DAG("good", start_date=datetime(2026, 1, 1), schedule=None, doc_md="Loads orders", tags=["sales"]):
        @task
        def mapped(value):
            return value

        load = BashOperator(
            task_id="load",
            bash_command="true",
            inlets=["//postgresql/host/db/databases/shop/schemas/public/tables/orders"],
            outlets=["//airflow/internal_host/dags/fail/tasks/bad"],
        )
        load >> mapped.expand(value=[1, 2])

    with DAG("fail", start_date=datetime(2026, 1, 1), schedule=None):
        bad = BashOperator(task_id="bad", bash_command="false", retries=1, retry_delay=timedelta(seconds=1))
        bad >> BashOperator(task_id="downstream", bash_command="true")
"""

DBT_PROJECT = {
    "dbt_project.yml": "{name: shop, profile: shop, flags: {send_anonymous_usage_stats: false}}",
    "models/stg_orders.sql": "select id, amount from {{ source('raw', 'raw_orders') }}",
    "models/revenue.sql": "{{ config(materialized='table') }} select sum(amount) as total from {{ ref('stg_orders') }}",
    "models/broken.sql": "select missing_column from {{ ref('stg_orders') }}",
    "models/schema.yml": """
        sources: [{name: raw, schema: public, tables: [{name: raw_orders}]}]
        models:
          - name: stg_orders
            description: One row for each order
            columns: [{name: id, data_tests: [unique]}, {name: amount}]
          - name: revenue
            columns: [{name: total, data_tests: [{accepted_values: {arguments: {values: [0]}}}]}]
    """,
}


def load_recording(name):
    """Returns the recorded requests in order of arrival, each as {"path", "body"}."""
    content = gzip.decompress((RECORDINGS_DIRECTORY / f"{name}.ndjson.gz").read_bytes())
    return [json.loads(line) for line in content.splitlines()]


def save_recording(name, requests, directory):
    """Replaces this machine's paths, host name and ports with fixed values."""
    text = "".join(json.dumps(request) + "\n" for request in requests)
    for path, replacement in ((directory, "/opt/producer"), (ROOT, "/opt/project"), (sys.base_prefix, "/opt/python")):
        text = text.replace(str(path), replacement)
    text = re.sub(r'(?<=[\\"\s])/[\w./-]*/lib/python3', "/opt/python/lib/python3", text)
    text = re.sub(r"(postgres(?:ql)?://)127\.0\.0\.1:\d+", r"\1warehouse.example:5432", text)
    text = re.sub(r"127\.0\.0\.1:\d+", "producer.example:8080", text)
    text = re.sub(rf"\b{re.escape(socket.gethostname())}\b", "worker.example", text)
    (RECORDINGS_DIRECTORY / f"{name}.ndjson.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


@contextmanager
def capture_requests():
    """Yields the URL of a loopback server that accepts every POST, and the list of its requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append({"path": self.path, "body": body})
            self.send_response_only(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def wait_until_idle(requests):
    """Airflow's listeners send asynchronously, so requests can follow the end of a run."""
    request_count = -1
    while request_count != len(requests):
        request_count = len(requests)
        time.sleep(IDLE_SECONDS)


def create_warehouse(postgres):
    with psycopg.connect(postgres.create_database("wh")) as connection:
        connection.execute(WAREHOUSE_SCHEMA)


def record_airflow(url, requests, directory):
    """Airflow 3 with its OpenLineage provider."""
    env = {
        "AIRFLOW__OPENLINEAGE__DISABLED": "False",
        "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps({"type": "http", "url": url}),
        "AIRFLOW__OPENLINEAGE__EXECUTION_TIMEOUT": "120",
    }
    with Airflow("3", directory, env=env, triggerer=True) as airflow:

        def trigger_dags(*dag_ids):
            for dag_id in dag_ids:
                body = {"dag_run_id": "r1", "logical_date": logical_date}
                airflow.call_api("POST", f"/dags/{dag_id}/dagRuns", body)

        def wait_for_starts(*job_names):
            wait_until(lambda: set(job_names) <= {request["body"]["job"]["name"] for request in requests})

        def wait_for_runs():
            wait_until(lambda: not airflow.execute_sql("select 1 from dag_run where state in ('queued', 'running')"))

        logical_date = datetime.now(UTC).isoformat()
        create_warehouse(airflow.postgres)
        address = {"host": "127.0.0.1", "port": airflow.postgres.port, "schema": "wh"}
        airflow.set_connection("warehouse", "postgres", login="postgres", password=airflow.postgres.password, **address)
        airflow.add_dags("recorded.py", OPENLINEAGE_DAGS, *re.findall(r'DAG\("(\w+)"', OPENLINEAGE_DAGS))

        trigger_dags("basic", "sql", "failing", "cleared")
        wait_for_runs()
        airflow.call_api("POST", "/dags/cleared/clearTaskInstances", {"dry_run": False, "dag_run_id": "r1"})
        trigger_dags("waiter", "deferred", "marked_task", "marked_run")
        wait_for_starts("deferred.wait", "marked_task.sleep", "marked_run.first", "marked_run.second")
        wait_until(lambda: airflow.execute_sql("select 1 from task_instance where state = 'deferred'"))
        airflow.call_api("PATCH", "/dags/marked_task/dagRuns/r1/taskInstances/sleep", {"new_state": "success"})
        for dag_id in ("marked_run", "deferred"):
            airflow.call_api("PATCH", f"/dags/{dag_id}/dagRuns/r1", {"state": "failed"})
        trigger_dags("timed_out")
        wait_for_runs()
        wait_until_idle(requests)


def record_odd(url, requests, directory):
    """Airflow 2.11 with odd-airflow2-integration."""
    airflow, packages = Airflow("2.11", directory), directory / "packages"
    install = ("pip", "install", "--python", airflow.venv, "--target", packages)
    run_uv(*install, "--no-deps", "odd-airflow2-integration==0.0.8", "odd-models", "oddrn-generator")
    run_uv(*install, "pydantic", "pydantic-settings")
    connection = {"conn_type": "http", "host": url, "password": "token"}
    with airflow:
        airflow.add_dags("recorded.py", ODD_DAGS, "good", "fail")
        airflow.restart("scheduler", env={"PYTHONPATH": str(packages), "AIRFLOW_CONN_ODD": json.dumps(connection)})
        for run_id in ("r1", "r2"):
            for dag_id in ("good", "fail"):
                airflow.trigger_dag(dag_id, run_id)
            for dag_id in ("good", "fail"):
                airflow.wait_for_run(dag_id, run_id)
        wait_until_idle(requests)


def record_dbt(url, _requests, directory, *arguments):
    """`dbt-ol build` on PostgreSQL, with one failing model and one failing test."""
    environment = ROOT / ".cache/dbt"
    if not (environment / "bin/dbt-ol").exists():
        create_environment(environment, ["3.13", "3.12", "3.11"], "dbt")
        # A dependency of dbt-core 1.12 downloads a binary from outside PyPI when it is built.
        run_uv("pip", "install", "--python", environment, "openlineage-dbt", "dbt-postgres", "dbt-core<1.12")
    with Postgres.start() as postgres:
        create_warehouse(postgres)
        output = {"type": "postgres", "host": "127.0.0.1", "port": postgres.port, "dbname": "wh", "schema": "public"}
        output |= {"user": "postgres", "password": postgres.password}
        profiles = json.dumps({"shop": {"target": "dev", "outputs": {"dev": output}}})
        (directory / "models").mkdir()
        for name, content in (DBT_PROJECT | {"profiles.yml": profiles}).items():
            (directory / name).write_text(textwrap.dedent(content))
        env = {
            "PATH": f"{environment}/bin{os.pathsep}{os.environ['PATH']}",
            "HOME": str(directory),
            "OPENLINEAGE_URL": url,
            "DO_NOT_TRACK": "1",
            "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
        }
        command = ["dbt-ol", *arguments, "build", "--profiles-dir", directory]
        subprocess.run(command, cwd=directory, env=env, check=False)


def record_dbt_structured_logs(url, requests, directory):
    """The same build in the mode that emits events while dbt runs, with a child job for each statement."""
    record_dbt(url, requests, directory, "--consume-structured-logs")


def record_python_client(url, _requests, _directory):
    """Synthetic events in the shapes of the Spark listener, serialized and sent by openlineage-python.

    They cover symlinks, datasets spread over the events of a run, a run without START, and nested jobs.
    """
    client = OpenLineageClient(transport=HttpTransport(HttpConfig(url=url)))
    times = (datetime(2026, 3, 1, tzinfo=UTC) + timedelta(seconds=offset) for offset in range(1000))
    application_run_id = str(generate_new_uuid())
    parent = parent_run.ParentRunFacet(parent_run.Run(application_run_id), parent_run.Job("spark", "app"))

    def emit_event(job_name, run_id, event_type, **datasets):
        is_application = run_id == application_run_id
        job_type = job_type_job.JobTypeJobFacet("BATCH", "SPARK", "APPLICATION" if is_application else "SQL_JOB")
        event = event_v2.RunEvent(
            eventType=event_v2.RunState(event_type),
            eventTime=next(times).isoformat(),
            run=event_v2.Run(run_id, {} if is_application else {"parent": parent}),
            job=event_v2.Job("spark", job_name, {"jobType": job_type}),
            **datasets,
        )
        client.emit(event)

    def build_facets(table_name, *column_names):
        identifier = symlinks_dataset.Identifier("hive://metastore:9083", f"default.{table_name}", "TABLE")
        fields = [schema_dataset.SchemaDatasetFacetFields(name, "long") for name in column_names]
        return {
            "symlinks": symlinks_dataset.SymlinksDatasetFacet([identifier]),
            "schema": schema_dataset.SchemaDatasetFacet(fields),
        }

    input_field = column_lineage_dataset.InputField("s3://lake", "warehouse/clicks", "count")
    columns = column_lineage_dataset.ColumnLineageDatasetFacet({"total": column_lineage_dataset.Fields([input_field])})
    statistics = {"outputStatistics": output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet(12, 340)}
    clicks = {"namespace": "s3://lake", "name": "warehouse/clicks", "facets": build_facets("clicks", "page", "count")}
    daily_facets = build_facets("daily", "total") | {"columnLineage": columns}
    daily = event_v2.OutputDataset("s3://lake", "warehouse/daily", facets=daily_facets, outputFacets=statistics)
    create_run_id, insert_run_id, export_run_id = (str(generate_new_uuid()) for _ in range(3))

    emit_event("app", application_run_id, "START")
    emit_event("app.create_table", create_run_id, "COMPLETE", outputs=[event_v2.OutputDataset(**clicks)])
    emit_event("app.insert", insert_run_id, "START", inputs=[event_v2.InputDataset(**clicks)])
    emit_event("app.insert", insert_run_id, "RUNNING", inputs=[event_v2.InputDataset("bigquery", "shop.web.pages")])
    emit_event("app.insert", insert_run_id, "RUNNING", outputs=[daily])
    emit_event("app.insert", insert_run_id, "COMPLETE")
    by_table_name = event_v2.InputDataset("hive://metastore:9083", "default.daily")
    emit_event("app.export", export_run_id, "START", inputs=[by_table_name])
    for _ in range(2):
        emit_event("app.export", export_run_id, "COMPLETE", outputs=[event_v2.OutputDataset("gs://exports", "daily")])
    emit_event("app", application_run_id, "COMPLETE")


RECORDERS = {
    "openlineage-airflow": record_airflow,
    "openlineage-dbt": record_dbt,
    "openlineage-dbt-structured-logs": record_dbt_structured_logs,
    "openlineage-python-client": record_python_client,
    "odd-airflow": record_odd,
}


def main():
    for name in sys.argv[1:] or RECORDERS:
        with tempfile.TemporaryDirectory() as temporary_directory, capture_requests() as (url, requests):
            directory = Path(temporary_directory).resolve()
            RECORDERS[name](url, requests, directory)
            if not requests:
                sys.exit(f"The producer of {name} sent no requests.")
            save_recording(name, requests, directory)
            print(f"{name}: {len(requests)} requests")


if __name__ == "__main__":
    main()
