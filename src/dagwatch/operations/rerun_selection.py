"""Decides which task instances a rerun clears, and whether the rerun of a run succeeded."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from graphlib import TopologicalSorter
from typing import Literal

from dagwatch.connectors.airflow.client import Row
from dagwatch.connectors.airflow.translate import parse_time
from dagwatch.domain.facts import Run
from dagwatch.domain.states import FAILED_STATES
from dagwatch.operations.previews import format_instance_names
from dagwatch.operations.task_graph import FINAL_STATES, TaskGraph

# These trigger rules skip a task whose upstream tasks succeeded.
_FAILURE_HANDLER_RULES = ("one_failed", "all_failed", "all_skipped")


def select_incomplete(graph: TaskGraph, instances: list[Row], run: Run) -> list[Row]:
    """Return the failed instances, and those that a failure, a stop or a dagrun_timeout kept from finishing.

    Airflow gives the state `skipped` both to interrupted instances and to those that the DAG's own logic skips. An
    ambiguous instance is selected, because the DAG's logic skips it again.
    """
    rows_by_task: defaultdict[str, list[Row]] = defaultdict(list)
    for row in instances:
        rows_by_task[row["task_id"]].append(row)
    failed_at = _find_failure_time(instances, run)
    selected_rows: list[Row] = []
    selected_ids: set[str] = set()
    for task_id in TopologicalSorter({task_id: graph.upstream_ids[task_id] for task_id in graph.tasks}).static_order():
        upstream_ids = graph.upstream_ids[task_id]
        upstream_rows = [row for upstream_id in upstream_ids for row in rows_by_task[upstream_id]]
        follows_selected = not selected_ids.isdisjoint(upstream_ids)
        for row in rows_by_task[task_id]:
            if row["state"] == "skipped":
                is_selected = follows_selected or (
                    run.state == "failed"
                    and not _is_skipped_by_dag(row, graph.tasks[task_id]["trigger_rule"], upstream_rows, failed_at)
                )
            else:
                is_unfinished = run.state == "failed" and row["state"] not in (*FINAL_STATES, "running")
                is_selected = row["state"] in FAILED_STATES or is_unfinished
            if is_selected:
                selected_rows.append(row)
                selected_ids.add(task_id)
    return selected_rows


def _find_failure_time(instances: list[Row], run: Run) -> datetime | None:
    """Return the time of the last task failure. Return None if there is none, or if the run timed out."""
    skip_times = [parse_time(row["end_date"]) for row in instances if row["state"] == "skipped"]
    if any(time is None or (isinstance(run.ended_at, datetime) and time >= run.ended_at) for time in skip_times):
        return None
    return max(
        filter(None, (parse_time(row["end_date"]) for row in instances if row["state"] == "failed")), default=None
    )


def _is_skipped_by_dag(row: Row, trigger_rule: str, upstream_rows: list[Row], failed_at: datetime | None) -> bool:
    ended_at = parse_time(row["end_date"])
    if ended_at is None:
        # On Airflow 2, dagrun_timeout changes only the state.
        return False
    is_skipped = [other["state"] == "skipped" for other in upstream_rows]
    if trigger_rule in _FAILURE_HANDLER_RULES or (
        any(is_skipped) and (trigger_rule == "all_success" or all(is_skipped))
    ):
        return True
    if row.get("duration"):
        # The task skipped itself, unless it was interrupted while it ran or waited for a retry.
        is_requeued = (parse_time(row.get("queued_when")) or ended_at) > ended_at
        return bool(failed_at and ended_at < failed_at and row["try_number"] > row["max_tries"] and not is_requeued)
    # A branching task skips its downstream tasks while it runs.
    intervals = [
        (parse_time(other["start_date"]), parse_time(other["end_date"]))
        for other in upstream_rows
        if other["state"] == "success"
    ]
    return any(start and end and start <= ended_at <= end for start, end in intervals)


def evaluate_rerun(
    instances: list[Row], run_state: str, cleared_keys: Collection[tuple[str, int]]
) -> tuple[Literal["success", "failed"], str | None]:
    """Return the status and note of a run that has ended. A run can succeed although one of its tasks failed."""
    failed_rows = [row for row in instances if row["state"] == "failed"]
    if failed_rows := failed_rows or [row for row in instances if row["state"] in FAILED_STATES]:
        return "failed", f"{format_instance_names(failed_rows)} failed."
    cleared_ids = {task_id for task_id, map_index in cleared_keys if map_index < 0}
    incomplete_rows = [
        row
        for row in instances
        if row["state"] not in ("success", "removed")
        and (row["task_id"] in cleared_ids or (row["task_id"], row["map_index"]) in cleared_keys)
    ]
    names = format_instance_names(incomplete_rows)
    if run_state == "failed":
        return "failed", f"The run failed before {names} finished." if names else "The run failed."
    return "success", f"Airflow skipped {names}." if names else None
