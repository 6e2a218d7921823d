"""A DAG that its source excludes raises no alert, whichever route reports it."""

from datetime import UTC, datetime

import pytest

from dagwatch import worker
from dagwatch.db.tables.sources import sources
from dagwatch.domain.facts import Query, TaskLineage
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from tests.conftest import create_auth_headers
from tests.lineage.events import build_dataset, build_event, build_parent_facet
from tests.lineage.test_openlineage import build_dag_event, build_task_event

CHECKED_DATASET = build_dataset("t", dataQualityAssertions={"assertions": [{"assertion": "unique", "success": False}]})


def build_dbt_event(root_name):
    facets = build_parent_facet("dbt-run-shop", "dbt")
    facets["parent"]["root"] = build_parent_facet(root_name, "dbt" if root_name == "dbt-run-shop" else "air")["parent"]
    return build_event("shop.test", [CHECKED_DATASET], run_facets=facets)


def set_options(db, **options):
    with db.write() as conn:
        conn.execute(sources.update().values(options=options))


@pytest.fixture
def push_and_list_alerts(api, db, source):
    def push_and_list_alerts(path, body):
        api.post(f"/api/v1/{path}", json=body, headers=create_auth_headers(db, source=source)).raise_for_status()
        worker.drain_jobs(db, datetime.now(UTC))
        return [alert["kind"] for item in api.get("/api/v1/incidents").json()["items"] for alert in item["alerts"]]

    return push_and_list_alerts


@pytest.mark.parametrize(("excluded_dag_id", "expected_alerts"), [("d", []), ("other", ["check_failed"])])
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("source/checks", {"dataset": {"namespace": "a", "name": "t"}, "name": "c", "passed": False, "dag_id": "d"}),
        ("lineage", build_task_event("test", "COMPLETE", 1, reads=[CHECKED_DATASET])),
        ("lineage", build_dbt_event("d")),
    ],
    ids=["checks route", "task's assertion", "assertion of a job that the DAG started"],
)
def test_failed_check_alerts_unless_its_dag_is_excluded(
    db, push_and_list_alerts, path, body, excluded_dag_id, expected_alerts
):
    set_options(db, exclude=[excluded_dag_id])
    assert push_and_list_alerts(path, body) == expected_alerts


@pytest.mark.parametrize(
    ("options", "root_name"), [({"include": ["d"]}, "another_orchestrator"), ({"exclude": ["*"]}, "dbt-run-shop")]
)
def test_failed_check_of_a_job_outside_airflow_alerts(db, push_and_list_alerts, options, root_name):
    set_options(db, **options)
    assert push_and_list_alerts("lineage", build_dbt_event(root_name)) == ["check_failed"]


def test_no_final_state_is_inferred_for_a_dag_that_was_excluded_during_its_run(db, api, push_and_list_alerts):
    push_and_list_alerts("lineage", build_task_event("t", "START", 1))
    set_options(db, exclude=["d"])
    push_and_list_alerts("lineage", build_dag_event("FAIL", 2, t="failed"))
    assert [run["state"] for run in api.get("/api/v1/runs?source=prod").json()["items"]] == [None]


def test_reported_sql_of_a_dag_that_was_excluded_before_parsing_adds_no_lineage(db, api, source):
    now, query = datetime.now(UTC), Query("INSERT INTO b SELECT * FROM a", "postgres", host="db", database="shop")
    facts = [
        TaskLineage(observed_at=now, dag_id=dag_id, run_id="r", task_id="t", try_number=1, queries=[query])
        for dag_id in ("d", "other")
    ]
    with db.write() as conn:
        ingest_facts(conn, [PreparedFacts(source, "plugin", facts)], now)
    set_options(db, exclude=["d"])
    worker.drain_jobs(db, now)
    assert [node["name"] for node in api.get("/api/v1/lineage/search?kind=task").json()["items"]] == ["other.t"]
