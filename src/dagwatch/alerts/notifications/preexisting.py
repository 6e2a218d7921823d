"""Finds incidents that began before the first sync. A first import may find hundreds, so they share one message."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from dagwatch.alerts.model import OUTAGE_KINDS
from dagwatch.alerts.notifications.policy import GROUP_WAIT
from dagwatch.catalog.watermarks import list_import_receipt_times
from dagwatch.db.tables.alerts import alerts, incidents
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.sources import sources

# An import error is timestamped when it is read, so one read this soon after the first sync counts as preexisting.
IMPORT_ERROR_GRACE = timedelta(minutes=2)
# An import that has sent no data for this long is treated as finished, even without a completed sync.
IMPORT_IDLE_TIMEOUT = timedelta(minutes=1)
MAX_IMPORT_WAIT = timedelta(minutes=15)

_FIRST_DAG_SEEN_AT = (
    sa.select(sa.func.min(dags.c.first_seen_at)).where(dags.c.source_id == sources.c.id).scalar_subquery()
)
_SELECT_SOURCES = sa.select(sources.c.id, sources.c.created_at, _FIRST_DAG_SEEN_AT)
_SELECT_OPEN_ALERTS = (
    sa.select(*alerts.c["incident_id", "source_id", "kind", "last_at"], incidents.c.opened_at)
    .join_from(alerts, incidents)
    .where(incidents.c.status == "open", incidents.c.severity == "page", alerts.c.cleared_at.is_(None))
)


@dataclass(frozen=True)
class PreexistingIncidents:
    incident_ids: set[int]
    # When the import that found these incidents is expected to have finished.
    ready_at: datetime


def find_preexisting_incidents(conn: sa.Connection, now: datetime) -> PreexistingIncidents:
    # A source may be created days before it receives any data.
    first_sync_times = {
        source_id: max(created_at, first_seen_at or created_at)
        for source_id, created_at, first_seen_at in conn.execute(_SELECT_SOURCES)
    }
    rows = conn.execute(_SELECT_OPEN_ALERTS).all()
    new_incident_ids = {
        row.incident_id
        for row in rows
        if not _is_preexisting(row.kind, row.last_at, first_sync_times.get(row.source_id))
    }
    preexisting_rows = [row for row in rows if row.incident_id not in new_incident_ids]
    if not preexisting_rows:
        return PreexistingIncidents(set(), now)
    newest_row = max(preexisting_rows, key=lambda row: row.opened_at)
    idle_deadlines = [time + IMPORT_IDLE_TIMEOUT for time in list_import_receipt_times(conn, newest_row.source_id)]
    ready_at = min(max([newest_row.opened_at + GROUP_WAIT, *idle_deadlines]), newest_row.opened_at + MAX_IMPORT_WAIT)
    return PreexistingIncidents({row.incident_id for row in preexisting_rows}, min(ready_at, now + GROUP_WAIT))


def _is_preexisting(kind: str, last_at: datetime, first_sync_at: datetime | None) -> bool:
    if first_sync_at is None or kind in OUTAGE_KINDS:
        return False
    return last_at < (first_sync_at + IMPORT_ERROR_GRACE if kind == "import_error" else first_sync_at)
