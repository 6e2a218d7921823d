import json
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from dagwatch.domain.facts import Query, Task, TaskLineage
from tests.query_history.conftest import START_TIME, get_table_edges, read_database_bytes

CONNECTION = {"conn_type": "postgres", "host": "db", "database": "shop"}


def make_lineage_fact(*statements, task_id="load", day=0, **connection):
    queries = [Query(sql=sql, **(connection or CONNECTION)) for sql in statements]
    observed_at = START_TIME + timedelta(days=day)
    return TaskLineage(
        observed_at=observed_at, dag_id="sales", task_id=task_id, run_id=f"r{day}", try_number=1, queries=queries
    )


def get_task_queries(api, task_id="load"):
    return api.get("/api/v1/task-queries", params={"source": "prod", "dag_id": "sales", "task_id": task_id}).json()[
        "items"
    ]


@pytest.mark.both_databases
def test_the_net_lineage_of_all_statements_is_attributed_to_the_task(db, api, ingest_facts, add_tasks):
    add_tasks("sales/load")
    activity = make_lineage_fact(
        "CREATE TEMP TABLE x AS SELECT id FROM orders WHERE name = 'Ann Smith'",
        "SELECT * FROM pg_class",
        "CREATE TABLE report AS SELECT id AS n FROM x",
        "CALL tidy(42)",
    )
    ingest_facts(activity)
    ingest_facts(activity)
    assert get_table_edges(api, "sales", "load") == {
        "reads shop.public.orders": ["sql"],
        "writes shop.public.report": ["sql"],
    }
    assert [(query["sql"], len(query["writes"]), query["error"]) for query in get_task_queries(api)] == [
        ("CREATE TEMP TABLE x AS SELECT id FROM orders WHERE name = '?'", 0, None),
        ("CREATE TABLE report AS SELECT id AS n FROM x", 1, None),
        ("CALL tidy(?)", 0, "CALL runs code that is not in the statement"),
    ]
    assert b"Ann Smith" not in read_database_bytes(db)


def test_a_schema_created_by_one_task_expands_select_star_in_another(api, ingest_facts, add_tasks):
    add_tasks("sales/load", "sales/make")
    ingest_facts(make_lineage_fact("CREATE TABLE a (id int); CREATE TABLE b (n int)", task_id="make"))
    ingest_facts(make_lineage_fact("INSERT INTO b SELECT * FROM a"))
    params = {"namespace": "postgres://db:5432", "name": "shop.public.b", "column": "n"}
    steps = api.get("/api/v1/lineage/column", params=params).json()["steps"]
    assert [(step["from_dataset"]["name"], step["from_column"]) for step in steps] == [("shop.public.a", "id")]


def test_a_table_reported_by_every_origin_is_one_node_and_one_edge(api, ingest_facts, add_tasks, db, source):
    from tests.conftest import create_auth_headers

    add_tasks("sales/load")
    ingest_facts(
        Task(observed_at=START_TIME, dag_id="sales", task_id="load", outlets=["postgresql://DB/shop/public/report"])
    )
    ingest_facts(make_lineage_fact("DELETE FROM Report"))
    event = {
        "eventType": "COMPLETE",
        "eventTime": START_TIME.isoformat(),
        "producer": "test",
        "run": {
            "runId": "01890000-0000-7000-8000-000000000000",
            "facets": {
                "airflow": {
                    "dag": {"dag_id": "sales"},
                    "dagRun": {"dag_id": "sales", "run_id": "r0"},
                    "task": {"task_id": "load"},
                    "taskInstance": {"try_number": 1},
                }
            },
        },
        "job": {"namespace": "default", "name": "sales.load"},
        "outputs": [{"namespace": "postgres://db:5432", "name": "shop.public.report"}],
    }
    api.post("/api/v1/lineage", json=event, headers=create_auth_headers(db, source=source)).raise_for_status()
    api.post("/api/v1/warehouses", json={"name": "w", "settings": {"kind": "export", "namespace": "postgres://db"}})
    row = {
        "sql": "DELETE  FROM Report",
        "time": START_TIME.isoformat(),
        "db": "shop",
        "tag": {"dag": "sales", "task": "load"},
    }
    api.post("/api/v1/warehouses/import?name=w", content=json.dumps(row)).raise_for_status()
    assert get_table_edges(api, "sales", "load") == {
        "writes shop.public.report": ["declared", "openlineage", "query_tag", "sql"]
    }
    assert [query["origins"] for query in get_task_queries(api)] == [["query_tag", "sql"]]


