"""The ODD ingestion API, and the settings for publishing to an ODD Platform."""

import logging

from pydantic import BaseModel

from dagwatch.api.dependencies import Db, Now
from dagwatch.api.push_authentication import PathPushSource, PushSource
from dagwatch.api.request_body import MAX_BODY_BYTES, RawBody
from dagwatch.api.service_router import ServiceRouter
from dagwatch.connectors.odd.entities import DataSourceList
from dagwatch.connectors.odd.translate import decode_body
from dagwatch.ingestion.odd import ingest_entities
from dagwatch.services import odd

log = logging.getLogger(__name__)
router = ServiceRouter(tags=["odd"])


class RejectedEntity(BaseModel):
    index: int
    error: str


class OddIngestResponse(BaseModel):
    accepted: int
    rejected: list[RejectedEntity] = []


# The ODD specification requires 201, but ODD's Airflow client fails on any status other than 200.
@router.post("/ingestion/datasources")
def accept_odd_data_sources(_: PushSource, body: RawBody) -> OddIngestResponse:
    """Validate the body and store nothing: the token already identifies the source."""
    return OddIngestResponse(accepted=len(decode_body(body, DataSourceList).items))


@router.post("/ingestion/entities", max_body_size=MAX_BODY_BYTES)
def ingest_odd_entities(source: PushSource, body: RawBody, db: Db, now: Now) -> OddIngestResponse:
    parse_result = ingest_entities(db, source, body, now)
    rejected = [RejectedEntity(index=index, error=error) for index, error in parse_result.rejected.items()]
    if rejected:
        # ODD's clients ignore the response body.
        log.warning("Rejected %d ODD entities from %s. First error: %r", len(rejected), source.name, rejected[0].error)
    return OddIngestResponse(accepted=parse_result.accepted, rejected=rejected)


@router.post("/odd/{token}/ingestion/datasources")
def accept_odd_data_sources_by_path(source: PathPushSource, body: RawBody) -> OddIngestResponse:
    return accept_odd_data_sources(source, body)


@router.post("/odd/{token}/ingestion/entities", max_body_size=MAX_BODY_BYTES)
def ingest_odd_entities_by_path(source: PathPushSource, body: RawBody, db: Db, now: Now) -> OddIngestResponse:
    return ingest_odd_entities(source, body, db, now)


router.add_service("GET", "/api/v1/odd-platforms", odd.list_odd_platforms)
router.add_service("PUT", "/api/v1/odd-platforms", odd.connect_odd_platform)
router.add_service("DELETE", "/api/v1/odd-platforms", odd.disconnect_odd_platform, status_code=204)
