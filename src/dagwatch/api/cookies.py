"""The session cookie."""

from datetime import datetime

from fastapi import Request, Response
from sqlalchemy import Connection

from dagwatch.api.authentication import SESSION_COOKIE
from dagwatch.auth import audit, sessions, users
from dagwatch.auth.changes import Change
from dagwatch.auth.refusals import Attempt


def set_cookie(request: Request, response: Response, name: str, value: str, max_age: int) -> None:
    settings = request.app.state.db.settings
    is_secure = request.url.scheme == "https" or settings.public_url.startswith("https:")
    # SameSite=Lax, so that the cookie is sent when a user follows a link in a notification.
    response.set_cookie(
        name, value, max_age, path=settings.path_prefix or "/", secure=is_secure, httponly=True, samesite="lax"
    )


def get_client_ip(request: Request) -> str:
    return request.client.host[:100] if request.client else ""


def create_attempt(request: Request, action: str, method: str, now: datetime) -> Attempt:
    return Attempt(action, {"method": method, "address": get_client_ip(request)}, now)


def start_session(
    conn: Connection, request: Request, response: Response, user_id: int, attempt: Attempt, *changes: Change
) -> None:
    """Sign the user in, and audit `attempt` as successful."""
    username = users.record_sign_in(conn, user_id, attempt.at)
    audit.record_entry(conn, username, attempt.action, attempt.target, "done", attempt.at, changes)
    session_token = sessions.issue_token(conn, "session", user_id, attempt.at)
    set_cookie(
        request, response, SESSION_COOKIE, session_token, int(sessions.TOKEN_LIFETIMES["session"].total_seconds())
    )
