import random
from dataclasses import replace
from datetime import timedelta

import pytest

from dagwatch.alerts import clear_alerts, incident_actions, sync_alerts
from dagwatch.alerts.incident_detail import load_incident_detail
from dagwatch.alerts.schemas import list_incident_alerts
from dagwatch.alerts.silences import SilenceOptions
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.catalog.sources import add_source, remove_source
from dagwatch.domain.facts import CrossDagDependency, DatasetName, Run, SourceCode, Task, TryDetail
from dagwatch.lineage.cache import MIN_NODE_COUNT

DB_CONNECTION_ERROR = 'OperationalError: connection to server at "db" (10.0.0.{}), port 5432 failed: Connection refused'


def make_dataset(name):
    return DatasetName("postgres://db:5432", f"shop.public.{name}")


def ingest_task(harness, dag_id, task_id="load", reads=(), writes=(), **fields):
    inlets, outlets = [make_dataset(name) for name in reads], [make_dataset(name) for name in writes]
    harness.ingest_facts(
        Task(observed_at=harness.now, dag_id=dag_id, task_id=task_id, inlets=inlets, outlets=outlets, **fields)
    )


def ingest_successful_run(harness, dag_id, run_id):
    times = {"run_after": harness.now, "started_at": harness.now, "ended_at": harness.now + timedelta(seconds=30)}
    harness.ingest_facts(Run(observed_at=harness.now, dag_id=dag_id, run_id=run_id, state="success", **times))


def test_a_failed_run_and_its_failed_tasks_are_one_incident_until_all_recover(harness):
    first = harness.raise_alerts(harness.make_failure_alerts("orders", "KeyError: 'price'"))
    harness.advance_clock()
    second = harness.raise_alerts(harness.make_failure_alerts("orders", "OSError: disk is full", task_id="copy")[:1])
    (incident,) = harness.list_incidents()
    assert (incident.title, incident.error, len(incident.alerts)) == (
        "KeyError: 'price' (load in orders failed)",
        "KeyError: 'price'",
        3,
    )
    harness.clear_alerts(first)
    assert [listed_incident.id for listed_incident in harness.list_incidents()] == [incident.id]
    harness.clear_alerts(second)
    assert harness.list_incidents() == []
    assert [listed_incident.id for listed_incident in harness.list_incidents("resolved")] == [incident.id]


def test_sync_clears_only_within_its_kinds_and_dags(harness):
    harness.raise_alerts(
        [
            *harness.make_failure_alerts("orders"),
            *harness.make_failure_alerts("users"),
            harness.make_alert("missed_run", "orders"),
        ]
    )
    with harness.db.write() as conn:
        sync_alerts(conn, harness.source.id, ["task_failed", "dag_failed"], [], harness.now, ["orders"])
    harness.advance_clock()
    assert {(incident.alerts[0].kind, incident.alerts[0].dag_id) for incident in harness.list_incidents()} == {
        ("missed_run", "orders"),
        ("task_failed", "users"),
    }


def test_200_dags_with_a_database_error_are_one_incident_and_an_unrelated_failure_another(harness):
    harness.raise_alerts(
        [alert for n in range(200) for alert in harness.make_failure_alerts(f"dag{n}", DB_CONNECTION_ERROR.format(n))]
    )
    harness.raise_alerts(harness.make_failure_alerts("pricing", "KeyError: 'currency'"))
    assert sorted(incident.dag_count for incident in harness.list_incidents()) == [1, 200]
    assert harness.list_incidents()[1].title == f"{DB_CONNECTION_ERROR.format(0)} (200 DAGs failed)"


def test_a_generic_exit_code_error_groups_nothing(harness):
    harness.raise_alerts(harness.make_failure_alerts("a") + harness.make_failure_alerts("b"))
    assert harness.list_dag_groups() == [["a"], ["b"]]


def test_the_same_error_hours_later_is_another_incident(harness):
    harness.raise_alerts(harness.make_failure_alerts("a", DB_CONNECTION_ERROR))
    harness.advance_clock(hours=3)
    harness.raise_alerts(harness.make_failure_alerts("b", DB_CONNECTION_ERROR))
    assert harness.list_dag_groups() == [["a"], ["b"]]


