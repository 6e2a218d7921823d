"""Saves and removes holiday calendars, and re-evaluates the deadlines and alert rules that use them."""

from datetime import datetime

import sqlalchemy as sa

from dagwatch.db.tables.holiday_calendars import holiday_calendars
from dagwatch.deadlines.holiday_changes import reschedule_deadlines
from dagwatch.deadlines.store import list_definitions
from dagwatch.domain.errors import ConflictError, NotFoundError
from dagwatch.domain.holiday_calendars import CalendarConfig
from dagwatch.health.rules import list_settings, schedule_reevaluation


def save_calendar(conn: sa.Connection, calendar: CalendarConfig, now: datetime) -> None:
    values = calendar.model_dump(mode="json", include=set(CalendarConfig.model_fields))
    if not conn.execute(holiday_calendars.update().filter_by(name=calendar.name).values(values)).rowcount:
        conn.execute(holiday_calendars.insert().values(values))
    reschedule_deadlines(conn, calendar, now)
    for settings in list_settings(conn):
        if calendar.name in settings.calendar_names:
            schedule_reevaluation(conn, settings, now)


def remove_calendar(conn: sa.Connection, name: str) -> None:
    references = [f"the deadline {item.name}" for item in list_definitions(conn) if item.holidays == name]
    references += [f"the alert rules of {item.label}" for item in list_settings(conn) if name in item.calendar_names]
    if references:
        raise ConflictError(f"The holiday calendar {name!r} cannot be removed. It is used by {'; '.join(references)}.")
    if not conn.execute(holiday_calendars.delete().filter_by(name=name)).rowcount:
        raise NotFoundError(f"There is no holiday calendar {name!r}.")
