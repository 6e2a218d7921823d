"""Publishes to a local stub of the ODD Platform, which validates every request with ODD's own models."""

import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import oddrn_generator as odd
import pytest
import sqlalchemy as sa
from odd_models.models import DataEntityList, DataSourceList

from dagwatch import worker
from dagwatch.connectors.odd.oddrns import format_dataset_oddrn
from dagwatch.db.tables.odd import odd_platforms
from dagwatch.domain import facts as f
from dagwatch.domain.dataset_names import parse_declared_dataset

ROOT_ODDRN = "//airflow/host/prod"
TOKEN = "collector-secret"
VIEW = "//postgresql/host/db/databases/shop/schemas/public/views/Raw"
ORDERS = "//postgresql/host/db/databases/shop/schemas/public/tables/orders"


class StubPlatformHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        server.request_count += 1
        status = server.status if self.headers["Authorization"] == f"Bearer {TOKEN}" else 401
        if server.rejected_bytes and server.rejected_bytes in body:
            status = 400
        if status < 300:
            model = DataSourceList if self.path == "/ingestion/datasources" else DataEntityList
            parsed = model.model_validate_json(body, extra="forbid")
            if model is DataSourceList:
                server.sources |= {item.oddrn for item in parsed.items}
            else:
                assert parsed.data_source_oddrn in server.sources
                for item in json.loads(body)["items"]:
                    run = item.get("data_transformer_run")
                    assert not run or run["transformer_oddrn"] in server.entities
                    server.entities[item["oddrn"].removeprefix(ROOT_ODDRN)] = server.entities[item["oddrn"]] = item
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def platform(api, source):
    with HTTPServer(("127.0.0.1", 0), StubPlatformHandler) as server:
        vars(server).update(status=201, rejected_bytes=None, request_count=0, sources=set(), entities={})
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.connection_body = {"source": "prod", "url": f"http://127.0.0.1:{server.server_port}/", "token": TOKEN}
        assert api.put("/api/v1/odd-platforms", json=server.connection_body).json()["oddrn"] == ROOT_ODDRN
        yield server
        server.shutdown()


@pytest.fixture
def run_publish_jobs(db):
    def run_publish_jobs(minutes=0):
        for seconds in (0, 6):
            now = datetime.now(UTC) + timedelta(minutes=minutes, seconds=seconds)
            worker.drain_jobs(db, now, ["odd_source", "odd_dag", "odd_run"])

    return run_publish_jobs


def build_fact(fact_type, dag_id="etl", **fields):
    return fact_type(observed_at=datetime.now(UTC), dag_id=dag_id, **fields)


def build_etl_facts():
    times = {"started_at": datetime.now(UTC), "ended_at": datetime.now(UTC)}
    key_fields = {"run_id": "manual/1", "task_id": "load"}
    return [
        build_fact(f.Dag, is_active=True, tags=["shop"], owners=["ana"], trigger_assets=["s3://lake/in/orders"]),
        build_fact(f.Task, task_id="start", downstream_task_ids=["load"]),
        build_fact(f.Task, task_id="load", inlets=[VIEW], outlets=["postgres://db/shop/public/orders"]),
        build_fact(f.Try, **key_fields, try_number=1, state="up_for_retry", **times),
        build_fact(f.TryDetail, **key_fields, try_number=1, error="Lost the connection"),
        build_fact(f.Try, **key_fields, try_number=2, state="success", **times),
        build_fact(f.Try, run_id="manual/1", task_id="start", try_number=0),
    ]


def get_task_edges(platform, path):
    flow = platform.entities[path]["data_transformer"]
    return [[oddrn.removeprefix(ROOT_ODDRN) for oddrn in flow[field]] for field in ("inputs", "outputs")]


def get_run_statuses(platform):
    runs_by_path = {path: item.get("data_transformer_run") for path, item in platform.entities.items()}
    return {path: run["status"] for path, run in runs_by_path.items() if run and path.startswith("/dags")}


def get_platform_status(api):
    [row] = api.get("/api/v1/odd-platforms").json()["items"]
    return row


@pytest.mark.both_databases
def test_dags_tasks_runs_and_lineage_are_published(db, api, platform, ingest_facts, run_publish_jobs):
    ingest_facts(*build_etl_facts())
    run_publish_jobs()
    dag = platform.entities["/dags/etl"]
    assert (dag["type"], dag["owner"], dag["tags"]) == ("DAG", "ana", [{"name": "shop"}])
    assert dag["data_entity_group"]["entities_list"] == [
        f"{ROOT_ODDRN}/dags/etl/tasks/{task_id}" for task_id in ("load", "start")
    ]
    assert get_task_edges(platform, "/dags/etl/tasks/load") == [["/dags/etl/tasks/start", VIEW], [ORDERS]]
    assert get_task_edges(platform, "/dags/etl/tasks/start")[0] == [r"//s3/cloud/aws/buckets/lake/keys/in\\orders"]
    assert get_run_statuses(platform) == {
        r"/dags/etl/tasks/load/runs/manual\\1#1": "FAILED",
        r"/dags/etl/tasks/load/runs/manual\\1#2": "SUCCESS",
    }
    assert get_platform_status(api)["published_at"]


def test_every_push_includes_all_edges_of_a_task(platform, ingest_facts, run_publish_jobs):
    ingest_facts(*build_etl_facts())
    run_publish_jobs()
    ingest_facts(build_fact(f.TaskLineage, run_id="2", task_id="load", try_number=1, outlets=["kafka://broker/orders"]))
    run_publish_jobs(minutes=11)
    outputs = ["//kafka/host/broker:9092/topics/orders", ORDERS]
    assert get_task_edges(platform, "/dags/etl/tasks/load") == [["/dags/etl/tasks/start", VIEW], outputs]


