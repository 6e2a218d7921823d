from datetime import UTC, datetime
from urllib.parse import urlencode

from playwright.sync_api import expect

from dagwatch.auth import passwords, sessions, users

PASSWORD = "correct horse battery"


def add_viewer(db):
    with db.write() as conn:
        user_id = users.add_user(conn, "oncall", "can_view_pipelines")
        passwords.set_password(conn, user_id, PASSWORD)
    return user_id


def create_link(db, purpose, user_id=None):
    with db.write() as conn:
        return sessions.issue_link(conn, db.settings.public_url, purpose, user_id, datetime.now(UTC))


def sign_in(page, password=PASSWORD, button="Sign in"):
    page.get_by_label("Name").fill("oncall")
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name=button).click()


def test_invitation_link_creates_the_administrator_once(server, db, open_page):
    link, page = create_link(db, "welcome"), open_page(db)
    page.goto(link)
    sign_in(page, "short", "Create account")
    expect(page.get_by_role("alert")).to_contain_text("at least 10 characters")
    sign_in(page, PASSWORD, "Create account")
    expect(page.get_by_role("link", name="Add source")).to_be_visible()

    page.get_by_role("button", name="oncall").click()
    page.get_by_role("menuitem", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in to Dagwatch")).to_be_visible()
    page.goto(link)
    expect(page.get_by_role("heading", name="This link is invalid or has expired")).to_be_visible()


def test_link_with_a_plus_sign_opens_the_same_run_after_signing_in(server, db, open_page, ingest_run):
    run_id = "scheduled__2026-03-01T00:00:00+00:00"
    ingest_run("orders", run_id, error="the expected run", hours_ago=1)
    ingest_run("orders", run_id.replace("+", " "), error="the other run")
    add_viewer(db)
    page = open_page(db)

    page.goto("/run?" + urlencode({"source": "prod", "dag_id": "orders", "run_id": run_id}))
    sign_in(page, "not the password")
    expect(page.get_by_role("alert")).to_be_visible()
    sign_in(page)
    expect(page.get_by_role("heading", level=1)).to_have_text(run_id)
    expect(page.get_by_role("alert")).to_contain_text("the expected run")

    page.goto("/run?" + urlencode({"source": "prod", "dag_id": "orders", "run_id": run_id.replace("+00", "+01")}))
    expect(page.get_by_role("main")).to_contain_text("has no run")


def test_signing_in_never_redirects_to_another_origin(server, db, open_page):
    add_viewer(db)
    page = open_page(db)
    # A different origin that still resolves to this test's server.
    other_origin = db.settings.public_url.replace("127.0.0.1", "localhost")
    for target in (other_origin, other_origin.removeprefix("http:")):
        page.goto("/sign-in?" + urlencode({"next": target}))
        sign_in(page)
        expect(page.get_by_role("button", name="oncall")).to_be_visible()
        assert page.url.startswith(db.settings.public_url + "/")


def test_controls_name_the_missing_permission_and_reflect_permission_changes(server, db, open_page, source):
    user_id = add_viewer(db)
    page = open_page(db)
    page.goto(create_link(db, "enter", user_id))
    page.get_by_role("link", name="Sources").click()
    page.get_by_role("button", name="Add source").press("Enter")
    expect(page.get_by_text("This requires the can_admin permission.")).to_be_visible()
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.get_by_role("link", name="API tokens")).to_have_count(0)

    server.patch("/api/v1/people", json={"username": "oncall", "permission": None}).raise_for_status()
    expect(page.get_by_role("main")).to_contain_text("This requires the can_view_pipelines permission.")
    expect(page.get_by_role("link", name="Pipelines")).to_have_count(0)
