"""The settings for publishing to an ODD Platform."""

from contextlib import AbstractContextManager

from pydantic import BaseModel, SecretStr
from sqlalchemy import Connection

from dagwatch.catalog.sources import get_source
from dagwatch.db.pagination import Page, paginate_list
from dagwatch.odd_export import platforms
from dagwatch.odd_export.platforms import OddPlatform
from dagwatch.services.access import Audit, Context, service
from dagwatch.services.parameters import Cursor, Limit


class OddPlatformRequest(BaseModel):
    source: str
    url: str
    token: SecretStr
    oddrn: str | None = None


@service("can_admin")
def list_odd_platforms(context: Context, cursor: Cursor = None, limit: Limit = 1000) -> Page[OddPlatform]:
    with context.db.read() as conn:
        return paginate_list(platforms.list_platforms(conn), cursor, limit)


@service("can_admin", Audit("connect odd platform", ["source"]))
def connect_odd_platform(context: Context, request: OddPlatformRequest) -> OddPlatform:
    with _write_platform(context, request.source) as conn:
        source = get_source(conn, request.source)
        return platforms.connect_platform(
            conn, source, request.url, request.token.get_secret_value(), request.oddrn, context.now
        )


@service("can_admin", Audit("disconnect odd platform", ["source"]))
def disconnect_odd_platform(context: Context, source: str) -> None:
    with _write_platform(context, source) as conn:
        platforms.disconnect_platform(conn, get_source(conn, source))


def _write_platform(context: Context, source: str) -> AbstractContextManager[Connection]:
    return context.write_item(f"ODD Platform of {source!r}", lambda conn: platforms.find_platform_values(conn, source))
