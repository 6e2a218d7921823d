"""Queue jobs that publish to ODD Platforms. Entities are built at send time, so a retry never sends stale data."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from datetime import datetime, timedelta

import msgspec
import sqlalchemy as sa

from dagwatch.connectors.odd.client import EntitiesRejectedError, OddClient
from dagwatch.db.bulk import Row
from dagwatch.db.encryption import decrypt_secret
from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import Job, schedule_jobs
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.catalog import dags, runs
from dagwatch.db.tables.odd import odd_dags, odd_platforms
from dagwatch.db.tables.sources import sources
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.retries import compute_backoff
from dagwatch.odd_export.entities import build_dag_entities, build_run_entities

log = logging.getLogger(__name__)

# A DAG's edges can change through another DAG, a query or an alias, without any fact about that DAG.
RECONCILE_INTERVAL = timedelta(minutes=10)
REJECTED_RETRY_DELAY = timedelta(hours=1)
MAX_BACKOFF_S = 600

# Sends the entities of one DAG. Returns the retry time if they cannot be sent yet.
Sender = Callable[[OddClient, str, Row], datetime | None]


def _enqueue_all_dags(db: Database, keys: list[str], now: datetime) -> dict[str, datetime]:
    with db.write() as conn:
        source_id_column = odd_platforms.c.source_id
        source_ids = conn.scalars(sa.select(source_id_column).where(source_id_column.in_(map(int, keys)))).all()
        schedule_jobs(
            conn,
            JobKind.EXPORT_ODD_DAG,
            conn.scalars(sa.select(dags.c.id).where(dags.c.source_id.in_(source_ids))),
            now,
        )
    return {str(source_id): now + RECONCILE_INTERVAL for source_id in source_ids}


def _publish_dags(db: Database, keys: list[str], now: datetime) -> dict[str, datetime]:
    def send_dag(client: OddClient, root_oddrn: str, dag: Row) -> None:
        with db.read() as conn:
            entities = build_dag_entities(conn, root_oddrn, dag)
        digest = hashlib.sha256(msgspec.json.encode([client.url, entities])).hexdigest()
        if digest != dag.digest or dag.error:
            client.send_entities(entities)
            with db.write() as conn:
                upsert_rows(conn, odd_dags, [{"dag_pk": dag.id, "digest": digest, "error": None}])

    return {
        str(dag_pk): retry_at
        for dag_pk, retry_at in _publish_by_source(db, list(map(int, keys)), send_dag, now).items()
    }


def _publish_runs(db: Database, keys: list[str], now: datetime) -> dict[str, datetime]:
    run_pks_by_dag = defaultdict(list)
    with db.read() as conn:
        for run_pk, dag_pk in conn.execute(sa.select(runs.c.id, runs.c.dag_pk).where(runs.c.id.in_(map(int, keys)))):
            run_pks_by_dag[dag_pk].append(run_pk)

    def send_runs(client: OddClient, root_oddrn: str, dag: Row) -> datetime | None:
        if dag.digest is None:
            # Wait for the odd_dag job to publish the DAG. If two jobs sent its edges, they could arrive out of order.
            return now + (REJECTED_RETRY_DELAY if dag.error else timedelta(seconds=5))
        with db.read() as conn:
            entities = build_run_entities(conn, root_oddrn, dag, run_pks_by_dag[dag.id])
        client.send_entities(entities)
        return None

    retry_times = _publish_by_source(db, list(run_pks_by_dag), send_runs, now)
    return {str(run_pk): retry_at for dag_pk, retry_at in retry_times.items() for run_pk in run_pks_by_dag[dag_pk]}


def _publish_by_source(db: Database, dag_pks: list[int], send_entities: Sender, now: datetime) -> dict[int, datetime]:
    """Returns the retry time by dag_pk, for the DAGs that need a retry."""
    dags_by_source = defaultdict(list)
    with db.read() as conn:
        query = sa.select(dags, odd_dags.c.digest, odd_dags.c.error).outerjoin(odd_dags).where(dags.c.id.in_(dag_pks))
        for dag in conn.execute(query):
            dags_by_source[dag.source_id].append(dag)
        query = sa.select(odd_platforms, sources.c.name).join(sources).where(sources.c.id.in_(dags_by_source))
        platforms = conn.execute(query).all()
    retry_times: dict[int, datetime] = {}
    for platform in platforms:
        pending_dags, retry_at = dags_by_source[platform.source_id], platform.retry_at
        if retry_at is None or retry_at <= now:
            try:
                _send_pending_dags(db, platform, pending_dags, send_entities, retry_times, now)
            except DagwatchError as error:
                log.warning("Publishing source=%s to ODD failed and will be retried: %s", platform.name, error)
                retry_at = now + compute_backoff(platform.failures + 1, initial_s=5, max_s=MAX_BACKOFF_S)
                # The platform may have been reinstalled, so the data source is registered again on retry.
                failure_values = {"failures": platform.failures + 1, "is_registered": False}
                _update_platform(db, platform, error=str(error), retry_at=retry_at, **failure_values)
        retry_times |= {dag.id: retry_at for dag in pending_dags}
    return retry_times


def _send_pending_dags(
    db: Database,
    platform: Row,
    pending_dags: list[Row],
    send_entities: Sender,
    retry_times: dict[int, datetime],
    now: datetime,
) -> None:
    """Removes each DAG from `pending_dags` once it is sent, deferred or rejected."""
    with db.read() as conn:
        token = decrypt_secret(conn, platform.token)
    with closing(OddClient(platform.url, token, platform.oddrn)) as client:
        if not platform.is_registered:
            client.register_data_source(platform.name)
        while pending_dags:
            dag = pending_dags[-1]
            try:
                if retry_at := send_entities(client, platform.oddrn, dag):
                    retry_times[dag.id] = retry_at
            except EntitiesRejectedError as error:
                log.warning("The ODD Platform rejected dag_id=%s of source=%s: %s", dag.dag_id, platform.name, error)
                retry_times[dag.id] = now + REJECTED_RETRY_DELAY
                with db.write() as conn:
                    upsert_rows(conn, odd_dags, [{"dag_pk": dag.id, "error": str(error)}])
            pending_dags.pop()
        if client.has_posted:
            _update_platform(db, platform, is_registered=True, published_at=now, error=None, failures=0, retry_at=None)


def _update_platform(db: Database, platform: Row, **values: object) -> None:
    # Filtering by token skips the update if the connection was reconfigured concurrently.
    with db.write() as conn:
        conn.execute(
            odd_platforms.update().filter_by(source_id=platform.source_id, token=platform.token).values(values)
        )


JOBS = [
    Job(JobKind.EXPORT_ODD_SOURCE, _enqueue_all_dags),
    Job(JobKind.EXPORT_ODD_DAG, _publish_dags, batch_size=50),
    Job(JobKind.EXPORT_ODD_RUN, _publish_runs),
]
