"""The job queue. A job is enqueued in the transaction that causes it, then leased, handled and released."""

import threading
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

import sqlalchemy as sa

from dagwatch.db.bulk import in_list, insert_many
from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.statements import build_dialect_insert, build_sql_min, upsert_rows
from dagwatch.db.tables.job_queue import queued_jobs
from dagwatch.domain.retries import compute_backoff

LEASE_DURATION = timedelta(seconds=30)

# Prebuilt, because every job runs them.
_SELECT_DUE_KEYS = (
    sa.select(queued_jobs.c.key)
    .where(queued_jobs.c.kind == sa.bindparam("job_kind"), queued_jobs.c.due_at <= sa.bindparam("now"))
    .order_by(queued_jobs.c.due_at)
    .limit(sa.bindparam("limit", type_=sa.Integer))
    .with_for_update(skip_locked=True)
)
_UPDATE_JOBS = queued_jobs.update().where(queued_jobs.c.kind == sa.bindparam("job_kind"), in_list(queued_jobs.c.key))
_HAS_LEASE = queued_jobs.c.lease == sa.bindparam("lease_id")
_SELECT_LEASED_JOBS = sa.select(queued_jobs).where(_HAS_LEASE).order_by(queued_jobs.c.key).with_for_update()
_DELETE_LEASED_JOBS = queued_jobs.delete().where(_HAS_LEASE)


@dataclass(frozen=True)
class Job:
    kind: JobKind
    # Takes the due keys and the current time, and returns each key's next due time. An omitted key is finished.
    # It may receive a key more than once, or the key of a row that has been deleted.
    handler: Callable[[Database, list[str], datetime], Mapping[str, datetime] | None]
    batch_size: int = 200
    max_threads: int = 1
    # Part of ingestion: counted as pending by /healthz, and finished before `dagwatch sync` returns.
    is_ingestion: bool = False
    # Enqueued with the empty key whenever a worker starts.
    runs_at_start: bool = False


@dataclass(frozen=True)
class Lease:
    id: str
    keys: list[str]


def schedule_jobs(conn: sa.Connection, kind: JobKind, keys: Iterable[str | int], due_at: datetime) -> None:
    """Schedules each key for `due_at`. A key that is already due earlier keeps its time."""
    schedule_jobs_by_key(conn, kind, dict.fromkeys(map(str, keys), due_at))


def schedule_jobs_by_key(conn: sa.Connection, kind: JobKind, due_times: Mapping[str, datetime]) -> None:
    # Sorted, so that two transactions take row locks in the same order.
    if rows := [{"kind": kind, "key": key, "due_at": due_times[key]} for key in sorted(due_times)]:
        insert_many(conn, _build_schedule_statement(conn.dialect.name), rows)


@cache
def _build_schedule_statement(dialect: str) -> sa.Insert:
    statement = build_dialect_insert(dialect, queued_jobs)
    requested_at, is_unleased = statement.excluded.due_at, queued_jobs.c.lease.is_(None)
    updates = {
        "due_at": sa.case((is_unleased, build_sql_min(queued_jobs.c.due_at, requested_at)), else_=queued_jobs.c.due_at),
        "rescheduled_at": sa.case((is_unleased, None), else_=build_sql_min(queued_jobs.c.rescheduled_at, requested_at)),
    }
    should_update = (requested_at < queued_jobs.c.due_at) | ~is_unleased
    return statement.on_conflict_do_update(index_elements=["kind", "key"], set_=updates, where=should_update)


def make_all_jobs_due(conn: sa.Connection, now: datetime) -> None:
    """Discards due times that were computed before the clock stepped back. A lease is kept for one LEASE_DURATION."""
    is_leased = queued_jobs.c.lease.is_not(None)
    conn.execute(queued_jobs.update().where(~is_leased, queued_jobs.c.due_at > now).values(due_at=now))
    conn.execute(queued_jobs.update().where(is_leased).values(due_at=now + LEASE_DURATION, rescheduled_at=now))


