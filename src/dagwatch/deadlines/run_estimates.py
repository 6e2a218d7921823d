"""Estimates the end times of running DAG runs."""

from datetime import datetime
from math import inf

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.db.pagination import Page, paginate_list
from dagwatch.db.tables.catalog import runs
from dagwatch.deadlines.forecast_inputs import ForecastDataLoader
from dagwatch.deadlines.run_timings import RUNS_QUERY, build_run_times, load_task_times
from dagwatch.domain.forecast.simulation import Forecast
from dagwatch.domain.schedules import to_utc_datetime


class ExpectedEnd(BaseModel):
    source: str
    dag_id: str
    run_id: str
    # The run depends on a failed task or a paused DAG.
    is_blocked: bool
    # None if is_blocked, or if there is too little history.
    expected_at: datetime | None = None
    earliest_at: datetime | None = None
    latest_at: datetime | None = None


def estimate_run_ends(
    conn: sa.Connection, now: datetime, cursor: str | None, limit: int, *conditions: sa.ColumnElement[bool]
) -> Page[ExpectedEnd]:
    """Ordered by started_at, ascending."""
    # Unlike RUNS_QUERY, this includes backfills.
    query = sa.select(*RUNS_QUERY.selected_columns).where(runs.c.is_active, runs.c.state == "running", *conditions)
    page = paginate_list(conn.execute(query.order_by(runs.c.started_at, runs.c.id)).all(), cursor, limit)
    running_runs = [(row.dag_pk, build_run_times(row)) for row in page.items]
    loader = ForecastDataLoader(conn, now)
    loader.load_dags(dag_pk for dag_pk, _ in running_runs)
    load_task_times(conn, (run for _, run in running_runs))
    forecast, expected_ends = Forecast(loader, now.timestamp()), []
    for dag_pk, run in running_runs:
        dag, estimate = loader.dags[dag_pk], forecast.estimate_run_end(dag_pk, run)
        expected_end = ExpectedEnd(
            source=dag.source, dag_id=dag.dag_id, run_id=run.run_id, is_blocked=estimate.median_end == inf
        )
        if estimate.stage != "unknown" and max(quantiles := estimate.get_quantiles()) < inf:
            expected_end.earliest_at, expected_end.expected_at, expected_end.latest_at = map(to_utc_datetime, quantiles)
        expected_ends.append(expected_end)
    return Page(items=expected_ends, next=page.next)
