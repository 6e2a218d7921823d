"""Identities of users who sign in to Airflow through Dagwatch.

Airflow identifies a user by a subject: a Dagwatch session or token, encrypted for one source. A subject grants no
access by itself. It only lets that source look up the user's current permissions, and it expires with the session or
token.
"""

from datetime import datetime, timedelta

import sqlalchemy as sa
from cryptography.fernet import InvalidToken
from pydantic import BaseModel

from dagwatch.auth import principals
from dagwatch.auth.principals import Principal
from dagwatch.auth.token_hashing import generate_secret, hash_secret
from dagwatch.db.encryption import get_keys
from dagwatch.db.tables.auth import authorization_codes
from dagwatch.db.tables.catalog import dags
from dagwatch.domain.permissions import PERMISSIONS, Permission

CODE_LIFETIME = timedelta(seconds=60)
# Longer than any single sync or operation.
SERVICE_TOKEN_LIFETIME = timedelta(days=1)
SERVICE_TOKEN_PREFIX = "dw_key_"
SERVICE_PRINCIPAL = Principal("Dagwatch server", PERMISSIONS)


class Identity(BaseModel):
    subject: str
    name: str
    # Only the permissions for every DAG. A plugin that predates teams reads no other field, so it grants no more.
    permissions: list[Permission]
    # By permission, the source's DAGs for which a team grants it.
    team_dag_ids: dict[Permission, list[str]]


def issue_code(conn: sa.Connection, source_id: int, session_token: str, challenge: str, now: datetime) -> str:
    conn.execute(authorization_codes.delete().where(authorization_codes.c.expires_at < now))
    code = generate_secret()
    conn.execute(
        authorization_codes.insert().values(
            digest=hash_secret(code),
            source_id=source_id,
            challenge=challenge,
            subject=_encrypt_for_purpose(conn, f"session for {source_id}", session_token, now),
            expires_at=now + CODE_LIFETIME,
        )
    )
    return code


def redeem_code(conn: sa.Connection, source_id: int, code: str, verifier: str, now: datetime) -> str | None:
    """Return the subject, or None if the code is invalid. An attempt with the wrong `verifier` also consumes it."""
    code_row = conn.execute(
        authorization_codes.delete()
        .where(authorization_codes.c.digest == hash_secret(code), authorization_codes.c.source_id == source_id)
        .returning(authorization_codes)
    ).first()
    return (
        code_row.subject
        if code_row and code_row.expires_at > now and code_row.challenge == hash_secret(verifier)
        else None
    )


def create_token_subject(conn: sa.Connection, source_id: int, token: str, now: datetime) -> str:
    return _encrypt_for_purpose(conn, f"token for {source_id}", token, now)


def create_service_token(conn: sa.Connection, source_id: int, url: str, now: datetime) -> str:
    """Create the token for Dagwatch's own requests to a source. It is valid only for the Airflow at `url`."""
    return SERVICE_TOKEN_PREFIX + _encrypt_for_purpose(conn, f"key for {source_id}", url, now)


def find_identity(conn: sa.Connection, source_id: int, url: str | None, subject: str, now: datetime) -> Identity | None:
    principal = None
    if session_token := _decrypt_for_purpose(conn, f"session for {source_id}", subject, now):
        principal = principals.get_session_principal(conn, session_token, now)
    elif token := _decrypt_for_purpose(conn, f"token for {source_id}", subject, now):
        token_url = _decrypt_for_purpose(
            conn, f"key for {source_id}", token.removeprefix(SERVICE_TOKEN_PREFIX), now, SERVICE_TOKEN_LIFETIME
        )
        principal = SERVICE_PRINCIPAL if url and token_url == url else principals.get_token_principal(conn, token, now)
    # Every task can read the source's push token, so a push token has no identity.
    if principal is None or principal.source_id:
        return None
    return Identity(
        subject=subject,
        name=principal.name,
        permissions=list(principal.permissions),
        team_dag_ids=load_team_dag_ids(conn, source_id, principal),
    )


def load_team_dag_ids(conn: sa.Connection, source_id: int, principal: Principal) -> dict[Permission, list[str]]:
    """Omit each permission that the principal has for every DAG, or for none of the source's."""
    query = sa.select(dags.c.dag_id).where(dags.c.source_id == source_id).order_by(dags.c.dag_id)
    return {
        permission: dag_ids
        for permission in PERMISSIONS
        if (scope := principal.get_scope(permission)).team_ids
        and (dag_ids := list(conn.scalars(query.where(scope.includes_dag(dags.c.id)))))
    }


def _encrypt_for_purpose(conn: sa.Connection, purpose: str, text: str, now: datetime) -> str:
    return get_keys(conn).encrypt_at_time(f"{purpose}\n{text}".encode(), int(now.timestamp())).decode()


def _decrypt_for_purpose(
    conn: sa.Connection, purpose: str, ciphertext: str, now: datetime, lifetime: timedelta = timedelta.max
) -> str | None:
    try:
        plaintext = get_keys(conn).decrypt_at_time(
            ciphertext.encode(), int(lifetime.total_seconds()), int(now.timestamp())
        )
    except InvalidToken:
        return None
    actual_purpose, _, text = plaintext.decode().partition("\n")
    return text if actual_purpose == purpose else None
