"""Background jobs that poll long-running operations."""

from datetime import UTC, datetime

from dagwatch.auth.principals import Principal
from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import Job
from dagwatch.operations import bulk_job, pauses, reruns, stop_verification
from dagwatch.operations.queued_work import JobStep
from dagwatch.operations.rerun_clear import RerunClearRequest, RerunClearResult
from dagwatch.services.access import Context
from dagwatch.services.operations import clear_run_for_rerun


def _create_polling_job(kind: JobKind, poll: JobStep) -> Job:
    def handle_keys(db: Database, keys: list[str], now: datetime) -> dict[str, datetime]:
        return {key: due_at for key in keys if (due_at := poll(db, int(key), now))}

    return Job(kind, handle_keys, batch_size=1, max_threads=4)


def _advance_rerun(db: Database, incident_id: int, now: datetime) -> datetime | None:
    def clear_as_actor(actor: str, request: RerunClearRequest) -> RerunClearResult:
        # `actor` was authorized when the rerun started.
        caller = Principal(actor, (clear_run_for_rerun.permission,))
        return clear_run_for_rerun(Context(db, caller, datetime.now(UTC)), request)

    return reruns.advance_reruns(db, incident_id, now, clear_as_actor)


JOBS = [
    _create_polling_job(JobKind.VERIFY_STOP, stop_verification.verify_stop),
    _create_polling_job(JobKind.ADVANCE_RERUN, _advance_rerun),
    _create_polling_job(JobKind.ADVANCE_BULK_OPERATION, bulk_job.advance_operation),
    _create_polling_job(JobKind.END_PAUSE, pauses.end_pause),
]
