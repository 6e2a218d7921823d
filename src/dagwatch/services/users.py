"""Users, groups and API tokens."""

from contextlib import AbstractContextManager
from typing import Any

from pydantic import AwareDatetime, BaseModel
from sqlalchemy import Connection

from dagwatch.auth import api_tokens, users
from dagwatch.catalog.sources import get_source
from dagwatch.catalog.teams import get_team_id
from dagwatch.db.pagination import Page, paginate_list
from dagwatch.domain.permissions import Permission
from dagwatch.services.access import Audit, Context, EditRequest, service
from dagwatch.services.parameters import Cursor, Limit


class UsernameRequest(BaseModel):
    username: str


class InviteUserRequest(UsernameRequest):
    permission: Permission | None = None
    groups: list[str] = []


class UserUpdateRequest(users.UserUpdate, EditRequest):
    pass


class InvitationLink(BaseModel):
    link: str


class GroupRequest(users.Group, EditRequest):
    pass


class TokenRequest(BaseModel):
    name: str
    permission: Permission | None = None
    source: str | None = None
    team: str | None = None
    expires_at: AwareDatetime | None = None


class TokenResponse(BaseModel):
    token: str


@service("can_admin")
def list_users(context: Context, cursor: Cursor = None, limit: Limit = 1000) -> Page[users.User]:
    with context.db.read() as conn:
        return paginate_list(users.list_users(conn, context.now), cursor, limit)


@service("can_admin", Audit("invite person", ["username", "permission", "groups"]))
def invite_user(context: Context, request: InviteUserRequest) -> InvitationLink:
    with _write_user(context, request.username) as conn:
        link = users.invite_user(
            conn, request.username, request.permission, request.groups, context.db.settings.public_url, context.now
        )
    return InvitationLink(link=link)


@service(
    "can_admin", Audit("change person", ["username", "permission", "groups", "is_disabled"], is_partial_update=True)
)
def update_user(context: Context, update: UserUpdateRequest) -> None:
    with _write_user(context, update.username, update.version) as conn:
        users.update_user(conn, update)


@service("can_admin", Audit("reset password", ["username"]))
def reset_password(context: Context, request: UsernameRequest) -> InvitationLink:
    with context.write() as conn:
        user_id = users.get_user_id(conn, request.username)
        link = users.reset_password(conn, user_id, context.caller, context.db.settings.public_url, context.now)
    return InvitationLink(link=link)


def _write_user(context: Context, name: str, version: str | None = None) -> AbstractContextManager[Connection]:
    return context.write_item(f"user named {name!r}", lambda conn: users.find_user_values(conn, name), version=version)


@service("can_admin")
def list_groups(context: Context, cursor: Cursor = None, limit: Limit = 1000) -> Page[users.GroupView]:
    with context.db.read() as conn:
        return paginate_list(users.list_groups(conn), cursor, limit)


@service("can_admin", Audit("add group", ["name", "permission"]))
def add_group(context: Context, group: users.Group) -> None:
    with _write_group(context, group.name, is_new=True) as conn:
        users.save_group(conn, group)


@service("can_admin", Audit("save group", ["name", "permission"]))
def save_group(context: Context, group: GroupRequest) -> None:
    with _write_group(context, group.name, version=group.version) as conn:
        users.save_group(conn, group)


@service("can_admin", Audit("remove group", ["name"]))
def remove_group(context: Context, name: str) -> None:
    with _write_group(context, name) as conn:
        users.remove_group(conn, name)


def _write_group(context: Context, name: str, **conditions: Any) -> AbstractContextManager[Connection]:
    return context.write_item(f"group named {name!r}", lambda conn: users.find_group(conn, name), **conditions)


@service("can_admin")
def list_tokens(context: Context, cursor: Cursor = None, limit: Limit = 1000) -> Page[api_tokens.Token]:
    with context.db.read() as conn:
        return paginate_list(api_tokens.list_tokens(conn), cursor, limit)


@service("can_admin", Audit("create token", ["name", "source", "team", "permission", "expires_at"]))
def create_token(context: Context, request: TokenRequest) -> TokenResponse:
    with _write_token(context, request.name) as conn:
        source_id = get_source(conn, request.source).id if request.source else None
        token = api_tokens.create_token(
            conn,
            request.name,
            context.now,
            permission=request.permission,
            source_id=source_id,
            team_id=None if request.team is None else get_team_id(conn, request.team),
            user_id=context.caller.user_id,
            expires_at=request.expires_at,
        )
    return TokenResponse(token=token)


@service("can_admin", Audit("revoke token", ["name"]))
def revoke_token(context: Context, name: str) -> None:
    with _write_token(context, name) as conn:
        api_tokens.revoke_token(conn, name)


def _write_token(context: Context, name: str) -> AbstractContextManager[Connection]:
    return context.write_item(f"token named {name!r}", lambda conn: api_tokens.find_token_values(conn, name))
