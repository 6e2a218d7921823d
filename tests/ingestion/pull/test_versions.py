"""The versions of files, providers, DAGs and bundles that a sync reads."""

from datetime import UTC, datetime, timedelta

import pytest

from dagwatch.catalog.versions import load_transitions
from tests.ingestion.pull.fake_airflow import Response


def list_transitions(db, source):
    now = datetime.now(UTC)
    with db.read() as conn:
        transitions = load_transitions(conn, source.id, now - timedelta(days=9), now + timedelta(days=1))
    return {transition.key.kind: transition for transition in transitions}


def build_version_row(number):
    return {"version_number": number, "created_at": datetime.now(UTC) - timedelta(days=5 - number)}


def test_changes_are_read_with_the_period_in_which_they_happened(fake_airflow, run_sync, db, source):
    fake_airflow.version = "3.1.0"
    provider, rows = {"package_name": "http", "version": "1"}, [build_version_row(2), build_version_row(1)]
    responses = {"providers": {"providers": [provider], "total_entries": 1}, "dagVersions": {"dag_versions": rows}}
    fake_airflow.intercept = lambda request: responses.get(request.path.rpartition("/")[2])
    fake_airflow.add_dag("sales", bundle_version="abc", latest_dag_version=rows[0])
    run_sync()
    fake_airflow.version, provider["version"], fake_airflow.source_files["/dags/all.py"] = "3.1.1", "2", "edited"
    fake_airflow.dags["sales"] |= {"bundle_version": "def", "last_parsed_time": datetime.now(UTC).isoformat()}
    fake_airflow.add_run("sales", "r", "failed", age=timedelta())
    assert run_sync().status == "ok"
    transitions = list_transitions(db, source)
    assert transitions.pop("file").earliest_at == datetime(2026, 1, 1, tzinfo=UTC)
    assert transitions["dag_version"].latest_at == rows[0]["created_at"]
    assert {kind: (transition.before, transition.after) for kind, transition in transitions.items()} == {
        "airflow": ("3.1.0", "3.1.1"),
        "providers": ('{"http":"1"}', '{"http":"2"}'),
        "bundle_version": ("abc", "def"),
        "dag_version": ("1", "2"),
    }


@pytest.mark.parametrize("response", [Response(401), Response(403), Response(500), {"providers": [{}]}])
def test_a_failed_request_for_providers_does_not_fail_the_sync(fake_airflow, run_sync, response):
    fake_airflow.inject_response("/providers", response)
    assert run_sync().status == "ok"
