import json
from datetime import timedelta

import pytest

from dagwatch.api.dependencies import get_current_time
from dagwatch.auth.users import add_user
from tests.conftest import create_auth_headers, save_team

SHARED_ERROR = "OperationalError: could not connect to warehouse"


@pytest.fixture
def alerts(harness, app):
    """Two teams with a channel each, and one incident that they share. Returns each team's alerts."""
    app.dependency_overrides[get_current_time] = lambda: harness.now
    for name in ("finance", "secret"):
        harness.ingest_dag(f"{name}_dag", tags=[f"{name}_tag"], owners=[f"{name}_owner"], fileloc="/dags/shared.py")
        harness.save_channel(name)
        save_team(harness.db, name, channels=[name])
    harness.advance_clock(hours=1)
    alerts = {
        name: harness.raise_alerts(harness.make_failure_alerts(f"{name}_dag", f"{SHARED_ERROR}\n{name}_detail"))
        for name in ("secret", "finance")
    }
    harness.advance_clock()
    return alerts


@pytest.fixture
def call_as(harness, api):
    def call_as(team, method, path, **options):
        headers = create_auth_headers(harness.db, "can_run_pipelines", team=team)
        response = api.request(method, f"/api/v1/{path}", headers=headers, **options)
        harness.advance_clock(seconds=10)
        return response

    return call_as


@pytest.mark.both_databases
def test_a_team_sees_its_own_alerts_and_only_the_name_and_count_of_the_other(harness, alerts, call_as):
    call_as("secret", "POST", "incidents/1/notes", json={"text": "secret_note"})
    call_as(None, "POST", "incidents/1/notes", json={"text": "secret_dag is the cause"})
    call_as("finance", "POST", "incidents/1/notes", json={"text": "Ours"})
    detail = call_as("finance", "GET", "incidents/1").json()
    assert detail["title"] == f"{SHARED_ERROR} (load in finance_dag failed)"
    assert [(team["name"], team["alert_count"], team["is_visible"]) for team in detail["teams"]] == [
        ("finance", 2, True),
        ("secret", 2, False),
    ]
    assert [entry["text"] for entry in detail["timeline"] if entry["kind"] == "note"] == ["Ours"]
    assert [entry["channel"] for entry in detail["notifications"]] == ["finance"]
    paths = ["incidents", "incidents/1", "incidents/1/alerts", "incidents/1/timeline", "alerting-dags"]
    texts = [call_as("finance", "GET", path).text for path in paths] + [json.dumps(harness.list_messages("finance"))]
    assert [text for text in texts if "secret_" in text or "finance_dag" not in text] == []
    assert "Shared with: secret" in harness.list_messages("finance")[0]["text"]


@pytest.mark.both_databases
@pytest.mark.parametrize("field", ["tag", "owner", "q"])
def test_filters_match_only_the_callers_own_alerts(alerts, call_as, field):
    suffix = "detail" if field == "q" else field
    counts = [
        len(call_as(team, "GET", "incidents", params={field: f"{name}_{suffix}"}).json()["items"])
        for team, name in (("finance", "finance"), ("finance", "secret"), (None, "secret"))
    ]
    assert counts == [1, 0, 1]


def test_an_acknowledgement_and_a_silence_cover_only_the_callers_part(harness, alerts, call_as):
    ends_at = (harness.now + timedelta(hours=1)).isoformat()
    call_as("finance", "POST", "incidents/1/acknowledge")
    call_as("finance", "POST", "incidents/1/silence", json={"ends_at": ends_at})
    silence = call_as("finance", "POST", "silences", json={"ends_at": ends_at, "match": {"dags": "*_dag"}}).json()
    details = [call_as(team, "GET", "incidents/1").json() for team in ("finance", "secret", None)]
    assert [(bool(detail["acknowledged_by"]), detail["is_silenced"]) for detail in details] == [
        (True, True),
        (False, False),
        (False, False),
    ]
    assert call_as("secret", "GET", "silences").json()["items"] == []
    assert call_as("secret", "DELETE", f"silences/{silence['id']}").status_code == 404
    call_as("secret", "POST", "incidents/1/acknowledge")
    assert call_as(None, "GET", "incidents/1").json()["acknowledged_by"]


