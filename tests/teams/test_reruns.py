import pytest

from dagwatch.api.dependencies import get_current_time
from dagwatch.db.job_kinds import JobKind
from dagwatch.worker import get_job_registry
from tests.alerts.test_reruns import ingest_run
from tests.conftest import create_auth_headers, save_team


@pytest.fixture
def call_as(harness, app, api):
    """Two teams share incident 1, with one failed run each."""
    app.dependency_overrides[get_current_time] = lambda: harness.now
    for name in ("finance", "secret"):
        save_team(harness.db, name)
        ingest_run(harness, f"{name}_dag")
        harness.raise_alerts(
            harness.make_failure_alerts(f"{name}_dag", "OperationalError: could not connect to warehouse")
        )

    def call_as(team, method, path, **options):
        headers = create_auth_headers(harness.db, "can_run_pipelines", team=team)
        return api.request(method, f"/api/v1/incidents/1{path}", headers=headers, **options).raise_for_status().json()

    return call_as


def list_dag_ids(rerun):
    return [step["dag_id"] for step in rerun["steps"]]


@pytest.mark.both_databases
def test_teams_rerun_their_parts_independently(call_as):
    assert list_dag_ids(call_as("finance", "POST", "/rerun")) == ["finance_dag"]
    assert call_as("secret", "GET", "/rerun") is None
    assert "rerun" not in [entry["kind"] for entry in call_as("secret", "GET", "")["timeline"]]
    assert list_dag_ids(call_as("secret", "POST", "/rerun")) == ["secret_dag"]
    assert list_dag_ids(call_as("finance", "GET", "/rerun")) == ["finance_dag"]


def test_a_team_sees_its_steps_of_a_rerun_of_the_whole_incident_and_starts_no_second_one(call_as):
    whole_rerun = call_as(None, "POST", "/rerun")
    assert list_dag_ids(whole_rerun) == ["finance_dag", "secret_dag"]
    rerun = call_as("secret", "POST", "/rerun")
    assert (list_dag_ids(rerun), rerun["actor"]) == (["secret_dag"], whole_rerun["actor"])


def test_a_queued_rerun_skips_a_dag_that_has_left_the_team(harness, call_as):
    call_as("finance", "POST", "/rerun")
    save_team(harness.db, "finance", match={"dags": "other"})
    assert get_job_registry()[JobKind.ADVANCE_RERUN].handler(harness.db, ["1"], harness.now) == {}
    [step] = call_as(None, "GET", "/rerun")["steps"]
    assert (step["status"], "finance_dag" in step["note"]) == ("not_run", True)
