"""The server side of Airflow single sign-on. tests/airflow/test_sign_in.py tests it against a real Airflow."""

from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest

from dagwatch.api.authentication import SESSION_COOKIE
from dagwatch.api.dependencies import get_current_time
from dagwatch.auth import sessions, users
from dagwatch.auth.airflow_sso import create_service_token
from dagwatch.auth.token_hashing import hash_secret
from dagwatch.catalog.sources import add_source, update_source
from dagwatch.db.tables.sources import sources
from dagwatch.domain.facts import Dag
from dagwatch.domain.sources import SourceOptions
from tests.conftest import create_auth_headers, save_team

AIRFLOW_URL = "https://airflow.example.com/team"


@pytest.fixture
def pull_source(db):
    with db.write() as conn:
        return add_source(conn, "pulled", datetime.now(UTC), AIRFLOW_URL)


@pytest.fixture
def viewer_session(db, api):
    with db.write() as conn:
        session = sessions.issue_token(
            conn, "session", users.add_user(conn, "viewer", "can_view_pipelines"), datetime.now(UTC)
        )
    api.cookies.set(SESSION_COOKIE, session)


@pytest.fixture
def request_identity(db, api):
    def request_identity(source, route, **body):
        response = api.post(f"/api/v1/source/{route}", json=body, headers=create_auth_headers(db, source=source))
        return response.raise_for_status().json()["visitor"]

    return request_identity


def request_authorization(api, source, state="/dags"):
    query = {"source": source.name, "challenge": hash_secret("verifier"), "state": state}
    return api.get("/auth/airflow", params=query, follow_redirects=False)


def request_code(api, source):
    return parse_qs(urlsplit(request_authorization(api, source).headers["location"]).query)["code"][0]


def advance_clock(app, **duration):
    app.dependency_overrides[get_current_time] = lambda: datetime.now(UTC) + timedelta(**duration)


@pytest.mark.both_databases
def test_a_code_works_once(api, pull_source, viewer_session, request_identity):
    code = request_code(api, pull_source)
    identity = request_identity(pull_source, "handover", code=code, verifier="verifier")
    assert (identity["name"], identity["permissions"]) == ("viewer", ["can_view_pipelines"])
    assert request_identity(pull_source, "handover", code=code, verifier="verifier") is None


def test_a_code_is_bound_to_its_source_and_verifier_and_expires_after_a_minute(
    app, api, pull_source, source, viewer_session, request_identity
):
    assert request_identity(source, "handover", code=request_code(api, pull_source), verifier="verifier") is None
    assert (
        request_identity(pull_source, "handover", code=request_code(api, pull_source), verifier="another browser's")
        is None
    )
    code = request_code(api, pull_source)
    advance_clock(app, seconds=61)
    assert request_identity(pull_source, "handover", code=code, verifier="verifier") is None


def test_a_code_is_sent_only_to_a_url_that_an_administrator_configured(db, api, pull_source, source, viewer_session):
    with db.write() as conn:
        conn.execute(sources.update().values(web_url="https://reported.example.com"))
    assert (
        request_authorization(api, pull_source, "https://other.example.com")
        .headers["location"]
        .startswith(f"{AIRFLOW_URL}/auth/dagwatch?")
    )
    response = request_authorization(api, source)
    assert (response.status_code, "has no web_url" in response.text) == (400, True)
    with db.write() as conn:
        update_source(conn, source, datetime.now(UTC), None, None, SourceOptions(web_url="https://entered.example.com"))
    assert (
        request_authorization(api, source).headers["location"].startswith("https://entered.example.com/auth/dagwatch?")
    )


def test_a_request_without_a_session_is_redirected_to_sign_in_even_with_a_token(db, api, pull_source):
    location = request_authorization(api, pull_source).headers["location"]
    assert location.startswith(f"{db.settings.public_url}/sign-in?")
    assert parse_qs(urlsplit(location).query)["next"][0].startswith("/auth/airflow?source=pulled&challenge=")


