"""Three servers ingest the same runs of DAGs with no declared lineage, each obtaining the SQL by a different method."""

from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest

from dagwatch.catalog.sources import add_source
from dagwatch.db.engine import open_database
from dagwatch.db.tables.sources import ingestion_methods
from dagwatch.domain.facts import Dag, Task
from dagwatch.domain.sources import Credentials, SourceOptions
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from dagwatch.settings import Settings
from demo.warehouse import POSTGRES_LOG_SETTINGS
from harness.airflow import wait_until
from harness.postgres import MissingDependencyError, Postgres
from tests.conftest import create_auth_headers, run_test_server, skip_or_fail, wait_until_idle
from tests.query_history.conftest import get_table_edges, read_database_bytes

TASK_ID_BY_DAG = {"sql_clean": "clean", "sql_clean_copy": "clean", "sql_report": "sum_revenue"}
OPERATOR_EDGES = {
    ("shop.public.raw_orders", "sql_clean"),
    ("sql_clean", "shop.public.orders"),
    ("shop.public.raw_orders", "sql_clean_copy"),
    ("sql_clean_copy", "shop.public.orders"),
}
HOOK_EDGES = {("shop.public.orders", "sql_report"), ("sql_report", "shop.public.revenue")}


@pytest.fixture(scope="module")
def lineage_harness(airflow, tmp_path_factory):
    with ExitStack() as stack:
        try:
            postgres = stack.enter_context(Postgres.start(POSTGRES_LOG_SETTINGS))
        except MissingDependencyError as error:
            skip_or_fail(str(error))
        with psycopg.connect(postgres.create_database("shop")) as conn:
            conn.execute("CREATE TABLE raw_orders (buyer text, amount int); CREATE TABLE orders (LIKE raw_orders)")
            conn.execute("CREATE TABLE revenue (total int)")
        connection_fields = {"host": "127.0.0.1", "port": postgres.port}
        airflow.set_connection(
            "sql_db", "postgres", schema="shop", login="postgres", password=postgres.password, **connection_fields
        )

        def start_server(**source_fields):
            db = open_database(Settings(home=tmp_path_factory.mktemp("home"), database_url=None))
            stack.callback(db.close)
            with db.write() as conn:
                stored_source = add_source(conn, "prod", datetime.now(UTC), **source_fields)
            return SimpleNamespace(
                db=db, source=stored_source, api=stack.enter_context(run_test_server(db)), postgres=postgres
            )

        def has_received_data():
            with plugin_server.db.read() as conn:
                return conn.execute(ingestion_methods.select()).first()

        plugin_server = start_server()
        headers = create_auth_headers(plugin_server.db, source=plugin_server.source)
        airflow.connect_plugin(headers["Authorization"].split()[1], plugin_server.db.settings.public_url)
        stack.callback(airflow.connect_plugin, None)
        airflow.add_dags("sql_lineage.py", (Path(__file__).parent / "dags/sql_lineage.py").read_text(), *TASK_ID_BY_DAG)
        wait_until(has_received_data, "the plugin", 120)
        run_ids = {dag_id: airflow.trigger_dag(dag_id) for dag_id in TASK_ID_BY_DAG}
        assert [airflow.wait_for_run(*run) for run in run_ids.items()] == ["success"] * 3
        yield SimpleNamespace(plugin_server=plugin_server, start_server=start_server)


def assert_graph(server, origin, expected):
    def get_edges():
        params = {"namespace": f"postgres://127.0.0.1:{server.postgres.port}", "name": "shop.public.orders", "depth": 5}
        graph = server.api.get("/api/v1/lineage/graph", params=params).json()
        names = {node["id"]: node.get("dag_id") or node["name"] for node in graph.get("nodes", [])}
        return {(names[edge["from"]], names[edge["to"]], *edge["origins"]) for edge in graph.get("edges", [])}

    wait_until(lambda: len(get_edges()) >= len(expected), "the graph")
    wait_until_idle(server.api)
    assert get_edges() == {(*edge, origin) for edge in expected}
    # The DAG's source code is stored, but no rendered value is.
    assert b"Smith run_" not in read_database_bytes(server.db)


def test_plugin_alone_produces_the_graph(airflow, lineage_harness):
    # Older versions have no hook lineage.
    expected = OPERATOR_EDGES | HOOK_EDGES if airflow.version_info >= (2, 11) else OPERATOR_EDGES
    assert_graph(lineage_harness.plugin_server, "sql", expected)


def test_query_tags_and_the_query_log_alone_produce_the_graph(lineage_harness):
    server, now = lineage_harness.start_server(), datetime.now(UTC)
    with server.db.write() as conn:
        for dag_id, task_id in TASK_ID_BY_DAG.items():
            facts = [Dag(observed_at=now, dag_id=dag_id), Task(observed_at=now, dag_id=dag_id, task_id=task_id)]
            ingest_facts(conn, [PreparedFacts(server.source, "pull", facts)], now)
    settings = {"kind": "postgres", "host": "127.0.0.1", "port": server.postgres.port, "database": "shop"}
    request_body = {"name": "shop", "settings": settings | {"username": "postgres"}, "secret": server.postgres.password}
    server.api.post("/api/v1/warehouses", json=request_body).raise_for_status()
    assert_graph(server, "query_tag", OPERATOR_EDGES | HOOK_EDGES)


def test_pull_alone_produces_the_edges_of_sql_operators(airflow, lineage_harness):
    credentials = Credentials(username=airflow.username, password=airflow.password)
    server = lineage_harness.start_server(
        url=airflow.url, credentials=credentials, options=SourceOptions(include=["sql_*"])
    )
    if airflow.version_info >= (2, 11):
        assert_graph(server, "sql", OPERATOR_EDGES)
    else:
        # Before Airflow 2.11 the SQL operator does not render conn_id, so a pull finds the tables but no database.
        wait_until(lambda: get_table_edges(server.api, "sql_clean", "clean"), "the graph", 120)
        wait_until_idle(server.api)
        edges = get_table_edges(server.api, "sql_clean", "clean")
        assert edges == {"reads raw_orders": ["sql"], "writes orders": ["sql"]}
