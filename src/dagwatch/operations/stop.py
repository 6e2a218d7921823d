"""Stops a run and pauses its DAG."""

from dagwatch.auth.scope import AccessScope
from dagwatch.db.engine import Database
from dagwatch.domain.states import ENDED_RUN_STATES
from dagwatch.operations.context import OperationResult, RunRef, open_dag_client
from dagwatch.operations.pauses import find_pause, request_pause, set_paused
from dagwatch.operations.previews import format_instance_count, format_instance_names
from dagwatch.operations.stop_verification import filter_running, schedule_verification
from dagwatch.operations.teardown import TeardownProgress, stop_work_tasks


def stop_run(db: Database, scope: AccessScope, request: RunRef, actor: str, audit_id: int) -> OperationResult:
    """Pause the DAG and fail the run. A background job runs its teardown and verifies that its tasks ended."""
    run_id = request.run_id
    with open_dag_client(db, scope, request) as dag:
        was_paused = dag.airflow.get(dag.build_path())["is_paused"]
        pause, pause_note = find_pause(dag), ""
        if was_paused and pause and pause.reason and not pause.ends_at:
            set_paused(dag, True)
        else:
            pause_note = request_pause(dag, actor, f"Stopped run {run_id}")
        instances = dag.fetch_task_instances(run_id)
        has_ended = dag.sync_run(run_id).state in ENDED_RUN_STATES
        if has_ended and not filter_running(instances):
            message = f"Paused. The run had already ended and was not changed.{pause_note}"
            return OperationResult(message=message, run_id=run_id)
        graph, progress = dag.fetch_task_graph(), None
        teardowns = graph.filter_pending_teardowns(instances)
        instances = [row for row in instances if row["task_id"] not in graph.teardown_ids]
        if teardowns and not has_ended:
            progress = TeardownProgress(is_pause_deferrable=not was_paused)
            schedule_verification(dag, run_id, instances, audit_id, progress)
            instances += stop_work_tasks(dag, run_id, graph)
            progress.phase = "waiting"
        else:
            dag.mark_run(run_id, "failed")
            # A queued task can start at any moment.
            for row in filter_running(dag.fetch_task_instances(run_id)):
                if row["task_id"] not in graph.teardown_ids:
                    dag.mark_instance(row, "failed")
                    instances.append(row)
        message = "Paused, and the run is marked failed."
        if dag.sync_run(run_id).state != "failed" and progress:
            message = f"Paused. The run ends failed after its teardown, {format_instance_names(teardowns)}."
        if running_count := schedule_verification(dag, run_id, instances, audit_id, progress):
            message += f" Waiting for {format_instance_count(running_count)} to end."
        return OperationResult(message=message + pause_note, run_id=run_id)
