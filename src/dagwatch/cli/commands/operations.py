import json
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter
lazy from pydantic import BaseModel

from dagwatch.cli.app import app
from dagwatch.cli.options import validate_options
from dagwatch.cli.output import AsJson, print_rows
from dagwatch.domain.errors import DagwatchError
lazy from dagwatch.catalog.dags import DagFilter
lazy from dagwatch.cli.context import open_context
lazy from dagwatch.db.schema import clamp_time
lazy from dagwatch.operations.clear import ClearRequest
lazy from dagwatch.operations.context import OperationResult, RunRef
lazy from dagwatch.operations.dags import DeleteDagRequest, TriggerRequest
lazy from dagwatch.operations.mark import MarkRequest
lazy from dagwatch.operations.pauses import PauseRequest
lazy from dagwatch.operations.previews import ChangePreview, TaskSelection
lazy from dagwatch.services import catalog, operations
lazy from dagwatch.services.access import Context

dag_app = app.command(App(name="dag", help="Trigger, pause or delete a DAG."))
run_app = app.command(App(name="run", help="Clear, mark or stop a run or its tasks."))

TaskIdOption = Annotated[str | None, Parameter(name="--task")]
YesFlag = Annotated[bool, Parameter(name="--yes", negative=(), help="Skip the confirmation prompt after the preview.")]


@dag_app.command(name="trigger")
def trigger_dag(
    source: str, dag_id: str, *, conf: str = "{}", run_id: str | None = None, unpause: bool = False
) -> None:
    """Trigger a DAG run.

    Parameters
    ----------
    source
        The source's name.
    dag_id
        The DAG's id.
    conf
        The run's conf, as a JSON object.
    run_id
        The new run's id. Set it in scripts: repeating the command with the same id triggers nothing.
    unpause
        Unpause the DAG if it is paused.
    """
    try:
        parsed_conf = json.loads(conf)
    except ValueError as error:
        raise DagwatchError(f"--conf is not JSON: {error}") from None
    run_id = run_id or f"manual__{datetime.now(UTC).isoformat()}"
    _run_operation(
        operations.trigger_dag,
        TriggerRequest,
        source=source,
        dag_id=dag_id,
        conf=parsed_conf,
        run_id=run_id,
        unpause=unpause,
    )


@dag_app.command(name="pause")
def pause_dag(source: str, dag_id: str, *, reason: str | None = None, until: datetime | None = None) -> None:
    """Pause a DAG. No new runs or tasks start, and running tasks continue.

    Parameters
    ----------
    source
        The source's name.
    dag_id
        The DAG's id.
    reason
        Why the DAG is paused. It is shown wherever the DAG is shown as paused.
    until
        When the server unpauses the DAG: a date or time, local if it has no offset.
    """
    until = until and clamp_time(until).astimezone()
    _run_operation(operations.pause_dag, PauseRequest, source=source, dag_id=dag_id, reason=reason, until=until)


@dag_app.command(name="paused")
def list_paused_dags(source: str | None = None, *, as_json: AsJson = False) -> None:
    """List the paused DAGs, with who paused them, why and until when.

    Parameters
    ----------
    source
        The source's name.
    """
    columns = ["source", "dag_id", "actor", "reason", "until", "failed_run_id", "error"]
    rows = [
        dict.fromkeys(columns)
        | dag.model_dump(include={"source", "dag_id"})
        | (dag.pause.model_dump(mode="json") if dag.pause else {})
        for dag in catalog.list_dags(open_context(), DagFilter(source=source, state="paused"), limit=10_000).items
    ]
    print_rows(rows, columns, as_json=as_json)


@dag_app.command(name="unpause")
def unpause_dag(source: str, dag_id: str) -> None:
    """Unpause a DAG, so that Airflow schedules it again.

    Parameters
    ----------
    source
        The source's name.
    dag_id
        The DAG's id.
    """
    _run_operation(operations.pause_dag, PauseRequest, source=source, dag_id=dag_id, is_paused=False)


@dag_app.command(name="delete")
def delete_dag(source: str, dag_id: str, *, confirm: str | None = None) -> None:
    """Permanently delete a DAG and its history from Airflow. The DAG reappears if its file still exists.

    Parameters
    ----------
    source
        The source's name.
    dag_id
        The DAG's id.
    confirm
        The DAG id again, to skip the confirmation prompt.
    """
    warning = "Airflow permanently deletes the DAG's history. The DAG reappears if its file still exists."
    confirm = confirm or _read_confirmation(f"{warning} Type {dag_id} to delete it: ", "--confirm")
    _run_operation(operations.delete_dag, DeleteDagRequest, source=source, dag_id=dag_id, confirm=confirm)


