"""Links the alert of a run to the alerts of the tasks that caused it, so that silences and routes treat them as one."""

from collections import defaultdict
from collections.abc import Sequence

from dagwatch.alerts.model import AlertKind, StoredAlert

_TASK_KINDS_BY_RUN_KIND: dict[AlertKind, tuple[AlertKind, ...]] = {
    "dag_failed": ("task_failed",),
    "execution_status": ("task_failed",),
    "overrun": ("overrun", "stuck_queued"),
    "job_duration": ("execution_time", "queue_time"),
}


def map_task_alerts(alerts: Sequence[StoredAlert]) -> dict[int, list[int]]:
    """Map the id of each run's alert to the ids of its tasks' alerts, if `alerts` has any."""
    task_alerts_by_dag = defaultdict(list)
    for alert in alerts:
        if alert.task_id:
            task_alerts_by_dag[alert.source_id, alert.dag_id].append(alert)
    task_alert_ids = defaultdict(list)
    for run_alert in alerts:
        if not run_alert.task_id and (task_kinds := _TASK_KINDS_BY_RUN_KIND.get(run_alert.kind)):
            for task_alert in task_alerts_by_dag[run_alert.source_id, run_alert.dag_id]:
                if task_alert.is_backfill != run_alert.is_backfill or _has_recovered_first(task_alert, run_alert):
                    continue
                # A task that keeps failing already refers to the next run while that run is in progress.
                is_ahead = task_alert.repeats > 0 and task_alert.last_at > run_alert.last_at
                if task_alert.kind in task_kinds and (task_alert.run_id == run_alert.run_id or is_ahead):
                    task_alert_ids[run_alert.id].append(task_alert.id)
    return dict(task_alert_ids)


def _has_recovered_first(task_alert: StoredAlert, run_alert: StoredAlert) -> bool:
    """Whether the task had succeeded by the time its run failed, for example by a timeout."""
    if task_alert.cleared_at is None or task_alert.kind != "task_failed":
        return False
    return task_alert.cleared_at < run_alert.last_at or task_alert.task_id in run_alert.details.get(
        "recovered_task_ids", ()
    )
