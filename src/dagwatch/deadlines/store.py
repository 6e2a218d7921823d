"""Saves and removes deadlines, and enqueues their evaluation when their DAGs change."""

from collections.abc import Collection
from datetime import datetime

import sqlalchemy as sa

from dagwatch.alerts import clear_alerts
from dagwatch.alerts.model import DEADLINE_KINDS, StoredAlert
from dagwatch.alerts.store import load_alerts
from dagwatch.catalog.holiday_calendars import get_calendar
from dagwatch.catalog.sources import get_source
from dagwatch.catalog.teams import get_team_id
from dagwatch.catalog.writer import Changes
from dagwatch.db.bulk import in_list
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.tables.alerts import alerts
from dagwatch.db.tables.deadlines import deadline_dags, deadline_occurrences, deadlines
from dagwatch.domain.deadlines import DeadlineConfig
from dagwatch.domain.errors import DagwatchError, NotFoundError, set_error_field
from dagwatch.domain.holiday_calendars import MAX_SKIPPED_PERIOD, CalendarConfig
from dagwatch.lineage.details import fetch_rows_by_ids

# A deadline without deadline_dags rows always matches: its DAG may appear, or an external job may write its dataset.
_AFFECTED_DEADLINES_QUERY = sa.union(
    sa.select(deadline_dags.c.deadline_id).where(in_list(deadline_dags.c.dag_pk)),
    sa.select(deadlines.c.id).where(~sa.exists().where(deadline_dags.c.deadline_id == deadlines.c.id)),
)


def list_definitions(conn: sa.Connection) -> list[DeadlineConfig]:
    return [
        DeadlineConfig(**definition)
        for definition in conn.scalars(sa.select(deadlines.c.definition).order_by(deadlines.c.name))
    ]


def find_definition(conn: sa.Connection, name: str) -> DeadlineConfig | None:
    definition = conn.scalar(sa.select(deadlines.c.definition).where(deadlines.c.name == name))
    return DeadlineConfig(**definition) if definition else None


def find_deadline_id(conn: sa.Connection, name: str) -> int | None:
    deadline_id: int | None = conn.scalar(sa.select(deadlines.c.id).where(deadlines.c.name == name))
    return deadline_id


def save_deadline(conn: sa.Connection, definition: DeadlineConfig, now: datetime) -> int:
    """A changed deadline keeps its past occurrences, and is evaluated again from its next occurrence."""
    acquire_lock(conn, Lock.DEADLINES)
    with set_error_field("source"):
        source_id = get_source(conn, definition.source).id if definition.source else None
    if definition.team:
        with set_error_field("team"):
            get_team_id(conn, definition.team)
    if definition.holidays:
        check_due_time(definition, get_calendar(conn, definition.holidays, "holidays"), now)
    values = {"name": definition.name, "source_id": source_id, "definition": definition.model_dump(), "since": now}
    stored_row = conn.execute(sa.select(deadlines).where(deadlines.c.name == definition.name)).first()
    if stored_row is None:
        deadline_id: int = conn.execute(deadlines.insert().values(values).returning(deadlines.c.id)).scalar_one()
    elif DeadlineConfig(**stored_row.definition).model_dump() == values["definition"]:
        deadline_id = stored_row.id
    else:
        deadline_id, occurrence_filter = stored_row.id, deadline_occurrences.c.deadline_id == stored_row.id
        conn.execute(deadlines.update().where(deadlines.c.id == stored_row.id).values(values))
        conn.execute(deadline_occurrences.delete().where(occurrence_filter, deadline_occurrences.c.due_at > now))
        conn.execute(deadline_occurrences.update().where(occurrence_filter).values(is_open=False))
        _clear_deadline_alerts(conn, definition.name, f"Deadline {definition.name} was edited.", now)
    schedule_jobs(conn, JobKind.EVALUATE_DEADLINE, [deadline_id], now)
    return deadline_id


def check_due_time(definition: DeadlineConfig, calendar: CalendarConfig, now: datetime) -> None:
    if definition.get_next_due_at(now, calendar) - now > MAX_SKIPPED_PERIOD:
        raise DagwatchError(
            f"The deadline {definition.name} would never be due outside the holidays of {calendar.name}."
        )


def remove_deadline(conn: sa.Connection, name: str, now: datetime) -> None:
    acquire_lock(conn, Lock.DEADLINES)
    if not conn.execute(deadlines.delete().where(deadlines.c.name == name)).rowcount:
        raise NotFoundError(f"There is no deadline {name!r}.")
    _clear_deadline_alerts(conn, name, f"Deadline {name} was removed.", now)


def _clear_deadline_alerts(conn: sa.Connection, name: str, reason: str, now: datetime) -> None:
    clear_alerts(conn, [alert.key for alert in load_deadline_alerts(conn, [name])], now, reason)


def load_deadline_alerts(conn: sa.Connection, names: Collection[str]) -> list[StoredAlert]:
    return load_alerts(
        conn, alerts.c.open_key.is_not(None), alerts.c.kind.in_(DEADLINE_KINDS), alerts.c.subject.in_(names)
    )


def enqueue_affected_deadlines(conn: sa.Connection, changes: Changes, now: datetime) -> None:
    has_changes = changes.runs or changes.dags or changes.dags_with_changed_tasks
    dag_pks = [0, *changes.dag_pks.values()] if has_changes else [0]
    schedule_jobs(
        conn,
        JobKind.EVALUATE_DEADLINE,
        [deadline_id for (deadline_id,) in fetch_rows_by_ids(conn, _AFFECTED_DEADLINES_QUERY, dag_pks)],
        now,
    )
