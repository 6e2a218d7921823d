"""Keeps the teams' responses to an incident up to date as the incident changes."""

from collections.abc import Sequence

import sqlalchemy as sa

from dagwatch.alerts.model import StoredAlert
from dagwatch.alerts.visibility import build_alert_condition
from dagwatch.auth.scope import AccessScope
from dagwatch.db.bulk import in_list
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.alerts import alerts, team_responses


def reset_team_responses(conn: sa.Connection, incident_id: int, changed_alerts: Sequence[StoredAlert]) -> list[int]:
    """Clear the acknowledgement and snooze of the teams whose alerts have a new error. Return those that had one."""
    if not changed_alerts:
        return []
    parameters, acknowledged_team_ids = {"ids": [alert.id for alert in changed_alerts]}, []
    for response in conn.execute(sa.select(team_responses).filter_by(incident_id=incident_id)).all():
        is_owned = build_alert_condition(AccessScope(frozenset([response.team_id])))
        if conn.scalar(sa.select(sa.exists().where(in_list(alerts.c.id), is_owned)), parameters):
            statement = team_responses.update().filter_by(incident_id=incident_id, team_id=response.team_id)
            conn.execute(statement.values(acknowledged_at=None, acknowledged_by=None, snoozed_until=None))
            acknowledged_team_ids += [response.team_id] if response.acknowledged_by else []
    return acknowledged_team_ids


def merge_team_responses(conn: sa.Connection, merged_id: int, target_id: int) -> None:
    """Each value of the target incident is kept, and a missing one is taken from the merged incident."""
    query = sa.select(team_responses).where(team_responses.c.incident_id.in_([merged_id, target_id]))
    rows_by_team: dict[int, dict[str, object]] = {}
    for row in conn.execute(query.order_by(team_responses.c.incident_id == merged_id)).mappings():
        first = rows_by_team.get(row["team_id"], row)
        rows_by_team[row["team_id"]] = {name: first[name] or row[name] for name in row} | {"incident_id": target_id}
    conn.execute(team_responses.delete().filter_by(incident_id=merged_id))
    upsert_rows(conn, team_responses, list(rows_by_team.values()))
