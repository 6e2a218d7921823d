"""Applies an edited holiday calendar to the occurrences of the deadlines that use it."""

from datetime import datetime

import sqlalchemy as sa

from dagwatch.alerts import clear_alerts
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.schema import MICROSECOND
from dagwatch.db.tables.deadlines import deadline_occurrences, deadlines
from dagwatch.deadlines.occurrence_status import Occurrence
from dagwatch.deadlines.store import check_due_time, load_deadline_alerts
from dagwatch.domain.deadlines import DeadlineConfig
from dagwatch.domain.holiday_calendars import CalendarConfig


def reschedule_deadlines(conn: sa.Connection, calendar: CalendarConfig, now: datetime) -> None:
    """Replace the next occurrence, and delete the open ones that are now on a holiday. Closed ones are history."""
    if not (
        rows := [row for row in conn.execute(sa.select(deadlines)) if row.definition.get("holidays") == calendar.name]
    ):
        return
    acquire_lock(conn, Lock.DEADLINES)
    columns = deadline_occurrences.c
    for row in rows:
        definition = DeadlineConfig(**row.definition)
        check_due_time(definition, calendar, now)
        holidays, is_open = (
            calendar.get_holidays(definition.timezone),
            (columns.deadline_id == row.id) & columns.is_open,
        )
        stored_times = conn.scalars(sa.select(columns.due_at).where(is_open)).all()
        # An evaluation continues from the latest open occurrence, so the next one must exist.
        next_due_at = definition.get_next_due_at(now, calendar)
        obsolete_times = [at for at in stored_times if holidays.contains(at.timestamp()) or at > next_due_at]
        conn.execute(deadline_occurrences.delete().where(is_open, columns.due_at.in_(obsolete_times)))
        if next_due_at not in stored_times:
            conn.execute(deadline_occurrences.insert().values(vars(Occurrence(row.id, next_due_at))))
        # An evaluation that has read the old calendar discards its result if `since` has changed.
        conn.execute(deadlines.update().filter_by(id=row.id).values(since=row.since + MICROSECOND))
        obsolete_keys = {at.isoformat() for at in obsolete_times}
        keys = [alert.key for alert in load_deadline_alerts(conn, [row.name]) if alert.occurrence_key in obsolete_keys]
        clear_alerts(conn, keys, now, f"The holiday calendar {calendar.name} was edited.")
    schedule_jobs(conn, JobKind.EVALUATE_DEADLINE, [row.id for row in rows], now)
