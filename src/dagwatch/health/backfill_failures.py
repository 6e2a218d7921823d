"""Finds failed backfill runs and their failed tasks, if the failure rules have `backfills` set.

Each backfill run processes another date, so only its own success resolves its failure. These alerts have the subject
BACKFILL_SUBJECT, which keeps them apart from the alerts of ordinary runs.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import sqlalchemy as sa

from dagwatch.alerts import RECOVERED, Alert
from dagwatch.alerts.model import BACKFILL_SUBJECT
from dagwatch.catalog.try_diagnoses import TryError, get_try_key, load_errors
from dagwatch.db.bulk import Row
from dagwatch.domain.anomaly.thresholds import DAY
from dagwatch.domain.schedules import to_utc_datetime
from dagwatch.health.context import EvaluationContext
from dagwatch.health.failure_thresholds import apply_failure_thresholds
from dagwatch.health.failures import build_task_alert
from dagwatch.health.history import DagHistory, count_successes, load_failures_of_runs
from dagwatch.health.run_results import ResultChanges

# An alert tracks this many failed runs. Older ones stay on its timeline.
MAX_TRACKED_RUNS = 1000


@dataclass(frozen=True)
class BackfillInputs:
    # The failed results of the backfill runs that have changed or that an open alert tracks.
    failures: Sequence[Row] = ()
    # (run_pk, task_id) -> the error of the failed try.
    errors: Mapping[tuple[int, str], TryError] = frozendict()


def load_backfill_inputs(
    conn: sa.Connection, context: EvaluationContext, changes: ResultChanges, *, is_full_evaluation: bool
) -> BackfillInputs:
    if not context.rules.has_backfill_rules:
        return BackfillInputs()
    changed_pks = set[int]().union(*changes.runs_by_dag[context.dag.id].values())
    if is_full_evaluation:
        history, start = DagHistory(conn, context.dag, context.rules), context.now.timestamp() - 2 * DAY
        changed_pks.update(result.run_pk for result in history.load_backfill_failures("", MAX_TRACKED_RUNS, start))
    tracked_pks = {run_pk for alert in context.open_backfill_alerts for run_pk in alert.details["run_pks"]}
    failures = [result for result in load_failures_of_runs(conn, changed_pks | tracked_pks) if result.is_backfill]
    latest_pks = {alert.details["run_pks"][-1] for alert in context.open_backfill_alerts}
    task_failures = [result for result in failures if result.task_id and result.run_pk in changed_pks | latest_pks]
    errors = load_errors(conn, [get_try_key(result) for result in task_failures])
    keys = [(result.run_pk, result.task_id) for result in task_failures]
    return BackfillInputs(failures, dict(zip(keys, errors, strict=True)))


def evaluate_backfill_failures(context: EvaluationContext, inputs: BackfillInputs) -> list[Alert]:
    """Unlike other rules, this one applies to a paused DAG, because Airflow 2 backfills it."""
    tracked_pks = {alert.task_id or "": set(alert.details["run_pks"]) for alert in context.open_backfill_alerts}
    failures_by_task = defaultdict(list)
    for failure in sorted(inputs.failures, key=attrgetter("end", "due")):
        if failure.run_pk in tracked_pks.get(failure.task_id, ()) or context.is_recent(to_utc_datetime(failure.end)):
            failures_by_task[failure.task_id].append(failure)
    alerts = [
        _build_alert(context, failures[-MAX_TRACKED_RUNS:], inputs.errors)
        for task_id, failures in failures_by_task.items()
        if context.dag.is_active and context.rules.alerts_on_backfills(task_id)
    ]
    return apply_failure_thresholds(context, alerts, inputs.failures)


def _build_alert(
    context: EvaluationContext, failures: Collection[Row], errors: Mapping[tuple[int, str], TryError]
) -> Alert:
    occurrences = []
    for failure in failures:
        if failure.task_id:
            alert = build_task_alert(context, failure, errors.get((failure.run_pk, failure.task_id), TryError()))
            alert = replace(alert, summary=f"{alert.summary} in a backfill")
        else:
            summary, since = f"Backfill run {failure.run_id} failed", to_utc_datetime(failure.end)
            alert = context.build_alert("dag_failed", "", summary, since, run_id=failure.run_id)
        occurrences.append(replace(alert, subject=BACKFILL_SUBJECT))
    details = {"run_pks": [failure.run_pk for failure in failures]}
    return replace(occurrences[-1], earlier_occurrences=tuple(occurrences[:-1]), details=details)


def explain_cleared_backfill_alert(conn: sa.Connection, context: EvaluationContext, alert: Alert) -> str:
    if not context.rules.alerts_on_backfills(alert.task_id or ""):
        return "The alert rule was turned off for backfills."
    if not context.dag.is_active:
        return "Airflow no longer has this DAG."
    run_pks = alert.details["run_pks"]
    if count_successes(conn, run_pks, alert.task_id or "") == len(run_pks):
        return RECOVERED
    return "Airflow no longer reports this failure: its run was deleted or changed."
