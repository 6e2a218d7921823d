"""Escalation policies: when a team's later channels are notified, and when any channel is reminded."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

from dagwatch.alerts.parts import IncidentPart, Response
from dagwatch.auth.scope import AccessScope
from dagwatch.domain.formatting import format_time
from dagwatch.domain.teams import EscalationPolicy, TeamConfig


class Hold(NamedTuple):
    """Why an escalation step has not been reached, and when it will be unless somebody responds."""

    reason: str
    due_at: datetime | None


def find_hold(part: IncidentPart, team_id: int, team: TeamConfig, channel_name: str, now: datetime) -> Hold | None:
    """Return None if the channel is to receive the team's alerts now."""
    delays = [step.after_minutes for step in team.escalation.steps if channel_name in step.channels]
    if not min(delays, default=0):
        return None
    response = part.restrict_to(AccessScope(frozenset([team_id]))).get_response()
    if response.acknowledged_by:
        return Hold(f"It is a later escalation step of {team.name}, and the incident was acknowledged.", None)
    stored = part.team_responses.get(team_id)
    # The start is in the future if the clock has stepped back.
    started_at = min((stored and stored.escalation_started_at) or now, now)
    due_at = max(started_at + timedelta(minutes=min(delays)), response.snoozed_until or started_at)
    if due_at <= now:
        return None
    return Hold(
        f"It is a later escalation step of {team.name}, due at {format_time(due_at)} unless acknowledged.", due_at
    )


def compute_reminder_time(
    policies: Collection[EscalationPolicy], default_minutes: float, response: Response, last_sent_at: datetime
) -> datetime | None:
    """`policies` are those of a channel's teams. A snooze postpones the reminders, and ends with one."""
    if response.snoozed_until and last_sent_at < response.snoozed_until:
        return response.snoozed_until
    intervals = [
        default_minutes if policy.repeat_minutes is None else policy.repeat_minutes
        for policy in policies or [EscalationPolicy()]
        if policy.repeat_acknowledged or not response.acknowledged_by
    ]
    minutes = min(filter(None, intervals), default=None)
    return None if minutes is None else last_sent_at + timedelta(minutes=minutes)