def postpone_jobs(conn: sa.Connection, kinds: Collection[JobKind], due_at: datetime) -> None:
    conn.execute(queued_jobs.update().where(queued_jobs.c.kind.in_(kinds)).values(due_at=due_at))


def list_due_kinds(conn: sa.Connection, kinds: Collection[JobKind], now: datetime) -> list[JobKind]:
    due_flags = conn.execute(_build_due_query(tuple(kinds)), {"now": now}).one()
    return [kind for kind, is_due in zip(kinds, due_flags, strict=True) if is_due]


@cache
def _build_due_query(kinds: tuple[JobKind, ...]) -> sa.Executable:
    return sa.select(
        *(sa.exists().where(queued_jobs.c.kind == kind, queued_jobs.c.due_at <= sa.bindparam("now")) for kind in kinds)
    )


def count_pending_jobs(conn: sa.Connection, kinds: Collection[JobKind], now: datetime) -> int:
    count_query = sa.select(sa.func.count()).where(queued_jobs.c.kind.in_(kinds))
    due_count = count_query.where(queued_jobs.c.due_at <= now, queued_jobs.c.lease.is_(None)).scalar_subquery()
    return int(
        conn.execute(sa.select(due_count + count_query.where(queued_jobs.c.lease > "").scalar_subquery())).scalar_one()
    )


def lease_jobs(conn: sa.Connection, kind: JobKind, now: datetime, limit: int, only_key: str | None = None) -> Lease:
    """Leases up to `limit` due jobs, including those whose previous lease has expired."""
    query = _SELECT_DUE_KEYS if only_key is None else _SELECT_DUE_KEYS.where(queued_jobs.c.key == only_key)
    keys = list(conn.scalars(query, {"job_kind": kind, "now": now, "limit": limit}))
    lease = Lease(uuid.uuid4().hex, keys)
    if keys:
        values = {"lease": lease.id, "due_at": now + LEASE_DURATION, "rescheduled_at": None}
        conn.execute(_UPDATE_JOBS, values | {"job_kind": kind, "ids": keys})
    return lease


@contextmanager
def keep_lease_alive(db: Database, lease: Lease) -> Iterator[None]:
    """Renews `lease` from a background thread until the block ends."""
    stop_event = threading.Event()

    def renew_periodically() -> None:
        while not stop_event.wait(LEASE_DURATION.total_seconds() / 4):
            # The lease survives a missed renewal, so a transient database error must not end the loop.
            with suppress(sa.exc.SQLAlchemyError), db.write() as conn:
                renew_lease(conn, lease, datetime.now(UTC))

    threading.Thread(target=renew_periodically, name="lease renewal", daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()


def renew_lease(conn: sa.Connection, lease: Lease, now: datetime) -> None:
    _lock_leased_rows(conn, lease)
    conn.execute(queued_jobs.update().where(queued_jobs.c.lease == lease.id).values(due_at=now + LEASE_DURATION))


def release_lease(
    conn: sa.Connection,
    lease: Lease,
    next_due_times: Mapping[str, datetime],
    failed_keys: Collection[str],
    now: datetime,
) -> None:
    """Releases `lease`. Each of `failed_keys` is retried with exponential backoff of up to 17 minutes."""
    rescheduled_rows = []
    for row in _lock_leased_rows(conn, lease):
        failure_count = row.failures + 1 if row.key in failed_keys else 0
        due_at = next_due_times.get(row.key)
        if failure_count:
            due_at = now + compute_backoff(failure_count, initial_s=2, max_s=1024)
        if due_times := [due_time for due_time in (due_at, row.rescheduled_at) if due_time]:
            rescheduled_rows.append(
                {"kind": row.kind, "key": row.key, "due_at": min(due_times), "failures": failure_count}
            )
    upsert_rows(conn, queued_jobs, [row | {"lease": None, "rescheduled_at": None} for row in rescheduled_rows])
    conn.execute(_DELETE_LEASED_JOBS, {"lease_id": lease.id})


def _lock_leased_rows(conn: sa.Connection, lease: Lease) -> list[sa.Row[*tuple[Any, ...]]]:
    return list(conn.execute(_SELECT_LEASED_JOBS, {"lease_id": lease.id}))
