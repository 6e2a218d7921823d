"""Merges dataset names that normalization cannot match into one node, using symlinks and administrators' rules."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.db.bulk import Row, in_list
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.statements import build_insert
from dagwatch.db.tables.lineage import alias_pairs, aliases, nodes
from dagwatch.domain.dataset_names import canonicalize_dataset, canonicalize_namespace, is_table
from dagwatch.domain.errors import ConflictError, DagwatchError, NotFoundError
from dagwatch.domain.facts import DatasetName
from dagwatch.lineage.details import fetch_rows_by_ids
from dagwatch.lineage.node_keys import build_node_row, compute_hash_id, get_node_id

_SYMLINK_RULE_ID = 0
_MAX_NAME_LENGTH = 4000
_ALIAS_PAIRS_QUERY = sa.select(alias_pairs).where(in_list(alias_pairs.c.alias_id) | in_list(alias_pairs.c.target_id))
_NODE_NAMES_QUERY = sa.select(nodes.c.id, nodes.c.namespace, nodes.c.name, nodes.c.canonical_id).where(
    in_list(nodes.c.id)
)

# (alias_id, target_id, rule_id)
AliasPair = tuple[int, int, int]


class Alias(BaseModel):
    """An alias rule. If `name` and `to_name` are null, it applies to every dataset in `namespace`."""

    namespace: str
    name: str | None = None
    to_namespace: str
    to_name: str | None = None


def list_aliases(conn: sa.Connection) -> list[Alias]:
    rows = conn.execute(sa.select(aliases).order_by(aliases.c.namespace, aliases.c.name))
    return [Alias(**row._mapping) for row in rows]


def add_alias(conn: sa.Connection, alias: Alias) -> Alias:
    for field, value in alias:
        if value is not None and not 0 < len(value.strip()) <= _MAX_NAME_LENGTH:
            raise DagwatchError(f"Each namespace and name must have 1 to {_MAX_NAME_LENGTH:,} characters.", field=field)
    if (alias.name is None) != (alias.to_name is None):
        raise DagwatchError(
            "Enter both names to alias a dataset, or neither to alias a namespace.",
            field="name" if alias.name is None else "to_name",
            detail="Set both name and to_name to alias a dataset, or neither to alias a namespace.",
        )
    alias_name, target_name = (
        _normalize_name(alias.namespace, alias.name),
        _normalize_name(alias.to_namespace, alias.to_name),
    )
    if alias_name == target_name:
        raise DagwatchError(
            "The alias and its target have the same canonical name, so no alias is needed.",
            field="to_name" if alias.to_name else "to_namespace",
        )
    acquire_lock(conn, Lock.LINEAGE_ALIASES)
    rule = {
        "id": compute_hash_id(*alias_name),
        "namespace": alias_name[0],
        "name": alias_name[1],
        "to_namespace": target_name[0],
        "to_name": target_name[1],
    }
    if not conn.execute(
        build_insert(conn, aliases).values(rule).on_conflict_do_nothing().returning(aliases.c.id)
    ).first():
        raise ConflictError(
            f"An alias for {' '.join(filter(None, alias_name))} already exists. Remove it first.",
            field="name" if alias.name else "namespace",
        )
    if alias_name[1] is not None and target_name[1] is not None:
        pair = DatasetName(alias_name[0], alias_name[1]), DatasetName(target_name[0], target_name[1])
        conn.execute(build_insert(conn, nodes).on_conflict_do_nothing(), [build_node_row(name) for name in pair])
        _insert_alias_pairs(conn, {(get_node_id(pair[0]), get_node_id(pair[1]), compute_hash_id(*alias_name))})
    else:
        datasets_query = sa.select(nodes).where(
            nodes.c.kind == "dataset", nodes.c.namespace.in_([alias_name[0], target_name[0]])
        )
        _insert_alias_pairs(conn, _apply_namespace_rules(conn, [row._asdict() for row in conn.execute(datasets_query)]))
    return Alias.model_validate(rule)


def remove_alias(conn: sa.Connection, namespace: str, name: str | None) -> None:
    acquire_lock(conn, Lock.LINEAGE_ALIASES)
    rule_id = compute_hash_id(*_normalize_name(namespace, name))
    if not conn.execute(aliases.delete().where(aliases.c.id == rule_id)).rowcount:
        raise NotFoundError(f"There is no alias for {namespace} {name or ''}".strip() + ".")
    deleted_pairs = conn.execute(
        alias_pairs.delete()
        .where(alias_pairs.c.rule_id == rule_id)
        .returning(alias_pairs.c.alias_id, alias_pairs.c.target_id)
    )
    _update_canonical_ids(conn, {node_id for pair in deleted_pairs for node_id in pair})


def store_alias_pairs(conn: sa.Connection, symlinks: set[tuple[int, int]], new_datasets: list[dict[str, Any]]) -> None:
    pairs = {(alias_id, target_id, _SYMLINK_RULE_ID) for alias_id, target_id in symlinks if alias_id != target_id}
    _insert_alias_pairs(conn, pairs | _apply_namespace_rules(conn, new_datasets))


def _normalize_name(namespace: str, name: str | None) -> tuple[str, str | None]:
    if name is None:
        return canonicalize_namespace(namespace), None
    dataset = canonicalize_dataset(namespace, name)
    return dataset.namespace, dataset.name


def _apply_namespace_rules(conn: sa.Connection, datasets: Iterable[Mapping[str, Any]]) -> set[AliasPair]:
    """Create a node in both namespaces for each dataset that a namespace rule matches, so either name resolves."""
    pending_names = [DatasetName(dataset["namespace"], dataset["name"]) for dataset in datasets]
    rules = conn.execute(sa.select(aliases).where(aliases.c.name.is_(None))).all() if pending_names else []
    seen_names, pairs = set(pending_names), set()
    while rules and pending_names:
        dataset = pending_names.pop()
        for rule in rules:
            if dataset.namespace in (rule.namespace, rule.to_namespace):
                pair = (
                    canonicalize_dataset(rule.namespace, dataset.name),
                    canonicalize_dataset(rule.to_namespace, dataset.name),
                )
                pairs.add((get_node_id(pair[0]), get_node_id(pair[1]), rule.id))
                pending_names += set(pair) - seen_names
                seen_names.update(pair)
    if pairs:
        conn.execute(
            build_insert(conn, nodes).on_conflict_do_nothing(),
            [build_node_row(name) for name in sorted(seen_names, key=get_node_id)],
        )
    return pairs


def _insert_alias_pairs(conn: sa.Connection, pairs: set[AliasPair]) -> None:
    pairs = pairs - {tuple(row) for row in fetch_rows_by_ids(conn, _ALIAS_PAIRS_QUERY, {pair[0] for pair in pairs})}
    if pairs:
        acquire_lock(conn, Lock.LINEAGE_ALIASES)
        rows = [dict(zip(alias_pairs.c.keys(), pair, strict=True)) for pair in pairs]
        conn.execute(build_insert(conn, alias_pairs).on_conflict_do_nothing(), rows)
        _update_canonical_ids(conn, {node_id for pair in pairs for node_id in pair[:2]})


def _update_canonical_ids(conn: sa.Connection, changed_ids: set[int]) -> None:
    """Recompute canonical_id in the connected components of `changed_ids`. The first node by sort key is canonical."""
    pairs: set[AliasPair] = set()
    visited_ids, frontier = set(changed_ids), changed_ids
    while frontier:
        frontier_pairs = {
            (row.alias_id, row.target_id, row.rule_id) for row in fetch_rows_by_ids(conn, _ALIAS_PAIRS_QUERY, frontier)
        }
        pairs |= frontier_pairs
        frontier = {node for pair in frontier_pairs for node in pair[:2]} - visited_ids
        visited_ids |= frontier
    neighbors: defaultdict[int, set[int]] = defaultdict(set)
    for alias_id, target_id, _ in pairs:
        neighbors[alias_id].add(target_id)
        neighbors[target_id].add(alias_id)
    rule_alias_ids = {alias_id for alias_id, _, rule_id in pairs if rule_id != _SYMLINK_RULE_ID}
    symlink_ids = {alias_id for alias_id, _, rule_id in pairs if rule_id == _SYMLINK_RULE_ID}

    def get_sort_key(node: Row) -> tuple[bool, bool, bool, str, str]:
        is_path = not is_table(DatasetName(node.namespace, node.name))
        return node.id in rule_alias_ids, is_path, node.id in symlink_ids, node.namespace, node.name

    ranked_nodes = sorted(fetch_rows_by_ids(conn, _NODE_NAMES_QUERY, visited_ids), key=get_sort_key)
    canonical_ids: dict[int, int] = {}
    for node in ranked_nodes:
        pending_ids = [node.id]
        while pending_ids:
            if (member_id := pending_ids.pop()) not in canonical_ids:
                canonical_ids[member_id] = node.id
                pending_ids += neighbors[member_id]
    if ranked_nodes:
        updates = [
            {"node": node.id, "canonical_id": None if canonical_ids[node.id] == node.id else canonical_ids[node.id]}
            for node in ranked_nodes
        ]
        conn.execute(nodes.update().where(nodes.c.id == sa.bindparam("node")), updates)
