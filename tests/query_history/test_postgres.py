"""Reads a real PostgreSQL server's log, as a user with only the privileges that the manual lists."""

import os
import re
import threading
import uuid
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pytest

from dagwatch import worker
from harness.airflow import wait_until
from harness.postgres import MissingDependencyError, Postgres
from tests.conftest import skip_or_fail
from tests.query_history.conftest import get_table_edges, read_database_bytes

MANUAL_PATH = Path(__file__).parents[2] / "docs/warehouses.md"
TAG = "dag=etl,task=load,run_id=r"
TABLES = "kept failed rolled_back aborted before_mark after_mark deferred unfinished bound slow script last"


@pytest.fixture(scope="module")
def logging_server():
    settings = {"logging_collector": "on", "log_destination": "csvlog,jsonlog", "log_timezone": "America/Chicago"}
    try:
        with Postgres.start(settings) as server:
            yield server
    except MissingDependencyError as error:
        skip_or_fail(str(error))


class WarehouseHarness:
    def __init__(self, server, api):
        self.server, self.api, self.name = server, api, f"shop{os.urandom(4).hex()}"
        self.url = server.create_database(self.name)
        with self.open_connection("admin") as conn:
            conn.execute("DROP ROLE IF EXISTS dagwatch")
            conn.execute(
                re.search(r"```sql\n(CREATE ROLE dagwatch.*?)```", MANUAL_PATH.read_text(), re.S)[1].replace(
                    "airflow", "postgres"
                )
            )
            for table in TABLES.split():
                conn.execute(f"CREATE TABLE {table} (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
        self.settings = {
            "kind": "postgres",
            "host": "127.0.0.1",
            "port": server.port,
            "database": self.name,
            "username": "dagwatch",
        }
        self.request_body = {"name": "w", "settings": self.settings}
        api.post("/api/v1/warehouses", json=self.request_body | {"secret": "CHANGE ME"}).raise_for_status()

    def open_connection(self, application_name=TAG):
        return psycopg.connect(self.url, autocommit=True, application_name=application_name)

    def run_statements(self, *statements):
        with self.open_connection() as conn:
            for statement in statements:
                try:
                    conn.execute(statement)
                except psycopg.Error:
                    continue
            conn.close()

    def set_server_setting(self, name, value):
        with self.open_connection("admin") as conn:
            conn.execute(f"ALTER SYSTEM SET {name} = '{value}'")
            conn.execute("SELECT pg_reload_conf()")
            wait_until(lambda: conn.execute(f"SHOW {name}").fetchone()[0] == value, "the setting")

    def wait_for_written_tables(self):
        """Creates a sentinel table and polls the log until it appears. Returns the other tables in the lineage."""
        self.run_statements(f"CREATE TABLE {(sentinel_table := 'z' + uuid.uuid4().hex)} ()")

        def poll_tables():
            self.api.post("/api/v1/warehouses/read?name=w").raise_for_status()
            names = {edge.rpartition(".")[2] for edge in get_table_edges(self.api, "etl", "load")}
            return sentinel_table in names and [{name for name in names if name[0] != "z"}]

        return wait_until(poll_tables, "the log")[0]


@pytest.fixture
def warehouse(logging_server, api, add_tasks):
    add_tasks("etl/load")
    harness = WarehouseHarness(logging_server, api)
    yield harness
    with psycopg.connect(logging_server.get_url(), autocommit=True) as conn:
        conn.execute(f"DROP DATABASE {harness.name} (FORCE)")


@pytest.mark.parametrize("destination", ["csvlog", "jsonlog"])
@pytest.mark.parametrize("setting", ["log_statement = 'all'", "log_min_duration_statement = 0"])
def test_only_committed_statements_create_edges(warehouse, api, db, destination, setting):
    warehouse.set_server_setting("log_destination", destination)
    warehouse.run_statements("ALTER ROLE postgres RESET ALL", f"ALTER ROLE postgres SET {setting}")
    warehouse.run_statements(
        "INSERT INTO kept\nSELECT length('Ann, \"Smith\"\r\n')", "SELEC", "INSERT INTO failed VALUES (1 / 0)"
    )
    warehouse.run_statements("BEGIN", "INSERT INTO rolled_back VALUES (1)", "ROLLBACK")
    warehouse.run_statements("BEGIN", "INSERT INTO aborted VALUES (1)", "SELECT 1 / 0", "COMMIT")
    warehouse.run_statements(
        "BEGIN", "TRUNCATE before_mark", "SAVEPOINT p", "TRUNCATE after_mark", "SELEC", "ROLLBACK TO p", "END"
    )
    warehouse.run_statements("BEGIN", "INSERT INTO deferred VALUES (1), (1)", "COMMIT")
    warehouse.run_statements("BEGIN", "INSERT INTO unfinished VALUES (1)")
    warehouse.run_statements("BEGIN; TRUNCATE script; COMMIT", "BEGIN; TRUNCATE rolled_back; ROLLBACK")
    with warehouse.open_connection() as conn:
        conn.execute("INSERT INTO bound VALUES (length(%s))", ["Ann Smith"])
    assert warehouse.wait_for_written_tables() == {"kept", "before_mark", "script", "bound"}
    assert b"Smith" not in read_database_bytes(db) and b"CHANGE ME" not in read_database_bytes(db)
    assert api.post("/api/v1/warehouses/read?name=w").json()["matched"] == 0
    last_seen_at = api.get("/api/v1/task-queries?source=prod&dag_id=etl&task_id=load").json()["items"][0][
        "last_seen_at"
    ]
    assert abs((datetime.now(UTC) - datetime.fromisoformat(last_seen_at)).total_seconds()) < 600


def test_a_running_statement_is_imported_only_after_it_finishes(warehouse):
    with warehouse.open_connection("blocker") as blocker:
        blocker.execute("BEGIN; LOCK slow")
        insert_thread = threading.Thread(target=warehouse.run_statements, args=["INSERT INTO slow VALUES (1)"])
        insert_thread.start()
        wait_until(lambda: blocker.execute("SELECT FROM pg_locks WHERE NOT granted").fetchall(), "the statement")
        assert warehouse.wait_for_written_tables() == set()
    insert_thread.join()
    assert warehouse.wait_for_written_tables() == {"slow"}


def test_search_paths_of_the_role_and_of_the_session_apply(warehouse, api):
    warehouse.run_statements("CREATE SCHEMA a; CREATE SCHEMA b", f"ALTER DATABASE {warehouse.name} SET search_path = a")
    warehouse.run_statements("CREATE TABLE t ()", "SET search_path = b", "CREATE TABLE u ()")
    warehouse.wait_for_written_tables()
    assert {f"writes {warehouse.name}.a.t", f"writes {warehouse.name}.b.u"} < get_table_edges(api, "etl", "load").keys()


def test_saved_log_files_can_be_imported(warehouse, api):
    warehouse.set_server_setting("log_destination", "csvlog")
    warehouse.run_statements("TRUNCATE kept", "TRUNCATE failed, missing", "SELECT 'the end'")
    log = max(Path(warehouse.server.directory, "data/log").glob("*.csv"))
    wait_until(lambda: b"the end" in log.read_bytes(), "the log")
    api.post("/api/v1/warehouses/import?name=w", content=log.read_bytes()[:-30]).raise_for_status()
    assert [*get_table_edges(api, "etl", "load")] == [f"writes {warehouse.name}.public.kept"]
    assert "not a record" in api.post("/api/v1/warehouses/import?name=w", content="a,b\n1,2\n").json()["detail"]


def test_the_connection_test_reports_the_missing_prerequisite(warehouse, api, db):
    def check_connection(**changes):
        return str(api.post("/api/v1/warehouses/test", json=warehouse.request_body | changes).json())

    assert "Connected" in check_connection()
    assert "password authentication failed" in check_connection(secret="wrong")
    assert "only to the host" in check_connection(settings=warehouse.settings | {"host": "localhost"})
    warehouse.run_statements("DROP FUNCTION dagwatch_read_log")
    assert "Create the function" in check_connection()
    warehouse.run_statements(
        "ALTER ROLE postgres SET log_statement = 'mod'", "ALTER ROLE postgres RESET log_min_duration_statement"
    )
    assert "ROLLBACK would not be detected" in check_connection()
    worker.drain_jobs(db, datetime.now(UTC), ["read_warehouse"])
    assert "ROLLBACK" in api.get("/api/v1/warehouses/one?name=w").json()["error"]


def test_the_log_function_cannot_read_files_outside_the_log_directory(warehouse):
    with psycopg.connect(warehouse.url, user="dagwatch", password="CHANGE ME") as conn:
        assert conn.execute("SELECT dagwatch_read_log('../pg_hba.conf', 0, 10)").fetchone() == (None,)
