"""Evaluates a source: loads its inputs, applies its rules, and writes the alerts and the outage state."""

from datetime import datetime

import sqlalchemy as sa

from dagwatch.alerts import Alert, load_open_alerts, sync_alerts
from dagwatch.alerts.model import OUTAGE_KINDS, StoredAlert
from dagwatch.catalog.event_activity import load_active_minutes
from dagwatch.catalog.watermarks import SourceCoverage, load_coverage, load_ingestion_status
from dagwatch.db.bulk import Row
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.catalog import dags, import_errors, runs, tries
from dagwatch.db.tables.health import dag_evaluation_states, source_evaluation_states
from dagwatch.db.tables.inbox import inbox
from dagwatch.health.clear_reasons import explain_cleared_source_alert
from dagwatch.health.outages import SourceInputs, apply_source_rules, explain_cleared_intake_alert, may_be_overdue
from dagwatch.health.rules import EffectiveRules, list_settings
from dagwatch.health.source_watermark import load_source, load_watermarks
from dagwatch.health.worker_heartbeat import get_up_since

SOURCE_ALERT_KINDS = OUTAGE_KINDS | {"import_error"}

_SELECT_QUEUED_BY_DAG = (
    sa.select(sa.func.min(tries.c.queued_at).label("oldest_queued_at"), sa.func.count().label("queued_count"))
    .add_columns(dags.c.dag_id, dags.c.is_active)
    .select_from(runs.join(tries).join(dags))
    .where(runs.c.source_id == sa.bindparam("source_id"), runs.c.state == "running", runs.c.is_active)
    .where(tries.c.is_latest, tries.c.state == "queued", ~dags.c.is_paused)
    .group_by(dags.c.id)
)
_SELECT_IMPORT_ERRORS = sa.select(import_errors).where(import_errors.c.source_id == sa.bindparam("source_id"))
# The fourth failure is 70 seconds after the first.
_SELECT_DEAD_LETTER_ERROR = (
    sa.select(inbox.c.error)
    .where(inbox.c.source_id == sa.bindparam("source_id"), inbox.c.is_dead_letter, inbox.c.failure_count >= 4)
    .order_by(inbox.c.id)
    .limit(1)
)
_SELECT_DUE_DAGS = (
    sa.select(*dags.c["id", "dag_id", "is_active"], dag_evaluation_states.c.due_at)
    .join_from(dag_evaluation_states, dags)
    .where(dag_evaluation_states.c.source_id == sa.bindparam("source_id"))
    .where(dag_evaluation_states.c.due_at <= sa.bindparam("max_due_at"))
)


def evaluate_source(conn: sa.Connection, source_id: int, now: datetime) -> datetime | None:
    """Raise and clear the source's alerts. Return the time of the next evaluation, if one is needed."""
    source = load_source(conn, source_id)
    if source is None:
        return None
    coverage = load_coverage(conn, source_id)
    ingestion = load_ingestion_status(conn, source, coverage, now)
    inputs = SourceInputs(
        source,
        EffectiveRules(list_settings(conn), source.name),
        open_alert_keys={(alert.kind, alert.subject) for alert in load_open_alerts(conn, source_id)},
        coverage=coverage,
        ingestion=ingestion,
        up_since=get_up_since(conn, now),
        queued_by_dag=conn.execute(_SELECT_QUEUED_BY_DAG, {"source_id": source_id}).all(),
        import_errors=load_import_errors(conn, source_id),
        # A pull does not pass through the inbox, and covers all DAGs.
        dead_letter_error=None if source.url else conn.scalar(_SELECT_DEAD_LETTER_ERROR, {"source_id": source_id}),
        active_minutes=load_active_minutes(conn, source_id) if may_be_overdue(ingestion, now) else (),
    )
    firing_alerts, next_evaluation_at = apply_source_rules(inputs, now)

    def get_clear_reason(alert: StoredAlert) -> str:
        return explain_cleared_intake_alert(inputs, alert) or explain_cleared_source_alert(inputs, alert)

    sync_alerts(conn, source_id, SOURCE_ALERT_KINDS, firing_alerts, now, get_clear_reason=get_clear_reason)
    outage_alerts = [alert for alert in firing_alerts if alert.kind in OUTAGE_KINDS and not alert.subject]
    _store_outage_state(conn, source, outage_alerts, now)
    _schedule_due_dags(conn, source_id, coverage, max(now, ingestion.watermark), now)
    return next_evaluation_at


def load_import_errors(conn: sa.Connection, source_id: int) -> Row | None:
    return conn.execute(_SELECT_IMPORT_ERRORS, {"source_id": source_id}).first()


def _schedule_due_dags(
    conn: sa.Connection, source_id: int, coverage: SourceCoverage, max_due_at: datetime, now: datetime
) -> None:
    due_dags = conn.execute(_SELECT_DUE_DAGS, {"source_id": source_id, "max_due_at": max_due_at}).all()
    # The source is loaded again because its outage state may have changed.
    if due_dags and (source := load_source(conn, source_id)):
        watermarks = load_watermarks(conn, source, coverage, due_dags, now)
        dag_pks = [dag.id for dag in due_dags if dag.due_at <= watermarks[dag.id].watermark]
        schedule_jobs(conn, JobKind.EVALUATE_DAG, dag_pks, now)


def _store_outage_state(conn: sa.Connection, source: Row, outage_alerts: list[Alert], now: datetime) -> None:
    was_down = source.outage_since and not source.recovered_at
    state = {"source_id": source.id, "scheduler_alive_at": source.scheduler_seen_at or source.scheduler_alive_at}
    if outage_alerts and not was_down:
        state |= {"outage_since": min(alert.since for alert in outage_alerts), "recovered_at": None}
    elif was_down and not outage_alerts:
        state["recovered_at"] = now
    upsert_rows(conn, source_evaluation_states, [state])
