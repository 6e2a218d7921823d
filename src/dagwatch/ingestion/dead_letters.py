"""The inbox's dead letters. This module is separate from `inbox`, whose import loads the whole write path."""

from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.tables.inbox import inbox
from dagwatch.db.tables.pull import cursors

_SELECT_NEXT_RETRY = sa.select(sa.func.min(inbox.c.retry_at)).where(inbox.c.source_id == sa.bindparam("source_id"))
_SELECT_HAS_DEAD_LETTER = sa.select(
    sa.exists().where(inbox.c.source_id == sa.bindparam("source_id"), inbox.c.is_dead_letter)
)


class DeadLetters(BaseModel):
    """Inbox rows with acknowledged pushes that could not be ingested."""

    count: int
    # The error of the newest dead letter.
    error: str | None
    next_retry_at: datetime | None


def count_dead_letters(conn: sa.Connection) -> dict[int, int]:
    """Returns the counts by source id. Sources without dead letters are omitted."""
    query = sa.select(inbox.c.source_id, sa.func.count()).where(inbox.c.is_dead_letter).group_by(inbox.c.source_id)
    return dict(conn.execute(query).all())


def get_next_retry_time(conn: sa.Connection, source_id: int) -> datetime | None:
    retry_at: datetime | None = conn.scalar(_SELECT_NEXT_RETRY, {"source_id": source_id})
    return retry_at


def describe_dead_letters(conn: sa.Connection, source_id: int) -> DeadLetters:
    errors = sa.select(inbox.c.error).where(inbox.c.source_id == source_id, inbox.c.is_dead_letter)
    return DeadLetters(
        count=count_dead_letters(conn).get(source_id, 0),
        error=conn.scalar(errors.order_by(inbox.c.id.desc()).limit(1)),
        next_retry_at=get_next_retry_time(conn, source_id),
    )


def has_dead_letters(conn: sa.Connection, source_id: int) -> bool:
    return bool(conn.scalar(_SELECT_HAS_DEAD_LETTER, {"source_id": source_id}))


def discard_dead_letters(conn: sa.Connection, source_id: int, now: datetime) -> int:
    """Returns the number of deleted rows. The next extract reads everything again, because they may hold its data."""
    row_count = conn.execute(inbox.delete().where(inbox.c.source_id == source_id, inbox.c.is_dead_letter)).rowcount
    if row_count:
        conn.execute(cursors.delete().filter_by(source_id=source_id, method="extract"))
        schedule_jobs(conn, JobKind.EVALUATE_SOURCE, [source_id], now)
    return row_count
