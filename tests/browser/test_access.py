import json

from playwright.sync_api import expect


def test_group_forms_report_conflicts_and_the_audit_log_shows_the_values(server, page):
    server.put("/api/v1/groups", json={"name": "ops", "permission": "can_view_pipelines"})
    page.goto("/people")
    dialog = page.get_by_role("dialog")
    page.get_by_role("button", name="New group").click()
    dialog.get_by_label("Name").fill("ops")
    dialog.get_by_role("button", name="Save").click()
    expect(dialog).to_contain_text("already exists")
    dialog.get_by_role("button", name="Cancel").click()
    page.get_by_role("row", name="ops").get_by_role("button").click()
    page.get_by_role("menuitem", name="Edit").click()
    server.put("/api/v1/groups", json={"name": "ops"})
    dialog.get_by_role("button", name="Save").click()
    expect(dialog).to_contain_text("changed after you loaded it")

    page.goto("/tokens")
    page.get_by_role("button", name="New token").click()
    dialog.get_by_label("Name").fill("nightly")
    dialog.get_by_label("Expires").fill("2999-01-01T00:00")
    dialog.get_by_role("button", name="Create token").click()
    expect(page.get_by_role("dialog", name="Copy the token now")).to_be_visible()
    assert [token["name"] for token in server.get("/api/v1/tokens").json()["items"] if token["expires_at"]] == [
        "nightly"
    ]

    page.goto("/audit")
    expect(page.get_by_text("can_view_pipelines → none")).to_be_visible()
    page.get_by_label("Result").select_option("refused")
    page.get_by_label("From").fill("2020-01-01")
    expect(page.get_by_role("row")).to_have_count(3)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export JSON").click()
    assert [entry["action"] for entry in json.loads(download.value.path().read_text())] == ["save group", "add group"]


def test_resetting_your_own_password_shows_the_link(page):
    page.goto("/people")
    page.get_by_role("row", name="can_admin").get_by_role("button").click()
    page.get_by_role("menuitem", name="Reset password").click()
    with page.expect_response("**/people/reset"):
        page.get_by_role("button", name="Reset").click()
    assert page.request.get("/auth/me").ok
    expect(page.get_by_role("dialog")).to_contain_text("/welcome#")
