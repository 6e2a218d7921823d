"""Resolves a token or session to a principal. This runs on every request, so changes apply immediately."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import groupby

import sqlalchemy as sa

from dagwatch.auth import sessions
from dagwatch.auth.scope import UNRESTRICTED, AccessScope
from dagwatch.auth.token_hashing import hash_secret
from dagwatch.db.bulk import Row
from dagwatch.db.tables.auth import groups, memberships, tokens, users
from dagwatch.db.tables.teams import team_members
from dagwatch.domain.errors import ForbiddenError
from dagwatch.domain.permissions import Permission, get_implied_permissions

# A membership that comes from the identity provider grants nothing once its last confirmation is this old.
OIDC_MEMBERSHIP_LIFETIME = timedelta(hours=1)


@dataclass(frozen=True)
class Principal:
    name: str
    permissions: tuple[Permission, ...] = ()
    user_id: int | None = None
    # Set for a push token, which has no permission.
    source_id: int | None = None
    # The operating-system user of a command, who has direct access to the database.
    is_local: bool = False
    # Whether an unconfirmed OIDC membership would grant a higher permission.
    has_suspended_groups: bool = False
    uses_oidc: bool = False
    session_digest: str | None = None
    # The expiry of the token.
    expires_at: datetime | None = None
    # By team id, the permissions that cover that team's pipelines. `permissions` cover every pipeline.
    team_permissions: Mapping[int, tuple[Permission, ...]] = frozendict()

    def get_scope(self, permission: Permission) -> AccessScope:
        """Return the DAGs for which the principal has `permission`. The scope may be empty."""
        if permission in self.permissions:
            return UNRESTRICTED
        return AccessScope(frozenset(team_id for team_id, held in self.team_permissions.items() if permission in held))

    def require_permission(self, permission: Permission, *, per_team: bool = False) -> None:
        """With `per_team`, a permission for any team is sufficient."""
        scope = self.get_scope(permission)
        if scope.team_ids and not per_team:
            raise ForbiddenError(f"This needs the permission {permission} for all pipelines, not only for a team.")
        if scope.is_restricted and not scope.team_ids:
            hint = " The user must sign in with single sign-on again." if self.has_suspended_groups else ""
            raise ForbiddenError(f"This needs the permission {permission}.{hint}")


_TOKEN_QUERY = sa.select(tokens).where(tokens.c.digest == sa.bindparam("digest"))
# One row for each membership of a user, or one row if there is none.
GRANTS_QUERY = sa.select(
    users.c.id,
    users.c.username,
    users.c.permission,
    users.c.oidc_verified_at,
    users.c.oidc_groups,
    memberships.c.group_id,
    users.c.oidc_subject.is_not(None).label("uses_oidc"),
    groups.c.name.label("group_name"),
    groups.c.permission.label("group_permission"),
    memberships.c.is_from_oidc,
).select_from(users.outerjoin(memberships).outerjoin(groups))
_USER_GRANTS_QUERY = GRANTS_QUERY.where(users.c.id == sa.bindparam("user_id"), ~users.c.is_disabled)
_TEAM_MEMBERS_QUERY = sa.select(team_members).where(
    (team_members.c.user_id == sa.bindparam("user_id")) | team_members.c.user_id.is_(None)
)


def build_user_principal(grants: Sequence[Row], member_rows: Iterable[Row], now: datetime) -> Principal:
    """`grants` are one user's rows of GRANTS_QUERY. `member_rows` of `team_members` include all that apply to them."""
    user = grants[0]
    is_verified = user.oidc_verified_at is not None and now < user.oidc_verified_at + OIDC_MEMBERSHIP_LIFETIME
    valid_grants = [row for row in grants if row.group_id and (is_verified or not row.is_from_oidc)]
    permissions = get_implied_permissions([user.permission, *(row.group_permission for row in valid_grants)])
    has_suspended_groups = any(row.group_permission not in (None, *permissions) for row in grants)
    group_ids, valid_group_ids = (
        {row.group_id for row in grants if row.group_id},
        {row.group_id for row in valid_grants},
    )
    grants_by_team = defaultdict(list)
    for member in member_rows:
        has_oidc_group = member.oidc_group in (user.oidc_groups or ())
        if member.user_id == user.id or member.group_id in valid_group_ids or (has_oidc_group and is_verified):
            grants_by_team[member.team_id].append(member.permission)
        elif (has_oidc_group or member.group_id in group_ids) and member.permission not in permissions:
            has_suspended_groups = True
    return Principal(
        user.username,
        permissions,
        user.id,
        has_suspended_groups=has_suspended_groups,
        uses_oidc=user.uses_oidc,
        team_permissions={team_id: get_implied_permissions(granted) for team_id, granted in grants_by_team.items()},
    )


def get_user_principal(conn: sa.Connection, user_id: int, now: datetime) -> Principal | None:
    """Return None if the user is disabled or does not exist."""
    parameters = {"user_id": user_id}
    grants = conn.execute(_USER_GRANTS_QUERY, parameters).all()
    return build_user_principal(grants, conn.execute(_TEAM_MEMBERS_QUERY, parameters), now) if grants else None


def list_user_principals(conn: sa.Connection, now: datetime) -> list[Principal]:
    """Return the users that are not disabled, by name."""
    rows = conn.execute(GRANTS_QUERY.where(~users.c.is_disabled).order_by(users.c.username)).all()
    member_rows = conn.execute(sa.select(team_members)).all()
    return [build_user_principal(list(grants), member_rows, now) for _, grants in groupby(rows, lambda row: row.id)]


def get_session_principal(conn: sa.Connection, secret: str, now: datetime) -> Principal | None:
    user_id = sessions.find_user_id(conn, "session", secret, now)
    principal = get_user_principal(conn, user_id, now) if user_id else None
    return principal and replace(principal, session_digest=hash_secret(secret))


def get_token_principal(conn: sa.Connection, secret: str, now: datetime) -> Principal | None:
    token = conn.execute(_TOKEN_QUERY, {"digest": hash_secret(secret)}).first()
    if token is None or (token.expires_at and token.expires_at <= now):
        return None
    permissions = get_implied_permissions([token.permission])
    # A token that has no owner is limited only by its own permission.
    owner = get_user_principal(conn, token.user_id, now) if token.user_id else Principal("", permissions)
    if owner is None:
        return None
    team_permissions = {
        team_id: permissions[: max(len(owner.permissions), len(owner.team_permissions.get(team_id, ())))]
        for team_id in ([token.team_id] if token.team_id else owner.team_permissions)
    }
    return Principal(
        f"token {token.name}",
        () if token.team_id else permissions[: len(owner.permissions)],
        token.user_id,
        token.source_id,
        has_suspended_groups=owner.has_suspended_groups,
        expires_at=token.expires_at,
        team_permissions=team_permissions,
    )
