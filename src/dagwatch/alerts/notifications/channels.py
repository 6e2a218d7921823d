"""Notification channels, and the routes that select the alerts for each channel."""

from datetime import datetime
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field, SecretStr

from dagwatch.alerts.matchers import Matcher
from dagwatch.alerts.notifications.messages import ChannelTarget, ChannelType
from dagwatch.alerts.notifications.policy import GROUP_WAIT
from dagwatch.alerts.notifications.transports import describe_target
from dagwatch.auth.changes import Ciphertext
from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.teams import load_teams
from dagwatch.db.encryption import decrypt_secret, encrypt_secret
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.alerts import channels, deliveries, incidents, notification_states, routes
from dagwatch.db.tables.teams import team_channels
from dagwatch.domain.errors import ConflictError, FieldError, NotFoundError
from dagwatch.domain.patterns import COERCE_TO_LIST, Name


class ChannelConfig(BaseModel):
    """An empty url or secret keeps the stored value."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    name: Name
    type: ChannelType = "apprise"
    url: Annotated[SecretStr, Field(max_length=4000)] = SecretStr("")
    secret: Annotated[SecretStr, Field(max_length=1000)] = SecretStr("")
    # Whether the channel receives the alerts that no other channel does.
    fallback: bool = False


class Channel(BaseModel):
    id: int
    name: str
    type: ChannelType
    service: str
    fallback: bool


class Route(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    name: Name
    match: Matcher = Matcher()
    channels: Annotated[list[Name], Field(min_length=1), COERCE_TO_LIST]


def build_channel_condition(scope: AccessScope) -> sa.ColumnElement[bool]:
    """A channel is managed by somebody who has all of its teams."""
    if scope.team_ids is None:
        return sa.true()
    has_team = sa.exists().where(team_channels.c.channel_id == channels.c.id)
    return has_team & ~has_team.where(team_channels.c.team_id.not_in(scope.team_ids))


def list_channels(conn: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Channel]:
    query = sa.select(channels).where(*conditions).order_by(channels.c.name)
    return [Channel(**row) for row in conn.execute(query).mappings()]


def add_channel_to_team(conn: sa.Connection, channel_id: int, team_id: int) -> None:
    upsert_rows(conn, team_channels, [{"team_id": team_id, "channel_id": channel_id}])


def get_channel(conn: sa.Connection, name: str) -> Channel:
    row = conn.execute(sa.select(channels).where(channels.c.name == name)).mappings().first()
    if row is None:
        raise NotFoundError(f"There is no channel named {name!r}.")
    return Channel(**row)


def find_channel_values(conn: sa.Connection, name: str) -> dict[str, Any] | None:
    """Return the editable values of a channel, with its secrets encrypted."""
    query = sa.select(*channels.c["type", "service", "fallback", "url", "secret"]).filter_by(name=name)
    row = conn.execute(query).first()
    return row._asdict() | {"url": Ciphertext(row.url), "secret": Ciphertext(row.secret)} if row else None


def load_channel_target(conn: sa.Connection, channel_id: int) -> ChannelTarget:
    row = conn.execute(sa.select(channels).where(channels.c.id == channel_id)).one()
    return ChannelTarget(row.type, decrypt_secret(conn, row.url), decrypt_secret(conn, row.secret))


def save_channel(conn: sa.Connection, config: ChannelConfig, now: datetime) -> Channel:
    url, secret = config.url.get_secret_value().strip(), config.secret.get_secret_value()
    if not url or (config.type == "webhook" and not secret):
        existing_query = sa.select(channels.c.id).where(channels.c.name == config.name, channels.c.type == config.type)
        if (channel_id := conn.scalar(existing_query)) is not None:
            stored_target = load_channel_target(conn, channel_id)
            url, secret = url or stored_target.url, secret or stored_target.secret
    if not url:
        raise FieldError("url", "a new channel requires a URL.")
    if secret and config.type != "webhook":
        raise FieldError("secret", "only a channel of type webhook accepts a secret.")
    service = describe_target(ChannelTarget(config.type, url, secret))
    row = {
        "name": config.name,
        "type": config.type,
        "service": service,
        "fallback": config.fallback,
        "paused_until": None,
    }
    upsert_rows(
        conn,
        channels,
        [row | {"url": encrypt_secret(conn, url), "secret": encrypt_secret(conn, secret)}],
        key_columns=["name"],
    )
    channel = get_channel(conn, config.name)
    _retry_undelivered_messages(conn, channel.id, now)
    schedule_full_dispatch(conn, now)
    return channel


def _retry_undelivered_messages(conn: sa.Connection, channel_id: int, now: datetime) -> None:
    """An edit may have repaired the channel, which must then learn of the incidents that are still open."""
    open_states = (
        sa.select(incidents.c.id).join_from(notification_states, incidents).where(incidents.c.status == "open")
    )
    open_states = open_states.where(notification_states.c.channel_id == channel_id)
    is_current = open_states.where(
        (notification_states.c.incident_id == deliveries.c.incident_id)
        | (notification_states.c.summary_key == deliveries.c.message["threads", 0].as_string())
    ).exists()
    is_undelivered = (deliveries.c.status == "pending") | ((deliveries.c.status == "failed") & is_current)
    statement = deliveries.update().where(deliveries.c.channel_id == channel_id, is_undelivered)
    if conn.execute(statement.values(status="pending", next_at=now, attempts=0)).rowcount:
        schedule_jobs(conn, JobKind.DELIVER_MESSAGES, [channel_id], now)


def remove_channel(conn: sa.Connection, name: str, now: datetime) -> None:
    channel = get_channel(conn, name)
    if route_names := [route.name for route in list_routes(conn) if name in route.channels]:
        raise ConflictError(f"Remove channel {name!r} from these routes first: {', '.join(route_names)}.")
    for team in load_teams(conn).values():
        if any(name in step.channels for step in team.escalation.steps):
            raise ConflictError(f"Remove channel {name!r} from the escalation steps of the team {team.name!r} first.")
    conn.execute(channels.delete().where(channels.c.id == channel.id))
    schedule_full_dispatch(conn, now)


def list_routes(conn: sa.Connection) -> list[Route]:
    return [Route(**row) for row in conn.execute(sa.select(routes).order_by(routes.c.name)).mappings()]


def find_route(conn: sa.Connection, name: str) -> Route | None:
    return next((route for route in list_routes(conn) if route.name == name), None)


def save_route(conn: sa.Connection, route: Route, now: datetime) -> None:
    channel_names = [channel.name for channel in list_channels(conn)]
    if unknown_names := [name for name in route.channels if name not in channel_names]:
        raise FieldError("channels", f"there is no channel named {unknown_names[0]!r}.")
    upsert_rows(conn, routes, [route.model_dump()])
    schedule_full_dispatch(conn, now)


def remove_route(conn: sa.Connection, name: str, now: datetime) -> None:
    if not conn.execute(routes.delete().where(routes.c.name == name)).rowcount:
        raise NotFoundError(f"There is no route named {name!r}.")
    schedule_full_dispatch(conn, now)


def schedule_full_dispatch(conn: sa.Connection, now: datetime) -> None:
    """Schedule a dispatch of all open incidents, whose recipients may have changed."""
    # The delay lets a script add the routes of a new channel first.
    schedule_jobs(conn, JobKind.DISPATCH_NOTIFICATIONS, [""], now + GROUP_WAIT)
