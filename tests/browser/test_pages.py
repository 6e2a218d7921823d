import re
from datetime import UTC, datetime

from playwright.sync_api import expect

from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.tables.inbox import inbox
from dagwatch.domain.facts import Dag, Heartbeat, SourceCode, SpoolBacklog, Try

DAG_PATH = "/dag?source=prod&dag_id=orders"
RUN_PATH = "/run?source=prod&dag_id=orders&run_id=r0"


def get_link(page, name):
    return page.get_by_role("main").get_by_role("link", name=name, exact=isinstance(name, str))


def test_special_characters_and_markup_are_rendered_as_text_from_the_list_to_the_log(page, ingest_run):
    dag_id, run_id, error = "café/a+b %41&c=d#e", "../<b>100%</b>?", "<img src=x> is no column"
    ingest_run(dag_id, run_id, error=error)
    page.goto("/pipelines")
    get_link(page, re.compile("café")).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(dag_id)
    get_link(page, re.compile("^load · Failed")).click()
    page.reload()
    expect(page.get_by_role("region", name="Log")).to_contain_text(error)
    get_link(page, run_id).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(run_id)


def test_incident_appears_without_a_reload_and_is_acknowledged_annotated_and_resolved(page, ingest_run):
    ingest_run("orders", "r1", hours_ago=1)
    page.goto("/")
    expect(page.get_by_text("No open incidents")).to_be_visible()
    ingest_run("orders", "r0", error="disk is full")
    get_link(page, re.compile("disk is full")).click()

    page.get_by_role("button", name="Acknowledge").click()
    expect(page.get_by_title("By can_admin")).to_have_text("Acknowledged")
    page.get_by_label("Note").fill("Freed some space")
    page.get_by_role("button", name="Add note").click()
    expect(page.get_by_role("listitem").filter(has_text="Freed some space")).to_be_visible()
    page.get_by_role("button", name="Silence").click()
    page.get_by_role("dialog").get_by_role("button", name="Silence").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.get_by_role("button", name="Resolve").click()
    get_link(page, "Incidents").click()
    expect(page.get_by_text("No open incidents")).to_be_visible()
    get_link(page, "Resolved").click()
    expect(get_link(page, re.compile("disk is full"))).to_be_visible()


def test_filters_are_stored_in_the_url_and_keyboard_navigation_works(page, ingest_run):
    ingest_run("orders", "r0", error="no", tags=["core"])
    ingest_run("orders_archive", "r0", run_type="simulated")
    ingest_run("refunds", "r0", tags=["core"])
    rows = page.locator("tbody tr")
    page.goto("/pipelines")
    expect(page.get_by_text("Includes simulated history")).to_be_visible()
    page.keyboard.type("/orders")
    expect(rows).to_have_count(2)
    page.get_by_label("Tag").select_option("core")
    page.reload()
    expect(rows).to_have_count(1)
    expect(page.get_by_role("searchbox")).to_have_value("orders")

    page.keyboard.type("j\n")
    get_link(page, re.compile("^Failed · ")).focus()
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text("fetch.refunds")

    page.keyboard.press("Control+k")
    page.get_by_role("combobox", name="Search").fill("refu")
    expect(page.get_by_role("option")).to_have_text([re.compile("^refunds"), *[re.compile("/ fetch.refunds")] * 3])
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("refunds")


def test_graph_marks_the_failed_task_and_mapped_instances_are_listed(page, ingest_facts, ingest_run):
    ingest_run("orders", "r0", error="no")
    try_fields = {
        "observed_at": datetime.now(UTC),
        "dag_id": "orders",
        "run_id": "r0",
        "task_id": "mapped",
        "try_number": 1,
    }
    ingest_facts(
        *(Try(**try_fields, map_index=index, state="failed" if index == 250 else "success") for index in range(300))
    )
    page.goto(RUN_PATH + "&tab=graph")
    expect(page.get_by_title("load", exact=True).get_by_role("img")).to_have_accessible_name("Failed")
    expect(page.get_by_title("refunds")).to_be_visible()
    page.get_by_title("fetch", exact=True).click()
    expect(page.get_by_title("fetch", exact=True)).to_contain_text("2 tasks")
    expect(page.get_by_title("refunds")).to_have_count(0)

    page.get_by_role("button", name="300 instances").click()
    page.get_by_label("State").select_option("failed")
    get_link(page, "250").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("mapped [250]")


def test_metrics_show_learning_status_and_rules_are_previewed_before_saving(page, server, ingest_run):
    for hours_ago in (2, 1, 0):
        ingest_run("orders", f"r{hours_ago}", hours_ago=hours_ago)
    page.goto(DAG_PATH + "&tab=metrics")
    expect(page.locator("section", has=page.get_by_label("Job duration"))).to_contain_text("Learning: 3 of 8 samples")

    def get_stored_settings():
        return server.get("/api/v1/metric-settings/all").json()["items"]

    get_link(page, "Settings").click()
    page.get_by_label("Job duration", exact=True).select_option("on")
    page.get_by_role("button", name="Configure Job duration").click()
    page.get_by_role("spinbutton", name="Fixed upper limit").fill("30")
    page.get_by_role("button", name="Preview").click()
    expect(page.get_by_text("would have raised 4 alerts")).to_be_visible()
    assert get_stored_settings() == []
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Alert rules saved")).to_be_visible()
    [saved_settings] = get_stored_settings()
    assert (saved_settings["dag_id"], list(saved_settings["metrics"])) == ("orders", ["job_duration"])
    assert saved_settings["metrics"]["job_duration"]["max_s"] == 30


