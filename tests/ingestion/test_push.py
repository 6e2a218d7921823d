import gzip
import json

import pytest

from dagwatch.db.tables.sources import sources
from tests.conftest import create_auth_headers

FACTS_PATH = "/api/v1/source/facts?way=plugin"
OBSERVED_AT_FIELD = {"observed_at": "2026-03-01T00:00:00Z"}


@pytest.fixture
def push_facts(api, db, source):
    headers = create_auth_headers(db, source=source)

    def push_facts(*facts, content=None, **extra_headers):
        lines = "\n".join(fact if isinstance(fact, str) else json.dumps(OBSERVED_AT_FIELD | fact) for fact in facts)
        return api.post(FACTS_PATH, content=content or lines, headers=headers | extra_headers)

    return push_facts


def fetch_items(api, path, **params):
    return api.get(f"/api/v1/{path}", params={"source": "prod", **params}).json()["items"]


@pytest.mark.both_databases
def test_invalid_lines_are_reported_and_valid_lines_are_stored(push_facts, api):
    response_body = push_facts(
        {"type": "dag", "dag_id": "a", "description": "nul \0 inside", "tags": ["x\0"]},
        "{torn",
        {"type": "dag", "dag_id": "b\0"},
        {"type": "run", "dag_id": "a", "run_id": "r", "started_at": "2026-03-01T00:00:00"},
        {"type": "run", "dag_id": "a", "run_id": "r", "started_at": "0001-01-01T00:00:00+14:00"},
        '{"type": "run", "conf": ' + '{"a":' * 5000 + "1" + "}" * 5001,
        {"type": "dag", "dag_id": "c", "from_a_later_plugin": 1},
    ).json()
    assert (response_body["accepted"], [item["line"] for item in response_body["rejected"]]) == (4, [2, 4, 6])
    assert [dag["dag_id"] for dag in fetch_items(api, "dags")] == ["a", "b\ufffd", "c"]
    assert fetch_items(api, "dags", tag="other") == []
    assert fetch_items(api, "runs")[0]["started_at"] == "1000-01-01T00:00:00Z"


def test_gzip_is_read_up_to_the_limit(push_facts):
    gzip_headers = {"Content-Encoding": "gzip"}
    line = json.dumps(OBSERVED_AT_FIELD | {"type": "dag", "dag_id": "a"}).encode()
    assert push_facts(content=gzip.compress(line), **gzip_headers).json()["accepted"] == 1
    assert push_facts(content=gzip.compress(b" " * (65 << 20), 1), **gzip_headers).status_code == 413
    assert "not valid gzip" in push_facts(content=line, **gzip_headers).json()["detail"]


def test_push_in_a_later_format_version_is_rejected(push_facts):
    assert push_facts({"type": "dag", "dag_id": "a"}, **{"Dagwatch-Format": "2"}).status_code == 409


def test_push_requires_a_source_token_which_grants_no_other_access(api, db, source):
    assert api.post(FACTS_PATH, content="").status_code == 403
    assert api.post(FACTS_PATH, content="", headers={"Authorization": ""}).status_code == 401
    assert api.get("/api/v1/dags", headers=create_auth_headers(db, source=source)).status_code == 403


def test_secrets_are_masked_before_they_are_stored(push_facts, api, db):
    key = {"dag_id": "a", "run_id": "r", "task_id": "t", "try_number": 1}
    push_facts(
        {"type": "run", "dag_id": "a", "run_id": "r", "conf": {"day": "1", "db": {"Password": "hunter2"}}},
        {"type": "try", "state": "failed"} | key,
        {"type": "try_detail", "error": "no postgres://etl:hunter2@db/x", "log": "api_key=hunter2"} | key,
        {"type": "code", "fileloc": "a.py", "text": "TOKEN = 'hunter2'"},
        {"type": "import_errors", "files": [{"fileloc": "a.py", "error": "password: hunter2"}]},
    )
    assert fetch_items(api, "runs")[0]["conf"] == {"day": "1", "db": {"Password": "***"}}
    assert fetch_items(api, "task-instances", dag_id="a", run_id="r")[0]["error"] == "no postgres://etl:***@db/x"
    assert not any(b"hunter2" in file.read_bytes() for file in db.settings.home.iterdir())


@pytest.mark.parametrize("url", [None, "http://127.0.0.1:1"])
def test_filtered_snapshot_deactivates_no_dag_of_a_pulled_source(push_facts, api, db, url):
    with db.write() as conn:
        conn.execute(sources.update().values(url=url))
    push_facts(
        {"type": "dag", "dag_id": "scratch", "is_active": True},
        {"type": "listing", "of": "dags", "ids": ["scratch"], "is_narrowed": True},
    )
    push_facts({"type": "listing", "of": "dags", "ids": [], "is_narrowed": True, "observed_at": "2026-03-01T00:01:00Z"})
    assert [dag["is_active"] for dag in fetch_items(api, "dags")] == [bool(url)]
