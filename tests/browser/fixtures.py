"""Chromium fixtures, available to tests in any directory."""

import shutil
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from dagwatch.api.authentication import SESSION_COOKIE
from dagwatch.api.static_files import STATIC_DIRECTORY
from dagwatch.auth import sessions, users

TIMEOUT_MS = 60_000


# Not session-scoped: Playwright occupies this thread's event loop while it runs.
@pytest.fixture(scope="module")
def browser():
    from tests.conftest import skip_or_fail

    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        skip_or_fail("Chromium is not on PATH.")
    if not (STATIC_DIRECTORY / "index.html").exists():
        skip_or_fail("The UI is not built. Run `make ui`.")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def open_page(browser):
    """Open a page on a running server: open_page(db, "can_admin") signed in, or open_page(db) signed out.

    The username is the permission's name. The test fails on an uncaught error, a content security policy violation,
    or a request with an unknown field or parameter.
    """
    contexts, page_errors = [], []

    def create_page(db, permission=None, **options):
        url = db.settings.public_url
        context = browser.new_context(base_url=url, locale="en-US", reduced_motion="reduce", **options)
        context.set_default_timeout(TIMEOUT_MS)
        contexts.append(context)
        if permission:
            with db.write() as conn:
                session_token = sessions.issue_token(
                    conn, "session", users.add_user(conn, permission, permission), datetime.now(UTC)
                )
            context.add_cookies([{"name": SESSION_COOKIE, "value": session_token, "url": url}])
        page = context.new_page()
        page.on("pageerror", lambda error: page_errors.append(error.stack or error.message))
        page.on("console", lambda message: is_page_error(message) and page_errors.append(message.text))
        page.on("response", record_unknown_input)
        return page

    def record_unknown_input(response):
        if response.status == 422:
            # The body is unavailable after a navigation.
            with suppress(Error):
                if ": unknown " in response.text():
                    page_errors.append(f"{response.url}: {response.text()}")

    def is_page_error(message):
        # Chromium also logs HTTP errors such as 401 and 404, which the pages handle.
        return message.type == "error" and not message.text.startswith("Failed to load resource")

    yield create_page
    for context in contexts:
        context.close()
    assert not page_errors, "\n".join(page_errors)


@pytest.fixture
def page(server, db, open_page):
    """A page on the test's server, signed in as an administrator."""
    return open_page(db, "can_admin")
