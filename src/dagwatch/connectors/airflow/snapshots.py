"""Reads the lists of a DAG's latest runs and of its tasks, from which snapshots are built."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from dagwatch.connectors.airflow import pagination, translate
from dagwatch.connectors.airflow.batch import Batch
from dagwatch.connectors.airflow.client import AirflowClient, AirflowError, Row, build_api_path
from dagwatch.connectors.airflow.cursor import NEVER
from dagwatch.connectors.airflow.parallel import fetch_in_parallel
from dagwatch.connectors.airflow.progress import SnapshotKey, SnapshotsRead
from dagwatch.connectors.airflow.sync_context import SyncContext
from dagwatch.domain.facts import Run, Snapshot, Task


def read_latest_runs(
    context: SyncContext, dag_rows: Mapping[str, Row], dag_ids: Sequence[str]
) -> tuple[dict[str, list[Run]], Batch]:
    """Returns the latest runs of each DAG that could be read, newest first, and a batch with their snapshots."""
    airflow, batch = context.airflow, Batch()
    observed_at, run_count = airflow.get_current_time(), context.options.runs
    runs_by_dag = {}
    snapshots: dict[SnapshotKey, Snapshot | None] = {}
    results = fetch_in_parallel(lambda dag_id: pagination.list_latest_runs(airflow, dag_id, run_count), dag_ids)
    for dag_id, result in results:
        if isinstance(result, AirflowError):
            batch.record_error(result, dag_id)
            continue
        rows, has_all_runs = result
        runs = runs_by_dag[dag_id] = [translate.parse_run(row, observed_at) for row in rows]
        since = None if has_all_runs else _compute_snapshot_start(airflow, dag_rows[dag_id], runs)
        if has_all_runs and not run_count:
            # The server ignores an empty list without `since` from a source that imports no runs.
            since = NEVER
        run_ids = [run.run_id for run in runs]
        snapshot = Snapshot(observed_at=observed_at, of="runs", dag_id=dag_id, ids=run_ids, since=since)
        snapshots["runs", dag_id] = snapshot if has_all_runs or since else None
    batch.progress.append(SnapshotsRead(snapshots))
    return runs_by_dag, batch


def _compute_snapshot_start(airflow: AirflowClient, dag_row: Row, runs: Sequence[Run]) -> datetime | None:
    """Returns a time such that every run with a later run_after is in `runs`, or None if there is none."""
    if not airflow.is_v3 and translate.parse_dag(dag_row, NEVER).schedule:
        # Airflow 2 orders by logical date, and an earlier scheduled run can be due after later manual ones.
        runs = [run for run in runs if run.run_type == "scheduled"]
    return min((run.run_after for run in runs if isinstance(run.run_after, datetime)), default=None)


def fetch_tasks(airflow: AirflowClient, dag_id: str) -> tuple[list[Task], Snapshot | None]:
    """There is no snapshot if the DAG was deleted since it was listed, or has not been serialized yet."""
    observed_at, response = airflow.get_current_time(), airflow.get_or_none(build_api_path("dags", dag_id, "tasks"))
    if not response:
        return [], None
    tasks = [translate.parse_task(dag_id, row, observed_at) for row in response["tasks"]]
    return tasks, Snapshot(observed_at=observed_at, of="tasks", dag_id=dag_id, ids=[task.task_id for task in tasks])


def read_task_snapshots(airflow: AirflowClient, dag_ids: Sequence[str]) -> Batch:
    batch = Batch()
    snapshots: dict[SnapshotKey, Snapshot | None] = {}
    for dag_id, result in fetch_in_parallel(lambda dag_id: fetch_tasks(airflow, dag_id), dag_ids):
        if isinstance(result, AirflowError):
            batch.record_error(result, dag_id, misses_events=False)
        else:
            snapshots["tasks", dag_id] = result[1]
    batch.progress.append(SnapshotsRead(snapshots))
    return batch
