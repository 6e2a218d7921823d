"""A message, its destination, and the errors of sending it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import unquote

import httpx2

from dagwatch.alerts.notifications.policy import NotificationEvent
from dagwatch.connectors.retry import RequestError, parse_retry_after
from dagwatch.domain.masking import mask_head

ChannelType = Literal["apprise", "webhook"]
TIMEOUT_S = 15
# A receiver may return 401 or 404 during a deployment, so only a rejection of the message itself is permanent.
PERMANENT_STATUSES = frozenset({400, 410, 413, 422})


@dataclass(frozen=True)
class ChannelTarget:
    type: ChannelType
    url: str = field(repr=False)
    secret: str = field(default="", repr=False)


@dataclass(frozen=True)
class Message:
    # The same on every attempt, so that a receiver can deduplicate.
    id: str
    event: NotificationEvent
    title: str
    text: str
    link: str
    # The incident's dedup keys in this channel. A merge or a new error adds one, and the last is the current one.
    threads: list[str]
    incident: dict[str, Any] | None = None
    # The ids of the incidents that a "summary" message covers.
    summarized: list[int] = field(default_factory=list)
    # The ids of the alerts that the channel is told of for the first time, or that have changed.
    announced: list[int] = field(default_factory=list)
    # Opens the incident and acknowledges it, after sign-in.
    acknowledge_link: str | None = None


def post_body(url: str, body: bytes, headers: Mapping[str, str]) -> None:
    """Post a JSON `body`. Raise RequestError unless the status is 2xx."""
    try:
        headers = {"Content-Type": "application/json", **headers}
        with httpx2.stream("POST", url, content=body, headers=headers, timeout=TIMEOUT_S) as response:
            pass
    except httpx2.TimeoutException as error:
        raise RequestError(f"The receiver did not respond within {TIMEOUT_S} s.", is_retryable=True) from error
    # IDNA encoding raises UnicodeError for a host name with an empty label.
    except (httpx2.HTTPError, UnicodeError) as error:
        reason = f"Could not reach the receiver: {redact_secrets(str(error), url)}"
        raise RequestError(reason, is_retryable=True) from error
    if not response.is_success:
        raise build_response_error(f"The receiver responded with HTTP {response.status_code}.", response)


def build_response_error(
    reason: str, response: httpx2.Response, permanent_statuses: frozenset[int] = PERMANENT_STATUSES
) -> RequestError:
    is_retryable = response.status_code not in permanent_statuses
    return RequestError(
        reason, response.status_code, is_retryable=is_retryable, retry_after_s=parse_retry_after(response)
    )


def redact_secrets(text: str, url: str) -> str:
    """Any long part of a channel's `url` may be a token."""
    for part in sorted(re.split(r"[/:@?&=]", url)[1:], key=len, reverse=True):
        if len(part) >= 6:
            text = text.replace(part, "***").replace(unquote(part), "***")
    return mask_head(text, 500)
