"""Incidents, and the actions on them."""

from typing import Annotated

from pydantic import AwareDatetime, BaseModel, StringConstraints

from dagwatch.alerts import incident_actions, schemas, silences, timeline
from dagwatch.alerts.incident_detail import IncidentDetail, load_incident_detail
from dagwatch.alerts.parts import get_part
from dagwatch.db.pagination import Page, paginate_list
from dagwatch.domain.patterns import Name
from dagwatch.services.access import Audit, Context, service
from dagwatch.services.parameters import Cursor, Limit, RowId


class NoteRequest(BaseModel):
    text: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=10_000)]


class AssignRequest(BaseModel):
    # A username, or null for nobody.
    assignee: Name | None


class SnoozeRequest(BaseModel):
    # Null ends the snooze.
    until: AwareDatetime | None


@service("can_view_pipelines", per_team=True)
def list_incidents(
    context: Context,
    filters: schemas.IncidentFilter,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[schemas.IncidentView]:
    """List incidents, newest first. The first alert of each is its cause."""
    with context.db.read() as conn:
        return schemas.list_incidents(conn, context.scope, filters, context.now, cursor, limit)


@service("can_view_pipelines", per_team=True)
def list_alerting_dags(context: Context, cursor: Cursor = None, limit: Limit = 10_000) -> Page[schemas.AlertingDag]:
    with context.db.read() as conn:
        return paginate_list(schemas.list_alerting_dags(conn, context.scope), cursor, limit)


@service("can_view_pipelines", per_team=True)
def get_incident(context: Context, incident_id: RowId) -> IncidentDetail:
    """Return an incident, or the incident into which it was merged."""
    with context.db.read() as conn:
        return load_incident_detail(conn, context.scope, incident_id, context.now)


@service("can_view_pipelines", per_team=True)
def list_incident_alerts(
    context: Context, incident_id: RowId, cursor: Cursor = None, limit: Limit = 1000
) -> Page[schemas.AlertView]:
    """List all alerts of an incident, in the order of its `alerts`."""
    with context.db.read() as conn:
        return schemas.list_incident_alerts(conn, context.scope, incident_id, context.now, cursor, limit)


@service("can_view_pipelines", per_team=True)
def list_incident_timeline(
    context: Context, incident_id: RowId, cursor: Cursor = None, limit: Limit = 1000
) -> Page[timeline.TimelineEntry]:
    """List the whole timeline of an incident, in the order in which it was recorded."""
    with context.db.read() as conn:
        return timeline.list_entries(
            conn, context.scope, get_part(conn, context.scope, incident_id).incident.id, cursor, limit
        )


@service("can_run_pipelines", Audit("acknowledge incident", ["incident_id"]), per_team=True)
def acknowledge_incident(context: Context, incident_id: RowId) -> IncidentDetail:
    with context.write() as conn:
        incident_actions.acknowledge_incident(conn, context.scope, incident_id, context.caller.name, context.now)
    return get_incident(context, incident_id)


@service("can_run_pipelines", per_team=True)
def list_incident_assignees(
    context: Context, incident_id: RowId, cursor: Cursor = None, limit: Limit = 10_000
) -> Page[str]:
    """List the names of the users to whom an incident can be assigned."""
    with context.db.read() as conn:
        part = get_part(conn, context.scope, incident_id)
        return paginate_list(incident_actions.list_assignable_usernames(conn, part, context.now), cursor, limit)


@service("can_run_pipelines", Audit("assign incident", ["incident_id", "assignee"]), per_team=True)
def assign_incident(context: Context, incident_id: RowId, request: AssignRequest) -> IncidentDetail:
    with context.write() as conn:
        incident_actions.assign_incident(
            conn, context.scope, incident_id, request.assignee, context.caller.name, context.now
        )
    return get_incident(context, incident_id)


@service("can_run_pipelines", Audit("snooze incident", ["incident_id", "until"]), per_team=True)
def snooze_incident(context: Context, incident_id: RowId, request: SnoozeRequest) -> IncidentDetail:
    """Postpone an incident's reminders and escalation. A new error or alert is still sent."""
    with context.write() as conn:
        incident_actions.snooze_incident(
            conn, context.scope, incident_id, request.until, context.caller.name, context.now
        )
    return get_incident(context, incident_id)


@service("can_run_pipelines", Audit("note incident", ["incident_id", "text"]), per_team=True)
def add_incident_note(context: Context, incident_id: RowId, note: NoteRequest) -> IncidentDetail:
    with context.write() as conn:
        incident_actions.add_note(conn, context.scope, incident_id, note.text, context.caller.name, context.now)
    return get_incident(context, incident_id)


@service("can_run_pipelines", Audit("silence incident", ["incident_id", "ends_at", "comment"]), per_team=True)
def silence_incident(context: Context, incident_id: RowId, options: silences.SilenceOptions) -> IncidentDetail:
    with context.write() as conn:
        incident_actions.silence_incident(conn, context.scope, incident_id, options, context.caller.name, context.now)
    return get_incident(context, incident_id)


@service("can_run_pipelines", Audit("resolve incident", ["incident_id"]), per_team=True)
def resolve_incident(context: Context, incident_id: RowId) -> IncidentDetail:
    """Resolve an incident. Its alerts are suppressed until they recur."""
    with context.write() as conn:
        incident_actions.resolve_incident(conn, context.scope, incident_id, context.caller.name, context.now)
    return get_incident(context, incident_id)
