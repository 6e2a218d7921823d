"""Says, for each channel, whether it was notified of an incident, and if not, what prevented it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.alerts.incidents import Incident, build_incident_condition
from dagwatch.alerts.notifications.delivery import Delivery, list_incident_deliveries
from dagwatch.alerts.notifications.routing import Routing, load_router
from dagwatch.alerts.notifications.states import load_notification_states
from dagwatch.alerts.parts import IncidentPart
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.db.tables.alerts import incidents
from dagwatch.domain.formatting import format_count, format_time

NotificationStatus = Literal["sent", "pending", "failed", "silenced", "not_routed", "not_sent"]


class ChannelNotification(BaseModel):
    channel: str
    status: NotificationStatus
    reason: str
    # When the channel last received a message about the problem. A "resolved" message does not count.
    notified_at: datetime | None
    routes: list[str]
    silence_ids: list[int]


def list_channel_notifications(conn: sa.Connection, part: IncidentPart, now: datetime) -> list[ChannelNotification]:
    """A team is shown its own channels, and the channels of no team that receive one of its alerts."""
    router, incident = load_router(conn, now), part.incident
    states = load_notification_states(conn, [incident.id])[incident.id]
    routed_by_channel = router.route_alerts(part.restrict_to(UNRESTRICTED), states)
    alert_ids = {item.alert.id for item in part.items}
    incident_ids = conn.scalars(sa.select(incidents.c.id).where(build_incident_condition(incident.id))).all()
    deliveries = [delivery for delivery in list_incident_deliveries(conn, incident_ids) if delivery.event != "resolved"]
    results = []
    for channel in router.channels:
        routed, held_reason = routed_by_channel[channel.id], None
        team_ids = router.scopes[channel.id].team_ids
        has_own_alert = any(item.alert.id in alert_ids for item in routed.items)
        if part.scope.is_restricted and not (has_own_alert if team_ids is None else part.scope.has_any_team(team_ids)):
            continue
        routing = routed.routing if incident.status == "open" else _get_past_routing(incident, channel.id)
        state = states.get(channel.id)
        if incident.status == "open" and state and (changes := state.find_changes(routed.items)):
            due_at = format_time(state.compute_due_time(changes, now))
            held_reason = f"The rate limit holds {format_count(len(changes), 'new alert')} until {due_at}."
        channel_deliveries = [delivery for delivery in deliveries if delivery.channel == channel.name]
        status, reason = _get_status(incident, routing, channel_deliveries)
        results.append(
            ChannelNotification(
                channel=channel.name,
                status=status,
                reason=f"{reason} {held_reason}" if held_reason else reason,
                notified_at=max(filter(None, (delivery.sent_at for delivery in channel_deliveries)), default=None),
                routes=routing.routes,
                silence_ids=routing.silence_ids,
            )
        )
    return results


def _get_past_routing(incident: Incident, channel_id: int) -> Routing:
    if stored_routing := (incident.routings or {}).get(str(channel_id)):
        return Routing(**stored_routing)
    if incident.routings is None:
        return Routing(status="routed", reason="")
    return Routing(status="not_sent", reason="The channel did not exist while the incident was open.")


def _get_status(incident: Incident, routing: Routing, deliveries: Sequence[Delivery]) -> tuple[NotificationStatus, str]:
    if deliveries and deliveries[-1].status == "sent":
        return "sent", routing.reason if routing.status != "not_routed" else "Its routes have since stopped matching."
    if deliveries:
        # A message can be blocked by an earlier one, whose error is then the reason.
        errors = [delivery.error for delivery in deliveries if delivery.error]
        return deliveries[-1].status, errors[-1] if errors else "The message is being sent."
    if routing.status != "routed":
        return routing.status, routing.reason
    if incident.status == "open":
        return "pending", "The message waits briefly for related alerts."
    return "not_sent", "The incident ended before its first message was due."
