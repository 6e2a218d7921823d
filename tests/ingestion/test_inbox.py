"""Concurrent small pushes are staged in the inbox."""

import json
import random
import re
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from dagwatch import worker
from dagwatch.api import push_authentication
from dagwatch.auth.api_tokens import create_token
from dagwatch.db.engine import open_database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.key_rotation import reencrypt_all_secrets
from dagwatch.db.tables.catalog import runs
from dagwatch.db.tables.inbox import inbox
from dagwatch.db.tables.sources import ingestion_methods
from dagwatch.domain.errors import DagwatchError
from dagwatch.ingestion import inbox as inbox_module
from dagwatch.ingestion import push as pushes
from dagwatch.settings import Settings
from harness.airflow import wait_until
from tests.conftest import wait_until_idle
from tests.lineage.events import build_event, format_edges

NOW = datetime.now(UTC)
pytestmark = pytest.mark.both_databases


def encode_run_fact(run_id, **fields):
    return json.dumps(
        {"type": "run", "observed_at": NOW.isoformat(), "dag_id": "etl", "run_id": run_id} | fields
    ).encode()


def read_column(db, column):
    with db.read() as conn:
        return sorted(conn.scalars(sa.select(column)))


@pytest.fixture
def push_bodies(db, source):
    return lambda *bodies, payload_format="plugin": pushes.accept_pushes(db, source, payload_format, list(bodies), NOW)


def test_single_push_is_ingested_immediately(db, push_bodies):
    push_bodies(encode_run_fact("a"))
    assert (read_column(db, runs.c.run_id), read_column(db, inbox.c.id)) == (["a"], [])


def test_batch_reports_rejected_lines_and_is_pending_until_ingested(db, api, push_bodies):
    valid_result, partial_result = push_bodies(encode_run_fact("a"), encode_run_fact("b") + b"\nnonsense")
    assert (valid_result.accepted, valid_result.rejected) == (1, {})
    assert (partial_result.accepted, list(partial_result.rejected)) == (1, [2])
    assert (read_column(db, runs.c.run_id), api.get("/healthz").json()["pending"]) == ([], 1)
    worker.drain_jobs(db, NOW)
    assert (read_column(db, runs.c.run_id), read_column(db, inbox.c.id)) == (["a", "b"], [])
    assert api.get("/healthz").json()["pending"] == 0


def test_pending_facts_are_masked_and_encrypted(db, push_bodies):
    activity = {"type": "activity", "task_id": "t", "try_number": 1, "queries": [{"sql": "SELECT 'hunter2' FROM t"}]}
    push_bodies(encode_run_fact("a", conf={"password": "hunter2"}), encode_run_fact("b", **activity))
    [ciphertext] = read_column(db, inbox.c.ciphertext)
    assert "hunter2" not in ciphertext
    plaintext = zlib.decompress(db.keys.decrypt(ciphertext))
    assert (b"SELECT '?' FROM t" in plaintext, b"hunter2" in plaintext) == (True, False)
    worker.drain_jobs(db, NOW)
    with db.read() as conn:
        assert conn.scalar(sa.select(runs.c.conf).filter_by(run_id="a")) == {"password": "***"}


def test_later_push_is_not_ingested_before_pending_bodies(db, push_bodies):
    push_bodies(encode_run_fact("a"), encode_run_fact("b"))
    push_bodies(encode_run_fact("c"))
    assert read_column(db, runs.c.run_id) == []
    push_bodies(encode_run_fact("d") + b" " * pushes.MAX_STAGED_BATCH_BYTES)
    assert (read_column(db, runs.c.run_id), read_column(db, inbox.c.id)) == (["a", "b", "c", "d"], [])


def test_requests_drain_a_full_inbox_when_no_worker_runs(db, push_bodies, monkeypatch):
    monkeypatch.setattr(pushes, "MAX_PENDING_BYTES", 1000)
    for number in range(30):
        push_bodies(encode_run_fact(f"a{number}"), encode_run_fact(f"b{number}"))
        assert sum(read_column(db, inbox.c.size)) < 1300
    assert len(read_column(db, runs.c.run_id)) >= 48


