import gzip
import json
import stat
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from dagwatch.catalog.sources import add_source, get_source
from dagwatch.catalog.watermarks import load_coverage
from dagwatch.db.engine import open_database
from dagwatch.db.tables import catalog
from dagwatch.settings import Settings
from tests.conftest import create_auth_headers, run_test_server
from tests.ingestion.pull.command import run_dagwatch
from tests.ingestion.pull.fake_airflow import FakeAirflow, Response


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    db = open_database(Settings(home=tmp_path_factory.mktemp("home"), database_url=None))
    with run_test_server(db) as client:
        yield db, client


class ExtractHarness:
    """Runs `extract` and `upload` against a new source on the running server."""

    def __init__(self, running_server, fake_airflow, name):
        (self.db, self.client), self.fake_airflow, self.name = running_server, fake_airflow, name
        with self.db.write() as conn:
            source = add_source(conn, name, datetime.now(UTC))
        self.token = create_auth_headers(self.db, source=source)["Authorization"].split()[1]
        self.server_arguments = ["--server", self.client.base_url]

    def run_extract(self, *options):
        connection_arguments = ["--url", self.fake_airflow.url, "--username", "ana", "--password-stdin", "--json"]
        return run_dagwatch(
            "extract", *connection_arguments, *options, stdin=self.fake_airflow.password, token=self.token
        )

    def run_upload(self, file):
        return run_dagwatch("upload", file, *self.server_arguments, token=self.token)

    def list_active_dag_ids(self):
        items = self.client.get("/api/v1/dags", params={"source": self.name}).json()["items"]
        return [dag["dag_id"] for dag in items if dag["is_active"]]

    def dump_catalog(self):
        tables = (catalog.dags, catalog.tasks, catalog.runs, catalog.tries, catalog.try_details, catalog.code)
        with self.db.read() as conn:
            return [sorted(map(str, conn.execute(sa.select(table)))) for table in tables]


