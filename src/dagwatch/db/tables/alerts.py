"""Alerts, incidents, silences and notifications."""

from typing import Any

from sqlalchemy import Boolean, Column, ForeignKey, Index, Integer, Table, false

from dagwatch.db.schema import Json, RowId, Text, Time, foreign_key_column, metadata, primary_key_column


def _build_response_columns() -> list[Column[Any]]:
    return [
        Column("acknowledged_at", Time),
        Column("acknowledged_by", Text),
        Column("assignee", Text),
        Column("snoozed_until", Time),
    ]


incidents = Table(
    "incidents",
    metadata,
    primary_key_column(),
    # open, resolved or merged.
    Column("status", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("severity", Text, nullable=False),
    Column("grouped_by", Text),
    Column("cause_id", RowId, nullable=False),
    # A digest of the root cause's identity, used to detect a recurrence.
    Column("correlation_key", Text, nullable=False),
    Column("recurrence_count", Integer, nullable=False),
    Column("opened_at", Time, nullable=False),
    Column("updated_at", Time, nullable=False),
    *_build_response_columns(),
    Column("resolved_at", Time),
    # Null if the incident resolved automatically.
    Column("resolved_by", Text),
    Column("merged_into", RowId),
    # One sentence that says why the incident ended.
    Column("resolution", Text),
    # The IncidentScope of all alerts that the incident has had.
    Column("scope", Json),
    # The Routing of each channel id when the incident was last dispatched while open.
    Column("routings", Json),
    # Equal for incidents with the same cause.
    Column("cause_key", Text),
    Column("is_fixed_by_rerun", Boolean, nullable=False, server_default=false()),
    Index(None, "cause_key", "opened_at"),
    Index(None, "status", "opened_at", "id"),
    Index(None, "opened_at", "id"),
    Index(None, "correlation_key", "resolved_at"),
    sqlite_autoincrement=True,
)

# A team's response to its part of an incident. The same columns of `incidents` apply to every part.
team_responses = Table(
    "team_responses",
    metadata,
    foreign_key_column("incident_id", "incidents", primary_key=True),
    foreign_key_column("team_id", "teams", primary_key=True),
    *_build_response_columns(),
    # The time from which the delays of the team's escalation steps count.
    Column("escalation_started_at", Time),
)

alerts = Table(
    "alerts",
    metadata,
    primary_key_column(),
    foreign_key_column("incident_id", "incidents", nullable=True),
    foreign_key_column("source_id", "sources", nullable=True),
    Column("kind", Text, nullable=False),
    Column("dag_id", Text),
    Column("task_id", Text),
    Column("subject", Text, nullable=False),
    # A digest of the five columns above while the alert is open, then null.
    Column("open_key", Text, unique=True),
    # False once its incident has resolved, even if the alert itself is still open.
    Column("in_open_incident", Boolean, nullable=False),
    Column("run_id", Text),
    Column("first_run_id", Text),
    Column("map_index", Integer, nullable=False),
    Column("try_number", Integer),
    Column("occurrence_key", Text, nullable=False),
    Column("repeats", Integer, nullable=False),
    Column("since", Time, nullable=False),
    Column("last_at", Time, nullable=False),
    Column("last_good_at", Time),
    Column("cleared_at", Time),
    Column("clear_reason", Text),
    Column("summary", Text, nullable=False),
    Column("error", Text),
    Column("fingerprints", Json, nullable=False),
    Column("diagnosis", Json),
    Column("dataset", Json),
    Column("cause_task_keys", Json, nullable=False),
    Column("details", Json, nullable=False),
    Index(None, "incident_id"),
    Index(None, "in_open_incident"),
    Index(None, "source_id", "cleared_at", "dag_id"),
    Index(None, "dag_id", "incident_id"),
    sqlite_autoincrement=True,
)

# The timelines. Each is in the order of `id`, and is only appended to.
incident_events = Table(
    "incident_events",
    metadata,
    primary_key_column(),
    # Null until the event's alert has been grouped.
    foreign_key_column("incident_id", "incidents", nullable=True),
    Column("at", Time, nullable=False),
    Column("kind", Text, nullable=False),
    Column("actor", Text),
    Column("text", Text, nullable=False),
    # Not a foreign key, because an event outlives the source of its alert.
    Column("alert_id", RowId),
    Column("run_id", Text),
    # For an occurrence of an alert, a digest of the alert's key and the occurrence.
    Column("occurrence_digest", Text),
    # The teams whose part of the incident the event is about, unless it is about an alert or the whole incident.
    Column("team_ids", Json),
    Index(None, "incident_id", "id"),
    Index(None, "occurrence_digest"),
    sqlite_autoincrement=True,
)

silences = Table(
    "silences",
    metadata,
    primary_key_column(),
    # A silence applies to the alerts that `match` selects, or to the `alert_ids` that its incident had at `created_at`.
    foreign_key_column("incident_id", "incidents", nullable=True),
    Column("alert_ids", Json),
    # If set, the silence covers only the alerts of these teams.
    Column("team_ids", Json),
    Column("match", Json, nullable=False),
    Column("comment", Text, nullable=False),
    Column("created_by", Text, nullable=False),
    Column("created_at", Time, nullable=False),
    Column("starts_at", Time),
    # Null only if `window` is set.
    Column("ends_at", Time),
    Column("window", Json),
    Column("timezone", Text, nullable=False, server_default="UTC"),
    Column("ended_by", Text),
    # Unique among the rows without `ended_by`.
    Column("name", Text),
    Index(None, "ends_at"),
    sqlite_autoincrement=True,
)

channels = Table(
    "channels",
    metadata,
    primary_key_column(),
    Column("name", Text, nullable=False, unique=True),
    Column("type", Text, nullable=False),
    Column("service", Text, nullable=False),
    # Both are encrypted, because an Apprise URL contains a token.
    Column("url", Text, nullable=False),
    Column("secret", Text, nullable=False),
    Column("fallback", Boolean, nullable=False, server_default=false()),
    # The end of the receiver's latest Retry-After.
    Column("paused_until", Time),
    sqlite_autoincrement=True,
)

routes = Table(
    "routes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("match", Json, nullable=False),
    Column("channels", Json, nullable=False),
)

# What was last sent to a channel about an incident. Exists until the channel is notified of the resolution.
notification_states = Table(
    "notification_states",
    metadata,
    foreign_key_column("incident_id", "incidents", primary_key=True),
    foreign_key_column("channel_id", "channels", primary_key=True),
    Column("dedup_keys", Json, nullable=False),
    # The dedup key of the "summary" message that announced the incident, which other incidents share.
    Column("summary_key", Text),
    # The IncidentScope of the alerts that the channel has been notified of.
    Column("scope", Json, nullable=False),
    # The alerts that the rate limit is holding back.
    Column("held_alert_ids", Json),
    Column("message_count", Integer, nullable=False, server_default="1"),
    Column("notified_at", Time),
    Column("reminded_at", Time),
)

deliveries = Table(
    "deliveries",
    metadata,
    primary_key_column(),
    foreign_key_column("channel_id", "channels"),
    Column("incident_id", RowId, ForeignKey("incidents.id", ondelete="SET NULL")),
    Column("event", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("message", Json, nullable=False),
    # pending, sent or failed.
    Column("status", Text, nullable=False),
    Column("attempts", Integer, nullable=False, default=0),
    Column("error", Text),
    Column("created_at", Time, nullable=False),
    Column("next_at", Time),
    Column("sent_at", Time),
    Index(None, "channel_id", "status", "id"),
    Index(None, "channel_id", "id"),
    Index(None, "status", "id"),
    Index(None, "incident_id"),
    sqlite_autoincrement=True,
)

# The latest result of each data quality check.
checks = Table(
    "checks",
    metadata,
    # A digest of the dataset, the check's name and its column.
    Column("key", Text, primary_key=True),
    Column("passed", Boolean, nullable=False),
    Column("observed_at", Time, nullable=False),
    # The key of the open alert while the check is failing.
    Column("alert_key", Json),
)
