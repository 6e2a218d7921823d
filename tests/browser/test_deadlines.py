from playwright.sync_api import expect

from tests.conftest import create_auth_headers
from tests.lineage.events import build_event


def test_a_deadline_is_added_displayed_and_removed(page, ingest_run):
    ingest_run("orders", "r0")
    page.goto("/deadlines")
    page.get_by_role("button", name="Add deadline").click()
    page.get_by_label("Name", exact=True).fill("Orders <b>")
    page.get_by_label("DAG", exact=True).fill("orders")
    page.get_by_label("Time zone").fill("Mars")
    page.get_by_role("button", name="Add", exact=True).click()
    expect(page.get_by_text("Give the name of a time zone")).to_be_visible()
    page.get_by_label("Time zone").fill("Europe/Berlin")
    page.get_by_role("button", name="Add", exact=True).click()
    expect(page.get_by_role("heading", name="Orders <b>")).to_be_visible()
    expect(page.get_by_text("orders, every day by 08:00 (Europe/Berlin)")).to_be_visible()

    page.get_by_role("button", name="More actions").click()
    page.get_by_role("menuitem", name="Remove").click()
    page.get_by_role("button", name="Remove").click()
    expect(page.get_by_text("No deadlines yet")).to_be_visible()

    page.goto("/run?source=prod&dag_id=orders&run_id=r0")
    expect(page.locator('.gantt-row[data-is-critical="true"]').first).to_be_visible()


def test_deadlines_are_paginated_by_twenty_and_search_covers_all_pages(page, api, ingest_run):
    ingest_run("orders", "r0")
    for index in range(21):
        request_body = {"name": f"Report {index:02}", "source": "prod", "dag_id": "orders", "at": "08:00"}
        api.post("/api/v1/deadlines", json=request_body).raise_for_status()
    page.goto("/deadlines?q=Report 20")
    expect(page.locator(".deadline-name")).to_have_text(["Report 20"])
    page.goto("/deadlines")
    expect(page.locator(".deadline-name")).to_have_count(20)
    assert page.locator("main .search").bounding_box()["height"] < 50
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".deadline-name")).to_have_count(21)


def test_an_edit_takes_the_new_datasets_namespace_and_never_overwrites_another_edit(page, api, db, source):
    event = build_event("job", writes=[("postgres://a:5432", "shop.public.orders"), ("s3://lake", "events")])
    api.post("/api/v1/lineage", json=event, headers=create_auth_headers(db, source=source)).raise_for_status()
    body = {
        "name": "Orders",
        "at": "08:00",
        "dataset": {"namespace": "postgres://a:5432", "name": "shop.public.orders"},
    }
    api.post("/api/v1/deadlines", json=body).raise_for_status()
    page.goto("/deadlines")

    def open_edit_dialog():
        page.get_by_role("button", name="More actions").click()
        page.get_by_role("menuitem", name="Edit").click()

    open_edit_dialog()
    page.locator('input[name="dataset.name"]').fill("events")
    expect(page.get_by_label("Namespace")).to_have_value("s3://lake")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("events, every day by 08:00")).to_be_visible()
    assert api.get("/api/v1/deadlines").json()["items"][0]["dataset"] == {"namespace": "s3://lake", "name": "events"}

    open_edit_dialog()
    api.put("/api/v1/deadlines", json=body | {"at": "09:00"}).raise_for_status()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("changed after you loaded it")).to_be_visible()
