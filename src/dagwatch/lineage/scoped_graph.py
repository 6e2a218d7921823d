"""The graph as an access scope sees it. It is traversed whole, and a node outside the scope becomes a placeholder.

A DAG or task belongs to the teams of the DAG, a job to those of the task that runs it, and a dataset to those of every
task and job that reads or writes it.
"""

from collections.abc import Collection, Iterable
from datetime import datetime
from functools import cached_property

import sqlalchemy as sa

from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.dag_teams import NO_TEAMS, get_source_teams, load_dag_teams
from dagwatch.catalog.teams import load_team_names
from dagwatch.db.bulk import Query, in_list
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.lineage import nodes
from dagwatch.db.tables.sources import sources
from dagwatch.domain.facts import DatasetName
from dagwatch.lineage.details import fetch_rows_by_ids
from dagwatch.lineage.graph import DIRECTIONS, Direction, Graph, Node, build_missing_node_error
from dagwatch.lineage.node_keys import NodeKey, TaskKey, get_node_id
from dagwatch.lineage.schemas import LineageNode, format_node_id, serialize_nodes

_KIND_LABELS = {"dag": "DAG", "task": "task", "job": "job", "dataset": "dataset"}
# For more datasets, listing the nodes of the scope is faster than loading the writers and readers of each.
MAX_DATASET_LOOKUPS = 500

_TASK_IDS_QUERY = sa.select(nodes.c.id).where(in_list(nodes.c.dag_node), nodes.c.canonical_id.is_(None))
_ALIAS_IDS_QUERY = sa.select(nodes.c.id).where(in_list(nodes.c.canonical_id))
_DATASET_IDS_QUERY = sa.select(nodes.c.id, nodes.c.canonical_id).where(in_list(nodes.c.id), nodes.c.kind == "dataset")


