from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter
lazy from pydantic import SecretStr

from dagwatch.cli import secret_input
from dagwatch.cli.app import app
from dagwatch.cli.options import DateOrderOption, validate_options
from dagwatch.cli.output import AsJson, print_rows
from dagwatch.domain.errors import DagwatchError
lazy from dagwatch.cli.context import NO_LIMIT, open_context
lazy from dagwatch.domain.warehouses import WarehouseSettings
lazy from dagwatch.query_history.warehouses import QueryCounts
lazy from dagwatch.services import warehouses

warehouse_app = app.command(App(name="warehouse", help="Read lineage from a warehouse's query history."))


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class WarehouseOptions:
    host: str | None = None
    """PostgreSQL: the server's host name."""
    port: int | None = None
    """PostgreSQL: the server's port (default: 5432)."""
    database: str | None = None
    """PostgreSQL: the database whose queries are read. Export: the default database."""
    other_databases: list[str] | None = None
    """PostgreSQL: an additional database whose queries are read. Repeatable."""
    sslmode: str | None = None
    """PostgreSQL: disable, prefer (the default), require, verify-ca or verify-full."""
    username: str | None = None
    """PostgreSQL and Snowflake: the user. Without one, a PostgreSQL log can only be imported."""
    account: str | None = None
    """Snowflake: the account identifier."""
    role: str | None = None
    """Snowflake: the role."""
    compute: str | None = None
    """Snowflake: the virtual warehouse that runs the history query."""
    project: str | None = None
    """BigQuery: the project in which the jobs run."""
    region: str | None = None
    """BigQuery: the region, such as us, eu or europe-west1."""
    namespace: str | None = None
    """The tables' OpenLineage namespace, such as redshift://cluster.region:5439. Required for an export."""
    dialect: str | None = None
    """Export: the SQL dialect, if the namespace does not start with it."""
    source: str | None = None
    """Match query tags to this source's tasks only."""
    poll_s: Annotated[int | None, Parameter(name="--poll")] = None
    """The poll interval in seconds (default: 120 for PostgreSQL, otherwise 3600)."""
    secret_stdin: Annotated[bool, Parameter(name=["--secret-stdin", "--password-stdin"], negative=())] = False
    """Read the password, token, private key or service account key from standard input."""

    def build_settings(self, base_settings: dict[str, Any]) -> WarehouseSettings:
        overrides = {
            name: value for name, value in asdict(self).items() if value is not None and name != "secret_stdin"
        }
        return validate_options(
            WarehouseSettings, {name: value for name, value in (base_settings | overrides).items() if value}
        )

    def read_secret(self) -> SecretStr:
        return SecretStr(secret_input.read_secret("secret", is_multiline=True) if self.secret_stdin else "")


DEFAULT_WAREHOUSE_OPTIONS = WarehouseOptions()


@warehouse_app.command(name="add")
def add_warehouse(
    name: str,
    *,
    kind: Literal["postgres", "snowflake", "bigquery", "export"],
    options: WarehouseOptions = DEFAULT_WAREHOUSE_OPTIONS,
) -> None:
    """Register a warehouse. If Dagwatch has no connector for it, use --kind export.

    Parameters
    ----------
    name
        A name for the warehouse.
    kind
        The connector to use. With export, history is imported from files.
    """
    settings, secret = options.build_settings({"kind": kind}), options.read_secret()
    warehouses.add_warehouse(open_context(), warehouses.WarehouseRequest(name=name, settings=settings, secret=secret))
    print(
        f"Added {name}. Next: dagwatch warehouse " + (f"test {name}" if settings.is_polled else f"import {name} FILE")
    )


@warehouse_app.command(name="edit")
def edit_warehouse(name: str, *, options: WarehouseOptions = DEFAULT_WAREHOUSE_OPTIONS) -> None:
    """Change the given settings of a warehouse. An empty value clears a setting.

    Parameters
    ----------
    name
        The warehouse's name.
    """
    secret, context = options.read_secret(), open_context()
    settings = options.build_settings(warehouses.get_warehouse(context, name).settings.model_dump())
    warehouses.edit_warehouse(context, warehouses.EditWarehouseRequest(name=name, settings=settings, secret=secret))
    print(f"Changed {name}.")


@warehouse_app.command(name="remove")
def remove_warehouse(name: str) -> None:
    """Remove a warehouse. The lineage edges from its queries remain in the graph.

    Parameters
    ----------
    name
        The warehouse's name.
    """
    warehouses.remove_warehouse(open_context(), name)
    print(f"Removed {name}.")


@warehouse_app.command(name="list")
def list_warehouses(*, as_json: AsJson = False) -> None:
    """List the warehouses with their query counts."""
    views = [view.model_dump(mode="json") for view in warehouses.list_warehouses(open_context(), limit=NO_LIMIT).items]
    rows = [view | view.pop("counts") for view in views]
    print_rows(rows, ["name", "namespace", "read", "tagged", "matched", "unparsed", "error"], as_json=as_json)


@warehouse_app.command(name="test")
def check_warehouse(name: str) -> None:
    """Connect to a warehouse and check that the query history can be read.

    Parameters
    ----------
    name
        The warehouse's name.
    """
    context = open_context()
    request = warehouses.WarehouseRequest(name=name, settings=warehouses.get_warehouse(context, name).settings)
    print(warehouses.probe_warehouse(context, request).summary)


@warehouse_app.command(name="read")
def poll_warehouse(name: str, *, as_json: AsJson = False) -> None:
    """Poll the query history now, and return when the results are stored.

    Parameters
    ----------
    name
        The warehouse's name.
    """
    _print_counts(warehouses.poll_warehouse(open_context(), name), as_json)


@warehouse_app.command(name="import")
def import_history(
    name: str,
    /,
    *files: Path,
    date_order: DateOrderOption = None,
    timezone: str = "UTC",
    as_json: AsJson = False,
) -> None:
    """Import query history from CSV, JSON Lines, JSON or PostgreSQL log files.

    Parameters
    ----------
    name
        The warehouse's name.
    files
        The files, in UTF-8 and optionally gzipped. List PostgreSQL logs oldest first.
    date_order
        The field order of a date such as 01/02/2026, if it cannot be inferred from the file.
    timezone
        The time zone of timestamps without an offset.
    """
    if not files:
        raise DagwatchError("Specify at least one file.")
    _print_counts(warehouses.import_history(open_context(), name, files, date_order, timezone), as_json)


def _print_counts(counts: QueryCounts, as_json: bool) -> None:
    if as_json:
        print(counts.model_dump_json())
    else:
        print("New queries: " + ", ".join(f"{count:,} {name}" for name, count in counts) + ".")
