"""Runs the teardown tasks of a stopped run.

Airflow schedules no task of a paused DAG, but a queued or running task continues. The DAG is therefore unpaused only
from the time that a teardown can be scheduled until it is queued. The stopped run keeps its max_active_runs slot
during that time.
"""

import time
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel

from dagwatch.connectors.airflow.client import Row
from dagwatch.connectors.airflow.pagination import list_tries
from dagwatch.connectors.airflow.translate import parse_task, parse_time
from dagwatch.domain.states import ENDED_RUN_STATES
from dagwatch.operations.context import DagClient
from dagwatch.operations.pauses import find_pause, set_paused
from dagwatch.operations.previews import format_instance_names
from dagwatch.operations.task_graph import FINAL_STATES, IN_PROGRESS_STATES, MIN_TEARDOWN_AWARE_VERSION, TaskGraph

MAX_UNPAUSED_DURATION_S = 15
POLL_INTERVAL_S = 0.1
# Once a minute, the scheduler skips a paused DAG's teardowns whose setup did not succeed.
PAUSED_EVALUATION_TIMEOUT = timedelta(seconds=70)
# Within this time, a run that starts would also have started had the stop been requested a moment later.
MAX_PAUSE_DEFERRAL = timedelta(seconds=30)
# Marking a task clears its failed downstream and setup tasks, which must then be marked again.
MAX_MARKING_PASSES = 4


class TeardownProgress(BaseModel):
    """Stored before each step that changes Airflow, so that another process can resume it."""

    phase: Literal["marking", "waiting", "unpaused", "blocked", "ended", "failed", "cancelled"] = "marking"
    message: str = "Waiting for the teardown."
    # True until the first teardown is queued, if the stop itself paused the DAG.
    is_pause_deferrable: bool = False
    started_run_ids: list[str] = []
    # On Airflow's clock.
    ended_at: datetime | None = None

    @property
    def is_finished(self) -> bool:
        return self.phase in ("ended", "failed", "cancelled")

    def format_message(self) -> str:
        run_ids = ", ".join(self.started_run_ids)
        return self.message + (f" Airflow started {run_ids} before the DAG was paused." if run_ids else "")


def stop_work_tasks(dag: DagClient, run_id: str, graph: TaskGraph) -> list[Row]:
    """Fail or skip every unfinished task instance that is not a teardown. Return the instances as they were."""
    instances = graph.filter_defined(dag.fetch_task_instances(run_id))
    if all(row["state"] in (None, "scheduled", "queued") for row in instances):
        # No setup has started, so there is nothing to tear down.
        for row in graph.filter_pending_teardowns(instances):
            dag.mark_instance(row, "skipped")
        dag.mark_run(run_id, "failed")
    elif dag.airflow.version >= MIN_TEARDOWN_AWARE_VERSION:
        if leaf := graph.find_leaf_to_fail(instances):
            dag.mark_instance(leaf, "failed")
        dag.mark_run(run_id, "failed")
    for _ in range(MAX_MARKING_PASSES):
        current_instances = graph.filter_defined(dag.fetch_task_instances(run_id))
        instances += current_instances
        if unfinished_instances := _filter_unfinished_work(graph, current_instances):
            for row in unfinished_instances:
                dag.mark_instance(row, "failed" if row["state"] in IN_PROGRESS_STATES else "skipped")
        elif leaf := graph.find_leaf_to_fail(current_instances):
            dag.mark_instance(leaf, "failed")
        else:
            break
    return [row for row in instances if row["task_id"] not in graph.teardown_ids]


def advance_teardown(
    dag: DagClient, run_id: str, progress: TeardownProgress, elapsed: timedelta, save_progress: Callable[[], None]
) -> None:
    """Take the next step and update `progress`. `elapsed` is the time since the stop."""
    graph = dag.fetch_task_graph()
    if progress.phase in ("marking", "unpaused"):
        # The previous step was interrupted.
        set_paused(dag, True)
    if progress.phase == "marking":
        stop_work_tasks(dag, run_id, graph)
    instances = _fetch_instances(dag, run_id, graph)
    if _filter_unfinished_work(graph, instances):
        progress.phase, progress.message = "cancelled", "The run was cleared before its teardown ended."
        return
    has_run_ended = dag.fetch_run(run_id).state in ENDED_RUN_STATES
    schedulable = [] if has_run_ended else filter_schedulable(graph, instances, dag.airflow.get_current_time())
    if schedulable and (dag_row := dag.airflow.get(dag.build_path()))["is_paused"]:
        run_rows = _fetch_active_runs(dag)
        waiting_run = find_waiting_run(dag_row, run_rows, run_id, dag.airflow.get_current_time())
        has_free_slot = sum(row["state"] == "running" for row in run_rows) < dag_row["max_active_runs"]
        # A skipped teardown ends the run at once, which would free its slot before the DAG is paused again.
        may_be_skipped = not any(_has_successful_upstream(graph, instances, row) for row in schedulable)
        should_wait = waiting_run and may_be_skipped and elapsed < PAUSED_EVALUATION_TIMEOUT
        can_defer_pause = progress.is_pause_deferrable and elapsed < MAX_PAUSE_DEFERRAL
        if waiting_run and has_free_slot and not should_wait and not can_defer_pause:
            progress.phase = "blocked"
            progress.message = (
                f"Teardown {format_instance_names(schedulable)} has not run. It runs when you unpause the DAG, "
                f"which also starts {waiting_run}."
            )
            return
        if not should_wait:
            progress.phase, progress.is_pause_deferrable = "unpaused", False
            save_progress()
            instances = _schedule_teardowns(dag, run_id, graph, dag_row)
            known_run_ids = {run_id} | {row["dag_run_id"] for row in run_rows if row["state"] == "running"}
            started_run_ids = {row["dag_run_id"] for row in _fetch_active_runs(dag) if row["state"] == "running"}
            progress.started_run_ids = sorted({*progress.started_run_ids, *started_run_ids - known_run_ids})
    if not has_run_ended and (pending := graph.filter_pending_teardowns(instances)):
        progress.phase, progress.message = "waiting", f"Waiting for teardown {format_instance_names(pending)}."
        return
    if dag.fetch_run(run_id).state != "failed":
        dag.mark_run(run_id, "failed")
    progress.phase, progress.message = evaluate_teardowns(graph, instances)
    progress.ended_at = dag.airflow.get_current_time()