def test_a_subject_reflects_permission_changes_and_expires_with_the_session(
    api, pull_source, source, viewer_session, request_identity
):
    subject = request_identity(pull_source, "handover", code=request_code(api, pull_source), verifier="verifier")[
        "subject"
    ]
    assert request_identity(source, "visitor", subject=subject) is None
    assert request_identity(pull_source, "visitor", token=subject) is None
    api.patch("/api/v1/people", json={"username": "viewer", "permission": None}).raise_for_status()
    assert request_identity(pull_source, "visitor", subject=subject)["permissions"] == []
    response = request_authorization(api, pull_source)
    assert (response.status_code, "can_view_pipelines" in response.text) == (403, True)
    api.post("/auth/sign-out")
    assert request_identity(pull_source, "visitor", subject=subject) is None


def test_a_push_token_has_no_identity(db, pull_source, request_identity):
    token = create_auth_headers(db, source=pull_source)["Authorization"].removeprefix("Bearer ")
    for body in ({}, {"token": token}, {"subject": token}, {"subject": "é"}):
        assert request_identity(pull_source, "visitor", **body) is None


def test_service_token_is_bound_to_its_source_and_url_and_expires_after_a_day(
    app, db, api, pull_source, source, request_identity
):
    with db.read() as conn:
        service_token, old_url_token = (
            create_service_token(conn, pull_source.id, url, datetime.now(UTC))
            for url in (AIRFLOW_URL, "https://before.example.com")
        )
    assert "can_admin" in request_identity(pull_source, "visitor", token=service_token)["permissions"]
    assert (
        request_identity(source, "visitor", token=service_token)
        is request_identity(pull_source, "visitor", token=old_url_token)
        is None
    )
    assert api.get("/api/v1/dags", headers={"Authorization": f"Bearer {service_token}"}).status_code == 401
    advance_clock(app, hours=25)
    assert request_identity(pull_source, "visitor", token=service_token) is None


def test_a_malformed_body_is_rejected_with_the_expected_field_names(db, api, pull_source):
    response = api.post("/api/v1/source/handover", content=b"[", headers=create_auth_headers(db, source=pull_source))
    assert (response.status_code, "code, verifier" in response.json()["detail"]) == (400, True)


@pytest.mark.both_databases
def test_team_permissions_are_reported_as_dag_ids_of_the_requesting_source(
    db, api, source, pull_source, ingest_facts, request_identity
):
    now = datetime.now(UTC)
    ingest_facts(*(Dag(observed_at=now, dag_id=dag_id) for dag_id in ("finance_a", "ml_a", "unowned")))
    with db.write() as conn:
        update_source(conn, source, now, None, None, SourceOptions(web_url=AIRFLOW_URL))
        api.cookies.set(SESSION_COOKIE, sessions.issue_token(conn, "session", users.add_user(conn, "kim"), now))
    save_team(db, "finance", members=[{"user": "kim", "permission": "can_run_pipelines"}])
    save_team(db, "ml", members=[{"user": "kim", "permission": "can_view_pipelines"}])

    identity = request_identity(source, "handover", code=request_code(api, source), verifier="verifier")
    # A plugin that predates teams reads only `permissions`.
    assert identity["permissions"] == []
    assert identity["team_dag_ids"] == {"can_view_pipelines": ["finance_a", "ml_a"], "can_run_pipelines": ["finance_a"]}
    response = request_authorization(api, pull_source)
    assert (response.status_code, "None of their teams owns a DAG" in response.text) == (403, True)

    with db.write() as conn:
        users.update_user(conn, users.UserUpdate(username="kim", permission="can_view_pipelines"))
    identity = request_identity(source, "visitor", subject=identity["subject"])
    assert identity["team_dag_ids"] == {"can_run_pipelines": ["finance_a"]}
