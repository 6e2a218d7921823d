import sys
from datetime import UTC, datetime
from pathlib import Path
lazy from tempfile import TemporaryDirectory

from dagwatch.cli.airflow_options import DEFAULT_AIRFLOW_OPTIONS, AirflowOptions
from dagwatch.cli.app import app
from dagwatch.cli.output import AsJson, open_progress_reporter, print_rows
lazy from dagwatch.connectors.airflow.client import AirflowClient
lazy from dagwatch.db.engine import open_database
lazy from dagwatch.ingestion.pull.health_check import build_health_report, import_airflow
lazy from dagwatch.settings import Settings
lazy from dagwatch.worker import drain_jobs

DEFAULT_RUN_COUNT = 30


@app.command(name="check")
def check_airflow(*, airflow_options: AirflowOptions = DEFAULT_AIRFLOW_OPTIONS, as_json: AsJson = False) -> None:
    """Print a health report for an Airflow deployment. This needs no Dagwatch server and stores nothing.

    Exits with 0 if Airflow is healthy, 2 if it has problems, and 1 if it could not be read completely.
    """
    url = airflow_options.require_url()
    options = airflow_options.build_source_options(runs=DEFAULT_RUN_COUNT, source_code=False)
    credentials = airflow_options.read_credentials()
    with AirflowClient(url, credentials, options.ca_certificate) as client, TemporaryDirectory() as home:
        db = open_database(Settings(home=Path(home), database_url=None, secret_key=None))
        with open_progress_reporter("Reading") as on_progress:
            partial_reason = import_airflow(db, client, options, on_progress)
        drain_jobs(db, datetime.now(UTC))
        health_report = build_health_report(db, client.version_text, partial_reason, datetime.now(UTC))
        db.close()
    if not (health_report.dags or partial_reason) and (options.include or options.exclude):
        sys.exit("Error: --include and --exclude leave no DAG to check.")
    if as_json:
        print(health_report.model_dump_json())
    else:
        print(
            f"Airflow {health_report.airflow_version}. DAGs: {health_report.dags} ({health_report.paused} paused). "
            f"Runs: {health_report.running} running, "
            f"{health_report.runs_24h} in the last day ({health_report.failed_24h} failed).\n"
        )
        rows = [
            {
                "problem": incident.title,
                "dags": sorted({alert.dag_id for alert in incident.alerts if alert.dag_id}),
                "since": f"{incident.alerts[0].since.astimezone():%Y-%m-%d %H:%M}",
                "detail": incident.summary
                if incident.cause is None or incident.cause in incident.title
                else incident.cause,
            }
            for incident in health_report.incidents
        ]
        if rows:
            print_rows(rows, ["problem", "dags", "since", "detail"], as_json=False)
        elif health_report.ok:
            print("Nothing is wrong.")
    if partial_reason:
        sys.exit(f"Error: This report is partial. {partial_reason}")
    if not health_report.ok:
        sys.exit(2)
