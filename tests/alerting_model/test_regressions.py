"""The shortest steps that reproduce each fault that the state machine has found. The oracle checks each step too."""

import pytest

from tests.alerting_model.machine import AlertingMachine


@pytest.fixture
def machine(installation):
    machine = AlertingMachine(installation)
    machine.save_channel("pager")
    yield machine
    machine.check_timeouts()


def list_events(machine):
    return [message["event"] for _, message in machine.messages]


def list_open_run_ids(machine):
    return [alert.run_id for alert in machine.oracle.snapshot.alerts.values() if alert.is_open]


@pytest.mark.parametrize("first_run", [{"load": "killed"}, {"load": "wrapped_refused"}, {"ending": "failed"}])
def test_a_known_cause_after_an_unknown_one_is_a_new_error(machine, first_run):
    machine.run_dag("orders", **first_run, wait_s=45)
    machine.acknowledge_incident(0)
    machine.fail_dag("orders", "key_error", wait_s=45)
    assert list_events(machine) == ["opened", "grew"]
    assert machine.messages[-1][1]["title"].startswith("New error: KeyError")
    assert not machine.oracle.snapshot.acknowledgements


def test_a_new_error_whose_log_arrives_after_its_task_has_joined_clears_the_acknowledgement(machine):
    machine.fail_dag("billing", "key_error")
    machine.acknowledge_incident(0)
    machine.run_dag("billing", extract="wrapped_refused", load="key_error")
    machine.deliver_logs()
    assert not machine.oracle.snapshot.acknowledgements


def test_another_task_with_a_known_cause_is_announced(machine):
    machine.fail_dag("orders", "key_error", wait_s=45)
    machine.run_dag("orders", extract="key_error", load="key_error", wait_s=1000)
    assert list_events(machine) == ["opened", "grew"]


def test_a_split_incident_stays_with_the_dag_whose_failure_has_not_changed(machine):
    machine.fail_dag("orders", "killed")
    machine.run_dag("billing", extract="killed", wait_s=1000)
    machine.fail_dag("orders", "refused", wait_s=1000)
    dag_ids = [{alert["dag_id"] for alert in message["incident"]["alerts"]} for _, message in machine.messages]
    assert dag_ids == [{"orders", "billing"}, {"orders"}]


def test_a_message_about_a_moved_alert_says_why_it_is_repeated(machine):
    machine.run_dag("search", extract="missing_table", load="killed")
    machine.fail_dag("orders", "missing_table", wait_s=45)
    machine.fail_dag("search", "killed", wait_s=45)
    assert list_events(machine) == ["opened", "opened"]
    assert machine.messages[-1][1]["text"].endswith("Moved from another incident, whose cause differs.")


@pytest.mark.parametrize("team", [None, "finance"])
def test_a_merge_that_brings_a_new_error_clears_the_acknowledgement(machine, team):
    machine.save_team("finance", (0,))
    machine.fail_dag("search", "refused")
    machine.fail_dag("orders", "refused")
    machine.run_dag("billing", extract="refused")
    machine.acknowledge_incident(0, team)
    machine.fail_dag("orders", "value_error")
    machine.fail_dag("search", "key_error")
    [incident_id] = {alert.incident_id for alert in machine.oracle.snapshot.alerts.values() if alert.dag_id == "orders"}
    assert (incident_id, team) not in machine.oracle.snapshot.acknowledgements


def test_a_successful_rerun_of_an_older_run_does_not_clear_the_latest_failure(machine):
    machine.fail_dag("orders", "key_error")
    machine.fail_dag("orders", "key_error", wait_s=45)
    machine.rerun_dag(0, run_index=1, wait_s=45)
    machine.step_server_clock(-3600)
    assert (list_events(machine), list_open_run_ids(machine)) == (["opened"], ["run2", "run2"])


def test_a_task_that_fails_again_in_the_rerun_of_a_recovered_run_is_announced(machine):
    machine.fail_dag("orders", "key_error")
    machine.run_dag("orders")
    machine.rerun_dag(0, outcome="refused", delivery="paused", wait_s=45)
    assert (list_events(machine), list_open_run_ids(machine)) == (["opened"], ["run1"])


def test_returning_to_an_earlier_failure_does_not_undo_a_manual_resolution(machine):
    machine.fail_dag("orders", "key_error")
    machine.fail_dag("orders", "key_error")
    machine.rerun_dag(0, run_index=1, outcome="key_error", wait_s=45)
    machine.resolve_incident(0)
    machine.rerun_dag(0, run_index=1, wait_s=45)
    assert (list_events(machine), list_open_run_ids(machine)) == (["opened", "resolved"], ["run2", "run2"])


def test_a_rerun_that_times_out_again_after_a_manual_resolution_opens_an_incident(machine):
    machine.run_dag("orders", ending="failed", wait_s=45)
    machine.resolve_incident(0)
    machine.rerun_dag(0, wait_s=45)
    assert list_events(machine) == ["opened", "resolved", "opened"]


def test_a_step_back_keeps_the_earlier_tries_of_a_rerun_after_the_failure_that_they_cleared(machine):
    machine.run_dag("orders", load="killed", ending="success")
    machine.run_dag("orders", extract="missing_table")
    machine.rerun_dag(0)
    machine.step_server_clock(-3600)
    assert list_open_run_ids(machine) == []


def test_an_expired_silence_does_not_apply_again_after_the_clock_steps_back(machine):
    machine.add_silence({"dags": ["orders"]}, 60)
    machine.advance_clock(1000)
    machine.step_server_clock(-3600)
    machine.fail_dag("orders", "key_error", wait_s=45)
    assert list_events(machine) == ["opened"]


def test_a_task_that_has_recovered_does_not_keep_its_run_from_the_fallback(machine):
    machine.save_route("first", {"dags": ["search"]})
    machine.run_dag("billing", ending="failed", retried="key_error", delivery="shuffled", seed=20, wait_s=45)
    assert list_events(machine) == ["opened"]


def test_a_silence_of_a_task_that_has_recovered_does_not_cover_a_timeout_of_its_run(machine):
    machine.add_silence({"tasks": ["load"]}, 3600)
    machine.run_dag("orders", load="key_error", ending="failed", wait_s=45)
    assert list_events(machine) == []
    machine.rerun_dag(0, wait_s=45)
    assert list_events(machine) == ["opened"]


def test_a_silence_does_not_resolve_an_alert_of_no_team_in_its_fallback_channel(machine):
    machine.save_team("finance", (0,))
    machine.fail_dag("search", "refused", wait_s=45)
    machine.silence_incident(0, 3600)
    machine.advance_clock(1000)
    assert list_events(machine) == ["opened"]


def test_the_ended_snooze_of_a_team_does_not_override_that_of_the_whole_incident(machine):
    machine.save_team("web", (15,))
    machine.fail_dag("search", "key_error")
    machine.snooze_incident(0, 60, "web")
    machine.snooze_incident(0, 86_400)
    machine.advance_clock(1000)
    assert list_events(machine) == []


def test_a_resolution_accounts_for_the_alerts_that_left_the_group_as_they_cleared(machine):
    machine.run_dag("search", extract="key_error", load="missing_table")
    machine.fail_dag("search", "missing_table")
    machine.fail_dag("billing", "missing_table", wait_s=45)
    machine.run_dag("search")
    machine.run_dag("billing", load="skipped", wait_s=45)
    assert machine.messages[-1][1]["text"].startswith("billing: A later run succeeded without running this task.")
