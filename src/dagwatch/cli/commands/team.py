import sys
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from dagwatch.cli.app import app
from dagwatch.cli.options import validate_options
from dagwatch.cli.output import AsJson, print_rows
from dagwatch.domain.errors import DagwatchError, NotFoundError
from dagwatch.domain.permissions import Permission
lazy from dagwatch.auth.users import normalize_username
lazy from dagwatch.catalog.team_ownership import DagPage
lazy from dagwatch.cli.context import NO_LIMIT, open_context
lazy from dagwatch.config.teams import TeamItem
lazy from dagwatch.domain.teams import EscalationPolicy, TeamMatch, TeamMember
lazy from dagwatch.services import teams

team_app = app.command(App(name="team", help="Manage teams, which own DAGs and have members and channels."))

_REPEATABLE = Parameter(show_default=False, negative=())


@Parameter(name="*")
@dataclass(frozen=True)
class MatchOptions:
    """A DAG must match one value of each option that is given. Each option is repeatable, and accepts * and ?.

    Parameters
    ----------
    sources
        The name of the DAG's source.
    dags
        The DAG's id.
    tags
        A tag of the DAG.
    owners
        An owner of the DAG.
    airflow_teams
        The team of the DAG's bundle, in Airflow 3's multi-team mode.
    """

    sources: Annotated[tuple[str, ...], _REPEATABLE, Parameter(name="--source")] = ()
    dags: Annotated[tuple[str, ...], _REPEATABLE, Parameter(name="--dag")] = ()
    tags: Annotated[tuple[str, ...], _REPEATABLE, Parameter(name="--tag")] = ()
    owners: Annotated[tuple[str, ...], _REPEATABLE, Parameter(name="--owner")] = ()
    airflow_teams: Annotated[tuple[str, ...], _REPEATABLE, Parameter(name="--airflow-team")] = ()

    def build_match(self) -> TeamMatch:
        if self == _NO_MATCH:
            raise DagwatchError("Select the team's DAGs with an option such as --dag or --tag. --dag '*' selects all.")
        return validate_options(TeamMatch, asdict(self))


_NO_MATCH = MatchOptions()


@team_app.command(name="list")
def list_teams(*, as_json: AsJson = False) -> None:
    """List teams."""
    rows = []
    for team in teams.list_teams(open_context(), limit=NO_LIMIT).items:
        summaries = {
            "match": "; ".join(f"{field}: {', '.join(values)}" for field, values in team.match if values) or "all DAGs",
            "members": [_format_member(member) for member in team.members],
            "escalation": "; ".join(
                f"{', '.join(step.channels)} after {step.after_minutes:g} min" for step in team.escalation.steps
            ),
        }
        rows.append(team.model_dump(mode="json") | ({} if as_json else summaries))
    print_rows(rows, ["name", "dag_count", "match", "members", "channels", "escalation"], as_json=as_json)


@team_app.command(name="preview")
def preview_team(*, match: MatchOptions = _NO_MATCH, as_json: AsJson = False) -> None:
    """List the DAGs that a team with these options would own, and the teams that own them now."""
    _print_dags(teams.preview_team(open_context(), match.build_match(), limit=NO_LIMIT), as_json)


@team_app.command(name="unowned")
def list_unowned_dags(*, as_json: AsJson = False) -> None:
    """List the DAGs that no team owns."""
    _print_dags(teams.list_unowned_dags(open_context(), limit=NO_LIMIT), as_json)


@team_app.command(name="add")
def add_team(name: str, *, match: MatchOptions = _NO_MATCH) -> None:
    """Create a team.

    Parameters
    ----------
    name
        The team's name.
    """
    item = validate_options(TeamItem, {"name": name, "match": match.build_match()})
    teams.add_team(open_context(), item)
    _print_dag_count(item.name)


@team_app.command(name="match")
def set_match(name: str, *, match: MatchOptions = _NO_MATCH) -> None:
    """Replace the conditions that select a team's DAGs.

    Parameters
    ----------
    name
        The team's name.
    """
    _update_team(_get_team(name), match=match.build_match())
    _print_dag_count(name)


