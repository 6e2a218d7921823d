"""Detects that the server's clock has stepped, and makes the stored state consistent with the new time."""

import logging
from datetime import datetime, timedelta

import sqlalchemy as sa

from dagwatch.catalog.failed_tries import update_failed_tries
from dagwatch.catalog.source_state import LAST_RECEIVED_AT
from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import Job, make_all_jobs_due, postpone_jobs, schedule_jobs
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.clocks import sender_clocks
from dagwatch.db.tables.deadlines import deadline_occurrences, deadlines
from dagwatch.db.tables.health import run_results, uptime
from dagwatch.db.tables.sources import sources
from dagwatch.domain.clock_skew import CLOCK_TOLERANCE
from dagwatch.health.run_results import ResultChanges, record_run_results
from dagwatch.ingestion.run_time_repair import repair_run_times
from dagwatch.ingestion.timestamp_repair import repair_timestamps

log = logging.getLogger(__name__)

PRUNING_DELAY = timedelta(days=1)

_SELECT_LATEST_TIMES = sa.select(
    sa.select(sa.func.max(uptime.c.alive_at)).scalar_subquery(),
    LAST_RECEIVED_AT,
)


def find_future_server_time(conn: sa.Connection, now: datetime) -> datetime | None:
    """Returns the latest time that a server has recorded from its own clock, if that is later than `now`."""
    latest_time = _load_latest_server_time(conn) or now
    return latest_time if latest_time - now > CLOCK_TOLERANCE else None


def _load_latest_server_time(conn: sa.Connection) -> datetime | None:
    return max(filter(None, conn.execute(_SELECT_LATEST_TIMES).one()), default=None)


def postpone_pruning(conn: sa.Connection, now: datetime, previous_time: datetime | None = None) -> None:
    """After a large step forward from `previous_time`, pruning would delete history before the clock is corrected.

    The default of `previous_time` is the latest time that a server has recorded.
    """
    if now - (previous_time or _load_latest_server_time(conn) or now) > PRUNING_DELAY:
        postpone_jobs(conn, (JobKind.PRUNE_RECORDS, JobKind.PRUNE_DAG, JobKind.PRUNE_QUERIES), now + PRUNING_DELAY)


def recover_from_clock_step(db: Database, now: datetime) -> None:
    """Does nothing unless the clock has stepped back. Call it before leasing jobs or ingesting facts at `now`."""
    with db.read() as conn:
        future_time = find_future_server_time(conn, now)
    if future_time is None:
        return
    log.warning("The server's clock stepped back from %s to %s. Stored times are being adjusted", future_time, now)
    with db.write() as conn:
        _repair_state(conn, now, has_clock_stepped=True)


def _repair_state(conn: sa.Connection, now: datetime, *, has_clock_stepped: bool) -> None:
    source_ids = conn.scalars(sa.select(sources.c.id).order_by(sources.c.id)).all()
    for source_id in source_ids:
        acquire_lock(conn, Lock.SOURCE, source_id)
    acquire_lock(conn, Lock.DEADLINES)
    acquire_lock(conn, Lock.INCIDENTS)
    run_pks = repair_run_times(conn, now)
    repair_timestamps(conn, now)
    record_run_results(conn, run_pks, ResultChanges())
    update_failed_tries(conn, run_pks)
    # These belong to runs that were deleted in Airflow, or to tries that were cleared, so they cannot be recomputed.
    conn.execute(run_results.delete().where(run_results.c.end > (now + CLOCK_TOLERANCE).timestamp()))
    if has_clock_stepped:
        # An occurrence that was judged by the wrong clock is evaluated again when it is due.
        conn.execute(deadline_occurrences.delete().where(deadline_occurrences.c.due_at > now))
        # Offsets are relative to the server's clock.
        conn.execute(sender_clocks.update().values(offset_s=0, candidate_since=None, last_corrected_at=None))
        make_all_jobs_due(conn, now)
    schedule_jobs(conn, JobKind.REEVALUATE_DAG, conn.scalars(sa.select(dags.c.id)), now)
    schedule_jobs(conn, JobKind.EVALUATE_SOURCE, source_ids, now)
    schedule_jobs(conn, JobKind.EVALUATE_DEADLINE, conn.scalars(sa.select(deadlines.c.id)), now)


def _repair_stored_timestamps(db: Database, _keys: list[str], now: datetime) -> None:
    with db.write() as conn:
        _repair_state(conn, now, has_clock_stepped=False)


JOBS = [Job(JobKind.REPAIR_TIMESTAMPS, _repair_stored_timestamps, is_ingestion=True)]
