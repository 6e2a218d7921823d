"""Writes a database in which release 0.1.0 stored secrets: python -m tests.formats.create_secrets_fixture PROGRAM

PROGRAM is the `dagwatch` command of that release. The secrets are made up.
"""

import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx2

from harness.airflow import wait_until
from harness.postgres import Postgres, find_free_port
from tests.formats.create_fixtures import (
    FIXTURES_DIRECTORY,
    SECRET_KEY,
    build_event,
    build_fact,
    build_run_facts,
    encode_json,
    encode_lines,
    write_compressed,
)

DIRECTORY = FIXTURES_DIRECTORY / "0.1.0-secrets"
SECRET = "Zq8vT3xLw9Kd"
ERROR = f"OSError: ['dump', '--password', '{SECRET}'] failed"
CODE = f'PASSWORD_PROD = "{SECRET}"\n'


def build_facts(now):
    try_key = {"dag_id": "etl", "run_id": "r", "task_id": "load", "try_number": 1}
    setting = f"DB_PASS={SECRET}"
    outlets = [f"jdbc/orders?password={SECRET}", f"postgres://etl:a/{SECRET}@db/shop/public/orders"]
    sql = f"SET app.db_password = {SECRET}; INSERT INTO daily SELECT * FROM orders"
    queries = [{"sql": sql, "conn_type": "postgres", "host": "db", "database": "shop"}]
    return [
        build_fact("dag", now, dag_id="etl", fileloc="etl.py", tags=[setting], description=setting, is_active=True),
        build_fact("task", now, dag_id="etl", task_id="load", outlets=outlets),
        *build_run_facts("etl", "load", "r", now, ERROR),
        build_fact("try", now + timedelta(seconds=1), **try_key, pool=setting),
        build_fact("try_detail", now + timedelta(seconds=1), **try_key, log=f"Loading\nmysql -p{SECRET}\n"),
        build_fact("run", now, dag_id="etl", run_id="r", conf={"DB_PASS": SECRET, "day": "Monday"}),
        build_fact("activity", now, **try_key, queries=queries),
        build_fact("code", now - timedelta(days=1), fileloc="etl.py", text=CODE.replace(SECRET, f"{SECRET}old")),
        build_fact("code", now, fileloc="etl.py", text=CODE),
        build_fact("import_errors", now, files=[{"fileloc": "broken.py", "error": f"ValueError: {setting}"}]),
    ]


def build_check_event(now, *, is_passed):
    source = {"namespace": "api", "name": f"orders;password={SECRET}"}
    assertion = {"assertion": f"login DB_PASS={SECRET}", "column": "id", "success": is_passed}
    facets = {
        "schema": {"fields": [{"name": "id", "description": f"From {source['name']}"}]},
        "symlinks": {"identifiers": [{"namespace": "api", "name": f"link;password={SECRET}", "type": "TABLE"}]},
        "columnLineage": {"fields": {"id": {"inputFields": [source | {"field": "id"}]}}},
    }
    checked_source = source | {"facets": {"dataQualityAssertions": {"assertions": [assertion]}}}
    output = {"namespace": "api", "name": f"daily;password={SECRET}", "facets": facets}
    return build_event(f"copy --token {SECRET}", now, [checked_source], [output])


@contextmanager
def run_failing_receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_error(503)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def send_data(client, receiver_url):
    def call_api(method, path, **options):
        return client.request(method, f"/api/v1/{path}", **options).raise_for_status()

    def is_ready():
        with suppress(httpx2.TransportError):
            return client.get("/healthz").is_success

    wait_until(is_ready)
    call_api("POST", "channels", json={"name": "hook", "type": "webhook", "url": receiver_url, "secret": "key"})
    call_api("POST", "routes", json={"name": "all", "channels": ["hook"]})
    now = datetime.now(UTC)
    for source, facts in (
        ("staging", [build_fact("code", now, fileloc="a.py", text="import os")]),
        ("prod", build_facts(now)),
    ):
        call_api("POST", "sources", json={"name": source})
        token = call_api("POST", "tokens", json={"name": source, "source": source}).json()["token"]
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        for batch in ([build_fact("heartbeat", now - timedelta(minutes=5))], [*facts, build_fact("heartbeat", now)]):
            response = call_api("POST", "source/facts?way=plugin", content=encode_lines(batch), headers=headers)
            assert response.json()["rejected"] == []
    call_api("POST", "lineage", content=encode_json(build_check_event(now, is_passed=False)), headers=headers)
    wait_until(lambda: len(call_api("GET", "incidents").json()["items"]) >= 2, "the incidents", 30)
    wait_until(lambda: call_api("GET", "deliveries").json()["items"], "a delivery", 60)


def create_fixture(program, home):
    env = os.environ | {"DAGWATCH_HOME": str(home), "DAGWATCH_SECRET_KEY": SECRET_KEY}

    def run_program(*arguments, **variables):
        return subprocess.check_output([program, *arguments], env=env | variables, text=True)

    headers = {"Authorization": f"Bearer {run_program('token', 'create', 'a', '--permission', 'can_admin').strip()}"}
    port = find_free_port()
    with (
        run_failing_receiver() as receiver_url,
        subprocess.Popen([program, "serve", "--host", "127.0.0.1", "--port", str(port)], env=env) as server,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60) as client,
    ):
        try:
            send_data(client, receiver_url)
        finally:
            server.terminate()
    run_program("source", "edit", "staging", "--no-source-code")
    DIRECTORY.mkdir(exist_ok=True)
    with closing(sqlite3.connect(home / "dagwatch.db")) as connection:
        write_compressed(DIRECTORY / "database.sqlite.sql.gz", "\n".join(connection.iterdump()).encode())
    run_program("backup", home / "backup.db")
    with Postgres.start() as postgres:
        url = postgres.create_database("dagwatch")
        run_program("restore", home / "backup.db", DAGWATCH_DATABASE_URL=url)
        dump = postgres.run_program("pg_dump", "--inserts", "--no-owner", "--no-privileges", url)
    dump = re.sub(r"(?m)^(\\(un)?restrict |SET |--).*\n", "", dump)
    write_compressed(DIRECTORY / "database.postgresql.sql.gz", dump.encode())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        create_fixture(sys.argv[1], Path(temporary_directory))
