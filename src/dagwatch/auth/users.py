"""Users, groups and their permissions."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.auth import sessions
from dagwatch.auth.changes import Values, compute_version
from dagwatch.auth.principals import GRANTS_QUERY, Principal, build_user_principal
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.auth import groups, memberships, session_tokens, users
from dagwatch.db.tables.teams import team_members, teams
from dagwatch.domain.errors import ConflictError, DagwatchError, ForbiddenError, NotFoundError, set_error_field
from dagwatch.domain.name_validation import check_name
from dagwatch.domain.permissions import Permission

DISABLED_MESSAGE = "This account is disabled. Ask an administrator."


class TeamPermission(BaseModel):
    team: str
    permission: Permission


class User(BaseModel):
    username: str
    permission: Permission | None
    groups: list[str]
    # The effective permissions, from the user's direct grant and their groups.
    permissions: list[Permission]
    # The highest permission for each team that the user is a member of, directly or through a group.
    team_permissions: list[TeamPermission]
    # Whether a group grants nothing, because the identity provider has not confirmed the membership within an hour.
    has_suspended_groups: bool
    is_disabled: bool
    has_password: bool
    uses_oidc: bool
    signed_in_at: datetime | None
    version: str


class UserUpdate(BaseModel):
    """A partial update: omitted fields are unchanged."""

    username: str
    permission: Permission | None = None
    groups: list[str] = []
    is_disabled: bool = False


class Group(BaseModel):
    name: str
    permission: Permission | None = None
    oidc_group: str | None = None


class GroupView(Group):
    version: str


def normalize_username(username: str) -> str:
    return username.strip().lower()


def get_user_id(conn: sa.Connection, username: str) -> int:
    user_id: int | None = conn.scalar(sa.select(users.c.id).where(users.c.username == normalize_username(username)))
    if user_id is None:
        raise NotFoundError(f"There is no user named {username!r}.")
    return user_id


def add_user(conn: sa.Connection, username: str, permission: Permission | None = None) -> int:
    username = check_name(normalize_username(username), "user")
    if conn.scalar(sa.select(users.c.id).where(users.c.username == username)):
        raise ConflictError(f"A user named {username!r} already exists.", field="name")
    statement = users.insert().values(username=username, permission=permission).returning(users.c.id)
    return int(conn.execute(statement).scalar_one())


def find_username(conn: sa.Connection, name: str) -> str | None:
    """Return `name` in its stored form, or None if there is no such user."""
    username: str | None = conn.scalar(sa.select(users.c.username).filter_by(username=normalize_username(name)))
    return username


def get_user_row(conn: sa.Connection, user_id: int) -> sa.Row[*tuple[Any, ...]]:
    return conn.execute(sa.select(users).where(users.c.id == user_id)).one()


def get_username(conn: sa.Connection, user_id: int) -> str:
    return str(get_user_row(conn, user_id).username)


def list_group_names(conn: sa.Connection, user_id: int) -> list[str]:
    return sorted(conn.scalars(sa.select(groups.c.name).join(memberships).where(memberships.c.user_id == user_id)))


def find_user_values(conn: sa.Connection, username: str) -> Values:
    user = conn.execute(sa.select(users).filter_by(username=normalize_username(username))).first()
    return _build_values(user, list_group_names(conn, user.id)) if user else None


def _build_values(user: sa.Row[*tuple[Any, ...]], group_names: list[str]) -> dict[str, Any]:
    return {"permission": user.permission, "groups": group_names, "is_disabled": user.is_disabled}


def list_users(conn: sa.Connection, now: datetime) -> list[User]:
    stored_users = conn.execute(sa.select(users).order_by(users.c.username)).all()
    grants_by_user = defaultdict(list)
    for row in conn.execute(GRANTS_QUERY):
        grants_by_user[row.id].append(row)
    member_rows = conn.execute(sa.select(team_members)).all()
    team_rows = conn.execute(sa.select(*teams.c["id", "name"]).order_by(teams.c.name)).all()
    items = []
    for user in stored_users:
        principal = build_user_principal(grants_by_user[user.id], member_rows, now)
        values = _build_values(user, sorted(row.group_name for row in grants_by_user[user.id] if row.group_name))
        items.append(
            User(
                **values,
                username=user.username,
                permissions=list(principal.permissions),
                team_permissions=[
                    TeamPermission(team=team.name, permission=principal.team_permissions[team.id][-1])
                    for team in team_rows
                    if team.id in principal.team_permissions
                ],
                has_suspended_groups=principal.has_suspended_groups,
                has_password=user.password_hash is not None,
                uses_oidc=principal.uses_oidc,
                signed_in_at=user.signed_in_at,
                version=compute_version(values),
            )
        )
    return items


def invite_user(
    conn: sa.Connection, username: str, permission: Permission | None, groups: list[str], public_url: str, now: datetime
) -> str:
    """Create a user and return their invitation link."""
    with set_error_field("username"):
        user_id = add_user(conn, username, permission)
    _set_groups(conn, user_id, groups)
    return sessions.issue_link(conn, public_url, "welcome", user_id, now)


def update_user(conn: sa.Connection, update: UserUpdate) -> None:
    user_id = get_user_id(conn, update.username)
    with ensure_administrator_remains(conn):
        if values := update.model_dump(include={"permission", "is_disabled"}, exclude_unset=True):
            conn.execute(users.update().where(users.c.id == user_id).values(values))
        if "groups" in update.model_fields_set:
            _set_groups(conn, user_id, update.groups)
    if update.is_disabled:
        sessions.revoke_user_tokens(conn, user_id)


def _set_groups(conn: sa.Connection, user_id: int, group_names: list[str]) -> None:
    group_ids = [get_group_id(conn, name) for name in set(group_names)]
    conn.execute(memberships.delete().where(memberships.c.user_id == user_id, memberships.c.group_id.not_in(group_ids)))
    upsert_rows(conn, memberships, [{"user_id": user_id, "group_id": group_id} for group_id in group_ids])


def reset_password(conn: sa.Connection, user_id: int, caller: Principal, public_url: str, now: datetime) -> str:
    """Clear the user's password and revoke their sessions. Return an invitation link to set a new password."""
    try:
        # The local user may reset the only administrator's password: that is how a lost password is recovered.
        with conn.begin_nested(), nullcontext() if caller.is_local else ensure_administrator_remains(conn):
            conn.execute(users.update().where(users.c.id == user_id).values(password_hash=None))
    except ConflictError:
        # The only administrator keeps their own password until they use the link, so that they cannot be locked out.
        if caller.user_id != user_id:
            raise
    # The caller's session is kept, because it has yet to display the link.
    sessions.revoke_user_tokens(conn, user_id, kept_digest=caller.session_digest)
    return sessions.issue_link(conn, public_url, "welcome", user_id, now)


