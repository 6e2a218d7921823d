"""Loads the history of DAGs for live evaluation, charts and backtests.

Thresholds are not stored. They are computed from the preceding values, so the order of ingestion cannot change them.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, timedelta, tzinfo
from functools import cached_property
from itertools import batched

import sqlalchemy as sa

from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.dags import get_dag_row
from dagwatch.catalog.reconciliation import is_in_history
from dagwatch.catalog.source_state import SCHEDULER_CLOCK_OFFSET
from dagwatch.catalog.sources import get_source
from dagwatch.db.bulk import Query, Row, in_list, select_batch
from dagwatch.db.tables.catalog import dags, runs, tasks
from dagwatch.db.tables.health import dag_evaluation_states, run_results
from dagwatch.db.tables.sources import sources
from dagwatch.domain.anomaly.cadence import LOOKBACK_S, MAX_RUN_COUNT, MIN_RUN_COUNT
from dagwatch.domain.anomaly.long_cycles import (
    CycleDurations,
    FittedValue,
    fit_value,
    get_cycle_timestamps,
    resolve_thresholds,
    select_cycle_durations,
)
from dagwatch.domain.anomaly.thresholds import DAY, HOUR, Sample, ThresholdRange
from dagwatch.domain.errors import NotFoundError
from dagwatch.domain.schedules import Schedule, parse_timezone, shift_to_local, to_utc_datetime
from dagwatch.domain.states import SCHEDULED_RUN_TYPES
from dagwatch.health.context import Measurement
from dagwatch.health.missed_runs import get_verified_schedule, has_no_next_run
from dagwatch.health.rules import DURATION_COLUMNS, DurationMetric, EffectiveRules, ScopeSettings, list_settings

MAX_TIMESTAMP = 1e11
# Bounds the samples that are held in memory.
MEASUREMENT_BATCH_SIZE = 500
# Covers the half hour around an occurrence of a long cycle, and a DST shift.
CYCLE_MARGIN_S = 1.5 * HOUR
MAX_CYCLE_SAMPLES = 500

_SELECT_DAGS = (
    sa.select(dags, sources.c.name.label("source"), *dag_evaluation_states.c["schedule_key", "changed_at", "due_at"])
    .add_columns(SCHEDULER_CLOCK_OFFSET)
    .join_from(dags, sources, dags.c.source_id == sources.c.id)
    .outerjoin(dag_evaluation_states, dag_evaluation_states.c.dag_pk == dags.c.id)
    .where(in_list(dags.c.id, "dag_pks"))
    .order_by(dags.c.id)
)
_SELECT_SERIES = (
    sa.select(run_results)
    .where(run_results.c.dag_pk == sa.bindparam("dag_pk"), run_results.c.task_id == sa.bindparam("task_id"))
    .where(run_results.c.at >= sa.bindparam("start"), run_results.c.at < sa.bindparam("end"))
    .order_by(run_results.c.at.desc(), run_results.c.run_pk.desc())
    .limit(sa.bindparam("count", type_=sa.Integer))
)
_SELECT_SAMPLES_BY_COLUMN = {
    name: _SELECT_SERIES.with_only_columns(run_results.c.at, run_results.c[name]).where(
        ~run_results.c.is_backfill, run_results.c[name].is_not(None)
    )
    for name in DURATION_COLUMNS.values()
}
_SELECT_RESULTS_WITH_BACKFILLS = _SELECT_SERIES.add_columns(*runs.c["run_id", "run_type", "run_after"]).join(runs)
_SELECT_RESULTS = _SELECT_RESULTS_WITH_BACKFILLS.where(~run_results.c.is_backfill)
_SELECT_BACKFILL_FAILURES = _SELECT_RESULTS_WITH_BACKFILLS.where(run_results.c.is_backfill, run_results.c.is_failed)
_SELECT_FAILURES_OF_RUNS = (
    sa.select(run_results, runs.c.run_id).join(runs).where(in_list(run_results.c.run_pk), run_results.c.is_failed)
)

# In the order that `build_past_run` reads them.
_RUN_TIME_COLUMNS = runs.c["run_after", "sort_at", "queued_at", "started_at", "ended_at"]
# With COALESCE, PostgreSQL would estimate few matches and sort all runs.
_IS_SCHEDULED = sa.or_(*(runs.c.run_type == run_type for run_type in SCHEDULED_RUN_TYPES))
_SELECT_STARTS = (
    sa.select(sa.func.coalesce(runs.c.started_at, runs.c.sort_at), runs.c.run_id)
    .where(runs.c.dag_pk == sa.bindparam("dag_pk"), is_in_history(), runs.c.run_type.is_distinct_from("backfill"))
    .where(runs.c.sort_at >= sa.bindparam("start"), runs.c.sort_at < sa.bindparam("end"))
    .order_by(runs.c.sort_at.desc())
    .limit(sa.bindparam("count", type_=sa.Integer))
)
_SELECT_RUNS = _SELECT_STARTS.with_only_columns(*_RUN_TIME_COLUMNS, runs.c.run_id)
_SELECT_SCHEDULED_STARTS, _SELECT_SCHEDULED_RUNS = (
    _SELECT_STARTS.where(_IS_SCHEDULED),
    _SELECT_RUNS.where(_IS_SCHEDULED),
)
_SELECT_LAST_SCHEDULED_RUN = (
    sa.select(*_RUN_TIME_COLUMNS)
    .where(runs.c.dag_pk == sa.bindparam("dag_pk"), _IS_SCHEDULED)
    .order_by(runs.c.sort_at.desc())
    .limit(1)
)


@dataclass
class SeriesRange:
    """The latest `count` results of a task, or of the DAG's runs, that started from `start` until before `end`."""

    dag_pk: int
    task_id: str
    count: int
    start: float = 0
    end: float = MAX_TIMESTAMP


