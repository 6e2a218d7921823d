"""The part of an incident that an access scope includes, and the response to it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from dagwatch.alerts.grouping import AlertGroup
from dagwatch.alerts.incidents import Incident, get_incident
from dagwatch.alerts.labels import load_labelled_alerts
from dagwatch.alerts.matchers import LabelledAlert
from dagwatch.alerts.notifications.templates import MANUAL_RESOLUTION, format_incident_title, format_resolution
from dagwatch.alerts.visibility import redact_shared_error
from dagwatch.auth.scope import UNRESTRICTED, AccessScope
from dagwatch.db.bulk import Row, in_list
from dagwatch.db.tables.alerts import team_responses
from dagwatch.domain.errors import NotFoundError

_FOREIGN_TITLE = "An incident in pipelines that this team does not own"


@dataclass(frozen=True)
class Response:
    acknowledged_at: datetime | None
    acknowledged_by: str | None
    assignee: str | None
    snoozed_until: datetime | None

    def is_snoozed(self, now: datetime) -> bool:
        return self.snoozed_until is not None and now < self.snoozed_until


@dataclass(frozen=True)
class IncidentPart:
    incident: Incident
    # The alerts of every team, cause first.
    all_items: Sequence[LabelledAlert]
    # The incident's rows of `team_responses` by team id.
    team_responses: Mapping[int, Row]
    scope: AccessScope = UNRESTRICTED

    @cached_property
    def items(self) -> Sequence[LabelledAlert]:
        if not self.scope.is_restricted:
            return self.all_items
        visible_items = (item for item in self.all_items if self.scope.has_any_team(item.team_ids))
        return [redact_shared_error(item, self.scope) for item in visible_items]

    @cached_property
    def is_whole(self) -> bool:
        return self.items == self.all_items

    @property
    def has_cause(self) -> bool:
        """Whether the part has the cause of the whole incident."""
        return self.items[:1] == self.all_items[:1] or self.incident.grouped_by == "error"

    @property
    def team_ids(self) -> frozenset[int] | None:
        """The teams on whose behalf the scope acts, or None if it acts on the whole incident."""
        if self.scope.team_ids is None:
            return None
        return self.scope.team_ids.intersection(team_id for item in self.items for team_id in item.team_ids)

    @cached_property
    def is_open(self) -> bool:
        return self.incident.status == "open" and (self.is_whole or any(item.alert.is_firing for item in self.items))

    @property
    def title(self) -> str:
        title: str = self.incident.title if self.is_whole else self.format_title(self.items)
        return title

    @property
    def resolution(self) -> str | None:
        if self.is_whole or self.is_open:
            resolution: str | None = self.incident.resolution
            return resolution
        if not self.items:
            return (
                "It is still open, and goes to other channels." if self.incident.status == "open" else "It has ended."
            )
        alerts = [item.alert for item in self.items]
        return MANUAL_RESOLUTION if any(alert.is_open for alert in alerts) else format_resolution(alerts)

    @property
    def resolved_at(self) -> datetime | None:
        if self.is_open or self.is_whole:
            resolved_at: datetime | None = self.incident.resolved_at
            return resolved_at
        return max((item.alert.cleared_at or self.incident.updated_at for item in self.items), default=None)

    def format_title(self, items: Sequence[LabelledAlert]) -> str:
        if not items:
            return _FOREIGN_TITLE
        group = AlertGroup(items[0].alert, [item.alert for item in items], self.incident.grouped_by)
        return format_incident_title(group, items[0].source)

    def restrict_to(self, scope: AccessScope) -> IncidentPart:
        return IncidentPart(self.incident, self.all_items, self.team_responses, scope)

    def count_alerts_by_team(self) -> Counter[int | None]:
        """The key None counts the alerts that no team owns."""
        return Counter(team_id for item in self.all_items for team_id in item.team_ids or [None])

    def get_response(self, items: Sequence[LabelledAlert] | None = None) -> Response:
        """A team's response counts if each firing alert of `items` has one. Otherwise the whole incident's does."""
        items = self.items if items is None else items
        firing_items = [item for item in items if item.alert.is_firing] or items
        team_sets = {item.team_ids for item in firing_items} if self.team_responses else set()

        def find_team_value(team_ids: frozenset[int], name: str) -> Any:
            rows = (
                row for key, row in self.team_responses.items() if key in team_ids and self.scope.has_any_team({key})
            )
            return next(filter(None, (getattr(row, name) for row in rows)), None)

        def get_value(name: str) -> Any:
            values = [find_team_value(team_ids, name) for team_ids in team_sets]
            team_value, incident_value = min(values) if values and all(values) else None, getattr(self.incident, name)
            if name == "snoozed_until" and team_value and incident_value:
                return max(team_value, incident_value)
            return team_value or incident_value

        return Response(*(get_value(field.name) for field in fields(Response)))


def load_parts(conn: sa.Connection, scope: AccessScope, incidents: Collection[Incident]) -> list[IncidentPart]:
    items = load_labelled_alerts(conn, incidents)
    responses: defaultdict[int, dict[int, Row]] = defaultdict(dict)
    query = sa.select(team_responses).where(in_list(team_responses.c.incident_id))
    for row in conn.execute(query, {"ids": [incident.id for incident in incidents]}):
        responses[row.incident_id][row.team_id] = row
    return [IncidentPart(incident, items[incident.id], responses[incident.id], scope) for incident in incidents]


def get_part(conn: sa.Connection, scope: AccessScope, incident_id: int) -> IncidentPart:
    """An incident with no alert in `scope` is reported like one that does not exist."""
    [part] = load_parts(conn, scope, [get_incident(conn, incident_id)])
    if scope.is_restricted and not part.items:
        raise NotFoundError(f"There is no incident {incident_id}.")
    return part
