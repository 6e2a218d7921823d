"""The subgraph around a node, for the graph API and the lineage explorer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Literal, TypedDict

from dagwatch.lineage.graph import DIRECTIONS, Direction, EdgeRecord, Node
from dagwatch.lineage.node_status import NodeStatus, load_node_statuses
from dagwatch.lineage.schemas import LineageNode, format_node_id
from dagwatch.lineage.scoped_graph import ScopedGraph
from dagwatch.lineage.traversal import Traversal

Directions = Literal["upstream", "downstream", "both"]

LineageEdge = TypedDict(
    "LineageEdge",
    {"from": str, "to": str, "kind": str, "origins": list[str], "last_seen_at": datetime | None, "is_fading": bool},
)


class LineageGraph(TypedDict):
    nodes: list[LineageNode]
    edges: list[LineageEdge]
    truncated: bool


class ExploredNode(LineageNode, NodeStatus):
    # The number of neighbors that are not in the response.
    more_upstream: int
    more_downstream: int


class Exploration(TypedDict):
    start: str
    nodes: list[ExploredNode]
    edges: list[LineageEdge]
    truncated: bool


def get_neighborhood(graph: ScopedGraph, start: Node, directions: Directions, depth: int, limit: int) -> LineageGraph:
    """Each task is a node. A DAG is a node only if an edge ends at the DAG itself; it then links to its root tasks."""
    traversals = _run_traversals(graph, start, directions, depth, limit, is_collapsed=False)
    records = [record for traversal in traversals for record in traversal.edge_records]
    depths = _get_min_depths(traversals)
    for traversal in traversals:
        for record in traversal.edge_records:
            if (
                record.kind != "parent"
                and (near_node := graph.get_canonical_node(record.get_near_id(traversal.direction))).kind == "dag"
            ):
                depths.setdefault(near_node.id, 0)
    included_ids = sorted(depths, key=depths.__getitem__)[:limit]
    canonical_ids = {alias_id: node_id for node_id in included_ids for alias_id in graph.get_ids_with_aliases(node_id)}
    edges = _merge_edge_records(records, canonical_ids.get)
    return {
        "nodes": list(graph.serialize_nodes(graph.nodes[node_id] for node_id in included_ids).values()),
        "edges": edges + _build_containment_edges(graph, included_ids, edges),
        "truncated": len(depths) > limit
        or graph.is_truncated
        or any(traversal.is_truncated for traversal in traversals),
    }


def explore_neighborhood(
    graph: ScopedGraph,
    start: Node,
    directions: Directions,
    depth: int,
    limit: int,
    opened_dag_ids: set[int],
    expanded_ids: Mapping[Direction, set[int]],
) -> Exploration:
    """DAGs are collapsed unless in `opened_dag_ids`. Each node in `expanded_ids` adds its direct neighbors."""
    traversals = _run_traversals(graph, start, directions, depth, limit, is_collapsed=True)
    traversals += [
        Traversal(graph, direction, limit, is_collapsed=True).traverse_from(node_ids, 1)
        for direction, node_ids in expanded_ids.items()
    ]
    depths = _get_min_depths(traversals)
    top_level_ids = sorted(depths, key=depths.__getitem__)[:limit]
    graph.load_tasks(node_id for node_id in top_level_ids if graph.nodes[node_id].kind == "dag")
    opened_dag_ids = (opened_dag_ids | {start.dag_node or 0}) & set(top_level_ids)
    opened_dag_ids = {node.id for node in graph.select_visible([graph.nodes[node_id] for node_id in opened_dag_ids])}
    member_ids = [member_id for node_id in top_level_ids for member_id in graph.get_member_ids(node_id)]
    records = {direction: graph.load_edges(member_ids, direction) for direction in DIRECTIONS}
    graph.load_nodes(record.get_far_id(direction) for direction in DIRECTIONS for record in records[direction])

    def get_display_id(endpoint_id: int) -> int:
        canonical_node = graph.get_canonical_node(endpoint_id)
        return (
            canonical_node.dag_node
            if canonical_node.dag_node and canonical_node.dag_node not in opened_dag_ids
            else canonical_node.id
        )

    linked_ids = {
        get_display_id(record.get_far_id(direction)) for direction in DIRECTIONS for record in records[direction]
    }
    task_node_ids = [
        task_node_id
        for dag_node_id in sorted(opened_dag_ids)
        for task_node_id in graph.get_member_ids(dag_node_id)
        if graph.nodes[task_node_id].kind == "task"
        and (task_node_id in linked_ids or graph.is_active(graph.nodes[task_node_id]))
    ]
    candidate_ids = [start.id, *top_level_ids, *task_node_ids]
    included_ids = list(dict.fromkeys(candidate_ids))[:limit]
    included_id_set = set(included_ids)
    hidden_neighbors: defaultdict[tuple[int, Direction], set[int]] = defaultdict(set)
    for direction in DIRECTIONS:
        for record in records[direction]:
            if (far_id := get_display_id(record.get_far_id(direction))) not in included_id_set:
                hidden_neighbors[get_display_id(record.get_near_id(direction)), direction].add(far_id)
    edges = _merge_edge_records(
        records["downstream"],
        lambda endpoint_id: node_id if (node_id := get_display_id(endpoint_id)) in included_id_set else None,
    )
    nodes = [graph.nodes[node_id] for node_id in included_ids]
    serialized_nodes, statuses = graph.serialize_nodes(nodes), load_node_statuses(graph, nodes)
    return {
        "start": format_node_id(start.id),
        "nodes": [
            {
                **serialized_nodes[node_id],
                **statuses[node_id],
                "more_upstream": len(hidden_neighbors[node_id, "upstream"]),
                "more_downstream": len(hidden_neighbors[node_id, "downstream"]),
            }
            for node_id in included_ids
        ],
        "edges": edges + _build_containment_edges(graph, included_ids, edges),
        "truncated": len({*depths, *candidate_ids}) > limit
        or graph.is_truncated
        or any(traversal.is_truncated for traversal in traversals),
    }


def _run_traversals(
    graph: ScopedGraph, start: Node, directions: Directions, depth: int, limit: int, is_collapsed: bool
) -> list[Traversal]:
    selected_directions = DIRECTIONS if directions == "both" else (directions,)
    return [
        Traversal(graph, direction, limit, is_collapsed).traverse_from([start.id], depth)
        for direction in selected_directions
    ]


def _get_min_depths(traversals: list[Traversal]) -> dict[int, int]:
    depths: dict[int, int] = {}
    for traversal in traversals:
        depths |= {
            node_id: depth for node_id, depth in traversal.depths.items() if depth < depths.get(node_id, depth + 1)
        }
    return depths


def _merge_edge_records(
    records: Iterable[EdgeRecord], get_display_id: Callable[[int], int | None]
) -> list[LineageEdge]:
    """Merge the records of all origins into one edge per (from, to, kind)."""
    merged_edges: dict[tuple[int, int, str], LineageEdge] = {}
    for record in records:
        from_id, to_id = get_display_id(record.from_id), get_display_id(record.to_id)
        if from_id is None or to_id is None or from_id == to_id:
            continue
        if edge := merged_edges.get((from_id, to_id, record.kind)):
            edge["origins"] = sorted({*edge["origins"], record.origin})
            edge["last_seen_at"] = max(record.last_seen_at, edge["last_seen_at"] or record.last_seen_at)
            edge["is_fading"] &= record.is_fading
        else:
            merged_edges[from_id, to_id, record.kind] = _serialize_edge(
                from_id, to_id, record.kind, record.origin, record
            )
    return [merged_edges[key] for key in sorted(merged_edges)]


def _build_containment_edges(
    graph: ScopedGraph, included_ids: list[int], edges: list[LineageEdge]
) -> list[LineageEdge]:
    dag_node_ids = {node_id for node_id in included_ids if graph.nodes[node_id].kind == "dag"}
    dag_task_pairs = [
        (dag_node_id, node_id)
        for node_id in included_ids
        if (dag_node_id := graph.nodes[node_id].dag_node) is not None and dag_node_id in dag_node_ids
    ]
    non_root_ids = {edge["to"] for edge in edges if "structure" in edge["origins"]} if dag_task_pairs else set()
    return [
        _serialize_edge(dag_node_id, task_node_id, "contains", "structure", None)
        for dag_node_id, task_node_id in dag_task_pairs
        if format_node_id(task_node_id) not in non_root_ids
    ]


def _serialize_edge(from_id: int, to_id: int, kind: str, origin: str, record: EdgeRecord | None) -> LineageEdge:
    return {
        "from": format_node_id(from_id),
        "to": format_node_id(to_id),
        "kind": kind,
        "origins": [origin],
        "last_seen_at": record.last_seen_at if record else None,
        "is_fading": record.is_fading if record else False,
    }
