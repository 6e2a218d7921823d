"""The job that asks the identity provider for a user's current groups."""

import asyncio
import logging
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from dagwatch.auth import audit, oidc, sessions
from dagwatch.auth.oidc_provider import ProviderError, fetch_claims, open_provider_client
from dagwatch.db.encryption import decrypt_secret, encrypt_secret
from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import Job
from dagwatch.db.tables.auth import session_tokens, tokens, users
from dagwatch.domain.errors import DagwatchError
from dagwatch.settings import Settings

log = logging.getLogger(__name__)

RETRY_DELAY = timedelta(minutes=1)


def revalidate_user(db: Database, user_id: int, now: datetime) -> datetime | None:
    """Return the next due time. If this keeps failing, `principals` stops applying the user's OIDC groups."""
    has_credential = sa.or_(
        sa.exists().where(session_tokens.c.user_id == user_id, session_tokens.c.expires_at > now),
        sa.exists().where(tokens.c.user_id == user_id),
    )
    with db.read() as conn:
        user = conn.execute(sa.select(users).where(users.c.id == user_id, has_credential)).first()
    if not (user and user.oidc_refresh_token and db.settings.oidc_issuer):
        return None
    # A sign-in during the requests below has newer groups and a newer refresh token, which must be kept.
    update_user = users.update().filter_by(id=user_id, oidc_verified_at=user.oidc_verified_at)

    def store_refresh_token(refresh_token: str) -> None:
        with db.write() as conn:
            conn.execute(update_user.values(oidc_refresh_token=encrypt_secret(conn, refresh_token)))

    try:
        with db.read() as conn:
            refresh_token = decrypt_secret(conn, user.oidc_refresh_token)
        claims = asyncio.run(_refresh_claims(db.settings, refresh_token, store_refresh_token))
        if user.oidc_subject.partition(" ")[2] != claims.get("sub"):
            raise DagwatchError("The provider did not return the claims of this user.")
    except DagwatchError as error:
        if not (isinstance(error, ProviderError) and error.code == "invalid_grant"):
            log.warning("Cannot revalidate the groups of user %r: %s", user.username, error)
            return now + RETRY_DELAY
        with db.write() as conn:
            if conn.execute(update_user.values(oidc_refresh_token=None, oidc_verified_at=None)).rowcount:
                if user.password_hash is None:
                    sessions.revoke_user_tokens(conn, user_id)
                result = "The provider ended the user's sign-in. Their OIDC groups are suspended until they sign in."
                audit.record_entry(conn, oidc.PROVIDER_ACTOR, "end sign-in", {"username": user.username}, result, now)
        return None
    with db.write() as conn:
        if conn.execute(update_user.values(oidc_verified_at=now)).rowcount:
            oidc.sync_groups(conn, user_id, claims.get(db.settings.oidc_groups_claim), now)
    return now + oidc.REVALIDATION_INTERVAL


async def _refresh_claims(
    settings: Settings, refresh_token: str, store_refresh_token: Callable[[str], None]
) -> dict[str, Any]:
    with open_provider_client(settings) as provider:
        token = await provider.fetch_access_token(grant_type="refresh_token", refresh_token=refresh_token)
        # A provider that rotates refresh tokens has now invalidated the old one, even if the next request fails.
        if token.get("refresh_token", refresh_token) != refresh_token:
            store_refresh_token(token["refresh_token"])
        if "id_token" in token:
            token["userinfo"] = await provider.parse_id_token(token, nonce=None)
        return await fetch_claims(provider, token, settings.oidc_groups_claim)


def _revalidate_users(db: Database, keys: list[str], now: datetime) -> dict[str, datetime]:
    return {key: due_at for key in keys if (due_at := revalidate_user(db, int(key), now))}


JOBS = [Job(JobKind.REVALIDATE_USER, _revalidate_users, batch_size=1, max_threads=4)]
