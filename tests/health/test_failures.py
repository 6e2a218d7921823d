import random
from datetime import timedelta

import pytest
import sqlalchemy as sa

from dagwatch import worker
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.db.tables.catalog import runs
from dagwatch.db.tables.job_queue import queued_jobs
from dagwatch.domain import facts as f
from dagwatch.health.charts import build_charts
from dagwatch.health.evaluation import evaluate_dags
from dagwatch.health.history import load_history
from tests.health.conftest import HealthHarness


@pytest.mark.both_databases
def test_failed_run_and_its_task_are_one_incident_until_the_next_success(harness):
    start = harness.get_time_ago(minutes=11)
    harness.ingest_facts(*harness.make_run(start, state="failed"))
    try_key = {"dag_id": "etl", "run_id": start.isoformat(), "task_id": "load", "try_number": 1}
    harness.ingest_facts(f.TryDetail(observed_at=harness.now, error="KeyError: 'id'", **try_key))
    assert [(a.kind, a.error) for a in harness.list_alerts()] == [
        ("dag_failed", None),
        ("task_failed", "KeyError: 'id'"),
    ]
    assert len(harness.list_incidents()) == 1

    harness.advance_clock(hours=1)
    harness.ingest_facts(*harness.make_run(harness.get_time_ago(minutes=11)))
    assert harness.list_alert_kinds() == []


@pytest.mark.parametrize("reported_as", ["up_for_retry", "failed"])
def test_try_that_will_be_retried_raises_nothing_and_counts_as_flaky(harness, api, reported_as):
    start = harness.get_time_ago(minutes=20)
    harness.ingest_facts(f.Task(observed_at=harness.now, dag_id="etl", task_id="load", retries=2))
    for _ in range(2):
        harness.ingest_facts(
            *harness.make_run(start, state="running"), harness.make_try(start, state=reported_as, is_hint=True)
        )
        assert harness.list_alert_kinds() == []
    harness.ingest_facts(*harness.make_run(start, try_number=2))
    assert harness.list_alert_kinds() == []
    assert api.get("/api/v1/metrics?source=prod&dag_id=etl").json()["flaky_runs"] == 1


def test_failure_that_skips_its_retries_alerts_while_the_run_is_running(harness):
    start = harness.get_time_ago(minutes=2)
    task = f.Task(observed_at=harness.now, dag_id="etl", task_id="load", retries=2)
    harness.ingest_facts(
        task, *harness.make_run(start, state="running"), harness.make_try(start, state="failed", ended_at=harness.now)
    )
    assert harness.list_alert_kinds() == ["task_failed"]


def test_task_failure_in_a_successful_run_lasts_until_that_task_succeeds(harness):
    def run_with_task_state(state):
        harness.advance_clock(hours=1)
        start = harness.get_time_ago(minutes=10)
        harness.ingest_facts(
            *harness.make_run(start), harness.make_try(start, task_id="extra", state=state, ended_at=harness.now)
        )
        return harness.list_alert_kinds()

    assert [run_with_task_state(state) for state in ("failed", "skipped", "success")] == [
        ["task_failed"],
        ["task_failed"],
        [],
    ]


def test_successful_run_clears_the_failure_of_a_task_that_it_skips(harness):
    harness.ingest_facts(*harness.make_run(harness.get_time_ago(minutes=50), state="failed"))
    run, _ = harness.make_run(start := harness.get_time_ago(minutes=10))
    harness.ingest_facts(run, harness.make_try(start, state="skipped"))
    assert harness.list_alert_kinds() == []


def test_cleared_run_stays_failed_until_it_succeeds_and_can_alert_again(harness):
    start = harness.get_time_ago(minutes=11)
    harness.ingest_facts(*harness.make_run(start, state="failed"))
    for try_number, state, expected_kinds in ((2, "success", []), (3, "failed", ["dag_failed", "task_failed"])):
        previous_kinds = harness.list_alert_kinds()
        harness.advance_clock(minutes=1)
        harness.ingest_facts(
            *harness.make_run(start, state="queued"), harness.make_try(start, try_number=try_number - 1, state=None)
        )
        assert harness.list_alert_kinds() == previous_kinds
        harness.advance_clock(minutes=1)
        harness.ingest_facts(*harness.make_run(start, state=state, try_number=try_number))
        assert harness.list_alert_kinds() == expected_kinds


