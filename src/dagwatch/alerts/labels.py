"""Loads the alerts of incidents with the source names, tags, owners and teams that matchers use."""

from collections import defaultdict
from collections.abc import Collection
from posixpath import basename

import sqlalchemy as sa

from dagwatch.alerts.incidents import Incident
from dagwatch.alerts.matchers import DagLabels, LabelledAlert
from dagwatch.alerts.model import ALERT_KINDS, OUTAGE_KINDS, StoredAlert
from dagwatch.alerts.store import load_alerts
from dagwatch.catalog.dag_teams import NO_TEAMS, TeamsBySource, get_source_teams, load_dag_teams
from dagwatch.db.tables.alerts import alerts
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.sources import sources
from dagwatch.db.tables.teams import teams
from dagwatch.domain.dag_files import find_file
from dagwatch.lineage import reachability


def load_labelled_alerts(conn: sa.Connection, incidents: Collection[Incident]) -> dict[int | None, list[LabelledAlert]]:
    """Return the alerts by incident id, cause first. Only the latest alert is kept for each alert key."""
    in_incidents = alerts.c.incident_id.in_([incident.id for incident in incidents])
    same_dag = sa.and_(dags.c.source_id == alerts.c.source_id, dags.c.dag_id == alerts.c.dag_id)
    query = sa.select(alerts.c.id, sources.c.name, *dags.c["tags", "owners"]).select_from(alerts)
    query = query.where(in_incidents).outerjoin(sources, sources.c.id == alerts.c.source_id).outerjoin(dags, same_dag)
    labels = {row.id: (row.name, row.tags or [], row.owners or []) for row in conn.execute(query)}
    latest_alerts = {
        (alert.incident_id, alert.key): alert for alert in load_alerts(conn, in_incidents) if alert.id in labels
    }
    dataset_owners = reachability.load_dataset_owners(
        conn, {alert.dataset for alert in latest_alerts.values() if alert.dataset}
    )
    teams_by_source = load_dag_teams(conn, {(alert.source_id, alert.dag_id) for alert in latest_alerts.values()})
    file_dags = _load_file_dags(
        conn, teams_by_source, [alert for alert in latest_alerts.values() if alert.kind == "import_error"]
    )
    cause_ids = {incident.cause_id for incident in incidents}
    alerts_by_incident: dict[int | None, list[LabelledAlert]] = defaultdict(list)
    for alert in sorted(
        latest_alerts.values(),
        key=lambda alert: (alert.id not in cause_ids, ALERT_KINDS.index(alert.kind), alert.since, alert.id),
    ):
        source, tags, owners = labels[alert.id]
        if alert.dataset in dataset_owners:
            owners = owners + dataset_owners[alert.dataset]
        teams_by_dag = teams_by_source[alert.source_id]
        dag_labels = file_dags.get(alert.id) or [
            DagLabels(alert.dag_id, tags, owners, teams_by_dag.get(alert.dag_id, NO_TEAMS))
        ]
        team_sets = {dag.team_ids for dag in dag_labels}
        if team_name := alert.details.get("team"):
            team_sets = {frozenset(conn.scalars(sa.select(teams.c.id).filter_by(name=team_name)))}
        elif dag_labels[0].dag_id is None and teams_by_dag:
            # Any other alert without a DAG belongs only to a team that owns the entire source.
            is_outage = alert.kind in OUTAGE_KINDS
            team_sets = (
                set(teams_by_dag.values()) if is_outage else {get_source_teams(teams_by_source, alert.source_id)}
            )
        alerts_by_incident[alert.incident_id].append(LabelledAlert(alert, source, dag_labels, frozenset(team_sets)))
    return alerts_by_incident


def _load_file_dags(
    conn: sa.Connection, teams_by_source: TeamsBySource, import_errors: Collection[StoredAlert]
) -> dict[int, list[DagLabels]]:
    """Return the DAGs of each import error's file by alert id. Airflow deactivates them, so inactive ones count."""
    if not import_errors:
        return {}
    query = sa.select(*dags.c["source_id", "fileloc", "dag_id", "tags", "owners"])
    dags_by_file_name = defaultdict(list)
    for dag in conn.execute(query.where(dags.c.source_id.in_({alert.source_id for alert in import_errors}))):
        dags_by_file_name[dag.source_id, basename(dag.fileloc or "")].append(dag)
    return {
        alert.id: [
            DagLabels(
                dag.dag_id, dag.tags or [], dag.owners or [], teams_by_source[dag.source_id].get(dag.dag_id, NO_TEAMS)
            )
            for dag in dags_by_file_name[alert.source_id, basename(alert.subject)]
            if find_file(dag.fileloc, [alert.subject])
        ]
        for alert in import_errors
    }
