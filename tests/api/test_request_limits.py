import http.client
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from dagwatch.api import request_limits
from tests.conftest import create_auth_headers
from tests.lineage.events import build_event


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_client_that_sends_its_whole_body_first_gets_the_json_error(db, source, server, is_chunked):
    push_headers, admin_headers = create_auth_headers(db, source=source), create_auth_headers(db, "can_admin")
    for path, headers, megabytes, expected_status, expected_text in [
        ("/api/v1/lineage", push_headers, 80, 413, "limit of 64 MB"),
        ("/api/v1/sources", admin_headers, 2, 413, "limit of 1 MB"),
        ("/api/v1/source/checks", push_headers, 20, 413, "limit of 1 MB"),
        ("/ingestion/entities", {"Authorization": "Bearer unknown"}, 20, 401, "unknown"),
    ]:
        length_header = {} if is_chunked else {"Content-Length": str(megabytes * 2**20)}
        with closing(http.client.HTTPConnection(server.base_url.host, server.base_url.port)) as connection:
            chunks = iter([b" " * 2**20] * megabytes)
            connection.request("POST", path, chunks, headers | length_header | {"Connection": "close"})
            response = connection.getresponse()
            assert (response.status, response.getheader("Content-Type")) == (expected_status, "application/json")
            assert expected_text in json.load(response)["detail"]


def test_requests_get_503_while_another_process_locks_the_sqlite_file(db, source, api, monkeypatch):
    monkeypatch.setattr(request_limits, "LOCK_TIMEOUT_S", 0.1)
    headers = create_auth_headers(db, source=source)

    def push_event():
        return api.post("/api/v1/lineage", json=build_event("job"), headers=headers)

    def write_in_background():
        with db.write():
            return "written"

    with ThreadPoolExecutor() as pool:
        with closing(sqlite3.connect(db.engine.url.database, isolation_level=None)) as other_connection:
            other_connection.execute("BEGIN EXCLUSIVE")
            background_write = pool.submit(write_in_background)
            responses = [push_event(), api.post("/api/v1/sources", json={"name": "new"})]
            assert api.get("/api/v1/sources").status_code == 200
        assert background_write.result() == "written"
    for response in responses:
        assert (response.status_code, response.headers["Retry-After"]) == (503, "5")
        assert "locked" in response.json()["detail"]
    assert push_event().status_code == 200
