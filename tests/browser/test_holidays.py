from playwright.sync_api import expect


def test_an_administrator_adds_a_calendar_and_uses_it_in_a_deadline_and_a_rule(page, server, ingest_run):
    ingest_run("orders", "r1")
    page.goto("/holidays")
    page.get_by_role("button", name="Add calendar").click()
    page.get_by_label("Name").fill("Munich")
    page.get_by_label("Country").fill("Germany")
    page.get_by_label("Subdivision").fill("Bayern")
    page.get_by_label("Dates").fill("30.02.2027")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("30.02.2027 does not exist")).to_be_visible()
    page.get_by_label("Dates").fill("24.12.2027\tChristmas Eve")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Corpus Christi").first).to_be_visible()

    page.get_by_role("link", name="Deadlines").click()
    page.get_by_role("button", name="Add deadline").first.click()
    page.get_by_label("Name", exact=True).fill("Report")
    page.get_by_label("DAG", exact=True).fill("orders")
    page.get_by_label("Holidays").select_option("Munich")
    page.get_by_role("button", name="Add", exact=True).click()
    expect(page.get_by_text("except on the holidays of Munich")).to_be_visible()

    page.get_by_role("link", name="Alert rules").click()
    page.get_by_role("button", name="Configure Freshness").click()
    page.get_by_role("combobox", name="Holidays").select_option("Munich")
    page.get_by_role("button", name="Configure DAG failure").click()
    page.get_by_role("spinbutton", name="Notify after failures in a row").fill("3")
    page.get_by_role("combobox", name="Backfills").select_option("Alert")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Alert rules saved")).to_be_visible()
    metrics = server.get("/api/v1/metric-settings/all").json()["items"][0]["metrics"]
    assert metrics["freshness"]["holidays"] == "Munich"
    assert (metrics["dag_failure"]["consecutive_failures"], metrics["dag_failure"]["backfills"]) == (3, True)


def test_a_recurring_silence_stays_listed_after_it_is_ended(page):
    page.goto("/silences")
    page.get_by_role("button", name="Add silence").click()
    page.get_by_role("button", name="Recurring window").click()
    page.get_by_label("Sun", exact=True).uncheck()
    page.get_by_label("DAGs").fill("orders_*")
    page.get_by_role("button", name="Silence", exact=True).click()
    expect(page.get_by_text("Repeats Mon, Tue, Wed, Thu, Fri, Sat, 22:00")).to_be_visible()
    page.get_by_role("button", name="End now").click()
    page.get_by_role("button", name="Ended").click()
    expect(page.get_by_text("Ended by")).to_be_visible()
