"""Diagnoses the logs of real failures, which `python -m tests.recordings.record_failures` recorded."""

import gzip
import json
from itertools import combinations
from pathlib import Path

import pytest

from dagwatch.domain.diagnosis import cut_log_tail, diagnose_log
from tests.recordings.failure_scenarios import SCENARIO_SETS

SCENARIOS = {scenario.name: scenario for scenarios in SCENARIO_SETS.values() for scenario in scenarios}
ALL_RECORDS = [
    json.loads(line)
    for set_name in SCENARIO_SETS
    for line in gzip.decompress(
        (Path(__file__).parents[2] / f"recordings/failures-{set_name}.ndjson.gz").read_bytes()
    ).splitlines()
]
RECORDS = [
    record for record in ALL_RECORDS if record["airflow"][0] == "3" or SCENARIOS[record["name"]].is_logged_by_airflow_2
]
# The servers in these scenarios listen on another port in each recording.
RANDOM_PORT_SCENARIOS = {"psql_password"}


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: f"{record['name']}-{record['airflow']}")
def test_the_cause_is_found_in_the_log_and_in_its_stored_tail(record):
    scenario, diagnosis = SCENARIOS[record["name"]], diagnose_log(record["log"])
    assert [text for text in scenario.expected_texts if text not in diagnosis.cause] == []
    assert diagnosis.category == scenario.category
    stored = diagnose_log(cut_log_tail(record["log"], 4000), error=record["error"])
    assert (stored.cause, stored.fingerprint) == (diagnosis.cause, diagnosis.fingerprint)
    reported = diagnose_log(None, error=record["error"])
    assert reported.fingerprint in (None, diagnosis.fingerprint)


def test_the_wrapper_is_reported_if_airflow_did_not_log_the_cause():
    [record] = [record for record in ALL_RECORDS if record not in RECORDS]
    diagnosis = diagnose_log(record["log"])
    assert diagnosis.cause.startswith("CalledProcessError")
    assert (diagnosis.category, diagnosis.fingerprint) == ("unknown", None)


def test_failures_share_a_fingerprint_exactly_when_they_share_a_cause():
    diagnoses = [(SCENARIOS[record["name"]], diagnose_log(record["log"])) for record in RECORDS]
    for (first, first_diagnosis), (second, second_diagnosis) in combinations(diagnoses, 2):
        is_equal = first_diagnosis.fingerprint == second_diagnosis.fingerprint
        if first is not second:
            is_related = first.group is not None and first.group == second.group
            assert (is_equal and first_diagnosis.fingerprint is not None) == is_related, (first.name, second.name)
        elif first.name not in RANDOM_PORT_SCENARIOS:
            assert is_equal and first_diagnosis.signature == second_diagnosis.signature, first.name
