"""User actions on an incident. Each acts on the part that the caller's scope includes."""

from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from dagwatch.alerts.incidents import close_incident
from dagwatch.alerts.notifications.templates import MANUAL_RESOLUTION
from dagwatch.alerts.parts import IncidentPart, get_part
from dagwatch.alerts.silences import SilenceOptions, add_silence
from dagwatch.alerts.store import schedule_regrouping
from dagwatch.alerts.timeline import record_incident_event
from dagwatch.auth.principals import list_user_principals
from dagwatch.auth.scope import AccessScope
from dagwatch.auth.users import normalize_username
from dagwatch.db.bulk import in_list
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.alerts import alerts, incidents, team_responses
from dagwatch.domain.errors import ConflictError, FieldError, ForbiddenError
from dagwatch.domain.masking import mask_text

MAX_SNOOZE_DURATION = timedelta(days=30)


def acknowledge_incident(conn: sa.Connection, scope: AccessScope, incident_id: int, actor: str, now: datetime) -> None:
    part = _lock_open_part(conn, scope, incident_id)
    if part.get_response().acknowledged_by != actor:
        _update_response(conn, part, {"acknowledged_by": actor, "acknowledged_at": now}, now)
        _record_event(conn, part, "acknowledged", "", actor, now)


def list_assignable_usernames(conn: sa.Connection, part: IncidentPart, now: datetime) -> list[str]:
    """Return the users who can see any alert of `part`."""
    team_ids = {team_id for item in part.items for team_id in item.team_ids}
    principals = list_user_principals(conn, now)
    return [user.name for user in principals if user.get_scope("can_view_pipelines").has_any_team(team_ids)]


def assign_incident(
    conn: sa.Connection, scope: AccessScope, incident_id: int, assignee: str | None, actor: str, now: datetime
) -> None:
    """An `assignee` of None removes the assignment."""
    part = _lock_open_part(conn, scope, incident_id)
    if assignee is not None:
        if normalize_username(assignee) not in list_assignable_usernames(conn, part, now):
            raise FieldError("assignee", f"no user named {assignee!r} can see this incident.")
        assignee = normalize_username(assignee)
    _update_response(conn, part, {"assignee": assignee}, now)
    _record_event(conn, part, "assigned", f"To {assignee or 'nobody'}", actor, now)


def snooze_incident(
    conn: sa.Connection, scope: AccessScope, incident_id: int, until: datetime | None, actor: str, now: datetime
) -> None:
    """An `until` of None ends the snooze."""
    if until and not now < until <= now + MAX_SNOOZE_DURATION:
        raise FieldError("until", f"a snooze must end in the future, and within {MAX_SNOOZE_DURATION.days} days.")
    part = _lock_open_part(conn, scope, incident_id)
    _update_response(conn, part, {"snoozed_until": until}, now)
    _record_event(conn, part, "snoozed", _format_end(until) if until else "The snooze was ended.", actor, now)


def add_note(conn: sa.Connection, scope: AccessScope, incident_id: int, text: str, actor: str, now: datetime) -> None:
    _record_event(conn, _lock_part(conn, scope, incident_id), "note", mask_text(text), actor, now)


def silence_incident(
    conn: sa.Connection, scope: AccessScope, incident_id: int, options: SilenceOptions, actor: str, now: datetime
) -> None:
    part = _lock_open_part(conn, scope, incident_id)
    _require_owned_alerts(part)
    add_silence(conn, AccessScope(part.team_ids), part.incident.id, options, actor, now)
    text = _format_end(options.ends_at)
    _record_event(conn, part, "silenced", f"{text}: {options.comment}" if options.comment else text, actor, now)


def resolve_incident(conn: sa.Connection, scope: AccessScope, incident_id: int, actor: str, now: datetime) -> None:
    part = _lock_part(conn, scope, incident_id)
    if not part.is_open:
        return
    if all(item.is_owned_by(scope) for item in part.all_items if item.alert.is_firing):
        close_incident(conn, part.incident.id, MANUAL_RESOLUTION, now, actor)
        return
    statement = alerts.update().where(in_list(alerts.c.id)).values(in_open_incident=False)
    conn.execute(statement, {"ids": _require_owned_alerts(part)})
    _update_response(conn, part, {}, now)
    _record_event(conn, part, "resolved", "The team's alerts were closed. Those of other teams stay open.", actor, now)
    schedule_regrouping(conn, now)


def _require_owned_alerts(part: IncidentPart) -> list[int]:
    """Return the ids of the firing alerts that concern no pipeline outside the scope."""
    alert_ids = [item.alert.id for item in part.all_items if item.alert.is_firing and item.is_owned_by(part.scope)]
    if part.scope.is_restricted and not alert_ids:
        raise ForbiddenError(
            "Its alerts also concern other teams' pipelines. You can acknowledge or snooze it instead."
        )
    return alert_ids


def _format_end(ends_at: datetime) -> str:
    return f"Until {ends_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def _update_response(conn: sa.Connection, part: IncidentPart, values: dict[str, Any], now: datetime) -> None:
    incident_id = part.incident.id
    incident_values = values if part.team_ids is None else {}
    conn.execute(incidents.update().filter_by(id=incident_id).values(**incident_values, updated_at=now))
    upsert_rows(
        conn, team_responses, [values | {"incident_id": incident_id, "team_id": key} for key in part.team_ids or ()]
    )
    schedule_jobs(conn, JobKind.DISPATCH_NOTIFICATIONS, [incident_id], now)


def _record_event(conn: sa.Connection, part: IncidentPart, kind: str, text: str, actor: str, now: datetime) -> None:
    record_incident_event(conn, part.incident.id, kind, text, now, actor, part.team_ids)


def _lock_part(conn: sa.Connection, scope: AccessScope, incident_id: int) -> IncidentPart:
    acquire_lock(conn, Lock.INCIDENTS)
    return get_part(conn, scope, incident_id)


def _lock_open_part(conn: sa.Connection, scope: AccessScope, incident_id: int) -> IncidentPart:
    part = _lock_part(conn, scope, incident_id)
    if not part.is_open:
        raise ConflictError(f"Incident {part.incident.id} is already resolved.")
    return part
