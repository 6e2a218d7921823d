"""Named locks that last until the end of a write transaction."""

import warnings
import zlib
from enum import StrEnum
from weakref import WeakKeyDictionary

import sqlalchemy as sa

_ACQUIRE_LOCK = sa.select(sa.func.pg_advisory_xact_lock(sa.bindparam("key", type_=sa.BigInteger)))


class Lock(StrEnum):
    """A transaction that needs several locks acquires them in this order, then by row id, to prevent deadlocks."""

    MIGRATIONS = "migrations"
    SETTINGS = "settings"
    ADMINISTRATORS = "administrators"
    SIGN_IN_ATTEMPTS = "sign-in attempts"
    ALERT_RULES = "metric settings"
    SYNC = "sync"
    WAREHOUSE = "warehouse"
    SOURCE = "source"
    LINEAGE_ALIASES = "lineage aliases"
    DEADLINES = "deadlines"
    INCIDENTS = "incidents"
    FAILED_TRIES = "failed tries"


class LockOrderWarning(RuntimeWarning):
    """A transaction violated the order of `Lock`, and could deadlock on PostgreSQL. The tests treat it as an error."""


_RANKS = {lock: rank for rank, lock in enumerate(Lock)}
# `Database.write` creates a Connection for each transaction.
_held_locks = WeakKeyDictionary[sa.Connection, set[tuple[int, int, Lock]]]()


def acquire_lock(conn: sa.Connection, lock: Lock, row_id: int | None = None) -> None:
    """Blocks until no other transaction holds `lock` for `row_id`. SQLite has one writer, so it needs no lock."""
    _check_lock_order(conn, lock, row_id or 0)
    if conn.dialect.name == "postgresql":
        name = lock if row_id is None else f"{lock} {row_id}"
        conn.execute(_ACQUIRE_LOCK, {"key": zlib.crc32(name.encode())})


def _check_lock_order(conn: sa.Connection, lock: Lock, row_id: int) -> None:
    held_locks, requested_lock = _held_locks.setdefault(conn, set()), (_RANKS[lock], row_id, lock)
    if requested_lock not in held_locks and (last_lock := max(held_locks, default=requested_lock)) > requested_lock:
        _, last_row_id, last_name = last_lock
        message = f"Lock {lock.name} (row_id={row_id}) was acquired after {last_name.name} (row_id={last_row_id})"
        warnings.warn(message, LockOrderWarning, stacklevel=3)
    held_locks.add(requested_lock)