@pytest.mark.both_databases
def test_errors_that_arrive_late_merge_incidents_and_old_links_still_work(harness):
    harness.raise_alerts(harness.make_failure_alerts("a", None) + harness.make_failure_alerts("b", None))
    ids = [incident.id for incident in harness.list_incidents()]
    harness.call_in_transaction(incident_actions.add_note, UNRESTRICTED, max(ids), "Looking", "kim")
    harness.call_in_transaction(incident_actions.acknowledge_incident, UNRESTRICTED, max(ids), "kim")
    harness.raise_alerts(
        harness.make_failure_alerts("a", DB_CONNECTION_ERROR) + harness.make_failure_alerts("b", DB_CONNECTION_ERROR)
    )
    assert harness.list_dag_groups() == [["a", "b"]]
    detail = harness.call_in_transaction(load_incident_detail, UNRESTRICTED, max(ids))
    assert (detail.id, detail.acknowledged_by) == (min(ids), "kim")
    assert "Looking" in [entry.text for entry in detail.timeline]


def test_a_dag_that_later_fails_with_another_error_leaves_the_group(harness):
    harness.raise_alerts(
        [alert for dag_id in "abc" for alert in harness.make_failure_alerts(dag_id, DB_CONNECTION_ERROR)]
    )
    harness.advance_clock(hours=1)
    harness.raise_alerts(harness.make_failure_alerts("a", "KeyError: 'price'", run_id="r2"))
    assert harness.list_dag_groups() == [["a"], ["b", "c"]]


def test_a_task_that_always_fails_does_not_hide_a_new_failure_of_its_dag(harness):
    harness.raise_alerts(harness.make_failure_alerts("orders", task_id="optional")[:1])
    harness.advance_clock(days=3)
    harness.raise_alerts(
        harness.make_failure_alerts("orders", run_id="r9", task_id="optional")[:1]
        + harness.make_failure_alerts("orders", run_id="r9")
    )
    assert [incident.title for incident in harness.list_incidents()] == [
        "load in orders failed",
        "optional in orders failed",
    ]


def test_an_outage_groups_its_missed_runs_but_not_a_failure(harness):
    outage = harness.raise_alerts([harness.make_alert("scheduler_down"), harness.make_alert("queue_stalled")])
    harness.advance_clock(hours=1)
    missed_runs = harness.raise_alerts([harness.make_alert("missed_run", f"dag{n}") for n in range(300)])
    harness.raise_alerts(harness.make_failure_alerts("orders"))
    assert [(incident.title, incident.grouped_by) for incident in harness.list_incidents()] == [
        ("load in orders failed", None),
        ("The scheduler of prod is down, affecting 300 DAGs", "outage"),
    ]
    harness.clear_alerts(outage + missed_runs)
    assert harness.list_dag_groups() == [["orders"]]


def test_an_import_error_is_the_cause_of_its_dags_missed_run(harness):
    harness.raise_alerts(
        [harness.make_alert("import_error", subject="/dags/orders.py", error="SyntaxError: invalid syntax")]
    )
    harness.advance_clock(hours=5)
    harness.raise_alerts([harness.make_alert("missed_run", "orders", details={"fileloc": "/dags/orders.py"})])
    assert [incident.title for incident in harness.list_incidents()] == [
        "SyntaxError: invalid syntax (orders.py cannot be imported, affecting 1 DAG)"
    ]


def test_an_overrun_that_ends_slow_stays_one_incident_with_an_updated_title(harness):
    overrun = harness.raise_alerts([harness.make_alert("overrun", "orders", "load", run_id="r1")])
    harness.raise_alerts([harness.make_alert("execution_time", "orders", "load", run_id="r1")])
    harness.clear_alerts(overrun)
    assert [incident.title for incident in harness.list_incidents(None)] == ["load in orders took an unusual time"]


def test_a_run_that_overruns_and_then_fails_is_one_incident(harness):
    overrun = harness.raise_alerts([harness.make_alert("overrun", "orders", "load", run_id="r1")])
    harness.advance_clock(hours=1)
    failure = harness.raise_alerts(
        [*harness.make_failure_alerts("orders"), harness.make_alert("execution_time", "orders", "copy", run_id="r1")]
    )
    harness.clear_alerts(overrun)
    assert [incident.title for incident in harness.list_incidents()] == ["load in orders failed"]
    harness.clear_alerts(failure[:2])
    assert harness.list_incidents() == []


