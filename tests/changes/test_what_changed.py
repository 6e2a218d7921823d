"""What an incident shows as changed, unchanged and unknown."""

import random
from datetime import timedelta

import pytest
import sqlalchemy as sa

from dagwatch import worker
from dagwatch.alerts.notifications.channels import ChannelConfig, save_channel
from dagwatch.catalog.source_code import delete_code
from dagwatch.db.tables.alerts import deliveries
from dagwatch.db.tables.catalog import code
from dagwatch.db.tables.versions import file_texts, version_spans
from dagwatch.domain import facts as f
from dagwatch.retention.records import prune_sources
from tests.changes.conftest import MODULE, ChangeHarness, list_labels


def get_details(findings):
    return {finding.kind: finding.detail for finding in findings}


@pytest.mark.both_databases
def test_every_kind_of_change_is_listed_and_the_first_message_names_them(harness):
    with harness.db.write() as conn:
        channel = ChannelConfig(name="team", type="webhook", url="http://127.0.0.1:1/unused", secret="s")
        save_channel(conn, channel, harness.now)
    harness.ingest_facts(
        harness.make_code("/dags/a.py", "name = 'x'\n"),
        harness.make_code(MODULE, "limit = 2\n"),
        harness.make_heartbeat("3.2.0", http="6.0.0", ssh="4.1.0"),
        f.DagVersion(observed_at=harness.now, dag_id="a", number=2, bundle_version="b" * 40),
    )
    harness.fail_dags("a", conf={"day": 2})
    report = harness.load_report()
    assert [(change.label, change.diff) for change in report.changes] == [
        ("a.py", "@@ -1 +1 @@\n-name = 'a'\n+name = 'x'"),
        ("shared.py", "@@ -1 +1 @@\n-limit = 1\n+limit = 2"),
        ("run conf", '@@ -1 +1,3 @@\n-{}\n+{\n+  "day": 2\n+}'),
        ("Airflow 3.1.0 → 3.2.0", None),
        ("provider http 5.0.0 → 6.0.0", None),
        ("provider ssh 4.1.0 (installed)", None),
        ("bundle version aaaaaaaa → bbbbbbbb", None),
        ("DAG version 1 → 2", None),
    ]
    assert (report.unchanged, report.unknown, report.later_changes, len(report.deploys)) == ([], [], [], 1)
    worker.drain_jobs(harness.db, harness.now + timedelta(minutes=1), ["notify"])
    with harness.db.read() as conn:
        lines = conn.scalar(sa.select(deliveries.c.message))["text"].splitlines()
    assert "Changed since the last good run: a.py, shared.py, run conf and 5 more." in lines


def test_a_reverted_edit_and_new_line_endings_are_unchanged(harness):
    harness.ingest_facts(harness.make_code(MODULE, "limit = 2\n"), harness.make_code("/dags/a.py", "name = 'a'\r\n"))
    harness.now += timedelta(minutes=20)
    harness.ingest_facts(harness.make_code(MODULE, "limit = 1"))
    harness.fail_dags("a")
    detail = harness.load_detail()
    assert (detail.what_changed.changes, detail.what_changed.deploys, detail.code_change) == ([], [], None)
    assert get_details(detail.what_changed.unchanged) == {
        "dag_file": "/dags/a.py",
        "module": "1 module",
        "conf": "Empty",
        "dag_version": "1",
        "bundle_version": "a" * 40,
        "airflow": "3.1.0",
        "provider": "1 provider",
    }


def test_what_was_not_recorded_at_the_last_good_run_is_unknown(harness):
    harness.ingest_facts(harness.make_dag("c", fileloc="/dags/c.py"), *harness.make_ended_run("c", "success"))
    harness.ingest_facts(harness.make_code("/dags/c.py", "name = 'c'"))
    harness.fail_dags("c", "new")
    unknown = get_details(harness.load_report("c").unknown)
    assert list(unknown) == ["dag_file", "module", "dag_version", "bundle_version"]
    assert ("no record" in unknown["dag_file"], "plugin" in unknown["module"]) == (True, True)
    assert harness.load_report("new").compared_with_at is None


@pytest.mark.parametrize(
    ("minutes_ago_by_field", "expected_changes", "expected_later_labels"),
    [
        ({}, [("shared.py", True)], []),
        ({"modified_at": 5}, [("shared.py", False)], []),
        ({"unchanged_at": 30}, [("shared.py", True)], []),
        ({"modified_at": 1}, [], ["shared.py"]),
        ({"unchanged_at": 1}, [], ["shared.py"]),
        # The time of a file that a rollback restored.
        ({"modified_at": 1000, "unchanged_at": 1}, [], ["shared.py"]),
    ],
)
def test_a_change_that_is_seen_after_the_failure(
    harness, minutes_ago_by_field, expected_changes, expected_later_labels
):
    harness.fail_dags("a")
    harness.now += timedelta(minutes=3)
    times = {name: harness.get_time_ago(minutes=minutes) for name, minutes in minutes_ago_by_field.items()}
    harness.ingest_facts(harness.make_code(MODULE, "limit = 2", **times))
    report = harness.load_report()
    assert [(change.label, change.is_uncertain) for change in report.changes] == expected_changes
    assert list_labels(report.later_changes) == expected_later_labels


