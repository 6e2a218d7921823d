"""API tokens for scripts, and push tokens for sources."""

from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.auth.changes import Values
from dagwatch.auth.token_hashing import generate_secret, hash_secret
from dagwatch.db.tables.auth import tokens, users
from dagwatch.db.tables.sources import sources
from dagwatch.db.tables.teams import teams
from dagwatch.domain.errors import ConflictError, DagwatchError, NotFoundError
from dagwatch.domain.name_validation import check_name
from dagwatch.domain.permissions import Permission


class Token(BaseModel):
    name: str
    permission: Permission | None
    source: str | None
    team: str | None
    owner: str | None
    created_at: datetime
    expires_at: datetime | None


def create_token(
    conn: sa.Connection,
    name: str,
    now: datetime,
    *,
    permission: Permission | None = None,
    source_id: int | None = None,
    team_id: int | None = None,
    user_id: int | None = None,
    expires_at: datetime | None = None,
) -> str:
    """Return the token; only its hash is stored. A push token has no owner, so it outlives its creator's account."""
    if (permission is None) == (source_id is None):
        raise DagwatchError("A token needs either a source to push to or a permission, and not both.")
    if team_id and source_id:
        raise DagwatchError("A token that pushes to a source cannot be limited to a team.")
    if expires_at and expires_at <= now:
        raise DagwatchError("The expiry of a token must be in the future.", field="expires_at")
    if conn.scalar(sa.select(tokens.c.name).where(tokens.c.name == check_name(name, "token"))):
        raise ConflictError(f"A token named {name!r} already exists. Revoke it or choose another name.", field="name")
    secret = generate_secret("dw_")
    conn.execute(
        tokens.insert().values(
            name=name,
            digest=hash_secret(secret),
            permission=permission,
            source_id=source_id,
            team_id=team_id,
            user_id=user_id if permission else None,
            created_at=now,
            expires_at=expires_at,
        )
    )
    return secret


def list_tokens(conn: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Token]:
    query = sa.select(
        tokens, sources.c.name.label("source"), teams.c.name.label("team"), users.c.username.label("owner")
    )
    query = query.select_from(tokens.outerjoin(sources).outerjoin(teams).outerjoin(users))
    rows = conn.execute(query.where(*conditions).order_by(tokens.c.name))
    return [Token(**row) for row in rows.mappings()]


def find_token_values(conn: sa.Connection, name: str) -> Values:
    matches = list_tokens(conn, tokens.c.name == name)
    return matches[0].model_dump(exclude={"created_at"}) if matches else None


def revoke_token(conn: sa.Connection, name: str) -> None:
    if not conn.execute(tokens.delete().where(tokens.c.name == name)).rowcount:
        raise NotFoundError(f"There is no token named {name!r}.")
