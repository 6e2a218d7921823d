"""Applies a bulk operation one run at a time. Each run's result is committed, so a restart resumes after it."""

import logging
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from dagwatch.auth import audit
from dagwatch.auth.principals import get_user_principal
from dagwatch.catalog.sources import Source, get_source
from dagwatch.connectors.airflow.client import AirflowClient, AirflowUnavailableError
from dagwatch.db.bulk import Row
from dagwatch.db.engine import Database
from dagwatch.db.tables.bulk_operations import bulk_operation_runs as operation_runs
from dagwatch.db.tables.bulk_operations import bulk_operations as operations
from dagwatch.domain.errors import ConflictError, DagwatchError, ForbiddenError, NotFoundError
from dagwatch.domain.masking import mask_text
from dagwatch.ingestion.pull.client_factory import open_airflow
from dagwatch.operations import clear, mark
from dagwatch.operations.bulk import RUNS_QUERY, UNFINISHED_STATUSES, RunStatus
from dagwatch.operations.context import DagClient
from dagwatch.operations.previews import ChangePreview
from dagwatch.operations.queued_work import check_stored_scope, serialize_scope

log = logging.getLogger(__name__)

# A step ends after this long, so that a shutdown or another operation does not wait for all runs.
STEP_DURATION_S = 10
RETRY_INTERVAL = timedelta(seconds=10)
# The runs of an unreachable Airflow fail once the operation has made no progress for this long.
UNREACHABLE_TIMEOUT = timedelta(minutes=2)

_CHANGED_MESSAGE = "The run has changed since the preview, so nothing was done."
_INTERRUPTED_MESSAGE = "Dagwatch was interrupted while it changed this run. Check whether the change was applied."


def advance_operation(db: Database, operation_id: int, now: datetime) -> datetime | None:
    """Return the time of the next step, or None if the operation has finished."""
    query = RUNS_QUERY.add_columns(operation_runs.c.audit_id).where(
        operation_runs.c.operation_id == operation_id, operation_runs.c.status.in_(UNFINISHED_STATUSES)
    )
    with db.read() as conn:
        operation = conn.execute(sa.select(operations).filter_by(id=operation_id)).first()
        pending_runs = conn.execute(query).all()
    if operation is None:
        return None
    deadline, is_waiting = time.monotonic() + STEP_DURATION_S, False
    with ExitStack() as stack:
        connections: dict[str, tuple[Source, AirflowClient] | DagwatchError] = {}
        for run in pending_runs:
            if run.status == "started":
                _finish_run(db, operation, run, run.audit_id, "failed", _INTERRUPTED_MESSAGE)
                continue
            if run.source not in connections:
                connections[run.source] = _connect_source(db, run.source, stack)
            connection = connections[run.source]
            if getattr(connection, "is_retryable", False) and now - operation.progressed_at < UNREACHABLE_TIMEOUT:
                is_waiting = True
                with db.write() as conn:
                    conn.execute(_build_update(operation, run, "waiting").values(message=str(connection)))
            elif audit_id := _start_run(db, operation, run, now if isinstance(connection, tuple) else None):
                if not _process_run(db, operation, run, audit_id, connection):
                    return now
                if isinstance(connection, tuple) and time.monotonic() > deadline:
                    return now
    if is_waiting:
        return now + RETRY_INTERVAL
    with db.write() as conn:
        conn.execute(operations.update().filter_by(id=operation_id, ended_at=None).values(ended_at=now))
    return None


def _connect_source(db: Database, name: str, stack: ExitStack) -> tuple[Source, AirflowClient] | DagwatchError:
    try:
        with db.read() as conn:
            source = get_source(conn, name)
        return source, stack.enter_context(open_airflow(db, source, retries=1))
    except DagwatchError as error:
        return error


def _build_update(operation: Row, run: Row, status: RunStatus) -> sa.Update:
    return operation_runs.update().filter_by(operation_id=operation.id, position=run.position, status=status)


