"""Loads nodes and edges in bulk, and caches them for the lifetime of a Graph."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from functools import cache
from typing import Any, Literal

import sqlalchemy as sa
from msgspec import Struct

from dagwatch.db.bulk import Query, in_list
from dagwatch.db.tables.lineage import edges, nodes
from dagwatch.domain.errors import NotFoundError
from dagwatch.domain.facts import DatasetName
from dagwatch.lineage.details import fetch_rows_by_ids, read_details
from dagwatch.lineage.node_keys import NodeKey, TaskKey, get_node_id

Direction = Literal["upstream", "downstream"]
DIRECTIONS: tuple[Direction, Direction] = ("upstream", "downstream")


class Node(Struct, gc=False):
    id: int
    kind: Literal["dag", "task", "job", "dataset"]
    source_id: int | None
    namespace: str | None
    name: str
    dag_id: str | None
    task_id: str | None
    dag_node: int | None
    canonical_id: int | None
    known_since: datetime | None
    retired_at: datetime | None


class EdgeRecord(Struct, gc=False):
    """An edge as reported by one origin. from_id and to_id may be alias nodes."""

    id: int
    from_id: int
    to_id: int
    kind: str
    origin: str
    last_seen_at: datetime
    is_fading: bool
    role: str

    @property
    def delivers_data(self) -> bool:
        """False for the write edge of a statement such as TRUNCATE."""
        return self.kind == "write" and self.role != "modifies"

    def get_near_id(self, direction: Direction) -> int:
        return self.from_id if direction == "downstream" else self.to_id

    def get_far_id(self, direction: Direction) -> int:
        return self.to_id if direction == "downstream" else self.from_id


_NODES_QUERY = sa.select(*(nodes.c[name] for name in Node.__struct_fields__))
_NODES_WITH_ALIASES_QUERY = sa.union_all(
    _NODES_QUERY.where(in_list(nodes.c.id)), _NODES_QUERY.where(in_list(nodes.c.canonical_id))
)
_TASKS_QUERY = _NODES_QUERY.where(in_list(nodes.c.dag_node))
_ALIASES_QUERY = _NODES_QUERY.where(in_list(nodes.c.canonical_id))


@cache
def _build_edges_query(direction: Direction, only_parent_edges: bool, has_as_of: bool) -> Query:
    near_column = edges.c.from_id if direction == "downstream" else edges.c.to_id
    query = sa.select(*(edges.c[name] for name in EdgeRecord.__struct_fields__)).where(in_list(near_column))
    if only_parent_edges:
        query = query.where(edges.c.kind == "parent")
    if has_as_of:
        as_of = sa.bindparam("as_of", type_=edges.c.retired_at.type)
        query = query.where(edges.c.first_seen_at <= as_of, edges.c.retired_at.is_(None) | (edges.c.retired_at > as_of))
    else:
        query = query.where(edges.c.retired_at.is_(None))
    return query.limit(sa.bindparam("max_rows", type_=sa.Integer))


@cache
def _build_neighbor_ids_query(direction: Direction, has_as_of: bool) -> Query:
    far_column = edges.c.to_id if direction == "downstream" else edges.c.from_id
    return _build_edges_query(direction, False, has_as_of).with_only_columns(far_column)


class Graph:
    """The lazily loaded part of the graph: its current state, or its state at `as_of`."""

    def __init__(self, conn: sa.Connection, as_of: datetime | None = None, max_edge_count: int = 200_000) -> None:
        self.conn, self.as_of, self._max_edge_count = conn, as_of, max_edge_count
        self.nodes: dict[int, Node] = {}
        # True once a single edge query has reached max_edge_count.
        self.is_truncated = False
        self._alias_ids: defaultdict[int, set[int]] = defaultdict(set)
        self._task_node_ids: dict[int, list[int]] = {}
        self._edge_records: defaultdict[tuple[Direction, bool], dict[int, list[EdgeRecord]]] = defaultdict(dict)

    def find_node(self, node_key: NodeKey | int) -> Node:
        node_id = node_key if isinstance(node_key, int) else get_node_id(node_key)
        self.load_nodes([node_id])
        if node_id not in self.nodes:
            raise build_missing_node_error(node_key)
        return self.get_canonical_node(node_id)

    def load_nodes(self, ids: Iterable[int]) -> None:
        """Load the nodes together with their canonical nodes and aliases."""
        if missing_ids := {node for node in ids if node not in self.nodes}:
            loaded_nodes = [Node(*row) for row in fetch_rows_by_ids(self.conn, _NODES_WITH_ALIASES_QUERY, missing_ids)]
            self._add_nodes(loaded_nodes)
            self.load_nodes({node.canonical_id for node in loaded_nodes if node.canonical_id})

    def load_tasks(self, dag_node_ids: Iterable[int]) -> None:
        if missing_ids := {dag_node_id for dag_node_id in dag_node_ids if dag_node_id not in self._task_node_ids}:
            self._task_node_ids |= {dag_node_id: [] for dag_node_id in missing_ids}
            task_nodes = [Node(*row) for row in fetch_rows_by_ids(self.conn, _TASKS_QUERY, missing_ids)]
            new_task_ids = [task.id for task in task_nodes if task.id not in self.nodes]
            self._add_nodes(
                task_nodes + [Node(*row) for row in fetch_rows_by_ids(self.conn, _ALIASES_QUERY, new_task_ids)]
            )
            for task in sorted(task_nodes, key=lambda task: task.name):
                self._task_node_ids[task.dag_node or 0].append(task.id)

    def get_canonical_node(self, node_id: int) -> Node:
        """Resolve an alias to its canonical node. Any other node resolves to itself."""
        node = self.nodes[node_id]
        return self.nodes[node.canonical_id] if node.canonical_id else node

    def get_ids_with_aliases(self, node_id: int) -> list[int]:
        """Return `node_id` followed by the ids of its aliases."""
        return [node_id, *self._alias_ids.get(node_id, ())]

    def expand_aliases(self, node_ids: set[int]) -> set[int]:
        return node_ids.union(*(self._alias_ids[node_id] for node_id in self._alias_ids.keys() & node_ids))

    def get_member_ids(self, node_id: int) -> list[int]:
        """Return the ids that a collapsed node represents: its own, its loaded tasks' and all their aliases'."""
        return [
            member_id
            for canonical_id in (node_id, *self._task_node_ids.get(node_id, ()))
            for member_id in self.get_ids_with_aliases(canonical_id)
        ]

    def get_active_task_ids(self, dag_node_id: int) -> list[int]:
        return [node_id for node_id in self._task_node_ids[dag_node_id] if self.is_active(self.nodes[node_id])]

    def is_active(self, node: Node) -> bool:
        if self.as_of is None or node.known_since is None:
            return node.known_since is not None and node.retired_at is None
        return node.known_since <= self.as_of and (node.retired_at is None or node.retired_at > self.as_of)

    def load_edges(
        self, ids: Collection[int], direction: Direction, *, only_parent_edges: bool = False
    ) -> list[EdgeRecord]:
        cached_records = self._edge_records[direction, only_parent_edges]
        if missing_ids := [node_id for node_id in ids if node_id not in cached_records]:
            cached_records |= {node_id: [] for node_id in missing_ids}
            query = _build_edges_query(direction, only_parent_edges, self.as_of is not None)
            rows = fetch_rows_by_ids(self.conn, query, missing_ids, max_rows=self._max_edge_count, as_of=self.as_of)
            self.is_truncated |= len(rows) >= self._max_edge_count
            for row in rows:
                record = EdgeRecord(*row)
                cached_records[record.get_near_id(direction)].append(record)
        return [record for node_id in ids for record in cached_records[node_id]]

    def fetch_neighbor_ids(self, ids: Collection[int], direction: Direction) -> set[int]:
        """Return the far ids of the edges of `ids`, which is faster than loading the edges. Nothing is cached."""
        query = _build_neighbor_ids_query(direction, self.as_of is not None)
        rows = fetch_rows_by_ids(self.conn, query, ids, max_rows=self._max_edge_count, as_of=self.as_of)
        return {node_id for (node_id,) in rows}

    def load_details(self, ids: Iterable[int], names: Collection[str]) -> dict[tuple[int, str], Any]:
        """Map (canonical node id, detail name) to the latest value stored for the node or any of its aliases."""
        rows = read_details(
            self.conn, {subject_id for node_id in ids for subject_id in self.get_ids_with_aliases(node_id)}, names
        ).values()
        return {
            (self.get_canonical_node(row.subject_id).id, row.name): row.value
            for row in sorted(rows, key=lambda row: (row.observed_at, row.subject_id))
        }

    def _add_nodes(self, loaded_nodes: list[Node]) -> None:
        for node in loaded_nodes:
            self.nodes[node.id] = node
            if node.canonical_id:
                self._alias_ids[node.canonical_id].add(node.id)


def build_missing_node_error(node_key: NodeKey | int) -> NotFoundError:
    return NotFoundError(f"The lineage graph has no {_format_node_key(node_key)}.")


def _format_node_key(node_key: NodeKey | int) -> str:
    if isinstance(node_key, DatasetName):
        return f"dataset {node_key.name!r} in the namespace {node_key.namespace!r}"
    if isinstance(node_key, TaskKey):
        return (
            f"DAG {node_key.dag_id!r}"
            if node_key.task_id is None
            else f"task {node_key.task_id!r} of {node_key.dag_id!r}"
        )
    return "such node"
