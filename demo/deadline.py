"""The demo's deadlines, backdated by three weeks so that they have statistics."""

from datetime import datetime, timedelta

from sqlalchemy import Connection

from dagwatch.catalog.sources import Source
from dagwatch.deadlines.store import save_deadline
from dagwatch.domain.deadlines import Dataset, DeadlineConfig
from demo.history import HISTORY_DURATION


def add_deadlines(conn: Connection, source: Source, now: datetime) -> None:
    """Call this after the simulated history has been ingested."""
    table = Dataset(namespace="postgres://warehouse:5432", name="shop.finance.daily_revenue")
    for deadline_config in (
        DeadlineConfig(name="Daily revenue", at="08:00", dataset=table),
        DeadlineConfig(name="Revenue report", at="09:00", days="weekdays", source=source.name, dag_id="revenue_report"),
    ):
        save_deadline(conn, deadline_config, now - HISTORY_DURATION + timedelta(days=1))
