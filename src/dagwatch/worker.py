"""Runs due jobs from the job queue."""

import logging
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache

from sqlalchemy.exc import SQLAlchemyError

from dagwatch.alerts import jobs as alerts
from dagwatch.auth import oidc_revalidation
from dagwatch.db import job_queue
from dagwatch.db.engine import Database
from dagwatch.db.errors import get_driver_message, is_database_unavailable
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import Job, Lease
from dagwatch.deadlines import jobs as deadlines
from dagwatch.domain.clock_skew import CLOCK_TOLERANCE
from dagwatch.domain.retries import process_with_bisection
from dagwatch.health import jobs as health
from dagwatch.ingestion import clock_steps, dag_scan, inbox
from dagwatch.ingestion.pull import jobs as pull
from dagwatch.ingestion.query_history import jobs as sql
from dagwatch.odd_export import jobs as odd
from dagwatch.query_history import jobs as query_history
from dagwatch.retention import jobs as retention
from dagwatch.services import jobs as operations

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.15
MAX_BATCH_DELAY_S = 0.5
SHUTDOWN_TIMEOUT_S = 5
OUTAGE_RETRY_DELAY = timedelta(seconds=2)
# Longer than the interval at which a running worker records its heartbeat.
CLOCK_CHECK_INTERVAL_S = 45


@cache
def get_job_registry() -> dict[JobKind, Job]:
    features = (
        clock_steps,
        inbox,
        pull,
        dag_scan,
        sql,
        query_history,
        odd,
        health,
        deadlines,
        alerts,
        operations,
        retention,
        oidc_revalidation,
    )
    return {job.kind: job for feature in features for job in feature.JOBS}


def get_ingestion_job_kinds() -> list[JobKind]:
    return [job.kind for job in get_job_registry().values() if job.is_ingestion]


def drain_jobs(db: Database, now: datetime, kinds: Collection[JobKind] | None = None) -> None:
    """Run all jobs of `kinds` (default: ingestion jobs) that are due at `now`, on this thread. Errors propagate."""
    clock_steps.recover_from_clock_step(db, now)
    while True:
        with db.read() as conn:
            due_kinds = job_queue.list_due_kinds(conn, kinds or get_ingestion_job_kinds(), now)
        if not due_kinds:
            return
        job = get_job_registry()[due_kinds[0]]
        with db.write() as conn:
            lease = job_queue.lease_jobs(conn, job.kind, now, job.batch_size)
        next_due_times = job.handler(db, lease.keys, now) if lease.keys else None
        with db.write() as conn:
            job_queue.release_lease(conn, lease, next_due_times or {}, (), now)


def _get_clock_origin() -> datetime:
    """Returns the wall-clock time at which the monotonic clock was zero. It changes only when the wall clock steps."""
    return datetime.now(UTC) - timedelta(seconds=time.monotonic())


