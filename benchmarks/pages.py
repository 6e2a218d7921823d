"""Measures page render times in a real Chromium."""

import shutil
from collections.abc import Iterator, Mapping

from playwright.sync_api import sync_playwright

OBSERVE_MUTATIONS_SCRIPT = """new MutationObserver(() => { window.changedAt = performance.now() })
    .observe(document, {childList: true, subtree: true})"""
IS_RENDERED_SCRIPT = "() => document.querySelector('h1') && performance.now() - window.changedAt > 500"


def measure_pages(port: int, token: str, paths: Mapping[str, str]) -> Iterator[tuple[str, float]]:
    """Yields each page's milliseconds from navigation to the last DOM mutation, with the main script cached."""
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        print("Pages are not timed: Chromium is not on PATH.")
        return
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        headers = {"Authorization": f"Bearer {token}"}
        page = browser.new_page(
            base_url=f"http://127.0.0.1:{port}", extra_http_headers=headers, reduced_motion="reduce"
        )
        page.add_init_script(OBSERVE_MUTATIONS_SCRIPT)
        page.goto("/tokens", wait_until="networkidle")
        for name, path in paths.items():
            page.goto(path, wait_until="networkidle")
            page.wait_for_function(IS_RENDERED_SCRIPT)
            yield name, page.evaluate("window.changedAt")
