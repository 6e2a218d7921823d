"""Loads the data for the incident detail page."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.alerts.changes.report import ChangeReport, CodeChange, build_change_report, load_code_change
from dagwatch.alerts.lineage_lookup import find_downstream_nodes
from dagwatch.alerts.matchers import LabelledAlert
from dagwatch.alerts.model import DEADLINE_KINDS, INFO_KINDS, SLOWDOWN_KINDS, StoredAlert
from dagwatch.alerts.notifications.accounting import ChannelNotification, list_channel_notifications
from dagwatch.alerts.parts import get_part
from dagwatch.alerts.schemas import AlertDataset, IncidentView, build_incident_view
from dagwatch.alerts.silences import list_active_silences
from dagwatch.alerts.similar_incidents import SimilarIncident, describe_recurrence, list_similar_incidents
from dagwatch.alerts.timeline import TimelineEntry, count_entries, list_recent_entries
from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.teams import load_team_names
from dagwatch.db.tables.catalog import dags, runs, try_details
from dagwatch.db.tables.sources import sources
from dagwatch.domain.diagnosis import Diagnosis
from dagwatch.domain.facts import DatasetName
from dagwatch.lineage import reachability
from dagwatch.lineage.cache import GraphQueryCache
from dagwatch.lineage.scoped_graph import ScopedGraph

LOG_TAIL_LINES = 60
LOG_TAIL_CHARS = 20_000


class AffectedDag(BaseModel):
    source: str
    dag_id: str
    owners: list[str]
    # False for a DAG that is only downstream of an alert.
    has_alert: bool
    # Whether the incident is open and an alert of the DAG is firing.
    is_alerting: bool


class AffectedDataset(AlertDataset):
    owners: list[str]


class ExcerptLine(BaseModel):
    number: int
    text: str
    is_cause: bool


class IncidentDetail(IncidentView):
    log_tail: str | None
    # The lines of the stored log that show the cause.
    excerpt: list[ExcerptLine]
    # Earlier incidents with the same cause, and one sentence about those of the last 30 days.
    similar: list[SimilarIncident]
    recurrence: str | None
    what_changed: ChangeReport | None
    # The DAG file's part of `what_changed`, up to the latest occurrence.
    code_change: CodeChange | None
    dags: list[AffectedDag]
    datasets: list[AffectedDataset]
    notifications: list[ChannelNotification]
    # The latest entries of `timeline_count`.
    timeline: list[TimelineEntry]
    timeline_count: int


# The downstream DAGs as (source_id, dag_id), and the affected datasets.
Impact = tuple[set[tuple[int | None, str | None]], list[AffectedDataset]]
_IMPACT_CACHE = GraphQueryCache[Impact](max_size=10)


def load_incident_detail(conn: sa.Connection, scope: AccessScope, incident_id: int, now: datetime) -> IncidentDetail:
    part = get_part(conn, scope, incident_id)
    incident, items = part.incident, part.items
    downstream_dags, datasets = _load_impact(conn, [item.alert for item in items])
    if scope.is_restricted:
        names = [DatasetName(dataset.namespace, dataset.name) for dataset in datasets]
        own_datasets = ScopedGraph(conn, scope).select_visible_datasets(names)
        datasets = [dataset for dataset, name in zip(datasets, names, strict=True) if name in own_datasets]
    log = _load_log(conn, items[0].alert) if items else None
    return IncidentDetail(
        **dict(build_incident_view(part, list_active_silences(conn, now), load_team_names(conn))),
        log_tail="\n".join(log[-LOG_TAIL_CHARS:].splitlines()[-LOG_TAIL_LINES:]) if log else None,
        excerpt=_build_excerpt(log, items[0].alert.diagnosis) if log else [],
        similar=list_similar_incidents(conn, part),
        recurrence=describe_recurrence(conn, part),
        what_changed=build_change_report(conn, scope, items[0].alert, now) if items else None,
        code_change=load_code_change(conn, scope, items[0].alert, now) if items else None,
        dags=_list_affected_dags(conn, scope, items, downstream_dags),
        datasets=datasets,
        notifications=list_channel_notifications(conn, part, now),
        timeline=list_recent_entries(conn, scope, incident.id),
        timeline_count=count_entries(conn, scope, incident.id),
    )


def _load_impact(conn: sa.Connection, alerts: Sequence[StoredAlert]) -> Impact:
    cache_key = frozenset(alert.key for alert in alerts)
    if cached_impact := _IMPACT_CACHE.get(conn, cache_key):
        return cached_impact
    propagating_alerts = [alert for alert in alerts if alert.kind not in DEADLINE_KINDS | SLOWDOWN_KINDS | INFO_KINDS]
    downstream_nodes = set().union(*find_downstream_nodes(conn, propagating_alerts).values())
    dataset_names = {node_key for node_key in downstream_nodes if isinstance(node_key, DatasetName)}
    dataset_names |= {alert.dataset for alert in alerts if alert.dataset}
    owners = reachability.load_dataset_owners(conn, dataset_names)
    datasets = [
        AffectedDataset(namespace=dataset.namespace, name=dataset.name, owners=owners.get(dataset, []))
        for dataset in sorted(dataset_names, key=lambda dataset: (dataset.name, dataset.namespace))
    ]
    downstream_dags = {node_key[:2] for node_key in downstream_nodes if isinstance(node_key, tuple)}
    return _IMPACT_CACHE.put(conn, cache_key, (downstream_dags, datasets), len(downstream_nodes))


def _build_dag_condition(alert: StoredAlert) -> sa.ColumnElement[bool]:
    return sa.and_(dags.c.source_id == alert.source_id, dags.c.dag_id == alert.dag_id)


def _load_log(conn: sa.Connection, cause: StoredAlert) -> str | None:
    log: str | None = conn.scalar(
        sa.select(try_details.c.log)
        .select_from(dags.join(runs, runs.c.dag_pk == dags.c.id).join(try_details))
        .where(_build_dag_condition(cause), runs.c.run_id == cause.run_id, try_details.c.task_id == cause.task_id)
        .where(try_details.c.map_index == cause.map_index, try_details.c.try_number == cause.try_number)
    )
    return log


def _build_excerpt(log: str, diagnosis: Diagnosis | None) -> list[ExcerptLine]:
    return [
        ExcerptLine(number=number, text=text, is_cause=number == diagnosis.cause_line)
        for number, text in enumerate(log.split("\n"), start=1)
        if diagnosis and number in diagnosis.excerpt_lines
    ]


def _list_affected_dags(
    conn: sa.Connection,
    scope: AccessScope,
    items: Sequence[LabelledAlert],
    downstream_dags: set[tuple[int | None, str | None]],
) -> list[AffectedDag]:
    firing_dags = {
        (item.source, item.alert.dag_id) for item in items if item.alert.is_open and item.alert.in_open_incident
    }
    alerting_dags = {
        (item.alert.source_id, item.alert.dag_id): AffectedDag(
            source=item.source,
            dag_id=item.alert.dag_id,
            owners=item.owners,
            has_alert=True,
            is_alerting=(item.source, item.alert.dag_id) in firing_dags,
        )
        for item in items
        if item.source and item.alert.dag_id
    }
    downstream_only = downstream_dags - alerting_dags.keys()
    query = sa.select(dags.c.source_id, dags.c.dag_id, dags.c.owners, sources.c.name).join_from(dags, sources)
    query = query.where(
        dags.c.dag_id.in_({dag_id for _, dag_id in downstream_only}), scope.includes_dag(dags.c.id)
    ).order_by(dags.c.dag_id, sources.c.name)
    return list(alerting_dags.values()) + [
        AffectedDag(source=row.name, dag_id=row.dag_id, owners=row.owners, has_alert=False, is_alerting=False)
        for row in conn.execute(query)
        if (row.source_id, row.dag_id) in downstream_only
    ]
