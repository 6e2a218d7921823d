"""The keys that identify lineage nodes, and the node ids hashed from them."""

from functools import lru_cache
from hashlib import blake2b
from typing import Any

import msgspec
from msgspec import Struct

from dagwatch.domain.dataset_names import canonicalize_dataset
from dagwatch.domain.facts import DatasetName
from dagwatch.domain.lineage_facts import JobName, TaskName


class TaskKey(Struct, frozen=True):
    """Identifies a task, or a DAG if task_id is None."""

    source_id: int
    dag_id: str
    task_id: str | None = None


class JobKey(Struct, frozen=True):
    source_id: int
    namespace: str
    name: str


NodeKey = TaskKey | JobKey | DatasetName


def compute_hash_id(*parts: object) -> int:
    return int.from_bytes(blake2b(msgspec.json.encode(parts), digest_size=8).digest()) >> 1


@lru_cache(maxsize=100_000)
def get_node_id(node_key: NodeKey) -> int:
    # The prefixes and the order of the hashed values are part of the stored format. They must never change.
    if isinstance(node_key, TaskKey):
        return compute_hash_id("TaskPlace", node_key.source_id, node_key.dag_id, node_key.task_id)
    if isinstance(node_key, JobKey):
        return compute_hash_id("JobPlace", node_key.source_id, node_key.namespace, node_key.name)
    dataset = canonicalize_dataset(node_key.namespace, node_key.name)
    return compute_hash_id("DatasetName", dataset.namespace, dataset.name)


def build_node_key(source_id: int, name: TaskName | JobName | DatasetName) -> NodeKey:
    if isinstance(name, DatasetName):
        return name
    if isinstance(name, TaskName):
        return TaskKey(source_id, name.dag_id, name.task_id)
    return JobKey(source_id, name.namespace, name.name)


def get_node_key(node: Any) -> NodeKey:
    """`node` is a Node or a row of lineage_nodes."""
    if node.kind == "dataset":
        return DatasetName(node.namespace, node.name)
    if node.kind == "job":
        return JobKey(node.source_id, node.namespace, node.name)
    return TaskKey(node.source_id, node.dag_id, node.task_id)


def build_node_row(node_key: NodeKey) -> dict[str, Any]:
    row: dict[str, Any] = dict.fromkeys(("source_id", "namespace", "dag_id", "task_id", "dag_node", "name_hash"))
    row["id"] = get_node_id(node_key)
    if isinstance(node_key, DatasetName):
        node_key = canonicalize_dataset(node_key.namespace, node_key.name)
    row |= msgspec.structs.asdict(node_key)
    if isinstance(node_key, TaskKey):
        # The names match OpenLineage's job names for Airflow DAGs and tasks.
        row |= {"kind": "dag", "name": node_key.dag_id}
        if node_key.task_id is not None:
            dag_node_id = get_node_id(TaskKey(node_key.source_id, node_key.dag_id))
            row |= {"kind": "task", "name": f"{node_key.dag_id}.{node_key.task_id}", "dag_node": dag_node_id}
    else:
        row["kind"] = "job" if isinstance(node_key, JobKey) else "dataset"
    if row["kind"] != "dataset":
        row["name_hash"] = compute_hash_id(row["name"])
    row["search_text"] = f"{row['namespace'] or ''}/{row['name']}".casefold()
    return row
