"""Sources that combine ingestion methods, or move from one to another."""

import json
import uuid
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagwatch import worker
from dagwatch.catalog.active_dags import MAX_FILTERED_SNAPSHOTS
from dagwatch.catalog.sources import add_source
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import count_pending_jobs
from dagwatch.db.tables.catalog import filtered_snapshots
from dagwatch.domain import facts as f
from dagwatch.ingestion.odd import ingest_entities
from dagwatch.ingestion.push import accept_pushes
from tests.ingestion.test_odd import build_body, build_dag, build_job, build_job_run

pytestmark = pytest.mark.both_databases


class SourceHarness:
    """Pushes to a new source with a fake clock, drains the jobs and reads the API."""

    def __init__(self, db, api):
        self.db, self.api = db, api
        self.now = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) + timedelta(hours=1)
        with db.write() as conn:
            self.source = add_source(conn, f"s{uuid.uuid4().hex}", self.now)

    def push_body(self, payload_format, body):
        [result] = accept_pushes(self.db, self.source, payload_format, [body], self.now)
        assert not isinstance(result, Exception), result

    def push_facts(self, method, *facts):
        self.push_body(method, msgspec.json.Encoder().encode_lines(facts))

    def advance_clock(self, **duration):
        self.now += timedelta(**duration)
        worker.drain_jobs(self.db, self.now)

    def sync_dags(self, method, dag_ids, *facts, is_filtered=False, schedule=None, **snapshot_fields):
        """Sends one complete sync, as the plugin and `extract` do."""
        self.push_facts(
            method,
            *(f.Dag(observed_at=self.now, dag_id=dag_id, is_active=True, schedule=schedule) for dag_id in dag_ids),
            *facts,
            f.Snapshot(observed_at=self.now, of="dags", ids=dag_ids, is_narrowed=is_filtered, **snapshot_fields),
        )
        self.send_heartbeat(method, is_filtered=is_filtered)

    def send_heartbeat(self, method, *, is_filtered=False):
        interval_s = 10 if method == "plugin" else None
        self.push_facts(method, f.Heartbeat(observed_at=self.now, interval_s=interval_s, is_narrowed=is_filtered))
        self.advance_clock(seconds=1)

    def make_run(self, dag_id, state):
        times = dict.fromkeys(["observed_at", "run_after", "started_at", "ended_at"], self.now)
        return f.Run(dag_id=dag_id, run_id=self.now.isoformat(), run_type="scheduled", state=state, **times)

    def send_run_event(self, dag_id, event_type, started_at=None):
        start_date = (started_at or self.now).isoformat()
        dag_run = {"dag_id": dag_id, "run_id": start_date, "start_date": start_date}
        event = {
            "eventType": event_type,
            "eventTime": self.now.isoformat(),
            "job": {"namespace": "airflow", "name": dag_id},
            "run": {"runId": str(uuid.uuid4()), "facets": {"airflowDagRun": {"dagRun": dag_run}}},
        }
        self.push_body("event", json.dumps(event).encode())
        self.advance_clock(seconds=1)

    def list_items(self, path, **params):
        return self.api.get(f"/api/v1/{path}", params={"source": self.source.name, **params}).json()["items"]

    def list_active_dag_ids(self):
        return [dag["dag_id"] for dag in self.list_items("dags") if dag["is_active"]]

    def list_open_alerts(self):
        incidents = self.api.get("/api/v1/incidents", params={"status": "open"}).json()["items"]
        alerts = [alert for incident in incidents for alert in incident["alerts"] if not alert["cleared_at"]]
        return sorted((alert["kind"], alert["dag_id"]) for alert in alerts)

    def create_deadline(self, dag_id, **delay):
        due_at = self.now + timedelta(**delay)
        definition = {"name": dag_id, "at": f"{due_at:%H:%M}", "source": self.source.name, "dag_id": dag_id}
        self.api.post("/api/v1/deadlines", json=definition).raise_for_status()

    def list_deadline_alert_kinds(self):
        return [kind for kind, _ in self.list_open_alerts() if kind.startswith("deadline")]


