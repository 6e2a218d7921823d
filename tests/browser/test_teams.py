"""The UI as a global administrator, and as a team's viewer, operator and administrator."""

from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from dagwatch.auth import passwords, sessions, users
from tests.auth.fake_provider import run_fake_provider
from tests.browser.test_sign_in import PASSWORD, sign_in
from tests.conftest import save_team

ERROR = "ConnectionError: the warehouse refused the connection"


@pytest.fixture
def add_channels(server):
    """Add channels whose URL is this test's own server, which rejects their messages."""

    def add_channels(*names):
        for name in names:
            channel = {"name": name, "type": "webhook", "url": str(server.base_url.join("/healthz")), "secret": "s"}
            server.post("/api/v1/channels", json=channel).raise_for_status()

    return add_channels


@pytest.fixture
def shared_incident(server, ingest_run):
    """Return the path of one incident with a DAG of the team finance and one of the team ml."""
    ingest_run("finance_daily", "r", error=ERROR, tags=["ledger"])
    ingest_run("ml_train", "r", error=ERROR)
    [incident] = server.get("/api/v1/incidents?status=open").json()["items"]
    return f"/incident?id={incident['id']}"


@pytest.fixture
def open_member_page(db, open_page):
    def open_member_page(**permissions_by_team):
        """Accept the invitation of a user who has only these team permissions."""
        with db.write() as conn:
            user_id = users.add_user(conn, "oncall")
            link = sessions.issue_link(conn, db.settings.public_url, "welcome", user_id, datetime.now(UTC))
        for name in ("finance", "ml"):
            permission = permissions_by_team.get(name)
            save_team(db, name, members=[{"user": "oncall", "permission": permission}] if permission else [])
        page = open_page(db)
        page.goto(link)
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Set password").click()
        expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        return page

    return open_member_page


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_an_administrator_defines_a_team_and_removes_it(server, page, ingest_run, add_channels):
    for dag_id in ("finance_daily", "ml_train"):
        ingest_run(dag_id, "r")
    add_channels("chat", "pager")
    main, dialog = page.get_by_role("main"), page.get_by_role("dialog")
    page.goto("/teams")
    expect(page.get_by_label("Team", exact=True)).to_have_count(0)
    get_button(page, "Add team").click()
    dialog.get_by_label("Name").fill("Finanças & co")
    expect(dialog).to_contain_text("Matches 2 DAGs")
    dialog.get_by_label("DAGs").fill("finance_*")
    expect(dialog).to_contain_text("Matches 1 DAG")
    get_button(dialog, "Add team").click()

    get_button(page, "Add member").click()
    dialog.get_by_label("Kind").select_option("OIDC group")
    dialog.get_by_label("Name").fill("fin")
    get_button(dialog, "Save").click()
    expect(page.get_by_role("row", name="fin OIDC group")).to_contain_text("can_run_pipelines")
    get_button(page, "Select channels").click()
    for name in ("chat", "pager"):
        dialog.get_by_label(name).check()
    get_button(dialog, "Save").click()
    get_button(page, "Edit escalation").click()
    dialog.get_by_label("When to notify pager").select_option("later")
    get_button(dialog, "Save").click()
    expect(main).to_contain_text("Notify chat now; pager if nobody has acknowledged in 15 minutes.")

    page.get_by_role("link", name="API tokens").click()
    get_button(page, "New token").click()
    dialog.get_by_label("Name").fill("report")
    dialog.get_by_label("Team").select_option("Finanças & co")
    get_button(dialog, "Create token").click()
    get_button(page.get_by_role("dialog", name="Copy the token now"), "Close").click()
    expect(page.get_by_role("row", name="report")).to_contain_text("for Finanças & co")

    page.get_by_label("Team", exact=True).select_option("Finanças & co")
    page.get_by_role("link", name="Teams").click()
    expect(page.get_by_role("link", name="ml_train")).to_be_visible()
    expect(page.get_by_role("link", name="finance_daily")).to_have_count(0)
    main.get_by_role("link", name="Finanças & co").click()
    expect(page.get_by_role("heading", name="Members")).to_be_visible()
    page.get_by_label("More actions").first.click()
    page.get_by_role("menuitem", name="Remove team").click()
    expect(dialog).to_contain_text("No other team has chat, pager.")
    get_button(dialog, "Remove").click()
    expect(main).to_contain_text("No teams")
    assert server.get("/api/v1/channels").json()["items"] == []


def test_the_switcher_filters_pages_survives_a_reload_and_offers_to_switch_back(db, page, shared_incident):
    for name in ("finance", "ml"):
        save_team(db, name)
    main = page.get_by_role("main")
    page.goto("/pipelines")
    expect(main).to_contain_text("ml_train")
    page.get_by_label("Team", exact=True).select_option("finance")
    expect(main).not_to_contain_text("ml_train")
    expect(main).to_contain_text("finance_daily")
    page.goto("/dag?source=prod&dag_id=ml_train")
    get_button(page, "Show all teams").click()
    expect(page.get_by_role("heading", name="ml_train")).to_be_visible()

    page.get_by_role("link", name="Incidents").first.click()
    page.get_by_label("Tag").select_option("ledger")
    expect(main.locator(".incident")).to_have_count(1)
    page.get_by_label("Owning team").select_option("ml")
    page.get_by_role("link", name="Clear filters").click()
    expect(main.locator(".incident")).to_have_count(1)
    page.get_by_label("Search incidents").fill("no such error")
    expect(main).to_contain_text("No open incident matches the filters")


