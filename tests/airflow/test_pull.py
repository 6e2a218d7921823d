"""After a sync the catalog equals the Airflow database. The tests share runs and depend on their order."""

import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa

from dagwatch.connectors.airflow import change_detection
from dagwatch.connectors.airflow.client import AirflowClient
from dagwatch.connectors.airflow.cursor import Cursor
from dagwatch.connectors.airflow.sync import AirflowSync
from dagwatch.db.engine import open_database
from dagwatch.db.tables.catalog import dags, tasks
from dagwatch.domain.facts import CrossDagDependency, TaskLineage
from dagwatch.domain.sources import Credentials, SourceOptions
from dagwatch.settings import Settings
from harness.airflow import wait_until
from tests.conftest import run_test_server, skip_or_fail, wait_until_idle
from tests.ingestion.pull.command import run_dagwatch
from tests.query_parameters import select_parameters

DAG_IDS = [f"pull_{name}" for name in ("mixed", "waiting", "wide", "links", "cron", "interval", "consumer")]
SMALL_DAG_TEMPLATE = """
from datetime import datetime
from airflow import DAG
from airflow.operators.empty import EmptyOperator
with DAG("{}", start_date=datetime(2024, 1, 1), schedule=None):
    EmptyOperator(task_id="{}")
"""
DAG_FILTER = "where dag_id like 'pull!_%' escape '!'"
NOT_RUN_STATES = (None, "upstream_failed")


def to_utc(value):
    return datetime.fromisoformat(value) if isinstance(value, str) else value and value.astimezone(UTC)


class PullHarness:
    def __init__(self, airflow, db, api):
        self.airflow, self.db, self.api = airflow, db, api
        login_arguments = ["--username", airflow.username, "--password-stdin"]
        self.connection_arguments = ["--url", airflow.url, *login_arguments, "--include", "pull_*"]

    def run_command(self, *arguments, **options):
        result = run_dagwatch(*arguments, db=self.db, stdin=f"{self.airflow.password}\n", **options)
        # The server's worker may have leased jobs that the command caused.
        wait_until_idle(self.api)
        return result

    def run_sync(self, *options):
        result = self.run_command("sync", "pulled", *options)
        assert (result.code, result.err) == (0, "")

    def get_json(self, path, source="pulled", **query):
        query |= select_parameters(path, source=source)
        payload = self.api.get(f"/api/v1/{path}", params=query).raise_for_status().json()
        return payload.get("items", payload)

    def list_tries(self, dag_id, **query):
        return self.get_json("task-instances", dag_id=dag_id, run_id="first+run", **query)

    def read_catalog_state(self, source="pulled"):
        records = {(dag["dag_id"], dag["is_paused"]) for dag in self.get_json("dags", source) if dag["is_active"]}
        for run in self.get_json("runs", source):
            key = run["dag_id"], run["run_id"]
            records.add((*key, run["run_type"], run["state"], to_utc(run["started_at"]), to_utc(run["ended_at"])))
            for row in self.get_json("task-instances", source, dag_id=key[0], run_id=key[1]):
                if row["is_latest"] or self.airflow.version_info >= (2, 10):
                    try_fields = (row["try_number"], to_utc(row["started_at"]), to_utc(row["ended_at"]))
                    records.add(
                        (*key, row["task_id"], row["map_index"], row["state"], row["try_number"] and try_fields)
                    )
        return records

    def read_airflow_state(self):
        execute_sql, version = self.airflow.execute_sql, self.airflow.version_info
        active_condition = "not is_stale" if version >= (3,) else "is_active"
        records = {
            (dag["dag_id"], dag["is_paused"])
            for dag in execute_sql(f"select * from dag {DAG_FILTER} and {active_condition}")
        }
        for run in execute_sql(f"select * from dag_run {DAG_FILTER}"):
            times = to_utc(run["start_date"]), to_utc(run["end_date"])
            records.add((run["dag_id"], run["run_id"], run["run_type"], run["state"], *times))
        rows = execute_sql(f"select * from task_instance {DAG_FILTER}")
        if (2, 10) <= version < (3, 4):
            # A try that awaits its retry is in both tables.
            retrying_tries = {(row["dag_id"], row["try_number"]) for row in rows if row["state"] == "up_for_retry"}
            history = execute_sql(f"select *, false as working_set from task_instance_history {DAG_FILTER}")
            rows += [row for row in history if (row["dag_id"], row["try_number"]) not in retrying_tries]
            # A task that is skipped after a try keeps that try's number, though it did not run again.
            for row in rows:
                if row["state"] == "skipped" and any(
                    row["task_id"] == history_row["task_id"] for history_row in history
                ):
                    row["try_number"] = 0
        for row in rows:
            has_run = row["state"] not in NOT_RUN_STATES and row["try_number"] and row["start_date"]
            if has_run or row.get("working_set", True):
                key = row["dag_id"], row["run_id"], row["task_id"], row.get("map_index", row.get("region_index"))
                try_fields = (row["try_number"], to_utc(row["start_date"]), to_utc(row["end_date"]))
                records.add((*key, row["state"], try_fields if has_run else 0))
        return records

    def assert_catalog_matches(self, source="pulled"):
        catalog_state, airflow_state = self.read_catalog_state(source), self.read_airflow_state()
        assert catalog_state == airflow_state, (
            f"Only in the catalog: {catalog_state - airflow_state}\nOnly in Airflow: {airflow_state - catalog_state}"
        )

    def get_task_states(self, task_id):
        rows = self.airflow.execute_sql(
            f"select * from task_instance {DAG_FILTER} and task_id = :task_id", task_id=task_id
        )
        return {row["state"] for row in rows if row.get("working_set", True)}