def test_marking_an_older_run_successful_does_not_clear_the_latest_failure(harness):
    old_start = harness.get_time_ago(hours=3)
    harness.ingest_facts(
        *harness.make_run(old_start, state="failed"), *harness.make_run(harness.get_time_ago(hours=1), state="failed")
    )
    harness.advance_clock(minutes=1)
    harness.ingest_facts(*harness.make_run(old_start, seconds=(harness.now - old_start).total_seconds()))
    assert harness.list_alert_kinds() == ["dag_failed", "task_failed"]


def test_mapped_task_is_one_alert(harness):
    run, _ = harness.make_run(start := harness.get_time_ago(minutes=10), state="running")
    harness.ingest_facts(
        run, *(harness.make_try(start, map_index=n, state="failed" if n > 2 else "success") for n in range(50))
    )
    assert [alert.summary for alert in harness.list_alerts()] == ["Task load failed at map index 3 and 46 more"]


@pytest.mark.both_databases
def test_import_alerts_only_on_current_failures(harness):
    facts = [harness.make_dag("paused", is_paused=True), harness.make_dag("gone", is_active=False)]
    for dag_id in ("broken", "paused", "gone"):
        facts += harness.make_run(harness.get_time_ago(days=30), state="failed", dag_id=dag_id)
    for days in range(2, 260):
        facts += harness.make_run(harness.get_time_ago(days=days), state="failed" if days % 2 else "success")
    facts += [harness.make_try(harness.get_time_ago(days=40), task_id="rare", state="failed")]
    facts += harness.make_run(harness.get_time_ago(minutes=10), state="failed", run_type="backfill")
    harness.ingest_facts(*facts)
    assert [(alert.kind, alert.dag_id) for alert in harness.list_alerts()] == [
        ("dag_failed", "broken"),
        ("task_failed", "broken"),
    ]
    assert len(harness.list_incidents(None)) == 1


def test_deactivated_task_clears_its_alert_and_deleted_run_does_not(harness):
    task = f.Task(observed_at=harness.now, dag_id="etl", task_id="load")
    harness.ingest_facts(task, *harness.make_run(harness.get_time_ago(minutes=10), state="failed"))
    harness.advance_clock(minutes=1)
    harness.ingest_facts(f.Snapshot(observed_at=harness.now, of="tasks", dag_id="etl", ids=[]))
    assert harness.list_alert_kinds() == ["dag_failed"]
    harness.ingest_facts(f.Snapshot(observed_at=harness.now, of="runs", dag_id="etl", ids=[]))
    assert harness.list_alert_kinds() == ["dag_failed"]


@pytest.mark.both_databases
@pytest.mark.parametrize(("newer_run_state", "expected_kinds"), [("success", []), ("running", ["dag_failed"])])
def test_success_whose_job_has_not_run_resolves_an_older_failure(harness, monkeypatch, newer_run_state, expected_kinds):
    monkeypatch.setattr(worker, "drain_jobs", lambda *_: None)
    start = harness.get_time_ago(minutes=10)
    harness.ingest_facts(
        *harness.make_run(harness.get_time_ago(minutes=50), state="failed"),
        harness.make_run(start, state=newer_run_state)[0],
        harness.make_try(start, state="success", ended_at=harness.now),
    )
    with harness.db.write() as conn:
        # The result must follow from the stored runs alone.
        conn.execute(queued_jobs.delete())
        failed_run = conn.execute(sa.select(runs).filter_by(state="failed")).one()
        evaluate_dags(conn, harness.source.id, [failed_run.dag_pk], [failed_run.id], harness.now)
    assert harness.list_alert_kinds() == expected_kinds


def test_order_and_duplicates_do_not_change_alerts_or_charts(create_database):
    results = []
    for seed in range(3):
        harness = HealthHarness(create_database())
        facts = harness.make_past_runs(12) + harness.make_run(harness.get_time_ago(minutes=45), 2000)
        facts += harness.make_run(harness.now - timedelta(minutes=5), 60, "failed")
        facts += facts[::4]
        random.Random(seed).shuffle(facts)
        for start in range(0, len(facts), 5):
            harness.ingest_facts(*facts[start : start + 5])
        with harness.db.read() as conn:
            chart_data = [
                build_charts(load_history(conn, UNRESTRICTED, "prod", "etl"), task_id, 100, None, harness.now)
                for task_id in ("", "load")
            ]
        results.append(([(alert.kind, alert.run_id, alert.summary) for alert in harness.list_alerts()], chart_data))
    assert [kind for kind, _, _ in results[0][0]] == ["dag_failed", "execution_time", "task_failed"]
    assert results[0] == results[1] == results[2]
