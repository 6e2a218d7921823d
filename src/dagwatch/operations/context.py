"""Shared by all operations: the references to a DAG or run, and the Airflow client for one DAG."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict

from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.dags import get_dag_row
from dagwatch.catalog.runs import get_run_row
from dagwatch.catalog.sources import Source, get_source
from dagwatch.connectors.airflow import pagination, translate
from dagwatch.connectors.airflow.client import AirflowClient, Row, build_api_path
from dagwatch.connectors.airflow.cursor import Cursor
from dagwatch.connectors.airflow.runs import RunReader
from dagwatch.connectors.airflow.sync_context import SyncContext
from dagwatch.connectors.airflow.validation import filter_valid_facts
from dagwatch.db.engine import Database
from dagwatch.domain.errors import DagwatchError, NotFoundError
from dagwatch.domain.facts import AirflowFact, Run
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.pull.client_factory import open_airflow
from dagwatch.ingestion.writer import ingest_facts
from dagwatch.operations.task_graph import TaskGraph

log = logging.getLogger(__name__)


class DagRef(BaseModel):
    # A misspelled field must not widen the selection that is cleared or marked.
    model_config = ConfigDict(extra="forbid")

    source: str
    dag_id: str


class RunRef(DagRef):
    run_id: str


class OperationResult(BaseModel):
    message: str
    run_id: str | None = None


@dataclass(frozen=True)
class DagClient:
    """Sends Airflow API requests for one DAG, and ingests the responses into the catalog."""

    db: Database
    source: Source
    airflow: AirflowClient
    dag_id: str

    def build_path(self, *segments: str | int) -> str:
        return build_api_path("dags", self.dag_id, *segments)

    def fetch_run(self, run_id: str) -> Run:
        observed_at, row = self.airflow.get_current_time(), self.airflow.get_or_none(self.build_path("dagRuns", run_id))
        if row is None or row["dag_run_id"] != run_id:
            raise NotFoundError(f"Airflow no longer has run {run_id!r} of {self.dag_id}.")
        return translate.parse_run(row, observed_at)

    def fetch_task_instances(self, run_id: str) -> list[Row]:
        return pagination.list_task_instances(self.airflow, [self.fetch_run(run_id)])

    def fetch_task_graph(self) -> TaskGraph:
        # Airflow responds with 404 if the DAG's file was removed.
        return TaskGraph((self.airflow.get_or_none(self.build_path("tasks")) or {}).get("tasks", ()))

    def mark_run(self, run_id: str, state: str) -> None:
        self.airflow.request("PATCH", self.build_path("dagRuns", run_id), {"state": state})

    def mark_instance(self, row: Row, state: str) -> None:
        index_segment = [row["map_index"]] if row["map_index"] >= 0 else []
        path = self.build_path("dagRuns", row["dag_run_id"], "taskInstances", row["task_id"], *index_segment)
        self.airflow.request("PATCH", path, {"new_state": state} | ({} if self.airflow.is_v3 else {"dry_run": False}))

    def ingest_facts(self, *facts: AirflowFact) -> None:
        with self.open_ingestion(*facts):
            pass

    @contextmanager
    def open_ingestion(self, *facts: AirflowFact) -> Iterator[sa.Connection]:
        """Ingest `facts`, and yield their transaction, which holds the source's lock."""
        # The operation has already succeeded in Airflow, so an invalid value in the response must not fail it.
        valid_facts = filter_valid_facts(facts, lambda error: log.warning("Source %s: %s", self.source.name, error))
        prepared = PreparedFacts(self.source, "pull", valid_facts)
        with self.db.write() as conn:
            ingest_facts(conn, [prepared], datetime.now(UTC))
            yield conn

    def sync_run(self, run_id: str) -> Run:
        """Fetch a run and its tries, and ingest them into the catalog."""
        run = self.fetch_run(run_id)
        sync_context = SyncContext(self.airflow, self.source.options, Cursor(), run.observed_at)
        for batch in RunReader(sync_context, {}).read_runs([run], {self.dag_id: run.observed_at}):
            self.ingest_facts(*batch.facts)
        return run


@contextmanager
def open_dag_client(db: Database, scope: AccessScope, ref: DagRef) -> Iterator[DagClient]:
    """Raises NotFoundError, before any request to Airflow, if the DAG or run of `ref` is not in `scope`."""
    with db.read() as conn:
        source = get_source(conn, ref.source)
        get_dag_row(conn, scope, source, ref.dag_id)
        if isinstance(ref, RunRef):
            get_run_row(conn, scope, source, ref.dag_id, ref.run_id)
    if source.url is None:
        raise DagwatchError(f"Source {source.name!r} is push-only. Operations require its URL and credentials.")
    with open_airflow(db, source, retries=1, timeout_s=60) as airflow:
        yield DagClient(db, source, airflow, ref.dag_id)
