"""The demo's two teams, each with a user who has no other permission."""

from sqlalchemy import Connection

from dagwatch.auth.users import add_user
from dagwatch.catalog.teams import save_team
from dagwatch.domain.permissions import Permission
from dagwatch.domain.teams import TeamConfig, TeamMatch, TeamMember

TEAMS: dict[str, tuple[TeamMatch, Permission]] = {
    "finance": (TeamMatch(tags=["finance"]), "can_admin"),
    "logistics": (TeamMatch(owners=["logistics"]), "can_run_pipelines"),
}


def add_teams(conn: Connection) -> dict[str, int]:
    """Returns the id of each team's user, by team name."""
    user_ids = {}
    for name, (match, permission) in TEAMS.items():
        member = TeamMember(user=f"{name}-on-call", permission=permission)
        user_ids[name] = add_user(conn, f"{name}-on-call")
        save_team(conn, TeamConfig(name=name, match=match, members=[member]))
    return user_ids
