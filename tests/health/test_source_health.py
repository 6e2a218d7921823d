import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from dagwatch import worker
from dagwatch.catalog.sources import update_source
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.tables.pull import syncs
from dagwatch.domain.facts import Heartbeat
from dagwatch.health.worker_heartbeat import record_heartbeat, send_heartbeat

DAG_IDS = [f"dag{n}" for n in range(8)]


def make_current_hour_runs(harness):
    start = harness.now.replace(minute=0, second=0)
    return [fact for dag_id in DAG_IDS for fact in harness.make_run(start, 1, dag_id=dag_id)]


@pytest.fixture
def hourly_harness(harness):
    harness.send_heartbeat(
        *(harness.make_dag(dag_id, schedule="@hourly") for dag_id in DAG_IDS), *make_current_hour_runs(harness)
    )
    return harness


@pytest.mark.both_databases
def test_scheduler_outage_is_one_incident_that_suppresses_missed_runs(hourly_harness):
    scheduler_stopped_at = hourly_harness.now
    hourly_harness.send_heartbeat(seconds=45, scheduler_seen_at=scheduler_stopped_at)
    assert hourly_harness.list_alert_kinds() == []
    for _ in range(4):
        hourly_harness.send_heartbeat(minutes=50, scheduler_seen_at=scheduler_stopped_at)
        assert hourly_harness.list_alert_kinds() == ["scheduler_down"]
    hourly_harness.send_heartbeat(seconds=30)
    hourly_harness.send_heartbeat(minutes=2)
    assert hourly_harness.list_alert_kinds() == []
    hourly_harness.send_heartbeat(*make_current_hour_runs(hourly_harness)[2:])
    assert len(hourly_harness.list_incidents(None)) == 1
    hourly_harness.send_heartbeat(minutes=10)
    assert [(alert.kind, alert.dag_id) for alert in hourly_harness.list_alerts()] == [("missed_run", "dag0")]


def test_scheduler_outage_suppresses_nothing_when_its_alert_is_disabled(hourly_harness):
    hourly_harness.save_settings({"scheduler_down": {"enabled": False}})
    hourly_harness.send_heartbeat(minutes=80, scheduler_seen_at=hourly_harness.now)
    assert hourly_harness.list_alert_kinds() == ["missed_run"] * len(DAG_IDS)


def test_stale_source_is_one_incident_and_raises_no_missed_runs(hourly_harness):
    hourly_harness.advance_clock(seconds=100)
    assert hourly_harness.list_alert_kinds() == []
    for _ in range(3):
        hourly_harness.advance_clock(minutes=70)
        assert hourly_harness.list_alert_kinds() == ["source_down"]
    hourly_harness.send_heartbeat(*make_current_hour_runs(hourly_harness))
    hourly_harness.send_heartbeat(minutes=15)
    assert hourly_harness.list_alert_kinds() == []
    assert len(hourly_harness.list_incidents(None)) == 1


def test_source_that_never_responded_alerts_with_the_error(harness):
    with harness.db.write() as conn:
        update_source(conn, harness.source, harness.now, "http://airflow.invalid", None, harness.source.options)
        conn.execute(syncs.insert().values(source_id=harness.source.id, error="The password was rejected."))
        schedule_jobs(conn, JobKind.EVALUATE_SOURCE, [harness.source.id], harness.now)
    harness.advance_clock(seconds=1)
    assert harness.list_alert_kinds() == []
    harness.advance_clock(minutes=3)
    assert harness.list_alerts()[0].summary.endswith("The password was rejected.")


@pytest.mark.both_databases
def test_dagwatch_downtime_opens_no_incident(hourly_harness):
    record_heartbeat(hourly_harness.db, [""], hourly_harness.now)
    hourly_harness.advance_clock(hours=5, minutes=30)
    record_heartbeat(hourly_harness.db, [""], hourly_harness.now)
    hourly_harness.advance_clock(seconds=30)
    hourly_harness.send_heartbeat(*make_current_hour_runs(hourly_harness))
    assert hourly_harness.list_incidents(None) == []


def test_source_that_stays_stale_after_a_dagwatch_restart_alerts(hourly_harness):
    record_heartbeat(hourly_harness.db, [""], hourly_harness.now)
    hourly_harness.advance_clock(hours=5)
    for _ in range(10):
        record_heartbeat(hourly_harness.db, [""], hourly_harness.now)
        hourly_harness.advance_clock(seconds=15)
    assert hourly_harness.list_alert_kinds() == ["source_down"]


@pytest.mark.both_databases
def test_stalled_queue_is_one_incident_until_a_task_starts(hourly_harness):
    hourly_harness.send_heartbeat(hours=1)
    start = hourly_harness.now
    for dag_id in DAG_IDS:
        run, _ = hourly_harness.make_run(start, state="running", dag_id=dag_id)
        hourly_harness.ingest_facts(
            run, hourly_harness.make_try(start, dag_id, state="queued", queued_at=start, started_at=None)
        )
    for _ in range(8):
        hourly_harness.send_heartbeat(minutes=3)
    assert hourly_harness.list_alert_kinds() == ["queue_stalled"]
    hourly_harness.send_heartbeat(
        hourly_harness.make_try(start, "dag0", state="running", queued_at=start, started_at=hourly_harness.now)
    )
    hourly_harness.send_heartbeat(minutes=1)
    assert hourly_harness.list_alert_kinds() == []
    assert len(hourly_harness.list_incidents(None)) == 1


