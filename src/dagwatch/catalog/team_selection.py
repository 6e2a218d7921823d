"""Selects the team that owns an object which a team's administrator creates."""

import sqlalchemy as sa

from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.teams import load_team_names
from dagwatch.domain.errors import FieldError


def select_own_team(conn: sa.Connection, scope: AccessScope, requested_name: str | None) -> str:
    """Return `requested_name` if `scope` has that team. If it is None, `scope` must have only one team."""
    names = [name for team_id, name in load_team_names(conn).items() if scope.has_any_team({team_id})]
    if requested_name in names or (requested_name is None and len(names) == 1):
        return requested_name or names[0]
    raise FieldError("team", f"choose one of {', '.join(names) or 'the teams, of which there are none yet'}.")
