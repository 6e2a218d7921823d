"""Every form with invalid input, a duplicate name, a stale edit and a double submit."""

import re

import pytest
from playwright.sync_api import expect

from tests.alerts.conftest import receiver  # noqa: F401

LONG_TEXT = "x" * 2001
# A regular expression, a snake_case name, a backtick, a flag, a field prefix or pydantic's wording.
JARGON_PATTERN = re.compile(r"\^|\\[a-z]|[a-z]_[a-z]|`|(?<![\w-])--[a-z]|^[a-z.]+:|should (match|have|be)|Value error")
ITEMS = {
    "channels": {"name": "old", "type": "webhook", "secret": "s3cret"},
    "routes": {"name": "old", "channels": ["old"]},
    "groups": {"name": "old"},
    "people": {"username": "old"},
    "tokens": {"name": "old", "permission": "can_admin"},
    "sources": {"name": "old"},
    "warehouses": {"name": "old", "settings": {"kind": "export", "namespace": "redshift://cluster"}},
    "deadlines": {"name": "old", "at": "08:00", "source": "prod", "dag_id": "orders"},
    "silences": {"name": "old", "match": {"dags": ["a"]}, "window": {"start": "01:00", "end": "02:00"}},
    "lineage/aliases": {"namespace": "postgres://old:5432", "to_namespace": "postgres://db:5432"},
}
NAME_CASES = [
    ("Name", "  ", "Enter a value"),
    ("Name", LONG_TEXT, " characters"),
    ("Name", "a\x01b", " characters"),
    ("Name", "old", "already exists"),
]
SOURCE_VALUES = {"Name": "new", "Airflow URL": "http://host.invalid", "Username": "u", "Password": "p"}
DAG_URL = "/dag?source=prod&dag_id=orders"