def _start_run(db: Database, operation: Row, run: Row, progressed_at: datetime | None) -> int | None:
    """Commit the run's audit entry before any request, and return its id. Return None if the run was cancelled."""
    action, _, state = operation.action.partition("_")
    target = {"source": run.source, "dag_id": run.dag_id, "run_id": run.run_id, "operation_id": operation.id}
    target |= {"state": state} if state else {"failed_only": True} if operation.failed_only else {}
    with db.write() as conn:
        if not conn.execute(_build_update(operation, run, "waiting").values(status="started", message=None)).rowcount:
            return None
        audit_id = audit.record_entry(conn, operation.actor, action, target, "started", datetime.now(UTC))
        conn.execute(_build_update(operation, run, "started").values(audit_id=audit_id))
        if progressed_at:
            conn.execute(operations.update().filter_by(id=operation.id).values(progressed_at=progressed_at))
    return audit_id


def _finish_run(db: Database, operation: Row, run: Row, audit_id: int, status: RunStatus, message: str) -> None:
    with db.write() as conn:
        conn.execute(_build_update(operation, run, "started").values(status=status, message=mask_text(message)))
        audit.set_result(conn, audit_id, {"done": "", "skipped": "refused: "}.get(status, "failed: ") + message)


def _process_run(
    db: Database, operation: Row, run: Row, audit_id: int, connection: tuple[Source, AirflowClient] | DagwatchError
) -> bool:
    """Change one run and store its result. Return False if Airflow became unreachable meanwhile."""
    status: RunStatus = "failed"
    is_reachable = True
    if isinstance(connection, DagwatchError):
        message = str(connection)
    else:
        try:
            _check_permission(db, operation, run)
            status, message = "done", _change_run(DagClient(db, *connection, run.dag_id), operation, run, audit_id)
        except DagwatchError as error:
            status = "skipped" if isinstance(error, ConflictError | NotFoundError) else "failed"
            message, is_reachable = str(error), not isinstance(error, AirflowUnavailableError)
        except Exception:
            log.exception("Bulk operation %s failed for run_id=%r of dag_id=%r.", operation.id, run.run_id, run.dag_id)
            message = "An unexpected error occurred. See the server's log."
    _finish_run(db, operation, run, audit_id, status, message)
    return is_reachable


def _check_permission(db: Database, operation: Row, run: Row) -> None:
    check_stored_scope(db, operation.team_ids, run.dag_pk)
    if operation.user_id:
        with db.read() as conn:
            principal = get_user_principal(conn, operation.user_id, datetime.now(UTC))
        try:
            team_ids = serialize_scope(principal.get_scope("can_run_pipelines")) if principal else []
            check_stored_scope(db, team_ids, run.dag_pk)
        except ForbiddenError:
            raise ForbiddenError(f"{operation.actor} no longer has can_run_pipelines for this DAG.") from None


def _change_run(dag: DagClient, operation: Row, run: Row, audit_id: int) -> str:
    query = sa.select(*operation_runs.c["state", "changes"])
    with dag.db.read() as conn:
        previewed = conn.execute(query.filter_by(operation_id=operation.id, position=run.position)).one()
    previewed_changes = {(change["task_id"], change["map_index"], change["new_state"]) for change in previewed.changes}

    def check_preview(preview: ChangePreview) -> None:
        changes = {(change.task_id, change.map_index, change.new_state) for change in preview.changes}
        current_run = dag.fetch_run(run.run_id)
        if current_run.state != previewed.state or not changes <= previewed_changes:
            dag.sync_run(run.run_id)
            raise ConflictError(_CHANGED_MESSAGE)

    ref = {"source": run.source, "dag_id": run.dag_id, "run_id": run.run_id}
    if operation.action == "clear":
        return clear.apply_clear(
            dag, clear.ClearRequest(**ref, failed_only=operation.failed_only), check_preview
        ).message
    request = mark.MarkRequest(**ref, state=operation.action.removeprefix("mark_"))
    return mark.apply_mark(dag, request, audit_id, check_preview).message