@dataclass(frozen=True)
class DagHistory:
    """Runs the queries of one DAG. It is never passed to a rule."""

    conn: sa.Connection
    dag: Row
    rules: EffectiveRules

    @cached_property
    def schedule(self) -> Schedule | None:
        return load_schedules(self.conn, [self.dag])[0]

    @cached_property
    def zone(self) -> tzinfo:
        return parse_timezone(self.dag.timezone) or UTC

    def load_run_results(
        self, task_id: str, count: int, start: float = 0, end: float = MAX_TIMESTAMP, *, with_backfills: bool = False
    ) -> list[Row]:
        """Return the latest `count` run results with their run ids, oldest first."""
        query = _SELECT_RESULTS_WITH_BACKFILLS if with_backfills else _SELECT_RESULTS
        return _select_series(self.conn, query, [SeriesRange(self.dag.id, task_id, count, start, end)])[0]

    def load_backfill_failures(self, task_id: str, count: int, start: float) -> list[Row]:
        return _select_series(self.conn, _SELECT_BACKFILL_FAILURES, [SeriesRange(self.dag.id, task_id, count, start)])[
            0
        ]

    def load_recent_task_ids(self) -> list[str]:
        """Return the ids of the tasks that ended in any of the last 100 runs."""
        latest_runs = (
            sa.select(runs.c.id).where(runs.c.dag_pk == self.dag.id).order_by(runs.c.sort_at.desc()).limit(100)
        )
        query = sa.select(run_results.c.task_id).distinct().where(run_results.c.run_pk.in_(latest_runs))
        return sorted(task_id for task_id in self.conn.scalars(query) if task_id)

    def load_samples(
        self, metric: DurationMetric, task_id: str, count: int, start: float = 0, end: float = MAX_TIMESTAMP
    ) -> list[Sample]:
        """Return the samples for learning thresholds: the latest successes, without backfills, oldest first."""
        query = _SELECT_SAMPLES_BY_COLUMN[DURATION_COLUMNS[metric]]
        [rows] = _select_series(self.conn, query, [SeriesRange(self.dag.id, task_id, count, start, end)])
        return _build_samples(rows, self.zone)

    def load_cycle_durations(
        self, metric: DurationMetric, task_id: str, fitted_values: Iterable[FittedValue], samples: Sequence[Sample]
    ) -> CycleDurations:
        """`samples` are those that `fitted_values` were learned from. Only older durations are queried."""
        timestamps = get_cycle_timestamps(fitted_values)
        durations = select_cycle_durations(samples, timestamps)
        if not timestamps or len(samples) < self.rules.get_rule(metric, task_id).history:
            return durations
        older_timestamps = [timestamp for timestamp in timestamps if timestamp - CYCLE_MARGIN_S <= samples[0][0]]
        ranges = []
        for timestamp in older_timestamps:
            center = timestamp - (shift_to_local(timestamp - DAY / 2, self.zone) - (timestamp - DAY / 2))
            start, end = center - CYCLE_MARGIN_S, center + CYCLE_MARGIN_S
            ranges.append(SeriesRange(self.dag.id, task_id, MAX_CYCLE_SAMPLES, start, end))
        row_lists = _select_series(self.conn, _SELECT_SAMPLES_BY_COLUMN[DURATION_COLUMNS[metric]], ranges)
        for timestamp, rows in zip(older_timestamps, row_lists, strict=True):
            durations |= select_cycle_durations(_build_samples(rows, self.zone), {timestamp})
        return durations

    def load_starts(self, count: int, start: float = 0, end: float = MAX_TIMESTAMP) -> list[tuple[float, str]]:
        """Return (start time, run_id) of the latest runs, oldest first. With a schedule, only scheduled runs count."""
        rows = self._select_runs(_SELECT_SCHEDULED_STARTS if self.schedule else _SELECT_STARTS, count, start, end)
        return sorted((started_at.timestamp(), run_id) for started_at, run_id in rows)

    def load_runs(self, count: int, start: float = 0, end: float = MAX_TIMESTAMP) -> list[Row]:
        """Like `load_starts`, but return the columns that `build_past_run` reads, followed by run_id."""
        rows = self._select_runs(_SELECT_SCHEDULED_RUNS if self.schedule else _SELECT_RUNS, count, start, end)
        return sorted(rows, key=lambda run: (run.started_at or run.sort_at, run.run_id))

    def load_cadence_start_times(self, end: float = MAX_TIMESTAMP) -> list[float]:
        """Return the start times that `learn_cadence` needs."""
        starts = self.load_starts(MIN_RUN_COUNT, end=end)
        if len(starts) == MIN_RUN_COUNT and starts[0][0] > starts[-1][0] - LOOKBACK_S:
            starts = max(starts, self.load_starts(MAX_RUN_COUNT, starts[-1][0] - LOOKBACK_S, end), key=len)
        return [started_at for started_at, _ in starts]

    def _select_runs(self, query: Query, count: int, start: float, end: float) -> Iterable[Row]:
        time_range = {"start": to_utc_datetime(max(start, 0)), "end": to_utc_datetime(end)}
        return self.conn.execute(query, {"dag_pk": self.dag.id, "count": count, **time_range})


