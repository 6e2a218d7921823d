"""Bulk reads by id with prebuilt statements."""

from collections.abc import Collection, Iterable
from typing import Any

import sqlalchemy as sa

from dagwatch.db.bulk import Row, in_list
from dagwatch.db.tables.lineage import details

_DETAILS_QUERY = sa.select(details).where(in_list(details.c.subject_id), in_list(details.c.name, "names"))


def fetch_rows_by_ids(conn: sa.Connection, query: sa.Executable, ids: Iterable[Any], **parameters: Any) -> list[Row]:
    """Execute a `query` that has an `in_list` condition on the parameter "ids"."""
    id_list = list(ids)
    return list(conn.execute(query, {"ids": id_list, **parameters}).all()) if id_list else []


def read_details(conn: sa.Connection, subject_ids: Iterable[int], names: Collection[str]) -> dict[tuple[int, str], Row]:
    return {
        (row.subject_id, row.name): row
        for row in fetch_rows_by_ids(conn, _DETAILS_QUERY, subject_ids, names=list(names))
    }
