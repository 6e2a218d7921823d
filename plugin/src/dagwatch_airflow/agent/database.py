"""Queries the Airflow database. Results are fetched eagerly, so no transaction stays open during an HTTP request."""

from __future__ import annotations

from typing import Any

from airflow import settings


def fetch_rows(statement: Any) -> list[Any]:
    with settings.engine.connect() as connection:
        return list(connection.execute(statement))
