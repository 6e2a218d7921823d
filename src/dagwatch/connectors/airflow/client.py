"""HTTP client for one Airflow: API version detection, authentication, retries and actionable error messages."""

import re
import ssl
import threading
import time
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any, Self
from urllib.parse import quote, urlsplit

import httpx2
import msgspec

from dagwatch.connectors.retry import RequestError, call_with_retries, parse_retry_after
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.json_repair import decode_with_repair
from dagwatch.domain.masking import mask_head
from dagwatch.domain.sources import Credentials, normalize_url

Row = dict[str, Any]

MAX_RESPONSE_BYTES = 64 * 2**20
# This many consecutive timeouts indicate a problem with Airflow, not with one request.
MAX_CONSECUTIVE_TIMEOUTS = 8

# Users often paste the URL of a UI page or API endpoint instead of the base URL.
_PAGE_PATH_PATTERN = re.compile(r"/(api/v[12](/.*)?|home|(auth/)?login|dags(/.*)?)/?$")


class AirflowError(RequestError):
    """A request to Airflow failed."""


class AirflowUnavailableError(AirflowError):
    """Airflow is down or rejects the credentials, so other requests would fail too."""


def normalize_airflow_url(url: str) -> str:
    """Returns the base URL of an Airflow, given the URL of any of its pages."""
    parts = urlsplit(normalize_url(url))
    try:
        httpx2.URL(parts.geturl()).raw_host.decode().encode("idna")
    except (httpx2.InvalidURL, ValueError) as error:
        raise DagwatchError(f"The URL is not valid: {error}.", field="url") from None
    return parts._replace(path=_PAGE_PATH_PATTERN.sub("", parts.path)).geturl()


