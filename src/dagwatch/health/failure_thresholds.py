"""Marks the failure alerts that have fewer consecutive failures than their rule requires.

Such an alert opens an incident like any other, so that the failure is accounted for, but it is not sent.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from dagwatch.alerts import Alert
from dagwatch.alerts.model import StoredAlert
from dagwatch.db.bulk import Row
from dagwatch.health.context import EvaluationContext

_DETAIL_KEYS = ("failure_count", "required_failures", "failed_task_ids")
_SUMMARY_SEPARATOR = "; failure "


def apply_failure_thresholds(
    context: EvaluationContext, alerts: Iterable[Alert], task_results: Sequence[Row]
) -> list[Alert]:
    """`task_results` include those of the newly failed tasks of the runs that `alerts` refer to."""
    if not context.rules.has_failure_thresholds:
        return [_remove_threshold(alert) for alert in alerts]
    return [_apply_threshold(context, alert, task_results) for alert in alerts]


def _remove_threshold(alert: Alert) -> Alert:
    if "required_failures" not in alert.details:
        return alert
    details = {key: value for key, value in alert.details.items() if key not in _DETAIL_KEYS}
    return replace(alert, details=details, summary=alert.summary.rpartition(_SUMMARY_SEPARATOR)[0] or alert.summary)


def _apply_threshold(context: EvaluationContext, alert: Alert, task_results: Sequence[Row]) -> Alert:
    task_ids = {alert.task_id} if alert.task_id else _find_failed_task_ids(context, alert, task_results)
    # A run has the lowest threshold of the tasks that failed it, so neither alert is sent before the other's threshold.
    required_count = min(map(context.rules.get_required_failures, task_ids or [None]))
    # A rule returns a stored alert to keep it as it is.
    count = alert.repeats + 1 if isinstance(alert, StoredAlert) else len(alert.earlier_occurrences) + 1
    count, alert = alert.details.get("failure_count", count), _remove_threshold(alert)
    details = {"failure_count": count, "required_failures": required_count, "failed_task_ids": sorted(task_ids)}
    suffix = f"{_SUMMARY_SEPARATOR}{count} of the {required_count} that notify" if count < required_count else ""
    return replace(alert, details=alert.details | details, summary=alert.summary + suffix)


def _find_failed_task_ids(context: EvaluationContext, alert: Alert, task_results: Sequence[Row]) -> set[str]:
    task_ids = {result.task_id for result in task_results if result.is_failed and result.run_id == alert.run_id}
    # The results of a task are not loaded once it has succeeded in the next run.
    for stored in (*context.open_alerts.values(), *context.open_backfill_alerts):
        if (stored.key, stored.run_id) == (alert.key, alert.run_id):
            task_ids.update(stored.details.get("failed_task_ids", ()))
    return task_ids - {""}
