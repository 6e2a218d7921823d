"""The plugin in a real Airflow, reporting to a real server through a proxy. The tests share runs and are ordered."""

import json
import os
import signal
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import psutil
import pytest
import sqlalchemy as sa

from dagwatch.connectors.airflow.client import AirflowClient
from dagwatch.connectors.airflow.cursor import Cursor
from dagwatch.connectors.airflow.sync import AirflowSync
from dagwatch.db.engine import open_database
from dagwatch.db.tables.sources import spools
from dagwatch.domain import facts as f
from dagwatch.domain.sources import Credentials, SourceOptions
from dagwatch.domain.sql.query_tags import build_task_references
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from dagwatch.settings import Settings
from harness.airflow import wait_until
from tests.airflow.plugin_harness import PluginHarness
from tests.conftest import run_test_server, skip_or_fail, wait_until_idle
from tests.query_history.tags import read_tag

SECRET = "hunter2-xyzzy"
OPTIONS = {"include": "plugin_*", "exclude": "plugin_excluded", "query_comments": True, "prompt_stop": True}
DAG_IDS = [
    f"plugin_{name}" for name in ["mixed", "small", "lineage", "target", "cron", "interval", "asset", "memory", "loop"]
]


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def harness(airflow, tmp_path_factory):
    if not airflow.postgres:
        skip_or_fail("The plugin's tests need PostgreSQL")
    db = open_database(Settings(home=tmp_path_factory.mktemp("home"), database_url=None))
    with run_test_server(db) as api:
        harness = PluginHarness(airflow, db, api)
        harness.proxy.set_mode("up")
        airflow.set_variable("plugin_password", SECRET)
        airflow.set_variable("dagwatch_options", json.dumps(OPTIONS))
        airflow.connect_plugin(harness.token, harness.proxy.url)
        postgres = airflow.postgres
        address = {"host": "127.0.0.1", "port": postgres.port, "schema": "airflow"}
        airflow.set_connection("plugin_db", "postgres", login="postgres", password=postgres.password, **address)
        airflow.execute_sql("create table if not exists executed_queries (name text, query text, application text)")
        airflow.add_dags("plugin.py", (Path(__file__).parent / "dags/plugin.py").read_text(), *DAG_IDS)
        airflow.add_dags("plugin_broken.py", "import airflow  # a DAG\nimport no_such_module\n")
        try:
            harness.wait_for_sent_facts(f.Heartbeat)
            wait_until(lambda: {row["dag_id"] for row in harness.find_rows("tasks")} >= set(DAG_IDS), "the tasks")
            yield harness
        finally:
            airflow.connect_plugin(None)
            airflow.http.delete("/connections/dagwatch")
            airflow.set_variable("dagwatch_options", None)
            (airflow.dags_directory / "plugin_broken.py").unlink()
            harness.proxy.set_mode("down")
    db.close()


@pytest.fixture(scope="module")
def run_id(harness):
    harness.airflow.execute_sql("delete from executed_queries")
    run_id = harness.run_dags("plugin_mixed", "plugin_lineage", "plugin_excluded", "plugin_memory")
    harness.assert_equal_within(90)
    assert harness.airflow.wait_for_run("plugin_lineage", run_id) == "success"
    return run_id


def test_every_try_is_stored_regardless_of_its_final_state(harness, run_id):
    latest_tries = harness.find_rows("tries", dag_id="plugin_mixed", run_id=run_id, is_latest=True)
    assert {(row["task_id"], row["map_index"]): row["state"] for row in latest_tries} == {
        **{(task, -1): "success" for task in ("flaky", "empty", "rescheduled_sensor")},
        **{(task, -1): "failed" for task in ("leaks_secret", "killed", "slow")},
        **{(task, -1): "skipped" for task in ("skips", "after_skip")},
        **{("group.each", index): "success" for index in (0, 1)},
        ("blocked", -1): "upstream_failed",
    }
    assert {row["try_number"] for row in harness.find_rows("tries", run_id=run_id, task_id="flaky")} == {1, 2}
    assert harness.wait_for_detail("error", run_id=run_id, task_id="flaky") == "ConnectionError: try again"
    assert harness.wait_for_detail("error", run_id=run_id, task_id="slow").startswith("AirflowTaskTimeout")


def test_the_run_hook_sends_the_states_that_fire_no_hook(harness, run_id):
    # Only the agent's run facts have a conf.
    runs = harness.wait_for_sent_facts(f.Run, dag_id="plugin_mixed", run_id=run_id, state="failed", conf=msgspec.UNSET)
    (run_end_observed_at,) = {run.observed_at for run in runs}
    assert len(harness.get_sent_facts(f.Try, observed_at=run_end_observed_at, is_hint=False)) >= 11
    assert harness.get_sent_facts(f.Try, observed_at=run_end_observed_at, task_id="blocked", state="upstream_failed")