@pytest.mark.parametrize("seed", range(3))
def test_grouping_follows_lineage_regardless_of_order(harness, seed):
    ingest_task(harness, "extract", "pull", downstream_task_ids=["load"])
    ingest_task(harness, "extract", writes=["raw"])
    ingest_task(harness, "extract", "archive", writes=["old"])
    ingest_task(harness, "marts", reads=["raw"], writes=["sales"])
    ingest_task(harness, "report", "wait", links=[CrossDagDependency("sensor", "marts", "load")])
    ingest_task(harness, "history", reads=["old"])
    ingest_task(harness, "rates", writes=["fx"])
    ingest_task(harness, "finance", reads=["sales", "fx"])
    alerts = []
    for dag_id, task_id in [("extract", "pull"), ("rates", "load"), ("marts", "load"), ("report", "wait")]:
        alerts += harness.make_failure_alerts(dag_id, task_id=task_id)
        harness.advance_clock(minutes=20)
    alerts += [*harness.make_failure_alerts("history"), harness.make_alert("freshness", "finance")]
    alerts += harness.make_failure_alerts("x", DB_CONNECTION_ERROR) + harness.make_failure_alerts(
        "y", DB_CONNECTION_ERROR
    )
    for alert in random.Random(seed).sample(alerts * 2, len(alerts) * 2):
        harness.raise_alerts([alert])
    assert harness.list_dag_groups() == [["extract", "finance", "marts", "report"], ["history"], ["rates"], ["x", "y"]]
    assert "pull in extract failed, affecting 3 DAGs" in [incident.title for incident in harness.list_incidents()]


def test_on_a_cycle_the_first_failure_is_the_cause(harness):
    for dag_id, reads, writes in [("a", "z", "x"), ("b", "x", "y"), ("c", "yz", "z")]:
        ingest_task(harness, dag_id, reads=reads, writes=writes)
    for dag_id in "bca":
        harness.raise_alerts(harness.make_failure_alerts(dag_id))
        harness.advance_clock()
    assert [incident.title for incident in harness.list_incidents()] == ["load in b failed, affecting 2 DAGs"]


def test_an_upstream_that_fails_for_days_is_the_cause_of_a_weekly_dags_failure(harness):
    ingest_task(harness, "extract", writes=["raw"])
    ingest_task(harness, "weekly", reads=["raw"])
    for day in range(4):
        harness.raise_alerts(harness.make_failure_alerts("extract", run_id=f"r{day}"))
        harness.advance_clock(hours=23)
    harness.raise_alerts(harness.make_failure_alerts("weekly"))
    assert harness.list_dag_groups() == [["extract", "weekly"]]


def test_a_dag_that_has_succeeded_since_the_upstream_failure_fails_as_a_separate_incident(harness):
    ingest_task(harness, "extract", writes=["raw"])
    ingest_task(harness, "marts", reads=["raw"])
    harness.raise_alerts(harness.make_failure_alerts("extract"))
    harness.advance_clock(hours=1)
    ingest_successful_run(harness, "marts", "r0")
    harness.advance_clock(hours=1)
    harness.raise_alerts(harness.make_failure_alerts("marts"))
    assert harness.list_dag_groups() == [["extract"], ["marts"]]


def test_an_unrelated_failure_upstream_of_one_dag_does_not_absorb_its_error_group(harness):
    ingest_task(harness, "extract", writes=["raw"])
    ingest_task(harness, "a", reads=["raw"])
    harness.raise_alerts(harness.make_failure_alerts("extract", "KeyError: 'price'"))
    harness.advance_clock()
    harness.raise_alerts(
        [alert for dag_id in "abc" for alert in harness.make_failure_alerts(dag_id, DB_CONNECTION_ERROR)]
    )
    assert harness.list_dag_groups() == [["a", "b", "c"], ["extract"]]


def test_a_manually_resolved_incident_stays_resolved_until_a_new_occurrence(harness):
    alerts = harness.raise_alerts(harness.make_failure_alerts("orders"))
    harness.call_in_transaction(incident_actions.resolve_incident, UNRESTRICTED, harness.list_incidents()[0].id, "kim")
    harness.raise_alerts(alerts)
    assert harness.list_incidents() == []
    harness.raise_alerts([replace(alert, run_id="r2") for alert in alerts])
    assert harness.list_dag_groups() == [["orders"]]


