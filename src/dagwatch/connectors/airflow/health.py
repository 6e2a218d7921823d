"""Reads Airflow's import errors and the time of its scheduler's last heartbeat."""

from dagwatch.connectors.airflow import pagination, translate
from dagwatch.connectors.airflow.batch import Batch
from dagwatch.connectors.airflow.client import AirflowError
from dagwatch.connectors.airflow.sync_context import SyncContext
from dagwatch.domain.facts import FileImportError, Heartbeat, ImportErrors


def read_health(context: SyncContext, interval_s: float | None) -> tuple[Heartbeat, Batch]:
    """The heartbeat is not in the batch: it advances the watermark, so it must be the last fact of a sync."""
    airflow, batch = context.airflow, Batch()
    heartbeat = Heartbeat(observed_at=context.started_at, airflow_version=airflow.version_text, interval_s=interval_s)
    try:
        observed_at, rows = airflow.get_current_time(), pagination.list_import_errors(airflow)
        files = [FileImportError(row["filename"], row["stack_trace"] or "") for row in rows]
        batch.facts.append(ImportErrors(observed_at=observed_at, files=sorted(files, key=lambda file: file.fileloc)))
    except AirflowError as error:
        batch.record_error(error, misses_events=False)
    try:
        health = airflow.get("/monitor/health" if airflow.is_v3 else "/health")
        heartbeat.scheduler_seen_at = translate.parse_time(health["scheduler"]["latest_scheduler_heartbeat"])
    except AirflowError as error:
        batch.record_error(error, misses_events=False)
    return heartbeat, batch
