"""Retries HTTP requests with exponential backoff, honouring Retry-After."""

from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx2
import tenacity

from dagwatch.domain.errors import UpstreamError
from dagwatch.domain.retries import compute_backoff

INITIAL_BACKOFF_S = 0.5
MAX_RETRY_AFTER_S = 120


class RequestError(UpstreamError):
    """`status_code` is None if there was no response. If `is_retryable`, retry no sooner than `retry_after_s`."""

    def __init__(
        self, message: str, status_code: int | None = None, *, is_retryable: bool = False, retry_after_s: float = 0
    ):
        super().__init__(message)
        self.status_code = status_code
        self.is_retryable = is_retryable
        self.retry_after_s = retry_after_s


def parse_retry_after(response: httpx2.Response) -> float:
    header_value = response.headers.get("retry-after", "0")
    try:
        return (
            int(header_value)
            if header_value.isdecimal()
            else (parsedate_to_datetime(header_value) - datetime.now(UTC)).total_seconds()
        )
    except TypeError, ValueError:
        return 0


def call_with_retries[T](send_request: Callable[[], T], max_retries: int) -> T:
    def should_retry(error: BaseException) -> bool:
        return isinstance(error, RequestError) and error.is_retryable and error.retry_after_s <= MAX_RETRY_AFTER_S

    def compute_delay_s(state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        requested_delay_s = error.retry_after_s if isinstance(error, RequestError) else 0
        backoff = compute_backoff(state.attempt_number, initial_s=INITIAL_BACKOFF_S, max_s=MAX_RETRY_AFTER_S)
        return max(requested_delay_s, backoff.total_seconds())

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(should_retry),
        stop=tenacity.stop_after_attempt(max_retries + 1),
        wait=compute_delay_s,
        reraise=True,
    )(send_request)
