"""Authenticates a source's push token."""

from datetime import datetime
from typing import Annotated

from cachetools import TTLCache
from fastapi import Request, Security

from dagwatch.api.authentication import SESSION_COOKIE, Bearer
from dagwatch.api.dependencies import Db, Now
from dagwatch.api.request_batching import submit_to_batch
from dagwatch.auth.principals import get_token_principal
from dagwatch.catalog.sources import Source, find_source_by_id
from dagwatch.db.engine import Database
from dagwatch.domain.errors import ForbiddenError, UnauthenticatedError

# The source of a token, and its expiry.
_PushToken = tuple[Source, datetime | None]

# Holds only tokens that concurrent requests presented, so a sequential sender sees a revocation at once.
# It is not thread-safe: use it only on the event loop.
_token_cache: TTLCache[tuple[Database, str | None], _PushToken] = TTLCache(maxsize=1000, ttl=1)


def _authenticate_token(token: str | None, db: Database, now: datetime) -> _PushToken:
    with db.read() as conn:
        principal = get_token_principal(conn, token, now) if token else None
        if principal is None:
            raise UnauthenticatedError("The token is missing, unknown, expired or revoked.")
        source = find_source_by_id(conn, principal.source_id) if principal.source_id else None
    if source is None:
        raise ForbiddenError("Pushing requires a source's token: dagwatch token create NAME --source SOURCE.")
    return source, principal.expires_at


async def _authenticate_bearer_token(request: Request, bearer: Bearer, now: Now) -> Source:
    # The session cookie is checked only to report that it is the wrong type of credential.
    if not bearer and SESSION_COOKIE in request.cookies:
        raise ForbiddenError("Pushing requires a source's token, not a browser session.")
    db, token = request.app.state.db, bearer.credentials if bearer else None
    source, expires_at = _token_cache.get((db, token), (None, None))
    if source and (expires_at is None or now < expires_at):
        return source

    def authenticate_batch(tokens: list[str | None]) -> list[tuple[_PushToken, int]]:
        return [(_authenticate_token(token, db, now), len(tokens))] * len(tokens)

    (source, expires_at), request_count = await submit_to_batch((db, token), authenticate_batch, token)
    if request_count > 1:
        _token_cache[db, token] = source, expires_at
    return source


def _authenticate_path_token(token: str, db: Db, now: Now) -> Source:
    return _authenticate_token(token, db, now)[0]


PushSource = Annotated[Source, Security(_authenticate_bearer_token, scopes=["source token"])]
# ODD's Airflow client sends entities without an Authorization header, so the token is part of the URL path.
PathPushSource = Annotated[Source, Security(_authenticate_path_token, scopes=["source token"])]
