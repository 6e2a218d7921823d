"""Says why an alert no longer fires. It has recovered only if a success has been observed."""

from datetime import datetime
from itertools import takewhile

from dagwatch.alerts import RECOVERED, AlertKind
from dagwatch.alerts.model import FAILURE_KINDS, OVERDUE_KINDS, PAUSE_KINDS, StoredAlert
from dagwatch.db.bulk import Row
from dagwatch.domain.anomaly.freshness import ScheduleState
from dagwatch.domain.formatting import format_count
from dagwatch.health.outages import SourceInputs
from dagwatch.health.pauses import explain_cleared_pause_alert
from dagwatch.health.rules import METRICS, EffectiveRules, Metric
lazy from dagwatch.health.evaluation_inputs import DagInputs

# The rule of each alert kind. Any other kind has the name of its rule.
_METRICS_BY_KIND: dict[AlertKind, Metric] = {
    "dag_failed": "dag_failure",
    "task_failed": "task_failure",
    "missed_run": "freshness",
}
_RULE_DISABLED = "The alert rule was turned off."


def explain_cleared_source_alert(inputs: SourceInputs, alert: StoredAlert) -> str:
    if _is_rule_disabled(inputs.rules, alert):
        return _RULE_DISABLED
    if alert.kind == "import_error":
        return "Airflow no longer reports this import error."
    source = inputs.source
    evidence_times = {
        "source_down": [timing.last_received_at for timing in inputs.ingestion.timings],
        "scheduler_down": [source.scheduler_seen_at],
        "queue_stalled": [source.task_started_at],
    }
    if any(time and time > alert.since for time in evidence_times[alert.kind]):
        return RECOVERED
    return "No task is waiting any more." if alert.kind == "queue_stalled" else "The source's settings have changed."


def explain_cleared_dag_alert(inputs: DagInputs, alert: StoredAlert) -> str:
    context = inputs.context
    if alert.kind not in PAUSE_KINDS and _is_rule_disabled(context.rules, alert):
        return _RULE_DISABLED
    if not context.dag.is_active:
        return "Airflow no longer has this DAG: its file is gone, cannot be imported, or is filtered out."
    if not inputs.is_active_by_task.get(alert.task_id or "", True):
        return "The DAG no longer has this task."
    if alert.kind in PAUSE_KINDS:
        return explain_cleared_pause_alert(context, alert)
    if alert.kind in FAILURE_KINDS:
        return _explain_cleared_failure(inputs, alert)
    if context.dag.is_paused:
        return "The DAG was paused."
    if alert.kind in OVERDUE_KINDS:
        return _explain_cleared_delay(inputs, alert)
    results = inputs.results_by_task.get(alert.task_id or "", ())
    if any(not result.is_failed and result.end > alert.last_at.timestamp() for result in results):
        return RECOVERED
    return "The duration is within the current thresholds."


def _is_rule_disabled(rules: EffectiveRules, alert: StoredAlert) -> bool:
    metric = next(name for name in METRICS if name == _METRICS_BY_KIND.get(alert.kind, alert.kind))
    return not rules.is_enabled(metric, alert.task_id)


def _explain_cleared_failure(inputs: DagInputs, alert: StoredAlert) -> str:
    def list_successes(task_id: str) -> list[Row]:
        results = inputs.results_by_task.get(task_id, ())
        return [
            result
            for result in results
            if not result.is_failed and (result.run_id == alert.run_id or result.end >= alert.last_at.timestamp())
        ]

    successes = list_successes(alert.task_id or "")
    failed_try = alert.run_id, alert.map_index, alert.try_number
    if alert.task_id and [(result.run_id, result.map_index, result.try_number) for result in successes] == [failed_try]:
        return "The failed task was marked as successful."
    if successes and all(result.run_id == alert.run_id for result in successes):
        # Rerunning the latest run does not repair the earlier runs of the same alert.
        results = inputs.results_by_task[alert.task_id or ""]
        earlier_results = sorted(
            (result for result in results if result.due < successes[0].due), key=lambda result: -result.due
        )
        if failed_count := len(list(takewhile(lambda result: result.is_failed, earlier_results[: alert.repeats]))):
            return f"The latest run has succeeded, but not the {format_count(failed_count, 'failed run')} before it."
    if successes:
        return RECOVERED
    if list_successes(""):
        return "A later run succeeded without running this task."
    return "Airflow no longer reports this failure: its run was deleted or changed."


def _explain_cleared_delay(inputs: DagInputs, alert: StoredAlert) -> str:
    if alert.kind in ("missed_run", "freshness"):
        state = inputs.next_run.schedule_state if inputs.next_run else ScheduleState(None, None)
        last_run = state.last_scheduled_run
        start_times = [*state.start_times[-1:], last_run.due_at if last_run else 0]
        has_started = max(start_times) >= datetime.fromisoformat(alert.occurrence_key).timestamp()
        return "A run has started." if has_started else "No run is overdue by the current schedule and settings."
    results = inputs.results_by_task.get(alert.task_id or "", ())
    if result := next((result for result in results if result.run_id == alert.run_id), None):
        return "It has failed." if result.is_failed else RECOVERED
    return (
        "It is no longer queued past its limit."
        if alert.kind == "stuck_queued"
        else "It is no longer running past its limit."
    )