def record_sign_in(conn: sa.Connection, user_id: int, now: datetime) -> str:
    """Set signed_in_at and return the username."""
    statement = users.update().where(users.c.id == user_id, ~users.c.is_disabled).values(signed_in_at=now)
    username: str | None = conn.scalar(statement.returning(users.c.username))
    if username is None:
        raise ForbiddenError(DISABLED_MESSAGE)
    return username


def get_group_id(conn: sa.Connection, name: str) -> int:
    group_id: int | None = conn.scalar(sa.select(groups.c.id).where(groups.c.name == name))
    if group_id is None:
        raise NotFoundError(f"There is no group named {name!r}.")
    return group_id


def list_groups(conn: sa.Connection) -> list[GroupView]:
    rows = conn.execute(sa.select(groups).order_by(groups.c.name)).mappings()
    return [GroupView(**row, version=compute_version(Group(**row))) for row in rows]


def find_group(conn: sa.Connection, name: str) -> Group | None:
    row = conn.execute(sa.select(groups).where(groups.c.name == name)).mappings().first()
    return Group(**row) if row else None


def save_group(conn: sa.Connection, group: Group) -> None:
    check_name(group.name, "group")
    with ensure_administrator_remains(conn):
        upsert_rows(conn, groups, [group.model_dump()], key_columns=["name"])


def remove_group(conn: sa.Connection, name: str) -> None:
    with ensure_administrator_remains(conn):
        conn.execute(groups.delete().where(groups.c.id == get_group_id(conn, name)))


def has_administrator(conn: sa.Connection) -> bool:
    """Return whether an administrator can sign in. An invitation that has not been accepted does not count."""
    is_admin = (users.c.permission == "can_admin") | (groups.c.permission == "can_admin")
    can_sign_in = ~users.c.is_disabled & (users.c.password_hash.is_not(None) | users.c.oidc_subject.is_not(None))
    query = sa.select(users.c.id).select_from(users.outerjoin(memberships).outerjoin(groups))
    return conn.scalar(query.where(is_admin, can_sign_in).limit(1)) is not None


def has_served(conn: sa.Connection) -> bool:
    """Return whether a server has used this database: it issues a link at startup until somebody has signed in."""
    has_link = sa.exists().where(session_tokens.c.user_id.is_(None))
    return bool(conn.scalar(sa.select(has_link | sa.exists().where(users.c.signed_in_at.is_not(None)))))


def require_no_administrator(conn: sa.Connection) -> None:
    if has_administrator(conn):
        raise DagwatchError("The administrator has been created already. Sign in instead.")


def add_first_administrator(conn: sa.Connection, username: str) -> int:
    acquire_lock(conn, Lock.ADMINISTRATORS)
    require_no_administrator(conn)
    return add_user(conn, username, "can_admin")


@contextmanager
def ensure_administrator_remains(conn: sa.Connection) -> Iterator[None]:
    # Without the lock, two administrators could each remove the other.
    acquire_lock(conn, Lock.ADMINISTRATORS)
    had_administrator = has_administrator(conn)
    yield
    if had_administrator and not has_administrator(conn):
        raise ConflictError("This would remove the last administrator. Grant can_admin to another user first.")
