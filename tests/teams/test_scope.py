from datetime import UTC, datetime, timedelta

import pytest

from dagwatch.auth import users
from dagwatch.auth.api_tokens import create_token
from dagwatch.auth.principals import get_token_principal, get_user_principal
from dagwatch.catalog.teams import remove_team
from dagwatch.db.tables import auth as tables
from dagwatch.domain import facts as f
from dagwatch.domain.permissions import PERMISSIONS
from tests.conftest import create_auth_headers, save_team


def make_dag(dag_id, **fields):
    return f.Dag(observed_at=datetime.now(UTC), dag_id=dag_id, is_active=True, **fields)


def list_dag_ids(api, headers=None, **parameters):
    return [dag["dag_id"] for dag in api.get("/api/v1/dags", params=parameters, headers=headers).json()["items"]]


@pytest.mark.both_databases
def test_a_team_sees_the_dags_that_match_now_whichever_came_first(db, api, ingest_facts):
    ingest_facts(make_dag("a", tags=["finance"]), make_dag("b"))
    save_team(db, "finance", match={"tags": "Finance"})
    headers = create_auth_headers(db, "can_view_pipelines", team="finance")
    ingest_facts(make_dag("c", tags=["finance"]))
    assert list_dag_ids(api, headers) == ["a", "c"]
    ingest_facts(make_dag("a", tags=[]))
    assert list_dag_ids(api, headers) == ["c"]
    assert api.get("/api/v1/overview", headers=headers).json()["dags"] == 1
    assert api.get("/api/v1/dag", params={"source": "prod", "dag_id": "a"}, headers=headers).status_code == 404
    with db.write() as conn:
        remove_team(conn, "finance")
    assert api.get("/api/v1/dags", headers=headers).status_code == 401


def test_the_team_filter_narrows_a_scope_and_never_widens_it(db, api, ingest_facts):
    ingest_facts(make_dag("finance_daily"), make_dag("ml_train"))
    for name in ("finance", "ml"):
        save_team(db, name)
    assert list_dag_ids(api, team="ml") == list_dag_ids(api, {"Dagwatch-Team": "ml"}) == ["ml_train"]
    headers = create_auth_headers(db, "can_admin", team="finance")
    assert api.get("/api/v1/dags", params={"team": "ml"}, headers=headers).status_code == 403
    assert "for all pipelines" in api.get("/api/v1/tokens", headers=headers).json()["detail"]


@pytest.mark.both_databases
def test_a_file_needs_access_to_all_of_its_dags(db, api, ingest_facts):
    now, files = datetime.now(UTC), {"finance_a": "own.py", "finance_b": "shared.py", "ml_a": "shared.py"}
    ingest_facts(
        *(make_dag(dag_id, fileloc=f"/dags/{file}") for dag_id, file in files.items()),
        *(f.SourceCode(observed_at=now, fileloc=f"/dags/{file}", text="pass") for file in files.values()),
        f.ImportErrors(
            observed_at=now, files=[f.FileImportError(file, "x") for file in ("own.py", "shared.py", "wn.py")]
        ),
    )
    save_team(db, "finance")
    save_team(db, "platform", match={"sources": "prod"})
    for team, expected_statuses, expected_files in (
        ("finance", [200, 403], ["own.py"]),
        ("platform", [200, 200], ["own.py", "shared.py", "wn.py"]),
    ):
        headers = create_auth_headers(db, "can_view_pipelines", team=team)
        responses = [
            api.get("/api/v1/dag-code", params={"source": "prod", "dag_id": dag_id}, headers=headers)
            for dag_id in ("finance_a", "finance_b")
        ]
        assert [response.status_code for response in responses] == expected_statuses
        import_errors = api.get("/api/v1/import-errors", headers=headers).json()["items"]
        assert [error["fileloc"] for error in import_errors] == expected_files


def test_members_get_their_highest_permission_and_their_tokens_no_more(db):
    now = datetime.now(UTC)
    with db.write() as conn:
        user_id = users.add_user(conn, "kim")
        users.save_group(conn, users.Group(name="analysts"))
        users.update_user(conn, users.UserUpdate(username="kim", groups=["analysts"]))
        conn.execute(tables.users.update().values(oidc_groups=["ml-admins"], oidc_verified_at=now))
    members = [{"user": "kim", "permission": "can_view_pipelines"}, {"group": "analysts"}]
    finance_id = save_team(db, "finance", members=members)
    ml_id = save_team(db, "ml", members=[{"oidc_group": "ml-admins", "permission": "can_admin"}])
    save_team(db, "web", members=[{"oidc_group": "web"}])
    with db.write() as conn:
        token = create_token(conn, "script", now, permission="can_admin", team_id=finance_id, user_id=user_id)
        assert get_user_principal(conn, user_id, now).team_permissions == {
            finance_id: PERMISSIONS[:2],
            ml_id: PERMISSIONS,
        }
        assert get_user_principal(conn, user_id, now + timedelta(hours=1)).team_permissions.keys() == {finance_id}
        principal = get_token_principal(conn, token, now)
    assert (principal.permissions, principal.team_permissions) == ((), {finance_id: PERMISSIONS[:2]})
