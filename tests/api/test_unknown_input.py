"""Checks every route in the OpenAPI schema, so that a new route cannot ignore an unknown field or parameter."""

import re

import pytest

from tests.conftest import create_auth_headers

# OpenLineage, ODD and OpenID Connect let the sender add fields and parameters.
EXTENSIBLE_ROUTES = re.compile(r"/api/v1/lineage(/batch)?$|.*/ingestion/|/auth/oidc/callback")
# The body is a file, or JSON lines whose format is versioned by a header.
FILE_ROUTES = ("/api/v1/warehouses/import", "/api/v1/source/facts")


@pytest.fixture
def operations(app, api, db, source):
    """A list of each route's path, its definition, and a function that sends an authorized request to it."""
    push_headers = create_auth_headers(db, source=source)

    def create_sender(method, path):
        headers = push_headers if path.startswith("/api/v1/source/") else {}
        return lambda **options: api.request(method, re.sub(r"{.*?}", "1", path), headers=headers, **options)

    return [
        (path, method, operation, create_sender(method, path))
        for path, methods in app.openapi()["paths"].items()
        for method, operation in methods.items()
        if not EXTENSIBLE_ROUTES.match(path)
    ]


def iter_bodies(schema, definitions):
    """Yield one body for each object with fixed fields in `schema`, in which that object has an unknown field."""
    schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    if "properties" in schema:
        yield {"misspelt": 1}
    for name, field_schema in schema.get("properties", {}).items():
        yield from ({name: body} for body in iter_bodies(field_schema, definitions))
    for variant in schema.get("anyOf", []) + schema.get("oneOf", []):
        yield from iter_bodies(variant, definitions)
    if "items" in schema:
        yield from ([body] for body in iter_bodies(schema["items"], definitions))
    if isinstance(value_schema := schema.get("additionalProperties"), dict):
        key = schema.get("propertyNames", {}).get("enum", ["key"])[0]
        yield from ({key: body} for body in iter_bodies(value_schema, definitions))


def test_every_route_rejects_an_unknown_query_parameter(operations):
    assert len(operations) > 100
    for path, _, _, send_request in operations:
        response = send_request(params={"misspelt": "1"})
        assert response.status_code == 422, path
        assert response.json()["detail"].startswith("misspelt: unknown query parameter. This route accepts "), path


def test_every_route_rejects_an_unknown_body_field_at_any_depth(app, operations):
    nested_count = 0
    for path, method, operation, send_request in operations:
        if method == "get" or path in FILE_ROUTES:
            continue
        schema = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
        for body in list(iter_bodies(schema, app.openapi()["components"]["schemas"])) or [{"misspelt": 1}]:
            response = send_request(json=body)
            assert response.is_client_error, (path, body)
            assert re.search("misspelt: unknown field|with only the strings", response.json()["detail"]), (path, body)
            nested_count += "misspelt" not in body
    assert nested_count > 10


def test_a_token_is_not_created_without_a_restriction_that_was_requested(api):
    response = api.post("/api/v1/tokens", json={"name": "ci", "permission": "can_admin", "dags": ["etl"]})
    assert (response.status_code, response.json()["detail"]) == (422, "dags: unknown field")
    assert "ci" not in [token["name"] for token in api.get("/api/v1/tokens").json()["items"]]
    assert api.get("/api/v1/audit").json()["items"][0]["result"] == "refused: dags: unknown field"


def test_the_intake_of_other_projects_accepts_unknown_input(api, db, source):
    headers = create_auth_headers(db, source=source)
    assert api.post("/api/v1/lineage/batch?tenant=a", json=[], headers=headers).is_success
    assert api.post("/ingestion/datasources?tenant=a", json={"items": [], "tenant": "a"}, headers=headers).is_success
