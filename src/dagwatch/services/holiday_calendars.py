"""Holiday calendars, which deadlines and learned cadences use."""

from contextlib import AbstractContextManager
from datetime import date, timedelta

from pydantic import BaseModel
from sqlalchemy import Connection

from dagwatch.auth.changes import compute_version
from dagwatch.catalog import holiday_calendars as stored_calendars
from dagwatch.config import holiday_calendars
from dagwatch.db.pagination import Page, paginate_list
from dagwatch.domain.holiday_calendars import CalendarConfig
from dagwatch.services.access import Audit, Context, EditRequest, service
from dagwatch.services.parameters import Cursor, Limit


class SaveCalendarRequest(CalendarConfig, EditRequest):
    pass


class Holiday(BaseModel):
    date: date
    # Empty for one of the calendar's `dates`.
    name: str


class CalendarView(BaseModel):
    name: str
    country: str | None
    subdivision: str | None
    dates: list[date]
    timezone: str | None
    version: str
    # The holidays from today until a year later.
    upcoming: list[Holiday]


@service("can_view_pipelines", per_team=True)
def list_calendars(context: Context, cursor: Cursor = None, limit: Limit = 1000) -> Page[CalendarView]:
    with context.db.read() as conn:
        return paginate_list(
            [_build_view(context, item) for item in stored_calendars.list_calendars(conn)], cursor, limit
        )


@service("can_admin", Audit("add holiday calendar", ["name"]))
def add_calendar(context: Context, request: CalendarConfig) -> CalendarView:
    with _write_calendar(context, request.name, is_new=True) as conn:
        return _save_calendar(context, conn, request)


@service("can_admin", Audit("save holiday calendar", ["name"]))
def save_calendar(context: Context, request: SaveCalendarRequest) -> CalendarView:
    """Add or replace a calendar. The deadlines and alert rules that use it are evaluated again."""
    with _write_calendar(context, request.name, version=request.version) as conn:
        return _save_calendar(context, conn, request)


@service("can_admin", Audit("remove holiday calendar", ["name"]))
def remove_calendar(context: Context, name: str) -> None:
    """The status is 409 if a deadline or an alert rule uses the calendar."""
    with _write_calendar(context, name) as conn:
        holiday_calendars.remove_calendar(conn, name)


def _write_calendar(
    context: Context, name: str, *, version: str | None = None, is_new: bool = False
) -> AbstractContextManager[Connection]:
    return context.write_item(
        f"holiday calendar named {name!r}",
        lambda conn: stored_calendars.load_calendars(conn, [name]).get(name),
        version=version,
        is_new=is_new,
    )


def _save_calendar(context: Context, conn: Connection, calendar: CalendarConfig) -> CalendarView:
    holiday_calendars.save_calendar(conn, calendar, context.now)
    return _build_view(context, stored_calendars.get_calendar(conn, calendar.name, "name"))


def _build_view(context: Context, calendar: CalendarConfig) -> CalendarView:
    holidays = calendar.get_holidays(calendar.timezone)
    days = (context.now.astimezone(holidays.zone).date() + timedelta(days=index) for index in range(366))
    upcoming = [Holiday(date=day, name=name) for day in days if (name := holidays.get_name(day)) is not None]
    return CalendarView(**dict(calendar), version=compute_version(calendar), upcoming=upcoming)
