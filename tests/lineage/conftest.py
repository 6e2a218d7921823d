import pytest

from tests.conftest import create_auth_headers
from tests.lineage.events import DB_NAMESPACE


@pytest.fixture
def push_headers(db, source):
    return create_auth_headers(db, source=source)


@pytest.fixture
def send_events(api, push_headers):
    def send_events(*events):
        response = api.post("/api/v1/lineage/batch", json=events, headers=push_headers)
        assert response.json().get("status") == "success", response.text

    return send_events


@pytest.fixture
def get_lineage(api):
    """Requests a lineage route for the table `name` in DB_NAMESPACE, or for `dag_id` in the source prod."""

    def get_lineage(route, name=None, **params):
        start_params = (
            {"namespace": DB_NAMESPACE, "name": name} if name else {"source": "prod"} if "dag_id" in params else {}
        )
        response = api.get(f"/api/v1/lineage/{route}", params=start_params | params)
        assert response.status_code == 200, response.text
        return response.json()

    return get_lineage
