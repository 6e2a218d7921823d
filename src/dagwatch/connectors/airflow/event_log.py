"""Reads who paused a DAG from Airflow's event log, which by default only Airflow's Admin role may read."""

import re
from collections.abc import Iterable, Mapping, Set
from datetime import UTC, datetime
from itertools import dropwhile, takewhile
from typing import Literal, NamedTuple

from dagwatch.connectors.airflow.change_detection import QUERY_OVERLAP
from dagwatch.connectors.airflow.client import AirflowClient, AirflowError, Row
from dagwatch.connectors.airflow.sync_context import SyncContext
from dagwatch.domain.facts import Dag

# The plugin's `pause_reader` has the same values.
_EVENT_NAMES = ["paused", "patch_dag", "api.patch_dag", "ui.patch_dag", "cli_dag_pause", "cli_dag_unpause"]
_UNPAUSE_PATTERN = re.compile(r'"is_paused": false|"scheduling_state": "(active|draining)"')
_MAX_EVENT_COUNT = 20
_PAGE_SIZE = 100
# Before this version, the log does not say whether a request paused or unpaused the DAG.
_MIN_VERSION = (2, 9)


class PauseEvent(NamedTuple):
    at: datetime
    kind: Literal["pause", "auto_pause", "unpause"]


def fetch_pause_events(airflow: AirflowClient, dag_id: str) -> list[PauseEvent] | None:
    """Returns the DAG's latest events, newest first, or None if the log cannot be read."""
    if airflow.version < _MIN_VERSION:
        return None
    try:
        return [_parse_event(row) for row in _fetch_rows(airflow, dag_id=dag_id, limit=_MAX_EVENT_COUNT)]
    except AirflowError:
        return None


def set_failure_limits(dags: Iterable[Dag], rows: Mapping[str, Row]) -> None:
    for dag in dags:
        if dag.is_paused:
            dag.max_failed_runs = rows[dag.dag_id].get("max_consecutive_failed_dag_runs") or 0


def read_pause_evidence(context: SyncContext, dags: Iterable[Dag], changed_ids: Set[str]) -> list[Dag]:
    """Completes the facts that have `max_failed_runs`, if the DAG has changed or has a new event.

    Returns those of them that are not in `changed_ids`, and so must be reported too.
    """
    limited_dags = [dag for dag in dags if dag.max_failed_runs]
    if not limited_dags:
        return []
    is_log_readable = True
    try:
        since = context.previous_cursor.since - QUERY_OVERLAP
        rows = _fetch_rows(context.airflow, after=since.isoformat(), limit=_PAGE_SIZE)
        event_dag_ids, is_complete = {row["dag_id"] for row in rows}, len(rows) < _PAGE_SIZE
    except AirflowError as error:
        # After a transient error, the stored evidence may be outdated.
        event_dag_ids, is_complete, is_log_readable = set(), not error.is_retryable, False
    outdated_dags = [
        dag for dag in limited_dags if dag.dag_id in changed_ids or dag.dag_id in event_dag_ids or not is_complete
    ]
    for dag in outdated_dags if is_log_readable else ():
        if (events := fetch_pause_events(context.airflow, dag.dag_id)) is None:
            break
        current_events = takewhile(lambda event: event.kind != "unpause", events)
        earlier_events = list(dropwhile(lambda event: event.kind != "auto_pause", current_events))
        dag.is_auto_paused = bool(earlier_events)
        dag.user_paused_at = next((event.at for event in earlier_events if event.kind == "pause"), None)
    return [dag for dag in outdated_dags if dag.dag_id not in changed_ids]


def _fetch_rows(airflow: AirflowClient, **query: object) -> list[Row]:
    event_names = _EVENT_NAMES if airflow.is_v3 else ",".join(_EVENT_NAMES)
    response = airflow.get("/eventLogs", included_events=event_names, order_by="-event_log_id", **query)
    rows: list[Row] = response["event_logs"]
    return rows


def _parse_event(row: Row) -> PauseEvent:
    at = datetime.fromisoformat(row["when"]).astimezone(UTC)
    if row["event"] == "cli_dag_unpause" or _UNPAUSE_PATTERN.search(row["extra"] or ""):
        return PauseEvent(at, "unpause")
    return PauseEvent(at, "auto_pause" if (row["event"], row["owner"]) == ("paused", "scheduler") else "pause")
