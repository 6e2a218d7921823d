"""Changes to teams, from a settings file or a service, with their effect on notifications."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict
from sqlalchemy import Connection

from dagwatch.alerts.notifications.channels import list_channels, list_routes, schedule_full_dispatch
from dagwatch.catalog import teams
from dagwatch.deadlines.store import list_definitions
from dagwatch.domain.errors import ConflictError, FieldError
from dagwatch.domain.patterns import COERCE_TO_LIST, Name
from dagwatch.domain.teams import EscalationPolicy, TeamConfig, TeamMatch, TeamMember


class TeamItem(BaseModel):
    """If `members`, `channels` or `escalation` is omitted or null, the stored value is kept."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    name: Name
    match: TeamMatch
    members: list[TeamMember] | None = None
    channels: Annotated[list[Name], COERCE_TO_LIST] | None = None
    escalation: EscalationPolicy | None = None


def read_teams(conn: Connection) -> list[TeamItem]:
    return [TeamItem(**dict(team)) for team in teams.load_teams(conn).values()]


def save_team(conn: Connection, item: TeamItem, now: datetime) -> None:
    stored = teams.find_team(conn, item.name)
    given_values = item.model_dump(include=set(TeamConfig.model_fields), exclude_none=True)
    config = TeamConfig(**dict(stored or ()) | given_values)
    if item.escalation is None and (used_names := set(config.list_channel_names()).difference(config.channels)):
        raise FieldError("channels", f"Remove {min(used_names)!r} from the team's escalation steps first.")
    if config != stored:
        teams.save_team(conn, config)
        schedule_full_dispatch(conn, now)


def remove_team(conn: Connection, name: str, now: datetime) -> None:
    if deadline_names := [deadline.name for deadline in list_definitions(conn) if deadline.team == name]:
        raise ConflictError(f"Remove the team {name!r} from these deadlines first: {', '.join(deadline_names)}.")
    teams.remove_team(conn, name)
    schedule_full_dispatch(conn, now)


def list_team_channel_names(conn: Connection) -> set[str]:
    return {name for team in teams.load_teams(conn).values() for name in team.channels}


def describe_released_channels(conn: Connection, previous_names: Iterable[str]) -> dict[str, str]:
    """By name, describe what each of `previous_names` receives if it still exists and no longer belongs to a team."""
    released_names = set(previous_names) - list_team_channel_names(conn)
    routed_names = {name for route in list_routes(conn) for name in route.channels}
    descriptions = {}
    for channel in list_channels(conn):
        if channel.name in released_names:
            if channel.name in routed_names:
                condition = " that its routes match"
            else:
                condition = " that no other channel receives" if channel.fallback else ""
            descriptions[channel.name] = f"without a team, it receives every team's alerts{condition}"
    return descriptions
