from datetime import timedelta

import pytest

from dagwatch.alerts import incident_actions
from dagwatch.alerts.incident_detail import load_incident_detail
from dagwatch.alerts.matchers import Matcher
from dagwatch.alerts.silences import SilenceOptions, add_silence, end_silence
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.db.engine import open_database
from dagwatch.domain.facts import Heartbeat
from tests.alerts.conftest import list_announced

DB_CONNECTION_ERROR = "OperationalError: could not connect to warehouse"


@pytest.fixture(autouse=True)
def team_channel(harness):
    harness.save_channel()


def make_one_hour_silence(harness):
    return SilenceOptions(ends_at=harness.now + timedelta(hours=1))


def test_the_first_message_waits_a_few_seconds_to_group(harness):
    harness.raise_alerts(harness.make_failure_alerts("a", DB_CONNECTION_ERROR))
    harness.advance_clock(seconds=3)
    harness.raise_alerts(harness.make_failure_alerts("b", DB_CONNECTION_ERROR))
    assert harness.list_events() == []
    harness.advance_clock(seconds=10)
    assert [delivery.title for delivery in harness.list_deliveries()] == [f"{DB_CONNECTION_ERROR} (2 DAGs failed)"]


def test_a_failure_without_error_text_is_still_sent(harness):
    harness.raise_alerts(harness.make_failure_alerts("a", None))
    harness.advance_clock()
    assert harness.list_events() == ["opened"]


def test_an_incident_that_recovers_within_the_group_wait_sends_nothing(harness):
    harness.clear_alerts(harness.raise_alerts(harness.make_failure_alerts("a")))
    harness.advance_clock()
    assert harness.list_events() == []


def test_the_same_failure_500_times_with_a_restart_is_one_message(harness):
    for n in range(500):
        harness.raise_alerts(harness.make_failure_alerts("orders", run_id=f"r{n // 100}"))
        harness.now += timedelta(seconds=5)
        if n == 250:
            harness.db.close()
            harness.db = open_database(harness.db.settings)
    assert harness.list_events() == ["opened"]
    assert harness.list_incidents()[0].alerts[0].repeats == 4
    harness.db.close()


def test_every_dag_that_joins_is_announced_once_in_batches_at_growing_intervals(harness):
    alerts = []
    for n in range(40):
        alerts += harness.raise_alerts(harness.make_failure_alerts(f"dag{n}", DB_CONNECTION_ERROR))
        harness.advance_clock()
    harness.advance_clock(minutes=15)
    harness.clear_alerts(alerts)
    assert harness.list_events() == ["opened", *["grew"] * 6, "resolved"]
    announced = [alert for message in harness.list_messages() for alert in list_announced(message)]
    assert sorted(announced) == sorted((f"dag{n}", task_id) for n in range(40) for task_id in ("", "load"))


def test_a_dag_that_joins_and_recovers_while_it_is_rate_limited_is_still_announced(harness):
    harness.raise_alerts(harness.make_failure_alerts("a", DB_CONNECTION_ERROR))
    harness.advance_clock(seconds=10)
    alerts = harness.raise_alerts(harness.make_failure_alerts("b", DB_CONNECTION_ERROR))
    harness.advance_clock(seconds=10)
    assert "The rate limit holds 2 new alerts" in harness.get_notifications()["team"].reason
    harness.clear_alerts(alerts)
    harness.advance_clock()
    assert harness.list_messages()[1]["text"].splitlines()[2] == "New: b / load"


def test_a_new_error_notifies_once_under_a_new_key_and_clears_the_acknowledgement(harness):
    def fail_run(run_id, error):
        alerts = harness.raise_alerts(harness.make_failure_alerts("orders", error, run_id=run_id))
        harness.advance_clock(minutes=20)
        return alerts

    fail_run("r1", "ValueError: row 17 has no price")
    incident_id = harness.list_incidents()[0].id
    harness.call_in_transaction(incident_actions.acknowledge_incident, UNRESTRICTED, incident_id, "kim")
    fail_run("r2", "ValueError: row 930 has no price")
    assert (harness.list_events(), harness.list_incidents()[0].acknowledged_by) == (["opened"], "kim")
    old_timeline = harness.call_in_transaction(load_incident_detail, UNRESTRICTED, incident_id).timeline

    fail_run("r3", None)
    fail_run("r3", "PermissionError: /data is read-only")
    assert harness.list_incidents()[0].acknowledged_by is None
    timeline = harness.call_in_transaction(load_incident_detail, UNRESTRICTED, incident_id).timeline
    assert timeline[: len(old_timeline)] == old_timeline
    assert [entry.kind for entry in timeline[len(old_timeline) :]] == ["alert", "alert", "error", "unacknowledged"]
    assert [entry.run_id for entry in timeline if entry.kind == "alert"] == ["r1", "r1", "r2", "r2", "r3", "r3"]

    harness.clear_alerts(fail_run("r4", "ValueError: row 5 has no price"))
    opened, grew, resolved = harness.list_messages()
    assert grew["title"] == "New error: PermissionError: /data is read-only (load in orders failed)"
    assert "PermissionError" in grew["text"]
    assert resolved["threads"] == grew["threads"] == [*opened["threads"], f"{opened['threads'][0]}-2"]


