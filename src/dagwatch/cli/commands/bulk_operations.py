from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Annotated, Literal

from cyclopts import App, Parameter

from dagwatch.cli.app import app
from dagwatch.cli.commands.operations import YesFlag, confirm_preview
from dagwatch.cli.options import Flag, validate_options
from dagwatch.cli.output import AsJson, print_rows
from dagwatch.domain.errors import DagwatchError
lazy from dagwatch.cli.context import open_context
lazy from dagwatch.db.schema import clamp_time
lazy from dagwatch.domain.formatting import format_count
lazy from dagwatch.operations.bulk import BulkOperation, StartBulkRequest, format_counts
lazy from dagwatch.operations.bulk_preview import BulkRequest
lazy from dagwatch.services import bulk_operations

bulk_app = app.command(App(name="bulk", help="Clear or mark many runs at once."))


@Parameter(name="*", negative=())
@dataclass(frozen=True, kw_only=True)
class FilterOptions:
    source: Annotated[str | None, Parameter(help="The source's name.")] = None
    dags: Annotated[tuple[str, ...], Parameter(name="--dag", help="A DAG id or glob. Repeatable.")] = ()
    tags: Annotated[tuple[str, ...], Parameter(name="--tag", help="A tag of the DAG. Repeatable.")] = ()
    states: Annotated[
        tuple[Literal["failed", "success", "running", "queued"], ...],
        Parameter(name="--state", help="The run's current state. Repeatable."),
    ] = ()
    run_types: Annotated[
        tuple[Literal["scheduled", "manual", "backfill", "asset_triggered"], ...],
        Parameter(name="--run-type", help="The run's type. Repeatable."),
    ] = ()
    since: Annotated[datetime | None, Parameter(help="The earliest date or time, local if it has no offset.")] = None
    until: Annotated[datetime | None, Parameter(help="The date or time before which to stop.")] = None
    date_field: Annotated[
        Literal["logical_date", "started_at"], Parameter(help="What --since and --until are compared with.")
    ] = "logical_date"


NO_FILTER = FilterOptions()


@bulk_app.command(name="clear")
def clear_runs(*, options: FilterOptions = NO_FILTER, failed_only: Flag = False, skip_prompt: YesFlag = False) -> None:
    """Clear up to 1,000 runs, so that they run again. Exits with 1 unless all of them were cleared.

    Parameters
    ----------
    failed_only
        Clear only failed tasks.
    """
    _preview_and_run(options, skip_prompt, action="clear", failed_only=failed_only)


@bulk_app.command(name="mark")
def mark_runs(
    new_state: Literal["success", "failed"], /, *, options: FilterOptions = NO_FILTER, skip_prompt: YesFlag = False
) -> None:
    """Set the state of up to 1,000 runs. Exits with 1 unless all of them were marked.

    Parameters
    ----------
    new_state
        The new state.
    """
    _preview_and_run(options, skip_prompt, action=f"mark_{new_state}")


@bulk_app.command(name="list")
def list_operations(*, as_json: AsJson = False) -> None:
    """List the latest bulk operations."""
    operations = bulk_operations.list_bulk_operations(open_context()).items
    rows = [item.model_dump(mode="json") | {"result": format_counts(item.counts)} for item in operations]
    print_rows(rows, ["id", "action", "actor", "created_at", "result"], as_json=as_json)


@bulk_app.command(name="show")
def show_operation(operation_id: int, /, *, as_json: AsJson = False) -> None:
    """Print the result of each run of a bulk operation.

    Parameters
    ----------
    operation_id
        The operation's id.
    """
    _print_results(bulk_operations.get_bulk_operation(open_context(), operation_id), as_json=as_json)


@bulk_app.command(name="cancel")
def cancel_operation(operation_id: int, /) -> None:
    """Cancel the runs of a bulk operation that are still waiting.

    Parameters
    ----------
    operation_id
        The operation's id.
    """
    print(format_counts(bulk_operations.cancel_bulk_operation(open_context(), operation_id).counts))


def _preview_and_run(options: FilterOptions, skip_prompt: bool, **fields: object) -> None:
    fields |= {
        name: clamp_time(value).astimezone() if isinstance(value, datetime) else value
        for name, value in asdict(options).items()
    }
    preview = bulk_operations.preview_bulk_operation(open_context(), validate_options(BulkRequest, fields))
    rows = [run.model_dump(mode="json") | {"task_instances": len(run.changes)} for run in preview.runs]
    if rows:
        print_rows(rows, ["source", "dag_id", "run_id", "state", "task_instances"], as_json=False)
    print(*preview.notes, f"{format_count(len(rows), 'run')} will change.", sep="\n")
    if not rows:
        return
    confirm_preview(skip_prompt)
    context = open_context()
    request = validate_options(StartBulkRequest, fields | {"preview": preview.id})
    operation = bulk_operations.start_bulk_operation(context, request)
    print(f"Started operation {operation.id}. To cancel it: dagwatch bulk cancel {operation.id}", flush=True)
    while not operation.is_finished:
        operation = bulk_operations.wait_for_bulk_progress(context, operation.id)
    _print_results(operation, as_json=False)
    if operation.counts.keys() != {"done"}:
        raise DagwatchError(format_counts(operation.counts))
    print(format_counts(operation.counts))


def _print_results(operation: BulkOperation, *, as_json: bool) -> None:
    rows = [run.model_dump(mode="json") for run in operation.runs]
    print_rows(rows, ["source", "dag_id", "run_id", "status", "message"], as_json=as_json)
