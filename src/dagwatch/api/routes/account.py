"""Sign-in, sign-out and the current user's account."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel, Field

from dagwatch.api.authentication import SESSION_COOKIE, AuthenticatedPrincipal, Bearer, require_same_origin
from dagwatch.api.cookies import create_attempt, get_client_ip, set_cookie, start_session
from dagwatch.api.dependencies import Db, Now
from dagwatch.auth import passwords, sessions, users
from dagwatch.auth.changes import Change
from dagwatch.auth.refusals import UNKNOWN_ACTOR, audit_refusal
from dagwatch.catalog.teams import load_team_names
from dagwatch.domain.errors import DagwatchError, ForbiddenError, UnauthenticatedError
from dagwatch.domain.permissions import Permission

router = APIRouter(prefix="/auth", tags=["account"], dependencies=[Depends(require_same_origin)])

ShortString = Annotated[str, Field(max_length=1000)]


class TeamAccess(BaseModel):
    id: int
    name: str
    permissions: list[Permission]


class CurrentUser(BaseModel):
    name: str
    # These cover every pipeline.
    permissions: list[Permission]
    # The teams whose pipelines the user has a permission for, directly or through `permissions`.
    teams: list[TeamAccess]
    # If true, signing in with single sign-on again may restore a permission.
    has_suspended_groups: bool
    uses_oidc: bool


class SignInOptions(BaseModel):
    has_oidc: bool
    has_administrator: bool


class SignInRequest(BaseModel):
    name: ShortString
    password: ShortString


class OneTimeTokenRequest(BaseModel):
    code: ShortString


class Invitation(BaseModel):
    # None for the link that creates the first administrator, who chooses a username.
    name: str | None


class AcceptInvitationRequest(OneTimeTokenRequest):
    name: ShortString = ""
    password: ShortString


class PasswordChangeRequest(BaseModel):
    current_password: ShortString
    password: ShortString


@router.get("/me")
def get_current_user(principal: AuthenticatedPrincipal, db: Db) -> CurrentUser:
    with db.read() as conn:
        team_names = load_team_names(conn)
    teams = [
        TeamAccess(id=team_id, name=name, permissions=list(permissions))
        for team_id, name in team_names.items()
        if (permissions := max(principal.permissions, principal.team_permissions.get(team_id, ()), key=len))
    ]
    return CurrentUser(**vars(principal), teams=teams)


@router.get("/options")
def get_sign_in_options(db: Db) -> SignInOptions:
    with db.read() as conn:
        return SignInOptions(has_oidc=bool(db.settings.oidc_issuer), has_administrator=users.has_administrator(conn))


@router.post("/sign-in", status_code=204)
def sign_in(body: SignInRequest, request: Request, response: Response, db: Db, now: Now) -> None:
    attempt = create_attempt(request, "sign in", "password", now)
    with db.read() as conn:
        attempt.actor = users.find_username(conn, body.name) or UNKNOWN_ACTOR
    with audit_refusal(db, attempt):
        user_id = passwords.check_password(db, body.name, body.password, get_client_ip(request), now)
        with db.write() as conn:
            start_session(conn, request, response, user_id, attempt)


@router.post("/sign-out", status_code=204)
def sign_out(request: Request, response: Response, db: Db) -> None:
    with db.write() as conn:
        sessions.revoke_token(conn, request.cookies.get(SESSION_COOKIE, ""))
    set_cookie(request, response, SESSION_COOKIE, "", 0)


@router.post("/invitation")
def read_invitation(body: OneTimeTokenRequest, db: Db, now: Now) -> Invitation:
    """Return the username of an invitation link, without consuming the link."""
    with db.read() as conn:
        user_id = sessions.validate_one_time_token(conn, "welcome", body.code, now)
        if user_id is None:
            users.require_no_administrator(conn)
            return Invitation(name=None)
        user = users.get_user_row(conn, user_id)
    if user.is_disabled:
        raise ForbiddenError(users.DISABLED_MESSAGE)
    return Invitation(name=user.username)


@router.post("/welcome", status_code=204)
def accept_invitation(body: AcceptInvitationRequest, request: Request, response: Response, db: Db, now: Now) -> None:
    attempt, changes = create_attempt(request, "accept invitation", "link", now), []
    with audit_refusal(db, attempt), db.write() as conn:
        if user_id := sessions.redeem_token(conn, "welcome", body.code, now):
            user = users.get_user_row(conn, user_id)
            attempt.actor = user.username
            if user.signed_in_at:
                attempt.action = "change password"
        else:
            attempt.action = "create administrator"
            user_id = users.add_first_administrator(conn, body.name)
            changes = [Change(field="permission", before=None, after="can_admin")]
        passwords.set_password(conn, user_id, body.password)
        start_session(conn, request, response, user_id, attempt, *changes)


@router.post("/enter", status_code=204)
def redeem_login_link(body: OneTimeTokenRequest, request: Request, response: Response, db: Db, now: Now) -> None:
    attempt = create_attempt(request, "sign in", "link", now)
    with audit_refusal(db, attempt), db.write() as conn:
        start_session(conn, request, response, sessions.redeem_token(conn, "enter", body.code, now) or 0, attempt)


@router.post("/password", status_code=204)
def change_password(
    principal: AuthenticatedPrincipal,
    bearer: Bearer,
    body: PasswordChangeRequest,
    request: Request,
    response: Response,
    db: Db,
    now: Now,
) -> None:
    """Change the current user's password, and revoke their other sessions."""
    attempt = create_attempt(request, "change password", "password", now)
    attempt.actor = principal.name
    with audit_refusal(db, attempt):
        if bearer:
            raise ForbiddenError("A token has no password to change.")
        try:
            user_id = passwords.check_password(db, principal.name, body.current_password, get_client_ip(request), now)
        except UnauthenticatedError:
            raise DagwatchError("The current password is wrong.", field="current_password") from None
        with db.write() as conn:
            passwords.set_password(conn, user_id, body.password)
            start_session(conn, request, response, user_id, attempt)
