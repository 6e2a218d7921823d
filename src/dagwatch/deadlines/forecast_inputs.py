"""Loads forecast input in bulk."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from math import inf

import sqlalchemy as sa

from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.catalog.reconciliation import is_in_history
from dagwatch.db.bulk import Row, in_list
from dagwatch.db.schema import EPOCH
from dagwatch.db.tables.catalog import dags, runs
from dagwatch.db.tables.sources import sources
from dagwatch.deadlines.profile_cache import clear_profiles, load_profiles
from dagwatch.deadlines.run_timings import RUNS_QUERY, build_run_times, load_task_times
from dagwatch.domain.errors import NotFoundError
from dagwatch.domain.forecast.run_timings import RunTimes, TaskTimes
from dagwatch.domain.forecast.simulation import DagState
from dagwatch.domain.schedules import to_utc_datetime
from dagwatch.health.history import load_schedules
from dagwatch.lineage.details import fetch_rows_by_ids
from dagwatch.lineage.scoped_graph import ScopedGraph

LATEST_RUN_COUNT = 3
MAX_UPSTREAM_DAGS = 50

_DAGS_QUERY = (
    sa.select(
        *dags.c["id", "source_id", "dag_id", "is_paused", "is_active", "next_run_at", "max_active_runs"],
        *dags.c["schedule", "interval_s", "timezone", "first_seen_at", "field_versions"],
        sources.c.name.label("source"),
    )
    .join_from(dags, sources)
    .where(in_list(dags.c.id))
)
_runs_alias = runs.alias()
_LATEST_RUNS_CUTOFF = (
    sa.select(_runs_alias.c.sort_at)
    .where(
        _runs_alias.c.dag_pk == dags.c.id,
        is_in_history(_runs_alias),
        _runs_alias.c.run_type.is_distinct_from("backfill"),
    )
    .order_by(_runs_alias.c.sort_at.desc())
    .limit(1)
    .offset(LATEST_RUN_COUNT - 1)
    .correlate(dags)
    .scalar_subquery()
)
_LATEST_RUNS_QUERY = RUNS_QUERY.join_from(dags, runs).where(
    in_list(dags.c.id), runs.c.sort_at >= sa.func.coalesce(_LATEST_RUNS_CUTOFF, sa.literal(EPOCH, runs.c.sort_at.type))
)
_RUNS_SINCE_QUERY = RUNS_QUERY.where(runs.c.dag_pk == sa.bindparam("dag_pk"), runs.c.sort_at >= sa.bindparam("since"))


class ForecastDataLoader:
    def __init__(self, conn: sa.Connection, now: datetime, *, rebuild_profiles: bool = False) -> None:
        self.conn, self.now, self.graph = conn, now, ScopedGraph(conn, UNRESTRICTED)
        self._rebuild_profiles = rebuild_profiles
        self.dags: dict[int, Row] = {}
        self._dag_states: dict[int, DagState] = {}
        self._runs: defaultdict[int, list[RunTimes]] = defaultdict(list)
        # dag_pk -> timestamp after which all due runs are loaded.
        self._loaded_since: dict[int, float] = {}

    def load_dags(self, dag_pks: Iterable[int]) -> None:
        missing_pks = set(dag_pks) - self.dags.keys()
        rows = {row.id: row for row in fetch_rows_by_ids(self.conn, _DAGS_QUERY, missing_pks)}
        if len(rows) < len(missing_pks):
            # A DAG was deleted with its source, and the cached profiles of other DAGs still refer to it.
            clear_profiles(self.conn)
            raise NotFoundError("A DAG was deleted while its forecast was being computed. Try again.")
        self.dags |= rows
        for row in fetch_rows_by_ids(self.conn, _LATEST_RUNS_QUERY, rows):
            self._runs[row[0]].append(build_run_times(row))
        for dag_pk in rows:
            dag_runs = self._runs[dag_pk]
            dag_runs.sort(key=lambda run: run.due)
            self._loaded_since[dag_pk] = dag_runs[0].due if len(dag_runs) >= LATEST_RUN_COUNT else -inf
        load_task_times(self.conn, (run for dag_pk in rows for run in self._runs[dag_pk] if not run.has_ended))
        last_ended_runs = {dag_pk: self._get_last_ended_run(dag_pk) for dag_pk in rows}
        profiles = load_profiles(self.conn, rows.values(), last_ended_runs, self.now, rebuild=self._rebuild_profiles)
        for dag, schedule in zip(rows.values(), load_schedules(self.conn, rows.values()), strict=True):
            dag_pk, _, _, is_paused, is_active, next_run_at, max_active_runs, *_ = dag
            next_at, is_stopped = next_run_at and next_run_at.timestamp(), is_paused or not is_active
            self._dag_states[dag_pk] = DagState(profiles[dag_pk], schedule, next_at, is_stopped, max_active_runs == 1)

    def get_upstream_closure(self, dag_pks: Iterable[int]) -> set[int]:
        """Return `dag_pks` and their nearest upstream DAGs, following only the DAGs that are already loaded."""
        visited_pks = frontier = set(dag_pks)
        while frontier and len(visited_pks) < MAX_UPSTREAM_DAGS:
            frontier = self._get_direct_upstream(frontier & self.dags.keys()) - visited_pks
            visited_pks = visited_pks | frontier
        return visited_pks

    def get_dag_state(self, dag_pk: int) -> DagState:
        if dag_pk not in self._dag_states:
            # Prefetch one upstream level: a forecast rarely goes far upstream, but usually needs the whole level.
            self.load_dags({dag_pk, *self._get_direct_upstream(self.dags)})
        return self._dag_states[dag_pk]

    def get_runs(self, dag_pk: int, since: float) -> list[RunTimes]:
        schedule = self.get_dag_state(dag_pk).schedule
        if since < self._loaded_since[dag_pk]:
            loaded_run_pks = {run.id for run in self._runs[dag_pk]}
            # The sort_at of a triggered run may be on the previous day.
            start = since - (0 if schedule else 2 * 86400)
            rows = self.conn.execute(_RUNS_SINCE_QUERY, {"dag_pk": dag_pk, "since": to_utc_datetime(start)})
            dag_runs = self._runs[dag_pk] + [build_run_times(row) for row in rows if row.id not in loaded_run_pks]
            self._runs[dag_pk], self._loaded_since[dag_pk] = sorted(dag_runs, key=lambda run: run.due), since
        return self._runs[dag_pk]

    def get_task_times(self, run: RunTimes) -> dict[str, TaskTimes]:
        if run.tasks is None:
            load_task_times(self.conn, [run])
        return run.tasks or {}

    def _get_direct_upstream(self, dag_pks: Iterable[int]) -> set[int]:
        return {upstream_pk for dag_pk in dag_pks for upstream_pk in self._dag_states[dag_pk].profile.upstream_dag_pks}

    def _get_last_ended_run(self, dag_pk: int) -> tuple[int, float | None] | None:
        return next(((run.id, run.end) for run in reversed(self._runs[dag_pk]) if run.has_ended), None)
