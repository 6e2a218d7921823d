"""Runs the state machine. DAGWATCH_TEST_FUZZ multiplies its steps."""

import ast
import sys
from datetime import timedelta
from itertools import count
from pathlib import Path

import pytest
from hypothesis import Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from dagwatch.alerts import incidents, silences
from dagwatch.alerts.notifications import dispatch, routing, states
from tests.alerting_model import oracle, oracle_records
from tests.alerting_model.machine import AlertingMachine
from tests.faults.mutations import FUZZ_MULTIPLIER

MIN_STEP_COUNT = 600
MAX_MUTATION_STEP_COUNT = 5000
# After its first ten examples, Hypothesis mostly repeats parts of earlier ones, so each seed gets fewer.
# Shrinking would take minutes. Hypothesis prints the steps of the failing example without it.
SETTINGS = settings(max_examples=8, stateful_step_count=40, phases=[Phase.generate], report_multiple_bugs=False)


def run_machine(installation, min_step_count):
    """An example can have any length, so this continues with further seeds until enough rules have been executed."""
    for seed_value in count():
        if installation.step_counts.total() >= min_step_count:
            return
        run_state_machine_as_test(seed(seed_value)(lambda: AlertingMachine(installation)), settings=SETTINGS)


@pytest.mark.timeout(600 * FUZZ_MULTIPLIER)
def test_every_failure_is_announced_once_and_every_status_is_true(installation):
    run_machine(installation, MIN_STEP_COUNT * FUZZ_MULTIPLIER)
    print(f"{installation.step_counts.total()} steps: {dict(installation.step_counts)}")


@pytest.mark.parametrize("module", [oracle, oracle_records])
def test_the_oracle_imports_only_the_standard_library(module):
    nodes = list(ast.walk(ast.parse(Path(module.__file__).read_text())))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    packages = {name.partition(".")[0] for name in modules if name != oracle_records.__name__}
    assert packages <= sys.stdlib_module_names - {"importlib"}


def rewrite_timeline(conn):
    conn.exec_driver_sql("DELETE FROM incident_events WHERE kind = 'opened'")
    return APPEND_QUEUED_EVENTS(conn)


APPEND_QUEUED_EVENTS = incidents.append_queued_events
MUTATIONS = {
    "updates_are_never_due": (states, "compute_update_interval", lambda *_: timedelta(days=30), "Missed"),
    "silences_cover_nothing": (silences.Silence, "covers_alert", lambda *_: False, "Silenced"),
    "every_end_is_a_recovery": (incidents, "format_resolution", lambda _: "Recovered.", "False recovery"),
    "sent_messages_are_forgotten": (dispatch, "save_notification_states", lambda *_: None, "Duplicate"),
    "timelines_lose_entries": (incidents, "append_queued_events", rewrite_timeline, "Timeline"),
    "escalation_steps_are_skipped": (routing, "find_hold", lambda *_: None, "Early"),
    "acknowledgements_stay": (incidents, "_has_new_error", lambda *_: False, "Acknowledged"),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_the_oracle_detects_a_mutation_of_the_product(installation, monkeypatch, name):
    *patch, expected_violation = MUTATIONS[name]
    monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match=f"^{expected_violation}:"):
        run_machine(installation, MAX_MUTATION_STEP_COUNT)
