"""Groups the changes that happened together into deploys, and finds the incidents that followed each."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.alerts.changes.alert_changes import UNCOMPARED_KINDS, load_alert_changes
from dagwatch.alerts.changes.comparison import Difference, list_differences
from dagwatch.alerts.changes.formatting import ChangeView, build_changes, format_labels
from dagwatch.alerts.changes.visibility import Visibility, load_visibility
from dagwatch.alerts.parts import load_parts
from dagwatch.alerts.schemas import IncidentView, build_incident_view
from dagwatch.alerts.silences import list_active_silences
from dagwatch.alerts.store import load_alerts
from dagwatch.alerts.visibility import build_alert_condition
from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.sources import find_source_by_id
from dagwatch.catalog.teams import load_team_names
from dagwatch.catalog.versions import load_transitions
from dagwatch.db.schema import EPOCH, MICROSECOND
from dagwatch.db.tables.alerts import alerts, incidents
from dagwatch.db.tables.catalog import dags
from dagwatch.domain.errors import NotFoundError
from dagwatch.domain.versions import Transition, group_deploys

# A deploy's other changes are searched this long before and after a known one.
MAX_DEPLOY_DURATION = timedelta(hours=1)
MAX_DEPLOYS_PER_INCIDENT = 5
MAX_COMPARED_INCIDENTS = 500
# The ids of a source and the microseconds since 1970 at which one of the deploy's changes was seen.
DEPLOY_ID_PATTERN = r"^[0-9]{1,18}-[0-9]{1,17}$"


class DeployLink(BaseModel):
    id: str
    at: datetime
    summary: str


class Deploy(DeployLink):
    source: str
    changes: list[ChangeView]
    # The incidents whose DAG it changed between the last good run and the problem, oldest first.
    incidents: list[IncidentView]
    # Whether only the first MAX_COMPARED_INCIDENTS incidents after the deploy were compared with it.
    is_truncated: bool


def list_deploy_links(
    conn: sa.Connection, visibility: Visibility, transitions: Iterable[Transition]
) -> list[DeployLink]:
    """Returns the latest deploys that made `transitions`, newest first."""
    links: list[DeployLink] = []
    remaining = {(item.seen_at, item.key) for item in transitions if _is_deployed(item)}
    while remaining and len(links) < MAX_DEPLOYS_PER_INCIDENT:
        remaining.remove(latest := max(remaining))
        if deploy := _find_deploy(conn, visibility, latest[0]):
            remaining -= {(item.seen_at, item.key) for item in deploy}
            links.append(_build_link(visibility.source_id, deploy, _list_deploy_differences(conn, visibility, deploy)))
    return links


def load_deploy(conn: sa.Connection, scope: AccessScope, deploy_id: str, now: datetime) -> Deploy:
    """An id stays valid if an earlier change of the deploy arrives later. The result then has another id."""
    source_id, microseconds = map(int, deploy_id.split("-"))
    source, visibility = find_source_by_id(conn, source_id), load_visibility(conn, scope, source_id)
    if not source or not (deploy := _find_deploy(conn, visibility, EPOCH + microseconds * MICROSECOND)):
        raise NotFoundError(f"There is no deploy {deploy_id}.")
    differences = _list_deploy_differences(conn, visibility, deploy)
    incident_ids, is_truncated = _find_incident_ids(conn, scope, source_id, deploy)
    rows = conn.execute(sa.select(incidents).where(incidents.c.id.in_(incident_ids)).order_by(incidents.c.id)).all()
    silences, team_names = list_active_silences(conn, now), load_team_names(conn)
    return Deploy(
        **dict(_build_link(source_id, deploy, differences)),
        source=source.name,
        changes=build_changes(conn, visibility, differences),
        incidents=[build_incident_view(part, silences, team_names) for part in load_parts(conn, scope, rows)],
        is_truncated=is_truncated,
    )


def _is_deployed(transition: Transition) -> bool:
    """A DAG that is generated from data gets new versions without a deploy."""
    return transition.key.kind != "dag_version"


def _find_deploy(conn: sa.Connection, visibility: Visibility, seen_at: datetime) -> list[Transition] | None:
    """Returns None unless a deploy includes `seen_at` and has a visible change."""
    start, end = seen_at - MAX_DEPLOY_DURATION, seen_at + MAX_DEPLOY_DURATION
    for deploy in reversed(
        group_deploys(filter(_is_deployed, load_transitions(conn, visibility.source_id, start, end)))
    ):
        if deploy[0].seen_at <= seen_at <= deploy[-1].seen_at:
            return deploy if any(visibility.includes_series(transition.key) for transition in deploy) else None
    return None


def _list_deploy_differences(
    conn: sa.Connection, visibility: Visibility, deploy: Sequence[Transition]
) -> list[Difference]:
    dag_filelocs = set(conn.scalars(sa.select(dags.c.fileloc).filter_by(source_id=visibility.source_id)))
    return list_differences((item for item in deploy if visibility.includes_series(item.key)), dag_filelocs)


def _build_link(source_id: int, deploy: Sequence[Transition], differences: Sequence[Difference]) -> DeployLink:
    return DeployLink(
        id=f"{source_id}-{(deploy[0].seen_at - EPOCH) // MICROSECOND}",
        at=min(transition.latest_at for transition in deploy),
        summary=format_labels(differences),
    )


def _find_incident_ids(
    conn: sa.Connection, scope: AccessScope, source_id: int, deploy: Sequence[Transition]
) -> tuple[list[int], bool]:
    """Also returns whether more than MAX_COMPARED_INCIDENTS incidents can have followed `deploy`."""
    query = (
        sa.select(alerts.c.id)
        .join(incidents, (incidents.c.id == alerts.c.incident_id) & (incidents.c.cause_id == alerts.c.id))
        .where(alerts.c.source_id == source_id, alerts.c.kind.not_in(UNCOMPARED_KINDS))
        .where(build_alert_condition(scope))
        .where(alerts.c.since >= min(transition.earliest_at for transition in deploy))
        .where(sa.func.coalesce(alerts.c.last_good_at, EPOCH) < deploy[-1].seen_at)
    )
    alert_ids = conn.scalars(query.order_by(alerts.c.since).limit(MAX_COMPARED_INCIDENTS + 1)).all()
    transitions = set(deploy)
    incident_ids = [
        alert.incident_id
        for alert in load_alerts(conn, alerts.c.id.in_(alert_ids[:MAX_COMPARED_INCIDENTS]))
        if alert.incident_id
        and (changes := load_alert_changes(conn, alert))
        and not transitions.isdisjoint(changes.comparison.transitions)
    ]
    return incident_ids, len(alert_ids) > MAX_COMPARED_INCIDENTS
