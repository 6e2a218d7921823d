from datetime import UTC, datetime

import pytest

from dagwatch.domain import facts as f
from tests.conftest import create_auth_headers, save_team

TABLE = {"namespace": "postgres://db:5432", "name": "shop.public.orders"}


@pytest.fixture
def headers(db, ingest_facts):
    now = datetime.now(UTC)
    task = f.Task(observed_at=now, dag_id="finance_daily", task_id="load", inlets=[f.DatasetName(**TABLE)])
    ingest_facts(task, f.Dag(observed_at=now, dag_id="ml_train"))
    for name in ("finance", "ml"):
        save_team(db, name)
    return {name: create_auth_headers(db, "can_admin", team=name) for name in ("finance", "ml")}


@pytest.mark.parametrize(
    ("scope", "expected_status"),
    [({"dag_id": "finance_daily"}, 200), ({"dag_id": "ml_train"}, 404), ({}, 403), ({"tag": "finance"}, 403)],
)
def test_a_teams_administrator_changes_only_the_rules_of_its_dags(api, headers, scope, expected_status):
    options = {"params": {"source": "prod"} | scope, "json": {"metrics": {"creep": {"enabled": False}}}}
    assert api.put("/api/v1/metric-settings", headers=headers["finance"], **options).status_code == expected_status


@pytest.mark.both_databases
def test_a_datasets_deadline_belongs_to_the_team_that_adds_it(api, headers):
    deadline = {"name": "orders", "at": "08:00", "dataset": TABLE}
    assert api.post("/api/v1/deadlines", headers=headers["finance"], json=deadline).json()["team"] == "finance"
    assert api.post(
        "/api/v1/deadlines", headers=headers["finance"], json=deadline | {"name": "x", "team": "ml"}
    ).is_error
    assert [len(api.get("/api/v1/deadlines", headers=headers[name]).json()["items"]) for name in headers] == [1, 0]
    assert api.delete("/api/v1/deadlines", headers=headers["ml"], params={"name": "orders"}).status_code == 404


@pytest.mark.both_databases
def test_a_teams_administrator_manages_a_channel_only_while_no_other_team_has_it(db, api, headers):
    channel, finance = {"name": "chat", "url": "json://127.0.0.1:1/"}, headers["finance"]
    assert api.post("/api/v1/channels", headers=finance, json=channel | {"fallback": True}).status_code == 403
    api.post("/api/v1/channels", headers=finance, json=channel).raise_for_status()
    assert [item["teams"] for item in api.get("/api/v1/channels", headers=finance).json()["items"]] == [["finance"]]
    assert api.put("/api/v1/channels", headers=finance, json=channel).status_code == 200
    save_team(db, "ml", channels=["chat"])
    assert api.put("/api/v1/channels", headers=finance, json=channel).status_code == 404
