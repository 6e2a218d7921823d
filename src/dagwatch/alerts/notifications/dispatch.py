"""Creates the messages that are due: it compares each channel's part of an incident with what it has been told."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import sqlalchemy as sa

from dagwatch.alerts.matchers import LabelledAlert
from dagwatch.alerts.notifications import templates
from dagwatch.alerts.notifications.composition import MessageComposer
from dagwatch.alerts.notifications.delivery import enqueue_message
from dagwatch.alerts.notifications.escalation import compute_reminder_time
from dagwatch.alerts.notifications.messages import Message
from dagwatch.alerts.notifications.policy import ERROR_WAIT, FLAP_WINDOW, GROUP_WAIT, MIN_FLAPPING_RECURRENCES
from dagwatch.alerts.notifications.preexisting import find_preexisting_incidents
from dagwatch.alerts.notifications.routing import Router, load_router
from dagwatch.alerts.notifications.states import (
    NotificationState,
    delete_notification_state,
    load_notification_states,
    save_notification_states,
)
from dagwatch.alerts.parts import IncidentPart, load_parts
from dagwatch.alerts.scope import IncidentScope
from dagwatch.alerts.silences import find_silences
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.db.bulk import in_list
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.alerts import incidents, team_responses
from dagwatch.settings import Settings

# All open incidents are dispatched this often, because the tags and owners that routes match can change.
FULL_DISPATCH_INTERVAL = timedelta(minutes=5)
# More reminders than this that are due together are replaced by one summary.
MAX_SEPARATE_REMINDERS = 3

# channel_id -> the messages that may be replaced by one summary.
_Batches = defaultdict[int, list[tuple[NotificationState, Message]]]


def dispatch_notifications(
    conn: sa.Connection, incident_ids: Collection[int], settings: Settings, now: datetime, *, is_full: bool = False
) -> dict[int | None, datetime]:
    """Enqueue the due messages of `incident_ids`, and with `is_full` those of all other open incidents.

    Return when to dispatch each deferred incident again. The key None stands for all open incidents.
    """
    acquire_lock(conn, Lock.INCIDENTS)
    dispatcher = _Dispatcher(conn, load_router(conn, now), settings, now)
    preexisting, requested_ids = find_preexisting_incidents(conn, now), set(incident_ids)
    open_ids = set(conn.scalars(sa.select(incidents.c.id).filter_by(status="open")))
    other_ids = open_ids - requested_ids if is_full else set()
    dispatcher.dispatch_incidents(requested_ids - preexisting.incident_ids)
    if preexisting.ready_at > now:
        waiting_ids = (requested_ids | other_ids) & preexisting.incident_ids
        dispatcher.due_times |= dict.fromkeys(waiting_ids, preexisting.ready_at)
        other_ids -= preexisting.incident_ids
    elif requested_ids & preexisting.incident_ids:
        dispatcher.dispatch_with_summary(preexisting.incident_ids, is_import=True)
        other_ids -= preexisting.incident_ids
    dispatcher.dispatch_with_summary(other_ids, is_import=False)
    dispatcher.send_reminders()
    if open_ids:
        dispatcher.defer_dispatch(None, now + FULL_DISPATCH_INTERVAL)
    return dispatcher.due_times


def get_ready_at(part: IncidentPart) -> datetime:
    """Return the time before which no message about the incident's current status is sent."""
    incident = part.incident
    opened_at: datetime = incident.opened_at
    if incident.status == "resolved":
        resolved_at: datetime = incident.resolved_at
        is_flapping = incident.recurrence_count >= MIN_FLAPPING_RECURRENCES and not incident.resolved_by
        return resolved_at + FLAP_WINDOW if is_flapping else resolved_at
    is_error_pending = any(item.alert.is_diagnosis_pending for item in part.items[:1])
    return opened_at + (ERROR_WAIT if is_error_pending else GROUP_WAIT)


