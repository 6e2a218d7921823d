"""Checks every route in the OpenAPI schema, so that a new route cannot omit authorization."""

import re

import pytest

from dagwatch.domain.permissions import PERMISSIONS
from tests.conftest import create_auth_headers

# ODD's Airflow client sends no Authorization header, so its token is in the path.
PUBLIC_PREFIXES = ("/healthz", "/auth/", "/odd/")


@pytest.fixture
def routes(app):
    return [
        (
            method.upper(),
            re.sub(r"{.*?}", "1", path),
            [scope for requirement in route.get("security", []) for scope in requirement["token"]],
        )
        for path, methods in app.openapi()["paths"].items()
        for method, route in methods.items()
        if not path.startswith(PUBLIC_PREFIXES)
    ]


def test_every_route_declares_its_required_permission(routes):
    assert routes
    assert [route for route in routes if not {*route[2]} & {*PERMISSIONS, "source token"}] == []


def test_every_route_rejects_unauthenticated_requests(routes, api):
    for method, path, _ in routes:
        assert api.request(method, path, headers={"Authorization": ""}).status_code == 401, (method, path)


def test_viewer_can_change_nothing(routes, api, db):
    viewer_headers = create_auth_headers(db, "can_view_pipelines")
    for method, path, scopes in routes:
        if method != "GET" or "can_view_pipelines" not in scopes:
            response = api.request(method, path, headers=viewer_headers)
            assert response.status_code == 403, (method, path)
            assert "source token" in scopes or scopes[0] in response.json()["detail"]
