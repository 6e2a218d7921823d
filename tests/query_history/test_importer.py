import csv
import gzip
import io
import json
import random
from datetime import timedelta

import pytest

from dagwatch.catalog.sources import add_source
from dagwatch.config.apply import apply_document
from dagwatch.config.export import export_document
from dagwatch.config.yaml_loader import Document
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.facts import Dag, Run, Task
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.query_history import importer
from dagwatch.ingestion.query_history.polling import import_files
from dagwatch.ingestion.writer import ingest_facts
from dagwatch.query_history import warehouses
from tests.query_history.conftest import START_TIME, get_table_edges, read_database_bytes

SETTINGS = {"kind": "export", "namespace": "snowflake://org-acct", "database": "d"}


def make_row(number, sql, tag=None, **extra_fields):
    if isinstance(tag, str):
        tag = dict(zip(("dag_id", "task_id", "run_id"), tag.split("/"), strict=False))
    started_at = (START_TIME + timedelta(minutes=number)).isoformat()
    fields = {
        "QUERY_ID": f"q{number}",
        "START_TIME": started_at,
        "QUERY_TEXT": sql,
        "QUERY_TAG": json.dumps(tag) if tag else "",
    }
    return fields | {"EXECUTION_STATUS": "SUCCESS"} | extra_fields


ROWS = [
    make_row(1, "CREATE TEMP TABLE x AS SELECT *\nFROM orders WHERE name = 'Ann, \"Smith\"'", "sales/load/r1"),
    make_row(2, "INSERT INTO report SELECT * FROM x", "sales/load/r1"),
    make_row(3, "INSERT INTO report SELECT * FROM y /* dag_id='other',task_id='load' */"),
    make_row(4, "INSERT INTO never SELECT 1", "sales/load/r1", EXECUTION_STATUS="FAIL"),
    make_row(5, "CALL tidy()", "sales/load/r1"),
    make_row(6, "DELETE FROM forged", "nobody/knows"),
    make_row(7, "SELECT 1"),
]
EXPECTED_COUNTS = {"read": 6, "tagged": 5, "matched": 4, "unparsed": 1}
ZERO_COUNTS = dict.fromkeys(EXPECTED_COUNTS, 0)
EXPECTED_EDGES = {"reads D.PUBLIC.ORDERS": ["query_tag"], "writes D.PUBLIC.REPORT": ["query_tag"]}


def to_csv(rows, delimiter=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, ROWS[0], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def to_json_lines(rows):
    return "\n".join(map(json.dumps, rows))


@pytest.fixture
def import_history(api, add_tasks):
    add_tasks("sales/load", "other/load")
    api.post("/api/v1/warehouses", json={"name": "w", "settings": SETTINGS}).raise_for_status()
    return lambda body, **params: api.post(
        "/api/v1/warehouses/import", params={"name": "w", **params}, content=body
    ).json()


def list_items(api, resource):
    return api.get(f"/api/v1/warehouses/{resource}?name=w").json()["items"]


@pytest.mark.both_databases
def test_tagged_queries_become_edges_and_the_rest_are_counted(api, db, import_history):
    assert import_history(to_csv(ROWS)) == EXPECTED_COUNTS
    assert get_table_edges(api, "sales", "load") == EXPECTED_EDGES
    assert sorted(get_table_edges(api, "other", "load")) == ["reads D.PUBLIC.Y", "writes D.PUBLIC.REPORT"]
    assert [(tag["tag"], tag["candidates"]) for tag in list_items(api, "unmatched")] == [("nobody / knows", [])]
    assert [(query["dag_id"], query["sql"]) for query in list_items(api, "unparsed")] == [("sales", "CALL tidy()")]
    assert import_history(to_json_lines(ROWS)) == ZERO_COUNTS
    assert api.get("/api/v1/warehouses/one?name=w").json()["counts"] == EXPECTED_COUNTS
    assert b"Smith" not in read_database_bytes(db) and b"FORGED" not in read_database_bytes(db)


@pytest.mark.parametrize(
    "body",
    [
        ("Query history\n\n" + to_csv(ROWS, ";")).encode("utf-8-sig"),
        to_csv(ROWS, "\t").encode(),
        gzip.compress(to_csv(ROWS).encode()),
        json.dumps(ROWS, indent=2),
        to_json_lines(random.Random(1).sample(ROWS * 2, len(ROWS) * 2)),
    ],
    ids=["title-and-semicolons", "tabs", "gzip", "json-array", "shuffled-and-repeated"],
)
def test_common_export_formats_are_imported(api, import_history, body):
    assert import_history(body) == EXPECTED_COUNTS
    assert get_table_edges(api, "sales", "load") == EXPECTED_EDGES


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a,b\n1,2", "no column query_text"),
        ("sql,time\nSELECT 1,01/02/2026", "day or the month"),
        ("sql,time\nSELECT 1,", "Line 2 has no start_time"),
        ('{"sql": "SELECT 1", "time": "2026-01-01"}\n{', "Line 2 is not a JSON object"),
        ('// Export\n{"sql": "SELECT 1", "time": "2026-01-01"}', "Line 1 is not a JSON object"),
        (b"\x1f\x8b\x08\0", "not valid gzip"),
    ],
)
def test_an_invalid_export_is_rejected_with_its_cause(import_history, body, cause):
    assert cause in import_history(body)["detail"]


