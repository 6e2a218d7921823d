"""Stores bulk operations and reports their progress. `bulk_job` applies them."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from dagwatch.auth.principals import Principal
from dagwatch.auth.scope import AccessScope
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.pagination import Page, paginate_query
from dagwatch.db.tables.bulk_operations import bulk_operation_runs as operation_runs
from dagwatch.db.tables.bulk_operations import bulk_operations as operations
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.sources import sources
from dagwatch.domain.errors import ConflictError, DagwatchError, NotFoundError
from dagwatch.operations.bulk_preview import BulkAction, BulkPreview, BulkRequest
from dagwatch.operations.context import RunRef
from dagwatch.operations.queued_work import serialize_scope

# skipped: the run has changed since the preview, and was left unchanged.
RunStatus = Literal["waiting", "started", "done", "skipped", "failed", "cancelled"]
UNFINISHED_STATUSES = ("waiting", "started")

RUNS_QUERY = (
    sa.select(*operation_runs.c["position", "dag_pk", "run_id", "status", "message"], dags.c.dag_id)
    .add_columns(sources.c.name.label("source"))
    .join_from(operation_runs, dags)
    .join(sources)
    .order_by(operation_runs.c.position)
)


class StartBulkRequest(BulkRequest):
    preview: str = Field(description="A preview's id. If it is outdated, nothing is changed")


class RunResult(RunRef):
    status: RunStatus
    message: str | None


class BulkOperationSummary(BaseModel):
    id: int
    action: BulkAction
    failed_only: bool
    actor: str
    created_at: datetime
    is_finished: bool
    counts: dict[str, int] = Field(description="The number of runs with each status")


class BulkOperation(BulkOperationSummary):
    runs: list[RunResult]


def start_operation(
    conn: sa.Connection,
    scope: AccessScope,
    request: StartBulkRequest,
    preview: BulkPreview,
    caller: Principal,
    now: datetime,
) -> int:
    """Return the new operation's id."""
    # Serializes two submissions of one preview.
    acquire_lock(conn, Lock.SETTINGS)
    same_preview = sa.select(operations.c.id).filter_by(preview_id=request.preview, ended_at=None)
    if operation_id := conn.scalar(same_preview.where(_is_visible(scope))):
        raise ConflictError(f"Operation {operation_id} is already applying this preview.")
    if request.preview != preview.id:
        raise ConflictError("The runs have changed since the preview, so nothing was done. Review the new preview.")
    if not preview.runs:
        raise DagwatchError("No run would change, so nothing was done.")
    values = {"action": request.action, "failed_only": request.failed_only, "preview_id": preview.id}
    statement = operations.insert().values(
        **values, actor=caller.name, user_id=caller.user_id, team_ids=serialize_scope(scope)
    )
    new_id: int = conn.execute(
        statement.values(created_at=now, progressed_at=now).returning(operations.c.id)
    ).scalar_one()
    rows = [
        {"operation_id": new_id, "position": position, "dag_pk": run.dag_pk, "status": "waiting"}
        | run.model_dump(include={"run_id", "state", "changes"})
        for position, run in enumerate(preview.runs)
    ]
    conn.execute(operation_runs.insert(), rows)
    schedule_jobs(conn, JobKind.ADVANCE_BULK_OPERATION, [new_id], now)
    return new_id


def get_operation(conn: sa.Connection, scope: AccessScope, operation_id: int) -> BulkOperation:
    """The result has only the runs in `scope`."""
    rows = (
        conn.execute(sa.select(operations).where(operations.c.id == operation_id, _is_visible(scope))).mappings().all()
    )
    if not rows:
        raise NotFoundError(f"There is no bulk operation {operation_id}.")
    query = RUNS_QUERY.where(operation_runs.c.operation_id == operation_id, scope.includes_dag(dags.c.id))
    results = [
        RunResult(**{name: row[name] for name in RunResult.model_fields}) for row in conn.execute(query).mappings()
    ]
    return BulkOperation(**dict(_summarize_operations(conn, scope, rows)[0]), runs=results)


def list_operations(
    conn: sa.Connection, scope: AccessScope, cursor: str | None, limit: int
) -> Page[BulkOperationSummary]:
    query = sa.select(operations).where(_is_visible(scope))
    page = paginate_query(conn, query, [operations.c.id], cursor, limit, lambda row: row, descending=True)
    return Page(items=_summarize_operations(conn, scope, page.items), next=page.next)


def cancel_operation(conn: sa.Connection, scope: AccessScope, operation_id: int, actor: str, now: datetime) -> int:
    """Cancel the waiting runs in `scope`. Return their count."""
    get_operation(conn, scope, operation_id)
    statement = operation_runs.update().filter_by(operation_id=operation_id, status="waiting")
    statement = statement.where(scope.includes_dag(operation_runs.c.dag_pk))
    cancelled_count = conn.execute(statement.values(status="cancelled", message=f"Cancelled by {actor}.")).rowcount
    schedule_jobs(conn, JobKind.ADVANCE_BULK_OPERATION, [operation_id], now)
    return cancelled_count


def format_counts(counts: dict[str, int]) -> str:
    return "Runs: " + ", ".join(f"{count} {status}" for status, count in sorted(counts.items())) + "."


def _is_visible(scope: AccessScope) -> sa.ColumnElement[bool]:
    return sa.exists().where(
        operation_runs.c.operation_id == operations.c.id, scope.includes_dag(operation_runs.c.dag_pk)
    )


def _summarize_operations(
    conn: sa.Connection, scope: AccessScope, rows: Sequence[sa.RowMapping]
) -> list[BulkOperationSummary]:
    keys = operation_runs.c["operation_id", "status"]
    query = sa.select(*keys, sa.func.count().label("run_count")).where(
        operation_runs.c.operation_id.in_([row.id for row in rows])
    )
    counts = defaultdict[int, dict[str, int]](dict)
    for row in conn.execute(query.where(scope.includes_dag(operation_runs.c.dag_pk)).group_by(*keys)):
        counts[row.operation_id][row.status] = row.run_count
    return [
        BulkOperationSummary(
            **row, counts=counts[row.id], is_finished=counts[row.id].keys().isdisjoint(UNFINISHED_STATUSES)
        )
        for row in rows
    ]