@pytest.mark.both_databases
def test_the_detail_shows_the_log_the_code_change_and_the_affected_dags(harness):
    harness.ingest_dag("extract", fileloc="/dags/extract.py", owners=["data"])
    harness.ingest_dag("marts", owners=["finance"])
    ingest_task(harness, "extract", writes=["raw"])
    ingest_task(harness, "marts", reads=["raw"], writes=["sales"])
    harness.ingest_facts(SourceCode(observed_at=harness.now, fileloc="/dags/extract.py", text="column = 'price'\n"))
    ingest_successful_run(harness, "extract", "good")
    harness.advance_clock(hours=1)
    harness.ingest_facts(SourceCode(observed_at=harness.now, fileloc="/dags/extract.py", text="column = 'prise'\n"))
    log = "\n".join(f"line {n}" for n in range(5000))
    harness.ingest_facts(
        TryDetail(observed_at=harness.now, dag_id="extract", run_id="r1", task_id="load", try_number=1, log=log)
    )
    harness.raise_alerts(harness.make_failure_alerts("extract", "KeyError: 'prise'"))
    harness.advance_clock()
    harness.call_in_transaction(
        incident_actions.acknowledge_incident, UNRESTRICTED, harness.list_incidents()[0].id, "kim"
    )

    detail = harness.call_in_transaction(load_incident_detail, UNRESTRICTED, harness.list_incidents()[0].id)
    assert detail.log_tail.splitlines() == log.splitlines()[-60:]
    assert detail.code_change.last_good_run_id == "good"
    assert detail.code_change.diff.endswith("-column = 'price'\n+column = 'prise'")
    assert [(dag.dag_id, dag.owners, dag.is_alerting) for dag in detail.dags] == [
        ("extract", ["data"], True),
        ("marts", ["finance"], False),
    ]
    assert [dataset.name for dataset in detail.datasets] == ["shop.public.raw", "shop.public.sales"]
    assert [entry.kind for entry in detail.timeline] == ["alert", "alert", "opened", "acknowledged"]


@pytest.mark.both_databases
def test_removing_a_source_resolves_its_incidents(harness):
    harness.save_channel()
    harness.raise_alerts(harness.make_failure_alerts("orders"))
    harness.advance_clock()
    with harness.db.write() as conn:
        remove_source(conn, harness.source, harness.now)
    harness.advance_clock(hours=1)
    assert (harness.list_incidents(None), harness.list_events()) == ([], ["opened", "resolved"])
    assert harness.list_messages()[1]["text"] == "Its source was removed from Dagwatch."


def test_removing_the_source_of_the_last_failing_dag_is_not_a_recovery(harness):
    with harness.db.write() as conn:
        staging = add_source(conn, "staging", harness.now)
    alerts = harness.raise_alerts(harness.make_failure_alerts("a", DB_CONNECTION_ERROR))
    harness.raise_alerts([replace(alert, source_id=staging.id) for alert in alerts])
    harness.clear_alerts(alerts)
    harness.call_in_transaction(remove_source, staging)
    assert [incident.resolution for incident in harness.list_incidents(None)] == [
        "Its source was removed from Dagwatch."
    ]


def test_an_incident_has_not_recovered_if_one_of_its_dags_ended_for_another_reason(harness):
    first, second = (harness.raise_alerts(harness.make_failure_alerts(dag_id, DB_CONNECTION_ERROR)) for dag_id in "ab")
    harness.clear_alerts(first)
    with harness.db.write() as conn:
        clear_alerts(conn, [alert.key for alert in second], harness.now, "The alert rule was turned off.")
    harness.advance_clock()
    detail = harness.call_in_transaction(load_incident_detail, UNRESTRICTED, harness.list_incidents(None)[0].id)
    assert detail.resolution == detail.timeline[-1].text == "b: The alert rule was turned off."
    assert [(dag.has_alert, dag.is_alerting) for dag in detail.dags] == [(True, False)] * 2


