"""Shared by the operations that continue after their request has ended."""

from collections.abc import Callable
from datetime import UTC, datetime

import sqlalchemy as sa

from dagwatch.auth.scope import AccessScope
from dagwatch.db import job_queue
from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.tables.catalog import dags
from dagwatch.domain.errors import ForbiddenError

# Takes a row id and the current time. Returns the time of the next call, or None if the work is finished.
type JobStep = Callable[[Database, int, datetime], datetime | None]


def serialize_scope(scope: AccessScope) -> list[int] | None:
    return None if scope.team_ids is None else sorted(scope.team_ids)


def check_stored_scope(db: Database, team_ids: list[int] | None, dag_pk: int) -> None:
    """Raise ForbiddenError if the DAG has left the scope that `serialize_scope` returned as `team_ids`."""
    if team_ids is None:
        return
    is_included = AccessScope(frozenset(team_ids)).includes_dag(dags.c.id)
    with db.read() as conn:
        if not conn.scalar(sa.select(sa.exists().where(dags.c.id == dag_pk, is_included))):
            raise ForbiddenError("The DAG no longer belongs to the team that requested this.")


def run_due_job(db: Database, kind: JobKind, row_id: int, run_step: JobStep) -> bool:
    """Run a job in this process if it is due, and return whether it was. The lease excludes a server's worker."""
    key, now = str(row_id), datetime.now(UTC)
    with db.write() as conn:
        lease = job_queue.lease_jobs(conn, kind, now, 1, only_key=key)
    if not lease.keys:
        return False
    due_at: datetime | None = now
    try:
        with job_queue.keep_lease_alive(db, lease):
            due_at = run_step(db, row_id, now)
    finally:
        with db.write() as conn:
            job_queue.release_lease(conn, lease, {key: due_at} if due_at else {}, (), now)
    return True
