"""The queue job that evaluates deadlines, both periodically and when their DAGs change."""

from datetime import datetime

from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import Job
lazy from dagwatch.deadlines.evaluation import update_deadlines


def _run_update_job(db: Database, keys: list[str], now: datetime) -> dict[str, datetime]:
    return {
        str(deadline_id): next_evaluation_at
        for deadline_id, next_evaluation_at in update_deadlines(db, list(map(int, keys)), now).items()
    }


JOBS = [Job(JobKind.EVALUATE_DEADLINE, _run_update_job, batch_size=500, is_ingestion=True)]
