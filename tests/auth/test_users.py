from datetime import UTC, datetime, timedelta

import pytest
from fastapi.testclient import TestClient

from dagwatch.api.dependencies import get_current_time
from dagwatch.auth import sessions
from tests.ingestion.pull.command import run_dagwatch

PASSWORD = "a long password"


@pytest.fixture
def invite_user(app, api):
    """Return a function that invites a user and returns a client that is signed in as that user."""

    def invite_user(username, **grants):
        link = api.post("/api/v1/people", json={"username": username, **grants}).json()["link"]
        browser = TestClient(app)
        browser.post("/auth/welcome", json={"code": link.partition("#")[2], "password": PASSWORD}).raise_for_status()
        return browser

    return invite_user


def sign_in(app, name, password=PASSWORD):
    return TestClient(app).post("/auth/sign-in", json={"name": name, "password": password})


@pytest.mark.both_databases
def test_first_link_creates_one_administrator_once(app, db):
    with db.write() as conn:
        first_code, second_code = (sessions.issue_token(conn, "welcome", None, datetime.now(UTC)) for _ in range(2))
    browser = TestClient(app)

    def accept_invitation(code, name, password=PASSWORD):
        return browser.post("/auth/welcome", json={"code": code, "name": name, "password": password})

    assert "at least 10" in accept_invitation(first_code, "Admin", "short").json()["detail"]
    assert "httponly" in accept_invitation(first_code, "Admin").headers["set-cookie"].lower()
    assert browser.get("/auth/me").json()["permissions"][-1] == "can_admin"
    assert [accept_invitation(code, "other").status_code for code in (first_code, second_code)] == [400, 400]
    assert sign_in(app, " ADMIN ").status_code == 204


@pytest.mark.both_databases
def test_permission_changes_apply_immediately_to_sessions_and_tokens(api, invite_user):
    invite_user("admin", permission="can_admin")
    api.put("/api/v1/groups", json={"name": "platform", "permission": "can_admin"})
    browser = invite_user("member", groups=["platform"])
    token = browser.post("/api/v1/tokens", json={"name": "mine", "permission": "can_admin"}).json()["token"]

    def get_status_codes(path):
        return [
            browser.get(path, headers=headers).status_code for headers in ({}, {"Authorization": f"Bearer {token}"})
        ]

    assert get_status_codes("/api/v1/people") == [200, 200]
    api.put("/api/v1/groups", json={"name": "platform", "permission": "can_view_pipelines"})
    assert get_status_codes("/api/v1/people") + get_status_codes("/api/v1/dags") == [403, 403, 200, 200]
    api.patch("/api/v1/people", json={"username": "member", "groups": []})
    assert get_status_codes("/api/v1/dags") == [403, 403]
    api.patch("/api/v1/people", json={"username": "member", "is_disabled": True})
    assert get_status_codes("/auth/me") == [401, 401]


def test_last_administrator_cannot_be_removed_in_any_way(api, invite_user):
    api.put("/api/v1/groups", json={"name": "admins", "permission": "can_admin"})
    invite_user("admin", groups=["admins"])
    api.post("/api/v1/people", json={"username": "only invited", "permission": "can_admin"})
    responses = [
        api.patch("/api/v1/people", json={"username": "admin", "is_disabled": True}),
        api.patch("/api/v1/people", json={"username": "admin", "groups": []}),
        api.put("/api/v1/groups", json={"name": "admins"}),
        api.delete("/api/v1/groups?name=admins"),
    ]
    assert [response.status_code for response in responses] == [409] * 4
    assert api.patch("/api/v1/people", json={"username": "admin", "groups": [], "permission": "can_admin"}).is_success


def test_reset_revokes_the_password_and_sessions(app, api, invite_user):
    browser = invite_user("member")
    code = api.post("/api/v1/people/reset", json={"username": "member"}).json()["link"].partition("#")[2]
    assert [browser.get("/auth/me").status_code, sign_in(app, "member").status_code] == [401, 401]
    assert browser.post("/auth/invitation", json={"code": code}).json() == {"name": "member"}


def test_password_change_signs_other_browsers_out(app, invite_user):
    browser = invite_user("member")
    other_browser = TestClient(app, cookies=sign_in(app, "member").cookies)
    change = {"current_password": PASSWORD, "password": "another long one"}
    assert browser.post("/auth/password", json=change | {"current_password": "wrong"}).status_code == 400
    assert browser.post("/auth/password", json=change).is_success
    assert [client.get("/auth/me").status_code for client in (browser, other_browser)] == [200, 401]
    browser.post("/auth/sign-out")
    assert browser.get("/auth/me").status_code == 401


def test_failed_sign_ins_are_rate_limited(app, invite_user):
    invite_user("member")
    assert [sign_in(app, "member", "guess").status_code for _ in range(6)] == [401] * 5 + [429]
    assert sign_in(app, "member").headers["retry-after"]
    app.dependency_overrides[get_current_time] = lambda: datetime.now(UTC) + timedelta(minutes=6)
    assert sign_in(app, "member").status_code == 204