def break_ingestion(monkeypatch, run_id):
    original_ingest = pushes.ingest_facts

    def ingest_then_fail(conn, batches, now):
        original_ingest(conn, batches, now)
        if any(fact.run_id == run_id for batch in batches for fact in batch.facts):
            conn.exec_driver_sql("SELECT * FROM no_such_table")

    for module in (pushes, inbox_module):
        monkeypatch.setattr(module, "ingest_facts", ingest_then_fail)


def test_heartbeat_does_not_overtake_pending_facts(db, push_bodies, monkeypatch):
    def record_and_ingest(conn, batches, now):
        fact_types.extend(type(fact).__name__ for batch in batches for fact in batch.facts)
        original_ingest(conn, batches, now)

    fact_types, original_ingest = [], pushes.ingest_facts
    for module in (pushes, inbox_module):
        monkeypatch.setattr(module, "ingest_facts", record_and_ingest)
    heartbeat = json.dumps({"type": "heartbeat", "observed_at": NOW.isoformat()}).encode()
    push_bodies(encode_run_fact("a"), encode_run_fact("b"))
    push_bodies(heartbeat)
    assert read_column(db, ingestion_methods.c.watermark) == []
    push_bodies(heartbeat + b" " * pushes.MAX_STAGED_BATCH_BYTES)
    assert fact_types == ["Run", "Run", "Heartbeat", "Heartbeat"]
    assert read_column(db, ingestion_methods.c.watermark) == [NOW]


def test_invalid_or_failing_body_fails_alone(db, push_bodies, monkeypatch):
    monkeypatch.setattr(pushes, "MAX_STAGED_BATCH_BYTES", 0)
    break_ingestion(monkeypatch, "b")
    first, failing, invalid, last = push_bodies(*map(encode_run_fact, "ab"), b"\n" * 100_001, encode_run_fact("c"))
    assert (isinstance(failing, sa.exc.DBAPIError), isinstance(invalid, DagwatchError)) == (True, True)
    assert (first.accepted, last.accepted, read_column(db, runs.c.run_id)) == (1, 1, ["a", "c"])


@pytest.mark.parametrize(
    ("is_decryptable", "expected_error"), [(False, "DAGWATCH_SECRET_KEY"), (True, "decompressing")]
)
def test_unreadable_row_blocks_nothing_and_is_reported(db, api, push_bodies, is_decryptable, expected_error):
    push_bodies(*map(encode_run_fact, "xy"))
    push_bodies(encode_run_fact("b"))
    ciphertext = db.keys.encrypt(b"corrupt").decode() if is_decryptable else "corrupt"
    with db.write() as conn:
        conn.execute(inbox.update().where(inbox.c.id == min(read_column(db, inbox.c.id))).values(ciphertext=ciphertext))
        reencrypt_all_secrets(conn)
    worker.drain_jobs(db, NOW)
    push_bodies(encode_run_fact("c"))
    assert read_column(db, runs.c.run_id) == ["b", "c"]
    assert api.get("/healthz").json()["dead_letters"] == 1
    assert 'dagwatch_inbox_dead_letters{source="prod"} 1.0' in api.get("/metrics").text
    dead_letters = api.get("/api/v1/sources/one?name=prod").json()["dead_letters"]
    assert dead_letters["count"] == 1
    assert expected_error in dead_letters["error"]
    assert datetime.fromisoformat(dead_letters["next_retry_at"]) == NOW + timedelta(seconds=10)


def test_dead_letter_is_retried_with_backoff(db, api, push_bodies, monkeypatch):
    break_ingestion(monkeypatch, "a")
    push_bodies(*map(encode_run_fact, "ab"))
    for elapsed_s, expected_count in [(0, 1), (9, 1), (10, 2), (29, 2), (30, 3)]:
        push_bodies(*map(encode_run_fact, "cd"))
        worker.drain_jobs(db, NOW + timedelta(seconds=elapsed_s))
        assert read_column(db, inbox.c.failure_count) == [expected_count]
    monkeypatch.undo()
    worker.drain_jobs(db, NOW + timedelta(seconds=70))
    assert read_column(db, runs.c.run_id) == list("abcd")
    expected = {"count": 0, "error": None, "next_retry_at": None}
    assert api.get("/api/v1/sources/one?name=prod").json()["dead_letters"] == expected


