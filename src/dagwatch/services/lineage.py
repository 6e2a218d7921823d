"""Lineage graph queries and dataset aliases."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import Field
from sqlalchemy import Connection

from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.sources import get_source
from dagwatch.db.pagination import Page, paginate_list
from dagwatch.domain.errors import DagwatchError, NotFoundError
from dagwatch.lineage import aliases
from dagwatch.lineage.graph import Direction, Node
from dagwatch.lineage.node_keys import TaskKey
from dagwatch.lineage.node_lookup import resolve_node
from dagwatch.lineage.schemas import LineageNode
from dagwatch.lineage.scoped_graph import ScopedGraph
from dagwatch.lineage.search import search_nodes
from dagwatch.services.access import Audit, Context, service
from dagwatch.services.parameters import Cursor, Limit
lazy from dagwatch.lineage import datasets, evidence, impact, node_status, subgraph

NodeId = Annotated[str, Field(pattern=r"^[0-7][0-9a-f]{15}$")]
NodeIds = Annotated[tuple[NodeId, ...], Field(max_length=200)]
Depth = Annotated[int, Field(ge=0, description="Maximum traversal depth. A DAG and its tasks count as one level.")]
AsOf = Annotated[datetime | None, Field(description="Return the graph as of this time")]


@dataclass
class NodeSelector:
    """Selects a node by id, by namespace and name, or by source, dag_id and task_id."""

    node: NodeId | None = None
    namespace: str | None = None
    name: str | None = None
    source: str | None = None
    dag_id: str | None = None
    task_id: str | None = None

    def get_node(self, graph: ScopedGraph) -> Node:
        if self.node:
            return graph.find_node(int(self.node, 16))
        return resolve_node(graph, self.source, self.dag_id, self.task_id, self.namespace, self.name)

    def get_dataset(self, graph: ScopedGraph) -> Node:
        node = self.get_node(graph)
        if node.kind != "dataset":
            raise NotFoundError(f"{node.name!r} is a {node.kind}, not a dataset.")
        return node


def _create_graph(conn: Connection, scope: AccessScope, as_of: datetime | None, limit: int = 10_000) -> ScopedGraph:
    if as_of and not 1970 <= as_of.year < 9000:
        raise DagwatchError(f"as_of is out of range: year {as_of.year} is not between 1970 and 8999.")
    return ScopedGraph(
        conn, scope, as_of and as_of.replace(tzinfo=as_of.tzinfo or UTC), max_edge_count=2000 + 50 * limit
    )


@service("can_view_pipelines", per_team=True)
def get_lineage_graph(
    context: Context,
    start: NodeSelector,
    direction: subgraph.Directions = "both",
    depth: Depth = 10,
    limit: Annotated[int, Field(ge=1, le=100_000)] = 1000,
    as_of: AsOf = None,
) -> subgraph.LineageGraph:
    with context.db.read() as conn:
        graph = _create_graph(conn, context.scope, as_of, limit)
        return subgraph.get_neighborhood(graph, start.get_node(graph), direction, depth, limit)


@service("can_view_pipelines", per_team=True)
def explore_lineage(
    context: Context,
    start: NodeSelector,
    direction: subgraph.Directions = "both",
    depth: Depth = 2,
    limit: Annotated[int, Field(ge=1, le=2000)] = 500,
    as_of: AsOf = None,
    open: NodeIds = (),
    up: NodeIds = (),
    down: NodeIds = (),
) -> subgraph.Exploration:
    """Return a subgraph with node status. Only DAGs in `open` show tasks; nodes in `up` and `down` add one level."""
    with context.db.read() as conn:
        graph = _create_graph(conn, context.scope, as_of, limit)
        open_dag_ids, upstream_ids, downstream_ids = (
            {int(node, 16) for node in node_ids} for node_ids in (open, up, down)
        )
        expanded: dict[Direction, set[int]] = {"upstream": upstream_ids, "downstream": downstream_ids}
        return subgraph.explore_neighborhood(
            graph, start.get_node(graph), direction, depth, limit, open_dag_ids, expanded
        )


@service("can_view_pipelines", per_team=True)
def search_lineage(
    context: Context,
    q: Annotated[str, Field(max_length=500)] = "",
    kind: Literal["dag", "task", "job", "dataset"] | None = None,
    cursor: Cursor = None,
    limit: Limit = 50,
) -> Page[LineageNode]:
    with context.db.read() as conn:
        return search_nodes(ScopedGraph(conn, context.scope), q, kind, cursor, limit)


@service("can_view_pipelines", per_team=True)
def list_edge_evidence(
    context: Context, before: NodeId, after: NodeId, as_of: AsOf = None, cursor: Cursor = None, limit: Limit = 200
) -> Page[evidence.Evidence]:
    with context.db.read() as conn:
        graph = _create_graph(conn, context.scope, as_of)
        edge_evidence = evidence.list_evidence(graph, int(before, 16), int(after, 16))
    return paginate_list(edge_evidence, cursor, limit)


@service("can_view_pipelines", per_team=True)
def list_lineage_changes(
    context: Context, start: NodeSelector, cursor: Cursor = None, limit: Limit = 50
) -> Page[evidence.LineageChange]:
    with context.db.read() as conn:
        graph = ScopedGraph(conn, context.scope)
        return evidence.list_edge_changes(graph, start.get_node(graph), cursor, limit)


@service("can_view_pipelines", per_team=True)
def list_unresolved_dependencies(
    context: Context, source: str | None = None, dag_id: str | None = None, cursor: Cursor = None, limit: Limit = 100
) -> Page[node_status.BrokenLink]:
    if (source is None) != (dag_id is None):
        raise DagwatchError("Give both source and dag_id, or neither.")
    with context.db.read() as conn:
        dag = TaskKey(get_source(conn, source).id, dag_id) if source and dag_id else None
        return paginate_list(node_status.find_broken_links(ScopedGraph(conn, context.scope), dag), cursor, limit)


@service("can_view_pipelines", per_team=True)
def get_dataset(context: Context, start: NodeSelector) -> datasets.DatasetDetail:
    with context.db.read() as conn:
        graph = ScopedGraph(conn, context.scope)
        return datasets.describe_dataset(graph, start.get_dataset(graph))


@service("can_view_pipelines", per_team=True)
def get_job(context: Context, start: NodeSelector) -> evidence.JobDetail:
    with context.db.read() as conn:
        graph = ScopedGraph(conn, context.scope)
        return evidence.describe_job(graph, start.get_node(graph))


@service("can_view_pipelines", per_team=True)
def trace_column(context: Context, start: NodeSelector, column: str) -> datasets.ColumnTrace:
    with context.db.read() as conn:
        graph = ScopedGraph(conn, context.scope)
        return datasets.trace_column(graph, start.get_dataset(graph), column)


@service("can_view_pipelines", per_team=True)
def get_impact(
    context: Context,
    start: NodeSelector,
    limit: Annotated[int, Field(ge=1, le=impact.MAX_AFFECTED_NODES)] = impact.MAX_AFFECTED_NODES,
) -> impact.Impact:
    with context.db.read() as conn:
        graph = ScopedGraph(conn, context.scope)
        return impact.compute_impact(graph, start.get_node(graph), limit)


@service("can_view_pipelines", per_team=True)
def export_impact(context: Context, start: NodeSelector) -> str:
    with context.db.read() as conn:
        graph = ScopedGraph(conn, context.scope)
        return impact.format_impact_csv(impact.compute_impact(graph, start.get_node(graph)))


@service("can_view_pipelines")
def list_aliases(context: Context, cursor: Cursor = None, limit: Limit = 1000) -> Page[aliases.Alias]:
    with context.db.read() as conn:
        return paginate_list(aliases.list_aliases(conn), cursor, limit)


@service("can_admin", Audit("add alias", ["namespace", "name"]))
def add_alias(context: Context, alias: aliases.Alias) -> aliases.Alias:
    with context.write_item("list of aliases", _read_alias_targets) as conn:
        return aliases.add_alias(conn, alias)


@service("can_admin", Audit("remove alias", ["namespace", "name"]))
def remove_alias(context: Context, namespace: str, name: str | None = None) -> None:
    with context.write_item("list of aliases", _read_alias_targets) as conn:
        aliases.remove_alias(conn, namespace, name)


def _read_alias_targets(conn: Connection) -> dict[str, str]:
    return {
        f"{alias.namespace} {alias.name or ''}".strip(): f"{alias.to_namespace} {alias.to_name or ''}".strip()
        for alias in aliases.list_aliases(conn)
    }
