"""Decides whether an edge is active, stale or retired. The set of active edges is independent of report order."""

import zlib
from copy import copy
from dataclasses import dataclass
from datetime import datetime

from msgspec import Struct

from dagwatch.lineage.node_keys import compute_hash_id

# Counts of successful runs that omit an observed edge. A daily task's monthly load must not retire within a month.
STALE_AFTER_RUNS = 10
RETIRE_AFTER_RUNS = 35


class ReportHistory(Struct, array_like=True):
    """The report history of one DAG, task or job, stored in lineage_nodes.reports."""

    # origin -> edge role -> time of the latest declaration.
    declared: dict[str, dict[str, datetime]] = {}
    # origin -> run id checksum -> end time, for the most recent successful runs.
    successes: dict[str, dict[int, datetime]] = {}

    def record_declaration(self, origin: str, edge_role: str, at: datetime) -> None:
        declared_at_by_role = self.declared.setdefault(origin, {})
        declared_at_by_role[edge_role] = max(at, declared_at_by_role.get(edge_role, at))

    def record_success(self, origin: str, run_id: str, at: datetime) -> None:
        success_times, checksum = self.successes.setdefault(origin, {}), _compute_run_checksum(run_id)
        success_times[checksum] = max(at, success_times.get(checksum, at))
        if len(success_times) > RETIRE_AFTER_RUNS:
            del success_times[min(success_times, key=success_times.__getitem__)]


class Edge(Struct, gc=False):
    """A row of lineage_edges."""

    id: int
    source_id: int
    owner_id: int
    from_id: int
    to_id: int
    kind: str
    origin: str
    role: str
    is_declared: bool
    is_fading: bool
    first_seen_at: datetime
    last_seen_at: datetime
    retired_at: datetime | None = None
    run: str | None = None
    succeeded_at: datetime | None = None
    evidence: str | None = None


@dataclass(slots=True)
class EdgeObservation:
    at: datetime
    is_declared: bool
    run: str | None = None
    succeeded: bool = False
    evidence: str | None = None


def merge_observation(edge: Edge, observation: EdgeObservation, can_reactivate: bool) -> Edge | None:
    """Merge `observation` into `edge`. If that reactivates it, returns a history row for its previous period."""
    at, history_row = observation.at, None
    if can_reactivate and edge.retired_at is not None and at > edge.retired_at:
        history_row = reactivate_edge(edge, at)
        edge.is_declared = False
    edge.first_seen_at = min(edge.first_seen_at, at)
    edge.is_declared |= observation.is_declared
    if at >= edge.last_seen_at:
        edge.last_seen_at, edge.run, edge.evidence = (
            at,
            observation.run or edge.run,
            observation.evidence or edge.evidence,
        )
    if observation.succeeded:
        edge.succeeded_at = max(at, edge.succeeded_at or at)
    return history_row


def reactivate_edge(edge: Edge, at: datetime) -> Edge:
    history_row = copy(edge)
    history_row.id = compute_hash_id(edge.id, edge.retired_at)
    edge.first_seen_at, edge.retired_at = at, None
    return history_row


def evaluate_edge(edge: Edge, history: ReportHistory, owner_retired_at: datetime | None) -> None:
    """Set is_fading, retired_at and succeeded_at from the owner's declarations and runs since last_seen_at."""
    ended_at, missed_run_times = None, []
    if success_times := history.successes.get(edge.origin):
        edge_run_checksum = _compute_run_checksum(edge.run) if edge.run is not None else None
        # A run may report its datasets only in its start event.
        if edge_run_checksum is not None and (succeeded_at := success_times.get(edge_run_checksum)):
            edge.succeeded_at = max(succeeded_at, edge.succeeded_at or succeeded_at)
        if not edge.is_declared:
            missed_run_times = sorted(
                at for checksum, at in success_times.items() if at > edge.last_seen_at and checksum != edge_run_checksum
            )
    if edge.is_declared:
        declared_at = history.declared[edge.origin][edge.role]
        ended_at = declared_at if declared_at > edge.last_seen_at else None
    elif len(missed_run_times) >= RETIRE_AFTER_RUNS:
        ended_at = missed_run_times[-1]
    ended_at = ended_at or owner_retired_at
    edge.is_fading = len(missed_run_times) >= STALE_AFTER_RUNS
    edge.retired_at = ended_at and max(edge.retired_at or ended_at, edge.last_seen_at)


def was_retired_only_with_owner(edge: Edge, history: ReportHistory, owner_retired_at: datetime) -> bool:
    edge_copy = copy(edge)
    evaluate_edge(edge_copy, history, None)
    return edge_copy.retired_at is None and edge.retired_at is not None and edge.retired_at >= owner_retired_at


def _compute_run_checksum(run_id: str) -> int:
    return zlib.crc32(run_id.encode())
