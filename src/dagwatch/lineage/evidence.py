"""The stored evidence for an edge, the details of a job, and the history of added and retired edges."""

from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.db.bulk import in_list
from dagwatch.db.pagination import Page, paginate_query
from dagwatch.db.tables.lineage import edges
from dagwatch.lineage.details import fetch_rows_by_ids, read_details
from dagwatch.lineage.graph import DIRECTIONS, Graph, Node, build_missing_node_error
from dagwatch.lineage.schemas import LineageNode
from dagwatch.lineage.scoped_graph import ScopedGraph

_MAX_EDGE_RECORDS = 200
_EDGES_QUERY = sa.select(edges).where(in_list(edges.c.id))


class Evidence(BaseModel):
    before: LineageNode
    after: LineageNode
    kind: str
    origin: str
    is_declared: bool
    is_fading: bool
    first_seen_at: datetime
    last_seen_at: datetime
    run: str | None
    evidence: str | None
    sql: str | None


class LineageChange(BaseModel):
    at: datetime
    change: Literal["added", "retired"]
    before: LineageNode
    after: LineageNode
    kind: str
    origin: str


class JobDetail(BaseModel):
    description: str | None
    sql: str | None
    # Set only if the latest run failed.
    error: str | None


def describe_job(graph: ScopedGraph, job: Node) -> JobDetail:
    details = {
        name: value
        for (_, name), value in graph.load_details([job.id], ("description", "sql", "error", "state")).items()
    }
    error = details.get("error") if details.get("state") == "failed" else None
    return JobDetail(description=details.get("description"), sql=details.get("sql"), error=error)


def list_evidence(graph: ScopedGraph, source_id: int, target_id: int) -> list[Evidence]:
    """List each origin's record of the edges between two nodes, in both directions. A DAG includes its tasks.

    One of the nodes may be hidden.
    """
    source_node, target_node = (Graph.find_node(graph, node_id) for node_id in (source_id, target_id))
    if not graph.select_visible([source_node, target_node]):
        raise build_missing_node_error(source_id)
    graph.load_tasks(node.id for node in (source_node, target_node) if node.kind == "dag")
    target_ids = set(graph.get_member_ids(target_node.id))
    edge_ids = [
        record.id
        for direction in reversed(DIRECTIONS)
        for record in graph.load_edges(graph.get_member_ids(source_node.id), direction)
        if record.get_far_id(direction) in target_ids
    ]
    rows = sorted(
        fetch_rows_by_ids(graph.conn, _EDGES_QUERY, edge_ids[:_MAX_EDGE_RECORDS]), key=lambda row: (row.origin, row.id)
    )
    sql_details = read_details(
        graph.conn, {subject_id for row in rows for subject_id in (row.id, row.owner_id)}, ["sql"]
    )
    serialized_nodes = graph.serialize_nodes(
        graph.get_canonical_node(node_id) for row in rows for node_id in (row.from_id, row.to_id)
    )
    graph.load_nodes(row.owner_id for row in rows)
    # The run, the code and the SQL of an edge belong to the task or job that reported it.
    own_ids = {node.id for node in graph.select_visible([graph.nodes[row.owner_id] for row in rows])}
    hidden_fields: dict[str, Any] = dict.fromkeys(["run", "evidence"])
    return [
        Evidence(
            **row._asdict() | ({} if row.owner_id in own_ids else hidden_fields),
            before=serialized_nodes[graph.get_canonical_node(row.from_id).id],
            after=serialized_nodes[graph.get_canonical_node(row.to_id).id],
            sql=sql_detail.value
            if row.owner_id in own_ids
            and (sql_detail := sql_details.get((row.id, "sql")) or sql_details.get((row.owner_id, "sql")))
            else None,
        )
        for row in rows
    ]


def list_edge_changes(graph: ScopedGraph, node: Node, cursor: str | None, limit: int) -> Page[LineageChange]:
    """Ordered by time, descending."""
    graph.load_tasks([node.id])
    node_ids: sa.BindParameter[Any] = sa.bindparam(
        "ids", graph.get_member_ids(node.id), expanding=True, literal_execute=True
    )
    adjacent_edges = sa.union(
        *(sa.select(edges).where(column.in_(node_ids)) for column in (edges.c.from_id, edges.c.to_id))
    ).cte()

    def build_events_query(time_column: sa.ColumnElement[Any], change: str) -> sa.Select[*tuple[Any, ...]]:
        edge_columns = adjacent_edges.c["id", "from_id", "to_id", "kind", "origin"]
        return sa.select(time_column.label("at"), sa.literal(change).label("change"), *edge_columns).where(
            time_column.is_not(None)
        )

    events = sa.union_all(
        build_events_query(adjacent_edges.c.first_seen_at, "added"),
        build_events_query(adjacent_edges.c.retired_at, "retired"),
    ).subquery()
    order = (events.c.at, events.c.change, events.c.id)
    page = paginate_query(graph.conn, sa.select(events), order, cursor, limit, dict, descending=True)
    endpoint_ids = {row[column] for row in page.items for column in ("from_id", "to_id")}
    graph.load_nodes(endpoint_ids)
    serialized_nodes = graph.serialize_nodes(map(graph.get_canonical_node, endpoint_ids))
    items = [
        LineageChange(
            **row,
            before=serialized_nodes[graph.get_canonical_node(row["from_id"]).id],
            after=serialized_nodes[graph.get_canonical_node(row["to_id"]).id],
        )
        for row in page.items
    ]
    return Page(items=items, next=page.next)
