"""Sends a message through Apprise. A pager's alert is triggered and resolved under the incident's dedup key."""

import json
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote

import httpx2
import requests
from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType
from apprise.conversion import text_to_markdown
from apprise.exception import AppriseImproperlyConfigured
from apprise.plugins.jira import JIRA_API_LOOKUP
from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP

from dagwatch.alerts.notifications.messages import (
    PERMANENT_STATUSES,
    Message,
    build_response_error,
    post_body,
    redact_secrets,
)
from dagwatch.connectors.retry import RequestError
from dagwatch.domain.errors import FieldError

# By the class name of each pager's plugin, the attribute that identifies an alert.
DEDUP_KEY_ATTRIBUTES = {
    "NotifyAmonit": "alias",
    "NotifyFireHydrant": "dedup",
    "NotifyGoAlert": "dedup",
    "NotifyILert": "dedup",
    "NotifyIncidentIO": "dedup",
    "NotifyJira": "alias",
    "NotifyOpsgenie": "alias",
    "NotifyOpsiMate": "dedup",
    "NotifyPagerDuty": "dedup",
    "NotifyPagerTree": "thirdparty",
    "NotifySIGNL4": "external_id",
    "NotifySplunk": "entity_id",
    "NotifySquadcast": "dedup",
    "NotifyTeamPager": "dedup",
}
# Apprise can close an alert of these services only if the same plugin instance has created it.
_ALERT_URLS_BY_REGION = {"NotifyJira": JIRA_API_LOOKUP, "NotifyOpsgenie": OPSGENIE_API_LOOKUP}
MIN_BODY_CHARS_FOR_TWO_LINKS = 400

_responses: ContextVar[list[httpx2.Response] | None] = ContextVar("responses", default=None)
_send_request = requests.Session.send


def _send_and_record(session: requests.Session, request: requests.PreparedRequest, **options: Any) -> requests.Response:
    response = _send_request(session, request, **options)
    if (responses := _responses.get()) is not None:
        headers = {b"Retry-After": response.headers.get("Retry-After", "0").encode(errors="replace")}
        responses.append(httpx2.Response(response.status_code, headers=headers))
    return response


# Apprise reports neither the status nor the Retry-After header of a failed request, and has no hook for them.
requests.Session.send = _send_and_record  # type: ignore[assignment]


def create_service(url: str) -> NotifyBase:
    # Without a service_timeout, Apprise sends on the caller's thread and not on a pool that hanging channels can fill.
    asset = AppriseAsset(
        app_id="Dagwatch",
        app_desc="Dagwatch",
        image_url_mask="",
        image_url_logo="",
        http_redirects=False,
        async_mode=False,
        service_timeout=0,
    )
    try:
        service = Apprise.instantiate(url, asset=asset, suppress_exceptions=False)
    except (AppriseImproperlyConfigured, TypeError, ValueError) as error:
        if "~From~" in str(error):
            raise FieldError(
                "url", "The URL needs the sender's email address. Add from=ADDRESS to its query."
            ) from None
        raise FieldError("url", redact_secrets(str(error), url)) from None
    if service is None:
        raise FieldError(
            "url",
            "Apprise does not recognise this URL. It should look like slack://TOKEN_A/TOKEN_B/TOKEN_C, "
            "pagerduty://INTEGRATION_KEY@API_KEY or mailtos://USER:PASSWORD@HOST?from=ADDRESS&to=ADDRESS.",
        )
    # A Power Platform host serves only the current path, which Apprise uses only on request.
    if _is_teams(service) and "platform." in (service.host or "") and not vars(service)["power_automate"]:
        return create_service(f"{url}{'&' if '?' in url else '?'}pa=yes")
    return service


def send_with_apprise(url: str, message: Message) -> None:
    service = create_service(url)
    key_attribute = DEDUP_KEY_ATTRIBUTES.get(type(service).__name__)
    if key_attribute is None:
        notify_type = {"resolved": NotifyType.SUCCESS, "test": NotifyType.INFO}.get(message.event, NotifyType.FAILURE)
        _notify(service, url, message, notify_type)
        return
    # The default action of some plugins would trigger a new alert for a "resolved" message.
    vars(service).update(action="map", click=message.link)
    if message.event != "resolved":
        setattr(service, key_attribute, message.threads[-1])
        _notify(service, url, message, NotifyType.FAILURE)
    # A test triggers a real alert, which must not stay open.
    for dedup_key in message.threads if message.event in ("resolved", "test") else ():
        setattr(service, key_attribute, dedup_key)
        if alert_urls := _ALERT_URLS_BY_REGION.get(type(service).__name__):
            options = vars(service)
            close_url = f"{alert_urls[options['region_name']]}/{quote(dedup_key)}/close?identifierType=alias"
            body = json.dumps({"source": "Dagwatch", "note": message.text}).encode()
            post_body(close_url, body, {"Authorization": f"GenieKey {options['apikey']}"})
        else:
            _notify(service, url, message, NotifyType.SUCCESS)


def _is_teams(service: NotifyBase) -> bool:
    return type(service).__name__ == "NotifyWorkflows"


def _format_body(service: NotifyBase, message: Message) -> tuple[str, str, NotifyFormat]:
    """Return the title, the body and its format. A service truncates long text at the end, where the link is."""
    title, text = (
        (message.title, message.text) if service.title_maxlen > 0 else ("", f"{message.title}\n{message.text}")
    )
    links = {"Open in Dagwatch": message.link}
    # A short message, such as an SMS, has room for only one link.
    if message.acknowledge_link and service.body_maxlen >= MIN_BODY_CHARS_FOR_TWO_LINKS:
        links["Acknowledge"] = message.acknowledge_link
    if _is_teams(service):
        # Escaping a link as text would make it unclickable.
        footer = "".join(f"\n\n[{label}]({link})" for label, link in links.items())
        markdown = text_to_markdown(text)  # type: ignore[no-untyped-call]
        return title, markdown[: service.body_maxlen - len(footer)] + footer, NotifyFormat.MARKDOWN
    footer = f"\n{message.link}" + "".join(f"\n{label}: {link}" for label, link in list(links.items())[1:])
    # The margin is for the escaping that some services add.
    max_text_length = max(service.body_maxlen - len(footer) - min(service.body_maxlen // 10, 100), 0)
    return title, (text[:max_text_length] + footer).lstrip(), NotifyFormat.TEXT


def _notify(service: NotifyBase, url: str, message: Message, notify_type: NotifyType) -> None:
    title, body, body_format = _format_body(service, message)
    responses: list[httpx2.Response] = []
    with (
        _responses.set(responses),
        Apprise(service).notify(body, title, notify_type, body_format=body_format) as result,
    ):
        if result:
            return
        reason = " ".join(entry.message for entry in result.logs()) or "The service did not accept the message."
    if failures := [response for response in responses if not response.is_success]:
        # These services answer 404 for a webhook or channel that has been deleted.
        raise build_response_error(redact_secrets(reason, url), failures[-1], PERMANENT_STATUSES | {404})
    raise RequestError(redact_secrets(reason, url), is_retryable=True)
