"""The authorization-code flow between Airflow and Dagwatch, independent of any web framework.

The browser stores a secret, the verifier, in a cookie. Dagwatch binds the authorization code to the verifier's digest,
so no other browser can redeem the code.
"""

from __future__ import annotations

import hashlib
import secrets
from dataclasses import dataclass, field
from html import escape
from urllib.parse import quote, urlencode, urlsplit

from dagwatch_airflow.sign_in.identity_client import AuthError, Identity, IdentityClient

VERIFIER_COOKIE = "dagwatch_verifier"
# Long enough for the user to sign in to Dagwatch during the flow.
COOKIE_LIFETIME_S = 900
_RETRY_STATE_PREFIX = "again:"
_MAX_PATH_LENGTH = 1000


@dataclass(frozen=True)
class FlowResponse:
    """The HTTP response to the browser: a redirect if `location` is set, otherwise an HTML page."""

    status: int = 303
    location: str | None = None
    html: str = ""
    verifier: str | None = field(default=None, repr=False)
    identity: Identity | None = None

    @property
    def headers(self) -> dict[str, str]:
        return {"Cache-Control": "no-store", **({"Location": self.location} if self.location else {})}


def redirect_to_login(
    identity_client: IdentityClient, base_path: str, next_url: str, verifier: str | None, *, is_retry: bool = False
) -> FlowResponse:
    next_path = _sanitize_redirect_url(next_url, base_path)
    # Tabs that sign in concurrently share the cookie, so an existing verifier is reused.
    verifier = verifier or secrets.token_urlsafe(32)
    query = {
        "challenge": hashlib.sha256(verifier.encode()).hexdigest(),
        "state": _RETRY_STATE_PREFIX * is_retry + next_path,
    }
    try:
        return FlowResponse(location=f"{identity_client.get_authorization_url()}&{urlencode(query)}", verifier=verifier)
    except AuthError as error:
        return _render_message_page(error.status, str(error), next_path, "Try again")


def handle_callback(
    identity_client: IdentityClient, base_path: str, code: str, state: str, verifier: str | None
) -> FlowResponse:
    next_path = _sanitize_redirect_url(state.removeprefix(_RETRY_STATE_PREFIX), base_path)
    if not verifier:
        if state.startswith(_RETRY_STATE_PREFIX):
            return _render_message_page(400, "Signing in to Airflow requires cookies.", next_path, "Try again")
        # The flow started under another hostname, such as localhost, or the cookie has expired.
        return redirect_to_login(identity_client, base_path, next_path, None, is_retry=True)
    try:
        return FlowResponse(location=next_path, identity=identity_client.redeem_code(code, verifier))
    except AuthError as error:
        return _render_message_page(error.status, str(error), next_path, "Try again")


def render_signed_out_page(base_path: str) -> FlowResponse:
    message = "You have signed out of Airflow. No password is needed to sign in again until you sign out of Dagwatch."
    return _render_message_page(200, message, base_path, "Open Airflow")


def _sanitize_redirect_url(url: str, base_path: str) -> str:
    """Returns only the path and query of `url`, to prevent an open redirect. Falls back to `base_path`."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return base_path
    path = quote(f"/{parts.path.lstrip('/')}?{parts.query}".rstrip("?"), safe="/?%&=+:@,;~", errors="replace")
    return path if path.startswith(base_path) and len(path) <= _MAX_PATH_LENGTH else base_path


def _render_message_page(status: int, message: str, link: str, label: str) -> FlowResponse:
    html = (
        '<!doctype html><html lang="en"><title>Airflow</title><meta name="color-scheme" content="light dark">'
        '<meta name="viewport" content="width=device-width">'
        '<body style="font: 16px/1.5 system-ui; max-width: 32em; margin: 20vh auto; padding: 0 1em">'
        f'<p>{escape(message)}</p><a href="{escape(link)}">{label}</a></body></html>'
    )
    return FlowResponse(status, html=html)
