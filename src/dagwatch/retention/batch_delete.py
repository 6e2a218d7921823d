"""Throttled deletion in small batches."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from dagwatch.db.engine import Database
from dagwatch.db.locks import Lock, acquire_lock

BATCH_SIZE = 2000


@contextmanager
def open_throttled_transaction(db: Database, lock: Lock, row_id: int | None = None) -> Iterator[sa.Connection]:
    """Opens a transaction under `lock`, then sleeps as long as it took, so that other writers can proceed."""
    with db.write() as conn:
        acquire_lock(conn, lock, row_id)
        started_at = time.monotonic()
        yield conn
    time.sleep(time.monotonic() - started_at)


def delete_in_batches(
    db: Database, table: sa.Table, *conditions: sa.ColumnElement[bool], lock: Lock, row_id: int | None = None
) -> None:
    batch_query = sa.select(*table.primary_key).where(*conditions).limit(BATCH_SIZE // 10).correlate(None)
    while True:
        # Finding the rows may require a table scan, so it runs outside the write transaction.
        with db.read() as conn:
            keys = [tuple(row) for row in conn.execute(batch_query)]
        if not keys:
            return
        with open_throttled_transaction(db, lock, row_id) as conn:
            conn.execute(table.delete().where(sa.tuple_(*table.primary_key).in_(keys), *conditions))