@pytest.fixture
def harness(db, api):
    return SourceHarness(db, api)


@pytest.mark.parametrize(("method", "is_filtered"), [("plugin", False), ("plugin", True), ("extract", False)])
def test_new_dag_alerts_after_a_move_to_openlineage(harness, method, is_filtered):
    harness.sync_dags(method, ["old"], is_filtered=is_filtered)
    harness.advance_clock(minutes=10)
    harness.send_run_event("new", "FAIL")
    harness.advance_clock(minutes=2)
    assert harness.list_active_dag_ids() == ["new", "old"]
    assert harness.list_open_alerts() == [("dag_failed", "new")]

    harness.sync_dags("plugin", ["old"])
    assert harness.list_active_dag_ids() == ["old"]


def test_only_a_run_that_started_after_the_deactivation_reactivates_a_dag(harness):
    started_at = harness.now
    harness.sync_dags("plugin", ["etl"])
    harness.sync_dags("plugin", [])
    harness.send_run_event("etl", "FAIL", started_at)
    assert harness.list_active_dag_ids() == []
    harness.send_run_event("etl", "START")
    assert harness.list_active_dag_ids() == ["etl"]


def test_old_snapshots_deactivate_no_task_or_run_that_is_observed_after_a_move(harness):
    snapshots = [f.Snapshot(observed_at=harness.now, of=scope, dag_id="etl", ids=[]) for scope in ("tasks", "runs")]
    harness.sync_dags("plugin", ["etl"], *snapshots)
    harness.send_run_event("etl", "START")
    ingest_entities(harness.db, harness.source, json.dumps(build_body(build_job("load"))).encode(), harness.now)
    assert [task["task_id"] for task in harness.list_items("tasks", dag_id="etl")] == ["load"]
    assert [run["is_active"] for run in harness.list_items("runs")] == [True]


@pytest.mark.parametrize("method", ["plugin", "extract"])
def test_deadline_alerts_after_a_move_to_openlineage(harness, method):
    harness.sync_dags(method, ["etl"])
    harness.create_deadline("etl", hours=2)
    harness.advance_clock(minutes=90)
    harness.send_run_event("etl", "START")
    harness.advance_clock(minutes=31)
    assert harness.list_deadline_alert_kinds() == ["deadline_missed"]


@pytest.mark.parametrize(("idle_hours", "expected_run_count"), [(0, 0), (2, 1)])
def test_odd_runs_are_stored_once_the_plugin_has_stopped(harness, idle_hours, expected_run_count):
    harness.sync_dags("plugin", ["etl"])
    harness.advance_clock(hours=idle_hours)
    body = build_body(*build_dag(build_job("load")), build_job_run("load", "FAILED"))
    ingest_entities(harness.db, harness.source, json.dumps(body).encode(), harness.now)
    assert len(harness.list_items("runs")) == expected_run_count


@pytest.mark.parametrize("was_unfiltered", [False, True])
def test_filtered_plugin_keeps_the_other_dags_and_their_incidents(harness, was_unfiltered):
    if was_unfiltered:
        harness.sync_dags("plugin", ["finance", "sales"])
    harness.sync_dags("extract", ["finance", "sales"], harness.make_run("finance", "failed"))
    harness.sync_dags("plugin", ["sales"], is_filtered=True)
    assert harness.list_active_dag_ids() == ["finance", "sales"]
    assert harness.list_open_alerts() == [("dag_failed", "finance")]


@pytest.mark.parametrize("remaining_ids", [[], ["a"]])
def test_filtered_plugin_deactivates_its_own_deleted_dags(harness, remaining_ids):
    harness.sync_dags("plugin", ["a", "b"], is_filtered=True)
    harness.sync_dags("plugin", remaining_ids, is_filtered=True)
    assert harness.list_active_dag_ids() == remaining_ids


