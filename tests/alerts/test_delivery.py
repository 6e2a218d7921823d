import base64
import hmac
import json
import re
import socket

import pytest
import sqlalchemy as sa
from apprise.plugins import pagerduty, slack

from dagwatch.alerts.notifications import delivery
from dagwatch.alerts.notifications.templates import sanitize_text
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.db import job_queue
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.tables.alerts import channels
from dagwatch.domain.errors import DagwatchError, UpstreamError
from dagwatch.worker import Worker
from harness.airflow import wait_until

MARKUP_INJECTION = (
    "<!channel> @here <@U1> <at>all</at> <b>x</b> [click](http://example.com) *bold* `code`\r\nBcc: a@b.c"
)


def fail_and_recover(harness, dag_id="orders", error="KeyError: 'price'"):
    alerts = harness.raise_alerts(harness.make_failure_alerts(dag_id, error))
    harness.advance_clock()
    harness.clear_alerts(alerts)
    harness.deliver_messages()


def test_a_webhook_is_signed_and_links_to_the_incident(harness, receiver):
    harness.save_channel(url=receiver.url)
    fail_and_recover(harness)
    opened, resolved = receiver.received
    assert (opened["event"], resolved["event"]) == ("opened", "resolved")
    assert (
        opened["link"] == resolved["link"] == f"{harness.db.settings.public_url}/incident?id={opened['incident']['id']}"
    )
    assert opened["incident"]["alerts"][0]["task_id"] == "load"
    headers, body = receiver.requests[0]
    signed_content = f"{headers['Webhook-Id']}.{headers['Webhook-Timestamp']}.".encode() + body
    assert (
        headers["Webhook-Signature"]
        == "v1," + base64.b64encode(hmac.digest(b"s3cret", signed_content, "sha256")).decode()
    )


@pytest.mark.both_databases
def test_delivery_is_retried_in_order_and_its_failure_is_visible(harness, receiver):
    harness.save_channel(url=receiver.url)
    receiver.statuses += [503, 429]
    fail_and_recover(harness)
    assert [(entry.status, entry.error) for entry in harness.list_deliveries()] == [
        ("pending", "The receiver responded with HTTP 503."),
        ("pending", None),
    ]
    for _ in range(2):
        harness.advance_clock()
        harness.deliver_messages()
    assert [message["event"] for message in receiver.received] == ["opened", "resolved"]
    assert len({headers["Webhook-Id"] for headers, _ in receiver.requests}) == 2


def test_a_rejected_message_blocks_no_other_and_can_be_retried(harness, receiver):
    harness.save_channel(url=receiver.url)
    receiver.statuses += [400]
    fail_and_recover(harness)
    assert [entry.status for entry in harness.list_deliveries()] == ["failed", "sent"]
    harness.call_in_transaction(delivery.retry_delivery, UNRESTRICTED, harness.list_deliveries()[0].id)
    harness.deliver_messages()
    assert [entry.status for entry in harness.list_deliveries()] == ["sent", "sent"]


def test_a_message_is_delivered_after_its_workers_lease_expires(harness, receiver):
    harness.save_channel(url=receiver.url)
    harness.raise_alerts(harness.make_failure_alerts("orders"))
    harness.advance_clock()
    with harness.db.write() as conn:
        assert job_queue.lease_jobs(conn, JobKind.DELIVER_MESSAGES, harness.now, 1).keys
    harness.deliver_messages()
    assert receiver.received == []
    harness.advance_clock()
    harness.deliver_messages()
    assert len(receiver.received) == 1


def test_email_contains_the_error_and_link_as_plain_text(harness, mailbox):
    harness.save_channel(url=mailbox.url, type="apprise")
    fail_and_recover(harness, dag_id="заказы\nBcc: x@example.com", error=f"ValueError: {MARKUP_INJECTION}")
    opened, resolved = mailbox
    assert opened["Subject"].startswith("ValueError: ") and "(load in заказы Bcc" in opened["Subject"]
    assert resolved["Subject"].startswith("Resolved: ")
    assert (opened["Bcc"], opened.get_content_type()) == (None, "text/plain")
    assert "ValueError" in opened.get_content() and "/incident?id=1" in opened.get_content()


@pytest.mark.parametrize("url", ["slack://T1/B1/abcdef", "mmost://{}/abcdef", "json://{}/hook"])
def test_text_from_airflow_cannot_inject_mentions_or_markup(harness, receiver, monkeypatch, url):
    monkeypatch.setattr(slack.NotifySlack, "webhook_url", receiver.url)
    harness.save_channel(url=url.format(receiver.address), type="apprise")
    fail_and_recover(harness, dag_id="<!everyone>", error=f"ValueError: {MARKUP_INJECTION}")
    payload = json.dumps(receiver.received[0], ensure_ascii=False)
    assert "ValueError" in payload and "/incident?id=1" in payload
    assert not re.search(r"<|@\w|\]\(|\*|`", payload)


def test_sanitizing_does_not_change_ordinary_text():
    assert sanitize_text("load_orders in sales.daily: KeyError: 'a' (3 of 4)", 100) == (
        "load_orders in sales.daily: KeyError: 'a' (3 of 4)"
    )


def test_pagerduty_incidents_are_resolved_even_after_dagwatch_incidents_have_merged(harness, receiver, monkeypatch):
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, pagerduty.PagerDutyRegion.US, receiver.url)
    harness.save_channel(url="pagerduty://integration@apikey", type="apprise")
    harness.raise_alerts(harness.make_failure_alerts("a", None) + harness.make_failure_alerts("b", None))
    harness.advance_clock()
    alerts = harness.raise_alerts(
        harness.make_failure_alerts("a", "could not connect to warehouse-db")
        + harness.make_failure_alerts("b", "could not connect to warehouse-db")
    )
    harness.advance_clock()
    harness.clear_alerts(alerts)
    harness.deliver_messages()
    assert [event["event_action"] for event in receiver.received] == ["trigger", "trigger", "resolve", "resolve"]
    keys = [event["dedup_key"] for event in receiver.received]
    assert keys[:2] == keys[2:] and keys[0] != keys[1]