def test_trigger_is_an_input_of_the_root_tasks_of_its_target(platform, ingest_facts, run_publish_jobs):
    ingest_facts(
        *build_etl_facts(),
        build_fact(f.Dag, "up", is_active=True),
        build_fact(f.Task, "up", task_id="kick", links=[f.CrossDagDependency("trigger", "etl")]),
    )
    run_publish_jobs()
    assert "/dags/up/tasks/kick" in get_task_edges(platform, "/dags/etl/tasks/start")[0]
    assert "/dags/up/tasks/kick" not in get_task_edges(platform, "/dags/etl/tasks/load")[0]


def test_retired_task_loses_its_edges(platform, ingest_facts, run_publish_jobs):
    ingest_facts(*build_etl_facts())
    run_publish_jobs()
    ingest_facts(build_fact(f.Snapshot, of="tasks", ids=["start"]))
    run_publish_jobs()
    assert get_task_edges(platform, "/dags/etl/tasks/load") == [[], []]
    assert platform.entities["/dags/etl"]["data_entity_group"]["entities_list"] == [
        f"{ROOT_ODDRN}/dags/etl/tasks/start"
    ]


def test_unchanged_entities_are_not_sent_again(platform, ingest_facts, run_publish_jobs):
    ingest_facts(*build_etl_facts())
    run_publish_jobs()
    request_count = platform.request_count
    run_publish_jobs(minutes=11)
    assert platform.request_count == request_count


@pytest.mark.parametrize("status_code", [503, 429, 404, 302])
def test_outage_is_reported_and_loses_no_data(api, platform, ingest_facts, run_publish_jobs, status_code):
    platform.status = status_code
    ingest_facts(*build_etl_facts(), *(build_fact(f.Dag, f"other_{index}", is_active=True) for index in range(60)))
    run_publish_jobs()
    assert str(status_code) in get_platform_status(api)["error"]
    assert platform.request_count <= 2
    platform.status = 200
    run_publish_jobs(minutes=1)
    assert len(get_run_statuses(platform)) == 2
    assert "/dags/other_59" in platform.entities
    assert get_platform_status(api)["error"] is None


def test_rejected_dag_does_not_block_other_dags(api, platform, ingest_facts, run_publish_jobs):
    platform.rejected_bytes = b"/dags/bad"
    ingest_facts(*build_etl_facts(), build_fact(f.Dag, "bad", is_active=True))
    run_publish_jobs()
    assert len(get_run_statuses(platform)) == 2
    assert get_platform_status(api)["error"].startswith("bad: The ODD Platform returned HTTP 400")
    platform.rejected_bytes = None
    run_publish_jobs(minutes=61)
    assert "/dags/bad" in platform.entities
    assert get_platform_status(api)["error"] is None


def test_connecting_again_sends_everything_again(api, platform, ingest_facts, run_publish_jobs):
    api.put("/api/v1/odd-platforms", json=platform.connection_body | {"token": "wrong"})
    ingest_facts(*build_etl_facts())
    run_publish_jobs()
    assert "Check the collector token" in get_platform_status(api)["error"]
    for minutes in (1, 2):
        platform.entities.clear()
        api.put("/api/v1/odd-platforms", json=platform.connection_body)
        run_publish_jobs(minutes)
        assert len(get_run_statuses(platform)) == 2


def test_nothing_is_sent_after_disconnecting(api, platform, ingest_facts, run_publish_jobs):
    ingest_facts(*build_etl_facts())
    assert api.delete("/api/v1/odd-platforms", params={"source": "prod"}).status_code == 204
    run_publish_jobs()
    assert platform.request_count == 0


def test_token_is_encrypted_and_never_returned(api, db, platform):
    with db.read() as conn:
        stored = str(conn.execute(sa.select(odd_platforms)).one()._asdict())
    assert TOKEN not in stored + api.get("/api/v1/odd-platforms").text + api.get("/api/v1/audit").text


@pytest.mark.parametrize(
    "overrides",
    [
        {"url": "localhost"},
        {"url": "http://a:b@localhost"},
        {"url": "http://localhost:x"},
        {"url": "http://127.0.0..1"},
        {"token": "a\nb"},
        {"oddrn": "prod"},
    ],
)
def test_invalid_setting_is_rejected(api, platform, overrides):
    assert api.put("/api/v1/odd-platforms", json=platform.connection_body | overrides).status_code == 400


@pytest.mark.parametrize(
    ("uri", "generator", "level"),
    [
        (
            "postgres://h/d/s/t",
            odd.PostgresqlGenerator(host_settings="h", databases="d", schemas="s", tables="t"),
            "tables",
        ),
        ("mysql://h/d/t", odd.MysqlGenerator(host_settings="h", databases="d", tables="t"), "tables"),
        ("trino://h/c/s/t", odd.TrinoGenerator(host_settings="h", catalogs="c", schemas="s", tables="t"), "tables"),
        (
            "snowflake://a/d/s/t",
            odd.SnowflakeGenerator(host_settings="a.snowflakecomputing.com", databases="D", schemas="S", tables="T"),
            "tables",
        ),
        (
            "bigquery://p/d/t",
            odd.BigQueryStorageGenerator(google_cloud_settings={"project": "p"}, datasets="d", tables="t"),
            "tables",
        ),
        ("s3://b/k", odd.S3Generator(buckets="b", keys="k"), "keys"),
    ],
)
def test_dataset_oddrn_matches_oddrn_generator(uri, generator, level):
    expected = generator.get_oddrn_by_path(level)
    assert format_dataset_oddrn(parse_declared_dataset(uri)) == expected
    assert parse_declared_dataset(expected) == parse_declared_dataset(uri)