def test_errors_and_logs_arrive_without_secrets(harness, run_id):
    error = harness.wait_for_detail("error", run_id=run_id, task_id="leaks_secret")
    assert error == "ValueError: login with *** was rejected"
    assert "login with *** was rejected" in harness.wait_for_detail("log", run_id=run_id, task_id="leaks_secret")
    sent_text = b"".join(harness.proxy.bodies).decode()
    state_file_text = "".join(path.read_text() for path in harness.spool_directory.glob("*.json"))
    for secret in (SECRET, harness.token, harness.airflow.postgres.password):
        assert secret not in sent_text + state_file_text


def test_an_excluded_dag_is_never_sent(harness, run_id):
    assert harness.get_sent_facts(f.Try, run_id=run_id)
    assert not any(b'"dag_id":"plugin_excluded"' in body for body in harness.proxy.bodies)


def test_declared_lineage_is_reported_before_any_run(harness):
    assert {row["task_id"]: row["links"] for row in harness.find_rows("tasks", dag_id="plugin_target")} == {
        "sensor": [{"kind": "sensor", "dag_id": "plugin_mixed", "task_id": task} for task in ("flaky", "slow")],
        "marker": [{"kind": "marker", "dag_id": "plugin_small", "task_id": "fails"}],
        "mapped_trigger": [{"kind": "trigger", "dag_id": dag_id} for dag_id in ("plugin_cron", "plugin_interval")],
    }
    (task,) = harness.find_rows("tasks", task_id="declares_lineage")
    refunds = {"namespace": "postgres://db:5432", "name": "shop.public.refunds"}
    assert task["inlets"] == [
        "s3://raw/{{ run_id }}/orders.json",
        "//airflow/dev/dags/etl/tasks/load",
        "gs://in/a",
        refunds,
    ]
    assert task["outlets"] == ["s3://plugin/orders", {"namespace": "mysql://db:3306", "name": "shop.{{ run_id }}"}]
    assert harness.find_rows("dags", dag_id="plugin_cron", timezone="Europe/Berlin", schedule="30 2 * * *")
    assert harness.find_rows("tasks", task_id="group.each", group_id="group", is_mapped=True)


def test_successful_try_reports_its_lineage_with_templates_rendered(harness, run_id):
    (lineage,) = harness.wait_for_sent_facts(f.TaskLineage, run_id=run_id, task_id="declares_lineage")
    refunds = f.DatasetName("postgres://db:5432", "shop.public.refunds")
    assert lineage.inlets == [
        f"s3://raw/{run_id}/orders.json",
        "//airflow/dev/dags/etl/tasks/load",
        "gs://in/a",
        refunds,
    ]
    assert lineage.outlets == ["s3://plugin/orders", f.DatasetName("mysql://db:3306", f"shop.{run_id}")]
    assert harness.wait_for_sent_facts(f.TaskLineage, run_id=run_id, task_id="triggers")[0].links == [
        f.CrossDagDependency("trigger", "plugin_target")
    ]


def test_sql_is_reported_with_its_target_database_but_not_its_parameters(harness, run_id):
    has_hook_lineage = harness.airflow.version_info >= (2, 11)
    for task_id in ["sql_operator"] + ["sql_hook"] * has_hook_lineage:
        (query,) = harness.wait_for_sent_facts(f.TaskLineage, run_id=run_id, task_id=task_id)[0].queries
        assert "insert into executed_queries" in query.sql
        assert "bound_parameter" not in query.sql and "{{" not in query.sql
        target = query.conn_type, query.conn_id, query.host, query.port, query.database
        assert target == ("postgres", "plugin_db", "127.0.0.1", harness.airflow.postgres.port, "airflow")


def test_postgresql_receives_a_task_tag_with_each_query(harness, run_id):
    recorded_queries = {row["name"]: row for row in harness.airflow.execute_sql("select * from executed_queries")}
    for name, task_id in {"bound_parameter": "sql_hook", "sql_operator": "sql_operator"}.items():
        for tag in (read_tag(recorded_queries[name]["application"]), read_tag(None, recorded_queries[name]["query"])):
            assert tag.task_reference.source and tag.task_reference in build_task_references(
                "plugin", "plugin_lineage", task_id
            )
            assert tag.try_number == "1"


