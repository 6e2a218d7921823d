"""Defining teams through the API, the CLI and a settings file."""

import json
import shlex
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
import yaml

from dagwatch.db.job_kinds import JobKind
from dagwatch.db.tables.job_queue import queued_jobs
from dagwatch.domain.facts import Run, Try
from tests.conftest import create_auth_headers, save_team
from tests.ingestion.pull.command import run_dagwatch
from tests.teams.test_scope import make_dag

# Nothing connects to it, because no worker runs.
CHANNELS = [{"name": name, "type": "webhook", "url": "http://127.0.0.1:9", "secret": "s"} for name in ("chat", "pager")]
POLICY = {"steps": [{"after_minutes": 15, "channels": ["pager"]}]}
FINANCE = {"name": "finance", "match": {"tags": ["finance"]}, "channels": ["chat"], "escalation": POLICY}


@pytest.fixture(autouse=True)
def create_dags_and_channels(api, ingest_facts):
    ingest_facts(make_dag("ledger", tags=["finance"]), make_dag("ml_train"), make_dag("cleanup"))
    for channel in CHANNELS:
        api.post("/api/v1/channels", json=channel).raise_for_status()


@pytest.fixture
def apply_settings(db, tmp_path):
    def run_apply(document, *options):
        (file := tmp_path / "settings.yaml").write_text(yaml.safe_dump(document))
        result = run_dagwatch("apply", file, *options, db=db)
        return (result.out + result.err).splitlines()

    return run_apply


def list_teams(api, headers=None):
    return api.get("/api/v1/teams", headers=headers).json()["items"]


def take_dispatch_job_count(db):
    with db.write() as conn:
        return conn.execute(sa.delete(queued_jobs).filter_by(kind=JobKind.DISPATCH_NOTIFICATIONS)).rowcount


@pytest.mark.both_databases
def test_the_preview_and_the_unowned_list_show_the_owners_of_active_dags(api, db, ingest_facts):
    save_team(db, "ml")
    removed_dag = make_dag("ml_removed")
    removed_dag.is_active = False
    ingest_facts(removed_dag)
    preview = api.post("/api/v1/teams/preview?limit=1&cursor=1", json={"dags": ["ML_*", "ledger"]}).json()
    assert (preview["total_count"], [(dag["dag_id"], dag["teams"]) for dag in preview["items"]]) == (
        2,
        [("ml_train", ["ml"])],
    )
    assert [dag["dag_id"] for dag in api.get("/api/v1/teams/unowned-dags").json()["items"]] == ["cleanup", "ledger"]
    assert [team["dag_count"] for team in list_teams(api)] == [1]


def test_each_change_schedules_a_dispatch_and_a_stale_or_duplicate_one_is_rejected(api, db):
    take_dispatch_job_count(db)
    api.post("/api/v1/teams", json=FINANCE).raise_for_status()
    assert take_dispatch_job_count(db) == 1
    assert api.post("/api/v1/teams", json=FINANCE).status_code == 409
    edit = {"name": "finance", "match": {"dags": ["*"]}, "version": list_teams(api)[0]["version"]}
    assert [api.put("/api/v1/teams", json=edit).status_code for _ in range(2)] == [200, 409]
    assert take_dispatch_job_count(db) == 1
    assert [(team["dag_count"], team["channels"]) for team in list_teams(api)] == [(3, ["chat", "pager"])]
    api.delete("/api/v1/teams?name=finance&channels=keep").raise_for_status()
    assert take_dispatch_job_count(db) == 1


def test_a_teams_administrator_edits_only_its_escalation_policy_among_its_channels(api, db):
    save_team(db, "finance", channels=["chat"])
    save_team(db, "ml", channels=["pager"])
    headers = create_auth_headers(db, "can_admin", team="finance")

    def save_policy(name, channel):
        body = {"name": name, "escalation": {"steps": [{"after_minutes": 5, "channels": [channel]}]}, "version": None}
        return api.put("/api/v1/teams/escalation", json=body, headers=headers).status_code

    assert [save_policy("finance", "chat"), save_policy("finance", "pager"), save_policy("ml", "pager")] == [
        204,
        400,
        404,
    ]
    [team] = list_teams(api, headers)
    assert (team["name"], team["escalation"]["steps"]) == ("finance", [{"after_minutes": 5, "channels": ["chat"]}])
    responses = [
        api.put("/api/v1/teams", json=FINANCE, headers=headers),
        api.post("/api/v1/teams/preview", json={}, headers=headers),
        api.get("/api/v1/teams/unowned-dags", headers=headers),
        api.delete("/api/v1/teams?name=finance", headers=headers),
    ]
    assert {response.status_code for response in responses} == {403}


def test_a_channel_that_a_step_uses_cannot_be_removed(api):
    api.post("/api/v1/teams", json=FINANCE).raise_for_status()
    response = api.delete("/api/v1/channels?name=pager")
    assert (response.status_code, "team 'finance'" in response.text) == (409, True)
    response = api.put("/api/v1/teams", json=FINANCE | {"escalation": None})
    assert (response.status_code, "'pager' from the team's escalation steps" in response.text) == (400, True)
    api.delete("/api/v1/channels?name=chat").raise_for_status()
    assert list_teams(api)[0]["channels"] == ["pager"]


