"""The demo's recurring failure, and a deploy that breaks two DAGs."""

from datetime import datetime, timedelta
from typing import Any

from dagwatch import worker
from dagwatch.alerts.incident_actions import add_note
from dagwatch.alerts.schemas import IncidentFilter, list_incidents
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.catalog.sources import Source
from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.domain.facts import AirflowFact, Run, Try, TryDetail
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from harness.airflow import Airflow

RECURRING_ERROR = "TimeoutError: Connection to tracking.carrier.example:443 timed out"
# (days ago, minutes until the rerun, note)
PAST_FAILURES = (
    (17, 42, "The carrier restarts its API after each release. Wait ten minutes and rerun."),
    (9, 14, None),
    (3, 11, "Same as before. The carrier's status page confirmed it."),
)
SHARED_MODULE_NAME = "carriers.py"
DEPENDENT_DAG_IDS = ("shipping_rates", "shipping_labels")


def simulate_past_incidents(db: Database, source: Source, now: datetime) -> None:
    """Call this before any other data is ingested, because it runs jobs at past times."""
    for day_count, minute_count, note in PAST_FAILURES:
        failed_at = now - timedelta(days=day_count)
        run_id = f"simulated__{failed_at:%Y-%m-%d}"
        _simulate_try(db, source, run_id, 1, failed_at)
        if note:
            with db.write() as conn:
                [incident] = list_incidents(conn, UNRESTRICTED, IncidentFilter(status="open"), failed_at).items
                add_note(conn, UNRESTRICTED, incident.id, note, "demo", failed_at + timedelta(minutes=5))
        _simulate_try(db, source, run_id, 2, failed_at + timedelta(minutes=minute_count))


def _simulate_try(db: Database, source: Source, run_id: str, try_number: int, ended_at: datetime) -> None:
    """The first try of a run fails."""
    run_key: dict[str, Any] = {"observed_at": ended_at, "dag_id": "parcel_tracking", "run_id": run_id}
    try_key = run_key | {"task_id": "fetch_events", "try_number": try_number}
    state, started_at = "failed" if try_number == 1 else "success", ended_at - timedelta(seconds=4)
    facts: list[AirflowFact] = [
        Try(**try_key, state=state, started_at=started_at, ended_at=ended_at),
        Run(**run_key, run_type="simulated", state=state, started_at=started_at, ended_at=ended_at),
    ]
    if state == "failed":
        facts.append(TryDetail(**try_key, error=RECURRING_ERROR))
    with db.write() as conn:
        ingest_facts(conn, [PreparedFacts(source, "pull", facts)], ended_at)
    worker.drain_jobs(db, ended_at, [JobKind.EVALUATE_RUN, JobKind.GROUP_ALERTS])


def deploy_breaking_change(airflow: Airflow) -> None:
    """Edits the shared module once the first run of each DAG that imports it has ended."""
    for dag_id in DEPENDENT_DAG_IDS:
        airflow.wait_for_run(dag_id, "first_run")
    module = airflow.dags_directory / SHARED_MODULE_NAME
    module.write_text(module.read_text().replace("carrier_rates", "carrier_rates_v2").replace("weight_kg", "weight_g"))