def test_a_more_precise_error_of_the_same_try_is_not_a_new_error(harness):
    for error in ("AirflowException: the job failed", "OSError: disk is full"):
        harness.raise_alerts(harness.make_failure_alerts("orders", error))
        harness.advance_clock(minutes=20)
    assert harness.list_events() == ["opened"]


def test_a_changed_import_error_notifies_even_after_a_manual_resolution(harness):
    def break_file(error):
        harness.raise_alerts([harness.make_alert("import_error", subject="orders.py", error=error)])
        harness.advance_clock(minutes=20)

    harness.advance_clock(hours=1)
    break_file("SyntaxError: invalid syntax")
    break_file("NameError: name 'dag' is not defined")
    harness.call_in_transaction(incident_actions.resolve_incident, UNRESTRICTED, harness.list_incidents()[0].id, "kim")
    break_file("NameError: name 'dag' is not defined")
    break_file("ImportError: no module named pandas")
    assert harness.list_events() == ["opened", "grew", "resolved", "opened"]


def test_an_overrun_that_becomes_a_failure_escalates(harness):
    harness.raise_alerts([harness.make_alert("overrun", "orders", "load", run_id="r1")])
    harness.advance_clock()
    harness.raise_alerts(harness.make_failure_alerts("orders"))
    harness.advance_clock()
    assert harness.list_events() == ["opened", "grew"]


def test_a_flapping_dag_stops_notifying_and_resolves_after_the_flap_window(harness):
    for n in range(8):
        alerts = harness.raise_alerts(harness.make_failure_alerts("orders", run_id=f"r{n}"))
        harness.advance_clock(minutes=15)
        assert harness.list_incidents()[0].is_flapping == (n >= 2)
        harness.clear_alerts(alerts)
        harness.advance_clock(minutes=15)
        assert harness.list_incidents() == []
    assert harness.list_events() == ["opened", "resolved", "opened", "resolved", "opened"]
    harness.advance_clock(hours=12)
    assert harness.list_events()[5:] == ["resolved"]


def test_a_failure_each_day_is_not_flapping(harness):
    for n in range(4):
        alerts = harness.raise_alerts(harness.make_failure_alerts("orders", run_id=f"r{n}"))
        harness.advance_clock(hours=1)
        harness.clear_alerts(alerts)
        harness.advance_clock(hours=23)
    assert harness.list_events() == ["opened", "resolved"] * 4


def test_an_info_incident_is_listed_and_never_sent(harness):
    harness.raise_alerts([harness.make_alert("creep", "orders", "load")])
    harness.advance_clock()
    assert ([incident.severity for incident in harness.list_incidents()], harness.list_events()) == (["note"], [])


@pytest.mark.parametrize(
    ("match", "is_routed"),
    [
        ({"sources": "prod"}, True),
        ({"sources": "staging"}, False),
        ({"tags": ["ml", "Finance"]}, True),
        ({"tags": "finance", "owners": "ml"}, False),
        ({"owners": "data", "kinds": "dag_failed", "dags": "ord*"}, True),
        ({"kinds": "missed_run"}, False),
    ],
)
def test_a_route_sends_only_matching_alerts(harness, match, is_routed):
    harness.save_channel("routed", **match)
    harness.ingest_dag("orders", tags=["finance"], owners=["data"])
    alerts = harness.raise_alerts(harness.make_failure_alerts("orders"))
    harness.advance_clock()
    harness.clear_alerts(alerts)
    assert harness.list_events("routed") == ["opened", "resolved"] * is_routed


def test_an_owner_is_notified_when_their_dag_joins_the_incident(harness):
    harness.save_channel("ml", owners="ml")
    harness.ingest_dag("train", owners=["ml"])
    harness.raise_alerts(harness.make_failure_alerts("orders", DB_CONNECTION_ERROR))
    harness.advance_clock()
    harness.raise_alerts(harness.make_failure_alerts("train", DB_CONNECTION_ERROR))
    harness.advance_clock()
    assert (harness.list_events(), harness.list_events("ml")) == (["opened", "grew"], ["opened"])


