"""Reads from Airflow's event log whether the scheduler paused a DAG."""

from __future__ import annotations

import re
from itertools import dropwhile, takewhile
from typing import Any

import sqlalchemy as sa
from airflow.utils.sqlalchemy import UtcDateTime

from dagwatch_airflow.agent.database import fetch_rows
from dagwatch_airflow.facts import Fact

# The server's `event_log` has the same values.
_EVENT_NAMES = ["paused", "patch_dag", "api.patch_dag", "ui.patch_dag", "cli_dag_pause", "cli_dag_unpause"]
_UNPAUSE_PATTERN = re.compile(r'"is_paused": false|"scheduling_state": "(active|draining)"')
_MAX_EVENT_COUNT = 5000

_LOG = sa.table("log", *map(sa.column, ("id", "dag_id", "event", "owner", "extra")), sa.column("dttm", UtcDateTime))


def read_pause_evidence(dag_rows: list[Any]) -> dict[str, Fact]:
    """Returns the additional fields of the fact of each paused DAG that has a limit of failed runs."""
    limits = {row.dag_id: getattr(row, "max_consecutive_failed_dag_runs", 0) for row in dag_rows if row.is_paused}
    events_by_dag: dict[str, list[Any]] = {dag_id: [] for dag_id, limit in limits.items() if limit}
    if events_by_dag:
        query = sa.select(_LOG).where(_LOG.c.dag_id.in_(list(events_by_dag)), _LOG.c.event.in_(_EVENT_NAMES))
        for row in fetch_rows(query.order_by(_LOG.c.id.desc()).limit(_MAX_EVENT_COUNT)):
            events_by_dag[row.dag_id].append(row)
    return {dag_id: _build_fields(limits[dag_id], events) for dag_id, events in events_by_dag.items()}


def _build_fields(limit: int, events: list[Any]) -> Fact:
    """`events` are newest first."""
    current_events = takewhile(
        lambda row: row.event != "cli_dag_unpause" and not _UNPAUSE_PATTERN.search(row.extra or ""), events
    )
    earlier_events = list(dropwhile(_is_user_event, current_events))
    user_paused_at = next((row.dttm for row in earlier_events if _is_user_event(row)), None)
    return {"max_failed_runs": limit, "is_auto_paused": bool(earlier_events), "user_paused_at": user_paused_at}


def _is_user_event(row: Any) -> bool:
    return (row.event, row.owner) != ("paused", "scheduler")
