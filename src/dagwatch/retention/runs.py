"""Prunes one DAG's runs: first an old run's logs, then its tries, and the run itself once no baseline uses it."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

import sqlalchemy as sa

from dagwatch.catalog.failed_tries import update_failed_tries
from dagwatch.db.engine import Database
from dagwatch.db.locks import Lock
from dagwatch.db.tables.alerts import alerts
from dagwatch.db.tables.catalog import runs, tasks, tries, try_details
from dagwatch.db.tables.health import run_results
from dagwatch.deadlines.run_timings import RUNS_QUERY
from dagwatch.domain.forecast import profiles
from dagwatch.health.history import DagHistory, load_histories
from dagwatch.health.rules import DURATION_COLUMNS, list_settings
from dagwatch.retention import batch_delete

# The maximum lookback of an evaluation: the last two month ends, and the week before each.
MAX_BASELINE_AGE = timedelta(days=72)
# A DAG's cadence is inferred from this many runs, regardless of their age.
CADENCE_RUN_COUNT = 100
IS_UNRESOLVED_ALERT = alerts.c.in_open_incident | alerts.c.open_key.is_not(None)


def prune_runs(db: Database, dag_pk: int, cutoff: datetime, now: datetime) -> None:
    with db.read() as conn:
        histories = load_histories(conn, [dag_pk], list_settings(conn))
        if not histories:
            return
        [history] = histories
        is_old = _build_old_run_condition(history, cutoff)
        successful_runs = RUNS_QUERY.with_only_columns(runs.c.id).where(
            runs.c.dag_pk == dag_pk, runs.c.state == "success"
        )
        forecast_run_pks = set(
            conn.scalars(successful_runs.order_by(runs.c.sort_at.desc()).limit(profiles.MAX_PROFILE_RUNS))
        )
        runs_by_child_table = {
            table: conn.execute(
                sa.select(runs.c.id, _build_row_count(table)).where(is_old, is_deletable, _build_row_count(table) > 0)
            ).all()
            for table, is_deletable in ((try_details, sa.true()), (tries, runs.c.id.not_in(forecast_run_pks)))
        }
        is_beyond_baselines = is_old & (runs.c.sort_at < now - MAX_BASELINE_AGE)
        deletable_runs = conn.execute(
            sa.select(runs.c.id, _build_row_count(run_results) + 1).where(is_beyond_baselines)
        ).all()
        retained_run_pks = forecast_run_pks | _find_baseline_run_pks(history) if deletable_runs else set()

    # Each batch checks `is_old` again, because a run may have been cleared since it was selected.
    for table, run_row_counts in runs_by_child_table.items():
        for run_pks in _split_into_batches(run_row_counts):
            with batch_delete.open_throttled_transaction(db, Lock.SOURCE, history.dag.source_id) as conn:
                confirmed_run_pks = conn.scalars(sa.select(runs.c.id).where(runs.c.id.in_(run_pks), is_old)).all()
                conn.execute(table.delete().where(table.c.run_pk.in_(confirmed_run_pks)))
                update_failed_tries(conn, confirmed_run_pks)
    for run_pks in _split_into_batches(run for run in deletable_runs if run.id not in retained_run_pks):
        with batch_delete.open_throttled_transaction(db, Lock.SOURCE, history.dag.source_id) as conn:
            conn.execute(runs.delete().where(runs.c.id.in_(run_pks), is_old))
            update_failed_tries(conn, run_pks)


def _build_row_count(table: sa.Table) -> sa.ScalarSelect[int]:
    return sa.select(sa.func.count()).where(table.c.run_pk == runs.c.id).scalar_subquery()


def _build_old_run_condition(history: DagHistory, cutoff: datetime) -> sa.ColumnElement[bool]:
    """Matches runs that ended before `cutoff`, except the DAG's latest run and runs that an open incident refers to."""
    dag, other_runs = history.dag, runs.alias()
    is_referenced = sa.exists().where(
        *(alerts.c.source_id == dag.source_id, alerts.c.dag_id == dag.dag_id, IS_UNRESOLVED_ALERT),
        (alerts.c.run_id == runs.c.run_id) | (alerts.c.first_run_id == runs.c.run_id),
    )
    return sa.and_(
        runs.c.dag_pk == dag.id,
        runs.c.sort_at < cutoff,
        runs.c.sort_at
        < sa.select(sa.func.max(other_runs.c.sort_at)).where(other_runs.c.dag_pk == dag.id).scalar_subquery(),
        sa.func.coalesce(runs.c.ended_at, runs.c.started_at, runs.c.sort_at) < cutoff,
        ~runs.c.is_active | sa.func.coalesce(runs.c.state, "").not_in(["queued", "running"]),
        ~is_referenced,
    )


def _find_baseline_run_pks(history: DagHistory) -> set[int]:
    conn, belongs_to_dag = history.conn, runs.c.dag_pk == history.dag.id
    latest_runs = sa.select(runs.c.id).where(belongs_to_dag).order_by(runs.c.sort_at.desc()).limit(CADENCE_RUN_COUNT)
    started_run_ids = [run_id for _, run_id in history.load_starts(CADENCE_RUN_COUNT)]
    retained_run_pks = {
        *conn.scalars(latest_runs),
        *conn.scalars(sa.select(runs.c.id).where(belongs_to_dag, runs.c.run_id.in_(started_run_ids))),
    }
    active_task_ids = conn.scalars(
        sa.select(tasks.c.task_id).where(tasks.c.dag_pk == history.dag.id, tasks.c.is_active)
    )
    for task_id in {"", *active_task_ids, *history.load_recent_task_ids()}:
        series = sa.select(run_results.c.run_pk).filter_by(dag_pk=history.dag.id, task_id=task_id, is_backfill=False)
        for metric, column in DURATION_COLUMNS.items():
            if (metric == "job_duration") == (task_id == ""):
                values = series.where(run_results.c[column].is_not(None)).order_by(run_results.c.at.desc())
                retained_run_pks.update(conn.scalars(values.limit(history.rules.get_rule(metric, task_id).history)))
    return retained_run_pks


def _split_into_batches(run_row_counts: Iterable[sa.Row[int, int]]) -> Iterator[list[int]]:
    run_pks, batch_row_count = [], 0
    for run_pk, row_count in run_row_counts:
        run_pks.append(run_pk)
        batch_row_count += row_count
        if batch_row_count >= batch_delete.BATCH_SIZE:
            yield run_pks
            run_pks, batch_row_count = [], 0
    if run_pks:
        yield run_pks
