import json
from datetime import UTC, datetime

import pytest

from dagwatch.domain.facts import DatasetName
from dagwatch.domain.lineage_facts import Dataset, Job, JobName, ObservedLineage, RunReport, TaskName
from dagwatch.ingestion.payload_formats import parse_body
from dagwatch.ingestion.prepared_facts import PreparedFacts
from tests.lineage.test_openlineage import PRODUCERS, load_events

NOW = datetime(2026, 3, 1, tzinfo=UTC)


@pytest.mark.parametrize("producer", PRODUCERS)
def test_recorded_facts_are_unchanged_by_serialization(source, producer):
    _, prepared = parse_body(source, "batch", json.dumps(load_events(producer)).encode())
    restored = PreparedFacts.from_json(source, prepared.to_json())
    assert (restored.method, restored.facts) == ("openlineage", prepared.facts)


def test_stored_json_is_read(source):
    data = b"""["openlineage", [
        {"type": "observed", "observed_at": "2026-03-01T00:00:00Z", "by": {"namespace": "n", "name": "j"},
         "origin": "openlineage", "run": "r", "reads": [{"namespace": "n", "name": "t"}, ["etl", "load"]]},
        {"type": "run_report", "observed_at": "2026-03-01T00:00:00Z", "uuid": "u", "marks": {"load": "success"}}
    ]]"""
    reads = [DatasetName("n", "t"), TaskName("etl", "load")]
    assert PreparedFacts.from_json(source, data).facts == (
        ObservedLineage(observed_at=NOW, by=JobName("n", "j"), origin="openlineage", run="r", reads=reads),
        RunReport(observed_at=NOW, uuid="u", marks={"load": "success"}),
    )


def test_lineage_details_are_masked(source):
    job = Job(observed_at=NOW, job=JobName("n", "j"), description="token=hunter2", error="pwd=hunter2")
    dataset = Dataset(observed_at=NOW, dataset=DatasetName("n", "t"), description="secret=hunter2")
    job, dataset = PreparedFacts(source, "odd", [job, dataset]).facts
    assert (job.description, job.error, dataset.description) == ("token=***", "pwd=***", "secret=***")
