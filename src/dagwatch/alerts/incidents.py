"""Synchronizes the stored incidents with the groups that the active alerts form."""

from collections import defaultdict
from collections.abc import Container, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dagwatch.alerts.grouping import AlertGroup, get_correlation_key, group_alerts
from dagwatch.alerts.history import compute_cause_key, is_fixed_by_rerun
from dagwatch.alerts.lineage_lookup import DownstreamIds, load_downstream_ids, map_downstream_alerts
from dagwatch.alerts.model import FAILURE_KINDS, INFO_KINDS, OUTAGE_KINDS, SLOWDOWN_KINDS, StoredAlert
from dagwatch.alerts.notifications.policy import FLAP_WINDOW, GROUP_WAIT, MIN_FLAPPING_RECURRENCES
from dagwatch.alerts.notifications.states import merge_notification_states
from dagwatch.alerts.notifications.templates import MANUAL_RESOLUTION, format_incident_title, format_resolution
from dagwatch.alerts.scope import IncidentScope
from dagwatch.alerts.store import compute_digest, load_alerts
from dagwatch.alerts.team_responses import merge_team_responses, reset_team_responses
from dagwatch.alerts.timeline import (
    append_merged_timeline,
    append_queued_events,
    format_occurrence,
    queue_alert_events,
    record_incident_event,
)
from dagwatch.db.bulk import Row
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.tables.alerts import alerts, deliveries, incident_events, incidents, silences
from dagwatch.db.tables.sources import sources
from dagwatch.domain.errors import NotFoundError

Incident = Row
# (incident_id, kind, text)
_Events = list[tuple[int, str, str]]

_ERROR_CHANGED = "The error has changed since it was acknowledged."
_SOURCE_REMOVED = "Its source was removed from Dagwatch."
# Whether a team has resolved its part by hand, and an alert of that part has not cleared since.
_SELECT_HAS_CLOSED_PART = sa.select(
    sa.exists().where(
        *(alerts.c.incident_id == sa.bindparam("incident_id"), alerts.c.cleared_at.is_(None)),
        *(~alerts.c.in_open_incident, alerts.c.kind.not_in(SLOWDOWN_KINDS)),
    )
)
# The alerts that have occurred again or have another error since the last regrouping.
_SELECT_CHANGED_ALERT_IDS = sa.select(incident_events.c.alert_id).where(
    incident_events.c.incident_id.is_(None), incident_events.c.kind != "cleared"
)


def get_incident(conn: sa.Connection, incident_id: int) -> Incident:
    """Return the incident or, if it was merged, the incident that it was merged into."""
    incident = conn.execute(sa.select(incidents).where(incidents.c.id == incident_id)).first()
    if incident is None:
        raise NotFoundError(f"There is no incident {incident_id}.")
    return get_incident(conn, incident.merged_into) if incident.merged_into else incident


def build_incident_condition(incident_id: int) -> sa.ColumnElement[bool]:
    """Return a condition that matches `incident_id` and the incidents merged into it."""
    is_merged_into = (incidents.c.status == "merged") & (incidents.c.merged_into == incident_id)
    return (incidents.c.id == incident_id) | is_merged_into


def load_active_alerts(conn: sa.Connection) -> list[StoredAlert]:
    return load_alerts(conn, alerts.c.in_open_incident == sa.true())


