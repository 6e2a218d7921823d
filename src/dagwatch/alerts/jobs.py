"""Jobs that group alerts into incidents, create notifications and deliver them."""

from datetime import datetime, timedelta

from dagwatch.alerts.error_diagnoses import diagnose_errors, store_error_diagnoses
from dagwatch.alerts.history_backfill import backfill_incidents, backfill_tries
from dagwatch.alerts.incidents import load_active_alerts, regroup_alerts
from dagwatch.alerts.lineage_lookup import load_downstream_ids
from dagwatch.alerts.notifications.delivery import deliver_next_message
from dagwatch.alerts.notifications.dispatch import dispatch_notifications
from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import Job, schedule_jobs_by_key

# Lineage that arrives after the alerts can still merge two incidents.
REGROUP_INTERVAL = timedelta(minutes=15)
# Each channel is served by a thread of its own, so that one that hangs delays no other.
MAX_CONCURRENT_CHANNELS = 500


def _group_alerts(db: Database, _keys: list[str], now: datetime) -> dict[str, datetime]:
    # Traversing a large graph is slow, so it must not block other writers.
    with db.read() as conn:
        active_alerts = load_active_alerts(conn)
        downstream_ids = load_downstream_ids(conn, active_alerts, {})
    diagnoses = diagnose_errors(alert for alert in active_alerts if alert.is_open)
    with db.write() as conn:
        store_error_diagnoses(conn, diagnoses, now)
        return {"": now + REGROUP_INTERVAL} if regroup_alerts(conn, downstream_ids, now) else {}


def _dispatch_notifications(db: Database, keys: list[str], now: datetime) -> None:
    """The empty key stands for all open incidents."""
    incident_ids = [int(key) for key in keys if key]
    with db.write() as conn:
        due_times = dispatch_notifications(conn, incident_ids, db.settings, now, is_full="" in keys)
        # The result of a job can only reschedule its own keys.
        schedule_jobs_by_key(
            conn, JobKind.DISPATCH_NOTIFICATIONS, {str(key or ""): due_at for key, due_at in due_times.items()}
        )


def _deliver_messages(db: Database, keys: list[str], now: datetime) -> dict[str, datetime]:
    return {key: due_at for key in keys if (due_at := deliver_next_message(db, int(key), now))}


JOBS = [
    Job(JobKind.GROUP_ALERTS, _group_alerts, is_ingestion=True),
    Job(JobKind.DISPATCH_NOTIFICATIONS, _dispatch_notifications, runs_at_start=True),
    Job(JobKind.DELIVER_MESSAGES, _deliver_messages, batch_size=1, max_threads=MAX_CONCURRENT_CHANNELS),
    Job(JobKind.DIAGNOSE_OLD_TRIES, backfill_tries),
    Job(JobKind.DIAGNOSE_OLD_INCIDENTS, backfill_incidents),
]
