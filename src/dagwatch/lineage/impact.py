"""Impact analysis: the nodes downstream of a node, their owners, and how many tasks report no lineage."""

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.db.tables.lineage import edges, nodes
from dagwatch.domain.csv_output import format_csv_row
from dagwatch.lineage.cache import GraphQueryCache
from dagwatch.lineage.graph import DIRECTIONS, Node
from dagwatch.lineage.node_status import load_catalog_dags
from dagwatch.lineage.schemas import LineageNode
from dagwatch.lineage.scoped_graph import ScopedGraph
from dagwatch.lineage.traversal import Traversal

MAX_AFFECTED_NODES = 50_000
_CSV_COLUMNS = ("kind", "name", "namespace", "source", "dag_id", "task_id", "owners", "depth", "via")
# A task reports lineage if it reads or writes a dataset, or runs a job.
_LINEAGE_EDGE_KINDS = ("read", "write", "parent")
_TASK_COUNTS_CACHE = GraphQueryCache[tuple[int, int]](max_size=1)


class AffectedNode(LineageNode):
    # A dataset without owners inherits those of its writer.
    owners: list[str]
    depth: int
    # The name of its predecessor on a shortest path from the start node.
    via: str | None


class Coverage(BaseModel):
    """Counts the tasks that report no lineage. The impact may be incomplete, since they can access any dataset."""

    tasks: int
    tasks_without_lineage: int
    all_tasks: int
    all_tasks_without_lineage: int
    summary: str


class Impact(BaseModel):
    start: LineageNode
    items: list[AffectedNode]
    coverage: Coverage
    truncated: bool


def compute_impact(graph: ScopedGraph, start: Node, limit: int = MAX_AFFECTED_NODES) -> Impact:
    traversal = Traversal(graph, "downstream", limit + 1).traverse_from([start.id], None)
    reached_nodes = [graph.nodes[node] for node in traversal.depths]
    serialized_nodes = graph.serialize_nodes(reached_nodes)
    visible_nodes = graph.select_visible(reached_nodes)
    dags_by_node = load_catalog_dags(graph.conn, visible_nodes)
    details = graph.load_details((node.id for node in visible_nodes if not node.dag_id), ["owners"])
    predecessors = _find_predecessors(traversal)
    owners: dict[int, list[str]] = {}
    items: list[AffectedNode] = []
    for node in reached_nodes:
        predecessor, is_producer = predecessors.get(node.id) or (graph.nodes.get(node.dag_node or 0), False)
        direct_owners = dags_by_node[node.id].owners if node.id in dags_by_node else details.get((node.id, "owners"))
        owners[node.id] = direct_owners or (owners.get(predecessor.id, []) if predecessor and is_producer else [])
        depth, predecessor_name = traversal.depths[node.id], predecessor.name if predecessor else None
        if predecessor and graph.scope.is_restricted:
            serialized_predecessor = serialized_nodes.get(predecessor.id) or serialized_nodes[node.id]
            predecessor_name = (
                serialized_predecessor["name"] if "hidden_teams" in serialized_predecessor else predecessor_name
            )
        if depth and (node.dag_id is None or graph.is_active(node)):
            items.append(
                {**serialized_nodes[node.id], "owners": owners[node.id], "depth": depth, "via": predecessor_name}
            )
    items.sort(key=lambda item: (item["depth"], item["name"]))
    coverage = _compute_coverage(
        graph, [node.id for node in reached_nodes if node.kind == "task" and graph.is_active(node)]
    )
    is_truncated = traversal.is_truncated or graph.is_truncated
    return Impact(start=serialized_nodes[start.id], items=items, coverage=coverage, truncated=is_truncated)


def format_impact_csv(impact: Impact) -> str:
    items = ({**item, "owners": ", ".join(item["owners"])} for item in impact.items)
    return "".join(map(format_csv_row, [_CSV_COLUMNS, *([item[column] for column in _CSV_COLUMNS] for item in items)]))


def _find_predecessors(traversal: Traversal) -> dict[int, tuple[Node, bool]]:
    """Map each node id to its predecessor on a shortest path, and whether that predecessor writes or runs it."""
    graph = traversal.graph
    predecessors: dict[int, tuple[Node, bool]] = {}
    for record in traversal.edge_records:
        if record.from_id in graph.nodes and record.to_id in graph.nodes:
            source_node, target_node = graph.get_canonical_node(record.from_id), graph.get_canonical_node(record.to_id)
            depths = traversal.depths.get(source_node.id, -1), traversal.depths.get(target_node.id, -1)
            if depths[0] < depths[1]:
                predecessors.setdefault(target_node.id, (source_node, record.kind in ("write", "parent")))
            elif record.kind == "parent" and depths[0] > depths[1]:
                predecessors.setdefault(source_node.id, (target_node, False))
    return predecessors


def _compute_coverage(graph: ScopedGraph, task_node_ids: list[int]) -> Coverage:
    node_ids = [node_id for task_node_id in task_node_ids for node_id in graph.get_ids_with_aliases(task_node_id)]
    ids_with_lineage = {
        graph.get_canonical_node(record.get_near_id(direction)).id
        for direction in DIRECTIONS
        for record in graph.load_edges(node_ids, direction)
        if record.kind in _LINEAGE_EDGE_KINDS
    }
    total_count, total_without_lineage = _TASK_COUNTS_CACHE.get(graph.conn, None) or _count_tasks(graph.conn)
    count_without_lineage = len(task_node_ids) - len(ids_with_lineage)
    summary = f"{count_without_lineage:,} of {len(task_node_ids):,} tasks report no lineage here, "
    summary += f"and {total_without_lineage:,} of {total_count:,} in all DAGs."
    return Coverage(
        tasks=len(task_node_ids),
        tasks_without_lineage=count_without_lineage,
        all_tasks=total_count,
        all_tasks_without_lineage=total_without_lineage,
        summary=summary,
    )


def _count_tasks(conn: sa.Connection) -> tuple[int, int]:
    """Return the number of active tasks, and the number of those that report no lineage."""
    edge_conditions = (edges.c.kind.in_(_LINEAGE_EDGE_KINDS), edges.c.retired_at.is_(None))
    # The task is owner_id on its read and write edges, and from_id on the parent edge to its job.
    task_column = sa.case((edges.c.kind == "parent", edges.c.from_id), else_=edges.c.owner_id)
    tasks_with_lineage = sa.select(sa.func.coalesce(nodes.c.canonical_id, nodes.c.id)).where(
        nodes.c.id.in_(sa.select(task_column).where(*edge_conditions))
    )
    count_query = sa.select(sa.func.count()).select_from(nodes)
    count_query = count_query.where(
        nodes.c.dag_node.is_not(None), nodes.c.known_since.is_not(None), nodes.c.retired_at.is_(None)
    )
    total_count = conn.execute(count_query).scalar_one()
    total_without_lineage = (
        total_count - conn.execute(count_query.where(nodes.c.id.in_(tasks_with_lineage.correlate(None)))).scalar_one()
    )
    return _TASK_COUNTS_CACHE.put(conn, None, (total_count, total_without_lineage), total_count)
