"""Composes the messages about an incident for one channel."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import sqlalchemy as sa

from dagwatch.alerts.changes.alert_changes import describe_changes
from dagwatch.alerts.matchers import LabelledAlert
from dagwatch.alerts.notifications import templates
from dagwatch.alerts.notifications.messages import Message
from dagwatch.alerts.notifications.policy import MIN_FLAPPING_RECURRENCES, NotificationEvent
from dagwatch.alerts.notifications.routing import Router
from dagwatch.alerts.notifications.states import Changes
from dagwatch.alerts.parts import IncidentPart
from dagwatch.alerts.schemas import MAX_LISTED_ALERTS, build_incident_view
from dagwatch.alerts.silences import find_silences
from dagwatch.alerts.similar_incidents import describe_recurrence
from dagwatch.db.bulk import in_list
from dagwatch.db.tables.alerts import incident_events

_FOREIGN_TEXT = "No other channel receives it. Ask an administrator to open it, and to give its pipelines a team."
_SELECT_HAS_MOVED_ALERT = sa.select(
    sa.exists().where(
        incident_events.c.incident_id == sa.bindparam("incident_id"),
        incident_events.c.kind == "moved",
        in_list(incident_events.c.alert_id),
    )
)


@dataclass(frozen=True)
class MessageComposer:
    conn: sa.Connection
    router: Router
    # The part that the channel may see.
    part: IncidentPart
    public_url: str

    @cached_property
    def _items(self) -> Sequence[LabelledAlert]:
        """Silenced alerts are left out of the text, unless there is no other."""
        silenced_ids = find_silences(self.part.all_items, self.router.silences)
        return [item for item in self.part.items if item.alert.id not in silenced_ids] or self.part.items

    @property
    def _title(self) -> str:
        return self.part.title if len(self._items) == len(self.part.items) else self.part.format_title(self._items)

    @property
    def _recurrence(self) -> str | None:
        return describe_recurrence(self.conn, self.part)

    def compose_opened(self, dedup_keys: list[str], announced_items: Sequence[LabelledAlert]) -> Message:
        content = self._title, _FOREIGN_TEXT
        if self._select_visible(announced_items):
            is_flapping = self.part.incident.recurrence_count >= MIN_FLAPPING_RECURRENCES
            changes = describe_changes(self.conn, self._items[0].alert)
            content = templates.format_opened(
                self._title, self._items, self._recurrence, changes, is_flapping=is_flapping
            )
        return self._build_message("opened", content, dedup_keys, announced_items)

    def compose_update(self, dedup_keys: list[str], changes: Changes) -> Message:
        changes_by_id = {item.alert.id: change for item, change in changes}
        changed_items = [item for item, _ in changes]
        visible_changes = [(item, changes_by_id[item.alert.id]) for item in self._select_visible(changed_items)]
        content = self.part.format_title([]), _FOREIGN_TEXT
        if visible_changes:
            content = templates.format_update(self._title, self._items, visible_changes, self._recurrence)
        return self._build_message("grew", content, dedup_keys, changed_items)

    def compose_reminder(self, dedup_keys: list[str]) -> Message:
        content = self._title, _FOREIGN_TEXT
        if firing_items := [item for item in self._items if item.alert.is_firing]:
            open_duration = self.router.now - self.part.incident.opened_at
            content = templates.format_reminder(
                self._title, firing_items, open_duration, self.part.get_response().assignee
            )
        return self._build_message("reminder", content, dedup_keys, ())

    def compose_resolved(self, dedup_keys: list[str], held_alert_ids: Sequence[int]) -> Message:
        # The alerts that the rate limit held back come first, since this is the only message that names them.
        held_ids = set(held_alert_ids)
        held_items = [item for item in self._items if item.alert.id in held_ids]
        content = templates.format_resolved(self._title, [*held_items, *self._items], self.part.resolution or "")
        return self._build_message("resolved", content, dedup_keys, held_items)

    def _select_visible(self, items: Sequence[LabelledAlert]) -> list[LabelledAlert]:
        alert_ids = {item.alert.id for item in items}
        return [item for item in self.part.items if item.alert.id in alert_ids]

    def _build_message(
        self,
        event: NotificationEvent,
        content: tuple[str, str],
        dedup_keys: list[str],
        announced_items: Sequence[LabelledAlert],
    ) -> Message:
        incident_id, (title, text) = self.part.incident.id, content
        team_names = {team_id: team.name for team_id, team in self.router.teams.items()}
        view = build_incident_view(self.part, self.router.silences, team_names)
        announced = [item.alert.id for item in announced_items[:MAX_LISTED_ALERTS]]
        parameters = {"incident_id": incident_id, "ids": announced}
        if event != "resolved" and self.conn.scalar(_SELECT_HAS_MOVED_ALERT, parameters):
            text += "\nMoved from another incident, whose cause differs."
        if other_names := [team.name for team in view.teams if team.name and not team.is_visible]:
            text += f"\n{templates.sanitize_text(f'Shared with: {", ".join(other_names)}', 240)}"
        link = f"{self.public_url}/incident?id={incident_id}"
        return Message(
            str(uuid.uuid4()),
            event,
            title,
            text,
            link,
            list(dedup_keys),
            view.model_dump(mode="json"),
            announced=announced,
            acknowledge_link=None if event == "resolved" else f"{link}&acknowledge=1",
        )
