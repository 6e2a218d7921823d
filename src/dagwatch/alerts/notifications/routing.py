"""Decides which channels receive each alert of an incident, and why the other channels do not."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.alerts.matchers import LabelledAlert
from dagwatch.alerts.model import INFO_KINDS
from dagwatch.alerts.notifications.channels import Channel, Route, list_channels, list_routes
from dagwatch.alerts.notifications.escalation import Hold, find_hold
from dagwatch.alerts.parts import IncidentPart
from dagwatch.alerts.run_alerts import map_task_alerts
from dagwatch.alerts.silences import Silence, find_silences, list_active_silences
from dagwatch.auth.scope import UNRESTRICTED, AccessScope
from dagwatch.catalog.teams import load_teams
from dagwatch.domain.formatting import format_time
from dagwatch.domain.teams import TeamConfig


class Routing(BaseModel):
    """Whether a channel receives an incident."""

    status: Literal["routed", "silenced", "not_routed", "not_sent"]
    reason: str
    # The routes that match or, if the status is "not_routed", the channel's routes.
    routes: list[str] = []
    # The silences that cover any of the alerts that the channel would receive.
    silence_ids: list[int] = []


@dataclass(frozen=True)
class RoutedAlerts:
    # The unsilenced alerts that the channel receives, including cleared ones.
    items: list[LabelledAlert]
    routing: Routing
    # When an escalation step makes the channel receive them.
    due_at: datetime | None = None
    # Whether a silence covers any of the firing alerts that the channel would receive.
    has_silenced_alerts: bool = False


@dataclass(frozen=True)
class Router:
    channels: Sequence[Channel]
    routes: Sequence[Route]
    silences: Sequence[Silence]
    teams: Mapping[int, TeamConfig]
    now: datetime

    @cached_property
    def scopes(self) -> dict[int, AccessScope]:
        """By channel id, what its messages may contain. A team's channel sees only what the team does."""
        team_ids = {channel.name: set[int]() for channel in self.channels}
        for team_id, team in self.teams.items():
            for name in team.channels:
                team_ids[name].add(team_id)
        return {
            channel.id: AccessScope(frozenset(team_ids[channel.name])) if team_ids[channel.name] else UNRESTRICTED
            for channel in self.channels
        }

    @cached_property
    def _route_names(self) -> dict[int, list[str]]:
        return {
            channel.id: [route.name for route in self.routes if channel.name in route.channels]
            for channel in self.channels
        }

    @cached_property
    def _fallback_ids(self) -> set[int]:
        """The channels that are marked as fallbacks, or else those of no team, or else all."""
        marked_ids = {channel.id for channel in self.channels if channel.fallback}
        return marked_ids or {key for key, scope in self.scopes.items() if not scope.is_restricted} or set(self.scopes)

    def route_alerts(self, part: IncidentPart, notified_ids: Container[int]) -> dict[int, RoutedAlerts]:
        """Return the alerts that each channel id receives. No escalation step holds back one of `notified_ids`."""
        items = [item for item in part.all_items if item.alert.kind not in INFO_KINDS]
        if not items:
            routing = Routing(status="not_sent", reason="An incident with the severity Info sends no notification.")
            return {channel.id: RoutedAlerts([], routing) for channel in self.channels}
        task_alert_ids = map_task_alerts([item.alert for item in items])
        ids_by_route = {route.name: _match_route(route, items, task_alert_ids) for route in self.routes}
        ids_by_channel = {channel.id: self._select_alerts(channel, items, ids_by_route) for channel in self.channels}
        # A run's alert needs no fallback if its tasks have alerts, because each of those reaches a channel.
        sent_ids = {item.alert.id for item in items if not item.alert.is_below_threshold}
        covered_ids = [run_id for run_id, ids in task_alert_ids.items() if not sent_ids.isdisjoint(ids)]
        unmatched_ids = {item.alert.id for item in items}.difference(covered_ids, *ids_by_channel.values())
        silences_by_alert = find_silences(items, self.silences)
        results = {}
        for channel in self.channels:
            fallback_ids = unmatched_ids if channel.id in self._fallback_ids else set()
            alert_ids = ids_by_channel[channel.id] | fallback_ids
            channel_items = [item for item in items if item.alert.id in alert_ids] if alert_ids else []
            matched_routes = [name for name in self._route_names[channel.id] if ids_by_route[name]]
            routing = self._explain_routing(channel, channel_items, matched_routes, has_match=alert_ids != fallback_ids)
            routing = _apply_thresholds(routing, channel_items)
            channel_items = [item for item in channel_items if item.alert.id in sent_ids]
            routing = _apply_silences(routing, channel_items, silences_by_alert)
            unsilenced = [item for item in channel_items if item.alert.id not in silences_by_alert]
            if not (fallback_ids or channel.id in notified_ids) and (
                hold := self._find_hold(part, channel, unsilenced)
            ):
                results[channel.id] = RoutedAlerts([], Routing(status="not_sent", reason=hold.reason), hold.due_at)
            else:
                has_silenced = any(
                    item.alert.is_firing and item.alert.id in silences_by_alert for item in channel_items
                )
                results[channel.id] = RoutedAlerts(unsilenced, routing, has_silenced_alerts=has_silenced)
        return results

    def _select_alerts(
        self, channel: Channel, items: Sequence[LabelledAlert], ids_by_route: Mapping[str, set[int]]
    ) -> set[int]:
        scope = self.scopes[channel.id]
        alert_ids = {item.alert.id for item in items if scope.has_any_team(item.team_ids)}
        if self._route_names[channel.id] or (channel.fallback and not scope.is_restricted):
            return alert_ids & set[int]().union(*(ids_by_route[name] for name in self._route_names[channel.id]))
        return alert_ids

    def _find_hold(self, part: IncidentPart, channel: Channel, items: Sequence[LabelledAlert]) -> Hold | None:
        """A channel of several teams is held back only if all of them hold it back."""
        firing_team_ids = {team_id for item in items if item.alert.is_firing for team_id in item.team_ids}
        holds = []
        for team_id in firing_team_ids.intersection(self.scopes[channel.id].team_ids or ()):
            if (hold := find_hold(part, team_id, self.teams[team_id], channel.name, self.now)) is None:
                return None
            holds.append(hold)
        return min(holds, key=lambda hold: (hold.due_at is None, hold.due_at or self.now), default=None)

    def _explain_routing(
        self, channel: Channel, items: Sequence[LabelledAlert], matched_routes: list[str], *, has_match: bool
    ) -> Routing:
        routes, team_ids = self._route_names[channel.id], self.scopes[channel.id].team_ids
        team_names = ", ".join(team.name for key, team in self.teams.items() if key in team_ids) if team_ids else ""
        if not items:
            if team_names:
                reason = f"It receives only the alerts of {team_names}{' that its routes match' if routes else ''}."
            else:
                reason = (
                    f"None of its routes matches: {', '.join(routes)}." if routes else "Another channel receives it."
                )
            return Routing(status="not_routed", reason=reason, routes=routes)
        if not has_match:
            return Routing(status="routed", reason="No route or team matches, so it is a fallback.")
        if matched_routes:
            return Routing(
                status="routed", reason=f"Its route matches: {', '.join(matched_routes)}.", routes=matched_routes
            )
        reason = (
            f"It is a channel of {team_names}." if team_names else "It has no route, so it receives every incident."
        )
        return Routing(status="routed", reason=reason)


