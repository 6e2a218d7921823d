"""Previews and clears the task instances of one run of a rerun."""

from dataclasses import dataclass
from typing import Any

from dagwatch.auth.scope import AccessScope
from dagwatch.connectors.airflow.client import Row
from dagwatch.db.engine import Database
from dagwatch.domain.errors import ConflictError
from dagwatch.domain.states import ENDED_RUN_STATES, FAILED_STATES
from dagwatch.operations.clear import fetch_affected_instances, send_clear
from dagwatch.operations.context import DagClient, OperationResult, RunRef, open_dag_client
from dagwatch.operations.pauses import set_paused
from dagwatch.operations.previews import TaskInstanceChange, build_preview, format_instance_count
from dagwatch.operations.rerun_selection import select_incomplete
from dagwatch.operations.task_graph import TaskGraph


class RerunClearRequest(RunRef):
    unpause: bool = False
    # If set, nothing is cleared unless these include every task instance that would be.
    previewed_changes: list[TaskInstanceChange] | None = None


class RerunClearResult(OperationResult):
    changes: list[TaskInstanceChange]


@dataclass(frozen=True)
class ClearPlan:
    has_run_ended: bool
    changes: list[TaskInstanceChange]
    # The options of each clearTaskInstances request.
    requests: list[dict[str, Any]]


def plan_clear(dag: DagClient, run_id: str) -> ClearPlan:
    run, graph = dag.fetch_run(run_id), dag.fetch_task_graph()
    if not graph.tasks:
        raise ConflictError(f"{dag.dag_id} was removed from Airflow or fails to import.")
    instances = graph.filter_defined(dag.fetch_task_instances(run_id))
    selected_rows = select_incomplete(graph, instances, run)
    selected_rows += _fetch_setups_and_teardowns(dag, run_id, graph, instances, selected_rows)
    # Airflow 2 clears single map indexes only by state, so failed instances have their own request.
    failed_rows = [row for row in selected_rows if row["state"] in FAILED_STATES]
    other_rows = [row for row in selected_rows if row["state"] not in FAILED_STATES]
    requests: list[dict[str, Any]] = []
    if other_rows:
        task_ids: list[Any] = sorted({row["task_id"] for row in other_rows})
        if dag.airflow.is_v3:
            task_ids = [
                row["task_id"] if row["map_index"] < 0 else [row["task_id"], row["map_index"]] for row in other_rows
            ]
        # The run resumes only with the last request.
        requests.append({"task_ids": task_ids, "only_failed": False, "reset_dag_runs": not failed_rows})
    if failed_rows:
        requests.append({"only_failed": True})
    rows = {
        (row["task_id"], row["map_index"]): row
        for options in requests
        for row in fetch_affected_instances(dag, run_id, options, instances)
    }
    return ClearPlan(
        run.state in ENDED_RUN_STATES, build_preview(((row, None) for row in rows.values()), []).changes, requests
    )


def clear_run(db: Database, scope: AccessScope, request: RerunClearRequest) -> RerunClearResult:
    with open_dag_client(db, scope, request) as dag:
        plan = plan_clear(dag, request.run_id)
        if request.previewed_changes is not None:
            previewed_keys = {(change.task_id, change.map_index) for change in request.previewed_changes}
            if any((change.task_id, change.map_index) not in previewed_keys for change in plan.changes):
                raise ConflictError("The run has changed since the preview, so nothing was cleared.")
        send_clear(dag, request.run_id, *plan.requests)
        if request.unpause and (plan.changes or not plan.has_run_ended):
            set_paused(dag, False)
    message = f"Cleared {format_instance_count(len(plan.changes))}." if plan.changes else "There was nothing to clear."
    return RerunClearResult(message=message, run_id=request.run_id, changes=plan.changes)


def _fetch_setups_and_teardowns(
    dag: DagClient, run_id: str, graph: TaskGraph, instances: list[Row], selected_rows: list[Row]
) -> list[Row]:
    """Return the setups and teardowns that `selected_rows` need, because a teardown undoes its setup."""
    selected_ids = {row["task_id"] for row in selected_rows}
    if not graph.teardown_ids or not (work_ids := selected_ids - graph.teardown_ids):
        return []
    # The API does not identify setups, but adds them to the tasks of a downstream clear.
    options = {"task_ids": sorted(work_ids), "include_downstream": True, "only_failed": False}
    excluded_ids = (work_ids | graph.find_descendants(work_ids)) - graph.teardown_ids
    return [
        row for row in fetch_affected_instances(dag, run_id, options, instances) if row["task_id"] not in excluded_ids
    ]
