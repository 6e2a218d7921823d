"""HTTP client for the Dagwatch server."""

from __future__ import annotations

import gzip
import json
from collections.abc import Iterable
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

from dagwatch_airflow.error_handling import log
from dagwatch_airflow.facts import FORMAT_VERSION, Fact, encode_facts, get_utc_now
from dagwatch_airflow.settings import Settings
from dagwatch_airflow.spool import MAX_BATCH_BYTES

# Small enough that storing one batch does not delay an urgent batch on the server.
_MAX_BATCH_LINES = 2000
_HELP_BY_STATUS = {
    401: "The token is unknown or revoked. Create one with `dagwatch token create NAME --source SOURCE`.",
    403: "The token is not a source token. Create one with `dagwatch token create NAME --source SOURCE`.",
    404: "Check that the URL points to the Dagwatch server.",
}


class ServerError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class _NoRedirectHandler(HTTPRedirectHandler):
    """Disables redirects, so that the token is sent only to the configured host."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class Client:
    def __init__(self, settings: Settings, timeout_s: float = 20) -> None:
        self.settings = settings
        self._timeout_s = timeout_s
        self._opener = build_opener(_NoRedirectHandler)

    def request_json(self, path: str, body: bytes | None = None, *, expected_key: str) -> dict[str, Any]:
        """Calls a route under /api/v1/source/. Raises ServerError unless the response is JSON with `expected_key`."""
        url = self.settings.url
        headers = {"Authorization": f"Bearer {self.settings.token}", "Dagwatch-Format": str(FORMAT_VERSION)}
        if body is not None:
            headers |= {"Content-Type": "application/x-ndjson", "Content-Encoding": "gzip"}
            body = gzip.compress(body, compresslevel=3)
        # The server corrects the timestamps of a host whose clock is wrong.
        headers["Dagwatch-Sent-At"] = get_utc_now().isoformat()
        request = Request(f"{url}/api/v1/source/{path}", body, headers)
        try:
            with self._opener.open(request, timeout=self._timeout_s) as response:
                payload = json.load(response)
        except HTTPError as error:
            with error:
                message = f"{url} returned HTTP {error.code}. {_describe_http_error(error)}".strip()
            raise ServerError(message, error.code) from None
        except (OSError, HTTPException) as error:
            raise ServerError(f"Request to {url} failed: {getattr(error, 'reason', error)}") from None
        except ValueError:
            payload = None
        if not isinstance(payload, dict) or expected_key not in payload:
            raise ServerError(f"{url} did not return a Dagwatch response. Check for a proxy or a sign-in page.")
        return payload

    def get_source_info(self) -> dict[str, Any]:
        return self.request_json("whoami", expected_key="source")

    def send_lines(self, lines: list[bytes]) -> int:
        """Returns the number of lines that the server permanently rejected."""
        try:
            payload = self.request_json("facts?way=plugin", b"\n".join(lines) + b"\n", expected_key="accepted")
        except ServerError as error:
            if error.status != 413:
                raise
            if midpoint := len(lines) // 2:
                return self.send_lines(lines[:midpoint]) + self.send_lines(lines[midpoint:])
            payload = {"rejected": [{"error": f"{len(lines[0])} bytes exceed the server or proxy limit (HTTP 413)"}]}
        if rejected := payload.get("rejected", []):
            log.warning("Dagwatch rejected %d events. First error: %s", len(rejected), rejected[0].get("error"))
        return len(rejected)

    def send_facts(self, facts: Iterable[Fact]) -> int:
        """Sends `facts` in order, in batches. Returns the number of rejected facts."""
        batch: list[bytes] = []
        batch_bytes = rejected_count = 0
        for fact in facts:
            batch.append(encode_facts([fact]).rstrip())
            batch_bytes += len(batch[-1])
            if batch_bytes >= MAX_BATCH_BYTES or len(batch) >= _MAX_BATCH_LINES:
                rejected_count += self.send_lines(batch)
                batch, batch_bytes = [], 0
        return rejected_count + (self.send_lines(batch) if batch else 0)


def _describe_http_error(error: HTTPError) -> str:
    if location := error.headers.get("Location"):
        return f"It redirects to {location.partition('?')[0]}; configure the plugin with the final Dagwatch URL."
    if error.code in _HELP_BY_STATUS:
        return _HELP_BY_STATUS[error.code]
    try:
        return str(json.loads(error.read(2000))["detail"])
    except (OSError, HTTPException, ValueError, LookupError, TypeError):
        return ""
