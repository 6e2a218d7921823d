"""Answers up to when a source's data is complete, and for which DAGs.

This is the only module that reads the state of the ingestion methods or decides which of them is authoritative.
`load_coverage` runs the queries, and `SourceCoverage` decides without any.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from dagwatch.catalog.filtered_senders import FilteredSender, list_unreplaced_senders, load_filtered_senders
from dagwatch.db.bulk import Row
from dagwatch.db.schema import EPOCH
from dagwatch.db.tables.catalog import runs
from dagwatch.db.tables.pull import syncs
from dagwatch.db.tables.sources import ingestion_methods, sources
from dagwatch.domain.facts import IngestionMethod
from dagwatch.domain.lineage_facts import Origin
from dagwatch.domain.sources import SourceOptions

MIN_SOURCE_TIMEOUT = timedelta(minutes=2)
EVENT_DELAY = timedelta(minutes=1)
# A method that has sent nothing for this long no longer supersedes the less detailed data of another method.
PERIODIC_METHOD_IDLE_TIMEOUT = timedelta(hours=1)
OTHER_METHOD_IDLE_TIMEOUT = timedelta(days=2)

# These send no heartbeat and no snapshot of DAGs, and they drop the events that they cannot deliver.
_EVENT_METHODS = ("openlineage", "odd")
# Ingestion methods report different inlets and outlets. Separate origins stop one from retiring another's edges.
_INLET_ORIGINS: dict[IngestionMethod | None, Origin] = {
    None: "declared",
    "plugin": "declared",
    "pull": "asset",
    "extract": "asset",
    "openlineage": "openlineage",
    "odd": "odd",
}

_SELECT_METHODS = (
    sa.select(ingestion_methods, sources.c.url)
    .join_from(ingestion_methods, sources)
    .where(sources.c.id == sa.bindparam("source_id"))
    .order_by(ingestion_methods.c.method)
)
_SELECT_LATEST_RUN_SEEN_AT = (
    sa.select(runs.c.first_seen_at)
    .where(runs.c.source_id == sa.bindparam("source_id"))
    .order_by(runs.c.sort_at.desc())
    .limit(1)
)
_SELECT_SYNC = sa.select(syncs).where(syncs.c.source_id == sa.bindparam("source_id"))


class Watermark(NamedTuple):
    # Everything that happened before this time has been received. EPOCH if that is not known of any time.
    complete_until: datetime = EPOCH
    # When the next heartbeat is overdue. None if `complete_until` does not come from a heartbeat.
    stale_at: datetime | None = None
    # Events that were sent while Dagwatch was down are lost.
    is_from_events: bool = False
    # False if the filter of each ingestion method excludes the DAG.
    is_covered: bool = True
    # With `is_from_events`: when the other methods last sent data.
    events_only_since: datetime = EPOCH

    @property
    def has_heartbeat(self) -> bool:
        return self.stale_at is not None


class MethodTiming(NamedTuple):
    last_received_at: datetime
    watermark: datetime
    # 0 for an ingestion method that is not periodic.
    interval_s: float


class IngestionStatus(NamedTuple):
    # One for each ingestion method that the source still uses.
    timings: Sequence[MethodTiming]
    # The latest heartbeat of any method.
    watermark: datetime
    sync_error: str | None
    # When this status must be loaded again even if no data arrives.
    recheck_at: datetime | None
    # The periodic senders that each cover a part of the DAGs, if there are several.
    partial_senders: Sequence[FilteredSender] = ()
    # The latest receipt, if the source depends on events and no periodic method would reveal its outage.
    idle_since: datetime | None = None


@dataclass(frozen=True)
class SourceCoverage:
    # Rows of ingestion_methods.
    methods: Sequence[Row]
    # A method without senders covers all DAGs.
    senders_by_method: dict[str, list[FilteredSender]]
    # When the latest run was first seen. None unless the source could have switched to events.
    latest_run_seen_at: datetime | None

    def get_watermark(self, dag: Row) -> Watermark:
        """`dag` needs `dag_id` and `is_active`. No snapshot lists an inactive DAG, so every method covers it."""
        methods = [sender for row in self.methods for sender in self._list_covering_senders(row, dag)]
        if (
            synced := [(row.watermark, row.interval_s or 0) for row in methods if row.watermark]
        ) and not self._has_switched_to_events(methods):
            watermark, interval_s = max(synced)
            return Watermark(watermark, watermark + get_heartbeat_timeout(interval_s))
        if event_times := [row.last_received_at for row in methods if row.method in _EVENT_METHODS]:
            other_times = [row.last_received_at for row in methods if row.method not in _EVENT_METHODS]
            return Watermark(
                max(event_times) - EVENT_DELAY, is_from_events=True, events_only_since=max(other_times, default=EPOCH)
            )
        return Watermark(is_covered=bool(methods) or not self.methods)

    def get_ingestion_status(self, source: Row, sync: Row | None, now: datetime) -> IngestionStatus:
        """`sync` is the row of the source's latest pull."""
        watermark = max((row.watermark for row in self.methods if row.watermark), default=EPOCH)
        # Only the first event after an idle period triggers an evaluation of the source.
        recheck_at = now + EVENT_DELAY if self.methods and not source.url else None
        methods = self.methods
        if self._has_switched_to_events(methods):
            methods = [row for row in methods if is_event_method(row.method)]
        # A method that stopped sending while an unfiltered one kept completing syncs has been replaced.
        replaced_at = max((row.watermark for row in methods if row.watermark and not row.is_filtered), default=EPOCH)
        timings = [
            MethodTiming(row.last_received_at, row.watermark or row.last_received_at, row.interval_s or 0)
            for row in methods
            if row.method != "pull" and row.last_received_at >= replaced_at - MIN_SOURCE_TIMEOUT
        ]
        if source.url:
            timings.append(self._get_pull_timing(source, sync))
        senders = [
            sender
            for row in methods
            for sender in list_unreplaced_senders(self.senders_by_method.get(row.method, ()))
            if sender.interval_s and sender.last_received_at >= replaced_at - MIN_SOURCE_TIMEOUT
        ]
        depends_on_events = any(is_event_method(row.method) for row in methods) and not any(
            timing.interval_s for timing in timings
        )
        return IngestionStatus(
            timings,
            watermark,
            sync.error if sync else None,
            recheck_at,
            senders if len({sender.filter_key for sender in senders}) > 1 else (),
            max(row.last_received_at for row in methods) if depends_on_events else None,
        )

    def _list_covering_senders(self, method_row: Row, dag: Row) -> Sequence[Row | FilteredSender]:
        senders = self.senders_by_method.get(method_row.method)
        if not senders or not dag.is_active:
            return [method_row]
        return [sender for sender in senders if dag.dag_id in sender.dag_ids]

    def _has_switched_to_events(self, methods: Sequence[Row | FilteredSender]) -> bool:
        """Whether runs kept arriving as events after the other `methods` stopped sending data.

        Spark and dbt events are no evidence that Airflow is up, so a new run is required.
        """
        if self.latest_run_seen_at is None or not _mixes_events_and_syncs(methods):
            return False
        stopped_at: datetime = max(row.last_received_at for row in methods if row.method not in _EVENT_METHODS)
        return self.latest_run_seen_at > stopped_at + MIN_SOURCE_TIMEOUT

    def _get_pull_timing(self, source: Row, sync: Row | None) -> MethodTiming:
        # The URL may be set long after the source's created_at.
        started_at = sync.started_at if sync and sync.started_at and not sync.ended_at else source.created_at
        poll_s = SourceOptions.model_validate(source.options).poll_s
        if pull_row := next((row for row in self.methods if row.method == "pull"), None):
            return MethodTiming(pull_row.last_received_at, pull_row.watermark or started_at, poll_s)
        return MethodTiming(started_at, started_at, poll_s)


