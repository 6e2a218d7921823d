"""The OpenLineage HTTP API."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from dagwatch.api.push_dependency import BodyCommitter
from dagwatch.api.request_body import MAX_BODY_BYTES
from dagwatch.connectors.push_format import ParseResult

router = APIRouter(prefix="/api/v1/lineage", tags=["push"])


class FailedEvent(BaseModel):
    index: int
    reason: str
    retriable: bool = False


class EventCounts(BaseModel):
    received: int
    successful: int
    failed: int
    retriable: int = 0
    non_retriable: int


class EventIngestResponse(BaseModel):
    status: Literal["success", "partial_success"]
    summary: EventCounts
    failed_events: list[FailedEvent]


@router.post("", max_body_size=MAX_BODY_BYTES)
async def push_event(push: BodyCommitter) -> EventIngestResponse:
    """Ingest one run, job or dataset event. The response is sent after the event is committed."""
    return _build_response(await push("event"))


@router.post("/batch", max_body_size=MAX_BODY_BYTES)
async def push_events(push: BodyCommitter) -> EventIngestResponse:
    """Ingest an array of events. Invalid events are reported in the response, and the others are stored."""
    return _build_response(await push("batch"))


def _build_response(parse_result: ParseResult) -> EventIngestResponse:
    """An event of which a part was dropped counts as failed, although its other parts are stored."""
    reasons = parse_result.rejected | parse_result.incomplete
    received_count = parse_result.accepted + len(parse_result.rejected)
    return EventIngestResponse(
        status="partial_success" if reasons else "success",
        summary=EventCounts(
            received=received_count,
            successful=received_count - len(reasons),
            failed=len(reasons),
            non_retriable=len(reasons),
        ),
        failed_events=[FailedEvent(index=index, reason=reason) for index, reason in sorted(reasons.items())],
    )
