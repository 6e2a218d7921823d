"""Worker heartbeats. The stored one distinguishes Dagwatch's downtime from Airflow's; the HTTP one is for monitors."""

import logging
from datetime import datetime, timedelta

import httpx2
import sqlalchemy as sa

from dagwatch.db.engine import Database
from dagwatch.db.schema import EPOCH
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.health import uptime

log = logging.getLogger(__name__)

RECORD_INTERVAL = timedelta(seconds=15)
SEND_INTERVAL = timedelta(seconds=60)


def get_up_since(conn: sa.Connection, now: datetime) -> datetime:
    """Return the start of the workers' current uptime. A restart and a suspended machine both reset it."""
    row = conn.execute(sa.select(uptime)).first()
    if row is None:
        return EPOCH
    up_since: datetime = row.since
    return now if now - row.alive_at > 3 * RECORD_INTERVAL else up_since


def record_heartbeat(db: Database, keys: list[str], now: datetime) -> dict[str, datetime]:
    with db.write() as conn:
        up_since = get_up_since(conn, now)
        upsert_rows(conn, uptime, [{"id": 1, "since": now if up_since == EPOCH else up_since, "alive_at": now}])
    return {"": now + RECORD_INTERVAL}


def send_heartbeat(db: Database, keys: list[str], now: datetime) -> dict[str, datetime]:
    if db.settings.heartbeat_url is None:
        return {}
    # The URL is a secret, so neither it nor the error message, which may contain it, is logged.
    try:
        with httpx2.stream("GET", db.settings.heartbeat_url.get_secret_value(), timeout=10) as response:
            if not response.is_success:
                log.warning("DAGWATCH_HEARTBEAT_URL responded with HTTP %s", response.status_code)
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        log.warning("Cannot reach DAGWATCH_HEARTBEAT_URL: %s", type(error).__name__)
    return {"": now + SEND_INTERVAL}
