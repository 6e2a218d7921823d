from datetime import UTC, datetime

import pytest

from dagwatch.catalog.sources import add_source
from dagwatch.domain.sources import Credentials
from dagwatch.ingestion.pull.sync import sync_and_wait
from tests.operations.fake_operable_airflow import OperableAirflow


@pytest.fixture
def airflow(monkeypatch):
    monkeypatch.setattr("dagwatch.connectors.retry.INITIAL_BACKOFF_S", 0.001)
    airflow = OperableAirflow()
    yield airflow
    airflow.close()


@pytest.fixture
def source(db, airflow):
    with db.write() as conn:
        credentials = Credentials(username="ana", password=airflow.password)
        return add_source(conn, "prod", datetime.now(UTC), airflow.url, credentials)


@pytest.fixture
def sync_airflow(db, source):
    return lambda: sync_and_wait(db, source)
