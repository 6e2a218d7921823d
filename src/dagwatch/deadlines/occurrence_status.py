"""Computes the status and summary of one occurrence of a deadline."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cache, partial
from math import inf
from typing import Any

from dagwatch.alerts.model import StoredAlert
from dagwatch.alerts.store import load_open_alerts
from dagwatch.catalog.watermarks import load_coverage
from dagwatch.deadlines.forecast_inputs import ForecastDataLoader
from dagwatch.deadlines.summaries import (
    ALERT_DESCRIPTIONS,
    STAGE_DESCRIPTIONS,
    format_margin,
    format_not_ready,
    format_unknown_target,
)
from dagwatch.domain.deadline_windows import compute_window_start, find_previous_slot
from dagwatch.domain.deadlines import DeadlineConfig, DeadlineStatus, evaluate_risk
from dagwatch.domain.facts import DatasetName
from dagwatch.domain.forecast.estimates import Estimate, combine_latest
from dagwatch.domain.forecast.profiles import MIN_PROFILE_RUNS, ForecastStep
from dagwatch.domain.forecast.simulation import Forecast
from dagwatch.domain.forecast.stale_inputs import FreshnessChecker
from dagwatch.domain.formatting import format_time
from dagwatch.domain.schedules import to_utc_datetime
from dagwatch.health.worker_heartbeat import get_up_since
from dagwatch.lineage.datasets import find_last_write
from dagwatch.lineage.node_keys import get_node_id

# Forecast accuracy is measured on the range that was predicted this long before the expected time.
RECORDED_FORECAST_LEAD_S = 3600
MAX_PATH_LENGTH = 30
# After a start, the sources have this long to catch up before an unconfirmed occurrence raises an alert.
STARTUP_GRACE = timedelta(minutes=5)
# The forecast accounts for a slow task, so its overrun alert puts a deadline at risk only after this long.
MIN_RISKY_OVERRUN = timedelta(hours=2)


@dataclass(frozen=True)
class Occurrence:
    """A row of deadline_occurrences."""

    deadline_id: int
    due_at: datetime
    is_open: bool = True
    opens_at: datetime | None = None
    status: DeadlineStatus = "unknown"
    summary: str = ""
    delivered_at: datetime | None = None
    expected_at: datetime | None = None
    earliest_at: datetime | None = None
    latest_at: datetime | None = None
    chance_of_miss: float | None = None
    path: list[dict[str, Any]] = field(default_factory=list)
    alerting_since: datetime | None = None
    safe_since: datetime | None = None
    recorded_earliest_at: datetime | None = None
    recorded_latest_at: datetime | None = None


class DeadlineEvaluator:
    def __init__(self, loader: ForecastDataLoader) -> None:
        self._loader, self._now = loader, loader.now
        self._checker = FreshnessChecker(Forecast(loader, loader.now.timestamp()), loader, self._is_complete_until)
        self._load_open_alerts = cache(partial(load_open_alerts, loader.conn))
        self._load_coverage = cache(partial(load_coverage, loader.conn))

    def evaluate_occurrence(
        self, definition: DeadlineConfig, steps: list[ForecastStep], stored_occurrence: Occurrence, *, had_target: bool
    ) -> Occurrence:
        """`steps` must complete to meet the deadline. `had_target` is whether any existed at the last evaluation."""
        occurrence = replace(
            stored_occurrence,
            delivered_at=None,
            expected_at=None,
            earliest_at=None,
            latest_at=None,
            chance_of_miss=None,
            path=[],
        )
        if not steps:
            return self._evaluate_without_steps(definition, occurrence, stored_occurrence.delivered_at, had_target)
        steps = self._select_required_steps(definition, steps, occurrence.due_at)
        window_starts = {step: self._compute_window_start(definition, step, occurrence.due_at) for step in steps}
        estimate = combine_latest(
            [self._checker.estimate_fresh_completion(step, window_starts[step]) for step in steps]
        )
        if (
            _was_missed_on_stale_input(stored_occurrence)
            and estimate.stage == "done"
            and estimate.median_end <= (due := occurrence.due_at.timestamp())
        ):
            # The profile no longer has that input. The verdict stands, and only a later run can deliver.
            estimate = combine_latest([self._checker.estimate_fresh_completion(step, due) for step in steps])
            if estimate.stage != "done":
                return stored_occurrence
        occurrence = replace(occurrence, opens_at=to_utc_datetime(min(window_starts.values())))
        next_due_at = definition.calendar.get_next_slot(occurrence.due_at)
        if estimate.stage == "done":
            next_window_start = min(self._compute_window_start(definition, step, next_due_at) for step in steps)
            is_superseded = estimate.run is not None and estimate.run.due > next_window_start
            return self._mark_completed(occurrence, to_utc_datetime(estimate.median_end), is_superseded=is_superseded)

        midpoint = occurrence.due_at + (next_due_at - occurrence.due_at) / 2
        is_deferred_to_next = estimate.blocking_failure is not None and estimate.median_end > midpoint.timestamp()
        path = (estimate.blocking_failure if estimate.blocking_failure and is_deferred_to_next else estimate).get_path()
        if undecided := self._check_watermarks(definition, occurrence, stored_occurrence, steps, path):
            return undecided
        if estimate.stage == "unknown":
            step_name = self._format_step(estimate.step)
            profile = self._loader.get_dag_state(estimate.step.dag_pk).profile
            if (
                estimate.step in steps
                and profile.task_definitions
                and estimate.step.task_id not in ("", *profile.task_definitions)
            ):
                return self._mark_blocked(definition, occurrence, f"{step_name} is no longer in Airflow")
            reason = f"Too little history: a forecast needs {MIN_PROFILE_RUNS} successful runs of {step_name}."
            if profile.task_profiles and not estimate.step.task_id:
                reason = f"{step_name} has no schedule and no regular start time."
            occurrence = self._mark_without_forecast(definition, occurrence, reason)
        else:
            has_expected_time = estimate.median_end < inf and not is_deferred_to_next
            occurrence = self._evaluate_pending(
                definition, occurrence, estimate, path, has_expected_time=has_expected_time
            )
        return self._apply_open_alerts(occurrence, steps, path)

    def _check_watermarks(
        self,
        definition: DeadlineConfig,
        occurrence: Occurrence,
        stored_occurrence: Occurrence,
        steps: list[ForecastStep],
        path: list[Estimate],
    ) -> Occurrence | None:
        """Return the result if the data of a DAG in `steps` or `path` is too old for a decision."""
        target_pks = {step.dag_pk for step in steps}
        for dag_pk in sorted(target_pks | {entry.step.dag_pk for entry in path}):
            dag = self._loader.dags[dag_pk]
            watermark = self._load_coverage(dag.source_id).get_watermark(dag)
            if not watermark.is_covered and dag_pk in target_pks:
                summary = f"The filters of {dag.source} exclude {dag.dag_id}, so no data is received about it."
                return self._mark_unconfirmed(definition, occurrence, summary)
            if watermark.stale_at is None:
                continue
            may_have_completed = dag_pk in target_pks and watermark.complete_until < occurrence.due_at
            if may_have_completed and occurrence.due_at <= self._now <= watermark.stale_at:
                return stored_occurrence
            if watermark.stale_at < self._now and (may_have_completed or self._now < occurrence.due_at):
                since = format_time(watermark.complete_until, definition.calendar.zone)
                summary = f"No data received from {dag.source} since {since}."
                return self._mark_unconfirmed(definition, occurrence, summary)
        return None

    def _mark_unconfirmed(self, definition: DeadlineConfig, occurrence: Occurrence, reason: str) -> Occurrence:
        """Without current data, a delivery can be neither confirmed nor ruled out. That alerts at the due time."""
        if self._now < occurrence.due_at:
            return replace(occurrence, status="unknown", summary=reason)
        is_alerting = self._now - get_up_since(self._loader.conn, self._now) >= STARTUP_GRACE
        return replace(
            occurrence,
            status="unknown",
            summary=f"Not known to be ready by {format_time(occurrence.due_at, definition.calendar.zone)}. {reason}",
            alerting_since=occurrence.alerting_since or (occurrence.due_at if is_alerting else None),
        )

    def _is_complete_until(self, dag_pk: int, timestamp: float) -> bool:
        dag = self._loader.dags[dag_pk]
        watermark = self._load_coverage(dag.source_id).get_watermark(dag)
        return watermark.is_covered and (
            not watermark.has_heartbeat or watermark.complete_until.timestamp() >= timestamp
        )

    def _evaluate_without_steps(
        self, definition: DeadlineConfig, occurrence: Occurrence, stored_completed_at: datetime | None, had_target: bool
    ) -> Occurrence:
        """Evaluate a deadline without steps. If a job outside Airflow writes the dataset, use its last write."""
        if stored_completed_at:
            return self._mark_completed(occurrence, stored_completed_at, is_superseded=False)
        graph, last_write = self._loader.graph, None
        if (
            definition.dataset
            and (node_id := get_node_id(DatasetName(definition.dataset.namespace, definition.dataset.name)))
            in graph.nodes
        ):
            last_write = find_last_write(graph, graph.get_canonical_node(node_id))
        window_start, next_window_start = (
            to_utc_datetime(compute_window_start(definition.calendar, due_at, None, [], None, 0))
            for due_at in (occurrence.due_at, definition.calendar.get_next_slot(occurrence.due_at))
        )
        if last_write or had_target:
            occurrence = replace(occurrence, opens_at=window_start)
        if last_write is None:
            reason = format_unknown_target(definition)
            if had_target or occurrence.due_at <= self._now:
                return self._mark_blocked(definition, occurrence, reason)
            summary = f"N{reason[1:]}." if definition.dataset else f"{reason} so far."
            return replace(occurrence, status="unknown", summary=summary)
        if last_write.at > window_start:
            return self._mark_completed(occurrence, last_write.at, is_superseded=last_write.at > next_window_start)
        return self._mark_without_forecast(
            definition, occurrence, "A job outside Airflow writes it, so there is no forecast."
        )

    def _mark_blocked(self, definition: DeadlineConfig, occurrence: Occurrence, reason: str) -> Occurrence:
        return replace(
            occurrence,
            status="missed" if occurrence.due_at <= self._now else "at_risk",
            summary=format_not_ready(definition, occurrence.due_at, self._now, reason),
            chance_of_miss=1,
            alerting_since=occurrence.alerting_since or self._now,
            safe_since=None,
        )

    def _mark_without_forecast(self, definition: DeadlineConfig, occurrence: Occurrence, reason: str) -> Occurrence:
        if occurrence.due_at <= self._now:
            summary = format_not_ready(definition, occurrence.due_at, self._now, None)
            return replace(occurrence, status="missed", summary=summary)
        return replace(occurrence, status="unknown", summary=reason)

    def _apply_open_alerts(self, occurrence: Occurrence, steps: list[ForecastStep], path: list[Estimate]) -> Occurrence:
        """The forecast assumes that a DAG runs as usual from now on, which an open alert contradicts."""
        if occurrence.status not in ("on_track", "unknown"):
            return occurrence
        pending_steps = {*steps, *(entry.step for entry in path if entry.stage != "done")}
        started_pks = {entry.step.dag_pk for entry in path if entry.run and entry.run.start}
        for dag_pk in sorted({step.dag_pk for step in pending_steps}):
            dag = self._loader.dags[dag_pk]
            for alert in self._load_open_alerts(dag.source_id, (dag.dag_id,)):
                step = ForecastStep(dag_pk, alert.task_id or "")
                is_required = not step.task_id or step in pending_steps or (dag_pk, "") in steps
                if is_required and _is_risk(alert, self._now, has_run_started=dag_pk in started_pks):
                    reason = f"{self._format_step(step)} {ALERT_DESCRIPTIONS[alert.kind]}"
                    summary = f"At risk: {reason}."
                    if occurrence.expected_at:
                        summary += f" {occurrence.summary.removesuffix('.')}, if it recovers."
                    return replace(occurrence, status="at_risk", summary=summary, chance_of_miss=None)
        return occurrence

    def _select_required_steps(
        self, definition: DeadlineConfig, steps: list[ForecastStep], due_at: datetime
    ) -> list[ForecastStep]:
        """Select the dataset's writers that run about as often as the deadline is due, or else the most frequent."""
        if len(steps) == 1:
            return steps
        period_s = (due_at - find_previous_slot(definition.calendar, due_at)).total_seconds()
        dag_states = {step: self._loader.get_dag_state(step.dag_pk) for step in steps}
        sort_keys = {
            step: (dag_state.is_paused, dag_state.profile.median_interval_s or inf)
            for step, dag_state in dag_states.items()
        }
        return [step for step in steps if sort_keys[step] <= (False, 1.5 * period_s)] or [
            min(steps, key=sort_keys.__getitem__)
        ]

    def _compute_window_start(self, definition: DeadlineConfig, step: ForecastStep, due_at: datetime) -> float:
        dag_state = self._loader.get_dag_state(step.dag_pk)
        profile, duration_s = dag_state.profile, dag_state.profile.baseline_end_offsets.get(step.task_id, 0)
        return compute_window_start(
            definition.calendar, due_at, dag_state.schedule, profile.due_times, profile.median_interval_s, duration_s
        )

    def _mark_completed(self, occurrence: Occurrence, completed_at: datetime, *, is_superseded: bool) -> Occurrence:
        # The occurrence stays open until due_at, because its run may still be cleared.
        occurrence = replace(occurrence, is_open=occurrence.due_at > self._now, safe_since=None)
        if is_superseded:
            return replace(
                occurrence, status="missed", summary="Missed. Only the run for a later occurrence was ready."
            )
        late_s = (completed_at - occurrence.due_at).total_seconds()
        summary = f"{'Missed. ' * (late_s > 0)}Ready {format_margin(late_s)}."
        return replace(
            occurrence,
            status="missed" if late_s > 0 else "met",
            summary=summary,
            delivered_at=completed_at,
            expected_at=completed_at,
        )

    def _evaluate_pending(
        self,
        definition: DeadlineConfig,
        occurrence: Occurrence,
        estimate: Estimate,
        path: list[Estimate],
        *,
        has_expected_time: bool,
    ) -> Occurrence:
        now, due_timestamp, zone = self._now, occurrence.due_at.timestamp(), definition.calendar.zone
        miss_probability = estimate.get_probability_after(due_timestamp)
        bottleneck = _find_bottleneck(path, now.timestamp())
        is_alerting, safe_since = evaluate_risk(
            occurrence.alerting_since is not None, occurrence.safe_since, miss_probability, occurrence.due_at, now
        )
        status: DeadlineStatus = (
            "missed"
            if occurrence.due_at <= now
            else "at_risk"
            if is_alerting or miss_probability >= 0.5
            else "on_track"
        )
        reason = f"{self._format_step(bottleneck.step)} {STAGE_DESCRIPTIONS.get(bottleneck.stage, 'is the bottleneck')}"
        if bottleneck.stage == "running" and bottleneck.excess_s >= 60:
            reason = f"{self._format_step(bottleneck.step)} is taking longer than usual"
        if path[-1].stage == "stale":
            reader, writer = self._format_step(path[-1].step), self._format_step(path[-2].step)
            reason = f"{reader} read stale data, because {writer} had not succeeded when it started"
        summary = format_not_ready(definition, occurrence.due_at, now, reason)
        if has_expected_time:
            low, median_end, high = estimate.get_quantiles()
            high = high if high < inf else median_end
            occurrence = replace(
                occurrence,
                earliest_at=to_utc_datetime(low),
                expected_at=to_utc_datetime(median_end),
                latest_at=to_utc_datetime(high),
            )
            if not occurrence.recorded_latest_at and median_end - now.timestamp() <= RECORDED_FORECAST_LEAD_S:
                occurrence = replace(
                    occurrence, recorded_earliest_at=to_utc_datetime(low), recorded_latest_at=to_utc_datetime(high)
                )
            expected_time = f"{to_utc_datetime(median_end).astimezone(zone):%H:%M %Z}"
            summary = "Missed. " if status == "missed" else ""
            summary += f"Expected at {expected_time}, {format_margin(median_end - due_timestamp)}"
            summary += "." if status == "on_track" else f": {reason}."
        displayed_path = (
            path
            if len(path) <= MAX_PATH_LENGTH
            else [
                entry
                for index, entry in enumerate(path)
                if entry is bottleneck or index < MAX_PATH_LENGTH - 2 or entry is path[-1]
            ]
        )
        return replace(
            occurrence,
            status=status,
            summary=summary,
            chance_of_miss=miss_probability,
            path=[self._serialize_step(entry, is_bottleneck=entry is bottleneck) for entry in displayed_path],
            alerting_since=(occurrence.alerting_since or now) if is_alerting else None,
            safe_since=safe_since,
        )

    def _format_step(self, step: ForecastStep) -> str:
        dag_id: str = self._loader.dags[step.dag_pk].dag_id
        return f"{step.task_id} in {dag_id}" if step.task_id else dag_id

    def _serialize_step(self, estimate: Estimate, *, is_bottleneck: bool) -> dict[str, Any]:
        dag, median_end = self._loader.dags[estimate.step.dag_pk], estimate.get_quantiles()[1]
        return {
            "source_id": dag.source_id,
            "source": dag.source,
            "dag_id": dag.dag_id,
            "task_id": estimate.step.task_id or None,
            "run_id": estimate.run and estimate.run.run_id,
            "stage": estimate.stage,
            "expected_at": round(median_end) if median_end < inf else None,
            "is_deciding": is_bottleneck,
        }


