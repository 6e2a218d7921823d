"""API models for deadlines: the current occurrence, past occurrences and statistics."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict

from dagwatch.auth.changes import compute_version
from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.holiday_calendars import load_calendars
from dagwatch.db.tables.deadlines import deadline_occurrences, deadlines
from dagwatch.deadlines.access import HIDDEN_PIPELINE, build_deadline_condition, load_hidden_dags, redact_summary
from dagwatch.domain.deadlines import DeadlineConfig, DeadlineStatus

RECENT_DAYS = 30
_HIDDEN_STEP = {"source": "", "dag_id": HIDDEN_PIPELINE, "task_id": None, "run_id": None, "is_visible": False}
_columns = deadline_occurrences.c
_DEFAULTS_REQUIRED_CONFIG = ConfigDict(json_schema_serialization_defaults_required=True)


class PathStep(BaseModel):
    source: str
    dag_id: str
    # None for the start of a run, or for a run as a whole.
    task_id: str | None
    run_id: str | None
    stage: Literal["done", "running", "queued", "retrying", "waiting", "failed", "paused", "not_started", "stale"]
    expected_at: datetime | None
    is_deciding: bool
    # False for a step of another team, whose names are replaced.
    is_visible: bool = True


class PastOccurrence(BaseModel):
    due_at: datetime
    status: DeadlineStatus
    delivered_at: datetime | None


class DeadlineStatistics(BaseModel):
    model_config = _DEFAULTS_REQUIRED_CONFIG

    days: int
    met: int = 0
    missed: int = 0
    # The number of occurrences that had a forecast, and of those that completed within the forecast range.
    forecasts: int = 0
    forecasts_held: int = 0


class Deadline(DeadlineConfig):
    model_config = _DEFAULTS_REQUIRED_CONFIG | ConfigDict(str_max_length=None)

    # Send it with an edit, which then fails if the deadline has changed since it was read.
    version: str
    due_at: datetime
    status: DeadlineStatus = "unknown"
    summary: str = "The first forecast is being computed."
    delivered_at: datetime | None = None
    expected_at: datetime | None = None
    # The 80% prediction interval of the completion time.
    earliest_at: datetime | None = None
    latest_at: datetime | None = None
    chance_of_miss: float | None = None
    path: list[PathStep] = []
    records: list[DeadlineStatistics]
    # Oldest first.
    recent: list[PastOccurrence]


def list_deadlines(
    conn: sa.Connection, scope: AccessScope, now: datetime, *filters: sa.ColumnElement[bool]
) -> list[Deadline]:
    conditions = (*filters, build_deadline_condition(scope))
    rows = conn.execute(sa.select(deadlines).where(*conditions).order_by(deadlines.c.name)).all()
    deadline_filter = _columns.deadline_id.in_(sa.select(deadlines.c.id).where(*conditions))
    statistics_by_window = [_load_statistics(conn, deadline_filter, window_days, now) for window_days in (30, 90)]
    current_rows, recent_rows = defaultdict(list), defaultdict(list)
    query = sa.select(deadline_occurrences).where(
        deadline_filter, _columns.is_open | (_columns.due_at > now - timedelta(days=1))
    )
    for occurrence in conn.execute(query.order_by(_columns.due_at)).mappings():
        current_rows[occurrence["deadline_id"]].append(occurrence)
    past_query = sa.select(*_columns["deadline_id", "due_at", "status", "delivered_at"]).order_by(_columns.due_at)
    for deadline_id, *values in conn.execute(
        past_query.where(deadline_filter, _columns.due_at.between(now - timedelta(days=RECENT_DAYS), now))
    ):
        recent_rows[deadline_id].append(values)

    calendars = load_calendars(conn, (row.definition.get("holidays") for row in rows))
    results = []
    for row in rows:
        definition = DeadlineConfig(**row.definition)
        current_occurrence = _select_current_occurrence(
            definition, [occurrence for occurrence in current_rows[row.id] if occurrence["due_at"] > row.since], now
        )
        occurrence_fields = (
            {name: value for name, value in current_occurrence.items() if name in Deadline.model_fields}
            if current_occurrence
            else {}
        )
        results.append(
            Deadline(
                **row.definition
                | {"due_at": definition.get_next_due_at(row.since, calendars.get(definition.holidays or ""))}
                | occurrence_fields,
                version=compute_version(definition),
                records=[
                    statistics[row.id] if row.id in statistics else DeadlineStatistics(days=window_days)
                    for window_days, statistics in zip((30, 90), statistics_by_window, strict=True)
                ],
                recent=[
                    PastOccurrence(due_at=due_at, status=status, delivered_at=completed_at)
                    for due_at, status, completed_at in recent_rows[row.id][-RECENT_DAYS:]
                ],
            )
        )
    hidden_dags = load_hidden_dags(conn, scope, [row.id for row in rows])
    for deadline in results if hidden_dags else ():
        deadline.summary = redact_summary(deadline.summary, hidden_dags)
        deadline.path = [
            step.model_copy(update=_HIDDEN_STEP) if (step.source, step.dag_id) in hidden_dags else step
            for step in deadline.path
        ]
    return results


def _select_current_occurrence(
    definition: DeadlineConfig, occurrences: Sequence[sa.RowMapping], now: datetime
) -> sa.RowMapping | None:
    """Show a past occurrence while it is open or until local midnight, unless the next one is more urgent or began."""
    if len(occurrences) < 2:
        return occurrences[0] if occurrences else None
    previous, upcoming, zone = occurrences[-2], occurrences[-1], definition.calendar.zone
    if previous["is_open"]:
        return (
            previous
            if previous["status"] != "missed" or now < (upcoming["opens_at"] or now) or upcoming["status"] == "unknown"
            else upcoming
        )
    is_today = previous["due_at"].astimezone(zone).date() == now.astimezone(zone).date()
    is_more_urgent = upcoming["status"] == "at_risk" and previous["status"] != "missed"
    is_upcoming_active = is_more_urgent or (upcoming["opens_at"] or upcoming["due_at"]) <= now
    return previous if is_today and not is_upcoming_active else upcoming


def _load_statistics(
    conn: sa.Connection, deadline_filter: sa.ColumnElement[bool], window_days: int, now: datetime
) -> dict[int, DeadlineStatistics]:
    count_conditions = {
        "met": _columns.status == "met",
        "missed": _columns.status == "missed",
        "forecasts": _columns.recorded_latest_at.is_not(None)
        & (_columns.delivered_at.is_not(None) | (_columns.status == "missed") & ~_columns.is_open),
        "forecasts_held": _columns.delivered_at.between(_columns.recorded_earliest_at, _columns.recorded_latest_at),
    }
    query = (
        sa.select(_columns.deadline_id, *(sa.func.count().filter(condition) for condition in count_conditions.values()))
        .where(deadline_filter, _columns.due_at.between(now - timedelta(days=window_days), now))
        .group_by(_columns.deadline_id)
    )
    return {
        deadline_id: DeadlineStatistics(days=window_days, **dict(zip(count_conditions, counts, strict=True)))
        for deadline_id, *counts in conn.execute(query)
    }
