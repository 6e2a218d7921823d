"""Airflow servers that hang or return invalid responses. They are fakes, because a real one cannot be made to."""

import itertools
import json
import random
import threading
import time
from datetime import datetime

import pytest
import sqlalchemy as sa

from dagwatch.connectors import retry
from dagwatch.connectors.airflow.client import AirflowClient, AirflowError
from dagwatch.db.tables.pull import syncs
from dagwatch.ingestion.pull.sync import sync_and_wait
from harness.airflow import wait_until
from tests.conftest import create_auth_headers
from tests.faults.mutations import FUZZ_MULTIPLIER, mutate_json
from tests.ingestion.pull.fake_airflow import Response
from tests.query_parameters import select_parameters

INVALID_RESPONSES = {
    "random bytes": Response(200, random.Random(0).randbytes(5000)),
    "html": Response(200, b"<html>Down for maintenance</html>"),
    "deeply nested": Response(200, b"[" * 100_000),
    "not gzip": Response(200, b"{}", (("Content-Encoding", "gzip"),)),
    "wrong schema": Response(200, {"dags": [[1]], "total_entries": "many"}),
    "infinite body": Response(200, itertools.repeat(b" " * 2**20)),
    "repeated page": Response(200, {"dags": [{"dag_id": "a"}] * 100, "total_entries": 10**12}),
}


def test_hanging_and_broken_sources_do_not_block_other_sources(db, create_replica, create_airflow):
    test_finished, hanging = threading.Event(), [create_airflow(f"hangs {number}") for number in range(9)]
    for airflow in hanging:
        airflow.intercept = lambda _: test_finished.wait() and None
    broken = {name: create_airflow(name) for name in INVALID_RESPONSES}
    for name, airflow in broken.items():
        airflow.inject_response("/dags", INVALID_RESPONSES[name])
    healthy, viewer_headers = create_airflow("healthy"), create_auth_headers(db, "can_view_pipelines")
    replica = create_replica(db).start().wait_until_ready()

    def load_sync_errors():
        with db.read() as conn:
            return dict(conn.execute(sa.select(syncs.c.source_id, syncs.c.error).where(syncs.c.error != "")).all())

    try:
        wait_until(lambda: all(airflow.requests for airflow in hanging))
        wait_until(lambda: load_sync_errors().keys() == {airflow.source.id for airflow in broken.values()})
        assert not [error for error in load_sync_errors().values() if "interrupted" in error]
        healthy.add_run("sales", "new", "running")
        wait_until(lambda: replica.http.get("/api/v1/runs?source=healthy", headers=viewer_headers).json()["items"])
        assert all(len(airflow.requests) == 1 for airflow in hanging)
        for airflow in broken.values():
            airflow.intercept = lambda _: None
        wait_until(lambda: not load_sync_errors())
    finally:
        test_finished.set()


def test_slow_infinite_response_times_out(create_airflow):
    airflow = create_airflow("slow")
    airflow.inject_response("/version", Response(200, (time.sleep(0.02) or b" " for _ in itertools.count())))
    with pytest.raises(AirflowError, match="Timed out"), AirflowClient(airflow.url, None, retries=0, timeout_s=0.5):
        pass


@pytest.mark.both_databases
def test_invalid_value_in_a_response_breaks_neither_the_sync_nor_a_route(db, api, create_airflow, monkeypatch):
    monkeypatch.setattr(retry, "INITIAL_BACKOFF_S", 0.001)
    airflow, rng = create_airflow("corrupt"), random.Random(0)
    airflow.add_dag("sales", tags=[{"name": "a"}], owners=["b"], description="c", max_active_runs=1)
    airflow.add_run("sales", "r", "failed", conf={}, pool="p")

    def corrupt_response(request):
        body = airflow._route_request(request)
        if isinstance(body, dict) and rng.random() < 0.2:
            return Response(200, mutate_json(rng, json.loads(json.dumps(body, default=datetime.isoformat))))
        return None

    airflow.intercept = corrupt_response
    for _ in range(20 * FUZZ_MULTIPLIER):
        sync_and_wait(db, airflow.source, full=True)
        for route in ("sources", "dags", "tasks", "runs", "task-instances"):
            params = select_parameters(route, source="corrupt", dag_id="sales", run_id="r")
            assert api.get(f"/api/v1/{route}", params=params).status_code < 500
    airflow.intercept = lambda _: None
    assert sync_and_wait(db, airflow.source, full=True).status == "ok"