def test_a_teams_viewer_opens_each_page_and_cannot_acknowledge(shared_incident, open_member_page):
    page = open_member_page(finance="can_view_pipelines")
    forbidden_urls = []
    page.on("response", lambda response: response.status == 403 and forbidden_urls.append(response.url))
    navigation = page.get_by_role("navigation", name="Main")
    expect(navigation.get_by_label("Team")).to_have_count(0)
    paths = [link.get_attribute("href") for link in navigation.get_by_role("link").all()]
    assert {"/teams", "/notifications", "/alert-rules", "/people"}.isdisjoint(paths)
    dag = "source=prod&dag_id=finance_daily"
    paths += [f"/dag?{dag}&tab={tab}" for tab in ("grid", "metrics", "lineage", "settings")]
    paths += [f"/run?{dag}&run_id=r", f"/task?{dag}&run_id=r&task_id=load", "/source?name=prod"]
    for path in [*paths, f"{shared_incident}&acknowledge=1"]:
        page.goto(path, wait_until="networkidle")
        assert "ml_train" not in page.content(), path
    assert forbidden_urls == []
    expect(page.get_by_role("main")).to_contain_text("was not acknowledged. This requires the can_run_pipelines")
    expect(get_button(page, "Assign")).to_be_disabled()


def test_controls_follow_the_permission_for_the_dags_team(shared_incident, open_member_page):
    page = open_member_page(finance="can_run_pipelines", ml="can_view_pipelines")
    for dag_id, enabled in [("finance_daily", True), ("ml_train", False)]:
        for path, button in [("/dag?", "Trigger"), ("/run?run_id=r&", "Clear")]:
            page.goto(f"{path}source=prod&dag_id={dag_id}", wait_until="networkidle")
            expect(page.get_by_role("button", name=button)).to_be_enabled(enabled=enabled)


@pytest.mark.parametrize("uses_oidc", [False, True])
def test_a_messages_link_acknowledges_once_after_sign_in(server, db, open_page, shared_incident, uses_oidc):
    with db.write() as conn:
        passwords.set_password(conn, users.add_user(conn, "oncall"), PASSWORD)
    save_team(db, "finance", members=[{"user": "oncall"}, {"oidc_group": "sre"}])
    save_team(db, "ml")
    page = open_page(db)
    with run_fake_provider() as provider:
        db.settings.oidc_issuer, db.settings.oidc_client_id = provider.issuer, "dagwatch"
        page.goto(f"{shared_incident}&acknowledge=1")
        if uses_oidc:
            with page.expect_response("**/authorization?*") as authorization:
                page.get_by_role("link", name="Sign in with SSO").click()
            page.wait_for_url("**/authorization?*")
            page.goto(provider.authorize(authorization.value.url))
        else:
            sign_in(page)
        expect(page.get_by_role("main")).to_contain_text("You acknowledged this incident.")
    assert page.url.endswith(shared_incident)
    page.goto(f"{shared_incident}&acknowledge=1")
    expect(page.get_by_role("main")).to_contain_text("already acknowledged by")
    assert len(server.get("/api/v1/audit?action=acknowledge incident").json()["items"]) == 1
    teams = server.get("/api/v1/incidents").json()["items"][0]["teams"]
    assert [team["acknowledged_by"] for team in teams] == ["ana@example.org" if uses_oidc else "oncall", None]


def test_a_teams_operator_assigns_snoozes_and_silences_its_part(shared_incident, open_member_page):
    page = open_member_page(finance="can_run_pipelines")
    main, dialog = page.get_by_role("main"), page.get_by_role("dialog")
    page.goto(shared_incident)
    expect(main).to_contain_text("Its alerts are not shown.")
    for button, badge in [("Assign", "Assigned to oncall"), ("Snooze", "Snoozed until"), ("Silence", "Silenced")]:
        get_button(main, button).click()
        get_button(dialog, button).click()
        expect(main).to_contain_text(badge)
        expect(dialog).to_have_count(0)
    get_button(main, "Snooze").click()
    get_button(dialog, "End snooze").click()
    expect(main).not_to_contain_text("Snoozed until")
    page.get_by_role("link", name="Silences").click()
    expect(page.get_by_role("row", name="finance").get_by_role("button", name="End now")).to_be_enabled()


def test_a_teams_administrator_manages_its_channels_and_nothing_global(server, ingest_run, open_member_page):
    ingest_run("finance_daily", "r")
    page = open_member_page(finance="can_admin")
    main, dialog = page.get_by_role("main"), page.get_by_role("dialog")
    for name in ("Users", "API tokens", "Audit log", "Warehouses", "Alert rules"):
        expect(page.get_by_role("link", name=name)).to_have_count(0)
    page.get_by_role("link", name="Notifications").click()
    get_button(page, "Add channel").click()
    dialog.get_by_label("Name").fill("pager")
    dialog.get_by_label("URL").fill(f"json://{server.base_url.netloc.decode()}/healthz")
    expect(dialog.get_by_label("Fallback")).to_have_count(0)
    get_button(dialog, "Save").click()
    expect(page.get_by_role("row", name="pager")).to_contain_text("Team finance")

    page.get_by_role("link", name="Teams").click()
    main.get_by_role("link", name="finance").click()
    get_button(page, "Edit escalation").click()
    dialog.get_by_label("Reminders").select_option("every")
    get_button(dialog, "Save").click()
    expect(main).to_contain_text("Notify pager now. Remind every hour until the incident is acknowledged.")
    expect(main.get_by_role("button")).to_have_count(1)

    page.goto("/dag?source=prod&dag_id=finance_daily&tab=settings")
    get_button(page, "Save").click()
    expect(page.get_by_text("Alert rules saved")).to_be_visible()
    page.goto("/sources")
    expect(get_button(page, "Add source")).to_be_disabled()
    page.goto("/people")
    expect(main).to_contain_text("A permission for a team is not sufficient")