def regroup_alerts(conn: sa.Connection, loaded_ids: DownstreamIds, now: datetime) -> bool:
    """Open, update, merge and resolve incidents. Return whether any alert had `in_open_incident` set.

    Lineage is only traversed for the alerts that were raised after `loaded_ids` was loaded.
    """
    acquire_lock(conn, Lock.INCIDENTS)
    active_alerts = load_active_alerts(conn)
    downstream_ids = load_downstream_ids(conn, active_alerts, loaded_ids)
    groups = group_alerts(active_alerts, map_downstream_alerts(active_alerts, downstream_ids))
    open_incidents = {row.id: row for row in conn.execute(sa.select(incidents).where(incidents.c.status == "open"))}
    source_names = {row.id: row.name for row in conn.execute(sa.select(sources.c.id, sources.c.name))}
    assignments = _assign_incidents(conn, groups)
    # These are recorded after the events of the alerts that caused them.
    events: _Events = []
    # An incident that has no alert left has lost them with their source.
    resolutions = dict.fromkeys(set(open_incidents).difference(*assignments), _SOURCE_REMOVED)
    changed_ids = []
    # The alerts of a recovered group that has no incident of its own stay in their current one.
    staying_alerts = defaultdict(list)
    for alert_group, assigned_ids in zip(groups, assignments, strict=True):
        if not assigned_ids and _is_recovered(alert_group.alerts):
            for alert in alert_group.alerts:
                staying_alerts[alert.incident_id].append(alert)
    for alert_group, assigned_ids in zip(groups, assignments, strict=True):
        is_recovered = _is_recovered(alert_group.alerts)
        members = (
            alert_group.alerts
            if assigned_ids or not is_recovered
            else [alert for alert in alert_group.alerts if alert.incident_id is None]
        )
        if not members:
            continue
        values = _build_incident_values(alert_group, source_names)
        incident = open_incidents[assigned_ids[0]] if assigned_ids else _open_incident(conn, values, events, now)
        previous_incidents = [open_incidents[key] for key in assigned_ids] or [incident]
        for previous_incident in previous_incidents:
            if _reset_team_responses(conn, previous_incident, members, now):
                values["snoozed_until"] = None
        for other_id in assigned_ids[1:]:
            incident = _merge_incident(conn, open_incidents[other_id], incident, now)
        moved_alerts = [alert for alert in members if alert.incident_id not in assigned_ids]
        _move_alerts(conn, moved_alerts, incident.id, events, now)
        scope = IncidentScope(incident.scope)
        if incident.acknowledged_by and _has_new_error(members, previous_incidents):
            values |= {"acknowledged_by": None, "acknowledged_at": None}
            events.append((incident.id, "unacknowledged", _ERROR_CHANGED))
        values["is_fixed_by_rerun"] = is_recovered and is_fixed_by_rerun(conn, members)
        values["scope"] = scope.add_alerts(members).to_json()
        if moved_alerts or assigned_ids[1:] or any(getattr(incident, name) != value for name, value in values.items()):
            conn.execute(incidents.update().where(incidents.c.id == incident.id).values(**values, updated_at=now))
            changed_ids.append(incident.id)
        if is_recovered:
            has_all_sources = scope.source_ids <= source_names.keys()
            ended_alerts = [*members, *(alert for key in assigned_ids for alert in staying_alerts[key])]
            resolutions[incident.id] = format_resolution(ended_alerts) if has_all_sources else _SOURCE_REMOVED
    changed_ids += append_queued_events(conn)
    merged_into = {other_id: assigned_ids[0] for assigned_ids in assignments for other_id in assigned_ids[1:]}
    for incident_id, kind, text in events:
        record_incident_event(conn, merged_into.get(incident_id, incident_id), kind, text, now)
    for incident_id, resolution in resolutions.items():
        is_part_closed = conn.scalar(_SELECT_HAS_CLOSED_PART, {"incident_id": incident_id})
        close_incident(conn, incident_id, MANUAL_RESOLUTION if is_part_closed else resolution, now)
    schedule_jobs(conn, JobKind.DISPATCH_NOTIFICATIONS, changed_ids, now + GROUP_WAIT)
    return bool(active_alerts)


def close_incident(
    conn: sa.Connection, incident_id: int, resolution: str, now: datetime, actor: str | None = None
) -> None:
    values = {"resolution": resolution, "resolved_at": now, "resolved_by": actor, "updated_at": now}
    conn.execute(incidents.update().where(incidents.c.id == incident_id).values(**values, status="resolved"))
    conn.execute(alerts.update().where(alerts.c.incident_id == incident_id).values(in_open_incident=False))
    record_incident_event(conn, incident_id, "resolved", resolution, now, actor)
    schedule_jobs(conn, JobKind.DISPATCH_NOTIFICATIONS, [incident_id], now)


def _assign_incidents(conn: sa.Connection, groups: Sequence[AlertGroup]) -> list[list[int]]:
    """Return each group's incident ids, oldest first.

    An incident that splits stays with its open, unchanged alerts, because they would otherwise be announced again.
    """
    parts_by_incident: defaultdict[int, defaultdict[int, list[StoredAlert]]] = defaultdict(lambda: defaultdict(list))
    for index, alert_group in enumerate(groups):
        for alert in alert_group.alerts:
            if alert.incident_id is not None:
                parts_by_incident[alert.incident_id][index].append(alert)
    has_split = any(len(parts) > 1 for parts in parts_by_incident.values())
    changed_ids = set(conn.scalars(_SELECT_CHANGED_ALERT_IDS)) if has_split else set()
    assignments: list[list[int]] = [[] for _ in groups]
    for incident_id, parts in sorted(parts_by_incident.items()):
        _, index = min((_rank_part(part, changed_ids), index) for index, part in parts.items())
        assignments[index].append(incident_id)
    return assignments


def _rank_part(part: Sequence[StoredAlert], changed_ids: Container[int]) -> tuple[int, int]:
    changed_dags = {(alert.source_id, alert.dag_id) for alert in part if alert.id in changed_ids}
    return -sum(alert.is_open and (alert.source_id, alert.dag_id) not in changed_dags for alert in part), -len(part)


def _reset_team_responses(
    conn: sa.Connection, incident: Incident, members: Sequence[StoredAlert], now: datetime
) -> bool:
    """Return whether any of `members` has an error that is new to `incident`."""
    scope = IncidentScope(incident.scope)
    changed_alerts = [alert for alert in members if scope.find_change(alert) == "new_error"]
    if team_ids := reset_team_responses(conn, incident.id, changed_alerts):
        record_incident_event(conn, incident.id, "unacknowledged", _ERROR_CHANGED, now, team_ids=team_ids)
    return bool(changed_alerts)


