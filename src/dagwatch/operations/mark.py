"""Marks a task or a run as success or failed."""

from collections.abc import Iterator
from typing import Literal

from dagwatch.auth.scope import AccessScope
from dagwatch.connectors.airflow.client import Row
from dagwatch.db.engine import Database
from dagwatch.domain.errors import ForbiddenError
from dagwatch.domain.states import FAILED_STATES
from dagwatch.operations import stop_verification
from dagwatch.operations.context import DagClient, OperationResult, open_dag_client
from dagwatch.operations.previews import (
    ChangePreview,
    PreviewCheck,
    TaskSelection,
    build_preview,
    check_task_exists,
    check_unchanged,
    format_instance_count,
    format_instance_names,
)
from dagwatch.operations.task_graph import FINAL_STATES, IN_PROGRESS_STATES, MIN_TEARDOWN_AWARE_VERSION, TaskGraph

StateChanges = Iterator[tuple[Row, str | None]]


class MarkRequest(TaskSelection):
    state: Literal["success", "failed"]


def preview_mark(db: Database, scope: AccessScope, request: MarkRequest) -> ChangePreview:
    check_task_exists(db, scope, request)
    with open_dag_client(db, scope, request) as dag:
        preview = _compute_preview(dag, request, dag.fetch_task_instances(request.run_id), dag.fetch_task_graph())
        _check_markers(dag, scope, preview)
        return preview


def mark_state(db: Database, scope: AccessScope, request: MarkRequest, audit_id: int) -> OperationResult:
    def check_preview(preview: ChangePreview) -> None:
        _check_markers(dag, scope, preview)
        check_unchanged(request, preview)

    check_task_exists(db, scope, request)
    with open_dag_client(db, scope, request) as dag:
        return apply_mark(dag, request, audit_id, check_preview)


def apply_mark(dag: DagClient, request: MarkRequest, audit_id: int, check_preview: PreviewCheck) -> OperationResult:
    instances, graph = dag.fetch_task_instances(request.run_id), dag.fetch_task_graph()
    preview = _compute_preview(dag, request, instances, graph)
    check_preview(preview)
    if request.task_id is None:
        if leaf := _find_leaf_to_fail(request.state, instances, graph, dag.airflow.version):
            dag.mark_instance(leaf, "failed")
        dag.mark_run(request.run_id, request.state)
    for row in instances:
        if request.task_id and request.matches_instance(row) and row["state"] != request.state:
            dag.mark_instance(row, request.state)
    dag.sync_run(request.run_id)
    failed_keys = {(change.task_id, change.map_index) for change in preview.changes if change.new_state == "failed"}
    stopped_instances = [row for row in instances if (row["task_id"], row["map_index"]) in failed_keys]
    stop_verification.schedule_verification(dag, request.run_id, stopped_instances, audit_id)
    return OperationResult(
        message=f"Marked {request.state}: {format_instance_count(len(preview.changes))} changed.", run_id=request.run_id
    )


def _check_markers(dag: DagClient, scope: AccessScope, preview: ChangePreview) -> None:
    """When Airflow 2 clears the failed tasks downstream of a marked task, it follows their ExternalTaskMarkers."""
    cleared_ids = {change.task_id for change in preview.changes if change.new_state is None}
    if not scope.is_restricted or not cleared_ids or dag.airflow.is_v3:
        return
    for task_id, task in dag.fetch_task_graph().tasks.items():
        if task_id in cleared_ids and task.get("operator_name") == "ExternalTaskMarker":
            raise ForbiddenError(
                f"Airflow would also clear tasks of other DAGs through {task_id}, "
                "which needs the permission can_run_pipelines for all pipelines."
            )


def _compute_preview(dag: DagClient, request: MarkRequest, rows: list[Row], graph: TaskGraph) -> ChangePreview:
    """Reimplements Airflow's rules: it has no dry run for a run, and a task's dry run omits what it clears."""
    rows = graph.filter_defined(rows)
    candidate_changes = (
        _compute_task_changes(request, rows, graph)
        if request.task_id
        else compute_run_changes(request.state, rows, graph, dag.airflow.version)
    )
    changes = [(row, state) for row, state in candidate_changes if state != row["state"]]
    notes = []
    if any(state is None for _, state in changes):
        notes.append("Airflow clears the failed tasks downstream of a marked task, and resumes the run.")
    if any(row["state"] == "running" for row, _ in changes):
        notes.append("A running task is signalled to stop, which can take a minute.")
    teardowns = graph.filter_pending_teardowns(rows)
    if teardowns and request.task_id is None and dag.airflow.version >= MIN_TEARDOWN_AWARE_VERSION:
        notes.append(
            f"The run ends after its teardown, {format_instance_names(teardowns)}, "
            "which Airflow runs only while the DAG is unpaused."
        )
    return build_preview(changes, notes)


def _compute_task_changes(request: MarkRequest, rows: list[Row], graph: TaskGraph) -> StateChanges:
    marked_rows = [row for row in rows if request.matches_instance(row) and row["state"] != request.state]
    downstream_ids = graph.find_descendants(row["task_id"] for row in marked_rows)
    yield from ((row, request.state) for row in marked_rows)
    yield from ((row, None) for row in rows if row["task_id"] in downstream_ids and row["state"] in FAILED_STATES)


def compute_run_changes(state: str, rows: list[Row], graph: TaskGraph, version: tuple[int, ...]) -> StateChanges:
    marks_all = state == "success" and version < (3, 3, 1)
    # Airflow marks every map index of a task if any of them is in progress.
    in_progress_task_ids = {row["task_id"] for row in rows if row["state"] in IN_PROGRESS_STATES}
    leaf = _find_leaf_to_fail(state, rows, graph, version)
    for row in rows:
        if version >= MIN_TEARDOWN_AWARE_VERSION and row["task_id"] in graph.teardown_ids:
            continue
        if marks_all or row["task_id"] in in_progress_task_ids or row is leaf:
            yield row, state
        elif row["state"] not in FINAL_STATES and (row["state"] or version >= MIN_TEARDOWN_AWARE_VERSION):
            yield row, "skipped"


def _find_leaf_to_fail(state: str, rows: list[Row], graph: TaskGraph, version: tuple[int, ...]) -> Row | None:
    return graph.find_leaf_to_fail(rows) if state == "failed" and version >= MIN_TEARDOWN_AWARE_VERSION else None