@pytest.mark.parametrize("task_id", ["allocates_in_child", "suppresses_error"])
def test_task_that_exceeds_its_memory_limit_is_terminated(harness, run_id, task_id):
    assert [row["state"] for row in harness.find_rows("tries", run_id=run_id, task_id=task_id)] == ["failed"]
    for field in ("error", "log"):
        assert " MiB of 400 MiB" in harness.wait_for_detail(field, run_id=run_id, task_id=task_id)
    assert harness.wait_for_detail("peak_memory_bytes", run_id=run_id, task_id=task_id) > 400 * 2**20


def test_pages_shared_between_forks_count_once(harness, run_id):
    assert harness.find_rows("tries", run_id=run_id, task_id="shares_pages", state="success")
    peak_bytes = harness.wait_for_detail("peak_memory_bytes", run_id=run_id, task_id="shares_pages")
    assert 450 * 2**20 < peak_bytes < 900 * 2**20
    assert harness.wait_for_detail("peak_memory_bytes", run_id=run_id, task_id="declares_lineage") < 400 * 2**20


def start_loop(harness):
    run_id = harness.airflow.trigger_dag("plugin_loop")
    pid_file = harness.airflow.home / f"plugin-pid-{run_id}"
    pid = int(wait_until(lambda: pid_file.exists() and pid_file.read_text(), "the task to loop"))
    return run_id, pid, harness.airflow.home / f"plugin-cleaned-{run_id}"


def mark_failed(airflow, dag_id, run_id, task_id):
    body = {"new_state": "failed"} | ({"dry_run": False} if airflow.major == 2 else {})
    airflow.call_api("PATCH", f"{airflow.build_run_path(dag_id, run_id)}/taskInstances/{task_id}", body)


def test_a_marked_task_stops_and_cleans_up_and_an_evicted_one_is_retried(harness):
    if harness.airflow.major == 2:
        pytest.skip("Airflow 2 stops a task by itself")
    marked_run_id, _, marked_cleanup_file = start_loop(harness)
    evicted_run_id, pid, evicted_cleanup_file = start_loop(harness)
    os.kill(pid, signal.SIGTERM)
    mark_failed(harness.airflow, "plugin_loop", marked_run_id, "loops")
    # Without prompt_stop, Airflow kills the task after a minute and its cleanup never runs.
    wait_until(marked_cleanup_file.exists, "the task's clean-up", 45)
    assert harness.airflow.wait_for_run("plugin_loop", marked_run_id) == "failed"
    assert harness.airflow.wait_for_run("plugin_loop", evicted_run_id) == "success"
    assert evicted_cleanup_file.exists()


def test_worker_without_an_agent_flushes_at_exit_and_the_failure_opens_an_incident(harness):
    outage_file = harness.spool_directory / "outage.v1.json"
    with harness.suspend_agent():
        run_id = harness.run_dags("plugin_small")

        def has_flushed():
            # On an overloaded machine the flush may time out. The next task then sends the remaining events.
            if outage_file.exists():
                outage_file.unlink()
                harness.run_dags("plugin_small")
            return any(row["error"] for row in harness.find_rows("details", run_id=run_id, try_number=2))

        wait_until(has_flushed, "the last try's flush")
        assert harness.wait_for_detail("error", 2, run_id=run_id) == f"RuntimeError: failure in {run_id}"

        def list_run_alerts():
            incidents = harness.api.get("/api/v1/incidents", params={"status": "open"}).raise_for_status().json()
            return [alert for item in incidents["items"] for alert in item["alerts"] if alert["run_id"] == run_id]

        assert wait_until(list_run_alerts, "an incident", 90)[0]["task_id"] == "fails"


def test_no_events_are_lost_after_an_outage_and_a_killed_scheduler(harness, run_id):
    airflow, proxy = harness.airflow, harness.proxy
    proxy.set_mode("down")
    run_id_while_down = harness.run_dags("plugin_small")
    proxy.set_mode("hanging")
    mark_failed(airflow, "plugin_mixed", run_id, "flaky")
    airflow.call_api("DELETE", airflow.build_run_path("plugin_memory", run_id))
    clear_request = {"dry_run": False, "dag_run_id": run_id, "task_ids": ["leaks_secret"], "reset_dag_runs": True}
    airflow.call_api("POST", "/dags/plugin_mixed/clearTaskInstances", clear_request)
    airflow.wait_for_run("plugin_mixed", run_id)
    wait_until(lambda: proxy.failed_request_count, "a request to hang")
    airflow.kill("scheduler")
    with (harness.spool_directory / "incoming.v1.jsonl").open("ab") as spool_file:
        spool_file.write(b'\n{"type":"try","observed_a')
    proxy.set_mode("failing")
    airflow.start("scheduler", "scheduler-2")
    run_id_while_failing = harness.run_dags("plugin_small")
    wait_until(lambda: proxy.failed_request_count, "a request to fail")
    assert harness.find_differences()

    proxy.set_mode("up")
    try:
        harness.assert_equal_within(60)
    finally:
        second_agent = harness.find_agent_process("scheduler-2")
        airflow.stop("scheduler-2")
    wait_until(lambda: has_exited(second_agent), "the agent to exit after its scheduler", 60)
    for small_run_id in (run_id_while_down, run_id_while_failing):
        errors = [harness.wait_for_detail("error", try_number, run_id=small_run_id) for try_number in (1, 2)]
        assert errors == [f"RuntimeError: failure in {small_run_id}"] * 2
        assert harness.wait_for_detail("peak_memory_bytes", run_id=small_run_id)
    assert {row["try_number"] for row in harness.find_rows("tries", run_id=run_id, task_id="leaks_secret")} == {1, 2}
    wait_until(
        lambda: harness.fetch_rows(sa.select(spools).where(spools.c.dropped > 0, spools.c.waiting == 0)),
        "the dropped count",
        60,
    )