@pytest.fixture
def harness(running_server, fake_airflow, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fake_airflow.add_run("sales", "first", "failed", conf={"api_key": "hunter2"})
    return ExtractHarness(running_server, fake_airflow, request.node.name)


def test_a_repeated_extract_sends_only_new_runs(fake_airflow, harness, tmp_path):
    assert json.loads(harness.run_extract(*harness.server_arguments, "--dry-run").out)["runs"] == 1
    assert harness.list_active_dag_ids() == []
    assert json.loads(harness.run_extract(*harness.server_arguments).out)["runs"] == 1
    assert json.loads(harness.run_extract(*harness.server_arguments).out)["runs"] == 0
    fake_airflow.add_run("sales", "second", age=timedelta())
    assert json.loads(harness.run_extract(*harness.server_arguments).out)["runs"] == 1
    assert list(tmp_path.iterdir()) == []


def test_upload_is_idempotent(harness):
    harness.run_extract("--out", "bundle")
    assert harness.run_upload("bundle").code == 0
    catalog_after_first_upload = harness.dump_catalog()
    assert harness.run_upload("bundle").code == 0
    assert (harness.dump_catalog(), harness.list_active_dag_ids()) == (catalog_after_first_upload, ["sales"])


def test_a_bundle_is_owner_only_and_contains_no_secret(fake_airflow, harness, tmp_path):
    fake_airflow.add_run("sales", "second")
    fake_airflow.instances[-1] |= {"rendered_fields": {"sql": "insert into people values ('hunter2')"}}
    harness.run_extract("--out", "bundle")
    text = gzip.decompress((tmp_path / "bundle").read_bytes()).decode()
    assert ("insert into people" in text.lower(), "hunter2" in text, fake_airflow.password in text) == (
        True,
        False,
        False,
    )
    assert stat.S_IMODE((tmp_path / "bundle").stat().st_mode) == 0o600


def test_the_bundle_is_kept_when_the_server_fails(harness, tmp_path):
    failing_server = FakeAirflow()
    failing_server.inject_response("/", Response(500))
    result = harness.run_extract("--server", failing_server.url)
    failing_server.close()
    [bundle_path] = tmp_path.iterdir()
    assert (result.code, f"dagwatch upload {bundle_path}" in result.err, len(failing_server.requests)) == (1, True, 6)
    assert (harness.run_upload(bundle_path).code, harness.list_active_dag_ids()) == (0, ["sales"])


def test_a_rejected_token_is_reported(harness):
    harness.token = "dw_unknown"
    result = harness.run_extract(*harness.server_arguments)
    assert (result.code, "rejected DAGWATCH_TOKEN" in result.err) == (1, True)


def test_a_failed_extract_does_not_overwrite_an_existing_bundle(fake_airflow, harness, tmp_path):
    (tmp_path / "bundle").write_text("earlier")
    fake_airflow.inject_response("/", Response(503))
    assert harness.run_extract("--out", "bundle").code == 1
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_a_filtered_extract_deactivates_only_dags_that_match_its_globs(fake_airflow, harness):
    fake_airflow.add_dag("ads_one")
    fake_airflow.add_dag("ads_two")
    harness.run_extract(*harness.server_arguments)
    del fake_airflow.dags["ads_one"]
    harness.run_extract("--out", "bundle", "--include", "ads_*")
    harness.run_upload("bundle")
    assert harness.list_active_dag_ids() == ["ads_one", "ads_two", "sales"]
    harness.run_extract(*harness.server_arguments, "--include", "ads_*")
    assert harness.list_active_dag_ids() == ["ads_two", "sales"]


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda compressed: compressed[:-40], "truncated"),
        (lambda compressed: gzip.decompress(compressed).rsplit(b"\n", 2)[0], "truncated"),
        (lambda compressed: gzip.decompress(compressed).replace(b'"format":1', b'"format":2'), "format 2"),
        (lambda compressed: b"series,started_at\n", "not a bundle"),
        (lambda compressed: gzip.decompress(compressed).replace(b"sales", "größe".encode("cp1252")), "not UTF-8"),
        (lambda compressed: gzip.decompress(compressed).decode().encode("utf-16"), "not UTF-8"),
        (lambda compressed: b"", "not a bundle"),
    ],
)
def test_nothing_is_sent_from_a_corrupt_bundle(harness, tmp_path, corrupt, expected_message):
    harness.run_extract("--out", "bundle")
    (tmp_path / "bundle").write_bytes(corrupt((tmp_path / "bundle").read_bytes()))
    result = harness.run_upload("bundle")
    assert (result.code, expected_message in result.err, harness.list_active_dag_ids()) == (1, True, [])


def test_a_decompressed_and_edited_bundle_is_stored_except_for_its_invalid_line(harness, tmp_path):
    harness.run_extract("--out", "bundle")
    text = gzip.decompress((tmp_path / "bundle").read_bytes()).replace(b'"type":"code"', b'"type":"poem"')
    (tmp_path / "bundle").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n"))
    result = harness.run_upload("bundle")
    assert (result.code, "rejected 1 of" in result.err, harness.list_active_dag_ids()) == (1, True, ["sales"])


def test_counts_are_of_distinct_runs_and_tries(fake_airflow, harness):
    fake_airflow.add_run("sales", "second", age=timedelta())
    counts = json.loads(harness.run_extract("--dry-run").out)
    assert (counts["runs"], counts["tries"]) == (2, len(fake_airflow.instances))


def test_a_filtered_extract_advances_only_the_watermark_of_its_dags(fake_airflow, harness):
    def read_watermarks():
        with harness.db.read() as conn:
            source_id = get_source(conn, harness.name).id
            rows = conn.execute(sa.select(catalog.dags).filter_by(source_id=source_id))
            coverage = load_coverage(conn, source_id)
            return {dag.dag_id: coverage.get_watermark(dag).complete_until for dag in rows.all()}

    fake_airflow.add_dag("billing")
    harness.run_extract(*harness.server_arguments, "--include", "billing")
    billing_watermark = read_watermarks()["billing"]
    harness.run_extract(*harness.server_arguments, "--include", "sales")
    assert read_watermarks()["billing"] == billing_watermark < read_watermarks()["sales"]
