"""Resolves a request's bearer token or session cookie to a principal, and rejects cross-site requests."""

from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from dagwatch.api.dependencies import Db, Now
from dagwatch.auth import principals
from dagwatch.auth.principals import Principal
from dagwatch.domain.errors import ForbiddenError, UnauthenticatedError

SESSION_COOKIE = "dagwatch_session"

_bearer_scheme = HTTPBearer(auto_error=False, scheme_name="token")
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer_scheme)]


async def require_same_origin(request: Request) -> None:
    """Reject a cross-site request with a method other than GET or HEAD (CSRF protection)."""
    if request.method in ("GET", "HEAD"):
        return
    fetch_site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    allowed_hosts = (request.headers.get("host"), urlsplit(request.app.state.db.settings.public_url).netloc)
    if (
        fetch_site not in ("same-origin", "none")
        if fetch_site
        else origin and origin.partition("://")[2] not in allowed_hosts
    ):
        raise ForbiddenError("This request came from another site.")


def _get_optional_principal(request: Request, bearer: Bearer, db: Db, now: Now) -> Principal | None:
    with db.read() as conn:
        if bearer:
            return principals.get_token_principal(conn, bearer.credentials, now)
        session_token = request.cookies.get(SESSION_COOKIE)
        return principals.get_session_principal(conn, session_token, now) if session_token else None


OptionalPrincipal = Annotated[Principal | None, Depends(_get_optional_principal)]


async def _require_principal(request: Request, principal: OptionalPrincipal, bearer: Bearer) -> Principal:
    if principal is None:
        raise UnauthenticatedError(
            "The token is unknown, expired or revoked." if bearer else "Sign in or send a bearer token."
        )
    if not bearer:
        await require_same_origin(request)
    return principal


AuthenticatedPrincipal = Annotated[Principal, Depends(_require_principal)]