def normalize_catalog(catalog, airflow):
    """Removes row ids, receipt timestamps, and the fields that Airflow's API does not return."""
    internal_columns = {
        "id",
        "source_id",
        "dag_pk",
        "run_pk",
        "field_versions",
        "first_seen_at",
        "last_seen_at",
        "active_at",
        "observed_at",
    }
    unavailable_columns = {
        "tasks": {"group_id", "inlets", "outlets", "links"},
        "runs": {"queued_at"} if airflow.major == 2 else set(),
    }
    # Airflow 3's API returns the default time zone for every DAG.
    unavailable_columns["dags"] = {"timezone"} if airflow.major == 3 else set()
    catalog["code"] = [max(catalog["code"], key=lambda row: row["last_seen_at"])]
    del catalog["details"]
    for row in catalog["tries"]:
        # The log and task_reschedule time a sensor's first poke up to a second apart, so Airflow's start is compared.
        row["first_started_at"] = row["first_started_at"] is not None
        row["started_at"] = row["resumed_at"] or row["started_at"]
    return {
        table: sorted(
            (
                {
                    column: value
                    for column, value in row.items()
                    if column not in internal_columns | unavailable_columns.get(table, set())
                }
                for row in rows
            ),
            key=str,
        )
        for table, rows in catalog.items()
    }


def test_new_token_applies_without_a_restart_and_produces_the_same_catalog_as_a_pull(harness, run_id):
    airflow, new_source, pull_source = harness.airflow, harness.add_source("new"), harness.add_source("pulled")
    airflow.set_connection("dagwatch", "http", password=harness.create_token(new_source))
    airflow.set_variable("dagwatch_token", None)
    wait_until(lambda: harness.read_catalog(new_source)["import_errors"], "the new token to apply", 60)
    options, facts = SourceOptions(include=["plugin_*"], exclude=["plugin_excluded"]), []
    with AirflowClient(airflow.url, Credentials(username=airflow.username, password=airflow.password)) as client:
        AirflowSync(client, options, Cursor()).read_facts(facts.extend)
    with harness.db.write() as conn:
        ingest_facts(conn, [PreparedFacts(pull_source, "pull", facts)], datetime.now(UTC))
    expected = normalize_catalog(harness.read_catalog(pull_source), airflow)
    wait_until(lambda: len(harness.read_catalog(new_source)["runs"]) == len(expected["runs"]), "the history", 60)
    wait_until_idle(harness.api)
    assert {row["dag_id"] for row in expected["dags"]} == set(DAG_IDS)
    for table, rows in normalize_catalog(harness.read_catalog(new_source), airflow).items():
        assert rows == expected[table]


def test_doctor_prints_setting_origins_and_checks_the_token(harness):
    airflow = harness.airflow
    program = ["airflow", "dagwatch"] if airflow.version_info >= (3, 2) else ["dagwatch-airflow"]
    env = airflow.env | {"DAGWATCH_TOKEN": "wrong"}
    result = subprocess.run([*program, "doctor"], env=env, capture_output=True, text=True)
    assert result.returncode == 1, result.stderr
    for expected_text in (
        f"{harness.proxy.url}, from the Variable dagwatch_url",
        "from DAGWATCH_TOKEN",
        "revoked",
        " pending, ",
    ):
        assert expected_text in result.stdout


def test_no_plugin_exception_was_logged(harness, run_id):
    logs = [
        harness.airflow.read_log("scheduler"),
        *(path.read_text() for path in harness.airflow.home.glob("logs/dag_id=plugin_*/**/*.log")),
    ]
    assert not [line for log in logs for line in log.splitlines() if "Dagwatch could not" in line]
