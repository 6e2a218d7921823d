"""Diagnoses the errors that alerts carry without a diagnosis, such as import errors, which belong to no try."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime

import sqlalchemy as sa

from dagwatch.alerts.model import DIAGNOSED_KINDS, StoredAlert
from dagwatch.alerts.store import load_alerts, raise_alerts
from dagwatch.catalog.try_diagnoses import diagnose_safely
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.tables.alerts import alerts
from dagwatch.domain.diagnosis import Diagnosis, TryContext

# Keyed by (alert id, error).
ErrorDiagnoses = Mapping[tuple[int, str | None], Diagnosis]


def diagnose_errors(stored_alerts: Iterable[StoredAlert]) -> ErrorDiagnoses:
    return {
        (alert.id, alert.error): diagnose_safely(
            None, alert.error, TryContext(alert.dag_id, alert.task_id, alert.run_id)
        )
        for alert in stored_alerts
        if alert.error and alert.kind in DIAGNOSED_KINDS and not alert.diagnosis
    }


def store_error_diagnoses(conn: sa.Connection, diagnoses: ErrorDiagnoses, now: datetime) -> None:
    """Skips an alert whose error or diagnosis has changed since it was read."""
    if not diagnoses:
        return
    acquire_lock(conn, Lock.INCIDENTS)
    is_undiagnosed = alerts.c.in_open_incident & alerts.c.cleared_at.is_(None) & alerts.c.diagnosis.is_(None)
    diagnosed_alerts = [
        replace(alert, diagnosis=diagnosis, since=alert.last_at)
        for alert in load_alerts(conn, is_undiagnosed)
        if (diagnosis := diagnoses.get((alert.id, alert.error)))
    ]
    raise_alerts(conn, diagnosed_alerts, now)
