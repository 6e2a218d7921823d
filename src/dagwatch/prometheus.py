"""Prometheus gauges for DAGs and for Dagwatch itself. They are read from the database, so all replicas agree."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from prometheus_client import PROCESS_COLLECTOR, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from dagwatch.alerts.schemas import build_status_condition
from dagwatch.alerts.visibility import build_alert_condition
from dagwatch.auth.scope import AccessScope
from dagwatch.db.tables.alerts import alerts, channels, deliveries, incidents
from dagwatch.db.tables.catalog import dags, runs
from dagwatch.db.tables.intake import invalid_inputs
from dagwatch.db.tables.job_queue import queued_jobs
from dagwatch.db.tables.sources import ingestion_methods, sources, spools
from dagwatch.domain.states import ENDED_RUN_STATES
from dagwatch.ingestion.dead_letters import count_dead_letters

_COUNT = sa.func.count()


@dataclass(eq=False)
class _StaticCollector(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def render_metrics(conn: sa.Connection, scope: AccessScope, now: datetime) -> bytes:
    """A team gets only the metrics of its DAGs and alerts."""
    families = [*_collect_dag_metrics(conn, scope), *_collect_alert_metrics(conn, scope)]
    if not scope.is_restricted:
        families += [
            *_collect_ingestion_metrics(conn),
            *_collect_queue_metrics(conn, now),
            *PROCESS_COLLECTOR.collect(),
        ]
    return generate_latest(_StaticCollector(families))


def _build_gauge(name: str, help_text: str, labels: Sequence[str], rows: Iterable[Sequence[Any]]) -> Metric:
    """Each row has the label values followed by the sample value. Rows whose value is None are skipped."""
    family = GaugeMetricFamily(f"dagwatch_{name}", help_text, labels=labels)
    for *label_values, value in rows:
        if value is not None:
            family.add_metric(
                [text or "" for text in label_values], value.timestamp() if isinstance(value, datetime) else value
            )
    return family


def _select_latest_run_id(states: Iterable[str]) -> sa.ScalarSelect[int]:
    query = sa.select(runs.c.id).where(runs.c.dag_pk == dags.c.id, runs.c.state.in_(states))
    return query.order_by(runs.c.sort_at.desc(), runs.c.id.desc()).limit(1).correlate(dags).scalar_subquery()


def _collect_dag_metrics(conn: sa.Connection, scope: AccessScope) -> Iterator[Metric]:
    last_run, last_successful_run = runs.alias(), runs.alias()
    query = (
        sa.select(
            sources.c.name,
            dags.c.dag_id,
            dags.c.is_paused,
            last_run.c.state,
            last_run.c.started_at,
            last_run.c.ended_at,
        )
        .add_columns(last_successful_run.c.ended_at.label("succeeded_at"))
        .join_from(dags, sources)
        .outerjoin(last_run, last_run.c.id == _select_latest_run_id(ENDED_RUN_STATES))
        .outerjoin(last_successful_run, last_successful_run.c.id == _select_latest_run_id(["success"]))
        .where(dags.c.is_active, scope.includes_dag(dags.c.id))
    )
    rows, labels = conn.execute(query).all(), ["source", "dag_id"]
    yield _build_gauge("dag_paused", "1 if the DAG is paused.", labels, ((*row[:2], row.is_paused) for row in rows))
    success_rows = ((*row[:2], row.state == "success") for row in rows if row.state)
    yield _build_gauge("dag_last_run_success", "1 if the latest ended run succeeded.", labels, success_rows)
    duration_rows = (
        (*row[:2], (row.ended_at - row.started_at).total_seconds()) for row in rows if row.ended_at and row.started_at
    )
    yield _build_gauge("dag_last_run_duration_seconds", "How long the latest ended run took.", labels, duration_rows)
    success_time_rows = ((*row[:2], row.succeeded_at) for row in rows)
    yield _build_gauge(
        "dag_last_success_timestamp_seconds", "When the latest successful run ended.", labels, success_time_rows
    )

    active_query = sa.select(sources.c.name, runs.c.state, _COUNT).join_from(sources, runs)
    active_query = active_query.where(runs.c.source_id.in_(sa.select(sources.c.id).correlate(None)))
    active_query = active_query.where(runs.c.state.in_(["queued", "running"]), runs.c.is_active)
    active_query = active_query.where(scope.includes_dag(runs.c.dag_pk)).group_by(sources.c.name, runs.c.state)
    yield _build_gauge(
        "runs_active", "Runs that are queued or running.", ["source", "state"], conn.execute(active_query)
    )


def _collect_alert_metrics(conn: sa.Connection, scope: AccessScope) -> Iterator[Metric]:
    severity_query = sa.select(incidents.c.severity, _COUNT).where(build_status_condition(scope, "open"))
    counts = {"page": 0, "note": 0} | {row[0]: row[1] for row in conn.execute(severity_query.group_by("severity"))}
    yield _build_gauge("incidents_open", "Open incidents.", ["severity"], counts.items())
    labels = (sources.c.name, alerts.c.dag_id, alerts.c.kind)
    query = sa.select(*labels, _COUNT).select_from(alerts.outerjoin(sources)).group_by(*labels)
    rows = conn.execute(
        query.where(alerts.c.in_open_incident == sa.true(), alerts.c.cleared_at.is_(None), build_alert_condition(scope))
    )
    yield _build_gauge("alerts_open", "Open alerts of open incidents.", ["source", "dag_id", "kind"], rows)


def _collect_ingestion_metrics(conn: sa.Connection) -> Iterator[Metric]:
    last_received_rows = conn.execute(
        sa.select(sources.c.name, ingestion_methods.c.method, ingestion_methods.c.last_received_at).join_from(
            sources, ingestion_methods
        )
    )
    yield _build_gauge(
        "source_heard_timestamp_seconds", "When facts last arrived.", ["source", "way"], last_received_rows
    )
    heartbeat_rows = conn.execute(sa.select(sources.c.name, sources.c.scheduler_seen_at))
    yield _build_gauge(
        "scheduler_seen_timestamp_seconds", "The scheduler's last known heartbeat.", ["source"], heartbeat_rows
    )
    for name, help_text in (("waiting", "Facts waiting in plugin spools."), ("dropped", "Facts that spools dropped.")):
        query = sa.select(sources.c.name, sa.func.sum(spools.c[name])).join_from(sources, spools)
        yield _build_gauge(f"spool_{name}", help_text, ["source"], conn.execute(query.group_by(sources.c.name)))
    counts = count_dead_letters(conn)
    count_rows = [(row.name, counts.get(row.id, 0)) for row in conn.execute(sa.select(sources.c.id, sources.c.name))]
    yield _build_gauge("inbox_dead_letters", "Accepted pushes that could not be ingested.", ["source"], count_rows)
    invalid_counts = sa.select(sources.c.name, sa.func.coalesce(invalid_inputs.c.item_count, 0))
    yield _build_gauge(
        "source_invalid_inputs",
        "Pushed events, facts and entities that were rejected or stored only in part.",
        ["source"],
        conn.execute(invalid_counts.outerjoin_from(sources, invalid_inputs)),
    )
    last_errors = sa.select(sources.c.name, *invalid_inputs.c["last_error", "last_received_at"])
    yield _build_gauge(
        "source_last_invalid_input_timestamp_seconds",
        "When the latest invalid input arrived.",
        ["source", "reason"],
        (
            (name, error[:200], time)
            for name, error, time in conn.execute(last_errors.join_from(sources, invalid_inputs))
        ),
    )


def _collect_queue_metrics(conn: sa.Connection, now: datetime) -> Iterator[Metric]:
    query = sa.select(queued_jobs.c.kind, _COUNT, sa.func.min(queued_jobs.c.due_at)).group_by(queued_jobs.c.kind)
    due_rows = conn.execute(query.where(queued_jobs.c.due_at <= now)).all()
    yield _build_gauge("work_due", "Jobs that are due and have not started.", ["kind"], (row[:2] for row in due_rows))
    delay_s = max(((now - oldest_due_at).total_seconds() for _, _, oldest_due_at in due_rows), default=0)
    yield _build_gauge("work_delay_seconds", "How long the oldest due job has waited.", [], [[delay_s]])
    failing_rows = conn.execute(query.with_only_columns(queued_jobs.c.kind, _COUNT).where(queued_jobs.c.failures > 0))
    yield _build_gauge("work_failing", "Jobs whose last attempt raised an error.", ["kind"], failing_rows)
    for status, help_text in (
        ("pending", "Messages not yet delivered."),
        ("failed", "Messages that failed permanently."),
    ):
        count_query = sa.select(_COUNT).where(deliveries.c.channel_id == channels.c.id, deliveries.c.status == status)
        rows = conn.execute(sa.select(channels.c.name, count_query.scalar_subquery()))
        yield _build_gauge(f"notifications_{status}", help_text, ["channel"], rows)
