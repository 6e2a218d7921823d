"""Warehouses, and the queries that tasks ran."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from pydantic import BaseModel, SecretStr
from sqlalchemy import Connection

from dagwatch.auth.changes import Values
from dagwatch.catalog.sources import get_source
from dagwatch.db.pagination import Page, paginate_list
from dagwatch.domain.warehouses import WarehouseSettings
from dagwatch.query_history import schemas, warehouses
from dagwatch.services.access import Audit, Context, EditRequest, service
from dagwatch.services.parameters import Cursor, Limit
lazy from dagwatch.catalog.dags import get_dag_row
lazy from dagwatch.connectors.csv_reader import DateOrder
lazy from dagwatch.connectors.warehouses import HistoryFile
lazy from dagwatch.ingestion.query_history import polling


class WarehouseRequest(BaseModel):
    name: str
    settings: WarehouseSettings
    # A password, token or key. An empty value keeps the stored secret.
    secret: SecretStr = SecretStr("")


class EditWarehouseRequest(WarehouseRequest, EditRequest):
    pass


class WarehouseTestResponse(BaseModel):
    summary: str


@service("can_admin")
def list_warehouses(context: Context, cursor: Cursor = None, limit: Limit = 1000) -> Page[schemas.WarehouseView]:
    with context.db.read() as conn:
        return paginate_list(list(map(schemas.describe_warehouse, warehouses.list_warehouses(conn))), cursor, limit)


@service("can_admin")
def get_warehouse(context: Context, name: str) -> schemas.WarehouseView:
    with context.db.read() as conn:
        return schemas.describe_warehouse(warehouses.get_warehouse(conn, name))


@service("can_admin", Audit("add warehouse", ["name"]))
def add_warehouse(context: Context, request: WarehouseRequest) -> schemas.WarehouseView:
    with _write_warehouse(context, request.name) as conn:
        warehouse = warehouses.add_warehouse(
            conn, request.name, request.settings, request.secret.get_secret_value(), context.now
        )
        return schemas.describe_warehouse(warehouse)


@service("can_admin", Audit("edit warehouse", ["name"]))
def edit_warehouse(context: Context, request: EditWarehouseRequest) -> schemas.WarehouseView:
    with _write_warehouse(context, request.name, request.version) as conn:
        warehouses.get_warehouse(conn, request.name)
        warehouse = warehouses.save_warehouse(
            conn, request.name, request.settings, request.secret.get_secret_value(), context.now
        )
        return schemas.describe_warehouse(warehouse)


@service("can_admin", Audit("remove warehouse", ["name"]))
def remove_warehouse(context: Context, name: str) -> None:
    with _write_warehouse(context, name) as conn:
        warehouses.remove_warehouse(conn, name)


def _write_warehouse(context: Context, name: str, version: str | None = None) -> AbstractContextManager[Connection]:
    def read_values(conn: Connection) -> Values:
        warehouse = warehouses.find_warehouse(conn, name)
        return warehouse.values if warehouse else None

    return context.write_item(f"warehouse named {name!r}", read_values, version=version)


@service("can_admin", Audit("test warehouse", ["name"]))
def probe_warehouse(context: Context, request: WarehouseRequest) -> WarehouseTestResponse:
    with context.db.read() as conn:
        stored_warehouse = warehouses.find_warehouse(conn, request.name)
        secret = warehouses.resolve_secret(conn, stored_warehouse, request.settings, request.secret.get_secret_value())
    return WarehouseTestResponse(summary=polling.check_connection(request.settings, secret, context.now))


@service("can_admin", Audit("read warehouse", ["name"], commit_first=True))
def poll_warehouse(context: Context, name: str) -> warehouses.QueryCounts:
    """Poll the query history now. Returns the counts of new queries after they are stored."""
    with context.db.read() as conn:
        warehouse = warehouses.get_warehouse(conn, name)
    return polling.read_warehouse(context.db, warehouse, context.now)


@service("can_admin", Audit("import history", ["name", "dates", "timezone"], commit_first=True))
def import_history(
    context: Context, name: str, files: Sequence[HistoryFile], dates: DateOrder | None = None, timezone: str = "UTC"
) -> warehouses.QueryCounts:
    """Import query history exports or PostgreSQL log files. Over HTTP, the request body is the file."""
    with context.db.read() as conn:
        warehouse = warehouses.get_warehouse(conn, name)
    return polling.import_files(context.db, warehouse, files, context.now, dates, timezone)


@service("can_admin")
def list_unmatched_tags(
    context: Context, name: str, cursor: Cursor = None, limit: Limit = 100
) -> Page[schemas.UnmatchedTag]:
    with context.db.read() as conn:
        return schemas.list_unmatched_tags(conn, warehouses.get_warehouse(conn, name), cursor, limit)


@service("can_admin")
def list_unparsed_queries(
    context: Context, name: str, cursor: Cursor = None, limit: Limit = 100
) -> Page[schemas.UnparsedQuery]:
    with context.db.read() as conn:
        return schemas.list_unparsed_queries(conn, warehouses.get_warehouse(conn, name), cursor, limit)


@service("can_view_pipelines", per_team=True)
def list_task_queries(
    context: Context, source: str, dag_id: str, task_id: str, cursor: Cursor = None, limit: Limit = 100
) -> Page[schemas.TaskQuery]:
    with context.db.read() as conn:
        dag = get_dag_row(conn, context.scope, get_source(conn, source), dag_id)
        return paginate_list(schemas.list_task_queries(conn, dag.id, task_id), cursor, limit)