def load_router(conn: sa.Connection, now: datetime) -> Router:
    teams = load_teams(conn)
    return Router(list_channels(conn), list_routes(conn), list_active_silences(conn, now), teams, now)


def _match_route(route: Route, items: Sequence[LabelledAlert], task_alert_ids: dict[int, list[int]]) -> set[int]:
    """Return the ids of the alerts that `route` matches, and of the task alerts that caused a matching run alert."""
    alert_ids = {item.alert.id for item in items if route.match.matches_any_dag(item)}
    return alert_ids.union(*(task_alert_ids.get(alert_id, ()) for alert_id in alert_ids))


def _apply_thresholds(routing: Routing, items: Sequence[LabelledAlert]) -> Routing:
    alerts = [item.alert for item in items if item.alert.is_below_threshold]
    if not alerts:
        return routing
    alert = min(alerts, key=lambda alert: (not alert.is_open, not alert.task_id))
    reason = (
        f"The rule of {alert.label} notifies after {alert.details['required_failures']} consecutive failures, "
        f"and has counted {alert.details['failure_count']}."
    )
    if len(alerts) < len(items):
        return routing.model_copy(update={"reason": f"{routing.reason} {reason}"})
    return Routing(status="not_sent", reason=reason, routes=routing.routes)


def _apply_silences(routing: Routing, items: Sequence[LabelledAlert], silences_by_alert: dict[int, Silence]) -> Routing:
    firing_ids = [item.alert.id for item in items if item.alert.is_firing] or [item.alert.id for item in items]
    silenced_ids = [alert_id for alert_id in firing_ids if alert_id in silences_by_alert]
    if not silenced_ids:
        return routing
    silences = {silences_by_alert[alert_id].id: silences_by_alert[alert_id] for alert_id in silenced_ids}
    description = "; ".join(
        f"silence {silence.id}, by {silence.created_by} until {format_time(silence.ends_at)}"
        for silence in silences.values()
    )
    if silenced_ids == firing_ids:
        changes = {"status": "silenced", "reason": f"Covered by {description}."}
    else:
        changes = {"reason": f"{routing.reason} Some of its alerts are covered by {description}."}
    return routing.model_copy(update={**changes, "silence_ids": list(silences)})
