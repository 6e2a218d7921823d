from playwright.sync_api import expect

from dagwatch.domain.facts import CrossDagDependency, Snapshot, Task
from tests.lineage.events import get_timestamp


def make_task(task_id, dag_id="etl", **fields):
    return Task(observed_at=get_timestamp(0), dag_id=dag_id, task_id=task_id, **fields)


def test_the_explorer_expands_nodes_and_reports_unresolved_dependencies_and_truncation(ingest_facts, page):
    ingest_facts(
        make_task("clean.dedupe", group_id="clean", outlets=["s3://lake/orders"], downstream_task_ids=["trigger"]),
        make_task("trigger", inlets=["s3://lake/orders"], links=[CrossDagDependency("trigger", "renamed")]),
        make_task("write_partitions", "wide", outlets=[f"s3://lake/part_{index}" for index in range(600)]),
        Snapshot(observed_at=get_timestamp(0), of="dags", ids=["etl", "wide"]),
    )
    page.goto("/lineage")
    expect(page.get_by_text("which does not exist")).to_be_visible()
    page.get_by_role("searchbox").fill("ORDERS")
    page.get_by_role("link", name="orders").click()
    page.get_by_title("etl", exact=True).click()
    page.get_by_role("button", name="Show tasks").click()
    page.get_by_title("clean", exact=True).click()
    expect(page.get_by_title("clean.dedupe", exact=True)).to_be_visible()

    page.goto("/lineage?source=prod&dag_id=wide")
    expect(page.get_by_text("Only the nearest 500 nodes are shown")).to_be_visible()
    expect(page.get_by_role("button", name="Show 101 more downstream of wide")).to_be_visible()
