"""The timeline of an incident. Events are appended and never changed, so they are in the order of recording."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.alerts.model import Alert
from dagwatch.alerts.visibility import build_event_condition
from dagwatch.auth.scope import AccessScope
from dagwatch.db.bulk import Query, in_list
from dagwatch.db.pagination import Page, paginate_query
from dagwatch.db.tables.alerts import alerts, incident_events

MAX_RECENT_ENTRIES = 500

_COPIED_COLUMNS = incident_events.c[
    "at", "kind", "actor", "text", "alert_id", "run_id", "occurrence_digest", "team_ids"
]
_SELECT_OCCURRENCES = sa.select(incident_events.c.occurrence_digest).where(in_list(incident_events.c.occurrence_digest))


class TimelineEntry(BaseModel):
    at: datetime
    kind: str
    actor: str | None = None
    text: str
    # The alert that the entry is about, and the run in which it occurred.
    alert_id: int | None = None
    run_id: str | None = None


def record_incident_event(
    conn: sa.Connection,
    incident_id: int,
    kind: str,
    text: str,
    now: datetime,
    actor: str | None = None,
    team_ids: Collection[int] | None = None,
) -> None:
    """With `team_ids`, the event is about those teams' part of the incident, and other teams do not see it."""
    event = {"incident_id": incident_id, "at": now, "kind": kind, "actor": actor, "text": text}
    conn.execute(incident_events.insert(), event | {"team_ids": None if team_ids is None else sorted(team_ids)})


def format_occurrence(alert: Alert) -> str:
    """Describe one occurrence of `alert`, with its run and its error."""
    is_run_missing = alert.run_id and alert.run_id not in alert.summary
    label = f"{alert.label}, run {alert.run_id}" if is_run_missing else alert.label
    text = f"{label}: {alert.summary}" if label else alert.summary
    return text if (alert.cause or "") in text else f"{text.removesuffix('.')}. {alert.cause}"


def queue_alert_events(conn: sa.Connection, events: Sequence[Mapping[str, Any]]) -> None:
    """Store events of alerts. `append_queued_events` adds them to a timeline once their incident is known."""
    if events:
        conn.execute(incident_events.insert(), events)


def append_queued_events(conn: sa.Connection) -> list[int]:
    """Return the ids of the incidents whose timeline has grown."""
    incident_id = sa.select(alerts.c.incident_id).where(alerts.c.id == incident_events.c.alert_id).scalar_subquery()
    is_queued = incident_events.c.incident_id.is_(None)
    incident_ids = _copy_events(conn, incident_id, is_queued & incident_id.is_not(None))
    conn.execute(incident_events.delete().where(is_queued))
    return incident_ids


def append_merged_timeline(conn: sa.Connection, merged_id: int, target_id: int) -> None:
    is_merged_event = incident_events.c.incident_id == merged_id
    _copy_events(conn, sa.literal(target_id), is_merged_event)
    conn.execute(incident_events.delete().where(is_merged_event))


def find_recorded_occurrences(conn: sa.Connection, digests: Collection[str]) -> set[str]:
    return set(conn.scalars(_SELECT_OCCURRENCES, {"ids": list(digests)})) if digests else set()


def list_run_ids(conn: sa.Connection, incident_id: int, alert_ids: Iterable[int]) -> list[tuple[int, str]]:
    """Return (alert_id, run_id) for each run in which one of the incident's `alert_ids` occurred, oldest first."""
    query = sa.select(*incident_events.c["alert_id", "run_id"]).filter_by(incident_id=incident_id, kind="alert")
    query = query.where(in_list(incident_events.c.alert_id), incident_events.c.run_id.is_not(None))
    rows = conn.execute(query.order_by(incident_events.c.at), {"ids": list(alert_ids)})
    return list(dict.fromkeys((alert_id, run_id) for alert_id, run_id in rows))


def list_entries(
    conn: sa.Connection, scope: AccessScope, incident_id: int, cursor: str | None, limit: int
) -> Page[TimelineEntry]:
    query = _select_events(conn, scope, incident_id)
    return paginate_query(conn, query, [incident_events.c.id], cursor, limit, lambda row: TimelineEntry(**row))


def count_entries(conn: sa.Connection, scope: AccessScope, incident_id: int) -> int:
    query = _select_events(conn, scope, incident_id).with_only_columns(sa.func.count(incident_events.c.id))
    return conn.execute(query).scalar_one()


def list_recent_entries(conn: sa.Connection, scope: AccessScope, incident_id: int) -> list[TimelineEntry]:
    """Return the latest entries of alerts and the latest other entries, so that a large outage hides no note."""
    query = _select_events(conn, scope, incident_id)
    query = query.order_by(incident_events.c.id.desc()).limit(MAX_RECENT_ENTRIES)
    conditions = incident_events.c.alert_id.is_(None), incident_events.c.alert_id.is_not(None)
    rows = [row for condition in conditions for row in conn.execute(query.where(condition)).mappings()]
    return [TimelineEntry(**row) for row in sorted(rows, key=lambda row: row["id"])]


def _select_events(conn: sa.Connection, scope: AccessScope, incident_id: int) -> Query:
    return sa.select(incident_events).filter_by(incident_id=incident_id).where(build_event_condition(conn, scope))


def _copy_events(
    conn: sa.Connection, incident_id: sa.ColumnElement[Any], condition: sa.ColumnElement[bool]
) -> list[int]:
    """Return the incident id of each copy. The copies get new ids, which puts them at the end of their timeline."""
    query = sa.select(incident_id, *_COPIED_COLUMNS).where(condition).order_by(incident_events.c.id)
    statement = incident_events.insert().from_select([incident_events.c.incident_id, *_COPIED_COLUMNS], query)
    return list(conn.scalars(statement.returning(incident_events.c.incident_id)))
