import sys
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Annotated, Literal

from cyclopts import App, Parameter, validators

from dagwatch.cli.app import app
from dagwatch.cli.options import validate_options
from dagwatch.cli.output import AsJson, print_rows
lazy from dagwatch.auth.audit_search import AuditFilter, format_entry
lazy from dagwatch.cli.context import open_context
lazy from dagwatch.db.schema import clamp_time
lazy from dagwatch.services import audit

audit_app = app.command(App(name="audit", help="Search and export the audit log."))


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class FilterOptions:
    actor: Annotated[str | None, Parameter(help="The exact name of the actor.")] = None
    action: Annotated[str | None, Parameter(help="The action, such as 'save group'.")] = None
    result: Annotated[
        Literal["done", "refused", "failed", "partial", "started"] | None, Parameter(help="The kind of result.")
    ] = None
    since: Annotated[datetime | None, Parameter(help="The earliest date or time, local if it has no offset.")] = None
    until: Annotated[datetime | None, Parameter(help="The date or time before which to stop.")] = None
    q: Annotated[str | None, Parameter(name="--text", help="Text that any field contains.")] = None

    def build_filter(self) -> AuditFilter:
        fields = {
            name: clamp_time(value).astimezone() if isinstance(value, datetime) else value
            for name, value in asdict(self).items()
        }
        return validate_options(AuditFilter, fields)


NO_FILTER = FilterOptions()


@audit_app.command(name="list")
def list_entries(
    *,
    options: FilterOptions = NO_FILTER,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=10_000))] = 50,
    as_json: AsJson = False,
) -> None:
    """List the latest entries, newest first.

    Parameters
    ----------
    limit
        The maximum number of entries.
    """
    entries = audit.list_audit_entries(open_context(), options.build_filter(), limit=limit).items
    rows = [entry.model_dump(mode="json") if as_json else format_entry(entry) for entry in entries]
    print_rows(rows, ["at", "actor", "action", "target", "changes", "result"], as_json=as_json)


@audit_app.command(name="export")
def export_entries(*, options: FilterOptions = NO_FILTER, format: Literal["csv", "json"] = "csv") -> None:
    """Print all matching entries, newest first.

    Parameters
    ----------
    format
        CSV for a spreadsheet, or a JSON array.
    """
    sys.stdout.writelines(audit.export_audit_entries(open_context(), options.build_filter(), format).chunks)
