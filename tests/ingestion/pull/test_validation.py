from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from dagwatch.catalog.sources import add_source
from dagwatch.connectors.airflow.validation import filter_valid_facts
from dagwatch.db.tables.catalog import dags
from dagwatch.domain.facts import Dag, Query, Run, TaskLineage, Try
from dagwatch.operations.context import DagClient

NOW = datetime(2026, 3, 1, tzinfo=UTC)
RUN_KEY = {"observed_at": NOW, "dag_id": "etl", "run_id": "r"}


@pytest.mark.parametrize(
    ("invalid_fact", "field_name"),
    [
        (Dag(observed_at=NOW, dag_id="x" * 501), "dag_id"),
        (Dag(observed_at=NOW, dag_id="etl", tags=["a", 1]), "tags"),
        (Run(**RUN_KEY, state={}), "state"),
        (Run(**RUN_KEY, started_at=NOW.replace(tzinfo=None)), "started_at"),
        (Try(**RUN_KEY, task_id="t", try_number=2**31), "try_number"),
        (TaskLineage(**RUN_KEY, task_id="t", try_number=1, queries=[Query("SELECT 1", port="db")]), "port"),
    ],
)
def test_invalid_fact_is_rejected_alone(invalid_fact, field_name):
    valid_fact, errors = Run(**RUN_KEY, state="failed", ended_at=NOW), []
    assert filter_valid_facts([valid_fact, invalid_fact, valid_fact], errors.append) == [valid_fact] * 2
    assert [f"$.{field_name}" in str(error) for error in errors] == [True]


def test_operation_stores_only_valid_facts(db, caplog):
    with db.write() as conn:
        client = DagClient(db, add_source(conn, "prod", NOW), None, "etl")
    client.ingest_facts(Dag(observed_at=NOW, dag_id="etl"), Dag(observed_at=NOW, dag_id="other", max_active_runs=-1))
    with db.read() as conn:
        assert conn.scalars(sa.select(dags.c.dag_id)).all() == ["etl"]
    assert "max_active_runs" in caplog.text
