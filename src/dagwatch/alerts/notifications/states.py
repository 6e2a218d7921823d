"""What each channel has been told about an incident, and what it has yet to be told."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import sqlalchemy as sa

from dagwatch.alerts.matchers import LabelledAlert
from dagwatch.alerts.notifications.policy import compute_update_interval
from dagwatch.alerts.scope import Change, IncidentScope
from dagwatch.db.bulk import in_list
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.alerts import notification_states

Changes = list[tuple[LabelledAlert, Change]]


@dataclass
class NotificationState:
    incident_id: int
    channel_id: int
    dedup_keys: list[str]
    scope: IncidentScope
    notified_at: datetime
    summary_key: str | None = None
    held_alert_ids: list[int] = field(default_factory=list)
    message_count: int = 1
    reminded_at: datetime | None = None

    def find_changes(self, items: Iterable[LabelledAlert]) -> Changes:
        """Return the `items` that are news to the channel. A held alert remains news even if it has cleared."""
        held_ids = set(self.held_alert_ids)
        candidates = [item for item in items if item.alert.is_firing or item.alert.id in held_ids]
        return [(item, change) for item in candidates if (change := self.scope.find_change(item.alert))]

    def compute_due_time(self, changes: Changes, now: datetime) -> datetime:
        alert_changes = [(item.alert, change) for item, change in changes]
        interval = compute_update_interval(self.scope, alert_changes, self.message_count)
        # `notified_at` is in the future if the clock has stepped back.
        return self.notified_at + interval if self.notified_at <= now else now


def load_notification_states(
    conn: sa.Connection, incident_ids: Collection[int]
) -> defaultdict[int, dict[int, NotificationState]]:
    """Return the states by incident id and channel id."""
    query = sa.select(notification_states).where(in_list(notification_states.c.incident_id))
    states: defaultdict[int, dict[int, NotificationState]] = defaultdict(dict)
    for row in conn.execute(query, {"ids": list(incident_ids)}):
        state = states[row.incident_id][row.channel_id] = NotificationState(**row._asdict())
        state.scope = IncidentScope(row.scope)
    return states


def save_notification_states(conn: sa.Connection, states: Sequence[NotificationState]) -> None:
    upsert_rows(conn, notification_states, [vars(state) | {"scope": state.scope.to_json()} for state in states])


def delete_notification_state(conn: sa.Connection, state: NotificationState) -> list[str]:
    """Return the dedup keys to resolve. That of a summary is included once none of its incidents is left."""
    conn.execute(notification_states.delete().filter_by(incident_id=state.incident_id, channel_id=state.channel_id))
    other_states = sa.select(notification_states).filter_by(channel_id=state.channel_id, summary_key=state.summary_key)
    if state.summary_key and not conn.scalar(sa.select(other_states.exists())):
        return [state.summary_key, *state.dedup_keys]
    return state.dedup_keys


def merge_notification_states(conn: sa.Connection, merged_id: int, target_id: int) -> None:
    states = load_notification_states(conn, [merged_id, target_id])
    for channel_id, merged in states[merged_id].items():
        target = states[target_id].setdefault(channel_id, merged)
        target.incident_id = target_id
        if target is not merged:
            target.scope.add_scope(merged.scope)
            target.held_alert_ids += merged.held_alert_ids
            target.summary_key = target.summary_key or merged.summary_key
            target.dedup_keys += merged.dedup_keys
    conn.execute(notification_states.delete().filter_by(incident_id=merged_id))
    save_notification_states(conn, list(states[target_id].values()))
