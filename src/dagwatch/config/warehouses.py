"""The `warehouses` section of a settings file."""

from datetime import datetime

from pydantic import SecretStr
from sqlalchemy import Connection

from dagwatch.domain.warehouses import WarehouseSettings
from dagwatch.query_history import warehouses


class WarehouseItem(WarehouseSettings):
    name: str
    secret: SecretStr = SecretStr("")


def read_warehouses(conn: Connection) -> list[WarehouseItem]:
    return [
        WarehouseItem(
            name=warehouse.name,
            secret=SecretStr(warehouses.resolve_secret(conn, warehouse, warehouse.settings) or ""),
            **dict(warehouse.settings),
        )
        for warehouse in warehouses.list_warehouses(conn)
    ]


def save_warehouse(conn: Connection, item: WarehouseItem, now: datetime) -> None:
    settings = WarehouseSettings(**item.model_dump(exclude={"name", "secret"}))
    warehouses.save_warehouse(conn, item.name, settings, item.secret.get_secret_value(), now)


def remove_warehouse(conn: Connection, item: WarehouseItem, now: datetime) -> None:
    warehouses.remove_warehouse(conn, item.name)
