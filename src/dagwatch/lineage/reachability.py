"""Graph queries for other packages. A dataset that has aliases is returned under its canonical name."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection

from dagwatch.domain.facts import DatasetName
from dagwatch.lineage.graph import Direction, EdgeRecord, Graph
from dagwatch.lineage.node_keys import JobKey, NodeKey, TaskKey, get_node_id, get_node_key
from dagwatch.lineage.traversal import Traversal

__all__ = [
    "JobKey",
    "KeyedEdge",
    "NodeKey",
    "ReachableSubgraph",
    "TaskKey",
    "find_writers",
    "get_reachable_nodes",
    "get_reachable_subgraph",
    "list_dag_edges",
    "load_dataset_owners",
    "load_downstream_ids",
]


class KeyedEdge(NamedTuple):
    source: NodeKey
    target: NodeKey
    kind: str


@dataclass(frozen=True)
class ReachableSubgraph:
    # The distance of each node in edges. Start nodes are excluded; the tasks of a start DAG have depth 0.
    depths: dict[NodeKey, int]
    edges: list[KeyedEdge]
    is_truncated: bool


def get_reachable_subgraph(
    conn: Connection, starts: Sequence[NodeKey], direction: Direction, depth: int | None = None, limit: int = 10_000
) -> ReachableSubgraph:
    graph = Graph(conn)
    traversal = Traversal(graph, direction, limit).traverse_from(map(get_node_id, starts), depth)
    start_ids = _get_canonical_ids(graph, starts)
    depths = {
        get_node_key(graph.nodes[node_id]): level
        for node_id, level in traversal.depths.items()
        if node_id not in start_ids
    }
    return ReachableSubgraph(
        depths, _build_keyed_edges(graph, traversal.edge_records), traversal.is_truncated or graph.is_truncated
    )


def get_reachable_nodes(
    conn: Connection, starts: Sequence[NodeKey], direction: Direction, limit: int = 10_000
) -> dict[NodeKey, set[NodeKey]]:
    """Map each start to the other nodes that it reaches."""
    graph = Graph(conn)
    reached_by_start = dict(_iter_reachable_ids(graph, starts, direction, limit))
    node_keys = {node_id: get_node_key(graph.nodes[node_id]) for node_id in set().union(*reached_by_start.values())}
    return {start: {node_keys[node_id] for node_id in reached_ids} for start, reached_ids in reached_by_start.items()}


def load_downstream_ids(
    conn: Connection, starts: Sequence[NodeKey], limit: int = 10_000
) -> dict[NodeKey, Sequence[int]]:
    """Map each start to the ids of the nodes downstream of it. A DAG is downstream if any of its tasks is."""
    graph = Graph(conn)
    return {
        start: array("q", node_ids | {dag_node for node_id in node_ids if (dag_node := graph.nodes[node_id].dag_node)})
        for start, node_ids in _iter_reachable_ids(graph, starts, "downstream", limit)
    }


def _iter_reachable_ids(
    graph: Graph, starts: Sequence[NodeKey], direction: Direction, limit: int
) -> Iterator[tuple[NodeKey, set[int]]]:
    # One shared traversal loads the edges for all starts.
    Traversal(graph, direction, 10 * limit).traverse_from(map(get_node_id, starts), None)
    for start in starts:
        traversal = Traversal(graph, direction, limit).traverse_from([get_node_id(start)], None)
        yield start, traversal.depths.keys() - _get_canonical_ids(graph, [start])


def find_writers(conn: Connection, dataset: DatasetName) -> list[NodeKey]:
    return list(
        {
            edge.source: None
            for edge in get_reachable_subgraph(conn, [dataset], "upstream", 1).edges
            if edge.kind == "write"
        }
    )


def list_dag_edges(conn: Connection, source_id: int, dag_id: str) -> list[KeyedEdge]:
    """List the active edges into or out of a DAG or any of its tasks."""
    graph, dag_node_id = Graph(conn), get_node_id(TaskKey(source_id, dag_id))
    graph.load_nodes([dag_node_id])
    graph.load_tasks([dag_node_id])
    records = graph.load_edges(graph.get_member_ids(dag_node_id), "upstream") + graph.load_edges(
        graph.get_member_ids(dag_node_id), "downstream"
    )
    graph.load_nodes(node_id for record in records for node_id in (record.from_id, record.to_id))
    return _build_keyed_edges(graph, records)


def load_dataset_owners(conn: Connection, datasets: Iterable[DatasetName]) -> dict[DatasetName, list[str]]:
    return load_dataset_detail(conn, datasets, "owners")


def load_dataset_detail(conn: Connection, datasets: Iterable[DatasetName], name: str) -> dict[DatasetName, Any]:
    """Return the latest value of detail `name` across each dataset's aliases. Datasets without one are omitted."""
    graph, node_ids = Graph(conn), {dataset: get_node_id(dataset) for dataset in datasets}
    graph.load_nodes(node_ids.values())
    details = graph.load_details(
        {graph.get_canonical_node(node_id).id for node_id in node_ids.values() if node_id in graph.nodes}, [name]
    )
    return {
        dataset: details[graph.get_canonical_node(node_id).id, name]
        for dataset, node_id in node_ids.items()
        if node_id in graph.nodes and (graph.get_canonical_node(node_id).id, name) in details
    }


def _get_canonical_ids(graph: Graph, node_keys: Iterable[NodeKey]) -> set[int]:
    return {graph.get_canonical_node(node_id).id for node_id in map(get_node_id, node_keys) if node_id in graph.nodes}


def _build_keyed_edges(graph: Graph, records: list[EdgeRecord]) -> list[KeyedEdge]:
    edge_keys = {
        (graph.get_canonical_node(record.from_id).id, graph.get_canonical_node(record.to_id).id, record.kind): None
        for record in records
        if record.from_id in graph.nodes and record.to_id in graph.nodes
    }
    return [
        KeyedEdge(get_node_key(graph.nodes[from_id]), get_node_key(graph.nodes[to_id]), kind)
        for from_id, to_id, kind in edge_keys
    ]