@pytest.mark.both_databases
@pytest.mark.parametrize("is_manual", [False, True])
def test_a_part_resolves_alone_and_only_its_channel_is_told(harness, alerts, call_as, is_manual):
    if is_manual:
        call_as("finance", "POST", "incidents/1/resolve")
    else:
        harness.clear_alerts(alerts["finance"])
    harness.advance_clock()
    open_counts = [len(call_as(team, "GET", "incidents?status=open").json()["items"]) for team in ("finance", "secret")]
    assert open_counts == [0, 1]
    assert (harness.list_events("finance"), harness.list_events("secret")) == (["opened", "resolved"], ["opened"])
    harness.clear_alerts(alerts["secret"])
    resolution = "Closed before every alert had recovered." if is_manual else "Recovered."
    assert [call_as(team, "GET", "incidents/1").json()["resolution"] for team in ("finance", "secret", None)] == [
        resolution,
        "Recovered.",
        resolution,
    ]


def test_an_incident_of_another_team_does_not_exist_for_the_caller(harness, alerts, call_as):
    harness.ingest_dag("secret_report")
    harness.raise_alerts(harness.make_failure_alerts("secret_report"))
    for method, path in (("GET", ""), ("GET", "/timeline"), ("POST", "/resolve"), ("POST", "/acknowledge")):
        response = call_as("finance", method, f"incidents/{harness.list_incidents()[0].id}{path}")
        assert response.status_code == 404


@pytest.mark.both_databases
def test_an_outage_and_a_shared_file_reach_each_team_which_cannot_close_them_or_read_the_error(
    harness, alerts, call_as
):
    for team_alerts in alerts.values():
        harness.clear_alerts(team_alerts)
    import_error = harness.make_alert("import_error", subject="shared.py", error="NameError: secret_name")
    harness.raise_alerts([harness.make_alert("scheduler_down"), import_error])
    harness.advance_clock()
    incidents = call_as("finance", "GET", "incidents?status=open").json()["items"]
    assert sorted(incident["title"] for incident in incidents) == [
        "The scheduler of prod is down",
        "shared.py cannot be imported",
    ]
    assert harness.list_events("finance") == ["opened", "resolved", "opened", "opened"]
    assert "secret_" not in json.dumps([incidents, harness.list_messages("finance")])
    for incident in incidents:
        assert "secret_" not in call_as("finance", "GET", f"incidents/{incident['id']}").text
        assert call_as("finance", "POST", f"incidents/{incident['id']}/resolve").status_code == 403


def test_an_alert_of_no_team_reaches_the_team_channels_without_its_details(harness, alerts):
    harness.raise_alerts(harness.make_failure_alerts("unowned", "KeyError: 'unowned'"))
    harness.advance_clock()
    message = harness.list_messages("finance")[-1]
    assert message["title"] == "An incident in pipelines that this team does not own"
    assert "unowned" not in json.dumps(message)
    harness.save_channel("platform", tags="platform")
    harness.advance_clock()
    assert harness.list_messages("finance")[-1]["text"] == "It is still open, and goes to other channels."
    assert harness.list_events("platform") == ["opened"]


def test_an_incident_is_assigned_only_to_a_user_who_can_see_it(harness, alerts, call_as):
    with harness.db.write() as conn:
        for name in ("kim", "lee"):
            add_user(conn, name)
    save_team(harness.db, "finance", members=[{"user": "kim"}])
    assert call_as("finance", "POST", "incidents/1/assign", json={"assignee": "lee"}).status_code == 400
    assert call_as("finance", "POST", "incidents/1/assign", json={"assignee": "Kim"}).json()["assignee"] == "kim"
    assert call_as("secret", "GET", "incidents/1").json()["assignee"] is None
