"""From a failed try's error and log to the incident, its message and its history."""

import random
from datetime import timedelta

import pytest
import sqlalchemy as sa

from dagwatch import worker
from dagwatch.alerts import incident_actions
from dagwatch.alerts.incident_detail import load_incident_detail
from dagwatch.alerts.notifications.channels import ChannelConfig, save_channel
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.catalog import try_diagnoses
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.tables import diagnoses
from dagwatch.db.tables.alerts import alerts, deliveries, incidents
from dagwatch.domain import facts as f

WRAPPER = "AirflowException: Bash command failed. The command returned a non-zero exit code 2."
REFUSED = 'psql: error: connection to server at "warehouse" (10.0.0.4), port 5432 failed: Connection refused'
MISSING_TABLE = 'ERROR:  relation "orders" does not exist'


def build_bash_log(output):
    prefix = "[2026-02-06T11:00:00.000+0000] {subprocess.py:93}"
    return (
        f"{prefix} INFO - Output:\n{prefix} INFO - {output}\n{prefix} INFO - Command exited with return code 2\n"
        f"{prefix} ERROR - Task failed with exception\nTraceback (most recent call last):\n"
        f'  File "/airflow/operators/bash.py", line 212, in execute\nairflow.exceptions.{WRAPPER}\n'
    )


def make_failure(harness, dag_id, output=None, error=WRAPPER):
    """Return the facts of a run that has just failed. The last one is the log, if there is `output`."""
    start = harness.get_time_ago(minutes=1)
    key = {
        "observed_at": harness.now,
        "dag_id": dag_id,
        "run_id": start.isoformat(),
        "task_id": "load",
        "try_number": 1,
    }
    logs = [f.TryDetail(**key, is_hint=True, log=build_bash_log(output))] if output else []
    return [*harness.make_run(start, 30, "failed", dag_id=dag_id), f.TryDetail(**key, error=error), *logs]


def load_latest_detail(harness):
    with harness.db.read() as conn:
        return load_incident_detail(conn, UNRESTRICTED, harness.list_incidents(None)[0].id, harness.now)


def list_messages(harness, **duration):
    harness.now += timedelta(**duration)
    worker.drain_jobs(harness.db, harness.now, [JobKind.DISPATCH_NOTIFICATIONS])
    with harness.db.read() as conn:
        return conn.scalars(sa.select(deliveries.c.message).order_by(deliveries.c.id)).all()


@pytest.fixture
def harness(harness):
    with harness.db.write() as conn:
        config = ChannelConfig(name="team", type="webhook", url="http://127.0.0.1:1/unused", secret="s")
        save_channel(conn, config, harness.now)
    harness.send_heartbeat(harness.make_dag(fileloc="/dags/etl.py"))
    harness.now += timedelta(hours=1)
    return harness


@pytest.mark.parametrize("seed", range(3))
def test_wrapped_failures_are_grouped_by_their_cause_in_any_order(harness, seed):
    facts = [fact for index in range(5) for fact in make_failure(harness, f"dag{index}", REFUSED)]
    facts += make_failure(harness, "report", MISSING_TABLE)
    facts += [fact for dag_id in "ab" for fact in make_failure(harness, dag_id, error="KeyError: 'id'")]
    for fact in random.Random(seed).sample(facts, len(facts)):
        harness.ingest_facts(fact)
    assert sorted(incident.title for incident in harness.list_incidents()) == [
        'ERROR: relation "orders" does not exist (load in report failed)',
        "KeyError: 'id' (load in a failed)",
        "KeyError: 'id' (load in b failed)",
        f"{REFUSED} (5 DAGs failed)",
    ]


@pytest.mark.both_databases
def test_the_message_of_a_wrapper_waits_for_the_log_and_leads_with_its_cause(harness):
    *facts, log = make_failure(harness, "etl", REFUSED)
    harness.send_heartbeat(*facts)
    assert list_messages(harness, seconds=15) == []
    harness.ingest_facts(log)
    [message] = list_messages(harness, seconds=10)
    assert message["title"] == f"{REFUSED} (load in etl failed)"
    assert message["text"].splitlines()[:2] == [REFUSED, "Task load failed"]
    detail = load_latest_detail(harness)
    assert (detail.error, detail.cause, detail.category) == (WRAPPER, REFUSED, "connection")
    assert [line.text.endswith(REFUSED) for line in detail.excerpt if line.is_cause] == [True]


