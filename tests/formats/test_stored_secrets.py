"""The upgrade masks what release 0.1.0 stored. create_secrets_fixture.py writes the database."""

import gzip
import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pytest
import sqlalchemy as sa

from dagwatch.auth.api_tokens import create_token
from dagwatch.db.engine import open_database
from dagwatch.db.schema import metadata
from dagwatch.db.tables.alerts import alerts, deliveries
from dagwatch.db.tables.catalog import code, runs, try_details
from dagwatch.db.tables.lineage import details, edges, nodes
from dagwatch.db.tables.query_history import task_queries
from dagwatch.settings import Settings
from tests.formats.create_fixtures import SECRET_KEY, Installation
from tests.formats.create_secrets_fixture import DIRECTORY, ERROR, SECRET, build_check_event, build_facts


@pytest.fixture(params=["sqlite", "postgresql"])
def upgraded_db(request, tmp_path):
    dump, url = gzip.decompress((DIRECTORY / f"database.{request.param}.sql.gz").read_bytes()).decode(), None
    if request.param == "sqlite":
        with closing(sqlite3.connect(tmp_path / "dagwatch.db")) as connection:
            connection.executescript(dump)
            # The pages of a deleted row stay in the file.
            connection.executescript(
                f"PRAGMA secure_delete=OFF; CREATE TABLE t AS SELECT '{SECRET * 100_000}'AS c; DROP TABLE t"
            )
    else:
        url = request.getfixturevalue("postgres").create_database(f"t{uuid.uuid4().hex}")
        with psycopg.connect(url) as connection:
            connection.execute(dump)
    with closing(open_database(Settings(home=tmp_path, database_url=url, secret_key=SECRET_KEY))) as db:
        yield db


def read_rows(db, *columns):
    with db.read() as conn:
        return sorted(conn.execute(sa.select(*columns)).all(), key=repr)


def test_no_secret_remains(upgraded_db, tmp_path):
    secret = SECRET.lower()
    assert [
        name
        for name, table in metadata.tables.items()
        if secret in repr(list(map(tuple, read_rows(upgraded_db, table)))).lower()
    ] == []
    assert [path.name for path in tmp_path.iterdir() if secret.encode() in path.read_bytes().lower()] == []
    assert read_rows(upgraded_db, try_details.c.error, try_details.c.log) == [
        (ERROR.replace(SECRET, "***"), "Loading\nmysql -p***\n")
    ]
    assert read_rows(upgraded_db, runs.c.conf) == [({"DB_PASS": "***", "day": "Monday"},)]
    assert set(read_rows(upgraded_db, deliveries.c.status)) == {("pending",)}
    # Two versions differed only in the secret, and the other source has source_code disabled.
    assert read_rows(upgraded_db, code.c.text) == [('PASSWORD_PROD = "***"\n',)]


def test_new_data_continues_the_masked_rows(upgraded_db):
    def read_keys():
        key_columns = ([nodes.c.id], [edges.c.id], details.primary_key, [code.c.digest], [task_queries.c.digest])
        return [read_rows(upgraded_db, *columns) for columns in key_columns]

    now, keys = datetime.now(UTC), read_keys()
    with upgraded_db.write() as conn:
        token = create_token(conn, "new", now, source_id=conn.scalar(sa.select(runs.c.source_id)))
    installation = Installation(upgraded_db, now, token)
    installation.push_facts(token, [fact for fact in build_facts(now) if fact["type"] != "task"])
    installation.call_api("POST", "lineage", build_check_event(now, is_passed=True))
    installation.drain_jobs()
    assert read_keys() == keys
    assert [key for kind, key in read_rows(upgraded_db, alerts.c.kind, alerts.c.open_key) if "check" in kind] == [None]
