"""Substring search over node names and aliases."""

import sqlalchemy as sa

from dagwatch.db.bulk import in_list
from dagwatch.db.pagination import Page, paginate_query
from dagwatch.db.tables.lineage import nodes
from dagwatch.lineage.schemas import LineageNode
from dagwatch.lineage.scoped_graph import ScopedGraph


def search_nodes(graph: ScopedGraph, text: str, kind: str | None, cursor: str | None, limit: int) -> Page[LineageNode]:
    """Every word of `text` must match. Results are ordered by name length, so an exact match comes first."""
    query = sa.select(nodes.c.id).where(
        nodes.c.retired_at.is_(None),
        nodes.c.known_since.is_not(None) | (nodes.c.kind == "dataset"),
        *(nodes.c.search_text.contains(word, autoescape=True) for word in text.casefold().split()),
    )
    if kind:
        query = query.where(nodes.c.kind == kind)
    if graph.scope.is_restricted:
        query = query.where(in_list(nodes.c.id)).params(ids=list(graph.list_visible_ids()))
    order = (sa.func.length(nodes.c.name, type_=sa.Integer), nodes.c.name, nodes.c.id)
    page = paginate_query(
        graph.conn, query, order if text.strip() else order[1:], cursor, limit, lambda row: int(row["id"])
    )
    graph.load_nodes(page.items)
    return Page(items=list(graph.serialize_nodes(map(graph.get_canonical_node, page.items)).values()), next=page.next)