def test_a_repeat_whose_log_is_late_stays_in_its_incident_and_sends_nothing(harness):
    harness.send_heartbeat(*make_failure(harness, "a", REFUSED), *make_failure(harness, "b", REFUSED))
    list_messages(harness, minutes=20)
    *facts, log = make_failure(harness, "a", REFUSED)
    harness.send_heartbeat(*facts)
    list_messages(harness, minutes=2)
    harness.send_heartbeat(log)
    assert [message["event"] for message in list_messages(harness, minutes=2)] == ["opened"]


def test_a_defect_in_the_diagnosis_does_not_prevent_the_alert(harness, monkeypatch):
    monkeypatch.setattr(try_diagnoses, "diagnose_log", lambda *_, **__: 1 / 0)
    harness.send_heartbeat(*make_failure(harness, "etl", REFUSED))
    assert [message["title"] for message in list_messages(harness, seconds=30)] == ["load in etl failed"]


def fail_and_fix(harness, output, *, by_rerun, new_code=None):
    facts = make_failure(harness, "etl", output)
    harness.send_heartbeat(*facts)
    harness.now += timedelta(minutes=30)
    start = facts[0].started_at
    if new_code:
        harness.ingest_facts(f.SourceCode(observed_at=harness.now, fileloc="/dags/etl.py", text=new_code))
    if by_rerun:
        run, _ = harness.make_run(start, (harness.now - start).total_seconds())
        harness.send_heartbeat(run, harness.make_try(start, try_number=2, state="success", ended_at=harness.now))
    else:
        harness.send_heartbeat(*harness.make_run(harness.get_time_ago(minutes=15)))
    list_messages(harness, days=1)


@pytest.mark.both_databases
def test_an_incident_lists_the_earlier_ones_with_its_cause_and_its_message_sums_them_up(harness):
    for output in (REFUSED, MISSING_TABLE, REFUSED):
        fail_and_fix(harness, output, by_rerun=True)
    with harness.db.write() as conn:
        incident_actions.add_note(conn, UNRESTRICTED, 1, "The warehouse restarts at noon.", "kim", harness.now)
    harness.send_heartbeat(*make_failure(harness, "other", REFUSED))
    similar = load_latest_detail(harness).similar
    assert [(entry.id, entry.notes, entry.duration_ms, entry.is_fixed_by_rerun) for entry in similar] == [
        (3, [], 1_800_000, True),
        (1, ["The warehouse restarts at noon."], 1_800_000, True),
    ]
    text = list_messages(harness, seconds=10)[-1]["text"]
    assert "Seen before: 2 times in 30 days; a rerun fixed it each time." in text.splitlines()


def test_a_later_run_or_a_code_change_is_not_a_plain_rerun(harness):
    harness.ingest_facts(f.SourceCode(observed_at=harness.get_time_ago(hours=1), fileloc="/dags/etl.py", text="a = 1"))
    fail_and_fix(harness, REFUSED, by_rerun=True)
    fail_and_fix(harness, REFUSED, by_rerun=False)
    fail_and_fix(harness, REFUSED, by_rerun=True, new_code="a = 2")
    harness.send_heartbeat(*make_failure(harness, "etl", REFUSED))
    assert load_latest_detail(harness).recurrence == "Seen before: 3 times in 30 days; a rerun fixed it once."


def test_a_generic_error_has_a_history_only_in_its_own_task(harness):
    for dag_id, expected_count in (("a", 0), ("b", 0), ("a", 1)):
        harness.send_heartbeat(*make_failure(harness, dag_id, error="KeyError: 'id'"), days=1)
        assert len(load_latest_detail(harness).similar) == expected_count
        harness.send_heartbeat(*harness.make_run(harness.now, 30, dag_id=dag_id), minutes=1)


@pytest.mark.both_databases
def test_tries_and_incidents_from_before_an_upgrade_are_diagnosed(harness):
    fail_and_fix(harness, REFUSED, by_rerun=True)
    harness.send_heartbeat(*make_failure(harness, "other", REFUSED))
    kinds = [JobKind.DIAGNOSE_OLD_INCIDENTS, JobKind.DIAGNOSE_OLD_TRIES]
    with harness.db.write() as conn:
        conn.execute(diagnoses.try_diagnoses.delete())
        conn.execute(alerts.update().values(diagnosis=None))
        conn.execute(incidents.update().values(cause_key=None, is_fixed_by_rerun=False))
        for kind in kinds:
            schedule_jobs(conn, kind, [1000], harness.now)
    worker.drain_jobs(harness.db, harness.now, [*kinds, *worker.get_ingestion_job_kinds()])
    detail = load_latest_detail(harness)
    assert (detail.cause, detail.recurrence) == (REFUSED, "Seen before: once in 30 days; a rerun fixed it.")
