"""The inbox: stages the prepared facts of concurrent requests in one row, and ingests them in larger batches.

Each payload of a row is one acknowledged request. A payload that cannot be read or ingested is kept as a dead letter,
and blocks no other.
"""

import logging
import zlib
from collections.abc import Callable, Iterator
from datetime import datetime

import msgspec
import sqlalchemy as sa
from cryptography.fernet import InvalidToken, MultiFernet

from dagwatch.catalog.sources import Source, find_source_by_id
from dagwatch.db.bulk import Row, in_list
from dagwatch.db.encryption import get_keys
from dagwatch.db.engine import Database
from dagwatch.db.errors import get_driver_message, is_database_unavailable
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import Job, schedule_jobs
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.tables.inbox import inbox
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.masking import mask_text
from dagwatch.domain.retries import compute_backoff, process_with_bisection
from dagwatch.ingestion.dead_letters import get_next_retry_time
from dagwatch.ingestion.payload_formats import parse_body
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts

log = logging.getLogger(__name__)

_PREPARED_FORMAT = "prepared"
_IS_OF_SOURCE = inbox.c.source_id == sa.bindparam("source_id")
_IS_PENDING = inbox.c.is_dead_letter == sa.false()
_IS_DUE = inbox.c.retry_at.is_(None) | (inbox.c.retry_at <= sa.bindparam("now"))
_SELECT_PENDING_BYTES = sa.select(sa.func.sum(inbox.c.size)).where(_IS_OF_SOURCE, _IS_PENDING)
_SELECT_DUE_ROWS = sa.select(inbox).where(_IS_OF_SOURCE, _IS_DUE).order_by(inbox.c.id)
_INSERT_ROW = inbox.insert().inline()
_DELETE_ROWS = inbox.delete().where(in_list(inbox.c.id)).returning(inbox.c.id)


def get_pending_bytes(conn: sa.Connection, source_id: int) -> int:
    return conn.scalar(_SELECT_PENDING_BYTES, {"source_id": source_id}) or 0


def enqueue_batches(conn: sa.Connection, source_id: int, batches: list[PreparedFacts], now: datetime) -> None:
    row = {"source_id": source_id, "payload_format": _PREPARED_FORMAT, "is_dead_letter": False}
    conn.execute(_INSERT_ROW, row | _encrypt_payloads(get_keys(conn), [batch.to_json() for batch in batches]))
    schedule_jobs(conn, JobKind.INGEST_INBOX, [source_id], now)


def _encrypt_payloads(keys: MultiFernet, payloads: list[bytes]) -> dict[str, str | int]:
    ciphertext = keys.encrypt(zlib.compress(msgspec.msgpack.encode(payloads), 1)).decode()
    return {"ciphertext": ciphertext, "size": sum(map(len, payloads))}


def _decrypt_payloads(keys: MultiFernet, row: Row) -> list[bytes]:
    try:
        return msgspec.msgpack.decode(zlib.decompress(keys.decrypt(row.ciphertext)), type=list[bytes])
    except InvalidToken:
        raise DagwatchError("The push is corrupt, or DAGWATCH_SECRET_KEY lacks the key that encrypted it.") from None


def _decode_payloads(source: Source, row: Row, payloads: list[bytes]) -> list[PreparedFacts]:
    if row.payload_format == _PREPARED_FORMAT:
        return [PreparedFacts.from_json(source, payload) for payload in payloads]
    # Release 0.1.0 stored raw request bodies.
    return [parse_body(source, row.payload_format, payload)[1] for payload in payloads]


def drain_inbox(db: Database, source: Source, now: datetime) -> None:
    """Ingests pending rows and due dead letters in order of arrival, so that no heartbeat overtakes earlier facts."""

    def ingest_rows(rows: list[Row]) -> None:
        batches_by_id = {row.id: _decode_payloads(source, row, _decrypt_payloads(db.keys, row)) for row in rows}
        with db.write() as conn:
            acquire_lock(conn, Lock.SOURCE, source.id)
            # A concurrent drain may have ingested some of the rows since they were read.
            deleted_ids = sorted(conn.scalars(_DELETE_ROWS, {"ids": list(batches_by_id)}))
            ingest_facts(conn, [batch for row_id in deleted_ids for batch in batches_by_id[row_id]], now)

    with db.read() as conn:
        due_rows = list(conn.execute(_SELECT_DUE_ROWS, {"source_id": source.id, "now": now}))
    for row, _ in _iter_failures(due_rows, ingest_rows):
        _ingest_row_partially(db, source, row, now)


def _ingest_row_partially(db: Database, source: Source, row: Row, now: datetime) -> None:
    """Keeps only the failing payloads in `row`. After a crash the others are ingested again, which changes nothing."""

    def ingest_payloads(payloads: list[bytes]) -> None:
        batches = _decode_payloads(source, row, payloads)
        with db.write() as conn:
            ingest_facts(conn, batches, now)

    try:
        payloads = _decrypt_payloads(db.keys, row)
    except Exception as error:
        _mark_dead_letter(db, source, row, error, now, {})
        return
    if failures := list(_iter_failures(payloads, ingest_payloads)):
        failed_payloads = [payload for payload, _ in failures]
        _mark_dead_letter(db, source, row, failures[0][1], now, _encrypt_payloads(db.keys, failed_payloads))
    else:
        with db.write() as conn:
            conn.execute(inbox.delete().where(inbox.c.id == row.id))


def _iter_failures[Item](items: list[Item], process: Callable[[list[Item]], None]) -> Iterator[tuple[Item, Exception]]:
    for part, error in process_with_bisection(items, process, is_database_unavailable) if items else ():
        if error and is_database_unavailable(error):
            raise error
        if error:
            yield part[0], error


def _mark_dead_letter(
    db: Database, source: Source, row: Row, error: Exception, now: datetime, payload_values: dict[str, str | int]
) -> None:
    retry_at = now + compute_backoff(row.failure_count + 1, initial_s=10, max_s=3600)
    log.error(
        "Ingesting a push failed for source=%s. It is kept as a dead letter and retried at %s",
        source.name,
        retry_at,
        exc_info=error,
    )
    message = mask_text(f"{type(error).__name__}: {get_driver_message(error)}")[:1000]
    values = {"is_dead_letter": True, "failure_count": row.failure_count + 1, "retry_at": retry_at, "error": message}
    with db.write() as conn:
        conn.execute(inbox.update().where(inbox.c.id == row.id).values(values | payload_values))


def _drain_inboxes(db: Database, keys: list[str], now: datetime) -> dict[str, datetime]:
    retry_times = {}
    for key in keys:
        if not key:
            _retry_dead_letters(db, now)
            continue
        with db.read() as conn:
            source = find_source_by_id(conn, int(key))
        if source:
            drain_inbox(db, source, now)
            with db.read() as conn:
                if retry_at := get_next_retry_time(conn, source.id):
                    retry_times[key] = retry_at
    return retry_times


def _retry_dead_letters(db: Database, now: datetime) -> None:
    """Runs when a worker starts, because an upgrade or a restored key may have removed the cause of the failures."""
    statement = inbox.update().where(inbox.c.is_dead_letter).values(retry_at=now).returning(inbox.c.source_id)
    with db.write() as conn:
        schedule_jobs(conn, JobKind.INGEST_INBOX, conn.scalars(statement).all(), now)


JOBS = [Job(JobKind.INGEST_INBOX, _drain_inboxes, is_ingestion=True, runs_at_start=True)]
