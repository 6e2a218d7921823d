"""Reading and exporting the audit log."""

from collections.abc import Iterator
from dataclasses import dataclass

from dagwatch.auth import audit_search
from dagwatch.auth.audit_search import AuditEntry, AuditFilter, ExportFormat
from dagwatch.db.pagination import Page, paginate_list
from dagwatch.services.access import Context, service
from dagwatch.services.parameters import Cursor, Limit


@dataclass(frozen=True)
class AuditExport:
    format: ExportFormat
    chunks: Iterator[str]


@service("can_admin")
def list_audit_entries(
    context: Context, filters: AuditFilter, cursor: Cursor = None, limit: Limit = 100
) -> Page[AuditEntry]:
    """List the entries that match every filter, newest first."""
    with context.db.read() as conn:
        return audit_search.list_entries(conn, filters, cursor, limit)


@service("can_admin")
def list_audit_actions(context: Context) -> Page[str]:
    with context.db.read() as conn:
        return paginate_list(audit_search.list_actions(conn))


@service("can_admin")
def export_audit_entries(context: Context, filters: AuditFilter, format: ExportFormat = "csv") -> AuditExport:
    """Export all entries that match every filter, newest first."""
    return AuditExport(format, audit_search.format_export(audit_search.iter_entries(context.db, filters), format))
