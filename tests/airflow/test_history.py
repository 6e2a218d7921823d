"""Durations of waiting tasks, and history after `airflow db clean`, by each ingestion method. The tests are ordered."""

import json
import os
from pathlib import Path

import pytest
import sqlalchemy as sa

from dagwatch.db.engine import open_database
from dagwatch.db.tables.alerts import alerts
from dagwatch.settings import Settings
from harness.airflow import wait_until
from tests.airflow.plugin_harness import PluginHarness
from tests.airflow.test_pull import PullHarness
from tests.conftest import run_test_server, skip_or_fail, wait_until_idle

DAG_ID, RUN_ID, WAIT_MS = "history_waits", f"run_{os.urandom(4).hex()}", 15_000
SOURCES = ["pulled", "extracted", "plugin"]


class HistoryHarness(PullHarness):
    def __init__(self, airflow, db, api):
        super().__init__(airflow, db, api)
        self.connection_arguments[-1] = DAG_ID
        self.plugin = PluginHarness(airflow, db, api)
        self.extract_token = self.plugin.create_token(self.plugin.add_source("extracted"))

    def read_airflow(self, expected_states):
        """Sync every source, and wait until it lists runs in `expected_states`."""
        self.run_sync("--full")
        server_arguments = ["--server", str(self.api.base_url)]
        assert (
            self.run_command("extract", *self.connection_arguments, *server_arguments, token=self.extract_token).code
            == 0
        )
        for source in SOURCES:
            wait_until(
                lambda source=source: [run["state"] for run in self.get_json("runs", source)] == expected_states,
                source,
                120,
            )
        wait_until_idle(self.api)

    def load_points(self, source, task_id):
        return self.get_json("metrics", source, dag_id=DAG_ID, task_id=task_id)[0]["points"]


@pytest.fixture(scope="module")
def harness(airflow, tmp_path_factory):
    if not airflow.postgres:
        skip_or_fail("These tests need PostgreSQL")
    db = open_database(Settings(home=tmp_path_factory.mktemp("home"), database_url=None))
    with run_test_server(db) as api:
        harness = HistoryHarness(airflow, db, api)
        airflow.set_variable("dagwatch_options", json.dumps({"include": DAG_ID}))
        airflow.connect_plugin(harness.plugin.token, str(api.base_url))
        try:
            airflow.start("triggerer")
            airflow.add_dags("history.py", (Path(__file__).parent / "dags/history.py").read_text(), DAG_ID)
            wait_until(lambda: harness.plugin.find_rows("tasks"), "the plugin's tasks")
            airflow.wait_for_run(DAG_ID, airflow.trigger_dag(DAG_ID, RUN_ID))
            # The pull and the extract start after the run has ended, so they observe none of its waits.
            assert harness.run_command("source", "add", "pulled", *harness.connection_arguments).code == 0
            harness.read_airflow(["failed"])
            yield harness
        finally:
            airflow.kill("triggerer")
            airflow.connect_plugin(None)
            airflow.set_variable("dagwatch_options", None)
    db.close()


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("task_id", ["rescheduled", "deferred"])
def test_duration_includes_the_wait(harness, source, task_id):
    run = {"dag_id": DAG_ID, "run_id": RUN_ID}
    [task_try] = harness.get_json("task-instances", source, task_id=task_id, **run)
    [point] = harness.load_points(source, task_id)
    assert WAIT_MS <= task_try["duration_ms"] <= harness.get_json("runs", source)[0]["duration_ms"]
    assert point["value"] == task_try["duration_ms"]


@pytest.mark.parametrize("source", SOURCES)
def test_mapped_duration_excludes_the_wait_between_indexes(harness, source):
    run = {"dag_id": DAG_ID, "run_id": RUN_ID}
    tries = harness.get_json("task-instances", source, task_id="mapped", **run)
    [task] = [task for task in harness.get_json("run-tasks", source, **run) if task["task_id"] == "mapped"]
    assert task["duration_ms"] == pytest.approx(sum(task_try["duration_ms"] for task_try in tries), abs=2)
    assert len(task["idle_spans"]) == 1


def test_db_clean_keeps_charts_and_open_alerts(harness):
    def read_state():
        with harness.db.read() as conn:
            open_kinds = sorted(conn.scalars(sa.select(alerts.c.kind).where(alerts.c.open_key.is_not(None))))
        return [harness.load_points(source, "rescheduled") for source in SOURCES], open_kinds

    state = read_state()
    assert state[1].count("task_failed") == len(SOURCES)
    # Only this run is old enough to be purged from the shared Airflow.
    harness.airflow.execute_sql("update dag_run set start_date = '2001-01-01' where dag_id = :dag_id", dag_id=DAG_ID)
    result = harness.airflow.run_cli("db", "clean", "--clean-before-timestamp", "2002-01-01", "--skip-archive", "--yes")
    assert result.returncode == 0, result.stderr
    harness.read_airflow([])
    assert read_state() == state
