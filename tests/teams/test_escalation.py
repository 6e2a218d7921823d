from datetime import timedelta

import pytest

from dagwatch.alerts import incident_actions
from dagwatch.alerts.matchers import Matcher
from dagwatch.alerts.silences import SilenceOptions, add_silence
from dagwatch.auth.scope import UNRESTRICTED, AccessScope
from tests.conftest import save_team

STEPS = [{"channels": "chat"}, {"after_minutes": 15, "channels": "pager"}]


def create_team(harness, **escalation):
    """Return the scope of a team whose pager is notified after 15 minutes."""
    harness.ingest_dag("finance_dag")
    for name in ("chat", "pager"):
        harness.save_channel(name)
    harness.advance_clock(hours=1)
    return AccessScope(frozenset([save_team(harness.db, "finance", escalation={"steps": STEPS} | escalation)]))


def fail_run(harness, run_id="r1", error="ValueError: the price is negative"):
    alerts = harness.raise_alerts(harness.make_failure_alerts("finance_dag", error, run_id))
    harness.advance_clock(seconds=10)
    return alerts


@pytest.mark.both_databases
def test_the_pager_is_notified_if_nobody_has_acknowledged_in_time(harness):
    create_team(harness)
    alerts = fail_run(harness)
    harness.advance_clock(minutes=14, seconds=59)
    assert (harness.list_events("chat"), harness.list_events("pager")) == (["opened"], [])
    assert "later escalation step of finance, due at 07:15" in harness.get_notifications()["pager"].reason
    harness.advance_clock(seconds=1)
    harness.clear_alerts(alerts)
    assert harness.list_events("chat") == harness.list_events("pager") == ["opened", "resolved"]


@pytest.mark.parametrize("is_team_member", [False, True])
def test_an_acknowledgement_stops_the_escalation_and_a_new_error_restarts_it(harness, is_team_member):
    scope = create_team(harness)
    fail_run(harness)
    harness.call_in_transaction(
        incident_actions.acknowledge_incident, scope if is_team_member else UNRESTRICTED, 1, "kim"
    )
    harness.advance_clock(days=3)
    assert (harness.list_events("chat"), harness.list_events("pager")) == (["opened"], [])
    fail_run(harness, "r2", "PermissionError: /data is read-only")
    harness.advance_clock(minutes=14)
    assert (harness.list_events("chat"), harness.list_events("pager")) == (["opened", "grew"], [])
    harness.advance_clock(minutes=1)
    assert harness.list_events("pager") == ["opened"]


def test_the_escalation_starts_when_a_silence_ends(harness):
    scope = create_team(harness)
    options = SilenceOptions(ends_at=harness.now + timedelta(hours=1))
    harness.call_in_transaction(add_silence, scope, Matcher(dags=["finance_dag"]), options, "kim")
    fail_run(harness)
    harness.advance_clock(hours=1)
    assert (harness.list_events("chat"), harness.list_events("pager")) == (["opened"], [])
    harness.advance_clock(minutes=15)
    assert harness.list_events("pager") == ["opened"]


def test_a_snooze_postpones_the_escalation_and_ends_with_a_reminder(harness):
    scope = create_team(harness, repeat_minutes=30)
    fail_run(harness)
    harness.call_in_transaction(incident_actions.snooze_incident, scope, 1, harness.now + timedelta(hours=2), "kim")
    harness.advance_clock(minutes=119)
    assert (harness.list_events("chat"), harness.list_events("pager")) == (["opened"], [])
    harness.advance_clock(minutes=1)
    assert (harness.list_events("chat"), harness.list_events("pager")) == (["opened", "reminder"], ["opened"])


@pytest.mark.parametrize(
    ("policy", "expected_count"),
    [({"repeat_minutes": 60}, 1), ({"repeat_minutes": 60, "repeat_acknowledged": True}, 3), ({"repeat_minutes": 0}, 0)],
)
def test_reminders_follow_the_teams_policy(harness, policy, expected_count):
    scope = create_team(harness, **policy)
    fail_run(harness)
    for _ in range(3):
        harness.advance_clock(hours=1)
        harness.call_in_transaction(incident_actions.acknowledge_incident, scope, 1, "kim")
    assert harness.list_events("chat").count("reminder") == expected_count


def test_without_teams_an_unacknowledged_incident_is_repeated_once_a_day(harness):
    harness.save_channel()
    fail_run(harness)
    for _ in range(49):
        harness.advance_clock(hours=1)
    opened, *reminders = harness.list_messages()
    assert [message["title"] for message in reminders] == [f"Still open: {opened['title']}"] * 2
    assert (reminders[0]["threads"], opened["acknowledge_link"]) == (
        opened["threads"],
        f"{opened['link']}&acknowledge=1",
    )


def test_many_reminders_that_are_due_together_are_one_summary(harness):
    harness.save_channel()
    harness.raise_alerts([alert for dag_id in "abcde" for alert in harness.make_failure_alerts(dag_id)])
    harness.advance_clock()
    harness.advance_clock(days=1)
    assert [message["title"] for message in harness.list_messages()[5:]] == ["5 incidents are still open"]
