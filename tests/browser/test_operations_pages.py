"""The operations on the DAG, run and task pages. Requests that would reach Airflow are intercepted."""

from datetime import UTC, datetime

from playwright.sync_api import expect

from dagwatch.domain.facts import Dag, Run, Try

RUN_QUERY = "source=prod&dag_id=etl&run_id=r"


def make_try(**fields):
    return Try(observed_at=datetime.now(UTC), dag_id="etl", run_id="r", task_id="load", **fields)


def test_conf_numbers_are_sent_and_shown_unchanged_and_a_removed_dag_has_no_trigger(page, ingest_facts):
    conf = {"ratio": 1.0, "id": 2**53 + 1}
    ingest_facts(Run(observed_at=datetime.now(UTC), dag_id="etl", run_id="r", state="success", conf=conf))
    page.route("**/operations/trigger", lambda route: route.fulfill(json={"message": "Triggered r."}))
    page.goto("/dag?source=prod&dag_id=etl")
    page.get_by_role("button", name="Trigger").click()
    page.get_by_label("Run ID").fill("r")
    page.get_by_label("Conf").fill("[1]")
    submit_button = page.get_by_role("dialog").get_by_role("button", name="Trigger")
    submit_button.click()
    expect(page.get_by_role("alert")).to_contain_text("Conf must be a JSON object")
    page.get_by_label("Conf").fill('{"ratio": 1.0, "id": 9007199254740993}')
    with page.expect_request("**/operations/trigger") as request:
        submit_button.click()
    assert repr(request.value.post_data_json["conf"]) == repr(conf)
    expect(page.get_by_role("main")).to_contain_text('"ratio": 1.0')
    expect(page.get_by_role("main")).to_contain_text("9007199254740993")

    ingest_facts(Dag(observed_at=datetime.now(UTC), dag_id="etl", is_active=False))
    page.goto("/dag?source=prod&dag_id=etl")
    expect(page.get_by_role("button", name="More")).to_be_visible()
    expect(page.get_by_role("button", name="Trigger")).to_have_count(0)


def test_mapped_task_is_cleared_as_a_whole_and_a_try_page_moves_to_the_latest_try(page, ingest_facts):
    ingest_facts(*(make_try(map_index=index, try_number=1, state="failed") for index in (0, 1)))
    page.route("**/clear/preview", lambda route: route.fulfill(json={"id": "p", "changes": [], "notes": []}))
    page.route("**/operations/clear", lambda route: route.fulfill(json={"message": "Cleared."}))
    page.route("**/mapped-task-link?*", lambda route: route.fulfill(json={"airflow_url": "/mapped"}))

    def clear_task():
        page.get_by_role("button", name="Clear").click()
        with page.expect_request("**/operations/clear") as request:
            page.get_by_role("dialog").get_by_role("button", name="Clear").click()
        return request.value.post_data_json

    page.goto(f"/task?{RUN_QUERY}&task_id=load")
    expect(page.get_by_role("link", name="Airflow")).to_be_visible()
    body = clear_task()
    assert (body["task_id"], "map_index" in body) == ("load", False)

    page.goto(f"/task?{RUN_QUERY}&task_id=load&map_index=1&try_number=1")
    assert clear_task()["map_index"] == 1
    page.wait_for_url(lambda url: "try_number" not in url)


def test_log_of_a_rescheduled_sensor_is_refreshed(page, ingest_facts):
    ingest_facts(make_try(try_number=1, state="up_for_reschedule"))
    log = {"text": "poke 1", "origin": "airflow"}
    page.route("**/api/v1/log?*", lambda route: route.fulfill(json=log))
    page.clock.install()
    page.goto(f"/task?{RUN_QUERY}&task_id=load")
    expect(page.get_by_text("poke 1")).to_be_visible()
    log["text"] = "poke 2"
    page.clock.fast_forward(6000)
    expect(page.get_by_text("poke 2")).to_be_visible()
