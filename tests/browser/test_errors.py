import re

from playwright.sync_api import expect

MISSING = 'UndefinedTable: relation "<b>orders</b>" does not exist'


def test_cause_is_found_and_leads_to_its_tries_and_incident(page, server, ingest_run):
    ingest_run("orders", "r0", error=MISSING, hours_ago=1)
    ingest_run("orders", "r1", error=MISSING)
    ingest_run("refunds", "r0", error="MemoryError: 100% used")
    page.goto("/")
    page.get_by_role("navigation", name="Main").get_by_role("link", name="Errors").click()
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(2)
    page.get_by_label("DAG", exact=True).select_option("refunds")
    expect(rows).to_have_text([re.compile("100% used")])
    page.get_by_label("DAG", exact=True).select_option("")
    page.get_by_role("searchbox").fill('"<B>ORD')
    expect(rows).to_have_text([re.compile(re.escape(MISSING))])
    expect(rows.get_by_role("img")).to_have_accessible_name(re.compile("^2 failed tries in the last 30 days"))

    rows.get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MISSING)
    expect(rows).to_have_text([re.compile("r1"), re.compile("r0")])
    rows.first.get_by_role("link", name="orders / load").click()
    expect(page.get_by_role("region", name="Log")).to_contain_text(MISSING)
    page.go_back()
    rows.first.get_by_role("link", name="Incident 1").click()
    expect(page.get_by_role("button", name="Acknowledge")).to_be_visible()

    server.post("/api/v1/incidents/1/notes", json={"text": "Recreated the table"}).raise_for_status()
    for text, option, url in [
        ("0% USED", "MemoryError", r"/error\?cause_key="),
        ("recreated", "Recreated the table", r"/incident\?id=1$"),
        ("load", "refunds / load", r"/errors\?view=tries&source=prod&dag_id=refunds&task_id=load$"),
    ]:
        page.keyboard.press("Control+k")
        page.get_by_role("combobox", name="Search").fill(text)
        page.get_by_role("option", name=option).click()
        expect(page).to_have_url(re.compile(url))
    expect(rows).to_have_text([re.compile("100% used")])

    page.set_viewport_size({"width": 360, "height": 740})
    for path in ("/errors?q=e", f"/error?cause_key={server.get('/api/v1/errors').json()['items'][1]['cause_key']}"):
        page.goto(path)
        expect(rows).to_have_count(2)
        assert page.locator(".table").evaluate("table => table.scrollWidth <= table.clientWidth"), path
        assert page.get_by_role("main").evaluate("main => main.scrollWidth <= innerWidth"), path