@pytest.fixture(scope="module")
def harness(airflow, tmp_path_factory):
    if not (postgres := airflow.postgres):
        skip_or_fail("These tests need PostgreSQL")
    connection_fields = {"host": "127.0.0.1", "port": postgres.port, "schema": "airflow"}
    airflow.set_connection("pull_db", "postgres", login="postgres", password=postgres.password, **connection_fields)
    airflow.execute_sql(f"delete from dag_run {DAG_FILTER}")
    airflow.add_dags("pull.py", (Path(__file__).parent / "dags/pull.py").read_text(), *DAG_IDS)
    airflow.add_dags("pull_edited.py", SMALL_DAG_TEMPLATE.format("pull_edited", "old"), "pull_edited")
    airflow.add_dags("pull_deleted.py", SMALL_DAG_TEMPLATE.format("pull_deleted", "only"), "pull_deleted")
    finishing_dag_ids = ["pull_mixed", "pull_wide", "pull_links", "pull_edited"]
    for dag_id in [*finishing_dag_ids, "pull_waiting"]:
        airflow.trigger_dag(dag_id, "first+run", {"day": 1})
    for dag_id in finishing_dag_ids:
        airflow.wait_for_run(dag_id, "first+run")
    db = open_database(Settings(home=tmp_path_factory.mktemp("home"), database_url=None))
    with run_test_server(db) as api, pytest.MonkeyPatch.context() as patch:
        # With the default overlap, a change that Airflow's filters miss could be read by coincidence.
        patch.setattr(change_detection, "QUERY_OVERLAP", timedelta(0))
        harness = PullHarness(airflow, db, api)
        wait_until(lambda: harness.get_task_states("awaits_retry") == {"up_for_retry"}, "the first try to fail")
        add_result = harness.run_command("source", "add", "pulled", *harness.connection_arguments, "--poll", "3600")
        assert f"Connected to Airflow {airflow.version}" in add_result.out
        harness.run_sync()
        yield harness
    airflow.execute_sql(f"delete from dag_run {DAG_FILTER}")
    (airflow.dags_directory / "pull_broken.py").unlink(missing_ok=True)
    db.close()


def test_the_first_sync_equals_airflows_database(harness):
    harness.assert_catalog_matches()
    assert len(harness.list_tries("pull_wide")) == 120
    states = {(row["task_id"], row["map_index"]): row["state"] for row in harness.list_tries("pull_mixed")}
    assert states == {
        **{("each", index): "success" for index in (0, 1)},
        **{(task_id, -1): "skipped" for task_id in ("skips", "after_skip")},
        ("load", -1): "failed",
        ("publish", -1): "upstream_failed",
    }
    try_numbers = [row["try_number"] for row in harness.list_tries("pull_mixed", task_id="each", map_index=1)]
    assert try_numbers == ([1, 2] if harness.airflow.version_info >= (2, 10) else [2])


