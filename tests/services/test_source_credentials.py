import pytest

from dagwatch.catalog.sources import get_source, load_credentials
from tests.conftest import create_auth_headers

SOURCE = {"name": "prod", "url": "https://airflow.example.com", "username": "ana", "password": "old"}


@pytest.mark.parametrize(
    ("edit", "expected_status", "expected_credentials"),
    [
        ({"password": "new"}, 200, ("ana", "new")),
        ({"username": "bob"}, 200, ("bob", "old")),
        ({"password": "new", "url": "https://other.example.com"}, 200, ("ana", "new")),
        ({"username": "ana", "url": "https://other.example.com"}, 400, ("ana", "old")),
    ],
)
def test_an_omitted_credential_is_kept_but_a_password_never_moves_to_another_host(
    api, db, edit, expected_status, expected_credentials
):
    api.post("/api/v1/sources", json=SOURCE).raise_for_status()
    assert api.patch("/api/v1/sources?name=prod", json=edit).status_code == expected_status
    with db.read() as conn:
        credentials = load_credentials(conn, get_source(conn, "prod"))
    assert (credentials.username, credentials.password) == expected_credentials


def test_only_an_administrator_sees_the_username(api, db):
    api.post("/api/v1/sources", json=SOURCE).raise_for_status()
    viewer_headers = create_auth_headers(db, "can_view_pipelines")
    assert api.get("/api/v1/sources/one?name=prod").json()["username"] == "ana"
    assert api.get("/api/v1/sources/one?name=prod", headers=viewer_headers).json()["username"] is None
