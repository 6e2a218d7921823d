"""Tracks each plugin or extract that has its own globs: the DAGs that it covers, and its watermark."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from dagwatch.db.bulk import Row
from dagwatch.db.tables.catalog import filtered_snapshots
from dagwatch.db.tables.intake import filtered_watermarks
from dagwatch.db.unit_of_work import UnitOfWork
from dagwatch.domain.facts import Heartbeat

_newer = filtered_snapshots.alias()
# The latest snapshot of each filter_key, and all snapshots without one.
_SELECT_SNAPSHOTS = (
    sa.select(*filtered_snapshots.c["filter_key", "ids"])
    .filter_by(source_id=sa.bindparam("source_id"), method=sa.bindparam("method"))
    .where(
        ~sa.exists().where(
            *(_newer.c[name] == filtered_snapshots.c[name] for name in ("source_id", "method", "filter_key")),
            _newer.c.observed_at > filtered_snapshots.c.observed_at,
        )
    )
    .order_by(filtered_snapshots.c.observed_at.desc())
)
_SELECT_WATERMARKS = sa.select(filtered_watermarks).filter_by(
    source_id=sa.bindparam("source_id"), method=sa.bindparam("method")
)


class FilteredSender(NamedTuple):
    method: str
    filter_key: str
    # The ids in its latest snapshot.
    dag_ids: frozenset[str]
    first_received_at: datetime
    last_received_at: datetime
    # None until its first sync is complete.
    watermark: datetime | None = None
    interval_s: float | None = None

    @property
    def label(self) -> str:
        return f"{self.method} {self.filter_key[:12]}"


def store_filtered_heartbeats(
    conn: sa.Connection, source_id: int, method: str, heartbeats: Sequence[Heartbeat], now: datetime
) -> None:
    if not (heartbeats := [fact for fact in heartbeats if fact.is_narrowed]):
        return
    rows = UnitOfWork(conn, filtered_watermarks, ("source_id", "method", "filter_key"), {(source_id, method)})
    for fact in heartbeats:
        row = rows[source_id, method, fact.filter_key or ""]
        row["first_received_at"], row["last_received_at"] = row["first_received_at"] or now, now
        if row["watermark"] is None or not fact.observed_at <= row["watermark"] <= now:
            row["watermark"], row["interval_s"] = fact.observed_at, fact.interval_s
    rows.save_changes()


def load_filtered_senders(conn: sa.Connection, method_row: Row) -> list[FilteredSender]:
    """`method_row` has the latest heartbeat of any of the method's senders."""
    parameters = {"source_id": method_row.source_id, "method": method_row.method}
    heartbeats = {row.filter_key: row for row in conn.execute(_SELECT_WATERMARKS, parameters)}
    senders: list[FilteredSender] = []
    for filter_key, ids in conn.execute(_SELECT_SNAPSHOTS, parameters):
        # Without a filter_key, only disjoint lists are assumed to come from different senders.
        if not filter_key and any(not sender.dag_ids.isdisjoint(ids) for sender in senders):
            continue
        if row := heartbeats.get(filter_key) or heartbeats.get(""):
            timing = row.first_received_at, row.last_received_at, row.watermark, row.interval_s
        else:
            timing = method_row.last_received_at, method_row.last_received_at, None, None
        senders.append(FilteredSender(method_row.method, filter_key or "", frozenset(ids), *timing))
    # A partial sync may end with a heartbeat but no snapshot. Its sender covers no DAG yet.
    return senders + [
        FilteredSender(row.method, filter_key, frozenset(), row.first_received_at, row.last_received_at)
        for filter_key, row in heartbeats.items()
        if filter_key and all(sender.filter_key != filter_key for sender in senders)
    ]


def list_unreplaced_senders(senders: Sequence[FilteredSender]) -> list[FilteredSender]:
    """Omits a sender whose globs were probably edited: a newer one has some of its DAGs, or began after it stopped."""
    return [
        sender
        for sender in senders
        if not any(
            other.first_received_at > sender.last_received_at
            or (other.first_received_at > sender.first_received_at and not other.dag_ids.isdisjoint(sender.dag_ids))
            for other in senders
            if other.watermark
        )
    ]
