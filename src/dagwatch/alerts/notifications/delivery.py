"""The delivery outbox. A message is marked sent after it is sent, so delivery is at least once."""

import uuid
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.alerts.notifications.channels import build_channel_condition, get_channel, load_channel_target
from dagwatch.alerts.notifications.messages import Message
from dagwatch.alerts.notifications.policy import NotificationEvent
from dagwatch.alerts.notifications.transports import send_message
from dagwatch.alerts.timeline import record_incident_event
from dagwatch.auth.scope import AccessScope
from dagwatch.connectors.retry import RequestError
from dagwatch.db.bulk import in_list
from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.pagination import Page, paginate_query
from dagwatch.db.tables.alerts import channels, deliveries, incidents
from dagwatch.db.tables.teams import team_channels
from dagwatch.domain.errors import ConflictError, DagwatchError, UpstreamError
from dagwatch.domain.retries import compute_backoff

INITIAL_BACKOFF_S = 5
MAX_BACKOFF_S = 600
# With the backoff above, retries continue for a little over a day.
MAX_ATTEMPTS = 155
MAX_RETRY_AFTER = timedelta(hours=1)

DeliveryStatus = Literal["pending", "sent", "failed"]


class Delivery(BaseModel):
    id: int
    channel: str
    incident_id: int | None
    event: NotificationEvent
    title: str
    status: DeliveryStatus
    attempts: int
    error: str | None
    created_at: datetime
    next_at: datetime | None
    sent_at: datetime | None


_SELECT_DELIVERIES = sa.select(
    channels.c.name.label("channel"), *(column for column in deliveries.c if column.name != "message")
).join_from(deliveries, channels)


def enqueue_message(
    conn: sa.Connection, channel_id: int, incident_id: int | None, message: Message, now: datetime
) -> None:
    row = _build_delivery_row(channel_id, message, now) | {
        "incident_id": incident_id,
        "status": "pending",
        "next_at": now,
    }
    conn.execute(deliveries.insert(), row)
    schedule_jobs(conn, JobKind.DELIVER_MESSAGES, [channel_id], now)


def deliver_next_message(db: Database, channel_id: int, now: datetime) -> datetime | None:
    """Send the channel's next message if it is due. Return the time of the next call, or None if none is pending."""
    earlier_deliveries = deliveries.alias()
    # Preserve the order per incident: "resolved" must not be sent before a pending "opened" or "summary".
    is_blocked = sa.exists().where(
        (earlier_deliveries.c.incident_id == deliveries.c.incident_id)
        | ((earlier_deliveries.c.event == "summary") & (deliveries.c.event != "opened")),
        earlier_deliveries.c.channel_id == channel_id,
        earlier_deliveries.c.status == "pending",
        earlier_deliveries.c.id < deliveries.c.id,
    )
    pending_query = sa.select(deliveries).where(deliveries.c.channel_id == channel_id, deliveries.c.status == "pending")
    with db.read() as conn:
        row = conn.execute(
            pending_query.where(~is_blocked).order_by(deliveries.c.next_at, deliveries.c.id).limit(1)
        ).first()
        paused_until: datetime | None = conn.scalar(sa.select(channels.c.paused_until).filter_by(id=channel_id))
    if row is None:
        return None
    # A pause is longer than MAX_RETRY_AFTER only if the clock has stepped back.
    if paused_until and now < paused_until <= now + MAX_RETRY_AFTER:
        return paused_until
    if row.next_at > now:
        next_at: datetime = row.next_at
        return next_at

    message = Message(**row.message)
    result_values: dict[str, Any] = {"status": "sent", "sent_at": now, "error": None, "next_at": None}
    paused_until = None
    if error := _try_delivery(db, channel_id, message, now):
        # Retry-After applies to every message of the channel.
        paused_until = now + timedelta(seconds=min(error.retry_after_s, MAX_RETRY_AFTER.total_seconds()))
        result_values = {"status": "failed", "error": str(error), "next_at": None}
        if error.is_retryable and row.attempts + 1 < MAX_ATTEMPTS:
            backoff = compute_backoff(row.attempts + 1, initial_s=INITIAL_BACKOFF_S, max_s=MAX_BACKOFF_S)
            result_values |= {"status": "pending", "next_at": max(now + backoff, paused_until)}
    with db.write() as conn:
        acquire_lock(conn, Lock.INCIDENTS)
        conn.execute(
            deliveries.update().where(deliveries.c.id == row.id).values(**result_values, attempts=row.attempts + 1)
        )
        conn.execute(channels.update().filter_by(id=channel_id).values(paused_until=paused_until))
        # A retry that fails is not news.
        if result_values["status"] != "pending" or row.attempts == 0:
            _record_attempt(conn, row.id, message.summarized, now)
    return now


