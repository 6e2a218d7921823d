"""Browser sessions and the one-time tokens of invitation and login links."""

from datetime import datetime, timedelta
from typing import Literal

import sqlalchemy as sa

from dagwatch.auth.token_hashing import generate_secret, hash_secret
from dagwatch.db.tables.auth import session_tokens
from dagwatch.domain.errors import DagwatchError

# "welcome" is an invitation to set a password; without a user_id, it creates the first administrator.
# "enter" is a login link.
TokenPurpose = Literal["session", "welcome", "enter"]
TOKEN_LIFETIMES: dict[TokenPurpose, timedelta] = {
    "session": timedelta(days=14),
    "welcome": timedelta(days=7),
    "enter": timedelta(days=1),
}


def issue_token(conn: sa.Connection, purpose: TokenPurpose, user_id: int | None, now: datetime) -> str:
    conn.execute(session_tokens.delete().where(session_tokens.c.expires_at < now))
    secret = generate_secret()
    expires_at = now + TOKEN_LIFETIMES[purpose]
    conn.execute(
        session_tokens.insert().values(
            digest=hash_secret(secret), purpose=purpose, user_id=user_id, expires_at=expires_at
        )
    )
    return secret


def issue_link(conn: sa.Connection, public_url: str, purpose: TokenPurpose, user_id: int | None, now: datetime) -> str:
    # Browsers do not send the URL fragment, so the token appears in no proxy log.
    return f"{public_url}/{purpose}#{issue_token(conn, purpose, user_id, now)}"


def _build_validity_condition(purpose: TokenPurpose, secret: str, now: datetime) -> sa.ColumnElement[bool]:
    return (
        (session_tokens.c.digest == hash_secret(secret))
        & (session_tokens.c.purpose == purpose)
        & (session_tokens.c.expires_at > now)
    )


def find_user_id(conn: sa.Connection, purpose: TokenPurpose, secret: str, now: datetime) -> int | None:
    user_id: int | None = conn.scalar(
        sa.select(session_tokens.c.user_id).where(_build_validity_condition(purpose, secret, now))
    )
    return user_id


def validate_one_time_token(conn: sa.Connection, purpose: TokenPurpose, secret: str, now: datetime) -> int | None:
    """Lock a one-time token and return its user_id, which is None if it creates the first administrator."""
    token_row = conn.execute(
        sa.select(session_tokens.c.user_id).where(_build_validity_condition(purpose, secret, now)).with_for_update()
    ).first()
    if token_row is None:
        raise DagwatchError("This link has been used or has expired. Ask an administrator for a new one.")
    user_id: int | None = token_row.user_id
    return user_id


def redeem_token(conn: sa.Connection, purpose: TokenPurpose, secret: str, now: datetime) -> int | None:
    """Consume a one-time token and return its user_id."""
    user_id = validate_one_time_token(conn, purpose, secret, now)
    revoke_token(conn, secret)
    return user_id


def revoke_token(conn: sa.Connection, secret: str) -> None:
    conn.execute(session_tokens.delete().where(session_tokens.c.digest == hash_secret(secret)))


def revoke_user_tokens(conn: sa.Connection, user_id: int, kept_digest: str | None = None) -> None:
    conn.execute(
        session_tokens.delete().filter_by(user_id=user_id).where(session_tokens.c.digest != (kept_digest or ""))
    )