def test_a_resolved_incident_has_the_same_report_in_any_order_of_arrival(create_database):
    reports = []
    for seed in range(4):
        harness = ChangeHarness(create_database())
        facts = harness.make_baseline()
        runs = [fact for fact in facts if isinstance(fact, f.Dag | f.Run | f.Try)]
        versions, phases = [fact for fact in facts if fact not in runs], []
        for text, state in (("limit = 2", "failed"), ("limit = 1", "success"), ("limit = 2", "success")):
            versions += [harness.make_code(MODULE, text), harness.make_heartbeat(http="5.0.0")]
            harness.now += timedelta(minutes=2)
            phases.append(harness.make_ended_run("a", state))
            harness.now += timedelta(minutes=20)
        for phase in (runs, *phases):
            harness.ingest_facts(*phase)
        for fact in random.Random(seed).sample(versions * 2, 2 * len(versions)):
            harness.ingest_facts(fact)
        reports.append(harness.load_report())
    assert [change.diff for change in reports[0].changes] == ["@@ -1 +1 @@\n-limit = 1\n+limit = 2"]
    assert reports == [reports[0]] * 4


def test_a_deleted_and_a_newly_imported_module_are_named(harness):
    new_module = harness.make_code("/dags/lib/other/__init__.py", "x = 1")
    imports = f.LocalImports(observed_at=harness.now, fileloc="/dags/a.py", filelocs=[new_module.fileloc])
    harness.ingest_facts(new_module, imports)
    harness.fail_dags("a")
    assert list_labels(harness.load_report().changes) == [
        "other/__init__.py (newly imported)",
        "shared.py (deleted or no longer imported)",
    ]


def test_an_import_error_and_a_missed_run_show_the_change(harness):
    harness.ingest_facts(harness.make_code(MODULE, "limit = ("), harness.make_dag("b", schedule="@hourly"))
    error = f.FileImportError("a.py", "SyntaxError: '(' was never closed")
    harness.send_heartbeat(f.ImportErrors(observed_at=harness.now + timedelta(seconds=30), files=[error]), seconds=30)
    for _ in range(40):
        harness.send_heartbeat(minutes=2)
    details = [harness.load_detail(dag_id) for dag_id in (None, "b")]
    assert [detail.alerts[0].kind for detail in details] == ["import_error", "missed_run"]
    assert [list_labels(detail.what_changed.changes) for detail in details] == [["shared.py"]] * 2


@pytest.mark.parametrize("is_seen_late", [False, True])
def test_a_rerun_after_a_module_was_edited_is_not_a_plain_rerun(harness, is_seen_late):
    harness.fail_dags("a")
    start = harness.get_time_ago(minutes=1)
    harness.now += timedelta(minutes=30)
    edit = harness.make_code(MODULE, "limit = 2", modified_at=harness.get_time_ago(minutes=2))
    rerun = harness.make_try(start, "a", try_number=2, state="success", started_at=harness.now, ended_at=harness.now)
    batches = [[edit], [harness.make_run(start, 1860, dag_id="a")[0], rerun]]
    for batch in reversed(batches) if is_seen_late else batches:
        harness.ingest_facts(*batch)
    [resolved] = harness.list_incidents("resolved")
    with harness.db.read() as conn:
        assert not conn.scalar(sa.text("SELECT is_fixed_by_rerun FROM incidents WHERE id = :id"), {"id": resolved.id})


def test_a_module_is_masked_is_no_dag_file_and_is_deleted_with_the_code(harness):
    harness.ingest_facts(harness.make_code(MODULE, "password = 'hunter2-xyzzy'"))
    harness.fail_dags("a")
    assert harness.load_report().changes[0].diff.endswith("+password = '***'")
    with harness.db.write() as conn:
        assert MODULE not in conn.scalars(sa.select(code.c.fileloc)).all()
        delete_code(conn, harness.source.id)
        assert conn.execute(sa.select(file_texts)).all() == []
    assert harness.load_report().changes == []


@pytest.mark.both_databases
def test_retention_keeps_the_current_versions_and_those_that_an_incident_compares(harness):
    def edit_module(text):
        harness.now += timedelta(days=1)
        harness.ingest_facts(harness.make_code(MODULE, text))

    edit_module("limit = 2")
    harness.now += timedelta(hours=1)
    harness.ingest_facts(*harness.make_ended_run("a", "success"))
    edit_module("limit = 3")
    harness.fail_dags("a")
    expected_report = harness.load_report()
    prune_sources(harness.db, harness.now + timedelta(days=1))
    assert harness.load_report() == expected_report
    with harness.db.read() as conn:
        assert conn.scalar(sa.select(sa.func.count()).where(version_spans.c.name == MODULE)) == 2
        assert "limit = 1" not in conn.scalars(sa.select(file_texts.c.text)).all()
