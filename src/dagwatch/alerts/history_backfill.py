"""Diagnoses the tries and incidents that were stored before an upgrade, newest first and a batch at a time."""

from dataclasses import replace
from datetime import datetime

import sqlalchemy as sa

from dagwatch.alerts.error_diagnoses import diagnose_errors
from dagwatch.alerts.history import compute_cause_key, is_fixed_by_rerun
from dagwatch.alerts.model import StoredAlert
from dagwatch.alerts.store import load_alerts
from dagwatch.catalog.try_diagnoses import diagnose_runs, load_errors
from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.tables.alerts import alerts, incidents
from dagwatch.db.tables.catalog import dags, runs, try_details

BATCH_SIZE = 200


def backfill_tries(db: Database, keys: list[str], now: datetime) -> None:
    """Each key is a run_pk, below which the runs have yet to be diagnosed."""
    query = sa.select(try_details.c.run_pk).distinct().where(try_details.c.run_pk < max(map(int, keys)))
    with db.read() as conn:
        run_pks = conn.scalars(query.order_by(try_details.c.run_pk.desc()).limit(BATCH_SIZE)).all()
    diagnose_runs(db, run_pks)
    with db.write() as conn:
        schedule_jobs(conn, JobKind.DIAGNOSE_OLD_TRIES, run_pks[-1:], now)


def backfill_incidents(db: Database, keys: list[str], now: datetime) -> None:
    """Each key is an incident id, below which the incidents have no cause_key yet."""
    query = sa.select(*incidents.c["id", "cause_id", "status"]).where(incidents.c.id < max(map(int, keys)))
    with db.read() as conn:
        rows = conn.execute(query.order_by(incidents.c.id.desc()).limit(BATCH_SIZE)).all()
        causes = load_alerts(conn, alerts.c.id.in_([row.cause_id for row in rows]))
        run_pks = {cause.id: run_pk for cause in causes if (run_pk := _find_run_pk(conn, cause))}
    diagnose_runs(db, run_pks.values())
    error_diagnoses = diagnose_errors(causes)
    resolved_ids = {row.id for row in rows if row.status == "resolved"}
    with db.write() as conn:
        acquire_lock(conn, Lock.INCIDENTS)
        for cause in causes:
            if cause.incident_id in resolved_ids:
                try_key = {"task_id": cause.task_id, "map_index": cause.map_index, "try_number": cause.try_number}
                [(_, try_diagnosis)] = load_errors(conn, [try_key | {"run_pk": run_pks.get(cause.id)}])
                diagnosis = try_diagnosis or error_diagnoses.get((cause.id, cause.error))
                incident_alerts = load_alerts(conn, alerts.c.incident_id == cause.incident_id)
                values = {
                    "cause_key": compute_cause_key(replace(cause, diagnosis=diagnosis)),
                    "is_fixed_by_rerun": is_fixed_by_rerun(conn, incident_alerts),
                }
                conn.execute(incidents.update().filter_by(id=cause.incident_id).values(values))
        # An evaluation gives an open alert the diagnosis of its try.
        schedule_jobs(
            conn,
            JobKind.EVALUATE_RUN,
            [run_pks[cause.id] for cause in causes if cause.is_open and cause.id in run_pks],
            now,
        )
        schedule_jobs(conn, JobKind.DIAGNOSE_OLD_INCIDENTS, [row.id for row in rows[-1:]], now)


def _find_run_pk(conn: sa.Connection, alert: StoredAlert) -> int | None:
    query = sa.select(runs.c.id).join(dags).where(dags.c.source_id == alert.source_id, dags.c.dag_id == alert.dag_id)
    run_pk: int | None = conn.scalar(query.where(runs.c.run_id == alert.run_id))
    return run_pk
