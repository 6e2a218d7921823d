"""Sends one message: as a signed JSON webhook, or through Apprise."""

import base64
import hashlib
import hmac
import json
from dataclasses import replace
from datetime import datetime

import httpx2

from dagwatch.alerts.notifications.messages import ChannelTarget, Message, post_body
from dagwatch.connectors.retry import RequestError
from dagwatch.domain.errors import FieldError
lazy from dagwatch.alerts.notifications.apprise_transport import create_service, send_with_apprise

# How many alerts a webhook's body lists after the receiver has rejected it as too large.
REDUCED_ALERT_COUNT = 10


def describe_target(target: ChannelTarget) -> str:
    """Validate `target` and return a service name that contains no secrets."""
    if target.type == "apprise":
        return str(create_service(target.url).service_name)
    try:
        url = httpx2.URL(target.url)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise FieldError("url", "a webhook URL must start with https:// or http://.")
    if not target.secret:
        raise FieldError("secret", "a webhook requires a secret for signing its messages.")
    return f"Webhook at {url.host}"


def send_message(target: ChannelTarget, message: Message, now: datetime) -> None:
    """Raise RequestError if the message was not accepted."""
    if target.type == "apprise":
        send_with_apprise(target.url, message)
        return
    try:
        _post_signed_webhook(target, message, now)
    except RequestError as error:
        if error.status_code != httpx2.codes.CONTENT_TOO_LARGE or not message.incident:
            raise
        incident = message.incident | {"alerts": message.incident["alerts"][:REDUCED_ALERT_COUNT], "error": None}
        _post_signed_webhook(target, replace(message, incident=incident), now)


def _post_signed_webhook(target: ChannelTarget, message: Message, now: datetime) -> None:
    body = json.dumps(vars(message), separators=(",", ":")).encode()
    timestamp = str(int(now.timestamp()))
    digest = hmac.digest(target.secret.encode(), f"{message.id}.{timestamp}.".encode() + body, hashlib.sha256)
    signature = f"v1,{base64.b64encode(digest).decode()}"
    post_body(
        target.url, body, {"Webhook-Id": message.id, "Webhook-Timestamp": timestamp, "Webhook-Signature": signature}
    )