# The URL, the controls that open the form, its valid values, and cases of (label, invalid value, expected message).
FORMS = [
    ("/sources", ["Add source"], SOURCE_VALUES, [
        *NAME_CASES,
        ("Airflow URL", "airflow", "starts with https://"),
        ("Airflow URL", "ftp://host.invalid", "must look like"),
        ("Airflow URL", "http://u:p@host.invalid", "must not contain"),
        ("Username", "", "a username and a password"),
        ("Password", "", "a username and a password"),
        ("Poll interval (s)", "0", "1 or more"),
        ("Past runs per DAG", "1.5", "valid value"),
        ("Attach jobs to", "unknown", "no source with that name"),
        ("Web URL", "ftp://host.invalid", "must look like"),
        ("CA certificate", "text", "PEM"),
    ]),
    ("/people", ["Invite user"], {"Name": "new"}, NAME_CASES),
    ("/people", ["New group"], {"Name": "new"}, NAME_CASES),
    ("/tokens", ["New token"], {"Name": "new"}, [*NAME_CASES, ("Expires", "2020-01-01T00:00", "in the future")]),
    ("/account", [], {"Current password": "wrong", "New password": "long enough"}, [
        ("Current password", "wrong", "is wrong"),
        ("New password", "", "Enter a value"),
        ("New password", LONG_TEXT, "at most"),
    ]),
    ("/notifications", ["Add channel"], {"Name": "new", "URL": "json://host.invalid"}, [
        *NAME_CASES,
        ("URL", "slack", "does not recognise"),
        ("URL", "slack://short", ""),
        ("URL", "mailto://host.invalid?to=ops@example.com", "from="),
        ("URL", LONG_TEXT * 2, "at most 4,000 characters"),
    ]),
    ("/notifications", ["Add channel", "Signed webhook"], {"Name": "new", "URL": "http://a.invalid", "Secret": "s"}, [
        ("URL", "hooks", "must start with"),
        ("Secret", "", "Enter a value"),
        ("Secret", LONG_TEXT, "at most"),
    ]),
    ("/notifications", ["Add route"], {"Name": "new", "old": True}, [
        *NAME_CASES,
        ("old", False, "at least one channel"),
        ("DAGs", f"orders, {LONG_TEXT}", "Value 2: Enter at most 500"),
    ]),
    ("/silences", ["Add silence"], {"Reason": "upgrade"}, [
        ("End time", "", "Enter a value"),
        ("End time", "2020-01-01T00:00", "in the future"),
        ("End time", "2999-01-01T00:00", "within a year"),
        ("End time", "12345-01-01T00:00", "four-digit year"),
        ("Reason", "", "every alert"),
        ("Reason", LONG_TEXT, "at most 2,000"),
        ("Tags", "a\0b", "control characters"),
        ("Name", "old", "already exists"),
        ("Time zone", "Mars", "such as"),
    ]),
    ("/silences", ["Add silence"], {"Start time": "2990-01-02T00:00"}, [("End time", "2990-01-01T00:00", "later")]),
    ("/silences", ["Add silence", "Recurring window"], {"Reason": "upgrade"}, [
        ("To", "22:00", "never ends"),
        ("Days of the month", "1, last", "Value 2: Enter a whole number"),
        ("Days of the month", "32", "1 to 31"),
    ]),
    ("/incident?id=1", ["Silence"], {}, [("Reason", LONG_TEXT, "at most 2,000")]),
    ("/incident?id=1", [], {}, [("Note", " ", "Enter a value"), ("Note", LONG_TEXT * 5, "at most 10,000")]),
    ("/deadlines", ["Add deadline"], {"Name": "new", "DAG": "orders"}, [
        *NAME_CASES,
        ("DAG", " ", "Enter a value"),
        ("Task", LONG_TEXT, "at most"),
        ("Time zone", "Mars", "such as Europe/Berlin"),
    ]),
    ("/deadlines", ["Add deadline", "Dataset"], {"Name": "new", "Dataset": "a", "Namespace": "b", "Days": "cron"}, [
        ("Cron expression", "daily", "five-field"),
        ("Namespace", LONG_TEXT, "at most"),
        ("Dataset", LONG_TEXT, "at most"),
    ]),
    ("/alert-rules", ["Configure Freshness"], {}, [
        ("Fixed upper limit (s)", "0", "above zero"),
        ("Fixed upper limit (s)", "1e10", "1,000,000,000 or less"),
    ]),
    ("/alert-rules", ["Configure Job duration"], {}, [("Baseline samples", "20.5", "whole number")]),
    ("/lineage/aliases", ["Add alias"], {"Namespace": "postgres://new:5432", "Canonical namespace": "s3://b"}, [
        ("Namespace", "postgres://old:5432", "already exists"),
        ("Namespace", LONG_TEXT * 2, "4,000 characters"),
        ("Canonical namespace", "postgres://new", "same canonical name"),
    ]),
    ("/lineage/aliases", ["Add alias"], {"Namespace": "s3://a", "Name": "a", "Canonical namespace": "s3://b"}, [
        ("Canonical name", "", "both names"),
    ]),
    ("/warehouses", ["Add warehouse"], {"Name": "new", "Host": "host.invalid", "Database": "shop"}, [
        *NAME_CASES,
        ("Host", "https://db/", "host name"),
        ("Port", "http", "whole number"),
        ("Port", "70000", "65,535 or less"),
        ("SSL mode", "yes", "one of"),
        ("Namespace", "my warehouse", "such as"),
        ("Source", "unknown", "no source"),
        ("Password", "secret", "Enter a username"),
    ]),
    ("/warehouses", ["Add warehouse"], {"Name": "new", "Kind": "snowflake", "Username": "u"}, [
        ("Account", "a b", "such as"),
    ]),
    ("/warehouses", ["Add warehouse"], {"Name": "new", "Kind": "bigquery", "Region": "eu"}, [
        ("Project", "My Project", "lowercase"),
    ]),
    ("/warehouses", ["Add warehouse"], {"Name": "new", "Kind": "export", "Namespace": "a"}, [
        ("SQL dialect", "cobol", "Unknown"),
    ]),
    ("/warehouse?name=old", ["Import"], {"File": b"sql,start_time\nSELECT 1,01/02/2026 06:00\n"}, [
        ("Date order (as in 01/02/2026)", "", "Select the date order"),
        ("Time zone", "Mars", "such as Europe/Berlin"),
        ("File", b"\xff\xfe\xfd", "UTF-8"),
        ("File", b"a,b\n1,2\n", "no column"),
    ]),
    (DAG_URL, ["Trigger"], {}, [
        ("Run ID", "a/b", "no slash"),
        ("Conf", "{", "not valid JSON"),
        ("Conf", "[1]", "JSON object"),
    ]),
    (DAG_URL, ["Pause"], {}, [("Unpause at", "2020-01-01T00:00", "in the future")]),
    ("/bulk", [], {"From": "2026-02-01T00:00"}, [
        ("Before", "2026-01-01T00:00", "later than"),
        ("DAGs", "typo", "No DAG matches"),
    ]),
    (DAG_URL, ["More actions", "Delete DAG"], {}, [("Type the DAG ID to confirm", "other", "orders")]),
]  # fmt: skip


@pytest.fixture
def stored_items(server, ingest_run, receiver):  # noqa: F811
    ingest_run("orders", "r0", error="KeyError: 'day'")
    for path, body in ITEMS.items():
        url_field = {"url": receiver.url} if path == "channels" else {}
        server.post(f"/api/v1/{path}", json=body | url_field).raise_for_status()


def click_control(page, name):
    page.get_by_role("button", name=name, exact=True).or_(page.get_by_role("menuitem", name=name)).last.click()


def set_value(control, value):
    """Return the previous text of `control`."""
    previous_text = control.input_value()
    if isinstance(value, bool):
        control.set_checked(value)
    elif isinstance(value, bytes):
        control.set_input_files({"name": "history.csv", "mimeType": "text/csv", "buffer": value})
    elif control.evaluate("element => element.tagName") == "SELECT":
        control.select_option(value)
    else:
        control.fill(value)
    return previous_text