@pytest.mark.both_databases
def test_a_merge_appends_to_the_timeline(harness):
    harness.raise_alerts(harness.make_failure_alerts("a", None))
    harness.raise_alerts(harness.make_failure_alerts("b", None))
    harness.call_in_transaction(incident_actions.add_note, UNRESTRICTED, 1, "Looking", "kim")
    first, second = (
        harness.call_in_transaction(load_incident_detail, UNRESTRICTED, incident_id).timeline for incident_id in (1, 2)
    )
    harness.raise_alerts([harness.make_failure_alerts(dag_id, DB_CONNECTION_ERROR)[0] for dag_id in "ab"])
    timeline = harness.call_in_transaction(load_incident_detail, UNRESTRICTED, 1).timeline
    assert timeline[: len(first)] == first
    assert timeline[len(first) + 1 :][: len(second)] == second


def test_a_large_incident_lists_1000_alerts_that_name_every_dag_and_pages_the_rest(harness):
    harness.save_channel()
    harness.raise_alerts(
        [
            harness.make_alert("task_failed", f"dag{n // 2}", f"task{n % 2}", run_id="r1", error=DB_CONNECTION_ERROR)
            for n in range(1500)
        ]
    )
    harness.advance_clock()
    [incident], [message] = harness.list_incidents(), harness.list_messages()
    assert (incident.alert_count, len(incident.alerts), len({alert.dag_id for alert in incident.alerts})) == (
        1500,
        1000,
        750,
    )
    assert (message["incident"]["alert_count"], len(message["incident"]["alerts"])) == (1500, 1000)
    with harness.db.read() as conn:
        first_page = list_incident_alerts(conn, UNRESTRICTED, incident.id, harness.now, None, 1000)
        second_page = list_incident_alerts(conn, UNRESTRICTED, incident.id, harness.now, first_page.next, 1000)
    assert first_page.items == incident.alerts
    assert (len({alert.id for alert in first_page.items + second_page.items}), second_page.next) == (1500, None)


def test_unchanged_code_is_not_shown_as_a_change(harness):
    harness.ingest_dag("extract", fileloc="/dags/extract.py")
    harness.ingest_facts(SourceCode(observed_at=harness.now, fileloc="/dags/extract.py", text="column = 'price'\n"))
    ingest_successful_run(harness, "extract", "good")
    harness.advance_clock(hours=1)
    harness.raise_alerts(harness.make_failure_alerts("extract"))
    assert (
        harness.call_in_transaction(load_incident_detail, UNRESTRICTED, harness.list_incidents()[0].id).code_change
        is None
    )


def test_dags_that_share_only_a_symptom_error_are_each_grouped_with_their_own_cause(harness):
    for name in ("a", "b"):
        ingest_task(harness, name, writes=[name])
        ingest_task(harness, f"after_{name}", reads=[name])
        harness.raise_alerts(harness.make_failure_alerts(name))
    harness.advance_clock(hours=1)
    harness.raise_alerts(
        harness.make_failure_alerts("after_a", "ValueError: no rows")
        + harness.make_failure_alerts("after_b", "ValueError: no rows")
    )
    assert harness.list_dag_groups() == [["a", "after_a"], ["after_b", "b"]]


def test_a_dag_that_fails_again_after_its_upstream_recovered_is_a_new_incident(harness):
    ingest_task(harness, "extract", writes=["raw"])
    ingest_task(harness, "marts", reads=["raw"])
    upstream = harness.raise_alerts(harness.make_failure_alerts("extract"))
    harness.advance_clock()
    harness.raise_alerts(harness.make_failure_alerts("marts"))
    harness.clear_alerts(upstream)
    (first,) = harness.list_incidents()
    harness.advance_clock(hours=1)
    harness.raise_alerts(harness.make_failure_alerts("marts", run_id="r2"))
    assert harness.list_dag_groups() == [["marts"]]
    assert [incident.id for incident in harness.list_incidents("resolved")] == [first.id]


def test_a_database_outage_of_several_days_stays_one_incident(harness):
    harness.raise_alerts(
        harness.make_failure_alerts("a", DB_CONNECTION_ERROR) + harness.make_failure_alerts("b", DB_CONNECTION_ERROR)
    )
    harness.advance_clock(days=2)
    harness.raise_alerts(
        [
            alert
            for dag_id in ("a", "b", "weekly")
            for alert in harness.make_failure_alerts(dag_id, DB_CONNECTION_ERROR, run_id="r2")
        ]
    )
    assert harness.list_dag_groups() == [["a", "b", "weekly"]]


