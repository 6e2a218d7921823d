"""Breadth-first traversal, whose cost is linear in the size of the graph even with cycles and diamonds.

A DAG is the parent of its tasks, and a task or job may be the parent of jobs. Entering a parent reaches all of its
children. Reaching a child also follows its parent's edges, but does not reach its siblings: one late table does not
delay every dbt model.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from dagwatch.lineage.graph import Direction, EdgeRecord, Graph


@dataclass
class Traversal:
    graph: Graph
    direction: Direction
    limit: int
    # If true, a DAG and its tasks count as one node.
    is_collapsed: bool = False
    # The distance of each node in edges, in ascending order. A DAG's tasks have the depth of the DAG.
    depths: dict[int, int] = field(default_factory=dict)
    edge_records: list[EdgeRecord] = field(default_factory=list)
    is_truncated: bool = False
    _followed_ids: set[int] = field(default_factory=set)
    _entered_ids: set[int] = field(default_factory=set)

    def traverse_from(self, start_ids: Iterable[int], max_depth: int | None) -> Traversal:
        level, entered_ids = 0, self._visit_nodes(start_ids, 0)
        ancestor_ids: set[int] = set()
        while (entered_ids or ancestor_ids) and not self.is_truncated and (max_depth is None or level < max_depth):
            level += 1
            entered_ids, ancestor_ids = self._traverse_level(entered_ids, ancestor_ids, level)
        return self

    def _traverse_level(self, entered_ids: set[int], ancestor_ids: set[int], level: int) -> tuple[set[int], set[int]]:
        graph, nodes = self.graph, self.graph.nodes
        dag_node_ids = {
            dag_node_id for node_id in entered_ids | ancestor_ids if (dag_node_id := nodes[node_id].dag_node)
        }
        graph.load_nodes(dag_node_ids)
        endpoint_ids = self._get_endpoint_ids(entered_ids | ancestor_ids | dag_node_ids) - self._followed_ids
        parent_ids = {
            node_id
            for node_id in self._get_endpoint_ids(entered_ids) - self._entered_ids
            if nodes[node_id].kind != "dataset"
        }
        self._followed_ids |= endpoint_ids
        self._entered_ids |= parent_ids
        excluded_origin = "structure" if self.is_collapsed else None
        forward_edges = [
            record
            for record in graph.load_edges(endpoint_ids, self.direction)
            if record.kind != "parent" and record.origin != excluded_origin
        ]
        child_edges = self._load_parent_edges(parent_ids, "downstream")
        parent_edges = self._load_parent_edges(
            {node_id for node_id in endpoint_ids if nodes[node_id].kind == "job"}, "upstream"
        )
        self.edge_records += forward_edges + child_edges + parent_edges
        next_ids = {record.get_far_id(self.direction) for record in forward_edges} | {
            record.to_id for record in child_edges
        }
        return self._visit_nodes(sorted(next_ids), level), self._visit_nodes(
            sorted({record.from_id for record in parent_edges}), level
        )

    def _load_parent_edges(self, endpoint_ids: set[int], direction: Direction) -> list[EdgeRecord]:
        # Parent edges in self.direction were already loaded by the unfiltered query.
        records = self.graph.load_edges(endpoint_ids, direction, only_parent_edges=direction != self.direction)
        return [record for record in records if record.kind == "parent"]

    def _get_endpoint_ids(self, node_ids: set[int]) -> set[int]:
        """Return the ids under which the edges of `node_ids` are stored."""
        graph = self.graph
        if self.is_collapsed:
            graph.load_tasks(node_id for node_id in node_ids if graph.nodes[node_id].kind == "dag")
            return {member_id for node_id in node_ids for member_id in graph.get_member_ids(node_id)}
        return graph.expand_aliases(node_ids)

    def _visit_nodes(self, ids: Iterable[int], level: int) -> set[int]:
        """Record `ids` at depth `level` until `limit` is reached. Returns the ids of the nodes that they resolve to."""
        graph, pending_ids = self.graph, list(ids)
        visited_ids: set[int] = set()
        # Loaded in chunks, so that a high-degree node's neighbors are read only up to the limit.
        for offset in range(0, len(pending_ids), self.limit + 1):
            chunk = pending_ids[offset : offset + self.limit + 1]
            graph.load_nodes(chunk)
            canonical_nodes = [graph.get_canonical_node(node) for node in chunk if node in graph.nodes]
            if self.is_collapsed:
                reached_ids = [node.dag_node or node.id for node in canonical_nodes]
                graph.load_nodes(reached_ids)
            else:
                dag_node_ids = [node.id for node in canonical_nodes if node.kind == "dag"]
                graph.load_tasks(dag_node_ids)
                reached_ids = [node.id for node in canonical_nodes] + [
                    task_node_id
                    for dag_node_id in dag_node_ids
                    for task_node_id in graph.get_active_task_ids(dag_node_id)
                ]
            for node in reached_ids:
                if node not in self.depths and len(self.depths) >= self.limit:
                    self.is_truncated = True
                    return visited_ids
                self.depths.setdefault(node, level)
                visited_ids.add(node)
        return visited_ids
