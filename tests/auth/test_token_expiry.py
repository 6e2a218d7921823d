import json
from datetime import UTC, datetime, timedelta

import pytest

from dagwatch.api import push_authentication
from dagwatch.api.dependencies import get_current_time
from tests.conftest import create_auth_headers
from tests.ingestion.pull.command import run_dagwatch

EXPIRES_AT = datetime.now(UTC) + timedelta(days=1)


def create_token(api, **fields):
    return api.post("/api/v1/tokens", json={"name": "ci", "expires_at": EXPIRES_AT.isoformat(), **fields}).json()[
        "token"
    ]


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("fields", "path"), [({"permission": "can_admin"}, "/api/v1/dags"), ({"source": "prod"}, "/api/v1/source/whoami")]
)
def test_a_token_is_rejected_from_its_expiry(app, api, source, fields, path):
    headers = {"Authorization": f"Bearer {create_token(api, **fields)}"}
    assert api.get(path, headers=headers).status_code == 200
    app.dependency_overrides[get_current_time] = lambda: EXPIRES_AT
    assert api.get(path, headers=headers).status_code == 401


def test_the_push_token_cache_does_not_extend_a_token(app, api, db, source, monkeypatch):
    token = create_token(api, source="prod")
    monkeypatch.setattr(push_authentication, "_token_cache", {(db, token): (source, EXPIRES_AT)})
    app.dependency_overrides[get_current_time] = lambda: EXPIRES_AT
    assert api.get("/api/v1/source/whoami", headers={"Authorization": f"Bearer {token}"}).status_code == 401


def test_an_expired_token_has_no_identity_in_airflow(app, api, db, source):
    body, headers = {"token": create_token(api, permission="can_admin")}, create_auth_headers(db, source=source)
    subject = api.post("/api/v1/source/visitor", json=body, headers=headers).json()["visitor"]["subject"]
    app.dependency_overrides[get_current_time] = lambda: EXPIRES_AT
    assert api.post("/api/v1/source/visitor", json={"subject": subject}, headers=headers).json() == {"visitor": None}


def test_the_command_takes_a_lifetime_or_a_future_time(db):
    def create_token(name, *options):
        return run_dagwatch("token", "create", name, "--permission", "can_admin", *options, db=db)

    create_token("a", "--expires-in", "90d")
    create_token("b", "--expires-at", "2999-01-01T00:00:00+01:00")
    assert "in the future" in create_token("c", "--expires-at", "2020-01-01").err
    first, second = map(json.loads, run_dagwatch("token", "list", "--json", db=db).out.splitlines())
    assert datetime.fromisoformat(first["expires_at"]) - datetime.fromisoformat(first["created_at"]) == timedelta(
        days=90
    )
    assert second["expires_at"] == "2998-12-31T23:00:00Z"
