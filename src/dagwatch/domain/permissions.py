"""The three permissions. Each implies those before it."""

from collections.abc import Iterable
from typing import Literal, get_args

Permission = Literal["can_view_pipelines", "can_run_pipelines", "can_admin"]
PERMISSIONS: tuple[Permission, ...] = get_args(Permission)


def get_implied_permissions(grants: Iterable[str | None]) -> tuple[Permission, ...]:
    return PERMISSIONS[: max((PERMISSIONS.index(grant) + 1 for grant in grants if grant), default=0)]
