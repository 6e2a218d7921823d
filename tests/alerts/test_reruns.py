"""Rerun tests that need no Airflow. The rerun itself is tested in tests/airflow."""

import socket
from contextlib import nullcontext
from unittest.mock import MagicMock

import pytest
import sqlalchemy as sa

from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.tables.auth import audit_log
from dagwatch.db.tables.sources import sources
from dagwatch.domain.facts import Run
from dagwatch.operations import rerun_clear, rerun_plan, reruns
from dagwatch.worker import drain_jobs, get_job_registry


def ingest_run(harness, dag_id, run_id="r1", state="failed"):
    harness.ingest_facts(Run(observed_at=harness.now, dag_id=dag_id, run_id=run_id, state=state))


def load_plan(harness, incident_id):
    with harness.db.read() as conn:
        return rerun_plan.load_plan(conn, UNRESTRICTED, incident_id)


def start_rerun(harness, incident_id, actor):
    return harness.call_in_transaction(
        reruns.start_rerun, UNRESTRICTED, incident_id, load_plan(harness, incident_id).steps, actor
    )


@pytest.mark.both_databases
def test_plan_has_every_run_that_is_still_failed_even_after_the_incident_resolved(harness):
    for run_id in ("c", "b", "a"):
        harness.advance_clock(hours=1)
        ingest_run(harness, "etl", run_id)
        alerts = harness.raise_alerts(harness.make_failure_alerts("etl", run_id=run_id))
    [incident] = harness.list_incidents()
    plan = load_plan(harness, incident.id)
    assert ([step.run_id for step in plan.steps], plan.notes) == (["c", "b", "a"], [])
    harness.advance_clock()
    ingest_run(harness, "etl", "a", "success")
    harness.clear_alerts(alerts)
    plan = load_plan(harness, incident.id)
    assert ([step.run_id for step in plan.steps], len(plan.notes)) == (["c", "b"], 1)


def test_a_rerun_is_still_shown_and_not_started_again_after_its_incident_has_merged(harness):
    ingest_run(harness, "a")
    ingest_run(harness, "b")
    harness.raise_alerts(harness.make_failure_alerts("a", None) + harness.make_failure_alerts("b", None))
    older_id, newer_id = sorted(incident.id for incident in harness.list_incidents())
    rerun = start_rerun(harness, newer_id, "kim")
    error = 'OperationalError: connection to server at "db", port 5432 failed: Connection refused'
    harness.raise_alerts(harness.make_failure_alerts("a", error) + harness.make_failure_alerts("b", error))
    assert harness.list_dag_groups() == [["a", "b"]]
    assert start_rerun(harness, older_id, "lee") == rerun


def test_a_rerun_waits_for_an_airflow_that_is_down_without_filling_the_audit_log(harness, db):
    ingest_run(harness, "a")
    harness.raise_alerts(harness.make_failure_alerts("a"))
    [incident] = harness.list_incidents()
    start_rerun(harness, incident.id, "kim")
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        with db.write() as conn:
            conn.execute(sources.update().values(url=f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}"))
        next_due_times = get_job_registry()[JobKind.ADVANCE_RERUN].handler(db, [str(incident.id)], harness.now)
        assert next_due_times[str(incident.id)] > harness.now
    with db.read() as conn:
        [step] = reruns.find_latest_rerun(conn, UNRESTRICTED, incident.id).steps
        assert (step.status, "127.0.0.1" in step.note) == ("waiting", True)
        assert conn.scalar(sa.select(sa.func.count()).select_from(audit_log)) == 0


def test_a_rerun_audits_each_clear_as_its_actor(harness, db, monkeypatch):
    ingest_run(harness, "a")
    harness.raise_alerts(harness.make_failure_alerts("a"))
    [incident] = harness.list_incidents()
    [step] = start_rerun(harness, incident.id, "kim").steps
    dag = MagicMock(db=db, source=harness.source)
    dag.fetch_run().state = "failed"
    monkeypatch.setattr(reruns, "open_dag_client", lambda db, scope, step: nullcontext(dag))
    result = rerun_clear.RerunClearResult(message="Cleared 1 task.", changes=[])
    monkeypatch.setattr(rerun_clear, "clear_run", lambda db, scope, request: result)
    drain_jobs(db, harness.now, [JobKind.ADVANCE_RERUN])
    with db.read() as conn:
        [entry] = conn.execute(sa.select(audit_log)).all()
    target = {"source": step.source, "dag_id": "a", "run_id": "r1"}
    assert (entry.actor, entry.action, entry.target, entry.result) == ("kim", "clear", target, "Cleared 1 task.")
