"""Counts the pushed items that were rejected or stored only in part, because most senders ignore the response."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.db.engine import Database
from dagwatch.db.statements import build_insert
from dagwatch.db.tables.intake import invalid_inputs
from dagwatch.domain.masking import mask_text

MAX_ERROR_CHARS = 1000


class InvalidInputs(BaseModel):
    """The events, facts and entities that were rejected or stored only in part. An unreadable body counts as one."""

    count: int = 0
    last_error: str | None = None
    last_received_at: datetime | None = None


def record_invalid_inputs(db: Database, source_id: int, errors: Sequence[str], now: datetime) -> None:
    """`errors` has one message for each item."""
    if not errors:
        return
    values = {"last_error": mask_text(errors[-1])[:MAX_ERROR_CHARS], "last_received_at": now}
    with db.write() as conn:
        statement = build_insert(conn, invalid_inputs).values(source_id=source_id, item_count=len(errors), **values)
        total_count = invalid_inputs.c.item_count + len(errors)
        conn.execute(
            statement.on_conflict_do_update(index_elements=["source_id"], set_=values | {"item_count": total_count})
        )


def describe_invalid_inputs(conn: sa.Connection, source_id: int) -> InvalidInputs:
    row = conn.execute(sa.select(invalid_inputs).filter_by(source_id=source_id)).first()
    if row is None:
        return InvalidInputs()
    return InvalidInputs(count=row.item_count, last_error=row.last_error, last_received_at=row.last_received_at)


def reset_invalid_inputs(conn: sa.Connection, source_id: int) -> None:
    conn.execute(invalid_inputs.delete().filter_by(source_id=source_id))
