"""Replays a series through the live rules, evaluating each value against the values before it."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from math import inf
from typing import NamedTuple

from dagwatch.domain.anomaly.cadence import learn_cadence, select_cadence_start_times
from dagwatch.domain.anomaly.freshness import (
    ExpectedRun,
    NoExpectedRun,
    PastRun,
    ScheduleState,
    extend_for_active_runs,
    needs_start_times,
    predict_next_run,
)
from dagwatch.domain.anomaly.long_cycles import (
    CycleDurations,
    FittedValue,
    fit_value,
    get_cycle_timestamps,
    resolve_thresholds,
    select_cycle_durations,
)
from dagwatch.domain.anomaly.thresholds import Rule, Sample
from dagwatch.domain.formatting import format_duration
from dagwatch.domain.schedules import Schedule


class EvaluationResult(NamedTuple):
    value: float | None
    low: float | None
    high: float | None
    is_breach: bool
    # True for a breach while no alert is open.
    is_new_alert: bool
    reason: str


class ConcurrencyLimit(NamedTuple):
    max_active_runs: int
    # Returns the overrun threshold, in seconds, of a run that started at the given time.
    compute_run_limit: Callable[[float], float | None]


class SchedulePeriod(NamedTuple):
    """A period in which a DAG's schedule and paused state did not change. It starts when the previous one ends."""

    schedule: Schedule | None
    is_paused: bool = False
    ended_at: float = inf


def replay_durations(samples: Sequence[Sample], rule: Rule) -> Iterator[EvaluationResult]:
    """Yield a result for each sample of a complete history."""
    fitted_values = fit_samples(samples, rule)
    return replay_fitted_values(fitted_values, select_cycle_durations(samples, get_cycle_timestamps(fitted_values)))


def fit_samples(samples: Sequence[Sample], rule: Rule, start_index: int = 0) -> list[FittedValue]:
    return [
        fit_value(value, samples[max(0, index - rule.history) : index], local_timestamp, rule)
        for index, (local_timestamp, value) in enumerate(samples[start_index:], start_index)
    ]


def replay_fitted_values(
    fitted_values: Iterable[FittedValue], cycle_durations: CycleDurations, superseded_indexes: Container[int] = ()
) -> Iterator[EvaluationResult]:
    """A value at one of `superseded_indexes` neither raises nor clears the alert."""
    was_firing = False
    for index, fitted_value in enumerate(fitted_values):
        value, thresholds = fitted_value.value, resolve_thresholds(fitted_value, cycle_durations)
        is_firing = was_firing if index in superseded_indexes else thresholds.is_firing_at(value, was_firing=was_firing)
        is_breach, reason = thresholds.is_breached_by(value), thresholds.explain_value(value)
        yield EvaluationResult(value, thresholds.low, thresholds.high, is_breach, is_firing and not was_firing, reason)
        was_firing = is_firing


def replay_freshness(start_times: Sequence[float], rule: Rule, start_index: int = 0) -> Iterator[EvaluationResult]:
    """Like `replay_runs`, for a series of which only the start times are known."""
    return replay_runs([PastRun(time, time, time, time) for time in start_times], rule, start_index)


def replay_runs(
    runs: Sequence[PastRun],
    rule: Rule,
    start_index: int = 0,
    periods: Sequence[SchedulePeriod] = (SchedulePeriod(None),),
    concurrency_limit: ConcurrencyLimit | None = None,
) -> Iterator[EvaluationResult]:
    """Yield whether each run from `start_index` on was late. A run clears the open alert, so each breach is new.

    `periods` is ordered oldest first, and its last item never ends.
    """
    start_times, period_ends = [run.started_at for run in runs], [period.ended_at for period in periods]

    def evaluate_gap(index: int, period_index: int) -> EvaluationResult:
        """Evaluate the part of the gap before `runs[index]` that is within `periods[period_index]`."""
        run, previous_run, period = runs[index], runs[index - 1], periods[period_index]
        gap_s, changed_at = (
            run.started_at - previous_run.started_at,
            period_ends[period_index - 1] if period_index else -inf,
        )
        state = ScheduleState(period.schedule, previous_run._replace(ended_at=None), changed_at=changed_at)
        if needs_start_times(state, rule):
            state = state._replace(start_times=select_cadence_start_times(start_times, index))
        expected_run = NoExpectedRun("the DAG was paused") if period.is_paused else predict_next_run(state, rule)
        reason = f"{format_duration(gap_s)}; {expected_run.reason}"
        if isinstance(expected_run, NoExpectedRun):
            return EvaluationResult(gap_s, None, None, False, False, reason)
        deadline = _extend_deadline(expected_run.deadline, runs, index, concurrency_limit)
        # The end of the previous run moves a scheduled run's deadline, unless that has already passed.
        if expected_run.is_scheduled and expected_run.due_at < (previous_run.ended_at or inf) <= deadline:
            expected_run = predict_next_run(state._replace(last_scheduled_run=previous_run), rule)
            deadline = expected_run.deadline if isinstance(expected_run, ExpectedRun) else deadline
        is_late = min(run.created_at, period.ended_at) > deadline
        return EvaluationResult(gap_s, 0.0, deadline - previous_run.started_at, is_late, is_late, reason)

    for index, run in enumerate(runs[start_index:], start_index):
        if index == 0:
            yield EvaluationResult(None, None, None, False, False, learn_cadence([]).reason)
            continue
        last_index = bisect_left(period_ends, run.created_at)
        period_indexes = range(min(bisect_right(period_ends, start_times[index - 1]), last_index), last_index + 1)
        results = [evaluate_gap(index, period_index) for period_index in period_indexes]
        # A run that was late before a pause stays late. Otherwise the pause, which has no limits, explains the gap.
        yield max(results, key=lambda result: (result.is_breach, result.high is None, result is results[-1]))


def _extend_deadline(deadline: float, runs: Sequence[PastRun], index: int, limit: ConcurrencyLimit | None) -> float:
    """Extend the `deadline` of `runs[index]` for as long as the runs before it fill max_active_runs."""
    if limit is None or index < limit.max_active_runs:
        return deadline
    latest_runs = runs[index - limit.max_active_runs : index]
    blocked_until, oldest_started_at = min(run.ended_at or inf for run in latest_runs), latest_runs[0].started_at
    if blocked_until <= deadline:
        return deadline
    extended_deadline = extend_for_active_runs(deadline, oldest_started_at, limit.compute_run_limit(oldest_started_at))
    return min(extended_deadline, blocked_until)
