from playwright.sync_api import expect

from tests.alerts.conftest import receiver  # noqa: F401


def test_an_administrator_sets_up_a_channel_a_route_and_a_silence(page, server, receiver):  # noqa: F811
    page.goto("/notifications")
    page.get_by_role("button", name="Add channel").click()
    page.get_by_label("Name").fill("on-call")
    page.get_by_role("button", name="Signed webhook").click()
    page.get_by_label("URL").fill(receiver.url)
    page.get_by_label("Secret", exact=True).fill("s3cret")
    page.get_by_role("button", name="Save").click()

    receiver.statuses.append(500)
    page.get_by_role("button", name="Send test").click()
    expect(page.get_by_role("cell", name="The receiver responded with HTTP 500.")).to_be_visible()
    page.get_by_role("button", name="Retry now").click()
    expect(page.get_by_role("cell", name="Sent")).to_have_count(2)
    assert [message["event"] for message in receiver.received] == ["test"]

    page.get_by_role("button", name="Add route").click()
    page.get_by_label("Name").fill("finance")
    page.get_by_label("on-call").check()
    page.get_by_label("Tags").fill("finance, billing")
    page.get_by_label("Missed run").check()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Tag: finance, billing")).to_be_visible()
    assert server.get("/api/v1/routes").json()["items"][0]["match"]["kinds"] == ["missed_run"]

    page.get_by_role("link", name="Silences").click()
    page.get_by_role("button", name="Add silence").click()
    page.get_by_label("DAGs").fill("orders_*")
    page.get_by_role("button", name="Silence", exact=True).click()
    expect(page.get_by_text("DAG: orders_*")).to_be_visible()
    page.get_by_role("button", name="End now").click()
    expect(page.get_by_text("No active silences")).to_be_visible()
