import re

from playwright.sync_api import expect

from tests.domain.diagnosis.log_builders import BASH_WRAPPER, build_log
from tests.ingestion.test_diagnosis_inputs import build_failure, build_key

CAUSE = 'psql: error: connection to server at "db", port 5432 failed: Connection refused'


def test_the_log_opens_at_the_cause_from_the_incident_and_from_the_run(page, ingest_facts):
    # These lines wrap, so their heights differ from the estimate.
    progress = f"Copied a partition{' of the staging table' * 12}\n" * 300
    log = build_log(f"{progress}{CAUSE}\n{progress}")
    ingest_facts(*build_failure(build_key(), error=BASH_WRAPPER, log=log, hostname="worker-1"))
    cause_line = page.get_by_role("region", name="Log", exact=True).locator("[aria-current]")
    page.goto("/")
    page.get_by_role("main").get_by_role("link", name=re.compile("Connection refused")).click()
    page.get_by_role("link", name="View log").click()
    expect(cause_line).to_contain_text(CAUSE)
    expect(cause_line).to_be_in_viewport()
    expect(page.get_by_text("Connection", exact=True)).to_be_visible()

    page.get_by_label("Filter lines").fill("partition")
    expect(cause_line).to_have_count(0)
    page.get_by_label("Filter lines").fill("")
    expect(cause_line).to_be_in_viewport()

    page.get_by_role("link", name="r1", exact=True).click()
    expect(page.get_by_text(CAUSE)).to_be_visible()
    expect(page.get_by_text("Connection", exact=True)).to_be_visible()
    page.get_by_role("link", name="View log").click()
    expect(cause_line).to_be_in_viewport()
