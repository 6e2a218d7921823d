"""Triggers and deletes DAGs."""

import json
from typing import Any

from pydantic import AwareDatetime, Field, field_validator

from dagwatch.auth.scope import AccessScope
from dagwatch.connectors.airflow import translate
from dagwatch.connectors.airflow.client import AirflowError
from dagwatch.db.engine import Database
from dagwatch.domain.errors import ConflictError, DagwatchError
from dagwatch.domain.facts import Dag, Snapshot
from dagwatch.operations.context import DagRef, OperationResult, open_dag_client
from dagwatch.operations.pauses import set_paused

_MAX_CONF_DEPTH = 100


class TriggerRequest(DagRef):
    run_id: str = Field(description="Sending the same id again triggers nothing")
    conf: dict[str, Any] = {}
    logical_date: AwareDatetime | None = Field(default=None, description="Default: now")
    unpause: bool = False

    @field_validator("run_id")
    @classmethod
    def _check_run_id(cls, run_id: str) -> str:
        # Airflow's API cannot address a run whose id contains a slash.
        if not 1 <= len(run_id) <= 250 or "/" in run_id or "\0" in run_id:
            raise ValueError("A run ID must have 1 to 250 characters, and no slash or NUL.")
        return run_id

    @field_validator("conf")
    @classmethod
    def _check_conf(cls, conf: dict[str, Any]) -> dict[str, Any]:
        level: list[Any] = [conf]
        for _ in range(_MAX_CONF_DEPTH):
            containers = [item.values() if isinstance(item, dict) else item for item in level]
            level = [child for container in containers for child in container if isinstance(child, dict | list)]
        if level:
            raise ValueError(f"The conf is nested more than {_MAX_CONF_DEPTH} levels deep.")
        try:
            json.dumps(conf, allow_nan=False, ensure_ascii=False).encode()
        except ValueError:
            raise ValueError("The conf contains NaN, an infinite number or an unpaired surrogate.") from None
        return conf


class DeleteDagRequest(DagRef):
    confirm: str = Field(description="Must equal dag_id")


def trigger_dag(db: Database, scope: AccessScope, request: TriggerRequest) -> OperationResult:
    with open_dag_client(db, scope, request) as dag:
        dag_row = dag.airflow.get_or_none(dag.build_path())
        if dag_row is None or not translate.parse_dag(dag_row, dag.airflow.get_current_time()).is_active:
            raise ConflictError(f"{dag.dag_id} was removed from Airflow or fails to import, so it cannot be triggered.")
        logical_date = (request.logical_date or dag.airflow.get_current_time()).isoformat()
        body = {"dag_run_id": request.run_id, "conf": request.conf, "logical_date": logical_date}
        message = f"Triggered {request.run_id}."
        try:
            # Safe to retry: Airflow rejects a second run with the same run_id.
            dag.airflow.request("POST", dag.build_path("dagRuns"), body, retry=True)
        except AirflowError as error:
            if error.status_code != 409 or not dag.airflow.get_or_none(dag.build_path("dagRuns", request.run_id)):
                raise
            message = f"Run {request.run_id} exists already, so it was not triggered again."
        if request.unpause:
            set_paused(dag, False)
        elif dag_row["is_paused"]:
            message += " The DAG is paused, so the run stays queued until it is unpaused."
        dag.sync_run(request.run_id)
        return OperationResult(message=message, run_id=request.run_id)


def delete_dag(db: Database, scope: AccessScope, request: DeleteDagRequest) -> OperationResult:
    if request.confirm != request.dag_id:
        raise DagwatchError(f"To confirm the deletion, enter the DAG id: {request.dag_id}.", field="confirm")
    with open_dag_client(db, scope, request) as dag:
        try:
            dag.airflow.request("DELETE", dag.build_path())
        except AirflowError as error:
            if error.status_code == 409:
                raise ConflictError(
                    "Airflow cannot delete a DAG while its tasks are running. Stop them first."
                ) from None
            raise
        now = dag.airflow.get_current_time()
        dag.ingest_facts(
            Dag(observed_at=now, dag_id=dag.dag_id, is_active=False),
            Snapshot(observed_at=now, of="runs", dag_id=dag.dag_id, ids=[]),
        )
    return OperationResult(
        message="Deleted the DAG and its history from Airflow. It reappears if its file still exists."
    )
