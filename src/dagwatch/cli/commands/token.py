from datetime import datetime, timedelta

from cyclopts import App

from dagwatch.cli.app import app
from dagwatch.cli.output import AsJson, print_rows
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.permissions import Permission
lazy from dagwatch.cli.context import NO_LIMIT, open_context
lazy from dagwatch.services import users

token_app = app.command(App(name="token", help="Create and revoke API tokens and push tokens."))


@token_app.command(name="create")
def create_token(
    name: str,
    *,
    source: str | None = None,
    permission: Permission | None = None,
    team: str | None = None,
    expires_in: timedelta | None = None,
    expires_at: datetime | None = None,
) -> None:
    """Create a token and print it. It cannot be displayed again.

    Parameters
    ----------
    name
        A name for the token.
    source
        Create a token that can only push to this source.
    permission
        Create an API token with this permission.
    team
        Limit the permission to this team's pipelines.
    expires_in
        The token's lifetime, such as 12h or 90d. By default it never expires.
    expires_at
        The date or time at which the token expires, local if it has no offset.
    """
    if expires_in is not None and expires_at:
        raise DagwatchError("Pass either --expires-in or --expires-at, not both.")
    context = open_context()
    try:
        expires_at = context.now + expires_in if expires_in is not None else expires_at and expires_at.astimezone()
    except OverflowError, ValueError:
        raise DagwatchError("The expiry is out of range. Omit it for a token that never expires.") from None
    request = users.TokenRequest(name=name, permission=permission, source=source, team=team, expires_at=expires_at)
    print(users.create_token(context, request).token)


@token_app.command(name="list")
def list_tokens(*, as_json: AsJson = False) -> None:
    """List the tokens."""
    rows = [token.model_dump(mode="json") for token in users.list_tokens(open_context(), limit=NO_LIMIT).items]
    print_rows(rows, ["name", "permission", "team", "source", "owner", "created_at", "expires_at"], as_json=as_json)


@token_app.command(name="revoke")
def revoke_token(name: str) -> None:
    """Revoke a token immediately.

    Parameters
    ----------
    name
        The token's name.
    """
    users.revoke_token(open_context(), name)
