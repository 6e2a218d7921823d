"""Finds runs and tasks that failed and have not succeeded since.

Each function takes the latest RESULT_LIMIT results of a run or task, without backfills, oldest first.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from dagwatch.alerts import Alert, AlertKind
from dagwatch.alerts.model import StoredAlert
from dagwatch.catalog.try_diagnoses import TryError
from dagwatch.db.bulk import Row
from dagwatch.domain.schedules import to_utc_datetime
from dagwatch.health.context import EvaluationContext
from dagwatch.health.rules import Metric

# Large enough to include a run older than all those that overlap the latest.
RESULT_LIMIT = 32
RUN_FAILURE_KINDS: dict[Metric, AlertKind] = {"dag_failure": "dag_failed", "execution_status": "execution_status"}


def evaluate_run_failure(
    context: EvaluationContext, metric: Metric, run_results: Sequence[Row], task_results: Sequence[Row] = ()
) -> list[Alert]:
    """`task_results` are those of the tasks that have an open failure alert."""
    if not context.rules.is_enabled(metric):
        return []
    kind = RUN_FAILURE_KINDS[metric]
    return _combine_occurrences(
        _build_run_alert(context, kind, run, task_results) for run in list_unresolved_failures(run_results)
    )


def evaluate_task_failure(
    context: EvaluationContext,
    task_results: Sequence[Row],
    run_results: Sequence[Row],
    errors_by_run: Mapping[int, TryError] = frozendict(),
) -> list[Alert]:
    """`errors_by_run` has the errors of the task's unresolved failures by run_pk."""
    failed_runs = {run.run_pk: run for run in run_results if run.is_failed}
    # If the task failed its run, a later successful run clears the alert, even one that skips the task.
    # A try that started after the run's result is part of a rerun, so that result does not apply to it.
    failures = [
        failure
        for failure in list_unresolved_failures(task_results)
        if not ((run := failed_runs.get(failure.run_pk)) and failure.at <= run.end and _is_resolved(run, run_results))
    ]
    if not failures or not context.rules.is_enabled("task_failure", failures[-1].task_id):
        return []
    latest, failed_run = failures[-1], failed_runs.get(failures[-1].run_pk)
    is_current = not run_results or latest.run_pk == run_results[-1].run_pk or latest.end >= run_results[-1].at
    if (
        is_current
        or context.is_recent(to_utc_datetime(latest.end))
        or (failed_run and all(run.end <= failed_run.end for run in run_results))
    ):
        return _combine_occurrences(
            build_task_alert(context, failure, errors_by_run.get(failure.run_pk, TryError())) for failure in failures
        )
    return context.get_open_alerts("task_failed", latest.task_id)


def list_unresolved_failures(results: Sequence[Row]) -> list[Row]:
    """Return the failures without a newer success, in the order in which they ended."""
    successes = [result for result in results if not result.is_failed]
    failures = [result for result in results if result.is_failed and not _is_resolved(result, successes)]
    return sorted(failures, key=lambda failure: (failure.end, failure.due))


def _combine_occurrences(occurrences: Iterable[Alert]) -> list[Alert]:
    """Return the alert of the last of `occurrences`, if any."""
    alerts = list(occurrences)
    return [replace(latest, earlier_occurrences=tuple(alerts[:-1])) for latest in alerts[-1:]]


def _is_resolved(failure: Row, results: Sequence[Row]) -> bool:
    """Whether `results` has a newer success. An older run that ends later or is marked successful does not count."""
    due, end = failure.due, failure.end
    return any(
        not result.is_failed
        and (result.at > end or (result.due >= due and result.end >= end))
        and not _is_scheduled_before(result, failure)
        for result in reversed(results)
    )


def _is_scheduled_before(result: Row, other: Row) -> bool:
    """Whether `result` is of an earlier run, even if it was rerun later. A manual run can have any date."""
    if not (result.run_type == other.run_type == "scheduled" and result.run_after and other.run_after):
        return False
    # After a clock has stepped, `due` can be a start time. The order in which the runs were stored then decides.
    return bool(result.run_after < other.run_after and (result.due < other.due or result.run_pk < other.run_pk))


def _build_run_alert(context: EvaluationContext, kind: AlertKind, run: Row, task_results: Sequence[Row]) -> Alert:
    since, occurrence_key = to_utc_datetime(run.end), ""
    # These tasks had failed but succeeded before the run ended, so they are not the cause of its failure.
    recovered_ids = {
        result.task_id
        for result in task_results
        if result.run_pk == run.run_pk and not result.is_failed and result.end <= run.end
    }
    # A run has no try number, so a rerun is recognized by having started after the stored failure.
    if isinstance(stored := context.open_alerts.get((kind, "")), StoredAlert) and stored.run_id == run.run_id:
        occurrence_key = since.isoformat() if stored.last_at < to_utc_datetime(run.at) else stored.occurrence_key
        recovered_ids.update(stored.details.get("recovered_task_ids", ()))
    details = {"recovered_task_ids": sorted(recovered_ids)} if recovered_ids else {}
    summary = f"Run {run.run_id} failed"
    return context.build_alert(
        kind, "", summary, since, run_id=run.run_id, occurrence_key=occurrence_key, details=details
    )


def build_task_alert(context: EvaluationContext, failure: Row, error: TryError) -> Alert:
    summary = f"Task {failure.task_id} failed"
    if failure.map_index >= 0:
        summary += f" at map index {failure.map_index}" + f" and {failure.instances - 1} more" * (failure.instances > 1)
    elif failure.try_number > 1:
        summary += f" on try {failure.try_number}"
    instance_fields = {"run_id": failure.run_id, "map_index": failure.map_index, "try_number": failure.try_number}
    since = to_utc_datetime(failure.end)
    return context.build_alert("task_failed", failure.task_id, summary, since, **error._asdict(), **instance_fields)