@run_app.command(name="clear")
def clear_tasks(
    source: str,
    dag_id: str,
    run_id: str,
    *,
    task_id: TaskIdOption = None,
    map_index: int | None = None,
    downstream: bool = False,
    failed_only: bool = False,
    skip_prompt: YesFlag = False,
) -> None:
    """Clear a run's tasks, or one task, so that they run again.

    Parameters
    ----------
    source
        The source's name.
    dag_id
        The DAG's id.
    run_id
        The run's id.
    task_id
        Clear only this task.
    map_index
        With --task: select one instance of a mapped task.
    downstream
        With --task: also clear the tasks downstream of it.
    failed_only
        Clear only failed tasks.
    """
    selection = {"source": source, "dag_id": dag_id, "run_id": run_id, "task_id": task_id, "map_index": map_index}
    request = validate_options(ClearRequest, selection | {"downstream": downstream, "failed_only": failed_only})
    _preview_and_run(operations.preview_clear, operations.clear_tasks, request, skip_prompt)


@run_app.command(name="mark")
def mark_state(
    source: str,
    dag_id: str,
    run_id: str,
    state: Literal["success", "failed"],
    *,
    task_id: TaskIdOption = None,
    map_index: int | None = None,
    skip_prompt: YesFlag = False,
) -> None:
    """Set the state of a run or of one task.

    Parameters
    ----------
    source
        The source's name.
    dag_id
        The DAG's id.
    run_id
        The run's id.
    state
        The new state.
    task_id
        Mark this task instead of the run.
    map_index
        With --task: select one instance of a mapped task.
    """
    selection = {"source": source, "dag_id": dag_id, "run_id": run_id, "task_id": task_id, "map_index": map_index}
    request = validate_options(MarkRequest, selection | {"state": state})
    _preview_and_run(operations.preview_mark, operations.mark_state, request, skip_prompt)


@run_app.command(name="stop")
def stop_run(source: str, dag_id: str, run_id: str) -> None:
    """Pause the DAG, mark the run and its running tasks failed, run its teardown, and wait for them to end.

    Exits with 1 if the tasks keep running or the teardown does not succeed.

    Parameters
    ----------
    source
        The source's name.
    dag_id
        The DAG's id.
    run_id
        The run's id.
    """
    context = _run_operation(operations.stop_run, RunRef, source=source, dag_id=dag_id, run_id=run_id)
    if stop_status := operations.wait_for_stop(context, source, dag_id, run_id):
        if stop_status.status != "ended":
            raise DagwatchError(stop_status.message)
        print(stop_status.message)


def _run_operation[Request: BaseModel](
    operation: Callable[[Context, Request], OperationResult], model: type[Request], **fields: Any
) -> Context:
    context = open_context()
    print(operation(context, validate_options(model, fields)).message, flush=True)
    return context


def _preview_and_run[Request: TaskSelection](
    get_preview: Callable[[Context, Request], ChangePreview],
    operation: Callable[[Context, Request], OperationResult],
    request: Request,
    skip_prompt: bool,
) -> None:
    """Print the preview, ask for confirmation unless `skip_prompt`, and apply exactly the previewed changes."""
    preview = get_preview(open_context(), request)
    rows = [change.model_dump() | {"becomes": change.new_state or "cleared"} for change in preview.changes]
    print_rows(rows, ["task_id", "map_index", "state", "becomes"], as_json=False)
    for note in preview.notes:
        print(note)
    confirm_preview(skip_prompt)
    print(operation(open_context(), request.model_copy(update={"preview": preview.id})).message)


def confirm_preview(skip_prompt: bool) -> None:
    if not skip_prompt and _read_confirmation("Continue? [y/N] ", "--yes").lower() not in ("y", "yes"):
        raise DagwatchError("Nothing was changed.")


def _read_confirmation(prompt: str, option: str) -> str:
    if not sys.stdin.isatty():
        raise DagwatchError(f"Nothing was changed. Standard input is not a terminal, so confirm with {option}.")
    return input(prompt).strip()