def test_a_silence_defers_matching_notifications_until_it_ends(harness):
    harness.call_in_transaction(
        add_silence, UNRESTRICTED, Matcher(dags=["orders"]), make_one_hour_silence(harness), "kim"
    )
    harness.raise_alerts(harness.make_failure_alerts("orders") + harness.make_failure_alerts("users"))
    harness.advance_clock()
    assert [delivery.title for delivery in harness.list_deliveries()] == ["load in users failed"]
    assert {incident.title: incident.is_silenced for incident in harness.list_incidents()} == {
        "load in orders failed": True,
        "load in users failed": False,
    }
    harness.advance_clock(hours=1)
    assert harness.list_events() == ["opened", "opened"]


def test_ending_a_silence_early_sends_the_deferred_notifications(harness):
    silence = harness.call_in_transaction(add_silence, UNRESTRICTED, Matcher(), make_one_hour_silence(harness), "kim")
    harness.raise_alerts(harness.make_failure_alerts("orders"))
    harness.advance_clock()
    harness.call_in_transaction(end_silence, UNRESTRICTED, silence.id)
    assert harness.list_events() == ["opened"]


def test_a_silenced_incident_still_sends_its_resolved_message(harness):
    alerts = harness.raise_alerts(harness.make_failure_alerts("dag", DB_CONNECTION_ERROR))
    harness.advance_clock()
    harness.call_in_transaction(
        incident_actions.silence_incident,
        UNRESTRICTED,
        harness.list_incidents()[0].id,
        make_one_hour_silence(harness),
        "kim",
    )
    harness.raise_alerts(harness.make_failure_alerts("dag", "OSError: disk is full", run_id="r2"))
    harness.advance_clock()
    harness.clear_alerts(alerts)
    assert harness.list_events() == ["opened", "resolved"]


def make_preexisting_failures(harness, dag_ids):
    since = harness.now - timedelta(days=3)
    return [harness.make_alert("task_failed", dag_id, "load", run_id="r1", since=since) for dag_id in dag_ids]


@pytest.mark.both_databases
def test_a_first_import_with_many_unrelated_failures_sends_one_summary(harness):
    harness.save_channel()
    harness.save_channel("finance", dags=["dag7"])
    preexisting_alerts = make_preexisting_failures(harness, [f"dag{n}" for n in range(210)])
    for start in (0, 70, 140):
        harness.ingest_dag(f"dag{start}")
        harness.raise_alerts(preexisting_alerts[start : start + 70])
        harness.advance_clock(seconds=40)
    harness.raise_alerts(harness.make_failure_alerts("today"))
    harness.ingest_facts(Heartbeat(observed_at=harness.now))
    harness.advance_clock()
    assert len(harness.list_incidents()) == 211
    assert [(delivery.channel, delivery.event, delivery.title) for delivery in harness.list_deliveries()] == [
        ("team", "summary", "210 incidents began before monitoring started"),
        ("finance", "opened", "load in dag7 failed"),
        ("team", "opened", "load in today failed"),
    ]
    harness.clear_alerts(preexisting_alerts[:1])
    harness.advance_clock()
    assert harness.list_events() == ["summary", "opened", "resolved"]


def test_preexisting_is_relative_to_the_first_facts_and_not_to_source_creation(harness):
    harness.save_channel()
    harness.advance_clock(days=5)
    harness.ingest_dag("a")
    harness.raise_alerts(
        [*make_preexisting_failures(harness, "ab"), harness.make_alert("import_error", subject="broken.py")]
    )
    harness.advance_clock(minutes=2)
    assert harness.list_events() == ["summary"]


@pytest.mark.both_databases
def test_a_summary_is_on_the_timeline_of_each_of_its_incidents_and_is_sent_first(harness, receiver):
    def list_timeline_entries(dag_id):
        [incident] = [candidate for candidate in harness.list_incidents(None) if candidate.alerts[0].dag_id == dag_id]
        timeline = harness.call_in_transaction(load_incident_detail, UNRESTRICTED, incident.id).timeline
        return [(entry.kind, entry.text) for entry in timeline if entry.text.startswith("team: ")]

    harness.save_channel(url=receiver.url)
    receiver.statuses += [503]
    preexisting_alerts = harness.raise_alerts(make_preexisting_failures(harness, "ab"))
    harness.advance_clock()
    harness.deliver_messages()
    assert (
        list_timeline_entries("a")
        == list_timeline_entries("b")
        == [("undelivered", "team: The receiver responded with HTTP 503.")]
    )
    harness.clear_alerts(preexisting_alerts[:1])
    harness.deliver_messages()
    harness.advance_clock()
    harness.deliver_messages()
    assert [message["event"] for message in receiver.received] == ["summary", "resolved"]
    assert list_timeline_entries("b")[1:] == [("notified", "team: 2 incidents began before monitoring started")]
    harness.raise_alerts(harness.make_failure_alerts("later"))
    assert list_timeline_entries("later") == []