@dataclass
class _Dispatcher:
    conn: sa.Connection
    router: Router
    settings: Settings
    now: datetime
    due_times: dict[int | None, datetime] = field(default_factory=dict)
    _reminders: _Batches = field(default_factory=lambda: defaultdict(list))

    def dispatch_with_summary(self, incident_ids: Collection[int], *, is_import: bool) -> None:
        """Send one summary instead of several "opened" messages to a channel."""
        opened_messages: _Batches = defaultdict(list)
        self.dispatch_incidents(incident_ids, opened_messages, skips_delay=is_import)
        for batch in opened_messages.values():
            if len(batch) == 1:
                self._enqueue_message(*batch[0])
                continue
            key = str(uuid.uuid4())
            self._enqueue_summary(batch, "began before monitoring started" if is_import else "are already open", key)
            for state, _ in batch:
                state.summary_key = key
            save_notification_states(self.conn, [state for state, _ in batch])

    def send_reminders(self) -> None:
        for batch in self._reminders.values():
            if len(batch) > MAX_SEPARATE_REMINDERS:
                # A pager already has an alert with this key, so the summary opens none that would need resolving.
                self._enqueue_summary(batch, "are still open", batch[0][0].summary_key or batch[0][0].dedup_keys[-1])
            else:
                for state, message in batch:
                    self._enqueue_message(state, message)

    def dispatch_incidents(
        self, incident_ids: Collection[int], opened_messages: _Batches | None = None, *, skips_delay: bool = False
    ) -> None:
        """If `opened_messages` is given, "opened" messages are added to it instead of being enqueued."""
        if not incident_ids:
            return
        query = sa.select(incidents).where(in_list(incidents.c.id), incidents.c.status != "merged")
        rows = self.conn.execute(query.order_by(incidents.c.id), {"ids": list(incident_ids)}).all()
        states_by_incident = load_notification_states(self.conn, incident_ids)
        for part in load_parts(self.conn, UNRESTRICTED, rows):
            incident, ready_at = part.incident, get_ready_at(part)
            states = states_by_incident[incident.id]
            # `updated_at` is in the future if the clock has stepped back.
            if incident.updated_at <= self.now < ready_at and not skips_delay:
                self.defer_dispatch(incident.id, ready_at)
            elif incident.status == "resolved":
                for state in states.values():
                    self._send_resolved(self._create_composer(part, state.channel_id), state)
            else:
                self._dispatch_open_incident(part, states, opened_messages)

    def defer_dispatch(self, incident_id: int | None, due_at: datetime) -> None:
        self.due_times[incident_id] = min(due_at, self.due_times.get(incident_id, due_at))

    def _dispatch_open_incident(
        self, part: IncidentPart, states: dict[int, NotificationState], opened_messages: _Batches | None
    ) -> None:
        incident = part.incident
        routed_by_channel = self.router.route_alerts(part, states)
        routings = {str(channel_id): routed.routing.model_dump() for channel_id, routed in routed_by_channel.items()}
        if routings != incident.routings:
            self.conn.execute(incidents.update().filter_by(id=incident.id).values(routings=routings))
        silences_by_alert = find_silences(part.items, self.router.silences)
        for silence in silences_by_alert.values():
            self.defer_dispatch(incident.id, silence.ends_at)
        self._track_escalations(part, [item for item in part.items if item.alert.id not in silences_by_alert])
        for channel_id, routed in routed_by_channel.items():
            composer, state = self._create_composer(part, channel_id), states.get(channel_id)
            firing_items = [item for item in routed.items if item.alert.is_firing]
            if routed.due_at:
                self.defer_dispatch(incident.id, routed.due_at)
            # A team's channel can be the fallback for alerts outside its part. A silence does not resolve those.
            if state and not (firing_items or composer.part.is_open or routed.has_silenced_alerts):
                self._send_resolved(composer, state)
            elif state:
                self._send_update(composer, state, routed.items)
                self._remind_channel(composer, state, firing_items)
            elif firing_items:
                scope = IncidentScope().add_alerts(item.alert for item in firing_items)
                dedup_key = f"dagwatch-{incident.id}-{int(incident.opened_at.timestamp())}"
                state = NotificationState(incident.id, channel_id, [dedup_key], scope, self.now)
                save_notification_states(self.conn, [state])
                message = composer.compose_opened(state.dedup_keys, firing_items)
                if opened_messages is None:
                    self._enqueue_message(state, message)
                else:
                    opened_messages[channel_id].append((state, message))
                self._remind_channel(composer, state, firing_items)

    def _track_escalations(self, part: IncidentPart, unsilenced_items: Sequence[LabelledAlert]) -> None:
        """A team's escalation runs for as long as it has an unacknowledged, unsilenced alert."""
        sent_items = (item for item in unsilenced_items if item.alert.is_firing and not item.alert.is_below_threshold)
        team_ids = {team_id for item in sent_items for team_id in item.team_ids}
        rows = []
        for team_id in team_ids | part.team_responses.keys():
            stored = part.team_responses.get(team_id)
            stored_start = stored and stored.escalation_started_at
            is_acknowledged = part.incident.acknowledged_by or (stored and stored.acknowledged_by)
            start = min(stored_start or self.now, self.now) if team_id in team_ids and not is_acknowledged else None
            if start != stored_start:
                rows.append({"incident_id": part.incident.id, "team_id": team_id, "escalation_started_at": start})
        upsert_rows(self.conn, team_responses, rows)

    def _send_update(self, composer: MessageComposer, state: NotificationState, items: Sequence[LabelledAlert]) -> None:
        previous_values = state.scope.to_json(), state.held_alert_ids
        changes, held_ids = state.find_changes(items), set()
        if changes and (due_at := state.compute_due_time(changes, self.now)) > self.now:
            self.defer_dispatch(state.incident_id, due_at)
            held_ids = {item.alert.id for item, _ in changes}
        elif changes:
            state.message_count, state.notified_at = state.message_count + 1, self.now
            if any(change == "new_error" for _, change in changes):
                # A pager ignores a second trigger of a key that someone has acknowledged.
                state.dedup_keys.append(f"{state.dedup_keys[0]}-{state.message_count}")
            self._enqueue_message(state, composer.compose_update(state.dedup_keys, changes))
            state.scope.add_alerts(item.alert for item, _ in changes)
        state.scope.add_alerts(item.alert for item in items if item.alert.is_firing and item.alert.id not in held_ids)
        state.held_alert_ids = sorted(held_ids)
        if (state.scope.to_json(), state.held_alert_ids) != previous_values:
            save_notification_states(self.conn, [state])

    def _remind_channel(
        self, composer: MessageComposer, state: NotificationState, firing_items: Sequence[LabelledAlert]
    ) -> None:
        if not firing_items:
            return
        policies = [self.router.teams[team_id].escalation for team_id in composer.part.team_ids or ()]
        arguments = policies, self.settings.reminder_minutes, composer.part.get_response(firing_items)
        due_at = compute_reminder_time(*arguments, max(state.notified_at, state.reminded_at or state.notified_at))
        if due_at and due_at <= self.now:
            state.reminded_at = self.now
            save_notification_states(self.conn, [state])
            self._reminders[state.channel_id].append((state, composer.compose_reminder(state.dedup_keys)))
            due_at = compute_reminder_time(*arguments, self.now)
        if due_at:
            self.defer_dispatch(None, due_at)

    def _send_resolved(self, composer: MessageComposer, state: NotificationState) -> None:
        dedup_keys = delete_notification_state(self.conn, state)
        self._enqueue_message(state, composer.compose_resolved(dedup_keys, state.held_alert_ids))

    def _create_composer(self, part: IncidentPart, channel_id: int) -> MessageComposer:
        channel_part = part.restrict_to(self.router.scopes[channel_id])
        return MessageComposer(self.conn, self.router, channel_part, self.settings.public_url)

    def _enqueue_message(self, state: NotificationState, message: Message) -> None:
        enqueue_message(self.conn, state.channel_id, state.incident_id, message, self.now)

    def _enqueue_summary(self, batch: Sequence[tuple[NotificationState, Message]], predicate: str, key: str) -> None:
        title, text = templates.format_summary([message.title for _, message in batch], predicate)
        link, summarized = f"{self.settings.public_url}/incidents", [state.incident_id for state, _ in batch]
        summary = Message(str(uuid.uuid4()), "summary", title, text, link, [key], summarized=summarized)
        enqueue_message(self.conn, batch[0][0].channel_id, None, summary, self.now)