def load_histories(
    conn: sa.Connection, dag_pks: Iterable[int], settings: Collection[ScopeSettings]
) -> list[DagHistory]:
    rows = conn.execute(_SELECT_DAGS, {"dag_pks": list(dag_pks)}).all()
    return [
        DagHistory(conn, dag, EffectiveRules(settings, dag.source, dag.tags, dag.dag_id, dag.timezone)) for dag in rows
    ]


def load_history(conn: sa.Connection, scope: AccessScope, source: str, dag_id: str, task_id: str = "") -> DagHistory:
    """Load a DAG's history. Raise NotFoundError if `source`, `dag_id` or a non-empty `task_id` does not exist."""
    dag_pk = get_dag_row(conn, scope, get_source(conn, source), dag_id).id
    [history] = load_histories(conn, [dag_pk], list_settings(conn))
    task_exists = sa.exists().where(tasks.c.dag_pk == dag_pk, tasks.c.task_id == task_id)
    if (
        task_id
        and not conn.scalar(sa.select(task_exists))
        and not history.load_run_results(task_id, 1, with_backfills=True)
    ):
        raise NotFoundError(f"There is no task {task_id!r} in {dag_id}.")
    return history


def load_last_scheduled_runs(conn: sa.Connection, dag_pks: Iterable[int]) -> list[Row | None]:
    row_lists = select_batch(conn, _SELECT_LAST_SCHEDULED_RUN, [{"dag_pk": dag_pk} for dag_pk in dag_pks])
    return [rows[0] if rows else None for rows in row_lists]


