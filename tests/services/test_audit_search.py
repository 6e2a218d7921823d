"""The filters and exports of the audit log."""

import csv
import io
import json
from datetime import UTC, datetime

import pytest

from dagwatch.auth import audit, audit_search
from dagwatch.auth.changes import Change
from tests.ingestion.pull.command import run_dagwatch

ENTRIES = [
    ("ana", "save group", {"name": "100%"}, "done", [Change(field="permission", before="can_admin", after=None)]),
    ("=1+1", "sign in", {"name": 'März "a";=2'}, "refused: Wrong name or password.", []),
    ("ana", "test source", {"name": "prod"}, "failed: Connection refused.", []),
    ("bo", "pause", {"dag_id": "etl"}, "Paused etl.", []),
]


@pytest.fixture(autouse=True)
def entries(db):
    with db.write() as conn:
        for day, (*fields, changes) in enumerate(ENTRIES, 1):
            audit.record_entry(conn, *fields, datetime(2027, 1, day, 12, tzinfo=UTC), changes)


@pytest.mark.both_databases
def test_filters_select_the_same_entries_in_the_list_and_the_export(api, monkeypatch):
    monkeypatch.setattr(audit_search, "EXPORT_PAGE_SIZE", 1)
    for filters, expected_ids in [
        ({}, [4, 3, 2, 1]),
        ({"actor": "ana"}, [3, 1]),
        ({"action": "Sign in"}, [2]),
        ({"result": "done"}, [4, 1]),
        ({"result": "refused"}, [2]),
        ({"result": "failed", "actor": "bo"}, []),
        ({"since": "2027-01-02T12:00:00Z", "until": "2027-01-04T12:00:00Z"}, [3, 2]),
        ({"q": "CAN_ADMIN"}, [1]),
        ({"q": "%"}, [1]),
        ({"q": 'März "a'}, [2]),
    ]:
        items = api.get("/api/v1/audit", params=filters).json()["items"]
        assert [item["id"] for item in items] == expected_ids, filters
        assert api.get("/api/v1/audit/export", params=filters | {"format": "json"}).json() == items
    assert api.get("/api/v1/audit/actions").json()["items"] == ["pause", "save group", "sign in", "test source"]


def test_the_csv_has_no_formula_and_shows_a_permission_that_was_removed(api, db):
    content = api.get("/api/v1/audit/export").content
    rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))
    assert (rows[2]["actor"], rows[2]["target"]) == ("'=1+1", """name: März "a";'=2""")
    assert rows[3]["changes"] == "permission: can_admin -> none"
    assert run_dagwatch("audit", "export", db=db).out.encode() == content


def test_the_commands_take_the_same_filters(db):
    options = ["--actor", "ana", "--result", "done", "--since", "2026-12-31", "--text", "group"]
    assert [
        entry["id"] for entry in json.loads(run_dagwatch("audit", "export", "--format", "json", *options, db=db).out)
    ] == [1]
    [_, row] = run_dagwatch("audit", "list", *options, db=db).out.splitlines()
    assert "permission: can_admin -> none" in row
