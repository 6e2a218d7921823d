"""Resolves a job's parent, which OpenLineage identifies only by namespace and name, to a task, DAG or job node."""

from collections import defaultdict

import sqlalchemy as sa

from dagwatch.catalog.sources import get_permitted_source_ids, list_sources
from dagwatch.db.bulk import Row, in_list
from dagwatch.db.tables.lineage import nodes
from dagwatch.lineage.details import fetch_rows_by_ids

_NODES_BY_NAME_HASH_QUERY = sa.select(
    nodes.c.id,
    nodes.c.kind,
    nodes.c.source_id,
    nodes.c.namespace,
    nodes.c.name,
    nodes.c.known_since,
    nodes.c.canonical_id,
).where(in_list(nodes.c.name_hash))


def resolve_parents(conn: sa.Connection, name_hashes: set[int]) -> None:
    nodes_by_name: defaultdict[str, list[Row]] = defaultdict(list)
    for node in fetch_rows_by_ids(conn, _NODES_BY_NAME_HASH_QUERY, name_hashes):
        nodes_by_name[node.name].append(node)
    if not nodes_by_name:
        return
    permitted_ids = {source.id: get_permitted_source_ids(conn, source) for source in list_sources(conn)}
    updates = [
        {"node": job.id, "canonical_id": canonical_id}
        for same_name_nodes in nodes_by_name.values()
        for job in same_name_nodes
        if job.kind == "job"
        and (canonical_id := _find_canonical_id(job, same_name_nodes, permitted_ids.get(job.source_id, set())))
        != job.canonical_id
    ]
    if updates:
        conn.execute(nodes.update().where(nodes.c.id == sa.bindparam("node")), updates)


def resolve_all_parents(conn: sa.Connection) -> None:
    """Call this after a source was removed or its `attach_to` changed."""
    query = sa.select(nodes.c.name_hash).where(nodes.c.kind == "job", nodes.c.known_since.is_(None))
    resolve_parents(conn, set(conn.scalars(query.where(nodes.c.name_hash.is_not(None)))))


def _find_canonical_id(job: Row, same_name_nodes: list[Row], permitted_source_ids: set[int]) -> int | None:
    """Prefer candidates in the job's source. None if ambiguous, as "a.b.c" is for task b.c of a and task c of a.b."""
    if job.known_since:
        return None
    existing_nodes = [
        node
        for node in same_name_nodes
        if node.source_id in permitted_source_ids and node.known_since and node.namespace in (None, job.namespace)
    ]
    candidates = [node for node in existing_nodes if node.source_id == job.source_id] or existing_nodes
    return candidates[0].id if len(candidates) == 1 else None
