"""Fetches a user's identity and current permissions from Dagwatch."""

from __future__ import annotations

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from dagwatch_airflow import settings
from dagwatch_airflow.client import Client, ServerError
from dagwatch_airflow.error_handling import log
from dagwatch_airflow.sign_in.policy import VIEW, Grants

# Dagwatch sends its token in this header, in addition to the credentials that Airflow accepts without this sign-in.
KEY_HEADER = "dagwatch-key"
TOKEN_PREFIX = "dw_"
CACHE_TTL_S = 5
_MAX_SECRET_LENGTH = 2000
_UNAVAILABLE_MESSAGE = (
    "Access is denied because Airflow cannot check permissions with Dagwatch. See the Airflow web server log."
)


class AuthError(Exception):
    """An authentication or authorization failure. The message is shown to the user."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Identity:
    subject: str = field(repr=False)
    name: str
    grants: Grants = field(default_factory=Grants)


class IdentityClient:
    def __init__(self) -> None:
        self._client: Client | None = None
        self._unavailable_until = 0.0
        self._cache: dict[tuple[str, str], tuple[float, Any]] = {}

    def get_by_subject(self, subject: str) -> Identity:
        return self._get_identity("subject", subject)

    def get_by_token(self, token: str) -> Identity:
        return self._get_identity("token", token)

    def redeem_code(self, code: str, verifier: str) -> Identity:
        payload = self._send_request("handover", "visitor", code=code, verifier=verifier)
        return _authorize_identity(
            payload, "The authorization code is already used, has expired, or belongs to another browser."
        )

    def get_authorization_url(self) -> str:
        return str(self._send_request("handover", "url"))

    def _get_identity(self, kind: str, secret: str) -> Identity:
        requested_at = time.monotonic()
        expires_at, payload = self._cache.get((kind, secret), (0.0, None))
        if requested_at >= expires_at:
            payload = self._send_request("visitor", "visitor", **{kind: secret})
            # An entry can hold thousands of DAG ids, so expired ones are evicted. Other threads write to the cache.
            self._cache = {key: entry for key, entry in self._cache.copy().items() if entry[0] > requested_at}
            self._cache[kind, secret] = requested_at + CACHE_TTL_S, payload
        return _authorize_identity(
            payload, "Unknown Dagwatch session or API token. A source's push token is not an API token."
        )

    def _send_request(self, path: str, expected_key: str, **secrets: str) -> Any:
        # These values are untrusted. They must not cause an error response from Dagwatch, which counts as an outage.
        if any(len(secret) > _MAX_SECRET_LENGTH or not secret.isascii() for secret in secrets.values()):
            raise AuthError(401, "The Dagwatch token or authorization code is malformed.")
        # Waiting for an unavailable server on every request would exhaust Airflow's workers.
        if time.monotonic() < self._unavailable_until:
            raise AuthError(503, _UNAVAILABLE_MESSAGE)
        try:
            client = self._client = self._client or _create_client()
            body = json.dumps(secrets).encode() if secrets else None
            return client.request_json(path, body, expected_key=expected_key)[expected_key]
        except (ServerError, settings.SettingsError) as error:
            log.error("Rejecting all users, because the identity request to Dagwatch failed: %s", error)
            self._client, self._unavailable_until = None, time.monotonic() + CACHE_TTL_S
            raise AuthError(503, _UNAVAILABLE_MESSAGE) from None


def _create_client() -> Client:
    # A separate thread, because reading a Variable closes the calling thread's database session.
    with ThreadPoolExecutor(1) as executor:
        plugin_settings = executor.submit(settings.load_settings, with_options=False).result()
    if plugin_settings is None:
        raise settings.SettingsError(settings.NOT_CONFIGURED_MESSAGE.format(connection=settings.get_connection_id()))
    return Client(plugin_settings, timeout_s=10)


def _authorize_identity(payload: Any, unknown_message: str) -> Identity:
    if payload is None:
        raise AuthError(401, unknown_message)
    # A server that predates teams omits team_dag_ids.
    team_dag_ids = {permission: frozenset(ids) for permission, ids in payload.get("team_dag_ids", {}).items()}
    grants = Grants(tuple(payload["permissions"]), team_dag_ids)
    if not grants.can_list("dag"):
        raise AuthError(
            403,
            f"Airflow needs the permission {VIEW}, for all pipelines or for a team that owns one of its DAGs. "
            "An administrator grants it in Dagwatch.",
        )
    return Identity(payload["subject"], payload["name"], grants)
