"""Finds the earlier incidents that had the same cause, and how they ended."""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.alerts.history import RECURRENCE_WINDOW
from dagwatch.alerts.parts import IncidentPart, load_parts
from dagwatch.alerts.visibility import build_alert_condition, build_event_condition
from dagwatch.db.tables.alerts import alerts, incident_events, incidents

MAX_SIMILAR_INCIDENTS = 20


class SimilarIncident(BaseModel):
    id: int
    title: str
    opened_at: datetime
    resolved_at: datetime
    duration_ms: int
    resolution: str
    # Whether its failed tasks succeeded when they were cleared, with no change to their code or versions.
    is_fixed_by_rerun: bool
    notes: list[str]


def list_similar_incidents(conn: sa.Connection, part: IncidentPart) -> list[SimilarIncident]:
    """Return the latest earlier incidents with the same cause, newest first."""
    query = sa.select(incidents).where(*_build_similar_conditions(part)).order_by(incidents.c.opened_at.desc())
    rows = conn.execute(query.limit(MAX_SIMILAR_INCIDENTS)).all()
    notes_query = sa.select(*incident_events.c["incident_id", "text"]).filter_by(kind="note")
    notes_query = notes_query.where(incident_events.c.incident_id.in_([row.id for row in rows]))
    notes = defaultdict(list)
    for incident_id, text in conn.execute(
        notes_query.where(build_event_condition(conn, part.scope)).order_by(incident_events.c.id)
    ):
        notes[incident_id].append(text)
    # The stored texts of a shared incident can name another team's pipelines.
    earlier_parts = load_parts(conn, part.scope, rows) if part.scope.is_restricted else ()
    texts: dict[int, dict[str, Any]] = {
        earlier.incident.id: {"title": earlier.title, "resolution": earlier.resolution} for earlier in earlier_parts
    }
    return [
        SimilarIncident(
            **row._asdict() | texts.get(row.id, {}),
            duration_ms=(row.resolved_at - row.opened_at) // timedelta(milliseconds=1),
            notes=notes[row.id],
        )
        for row in rows
    ]


def describe_recurrence(conn: sa.Connection, part: IncidentPart) -> str | None:
    """Say in one sentence how often the cause occurred recently, and whether a rerun fixed it."""
    query = sa.select(sa.func.count(), sa.func.count().filter(incidents.c.is_fixed_by_rerun))
    is_recent = incidents.c.opened_at > part.incident.opened_at - RECURRENCE_WINDOW
    count, rerun_count = conn.execute(query.where(*_build_similar_conditions(part), is_recent)).one()
    if not count:
        return None
    sentence = f"Seen before: {_format_times(count)} in {RECURRENCE_WINDOW.days} days"
    if not rerun_count:
        return f"{sentence}."
    suffix = "" if count == 1 else " each time" if rerun_count == count else f" {_format_times(rerun_count)}"
    return f"{sentence}; a rerun fixed it{suffix}."


def _format_times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def _build_similar_conditions(part: IncidentPart) -> list[sa.ColumnElement[bool]]:
    incident = part.incident
    has_same_cause = (
        incidents.c.cause_key == incident.cause_key if incident.cause_key and part.has_cause else sa.false()
    )
    conditions = [has_same_cause, incidents.c.opened_at < incident.opened_at, incidents.c.status == "resolved"]
    if part.scope.is_restricted:
        conditions.append(sa.exists().where(alerts.c.incident_id == incidents.c.id, build_alert_condition(part.scope)))
    return conditions