class ScopedGraph(Graph):
    def __init__(
        self, conn: sa.Connection, scope: AccessScope, as_of: datetime | None = None, max_edge_count: int = 200_000
    ) -> None:
        super().__init__(conn, as_of, max_edge_count)
        self.scope = scope
        self._team_ids: dict[int, frozenset[int]] = {}
        # For a dataset, the teams that write it.
        self._writer_team_ids: dict[int, frozenset[int]] = {}

    def find_node(self, node_key: NodeKey | int) -> Node:
        """A hidden node is reported like one that does not exist."""
        node = super().find_node(node_key)
        if not self.select_visible([node]):
            raise build_missing_node_error(node_key)
        return node

    def select_visible(self, graph_nodes: Collection[Node]) -> list[Node]:
        if not self.scope.is_restricted:
            return list(graph_nodes)
        canonical_nodes = [self.get_canonical_node(node.id) for node in graph_nodes]
        self._load_teams(canonical_nodes)
        pairs = zip(graph_nodes, canonical_nodes, strict=True)
        return [node for node, canonical in pairs if self.scope.has_any_team(self._team_ids[canonical.id])]

    def select_visible_datasets(self, names: Collection[DatasetName]) -> set[DatasetName]:
        if not self.scope.is_restricted:
            return set(names)
        names_by_id = {get_node_id(name): name for name in names}
        if len(names_by_id) > MAX_DATASET_LOOKUPS:
            return {names_by_id[node_id] for node_id in self.list_visible_ids() & names_by_id.keys()}
        self.load_nodes(names_by_id)
        known_nodes = [self.nodes[node_id] for node_id in names_by_id if node_id in self.nodes]
        return {names_by_id[node.id] for node in self.select_visible(known_nodes)}

    def serialize_nodes(self, graph_nodes: Iterable[Node]) -> dict[int, LineageNode]:
        graph_nodes = list(graph_nodes)
        visible_nodes = serialize_nodes(self.conn, self.select_visible(graph_nodes))
        return {node.id: visible_nodes.get(node.id) or self._build_placeholder(node) for node in graph_nodes}

    def list_visible_ids(self) -> set[int]:
        """Return the ids of all nodes of a restricted scope, with their aliases."""
        dag_query = sa.select(dags.c.source_id, dags.c.dag_id).where(self.scope.includes_dag(dags.c.id))
        dag_node_ids = [get_node_id(TaskKey(source_id, dag_id)) for source_id, dag_id in self.conn.execute(dag_query)]
        own_sources = sa.select(sources.c.id).where(self.scope.includes_source(sources.c.id, entirely=True))
        job_ids: Collection[int] = ()
        if source_ids := self.conn.scalars(own_sources).all():
            job_ids = self.conn.scalars(
                sa.select(nodes.c.id).where(nodes.c.kind == "job", nodes.c.source_id.in_(source_ids))
            ).all()
        # The tasks of the scope's DAGs and the datasets next to a visible node need no check, so they are not loaded.
        frontier = {*dag_node_ids, *self._fetch_ids(_TASK_IDS_QUERY, dag_node_ids), *self._select_visible_ids(job_ids)}
        actor_ids: set[int] = set()
        dataset_ids: set[int] = set()
        while frontier:
            frontier |= self._fetch_ids(_ALIAS_IDS_QUERY, frontier)
            actor_ids |= frontier
            neighbor_ids = {key for direction in DIRECTIONS for key in self.fetch_neighbor_ids(frontier, direction)}
            neighbor_ids -= actor_ids
            for node_id, canonical_id in fetch_rows_by_ids(self.conn, _DATASET_IDS_QUERY, neighbor_ids):
                neighbor_ids.remove(node_id)
                dataset_ids.add(canonical_id or node_id)
            frontier = self._select_visible_ids(neighbor_ids) - actor_ids
        return actor_ids.union(job_ids, dataset_ids, self._fetch_ids(_ALIAS_IDS_QUERY, dataset_ids))

    def _fetch_ids(self, query: Query, ids: Iterable[int]) -> set[int]:
        return {node_id for (node_id,) in fetch_rows_by_ids(self.conn, query, ids)}

    def _select_visible_ids(self, node_ids: Collection[int]) -> set[int]:
        """Return the canonical ids of the visible nodes among `node_ids`."""
        self.load_nodes(node_ids)
        canonical_nodes = [self.get_canonical_node(node_id) for node_id in node_ids if node_id in self.nodes]
        return {node.id for node in self.select_visible(canonical_nodes)}

    @cached_property
    def _team_names(self) -> dict[int, str]:
        return load_team_names(self.conn)

    def _build_placeholder(self, node: Node) -> LineageNode:
        canonical_id = self.get_canonical_node(node.id).id
        team_ids = self._writer_team_ids.get(canonical_id) or self._team_ids[canonical_id]
        team_names = sorted(self._team_names[team_id] for team_id in team_ids)
        return {
            "id": format_node_id(node.id),
            "kind": node.kind,
            "name": f"A {_KIND_LABELS[node.kind]} of {', '.join(team_names) or 'no team'}",
            "namespace": None,
            "source": None,
            "dag_id": None,
            "task_id": None,
            "hidden_teams": team_names,
        }

    def _list_neighbors(
        self, node_ids: Collection[int], direction: Direction, *, only_parent_edges: bool = False
    ) -> list[tuple[int, Node]]:
        """Return (canonical id of one of `node_ids`, canonical neighbor) for each edge."""
        records = self.load_edges(self.expand_aliases(set(node_ids)), direction, only_parent_edges=only_parent_edges)
        self.load_nodes(record.get_far_id(direction) for record in records)
        return [
            (self.get_canonical_node(record.get_near_id(direction)).id, self.get_canonical_node(far_id))
            for record in records
            if (far_id := record.get_far_id(direction)) in self.nodes
        ]

    def _load_teams(self, canonical_nodes: Iterable[Node]) -> None:
        new_nodes = {node.id: node for node in canonical_nodes if node.id not in self._team_ids}.values()
        if not new_nodes:
            return
        actors = [node for node in new_nodes if node.kind != "dataset"]
        teams_by_source = load_dag_teams(self.conn, {(node.source_id, node.dag_id) for node in actors})
        job_source_ids = {node.source_id for node in actors if not node.dag_id}
        source_teams = {source_id: get_source_teams(teams_by_source, source_id) for source_id in job_source_ids}
        # Set before the neighbors are loaded, so that a cycle of parent edges ends.
        for node in new_nodes:
            dag_teams = teams_by_source[node.source_id].get(node.dag_id, NO_TEAMS)
            self._team_ids[node.id] = dag_teams if node.dag_id else source_teams.get(node.source_id, NO_TEAMS)
        job_ids = [node.id for node in new_nodes if node.kind == "job"]
        self._inherit_teams(self._list_neighbors(job_ids, "upstream", only_parent_edges=True))
        dataset_ids = [node.id for node in new_nodes if node.kind == "dataset"]
        writers, readers = (self._list_neighbors(dataset_ids, direction) for direction in DIRECTIONS)
        self._inherit_teams(writers)
        self._writer_team_ids |= {node_id: self._team_ids[node_id] for node_id in dataset_ids}
        self._inherit_teams(readers)

    def _inherit_teams(self, pairs: Collection[tuple[int, Node]]) -> None:
        pairs = [(node_id, neighbor) for node_id, neighbor in pairs if neighbor.kind != "dataset"]
        self._load_teams(neighbor for _, neighbor in pairs)
        # A job's parent can be another of these jobs, so repeat until nothing is inherited.
        while missing := [(key, node) for key, node in pairs if not self._team_ids[node.id] <= self._team_ids[key]]:
            for node_id, neighbor in missing:
                self._team_ids[node_id] |= self._team_ids[neighbor.id]
