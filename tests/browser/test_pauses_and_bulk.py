"""Pauses a DAG and clears many runs in the UI, against a fake Airflow."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.operations.conftest import airflow, source, sync_airflow  # noqa: F401


@pytest.fixture(autouse=True)
def runs(airflow, sync_airflow):  # noqa: F811
    airflow.add_dag("etl")
    for index in range(3):
        airflow.add_run("etl", f"run_{index}", "failed", age=timedelta(hours=9 - index))
    sync_airflow()


def test_pause_is_shown_with_its_reason_and_end(page):
    page.goto("/dag?source=prod&dag_id=etl")
    page.get_by_role("button", name="Pause").click()
    page.get_by_label("Reason").fill("<b>Migration</b>")
    page.get_by_label("Unpause at").fill(f"{datetime.now(UTC) + timedelta(days=2):%Y-%m-%dT%H:%M}")
    page.get_by_role("dialog").get_by_role("button", name="Pause").click()
    expect(page.get_by_role("main").get_by_text("Paused by")).to_contain_text(" until ")
    page.goto("/pipelines")
    expect(page.get_by_text("Paused by")).to_contain_text(": <b>Migration</b>")


def test_previewed_runs_are_cleared_and_each_result_is_shown(page, airflow):  # noqa: F811
    page.goto("/pipelines")
    page.get_by_role("link", name="Clear or mark runs").click()
    page.get_by_label("DAGs").fill("et*")
    page.get_by_role("button", name="Preview").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Clear: 3 runs")
    dialog.get_by_text("run_0").click()
    expect(dialog).to_contain_text("load")
    airflow.instances.append(airflow.instances[0] | {"task_id": "new", "updated_at": datetime(2020, 1, 1, tzinfo=UTC)})
    dialog.get_by_role("button", name="Clear").click()
    expect(page.get_by_role("heading", name="Clear: finished")).to_be_visible(timeout=30_000)
    expect(page.get_by_role("row").filter(has_text="run_0")).to_contain_text("changed since the preview")
    assert airflow.changed_runs == [("etl", "run_1"), ("etl", "run_2")]