def _find_bottleneck(path: list[Estimate], now: float) -> Estimate:
    """Return the blocked step, else the most overdue step, else the task with the longest remaining duration."""
    pending = [estimate for estimate in path if estimate.stage != "done"]
    if pending[0].median_end == inf:
        return pending[0]
    if (overdue_estimate := max(pending, key=lambda estimate: estimate.excess_s)).excess_s >= max(
        60, (path[-1].median_end - now) / 10
    ):
        return overdue_estimate
    pending_tasks = [estimate for estimate in pending if estimate.step.task_id] or pending
    return max(
        pending_tasks,
        key=lambda estimate: (
            estimate.median_end - max(estimate.predecessor.median_end if estimate.predecessor else now, now)
        ),
    )


def _was_missed_on_stale_input(occurrence: Occurrence) -> bool:
    return occurrence.status == "missed" and any(step["stage"] == "stale" for step in occurrence.path)


def _is_risk(alert: StoredAlert, now: datetime, *, has_run_started: bool) -> bool:
    """`has_run_started` refers to the run that the deadline waits for."""
    match alert.kind:
        case "missed_run" | "freshness":
            return not has_run_started
        case "task_failed":
            return not has_run_started and alert.run_id != alert.first_run_id
        case "overrun":
            return now - alert.since >= MIN_RISKY_OVERRUN
    return alert.kind == "stuck_queued"
