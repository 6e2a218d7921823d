"""The top-level sections of a settings file, in the order in which they are applied."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Any

from pydantic import BaseModel, SecretStr
from sqlalchemy import Connection

from dagwatch.alerts import silences
from dagwatch.alerts.notifications import channels
from dagwatch.catalog import sources
from dagwatch.catalog.holiday_calendars import list_calendars
from dagwatch.config import teams
from dagwatch.config.holiday_calendars import remove_calendar, save_calendar
from dagwatch.config.warehouses import WarehouseItem, read_warehouses, remove_warehouse, save_warehouse
from dagwatch.deadlines import store as deadlines
from dagwatch.domain.deadlines import DeadlineConfig
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.holiday_calendars import CalendarConfig
from dagwatch.domain.sources import SourceOptions
from dagwatch.health.rules import ScopeSettings, list_settings, save_settings
from dagwatch.ingestion.pull.source_config import SourceConfig, edit_source, register_source


@dataclass(frozen=True)
class Section[Item: BaseModel]:
    key: str
    item_label: str
    # Secrets are SecretStr fields. Saving an empty secret keeps the stored value.
    model: type[Item]
    read_items: Callable[[Connection], Sequence[Item]]
    save_item: Callable[[Connection, Item, datetime], object]
    # None if removal would delete history, which a settings file must not be able to do.
    remove_item: Callable[[Connection, Item, datetime], object] | None
    get_name: Callable[[Item], str] = attrgetter("name")


class SourceItem(SourceOptions):
    name: str
    url: str | None = None
    username: SecretStr = SecretStr("")
    password: SecretStr = SecretStr("")
    token: SecretStr = SecretStr("")


def _read_sources(conn: Connection) -> list[SourceItem]:
    items = []
    for source in sources.list_sources(conn):
        credentials = sources.load_credentials(conn, source)
        secrets = credentials.model_dump(exclude_none=True) if credentials else {}
        items.append(SourceItem(name=source.name, url=source.url, **dict(source.options), **secrets))
    return items


def _save_source(conn: Connection, item: SourceItem, now: datetime) -> None:
    stored_source = next((source for source in sources.list_sources(conn) if source.name == item.name), None)
    secrets = {name: value.get_secret_value() for name, value in item if isinstance(value, SecretStr) and value}
    declared_secrets = item.model_fields_set & {"username", "password", "token"}
    if declared_secrets and not (item.password or item.token):
        stored = sources.load_credentials(conn, stored_source) if stored_source else None
        if stored is None or secrets.get("username", stored.username) != stored.username:
            field = "token" if "token" in declared_secrets else "password"
            raise DagwatchError(f"{field}: it is empty, and none is stored.")
        secrets = {}
    # Every option is set, so one that the file omits is reset to its default.
    options = SourceOptions(**item.model_dump(include=set(SourceOptions.model_fields)))
    config = SourceConfig(url=item.url, options=options, **secrets)
    (edit_source if stored_source else register_source)(conn, item.name, config, now)


def _read_channels(conn: Connection) -> list[channels.ChannelConfig]:
    return [
        channels.ChannelConfig(
            name=channel.name, fallback=channel.fallback, **vars(channels.load_channel_target(conn, channel.id))
        )
        for channel in channels.list_channels(conn)
    ]


SECTIONS: list[Section[Any]] = [
    Section("sources", "source", SourceItem, _read_sources, _save_source, None),
    Section("warehouses", "warehouse", WarehouseItem, read_warehouses, save_warehouse, remove_warehouse),
    Section(
        "channels",
        "channel",
        channels.ChannelConfig,
        _read_channels,
        channels.save_channel,
        lambda conn, item, now: channels.remove_channel(conn, item.name, now),
    ),
    # Saving a team locks every source, which the lock order requires before the lock of deadlines.
    Section(
        "teams",
        "team",
        teams.TeamItem,
        teams.read_teams,
        teams.save_team,
        lambda conn, item, now: teams.remove_team(conn, item.name, now),
    ),
    Section(
        "holiday_calendars",
        "holiday calendar",
        CalendarConfig,
        list_calendars,
        save_calendar,
        lambda conn, item, now: remove_calendar(conn, item.name),
    ),
    Section(
        "metric_settings",
        "metric settings for",
        ScopeSettings,
        list_settings,
        save_settings,
        lambda conn, item, now: save_settings(conn, item.model_copy(update={"metrics": {}}), now),
        attrgetter("label"),
    ),
    Section(
        "deadlines",
        "deadline",
        DeadlineConfig,
        deadlines.list_definitions,
        deadlines.save_deadline,
        lambda conn, item, now: deadlines.remove_deadline(conn, item.name, now),
    ),
    Section(
        "routes",
        "route",
        channels.Route,
        channels.list_routes,
        channels.save_route,
        lambda conn, item, now: channels.remove_route(conn, item.name, now),
    ),
    Section(
        "silences",
        "silence",
        silences.NamedSilence,
        silences.list_named_silences,
        silences.save_named_silence,
        lambda conn, item, now: silences.end_named_silence(conn, item.name, now),
    ),
]
