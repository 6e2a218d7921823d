"""Clears task instances, so that they run again."""

from functools import partial
from typing import Any

from dagwatch.auth.scope import AccessScope
from dagwatch.connectors.airflow.client import Row
from dagwatch.db.engine import Database
from dagwatch.domain.errors import ConflictError
from dagwatch.domain.states import FAILED_STATES
from dagwatch.operations.context import DagClient, OperationResult, open_dag_client
from dagwatch.operations.previews import (
    ChangePreview,
    PreviewCheck,
    TaskSelection,
    build_preview,
    check_task_exists,
    check_unchanged,
    format_instance_count,
)


class ClearRequest(TaskSelection):
    downstream: bool = False
    failed_only: bool = False


def preview_clear(db: Database, scope: AccessScope, request: ClearRequest) -> ChangePreview:
    check_task_exists(db, scope, request)
    with open_dag_client(db, scope, request) as dag:
        return _compute_preview(dag, request)


def clear_tasks(db: Database, scope: AccessScope, request: ClearRequest) -> OperationResult:
    check_task_exists(db, scope, request)
    with open_dag_client(db, scope, request) as dag:
        return apply_clear(dag, request, partial(check_unchanged, request))


def apply_clear(dag: DagClient, request: ClearRequest, check_preview: PreviewCheck) -> OperationResult:
    preview = _compute_preview(dag, request)
    check_preview(preview)
    if not preview.changes:
        return OperationResult(message="There was nothing to clear.", run_id=request.run_id)
    send_clear(dag, request.run_id, _build_options(dag, request))
    return OperationResult(message=f"Cleared {format_instance_count(len(preview.changes))}.", run_id=request.run_id)


def send_clear(dag: DagClient, run_id: str, *requests: dict[str, Any]) -> None:
    """Send a clearTaskInstances request with each of the options in `requests`."""
    # Airflow before 2.10 keeps only the latest try, so store it before it is overwritten.
    dag.sync_run(run_id)
    for options in requests:
        body = _build_request_body(dag, run_id, options) | {"dry_run": False}
        dag.airflow.request("POST", dag.build_path("clearTaskInstances"), body)
    dag.sync_run(run_id)


def fetch_affected_instances(dag: DagClient, run_id: str, options: dict[str, Any], instances: list[Row]) -> list[Row]:
    """Return those of `instances` that a clearTaskInstances request with `options` would clear."""
    body = _build_request_body(dag, run_id, options) | {"dry_run": True}
    dry_run_rows = dag.airflow.request("POST", dag.build_path("clearTaskInstances"), body, retry=True)["task_instances"]
    # The other DAG is not named, because it may belong to another team.
    if any(row["dag_id"] != dag.dag_id for row in dry_run_rows):
        raise ConflictError("Airflow would also clear tasks of another DAG, so nothing was done.")
    if other_run_ids := {row["dag_run_id"] for row in dry_run_rows} - {run_id}:
        raise ConflictError(f"Airflow would also clear other runs, such as {min(other_run_ids)}, so nothing was done.")
    # Airflow 2 returns task ids without map indexes.
    instance_keys = {(row["task_id"], row.get("map_index")) for row in dry_run_rows}
    return [
        row
        for row in instances
        if instance_keys & {(row["task_id"], row["map_index"]), (row["task_id"], None)}
        and (row["state"] in FAILED_STATES or not options["only_failed"])
    ]


def _build_options(dag: DagClient, request: ClearRequest) -> dict[str, Any]:
    options: dict[str, Any] = {"only_failed": request.failed_only}
    if request.task_id is not None:
        targets_map_index = dag.airflow.is_v3 and request.map_index not in (None, -1)
        options["task_ids"] = [[request.task_id, request.map_index] if targets_map_index else request.task_id]
        options["include_downstream"] = request.downstream
    return options


def _build_request_body(dag: DagClient, run_id: str, options: dict[str, Any]) -> dict[str, Any]:
    # On Airflow 2, these options would follow ExternalTaskMarkers into other DAGs.
    version_options = {} if dag.airflow.is_v3 else {"include_subdags": False, "include_parentdag": False}
    return {"dag_run_id": run_id, "reset_dag_runs": True} | version_options | options


def _compute_preview(dag: DagClient, request: ClearRequest) -> ChangePreview:
    instances = dag.fetch_task_instances(request.run_id)
    rows = fetch_affected_instances(dag, request.run_id, _build_options(dag, request), instances)
    notes = []
    if any(row["task_id"] == request.task_id and not request.matches_instance(row) for row in rows):
        notes.append(
            f"Airflow {dag.airflow.version_text} cannot clear one map index. All listed instances will be cleared."
        )
    if any(row["state"] == "running" for row in rows):
        notes.append("Tasks that are running will be stopped and started again.")
    if rows and dag.airflow.get(dag.build_path())["is_paused"]:
        notes.append("The DAG is paused, so they will not run until it is unpaused.")
    return build_preview(((row, None) for row in rows), notes)
