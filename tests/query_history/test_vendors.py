"""Snowflake and BigQuery cannot run locally, so fake clients return rows in the documented format."""

import json
import sys
from contextlib import nullcontext
from datetime import timedelta
from types import SimpleNamespace

import pytest

from dagwatch.connectors.warehouses import bigquery, snowflake
from dagwatch.domain.sql.session_analysis import analyze_sql
from tests.query_history.conftest import START_TIME, get_table_edges

TAG = json.dumps({"dag_id": "etl", "task_id": "load", "run_id": "r"})


class ClientError(Exception):
    pass


def add_warehouse(api, secret, **settings):
    api.post("/api/v1/warehouses", json={"name": "w", "settings": settings, "secret": secret}).raise_for_status()
    return lambda: api.post("/api/v1/warehouses/read?name=w").json()


def test_the_history_queries_are_valid_in_their_dialects():
    assert sorted(analyze_sql(snowflake.QUERY_WITH_ACCESS_HISTORY, "snowflake").reads.values()) == [
        "snowflake.account_usage.access_history",
        "snowflake.account_usage.query_history",
    ]
    jobs = analyze_sql(bigquery.JOBS_QUERY.format(project="p", region="eu"), "bigquery")
    assert [*jobs.reads.values()] == ["p.region-eu.INFORMATION_SCHEMA.JOBS"]


class FakeSnowflakeCursor(list):
    has_access_history = True

    def execute(self, sql, window):
        if "access_history" in sql and not self.has_access_history:
            raise ClientError("Object does not exist or not authorized")
        self.window = window

    def add_query(self, sql, accessed=None, modified=None):
        self.append(
            (f"q{len(self)}", START_TIME + timedelta(seconds=len(self)), sql, TAG, "D", "S", 17, accessed, modified)
        )


@pytest.fixture
def cursor(monkeypatch, add_tasks):
    add_tasks("etl/load")
    cursor = FakeSnowflakeCursor()
    connector = SimpleNamespace(
        connect=lambda **_: nullcontext(SimpleNamespace(cursor=lambda: cursor)),
        errors=SimpleNamespace(Error=ClientError, ProgrammingError=ClientError),
    )
    monkeypatch.setitem(sys.modules, "snowflake.connector", connector)
    return cursor


def test_snowflake_without_access_history_is_parsed(api, cursor):
    cursor.has_access_history = False
    for sql in ("CREATE TABLE n AS SELECT * FROM src", "ALTER TABLE t SWAP WITH n", "DROP TABLE n"):
        cursor.add_query(sql)
    for sql in ("BEGIN", "DELETE FROM undone", "ROLLBACK", "INSERT INTO cut SELECT * FROM sho".rjust(100_000)):
        cursor.add_query(sql)
    read_history = add_warehouse(api, "token", kind="snowflake", account="ORG_ACCT", username="u")
    assert read_history() == {"read": 7, "tagged": 7, "matched": 7, "unparsed": 1}
    assert sorted(get_table_edges(api, "etl", "load")) == ["reads D.S.SRC", "writes D.S.T"]
    assert api.get("/api/v1/warehouses/one?name=w").json()["interval_s"] == 3600


def test_access_history_that_arrives_late_supplies_the_tables(api, cursor):
    read_history = add_warehouse(api, "token", kind="snowflake", account="a", username="u")
    cursor.add_query("INSERT INTO IDENTIFIER($target) SELECT f(a) FROM src")
    assert read_history()["unparsed"] == 1
    function = {"objectDomain": "FUNCTION", "objectName": "D.S.F"}
    accessed = json.dumps([function, {"objectDomain": "Table", "objectName": "D.S.SRC"}])
    cursor[0] = (*cursor[0][:7], accessed, json.dumps([{"objectDomain": "Table", "objectName": 'D.S."low"'}]))
    assert read_history()["read"] == 0
    assert sorted(get_table_edges(api, "etl", "load")) == ["reads D.S.SRC", 'writes D.S."low"']
    assert api.get("/api/v1/warehouses/unparsed?name=w").json()["items"] == []


def test_bigquery_jobs_without_sql_or_with_a_destination(api, add_tasks, monkeypatch):
    def make_table(name):
        return dict(zip(("project_id", "dataset_id", "table_id"), name.split("."), strict=True))

    def make_job(job_id, query, destination, *referenced, is_in_script=False):
        labels = [{"key": "airflow-dag", "value": "etl"}, {"key": "airflow-task", "value": "g-load"}]
        return {
            "job_id": job_id,
            "parent_job_id": "script" if is_in_script else None,
            "project_id": "my-p",
            "creation_time": START_TIME,
            "query": query,
            "labels": [] if is_in_script else labels,
            "script_labels": labels if is_in_script else None,
            "referenced_tables": list(map(make_table, referenced)),
            "destination_table": make_table(destination),
        }

    jobs = [
        make_job("load", None, "my-p.raw.Events$20260301"),
        make_job("select", "SELECT * FROM raw.A", "my-p.mart.B", "my-p.raw.A"),
        make_job("anonymous", "SELECT * FROM C", "my-p._abc.anon1", "my-p.raw.C"),
        make_job("child", "DELETE mart.D WHERE TRUE", "my-p.mart.D", "my-p.mart.D", is_in_script=True),
    ]
    client = SimpleNamespace(query=lambda *_, **__: SimpleNamespace(result=lambda **_: jobs), close=lambda: None)
    module = SimpleNamespace(
        Client=SimpleNamespace(from_service_account_info=lambda *_, **__: client),
        ScalarQueryParameter=lambda *parameter: parameter,
        QueryJobConfig=dict,
        GoogleAPIError=ClientError,
        GoogleAuthError=ClientError,
    )
    for name in ("google.cloud.bigquery", "google.api_core.exceptions", "google.auth.exceptions"):
        monkeypatch.setitem(sys.modules, name, module)
    add_tasks("etl/g.Load")
    assert add_warehouse(api, "{}", kind="bigquery", project="my-p", region="EU")()["matched"] == 4
    assert sorted(get_table_edges(api, "etl", "g.Load")) == [
        "reads my-p.raw.A",
        "reads my-p.raw.C",
        "writes my-p.mart.B",
        "writes my-p.mart.D",
        "writes my-p.raw.Events",
    ]
