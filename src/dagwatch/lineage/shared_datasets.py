"""Decides what a source may change about a dataset, which all sources share.

A source may always add its own edges. The rules here keep it from replacing another source's metadata, and from
redirecting another source's edges with a symlink. They do not protect the sources that it may attach to.
"""

from collections.abc import Collection
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dagwatch.catalog.sources import Source, get_permitted_source_ids
from dagwatch.db.bulk import in_list
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.lineage import alias_pairs, details, edges
from dagwatch.db.tables.sources import sources
from dagwatch.lineage.aliases import store_alias_pairs
from dagwatch.lineage.details import fetch_rows_by_ids
from dagwatch.lineage.graph import Graph

# (dataset id, detail name) -> (observed_at, value)
DatasetDetails = dict[tuple[int, str], tuple[datetime, Any]]

# `reporter_id` is null if the reporter is unknown or has been removed.
_SELECT_REPORTERS = (
    sa.select(*details.c["subject_id", "name", "observed_at"], sources.c.id.label("reporter_id"))
    .outerjoin_from(details, sources, sources.c.id == details.c.reported_by)
    .where(in_list(details.c.subject_id))
)
_SELECT_WRITERS, _SELECT_READERS = (
    sa.select(edges.c.source_id).distinct().where(in_list(column), edges.c.retired_at.is_(None))
    for column in (edges.c.to_id, edges.c.from_id)
)
_SELECT_PAIRS = sa.select(*alias_pairs.c["alias_id", "target_id"]).where(in_list(alias_pairs.c.alias_id))


def store_dataset_details(conn: sa.Connection, source: Source, values: DatasetDetails) -> None:
    """A value belongs to the source that reported it. Only the dataset's sole writer can take it over."""
    if not values:
        return
    permitted_ids, rows = get_permitted_source_ids(conn, source), []
    stored_rows = {row[:2]: row for row in fetch_rows_by_ids(conn, _SELECT_REPORTERS, {key[0] for key in values})}
    for (dataset_id, name), (observed_at, value) in values.items():
        if (stored := stored_rows.get((dataset_id, name))) and stored.reporter_id not in permitted_ids:
            writer_ids = _load_source_ids(conn, _SELECT_WRITERS, [dataset_id])
            if not writer_ids <= permitted_ids or (stored.reporter_id and not writer_ids):
                continue
        rows.append(
            {
                "subject_id": dataset_id,
                "name": name,
                "reported_by": source.id,
                "observed_at": observed_at,
                "value": value,
            }
        )
    upsert_rows(conn, details, rows, if_greater="observed_at")


def store_symlinks(conn: sa.Connection, source: Source, symlinks: set[tuple[int, int]]) -> None:
    """Ignores a symlink if another source writes the dataset under either name, or if others read it under both."""
    stored_pairs = {tuple(row) for row in fetch_rows_by_ids(conn, _SELECT_PAIRS, {pair[0] for pair in symlinks})}
    if not (new_pairs := sorted(symlinks - stored_pairs)):
        return
    permitted_ids = get_permitted_source_ids(conn, source)
    # One at a time, because each merge changes the aliases that the next one would redirect.
    for pair in new_pairs:
        graph = Graph(conn)
        graph.load_nodes(pair)
        sides = [graph.get_ids_with_aliases(graph.get_canonical_node(node_id).id) for node_id in pair]
        has_other_writer = any(_load_source_ids(conn, _SELECT_WRITERS, ids) - permitted_ids for ids in sides)
        if not has_other_writer and not all(
            _load_source_ids(conn, _SELECT_READERS, ids) - permitted_ids for ids in sides
        ):
            store_alias_pairs(conn, {pair}, [])


def _load_source_ids(conn: sa.Connection, query: sa.Executable, dataset_ids: Collection[int]) -> set[int]:
    return {row.source_id for row in fetch_rows_by_ids(conn, query, dataset_ids)}