@team_app.command(name="grant")
def grant_permission(
    name: str,
    permission: Permission | Literal["none"],
    *,
    user: str | None = None,
    group: str | None = None,
    oidc_group: str | None = None,
) -> None:
    """Set the permission that a user, group or OIDC group has for a team.

    Parameters
    ----------
    name
        The team's name.
    permission
        The permission, or none to remove the member.
    user
        A username.
    group
        The name of a Dagwatch group.
    oidc_group
        A group of the identity provider.
    """
    identity = {"user": user and normalize_username(user), "group": group, "oidc_group": oidc_group}
    member, team = validate_options(TeamMember, identity), _get_team(name)
    members = [other for other in team.members if other.model_copy(update={"permission": member.permission}) != member]
    if permission != "none":
        members.append(member.model_copy(update={"permission": permission}))
    elif members == team.members:
        raise NotFoundError(f"The team {name!r} has no member {user or group or oidc_group!r}.")
    _update_team(team, members=members)


@team_app.command(name="channels")
def set_channels(name: str, *channels: str) -> None:
    """Replace a team's channels.

    Parameters
    ----------
    name
        The team's name.
    channels
        The channel names. Omit them to remove every channel from the team.
    """
    _update_team(_get_team(name), channels=list(channels))


@team_app.command(name="escalation")
def set_escalation(
    name: str,
    *steps: str,
    repeat_minutes: float | None = None,
    repeat_acknowledged: Annotated[bool, Parameter(negative=())] = False,
) -> None:
    """Replace a team's escalation policy.

    Parameters
    ----------
    name
        The team's name.
    steps
        Each is CHANNEL=MINUTES, such as pager=15: notify the channel if nobody has acknowledged by then.
    repeat_minutes
        The interval of reminders, or 0 for none. Without it, the server's default applies.
    repeat_acknowledged
        Continue the reminders after an acknowledgement.
    """
    policy = {"repeat_minutes": repeat_minutes, "repeat_acknowledged": repeat_acknowledged}
    escalation = validate_options(EscalationPolicy, policy | {"steps": [_parse_step(step) for step in steps]})
    teams.save_escalation_policy(open_context(), teams.SaveEscalationRequest(name=name, escalation=escalation))


@team_app.command(name="remove")
def remove_team(name: str, *, channels: Literal["remove", "keep"] | None = None) -> None:
    """Remove a team, and revoke its tokens.

    Parameters
    ----------
    name
        The team's name.
    channels
        What happens to the channels that no other team has. If they are kept, they receive other teams' alerts.
    """
    _print_warnings(teams.remove_team(open_context(), name, channels))


def _get_team(name: str) -> teams.Team:
    for team in teams.list_teams(open_context(), limit=NO_LIMIT).items:
        if team.name == name:
            return team
    raise NotFoundError(f"There is no team named {name!r}.")


def _update_team(team: teams.Team, **changes: Any) -> None:
    fields = {"name": team.name, "match": team.match, "version": team.version} | changes
    _print_warnings(teams.save_team(open_context(), validate_options(teams.SaveTeamRequest, fields)))


def _parse_step(text: str) -> dict[str, str]:
    channel, _, minutes = text.rpartition("=")
    if not channel or not minutes.replace(".", "", 1).isdecimal():
        raise DagwatchError(f"The step {text!r} is not of the form CHANNEL=MINUTES, such as pager=15.")
    return {"channels": channel, "after_minutes": minutes}


def _format_member(member: TeamMember) -> str:
    label = member.user or (f"group {member.group}" if member.group else f"OIDC group {member.oidc_group}")
    return f"{label} ({member.permission})"


def _print_dags(page: DagPage, as_json: bool) -> None:
    print_rows(
        [dag.model_dump() for dag in page.items], ["source", "dag_id", "tags", "owners", "teams"], as_json=as_json
    )


def _print_dag_count(name: str) -> None:
    dag_count = _get_team(name).dag_count
    print(f"The team {name} owns {dag_count} DAG{'' if dag_count == 1 else 's'}.")


def _print_warnings(result: teams.TeamChangeResult) -> None:
    for warning in result.warnings:
        print(warning, file=sys.stderr)
