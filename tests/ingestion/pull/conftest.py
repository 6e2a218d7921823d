from datetime import UTC, datetime

import pytest

from dagwatch.connectors import retry
from dagwatch.ingestion.pull.source_config import SourceConfig, register_source
from dagwatch.ingestion.pull.sync import sync_and_wait
from tests.ingestion.pull.fake_airflow import FakeAirflow
from tests.query_parameters import select_parameters


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(retry, "INITIAL_BACKOFF_S", 0.001)


@pytest.fixture
def fake_airflow():
    airflow = FakeAirflow()
    airflow.add_dag("sales")
    yield airflow
    airflow.close()


@pytest.fixture
def source(db, fake_airflow):
    with db.write() as conn:
        return register_source(
            conn,
            "prod",
            SourceConfig(url=fake_airflow.url, username="ana", password=fake_airflow.password),
            datetime.now(UTC),
        )


@pytest.fixture
def run_sync(db, fake_airflow, source):
    def run_sync(**options):
        fake_airflow.requests.clear()
        return sync_and_wait(db, source, **options)

    return run_sync


@pytest.fixture
def get_json(api):
    def get_json(path, **query):
        response = api.get(f"/api/v1/{path}", params=select_parameters(path, source="prod", limit=1000) | query)
        assert response.is_success, response.text
        return response.json().get("items", response.json())

    return get_json
