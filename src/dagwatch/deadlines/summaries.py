"""The wording of an occurrence's summary."""

from datetime import datetime

from dagwatch.domain.deadlines import DeadlineConfig
from dagwatch.domain.formatting import format_time

STAGE_DESCRIPTIONS = {
    "failed": "has failed",
    "paused": "is paused or no longer in Airflow",
    "retrying": "is waiting for a retry",
    "queued": "is queued",
    "not_started": "has not started",
    "running": "is still running",
    "waiting": "has yet to run",
}
ALERT_DESCRIPTIONS = {
    "missed_run": "has missed a scheduled run",
    "stuck_queued": "is stuck in the queue",
    "freshness": "has not succeeded for longer than usual",
    "overrun": "is taking longer than usual",
    "task_failed": "has failed repeatedly",
}


def format_margin(delay_s: float) -> str:
    """
    >>> [format_margin(delay_s) for delay_s in (0.2, -59.6, -7190, 5400, 93_600)]
    ['1 s late', '1 min early', '2 h early', '1 h 30 min late', '1 d 2 h late']
    """
    seconds = max(round(abs(delay_s)), 1 if delay_s > 0 else 0)
    if seconds < 60:
        parts = [(seconds, "s")]
    elif (minutes := round(seconds / 60)) < 1440:
        parts = list(zip(divmod(minutes, 60), ("h", "min"), strict=True))
    else:
        parts = list(zip(divmod(round(minutes / 60), 24), ("d", "h"), strict=True))
    duration = " ".join(f"{count} {unit}" for count, unit in parts if count) or "0 s"
    return f"{duration} {'late' if delay_s > 0 else 'early'}"


def format_not_ready(definition: DeadlineConfig, due_at: datetime, now: datetime, reason: str | None) -> str:
    prefix = "Missed. Not ready" if due_at <= now else "Will not be ready"
    return f"{prefix} by {format_time(due_at, definition.calendar.zone)}{f': {reason}' if reason else ''}."


def format_unknown_target(definition: DeadlineConfig) -> str:
    if definition.dataset:
        return f"no known task or job writes {definition.dataset.name}"
    task_prefix = f"task {definition.task_id} in a " if definition.task_id else ""
    return f"{definition.source} has reported no {task_prefix}DAG {definition.dag_id}"