def load_schedules(conn: sa.Connection, dag_rows: Collection[Row]) -> list[Schedule | None]:
    """Return the result of `get_verified_schedule` for each of `dag_rows`."""
    dag_pks = [dag.id for dag in dag_rows if dag.schedule and has_no_next_run(dag)]
    last_runs = dict(zip(dag_pks, load_last_scheduled_runs(conn, dag_pks), strict=True))
    return [get_verified_schedule(dag, last_runs.get(dag.id)) for dag in dag_rows]


def load_result_series(conn: sa.Connection, ranges: Sequence[SeriesRange]) -> list[list[Row]]:
    """Return the result of `DagHistory.load_run_results` for each of `ranges`."""
    return _select_series(conn, _SELECT_RESULTS, ranges)


def load_failures_of_runs(conn: sa.Connection, run_pks: Collection[int]) -> Sequence[Row]:
    """Return the failed results of the runs and of their tasks."""
    return conn.execute(_SELECT_FAILURES_OF_RUNS, {"ids": list(run_pks)}).all() if run_pks else []


def count_successes(conn: sa.Connection, run_pks: Collection[int], task_id: str) -> int:
    query = sa.select(sa.func.count()).where(in_list(run_results.c.run_pk), ~run_results.c.is_failed)
    return conn.scalar(query.where(run_results.c.task_id == task_id), {"ids": list(run_pks)}) or 0


def load_thresholds(
    conn: sa.Connection, requests: Sequence[tuple[DagHistory, Measurement]]
) -> Iterator[tuple[DagHistory, Measurement, ThresholdRange]]:
    """Learn the thresholds of each measurement from the samples before it. The order of the results is arbitrary."""
    for column, query in _SELECT_SAMPLES_BY_COLUMN.items():
        column_requests = [
            (history, measurement, history.rules.get_rule(measurement.metric, measurement.task_id))
            for history, measurement in requests
            if DURATION_COLUMNS[measurement.metric] == column
        ]
        for batch in batched(column_requests, MEASUREMENT_BATCH_SIZE, strict=False):
            ranges = [
                SeriesRange(history.dag.id, measurement.task_id, rule.history, end=measurement.started_at)
                for history, measurement, rule in batch
            ]
            for (history, measurement, rule), rows in zip(batch, _select_series(conn, query, ranges), strict=True):
                metric, task_id, started_at, value = measurement
                samples = _build_samples(rows, history.zone)
                fitted_value = fit_value(value, samples, shift_to_local(started_at, history.zone), rule)
                cycle_durations = history.load_cycle_durations(metric, task_id, [fitted_value], samples)
                yield history, measurement, resolve_thresholds(fitted_value, cycle_durations)


def _select_series(conn: sa.Connection, query: Query, ranges: Sequence[SeriesRange]) -> list[list[Row]]:
    return [rows[::-1] for rows in select_batch(conn, query, [vars(series_range) for series_range in ranges])]


def _build_samples(rows: list[Row], zone: tzinfo) -> list[Sample]:
    if zone.utcoffset(None) == timedelta(0):
        return [row[:2] for row in rows]
    return [(shift_to_local(row[0], zone), row[1]) for row in rows]
