"""Teams, and the DAGs that they own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import Connection

from dagwatch.alerts.notifications.channels import remove_channel
from dagwatch.auth.changes import compute_version
from dagwatch.catalog import team_ownership, teams
from dagwatch.config import teams as team_changes
from dagwatch.config.teams import TeamItem
from dagwatch.db.pagination import Page, paginate_list
from dagwatch.domain.errors import ConflictError, DagwatchError, NotFoundError
from dagwatch.domain.teams import EscalationPolicy, TeamConfig, TeamMatch
from dagwatch.services.access import Audit, Context, EditRequest, service
from dagwatch.services.parameters import Cursor, Limit


class Team(TeamConfig):
    # The number of active DAGs that the team owns.
    dag_count: int
    # The team's channels that no other team has.
    exclusive_channels: list[str]
    version: str


class SaveTeamRequest(TeamItem, EditRequest):
    pass


class SaveEscalationRequest(EditRequest):
    name: str
    escalation: EscalationPolicy


class TeamChangeResult(BaseModel):
    # One sentence for each channel that no longer belongs to a team, and so can receive other teams' alerts.
    warnings: list[str]


@service("can_admin", per_team=True)
def list_teams(context: Context, cursor: Cursor = None, limit: Limit = 1000) -> Page[Team]:
    with context.db.read() as conn:
        configs, dag_counts = teams.load_teams(conn), team_ownership.count_dags_by_team(conn)
    items = [
        Team(
            **dict(config),
            dag_count=dag_counts.get(team_id, 0),
            exclusive_channels=[
                name for name in config.channels if sum(name in other.channels for other in configs.values()) == 1
            ],
            version=compute_version(config),
        )
        for team_id, config in configs.items()
        if context.scope.has_any_team({team_id})
    ]
    return paginate_list(items, cursor, limit)


@service("can_admin")
def preview_team(
    context: Context, match: TeamMatch, cursor: Cursor = None, limit: Limit = 100
) -> team_ownership.DagPage:
    """List the active DAGs that a team with this match would own. Nothing is saved."""
    with context.db.read() as conn:
        return team_ownership.list_matching_dags(conn, match, cursor, limit)


@service("can_view_pipelines")
def list_unowned_dags(context: Context, cursor: Cursor = None, limit: Limit = 100) -> team_ownership.DagPage:
    """List the active DAGs that no team owns."""
    with context.db.read() as conn:
        return team_ownership.list_unowned_dags(conn, cursor, limit)


@service("can_admin", Audit("add team", ["name"]))
def add_team(context: Context, request: TeamItem) -> None:
    with _write_team(context, request.name, is_new=True) as (conn, _):
        team_changes.save_team(conn, request, context.now)


@service("can_admin", Audit("save team", ["name"]))
def save_team(context: Context, request: SaveTeamRequest) -> TeamChangeResult:
    with _write_team(context, request.name, version=request.version) as (conn, result):
        team_changes.save_team(conn, request, context.now)
    return result


@service("can_admin", Audit("save escalation policy", ["name"]), per_team=True)
def save_escalation_policy(context: Context, request: SaveEscalationRequest) -> None:
    """Replace a team's escalation policy. Its steps can use only the team's channels."""
    with context.db.read() as conn:
        if not context.scope.has_any_team({teams.get_team_id(conn, request.name)}):
            raise NotFoundError(f"There is no team named {request.name!r}.")
    with _write_team(context, request.name, version=request.version) as (conn, _):
        stored = teams.get_team(conn, request.name)
        for name in (name for step in request.escalation.steps for name in step.channels):
            if name not in stored.channels:
                raise DagwatchError(f"The team {stored.name!r} has no channel named {name!r}.")
        item = TeamItem(name=stored.name, match=stored.match, escalation=request.escalation)
        team_changes.save_team(conn, item, context.now)


@service("can_admin", Audit("remove team", ["name", "channels"]))
def remove_team(context: Context, name: str, channels: Literal["remove", "keep"] | None = None) -> TeamChangeResult:
    """Remove a team and revoke its tokens. `channels` is required if the team has a channel that no other team has."""
    with _write_team(context, name) as (conn, result):
        channel_names = teams.get_team(conn, name).channels
        team_changes.remove_team(conn, name, context.now)
        released_names = list(team_changes.describe_released_channels(conn, channel_names))
        if released_names and channels is None:
            raise ConflictError(
                f"Without the team {name!r}, these channels would receive other teams' alerts: "
                f"{', '.join(released_names)}. Set the option `channels` to `remove` or `keep`."
            )
        for channel_name in released_names if channels == "remove" else ():
            remove_channel(conn, channel_name, context.now)
    return result


@contextmanager
def _write_team(context: Context, name: str, **conditions: Any) -> Iterator[tuple[Connection, TeamChangeResult]]:
    """The result has its warnings once the block has ended."""
    with context.write_item(f"team named {name!r}", lambda conn: teams.find_team(conn, name), **conditions) as conn:
        channel_names, result = team_changes.list_team_channel_names(conn), TeamChangeResult(warnings=[])
        yield conn, result
        for channel_name, description in team_changes.describe_released_channels(conn, channel_names).items():
            result.warnings.append(f"Channel {channel_name}: {description}.")
