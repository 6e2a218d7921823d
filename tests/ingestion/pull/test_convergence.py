"""A sync that is interrupted or partly fails leaves a cursor from which the next syncs reach the same catalog."""

import copy
import itertools
import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import msgspec
import pytest
import sqlalchemy as sa

from dagwatch.catalog.sources import add_source
from dagwatch.connectors.airflow import change_detection, runs
from dagwatch.connectors.airflow import sync as airflow_sync
from dagwatch.connectors.airflow.client import AirflowClient
from dagwatch.connectors.bundle import BundleWriter, iter_fact_lines, validate_bundle
from dagwatch.db.tables import catalog
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.facts import AirflowFact
from dagwatch.domain.sources import Credentials
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.pull import cursors, extract, sync
from dagwatch.ingestion.writer import ingest_facts
from tests.faults.mutations import FUZZ_MULTIPLIER
from tests.ingestion.pull.fake_airflow import Response

AIRFLOW_STATE_ATTRIBUTES = ("dags", "runs", "instances", "source_files", "assets", "clock_skew")
FAILURE_RESPONSES = [Response(500), Response(503), Response(504)]
FAILED_REQUEST_SAMPLE_SIZE = 8 * FUZZ_MULTIPLIER
# (ingestion method, Airflow version, kind of sync, seed)
SCENARIOS = [
    ("pull", "2.11.2", "import", 0),
    ("pull", "3.4.1", "incremental", 1),
    ("pull", "2.11.2", "reconciliation", 2),
    ("extract", "3.4.1", "import", 3),
    ("extract", "2.11.2", "incremental", 4),
]
# These columns depend on when, and in which order, facts were read.
IGNORED_COLUMNS = {
    "id",
    "dag_pk",
    "run_pk",
    "source_id",
    "first_seen_at",
    "last_seen_at",
    "active_at",
    "field_versions",
}


def populate_airflow(airflow, rng):
    for index in range(3):
        dag_id = f"dag_{index}"
        airflow.add_dag(dag_id, fileloc=f"/dags/{index % 2}.py", tasks=["load", "obsolete"])
        airflow.assets.append({"uri": f"s3://{dag_id}", "producing_tasks": [{"dag_id": dag_id, "task_id": "load"}]})
        for run_id, state in (("marked", "success"), ("deleted", "success"), ("open", "running")):
            airflow.add_run(dag_id, run_id, state, age=timedelta(hours=rng.uniform(1, 9)))
    airflow.add_run("sales", "wide", "failed", instance_count=6)
    airflow.add_run("sales", "retried")
    airflow.instances[-1]["try_number"] = 2
    airflow.add_dag("inactive", is_active=False)
    airflow.add_run("inactive", "last")


def change_airflow(airflow, rng, timestamp):
    """Makes one change of each kind that an incremental sync detects, each in a random DAG.

    Every time that the catalog stores is derived from `timestamp`, so that the catalogs of two sources can be compared.
    """
    now = airflow.get_current_time()

    def select_rows(run_id):
        key = (f"dag_{rng.randrange(3)}", run_id)
        return [row for row in airflow.runs + airflow.instances if (row["dag_id"], row["dag_run_id"]) == key]

    for row in select_rows("open"):
        row |= {"state": "failed", "end_date": timestamp, "updated_at": now}
    _, marked_instance = select_rows("marked")
    marked_instance |= {"state": "failed", "updated_at": now}
    deleted_run, deleted_instance = select_rows("deleted")
    airflow.runs.remove(deleted_run)
    airflow.instances.remove(deleted_instance)
    edited_fileloc = f"/dags/{rng.randrange(2)}.py"
    airflow.source_files[edited_fileloc] = "# Edited\n"
    for row in airflow.dags.values():
        if row["fileloc"] == edited_fileloc:
            row |= {"tasks": ["load", "added"], "last_parsed_time": now.isoformat()}
    airflow.dags[f"dag_{rng.randrange(3)}"]["is_paused"] = True
    airflow.add_run(f"dag_{rng.randrange(3)}", "new", "failed", instance_count=6)
    airflow.instances[-1]["try_number"] = 2
    del airflow.dags["sales"]
    airflow.add_dag("added", fileloc="/dags/added.py")
    airflow.add_run("added", "first", "failed")
    for row in airflow.runs + airflow.instances:
        if row["dag_run_id"] in ("new", "first"):
            row |= dict.fromkeys(("start_date", "end_date"), timestamp) | {"updated_at": now}
    # New runs with an earlier date would offset the deleted run in the count that detects deletions.
    for run in airflow.runs[-2:]:
        run["execution_date"] = run["run_after"] = timestamp + timedelta(days=1)


