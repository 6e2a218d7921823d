"""HTTP client for the ingestion API of an ODD Platform."""

from collections.abc import Sequence

import httpx2
import msgspec

from dagwatch.connectors.odd.entities import DataSource, DataSourceList, Entity
from dagwatch.domain.errors import UpstreamError
from dagwatch.domain.masking import MASK, mask_head

ENTITIES_PER_REQUEST = 500


class EntitiesRejectedError(UpstreamError):
    """The platform is available, but rejected these entities."""


class OddClient:
    def __init__(self, url: str, token: str, data_source_oddrn: str) -> None:
        self.url = url
        self.has_posted = False
        self._token = token
        self._data_source_oddrn = data_source_oddrn
        # Redirects are not followed, so the token goes only to this host.
        self._http = httpx2.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=30)

    def close(self) -> None:
        self._http.close()

    def register_data_source(self, name: str) -> None:
        self._post_json("/ingestion/datasources", DataSourceList([DataSource(self._data_source_oddrn, name)]))

    def send_entities(self, entities: Sequence[Entity]) -> None:
        for offset in range(0, len(entities), ENTITIES_PER_REQUEST):
            items = entities[offset : offset + ENTITIES_PER_REQUEST]
            self._post_json("/ingestion/entities", {"data_source_oddrn": self._data_source_oddrn, "items": items})

    def _post_json(self, path: str, body: object) -> None:
        try:
            response = self._http.post(
                path, content=msgspec.json.encode(body), headers={"Content-Type": "application/json"}
            )
        except httpx2.HTTPError as error:
            raise UpstreamError(f"Cannot reach the ODD Platform: {self._sanitize_message(str(error))}") from None
        if response.is_success:
            self.has_posted = True
            return
        is_rejection = path.endswith("entities") and response.status_code in (400, 413, 422)
        detail = (
            "Check the collector token."
            if response.status_code in (401, 403)
            else self._sanitize_message(response.text)
        )
        message = f"The ODD Platform returned HTTP {response.status_code} for {path}. {detail}"
        raise (EntitiesRejectedError if is_rejection else UpstreamError)(message.strip())

    def _sanitize_message(self, text: str) -> str:
        return " ".join(mask_head(text.replace(self._token, MASK), 300).split())