def test_source_page_creates_a_working_token_and_shows_the_backlog(page, server, ingest_facts):
    ingest_facts(SpoolBacklog(observed_at=datetime.now(UTC), spool_id="a", waiting=12, dropped=3))
    page.goto("/source?name=prod")
    expect(page.get_by_role("main")).to_contain_text(re.compile("Backlog12.*Dropped3"))
    plugin = page.get_by_role("group").filter(has_text="pip install ./plugin")
    plugin.get_by_text(re.compile("^Received")).click()
    plugin.get_by_role("button", name="Create token").click()
    expect(plugin).to_contain_text("Copy the token now")
    settings = dict(re.findall(r"export (\w+)=(\S+)", plugin.inner_text()))

    def get_push_source():
        headers = {"Authorization": f"Bearer {settings['DAGWATCH_TOKEN']}"}
        return server.get(f"{settings['DAGWATCH_URL']}/api/v1/source/whoami", headers=headers)

    assert get_push_source().json()["source"] == "prod"
    page.get_by_role("link", name="API tokens").click()
    token_row = page.get_by_role("row", name="Push to prod").filter(has_text="prod-push-")
    token_row.get_by_role("button", name="Revoke").click()
    page.get_by_role("dialog").get_by_role("button", name="Revoke").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert get_push_source().status_code == 401


def test_every_page_loads_and_fits_a_phone(server, db, open_page, ingest_facts, ingest_run):
    now = datetime.now(UTC)
    ingest_run("orders", "r0", error="long" * 100, tags=["finance", "core"])
    ingest_facts(
        Dag(observed_at=now, dag_id="orders", fileloc="a.py"),
        SourceCode(observed_at=now, fileloc="a.py", text="x = 1" * 99),
    )
    page = open_page(db, "can_admin", viewport={"width": 360, "height": 740}, color_scheme="dark")

    def assert_page_loads_and_fits():
        expect(page.get_by_role("heading", level=1)).to_be_visible()
        expect(page.get_by_role("status", name="Loading")).to_have_count(0)
        expect(page.get_by_role("main")).not_to_contain_text(re.compile("could not be|Not found"), timeout=1000)
        assert page.get_by_role("main").evaluate("main => main.scrollWidth <= innerWidth"), page.url

    for path in (
        "/incident?id=1",
        "/source?name=prod",
        "/account",
        RUN_PATH.replace("/run", "/task") + "&task_id=load",
    ):
        page.goto(path)
        assert_page_loads_and_fits()
    for path in (RUN_PATH, DAG_PATH):
        page.goto(path)
        assert_page_loads_and_fits()
        for tab in page.get_by_role("navigation", name="Views").get_by_role("link").all():
            tab.click()
            expect(tab).to_have_attribute("aria-current", "page")
            assert_page_loads_and_fits()
    for entry in page.get_by_role("navigation", name="Main", include_hidden=True).locator("a").all():
        page.get_by_role("button", name="Menu", exact=True).click()
        entry.click()
        expect(entry).to_have_attribute("aria-current", "page")
        assert_page_loads_and_fits()


def test_the_actions_of_a_dag_share_one_line_on_a_phone(server, db, open_page, ingest_facts, ingest_run):
    now = datetime.now(UTC)
    ingest_run("orders", "r0")
    ingest_facts(
        Dag(observed_at=now, dag_id="orders", is_paused=True), Heartbeat(observed_at=now, web_url="http://127.0.0.1:1")
    )
    page = open_page(db, "can_admin", viewport={"width": 360, "height": 740})
    page.goto(DAG_PATH)
    first_action, last_action = get_link(page, "Open in Airflow"), page.get_by_role("button", name="More actions")
    expect(last_action).to_be_visible()
    assert first_action.bounding_box()["y"] == last_action.bounding_box()["y"]


def test_a_timeout_is_labelled_on_the_incident_and_the_try(page, ingest_run):
    ingest_run("orders", "r0", error="AirflowTaskTimeout: Timeout, PID: 7")
    page.goto("/incident?id=1")
    expect(page.get_by_title("The task exceeded its execution_timeout")).to_be_visible()
    get_link(page, "load").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("load")
    expect(page.get_by_title("The task exceeded its execution_timeout")).to_be_visible()


def test_dead_letters_are_shown_while_they_exist(page, db, source):
    with db.write() as conn:
        row = {"source_id": source.id, "payload_format": "plugin", "ciphertext": "corrupt", "size": 7}
        conn.execute(inbox.insert().values(row | {"is_dead_letter": False}))
        schedule_jobs(conn, JobKind.INGEST_INBOX, [source.id], datetime.now(UTC))
    page.goto("/sources")
    expect(page.get_by_role("row", name="prod")).to_contain_text("1 dead letter")
    get_link(page, "prod").click()
    notice = page.get_by_role("alert")
    expect(notice).to_contain_text(re.compile("1 push could not be ingested.*Next retry.*The push is corrupt"))
    with db.write() as conn:
        conn.execute(inbox.delete())
    expect(notice).to_have_count(0)