def change_airflow_undetectably(airflow):
    """Makes changes that no filter returns, and advances the clock until reconciliation is due."""
    for row in airflow.dags.values():
        row["tasks"] = ["load", "added"]
    for row in airflow.instances:
        if row["dag_run_id"] == "marked":
            row["state"] = "skipped"
    airflow.clock_skew = 2 * airflow_sync.RECONCILIATION_INTERVAL


class ConvergenceHarness:
    """Replays the same history of an Airflow into a new source for each fault."""

    def __init__(self, db, airflow, method, seed, sync_kind, bundle_path):
        self.db, self.airflow, self.method, self.seed = db, airflow, method, seed
        self.sync_kind, self.bundle_path = sync_kind, bundle_path
        self.credentials = Credentials(username="ana", password=airflow.password)
        self.source_numbers = itertools.count()
        populate_airflow(airflow, random.Random(seed))
        self.initial_state = {name: getattr(airflow, name) for name in AIRFLOW_STATE_ATTRIBUTES}
        self.changed_at = airflow.get_current_time()

    def create_source(self):
        """Returns a new source whose next sync is the one under test."""
        vars(self.airflow).update(copy.deepcopy(self.initial_state))
        with self.db.write() as conn:
            name = f"source_{next(self.source_numbers)}"
            source = add_source(conn, name, datetime.now(UTC), self.airflow.url, self.credentials)
        if self.sync_kind != "import":
            self.run_sync(source)
        if self.sync_kind == "incremental":
            change_airflow(self.airflow, random.Random(self.seed), self.changed_at)
        elif self.sync_kind == "reconciliation":
            change_airflow_undetectably(self.airflow)
        self.airflow.requests.clear()
        return source

    def open_airflow(self, *_):
        return AirflowClient(self.airflow.url, self.credentials, retries=0, version_hint=self.airflow.version)

    def run_sync(self, source, on_progress=lambda *_: None):
        if self.method == "pull":
            sync.sync_source(self.db, source, "full", on_progress)
            return
        with self.db.read() as conn:
            sync_state = cursors.load_cursor(conn, source, "extract"), []
        with self.open_airflow() as client, self.bundle_path.open("wb") as file:
            extract.extract_bundle(client, source.options, sync_state, file, on_progress)
        facts = [msgspec.json.decode(line, type=AirflowFact) for line in iter_fact_lines(self.bundle_path)]
        with self.db.write() as conn:
            ingest_facts(conn, [PreparedFacts(source, "extract", facts)], datetime.now(UTC))
            cursors.advance_extract_cursor(conn, source, validate_bundle(self.bundle_path).cursor, datetime.now(UTC))

    def dump_catalog(self, source):
        dags, run_rows = catalog.dags, catalog.dags.join(catalog.runs, catalog.runs.c.dag_pk == catalog.dags.c.id)
        joins = [dags, dags.join(catalog.tasks), run_rows, *map(run_rows.join, (catalog.tries, catalog.try_details))]
        queries = [sa.select(join).where(dags.c.source_id == source.id) for join in joins]
        queries.append(sa.select(catalog.code).filter_by(source_id=source.id))
        with self.db.read() as conn:
            return {
                str(row)
                for query in queries
                for row in conn.execute(
                    query.with_only_columns(
                        *(column for column in query.selected_columns if column.name not in IGNORED_COLUMNS),
                        maintain_column_froms=True,
                    )
                )
            }

    def assert_convergence(self, source, expected_catalog, fault):
        # A sync that closely follows another reconciles only two of the four DAGs.
        for _ in range(2 if self.sync_kind == "reconciliation" else 1):
            self.run_sync(source)
        assert self.dump_catalog(source) == expected_catalog, fault


