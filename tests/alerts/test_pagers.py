"""Apprise's real plugins, with every request redirected to a local server."""

import json
from urllib.parse import urlsplit

import pytest
import requests

from dagwatch.alerts.notifications import apprise_transport, delivery
from dagwatch.alerts.notifications.apprise_transport import DEDUP_KEY_ATTRIBUTES, create_service

KEY = "0123456789abcdef0123456789abcdef"
# The URL, the field with the dedup key, and a field and value that resolve an alert.
PAGERS = [
    (f"amonit://{KEY}@instance", "alias", "action", "resolve"),
    (f"firehydrant://{KEY}", "idempotency_key", "status", "CLOSED"),
    ("goalert://localhost/01234567-89ab-cdef-0123-456789abcdef", "dedup", "action", "close"),
    (f"ilert://{KEY}", "alertKey", "eventType", "RESOLVE"),
    (f"incidentio://01GW2G3V0S59R238FAHPDS1R66/{KEY}", "deduplication_key", "status", "resolved"),
    (f"opsimate://{KEY}@localhost", "id", "status", "resolved"),
    ("pagerduty://integration@apikey", "dedup_key", "event_action", "resolve"),
    ("pagertree://int_0123456789", "id", "event_type", "resolve"),
    (f"signl4://{KEY}", "X-S4-ExternalID", "X-S4-Status", "resolved"),
    (f"splunk://route@{KEY}", "entity_id", "message_type", "RECOVERY"),
    (f"squadcast://{KEY}", "event_id", "status", "resolve"),
    (f"teampager://0123456789/tpwh_{KEY}", "dedupKey", "status", "resolved"),
]
ALIAS_PAGER_URLS = [f"opsgenie://{KEY}", f"jira://{KEY}"]


@pytest.fixture(autouse=True)
def redirect_requests(receiver, monkeypatch):
    def redirect_url(url):
        return urlsplit(url)._replace(scheme="http", netloc=receiver.address).geturl()

    post, post_body = requests.post, apprise_transport.post_body
    monkeypatch.setattr(requests, "post", lambda url, **options: post(redirect_url(url), **options))
    monkeypatch.setattr(
        apprise_transport, "post_body", lambda url, *arguments: post_body(redirect_url(url), *arguments)
    )
    receiver.response_body = json.dumps({"requestId": "1"}).encode()


def send_two_incidents_and_a_test(harness, url):
    """Open two incidents, resolve the first, and send a test. Return the three dedup keys."""
    harness.save_channel(url=url, type="apprise")
    first = harness.raise_alerts(harness.make_failure_alerts("a"))
    harness.raise_alerts(harness.make_failure_alerts("b"))
    harness.advance_clock()
    harness.clear_alerts(first)
    harness.deliver_messages()
    delivery.send_test_message(harness.db, "team", harness.now)
    assert [entry.status for entry in harness.list_deliveries()] == ["sent"] * 4
    return list(dict.fromkeys(message["threads"][0] for message in harness.list_messages()))


def test_every_known_pager_is_tested():
    urls = [url for url, *_ in PAGERS] + ALIAS_PAGER_URLS
    assert {type(create_service(url)).__name__ for url in urls} == DEDUP_KEY_ATTRIBUTES.keys()


@pytest.mark.parametrize(("url", "key_field", "action_field", "resolve_action"), PAGERS)
def test_a_pager_resolves_each_alert_under_the_key_that_triggered_it(
    harness, receiver, url, key_field, action_field, resolve_action
):
    first, second, test = send_two_incidents_and_a_test(harness, url)
    assert [(body[key_field], body.get(action_field) == resolve_action) for body in receiver.received] == [
        (first, False),
        (second, False),
        (first, True),
        (test, False),
        (test, True),
    ]


@pytest.mark.parametrize("url", [*ALIAS_PAGER_URLS, f"opsgenie://{KEY}?action=new"])
def test_opsgenie_and_jira_close_an_alert_by_its_alias(harness, receiver, url):
    first, second, test = send_two_incidents_and_a_test(harness, url)
    assert [body.get("alias") for body in receiver.received] == [first, second, None, test, None]
    assert [path.partition("/v2/alerts")[2] for path in receiver.paths[2::2]] == [
        f"/{key}/close?identifierType=alias" for key in (first, test)
    ]
    assert {headers["Authorization"] for headers, _ in receiver.requests} == {f"GenieKey {KEY}"}


@pytest.mark.parametrize(
    "url",
    [
        "https://env.api.powerplatform.com/powerautomate/automations/direct/workflows/id1/triggers/manual/paths/invoke"
        "?api-version=1&sig=signature",
        "workflows://env.api.powerplatform.com/id1/signature",
    ],
)
def test_teams_gets_the_current_path_and_a_clickable_link(harness, receiver, url):
    harness.save_channel(url=url, type="apprise")
    delivery.send_test_message(harness.db, "team", harness.now)
    assert receiver.paths[0].startswith("/powerautomate/automations/direct/workflows/id1/")
    text = receiver.received[0]["attachments"][0]["content"]["body"][-1]["text"]
    assert text.endswith(f"[Open in Dagwatch]({harness.db.settings.public_url}/incidents)")
