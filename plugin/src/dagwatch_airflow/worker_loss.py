"""Distinguishes a lost worker from a killed task process, which Airflow 2 also reports as a missed heartbeat."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from airflow.configuration import conf
from airflow.utils.sqlalchemy import UtcDateTime

from dagwatch_airflow.agent.database import fetch_rows
from dagwatch_airflow.facts import get_try_key
from dagwatch_airflow.versions import AIRFLOW_VERSION_INFO

_HEARTBEAT_ERROR = "Task did not emit heartbeat within time limit"
_PROCESS_ERROR = "finished with state failed, but the task instance's state attribute is running"


def has_supervisor_ended(task_instance: Any) -> bool:
    """For Airflow 2. If so, the worker is alive, and the try's log says how its process exited."""
    job = _fetch_job(task_instance)
    return job is not None and job.state != "running"


def find_worker_loss(task_instance: Any) -> str | None:
    """Returns an error if the supervisor of the failed try stopped without ending it. Runs in the agent."""
    if AIRFLOW_VERSION_INFO >= (3, 0):
        return next(
            (text for text in _fetch_events(task_instance) if _HEARTBEAT_ERROR in text or _PROCESS_ERROR in text), None
        )
    if not task_instance.end_date or not (job := _fetch_job(task_instance)):
        return None
    timeout = timedelta(seconds=conf.getint("scheduler", "scheduler_zombie_task_threshold"))
    return (
        _HEARTBEAT_ERROR if job.state == "running" and job.latest_heartbeat < task_instance.end_date - timeout else None
    )


def _fetch_events(task_instance: Any) -> list[str]:
    key = get_try_key(task_instance)
    events = sa.table("log", *map(sa.column, [*key, "event", "extra"]))
    query = (
        sa.select(events.c.extra).filter_by(**key).where(events.c.event.in_(["heartbeat timeout", "state mismatch"]))
    )
    return [text for (text,) in fetch_rows(query) if text]


def _fetch_job(task_instance: Any) -> Any:
    jobs = sa.table("job", sa.column("id"), sa.column("state"), sa.column("latest_heartbeat", UtcDateTime))
    return next(iter(fetch_rows(sa.select(jobs).where(jobs.c.id == task_instance.job_id))), None)
