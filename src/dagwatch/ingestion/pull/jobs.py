"""The job that polls each source."""

from datetime import UTC, datetime, timedelta

from dagwatch.catalog.sources import find_source_by_id
from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import Job
from dagwatch.ingestion.pull.sync import sync_source


def _poll_source(db: Database, keys: list[str], now: datetime) -> dict[str, datetime]:
    [key] = keys
    with db.read() as conn:
        source = find_source_by_id(conn, int(key))
    if source is None or source.url is None:
        return {}
    sync_source(db, source)
    # Leave a gap of a quarter of the interval even if the sync took longer than the interval.
    interval = timedelta(seconds=source.options.poll_s)
    return {key: max(now + interval, datetime.now(UTC) + interval / 4)}


# Each unresponsive Airflow blocks one thread, so the pool must be large enough to serve the other sources too.
JOBS = [Job(JobKind.PULL_SOURCE, _poll_source, batch_size=1, max_threads=64)]
