"""Shared route parameters: the database and the current time."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import Depends, Request

from dagwatch.db.engine import Database


async def _get_database(request: Request) -> Database:
    db: Database = request.app.state.db
    return db


async def get_current_time() -> datetime:
    return datetime.now(UTC)


Db = Annotated[Database, Depends(_get_database)]
Now = Annotated[datetime, Depends(get_current_time)]
