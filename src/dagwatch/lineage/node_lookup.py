"""Resolves API and CLI parameters to a lineage node."""

from dagwatch.catalog.sources import get_source, list_sources
from dagwatch.domain.dataset_names import parse_declared_dataset
from dagwatch.domain.errors import DagwatchError, NotFoundError
from dagwatch.domain.facts import DatasetName
from dagwatch.lineage.graph import Node
from dagwatch.lineage.node_keys import JobKey, NodeKey, TaskKey, get_node_id
from dagwatch.lineage.scoped_graph import ScopedGraph


def resolve_node(
    graph: ScopedGraph,
    source: str | None = None,
    dag_id: str | None = None,
    task_id: str | None = None,
    namespace: str | None = None,
    name: str | None = None,
) -> Node:
    """Find a DAG or task by source, dag_id and task_id; a dataset or job by namespace and name; or a dataset by URI."""
    if source and dag_id and not (namespace or name):
        return graph.find_node(TaskKey(get_source(graph.conn, source).id, dag_id, task_id or None))
    if name and not (namespace or dag_id or task_id):
        if isinstance(dataset := parse_declared_dataset(name), DatasetName):
            return graph.find_node(dataset)
        raise NotFoundError(f"name={name!r} is not a dataset URI.")
    if not (namespace and name) or dag_id or task_id:
        raise DagwatchError(
            "Specify namespace and name for a dataset or job, or source and dag_id (and task_id) for a DAG or task."
        )
    sources = [get_source(graph.conn, source)] if source else list_sources(graph.conn)
    candidate_keys: list[NodeKey] = [
        DatasetName(namespace, name),
        *(JobKey(candidate.id, namespace, name) for candidate in sources),
    ]
    graph.load_nodes(map(get_node_id, candidate_keys))
    return graph.find_node(
        next((node_key for node_key in candidate_keys if get_node_id(node_key) in graph.nodes), candidate_keys[0])
    )
