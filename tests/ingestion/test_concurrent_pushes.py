import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
import sqlalchemy as sa

from benchmarks.servers import DAGWATCH_EXECUTABLE, build_environment, run_server_process
from dagwatch.db.tables.catalog import dags
from tests.conftest import create_auth_headers, wait_until_idle
from tests.lineage.events import build_event

FACTS_PATH = "/api/v1/source/facts?way=plugin"


def encode_dag_fact(dag_id):
    return json.dumps({"type": "dag", "observed_at": "2026-03-01T00:00:00Z", "dag_id": dag_id}).encode() + b"\n"


def load_dag_ids(db):
    with db.read() as conn:
        return set(conn.scalars(sa.select(dags.c.dag_id)))


@pytest.mark.parametrize("is_gzipped", [False, True])
def test_overload_is_rejected_in_bounded_memory_and_loses_no_acknowledged_push(db, source, is_gzipped):
    sender_count, padding = 30, b" " * 20 * 2**20
    headers = create_auth_headers(db, source=source) | ({"Content-Encoding": "gzip"} if is_gzipped else {})
    encoded_padding = gzip.compress(padding, 1) if is_gzipped else padding
    with (
        run_server_process(
            [DAGWATCH_EXECUTABLE, "serve", "--role", "api"], build_environment(db), "/healthz"
        ) as server,
        httpx2.Client(base_url=f"http://127.0.0.1:{server.port}", headers=headers, timeout=300) as client,
        ThreadPoolExecutor(sender_count) as pool,
    ):
        responses, progress, idle_rss = {}, threading.Condition(), server.process.memory_info().rss

        def send_push(name):
            response = client.post(
                FACTS_PATH,
                content=iter(
                    [gzip.compress(encode_dag_fact(name)) if is_gzipped else encode_dag_fact(name), encoded_padding]
                ),
            )
            with progress:
                responses[name] = response
                progress.notify()

        # While the write lock is held, the server cannot commit, and its memory limit admits three of these bodies.
        with db.write(), progress:
            futures = [pool.submit(send_push, f"dag_{number}") for number in range(sender_count)]
            assert progress.wait_for(lambda: len(responses) >= sender_count - 3, timeout=50)
            assert {(item.status_code, item.headers["Retry-After"]) for item in responses.values()} == {(503, "5")}
            assert server.process.memory_info().rss - idle_rss < 200 * 2**20
        for item in futures:
            item.result()
        assert (
            load_dag_ids(db) == {name for name, response in responses.items() if response.status_code == 200} != set()
        )

        send_push("afterwards")
        assert responses["afterwards"].status_code == 200


@pytest.mark.both_databases
def test_pushes_that_share_a_commit_each_get_their_own_response(server, db, source):
    headers = create_auth_headers(db, source=source)

    def send_push(number):
        if number % 2:
            return server.post(
                FACTS_PATH, content=b"?\n" * (number % 3) + encode_dag_fact(f"dag_{number}"), headers=headers
            )
        return server.post("/api/v1/lineage", json=build_event(f"job_{number}") if number % 3 else {}, headers=headers)

    with ThreadPoolExecutor(12) as pool:
        responses = list(pool.map(send_push, range(48)))
    assert [len(response.json()["rejected"]) for response in responses[1::2]] == [n % 3 for n in range(1, 48, 2)]
    assert [response.status_code for response in responses[::2]] == [200 if n % 3 else 400 for n in range(0, 48, 2)]
    wait_until_idle(server)
    assert load_dag_ids(db) == {f"dag_{n}" for n in range(1, 48, 2)}
    jobs = server.get("/api/v1/lineage/search", params={"kind": "job"}).json()["items"]
    assert {job["name"] for job in jobs} == {f"job_{n}" for n in range(0, 48, 2) if n % 3}
