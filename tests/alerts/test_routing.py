from datetime import timedelta

import pytest

from dagwatch.alerts import incident_actions
from dagwatch.alerts.matchers import Matcher
from dagwatch.alerts.notifications.channels import Route, remove_route, save_route
from dagwatch.alerts.silences import SilenceOptions, add_silence
from dagwatch.auth.scope import UNRESTRICTED
from tests.alerts.conftest import list_announced

DB_CONNECTION_ERROR = "OperationalError: could not connect to warehouse"


def add_day_silence(harness, target):
    options = SilenceOptions(ends_at=harness.now + timedelta(days=1))
    add = incident_actions.silence_incident if isinstance(target, int) else add_silence
    return harness.call_in_transaction(add, UNRESTRICTED, target, options, "kim")


def get_statuses(harness):
    return {channel: notification.status for channel, notification in harness.get_notifications().items()}


@pytest.mark.both_databases
def test_a_channel_added_later_gets_one_summary_whose_key_resolves_with_its_last_incident(harness):
    failures = [harness.raise_alerts(harness.make_failure_alerts(dag_id)) for dag_id in "abc"]
    harness.advance_clock(hours=1)
    harness.save_channel()
    for alerts in failures:
        harness.advance_clock(minutes=20)
        harness.clear_alerts(alerts)
    summary, *resolved = harness.list_messages()
    assert (summary["title"], summary["summarized"]) == ("3 incidents are already open", [1, 2, 3])
    assert [summary["threads"][0] in message["threads"] for message in resolved] == [False, False, True]


def test_a_route_that_is_added_or_removed_later_notifies_of_the_incidents_that_now_match(harness):
    harness.save_channel()
    harness.save_channel("finance", dags="a")
    harness.raise_alerts([alert for dag_id in "abcd" for alert in harness.make_failure_alerts(dag_id)])
    harness.advance_clock()
    harness.call_in_transaction(save_route, Route(name="more", match={"dags": ["b", "c"]}, channels=["finance"]))
    harness.advance_clock()
    for name in ("finance", "more"):
        harness.call_in_transaction(remove_route, name)
    harness.advance_clock()
    assert [message["title"] for message in harness.list_messages("finance")] == [
        "load in a failed",
        "2 incidents are already open",
        "load in d failed",
    ]
    assert harness.list_events() == ["opened"] * 4


def test_a_dag_that_gets_a_routed_tag_later_is_announced(harness):
    harness.save_channel()
    harness.save_channel("finance", tags="finance")
    harness.raise_alerts(harness.make_failure_alerts("orders"))
    harness.advance_clock()
    harness.ingest_dag("orders", tags=["finance"])
    harness.advance_clock(minutes=5)
    assert harness.list_events("finance") == ["opened"]


@pytest.mark.parametrize(
    ("fallback_name", "expected_statuses"),
    [
        (None, {"finance": "pending", "ml": "pending"}),
        ("ml", {"finance": "not_routed", "ml": "pending"}),
    ],
)
def test_an_alert_that_matches_no_route_goes_to_the_fallback(harness, fallback_name, expected_statuses):
    for name in ("finance", "ml"):
        harness.save_channel(name, tags=name, fallback=name == fallback_name)
    harness.raise_alerts([harness.make_alert("source_down")])
    harness.advance_clock()
    assert get_statuses(harness) == expected_statuses
    assert {delivery.channel for delivery in harness.list_deliveries()} == {"ml", fallback_name or "finance"}


def test_a_fallback_channel_without_a_route_receives_only_unmatched_alerts(harness):
    harness.save_channel(fallback=True)
    harness.save_channel("finance", dags="a")
    harness.raise_alerts(harness.make_failure_alerts("a") + harness.make_failure_alerts("b"))
    harness.advance_clock()
    assert [(delivery.channel, delivery.title) for delivery in harness.list_deliveries()] == [
        ("finance", "load in a failed"),
        ("team", "load in b failed"),
    ]


@pytest.mark.parametrize("match", [{"tasks": "load"}, {"kinds": "task_failed"}, {"kinds": "dag_failed"}])
def test_a_failure_needs_no_fallback_if_its_task_or_its_run_is_routed(harness, match):
    harness.save_channel(**match)
    harness.save_channel("ml", tags="ml")
    harness.raise_alerts(harness.make_failure_alerts("orders"))
    harness.advance_clock()
    assert [delivery.channel for delivery in harness.list_deliveries()] == ["team"]


