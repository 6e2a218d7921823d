"""The database that the demo's SQL runs in: PostgreSQL, whose log Dagwatch also reads, or else SQLite."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import psycopg

from dagwatch.db.engine import Database
from dagwatch.domain.warehouses import WarehouseSettings
from dagwatch.query_history.warehouses import add_warehouse
from harness.postgres import Postgres, find_binaries

POSTGRES_LOG_SETTINGS = {"logging_collector": "on", "log_destination": "csvlog", "log_statement": "all"}
SETUP_SQL = """
CREATE TABLE members (id int, name text);
CREATE TABLE purchases (member_id int, amount int, status text);
CREATE TABLE points (member_id int, points int);
CREATE TABLE tiers (name text, tier text);
INSERT INTO members VALUES (1, 'first'), (2, 'second');
INSERT INTO purchases VALUES (1, 80, 'paid'), (2, 20, 'paid'), (2, 90, 'refunded');
"""


@contextmanager
def run_warehouse(db: Database, directory: Path) -> Iterator[dict[str, str]]:
    """Yields the environment that gives Airflow its connection."""
    if not find_binaries():
        with closing(sqlite3.connect(directory / "shop.db")) as sqlite:
            sqlite.executescript(SETUP_SQL)
        yield {"AIRFLOW_CONN_SHOP_DB": json.dumps({"conn_type": "sqlite", "host": str(directory / "shop.db")})}
        return
    with Postgres.start(POSTGRES_LOG_SETTINGS) as server:
        url = server.create_database("shop")
        with psycopg.connect(url) as postgres:
            postgres.execute(SETUP_SQL)
        settings = WarehouseSettings(
            kind="postgres", host="127.0.0.1", port=server.port, database="shop", username="postgres", poll_s=20
        )
        with db.write() as conn:
            add_warehouse(conn, "shop", settings, server.password, datetime.now(UTC))
        yield {"AIRFLOW_CONN_SHOP_DB": url.replace("postgresql:", "postgres:")}
