"""Loads DAG profiles, which are too slow to build for every forecast.

A cached profile is rebuilt when a run of its DAG ends, or when the checksum of its inputs in the database changes, so
that replicas agree whether or not they have it. The checksum covers its tasks, its past runs and its upstream edges.
A deadline's status and alert change only on profiles that were built for that evaluation; see `update_deadlines`.
"""

import threading
from collections.abc import Collection, Hashable, Iterator, Mapping
from datetime import datetime, timedelta
from itertools import batched
from typing import NamedTuple
from weakref import WeakKeyDictionary

import sqlalchemy as sa
from cachetools import LRUCache

from dagwatch.db.bulk import Row, in_list
from dagwatch.db.tables.catalog import dags, tasks
from dagwatch.db.tables.health import run_results
from dagwatch.db.tables.lineage import edges, nodes
from dagwatch.deadlines.dependencies import load_dag_dependencies
from dagwatch.deadlines.run_timings import TASK_DEFINITION_COLUMNS, load_past_runs, load_task_definitions
from dagwatch.domain.forecast.profiles import MAX_PROFILE_RUNS, DagProfile, ForecastStep, StepSuccess, build_dag_profile
from dagwatch.domain.forecast.run_timings import RunTimes
from dagwatch.lineage.details import fetch_rows_by_ids
from dagwatch.lineage.graph import Graph
from dagwatch.lineage.node_keys import TaskKey, get_node_id

MAX_SUCCESSES = 1000
PROFILE_BATCH_SIZE = 25
MAX_CACHE_BYTES = 2**29
# The approximate size of a TaskProfile and its TaskDefinition.
TASK_PROFILE_BYTES = 4000
# Bounds the delay for what no checksum covers: tries of older runs, upstream history, aliases and child jobs.
MAX_PROFILE_TTL = timedelta(hours=1)
# A forecast is recomputed after every event, and the checksum queries would add a third to its cost.
VALIDATION_INTERVAL = timedelta(seconds=30)

_TASK_TEXTS = (sa.func.coalesce(sa.cast(column, sa.Text), "") for column in TASK_DEFINITION_COLUMNS)
_TASKS_CHECKSUM = sa.select(sa.func.aggregate_strings(sum(_TASK_TEXTS, sa.literal("")), ";")).where(
    tasks.c.dag_pk == dags.c.id, tasks.c.is_active
)
_SUCCESSFUL_RESULTS = (
    sa.select(run_results.c.run_pk, run_results.c.end)
    .where(run_results.c.dag_pk == dags.c.id, run_results.c.task_id == "")
    .where(~run_results.c.is_failed, ~run_results.c.is_backfill)
    .order_by(run_results.c.at.desc())
    .correlate(dags)
)
_past_runs, _task_results = _SUCCESSFUL_RESULTS.limit(MAX_PROFILE_RUNS).subquery(), run_results.alias()
_RUNS_CHECKSUM = sa.select(sa.func.sum(sa.cast(_past_runs.c.end, sa.BigInteger)))
# The tries of a run may be reported after its end.
_LAST_RUN_CHECKSUM = sa.select(sa.func.sum(sa.cast(_task_results.c.end, sa.BigInteger))).where(
    _task_results.c.run_pk == _SUCCESSFUL_RESULTS.with_only_columns(run_results.c.run_pk).limit(1).scalar_subquery()
)
_CHECKSUMS_QUERY = sa.select(
    dags.c.id, *(query.scalar_subquery() for query in (_TASKS_CHECKSUM, _RUNS_CHECKSUM, _LAST_RUN_CHECKSUM))
).where(in_list(dags.c.id))
# The edges into a DAG and its tasks, and the write edges into the datasets that those come from. Ids are hashes.
_write_edges = edges.alias()
_DAG_NODE_ID = sa.func.coalesce(nodes.c.dag_node, nodes.c.id)
_EDGE_CHECKSUMS_QUERY = (
    sa.select(_DAG_NODE_ID, sa.func.sum(edges.c.id % 2**30 + sa.func.coalesce(_write_edges.c.id % 2**30, 0)))
    .join_from(nodes, edges, (edges.c.to_id == nodes.c.id) & edges.c.retired_at.is_(None))
    .outerjoin(
        _write_edges,
        (edges.c.kind != "sensor")
        & (_write_edges.c.to_id == edges.c.from_id)
        & _write_edges.c.retired_at.is_(None)
        & (_write_edges.c.kind == "write"),
    )
    .where(in_list(nodes.c.id) | in_list(nodes.c.dag_node), edges.c.origin != "structure")
    .group_by(_DAG_NODE_ID)
)
_SUCCESSES_QUERY = (
    sa.select(*run_results.c["end", "at", "due"])
    .where(run_results.c.dag_pk == sa.bindparam("dag_pk"), run_results.c.task_id == sa.bindparam("task_id"))
    .where(run_results.c.at >= sa.bindparam("since"), run_results.c.at <= sa.bindparam("until"))
    .where(~run_results.c.is_failed, ~run_results.c.is_backfill)
    .order_by(run_results.c.at.desc())
    .limit(MAX_SUCCESSES)
)


