"""Limits a DAG's watermark by the outages of Airflow and of Dagwatch itself."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from dagwatch.catalog.watermarks import SourceCoverage, Watermark
from dagwatch.db.bulk import Row
from dagwatch.db.schema import EPOCH
from dagwatch.db.tables.health import source_evaluation_states
from dagwatch.db.tables.sources import sources
from dagwatch.health.outages import get_scheduler_down_since
from dagwatch.health.rules import EffectiveRules, list_settings
from dagwatch.health.worker_heartbeat import get_up_since

# Airflow's default threshold for the age of a scheduler heartbeat.
SCHEDULER_HEARTBEAT_TIMEOUT = timedelta(seconds=30)

_SELECT_SOURCE = (
    sa.select(
        sources, *source_evaluation_states.c["task_started_at", "scheduler_alive_at", "outage_since", "recovered_at"]
    )
    .outerjoin(source_evaluation_states)
    .where(sources.c.id == sa.bindparam("source_id"))
)


@dataclass(frozen=True)
class SourceWatermark:
    id: int
    created_at: datetime
    # Up to this time all data has been received and Airflow was operational, so an unreported run did not happen.
    watermark: datetime
    # Data from before this time may be missing.
    complete_since: datetime
    has_heartbeat: bool
    # The current outage or, if there is none, the last one.
    outage_since: datetime | None
    recovered_at: datetime | None
    # False if the filter of each ingestion method excludes the DAG.
    is_covered: bool = True

    def was_down_between(self, start: datetime, end: datetime) -> bool:
        return self.outage_since is not None and self.outage_since < end and start < (self.recovered_at or end)


def load_source(conn: sa.Connection, source_id: int) -> Row | None:
    """Return the source's row with its evaluation state."""
    return conn.execute(_SELECT_SOURCE, {"source_id": source_id}).first()


def load_watermarks(
    conn: sa.Connection, source: Row, coverage: SourceCoverage, dags: Iterable[Row], now: datetime
) -> dict[int, SourceWatermark]:
    """Return the watermark of each of `dags`, by its row id. `source` is a result of `load_source`."""
    watermarks = {dag.id: coverage.get_watermark(dag) for dag in dags}
    # If scheduler_down is disabled, the watermark advances, so a scheduler outage is reported as missed runs.
    scheduler_down_since = get_scheduler_down_since(source, SCHEDULER_HEARTBEAT_TIMEOUT)
    if scheduler_down_since and not EffectiveRules(list_settings(conn), source.name).is_enabled("scheduler_down"):
        scheduler_down_since = None
    up_since = get_up_since(conn, now) if any(item.is_from_events for item in watermarks.values()) else EPOCH
    return {
        dag_pk: _limit_watermark(watermark, source, scheduler_down_since, up_since)
        for dag_pk, watermark in watermarks.items()
    }


def _limit_watermark(
    watermark: Watermark, source: Row, scheduler_down_since: datetime | None, up_since: datetime
) -> SourceWatermark:
    complete_until = watermark.complete_until
    if scheduler_down_since and watermark.has_heartbeat:
        complete_until = min(complete_until, scheduler_down_since)
    if source.outage_since and not source.recovered_at:
        complete_until = min(complete_until, source.outage_since)
    complete_since = up_since if watermark.is_from_events else EPOCH
    # Nothing sends the events of an outage again.
    if watermark.is_from_events and source.recovered_at and source.outage_since > watermark.events_only_since:
        complete_since = max(complete_since, source.recovered_at)
    return SourceWatermark(
        source.id,
        source.created_at,
        complete_until,
        complete_since,
        watermark.has_heartbeat,
        source.outage_since,
        source.recovered_at,
        watermark.is_covered,
    )
