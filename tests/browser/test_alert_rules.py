from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from dagwatch.domain.facts import Dag, Heartbeat, Run, Try

SETTINGS_PATH = "/api/v1/metric-settings"


def test_edits_survive_a_change_of_tag_and_a_conflict(page, server, ingest_run):
    ingest_run("orders", "first", tags=["finance"])
    page.goto("/alert-rules")
    page.get_by_label("DAG failure", exact=True).select_option("off")
    page.get_by_role("button", name="Preview").click()
    expect(page.get_by_text("cannot be previewed")).to_have_count(4)
    expect(page.get_by_text("with the new settings")).to_have_count(10)

    page.get_by_label("Tag", exact=True).select_option("finance")
    expect(page.get_by_text("Your unsaved edits were kept")).to_be_visible()
    expect(page.get_by_label("Source down", exact=True)).to_have_count(0)
    expect(page.get_by_label("DAG failure", exact=True)).to_have_value("off")

    server.put(SETTINGS_PATH, params={"tag": "finance"}, json={"metrics": {"creep": {"enabled": False}}})
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("changed after you loaded it")).to_be_visible()
    page.get_by_role("button", name="Reload and keep edits").click()
    expect(page.get_by_label("Duration trend", exact=True)).to_have_value("off")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Alert rules saved")).to_be_visible()
    expect(page.get_by_role("button", name="Discard edits")).to_have_count(0)
    [settings] = server.get(f"{SETTINGS_PATH}/all").json()["items"]
    assert (settings["tag"], sorted(settings["metrics"])) == ("finance", ["creep", "dag_failure"])


def test_open_gap_and_waits_between_map_indexes_are_shown(page, ingest_facts):
    now = datetime.now(UTC)
    dag = {"observed_at": now, "dag_id": "orders"}
    facts = [Dag(**dag, is_active=True, interval_s=3600, schedule="every 1:00:00")]
    for hours_ago in range(20, 5, -1):
        start = now - timedelta(hours=hours_ago)
        times = {"run_after": start, "started_at": start, "ended_at": start + timedelta(seconds=100)}
        facts.append(Run(**dag, run_id=str(hours_ago), run_type="scheduled", state="success", **times))
    for index in range(3):
        times = {
            "started_at": start + timedelta(seconds=40 * index),
            "ended_at": start + timedelta(seconds=40 * index + 10),
        }
        facts.append(Try(**dag, run_id="6", task_id="copy", map_index=index, try_number=1, state="success", **times))
    ingest_facts(*facts, Heartbeat(observed_at=now))

    page.goto("/dag?source=prod&dag_id=orders&tab=metrics")
    expect(page.locator("section", has=page.get_by_label("Freshness"))).to_contain_text("The last run started 6 h ago")
    page.goto("/run?source=prod&dag_id=orders&run_id=6&tab=timeline")
    expect(page.get_by_title("No instance running: 30")).to_have_count(2)
    expect(page.locator(".gantt-row", has_text="copy").locator("> span").last).to_have_text("30s")
