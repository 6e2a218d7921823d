from datetime import UTC, datetime, timedelta
from typing import get_args

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from dagwatch.domain import facts as f
from dagwatch.domain.clock_skew import CLOCK_TOLERANCE, infer_offsets
from dagwatch.domain.fact_timestamps import list_timestamps
from dagwatch.domain.lineage_facts import AnyFact, Check, QualityTestResult, QualityTestRun
from dagwatch.domain.timestamp_correction import correct_timestamps
from tests.clocks.conftest import HOUR, MINUTE, SEVENTY_YEARS
from tests.conftest import create_auth_headers
from tests.health.conftest import START_TIME

FUTURE_OFFSETS = [8 * HOUR, SEVENTY_YEARS]


@pytest.mark.both_databases
@pytest.mark.parametrize("offset", FUTURE_OFFSETS)
def test_a_future_success_hides_no_failure_even_if_replayed(harness, offset):
    harness.offset = offset
    success = harness.end_run("future", "success")
    harness.offset = timedelta()
    harness.end_run("failed", "failed")
    stored_runs = harness.load_runs()
    assert list(stored_runs) == ["failed", "future"]
    # After nine hours, the first offset no longer puts the success in the future.
    for delay in (MINUTE, 9 * HOUR):
        harness.now += delay
        harness.ingest_facts(*success)
        assert harness.load_runs() == stored_runs
        assert harness.list_failed_run_ids() == ["failed"]
    harness.ingest_facts(*(replace(fact, observed_at=harness.now) for fact in success), method="pull")
    assert harness.list_failed_run_ids() == ["failed"]


def test_a_future_success_starts_when_it_was_queued(harness):
    failure = harness.make_ended_run("failed", "failed")
    harness.now += MINUTE
    harness.offset = 8 * HOUR
    harness.ingest_facts(*failure, *harness.make_ended_run("future", "success", queued_at=START_TIME - HOUR))
    assert harness.load_runs()["future"].ended_at == START_TIME - HOUR + MINUTE
    assert harness.list_failed_run_ids() == ["failed"]


@pytest.mark.parametrize(
    ("offset", "is_measured"),
    [(2 * MINUTE, False), (8 * HOUR, False), (SEVENTY_YEARS, False), (8 * HOUR, True), (-48 * HOUR, True)],
)
def test_a_steady_offset_preserves_times_and_can_be_corrected(harness, offset, is_measured):
    harness.offset, harness.is_offset_measured = offset, is_measured
    for run_id, state in (("first", "success"), ("second", "failed")):
        harness.end_run(run_id, state, duration=4 * MINUTE)
        run = harness.load_runs()[run_id]
        assert (run.started_at, run.ended_at) == (harness.now - 4 * MINUTE, harness.now)
    assert harness.list_failed_run_ids() == ["second"]
    harness.offset = timedelta()
    harness.end_run("third", "success")
    assert (harness.load_runs()["third"].ended_at, harness.list_failed_run_ids()) == (harness.now, [])


def test_a_delayed_success_of_a_sender_that_is_ahead_keeps_its_order(harness):
    harness.offset = 8 * HOUR
    success = harness.make_ended_run("delayed", "success")
    harness.end_run("failed", "failed")
    harness.now += 10 * MINUTE
    harness.ingest_facts(*success)
    assert (harness.load_runs()["delayed"].ended_at, harness.list_failed_run_ids()) == (START_TIME, ["failed"])


@pytest.mark.parametrize("offset", [-HOUR, HOUR])
def test_a_new_offset_does_not_move_stored_runs(harness, offset):
    harness.is_offset_measured = True
    success = harness.end_run("old", "success")
    ended_at, harness.offset = harness.now, offset
    harness.end_run("failed", "failed")
    harness.ingest_facts(*(replace(fact, observed_at=harness.now + offset) for fact in success))
    assert (harness.load_runs()["old"].ended_at, harness.list_failed_run_ids()) == (ended_at, ["failed"])


def test_delayed_heartbeats_are_not_a_clock_that_is_behind(harness):
    harness.now += 3 * HOUR
    for minutes in range(10):
        harness.ingest_facts(f.Heartbeat(observed_at=START_TIME + minutes * MINUTE, interval_s=30))
    harness.offset = -2 * HOUR
    harness.end_run("delayed", "success")
    assert harness.load_runs()["delayed"].ended_at == harness.now - 2 * HOUR


@pytest.mark.parametrize("is_measured", [False, True])
@pytest.mark.parametrize("offset", [-3 * HOUR - 20 * MINUTE, 8 * HOUR + 20 * MINUTE])
def test_a_dag_is_late_only_by_the_clock_of_its_scheduler(harness, offset, is_measured):
    harness.offset, harness.is_offset_measured = offset, is_measured
    harness.send_heartbeats(2)
    dag = replace(harness.make_dag(schedule="*/10 * * * *"), observed_at=harness.now + offset)
    harness.ingest_facts(dag)
    harness.send_heartbeats(9)
    for run_id in "ab":
        harness.ingest_facts(*harness.make_ended_run(run_id, "success", run_type="scheduled"))
        assert harness.load_runs()[run_id].ended_at == harness.now
        harness.send_heartbeats(10)
        assert harness.list_alert_kinds() == []
    harness.send_heartbeats(10)
    assert harness.list_alert_kinds() == ["missed_run"]


