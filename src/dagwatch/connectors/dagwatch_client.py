"""Sends facts to a Dagwatch server, authenticated with a source token."""

import gzip
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Self

import httpx2

from dagwatch.connectors.retry import RequestError, call_with_retries, parse_retry_after
from dagwatch.domain.facts import FORMAT_VERSION

MAX_RETRIES = 5
MAX_BATCH_BYTES = 1_000_000


class DagwatchClient:
    def __init__(self, url: str, token: str) -> None:
        self.url = url
        headers = {"Authorization": f"Bearer {token}", "Dagwatch-Format": str(FORMAT_VERSION)}
        self._http = httpx2.Client(
            base_url=f"{url}/api/v1/source", headers=headers, timeout=httpx2.Timeout(60, connect=10)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def send_facts(self, lines: Iterable[bytes], clock_offset: timedelta | None = None) -> list[str]:
        """Returns the error message for each fact that the server rejected. The server stores the other facts.

        `clock_offset` is how far the clock that dated the facts is ahead of the local clock, if that is known.
        """
        headers = {"Content-Encoding": "gzip", "Content-Type": "application/x-ndjson"}

        def send_batch(body: bytes) -> dict[str, Any]:
            if clock_offset is not None:
                headers["Dagwatch-Sent-At"] = (datetime.now(UTC) + clock_offset).isoformat()
            return self._send_request("POST", "/facts", params={"way": "extract"}, content=body, headers=headers)

        rejections = []
        for batch in _iter_batches(lines):
            response_body = call_with_retries(partial(send_batch, gzip.compress(batch, 3)), MAX_RETRIES)
            rejections += [str(item["error"]) for item in response_body["rejected"]]
        return rejections

    def request(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        return call_with_retries(lambda: self._send_request(method, path, **options), MAX_RETRIES)

    def _send_request(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        try:
            response = self._http.request(method, path, **options)
        except httpx2.HTTPError as error:
            is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            suggestion = "For a private CA, set SSL_CERT_FILE." if is_untrusted else "Check --server."
            message = f"Cannot reach Dagwatch at {self.url} ({str(error) or 'timed out'}). {suggestion}"
            raise RequestError(message, is_retryable=not is_untrusted) from error
        status = response.status_code
        try:
            response_body = dict(response.json())
        except TypeError, ValueError:
            response_body = {}
        if status == 204 or (response.is_success and response_body):
            return response_body
        if status in (401, 403):
            raise RequestError(
                f"Dagwatch at {self.url} rejected DAGWATCH_TOKEN. It must be a source token: "
                "create one with `dagwatch token create NAME --source SOURCE`."
            )
        if response.is_success or response.is_redirect or status in (404, 405):
            raise RequestError(f"{self.url} did not return a Dagwatch API response (HTTP {status}). Check --server.")
        raise RequestError(
            f"Dagwatch at {self.url} returned HTTP {status}: {response_body.get('detail', response.reason_phrase)}",
            is_retryable=status == 429 or response.is_server_error,
            retry_after_s=parse_retry_after(response),
        )


def _iter_batches(lines: Iterable[bytes]) -> Iterator[bytes]:
    batch = bytearray()
    for line in lines:
        if batch and len(batch) + len(line) > MAX_BATCH_BYTES:
            yield bytes(batch)
            batch.clear()
        batch += line + b"\n"
    if batch:
        yield bytes(batch)