@pytest.mark.parametrize(
    "headers", [{"Sec-Fetch-Site": "same-site"}, {"Origin": "https://other.example"}, {"Origin": "null"}]
)
def test_cross_site_requests_with_the_session_cookie_are_rejected(invite_user, headers):
    browser = invite_user("admin", permission="can_admin")
    assert browser.put("/api/v1/groups", json={"name": "g"}, headers=headers).status_code == 403
    assert browser.post("/auth/sign-out", headers=headers).status_code == 403
    assert browser.put("/api/v1/groups", json={"name": "g"}, headers={"Origin": "http://testserver"}).is_success


def test_audit_log_has_changes_and_rejected_requests_but_no_secrets(api, invite_user, db):
    invite_user("member", permission="can_view_pipelines").delete("/api/v1/tokens?name=ci")
    token = api.post("/api/v1/tokens", json={"name": "ci", "permission": "can_admin"}).json()["token"]
    created_entry, rejected_entry, *_ = api.get("/api/v1/audit").json()["items"]
    assert (created_entry["action"], created_entry["target"]["name"], created_entry["result"]) == (
        "create token",
        "ci",
        "done",
    )
    assert (rejected_entry["actor"], rejected_entry["result"]) == (
        "member",
        "refused: This needs the permission can_admin.",
    )
    stored_bytes = b"".join(file.read_bytes() for file in db.settings.home.iterdir())
    assert token.encode() not in stored_bytes
    assert PASSWORD.encode() not in stored_bytes


@pytest.mark.both_databases
@pytest.mark.parametrize("is_only_administrator", [False, True])
def test_resetting_your_own_password_keeps_only_your_current_session(app, invite_user, is_only_administrator):
    browser = invite_user("admin", permission="can_admin")
    if not is_only_administrator:
        invite_user("other", permission="can_admin")
    other_browser = TestClient(app, cookies=sign_in(app, "admin").cookies)
    code = browser.post("/api/v1/people/reset", json={"username": "admin"}).json()["link"].partition("#")[2]
    assert [client.get("/auth/me").status_code for client in (browser, other_browser)] == [200, 401]
    assert sign_in(app, "admin").is_success == is_only_administrator
    other_browser.post("/auth/welcome", json={"code": code, "password": "another long one"}).raise_for_status()
    assert [browser.get("/auth/me").status_code, sign_in(app, "admin").status_code] == [401, 401]


def test_the_reset_link_of_a_disabled_user_is_rejected_until_they_are_enabled(app, api, invite_user):
    invite_user("member")
    api.patch("/api/v1/people", json={"username": "member", "is_disabled": True})
    body = {"code": api.post("/api/v1/people/reset", json={"username": "member"}).json()["link"].partition("#")[2]}
    browser = TestClient(app)
    responses = (
        browser.post("/auth/invitation", json=body),
        browser.post("/auth/welcome", json=body | {"password": PASSWORD}),
    )
    assert [response.json() for response in responses] == [
        {"detail": "This account is disabled. Ask an administrator."}
    ] * 2
    api.patch("/api/v1/people", json={"username": "member", "is_disabled": False})
    assert sign_in(app, "member").status_code == 401
    assert browser.post("/auth/invitation", json=body).json() == {"name": "member"}


def test_the_user_list_shows_a_permission_that_comes_from_a_group(api, db):
    api.put("/api/v1/groups", json={"name": "ops", "permission": "can_run_pipelines"})
    api.post("/api/v1/people", json={"username": "ana", "groups": ["ops"]})
    assert run_dagwatch("user", "list", db=db).out.splitlines()[1].split()[:3] == ["ana", "can_run_pipelines", "ops"]


def list_entries(api):
    return [(entry["actor"], entry["action"], entry["result"]) for entry in api.get("/api/v1/audit").json()["items"]][
        ::-1
    ]


def test_each_account_event_has_its_own_action(app, api, db, invite_user):
    with db.write() as conn:
        code = sessions.issue_token(conn, "welcome", None, datetime.now(UTC))
    TestClient(app).post("/auth/welcome", json={"code": code, "name": "admin", "password": PASSWORD})
    browser = invite_user("member")
    for current_password in ("wrong", PASSWORD):
        browser.post("/auth/password", json={"current_password": current_password, "password": "another long one"})
    sign_in(app, " Member")
    sign_in(app, PASSWORD, "member")
    sign_in(app, "admin")
    assert [entry for entry in list_entries(api) if entry[1] != "invite person"] == [
        ("admin", "create administrator", "done"),
        ("member", "accept invitation", "done"),
        ("member", "change password", "refused: The current password is wrong."),
        ("member", "change password", "done"),
        ("member", "sign in", "refused: Wrong name or password."),
        ("(unknown user)", "sign in", "refused: Wrong name or password."),
        ("admin", "sign in", "done"),
    ]
    assert PASSWORD.encode() not in b"".join(file.read_bytes() for file in db.settings.home.iterdir())


@pytest.mark.both_databases
def test_a_flood_of_refusals_is_counted_instead_of_listed(app, api):
    for index in range(25):
        api.post("/auth/enter", json={"code": f"guess {index}"})
    entries = api.get("/api/v1/audit").json()["items"]
    assert (len(entries), entries[0]["target"]["further_attempts"]) == (20, 5)
    app.dependency_overrides[get_current_time] = lambda: datetime.now(UTC) + timedelta(hours=1)
    api.post("/auth/enter", json={"code": "guess"})
    assert len(list_entries(api)) == 21