def test_dag_and_task_fields_are_the_same_on_every_version(harness):
    expected = {
        "schedule": "30 2 * * *",
        "timezone": "Europe/Berlin",
        "tags": ["a", "b"],
        "owners": ["ana", "bo"],
        "description": "Größe",
        "fileloc": str(harness.airflow.dags_directory / "pull.py"),
    }
    dag = harness.get_json("dag", dag_id="pull_cron")
    assert dag == dag | expected
    assert "pull_consumer" in harness.get_json("dag-code", dag_id="pull_cron")["text"]
    first, second = harness.get_json("tasks", dag_id="pull_cron")
    expected = {"operator": "EmptyOperator", "retries": 2, "retry_delay_s": 60, "timeout_s": 3600, "queue": "heavy"}
    assert first == first | expected
    assert (first["downstream_task_ids"], second["upstream_task_ids"]) == (["second"], ["first"])
    with harness.db.read() as conn:
        dags_by_id = {row.dag_id: row for row in conn.execute(sa.select(dags))}
        assert conn.scalar(sa.select(tasks.c.outlets).filter_by(task_id="first")) == ["s3://pull/orders"]
    interval_dag, consumer_dag = dags_by_id["pull_interval"], dags_by_id["pull_consumer"]
    assert (interval_dag.schedule, interval_dag.interval_s) == ("every 1 day, 2:00:00", 93_600)
    assert (consumer_dag.schedule, consumer_dag.trigger_assets) == ("Asset", ["s3://pull/orders"])
    assert dags_by_id["pull_mixed"].schedule is None


def test_errors_and_logs_are_read_without_secrets(harness):
    [failed] = harness.list_tries("pull_mixed", task_id="load")
    assert failed["error"] == "ValueError: no such column: total\nin orders, with password=***"
    assert harness.list_tries("pull_waiting", task_id="awaits_retry")[-1]["error"] == "TimeoutError: not yet"
    log = harness.get_json("log", dag_id="pull_mixed", run_id="first+run", task_id="each", map_index=1, try_number=2)
    assert (log["origin"], log["note"]) == ("airflow", None)
    assert "Returned value was" in log["text"]
    assert "try again" not in log["text"]


def test_rendered_fields_yield_cross_dag_dependencies_and_sql(harness):
    airflow, facts = harness.airflow, []
    with AirflowClient(airflow.url, Credentials(username=airflow.username, password=airflow.password)) as client:
        AirflowSync(client, SourceOptions(include=["pull_links"]), Cursor()).read_facts(facts.extend)
    lineage_by_task = {fact.task_id: fact for fact in facts if isinstance(fact, TaskLineage)}
    assert lineage_by_task["start"].links == [CrossDagDependency("trigger", "pull_interval")]
    [query] = lineage_by_task["count"].queries
    assert query.sql == "select 2"
    if airflow.version_info >= (2, 11):
        assert (query.conn_type, query.port, query.database) == ("postgres", airflow.postgres.port, "airflow")


def test_check_reports_the_failure_and_exits_non_zero(harness):
    result = harness.run_command("check", *harness.connection_arguments, "--json")
    report = json.loads(result.out)
    assert (result.code, report["ok"], report["dags"]) == (2, False, 9)
    [incident] = [item for item in report["incidents"] if item["alerts"][0]["dag_id"] == "pull_mixed"]
    assert "no such column" in (incident["error"] or ""), json.dumps(incident)


def test_log_deleted_from_airflow_is_served_from_the_catalog(harness):
    for file in harness.airflow.home.glob("logs/dag_id=pull_mixed/*/task_id=load/*"):
        file.unlink()
    log = harness.get_json("log", dag_id="pull_mixed", run_id="first+run", task_id="load", try_number=1)
    assert log["origin"] == "stored"
    assert "no such column" in log["text"]


