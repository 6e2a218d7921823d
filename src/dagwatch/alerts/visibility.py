"""Which alerts and timeline events an access scope includes."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from dagwatch.alerts.matchers import LabelledAlert
from dagwatch.alerts.model import OUTAGE_KINDS
from dagwatch.auth.scope import AccessScope
from dagwatch.db.statements import build_json_contains
from dagwatch.db.tables.alerts import alerts, incident_events

# The text of these events names no pipeline.
_NEUTRAL_EVENT_KINDS = ("opened", "reopened", "merged", "acknowledged", "unacknowledged", "assigned", "snoozed")
_OTHER_EVENTS = incident_events.alias()


@lru_cache(maxsize=256)
def build_alert_condition(scope: AccessScope, *, entirely: bool = False) -> sa.ColumnElement[bool]:
    """An outage or an import error concerns every team with a DAG in its source or file, unless `entirely`."""
    if not scope.is_restricted:
        return sa.true()
    source_id, team_name = alerts.c.source_id, alerts.c.details["team"].as_string()
    return sa.case(
        (alerts.c.dag_id.is_not(None), scope.includes_dag_id(source_id, alerts.c.dag_id)),
        (team_name.is_not(None), scope.includes_team_name(team_name)),
        (alerts.c.kind == "import_error", scope.includes_file(source_id, alerts.c.subject, entirely=entirely)),
        (alerts.c.kind.in_(OUTAGE_KINDS), scope.includes_source(source_id, entirely=entirely)),
        else_=scope.includes_source(source_id, entirely=True),
    )


def build_team_condition(conn: sa.Connection, scope: AccessScope, team_ids: sa.Column[Any]) -> sa.ColumnElement[bool]:
    """Whether the JSON array in `team_ids` has a team of `scope`."""
    if scope.team_ids is None:
        return sa.true()
    return sa.or_(sa.false(), *(build_json_contains(conn, team_ids, str(team_id)) for team_id in scope.team_ids))


def build_event_condition(conn: sa.Connection, scope: AccessScope) -> sa.ColumnElement[bool]:
    """An event about a whole incident can name any of its pipelines, so it is hidden if the incident is shared."""
    if scope.team_ids is None:
        return sa.true()
    is_owned = build_alert_condition(scope, entirely=True)
    # An alert that has moved to another incident has left its events behind.
    is_shared = sa.exists().where(
        _OTHER_EVENTS.c.incident_id == incident_events.c.incident_id, _OTHER_EVENTS.c.alert_id == alerts.c.id, ~is_owned
    )
    return sa.case(
        (
            incident_events.c.alert_id.is_not(None),
            sa.exists().where(alerts.c.id == incident_events.c.alert_id, is_owned),
        ),
        (incident_events.c.team_ids.is_not(None), build_team_condition(conn, scope, incident_events.c.team_ids)),
        (incident_events.c.kind.in_(_NEUTRAL_EVENT_KINDS), sa.true()),
        else_=~is_shared,
    )


def redact_shared_error(item: LabelledAlert, scope: AccessScope) -> LabelledAlert:
    """An import error can quote its file and a sync's error can name any DAG, so they need access to all of those."""
    alert = item.alert
    if not alert.error or item.is_owned_by(scope):
        return item
    redacted_alert = replace(alert, error=None, diagnosis=None, summary=alert.summary.replace(f": {alert.error}", ""))
    return replace(
        item,
        alert=redacted_alert,
        dags=[dag for dag in item.dags if not dag.dag_id or scope.has_any_team(dag.team_ids)],
    )
