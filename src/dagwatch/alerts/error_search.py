"""Describes failed tries with their incidents, and searches task ids and incident notes."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel, Field

from dagwatch.alerts.visibility import build_event_condition
from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.causes import load_dag_names
from dagwatch.db.bulk import Row, in_list
from dagwatch.db.tables.alerts import alerts, incident_events
from dagwatch.db.tables.catalog import dags, runs, tasks
from dagwatch.db.tables.failed_tries import IS_NOTE, failed_tasks, failed_tries
from dagwatch.db.tables.sources import sources
from dagwatch.db.text_search import scan_rows
from dagwatch.domain.diagnosis.model import Category
from dagwatch.domain.failed_tries import get_failed_at


class FailedTry(BaseModel):
    source: str
    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    try_number: int
    failed_at: datetime
    cause: str
    cause_key: str
    category: Category
    incident_ids: list[int] = Field(description="The incidents that include the task's failure in this run")


class TaskMatch(BaseModel):
    source: str
    dag_id: str
    task_id: str
    last_failed_at: datetime | None = Field(description="Null if the task has no failed try with a cause")


class NoteMatch(BaseModel):
    incident_id: int
    at: datetime
    actor: str | None
    text: str


def load_failed_tries(conn: sa.Connection, ids: Sequence[int]) -> list[FailedTry]:
    query = (
        sa.select(failed_tries, sources.c.name.label("source"), dags.c.dag_id, runs.c.run_id)
        .select_from(failed_tries.join(dags).join(sources, sources.c.id == failed_tries.c.source_id))
        .join(runs, runs.c.id == failed_tries.c.run_pk)
        .where(in_list(failed_tries.c.id))
    )
    rows = conn.execute(query.order_by(failed_tries.c.id.desc()), {"ids": list(ids)}).all()
    incident_ids = _load_incident_ids(conn, rows)
    return [
        FailedTry(
            **row._asdict(),
            failed_at=get_failed_at(row.id),
            incident_ids=sorted(incident_ids[row.source_id, row.dag_id, row.task_id, row.run_id]),
        )
        for row in rows
    ]


def search_tasks(conn: sa.Connection, scope: AccessScope, text: str, limit: int) -> list[TaskMatch]:
    """Returns the tasks that failed, latest failure first, and then the other active tasks."""
    failed_query = sa.select(failed_tasks).where(scope.includes_dag(failed_tasks.c.dag_pk))
    failed_query = failed_query.order_by(failed_tasks.c.last_try_id.desc())
    failed_rows = scan_rows(conn, failed_query, failed_tasks.c.task_id, text, limit)
    last_times = {(row.dag_pk, row.task_id): get_failed_at(row.last_try_id) for row in failed_rows}
    active_query = sa.select(*tasks.c["dag_pk", "task_id"]).join(dags).where(tasks.c.is_active, dags.c.is_active)
    active_query = active_query.where(scope.includes_dag(tasks.c.dag_pk))
    active_rows = scan_rows(conn, active_query, tasks.c.task_id, text, limit) if len(last_times) < limit else []
    keys = list(dict.fromkeys([*last_times, *sorted(map(tuple, active_rows))]))[:limit]
    names = load_dag_names(conn, {dag_pk for dag_pk, _ in keys})
    return [
        TaskMatch(**names[dag_pk], task_id=task_id, last_failed_at=last_times.get((dag_pk, task_id)))
        for dag_pk, task_id in keys
        if dag_pk in names
    ]


def search_notes(conn: sa.Connection, scope: AccessScope, text: str, limit: int) -> list[NoteMatch]:
    """Returns notes, newest first."""
    query = sa.select(*incident_events.c["incident_id", "at", "actor", "text"])
    query = query.where(IS_NOTE, build_event_condition(conn, scope)).order_by(incident_events.c.id.desc())
    rows = scan_rows(conn, query, incident_events.c.text, text, limit)
    return [NoteMatch(**row._asdict()) for row in rows]


def _load_incident_ids(conn: sa.Connection, rows: Sequence[Row]) -> defaultdict[tuple[object, ...], set[int]]:
    """Returns incident ids by (source_id, dag_id, task_id, run_id)."""
    query = (
        sa.select(*alerts.c["source_id", "dag_id", "task_id"], *incident_events.c["run_id", "incident_id"])
        .join_from(incident_events, alerts, alerts.c.id == incident_events.c.alert_id)
        .where(in_list(incident_events.c.run_id), in_list(alerts.c.dag_id, "dag_ids"), alerts.c.kind == "task_failed")
        .where(incident_events.c.kind == "alert", incident_events.c.incident_id.is_not(None))
    )
    parameters = {"ids": list({row.run_id for row in rows}), "dag_ids": list({row.dag_id for row in rows})}
    incident_ids = defaultdict[tuple[object, ...], set[int]](set)
    for *key, incident_id in conn.execute(query, parameters):
        incident_ids[tuple(key)].add(incident_id)
    return incident_ids