def load_coverage(conn: sa.Connection, source_id: int) -> SourceCoverage:
    parameters = {"source_id": source_id}
    methods = [row for row in load_methods(conn, source_id) if not row.is_filtered or accepts_filtered_data(row.url)]
    senders_by_method = {row.method: load_filtered_senders(conn, row) for row in methods if row.is_filtered}
    can_switch = _mixes_events_and_syncs(methods) and not methods[0].url
    latest_run_seen_at = conn.scalar(_SELECT_LATEST_RUN_SEEN_AT, parameters) if can_switch else None
    return SourceCoverage(methods, senders_by_method, latest_run_seen_at)


def load_methods(conn: sa.Connection, source_id: int) -> Sequence[Row]:
    """Returns a row for each ingestion method that has ever delivered data, ordered by name."""
    return conn.execute(_SELECT_METHODS, {"source_id": source_id}).all()


def load_ingestion_status(conn: sa.Connection, source: Row, coverage: SourceCoverage, now: datetime) -> IngestionStatus:
    sync = conn.execute(_SELECT_SYNC, {"source_id": source.id}).first() if source.url else None
    return coverage.get_ingestion_status(source, sync, now)


def list_import_receipt_times(conn: sa.Connection, source_id: int) -> list[datetime]:
    """Returns `last_received_at` of each method whose first sync is not complete."""
    methods = load_methods(conn, source_id)
    return [row.last_received_at for row in methods if not row.watermark and row.method not in _EVENT_METHODS]


def receives_real_runs(conn: sa.Connection, source_id: int, now: datetime) -> bool:
    """Whether a method other than ODD, whose runs are synthetic, is in use."""
    return any(row.method != "odd" and _is_in_use(row, now) for row in load_methods(conn, source_id))


def has_better_query_method(conn: sa.Connection, source_id: int, method: IngestionMethod, now: datetime) -> bool:
    """Whether the plugin, which knows the host of every query, is in use beside `method`."""
    if method == "plugin":
        return False
    return any(row.method == "plugin" and _is_in_use(row, now) for row in load_methods(conn, source_id))


def is_method_idle(conn: sa.Connection, source_id: int, method: IngestionMethod, now: datetime) -> bool:
    """Whether `method` has delivered nothing within EVENT_DELAY of `now`."""
    methods = load_methods(conn, source_id)
    return not any(row.method == method and abs(now - row.last_received_at) < EVENT_DELAY for row in methods)


def accepts_filtered_data(source_url: str | None) -> bool:
    """A pull covers all DAGs, so a source with a URL ignores the snapshots and watermarks of filtered methods."""
    return not source_url


def is_event_method(method: str) -> bool:
    return method in _EVENT_METHODS


def is_pushed_method(method: str) -> bool:
    return method != "pull"


def get_inlet_origin(method: IngestionMethod | None) -> Origin:
    return _INLET_ORIGINS[method]


def get_heartbeat_timeout(interval_s: float) -> timedelta:
    return max(timedelta(seconds=3 * interval_s), MIN_SOURCE_TIMEOUT)


def _mixes_events_and_syncs(methods: Sequence[Row | FilteredSender]) -> bool:
    return len({row.method in _EVENT_METHODS for row in methods}) == 2


def _is_in_use(row: Row, now: datetime) -> bool:
    idle_timeout = PERIODIC_METHOD_IDLE_TIMEOUT if row.interval_s else OTHER_METHOD_IDLE_TIMEOUT
    timeout = max(idle_timeout, get_heartbeat_timeout(row.interval_s or 0))
    return bool(row.url and row.method == "pull") or now - row.last_received_at < timeout
