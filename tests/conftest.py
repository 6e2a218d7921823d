"""Shared fixtures: a database, an in-process API client, and a full server on loopback."""

import gc
import os
import shutil
import threading
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime

import httpx2
import psycopg
import pytest
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, settings

from dagwatch import worker
from dagwatch.api.app import create_app
from dagwatch.api.server import create_server, open_listener
from dagwatch.auth.api_tokens import create_token
from dagwatch.catalog import teams
from dagwatch.catalog.sources import add_source
from dagwatch.db.engine import open_database
from dagwatch.domain.teams import TeamConfig
from dagwatch.ingestion import writer
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.settings import Settings
from harness.airflow import wait_until
from harness.postgres import MissingDependencyError, Postgres
from tests.browser.fixtures import browser, open_page, page  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def pytest_configure(config):
    # On a worker thread the warning is also an exception, which fails the job.
    config.addinivalue_line("filterwarnings", "error::dagwatch.db.locks.LockOrderWarning")


def pytest_collection_finish():
    # As in the server, the garbage collector skips the imported modules, and runs less often.
    gc.freeze()
    gc.set_threshold(50_000)


def skip_or_fail(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.fixture(scope="session")
def postgres():
    try:
        with Postgres.start() as server:
            yield server
    except MissingDependencyError as error:
        skip_or_fail(str(error))


@pytest.fixture(scope="session")
def migrated_file(tmp_path_factory):
    """Copying an empty database is much faster than migrating one for each test."""
    home = tmp_path_factory.mktemp("migrated")
    open_database(Settings(home=home, database_url=None)).close()
    return home / "dagwatch.db"


@pytest.fixture(scope="session")
def migrated_postgres(postgres, tmp_path_factory):
    url = postgres.create_database("migrated")
    open_database(Settings(home=tmp_path_factory.mktemp("migrated"), database_url=url)).close()
    return postgres


@pytest.fixture
def create_database(tmp_path_factory, request, migrated_file):
    """Return a factory of empty databases: create_database("sqlite") or create_database("postgresql")."""
    databases = []

    def create_database(kind="sqlite", **options):
        home, name = tmp_path_factory.mktemp("home"), f"t{uuid.uuid4().hex}"
        if kind == "postgresql":
            server = request.getfixturevalue("migrated_postgres")
            with psycopg.connect(server.get_url(), autocommit=True) as conn:
                conn.execute(f"CREATE DATABASE {name} TEMPLATE migrated")
            options["database_url"] = server.get_url(name)
        else:
            shutil.copy(migrated_file, home)
        databases.append(open_database(Settings(**{"home": home, "database_url": None} | options)))
        return databases[-1]

    yield create_database
    for database in databases:
        database.close()


@pytest.fixture
def db(request, create_database):
    """SQLite, and PostgreSQL too for a test marked both_databases."""
    return create_database(getattr(request, "param", "sqlite"))


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_databases") and "db" in metafunc.fixturenames:
        metafunc.parametrize("db", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture
def source(db):
    with db.write() as conn:
        return add_source(conn, "prod", datetime.now(UTC))


@pytest.fixture
def ingest_facts(db, source):
    """Return a function that ingests facts and runs the resulting ingestion jobs at time `now`."""

    def ingest(*facts, now=None, ingestion_method="plugin"):
        now = now or datetime.now(UTC)
        with db.write() as conn:
            writer.ingest_facts(conn, [PreparedFacts(source, ingestion_method, facts)], now)
        worker.drain_jobs(db, now)

    return ingest


def create_auth_headers(db, permission=None, source=None, team=None):
    with db.write() as conn:
        limits = {"source_id": source and source.id, "team_id": team and teams.get_team_id(conn, team)}
        token = create_token(conn, uuid.uuid4().hex, datetime.now(UTC), permission=permission, **limits)
    return {"Authorization": f"Bearer {token}"}


def save_team(db, name, **fields):
    """By default, the team owns the DAGs whose id starts with its name."""
    with db.write() as conn:
        return teams.save_team(conn, TeamConfig(name=name, **{"match": {"dags": f"{name}*"}} | fields))


@pytest.fixture(scope="session")
def shared_app(tmp_path_factory):
    return create_app(open_database(Settings(home=tmp_path_factory.mktemp("home"), database_url=None)))


@pytest.fixture
def app(shared_app, db):
    shared_app.state.db = db
    shared_app.dependency_overrides.clear()
    return shared_app


@pytest.fixture
def api(app, db):
    """An in-process API client with an administrator's token. No worker runs."""
    with TestClient(app, headers=create_auth_headers(db, "can_admin")) as client:
        yield client


@contextmanager
def run_test_server(db, port=0):
    """Run the API, UI and worker on loopback. Yields a client with an administrator's token."""
    with open_listener("127.0.0.1", port) as listener, worker.Worker(db).run_in_background():
        db.settings.public_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = create_server(create_app(db))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with httpx2.Client(
                base_url=db.settings.public_url, headers=create_auth_headers(db, "can_admin"), timeout=120
            ) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def wait_until_idle(server):
    """Waits for the server's worker. `drain_jobs` cannot do this, because it skips the jobs that are leased."""
    wait_until(lambda: not server.get("/healthz").json()["pending"], "the pending jobs", 60)


@pytest.fixture
def server(db):
    with run_test_server(db) as client:
        yield client