def test_a_team_that_a_deadline_belongs_to_cannot_be_removed(api, db):
    save_team(db, "ml")
    deadline = {"name": "daily", "at": "08:00", "dataset": {"namespace": "s3://lake", "name": "a"}, "team": "ml"}
    api.post("/api/v1/deadlines", json=deadline).raise_for_status()
    response = api.delete("/api/v1/teams?name=ml")
    assert (response.status_code, "deadlines first: daily." in response.text) == (409, True)


def test_a_channel_never_loses_its_last_team_without_a_warning(api, db, apply_settings):
    warning = "without a team, it receives every team's alerts"
    save_team(db, "ml", channels=["chat"])
    api.post("/api/v1/teams", json=FINANCE).raise_for_status()
    assert list_teams(api)[0]["exclusive_channels"] == ["pager"]
    assert apply_settings({"teams": [{"name": "ml", "match": {"dags": "ml*"}}]}, "--prune", "--dry-run") == [
        "Would remove team finance",
        f"Would change channel pager: {warning}",
    ]
    response = api.delete("/api/v1/teams?name=finance")
    assert (response.status_code, "alerts: pager." in response.text) == (409, True)
    assert api.delete("/api/v1/teams?name=finance&channels=remove").json() == {"warnings": []}
    assert [channel["name"] for channel in api.get("/api/v1/channels").json()["items"]] == ["chat"]
    assert run_dagwatch("team", "channels", "ml", db=db).err == f"Channel chat: {warning}.\n"


def test_a_settings_file_keeps_what_it_omits_and_its_export_changes_nothing(api, db, apply_settings):
    api.post("/api/v1/people", json={"username": "ana"}).raise_for_status()
    members = [{"user": "Ana", "permission": "can_admin"}, {"oidc_group": "fin"}]
    deadline = {"name": "daily", "at": "08:00", "source": "prod", "dag_id": "ledger"}
    document = {"teams": [FINANCE | {"members": members}], "deadlines": [deadline]}
    assert apply_settings(document) == ["Added team finance", "Added deadline daily"]
    minimal_team = {"name": "finance", "match": {"tags": "finance"}}
    for unchanged in (document, {"teams": [minimal_team]}, yaml.safe_load(run_dagwatch("export", db=db).out)):
        assert apply_settings(unchanged, "--prune") == ["Nothing to change."]
    assert apply_settings({"teams": [minimal_team | {"members": []}]}) == ["Changed team finance: members"]
    [error] = apply_settings({"teams": [minimal_team | {"members": [{"user": "bo"}]}]})
    assert "no user named 'bo'" in error
    assert apply_settings({"teams": [], "channels": []}, "--prune") == [
        "Removed channel chat",
        "Removed channel pager",
        "Removed team finance",
    ]


def test_the_commands_manage_a_team(db):
    def run_command(text):
        result = run_dagwatch(*shlex.split(text), db=db)
        return result.out + result.err

    assert "--dag '*' selects all" in run_command("team add finance")
    assert "ledger" in run_command("team preview --tag finance")
    assert run_command("team add finance --tag finance") == "The team finance owns 1 DAG.\n"
    assert run_command("team match finance --dag ledger --dag cleanup") == "The team finance owns 2 DAGs.\n"
    assert json.loads(run_command("team unowned --json"))["dag_id"] == "ml_train"
    run_command("user invite ana")
    for command in (
        "grant finance can_view_pipelines --user ana",
        "grant finance can_admin --user Ana",
        "grant finance can_admin --oidc-group fin",
        "grant finance none --oidc-group fin",
        "channels finance chat pager",
        "escalation finance pager=15 --repeat-minutes 60",
    ):
        assert run_command(f"team {command}") == ""
    assert "has no member 'bo'" in run_command("team grant finance none --user bo")
    assert "CHANNEL=MINUTES" in run_command("team escalation finance pager")
    assert " ".join(run_command("team list").splitlines()[1].split()) == (
        "finance 2 dags: ledger, cleanup ana (can_admin) chat, pager pager after 15 min"
    )
    assert run_command("team remove finance --channels remove") == ""
    assert run_command("team list --json") == ""


def test_users_are_listed_with_their_highest_permission_for_each_team(api, db):
    for command in ("group set ops", "user invite ana --group ops"):
        run_dagwatch(*command.split(), db=db)
    save_team(db, "ml", members=[{"user": "ana", "permission": "can_view_pipelines"}, {"group": "ops"}])
    [user] = api.get("/api/v1/people").json()["items"]
    assert (user["permissions"], user["team_permissions"]) == ([], [{"team": "ml", "permission": "can_run_pipelines"}])
    assert "ml (can_run_pipelines)" in run_dagwatch("user", "list", db=db).out


def test_an_incident_is_assignable_to_the_enabled_users_who_can_see_the_callers_part(api, db, ingest_facts):
    ingest_facts(*build_failure("ml_train"))
    for command in ("invite ana", "invite bo", "invite cy --permission can_admin", "invite di", "disable di"):
        run_dagwatch("user", *command.split(), db=db)
    save_team(db, "ml", members=[{"user": "ana"}, {"user": "di"}])
    save_team(db, "ledger", members=[{"user": "bo"}])
    responses = [
        api.get("/api/v1/incidents/1/assignees", headers=create_auth_headers(db, "can_run_pipelines", team=team))
        for team in ("ml", "ledger")
    ]
    assert (responses[0].json()["items"], responses[1].status_code) == (["ana", "cy"], 404)


def build_failure(dag_id):
    now = datetime.now(UTC)
    run = {"observed_at": now, "dag_id": dag_id, "run_id": "r", "state": "failed", "ended_at": now}
    return Run(**run), Try(**run, task_id="load", try_number=1)