def send_test_message(db: Database, name: str, now: datetime) -> None:
    """Send a test message synchronously and without retries, so that the caller gets the result."""
    with db.read() as conn:
        channel = get_channel(conn, name)
    message_id = str(uuid.uuid4())
    text = "Notifications will arrive here."
    message = Message(
        message_id, "test", "A test from Dagwatch", text, f"{db.settings.public_url}/incidents", [message_id]
    )
    error = _try_delivery(db, channel.id, message, now)
    result_values = {"status": "failed", "error": str(error)} if error else {"status": "sent", "sent_at": now}
    with db.write() as conn:
        conn.execute(
            deliveries.insert(), _build_delivery_row(channel.id, message, now) | result_values | {"attempts": 1}
        )
    if error:
        raise UpstreamError(f"The test message to channel {name!r} failed. {error}")


def retry_delivery(conn: sa.Connection, scope: AccessScope, delivery_id: int, now: datetime) -> None:
    update_statement = deliveries.update().where(deliveries.c.id == delivery_id, deliveries.c.status != "sent")
    update_statement = update_statement.where(
        deliveries.c.channel_id.in_(sa.select(channels.c.id).where(build_channel_condition(scope)))
    )
    channel_id = conn.scalar(update_statement.values(status="pending", next_at=now).returning(deliveries.c.channel_id))
    if channel_id is None:
        raise ConflictError(f"Delivery {delivery_id} has already been sent, or its channel was removed.")
    conn.execute(channels.update().filter_by(id=channel_id).values(paused_until=None))
    schedule_jobs(conn, JobKind.DELIVER_MESSAGES, [channel_id], now)


def list_deliveries(
    conn: sa.Connection,
    scope: AccessScope,
    *,
    incident_id: int | None = None,
    status: DeliveryStatus | None = None,
    cursor: str | None = None,
    limit: int = 100,
) -> Page[Delivery]:
    """Return a page of deliveries, newest first."""
    filters = {"incident_id": incident_id, "status": status}
    query = _SELECT_DELIVERIES.where(
        build_channel_condition(scope),
        *(deliveries.c[name] == value for name, value in filters.items() if value is not None),
    )
    return paginate_query(conn, query, [deliveries.c.id], cursor, limit, lambda row: Delivery(**row), descending=True)


def list_incident_deliveries(conn: sa.Connection, incident_ids: Collection[int]) -> list[Delivery]:
    """Return the deliveries about `incident_ids`, oldest first, including the summaries that list one."""
    is_summary = deliveries.c.incident_id.is_(None) & (deliveries.c.event == "summary")
    summary_query = _SELECT_DELIVERIES.add_columns(deliveries.c.message)
    summary_rows = conn.execute(summary_query.where(is_summary)).mappings()
    rows = [row for row in summary_rows if not set(incident_ids).isdisjoint(row["message"]["summarized"])]
    rows += conn.execute(_SELECT_DELIVERIES.where(deliveries.c.incident_id.in_(incident_ids))).mappings()
    return sorted((Delivery(**row) for row in rows), key=lambda delivery: delivery.id)


def find_last_attempted_delivery(conn: sa.Connection, channel_id: int) -> Delivery | None:
    attempted_query = _SELECT_DELIVERIES.where(deliveries.c.channel_id == channel_id, deliveries.c.attempts > 0)
    row = conn.execute(attempted_query.order_by(deliveries.c.id.desc()).limit(1)).mappings().first()
    return Delivery(**row) if row else None


def _record_attempt(conn: sa.Connection, delivery_id: int, summarized_ids: list[int], now: datetime) -> None:
    """Add the result of the latest attempt to the timeline of each incident that the message is about."""
    for delivery in conn.execute(_SELECT_DELIVERIES.where(deliveries.c.id == delivery_id)).all():
        kind, text = ("undelivered", delivery.error) if delivery.error else ("notified", delivery.title)
        query = sa.select(sa.func.coalesce(incidents.c.merged_into, incidents.c.id)).where(in_list(incidents.c.id))
        team_ids = conn.scalars(sa.select(team_channels.c.team_id).filter_by(channel_id=delivery.channel_id)).all()
        for incident_id in set(conn.scalars(query, {"ids": summarized_ids or [delivery.incident_id]})):
            record_incident_event(conn, incident_id, kind, f"{delivery.channel}: {text}", now, team_ids=team_ids)


def _build_delivery_row(channel_id: int, message: Message, now: datetime) -> dict[str, Any]:
    return {
        "channel_id": channel_id,
        "event": message.event,
        "title": message.title,
        "message": message,
        "created_at": now,
    }


def _try_delivery(db: Database, channel_id: int, message: Message, now: datetime) -> RequestError | None:
    try:
        with db.read() as conn:
            target = load_channel_target(conn, channel_id)
        send_message(target, message, now)
    except RequestError as error:
        return error
    except DagwatchError as error:
        return RequestError(str(error), is_retryable=True)
    return None
