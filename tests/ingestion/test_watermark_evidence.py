"""A watermark advances only for the data that has been stored, and only for the DAGs of its sender."""

from datetime import timedelta

import pytest

from dagwatch.catalog.active_dags import MAX_FILTERED_SNAPSHOTS
from dagwatch.db.tables.inbox import inbox
from dagwatch.domain import facts as f
from dagwatch.ingestion.inbox import enqueue_batches
from tests.ingestion.test_ingestion_methods import SourceHarness

pytestmark = pytest.mark.both_databases


@pytest.fixture
def harness(db, api):
    return SourceHarness(db, api)


def sync_filtered(harness, dag_id, *facts, has_key=True, schedule="@hourly"):
    filter_fields = {"observed_at": harness.now, "is_narrowed": True, "filter_key": dag_id if has_key else None}
    dag = f.Dag(observed_at=harness.now, dag_id=dag_id, is_active=True, schedule=schedule)
    snapshot, heartbeat = (
        f.Snapshot(of="dags", ids=[dag_id], **filter_fields),
        f.Heartbeat(interval_s=10, **filter_fields),
    )
    harness.push_facts("plugin", dag, *facts, snapshot, heartbeat)
    harness.now += timedelta(seconds=1)


@pytest.mark.parametrize("has_key", [True, False])
def test_two_plugins_with_different_globs_both_get_missed_run_alerts(harness, has_key):
    for dag_id in "ab":
        sync_filtered(harness, dag_id, harness.make_run(dag_id, "success"), has_key=has_key)
    harness.now += timedelta(minutes=95)
    for dag_id in "ab":
        sync_filtered(harness, dag_id, has_key=has_key)
    harness.advance_clock(seconds=1)
    assert harness.list_open_alerts() == [("missed_run", "a"), ("missed_run", "b")]


def test_one_of_two_plugins_that_stops_is_reported_and_its_dags_are_not_late(harness):
    for dag_id in "aba":
        sync_filtered(harness, dag_id, harness.make_run(dag_id, "success"))
    harness.now += timedelta(minutes=95)
    for _ in range(MAX_FILTERED_SNAPSHOTS + 2):
        sync_filtered(harness, "b")
    harness.advance_clock(seconds=1)
    assert harness.list_open_alerts() == [("missed_run", "b"), ("source_down", None)]
    sync_filtered(harness, "a")
    harness.advance_clock(seconds=1)
    assert harness.list_open_alerts() == [("missed_run", "a"), ("missed_run", "b")]


def test_a_plugin_whose_globs_were_edited_is_not_reported(harness):
    for dag_id in "ab":
        sync_filtered(harness, dag_id, schedule=None)
        harness.advance_clock(minutes=10)
    sync_filtered(harness, "b", schedule=None)
    harness.advance_clock(seconds=1)
    assert harness.list_open_alerts() == []


def test_a_dead_letter_stops_the_watermark_and_is_reported_until_it_is_discarded(harness, db, api):
    harness.sync_dags("plugin", ["etl"], harness.make_run("etl", "success"), schedule="@hourly")
    harness.now += timedelta(minutes=95)
    with db.write() as conn:
        enqueue_batches(conn, harness.source.id, [], harness.now)
        conn.execute(inbox.update().values(ciphertext="corrupt", size=1))
    for _ in range(4):
        harness.send_heartbeat("plugin")
        assert ("missed_run", "etl") not in harness.list_open_alerts()
        harness.advance_clock(minutes=1)
    assert [alert["kind"] for item in api.get("/api/v1/incidents").json()["items"] for alert in item["alerts"]] == [
        "source_down"
    ]

    assert api.delete("/api/v1/sources/dead-letters", params={"name": harness.source.name}).json() == {"discarded": 1}
    for _ in range(12):
        harness.send_heartbeat("plugin")
        harness.advance_clock(minutes=1)
    assert harness.list_open_alerts() == [("missed_run", "etl")]
