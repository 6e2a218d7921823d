"""What an incident records for later ones with the same cause: the key of that cause, and whether a rerun fixed it."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import sqlalchemy as sa

from dagwatch.alerts.changes.comparison import compare_dag
from dagwatch.alerts.grouping import get_correlation_key
from dagwatch.alerts.model import DIAGNOSED_KINDS, FAILURE_KINDS, StoredAlert
from dagwatch.alerts.store import compute_digest, load_alerts
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.tables.alerts import alerts, incidents
from dagwatch.db.tables.catalog import dags, runs, tries

RECURRENCE_WINDOW = timedelta(days=30)
# A new version is compared with the reruns of this period, at most MAX_RECHECKED_INCIDENTS of them.
RERUN_RECHECK_WINDOW = timedelta(days=1)
MAX_RECHECKED_INCIDENTS = 50


def compute_cause_key(cause: StoredAlert) -> str | None:
    """Return a digest that is equal for incidents with the same cause. A failure without a known cause has none."""
    if cause.kind not in DIAGNOSED_KINDS:
        return compute_digest([*get_correlation_key(cause), *cause.key])
    if cause.diagnosis and cause.diagnosis.fingerprint:
        return cause.diagnosis.fingerprint
    # A generic error is the same cause only in the same task or file.
    return cause.signature and compute_digest([*cause.key, cause.signature])


def is_fixed_by_rerun(conn: sa.Connection, incident_alerts: Sequence[StoredAlert]) -> bool:
    failures = [alert for alert in incident_alerts if alert.kind in FAILURE_KINDS and alert.task_id]
    return bool(failures) and all(_has_succeeded_unchanged(conn, failure) for failure in failures)


def recheck_reruns(conn: sa.Connection, source_id: int, now: datetime) -> None:
    """Call this when the source has a new version, because a fix can be ingested after the rerun that used it."""
    query = sa.select(incidents.c.id).join(alerts, alerts.c.id == incidents.c.cause_id)
    query = query.where(incidents.c.status == "resolved", incidents.c.opened_at > now - RECURRENCE_WINDOW)
    query = query.where(incidents.c.is_fixed_by_rerun, incidents.c.resolved_at > now - RERUN_RECHECK_WINDOW)
    query = query.where(alerts.c.source_id == source_id).order_by(incidents.c.resolved_at.desc())
    for incident_id in conn.scalars(query.limit(MAX_RECHECKED_INCIDENTS)).all():
        if not is_fixed_by_rerun(conn, load_alerts(conn, alerts.c.incident_id == incident_id)):
            acquire_lock(conn, Lock.INCIDENTS)
            conn.execute(incidents.update().filter_by(id=incident_id).values(is_fixed_by_rerun=False))


def _has_succeeded_unchanged(conn: sa.Connection, failure: StoredAlert) -> bool:
    """Whether a later try of the failed task instance succeeded with the same code and versions."""
    query = (
        sa.select(dags.c.source_id, dags.c.fileloc, sa.func.coalesce(tries.c.ended_at, tries.c.started_at).label("at"))
        .select_from(dags.join(runs).join(tries))
        .where(dags.c.source_id == failure.source_id, dags.c.dag_id == failure.dag_id, runs.c.run_id == failure.run_id)
        .where(tries.c.task_id == failure.task_id, tries.c.map_index == failure.map_index, tries.c.state == "success")
        .where(tries.c.try_number > (failure.try_number or 0))
    )
    if not (rerun := conn.execute(query.order_by(tries.c.try_number).limit(1)).first()):
        return False
    end = max(failure.last_at, rerun.at or failure.cleared_at or failure.last_at)
    return not compare_dag(conn, rerun.source_id, failure.dag_id, rerun.fileloc, failure.last_at, end).transitions
