"""Recommends an execution_timeout for each task that has none, from its previous durations."""

import math

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.db.tables.catalog import tasks
from dagwatch.db.tables.health import run_results
from dagwatch.domain.anomaly.thresholds import MIN_SAMPLE_COUNT

RECENT_RUN_COUNT = 30
SAFETY_FACTOR = 3
ROUNDING_STEP_S = 300


class TimeoutRecommendation(BaseModel):
    task_id: str
    # The maximum over recent successes. Both fields are null with fewer than MIN_SAMPLE_COUNT successes.
    longest_s: float | None
    suggested_s: int | None


def recommend_timeouts(conn: sa.Connection, dag_pk: int) -> list[TimeoutRecommendation]:
    tasks_query = sa.select(tasks.c.task_id).filter_by(dag_pk=dag_pk, is_active=True, timeout_s=None)
    tasks_query = tasks_query.where(tasks.c.operator.is_distinct_from("EmptyOperator")).order_by(tasks.c.task_id)
    recent_runs = (
        sa.select(run_results.c.run_pk)
        .filter_by(dag_pk=dag_pk, task_id="")
        .order_by(run_results.c.at.desc())
        .limit(RECENT_RUN_COUNT)
    )
    durations_query = (
        sa.select(run_results.c.task_id, sa.func.max(run_results.c.duration_s).label("longest_s"))
        .where(run_results.c.run_pk.in_(recent_runs))
        .group_by(run_results.c.task_id)
        .having(sa.func.count(run_results.c.duration_s) >= MIN_SAMPLE_COUNT)
    )
    max_durations = {row.task_id: row.longest_s for row in conn.execute(durations_query)}
    return [_build_recommendation(task_id, max_durations.get(task_id)) for task_id in conn.scalars(tasks_query)]


def _build_recommendation(task_id: str, longest_s: float | None) -> TimeoutRecommendation:
    suggested_s = (
        None if longest_s is None else ROUNDING_STEP_S * max(1, math.ceil(SAFETY_FACTOR * longest_s / ROUNDING_STEP_S))
    )
    return TimeoutRecommendation(task_id=task_id, longest_s=longest_s, suggested_s=suggested_s)