def _has_new_error(members: Sequence[StoredAlert], previous_incidents: Sequence[Incident]) -> bool:
    """Whether an alert has an error that none of the acknowledged `previous_incidents` had."""
    scope = IncidentScope()
    for incident in previous_incidents:
        if incident.acknowledged_by:
            scope.add_scope(IncidentScope(incident.scope))
    return any(scope.find_change(alert) == "new_error" for alert in members)


def _is_recovered(members: Sequence[StoredAlert]) -> bool:
    # A slowdown alert stays open until the next run, and must not delay resolving a recovered failure or outage.
    ignored_kinds = (
        SLOWDOWN_KINDS if any(alert.kind in FAILURE_KINDS | OUTAGE_KINDS for alert in members) else frozenset()
    )
    return all(not alert.is_open or alert.kind in ignored_kinds for alert in members)


def _build_incident_values(alert_group: AlertGroup, source_names: dict[int | None, str]) -> dict[str, Any]:
    return {
        "title": format_incident_title(alert_group, source_names.get(alert_group.cause.source_id)),
        "severity": "note"
        if all(alert.kind in INFO_KINDS or alert.is_below_threshold for alert in alert_group.alerts)
        else "page",
        "grouped_by": alert_group.reason,
        "cause_id": alert_group.cause.id,
        "correlation_key": compute_digest(get_correlation_key(alert_group.cause)),
        "cause_key": compute_cause_key(alert_group.cause),
    }


def _open_incident(conn: sa.Connection, values: dict[str, Any], events: _Events, now: datetime) -> Incident:
    query = sa.select(incidents).where(
        incidents.c.correlation_key == values["correlation_key"], incidents.c.resolved_by.is_(None)
    )
    query = query.where(incidents.c.resolved_at > now - FLAP_WINDOW).order_by(incidents.c.id.desc())
    previous_incident = conn.execute(query.limit(1)).first()
    recurrence_count = previous_incident.recurrence_count + 1 if previous_incident else 0
    values = values | {"status": "open", "recurrence_count": recurrence_count, "opened_at": now, "updated_at": now}
    if previous_incident and recurrence_count >= MIN_FLAPPING_RECURRENCES:
        events.append((previous_incident.id, "reopened", "The problem recurred: this incident is flapping"))
        return _update_incident(conn, previous_incident.id, values | {"resolved_at": None, "resolution": None})
    incident = conn.execute(incidents.insert().returning(incidents), values).one()
    events.append((incident.id, "opened", ""))
    return incident


def _update_incident(conn: sa.Connection, incident_id: int, values: dict[str, Any]) -> Incident:
    return conn.execute(incidents.update().filter_by(id=incident_id).values(values).returning(incidents)).one()


def _move_alerts(
    conn: sa.Connection, moved_alerts: Sequence[StoredAlert], incident_id: int, events: _Events, now: datetime
) -> None:
    if not moved_alerts:
        return
    rows = [{"alert_id": alert.id, "incident_id": incident_id} for alert in moved_alerts]
    conn.execute(alerts.update().where(alerts.c.id == sa.bindparam("alert_id")), rows)
    for alert in moved_alerts:
        if alert.incident_id is not None:
            text = format_occurrence(alert)
            events.append((alert.incident_id, "moved", f"To incident {incident_id}, as its cause differs: {text}"))
            event = {
                "alert_id": alert.id,
                "at": now,
                "kind": "moved",
                "text": f"From incident {alert.incident_id}: {text}",
            }
            queue_alert_events(conn, [event])


def _merge_incident(conn: sa.Connection, merged: Incident, target: Incident, now: datetime) -> Incident:
    """Return the updated `target`."""
    conn.execute(
        incidents.update().where(build_incident_condition(merged.id)).values(status="merged", merged_into=target.id)
    )
    text = f"Incident {merged.id} has the same cause and was merged into this one. Its timeline follows."
    record_incident_event(conn, target.id, "merged", text, now)
    append_merged_timeline(conn, merged.id, target.id)
    for table in (alerts, deliveries, silences):
        conn.execute(table.update().where(table.c.incident_id == merged.id).values(incident_id=target.id))
    merge_notification_states(conn, merged.id, target.id)
    merge_team_responses(conn, merged.id, target.id)
    acknowledged = target if target.acknowledged_by else merged
    values = {"acknowledged_by": acknowledged.acknowledged_by, "acknowledged_at": acknowledged.acknowledged_at}
    values["assignee"] = target.assignee or merged.assignee
    scope = IncidentScope(target.scope).add_scope(IncidentScope(merged.scope))
    return _update_incident(conn, target.id, values | {"scope": scope.to_json()})
