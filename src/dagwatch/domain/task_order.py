"""The order in which a DAG's tasks are shown."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter


def sort_topologically(upstream: Mapping[str, Sequence[str]]) -> list[str]:
    sorter = TopologicalSorter(upstream)
    try:
        sorter.prepare()
    except CycleError:
        # Airflow rejects cycles, but tasks from two versions of a DAG can form one temporarily.
        return sorted(upstream)
    task_ids: list[str] = []
    while ready := sorted(sorter.get_ready()):
        task_ids += ready
        sorter.done(*ready)
    return task_ids
