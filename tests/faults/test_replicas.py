"""Multiple replicas that share one PostgreSQL database."""

import itertools
import json
import threading
import time
import uuid
from collections import Counter

import pytest
import sqlalchemy as sa

from dagwatch.db.tables.alerts import deliveries, incidents
from dagwatch.ingestion.pull.sync import sync_source
from harness.airflow import wait_until
from harness.postgres import Postgres
from tests.faults.replica import SECRET_KEY, LoadGenerator, encode_run_facts, push_facts

on_postgresql = pytest.mark.parametrize("db", ["postgresql"], indirect=True)

# Adds the sender's process id as a header to each request to Airflow.
ADD_PROCESS_HEADER = """
import os, httpx2
original_build = httpx2.Client.build_request
def build_request(*arguments, **options):
    request = original_build(*arguments, **options)
    request.headers["Process"] = str(os.getpid())
    return request
httpx2.Client.build_request = build_request
"""


def count_delivery_statuses(db):
    with db.read() as conn:
        return Counter(conn.scalars(sa.select(deliveries.c.status)))


@on_postgresql
def test_two_replicas_under_load_are_killed_in_turn(db, push_headers, create_replica, create_airflow, receiver):
    airflow, airflow_requests = create_airflow("pulled"), []

    def delay_response(request):
        # A sync takes longer than the poll interval, so only the lease excludes the other replica.
        airflow_requests.append((request.headers["Process"], request.path.endswith("/version")))
        time.sleep(0.2)

    airflow.intercept = delay_response
    replicas = [create_replica(db, lease_s=6).start(ADD_PROCESS_HEADER) for _ in range(2)]
    errors = iter(["KeyError: 'price'", "OSError: no route to the warehouse", "ValueError: empty file"])

    def push_failure_and_wait_for_notification(replica, dag_id):
        message_count = len(receiver.messages)
        assert push_facts(replica, push_headers, encode_run_facts(dag_id, "failed", next(errors))).is_success
        wait_until(lambda: count_delivery_statuses(db)["sent"] > message_count)

    def wait_for_sync_start(replica, request_offset):
        wait_until(lambda: (str(replica.process.pid), True) in airflow_requests[request_offset:])

    with LoadGenerator([replica.wait_until_ready() for replica in replicas], push_headers) as load:
        push_failure_and_wait_for_notification(replicas[0], "both")
        for killed, survivor in (replicas, replicas[::-1]):
            load.wait_for_pushes()
            killed.kill()
            request_count = len(airflow_requests)
            airflow.add_run("sales", f"after {killed.port}")
            load.wait_for_pushes()
            push_failure_and_wait_for_notification(survivor, f"without {killed.port}")
            wait_for_sync_start(survivor, request_count)
            if killed is replicas[0]:
                killed.start(ADD_PROCESS_HEADER).wait_until_ready()
    replicas[0].wait_until_idle()

    load.assert_no_data_loss(db)
    assert load.statuses == {200}
    # A change of polling process must coincide with the start of a sync. Overlapping syncs would interleave.
    process_changes = [
        current for previous, current in itertools.pairwise(airflow_requests) if previous[0] != current[0]
    ]
    assert process_changes
    assert all(is_start for _, is_start in process_changes)
    with db.read() as conn:
        incident_ids = sorted(conn.scalars(sa.select(incidents.c.id)))
    assert len(incident_ids) == 3
    assert sorted(message["incident"]["id"] for message in receiver.messages) == incident_ids


def test_replicas_start_concurrently_in_their_roles_and_a_wrong_key_is_rejected(postgres, create_replica):
    url = postgres.create_database(f"t{uuid.uuid4().hex}")
    # A barrier after the imports, so that all replicas open the empty database at the same time.
    barrier_script = (
        "import dagwatch.api.server, dagwatch.db.engine, os, time\nopen({0!r} + str(os.getpid()), 'w').close()\n"
    )
    barrier_script += "import glob\nwhile len(glob.glob({0!r} + '*')) < 3: time.sleep(0.005)"
    replicas = [create_replica(url, role=role) for role in ("api", "worker", "worker")]
    for replica in replicas:
        replica.start(barrier_script.format(str(replicas[0].home / "loaded")))
    api, worker, _ = (replica.wait_until_ready() for replica in replicas)
    assert api.http.get("/api/v1/dags").status_code == 401
    assert worker.http.get("/api/v1/dags").status_code == 404
    assert not any(replica.log for replica in replicas)

    wrong_key_replica = create_replica(url, DAGWATCH_SECRET_KEY="another").start()
    assert wrong_key_replica.wait_for_exit() == 1
    assert "DAGWATCH_SECRET_KEY" in "".join(wrong_key_replica.log)


class TestPostgresqlRestart:
    @pytest.fixture
    def dedicated_postgres(self, postgres):
        """A dedicated server. Requesting the `postgres` fixture skips the test if PostgreSQL is not installed."""
        with Postgres.start() as server:
            yield server

    @pytest.fixture
    def db(self, dedicated_postgres, create_database):
        return create_database(database_url=dedicated_postgres.get_url(), secret_key=SECRET_KEY)

    def test_server_returns_503_and_recovers(self, db, dedicated_postgres, push_headers, create_replica, receiver):
        replica = create_replica(db).start().wait_until_ready()
        with LoadGenerator([replica], push_headers) as load:
            load.wait_for_pushes()
            dedicated_postgres.crash()
            response = push_facts(replica, push_headers, encode_run_facts("etl", "rejected"))
            assert (response.status_code, replica.get_health().status_code) == (503, 503)
            assert response.headers["Retry-After"]
            dedicated_postgres.resume()
            load.wait_for_pushes()
        assert push_facts(replica, push_headers, encode_run_facts("etl", "failed", "ValueError: bad")).is_success
        wait_until(lambda: receiver.messages)
        replica.wait_until_idle()
        load.assert_no_data_loss(db)
        assert load.statuses <= {200, 503}
        assert {"time", "level", "logger", "message"} <= json.loads(replica.log[0]).keys()


def test_superseded_sync_stops(db, create_airflow):
    airflow, is_blocked, can_continue = create_airflow("pulled"), threading.Event(), threading.Event()

    def block_first_request(request):
        if request.path.endswith("/dags") and not is_blocked.is_set():
            is_blocked.set()
            can_continue.wait()

    airflow.intercept = block_first_request
    blocked_thread = threading.Thread(target=sync_source, args=(db, airflow.source))
    blocked_thread.start()
    assert is_blocked.wait(120)
    sync_source(db, airflow.source)
    airflow.requests.clear()
    can_continue.set()
    blocked_thread.join()
    assert airflow.requests == []
