"""The job that deletes expired query history."""

from datetime import datetime, timedelta

from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import Job
from dagwatch.db.tables.query_history import seen_queries, task_queries, unmatched_tags

RETENTION_DAYS = {task_queries: 90, seen_queries: 30, unmatched_tags: 7}


def delete_expired_rows(db: Database, keys: list[str], now: datetime) -> dict[str, datetime]:
    with db.write() as conn:
        for table, days in RETENTION_DAYS.items():
            conn.execute(table.delete().where(table.c.stored_at < now - timedelta(days=days)))
    return {"": now + timedelta(days=1)}


JOBS = [Job(JobKind.PRUNE_QUERIES, delete_expired_rows, runs_at_start=True)]
