"""A batch of graph changes, collected in memory and then read and written with a few bulk statements."""

from collections import defaultdict
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

import msgspec
import sqlalchemy as sa

from dagwatch.db.bulk import in_list
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.lineage import details, edges, nodes
from dagwatch.lineage.details import fetch_rows_by_ids
from dagwatch.lineage.edge_lifecycle import (
    Edge,
    EdgeObservation,
    ReportHistory,
    evaluate_edge,
    merge_observation,
    reactivate_edge,
    was_retired_only_with_owner,
)
from dagwatch.lineage.node_keys import NodeKey, TaskKey, build_node_row, compute_hash_id, get_node_id

_REPORT_HISTORY_DECODER = msgspec.msgpack.Decoder(ReportHistory)
_get_edge_id = lru_cache(maxsize=100_000)(compute_hash_id)
_NODES_QUERY = sa.select(nodes.c.id, nodes.c.known_since, nodes.c.retired_at, nodes.c.reports).where(
    in_list(nodes.c.id)
)
_ACTIVE_EDGES_QUERY = sa.select(edges).where(in_list(edges.c.owner_id), edges.c.retired_at.is_(None))
_EDGES_QUERY = sa.select(edges).where(in_list(edges.c.id))

# (from_id, to_id, kind)
EdgeKey = tuple[int, int, str]


@dataclass(slots=True)
class _EdgeReport:
    origin: str
    role: str
    observation: EdgeObservation
    edge_keys: dict[int, EdgeKey]


