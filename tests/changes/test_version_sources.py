"""The versions that come from OpenLineage events and from the database of an earlier release."""

import json
from contextlib import closing
from datetime import timedelta

import pytest
import sqlalchemy as sa
from alembic import command

from dagwatch.catalog.versions import load_texts, load_transitions
from dagwatch.connectors.openlineage.translate import translate_batch
from dagwatch.db.engine import open_database
from dagwatch.db.migrations import build_alembic_config
from dagwatch.settings import Settings
from tests.catalog.test_snapshot_migration import insert_row
from tests.changes.conftest import ChangeHarness, list_labels
from tests.lineage.events import build_event, get_timestamp


def build_run_events(minute, end_type, number, airflow_version):
    run = {"dag_id": "a", "run_id": str(minute), "start_date": get_timestamp(minute).isoformat(), "conf": {}}
    run |= {"dag_version_number": number, "dag_bundle_version": "v1"}
    facets = {"airflowDagRun": {"dagRun": run}, "processing_engine": {"name": "Airflow", "version": airflow_version}}
    return [
        build_event("a", kind=kind, minute=minute + offset, run=run["run_id"], run_facets=facets)
        for offset, kind in enumerate(["START", end_type])
    ]


def test_openlineage_events_have_the_versions_of_airflow_the_dag_and_its_bundle(db):
    harness = ChangeHarness(db, get_timestamp(62))
    events = build_run_events(60, "FAIL", 2, "3.2.0") + build_run_events(1, "COMPLETE", 1, "3.1.0")
    harness.ingest_facts(*translate_batch(json.dumps(events).encode()).facts, method="openlineage")
    report = harness.load_report()
    assert list_labels(report.changes) == ["Airflow 3.1.0 → 3.2.0", "DAG version 1 → 2"]
    assert [finding.kind for finding in report.unchanged] == ["conf", "bundle_version"]
    assert [finding.kind for finding in report.unknown] == ["dag_file", "module", "provider"]


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
def test_the_upgrade_keeps_the_history_of_dag_files(request, tmp_path, dialect):
    url = request.getfixturevalue("postgres").create_database("file_history") if dialect == "postgresql" else None
    engine = sa.create_engine(url.replace(":", "+psycopg:", 1) if url else f"sqlite:///{tmp_path}/dagwatch.db")
    with engine.begin() as conn:
        command.upgrade(build_alembic_config(conn), "0002")
        insert_row(conn, "sources", id=1, name="prod", options={}, created_at=get_timestamp(0))
        for text, first_minute, last_minute in (("a = 1\n", 0, 20), ("a = 2\n", 10, 10)):
            times = {"first_seen_at": get_timestamp(first_minute), "last_seen_at": get_timestamp(last_minute)}
            insert_row(conn, "code", source_id=1, fileloc="a.py", digest=text, text=text, **times)
    engine.dispose()
    with closing(open_database(Settings(home=tmp_path, database_url=url))) as db, db.read() as conn:
        transitions = sorted(
            load_transitions(conn, 1, get_timestamp(0), get_timestamp(0) + timedelta(days=1)),
            key=lambda item: item.seen_at,
        )
        texts = load_texts(conn, 1, [transition.after for transition in transitions])
    assert [(item.seen_at, texts[item.after]) for item in transitions] == [
        (get_timestamp(10), "a = 2"),
        (get_timestamp(20), "a = 1"),
    ]