def test_a_deadline_at_risk_is_grouped_with_the_failure_and_named_in_the_message(harness, receiver):
    harness.save_channel(url=receiver.url)
    harness.raise_alerts(harness.make_failure_alerts("extract"))
    harness.advance_clock(hours=1)
    cause_task_keys = ((harness.source.id, "extract", "load"),)
    harness.raise_alerts(
        [harness.make_alert("deadline_at_risk", "finance", subject="Finance by 8", cause_task_keys=cause_task_keys)]
    )
    harness.advance_clock()
    harness.deliver_messages()
    assert harness.list_dag_groups() == [["extract", "finance"]]
    assert "Deadlines at risk: Finance by 8" in receiver.received[1]["text"]


def test_a_failed_test_message_reports_the_error_without_the_secret(harness, receiver):
    harness.save_channel(url=f"json://user:hunter2pass@{receiver.address}/token12345", type="apprise")
    receiver.statuses += [500]
    with pytest.raises(UpstreamError, match="500") as exception_info:
        delivery.send_test_message(harness.db, "team", harness.now)
    with harness.db.read() as conn:
        stored_rows = repr(conn.execute(sa.select(channels)).all())
    assert not re.search("hunter2pass|token12345", f"{exception_info.value} {harness.list_deliveries()} {stored_rows}")
    delivery.send_test_message(harness.db, "team", harness.now)
    assert [entry.status for entry in harness.list_deliveries()] == ["failed", "sent"]


def test_a_webhook_whose_host_has_an_empty_label_records_a_delivery_error(harness):
    harness.save_channel(url="http://127.0.0..1/hook")
    fail_and_recover(harness)
    assert harness.list_deliveries()[0].error.startswith("Could not reach the receiver")


@pytest.mark.parametrize(("url", "type"), [("slack://T1/B1/abcdef", "apprise"), (None, "webhook")])
def test_retry_after_pauses_every_message_of_the_channel(harness, receiver, monkeypatch, url, type):
    monkeypatch.setattr(slack.NotifySlack, "webhook_url", receiver.url)
    harness.save_channel(url=url or receiver.url, type=type)
    receiver.statuses, receiver.retry_after = [429], "300"
    fail_and_recover(harness, "a")
    fail_and_recover(harness, "b")
    harness.advance_clock(seconds=239)
    harness.deliver_messages()
    assert len(receiver.requests) == 1
    harness.advance_clock(seconds=1)
    harness.deliver_messages()
    assert [entry.status for entry in harness.list_deliveries()] == ["sent"] * 4


@pytest.mark.parametrize(("status", "expected_status"), [(400, "failed"), (404, "failed"), (503, "pending")])
def test_a_service_that_rejects_a_message_is_not_retried(harness, receiver, status, expected_status):
    harness.save_channel(url=f"json://{receiver.address}/hook", type="apprise")
    receiver.statuses += [status]
    fail_and_recover(harness)
    assert harness.list_deliveries()[0].status == expected_status


@pytest.mark.both_databases
def test_a_repaired_channel_gets_the_rejected_messages_of_open_incidents(harness, receiver):
    for dag_id in "ab":
        harness.raise_alerts(harness.make_failure_alerts(dag_id))
    harness.advance_clock()
    harness.save_channel(url=receiver.url)
    receiver.statuses += [400] * 4
    fail_and_recover(harness, "recovered")
    harness.raise_alerts(harness.make_failure_alerts("c"))
    harness.advance_clock()
    harness.deliver_messages()
    harness.save_channel(url=f"{receiver.url}/repaired")
    harness.deliver_messages()
    assert [message["title"] for message in receiver.received] == ["2 incidents are already open", "load in c failed"]


def test_a_body_that_is_too_large_for_the_receiver_is_sent_with_fewer_alerts(harness, receiver):
    harness.save_channel(url=receiver.url)
    receiver.statuses += [413]
    harness.raise_alerts([harness.make_alert("task_failed", "orders", f"t{n}", run_id="r1") for n in range(30)])
    harness.advance_clock()
    harness.deliver_messages()
    [message] = receiver.received
    assert (len(message["incident"]["alerts"]), message["incident"]["alert_count"]) == (10, 30)


def test_hanging_channels_do_not_delay_a_healthy_one(harness, receiver):
    # It accepts connections and never responds.
    with socket.create_server(("127.0.0.1", 0), backlog=100) as hanging_server:
        address = f"127.0.0.1:{hanging_server.getsockname()[1]}"
        for index in range(20):
            harness.save_channel(f"hanging{index}", url=f"http://{address}/hook")
        harness.save_channel(url=receiver.url)
        harness.raise_alerts(harness.make_failure_alerts("orders"))
        harness.advance_clock()
        with Worker(harness.db).run_in_background():
            wait_until(lambda: receiver.received)
            # No hanging request has timed out, so the healthy channel did not wait for one.
            assert [entry.channel for entry in harness.list_deliveries() if entry.error] == []
            hanging_server.close()


def test_an_email_url_without_a_sender_says_so(harness):
    with pytest.raises(DagwatchError, match="Add from=ADDRESS"):
        harness.save_channel(url="mailtos://user:password@127.0.0.1:25?to=oncall@example.com", type="apprise")