@pytest.mark.parametrize(
    ("connection", "namespace", "name"),
    [
        (
            {"conn_type": "snowflake", "host": "org-acct", "database": "d", "schema": "s"},
            "snowflake://org-acct",
            "D.S.T",
        ),
        ({"conn_type": "mysql", "host": "db", "database": "shop"}, "mysql://db:3306", "shop.t"),
        ({"conn_type": "sqlite", "host": "/data/x.db"}, "sqlite/data/x.db", "t"),
        ({"conn_type": "postgres", "conn_id": "dwh"}, "postgres://dwh.airflow-connection:5432", "public.t"),
        ({"conn_type": None}, "sql://sales.airflow-dag", "t"),
    ],
)
def test_tables_are_named_after_their_connection(api, ingest_facts, add_tasks, connection, namespace, name):
    add_tasks("sales/load")
    ingest_facts(make_lineage_fact("DELETE FROM t", **connection))
    assert get_task_queries(api)[0]["writes"] == [{"namespace": namespace, "name": name}]


def test_a_pulled_query_without_a_host_does_not_duplicate_the_plugins_tables(api, ingest_facts, add_tasks):
    add_tasks("sales/load")
    ingest_facts(make_lineage_fact("DELETE FROM t"))
    ingest_facts(make_lineage_fact("DELETE FROM t", conn_id="dwh"), ingestion_method="pull")
    assert [*get_table_edges(api, "sales", "load")] == ["writes shop.public.t"]


def test_the_command_prints_a_line_for_each_file(tmp_path):
    (tmp_path / "a.sql").write_text('INSERT INTO Mart."T" (x) SELECT y FROM s;\r\n', encoding="utf-8-sig")
    (tmp_path / "b.sql").write_text("SELEC")
    (tmp_path / "c.sql").write_text("")
    (tmp_path / "e.sql").write_text("DELETE FROM größe", encoding="cp1252")
    command = [Path(sys.executable).with_name("dagwatch"), "lineage", "sql", "--dialect", "postgresql", "--json"]
    result = subprocess.run(
        [*command, "a.sql", "b.sql", "c.sql", "d.sql", "e.sql"], cwd=tmp_path, capture_output=True, check=True
    )
    lines = list(map(json.loads, result.stdout.splitlines()))
    assert [(line["file"], line["reads"], line["writes"], bool(line["error"])) for line in lines] == [
        ("a.sql", ["s"], ["Mart.T"], False),
        ("b.sql", [], [], True),
        ("c.sql", [], [], False),
        ("d.sql", [], [], True),
        ("e.sql", [], [], True),
    ]
    assert lines[4]["error"] == "e.sql is not UTF-8 text (line 1). Save it as UTF-8."
    assert lines[0]["columns"] == [{"from": "public.s.y", "to": "mart.T.x"}]


def test_runs_whose_sql_names_no_table_do_not_retire_edges(api, ingest_facts, add_tasks):
    add_tasks("sales/load")
    ingest_facts(make_lineage_fact("DELETE FROM orders"))
    ingest_facts(*(make_lineage_fact("CALL load_orders()", day=day) for day in range(1, 40)))
    assert get_table_edges(api, "sales", "load") == {"writes shop.public.orders": ["sql"]}