@pytest.mark.parametrize("offset", FUTURE_OFFSETS)
def test_a_future_heartbeat_makes_no_dag_late_and_hides_no_dead_scheduler(harness, offset):
    harness.ingest_facts(harness.make_dag(schedule="@hourly"), *harness.make_past_runs(3, last_start=START_TIME - HOUR))
    harness.end_run("latest", "success", run_type="scheduled", run_after=START_TIME)
    harness.offset = offset
    harness.send_heartbeats(1)
    assert harness.list_alert_kinds() == []
    harness.offset = timedelta()
    # Airflow's database keeps the future time of the scheduler's last heartbeat.
    harness.send_heartbeats(10, scheduler_seen_at=harness.now + offset)
    assert harness.list_alert_kinds() == ["scheduler_down"]


@pytest.mark.parametrize("offset", FUTURE_OFFSETS)
def test_a_future_passing_check_hides_no_failure(harness, offset):
    passed = Check(observed_at=harness.now + offset, dataset=f.DatasetName("n", "orders"), name="unique", passed=True)
    harness.ingest_facts(passed, method="openlineage")
    harness.now += MINUTE
    harness.ingest_facts(replace(passed, observed_at=harness.now, passed=False), method="openlineage")
    harness.now += MINUTE
    harness.ingest_facts(passed, method="openlineage")
    assert harness.list_alert_kinds() == ["check_failed"]


@pytest.mark.parametrize("state", ["queued", "success"])
def test_a_future_run_after_is_kept_and_hides_no_run(harness, state):
    run_after = harness.now + 30 * 24 * HOUR
    times = {"started_at": harness.now, "ended_at": harness.now} if state == "success" else {}
    harness.ingest_facts(
        f.Run(observed_at=harness.now, dag_id="etl", run_id="early", state=state, run_after=run_after, **times)
    )
    harness.end_run("failed", "failed")
    runs = harness.load_runs()
    assert (list(runs), runs["early"].run_after) == (["failed", "early"], run_after)
    assert harness.list_failed_run_ids() == ["failed"]


def test_timestamps_are_found_in_every_fact_type_and_in_nested_fields():
    for fact_type in get_args(AnyFact):
        fields = dict.fromkeys(fact_type.__struct_fields__) | {"observed_at": START_TIME}
        assert list_timestamps(fact_type(**fields)) == [START_TIME]
    future = START_TIME + SEVENTY_YEARS
    fact = QualityTestRun(observed_at=START_TIME, oddrn="o", result=QualityTestResult("OK", future - MINUTE, future))
    [corrected], _ = correct_timestamps([fact], START_TIME, timedelta(), {}, [])
    assert corrected == replace(fact, result=QualityTestResult("OK", START_TIME - MINUTE, START_TIME))


@given(
    st.lists(
        st.datetimes(timezones=st.just(UTC))
        | st.integers(-(10**5), 10**5).map(lambda seconds: START_TIME + timedelta(seconds=seconds))
    )
)
def test_no_timestamp_stays_in_the_future(timestamps):
    offsets = infer_offsets(timestamps, START_TIME, [8 * HOUR])
    assert all(time - offsets.get(time, timedelta()) <= START_TIME + CLOCK_TOLERANCE for time in timestamps)


def test_the_sent_at_header_corrects_a_push_and_the_source_shows_the_offset(api, db, source):
    sender_time = datetime.now(UTC) - 3 * HOUR
    headers = create_auth_headers(db, source=source) | {"Dagwatch-Sent-At": sender_time.isoformat()}
    run = f.Run(observed_at=sender_time, dag_id="etl", run_id="r", state="failed", ended_at=sender_time - HOUR)
    body = msgspec.json.Encoder().encode_lines([run, f.Heartbeat(observed_at=sender_time, interval_s=10)])
    api.post("/api/v1/source/facts?way=plugin", content=body, headers=headers).raise_for_status()
    [skew] = api.get("/api/v1/sources/one?name=prod").json()["clock_skews"]
    assert (skew["way"], skew["offset_s"]) == ("plugin", pytest.approx(-3 * 3600, abs=30))
    [stored_run] = api.get("/api/v1/runs?source=prod").json()["items"]
    assert abs(datetime.fromisoformat(stored_run["ended_at"]) - (sender_time + 2 * HOUR)) < CLOCK_TOLERANCE
    watermark = api.get("/api/v1/source/whoami", headers=headers).json()["heard_until"]
    assert datetime.fromisoformat(watermark) <= sender_time
