"""Corrects clock skew before facts are stored, so that all stored event times are by the server's clock."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import chain
from typing import Any

import sqlalchemy as sa

from dagwatch.catalog import sender_clocks as clock_store
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.clocks import sender_clocks
from dagwatch.domain.clock_skew import CLOCK_TOLERANCE, NO_OFFSET, SenderClock, explains_lead
from dagwatch.domain.fact_timestamps import list_timestamps
from dagwatch.domain.facts import Heartbeat
from dagwatch.domain.lineage_facts import AnyFact, RunReport
from dagwatch.domain.timestamp_correction import correct_timestamps
from dagwatch.ingestion.prepared_facts import PreparedFacts

# The offset of the latest correction is reused for this long, for a sender whose offset is not confirmed.
RECENT_OFFSET_LIFETIME = timedelta(days=2)


class ClockCorrector:
    """Corrects the batches of one transaction, in order of arrival. The caller must hold the locks of their sources."""

    def __init__(self, conn: sa.Connection, now: datetime) -> None:
        self._conn, self._now = conn, now
        self._rows_by_source: dict[int, dict[str, dict[str, Any]]] = {}

    def correct_batch(self, batch: PreparedFacts) -> Sequence[AnyFact]:
        facts, source_id, method = batch.facts, batch.source.id, batch.method or ""
        if not facts:
            return facts
        if (rows := self._rows_by_source.get(source_id)) is None:
            stored_rows = clock_store.load_clocks(self._conn, source_id)
            rows = self._rows_by_source[source_id] = {key: row._asdict() for key, row in stored_rows.items()}
        row = rows.get(method, _EMPTY_ROW)
        received_at = min(batch.receipt.received_at or self._now, self._now)
        clock, offset = _estimate_offset(_parse_clock(row), batch, received_at)
        new_row = row | _serialize_clock(clock)

        timestamps = set(chain.from_iterable(map(list_timestamps, facts)))
        stored_times = clock_store.load_corrections(self._conn, source_id, timestamps) if rows else {}
        if offset or stored_times or max(timestamps) > received_at + CLOCK_TOLERANCE:
            stored_times = clock_store.load_run_times(self._conn, source_id, facts) | stored_times
            is_recent = row["last_corrected_at"] and received_at - row["last_corrected_at"] < RECENT_OFFSET_LIFETIME
            recent_offsets = [timedelta(seconds=row["last_offset_s"])] if is_recent else []
            corrected_facts, corrections = correct_timestamps(facts, received_at, offset, stored_times, recent_offsets)
            clock_store.store_corrections(self._conn, source_id, corrections)
            if corrections or offset:
                last_offset = max((key[1] - time for key, time in corrections.items()), key=abs, default=offset)
                new_row |= {"last_offset_s": last_offset.total_seconds(), "last_corrected_at": received_at}
            facts = tuple(corrected_facts)
        if new_row != row:
            rows[method] = new_row | {"source_id": source_id, "method": method}
            self._store_row(row, rows[method])
        return facts

    def _store_row(self, previous_row: dict[str, Any], row: dict[str, Any]) -> None:
        upsert_rows(self._conn, sender_clocks, [row])
        if row["offset_s"] != previous_row["offset_s"]:
            # The offset determines when each DAG's next run is due.
            dag_pks = self._conn.scalars(sa.select(dags.c.id).filter_by(source_id=row["source_id"]))
            schedule_jobs(self._conn, JobKind.REEVALUATE_DAG, dag_pks, self._now)
        previous_time, time = previous_row["last_corrected_at"], row["last_corrected_at"]
        if previous_time and previous_time.date() != time.date():
            clock_store.prune_corrections(self._conn, row["source_id"], self._now)


def _estimate_offset(clock: SenderClock, batch: PreparedFacts, received_at: datetime) -> tuple[SenderClock, timedelta]:
    """Returns the updated clock of the batch's ingestion method, and the offset that applies to the whole batch."""
    if batch.receipt.offset_s is not None:
        offset = clock.round_offset(timedelta(seconds=batch.receipt.offset_s))
        # Each worker's host sends its own spool. The stored clock is that of the scheduler, which sends the heartbeats.
        return SenderClock(offset) if any(isinstance(fact, Heartbeat) for fact in batch.facts) else clock, offset
    reported_at = max(fact.observed_at for fact in batch.facts)
    if _is_sent_immediately(batch):
        clock = clock.observe_lead(reported_at, received_at)
    return clock, clock.offset if explains_lead(clock.offset, reported_at - received_at) else NO_OFFSET


def _is_sent_immediately(batch: PreparedFacts) -> bool:
    """Periodic heartbeats bypass the plugin's spool, and Airflow's OpenLineage provider has none."""
    return any(isinstance(fact, RunReport) or (isinstance(fact, Heartbeat) and fact.interval_s) for fact in batch.facts)


def _parse_clock(row: dict[str, Any]) -> SenderClock:
    offset, candidate_offset = timedelta(seconds=row["offset_s"]), timedelta(seconds=row["candidate_offset_s"])
    return SenderClock(offset, candidate_offset, row["candidate_since"])


def _serialize_clock(clock: SenderClock) -> dict[str, Any]:
    return {
        "offset_s": clock.offset.total_seconds(),
        "candidate_offset_s": clock.candidate_offset.total_seconds(),
        "candidate_since": clock.candidate_since,
    }


_EMPTY_ROW = _serialize_clock(SenderClock()) | {"last_offset_s": None, "last_corrected_at": None}