@pytest.mark.usefixtures("stored_items")
def test_invalid_input_gets_one_plain_sentence_beside_its_field(page):
    for url, control_names, valid_values, cases in FORMS:
        page.goto(url)
        for name in control_names:
            click_control(page, name)
        form = page.locator("form").last

        def find_control(label, form=form):
            return (
                form.get_by_label(label, exact=True)
                .and_(form.locator("input, select, textarea"))
                .locator("visible=true")
            )

        for label, value in valid_values.items():
            set_value(find_control(label), value)
        for label, value, expected_text in cases:
            # The form must expand a collapsed section that has an error.
            form.locator("details").evaluate_all("sections => sections.forEach(section => section.open = true)")
            control = find_control(label)
            previous_text = set_value(control, value)
            form.locator("details").evaluate_all("sections => sections.forEach(section => section.open = false)")
            form.locator("[type=submit]").click()
            expect(form.locator("[type=submit]")).to_have_attribute("aria-disabled", "false")
            message = form.get_by_role("alert").inner_text()
            assert expected_text in message, (url, label)
            # The columns of a user's file are not API fields.
            assert not JARGON_PATTERN.search(message.partition("no column")[0]), message
            expect(control).to_have_attribute("aria-invalid", "true")
            expect(control).to_be_focused()
            assert form.get_by_role("alert").get_attribute("id") in control.get_attribute("aria-describedby")
            set_value(control, valid_values.get(label, previous_text))


@pytest.mark.usefixtures("stored_items")
def test_a_stale_edit_is_rejected_on_every_form(page, server):
    def open_row_menu(index):
        page.get_by_role("row").filter(has=page.locator("strong").get_by_text("old", exact=True)).nth(
            index
        ).get_by_label("More actions").click()

    page.clock.install()
    for url, row_index, method, path, changes in [
        ("/notifications", 0, "PUT", "channels", {"fallback": True}),
        ("/notifications", 1, "PUT", "routes", {"match": {"tags": ["finance"]}}),
        ("/people", 0, "PATCH", "people", {"permission": "can_view_pipelines"}),
        ("/people", 1, "PUT", "groups", {"permission": "can_view_pipelines"}),
        ("/source?name=old", None, "PATCH", "sources?name=old", {"options": {"runs": 5}}),
        ("/warehouse?name=old", None, "PUT", "warehouses", {"settings": {"kind": "export", "namespace": "trino://a"}}),
        ("/deadlines", None, "PUT", "deadlines", {"at": "09:00"}),
    ]:
        page.goto(url)
        if row_index is not None:
            open_row_menu(row_index)
        else:
            click_control(page, "More actions")
        page.get_by_role("menuitem", name="Edit").click()
        expect(page.get_by_role("dialog")).to_be_visible()
        server.request(method, f"/api/v1/{path}", json=ITEMS.get(path, {}) | changes).raise_for_status()
        # A refetch of the page's data must not update the form's version.
        page.clock.fast_forward(6000)
        page.evaluate("async () => void (await fetch('/healthz'))")
        click_control(page, "Save")
        expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("changed after you loaded it")


def click_twice(page, control):
    """Double-click, with the second click after the first has taken effect."""
    box = control.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    for click_count in (1, 2):
        page.mouse.down(click_count=click_count)
        page.mouse.up(click_count=click_count)
        yield


def test_a_double_click_or_key_press_sends_one_request(page, server, ingest_run):
    ingest_run("orders", "r0", error="KeyError: 'day'")
    server.post("/api/v1/people", json=ITEMS["people"]).raise_for_status()
    methods = []
    page.on("request", lambda request: request.method != "GET" and methods.append(request.method))

    page.goto("/incident?id=1")
    page.get_by_label("Note", exact=True).fill("first")
    page.get_by_role("button", name="Add note").evaluate("button => { button.click(); button.click(); }")
    expect(page.get_by_label("Note", exact=True)).to_be_empty()
    page.goto("/silences")
    click_control(page, "Add silence")
    page.get_by_label("Reason").fill("first")
    page.get_by_role("button", name="Silence", exact=True).dblclick()
    expect(page.get_by_role("button", name="End now")).to_have_count(1)
    click_control(page, "Add silence")
    page.get_by_label("Reason").fill("second")
    page.keyboard.down("Enter")
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    expect(page.get_by_role("button", name="End now")).to_have_count(2)
    assert methods == ["POST"] * 3

    # The next row moves under the pointer between the two clicks.
    page.reload()
    for _ in click_twice(page, page.get_by_role("button", name="End now").first):
        expect(page.get_by_role("button", name="End now")).to_have_count(1)
    page.goto("/people")
    page.get_by_role("row", name="old Invited").get_by_role("button").click()
    page.get_by_role("menuitem", name="Disable").dblclick()
    expect(page.get_by_text("Disabled", exact=True)).to_be_visible()
    assert methods[3:] == ["DELETE", "PATCH"]
    assert len(server.get("/api/v1/silences").json()["items"]) == 1