@pytest.mark.parametrize("second_method", ["plugin", "extract"])
def test_differently_filtered_senders_keep_each_others_dags(harness, second_method):
    for _ in range(2):
        harness.sync_dags("plugin", ["a"], is_filtered=True)
        harness.sync_dags(second_method, ["b"], is_filtered=True)
    assert harness.list_active_dag_ids() == ["a", "b"]


def test_snapshot_with_a_filter_key_deactivates_only_what_the_same_filter_listed(harness):
    harness.sync_dags("plugin", ["a", "b", "c"], is_filtered=True, filter_key="wide")
    harness.sync_dags("plugin", ["a", "b"], is_filtered=True, filter_key="narrow")
    harness.sync_dags("plugin", ["d"], is_filtered=True, filter_key="narrow")
    assert harness.list_active_dag_ids() == ["c", "d"]


def test_old_filtered_snapshots_are_pruned_without_reactivating_a_dag(harness):
    harness.sync_dags("plugin", ["a", "b"], is_filtered=True)
    for _ in range(MAX_FILTERED_SNAPSHOTS + 3):
        harness.sync_dags("plugin", ["a"], is_filtered=True)
    assert harness.list_active_dag_ids() == ["a"]
    with harness.db.read() as conn:
        assert len(conn.execute(filtered_snapshots.select()).all()) == MAX_FILTERED_SNAPSHOTS + 1


def test_dag_that_left_the_plugins_filter_is_deactivated_only_once(harness):
    harness.sync_dags("plugin", ["a", "b"], is_filtered=True)
    harness.sync_dags("plugin", ["a"], is_filtered=True)
    harness.send_run_event("b", "START")
    harness.sync_dags("plugin", ["a"], is_filtered=True)
    assert harness.list_active_dag_ids() == ["a", "b"]


def test_filtered_watermark_applies_only_to_the_dags_that_it_covers(harness):
    runs = [harness.make_run(dag_id, "success") for dag_id in ("finance", "sales")]
    harness.sync_dags("extract", ["finance", "sales"], *runs, schedule="@hourly")
    harness.sync_dags("plugin", ["sales"], is_filtered=True, schedule="@hourly")
    harness.create_deadline("finance", minutes=90)
    harness.now += timedelta(minutes=95)
    harness.send_heartbeat("plugin", is_filtered=True)
    assert harness.list_open_alerts() == [("deadline_at_risk", "finance"), ("missed_run", "sales")]
    harness.send_heartbeat("extract")
    harness.advance_clock(minutes=1)
    assert ("missed_run", "finance") in harness.list_open_alerts()
    assert harness.list_deadline_alert_kinds() == ["deadline_missed"]


def test_filtered_extract_does_not_mask_an_outage_of_the_plugin(harness):
    harness.sync_dags("plugin", ["a", "b"])
    harness.advance_clock(minutes=10)
    harness.sync_dags("extract", ["a"], is_filtered=True)
    assert harness.list_open_alerts() == [("source_down", None)]


def test_filtered_heartbeat_does_not_clear_a_queue_stall_of_other_dags(harness):
    harness.sync_dags("plugin", ["sales"], is_filtered=True)
    dag_ids, facts = ["billing", "finance"], []
    for dag_id in dag_ids:
        fields = {"observed_at": harness.now, "dag_id": dag_id, "run_id": "r"}
        facts.append(f.Run(**fields, state="running", started_at=harness.now))
        facts.append(f.Try(**fields, task_id="load", try_number=1, state="queued", queued_at=harness.now))
    harness.now += timedelta(hours=1)
    harness.send_heartbeat("plugin", is_filtered=True)
    harness.sync_dags("extract", [*dag_ids, "sales"], *facts)
    assert ("queue_stalled", None) in harness.list_open_alerts()
    harness.send_heartbeat("plugin", is_filtered=True)
    assert ("queue_stalled", None) in harness.list_open_alerts()


