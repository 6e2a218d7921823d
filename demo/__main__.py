"""`make demo`: runs Dagwatch against a real Airflow. All data is deleted on exit."""

import logging
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from dagwatch import worker
from dagwatch.api import server
from dagwatch.api.app import create_app
from dagwatch.auth import sessions, users
from dagwatch.auth.api_tokens import create_token
from dagwatch.auth.principals import Principal
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.catalog import dags
from dagwatch.catalog.sources import Source, add_source
from dagwatch.db.engine import Database, open_database
from dagwatch.db.job_kinds import JobKind
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.permissions import PERMISSIONS
from dagwatch.domain.sources import SourceOptions
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from dagwatch.operations.dags import TriggerRequest
from dagwatch.services.access import Context
from dagwatch.services.operations import trigger_dag
from dagwatch.settings import Settings
from demo import deadline, incidents, teams, warehouse
from demo.history import simulate_history
from harness.airflow import Airflow, wait_until

DAG_FILES = sorted(Path(__file__).with_name("dags").glob("*.py"))
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
INITIALLY_TRIGGERED_DAG_IDS = (
    "payments_sync",
    "search_index",
    "orders_ingest",
    "inventory_snapshot",
    "parcel_tracking",
    *incidents.DEPENDENT_DAG_IDS,
)


def main() -> None:
    logging.basicConfig()
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, handle_stop_signal)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dagwatch-demo-")))
        db = start_dagwatch(stack, directory)
        with db.write() as conn:
            team_user_ids = teams.add_teams(conn)
        print("Installing and starting Airflow 3. The first time takes a few minutes.", flush=True)
        airflow, source = start_airflow(stack, directory, db)
        print("Syncing with Airflow and simulating three weeks of history.", flush=True)
        worker.drain_jobs(db, datetime.now(UTC), [JobKind.PULL_SOURCE])
        add_history(db, source)
        start_runs(db, source)
        stack.enter_context(worker.Worker(db).run_in_background())
        print_sign_in_links(db, team_user_ids)
        print(f"To run dagwatch commands on the demo's data:\n\n    export DAGWATCH_HOME={db.settings.home}\n")
        print("Ctrl-C stops everything.", flush=True)
        incidents.deploy_breaking_change(airflow)
        trigger_dags(db, source, incidents.DEPENDENT_DAG_IDS, "after_deploy")
        threading.Event().wait()


def print_sign_in_links(db: Database, team_user_ids: dict[str, int]) -> None:
    def issue_link(user_id: int) -> str:
        return sessions.issue_link(conn, db.settings.public_url, "enter", user_id, datetime.now(UTC))

    with db.write() as conn:
        link = issue_link(users.add_user(conn, "demo", "can_admin"))
        team_links = "".join(f"    {name}: {issue_link(user_id)}\n" for name, user_id in team_user_ids.items())
    print(f"\nOpen this link to sign in:\n\n    {link}\n")
    print(f"To see what one team sees, open its link in a private window:\n\n{team_links}")


def handle_stop_signal(*_: object) -> None:
    # A second Ctrl-C must not interrupt the cleanup and leave Airflow running.
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
    sys.exit()


def start_dagwatch(stack: ExitStack, directory: Path) -> Database:
    try:
        listener = stack.enter_context(server.open_listener("127.0.0.1", 8700))
    except DagwatchError:
        listener = stack.enter_context(server.open_listener("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    db = open_database(Settings(home=directory / "dagwatch", database_url=None, public_url=url))
    web_server = server.create_server(create_app(db))
    thread = threading.Thread(target=web_server.run, args=([listener],), daemon=True)
    thread.start()
    stack.callback(thread.join)
    stack.callback(setattr, web_server, "should_exit", True)
    return db


def start_airflow(stack: ExitStack, directory: Path, db: Database) -> tuple[Airflow, Source]:
    """Starts an Airflow that Dagwatch polls, that pushes through the plugin, and that uses Dagwatch for sign-in."""
    airflow = Airflow("3", directory / "airflow", env=stack.enter_context(warehouse.run_warehouse(db, directory)))
    for file in DAG_FILES:
        shutil.copy(file, airflow.dags_directory)
    with db.write() as conn:
        source = add_source(conn, "demo", datetime.now(UTC), airflow.url, options=SourceOptions(poll_s=10))
        token = create_token(conn, "demo plugin", datetime.now(UTC), source_id=source.id)
    incidents.simulate_past_incidents(db, source, datetime.now(UTC))
    airflow.extra_env |= {
        "AIRFLOW__CORE__PARALLELISM": "8",
        "AIRFLOW__CORE__AUTH_MANAGER": "dagwatch_airflow.sign_in.airflow3.DagwatchAuthManager",
        "DAGWATCH_URL": db.settings.public_url,
        "DAGWATCH_TOKEN": token,
    }
    stack.enter_context(airflow)
    parsed_files_sql = "select distinct fileloc from dag where dag_id in (select dag_id from serialized_dag)"
    dag_file_count = sum(file.name != incidents.SHARED_MODULE_NAME for file in DAG_FILES)
    wait_until(lambda: len(airflow.execute_sql(parsed_files_sql)) == dag_file_count, "Airflow to parse the demo DAGs")
    return airflow, source


def start_runs(db: Database, source: Source) -> None:
    with db.read() as conn:
        listed_dags = dags.list_dags(conn, UNRESTRICTED, dags.DagFilter(), None, 100).items
    idle_dag_ids = {dag.dag_id for dag in listed_dags if all(run.run_type == "simulated" for run in dag.recent_runs)}
    trigger_dags(db, source, [dag_id for dag_id in INITIALLY_TRIGGERED_DAG_IDS if dag_id in idle_dag_ids], "first_run")


def trigger_dags(db: Database, source: Source, dag_ids: Iterable[str], run_id: str) -> None:
    context = Context(db, Principal("demo", PERMISSIONS), datetime.now(UTC))
    for dag_id in dag_ids:
        trigger_dag(context, TriggerRequest(source=source.name, dag_id=dag_id, run_id=run_id))


def add_history(db: Database, source: Source) -> None:
    now = datetime.now(UTC)
    with db.read() as conn:
        dag_tasks = [
            (dag, dags.list_tasks(conn, dags.get_dag_row(conn, UNRESTRICTED, source, dag.dag_id).id))
            for dag in dags.list_dags(conn, UNRESTRICTED, dags.DagFilter(), None, 100).items
        ]
    history = [PreparedFacts(source, "pull", simulate_history(dag, tasks, now)) for dag, tasks in dag_tasks]
    with db.write() as conn:
        ingest_facts(conn, history, now)
    worker.drain_jobs(db, now)
    with db.write() as conn:
        deadline.add_deadlines(conn, source, now)


if __name__ == "__main__":
    main()
