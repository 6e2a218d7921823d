from datetime import UTC, datetime

import pytest

from dagwatch.alerts.notifications.channels import ChannelConfig, save_channel
from dagwatch.ingestion.pull.source_config import SourceConfig, register_source
from tests.conftest import create_auth_headers
from tests.faults.replica import SECRET_KEY, Replica, WebhookReceiver
from tests.ingestion.pull.fake_airflow import FakeAirflow


@pytest.fixture
def db(request, create_database):
    return create_database(getattr(request, "param", "sqlite"), secret_key=SECRET_KEY)


@pytest.fixture
def push_headers(db, source):
    return create_auth_headers(db, source=source)


@pytest.fixture
def create_replica(tmp_path_factory):
    """Creates a replica from an open Database, or from the URL of a database that may still be empty."""
    replicas = []

    def create_replica(db, **options):
        url = db if isinstance(db, str) else db.engine.url.render_as_string(hide_password=False)
        replicas.append(Replica(tmp_path_factory.mktemp("replica"), url, **options))
        return replicas[-1]

    yield create_replica
    for replica in replicas:
        replica.kill()
        replica.http.close()
        # Shown when the test fails.
        print("".join(replica.log))
    assert not [line for replica in replicas for line in replica.log if "Traceback" in line]


@pytest.fixture
def receiver(db):
    with WebhookReceiver() as receiver:
        with db.write() as conn:
            save_channel(
                conn, ChannelConfig(name="team", type="webhook", url=receiver.url, secret="s3cret"), datetime.now(UTC)
            )
        yield receiver
        receiver.can_respond.set()
        receiver.shutdown()


@pytest.fixture
def create_airflow(db):
    """Creates a fake Airflow with one DAG, and registers it as a source that is polled every second."""
    airflows = []

    def create_airflow(name):
        airflows.append(airflow := FakeAirflow())
        airflow.add_dag("sales")
        config = SourceConfig(url=airflow.url, username="ana", password=airflow.password, options={"poll_s": 1})
        with db.write() as conn:
            airflow.source = register_source(conn, name, config, datetime.now(UTC))
        return airflow

    yield create_airflow
    for airflow in airflows:
        airflow.close()
