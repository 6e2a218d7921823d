"""Tests sign-in against a real OpenID Connect provider on loopback."""

import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from operator import itemgetter
from urllib.parse import unquote_plus

import httpx2
import psutil
import pytest

from dagwatch.auth.oidc_revalidation import revalidate_user
from harness.airflow import wait_until
from harness.postgres import find_free_port
from tests.conftest import run_test_server


@pytest.fixture(scope="module")
def issuer():
    # The provider runs in a separate environment, because it requires an older Authlib than Dagwatch does.
    port = find_free_port()
    command = f"-m uv tool run --with authlib<1.7 oidc-provider-mock==0.3.4 --port {port}".split()
    provider = psutil.Popen([sys.executable, *command], stderr=subprocess.DEVNULL)

    def is_ready():
        assert provider.poll() is None
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://127.0.0.1:{port}/.well-known/openid-configuration").is_success

    try:
        wait_until(is_ready, "the provider")
        yield f"http://127.0.0.1:{port}"
    finally:
        for process in [*provider.children(recursive=True), provider]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.fixture
def admin_client(create_database, issuer):
    with run_test_server(
        create_database(oidc_issuer=issuer, oidc_client_id="dagwatch", oidc_client_secret="secret")
    ) as client:
        yield client


def get_callback_url(browser, issuer, subject, next="/", **claims):
    httpx2.put(f"{issuer}/users/{subject}", json=claims).raise_for_status()
    authorization_url = browser.get("/auth/oidc/start", params={"next": next}).headers["location"]
    return httpx2.post(authorization_url, data={"sub": subject}).headers["location"]


def test_groups_are_synced_from_the_provider_at_each_sign_in(admin_client, issuer):
    admin_client.put("/api/v1/groups", json={"name": "On call", "permission": "can_run_pipelines", "oidc_group": "sre"})
    browser = httpx2.Client(base_url=admin_client.base_url)
    response = browser.get(
        get_callback_url(browser, issuer, "1", "/run?run_id=a%2Bb", email="One@example.org", groups=["sre"])
    )
    assert response.headers["location"] == f"{admin_client.base_url}/run?run_id=a%2Bb"
    assert browser.get("/auth/me").json() == {
        "name": "one@example.org",
        "permissions": ["can_view_pipelines", "can_run_pipelines"],
        "teams": [],
        "has_suspended_groups": False,
        "uses_oidc": True,
    }
    browser.get(get_callback_url(browser, issuer, "1", email="renamed@example.org", groups=[]))
    assert itemgetter("name", "permissions")(browser.get("/auth/me").json()) == ("one@example.org", [])


def test_groups_are_revalidated_with_the_refresh_token(create_database, issuer):
    db = create_database(oidc_issuer=issuer, oidc_client_id="dagwatch", oidc_client_secret="secret")
    with run_test_server(db) as admin_client:
        admin_client.put("/api/v1/groups", json={"name": "admins", "permission": "can_admin", "oidc_group": "sre"})
        browser = httpx2.Client(base_url=admin_client.base_url)
        browser.get(get_callback_url(browser, issuer, "4", groups=["sre"]))
        for groups, expected_status in [(["sre"], 200), ([], 403), (["sre"], 200)]:
            httpx2.put(f"{issuer}/users/4", json={"groups": groups}).raise_for_status()
            assert revalidate_user(db, 1, datetime.now(UTC))
            assert browser.get("/api/v1/people").status_code == expected_status


def test_only_a_verified_email_is_linked_to_an_invited_user(admin_client, issuer):
    admin_client.post("/api/v1/people", json={"username": "two@example.org", "permission": "can_admin"})
    browser = httpx2.Client(base_url=admin_client.base_url)
    response = browser.get(get_callback_url(browser, issuer, "2", email="two@example.org"))
    assert "has not verified" in unquote_plus(response.headers["location"])
    assert browser.get("/auth/me").status_code == 401
    browser.get(get_callback_url(browser, issuer, "2", email="two@example.org", email_verified=True))
    assert "can_admin" in browser.get("/auth/me").json()["permissions"]


def test_callback_works_only_in_the_initiating_browser_and_redirects_to_the_same_origin(admin_client, issuer):
    initiating_browser, other_browser = (httpx2.Client(base_url=admin_client.base_url) for _ in range(2))
    callback_url = get_callback_url(initiating_browser, issuer, "3", "@other.example")
    other_browser.get("/auth/oidc/start")
    other_browser.get(callback_url)
    assert other_browser.get("/auth/me").status_code == 401
    assert initiating_browser.get(callback_url).headers["location"] == f"{admin_client.base_url}/"