@pytest.mark.both_databases
def test_an_import_error_has_the_labels_of_its_files_dags_and_is_silenced_only_with_all_of_them(harness):
    harness.ingest_dag("a", fileloc="/dags/shared.py", tags=["finance"], is_active=False)
    harness.ingest_dag("b", fileloc="/dags/shared.py", owners=["ml"])
    harness.ingest_dag("c", fileloc="/dags/unshared.py", tags=["web"])
    for name, match in {"finance": {"tags": "finance"}, "ml": {"owners": "ml"}, "web": {"tags": "web"}}.items():
        harness.save_channel(name, **match)
    add_day_silence(harness, Matcher(tags=["finance"]))
    harness.advance_clock(hours=1)
    harness.raise_alerts([harness.make_alert("import_error", subject="shared.py")])
    harness.advance_clock()
    assert [delivery.channel for delivery in harness.list_deliveries()] == ["finance", "ml"]
    add_day_silence(harness, Matcher(dags=["a", "b"]))
    assert harness.list_incidents()[0].is_silenced


@pytest.mark.parametrize("is_merged", [False, True])
def test_the_silence_of_an_incident_covers_only_the_alerts_that_it_had(harness, is_merged):
    harness.save_channel()
    if is_merged:
        harness.raise_alerts(harness.make_failure_alerts("b", None))
    harness.raise_alerts(harness.make_failure_alerts("a", DB_CONNECTION_ERROR))
    add_day_silence(harness, harness.list_incidents()[0].id)
    harness.raise_alerts(harness.make_failure_alerts("b", DB_CONNECTION_ERROR))
    harness.advance_clock()
    [message] = harness.list_messages()
    assert harness.list_dag_groups() == [["a", "b"]]
    assert (message["title"], sorted(list_announced(message))) == (
        f"{DB_CONNECTION_ERROR} (load in b failed)",
        [("b", ""), ("b", "load")],
    )
    harness.advance_clock(days=1)
    assert sorted(list_announced(harness.list_messages()[1])) == [("a", ""), ("a", "load")]


@pytest.mark.parametrize("match", [{"tasks": "load"}, {"kinds": "task_failed"}])
def test_the_silence_of_a_task_covers_the_runs_that_only_it_fails(harness, match):
    harness.save_channel()
    silence = add_day_silence(harness, Matcher(dags=["orders"], **match))
    harness.raise_alerts(harness.make_failure_alerts("orders"))
    harness.advance_clock(hours=1)
    task_alerts = harness.raise_alerts(harness.make_failure_alerts("orders", run_id="r2")[:1])
    harness.advance_clock(hours=1)
    harness.clear_alerts(task_alerts)
    harness.advance_clock(hours=1)
    assert harness.list_events() == []
    assert (get_statuses(harness), harness.get_notifications()["team"].silence_ids) == (
        {"team": "silenced"},
        [silence.id],
    )
    # This run fails without a failed task, as after a timeout.
    harness.raise_alerts(harness.make_failure_alerts("orders", run_id="r3")[1:])
    harness.advance_clock()
    assert harness.list_events() == ["opened"]


def test_the_silence_of_a_task_does_not_cover_another_task_of_its_run(harness):
    harness.save_channel()
    add_day_silence(harness, Matcher(tasks=["load"]))
    harness.raise_alerts(harness.make_failure_alerts("orders") + harness.make_failure_alerts("orders", task_id="copy"))
    harness.advance_clock()
    assert [message["title"] for message in harness.list_messages()] == ["copy in orders failed"]


def test_the_silence_of_a_slow_task_covers_the_overrun_of_its_run(harness):
    harness.save_channel()
    add_day_silence(harness, Matcher(tasks=["load"]))
    harness.raise_alerts([harness.make_alert("overrun", "orders", task_id, run_id="r1") for task_id in ("load", None)])
    harness.advance_clock()
    assert harness.list_events() == []


@pytest.mark.both_databases
def test_an_incident_accounts_for_each_channel_also_after_it_has_resolved(harness, receiver):
    harness.save_channel(url=receiver.url)
    harness.save_channel("finance", tags="finance")
    alerts = harness.raise_alerts(harness.make_failure_alerts("orders"))
    assert get_statuses(harness) == {"finance": "not_routed", "team": "pending"}
    harness.advance_clock()
    harness.deliver_messages()
    harness.save_channel("rejecting", url=receiver.url)
    receiver.statuses += [400]
    harness.advance_clock()
    harness.deliver_messages()
    harness.clear_alerts(alerts)
    harness.call_in_transaction(remove_route, "finance")
    harness.save_channel("later")
    assert {name: (entry.status, entry.reason) for name, entry in harness.get_notifications().items()} == {
        "finance": ("not_routed", "None of its routes matches: finance."),
        "later": ("not_sent", "The channel did not exist while the incident was open."),
        "rejecting": ("failed", "The receiver responded with HTTP 400."),
        "team": ("sent", "It has no route, so it receives every incident."),
    }


def test_the_accounting_names_the_rule_that_prevented_a_message(harness):
    harness.save_channel()
    harness.clear_alerts(harness.raise_alerts(harness.make_failure_alerts("orders")))
    assert harness.get_notifications()["team"].reason == "The incident ended before its first message was due."
    harness.advance_clock()
    harness.raise_alerts([harness.make_alert("creep", "orders", "load")])
    assert harness.get_notifications()["team"].reason == "An incident with the severity Info sends no notification."
