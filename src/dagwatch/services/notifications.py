"""Notification channels, routes and deliveries."""

from contextlib import AbstractContextManager
from typing import Any

from sqlalchemy import Connection

from dagwatch.alerts.notifications import channels, delivery
from dagwatch.alerts.notifications.channels import Channel, ChannelConfig, Route
from dagwatch.auth.changes import compute_version
from dagwatch.catalog.team_selection import select_own_team
from dagwatch.catalog.teams import get_team_id, load_teams
from dagwatch.db.pagination import Page, paginate_list
from dagwatch.domain.errors import ForbiddenError, NotFoundError
from dagwatch.services.access import Audit, Context, EditRequest, service
from dagwatch.services.parameters import Cursor, Limit, RowId


class ChannelState(Channel):
    routes: list[str]
    teams: list[str]
    last_attempt: delivery.Delivery | None
    version: str


class RouteState(Route):
    version: str


class AddChannelRequest(ChannelConfig):
    # A team that the channel is added to. It defaults to the only team of a team's administrator.
    team: str | None = None


class SaveChannelRequest(ChannelConfig, EditRequest):
    pass


class SaveRouteRequest(Route, EditRequest):
    pass


@service("can_admin", per_team=True)
def list_channels(context: Context, cursor: Cursor = None, limit: Limit = 1000) -> Page[ChannelState]:
    with context.db.read() as conn:
        routes, teams = channels.list_routes(conn), load_teams(conn).values()
        states = [
            ChannelState(
                **dict(channel),
                routes=[route.name for route in routes if channel.name in route.channels],
                teams=[team.name for team in teams if channel.name in team.channels],
                last_attempt=delivery.find_last_attempted_delivery(conn, channel.id),
                version=compute_version(channels.find_channel_values(conn, channel.name)),
            )
            for channel in channels.list_channels(conn, channels.build_channel_condition(context.scope))
        ]
    return paginate_list(states, cursor, limit)


@service("can_admin", Audit("add channel", ["name", "team"]), per_team=True)
def add_channel(context: Context, request: AddChannelRequest) -> Channel:
    with _write_channel(context, request.name, is_new=True) as conn:
        _check_fallback(context, request, was_fallback=False)
        channel = channels.save_channel(conn, request, context.now)
        if request.team or context.scope.is_restricted:
            team_id = get_team_id(conn, select_own_team(conn, context.scope, request.team))
            channels.add_channel_to_team(conn, channel.id, team_id)
        return channel


@service("can_admin", Audit("save channel", ["name"]), per_team=True)
def save_channel(context: Context, request: SaveChannelRequest) -> Channel:
    with _write_channel(context, request.name, version=request.version) as conn:
        if context.scope.is_restricted:
            _check_fallback(context, request, was_fallback=_get_own_channel(context, conn, request.name).fallback)
        return channels.save_channel(conn, request, context.now)


@service("can_admin", Audit("remove channel", ["name"]), per_team=True)
def remove_channel(context: Context, name: str) -> None:
    with _write_channel(context, name) as conn:
        _get_own_channel(context, conn, name)
        channels.remove_channel(conn, name, context.now)


@service("can_admin", Audit("test channel", ["name"]), per_team=True)
def send_test_message(context: Context, name: str) -> None:
    """Send a test message. Returns 502 with the reason if delivery fails."""
    with context.db.read() as conn:
        _get_own_channel(context, conn, name)
    delivery.send_test_message(context.db, name, context.now)


@service("can_admin")
def list_routes(context: Context, cursor: Cursor = None, limit: Limit = 1000) -> Page[RouteState]:
    with context.db.read() as conn:
        states = [RouteState(**dict(route), version=compute_version(route)) for route in channels.list_routes(conn)]
    return paginate_list(states, cursor, limit)


@service("can_admin", Audit("add route", ["name"]))
def add_route(context: Context, route: Route) -> None:
    with _write_route(context, route.name, is_new=True) as conn:
        channels.save_route(conn, route, context.now)


@service("can_admin", Audit("save route", ["name"]))
def save_route(context: Context, route: SaveRouteRequest) -> None:
    with _write_route(context, route.name, version=route.version) as conn:
        channels.save_route(conn, route, context.now)


@service("can_admin", Audit("remove route", ["name"]))
def remove_route(context: Context, name: str) -> None:
    with _write_route(context, name) as conn:
        channels.remove_route(conn, name, context.now)


@service("can_admin", per_team=True)
def list_deliveries(
    context: Context, status: delivery.DeliveryStatus | None = None, cursor: Cursor = None, limit: Limit = 100
) -> Page[delivery.Delivery]:
    with context.db.read() as conn:
        return delivery.list_deliveries(conn, context.scope, status=status, cursor=cursor, limit=limit)


@service("can_admin", Audit("retry delivery", ["delivery_id"]), per_team=True)
def retry_delivery(context: Context, delivery_id: RowId) -> None:
    with context.write() as conn:
        delivery.retry_delivery(conn, context.scope, delivery_id, context.now)
        context.audit_entry.result = "Queued for another attempt."


def _get_own_channel(context: Context, conn: Connection, name: str) -> Channel:
    for channel in channels.list_channels(conn, channels.build_channel_condition(context.scope)):
        if channel.name == name:
            return channel
    raise NotFoundError(f"There is no channel named {name!r}.")


def _check_fallback(context: Context, config: ChannelConfig, *, was_fallback: bool) -> None:
    if config.fallback != was_fallback and "can_admin" not in context.caller.permissions:
        raise ForbiddenError("The fallback applies to every team, so changing it needs can_admin for all pipelines.")


def _write_channel(context: Context, name: str, **conditions: Any) -> AbstractContextManager[Connection]:
    return context.write_item(
        f"channel named {name!r}", lambda conn: channels.find_channel_values(conn, name), **conditions
    )


def _write_route(context: Context, name: str, **conditions: Any) -> AbstractContextManager[Connection]:
    return context.write_item(f"route named {name!r}", lambda conn: channels.find_route(conn, name), **conditions)
