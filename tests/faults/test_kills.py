"""A single server that is killed or loses resources in the middle of an operation."""

import signal
import socket
import threading
import uuid
from contextlib import closing

import psutil
import pytest
import sqlalchemy as sa

from dagwatch.db.backup import create_backup, restore_backup
from dagwatch.db.engine import Database, open_database
from dagwatch.db.schema import metadata
from dagwatch.db.tables.alerts import deliveries
from dagwatch.db.tables.catalog import tries
from dagwatch.db.tables.pull import syncs
from dagwatch.settings import Settings
from harness.airflow import wait_until
from tests.conftest import create_auth_headers
from tests.faults.replica import LoadGenerator, encode_run_facts, push_facts

KILL_DURING_MIGRATION = """
import os, sqlalchemy
@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def kill_process(conn, cursor, statement, *_):
    if "CREATE TABLE tries" in statement:
        os.kill(os.getpid(), 9)
"""


def read_column(db, column):
    with db.read() as conn:
        return conn.scalars(sa.select(column)).all()


def test_sigkill_during_ingestion_loses_no_acknowledged_push(db, push_headers, create_replica):
    replica = create_replica(db).start().wait_until_ready()
    with LoadGenerator([replica], push_headers, sender_count=6) as load:
        load.wait_for_pushes(50)
        replica.kill()
    replica.start().wait_until_idle()
    load.assert_no_data_loss(db)


def test_sync_interrupted_by_sigkill_is_completed_by_the_next_sync(db, create_replica, create_airflow):
    airflow, is_blocked, is_killed = create_airflow("pulled"), threading.Event(), threading.Event()
    for number in range(30):
        airflow.add_dag(f"dag{number:02}")
        airflow.add_run(f"dag{number:02}", "wide", instance_count=40)

    def block_after_first_commit(_):
        if not is_killed.is_set() and read_column(db, tries.c.run_pk):
            is_blocked.set()
            is_killed.wait()

    airflow.intercept = block_after_first_commit
    replica = create_replica(db).start()
    assert is_blocked.wait(120)
    replica.kill()
    is_killed.set()
    assert read_column(db, syncs.c.status) == ["running"]
    assert len(read_column(db, tries.c.run_pk)) < 1200
    replica.start()
    wait_until(lambda: read_column(db, syncs.c.status) == ["ok"])
    assert len(read_column(db, tries.c.run_pk)) == 1200


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_sigkill_during_migration_leaves_no_partial_schema(kind, create_replica, tmp_path, request):
    url = f"sqlite:///{tmp_path}/dagwatch.db"
    if kind == "postgresql":
        url = request.getfixturevalue("postgres").create_database(f"t{uuid.uuid4().hex}")
    assert create_replica(url).start(KILL_DURING_MIGRATION).wait_for_exit() == -signal.SIGKILL
    settings = Settings(home=tmp_path, database_url=url)
    with closing(Database(settings)) as db:
        assert sa.inspect(db.engine).get_table_names() == []
    with closing(open_database(settings)) as db:
        assert set(sa.inspect(db.engine).get_table_names()) >= metadata.tables.keys()


def test_sigkill_during_delivery_resends_the_message_with_the_same_id(db, push_headers, create_replica, receiver):
    receiver.can_respond.clear()
    replica = create_replica(db).start().wait_until_ready()
    assert push_facts(replica, push_headers, encode_run_facts("etl", "failed", "ValueError: bad")).is_success
    wait_until(lambda: receiver.messages)
    replica.kill()
    receiver.can_respond.set()
    replica.start()
    wait_until(lambda: read_column(db, deliveries.c.status) == ["sent"])
    first, second = receiver.messages
    assert first == second


def test_sigterm_lets_a_request_and_a_delivery_finish(db, push_headers, create_replica, receiver):
    receiver.can_respond.clear()
    replica = create_replica(db).start().wait_until_ready()
    assert push_facts(replica, push_headers, encode_run_facts("etl", "failed", "ValueError: bad")).is_success
    wait_until(lambda: receiver.messages)
    body = encode_run_facts("etl", "last")
    request_head = "POST /api/v1/source/facts?way=plugin HTTP/1.1\r\nHost: a\r\n"
    request_head += f"Authorization: {push_headers['Authorization']}\r\n"
    with socket.create_connection(("127.0.0.1", replica.port)) as sender, sender.makefile("rb") as response_stream:
        sender.sendall(f"{request_head}Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n".encode())
        assert b"100 Continue" in response_stream.readline()
        replica.process.terminate()
        wait_until(lambda: replica.get_health() is None)
        sender.sendall(body)
        assert b"200 OK" in response_stream.read()
    receiver.can_respond.set()
    assert replica.wait_for_exit() == 0
    assert "sent" in read_column(db, deliveries.c.status)


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="Limits another process's file size")
def test_full_disk_rejects_writes_serves_reads_and_recovers(db, push_headers, create_replica):
    viewer_headers = create_auth_headers(db, "can_view_pipelines")
    replica = create_replica(db).start().wait_until_ready()
    process = psutil.Process(replica.process.pid)
    original_limits = process.rlimit(psutil.RLIMIT_FSIZE)
    with LoadGenerator([replica], push_headers) as load:
        load.wait_for_pushes()
        # With this limit no file can grow, and writes to most existing database pages fail too.
        process.rlimit(psutil.RLIMIT_FSIZE, (4096, original_limits[1]))
        wait_until(lambda: 503 in load.statuses)
        response = push_facts(replica, push_headers, encode_run_facts("etl", "rejected"))
        assert "disk is full" in response.text
        assert response.headers["Retry-After"]
        assert replica.http.get("/api/v1/runs?source=prod", headers=viewer_headers).json()["items"]
        process.rlimit(psutil.RLIMIT_FSIZE, original_limits)
        load.wait_for_pushes()
    replica.wait_until_idle()
    load.assert_no_data_loss(db)
    assert load.statuses == {200, 503}


@pytest.mark.both_databases
def test_backup_and_restore_while_events_arrive(db, push_headers, create_replica, tmp_path):
    replica = create_replica(db).start().wait_until_ready()
    with LoadGenerator([replica], push_headers) as load:
        load.wait_for_pushes()
        backed_up_run_ids = list(load.acknowledged_run_ids)
        create_backup(db, tmp_path / "backup")
        load.wait_for_pushes()
        restore_backup(db, tmp_path / "backup", replace=True)
        count_at_restore = len(load.acknowledged_run_ids)
        load.wait_for_pushes()
    replica.wait_until_idle()
    # The restore discards runs pushed after the backup. Each of the 3 senders may have had one request in flight.
    load.acknowledged_run_ids = backed_up_run_ids + load.acknowledged_run_ids[count_at_restore + 3 :]
    load.assert_no_data_loss(db)
