"""Chart data: each metric's values with the thresholds that they were evaluated against."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.db.bulk import Row
from dagwatch.db.tables.catalog import try_details
from dagwatch.domain.anomaly.thresholds import MIN_SAMPLE_COUNT
from dagwatch.domain.formatting import format_duration
from dagwatch.domain.schedules import to_utc_datetime
from dagwatch.domain.states import is_simulated
from dagwatch.health.history import MAX_TIMESTAMP, DagHistory
from dagwatch.health.open_gap import OpenGap, evaluate_open_gap
from dagwatch.health.replay import EvaluatedRuns, replay_stored_durations, replay_stored_runs
from dagwatch.health.rules import DURATION_COLUMNS, METRICS, DurationMetric, Metric


class Point(BaseModel):
    at: datetime
    run_id: str
    value: float
    low: float | None = None
    high: float | None = None
    is_breach: bool = False
    reason: str


class LearningProgress(BaseModel):
    have: int
    need: int = MIN_SAMPLE_COUNT


class Series(BaseModel):
    metric: Metric | Literal["peak_memory"]
    label: str
    unit: Literal["ms", "ratio", "bytes"]
    is_on: bool
    learning: LearningProgress | None
    points: list[Point]
    # For freshness: the time since the last point, if the next run is overdue or the DAG is paused.
    open_gap: OpenGap | None = None


class Charts(BaseModel):
    items: list[Series]
    # Of the `runs` in the charts, how many succeeded only on a retry and how many are synthetic demo runs.
    flaky_runs: int
    simulated_runs: int
    runs: int


def build_charts(history: DagHistory, task_id: str, limit: int, before: datetime | None, now: datetime) -> Charts:
    """Return the charts of the task `task_id`, or of the DAG if `task_id` is empty."""
    end = min(before.timestamp(), MAX_TIMESTAMP) if before else MAX_TIMESTAMP
    run_results = history.load_run_results(task_id, limit, end=end, with_backfills=True)
    if task_id:
        items = [
            _build_duration_series(history, metric, task_id, run_results) for metric in ("execution_time", "queue_time")
        ]
        items += _build_peak_memory_series(history, task_id, run_results)
    else:
        items = [
            _build_freshness_series(history, limit, end, now),
            _build_status_series(history, run_results),
            _build_duration_series(history, "job_duration", "", run_results),
        ]
    flaky_count = sum(run_result.is_flaky for run_result in run_results)
    simulated_count = sum(is_simulated(run_result.run_type) for run_result in run_results)
    return Charts(items=items, flaky_runs=flaky_count, simulated_runs=simulated_count, runs=len(run_results))


def _build_freshness_series(history: DagHistory, limit: int, end: float, now: datetime) -> Series:
    evaluated_runs = replay_stored_runs(history, history.load_runs(limit, end=end))
    is_learned = history.schedule is None and history.rules.get_rule("freshness").max_s is None
    sample_count = max(len(history.load_starts(MIN_SAMPLE_COUNT + 1)) - 1, 0) if is_learned else MIN_SAMPLE_COUNT
    series = _build_series(history, "freshness", "", list(_iter_points(evaluated_runs)), sample_count)
    if end >= now.timestamp():
        series.open_gap = evaluate_open_gap(history, now)
    return series


def _build_duration_series(history: DagHistory, metric: DurationMetric, task_id: str, run_results: list[Row]) -> Series:
    points = list(_iter_points(replay_stored_durations(history, metric, task_id, run_results)))
    for run_result in run_results:
        if run_result.is_backfill and (value := getattr(run_result, DURATION_COLUMNS[metric])) is not None:
            reason = f"{format_duration(value)}; a backfill is not evaluated"
            points.append(
                Point(at=to_utc_datetime(run_result.at), run_id=run_result.run_id, value=1000 * value, reason=reason)
            )
    is_learned = history.rules.get_rule(metric, task_id).max_s is None
    sample_count = len(history.load_samples(metric, task_id, MIN_SAMPLE_COUNT)) if is_learned else MIN_SAMPLE_COUNT
    return _build_series(history, metric, task_id, sorted(points, key=lambda point: point.at), sample_count)


def _build_status_series(history: DagHistory, run_results: list[Row]) -> Series:
    points = [
        Point(
            at=to_utc_datetime(run_result.at),
            run_id=run_result.run_id,
            value=0 if run_result.is_failed else 1,
            low=1,
            high=1,
            is_breach=run_result.is_failed,
            reason="Failed" if run_result.is_failed else "Succeeded on a retry" if run_result.is_flaky else "Succeeded",
        )
        for run_result in run_results
    ]
    return _build_series(history, "execution_status", "", points, MIN_SAMPLE_COUNT)


def _build_peak_memory_series(history: DagHistory, task_id: str, run_results: list[Row]) -> list[Series]:
    query = (
        sa.select(try_details.c.run_pk, sa.func.max(try_details.c.peak_memory_bytes))
        .where(
            try_details.c.run_pk.in_([run_result.run_pk for run_result in run_results]),
            try_details.c.task_id == task_id,
        )
        .group_by(try_details.c.run_pk)
    )
    peaks = {run_pk: peak for run_pk, peak in history.conn.execute(query)}  # noqa: C416
    points = [
        Point(
            at=to_utc_datetime(run_result.at),
            run_id=run_result.run_id,
            value=peak,
            reason=f"{peak / 2**20:,.0f} MiB in its largest try",
        )
        for run_result in run_results
        if (peak := peaks.get(run_result.run_pk)) is not None
    ]
    series = Series(metric="peak_memory", label="Peak memory", unit="bytes", is_on=False, learning=None, points=points)
    return [series] if points else []


def _iter_points(evaluated_runs: EvaluatedRuns) -> Iterator[Point]:
    for timestamp, run_id, evaluation in evaluated_runs:
        if evaluation.value is not None:
            low, high = (None if limit is None else round(1000 * limit) for limit in (evaluation.low, evaluation.high))
            yield Point(
                at=to_utc_datetime(timestamp),
                run_id=run_id,
                value=round(1000 * evaluation.value),
                low=low,
                high=high,
                is_breach=evaluation.is_breach,
                reason=evaluation.reason,
            )


def _build_series(history: DagHistory, metric: Metric, task_id: str, points: list[Point], sample_count: int) -> Series:
    return Series(
        metric=metric,
        label=METRICS[metric].label,
        unit="ratio" if metric == "execution_status" else "ms",
        is_on=history.rules.is_enabled(metric, task_id),
        learning=LearningProgress(have=sample_count) if sample_count < MIN_SAMPLE_COUNT else None,
        points=points,
    )