class _CacheEntry(NamedTuple):
    profile: DagProfile
    last_ended_run: Hashable
    checksum: int
    built_at: datetime
    validated_at: datetime
    expires_at: datetime

    def estimate_size(self) -> int:
        return (len(self.profile.task_definitions) + 2) * TASK_PROFILE_BYTES


_caches: WeakKeyDictionary[sa.Engine, LRUCache[int, _CacheEntry]] = WeakKeyDictionary()
_lock = threading.Lock()


def load_profiles(
    conn: sa.Connection,
    dag_rows: Collection[Row],
    last_ended_runs: Mapping[int, Hashable],
    now: datetime,
    *,
    rebuild: bool,
) -> dict[int, DagProfile]:
    """`last_ended_runs` and the result are keyed by dag_pk. A run ends before its result is recorded.

    With `rebuild`, only the profiles that were built at `now` are reused.
    """
    with _lock:
        cache = _caches.setdefault(conn.engine, LRUCache(MAX_CACHE_BYTES, _CacheEntry.estimate_size))
        entries = {
            dag_pk: entry
            for dag_pk, last_ended_run in last_ended_runs.items()
            if (entry := cache.get(dag_pk)) and entry.last_ended_run == last_ended_run
            if entry.validated_at <= now < entry.expires_at and (entry.built_at == now or not rebuild)
        }
    profiles = {
        dag_pk: entry.profile for dag_pk, entry in entries.items() if now < entry.validated_at + VALIDATION_INTERVAL
    }
    checksums = _load_checksums(conn, [dag for dag in dag_rows if dag.id not in profiles])
    with _lock:
        for dag_pk, checksum in checksums.items():
            if (entry := entries.get(dag_pk)) and entry.checksum == checksum:
                profiles[dag_pk], cache[dag_pk] = entry.profile, entry._replace(validated_at=now)
    uncached_dags = [dag for dag in dag_rows if dag.id not in profiles]
    for batch in batched(uncached_dags, PROFILE_BATCH_SIZE, strict=False):
        for dag, profile in _build_profiles(conn, batch, now):
            profiles[dag.id] = profile
            # A new DAG gets a short TTL, since other history may still be arriving. Jitter staggers the other expiries.
            ttl = min(now - dag.first_seen_at, MAX_PROFILE_TTL * (0.5 + dag.id % 64 / 128))
            expires_at = now + ttl * bool(profile.task_profiles)
            with _lock:
                cache[dag.id] = _CacheEntry(
                    profile, last_ended_runs[dag.id], checksums.get(dag.id, 0), now, now, expires_at
                )
    return profiles


def clear_profiles(conn: sa.Connection) -> None:
    with _lock:
        _caches.pop(conn.engine, None)


def _load_checksums(conn: sa.Connection, dag_rows: Collection[Row]) -> dict[int, int]:
    node_ids = {dag.id: get_node_id(TaskKey(dag.source_id, dag.dag_id)) for dag in dag_rows}
    edge_checksums = {row[0]: row[1] for row in fetch_rows_by_ids(conn, _EDGE_CHECKSUMS_QUERY, node_ids.values())}
    return {
        dag_pk: hash((*checksums, edge_checksums.get(node_ids[dag_pk])))
        for dag_pk, *checksums in fetch_rows_by_ids(conn, _CHECKSUMS_QUERY, node_ids)
    }


def _build_profiles(conn: sa.Connection, dag_rows: Collection[Row], now: datetime) -> Iterator[tuple[Row, DagProfile]]:
    dag_pks = [dag.id for dag in dag_rows]
    task_definitions = load_task_definitions(conn, dag_pks)
    past_runs_by_dag = load_past_runs(conn, dag_pks, now, MAX_PROFILE_RUNS)
    # A separate Graph, so that its memory is released before the next batch of DAGs.
    dependencies = load_dag_dependencies(Graph(conn), {dag.id: TaskKey(dag.source_id, dag.dag_id) for dag in dag_rows})
    for dag in dag_rows:
        past_runs = past_runs_by_dag[dag.id]
        successes = {step: _load_successes(conn, step, past_runs) for step in dependencies[dag.id].get_all_steps()}
        yield dag, build_dag_profile(dag.id, task_definitions[dag.id], past_runs, dependencies[dag.id], successes)


def _load_successes(conn: sa.Connection, step: ForecastStep, past_runs: list[RunTimes]) -> list[StepSuccess]:
    """Later successes of `step` are excluded, so that the profile does not depend on when it is built."""
    if not past_runs:
        return []
    time_range = {"since": past_runs[0].due - 2 * 86400, "until": max(max(run.end or 0, run.due) for run in past_runs)}
    return sorted(map(StepSuccess._make, conn.execute(_SUCCESSES_QUERY, step._asdict() | time_range)))
