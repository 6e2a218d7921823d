"""Password hashing, verification and sign-in rate limiting."""

import threading
from datetime import datetime, timedelta
from functools import cache

import sqlalchemy as sa
from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from dagwatch.auth import sessions
from dagwatch.auth import users as user_accounts
from dagwatch.auth.token_hashing import generate_secret, hash_secret
from dagwatch.db.engine import Database
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.tables.auth import sign_in_attempts as attempts
from dagwatch.db.tables.auth import users
from dagwatch.domain.errors import DagwatchError, TooManyRequestsError, UnauthenticatedError

MIN_PASSWORD_LENGTH = 10
RATE_LIMIT_WINDOW = timedelta(minutes=5)
# The limit for one IP address is far below that for a username, so that an attacker cannot lock the user out.
MAX_FAILURES = {("username", "address"): 5, ("address",): 30, ("username",): 50}

_hasher = PasswordHasher()
# Each hash computation uses 64 MB.
_hash_semaphore = threading.Semaphore(2)


def set_password(conn: sa.Connection, user_id: int, password: str) -> None:
    """Set the password, and revoke the user's sessions and one-time tokens."""
    if len(password) < MIN_PASSWORD_LENGTH:
        raise DagwatchError(f"A password needs at least {MIN_PASSWORD_LENGTH} characters.", field="password")
    with _hash_semaphore:
        conn.execute(users.update().where(users.c.id == user_id).values(password_hash=_hasher.hash(password)))
    sessions.revoke_user_tokens(conn, user_id)


def check_password(db: Database, username: str, password: str, client_ip: str, now: datetime) -> int:
    """Return the user's id. Raises TooManyRequestsError after MAX_FAILURES failures within RATE_LIMIT_WINDOW."""
    username = user_accounts.normalize_username(username)
    # The name may be a password that was typed in the wrong field, so only a short digest of it is stored.
    attempt = {"username": hash_secret(username)[:8], "address": client_ip}
    with db.write() as conn:
        # Record the attempt before verifying it, so that concurrent attempts cannot exceed the limit.
        _record_attempt(conn, attempt, now)
        user = conn.execute(sa.select(users).where(users.c.username == username)).first()
    # Always verify a hash, so that an unknown username takes as long to reject as a wrong password.
    if not _verify_password(user and user.password_hash, password) or user is None or user.is_disabled:
        raise UnauthenticatedError("Wrong name or password.")
    with db.write() as conn:
        conn.execute(attempts.delete().filter_by(**attempt))
    return int(user.id)


def _record_attempt(conn: sa.Connection, attempt: dict[str, str], now: datetime) -> None:
    acquire_lock(conn, Lock.SIGN_IN_ATTEMPTS)
    conn.execute(attempts.delete().where(attempts.c.at < now - RATE_LIMIT_WINDOW))
    for fields, max_failures in MAX_FAILURES.items():
        count_query = sa.select(sa.func.count()).where(*(attempts.c[field] == attempt[field] for field in fields))
        if conn.execute(count_query).scalar_one() >= max_failures:
            raise TooManyRequestsError("Too many failed sign-ins. Try again in five minutes.")
    conn.execute(attempts.insert().values(**attempt, at=now))


def _verify_password(password_hash: object, password: str) -> bool:
    try:
        with _hash_semaphore:
            return _hasher.verify(str(password_hash or _get_dummy_hash()), password)
    except VerificationError:
        return False


@cache
def _get_dummy_hash() -> str:
    return _hasher.hash(generate_secret())
