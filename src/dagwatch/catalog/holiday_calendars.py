"""Loads holiday calendars. `config.holiday_calendars` changes them."""

from collections.abc import Iterable
from datetime import date

import sqlalchemy as sa

from dagwatch.db.tables.holiday_calendars import holiday_calendars
from dagwatch.domain.errors import FieldError
from dagwatch.domain.holiday_calendars import CalendarConfig

_SELECT_CALENDARS = sa.select(*holiday_calendars.c[tuple(CalendarConfig.model_fields)]).order_by("name")


def list_calendars(conn: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[CalendarConfig]:
    # The rows were validated when they were saved, and every evaluation loads them.
    return [
        CalendarConfig.model_construct(None, **row._asdict() | {"dates": list(map(date.fromisoformat, row.dates))})
        for row in conn.execute(_SELECT_CALENDARS.where(*conditions))
    ]


def load_calendars(conn: sa.Connection, names: Iterable[str | None]) -> dict[str, CalendarConfig]:
    """Return those of `names` that exist. Without a name, it runs no query."""
    unique_names = set(filter(None, names))
    calendars = list_calendars(conn, holiday_calendars.c.name.in_(unique_names)) if unique_names else []
    return {calendar.name: calendar for calendar in calendars}


def get_calendar(conn: sa.Connection, name: str, field: str) -> CalendarConfig:
    """`field` is the input that refers to the calendar."""
    if calendar := load_calendars(conn, [name]).get(name):
        return calendar
    raise FieldError(field, f"There is no holiday calendar {name!r}.")
