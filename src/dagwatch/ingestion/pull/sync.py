"""Runs one sync of a source, and stores its facts batch by batch."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import sqlalchemy as sa

from dagwatch.catalog.sources import Source, find_source_by_id
from dagwatch.connectors.airflow.cursor import Cursor
from dagwatch.connectors.airflow.sync import AirflowSync, SyncMode
from dagwatch.db import job_queue
from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.pull import syncs
from dagwatch.domain.clock_skew import Receipt
from dagwatch.domain.errors import ConflictError, DagwatchError, NotFoundError
from dagwatch.domain.facts import AirflowFact
from dagwatch.domain.masking import mask_text
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.pull.client_factory import open_airflow
from dagwatch.ingestion.pull.cursors import invalidate_dag_rows, load_cursor, save_cursor
from dagwatch.ingestion.pull.source_status import SyncStatus, load_sync_status
from dagwatch.ingestion.writer import ingest_facts

# An interrupted import resumes from the last saved cursor.
CURSOR_SAVE_INTERVAL_S = 10

ProgressCallback = Callable[[int, int], None]


def request_sync(conn: sa.Connection, source: Source, now: datetime, *, full: bool = False) -> None:
    """Schedules a sync. With `full`, the sync discards the cursor and reads everything again."""
    if source.url is None:
        raise DagwatchError(f"Source {source.name!r} has no URL: it only receives pushes.")
    acquire_lock(conn, Lock.SYNC, source.id)
    if _load_sync_request(conn, source) != "full":
        upsert_rows(conn, syncs, [{"source_id": source.id, "request": "full" if full else "sync"}])
    job_queue.schedule_jobs(conn, JobKind.PULL_SOURCE, [source.id], now)


def sync_and_wait(
    db: Database, source: Source, *, full: bool = False, on_progress: ProgressCallback | None = None
) -> SyncStatus:
    """Blocks until a sync that started after this call has ended, in this process or in a server."""
    requested_at = datetime.now(UTC)
    with db.write() as conn:
        request_sync(conn, source, requested_at, full=full)
        lease = job_queue.lease_jobs(conn, JobKind.PULL_SOURCE, requested_at, 1, str(source.id))
    while True:
        if lease.keys:
            _sync_under_lease(db, source, lease, on_progress)
        with db.read() as conn:
            status = load_sync_status(conn, _reload_source(conn, source))
        if status is None:
            raise DagwatchError(f"Source {source.name!r} no longer has a URL.")
        # The clock may step back during the wait.
        requested_at = min(requested_at, datetime.now(UTC))
        if status.started_at and status.ended_at and requested_at <= status.started_at <= status.ended_at:
            return status
        if on_progress:
            on_progress(status.done, status.total)
        time.sleep(0.2)
        with db.write() as conn:
            lease = job_queue.lease_jobs(conn, JobKind.PULL_SOURCE, datetime.now(UTC), 1, str(source.id))


def _sync_under_lease(
    db: Database, source: Source, lease: job_queue.Lease, on_progress: ProgressCallback | None
) -> None:
    try:
        with job_queue.keep_lease_alive(db, lease):
            sync_source(db, source, on_progress=on_progress)
    finally:
        now = datetime.now(UTC)
        next_poll_at = now + timedelta(seconds=source.options.poll_s)
        with db.write() as conn:
            job_queue.release_lease(conn, lease, {str(source.id): next_poll_at}, (), now)


def sync_source(
    db: Database, source: Source, mode: SyncMode = "poll", on_progress: ProgressCallback | None = None
) -> None:
    """The caller must hold the source's lease. The result is recorded in the `syncs` table."""
    with db.write() as conn:
        acquire_lock(conn, Lock.SYNC, source.id)
        request = _load_sync_request(conn, source)
        cursor = invalidate_dag_rows(conn, source, load_cursor(conn, source, "pull"))
        if request == "full":
            cursor = Cursor(skew_s=cursor.skew_s)
        started_at = datetime.now(UTC)
        _update_sync_row(conn, source, request=None, status="running", done=0, total=0, started_at=started_at)
    writer, sync = _BatchWriter(db, source, started_at, on_progress), None
    try:
        with open_airflow(db, source) as airflow:
            sync = AirflowSync(airflow, source.options, cursor, "full" if request else mode, source.options.poll_s)
            sync.read_facts(partial(writer.store_facts, sync))
    except DagwatchError as error:
        writer.finish_sync(sync, "partial" if writer.has_stored_facts else "failed", str(error))
    except BaseException as error:
        writer.finish_sync(sync, "failed", f"The sync was interrupted by {type(error).__name__}.")
        raise
    else:
        writer.finish_sync(sync, "partial" if sync.error_summary else "ok", sync.error_summary)


class _BatchWriter:
    """Writes the facts, cursor and status of one sync, for as long as it is the source's latest."""

    def __init__(
        self, db: Database, source: Source, started_at: datetime, on_progress: ProgressCallback | None
    ) -> None:
        self._db = db
        self._source = source
        self._started_at = started_at
        self._on_progress = on_progress
        self._cursor_saved_at = time.monotonic()
        self.has_stored_facts = False

    def store_facts(self, sync: AirflowSync, facts: list[AirflowFact]) -> None:
        prepared = PreparedFacts(self._source, "pull", facts, Receipt(offset_s=sync.cursor.skew_s))
        with self._db.write() as conn:
            if not self._is_latest_sync(conn):
                raise ConflictError(f"Source {self._source.name!r} was removed, or a later sync of it has started.")
            ingest_facts(conn, [prepared], datetime.now(UTC))
            _update_sync_row(conn, self._source, done=sync.completed_dag_count, total=sync.total_dag_count)
            if time.monotonic() - self._cursor_saved_at > CURSOR_SAVE_INTERVAL_S:
                save_cursor(conn, self._source, "pull", sync.cursor)
                self._cursor_saved_at = time.monotonic()
        self.has_stored_facts = True
        if self._on_progress:
            self._on_progress(sync.completed_dag_count, sync.total_dag_count)

    def finish_sync(self, sync: AirflowSync | None, status: str, error: str | None) -> None:
        """`sync` is None if the connection to Airflow failed."""
        source, now = self._source, datetime.now(UTC)
        with self._db.write() as conn:
            if not self._is_latest_sync(conn):
                return
            if sync:
                save_cursor(conn, source, "pull", sync.cursor)
                _update_sync_row(conn, source, done=sync.completed_dag_count, total=sync.total_dag_count)
            _update_sync_row(conn, source, status=status, error=error and mask_text(error), ended_at=now)
            job_queue.schedule_jobs(conn, JobKind.EVALUATE_SOURCE, [source.id], now)

    def _is_latest_sync(self, conn: sa.Connection) -> bool:
        """False if the source was removed, or if this sync's lease expired and another replica started a new one."""
        started_at = conn.scalar(sa.select(syncs.c.started_at).where(syncs.c.source_id == self._source.id))
        return bool(started_at == self._started_at)


def _reload_source(conn: sa.Connection, source: Source) -> Source:
    current_source = find_source_by_id(conn, source.id)
    if current_source is None:
        raise NotFoundError(f"Source {source.name!r} was removed.")
    return current_source


def _load_sync_request(conn: sa.Connection, source: Source) -> str | None:
    request: str | None = conn.scalar(sa.select(syncs.c.request).where(syncs.c.source_id == source.id))
    return request


def _update_sync_row(conn: sa.Connection, source: Source, **values: Any) -> None:
    upsert_rows(conn, syncs, [{"source_id": source.id, **values}])
