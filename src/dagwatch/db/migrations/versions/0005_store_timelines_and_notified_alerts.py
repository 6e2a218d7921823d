"""Store diagnoses, whole timelines, why alerts and incidents ended, and what each channel and silence covers"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

from dagwatch.db.schema import EPOCH, Json, RowId, Text, Time

revision = "0005"
down_revision = "0004"

_TYPES: dict[str, Any] = {
    **dict.fromkeys(["at", "since", "cleared_at", "created_at", "sent_at", "notified_at", "due_at"], Time),
    **dict.fromkeys(["message", "scope", "alert_ids", "held_alert_ids"], Json),
}
_SLOW_KINDS = {"execution_time", "queue_time", "job_duration", "overrun", "creep", "check_warning"}
_LATE_KINDS = {"missed_run", "freshness", "stuck_queued", "deadline_at_risk"}

_Row = sa.Row[*tuple[Any, ...]]


def _build_table(name: str, column_names: str) -> sa.TableClause:
    return sa.table(name, *(sa.column(column, _TYPES.get(column)) for column in column_names.split()))


_ALERTS = _build_table("alerts", "id incident_id source_id kind dag_id task_id subject run_id summary since cleared_at")
_CHANNELS = _build_table("channels", "id name")
_DELIVERIES = _build_table("deliveries", "id channel_id incident_id event title error created_at sent_at message")
_EVENTS = _build_table("incident_events", "id incident_id at kind actor text alert_id run_id")
_INCIDENTS = _build_table("incidents", "id merged_into scope")
_JOBS = _build_table("queued_jobs", "kind key due_at failures")
_SILENCES = _build_table("silences", "id incident_id created_at alert_ids")
_SOURCES = _build_table("sources", "id name")
_STATES = _build_table("notification_states", "incident_id channel_id scope held_alert_ids notified_at")


def upgrade() -> None:
    conn = op.get_bind()
    alerts_by_incident = defaultdict(list)
    for alert in conn.execute(sa.select(_ALERTS).where(_ALERTS.c.incident_id.is_not(None)).order_by(_ALERTS.c.id)):
        alerts_by_incident[alert.incident_id].append(alert)
    deliveries = _list_deliveries(conn)
    _add_columns()
    _add_diagnoses(conn)
    _store_timelines(conn, alerts_by_incident, deliveries)
    _store_notified_scopes(conn, alerts_by_incident, deliveries)
    for silence in conn.execute(sa.select(_SILENCES).where(_SILENCES.c.incident_id.is_not(None))).all():
        alert_ids = [alert.id for alert in alerts_by_incident[silence.incident_id] if alert.since <= silence.created_at]
        conn.execute(_SILENCES.update().where(_SILENCES.c.id == silence.id).values(alert_ids=alert_ids))


def _add_columns() -> None:
    columns_by_table: dict[str, list[sa.Column[Any]]] = {
        "incidents": [
            sa.Column("resolution", Text),
            sa.Column("scope", Json),
            sa.Column("routings", Json),
            sa.Column("cause_key", Text),
            sa.Column("is_fixed_by_rerun", sa.Boolean, nullable=False, server_default=sa.false()),
        ],
        "alerts": [sa.Column("clear_reason", Text), sa.Column("diagnosis", Json)],
        "silences": [sa.Column("alert_ids", Json)],
        "channels": [
            sa.Column("fallback", sa.Boolean, nullable=False, server_default=sa.false()),
            sa.Column("paused_until", Time),
        ],
        "notification_states": [
            sa.Column("summary_key", Text),
            sa.Column("held_alert_ids", Json),
            sa.Column("message_count", sa.Integer, nullable=False, server_default="1"),
            sa.Column("notified_at", Time),
        ],
    }
    for table, columns in columns_by_table.items():
        for column in columns:
            op.add_column(table, column)
    op.drop_column("notification_states", "has_escalated")
    op.execute("UPDATE incidents SET resolution = 'The reason was not recorded.' WHERE status = 'resolved'")


def _add_diagnoses(conn: sa.Connection) -> None:
    key_names = ["run_pk", "task_id", "map_index", "try_number"]
    op.create_table(
        "try_diagnoses",
        sa.Column("run_pk", RowId, nullable=False),
        sa.Column("task_id", Text, nullable=False),
        sa.Column("map_index", sa.Integer, nullable=False),
        sa.Column("try_number", sa.Integer, nullable=False),
        sa.Column("input_versions", Json),
        sa.Column("diagnosis", Json, nullable=False),
        sa.ForeignKeyConstraint(
            key_names,
            [f"try_details.{name}" for name in key_names],
            name="fk_try_diagnoses_run_pk_task_id_map_index_try_number",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint(*key_names, name="pk_try_diagnoses"),
    )
    op.create_index("ix_incidents_cause_key_opened_at", "incidents", ["cause_key", "opened_at"])
    for kind, table in (("diagnose_old_tries", "runs"), ("diagnose_old_incidents", "incidents")):
        if max_id := conn.scalar(sa.text(f"SELECT max(id) FROM {table}")):
            conn.execute(_JOBS.insert().values(kind=kind, key=str(max_id + 1), due_at=datetime.now(UTC), failures=0))


def _list_deliveries(conn: sa.Connection) -> list[tuple[int, _Row]]:
    """Return (incident_id, delivery) for each incident that a delivery was about."""
    current_ids = {
        row.id: row.merged_into or row.id for row in conn.execute(sa.select(*_INCIDENTS.c["id", "merged_into"]))
    }
    summary = sa.case((_DELIVERIES.c.event == "summary", _DELIVERIES.c.message)).label("summary")
    query = sa.select(*(column for column in _DELIVERIES.c if column.name != "message"), summary, _CHANNELS.c.name)
    query = query.join(_CHANNELS, _CHANNELS.c.id == _DELIVERIES.c.channel_id).order_by(_DELIVERIES.c.id)
    return [
        (current_ids[incident_id], delivery)
        for delivery in conn.execute(query)
        for incident_id in (delivery.summary["summarized"] if delivery.summary else [delivery.incident_id])
        if incident_id in current_ids
    ]


def _store_timelines(
    conn: sa.Connection, alerts_by_incident: dict[int, list[_Row]], deliveries: list[tuple[int, _Row]]
) -> None:
    """Store the entries that were derived from alerts and deliveries, and renumber all entries by time."""
    events: list[dict[str, Any]] = []

    def add_event(incident_id: int, at: datetime, kind: str, text: str, **values: Any) -> None:
        defaults = {"actor": None, "alert_id": None, "run_id": None}
        events.append(defaults | {"incident_id": incident_id, "at": at, "kind": kind, "text": text} | values)

    source_names = {source.id: source.name for source in conn.execute(sa.select(_SOURCES))}
    for incident_id, alerts in alerts_by_incident.items():
        for alert in sorted(alerts, key=lambda alert: alert.kind != "task_failed"):
            label = (
                " / ".join(filter(None, [alert.dag_id, alert.task_id]))
                or alert.subject
                or source_names[alert.source_id]
            )
            text = f"{label}: {alert.summary}"
            add_event(incident_id, alert.since, "alert", text, alert_id=alert.id, run_id=alert.run_id)
            if alert.cleared_at:
                add_event(incident_id, alert.cleared_at, "cleared", label, alert_id=alert.id, run_id=alert.run_id)
    stored_events = sa.select(*_EVENTS.c["incident_id", "at", "kind", "text", "actor"]).order_by(_EVENTS.c.id)
    for event in conn.execute(stored_events):
        add_event(**event._asdict())
    for incident_id, delivery in deliveries:
        if delivery.sent_at:
            add_event(incident_id, delivery.sent_at, "notified", f"{delivery.name}: {delivery.title}")
        elif delivery.error:
            add_event(incident_id, delivery.created_at, "undelivered", f"{delivery.name}: {delivery.error}")

    op.drop_table("incident_events")
    op.create_table(
        "incident_events",
        sa.Column("id", RowId, nullable=False),
        sa.Column("incident_id", RowId),
        sa.Column("at", Time, nullable=False),
        sa.Column("kind", Text, nullable=False),
        sa.Column("actor", Text),
        sa.Column("text", Text, nullable=False),
        sa.Column("alert_id", RowId),
        sa.Column("run_id", Text),
        sa.Column("occurrence_digest", Text),
        sa.ForeignKeyConstraint(
            ["incident_id"], ["incidents.id"], name="fk_incident_events_incident_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_incident_events"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_incident_events_incident_id_id", "incident_events", ["incident_id", "id"])
    op.create_index("ix_incident_events_occurrence_digest", "incident_events", ["occurrence_digest"])
    if events:
        conn.execute(_EVENTS.insert(), sorted(events, key=lambda event: event["at"]))


def _store_notified_scopes(
    conn: sa.Connection, alerts_by_incident: dict[int, list[_Row]], deliveries: list[tuple[int, _Row]]
) -> None:
    """A channel knows the alerts that began before its last message. It is notified of the others after the upgrade."""
    last_times = {(incident_id, delivery.channel_id): delivery.created_at for incident_id, delivery in deliveries}
    for state in conn.execute(sa.select(*_STATES.c["incident_id", "channel_id"])).all():
        alerts = alerts_by_incident[state.incident_id]
        notified_at = last_times.get((state.incident_id, state.channel_id))
        scope = _build_scope(alert for alert in alerts if notified_at is None or alert.since <= notified_at)
        statement = _STATES.update().filter_by(**state._asdict())
        conn.execute(statement.values(scope=scope, held_alert_ids=[], notified_at=notified_at or EPOCH))


def _build_scope(alerts: Iterable[_Row]) -> dict[str, Any]:
    scope: dict[str, Any] = {}
    for alert in alerts:
        is_deadline = alert.kind.startswith("deadline_")
        key = f"deadline {alert.subject}" if is_deadline else f"{alert.source_id} {alert.dag_id or alert.subject}"
        subject = scope.setdefault(key, {"source_id": alert.source_id, "level": 0, "items": []})
        level = 0 if alert.kind in _SLOW_KINDS else 1 if alert.kind in _LATE_KINDS else 2
        subject["level"] = max(subject["level"], level)
        if alert.kind == "task_failed":
            subject["items"].append(alert.task_id)
        elif alert.kind == "check_failed":
            subject["items"].append(alert.subject)
        elif alert.kind in ("source_down", "scheduler_down", "queue_stalled"):
            subject["items"].append(alert.kind)
    return scope