def test_concurrent_drain_does_not_delete_rows_that_were_staged_after_it_read(db, source, push_bodies, monkeypatch):
    def decode_while_another_drain_runs(*arguments):
        monkeypatch.undo()
        inbox_module.drain_inbox(db, source, NOW)
        push_bodies(*map(encode_run_fact, "cd"))
        return inbox_module._decode_payloads(*arguments)

    push_bodies(*map(encode_run_fact, "ab"))
    monkeypatch.setattr(inbox_module, "_decode_payloads", decode_while_another_drain_runs)
    inbox_module.drain_inbox(db, source, NOW)
    worker.drain_jobs(db, NOW)
    assert read_column(db, runs.c.run_id) == list("abcd")


def test_failing_push_blocks_no_other_and_is_ingested_after_an_upgrade(db, push_bodies, monkeypatch, caplog):
    break_ingestion(monkeypatch, "c")
    push_bodies(*map(encode_run_fact, "abcde"))
    worker.drain_jobs(db, NOW)
    push_bodies(encode_run_fact("f"))
    assert (read_column(db, runs.c.run_id), read_column(db, inbox.c.is_dead_letter)) == (list("abdef"), [True])
    assert "It is kept as a dead letter" in caplog.text
    plaintext = zlib.decompress(db.keys.decrypt(*read_column(db, inbox.c.ciphertext)))
    assert re.findall(rb'"run_id":"(.)"', plaintext) == [b"c"]

    monkeypatch.undo()
    with db.write() as conn:
        schedule_jobs(conn, JobKind.INGEST_INBOX, [""], NOW)
    worker.drain_jobs(db, NOW)
    assert (read_column(db, runs.c.run_id), read_column(db, inbox.c.id)) == (list("abcdef"), [])


def test_pending_bodies_survive_key_rotation(db, push_bodies):
    def open_with_key(key):
        return open_database(Settings(home=db.settings.home, database_url=db.settings.database_url, secret_key=key))

    push_bodies(encode_run_fact("a"), encode_run_fact("b"))
    rotating_db = open_with_key(f"new,{(db.settings.home / 'secret.key').read_text()}")
    with rotating_db.write() as conn:
        reencrypt_all_secrets(conn)
    worker.drain_jobs(new_key_db := open_with_key("new"), NOW)
    assert read_column(new_key_db, runs.c.run_id) == ["a", "b"]
    rotating_db.close()
    new_key_db.close()


def test_any_batching_of_events_gives_the_same_graph(db, api, push_bodies):
    rng = random.Random(0)
    bodies = [json.dumps(build_event(f"job{n}", [f"t{n}"], [f"t{n + 1}"], minute=n)).encode() for n in range(20)] * 2
    rng.shuffle(bodies)
    while bodies:
        push_bodies(*(bodies.pop() for _ in range(min(rng.randint(1, 4), len(bodies)))), payload_format="event")
        if rng.random() < 0.3:
            worker.drain_jobs(db, NOW)
    worker.drain_jobs(db, NOW)
    graph = api.get("/api/v1/lineage/graph?namespace=jobs&name=job0&depth=99").json()
    assert format_edges(graph) == {f"t{n} > job{n}" for n in range(20)} | {f"job{n} > t{n + 1}" for n in range(20)}


def test_concurrent_pushes_are_all_stored_and_are_rejected_soon_after_token_revocation(db, source, server):
    with db.write() as conn:
        headers = {"Authorization": f"Bearer {create_token(conn, 'sender', NOW, source_id=source.id)}"}

    def send_push(number):
        return server.post(
            "/api/v1/source/facts?way=plugin", content=encode_run_fact(f"r{number}"), headers=headers
        ).status_code

    def is_token_cached():
        return any(cached_db is db for cached_db, _ in push_authentication._token_cache)

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(send_push, range(200))) == {200}
        # The cache entry may expire just as the last request ends.
        wait_until(lambda: set(pool.map(send_push, range(8))) == {200} and is_token_cached())
        server.delete("/api/v1/tokens?name=sender").raise_for_status()
        wait_until(lambda: set(pool.map(send_push, range(8))) == {401}, "status 401 for the revoked token", 10)
    wait_until_idle(server)
    assert len(read_column(db, runs.c.run_id)) == 200
