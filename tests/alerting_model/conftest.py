import shutil

import pytest

from dagwatch.alerts.notifications import transports
from dagwatch.db.engine import open_database
from dagwatch.settings import Settings
from tests.alerting_model.installation import Installation


@pytest.fixture(scope="session")
def shared_installation(tmp_path_factory, migrated_file):
    """One engine serves all tests, so that each statement is compiled once."""
    home = tmp_path_factory.mktemp("home")
    shutil.copy(migrated_file, home)
    db = open_database(Settings(home=home, database_url=None, retention_days=1))
    yield Installation(db)
    db.close()


@pytest.fixture
def installation(shared_installation, monkeypatch):
    monkeypatch.setattr(transports, "post_body", shared_installation.record_request)
    shared_installation.step_counts.clear()
    return shared_installation
