"""Notification policy: when the first message about an incident is due, and how often further ones may follow."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

from dagwatch.alerts.model import DEADLINE_KINDS, StoredAlert
from dagwatch.alerts.scope import Change, IncidentScope
from dagwatch.domain.retries import compute_backoff

# Long enough for a failed task, its run and related failures to be ingested and grouped.
GROUP_WAIT = timedelta(seconds=10)
# Failures are grouped by their cause, and the error or log that names it can arrive shortly after the failure.
ERROR_WAIT = timedelta(seconds=30)
# A problem that returns within FLAP_WINDOW of resolving is a recurrence. From the second one, it is flapping.
FLAP_WINDOW = timedelta(hours=12)
MIN_FLAPPING_RECURRENCES = 2
# The interval between two messages to a channel starts at one of these, and doubles with each message.
JOIN_INTERVAL_S = 60
NEW_ERROR_INTERVAL_S = 10
MAX_INTERVAL_S = 900

NotificationEvent = Literal["opened", "grew", "reminder", "resolved", "summary", "test"]


def compute_update_interval(
    notified_scope: IncidentScope, changes: Sequence[tuple[StoredAlert, Change]], message_count: int
) -> timedelta:
    """Return how long after the last of a channel's `message_count` messages it may be notified of `changes`."""
    known_count = notified_scope.subject_count
    joined_count = len({(alert.source_id, alert.dag_id) for alert, change in changes if change == "joined"})
    # Each of these can happen only a few times in one incident, so it needs no limit.
    if joined_count >= max(known_count, 4) or any(
        alert.level > notified_scope.level or alert.kind in DEADLINE_KINDS for alert, _ in changes
    ):
        return timedelta()
    has_new_error = any(change == "new_error" for _, change in changes)
    initial_s = NEW_ERROR_INTERVAL_S if has_new_error else JOIN_INTERVAL_S
    return compute_backoff(message_count, initial_s=initial_s, max_s=MAX_INTERVAL_S)