@pytest.fixture
def harness(request, db, fake_airflow, tmp_path, monkeypatch):
    method, fake_airflow.version, sync_kind, seed = request.param
    harness = ConvergenceHarness(db, fake_airflow, method, seed, sync_kind, tmp_path / "bundle")
    monkeypatch.setattr(sync, "open_airflow", harness.open_airflow)
    monkeypatch.setattr(sync, "CURSOR_SAVE_INTERVAL_S", -1)
    monkeypatch.setattr(airflow_sync, "DAG_BATCH_SIZE", 3)
    monkeypatch.setattr(runs, "FACTS_PER_BATCH", 8)
    # With the default overlap, the next sync would read a skipped change by coincidence.
    monkeypatch.setattr(change_detection, "QUERY_OVERLAP", timedelta())
    return harness


def fail_call(function, failing_index):
    """Returns a wrapper of `function` that raises instead of making the call with index `failing_index`."""
    call_indexes = itertools.count()

    def call_or_raise(*arguments):
        if next(call_indexes) == failing_index:
            raise DagwatchError("Injected failure")
        return function(*arguments)

    return call_or_raise


@pytest.mark.parametrize("harness", SCENARIOS, indirect=True, ids=str)
def test_a_sync_interrupted_at_any_batch_boundary_converges(harness, monkeypatch):
    source, progress_reports = harness.create_source(), []
    harness.run_sync(source, lambda *progress: progress_reports.append(progress))
    expected_catalog = harness.dump_catalog(source)
    assert len(progress_reports) >= 7
    writer, attribute = (sync, "ingest_facts") if harness.method == "pull" else (BundleWriter, "write_facts")
    for batch_index in range(len(progress_reports)):
        source = harness.create_source()
        with monkeypatch.context() as patch, suppress(DagwatchError):
            patch.setattr(writer, attribute, fail_call(getattr(writer, attribute), batch_index))
            harness.run_sync(source)
        harness.assert_convergence(source, expected_catalog, f"Batch {batch_index} was not stored")


@pytest.mark.parametrize("harness", SCENARIOS, indirect=True, ids=str)
def test_a_sync_with_a_failed_request_converges(harness):
    source, airflow, rng = harness.create_source(), harness.airflow, random.Random(harness.seed)
    harness.run_sync(source)
    expected_catalog = harness.dump_catalog(source)
    # Requests are sent concurrently, so they are selected by path and query, not by position.
    request_keys = sorted(set(map(get_request_key, airflow.requests)))
    for request_key in rng.sample(request_keys, min(len(request_keys), FAILED_REQUEST_SAMPLE_SIZE)):
        source, response = harness.create_source(), rng.choice(FAILURE_RESPONSES)
        airflow.intercept = partial(respond_if_matching, request_key, response)
        with suppress(DagwatchError):
            harness.run_sync(source)
        airflow.intercept = lambda request: None
        harness.assert_convergence(source, expected_catalog, f"{request_key} returned {response}")


def get_request_key(request):
    """Omits the values of time filters, which differ in each sync."""
    return request.path, str({name: name.endswith(("_gte", "_lte")) or value for name, value in request.query.items()})


def respond_if_matching(request_key, response, request):
    return response if get_request_key(request) == request_key else None
