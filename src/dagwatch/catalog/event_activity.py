"""Records in which minutes a source's event senders were active. Its cadence is learned from them."""

from datetime import datetime

import sqlalchemy as sa

from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.intake import event_activity
from dagwatch.domain.event_cadence import HISTORY_LENGTH
from dagwatch.domain.facts import Run
from dagwatch.domain.lineage_facts import FactIndex, Job

_SELECT_ACTIVITY = sa.select(event_activity).where(event_activity.c.source_id == sa.bindparam("source_id"))


def record_activity(conn: sa.Connection, source_id: int, facts: FactIndex, now: datetime) -> None:
    """A run's tasks and child jobs count once, so that one long run does not look like a cadence."""
    row = conn.execute(_SELECT_ACTIVITY, {"source_id": source_id}).first()
    _, stored_minute, stored_bytes, root_run = row or (source_id, 0, b"", None)
    times = {run.started_at or run.run_after or run.observed_at for run in facts[Run]}
    for job in facts[Job]:
        if not job.parent or job.run != root_run:
            times.add(job.observed_at)
            root_run = job.run
    if not facts[Run] and not facts[Job]:
        times = {fact.observed_at for fact in facts}
    if not (minutes := {int(min(time, now).timestamp()) // 60 for time in times}):
        return
    last_minute, stored_bitmap = max(stored_minute, *minutes), int.from_bytes(stored_bytes)
    bitmap = stored_bitmap << min(last_minute - stored_minute, HISTORY_LENGTH)
    for minute in minutes:
        bitmap |= 1 << min(last_minute - minute, HISTORY_LENGTH)
    bitmap &= (1 << HISTORY_LENGTH) - 1
    if (last_minute, bitmap) != (stored_minute, stored_bitmap):
        values = {"last_minute": last_minute, "bitmap": bitmap.to_bytes((bitmap.bit_length() + 7) // 8)}
        upsert_rows(conn, event_activity, [{"source_id": source_id, "last_root_run": root_run, **values}])


def load_active_minutes(conn: sa.Connection, source_id: int) -> list[int]:
    """Returns minutes since 1970, in ascending order."""
    row = conn.execute(_SELECT_ACTIVITY, {"source_id": source_id}).first()
    if row is None:
        return []
    bits = f"{int.from_bytes(row.bitmap):b}"
    return [minute for minute, bit in enumerate(bits, row.last_minute - len(bits) + 1) if bit == "1"]
