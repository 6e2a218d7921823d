"""Moves runs with future times into the past, preserving their durations and the order of each DAG's runs."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from dagwatch.catalog.run_order import compute_sort_time
from dagwatch.catalog.sender_clocks import replace_corrections
from dagwatch.db.bulk import in_list
from dagwatch.db.schema import MICROSECOND, Time
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.catalog import dags, runs, tries
from dagwatch.db.tables.health import uptime
from dagwatch.domain.clock_skew import MAX_SMALL_OFFSET, MAX_TIMESTAMP_GAP, NO_OFFSET, subtract_offset
from dagwatch.domain.fact_timestamps import SCHEDULE_FIELDS
from dagwatch.domain.merging import Row
from dagwatch.domain.timestamp_correction import TimestampKey, compute_run_subject

# The number of a DAG's correctly dated runs that can be moved back to stay before its repaired runs.
MAX_PRECEDING_RUNS = 50

_NON_EVENT_COLUMNS = SCHEDULE_FIELDS | {"first_seen_at", "active_at", "sort_at"}
_RUN_COLUMNS, _TRY_COLUMNS = (
    [column.name for column in table.c if isinstance(column.type, Time) and column.name not in _NON_EVENT_COLUMNS]
    for table in (runs, tries)
)


@dataclass
class _StoredRun:
    row: Row
    tries: list[Row]

    def list_cells(self) -> list[tuple[Row, str]]:
        """Returns the row and column name of each event time."""
        cells = [(self.row, name) for name in _RUN_COLUMNS] + [
            (row, name) for row in self.tries for name in _TRY_COLUMNS
        ]
        return [(row, name) for row, name in cells if row[name]]

    def get_time_range(self, now: datetime) -> tuple[datetime, datetime]:
        times = [row[name] for row, name in self.list_cells()] or [self.row["first_seen_at"]]
        start, end = self.row["started_at"] or min(times), max(times)
        # A rerun resets the run's start, but the earlier tries move with it unless they are from another clock.
        try_starts = filter(None, (row["started_at"] for row in self.tries))
        return min([start, *(time for time in try_starts if time > now or end - now <= MAX_SMALL_OFFSET)]), end


def repair_run_times(conn: sa.Connection, now: datetime) -> set[int]:
    """Returns the row ids of the changed runs. The caller must hold every source's lock."""
    future_tries = sa.select(tries.c.run_pk).where(sa.or_(*(tries.c[name] > now for name in _TRY_COLUMNS)))
    is_future = sa.or_(runs.c.id.in_(future_tries), *(runs.c[name] > now for name in (*_RUN_COLUMNS, "sort_at")))
    run_pks_by_dag = defaultdict(list)
    for dag_pk, run_pk in conn.execute(sa.select(runs.c.dag_pk, runs.c.id).where(is_future)):
        run_pks_by_dag[dag_pk].append(run_pk)
    # The worker's latest heartbeat shows how far the server's clock has stepped back.
    clock_step = (conn.scalar(sa.select(uptime.c.alive_at)) or now) - now
    changed_pks = set()
    corrections_by_source: defaultdict[int, dict[TimestampKey, datetime]] = defaultdict(dict)
    for dag_pk, run_pks in run_pks_by_dag.items():
        dag = conn.execute(sa.select(dags.c.source_id, dags.c.dag_id).filter_by(id=dag_pk)).one()
        stored_runs = _load_runs(conn, dag_pk, run_pks, now)
        offsets = _compute_offsets(stored_runs, now, clock_step)
        for run in stored_runs:
            if (run_pk := run.row["id"]) in offsets or run.row["sort_at"] > now:
                subject = compute_run_subject(dag.dag_id, run.row["run_id"])
                new_times = _move_run(run, offsets.get(run_pk, NO_OFFSET), now)
                corrections_by_source[dag.source_id] |= {(subject, old): new for old, new in new_times.items()}
                upsert_rows(conn, runs, [run.row | {"sort_at": compute_sort_time(run.row)}])
                upsert_rows(conn, tries, run.tries)
                changed_pks.add(run_pk)
    # Airflow's database still has the old times, and reports them again at each reconciliation.
    for source_id, corrections in corrections_by_source.items():
        replace_corrections(conn, source_id, corrections)
    return changed_pks


def _load_runs(conn: sa.Connection, dag_pk: int, future_run_pks: list[int], now: datetime) -> list[_StoredRun]:
    """Returns the runs in order of arrival."""
    preceding_runs = sa.select(runs.c.id).where(runs.c.dag_pk == dag_pk, runs.c.sort_at <= now)
    preceding_pks = conn.scalars(preceding_runs.order_by(runs.c.sort_at.desc()).limit(MAX_PRECEDING_RUNS))
    parameters = {"ids": list({*future_run_pks, *preceding_pks})}
    run_rows = conn.execute(sa.select(runs).where(in_list(runs.c.id)).order_by(runs.c.id), parameters)
    runs_by_pk = {row.id: _StoredRun(row._asdict(), []) for row in run_rows}
    for row in conn.execute(sa.select(tries).where(in_list(tries.c.run_pk)), parameters):
        runs_by_pk[row.run_pk].tries.append(row._asdict())
    return list(runs_by_pk.values())


def _compute_offsets(stored_runs: list[_StoredRun], now: datetime, clock_step: timedelta) -> dict[int, timedelta]:
    """Returns, by row id, how far each run must move back. `stored_runs` is in order of arrival."""
    offsets, time_ranges = {}, []
    next_correct_start = None
    for run in reversed(stored_runs):
        start, end = run.get_time_range(now)
        if end > now and next_correct_start and run.row["state"] == "success":
            # A run with correct times arrived later, and this success would hide its failure.
            offsets[run.row["id"]] = end - next_correct_start + MICROSECOND
        else:
            time_ranges.append((end, start, run.row["id"]))
        if end <= now:
            next_correct_start = min(start, next_correct_start or start)
    offset, next_start = NO_OFFSET, None
    for end, start, run_pk in sorted(time_ranges, reverse=True):
        if next_start:
            # The gaps between earlier runs absorb the offset of the latest.
            offset -= max(next_start - end - MICROSECOND, NO_OFFSET)
        elif end > now:
            # The latest run keeps its age, so that it stays before a run that has ended since but has yet to arrive.
            offset = max(end - now, clock_step)
        if offset <= NO_OFFSET:
            break
        offsets[run_pk] = offset
        next_start = min(start, next_start or start)
    return offsets


def _move_run(run: _StoredRun, offset: timedelta, now: datetime) -> dict[datetime, datetime]:
    """Updates the rows of `run`. Returns the new value of each time that changed."""
    _, end = run.get_time_range(now)
    new_times = {}
    for row, name in run.list_cells():
        time = row[name]
        max_gap = MAX_TIMESTAMP_GAP if time > now else min(offset / 2, MAX_TIMESTAMP_GAP)
        is_from_same_clock = end <= now or offset <= MAX_SMALL_OFFSET or end - time < max_gap
        row[name] = subtract_offset(time, offset) if is_from_same_clock else min(time, end - offset)
        if row[name] != time:
            new_times[time] = row[name]
    run.row["first_seen_at"] = min(run.row["first_seen_at"], now)
    return new_times
