"""Operations that clear or mark many runs."""

import time

from dagwatch.db.job_kinds import JobKind
from dagwatch.db.pagination import Page
from dagwatch.domain.formatting import format_count
from dagwatch.operations import bulk, bulk_job, bulk_preview
from dagwatch.operations.queued_work import run_due_job
from dagwatch.services.access import Audit, Context, service
from dagwatch.services.parameters import Cursor, Limit, RowId


@service("can_run_pipelines", per_team=True)
def preview_bulk_operation(context: Context, request: bulk_preview.BulkRequest) -> bulk_preview.BulkPreview:
    """List the runs and task instances that will change. The limits are 1,000 runs and 50,000 task instances."""
    with context.db.read() as conn:
        return bulk_preview.preview_operation(conn, context.scope, request)


@service("can_run_pipelines", Audit("start bulk operation", list(bulk_preview.BulkRequest.model_fields)), per_team=True)
def start_bulk_operation(context: Context, request: bulk.StartBulkRequest) -> bulk.BulkOperation:
    """Enqueue the previewed runs. Poll the returned operation for their results."""
    preview = preview_bulk_operation(context, request)
    with context.write() as conn:
        operation_id = bulk.start_operation(conn, context.scope, request, preview, context.caller, context.now)
        context.audit_entry.result = f"Operation {operation_id} has {format_count(len(preview.runs), 'run')}."
        return bulk.get_operation(conn, context.scope, operation_id)


@service("can_view_pipelines", per_team=True)
def list_bulk_operations(context: Context, cursor: Cursor = None, limit: Limit = 20) -> Page[bulk.BulkOperationSummary]:
    with context.db.read() as conn:
        return bulk.list_operations(conn, context.scope, cursor, limit)


@service("can_view_pipelines", per_team=True)
def get_bulk_operation(context: Context, operation_id: RowId) -> bulk.BulkOperation:
    with context.db.read() as conn:
        return bulk.get_operation(conn, context.scope, operation_id)


@service("can_run_pipelines", Audit("cancel bulk operation", ["operation_id"]), per_team=True)
def cancel_bulk_operation(context: Context, operation_id: RowId) -> bulk.BulkOperation:
    """Cancel the runs that are still waiting."""
    with context.write() as conn:
        cancelled_count = bulk.cancel_operation(conn, context.scope, operation_id, context.caller.name, context.now)
        context.audit_entry.result = f"Cancelled {format_count(cancelled_count, 'run')}."
        return bulk.get_operation(conn, context.scope, operation_id)


@service("can_run_pipelines", per_team=True)
def wait_for_bulk_progress(context: Context, operation_id: RowId) -> bulk.BulkOperation:
    """Run the operation's next step, unless a worker does."""
    get_bulk_operation(context, operation_id)
    if not run_due_job(context.db, JobKind.ADVANCE_BULK_OPERATION, operation_id, bulk_job.advance_operation):
        time.sleep(0.5)
    return get_bulk_operation(context, operation_id)