class Worker:
    """Runs due jobs on threads, so that a slow Airflow or notification channel blocks no other job."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._stop_event = threading.Event()
        self._active_jobs: dict[threading.Thread, Job] = {}
        self._wake_event = threading.Event()
        self._clock_origin = _get_clock_origin()
        self._next_clock_check_at = 0.0
        self._future_server_time: datetime | None = None

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        # The clock may have stepped back while no server was running.
        clock_steps.recover_from_clock_step(self._db, datetime.now(UTC))
        with self._db.write() as conn:
            for job in get_job_registry().values():
                if job.runs_at_start:
                    job_queue.schedule_jobs(conn, job.kind, [""], datetime.now(UTC))
            clock_steps.postpone_pruning(conn, datetime.now(UTC))
        dispatcher = threading.Thread(target=self._dispatch_jobs, name="dispatcher", daemon=True)
        dispatcher.start()
        try:
            yield
        finally:
            self._stop_event.set()
            # A job that outlasts SHUTDOWN_TIMEOUT_S is retried when its lease expires.
            deadline = time.monotonic() + SHUTDOWN_TIMEOUT_S
            dispatcher.join(SHUTDOWN_TIMEOUT_S)
            for thread in list(self._active_jobs):
                thread.join(max(deadline - time.monotonic(), 0))

    def _dispatch_jobs(self) -> None:
        while not self._stop_event.is_set():
            self._wake_event.clear()
            try:
                self._start_due_jobs(self._check_clock())
            except Exception as error:
                # Catch everything: if the dispatcher exited, the server would appear healthy but send no alerts.
                log.error(
                    "Cannot lease due jobs: %s", get_driver_message(error), exc_info=not is_database_unavailable(error)
                )
                self._stop_event.wait(OUTAGE_RETRY_DELAY.total_seconds())
            self._wake_event.wait(POLL_INTERVAL_S)

    def _check_clock(self) -> datetime:
        """Recovers after a step of this process's clock, or after a replica whose clock was ahead has stopped.

        Returns the time that was checked.
        """
        now, clock_origin = datetime.now(UTC), _get_clock_origin()
        clock_step = clock_origin - self._clock_origin
        if clock_step < -CLOCK_TOLERANCE:
            clock_steps.recover_from_clock_step(self._db, now)
        elif clock_step > CLOCK_TOLERANCE:
            with self._db.write() as conn:
                clock_steps.postpone_pruning(conn, now, now - clock_step)
        elif time.monotonic() >= self._next_clock_check_at:
            with self._db.read() as conn:
                future_time = clock_steps.find_future_server_time(conn, now)
            # While that replica is running, it would immediately write future times again.
            if future_time and future_time == self._future_server_time:
                clock_steps.recover_from_clock_step(self._db, now)
            self._future_server_time, self._next_clock_check_at = future_time, time.monotonic() + CLOCK_CHECK_INTERVAL_S
        self._clock_origin = clock_origin
        return now

    def _start_due_jobs(self, now: datetime) -> None:
        with self._db.read() as conn:
            due_jobs = [get_job_registry()[kind] for kind in job_queue.list_due_kinds(conn, get_job_registry(), now)]
        for job in due_jobs:
            if sum(active_job is job for active_job in list(self._active_jobs.values())) >= job.max_threads:
                continue
            with self._db.write() as conn:
                lease = job_queue.lease_jobs(conn, job.kind, now, job.batch_size)
            if lease.keys:
                thread = threading.Thread(target=self._run_job, args=(job, lease), name=job.kind, daemon=True)
                self._active_jobs[thread] = job
                try:
                    thread.start()
                except RuntimeError:
                    del self._active_jobs[thread]
                    raise
                self._wake_event.set()

    def _run_job(self, job: Job, lease: Lease) -> None:
        started_at, clock_origin = time.monotonic(), _get_clock_origin()
        try:
            with job_queue.keep_lease_alive(self._db, lease):
                next_due_times, failed_keys = self._handle_keys(job, lease.keys)
            with self._db.write() as conn:
                now = datetime.now(UTC)
                if clock_origin - _get_clock_origin() > CLOCK_TOLERANCE:
                    # The clock stepped back while the handler was using the earlier reading.
                    next_due_times = dict.fromkeys(next_due_times, now)
                    job_queue.schedule_jobs(conn, JobKind.REPAIR_TIMESTAMPS, [""], now)
                job_queue.release_lease(conn, lease, next_due_times, failed_keys, now)
            if job.is_ingestion and len(lease.keys) < job.batch_size:
                # Under steady load, this delay increases the next batch's size and leaves CPU time for requests.
                self._wake_event.set()
                self._stop_event.wait(min(4 * (time.monotonic() - started_at), MAX_BATCH_DELAY_S))
        except SQLAlchemyError as error:
            log.error(
                "Cannot mark a job of kind %s as finished, so it will run again: %s",
                job.kind,
                get_driver_message(error),
            )
        finally:
            del self._active_jobs[threading.current_thread()]
            self._wake_event.set()

    def _handle_keys(self, job: Job, keys: list[str]) -> tuple[dict[str, datetime], list[str]]:
        def run_handler(batch: list[str]) -> Mapping[str, datetime]:
            return job.handler(self._db, batch, datetime.now(UTC)) or {}

        next_due_times: dict[str, datetime] = {}
        failed_keys: list[str] = []
        for batch, result in process_with_bisection(keys, run_handler, is_database_unavailable):
            if not isinstance(result, Exception):
                next_due_times |= result
            elif is_database_unavailable(result):
                log.error("A job of kind %s will be retried: %s", job.kind, get_driver_message(result))
                next_due_times |= dict.fromkeys(batch, datetime.now(UTC) + OUTAGE_RETRY_DELAY)
            else:
                log.error("A job of kind %s failed for key %r and will be retried", job.kind, *batch, exc_info=result)
                failed_keys += batch
        return next_due_times, failed_keys
