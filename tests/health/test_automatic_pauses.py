"""Airflow pauses a DAG after max_consecutive_failed_dag_runs. `is_auto_paused` is None without its event log."""

import itertools

import pytest
import sqlalchemy as sa

from dagwatch import worker
from dagwatch.alerts.notifications.channels import ChannelConfig, Route, save_channel, save_route
from dagwatch.db.tables.alerts import deliveries
from tests.health.conftest import HealthHarness
from tests.ingestion.pull.fake_airflow import FakeAirflow

ALL_KINDS = ["auto_paused", "dag_failed", "task_failed"]
with_and_without_log = pytest.mark.parametrize("is_auto_paused", [True, None])


@pytest.fixture
def webhook_url():
    server = FakeAirflow()
    server.intercept = lambda request: {"ok": True}
    yield server.url
    server.close()


def make_failed_runs(harness, count=2):
    """The last of the runs ended 5 seconds ago."""
    starts = [harness.get_time_ago(seconds=15 + 12 * index) for index in range(count)]
    return [fact for start in starts for fact in harness.make_run(start, 10, "failed", run_type="manual")]


def make_paused_dag(harness, is_auto_paused, **fields):
    return harness.make_dag(is_paused=True, max_failed_runs=2, is_auto_paused=is_auto_paused, **fields)


@pytest.mark.both_databases
@with_and_without_log
@pytest.mark.parametrize("was_paused", [False, True, None], ids=["unpaused", "unpause not observed", "first sync"])
def test_failures_and_their_pause_in_one_sync_are_one_incident(harness, is_auto_paused, was_paused):
    if was_paused is not None:
        harness.send_heartbeat(harness.make_dag(is_paused=was_paused))
    harness.advance_clock(seconds=40)
    harness.send_heartbeat(make_paused_dag(harness, is_auto_paused), *make_failed_runs(harness))
    assert harness.list_alert_kinds() == ALL_KINDS
    [incident] = harness.list_incidents()
    assert incident.title == "load in etl failed"

    harness.advance_clock(seconds=30)
    harness.send_heartbeat(harness.make_dag())
    assert harness.list_alert_kinds() == ["dag_failed", "task_failed"]
    harness.advance_clock(seconds=30)
    harness.send_heartbeat(make_paused_dag(harness, is_auto_paused and False))
    assert harness.list_alert_kinds() == ["dag_failed", "task_failed"]


def test_order_of_the_facts_does_not_matter(create_database):
    for order in itertools.permutations(range(3)):
        harness = HealthHarness(create_database())
        harness.send_heartbeat(harness.make_dag(is_paused=True))
        harness.advance_clock(seconds=40)
        facts = make_failed_runs(harness)
        batches = [[make_paused_dag(harness, True)], facts[::2], facts[1::2]]
        for index in order * 2:
            harness.ingest_facts(*batches[index])
        assert (harness.list_alert_kinds(), len(harness.list_incidents())) == (ALL_KINDS, 1), order


def test_pause_after_a_notified_failure_sends_one_more_message(harness, webhook_url):
    with harness.db.write() as conn:
        save_channel(conn, ChannelConfig(name="chat", type="webhook", url=webhook_url, secret="s" * 32), harness.now)
        save_route(conn, Route(name="all", channels=["chat"]), harness.now)
    harness.send_heartbeat(harness.make_dag())
    for is_paused in (False, True):
        harness.advance_clock(seconds=30)
        dag = make_paused_dag(harness, True) if is_paused else harness.make_dag()
        harness.send_heartbeat(dag, *make_failed_runs(harness, 1))
        for _ in range(30):
            harness.send_heartbeat(seconds=60)
            worker.drain_jobs(harness.db, harness.now, ["group_alerts", "notify"])
    with harness.db.read() as conn:
        messages = [str(row._asdict()) for row in conn.execute(sa.select(deliveries).order_by(deliveries.c.id))]
    assert ["Paused by Airflow: etl" in message for message in messages] == [False, True]


@with_and_without_log
def test_alert_outlasts_a_clear_of_the_failed_runs(harness, is_auto_paused):
    harness.send_heartbeat(harness.make_dag())
    harness.advance_clock(seconds=40)
    start = harness.get_time_ago(seconds=15)
    harness.send_heartbeat(make_paused_dag(harness, is_auto_paused), *make_failed_runs(harness))
    harness.advance_clock(days=2)
    harness.send_heartbeat(*harness.make_run(start, state="queued", run_type="manual"))
    assert "auto_paused" in harness.list_alert_kinds()


@pytest.mark.parametrize(("failure_count", "is_auto_paused"), [(2, False), (1, None)])
def test_failure_just_before_a_pause_by_a_user_raises_only_the_failure(harness, failure_count, is_auto_paused):
    harness.send_heartbeat(harness.make_dag())
    harness.advance_clock(seconds=40)
    harness.send_heartbeat(make_paused_dag(harness, is_auto_paused), *make_failed_runs(harness, failure_count))
    assert harness.list_alert_kinds() == ["dag_failed", "task_failed"]


def test_pause_long_after_failures_that_did_not_pause_the_dag_is_not_automatic(harness):
    harness.send_heartbeat(harness.make_dag(), *make_failed_runs(harness))
    harness.send_heartbeat(seconds=30)
    harness.advance_clock(seconds=30)
    harness.send_heartbeat(make_paused_dag(harness, None))
    assert harness.list_alert_kinds() == ["dag_failed", "task_failed"]


@pytest.mark.parametrize(("is_auto_paused", "seconds"), [(True, 10), (None, 90)])
def test_run_that_fails_after_a_pause_by_a_user_raises_nothing(harness, is_auto_paused, seconds):
    harness.send_heartbeat(harness.make_dag())
    start = harness.now
    harness.advance_clock(seconds=5)
    paused_at = harness.now
    harness.send_heartbeat(harness.make_dag(is_paused=True))
    harness.advance_clock(seconds=seconds)
    evidence = {"max_failed_runs": 1, "is_auto_paused": is_auto_paused, "user_paused_at": is_auto_paused and paused_at}
    harness.send_heartbeat(harness.make_dag(is_paused=True, **evidence), *harness.make_run(start, seconds, "failed"))
    assert harness.list_alert_kinds() == []


def test_imported_old_automatic_pause_raises_nothing(harness):
    runs = [harness.make_run(harness.get_time_ago(days=days), state="failed") for days in (30, 31)]
    harness.send_heartbeat(make_paused_dag(harness, True), *runs[0], *runs[1])
    assert harness.list_alert_kinds() == []
