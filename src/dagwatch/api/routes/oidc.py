"""Sign-in through an OpenID Connect provider."""

import json
from typing import Annotated, Any
from urllib.parse import urlencode

from cryptography.fernet import InvalidToken
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from pydantic import BaseModel

from dagwatch.api.authentication import SESSION_COOKIE, AuthenticatedPrincipal, Bearer, require_same_origin
from dagwatch.api.cookies import create_attempt, set_cookie, start_session
from dagwatch.api.dependencies import Db, Now
from dagwatch.auth import oidc, sessions, users
from dagwatch.auth.oidc_provider import add_revalidation_scopes, fetch_claims, open_provider_client
from dagwatch.auth.refusals import Attempt, record_refusal
from dagwatch.db.engine import Database
from dagwatch.domain.errors import DagwatchError, ForbiddenError, UpstreamError

router = APIRouter(prefix="/auth/oidc", tags=["account"])

# Binds the provider's callback to the browser that started the flow, whichever replica receives it.
FLOW_COOKIE = "dagwatch_oidc"
FLOW_TIMEOUT_S = 600


class ProviderRedirect(BaseModel):
    url: str


@router.get("/start")
async def start_oidc(request: Request, db: Db, next: Annotated[str, Query(max_length=2000)] = "/") -> RedirectResponse:
    return await _redirect_to_provider(db, request, {"next": next if next.startswith("/") else "/"})


@router.post("/link", dependencies=[Depends(require_same_origin)])
async def link_oidc(
    principal: AuthenticatedPrincipal, bearer: Bearer, request: Request, response: Response, db: Db
) -> ProviderRedirect:
    """Start a sign-in at the provider that links the resulting identity to the current user's account."""
    if bearer:
        raise ForbiddenError("Linking single sign-on requires a browser session, not a token.")
    redirect = await _redirect_to_provider(db, request, {"next": "/account", "user_id": principal.user_id})
    response.headers["set-cookie"] = redirect.headers["set-cookie"]
    return ProviderRedirect(url=redirect.headers["location"])


@router.get("/callback")
async def finish_oidc(request: Request, db: Db, now: Now) -> RedirectResponse:
    attempt = create_attempt(request, "sign in", "single sign-on", now)
    try:
        request.scope["session"] = flow = _load_flow_state(db, request)
        if request.query_params.get("error") == "invalid_scope" and not flow.get("is_retry"):
            # The provider supports offline_access, but does not allow it for this client.
            return await _redirect_to_provider(db, request, flow | {"is_retry": True})
        response = RedirectResponse(db.settings.public_url + flow["next"], 303)
        with open_provider_client(db.settings) as provider:
            token = await provider.authorize_access_token(request)
            if "userinfo" not in token:
                raise UpstreamError("The provider sent no ID token. DAGWATCH_OIDC_SCOPES must include openid.")
            attempt.target = {**attempt.target, "username": oidc.get_claimed_username(token["userinfo"])[:200]}
            claims = await fetch_claims(provider, token, db.settings.oidc_groups_claim)
        await run_in_threadpool(_sign_in_user, db, request, response, claims, token.get("refresh_token"), attempt)
    except DagwatchError as error:
        await run_in_threadpool(record_refusal, db, attempt, error)
        response = RedirectResponse(f"{db.settings.public_url}/sign-in?{urlencode({'error': error})}", 303)
    set_cookie(request, response, FLOW_COOKIE, "", 0)
    return response


async def _redirect_to_provider(db: Database, request: Request, flow: dict[str, Any]) -> RedirectResponse:
    request.scope["session"], scopes = flow, db.settings.oidc_scopes
    with open_provider_client(db.settings) as provider:
        if not flow.get("is_retry"):
            scopes = add_revalidation_scopes(scopes, await provider.load_server_metadata())
        response: RedirectResponse = await provider.authorize_redirect(
            request, f"{db.settings.public_url}/auth/oidc/callback", scope=scopes
        )
    set_cookie(request, response, FLOW_COOKIE, db.keys.encrypt(json.dumps(flow).encode()).decode(), FLOW_TIMEOUT_S)
    return response


def _load_flow_state(db: Database, request: Request) -> Any:
    try:
        return json.loads(db.keys.decrypt(request.cookies.get(FLOW_COOKIE, "").encode(), FLOW_TIMEOUT_S))
    except InvalidToken:
        raise DagwatchError("The sign-in expired or was started in another browser. Try again.") from None


def _sign_in_user(
    db: Database,
    request: Request,
    response: Response,
    claims: dict[str, Any],
    refresh_token: str | None,
    attempt: Attempt,
) -> None:
    now = attempt.at
    user_id_to_link = request.session.get("user_id")
    with db.write() as conn:
        session_token = request.cookies.get(SESSION_COOKIE, "")
        if user_id_to_link and user_id_to_link != sessions.find_user_id(conn, "session", session_token, now):
            raise ForbiddenError("The session that asked to link single sign-on has ended. Sign in and try again.")
        user_id = oidc.provision_user(conn, claims, user_id_to_link, now)
        attempt.actor = users.get_username(conn, user_id)
        oidc.start_revalidation(conn, user_id, refresh_token, now)
        oidc.sync_groups(conn, user_id, claims.get(db.settings.oidc_groups_claim), now)
        start_session(conn, request, response, user_id, attempt)
