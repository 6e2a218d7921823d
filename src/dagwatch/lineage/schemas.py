"""The API representation of nodes. These are dicts, not models, because a graph response has thousands of them."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NotRequired, TypedDict

import sqlalchemy as sa

from dagwatch.db.tables.sources import sources
from dagwatch.lineage.graph import Node

_SOURCES_QUERY = sa.select(sources.c.id, sources.c.name)


class LineageNode(TypedDict):
    id: str
    kind: Literal["dag", "task", "job", "dataset"]
    name: str
    namespace: str | None
    source: str | None
    dag_id: str | None
    task_id: str | None
    # Present only on a placeholder for a node that the caller may not see: the teams that own it.
    hidden_teams: NotRequired[list[str]]


@lru_cache(maxsize=10_000)
def format_node_id(node_id: int) -> str:
    return f"{node_id:016x}"


def serialize_nodes(conn: sa.Connection, nodes: Iterable[Node]) -> dict[int, LineageNode]:
    source_names = {row.id: row.name for row in conn.execute(_SOURCES_QUERY)}
    return {
        node.id: {
            "id": format_node_id(node.id),
            "kind": node.kind,
            "name": node.name,
            "namespace": node.namespace,
            "source": source_names.get(node.source_id),
            "dag_id": node.dag_id,
            "task_id": node.task_id,
        }
        for node in nodes
    }
