"""Provisions a user and their group memberships from an identity provider's claims."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from dagwatch.auth import audit
from dagwatch.auth import users as user_accounts
from dagwatch.auth.changes import Change
from dagwatch.db.encryption import encrypt_secret
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.auth import groups, memberships, users
from dagwatch.domain.errors import ConflictError

REVALIDATION_INTERVAL = timedelta(minutes=10)
PROVIDER_ACTOR = "(identity provider)"
# The Entra ID tenant of personal Microsoft accounts, which no organization administers.
CONSUMER_TENANT_ID = "9188040d-6c67-4c5b-b112-36a304b66dad"


def provision_user(conn: sa.Connection, claims: Mapping[str, Any], signed_in_user_id: int | None, now: datetime) -> int:
    """Return the user's id. `signed_in_user_id` is the account whose owner asked to link it to this identity."""
    subject = f"{claims['iss']} {claims['sub']}"
    linked_user_id: int | None = conn.scalar(sa.select(users.c.id).where(users.c.oidc_subject == subject))
    if linked_user_id:
        if signed_in_user_id not in (None, linked_user_id):
            raise ConflictError("This single sign-on identity is already linked to another account.")
        return linked_user_id
    user_id = signed_in_user_id or _find_verified_user(conn, claims)
    action = "link single sign-on" if user_id else "create person"
    user_id = user_id or user_accounts.add_user(conn, get_claimed_username(claims))
    statement = users.update().where(users.c.id == user_id).values(oidc_subject=subject).returning(users.c.username)
    username = conn.execute(statement).scalar_one()
    audit.record_entry(conn, username, action, {"username": username, "subject": subject}, "done", now)
    return user_id


def get_claimed_username(claims: Mapping[str, Any]) -> str:
    return user_accounts.normalize_username(
        str(claims.get("email") or claims.get("preferred_username") or claims["sub"])
    )


def list_verified_names(claims: Mapping[str, Any]) -> list[str]:
    """Return the addresses that the provider vouches for. Some providers let a user put any address in a claim."""
    names = []
    # Entra ID sends no email_verified. Its optional xms_edov says that the tenant owns the address's domain.
    if claims.get("email_verified") is True or claims.get("xms_edov") is True:
        names.append(claims.get("email"))
    # A member of an Entra ID tenant signs in with a name that an administrator assigns in a verified domain.
    # A guest's name comes from another provider, which the claim idp names.
    tenant_id, issuer = claims.get("tid"), claims["iss"]
    is_organization = tenant_id != CONSUMER_TENANT_ID and tenant_id and tenant_id in issuer.split("/")
    if is_organization and "oid" in claims and claims.get("idp", issuer) == issuer and not claims.get("acct"):
        names.append(claims.get("preferred_username"))
    return [user_accounts.normalize_username(name) for name in names if isinstance(name, str) and "@" in name]


def _find_verified_user(conn: sa.Connection, claims: Mapping[str, Any]) -> int | None:
    for name in list_verified_names(claims):
        if user_id := conn.scalar(sa.select(users.c.id).filter_by(username=name, oidc_subject=None)):
            return int(user_id)
    if user_accounts.find_username(conn, username := get_claimed_username(claims)):
        raise ConflictError(
            f"An account named {username!r} exists, and the provider has not verified that it is yours. "
            "Sign in with its password or invitation link, and choose Link single sign-on on the Account page."
        )
    return None


def start_revalidation(conn: sa.Connection, user_id: int, refresh_token: str | None, now: datetime) -> None:
    values: dict[str, Any] = {"oidc_verified_at": now}
    # Some providers send a refresh token only at the first sign-in.
    if refresh_token:
        values["oidc_refresh_token"] = encrypt_secret(conn, refresh_token)
    conn.execute(users.update().where(users.c.id == user_id).values(values))
    schedule_jobs(conn, JobKind.REVALIDATE_USER, [user_id], now + REVALIDATION_INTERVAL)


def sync_groups(conn: sa.Connection, user_id: int, claimed_groups: object, now: datetime) -> None:
    """Replace the memberships that come from the provider, and audit a change."""
    claimed_names = set(map(str, claimed_groups if isinstance(claimed_groups, list) else [claimed_groups or ""]))
    conn.execute(users.update().filter_by(id=user_id).values(oidc_groups=sorted(claimed_names)))
    mapped_groups = conn.execute(sa.select(groups).where(groups.c.oidc_group != ""))
    group_ids = [group.id for group in mapped_groups if group.oidc_group in claimed_names]
    old_names = user_accounts.list_group_names(conn, user_id)
    conn.execute(
        memberships.delete()
        .filter_by(user_id=user_id, is_from_oidc=True)
        .where(memberships.c.group_id.not_in(group_ids))
    )
    rows = [{"user_id": user_id, "group_id": group_id, "is_from_oidc": True} for group_id in group_ids]
    upsert_rows(conn, memberships, rows, update_columns=[])
    if (new_names := user_accounts.list_group_names(conn, user_id)) != old_names:
        target = {"username": user_accounts.get_username(conn, user_id)}
        changes = [Change(field="groups", before=old_names, after=new_names)]
        audit.record_entry(conn, PROVIDER_ACTOR, "change person", target, "done", now, changes)
