"""The dependencies between a DAG's tasks, and its teardown tasks."""

from collections import defaultdict
from collections.abc import Iterable

from dagwatch.connectors.airflow.client import Row
from dagwatch.domain.states import ENDED_TRY_STATES, FAILED_STATES

IN_PROGRESS_STATES = ("running", "deferred", "up_for_reschedule", "awaiting_input")
FINAL_STATES = ENDED_TRY_STATES - {"up_for_retry"}
# The API does not flag teardown tasks, but only they have this trigger rule.
TEARDOWN_RULE = "all_done_setup_success"
# From this version on, marking a run leaves its teardown tasks unchanged, and the run stays active until they end.
MIN_TEARDOWN_AWARE_VERSION = (2, 10, 5)


class TaskGraph:
    def __init__(self, task_rows: Iterable[Row]) -> None:
        self.tasks = {task["task_id"]: task for task in task_rows}
        self.teardown_ids = {task_id for task_id, task in self.tasks.items() if task["trigger_rule"] == TEARDOWN_RULE}
        self.downstream_ids = {task_id: set(task["downstream_task_ids"]) for task_id, task in self.tasks.items()}
        self.upstream_ids: defaultdict[str, set[str]] = defaultdict(set)
        for task_id, downstream_ids in self.downstream_ids.items():
            for downstream_id in downstream_ids:
                self.upstream_ids[downstream_id].add(task_id)

    def find_descendants(self, task_ids: Iterable[str]) -> set[str]:
        descendant_ids: set[str] = set()
        frontier = set(task_ids)
        while frontier := set().union(*(self.downstream_ids[task_id] for task_id in frontier)) - descendant_ids:
            descendant_ids |= frontier
        return descendant_ids

    def filter_defined(self, instances: Iterable[Row]) -> list[Row]:
        """Omit the instances of tasks that were removed from the DAG."""
        return [row for row in instances if row["task_id"] in self.tasks]

    def filter_pending_teardowns(self, instances: Iterable[Row]) -> list[Row]:
        return [row for row in instances if row["task_id"] in self.teardown_ids and row["state"] not in FINAL_STATES]

    def find_leaf_to_fail(self, instances: list[Row]) -> Row | None:
        """Return an instance that must be marked failed for the run to end failed after its teardown, if any.

        The scheduler derives that run's state from its leaf tasks, ignoring teardowns, and counts skipped as success.
        """
        leaves = [
            row
            for row in self.filter_defined(instances)
            if row["task_id"] not in self.teardown_ids and self.downstream_ids[row["task_id"]] <= self.teardown_ids
        ]
        if not self.filter_pending_teardowns(instances) or any(
            row["state"] in (*FAILED_STATES, *IN_PROGRESS_STATES) for row in leaves
        ):
            return None
        candidates = [row for row in leaves if row["state"] not in ("success", "removed")]
        return min(
            candidates, key=lambda row: (row["state"] == "skipped", row["task_id"], row["map_index"]), default=None
        )
