from typing import Annotated, Literal

from cyclopts import App, Parameter

from dagwatch.cli.app import app
from dagwatch.cli.output import AsJson, print_rows
from dagwatch.domain.permissions import Permission
lazy from dagwatch.cli.context import NO_LIMIT, open_context
lazy from dagwatch.services import users

user_app = app.command(App(name="user", help="Invite users and manage their permissions."))
group_app = app.command(App(name="group", help="Manage groups, which grant a permission to their members."))

GroupsOption = Annotated[tuple[str, ...], Parameter(name="--group", show_default=False)]


@user_app.command(name="list")
def list_users(*, as_json: AsJson = False) -> None:
    """List users, with the highest permission that each has for all pipelines and for each team."""
    rows = [user.model_dump(mode="json") for user in users.list_users(open_context(), limit=NO_LIMIT).items]
    if not as_json:
        for row in rows:
            row["permission"] = row["permissions"][-1:]
            row["teams"] = [f"{item['team']} ({item['permission']})" for item in row["team_permissions"]]
    print_rows(rows, ["username", "permission", "groups", "teams", "is_disabled", "signed_in_at"], as_json=as_json)


@user_app.command(name="invite")
def invite_user(name: str, *, permission: Permission | None = None, groups: GroupsOption = ()) -> None:
    """Create a user, and print a one-time invitation link to set a password.

    Parameters
    ----------
    name
        The username.
    permission
        The permission to grant directly to the user.
    groups
        A group to add the user to. Repeatable.
    """
    request = users.InviteUserRequest(username=name, permission=permission, groups=list(groups))
    print(users.invite_user(open_context(), request).link)


@user_app.command(name="reset")
def reset_password(name: str) -> None:
    """Clear a user's password, revoke their sessions, and print a one-time link to set a new password.

    Parameters
    ----------
    name
        The username.
    """
    print(users.reset_password(open_context(), users.UsernameRequest(username=name)).link)


@user_app.command(name="grant")
def grant_permission(name: str, permission: Permission | Literal["none"]) -> None:
    """Set the permission that is granted directly to a user.

    Parameters
    ----------
    name
        The username.
    permission
        The permission, or none to remove it.
    """
    _update_user(name, permission=None if permission == "none" else permission)


@user_app.command(name="groups")
def set_groups(name: str, *groups: str) -> None:
    """Replace a user's group memberships.

    Parameters
    ----------
    name
        The username.
    groups
        The group names. Omit them to remove the user from every group.
    """
    _update_user(name, groups=groups)


@user_app.command(name="disable")
def disable_user(name: str) -> None:
    """Disable a user, which revokes their sessions and suspends their tokens.

    Parameters
    ----------
    name
        The username.
    """
    _update_user(name, is_disabled=True)


@user_app.command(name="enable")
def enable_user(name: str) -> None:
    """Enable a disabled user.

    Parameters
    ----------
    name
        The username.
    """
    _update_user(name, is_disabled=False)


def _update_user(username: str, **fields: object) -> None:
    users.update_user(open_context(), users.UserUpdateRequest.model_validate({"username": username, **fields}))


@group_app.command(name="list")
def list_groups(*, as_json: AsJson = False) -> None:
    """List groups."""
    rows = [group.model_dump() for group in users.list_groups(open_context(), limit=NO_LIMIT).items]
    print_rows(rows, ["name", "permission", "oidc_group"], as_json=as_json)


@group_app.command(name="set")
def save_group(name: str, *, permission: Permission | None = None, oidc_group: str | None = None) -> None:
    """Create a group, or replace its settings.

    Parameters
    ----------
    name
        The group's name.
    permission
        The permission that the group grants to its members.
    oidc_group
        The identity provider's group whose members belong to this one.
    """
    users.save_group(open_context(), users.GroupRequest(name=name, permission=permission, oidc_group=oidc_group))


@group_app.command(name="remove")
def remove_group(name: str) -> None:
    """Remove a group. Its members' accounts are kept.

    Parameters
    ----------
    name
        The group's name.
    """
    users.remove_group(open_context(), name)