def test_queue_stall_is_raised_for_dags_whose_watermark_is_not_the_newest(harness):
    dag_ids, facts = ["billing", "finance"], []
    for dag_id in dag_ids:
        fields = {"observed_at": harness.now, "dag_id": dag_id, "run_id": "r"}
        facts.append(f.Run(**fields, state="running", started_at=harness.now))
        facts.append(f.Try(**fields, task_id="load", try_number=1, state="queued", queued_at=harness.now))
    harness.sync_dags("extract", [*dag_ids, "sales"], *facts)
    harness.now += timedelta(hours=1)
    harness.sync_dags("plugin", ["sales"], is_filtered=True)
    assert ("queue_stalled", None) not in harness.list_open_alerts()

    harness.push_facts("extract", f.Heartbeat(observed_at=harness.now - timedelta(minutes=5)))
    harness.advance_clock(seconds=1)
    assert ("queue_stalled", None) in harness.list_open_alerts()


def test_dag_outside_all_filters_is_not_reevaluated_until_a_method_covers_it(harness):
    harness.sync_dags("plugin", ["finance", "sales"], harness.make_run("finance", "success"), schedule="@hourly")
    harness.sync_dags("plugin", ["sales"], is_filtered=True, schedule="@daily")
    harness.push_facts("plugin", f.Dag(observed_at=harness.now, dag_id="finance", tags=["changed"]))
    harness.now += timedelta(minutes=95)
    harness.send_heartbeat("plugin", is_filtered=True)
    with harness.db.read() as conn:
        assert count_pending_jobs(conn, [JobKind.EVALUATE_DAG], harness.now + timedelta(days=1)) == 0
    harness.sync_dags("plugin", ["finance", "sales"], is_filtered=True, schedule="@hourly")
    assert ("missed_run", "finance") in harness.list_open_alerts()


def test_run_end_without_a_start_time_does_not_reactivate_a_deleted_dag(harness):
    run = harness.make_run("etl", "running")
    harness.sync_dags("plugin", ["etl"], run)
    harness.sync_dags("plugin", [])
    end_fields = {"observed_at": harness.now, "ended_at": harness.now, "state": "failed"}
    harness.push_facts("plugin", f.Run(is_hint=True, dag_id="etl", run_id=run.run_id, **end_fields))
    assert harness.list_active_dag_ids() == []


@st.composite
def generate_pushes(draw):
    """Returns (method, fact) pairs, one second apart."""
    pushes, dag_ids = [], st.sampled_from("abc")
    for second in range(draw(st.integers(3, 10))):
        observed_at = datetime(2026, 3, 1, 0, 0, second, tzinfo=UTC)
        started_at = st.sampled_from([observed_at - timedelta(seconds=age) for age in range(4)])
        common_fields = {"observed_at": st.just(observed_at), "dag_id": dag_ids}
        snapshot_fields = {
            "observed_at": st.just(observed_at),
            "of": st.just("dags"),
            "filter_key": st.sampled_from([None, None, "key"]),
            "ids": st.lists(dag_ids, unique=True),
        }
        facts = st.one_of(
            st.builds(f.Snapshot, **snapshot_fields, is_narrowed=st.just(True)),
            st.builds(f.Snapshot, **snapshot_fields, is_narrowed=st.booleans()),
            st.builds(f.Dag, **common_fields, is_active=st.booleans()),
            st.builds(f.Run, **common_fields, run_id=st.just("r"), started_at=started_at, is_hint=st.booleans()),
        )
        pushes.append((draw(st.sampled_from(["plugin", "plugin", "extract"])), draw(facts)))
    return pushes


@settings(max_examples=40)
@given(pushes=generate_pushes(), data=st.data())
def test_active_dags_are_independent_of_fact_order_and_repetition(db, api, pushes, data):
    def list_active_dag_ids(ordered_pushes):
        harness = SourceHarness(db, api)
        for method, fact in ordered_pushes:
            harness.push_facts(method, fact)
        return harness.list_active_dag_ids()

    repeated_pushes = pushes + data.draw(st.lists(st.sampled_from(pushes), max_size=4))
    assert list_active_dag_ids(data.draw(st.permutations(repeated_pushes))) == list_active_dag_ids(pushes)
