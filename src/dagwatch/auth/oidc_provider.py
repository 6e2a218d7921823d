"""Requests to the OpenID Connect provider."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx2
lazy from authlib.common.errors import AuthlibBaseError
lazy from authlib.integrations.starlette_client import OAuth
lazy from joserfc.errors import JoseError

from dagwatch.domain.errors import NotFoundError, UpstreamError
from dagwatch.settings import Settings

GRAPH_GROUPS_PATH = "/v1.0/me/transitiveMemberOf?$select=id&$top=999"
MAX_GRAPH_PAGES = 50


class ProviderError(UpstreamError):
    def __init__(self, message: str, code: str | None) -> None:
        super().__init__(message)
        # The OAuth error code, such as invalid_grant, if the provider sent one.
        self.code = code


@contextmanager
def open_provider_client(settings: Settings) -> Iterator[Any]:
    if not settings.oidc_issuer:
        raise NotFoundError("Single sign-on is not configured. Set DAGWATCH_OIDC_ISSUER.")
    try:
        yield OAuth().register(
            "provider",
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret and settings.oidc_client_secret.get_secret_value(),
            server_metadata_url=f"{settings.oidc_issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"code_challenge_method": "S256", "timeout": 10},
        )
    except (AuthlibBaseError, JoseError, httpx2.HTTPError, json.JSONDecodeError) as error:
        message = f"Signing in at {settings.oidc_issuer} failed: {error}"
        raise ProviderError(message, getattr(error, "error", None)) from None


def add_revalidation_scopes(scopes: str, metadata: Mapping[str, Any]) -> str:
    """Add the scopes that yield a refresh token and, from Entra ID, the groups that do not fit in an ID token."""
    additional_scopes = ["offline_access"] if "offline_access" in metadata.get("scopes_supported", []) else []
    if "msgraph_host" in metadata:
        additional_scopes.append("User.Read")
    return " ".join(dict.fromkeys([*scopes.split(), *additional_scopes]))


async def fetch_claims(provider: Any, token: Mapping[str, Any], groups_claim: str) -> dict[str, Any]:
    """Return the claims of the ID token in `token["userinfo"]`, with the user's groups if it omits them."""
    claims = dict(token.get("userinfo") or {})
    if groups_claim in claims or not (userinfo_url := provider.server_metadata.get("userinfo_endpoint")):
        return claims
    if groups_claim in claims.get("_claim_names", {}) and "tid" in claims:
        # Entra ID omits more than 200 groups. Its userinfo endpoint is on the Microsoft Graph host of its cloud.
        return claims | {groups_claim: await _fetch_graph_groups(provider, token, httpx2.URL(userinfo_url))}
    return dict(await provider.userinfo(token=token)) | claims


async def _fetch_graph_groups(provider: Any, token: Mapping[str, Any], userinfo_url: httpx2.URL) -> list[str]:
    group_ids: list[str] = []
    url, origin = str(userinfo_url.join(GRAPH_GROUPS_PATH)), str(userinfo_url.join("/"))
    for _ in range(MAX_GRAPH_PAGES):
        response = await provider.get(url, token=token)
        if not response.is_success:
            raise UpstreamError(
                f"Entra ID omitted your groups because there are more than 200, and Microsoft Graph returned HTTP "
                f"{response.status_code} for them. An administrator must grant the application User.Read, or limit "
                "its groups claim to the groups that are assigned to it."
            )
        page = response.json()
        group_ids += [item["id"] for item in page["value"]]
        if not (url := page.get("@odata.nextLink")):
            return group_ids
        if not url.startswith(origin):
            break
    raise UpstreamError("Microsoft Graph returned an incomplete list of your groups.")