def test_wrong_password_is_reported_in_the_error(harness):
    result = run_dagwatch("check", *harness.connection_arguments, stdin="wrong")
    assert result.code == 1
    assert "password" in result.err
    assert ("auth_backends" in result.err) == (harness.airflow.major == 2)


def test_cleared_task_keeps_its_earlier_try_before_and_after_the_rerun(harness):
    airflow = harness.airflow
    airflow.call_api("PATCH", "/dags/pull_mixed", {"is_paused": True})
    clear_request = {
        "dag_run_id": "first+run",
        "task_ids": ["load", "publish"],
        "only_failed": False,
        "reset_dag_runs": True,
    }
    airflow.call_api("POST", "/dags/pull_mixed/clearTaskInstances", {"dry_run": False} | clear_request)
    harness.run_sync()
    harness.assert_catalog_matches()
    airflow.call_api("PATCH", "/dags/pull_mixed", {"is_paused": False})
    airflow.wait_for_run("pull_mixed", "first+run", "success")
    harness.run_sync()
    harness.assert_catalog_matches()
    assert [row["state"] for row in harness.list_tries("pull_mixed", task_id="load")] == ["failed", "success"]


def test_marked_states_are_detected(harness):
    airflow = harness.airflow
    airflow.call_api("PATCH", airflow.build_run_path("pull_waiting", "first+run"), {"state": "failed"})
    task_path = airflow.build_run_path("pull_wide", "first+run") + "/taskInstances/step_7"
    airflow.call_api("PATCH", task_path, {"new_state": "failed"} | ({"dry_run": False} if airflow.major == 2 else {}))
    airflow.wait_for_run("pull_wide", "first+run")
    # Airflow 2.5 has no API filter that detects a mark on a finished task.
    harness.run_sync(*["--full"] * (airflow.version_info < (2, 6)))
    harness.assert_catalog_matches()
    assert harness.list_tries("pull_wide", task_id="step_7", latest_only=True)[0]["state"] == "failed"


def test_deletions_edits_and_import_errors_are_detected(harness):
    airflow = harness.airflow
    airflow.call_api("DELETE", airflow.build_run_path("pull_edited", "first+run"))
    (airflow.dags_directory / "pull_deleted.py").unlink()
    airflow.add_dags("pull_broken.py", "import airflow  # a DAG\nimport no_such_module\n")
    airflow.add_dags("pull_edited.py", SMALL_DAG_TEMPLATE.format("pull_edited", "new"), "pull_edited")
    wait_until(
        lambda: ("pull_deleted", False) not in harness.read_airflow_state(), "Airflow to detect the deleted file"
    )
    wait_until(
        lambda: airflow.execute_sql("select 1 from import_error where filename like '%pull_broken.py'"), "the error"
    )
    harness.run_sync()
    harness.assert_catalog_matches()
    assert [task["task_id"] for task in harness.get_json("tasks", dag_id="pull_edited")] == ["new"]
    [broken] = [file for file in harness.get_json("import-errors") if file["fileloc"].endswith("pull_broken.py")]
    assert "no_such_module" in broken["error"]


def test_extract_produces_the_same_catalog(harness, tmp_path):
    harness.run_command("source", "add", "extracted")
    token = harness.run_command("token", "create", os.urandom(4).hex(), "--source", "extracted").out.strip()
    server_arguments = ["--server", harness.api.base_url]
    assert harness.run_command("extract", *harness.connection_arguments, "--out", tmp_path / "bundle").code == 0
    assert harness.run_command("upload", tmp_path / "bundle", *server_arguments, token=token).code == 0
    harness.assert_catalog_matches("extracted")
    assert [dag["dag_id"] for dag in harness.get_json("dags", "extracted") if not dag["is_active"]] == ["pull_deleted"]
    harness.airflow.wait_for_run("pull_edited", harness.airflow.trigger_dag("pull_edited"))
    sent_counts = json.loads(
        harness.run_command("extract", *harness.connection_arguments, *server_arguments, "--json", token=token).out
    )
    assert (sent_counts["runs"], sent_counts["tries"], sent_counts["files"]) == (1, 1, 0)
    harness.assert_catalog_matches("extracted")
