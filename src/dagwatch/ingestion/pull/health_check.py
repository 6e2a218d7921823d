"""A one-off health check of an Airflow, evaluated with the same rules as on the server."""

from collections.abc import Callable
from datetime import UTC, datetime

from pydantic import BaseModel

from dagwatch.alerts.schemas import IncidentFilter, IncidentView, list_incidents
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.catalog.overview import load_overview
from dagwatch.catalog.sources import add_source
from dagwatch.connectors.airflow.client import AirflowClient
from dagwatch.connectors.airflow.cursor import Cursor
from dagwatch.connectors.airflow.sync import AirflowSync
from dagwatch.db.engine import Database
from dagwatch.domain.clock_skew import Receipt
from dagwatch.domain.facts import AirflowFact
from dagwatch.domain.masking import mask_text
from dagwatch.domain.sources import SourceOptions
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts


class HealthReport(BaseModel):
    ok: bool
    airflow_version: str
    dags: int
    paused: int
    running: int
    runs_24h: int
    failed_24h: int
    incidents: list[IncidentView]
    # The error message if Airflow could be read only in part.
    partial: str | None


def import_airflow(
    db: Database, airflow: AirflowClient, options: SourceOptions, on_progress: Callable[[int, int], None]
) -> str | None:
    """Syncs Airflow into an empty database without storing credentials. Returns the error if the sync was partial."""
    with db.write() as conn:
        source = add_source(conn, "airflow", datetime.now(UTC), options=options)
    sync = AirflowSync(airflow, options, Cursor(), "quick")

    def store_facts(facts: list[AirflowFact]) -> None:
        prepared = PreparedFacts(source, "pull", facts, Receipt(offset_s=sync.cursor.skew_s))
        with db.write() as conn:
            ingest_facts(conn, [prepared], datetime.now(UTC))
        on_progress(sync.completed_dag_count, sync.total_dag_count)

    sync.read_facts(store_facts)
    return sync.error_summary and mask_text(sync.error_summary)


def build_health_report(db: Database, airflow_version: str, sync_error: str | None, now: datetime) -> HealthReport:
    with db.read() as conn:
        counts = load_overview(conn, UNRESTRICTED, now).model_dump(
            include={"dags", "paused", "running", "runs_24h", "failed_24h"}
        )
        incidents = list_incidents(conn, UNRESTRICTED, IncidentFilter(status="open"), now, limit=10_000).items
    is_ok = not sync_error and all(incident.severity == "note" for incident in incidents)
    return HealthReport(ok=is_ok, airflow_version=airflow_version, incidents=incidents, partial=sync_error, **counts)