def test_an_old_freshness_alert_does_not_absorb_a_new_upstream_failure(harness):
    harness.save_channel()
    ingest_task(harness, "extract", writes=["raw"])
    ingest_task(harness, "retired", reads=["raw"])
    harness.raise_alerts([harness.make_alert("freshness", "retired")])
    harness.advance_clock()
    harness.call_in_transaction(
        incident_actions.silence_incident,
        UNRESTRICTED,
        harness.list_incidents()[0].id,
        SilenceOptions(ends_at=harness.now + timedelta(days=300)),
        "kim",
    )
    harness.advance_clock(days=9)
    ingest_successful_run(harness, "extract", "r0")
    harness.advance_clock(days=1)
    failure = harness.raise_alerts(harness.make_failure_alerts("extract"))
    harness.advance_clock()
    assert harness.list_dag_groups() == [["extract"], ["retired"]]
    harness.clear_alerts(failure)
    assert harness.list_events() == ["opened", "opened", "resolved"]


def test_an_overrun_is_grouped_with_the_upstream_run_that_hung_and_failed_hours_later(harness):
    ingest_task(harness, "extract", writes=["raw"])
    ingest_task(harness, "marts", reads=["raw"])
    ingest_successful_run(harness, "extract", "r0")
    harness.advance_clock(days=1)
    harness.raise_alerts([harness.make_alert("overrun", "marts", "load", run_id="r1")])
    harness.advance_clock(hours=3)
    harness.raise_alerts(harness.make_failure_alerts("extract"))
    assert harness.list_dag_groups() == [["extract", "marts"]]


@pytest.mark.parametrize("kind", ["overrun", "freshness"])
def test_a_dag_that_has_succeeded_since_the_upstream_alert_is_late_as_a_separate_incident(harness, kind):
    harness.save_channel()
    ingest_task(harness, "retired", writes=["raw"])
    ingest_task(harness, "marts", reads=["raw"])
    harness.raise_alerts([harness.make_alert("missed_run", "retired")])
    harness.advance_clock(days=9)
    ingest_successful_run(harness, "marts", "r0")
    harness.advance_clock(days=1)
    harness.raise_alerts([harness.make_alert(kind, "marts")])
    harness.advance_clock()
    assert [event for event in harness.list_events() if event != "reminder"] == ["opened", "opened"]


@pytest.mark.parametrize(
    ("old_reads", "new_reads", "expected_groups"),
    [([], ["t0"], [["ingest", "report"], ["other"]]), (["t0"], [], [["ingest"], ["other"], ["report"]])],
)
def test_failures_directly_after_a_change_to_a_large_graph_are_grouped_by_the_new_lineage(
    harness, old_reads, new_reads, expected_groups
):
    ingest_task(harness, "ingest", writes=[f"t{index}" for index in range(MIN_NODE_COUNT + 1)])
    ingest_task(harness, "report", reads=old_reads)
    harness.raise_alerts(harness.make_failure_alerts("ingest") + harness.make_failure_alerts("other"))
    harness.advance_clock(seconds=1)
    ingest_task(harness, "report", reads=new_reads)
    harness.raise_alerts(harness.make_failure_alerts("report"))
    assert harness.list_dag_groups() == expected_groups


def test_an_incident_that_splits_and_merges_at_once_keeps_the_entry_of_the_move(harness):
    def fail_dags(dag_ids, host, run_id):
        error = f"OperationalError: could not connect to {host}"
        return [alert for dag_id in dag_ids for alert in harness.make_failure_alerts(dag_id, error, run_id)]

    harness.raise_alerts(fail_dags("a", "warehouse", "r1"))
    harness.raise_alerts(fail_dags("bcd", "ledger", "r1"))
    harness.advance_clock()
    harness.raise_alerts(fail_dags("bc", "warehouse", "r2") + fail_dags("d", "archive", "r2"))
    assert harness.list_dag_groups() == [["a", "b", "c"], ["d"]]
    timeline = harness.call_in_transaction(load_incident_detail, UNRESTRICTED, 1).timeline
    assert [entry.text.partition(",")[0] for entry in timeline if entry.kind == "moved"] == ["To incident 3"] * 2
