"""Incident models for API responses and webhook payloads."""

from collections.abc import Container, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field

from dagwatch.alerts.grouping import GroupingReason
from dagwatch.alerts.matchers import LabelledAlert
from dagwatch.alerts.model import ALERT_KINDS, INFO_KINDS, AlertKind
from dagwatch.alerts.notifications.policy import MIN_FLAPPING_RECURRENCES
from dagwatch.alerts.parts import IncidentPart, get_part, load_parts
from dagwatch.alerts.silences import Silence, find_silences, list_active_silences
from dagwatch.alerts.visibility import build_alert_condition
from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.sources import get_source
from dagwatch.catalog.teams import load_team_names
from dagwatch.db.pagination import Page, paginate_list, paginate_query
from dagwatch.db.statements import build_json_contains
from dagwatch.db.tables.alerts import alerts, incidents
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.sources import sources
from dagwatch.domain.diagnosis import Category

IncidentStatus = Literal["open", "resolved"]
# Keeps a webhook's body below the 1 MB that many receivers accept.
MAX_LISTED_ALERTS = 1000
_CAUSE = alerts.c.diagnosis["cause"].as_string().label("cause")


class AlertDataset(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    namespace: str
    name: str


class AlertView(BaseModel):
    id: int
    kind: AlertKind
    source: str | None
    dag_id: str | None
    task_id: str | None
    run_id: str | None
    map_index: int
    try_number: int | None
    subject: str
    summary: str
    cause: str | None
    since: datetime
    cleared_at: datetime | None
    clear_reason: str | None
    is_silenced: bool
    repeats: int
    dataset: AlertDataset | None
    details: dict[str, Any]


class IncidentTeam(BaseModel):
    # None for the alerts that no team owns.
    name: str | None
    alert_count: int
    # If false, the caller sees nothing else of this team's part.
    is_visible: bool
    acknowledged_by: str | None
    assignee: str | None


class IncidentFilter(BaseModel):
    status: IncidentStatus | None = None
    source: str | None = None
    dag_id: str | None = None
    kind: AlertKind | None = None
    tag: str | None = None
    owner: str | None = None
    q: str | None = Field(
        default=None, max_length=500, description="Words that one alert's names or error must all contain"
    )


class IncidentView(BaseModel):
    id: int
    title: str
    status: IncidentStatus
    severity: Literal["page", "note"]
    grouped_by: GroupingReason | None
    summary: str
    # The error as Airflow reported it, and the line of it or of the log that says what went wrong.
    error: str | None
    cause: str | None
    category: Category | None
    opened_at: datetime
    updated_at: datetime
    resolved_at: datetime | None
    resolved_by: str | None
    # Why the incident ended.
    resolution: str | None
    acknowledged_at: datetime | None
    acknowledged_by: str | None
    assignee: str | None
    snoozed_until: datetime | None
    is_silenced: bool
    is_flapping: bool
    dag_count: int
    alert_count: int
    # Empty if no team owns any of its alerts.
    teams: list[IncidentTeam]
    # At most MAX_LISTED_ALERTS, with the cause first.
    alerts: list[AlertView]


class AlertingDag(BaseModel):
    source: str
    dag_id: str
    kind: AlertKind
    incident_id: int
    summary: str
    cause: str | None


def list_alerting_dags(conn: sa.Connection, scope: AccessScope) -> list[AlertingDag]:
    """Return each DAG in an open incident with its most severe open alert, ignoring INFO_KINDS."""
    query = sa.select(sources.c.name.label("source"), *alerts.c["dag_id", "kind", "incident_id", "summary"], _CAUSE)
    query = query.join_from(alerts, sources).where(
        alerts.c.in_open_incident == sa.true(), alerts.c.cleared_at.is_(None)
    )
    query = query.where(
        alerts.c.dag_id.is_not(None),
        alerts.c.incident_id.is_not(None),
        alerts.c.kind.not_in(INFO_KINDS),
        build_alert_condition(scope),
    )
    rows = sorted(conn.execute(query.order_by(alerts.c.id.desc())), key=lambda row: -ALERT_KINDS.index(row.kind))
    rows_by_dag = {(row.source, row.dag_id): row for row in rows}
    return [AlertingDag(**rows_by_dag[key]._asdict()) for key in sorted(rows_by_dag)]


def build_incident_view(part: IncidentPart, silences: Sequence[Silence], team_names: Mapping[int, str]) -> IncidentView:
    incident, items = part.incident, part.items
    silenced_ids = find_silences(part.all_items, silences)
    firing_ids = [item.alert.id for item in items if item.alert.is_firing]
    # Removing a source removes its alerts.
    cause = items[0].alert if items else None
    part_fields: dict[str, Any] = {
        "title": part.title,
        "status": "open" if part.is_open else "resolved",
        "resolved_at": part.resolved_at,
        "resolution": part.resolution,
    }
    return IncidentView(
        **incident._asdict() | vars(part.get_response()) | part_fields,
        summary=cause.summary if cause else "",
        error=cause.error if cause else None,
        cause=cause.cause if cause else None,
        category=cause.diagnosis.category if cause and cause.diagnosis else None,
        is_silenced=bool(firing_ids) and all(alert_id in silenced_ids for alert_id in firing_ids),
        is_flapping=incident.recurrence_count >= MIN_FLAPPING_RECURRENCES,
        dag_count=len({(item.source, item.alert.dag_id) for item in items if item.alert.dag_id}),
        alert_count=len(items),
        teams=_list_teams(part, team_names),
        alerts=[_build_alert_view(item, silenced_ids) for item in _sort_for_listing(items)[:MAX_LISTED_ALERTS]],
    )


def list_incident_alerts(
    conn: sa.Connection, scope: AccessScope, incident_id: int, now: datetime, cursor: str | None, limit: int
) -> Page[AlertView]:
    part = get_part(conn, scope, incident_id)
    silenced_ids = find_silences(part.all_items, list_active_silences(conn, now))
    page = paginate_list(_sort_for_listing(part.items), cursor, limit)
    return Page(items=[_build_alert_view(item, silenced_ids) for item in page.items], next=page.next)


def _list_teams(part: IncidentPart, team_names: Mapping[int, str]) -> list[IncidentTeam]:
    counts = part.count_alerts_by_team()
    teams = []
    for team_id, alert_count in counts.items() if counts.keys() != {None} else ():
        is_visible = part.scope.has_any_team({team_id} if team_id else set())
        response = part.team_responses.get(team_id) if team_id and is_visible else None
        teams.append(
            IncidentTeam(
                name=team_names.get(team_id) if team_id else None,
                alert_count=alert_count,
                is_visible=is_visible,
                acknowledged_by=response.acknowledged_by if response else None,
                assignee=response.assignee if response else None,
            )
        )
    return sorted(teams, key=lambda team: (not team.is_visible, team.name is None, team.name))


def _build_alert_view(item: LabelledAlert, silenced_ids: Container[int]) -> AlertView:
    return AlertView(
        **vars(item.alert), source=item.source, cause=item.alert.cause, is_silenced=item.alert.id in silenced_ids
    )


def _sort_for_listing(items: Sequence[LabelledAlert]) -> Sequence[LabelledAlert]:
    """If not all `items` can be listed, the first alert of each DAG comes before the second alert of any."""
    if len(items) <= MAX_LISTED_ALERTS:
        return items
    first_ids = {(item.source, item.alert.dag_id): item.alert.id for item in reversed(items)}
    return sorted(items, key=lambda item: first_ids[item.source, item.alert.dag_id] != item.alert.id)


def list_incidents(
    conn: sa.Connection,
    scope: AccessScope,
    filters: IncidentFilter,
    now: datetime,
    cursor: str | None = None,
    limit: int = 100,
) -> Page[IncidentView]:
    """Return a page of incidents, newest first."""
    query = sa.select(incidents.c.id).where(build_status_condition(scope, filters.status))
    conditions = _build_alert_conditions(conn, scope, filters)
    if filters.dag_id is None:
        query = query.where(sa.exists().where(alerts.c.incident_id == incidents.c.id, *conditions))
    else:
        query = query.where(incidents.c.id.in_(sa.select(alerts.c.incident_id).where(*conditions)))
    order = [incidents.c.opened_at, incidents.c.id]
    page = paginate_query(conn, query, order, cursor, limit, lambda row: row["id"], descending=True)
    # An incident may have been merged since the page query ran.
    page_query = sa.select(incidents).where(incidents.c.id.in_(page.items), incidents.c.status != "merged")
    parts = load_parts(conn, scope, conn.execute(page_query.order_by(*(column.desc() for column in order))).all())
    silences, team_names = list_active_silences(conn, now), load_team_names(conn)
    return Page(items=[build_incident_view(part, silences, team_names) for part in parts if part.items], next=page.next)


def build_status_condition(scope: AccessScope, status: IncidentStatus | None) -> sa.ColumnElement[bool]:
    if not (status and scope.is_restricted):
        return incidents.c.status == status if status else incidents.c.status != "merged"
    is_firing = alerts.c.in_open_incident & alerts.c.cleared_at.is_(None) & build_alert_condition(scope)
    is_open = (incidents.c.status == "open") & sa.exists().where(alerts.c.incident_id == incidents.c.id, is_firing)
    return is_open if status == "open" else (incidents.c.status != "merged") & ~is_open


def _build_alert_conditions(
    conn: sa.Connection, scope: AccessScope, filters: IncidentFilter
) -> list[sa.ColumnElement[bool]]:
    source_id = get_source(conn, filters.source).id if filters.source else None
    values = {"source_id": source_id, "dag_id": filters.dag_id, "kind": filters.kind}
    conditions = [alerts.c[name] == value for name, value in values.items() if value is not None]
    is_alert_dag = (dags.c.source_id == alerts.c.source_id) & (dags.c.dag_id == alerts.c.dag_id)
    for column, value in ((dags.c.tags, filters.tag), (dags.c.owners, filters.owner)):
        if value:
            conditions.append(
                sa.exists().where(is_alert_dag, build_json_contains(conn, column, value)).correlate(alerts)
            )
    text_columns = [*alerts.c["dag_id", "task_id", "subject", "summary", "error"], _CAUSE]
    words = (filters.q or "").split()[:10]
    conditions += [sa.or_(*(column.icontains(word, autoescape=True) for column in text_columns)) for word in words]
    # A search must not reveal the text of a shared file's error.
    return [*conditions, build_alert_condition(scope, entirely=bool(words))]
