"""Stores the clock of each source and ingestion method, and the timestamps that were corrected."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta

import sqlalchemy as sa

from dagwatch.db.bulk import Row, read_by_key
from dagwatch.db.schema import EPOCH, MICROSECOND
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.catalog import dags, runs, tries
from dagwatch.db.tables.clocks import corrected_timestamps, sender_clocks
from dagwatch.domain.fact_timestamps import SCHEDULE_FIELDS
from dagwatch.domain.facts import Run, TryFact
from dagwatch.domain.lineage_facts import AnyFact
from dagwatch.domain.timestamp_correction import TimestampKey, compute_run_subject

# A correction is kept until both its reported and its corrected time are this old.
CORRECTION_RETENTION = timedelta(days=7)

_SELECT_CLOCKS = (
    sa.select(sender_clocks).filter_by(source_id=sa.bindparam("source_id")).order_by(sender_clocks.c.method)
)
_SELECT_HAS_CORRECTION = sa.select(
    sa.exists().where(
        corrected_timestamps.c.source_id == sa.bindparam("source_id"),
        corrected_timestamps.c.reported_us.between(sa.bindparam("start"), sa.bindparam("end")),
    )
)


def load_clocks(conn: sa.Connection, source_id: int) -> dict[str, Row]:
    """Returns the rows of `sender_clocks` by ingestion method."""
    return {row.method: row for row in conn.execute(_SELECT_CLOCKS, {"source_id": source_id})}


def load_corrections(
    conn: sa.Connection, source_id: int, timestamps: Collection[datetime]
) -> dict[TimestampKey, datetime]:
    bounds = {"start": _to_microseconds(min(timestamps)), "end": _to_microseconds(max(timestamps))}
    if not conn.scalar(_SELECT_HAS_CORRECTION, {"source_id": source_id} | bounds):
        return {}
    times = {_to_microseconds(time): time for time in timestamps}
    rows = read_by_key(conn, corrected_timestamps, ("source_id", "reported_us"), [(source_id, key) for key in times])
    return {(row.subject, times[row.reported_us]): row.corrected_at for row in rows}


def store_corrections(conn: sa.Connection, source_id: int, corrections: Mapping[TimestampKey, datetime]) -> None:
    rows = [
        {"source_id": source_id, "reported_us": _to_microseconds(reported_at), "subject": subject, "corrected_at": time}
        for (subject, reported_at), time in corrections.items()
    ]
    upsert_rows(conn, corrected_timestamps, rows, update_columns=())


def replace_corrections(conn: sa.Connection, source_id: int, new_times: Mapping[TimestampKey, datetime]) -> None:
    """Records that stored times have moved. The keys of `new_times` have the previously stored time."""
    if not new_times:
        return
    columns = corrected_timestamps.c
    min_time = min(time for _, time in new_times)
    query = sa.select(corrected_timestamps).where(columns.source_id == source_id, columns.corrected_at >= min_time)
    moved_rows = [
        row._asdict() | {"corrected_at": new_time}
        for row in conn.execute(query)
        if (new_time := new_times.get((row.subject, row.corrected_at)))
    ]
    upsert_rows(conn, corrected_timestamps, moved_rows)
    store_corrections(conn, source_id, new_times)
    # Corrections are looked up only for a source that has a clock.
    clock_row = {"source_id": source_id, "method": "", "offset_s": 0, "candidate_offset_s": 0}
    upsert_rows(conn, sender_clocks, [clock_row], update_columns=())


def prune_corrections(conn: sa.Connection, source_id: int, now: datetime) -> None:
    cutoff, columns = now - CORRECTION_RETENTION, corrected_timestamps.c
    is_expired = (columns.reported_us < _to_microseconds(cutoff)) & (columns.corrected_at < cutoff)
    conn.execute(corrected_timestamps.delete().where(columns.source_id == source_id, is_expired))


def load_run_times(conn: sa.Connection, source_id: int, facts: Sequence[AnyFact]) -> dict[TimestampKey, datetime]:
    """Maps each stored time of the runs and tries in `facts` to itself, because it predates the current offset."""
    run_facts = [fact for fact in facts if isinstance(fact, Run | TryFact)]
    if not run_facts:
        return {}
    dag_rows = read_by_key(conn, dags, ("source_id", "dag_id"), {(source_id, fact.dag_id) for fact in run_facts})
    dag_pks, dag_ids = {row.dag_id: row.id for row in dag_rows}, {row.id: row.dag_id for row in dag_rows}
    run_keys = {(dag_pks[fact.dag_id], fact.run_id) for fact in run_facts if fact.dag_id in dag_pks}
    run_rows = read_by_key(conn, runs, ("dag_pk", "run_id"), run_keys)
    run_pks = {(dag_ids[row.dag_pk], row.run_id): row.id for row in run_rows}
    subjects = {run_pk: compute_run_subject(*key) for key, run_pk in run_pks.items()}
    instance_keys = {
        (run_pks[fact.dag_id, fact.run_id], fact.task_id, fact.map_index)
        for fact in run_facts
        if isinstance(fact, TryFact) and (fact.dag_id, fact.run_id) in run_pks
    }
    try_rows = read_by_key(conn, tries, ("run_pk", "task_id", "map_index"), instance_keys)
    return {
        (subjects[run_pk], value): value
        for run_pk, row in [*((row.id, row) for row in run_rows), *((row.run_pk, row) for row in try_rows)]
        for name, value in row._asdict().items()
        if isinstance(value, datetime) and name not in SCHEDULE_FIELDS and name != "sort_at"
    }


def _to_microseconds(time: datetime) -> int:
    return (time - EPOCH) // MICROSECOND