class LineageBatch:
    def __init__(self, source_id: int) -> None:
        self.source_id = source_id
        self._node_keys: dict[int, NodeKey] = {}
        self._known_since: dict[int, datetime] = {}
        self._retirements: dict[int, tuple[bool, datetime]] = {}
        self._edge_reports: defaultdict[int, list[_EdgeReport]] = defaultdict(list)
        self._successes: defaultdict[int, list[tuple[str, str, datetime]]] = defaultdict(list)
        self._details: dict[tuple[int, str], tuple[datetime, Any]] = {}

    def add_node(self, node_key: NodeKey, known_at: datetime | None = None) -> int:
        """Return the node id. `known_at` marks the node as existing; without it, the node is only referenced."""
        node_id = get_node_id(node_key)
        self._node_keys[node_id] = node_key
        if known_at is not None and (node_id not in self._known_since or known_at < self._known_since[node_id]):
            self._known_since[node_id] = known_at
        return node_id

    def add_edges(
        self, owner_id: int, origin: str, edge_role: str, observation: EdgeObservation, edge_keys: Iterable[EdgeKey]
    ) -> dict[int, EdgeKey]:
        """Record a declared or observed edge list for `owner_id` and `edge_role`. Returns the edge keys by edge id."""
        keys_by_edge_id = {
            _get_edge_id(owner_id, origin, edge_role, *edge_key): edge_key
            for edge_key in edge_keys
            if edge_key[0] != edge_key[1]
        }
        if keys_by_edge_id or observation.is_declared:
            self._edge_reports[owner_id].append(_EdgeReport(origin, edge_role, observation, keys_by_edge_id))
        return keys_by_edge_id

    def add_success(self, owner_id: int, origin: str, run_id: str, at: datetime) -> None:
        self._successes[owner_id].append((origin, run_id, at))

    def set_retired(self, node_key: NodeKey, is_retired: bool, at: datetime) -> None:
        self._retirements[self.add_node(node_key)] = (is_retired, at)

    def set_detail(self, subject_id: int, name: str, at: datetime, value: Any) -> None:
        """Keep the value with the latest `at`."""
        if value is not None and ((subject_id, name) not in self._details or at > self._details[subject_id, name][0]):
            self._details[subject_id, name] = (at, value)

    def save_changes(self, conn: sa.Connection) -> list[dict[str, Any]]:
        """Returns the rows of the nodes that were inserted, or whose known_since was set for the first time."""
        for node_key in list(self._node_keys.values()):
            if isinstance(node_key, TaskKey) and node_key.task_id is not None:
                self.add_node(
                    TaskKey(node_key.source_id, node_key.dag_id), self._known_since.get(get_node_id(node_key))
                )
        stored_rows = {row[0]: row for row in fetch_rows_by_ids(conn, _NODES_QUERY, self._node_keys)}
        # Sorted, so that two sources that share datasets acquire row locks in the same order.
        new_rows = {
            node_id: build_node_row(self._node_keys[node_id])
            for node_id in sorted(self._node_keys.keys() - stored_rows.keys())
        }
        upsert_rows(conn, nodes, list(new_rows.values()), update_columns=())
        owner_ids = {*self._known_since, *self._retirements, *self._edge_reports, *self._successes}
        self._save_owners(
            conn, {owner_id: stored_rows.get(owner_id, (owner_id, None, None, None)) for owner_id in owner_ids}
        )
        self._save_details(conn)
        newly_known_ids = [
            node_id for node_id in self._known_since if node_id in stored_rows and stored_rows[node_id][1] is None
        ]
        return [*new_rows.values(), *(build_node_row(self._node_keys[node_id]) for node_id in newly_known_ids)]

    def _save_owners(self, conn: sa.Connection, owner_rows: dict[int, Any]) -> None:
        stored_edges = self._load_edges(conn, owner_rows)
        changed_nodes, changed_edges = [], []
        for owner_id, (_, stored_known_since, stored_retired_at, stored_history) in owner_rows.items():
            owner_edges = {edge_id: copy(edge) for edge_id, edge in stored_edges[owner_id].items()}
            history = _REPORT_HISTORY_DECODER.decode(stored_history) if stored_history else ReportHistory()
            is_retired, changed_at = self._retirements.get(owner_id, (stored_retired_at is not None, stored_retired_at))
            retired_at = (stored_retired_at or changed_at) if is_retired else None
            if stored_retired_at and changed_at and not is_retired:
                changed_edges += [
                    reactivate_edge(edge, changed_at)
                    for edge in owner_edges.values()
                    if was_retired_only_with_owner(edge, history, stored_retired_at)
                ]
            changed_edges += self._apply_reports(owner_id, owner_edges, history, retired_at)
            changed_edges += [edge for edge in owner_edges.values() if edge != stored_edges[owner_id].get(edge.id)]
            known_since = min(filter(None, (stored_known_since, self._known_since.get(owner_id))), default=None)
            encoded_history = msgspec.msgpack.encode(history)
            if (known_since, retired_at, encoded_history) != (stored_known_since, stored_retired_at, stored_history):
                # The row already exists, but an upsert checks NOT NULL columns before it detects the conflict.
                required_columns = {"id": owner_id, "kind": "", "name": "", "search_text": ""}
                changed_nodes.append(
                    required_columns
                    | {"known_since": known_since, "retired_at": retired_at, "reports": encoded_history}
                )
        upsert_rows(conn, nodes, changed_nodes, update_columns=("known_since", "retired_at", "reports"))
        upsert_rows(conn, edges, [msgspec.structs.asdict(edge) for edge in changed_edges])

    def _load_edges(self, conn: sa.Connection, owner_rows: dict[int, Any]) -> defaultdict[int, dict[int, Edge]]:
        """Load the owners' active edges, and only those retired edges that this batch may reactivate."""
        edges_by_id = {row[0]: Edge(*row) for row in fetch_rows_by_ids(conn, _ACTIVE_EDGES_QUERY, owner_rows)}
        reported_ids = {
            edge for reports in self._edge_reports.values() for report in reports for edge in report.edge_keys
        }
        edges_by_id |= {
            row[0]: Edge(*row) for row in fetch_rows_by_ids(conn, _EDGES_QUERY, reported_ids - edges_by_id.keys())
        }
        for owner_id, (is_retired, _) in self._retirements.items():
            if not is_retired and (stored_retired_at := owner_rows[owner_id][2]):
                query = sa.select(edges).where(edges.c.owner_id == owner_id, edges.c.retired_at >= stored_retired_at)
                edges_by_id |= {row[0]: Edge(*row) for row in conn.execute(query)}
        edges_by_owner: defaultdict[int, dict[int, Edge]] = defaultdict(dict)
        for edge in edges_by_id.values():
            edges_by_owner[edge.owner_id][edge.id] = edge
        return edges_by_owner

    def _apply_reports(
        self, owner_id: int, owner_edges: dict[int, Edge], history: ReportHistory, retired_at: datetime | None
    ) -> list[Edge]:
        """Update `owner_edges` in place. Returns a history row for the previous period of each reactivated edge."""
        history_rows = []
        for report in sorted(self._edge_reports.get(owner_id, ()), key=lambda report: report.observation.at):
            at = report.observation.at
            for edge_id, edge_key in report.edge_keys.items():
                if edge_id not in owner_edges:
                    owner_edges[edge_id] = Edge(
                        edge_id, self.source_id, owner_id, *edge_key, report.origin, report.role, False, False, at, at
                    )
                if history_row := merge_observation(
                    owner_edges[edge_id], report.observation, can_reactivate=retired_at is None
                ):
                    history_rows.append(history_row)
            if report.observation.is_declared:
                history.record_declaration(report.origin, report.role, at)
                for edge in owner_edges.values():
                    if edge.is_declared and edge.id not in report.edge_keys and edge.role == report.role:
                        evaluate_edge(edge, history, retired_at)
        for origin, run_id, at in self._successes.get(owner_id, ()):
            history.record_success(origin, run_id, at)
        for edge in owner_edges.values():
            evaluate_edge(edge, history, retired_at)
        return history_rows

    def _save_details(self, conn: sa.Connection) -> None:
        rows = [
            {"subject_id": subject_id, "name": name, "source_id": self.source_id, "observed_at": at, "value": value}
            for (subject_id, name), (at, value) in self._details.items()
        ]
        upsert_rows(conn, details, rows, update_columns=("observed_at", "value"), if_greater="observed_at")