def test_outgoing_heartbeat_repeats_and_handles_an_unreachable_receiver(create_database, harness, caplog):
    paths = []

    class Receiver(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        db = create_database(heartbeat_url=f"http://127.0.0.1:{receiver.server_port}/ping/s3cret")
        threading.Thread(target=receiver.handle_request).start()
        assert send_heartbeat(db, [""], harness.now) == {"": harness.now + timedelta(minutes=1)}
    assert paths == ["/ping/s3cret"]
    caplog.clear()
    assert send_heartbeat(db, [""], harness.now)
    assert "Cannot reach" in caplog.text
    assert "s3cret" not in caplog.text
    assert worker.get_job_registry()["send_heartbeat"].runs_at_start
    assert send_heartbeat(harness.db, [""], harness.now) == {}


@pytest.mark.parametrize("was_seen", [True, False])
def test_heartbeat_without_scheduler_seen_at_raises_scheduler_down(harness, was_seen):
    def list_kinds_after(seconds):
        harness.advance_clock(seconds=seconds)
        harness.ingest_facts(Heartbeat(observed_at=harness.now, scheduler_seen_at=None, interval_s=30))
        return harness.list_alert_kinds()

    if was_seen:
        harness.send_heartbeat()
        assert list_kinds_after(30) == []
    assert list_kinds_after(40) == ["scheduler_down"]
    harness.send_heartbeat(seconds=30)
    assert harness.list_alert_kinds() == []


def test_plugin_replaced_by_extracts_is_not_an_outage(hourly_harness):
    for _ in range(4):
        hourly_harness.advance_clock(minutes=1)
    assert hourly_harness.list_alert_kinds() == ["source_down"]
    hourly_harness.ingest_facts(
        Heartbeat(observed_at=hourly_harness.now, scheduler_seen_at=hourly_harness.now), method="extract"
    )
    for _ in range(4):
        hourly_harness.advance_clock(minutes=1)
    assert hourly_harness.list_alert_kinds() == []


@pytest.mark.parametrize(("method", "interval_s"), [("plugin", 10), ("extract", None)])
def test_runs_reported_by_events_replace_a_stale_ingestion_method(harness, method, interval_s):
    def advance_minutes(count):
        for _ in range(count):
            harness.advance_clock(minutes=1)
            harness.ingest_facts(method="openlineage")

    facts = [harness.make_dag(schedule="*/20 * * * *"), *harness.make_run(harness.now, 1)]
    harness.ingest_facts(*facts, Heartbeat(observed_at=harness.now, interval_s=interval_s), method=method)
    advance_minutes(30)
    # Events that report no run may all come from Spark.
    assert harness.list_alert_kinds() == ["source_down"] * (method == "plugin")
    harness.ingest_facts(*harness.make_run(harness.now, 1, dag_id="other"), method="openlineage")
    advance_minutes(13)
    assert harness.list_alert_kinds() == ["missed_run"]


def test_outgoing_heartbeat_handles_a_host_with_an_empty_label(create_database, harness, caplog):
    assert send_heartbeat(create_database(heartbeat_url="http://127.0.0..1/ping"), [""], harness.now)
    assert "Cannot reach" in caplog.text


@pytest.mark.both_databases
def test_one_stuck_task_and_another_just_queued_are_not_a_stall(harness):
    def queue_task(dag_id):
        run, _ = harness.make_run(harness.now, state="running", dag_id=dag_id)
        harness.send_heartbeat(
            run, harness.make_try(harness.now, dag_id, state="queued", queued_at=harness.now, started_at=None)
        )

    queue_task("no_worker")
    harness.send_heartbeat(hours=1)
    queue_task("etl")
    assert harness.list_alert_kinds() == ["stuck_queued"]
    harness.send_heartbeat(minutes=6)
    assert "queue_stalled" in harness.list_alert_kinds()


def test_first_import_of_a_source_whose_url_was_set_later_is_not_an_outage(harness):
    harness.advance_clock(days=3)
    with harness.db.write() as conn:
        harness.source = update_source(
            conn, harness.source, harness.now, "http://127.0.0.1:1", None, harness.source.options
        )
        conn.execute(syncs.insert().values(source_id=harness.source.id, status="running", started_at=harness.now))
        schedule_jobs(conn, JobKind.EVALUATE_SOURCE, [harness.source.id], harness.now)
    for _ in range(60):
        harness.ingest_facts(method="pull")
        harness.advance_clock(minutes=1)
    assert harness.list_incidents(None) == []
    for _ in range(3):
        harness.ingest_facts(method="pull")
        harness.advance_clock(minutes=1)
    assert harness.list_alerts()[0].summary.startswith("No sync has been complete")


@pytest.mark.parametrize(("is_filtered", "expected_kinds"), [(True, ["source_down"]), (False, ["missed_run"])])
def test_filtered_plugin_does_not_mask_a_pull_outage(harness, is_filtered, expected_kinds):
    with harness.db.write() as conn:
        harness.source = update_source(
            conn, harness.source, harness.now, "http://127.0.0.1:1", None, harness.source.options
        )
    facts = [
        harness.make_dag(schedule="@hourly"),
        *harness.make_run(harness.now, 1),
        Heartbeat(observed_at=harness.now, interval_s=30),
    ]
    harness.ingest_facts(*facts, method="pull")
    for _ in range(80):
        harness.now += timedelta(minutes=1)
        harness.ingest_facts(Heartbeat(observed_at=harness.now, interval_s=10, is_narrowed=is_filtered))
    assert harness.list_alert_kinds() == expected_kinds