@pytest.mark.parametrize("serialize_rows", [to_csv, to_json_lines])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_an_upload_in_another_encoding_is_rejected(import_history, serialize_rows, encoding):
    response = import_history(serialize_rows(ROWS).encode(encoding))
    assert response["detail"] == "The uploaded file is not UTF-8 text (line 1). Save it as UTF-8."


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_an_invalid_byte_late_in_the_last_file_imports_nothing(
    api, db, import_history, tmp_path, monkeypatch, compress
):
    monkeypatch.setattr(importer, "BATCH_SIZE", 2)
    long_rows = [make_row(number, "SELECT " + "a" * 2**20) for number in (10, 11)]
    invalid_text = to_csv([*long_rows, make_row(12, "DELETE FROM größe", "sales/load")])
    (tmp_path / "a.csv").write_text(to_csv(ROWS))
    (tmp_path / "b.csv").write_bytes(compress(invalid_text.encode("cp1252")))
    with db.read() as conn:
        warehouse = warehouses.get_warehouse(conn, "w")
    with pytest.raises(DagwatchError, match=r"b.csv is not UTF-8 text \(line 4\). Save it as UTF-8."):
        import_files(db, warehouse, [tmp_path / "a.csv", tmp_path / "b.csv"], START_TIME)
    assert api.get("/api/v1/warehouses/one?name=w").json()["counts"] == ZERO_COUNTS

    (tmp_path / "b.csv").write_text("a,b")
    with pytest.raises(DagwatchError, match=r"b.csv: The file has no column"):
        import_files(db, warehouse, [tmp_path / "a.csv", tmp_path / "b.csv"], START_TIME)


@pytest.mark.parametrize("format_name", ["csv", "json-lines"])
def test_spaces_around_a_value_are_trimmed(api, import_history, format_name):
    row = {"sql": "DELETE FROM raw.s0", "time": " 2026-01-01 ", "db": "dev ", "tag": "dag_id=sales;task_id=load"}
    body = f"{','.join(row)}\n{','.join(row.values())}" if format_name == "csv" else json.dumps(row)
    import_history(body.encode("utf-8-sig"))
    assert [*get_table_edges(api, "sales", "load")] == ["writes DEV.RAW.S0"]


def test_a_try_is_analyzed_as_one_script_across_batches(api, import_history, monkeypatch):
    monkeypatch.setattr(importer, "BATCH_SIZE", 6)
    untagged_rows = [make_row(number, "SELECT 1") for number in range(10, 40)]
    assert import_history(to_json_lines([ROWS[0], *untagged_rows, ROWS[1]]))["read"] == 32
    assert get_table_edges(api, "sales", "load") == EXPECTED_EDGES


def test_a_window_that_starts_inside_a_try_creates_no_spurious_table(api, import_history):
    import_history(to_json_lines(ROWS))
    import_history(to_json_lines(ROWS[1:]))
    assert get_table_edges(api, "sales", "load") == EXPECTED_EDGES


def test_a_query_is_attributed_once_its_task_is_in_the_catalog(api, import_history, add_tasks):
    import_history(to_json_lines(ROWS))
    add_tasks("nobody/knows")
    assert import_history(to_json_lines(ROWS)) == ZERO_COUNTS | {"matched": 1}
    assert get_table_edges(api, "nobody", "knows") == {"writes D.PUBLIC.FORGED": ["query_tag"]}
    assert list_items(api, "unmatched") == []


def test_an_ambiguous_label_is_reported_as_unmatched(api, import_history, add_tasks):
    add_tasks("etl/g.Load", "etl/g-load")
    labels = [{"key": "airflow-dag", "value": "etl"}, {"key": "airflow-task", "value": "g-load"}]
    assert import_history(to_json_lines([make_row(1, "DELETE FROM t", labels)]))["matched"] == 0
    assert list_items(api, "unmatched")[0]["candidates"] == ["prod / etl / g-load", "prod / etl / g.Load"]


def test_a_dag_id_in_two_sources_matches_only_with_a_source_name(api, db, import_history):
    with db.write() as conn:
        facts = [
            Dag(observed_at=START_TIME, dag_id="sales"),
            Task(observed_at=START_TIME, dag_id="sales", task_id="load"),
        ]
        ingest_facts(conn, [PreparedFacts(add_source(conn, "staging", START_TIME), "plugin", facts)], START_TIME)
    row_with_source = make_row(9, "DELETE FROM t", {"dagwatch_source": "staging", "dag_id": "sales", "task_id": "load"})
    assert import_history(to_json_lines([*ROWS[:2], row_with_source]))["matched"] == 1
    assert [*get_table_edges(api, "sales", "load", "staging")] == ["writes D.PUBLIC.T"]
    api.put("/api/v1/warehouses", json={"name": "w", "settings": SETTINGS | {"source": "prod"}})
    assert import_history(to_json_lines(ROWS[:2]))["matched"] == 2


def test_a_tag_without_a_run_id_is_matched_to_a_run_by_time(api, import_history, ingest_facts):
    ingest_facts(
        Run(
            observed_at=START_TIME,
            dag_id="other",
            run_id="then",
            started_at=START_TIME,
            ended_at=START_TIME + timedelta(hours=1),
            state="success",
        )
    )
    import_history(to_json_lines(ROWS))
    assert api.get("/api/v1/task-queries?source=prod&dag_id=other&task_id=load").json()["items"][0]["run_id"] == "then"


def test_config_export_omits_the_warehouse_secret(db):
    text = b"warehouses: [{name: w, kind: snowflake, account: a, username: u, secret: '${KEY}'}]"
    with db.write() as conn:
        assert apply_document(conn, Document("file", text, {"KEY": "hunter2"}), START_TIME) == ["add warehouse w"]
        exported = export_document(conn)
        assert "hunter2" not in exported
        assert apply_document(conn, Document("file", exported.encode(), {}), START_TIME) == []
        stored = warehouses.get_warehouse(conn, "w")
        assert warehouses.resolve_secret(conn, stored, stored.settings) == "hunter2"
