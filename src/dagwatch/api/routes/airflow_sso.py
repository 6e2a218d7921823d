"""Single sign-on for a source's Airflow: the authorization-code flow and permission lookups."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from pydantic import BaseModel, Field, ValidationError

from dagwatch.api.authentication import SESSION_COOKIE
from dagwatch.api.cookies import get_client_ip
from dagwatch.api.dependencies import Db, Now
from dagwatch.api.push_authentication import PushSource
from dagwatch.api.request_body import RawBody
from dagwatch.auth import airflow_sso, audit, principals
from dagwatch.auth.airflow_sso import Identity
from dagwatch.auth.refusals import Attempt, record_refusal
from dagwatch.catalog.sources import get_source
from dagwatch.domain.errors import DagwatchError, ForbiddenError

router = APIRouter(tags=["airflow sign-in"])

Secret = Annotated[str, Field(max_length=4000)]


class AuthorizationUrlResponse(BaseModel):
    url: str


class CodeExchangeRequest(BaseModel):
    code: Secret
    verifier: Secret


class IdentityRequest(BaseModel):
    subject: Secret = ""
    token: Secret = ""


class IdentityResponse(BaseModel):
    visitor: Identity | None


@router.get("/auth/airflow", response_class=RedirectResponse, status_code=303)
def authorize_airflow_sign_in(
    request: Request,
    db: Db,
    now: Now,
    source: str,
    challenge: Annotated[str, Query(pattern="^[0-9a-f]{64}$")],
    state: Annotated[str, Query(max_length=4000)] = "",
) -> Response:
    """Authorization endpoint: redirect the browser back to the source's Airflow with an authorization code."""
    session_token = request.cookies.get(SESSION_COOKIE, "")
    with db.read() as conn:
        principal = principals.get_session_principal(conn, session_token, now)
    if principal is None or (
        principal.has_suspended_groups and not (principal.permissions or principal.team_permissions)
    ):
        return_path = f"/auth/airflow?{urlencode({'source': source, 'challenge': challenge, 'state': state})}"
        return RedirectResponse(f"{db.settings.public_url}/sign-in?{urlencode({'next': return_path})}", 303)
    attempt = Attempt(
        "sign in to airflow", {"source": source[:200], "address": get_client_ip(request)}, now, principal.name
    )
    try:
        principal.require_permission("can_view_pipelines", per_team=True)
        with db.write() as conn:
            stored_source = get_source(conn, source)
            if not (principal.permissions or airflow_sso.load_team_dag_ids(conn, stored_source.id, principal)):
                raise ForbiddenError(f"None of their teams owns a DAG of source {source!r}.")
            # Do not use the URL that the plugin reports: anyone with the push token could change it.
            if not (airflow_url := stored_source.options.web_url or stored_source.url):
                raise DagwatchError(f"Source {source!r} has no web_url. An administrator must set it.")
            code = airflow_sso.issue_code(conn, stored_source.id, session_token, challenge, now)
            audit.record_entry(conn, principal.name, "sign in to airflow", {"source": source}, "done", now)
    except DagwatchError as error:
        record_refusal(db, attempt, error)
        return PlainTextResponse(f"Dagwatch cannot sign {principal.name} in to Airflow. {error}", error.status)
    callback_url = f"{airflow_url}/auth/dagwatch?{urlencode({'code': code, 'state': state})}"
    return RedirectResponse(callback_url, 303, {"Cache-Control": "no-store"})


@router.get("/api/v1/source/handover")
def get_authorization_url(source: PushSource, db: Db) -> AuthorizationUrlResponse:
    """Return the authorization endpoint's public URL, which may differ from the URL that Airflow uses for Dagwatch."""
    return AuthorizationUrlResponse(url=f"{db.settings.public_url}/auth/airflow?{urlencode({'source': source.name})}")


@router.post("/api/v1/source/handover")
def redeem_handover(source: PushSource, body: RawBody, db: Db, now: Now) -> IdentityResponse:
    """Exchange `code` and `verifier` for the identity of the user to whom the code was issued."""
    exchange = _parse_body(CodeExchangeRequest, body)
    with db.write() as conn:
        subject = airflow_sso.redeem_code(conn, source.id, exchange.code, exchange.verifier, now)
        return IdentityResponse(visitor=airflow_sso.find_identity(conn, source.id, source.url, subject or "", now))


@router.post("/api/v1/source/visitor")
def look_up_visitor(source: PushSource, body: RawBody, db: Db, now: Now) -> IdentityResponse:
    """Return the identity and current permissions for a `subject` or an API `token`."""
    identity_request = _parse_body(IdentityRequest, body)
    with db.read() as conn:
        subject = identity_request.subject or airflow_sso.create_token_subject(
            conn, source.id, identity_request.token, now
        )
        return IdentityResponse(visitor=airflow_sso.find_identity(conn, source.id, source.url, subject, now))


def _parse_body[Model: BaseModel](model: type[Model], body: bytes) -> Model:
    # The plugin gzips every body, which FastAPI's body parsing does not support.
    try:
        return model.model_validate_json(body, extra="forbid")
    except ValidationError:
        raise DagwatchError(
            f"The body must be a JSON object with only the strings {', '.join(model.model_fields)}."
        ) from None
