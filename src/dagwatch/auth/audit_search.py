"""Filters and exports the audit log."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import AwareDatetime, BaseModel, Field

from dagwatch.auth.changes import Change
from dagwatch.db.engine import Database
from dagwatch.db.pagination import Page, paginate_query
from dagwatch.db.schema import Text
from dagwatch.db.tables.auth import audit_log
from dagwatch.domain.csv_output import format_csv_row

EXPORT_PAGE_SIZE = 1000
# Any other result, such as the outcome of an operation, counts as "done".
_RESULT_PREFIXES = ("refused", "failed", "partial", "started")

ExportFormat = Literal["csv", "json"]


class AuditEntry(BaseModel):
    id: int
    at: datetime
    actor: str
    action: str
    target: dict[str, Any]
    result: str
    changes: list[Change]


class AuditFilter(BaseModel):
    actor: str | None = None
    action: str | None = None
    result: Literal["done", "refused", "failed", "partial", "started"] | None = None
    since: AwareDatetime | None = None
    until: Annotated[AwareDatetime | None, Field(description="Exclusive")] = None
    q: Annotated[str | None, Field(max_length=1000, description="Text that any field contains")] = None


def list_entries(conn: sa.Connection, filters: AuditFilter, cursor: str | None, limit: int) -> Page[AuditEntry]:
    """List the entries, newest first."""
    query = sa.select(audit_log).where(*_build_conditions(filters))
    return paginate_query(conn, query, [audit_log.c.id], cursor, limit, _build_entry, descending=True)


def list_actions(conn: sa.Connection) -> list[str]:
    """Return the distinct actions. Each takes one index lookup, whereas DISTINCT would read every entry."""
    actions = [""]
    while action := conn.scalar(sa.select(sa.func.min(audit_log.c.action)).where(audit_log.c.action > actions[-1])):
        actions.append(action)
    return actions[1:]


def iter_entries(db: Database, filters: AuditFilter) -> Iterator[AuditEntry]:
    cursor = None
    while True:
        with db.read() as conn:
            page = list_entries(conn, filters, cursor, EXPORT_PAGE_SIZE)
        yield from page.items
        if not (cursor := page.next):
            return


def format_export(entries: Iterable[AuditEntry], export_format: ExportFormat) -> Iterator[str]:
    if export_format == "json":
        yield "["
        for index, entry in enumerate(entries):
            yield f"{',' if index else ''}\n{entry.model_dump_json()}"
        yield "\n]\n"
        return
    # The byte order mark makes Excel read UTF-8.
    yield "\ufeff" + format_csv_row(AuditEntry.model_fields)
    for entry in entries:
        yield format_csv_row(format_entry(entry).values())


def format_entry(entry: AuditEntry) -> dict[str, Any]:
    """Return the entry's fields, with its target and changes as readable text."""
    return entry.model_dump(mode="json") | {
        "target": ", ".join(f"{name}: {_format_value(value)}" for name, value in entry.target.items()),
        "changes": "; ".join(
            f"{change.field}: {_format_value(change.before)} -> {_format_value(change.after)}"
            for change in entry.changes
        ),
    }


def _format_value(value: Any) -> str:
    if value is None:
        return "none"
    return value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _build_entry(row: sa.RowMapping) -> AuditEntry:
    return AuditEntry.model_validate({**row, "changes": row["changes"] or []})


def _build_conditions(filters: AuditFilter) -> Iterator[sa.ColumnElement[bool]]:
    if filters.actor:
        yield audit_log.c.actor == filters.actor
    if filters.action:
        yield audit_log.c.action == filters.action.lower()
    if filters.result == "done":
        yield from (~audit_log.c.result.startswith(prefix) for prefix in _RESULT_PREFIXES)
    elif filters.result:
        yield audit_log.c.result.startswith(filters.result)
    if filters.since:
        yield audit_log.c.at >= filters.since
    if filters.until:
        yield audit_log.c.at < filters.until
    if filters.q:
        json_text = json.dumps(filters.q, ensure_ascii=False)[1:-1]
        yield sa.or_(
            *(column.icontains(filters.q, autoescape=True) for column in audit_log.c["actor", "action", "result"]),
            *(
                sa.cast(column, Text).icontains(json_text, autoescape=True)
                for column in audit_log.c["target", "changes"]
            ),
        )
