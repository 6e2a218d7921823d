"""Browser test of lineage from Airflow's OpenLineage provider and a real PostgreSQL, with no other ingestion method."""

import json
import uuid

import psycopg
import pytest
from playwright.sync_api import expect

from harness.airflow import wait_until
from tests.conftest import create_auth_headers, wait_until_idle
from tests.query_parameters import select_parameters

DAG_SOURCE = """
    from datetime import datetime
    from airflow import DAG
    from airflow.operators.bash import BashOperator
    from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator as Sql

    with DAG("ol_load", start_date=datetime(2026, 1, 1), schedule=None):
        sql = "insert into orders select id, amount from raw_orders where note <> 'private'"
        Sql(task_id="load", conn_id="ol_shop", sql=sql)

    with DAG("ol_report", start_date=datetime(2026, 1, 1), schedule=None, default_args={"owner": "finance"}):
        total = Sql(task_id="total", conn_id="ol_shop", sql="insert into totals select sum(amount) from orders")
        total >> BashOperator(task_id="mail", bash_command="false") >> BashOperator(task_id="log", bash_command="true")
"""
CREATE_TABLES_SQL = """
    create table raw_orders (id int, amount int, note text);
    create table orders (id int, amount int);
    create table totals (amount int);
"""


def test_two_dags_are_connected_through_a_shared_table(airflow, postgres, db, source, server, open_page):
    if airflow.version_info < (2, 11):
        pytest.skip("The provider needs Airflow 2.11")
    database = f"shop_{uuid.uuid4().hex[:6]}"
    with psycopg.connect(postgres.create_database(database)) as conn:
        conn.execute(CREATE_TABLES_SQL)
    connection_fields = {"host": "127.0.0.1", "port": postgres.port, "schema": database}
    airflow.set_connection("ol_shop", "postgres", login="postgres", password=postgres.password, **connection_fields)
    airflow.add_dags("ol_dags.py", DAG_SOURCE, "ol_load", "ol_report")
    api_key = create_auth_headers(db, source=source)["Authorization"].removeprefix("Bearer ")
    transport = {"type": "http", "url": db.settings.public_url, "auth": {"type": "api_key", "apiKey": api_key}}

    def list_items(path, **params):
        return (
            server.get(f"/api/v1/{path}", params=select_parameters(path, source="prod") | params)
            .json()
            .get("items", [])
        )

    def get_final_states():
        return {
            run["dag_id"]: run["state"]
            for run in list_items("runs")
            if run["dag_id"].startswith("ol_") and run["ended_at"]
        }

    settings = {"AIRFLOW__OPENLINEAGE__DISABLED": "False", "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps(transport)}
    airflow.restart("scheduler", env=settings)
    try:
        run_ids = {dag_id: airflow.trigger_dag(dag_id) for dag_id in ("ol_load", "ol_report")}
        wait_until(lambda: len(get_final_states()) == 2, "both runs to be reported")
        wait_until(lambda: list_items("incidents", status="open"), "the failure's incident")
        # The provider sends a task's events from another process, so they can follow the end of the run.
        table_names = {f"{database}.public.{name}" for name in ("raw_orders", "orders", "totals")}
        wait_until(lambda: table_names <= {node["name"] for node in list_items("lineage/search")}, "the tables")
    finally:
        airflow.restart("scheduler")
    wait_until_idle(server)

    assert get_final_states() == {"ol_load": "success", "ol_report": "failed"}
    tries = list_items("task-instances", dag_id="ol_report", run_id=run_ids["ol_report"])
    assert {row["task_id"]: row["state"] for row in tries} == {
        "total": "success",
        "mail": "failed",
        "log": "upstream_failed",
    }

    page = open_page(db, "can_view_pipelines", viewport={"width": 1900, "height": 900})
    page.goto("/dag?source=prod&dag_id=ol_load&tab=lineage&depth=1")
    page.get_by_role("button", name=f"Show 1 more downstream of {database}.public.orders").click()
    expect(page.locator(".graph-node[data-tone=danger]")).to_contain_text("ol_report")

    node_ids = {node["name"]: node["id"] for node in list_items("lineage/search")}
    table_node_id = node_ids[f"{database}.public.orders"]

    def locate_edge(source_id, target_id):
        return page.locator(f".react-flow__edge[data-id*='{source_id}\",\"{target_id}']")

    expect(locate_edge(table_node_id, node_ids["ol_report"])).to_have_count(1)
    locate_edge(node_ids["ol_load"], table_node_id).dispatch_event("click")
    details = page.get_by_role("complementary", name="Details")
    expect(details).to_contain_text("OpenLineage")
    expect(details).to_contain_text("from raw_orders")
    expect(details).not_to_contain_text("private")

    details.get_by_role("link", name=f"{database}.public.orders").click()
    expect(page.get_by_role("row", name="ol_report.total")).to_be_visible()
    page.get_by_role("button", name="amount").click()
    expect(page.get_by_role("link", name=f"{database}.public.raw_orders.amount")).to_be_visible()
    page.get_by_role("link", name="Impact").click()
    expect(page.get_by_role("row", name="ol_report.mail").first).to_contain_text("finance")
