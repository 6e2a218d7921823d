"""Keyset pagination: the cost of a page depends on its size, not on its offset."""

import base64
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.db.bulk import Query
from dagwatch.domain.errors import DagwatchError

INVALID_CURSOR_MESSAGE = (
    "The `cursor` parameter is not valid for this list. Pass the previous page's `next` value unchanged."
)


class Page[Item](BaseModel):
    items: list[Item]
    next: str | None


def paginate_query[Item](
    conn: sa.Connection,
    query: Query,
    order_by: Sequence[sa.ColumnElement[Any]],
    cursor: str | None,
    limit: int,
    build_item: Callable[[sa.RowMapping], Item],
    *,
    descending: bool = False,
) -> Page[Item]:
    """Returns one page of `query`. The `order_by` columns must be non-null and unique in combination."""
    if cursor:
        position = sa.tuple_(*_decode_cursor(cursor, order_by))
        query = query.where(sa.tuple_(*order_by) < position if descending else sa.tuple_(*order_by) > position)
    key_columns = [column.label(f"_key{index}") for index, column in enumerate(order_by)]
    query = query.add_columns(*key_columns).order_by(*(column.desc() if descending else column for column in order_by))
    rows = conn.execute(query.limit(limit + 1)).mappings().all()
    items = [build_item(row) for row in rows[:limit]]
    if len(rows) <= limit:
        return Page(items=items, next=None)
    last_key = msgspec.json.encode([rows[limit - 1][key.name] for key in key_columns])
    return Page(items=items, next=base64.urlsafe_b64encode(last_key).decode())


def paginate_list[Item](items: Sequence[Item], cursor: str | None = None, limit: int = 10_000) -> Page[Item]:
    """Returns one page of a list that is small enough to load into memory."""
    if cursor and not (cursor.isdecimal() and len(cursor) < 10):
        raise DagwatchError(INVALID_CURSOR_MESSAGE)
    start = int(cursor or 0)
    end = start + limit
    return Page(items=list(items[start:end]), next=str(end) if end < len(items) else None)


def _decode_cursor(cursor: str, order_by: Sequence[sa.ColumnElement[Any]]) -> list[sa.BindParameter[Any]]:
    try:
        values = msgspec.json.decode(base64.urlsafe_b64decode(cursor), type=list[Any])
        return [
            sa.literal(msgspec.convert(value, getattr(column.type, "impl", column.type).python_type), column.type)
            for value, column in zip(values, order_by, strict=True)
        ]
    except ValueError, msgspec.MsgspecError:
        raise DagwatchError(INVALID_CURSOR_MESSAGE) from None
