"""The status of a source: its last sync, the last receipt by each ingestion method, its backlog and dead letters."""

from datetime import datetime, timedelta
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.auth.changes import compute_version
from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.sender_clocks import load_clocks
from dagwatch.catalog.source_values import find_source_values
from dagwatch.catalog.sources import Source, load_credentials
from dagwatch.catalog.watermarks import load_methods
from dagwatch.db.schema import EPOCH
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.pull import syncs
from dagwatch.db.tables.sources import spools
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.facts import IngestionMethod
from dagwatch.domain.sources import SourceOptions
from dagwatch.ingestion.dead_letters import DeadLetters, describe_dead_letters
from dagwatch.ingestion.invalid_inputs import InvalidInputs, describe_invalid_inputs

# A spool whose last report is this much older than the source's newest is assumed to be lost with its host.
SPOOL_EXPIRY = timedelta(hours=1)
CLOCK_SKEW_EXPIRY = timedelta(days=1)


class SyncStatus(BaseModel):
    status: Literal["waiting", "running", "ok", "partial", "failed"]
    # Progress, in DAGs whose runs are imported or reconciled.
    done: int = 0
    total: int = 0
    error: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None


class IngestionMethodStatus(BaseModel):
    way: IngestionMethod
    last_heard_at: datetime


class Backlog(BaseModel):
    waiting: int
    dropped: int


class ClockSkew(BaseModel):
    # Null for check results.
    way: IngestionMethod | None
    # The seconds by which the sender's clock is steadily ahead of the server's. Negative if it is behind.
    offset_s: float
    # The latest correction, which may have applied to only one fact.
    last_offset_s: float
    last_corrected_at: datetime


class SourceView(BaseModel):
    name: str
    url: str | None
    sign_in: Literal["password", "token"] | None
    # Set only for an administrator.
    username: str | None = None
    options: SourceOptions
    version: str
    airflow_version: str | None
    web_url: str | None
    dag_count: int
    ways: list[IngestionMethodStatus]
    backlog: Backlog
    dead_letters: DeadLetters
    invalid_inputs: InvalidInputs
    # The ingestion methods whose timestamps were corrected within a day of the source's latest data.
    clock_skews: list[ClockSkew]
    # Null for a push-only source.
    sync: SyncStatus | None


def load_sync_status(conn: sa.Connection, source: Source) -> SyncStatus | None:
    if source.url is None:
        return None
    row = conn.execute(sa.select(syncs).where(syncs.c.source_id == source.id)).mappings().first()
    if row is None:
        return SyncStatus(status="waiting")
    is_pending = row.request and row.status != "running"
    return SyncStatus(**{**row, "status": "waiting" if is_pending else row.status})


def describe_source(conn: sa.Connection, scope: AccessScope, source: Source) -> SourceView:
    active_count_query = sa.select(sa.func.count()).where(
        dags.c.source_id == source.id, dags.c.is_active, scope.includes_dag(dags.c.id)
    )
    view = SourceView(
        name=source.name,
        url=source.url,
        sign_in=_get_auth_method(conn, source),
        options=source.options,
        version=compute_version(find_source_values(conn, source.name)),
        airflow_version=source.airflow_version,
        web_url=source.web_url,
        ways=[
            IngestionMethodStatus(way=row.method, last_heard_at=row.last_received_at)
            for row in load_methods(conn, source.id)
        ],
        dag_count=conn.execute(active_count_query).scalar_one(),
        backlog=_load_backlog(conn, source),
        dead_letters=describe_dead_letters(conn, source.id),
        invalid_inputs=describe_invalid_inputs(conn, source.id),
        clock_skews=_load_clock_skews(conn, source),
        sync=load_sync_status(conn, source),
    )
    if scope.is_restricted and not conn.scalar(sa.select(scope.includes_source(source.id, entirely=True))):
        # These can name any DAG of the source.
        view.options = view.options.model_copy(update={"include": [], "exclude": [], "attach_to": []})
        view.dead_letters.error = view.invalid_inputs.last_error = None
        if view.sync and view.sync.error:
            view.sync.error = "Only somebody with access to all of this source's DAGs can see the error."
    return view


def _get_auth_method(conn: sa.Connection, source: Source) -> Literal["password", "token"] | None:
    try:
        credentials = load_credentials(conn, source)
    except DagwatchError:
        # The secret key was lost. The page must still load, so that the credentials can be entered again.
        return None
    return None if credentials is None else "token" if credentials.token else "password"


def _load_clock_skews(conn: sa.Connection, source: Source) -> list[ClockSkew]:
    cutoff = max((row.last_received_at for row in load_methods(conn, source.id)), default=EPOCH) - CLOCK_SKEW_EXPIRY
    return [
        ClockSkew(way=row.method or None, **row._asdict())
        for row in load_clocks(conn, source.id).values()
        if row.last_corrected_at and row.last_corrected_at > cutoff
    ]


def _load_backlog(conn: sa.Connection, source: Source) -> Backlog:
    source_filter = spools.c.source_id == source.id
    last_observed_at, dropped_count = conn.execute(
        sa.select(sa.func.max(spools.c.observed_at), sa.func.sum(spools.c.dropped)).where(source_filter)
    ).one()
    if last_observed_at is None:
        return Backlog(waiting=0, dropped=0)
    pending_count = conn.scalar(
        sa.select(sa.func.sum(spools.c.waiting)).where(
            source_filter, spools.c.observed_at > last_observed_at - SPOOL_EXPIRY
        )
    )
    return Backlog(waiting=pending_count or 0, dropped=dropped_count)