def create_ssl_context(ca_pem: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(cadata=ca_pem)
    except (ssl.SSLError, TypeError, ValueError) as error:
        raise DagwatchError(
            "The CA certificate must be PEM text: -----BEGIN CERTIFICATE-----…", field="options.ca_certificate"
        ) from error
    return context


def build_api_path(*segments: str | int) -> str:
    """Escapes each segment, so that an id containing `/` or `..` cannot select another endpoint."""
    escaped = (quote(str(segment), safe="") for segment in segments)
    return "".join("/" + (part if part.strip(".") else part.replace(".", "%2E")) for part in escaped)


class AirflowClient:
    """A thread-safe context manager. A correct `version_hint` saves one request during version detection."""

    def __init__(
        self,
        url: str,
        credentials: Credentials | None,
        ca_certificate: str | None = None,
        *,
        retries: int = 3,
        timeout_s: float = 60,
        version_hint: str | None = None,
        key: str | None = None,
    ) -> None:
        self.url = normalize_airflow_url(url)
        self._credentials = credentials or Credentials.model_construct()
        self.max_retries = retries
        self.timeout_s = timeout_s
        self.version_text = version_hint or "3"
        self._skew_s = self._measured_skew_s = 0.0
        self._bearer_token = self._credentials.token
        self._is_authenticated = False
        self._timeout_count = 0
        self._token_lock = threading.Lock()
        # Redirects are not followed, so that credentials are sent only to the host they were entered for.
        self._http = httpx2.Client(
            verify=create_ssl_context(ca_certificate) if ca_certificate else True,
            timeout=httpx2.Timeout(timeout_s, connect=min(timeout_s, 10)),
            headers={"Accept": "application/json", "User-Agent": "dagwatch"},
        )
        if key:
            # An Airflow that uses Dagwatch for sign-in accepts this key instead of credentials. Others ignore it.
            self._http.headers["Dagwatch-Key"] = key

    def __enter__(self) -> Self:
        try:
            self._detect_version()
            self._refresh_token(None)
        except BaseException:
            self._http.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(int(number) for number in re.findall(r"\d+", self.version_text)[:3])

    @property
    def is_v3(self) -> bool:
        return self.version >= (3,)

    def get_current_time(self) -> datetime:
        """Returns the time on Airflow's clock, which its API filters and the plugin use."""
        return datetime.now(UTC) + timedelta(seconds=self._skew_s)

    def set_clock_skew(self, previous_skew_s: float) -> float:
        """Sets and returns the number of seconds by which Airflow's clock is ahead of the local clock.

        The Date header has a resolution of 1 s and may be slightly stale. `previous_skew_s`, or else 0, is used if
        it is within 5 s of the measured skew, so that a later sync never gets an earlier timestamp.
        """
        candidates = (previous_skew_s, 0.0, self._measured_skew_s)
        self._skew_s = next(skew_s for skew_s in candidates if abs(self._measured_skew_s - skew_s) <= 5)
        return self._skew_s

    def get(self, api_path: str, **query: Any) -> Row:
        return self.request("GET", api_path, query=query, retry=True)

    def get_or_none(self, api_path: str) -> Row | None:
        """Returns None on HTTP 404."""
        try:
            return self.get(api_path)
        except AirflowError as error:
            if error.status_code != 404:
                raise
            return None

    def request(
        self, method: str, api_path: str, body: object = None, *, query: Row | None = None, retry: bool = False
    ) -> Row:
        """Returns the JSON response body, or {} if it is empty. Pass `retry=True` only for read-only requests."""

        def fetch_json() -> Row:
            return self._parse_json(self.send_request(method, api_path, json=body, params=query or None))

        try:
            response_body = call_with_retries(fetch_json, self.max_retries if retry else 0)
        except AirflowError as error:
            is_timeout = error.is_retryable and error.status_code in (None, 504)
            self._timeout_count = self._timeout_count + 1 if is_timeout else 0
            if self._timeout_count >= MAX_CONSECUTIVE_TIMEOUTS:
                raise AirflowUnavailableError(str(error), error.status_code, is_retryable=True) from error
            raise
        self._timeout_count = 0
        return response_body

    def send_request(self, method: str, api_path: str, *, stream: bool = False, **options: Any) -> httpx2.Response:
        """Sends one authenticated request. With `stream=True`, the caller must close the response."""
        url = f"{self.url}/api/{'v2' if self.is_v3 else 'v1'}{api_path}"
        bearer_token = self._bearer_token
        response = self._send_once(method, url, stream, **options)
        if response.status_code == 401 and self._is_authenticated and bearer_token != self._credentials.token:
            response.close()
            self._refresh_token(bearer_token)
            response = self._send_once(method, url, stream, **options)
        if not response.is_success:
            response.close()
            raise self._build_status_error(response)
        self._is_authenticated = True
        return response

    def _detect_version(self) -> None:
        failed_responses = []
        for api_version in ("v2", "v1") if self.is_v3 else ("v1", "v2"):

            def request_version(url: str = f"{self.url}/api/{api_version}/version") -> httpx2.Response:
                response = self._send_once("GET", url)
                if response.status_code == 429 or response.is_server_error:
                    raise self._build_status_error(response)
                return response

            response = call_with_retries(request_version, self.max_retries)
            with suppress(AirflowError):
                version = str(self._parse_json(response).get("version")) if response.is_success else ""
                if re.match(r"\d+\.\d+", version):
                    self.version_text = version
                    self._measure_clock_skew(response)
                    return
            failed_responses.append(response)
        for response in failed_responses:
            if response.status_code != 404:
                raise self._build_non_api_error(response) if response.is_success else self._build_status_error(response)
        raise AirflowUnavailableError(
            f"There is no Airflow API at {self.url}. Use the URL of Airflow's home page, with its path prefix if "
            "it has one, and check that no proxy blocks /api/."
        )

    def _measure_clock_skew(self, response: httpx2.Response) -> None:
        with suppress(KeyError, TypeError, ValueError):
            airflow_time = parsedate_to_datetime(response.headers["date"])
            self._measured_skew_s = (airflow_time - datetime.now(UTC)).total_seconds()
            self.set_clock_skew(0)

    def _refresh_token(self, expired_token: str | None) -> None:
        with self._token_lock:
            if not self.is_v3 or not self._credentials.username or self._bearer_token != expired_token:
                return
            credentials = {"username": self._credentials.username, "password": self._credentials.password or ""}

            def request_token() -> str:
                response = self._send_once("POST", f"{self.url}/auth/token", json=credentials)
                if response.status_code in (404, 405):
                    raise AirflowUnavailableError(
                        "This Airflow's auth manager does not accept passwords. Use a bearer token."
                    )
                if response.status_code in (400, 401, 403):
                    raise AirflowUnavailableError(
                        f"Airflow rejected the password of user {self._credentials.username!r}. "
                        "Check the username and password.",
                        401,
                    )
                if not response.is_success:
                    raise self._build_status_error(response)
                return str(self._parse_json(response).get("access_token"))

            self._bearer_token = call_with_retries(request_token, self.max_retries)

    def _send_once(self, method: str, url: str, stream: bool = False, **options: Any) -> httpx2.Response:
        request = self._http.build_request(method, url, **options)
        basic_auth = None
        if self._bearer_token:
            if not (self._bearer_token.isascii() and self._bearer_token.isprintable()):
                raise AirflowUnavailableError(
                    "The token contains non-ASCII or non-printable characters. Paste it again."
                )
            request.headers["Authorization"] = f"Bearer {self._bearer_token.strip().removeprefix('Bearer ')}"
        elif self._credentials.username:
            basic_auth = httpx2.BasicAuth(self._credentials.username, self._credentials.password or "")
        try:
            response = self._http.send(request, auth=basic_auth, stream=True)
            return response if stream and response.is_success else self._read_body(response)
        except httpx2.HTTPError as error:
            raise self._build_transport_error(error) from error

    def _read_body(self, response: httpx2.Response) -> httpx2.Response:
        """Limits the body's size and total read time. httpx2's timeout applies per read, so a slow stream evades it."""
        body, deadline = bytearray(), time.monotonic() + self.timeout_s
        with closing(response):
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_RESPONSE_BYTES:
                    raise AirflowError(f"The response from {self.url} exceeds {MAX_RESPONSE_BYTES >> 20} MB.")
                if time.monotonic() > deadline:
                    raise httpx2.ReadTimeout(f"The response body was incomplete after timeout_s={self.timeout_s:g}.")
        response.headers.pop("content-encoding", None)
        return httpx2.Response(
            response.status_code, headers=response.headers, content=bytes(body), request=response.request
        )

    def _parse_json(self, response: httpx2.Response) -> Row:
        try:
            response_body = decode_with_repair(response.content or b"{}", msgspec.json.decode)
        except ValueError, RecursionError:
            raise self._build_non_api_error(response) from None
        return response_body if isinstance(response_body, dict) else {"items": response_body}

    def _build_non_api_error(self, response: httpx2.Response) -> AirflowError:
        content = "a web page" if response.content.lstrip().startswith(b"<") else "unexpected content"
        return AirflowUnavailableError(
            f"{self.url} returned {content} instead of an Airflow API response. Check the URL. If Airflow is behind a "
            "proxy or single sign-on, allow /api/ and /auth/token through it, or use a token that it accepts."
        )

    def _build_transport_error(self, error: httpx2.HTTPError) -> AirflowError:
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLError):
            cause = cause.__cause__ or cause.__context__
        if isinstance(cause, ssl.SSLCertVerificationError):
            return AirflowUnavailableError(
                f"The certificate of {self.url} is not trusted ({cause.verify_message or cause}). "
                "If a private CA signed it, provide that CA's certificate; otherwise check the host name and expiry."
            )
        if isinstance(error, httpx2.ConnectError) and cause and not isinstance(cause, ssl.SSLEOFError):
            return AirflowUnavailableError(f"The TLS handshake with {self.url} failed. Check the port, or try http://.")
        if isinstance(error, httpx2.ReadTimeout):
            return AirflowError(
                f"Timed out: {self.url} did not respond within {self.timeout_s:g} s. "
                "Check that Airflow's web server and database are not overloaded.",
                is_retryable=True,
            )
        return AirflowUnavailableError(
            f"Cannot reach {self.url} ({str(error) or 'timed out'}). "
            "Check the URL, that Airflow is running, and that no firewall blocks the connection.",
            is_retryable=True,
        )

    def _build_status_error(self, response: httpx2.Response) -> AirflowError:
        status_code, request_line = response.status_code, f"{response.request.method} {response.request.url.path}"
        if response.is_redirect:
            redirect_url = response.headers.get("location", "").partition("?")[0]
            return AirflowUnavailableError(
                f"{self.url} redirects to {redirect_url}. If that is Airflow's URL, use it instead. If it is a sign-in "
                "page, allow /api/ and /auth/token through the proxy, or use a token that it accepts.",
                status_code,
            )
        try:
            response_body = self._parse_json(response)
        except AirflowError as error:
            if status_code in (401, 403):
                return error
            response_body = {}
        detail = mask_head(
            str(response_body.get("detail") or response_body.get("title") or response.reason_phrase), 500
        )
        if status_code == 401 or (status_code == 403 and not self._is_authenticated):
            return self._build_auth_error(status_code)
        if status_code == 403:
            return AirflowError(
                f"Airflow returned HTTP 403 for {request_line}. Give Dagwatch's Airflow user a role that allows it.",
                status_code,
            )
        message = f"Airflow returned HTTP {status_code} for {request_line}: {detail.rstrip('.')}."
        if status_code == 429 or response.is_server_error:
            suggestion = "Poll less often." if status_code == 429 else "See the log of Airflow's web server."
            error_class = AirflowUnavailableError if status_code in (429, 502, 503) else AirflowError
            return error_class(
                f"{message} {suggestion}", status_code, is_retryable=True, retry_after_s=parse_retry_after(response)
            )
        return AirflowError(message, status_code)

    def _build_auth_error(self, status_code: int) -> AirflowError:
        if self._credentials.token:
            explanation = "rejected the token. Check that it has not expired and that its user may read DAGs"
        elif not self._credentials.username:
            explanation = "requires authentication. Provide a username and password, or a bearer token"
        elif self.is_v3:
            explanation = f"denied access to user {self._credentials.username!r}. Give that user a role that allows it"
        else:
            # Airflow 2 returns the same response for a wrong password, a missing role and disabled basic auth.
            explanation = (
                f"rejected user {self._credentials.username!r}. Check the password, the user's role, and that the API "
                "accepts passwords: add airflow.api.auth.backend.basic_auth to [api] auth_backends (off by default)"
            )
        return AirflowUnavailableError(f"Airflow {explanation}.", status_code)
