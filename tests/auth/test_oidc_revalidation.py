"""Group revalidation, and the claims of Entra ID."""

from datetime import UTC, datetime, timedelta
from urllib.parse import unquote_plus

import pytest
from fastapi.testclient import TestClient

from dagwatch import worker
from dagwatch.api.dependencies import get_current_time
from dagwatch.auth import airflow_sso
from dagwatch.db.job_kinds import JobKind
from tests.auth.fake_provider import TENANT_ID, run_fake_provider

ENTRA_CLAIMS = {"sub": "1", "tid": TENANT_ID, "oid": "object", "preferred_username": "Ana@example.org", "groups": []}
START = datetime.now(UTC)


@pytest.fixture
def provider(app, api, db):
    app.dependency_overrides[get_current_time] = lambda: START
    api.put("/api/v1/groups", json={"name": "admins", "permission": "can_admin", "oidc_group": "sre"})
    with run_fake_provider() as provider:
        db.settings.oidc_issuer, db.settings.oidc_client_id = provider.issuer, "dagwatch"
        db.settings.public_url = "http://testserver"
        yield provider


@pytest.fixture
def client(app):
    return TestClient(app, follow_redirects=False)


@pytest.fixture
def advance_time(app, db):
    def advance_time(minutes):
        now = START + timedelta(minutes=minutes)
        app.dependency_overrides[get_current_time] = lambda: now
        worker.drain_jobs(db, now, [JobKind.REVALIDATE_USER])
        return now

    return advance_time


def sign_in(client, provider, url=None):
    """Return the URL at which the flow ends."""
    url = url or client.get("/auth/oidc/start").headers["location"]
    while url.startswith(provider.origin):
        url = client.get(provider.authorize(url)).headers["location"]
    return unquote_plus(url)


def is_administrator(client, **options):
    return client.get("/api/v1/people", **options).is_success


@pytest.mark.both_databases
def test_removal_from_a_group_affects_the_session_its_tokens_and_airflow(
    api, db, source, provider, client, advance_time
):
    sign_in(client, provider)
    token = client.post("/api/v1/tokens", json={"name": "mine", "permission": "can_admin"}).json()["token"]
    with db.write() as conn:
        code = airflow_sso.issue_code(
            conn, source.id, client.cookies["dagwatch_session"], airflow_sso.hash_secret("v"), START
        )
        subject = airflow_sso.redeem_code(conn, source.id, code, "v", START)
    # Saving the user's form must not turn the membership into a permanent one.
    api.patch("/api/v1/people", json={"username": "ana@example.org", "groups": ["admins"]}).raise_for_status()

    def check_access(now):
        with db.read() as conn:
            identity = airflow_sso.find_identity(conn, source.id, None, subject, now)
        headers = {"Authorization": f"Bearer {token}"}
        return [is_administrator(client), is_administrator(client, headers=headers), bool(identity.permissions)]

    for minutes in (50, 100, 150):
        assert check_access(advance_time(minutes)) == [True] * 3
    provider.claims["groups"] = []
    assert check_access(advance_time(160)) == [False] * 3
    entry = api.get("/api/v1/audit").json()["items"][0]
    assert entry["actor"] == "(identity provider)"
    assert entry["changes"] == [{"field": "groups", "before": ["admins"], "after": []}]


@pytest.mark.parametrize("failing_path", ["openid-configuration", "token", "keys"])
def test_an_outage_suspends_groups_after_an_hour_until_it_ends(api, provider, client, advance_time, failing_path):
    sign_in(client, provider)
    api.patch("/api/v1/people", json={"username": "ana@example.org", "permission": "can_view_pipelines"})
    provider.failing_paths = {failing_path}
    advance_time(59)
    assert is_administrator(client)
    advance_time(60)
    user = client.get("/auth/me").json()
    assert (user["permissions"], user["has_suspended_groups"]) == (["can_view_pipelines"], True)
    provider.failing_paths = set()
    advance_time(61)
    assert is_administrator(client)


def test_without_a_refresh_token_the_user_signs_in_again_after_an_hour(provider, client, advance_time):
    provider.allows_offline_access = False
    sign_in(client, provider)
    advance_time(59)
    assert is_administrator(client)
    advance_time(60)
    assert "sign in with single sign-on again" in client.get("/api/v1/people").json()["detail"]
    sign_in(client, provider)
    assert is_administrator(client)


def test_a_user_whom_the_provider_rejects_is_signed_out(provider, client, db, advance_time):
    sign_in(client, provider)
    assert provider.refresh_token.encode() not in b"".join(file.read_bytes() for file in db.settings.home.iterdir())
    token = client.post("/api/v1/tokens", json={"name": "mine", "permission": "can_admin"}).json()["token"]
    provider.refresh_token = "revoked"
    advance_time(10)
    assert client.get("/auth/me").status_code == 401
    assert not is_administrator(client, headers={"Authorization": f"Bearer {token}"})


def test_groups_that_exceed_the_id_token_are_read_from_microsoft_graph(api, provider, client, advance_time):
    provider.claims = ENTRA_CLAIMS | {"_claim_names": {"groups": "src1"}}
    del provider.claims["groups"]
    provider.graph_groups, provider.failing_paths = [*map(str, range(250)), "sre"], {"transitiveMemberOf"}
    assert "more than 200" in sign_in(client, provider)
    assert "more than 200" in api.get("/api/v1/audit?action=sign in&result=refused").json()["items"][0]["result"]
    provider.failing_paths = set()
    sign_in(client, provider)
    assert is_administrator(client)
    provider.graph_groups.pop()
    advance_time(10)
    assert not is_administrator(client)


@pytest.mark.parametrize(
    ("claims", "is_linked"),
    [
        ({}, True),
        ({"email": "alias@example.org"}, True),
        ({"preferred_username": "other@example.org", "email": "ana@example.org", "xms_edov": True}, True),
        ({"preferred_username": "other@example.org", "email": "ana@example.org"}, False),
        ({"idp": "live.com"}, False),
        ({"acct": 1}, False),
        ({"tid": "another tenant"}, False),
    ],
)
def test_an_entra_identity_is_linked_only_by_a_name_that_the_tenant_controls(api, provider, client, claims, is_linked):
    api.post("/api/v1/people", json={"username": "ana@example.org", "permission": "can_admin"})
    provider.claims = ENTRA_CLAIMS | claims
    assert ("has not verified" not in sign_in(client, provider), is_administrator(client)) == (is_linked, is_linked)


def test_a_signed_in_user_can_link_an_unverified_identity(app, api, provider, client):
    link = api.post("/api/v1/people", json={"username": "ana@example.org", "permission": "can_admin"}).json()["link"]
    provider.claims["groups"] = []
    client.post("/auth/welcome", json={"code": link.partition("#")[2], "password": "a long password"})
    url = client.post("/auth/oidc/link").json()["url"]
    client.post("/auth/sign-out")
    assert "has ended" in sign_in(client, provider, url)
    client.post("/auth/sign-in", json={"name": "ana@example.org", "password": "a long password"})
    assert sign_in(client, provider, client.post("/auth/oidc/link").json()["url"]) == "http://testserver/account"
    other_client = TestClient(app, follow_redirects=False)
    sign_in(other_client, provider)
    assert is_administrator(other_client)
