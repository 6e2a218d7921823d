import json
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from dagwatch.catalog.sources import add_source
from dagwatch.db.tables.sources import ingestion_methods
from dagwatch.domain.schedules import parse_schedule
from dagwatch.domain.sources import Credentials, SourceOptions
from dagwatch.health.rules import ScopeSettings, save_settings
from harness.airflow import wait_until
from tests.conftest import wait_until_idle

DAG_IDS = [f"outage_{n}" for n in range(3)]
DAG_SOURCE = """
from datetime import datetime, timedelta
from airflow import DAG
try:
    from airflow.providers.standard.operators.empty import EmptyOperator
except ImportError:
    from airflow.operators.empty import EmptyOperator

for n in range(3):
    with DAG(f"outage_{n}", schedule=timedelta(seconds=10), start_date=datetime(2024, 1, 1), catchup=False) as dag:
        EmptyOperator(task_id="tick")
    globals()[dag.dag_id] = dag
"""
SLOTS_SCRIPT = """
import json, sys, pendulum
from airflow.timetables.trigger import CronTriggerTimetable
timestamps = []
for cron, zone, start in json.loads(sys.argv[1]):
    timetable, slot = CronTriggerTimetable(cron, timezone=zone), pendulum.parse(start)
    timestamps.append([(slot := timetable._get_next(slot)).timestamp() for _ in range(70)])
print(json.dumps(timestamps))
"""


@pytest.fixture
def unpaused_dags(airflow):
    airflow.add_dags("outage.py", DAG_SOURCE, *DAG_IDS)
    for dag_id in DAG_IDS:
        airflow.call_api("PATCH", f"/dags/{dag_id}", {"is_paused": False})
    yield
    for dag_id in DAG_IDS:
        airflow.call_api("PATCH", f"/dags/{dag_id}", {"is_paused": True})


def test_stopped_scheduler_is_exactly_one_incident_that_resolves(airflow, unpaused_dags, db, server):
    def list_incidents(**query):
        return server.get("/api/v1/incidents", params=query).json()["items"]

    def get_watermark():
        with db.read() as conn:
            return conn.scalar(ingestion_methods.select().with_only_columns(ingestion_methods.c.watermark))

    def get_dags_finished_since(since):
        runs = server.get("/api/v1/runs", params={"source": "real"}).json()["items"]
        return {run["dag_id"] for run in runs if run["ended_at"] and datetime.fromisoformat(run["ended_at"]) > since}

    now = datetime.now(UTC)
    credentials = Credentials(username=airflow.username, password=airflow.password)
    # Short limits keep the test fast. import_error is disabled because other tests leave broken DAG files.
    metrics = {"scheduler_down": {"max_s": 30}, "import_error": {"enabled": False}}
    with db.write() as conn:
        add_source(conn, "real", now, airflow.url, credentials, SourceOptions(poll_s=3, runs=3, include=["outage_*"]))
        save_settings(conn, ScopeSettings(source="real", metrics=metrics), now)
    wait_until(lambda: get_dags_finished_since(now) == set(DAG_IDS) and get_watermark(), "a run of each DAG")
    with db.write() as conn:
        save_settings(conn, ScopeSettings(metrics={"freshness": {"max_s": 45}}), now)

    airflow.stop("scheduler")
    try:
        all_overdue_at = datetime.now(UTC) + timedelta(seconds=48)
        wait_until(lambda: get_watermark() > all_overdue_at, "late runs")
        wait_until_idle(server)
        [incident] = list_incidents(status="open")
        assert [alert["kind"] for alert in incident["alerts"]] == ["scheduler_down"]
    finally:
        airflow.start("scheduler")
    wait_until(
        lambda: get_dags_finished_since(all_overdue_at) == set(DAG_IDS) and not list_incidents(status="open"),
        "recovery",
    )
    wait_until_idle(server)
    assert [item["id"] for item in list_incidents(status="resolved")] == [incident["id"]]


def test_expected_slots_equal_airflows_across_dst_transitions(airflow):
    if airflow.major < 3:
        pytest.skip("Airflow 2 treats the repeated hour differently; its own next-run time is used")
    dst_transitions = {
        "Europe/Berlin": ("2026-03-28T20:00Z", "2026-10-24T20:00Z"),
        "America/Santiago": ("2026-04-04T23:00Z", "2026-09-05T23:00Z"),
        "Australia/Lord_Howe": ("2026-04-04T10:00Z", "2026-10-03T10:00Z"),
    }
    crons = (
        "30 2 * * *",
        "@daily",
        "@hourly",
        "*/20 * * * *",
        "0 */2 * * *",
        "15,45 0-3 * * *",
        "0 6 * * 1-5",
        "@quarterly",
    )
    cases = [(cron, zone, start) for cron in crons for zone, starts in dst_transitions.items() for start in starts]
    command = [airflow.venv / "bin/python", "-c", SLOTS_SCRIPT, json.dumps(cases)]
    stdout = subprocess.run(command, env={"AIRFLOW_HOME": str(airflow.home)}, capture_output=True, check=True).stdout
    for (cron, zone, start), expected in zip(cases, json.loads(stdout.splitlines()[-1]), strict=True):
        schedule, slot = parse_schedule(cron, None, zone), datetime.fromisoformat(start)
        assert [(slot := schedule.get_next_slot(slot)).timestamp() for _ in expected] == expected, (cron, zone, start)