def filter_schedulable(graph: TaskGraph, instances: list[Row], now: datetime) -> list[Row]:
    """Return the teardown instances that wait only for the scheduler."""
    pending = graph.filter_pending_teardowns(instances)
    blocked_ids = graph.find_descendants(row["task_id"] for row in pending)

    def is_schedulable(row: Row) -> bool:
        if row["state"] == "up_for_retry":
            retry_delay_s = parse_task(row["dag_id"], graph.tasks[row["task_id"]], now).retry_delay_s
            failed_at = parse_time(row["end_date"])
            return failed_at is None or failed_at + timedelta(seconds=retry_delay_s or 0) <= now
        if row["state"] is None:
            return row["task_id"] not in blocked_ids
        return row["state"] in ("scheduled", "up_for_reschedule")

    return list(filter(is_schedulable, pending))


def find_waiting_run(dag_row: Row, run_rows: list[Row], stopped_run_id: str, now: datetime) -> str | None:
    """Describe a run that starts if the DAG is unpaused and has a free max_active_runs slot."""
    for row in run_rows:
        if row["state"] == "queued" and row["dag_run_id"] != stopped_run_id:
            return f"the queued run {row['dag_run_id']}"
    # next_dagrun_create_after is null while the DAG has no free slot.
    due_fields = ("next_dagrun_run_after", "next_dagrun_create_after", "next_dagrun_data_interval_end")
    due_at = parse_time(next(filter(None, map(dag_row.get, due_fields)), None))
    is_due = due_at is not None and due_at <= now + timedelta(seconds=5)
    return "the next scheduled run" if is_due and not _supports_draining(dag_row) else None


def evaluate_teardowns(graph: TaskGraph, instances: list[Row]) -> tuple[Literal["ended", "failed"], str]:
    rows_by_result: dict[str, list[Row]] = {}
    is_failed = False
    for row in instances:
        if row["task_id"] not in graph.teardown_ids or row["state"] == "removed":
            continue
        if row["state"] == "success":
            result = "succeeded"
        elif row["state"] == "skipped" and not _has_successful_upstream(graph, instances, row):
            result = "was skipped, because its setup did not run"
        else:
            results = {"failed": "failed", "upstream_failed": "did not run, because its setup did not succeed"}
            result, is_failed = results.get(row["state"], "did not finish"), True
        rows_by_result.setdefault(result, []).append(row)
    message = " ".join(f"Teardown {format_instance_names(rows)} {result}." for result, rows in rows_by_result.items())
    return ("failed", f"{message} Check for resources that the setup left.") if is_failed else ("ended", message)


def _schedule_teardowns(dag: DagClient, run_id: str, graph: TaskGraph, dag_row: Row) -> list[Row]:
    """Unpause the DAG until no teardown waits for the scheduler. Return the run's task instances."""
    deadline = time.monotonic() + MAX_UNPAUSED_DURATION_S
    body = {"scheduling_state": "draining"} if _supports_draining(dag_row) else {"is_paused": False}
    # A sync that observes the DAG unpaused ends its stored pause.
    pause = find_pause(dag)
    try:
        dag.airflow.request("PATCH", dag.build_path(), body, query={"update_mask": next(iter(body))}, retry=True)
        while True:
            instances = _fetch_instances(dag, run_id, graph)
            if not filter_schedulable(graph, instances, dag.airflow.get_current_time()) or time.monotonic() > deadline:
                return instances
            time.sleep(POLL_INTERVAL_S)
    finally:
        set_paused(dag, True, pause._asdict() if pause and pause.actor else None)


def _fetch_instances(dag: DagClient, run_id: str, graph: TaskGraph) -> list[Row]:
    instances = graph.filter_defined(dag.fetch_task_instances(run_id))
    for row in instances:
        if row["state"] == "up_for_retry" and not row["end_date"]:
            # On Airflow 3.4 the row is already the next try, and the retry delay starts at the previous try's end.
            end_dates = filter(None, (try_row["end_date"] for try_row in list_tries(dag.airflow, row)))
            row["end_date"] = max(end_dates, default=None)
    return instances


def _supports_draining(dag_row: Row) -> bool:
    """Airflow schedules the existing runs of a draining DAG, and creates no new run."""
    return "scheduling_state" in dag_row


def _fetch_active_runs(dag: DagClient) -> list[Row]:
    path = dag.build_path("dagRuns")
    return [row for state in ("running", "queued") for row in dag.airflow.get(path, state=state, limit=100)["dag_runs"]]


def _filter_unfinished_work(graph: TaskGraph, instances: list[Row]) -> list[Row]:
    return [row for row in instances if row["task_id"] not in graph.teardown_ids and row["state"] not in FINAL_STATES]


def _has_successful_upstream(graph: TaskGraph, instances: list[Row], teardown: Row) -> bool:
    """A teardown's setups are among its direct upstream tasks, but the API does not identify them."""
    upstream_ids = graph.upstream_ids[teardown["task_id"]]
    return any(row["state"] == "success" and row["task_id"] in upstream_ids for row in instances)
