"""The daily retention job, which enqueues one pruning job per DAG."""

from datetime import datetime, timedelta

import sqlalchemy as sa

from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import Job, schedule_jobs
from dagwatch.db.locks import Lock
from dagwatch.db.tables.bulk_operations import bulk_operations
from dagwatch.db.tables.catalog import dags
from dagwatch.retention.batch_delete import delete_in_batches
from dagwatch.retention.records import prune_incidents, prune_sources
from dagwatch.retention.runs import prune_runs


def _run_retention(db: Database, _keys: list[str], now: datetime) -> dict[str, datetime]:
    if days := db.settings.retention_days:
        prune_incidents(db, now - timedelta(days=days))
        prune_sources(db, now - timedelta(days=days))
        delete_in_batches(
            db, bulk_operations, bulk_operations.c.ended_at < now - timedelta(days=days), lock=Lock.SETTINGS
        )
        with db.write() as conn:
            schedule_jobs(conn, JobKind.PRUNE_DAG, conn.scalars(sa.select(dags.c.id)), now)
    return {"": now + timedelta(days=1)}


def _prune_dags(db: Database, keys: list[str], now: datetime) -> None:
    if days := db.settings.retention_days:
        for key in keys:
            prune_runs(db, int(key), now - timedelta(days=days), now)


JOBS = [
    Job(JobKind.PRUNE_RECORDS, _run_retention, runs_at_start=True),
    Job(JobKind.PRUNE_DAG, _prune_dags, batch_size=10),
]
