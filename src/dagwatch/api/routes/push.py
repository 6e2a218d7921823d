"""The endpoints that the plugin and `dagwatch extract` use to push facts."""

from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header
from pydantic import BaseModel

from dagwatch.api.dependencies import Db, Now
from dagwatch.api.push_authentication import PushSource
from dagwatch.api.push_dependency import BodyCommitter, SentAt
from dagwatch.api.request_body import MAX_BODY_BYTES
from dagwatch.catalog.runs import list_complete_runs
from dagwatch.catalog.sender_clocks import load_clocks
from dagwatch.catalog.source_state import get_method_watermark
from dagwatch.domain.clock_skew import CLOCK_TOLERANCE, subtract_offset
from dagwatch.domain.errors import ConflictError
from dagwatch.domain.facts import FORMAT_VERSION
from dagwatch.ingestion.pull.cursors import SyncState, advance_extract_cursor, load_sync_state

router = APIRouter(prefix="/api/v1/source", tags=["push"])


class PushSourceResponse(BaseModel):
    source: str
    # The source's watermark: the time of the plugin's latest heartbeat.
    heard_until: datetime | None


class RejectedLine(BaseModel):
    line: int
    error: str


class IngestResponse(BaseModel):
    accepted: int
    rejected: list[RejectedLine]


@router.get("/whoami")
def get_push_source(source: PushSource, db: Db, now: Now, dagwatch_sent_at: SentAt = None) -> PushSourceResponse:
    with db.read() as conn:
        watermark = get_method_watermark(conn, source.id, "plugin")
        clock = load_clocks(conn, source.id).get("plugin")
    # The plugin resumes from this time by its own clock. An earlier time only makes it send some facts again.
    offsets = [timedelta(seconds=clock.offset_s if clock else 0), (dagwatch_sent_at or now) - now]
    if watermark and min(offsets) < -CLOCK_TOLERANCE:
        watermark = subtract_offset(watermark, -min(offsets))
    return PushSourceResponse(source=source.name, heard_until=watermark)


@router.post("/facts", max_body_size=MAX_BODY_BYTES)
async def push_facts(
    push: BodyCommitter,
    way: Literal["plugin", "extract"],
    dagwatch_format: Annotated[int, Header()] = FORMAT_VERSION,
) -> IngestResponse:
    """Ingest facts as JSON lines. The response is sent after they are committed."""
    if dagwatch_format != FORMAT_VERSION:
        raise ConflictError(f"This server reads format {FORMAT_VERSION}, not {dagwatch_format}. Upgrade Dagwatch.")
    parse_result = await push(way)
    rejected = [RejectedLine(line=line, error=error) for line, error in parse_result.rejected.items()]
    return IngestResponse(accepted=parse_result.accepted, rejected=rejected)


class CursorUpdateRequest(BaseModel):
    cursor: dict[str, Any]


@router.get("/holdings")
def get_extract_state(source: PushSource, db: Db) -> SyncState:
    with db.read() as conn:
        return load_sync_state(conn, source)


@router.put("/cursor", status_code=204, max_body_size=MAX_BODY_BYTES)
def set_cursor(source: PushSource, db: Db, now: Now, extracted: CursorUpdateRequest) -> None:
    with db.write() as conn:
        advance_extract_cursor(conn, source, extracted.cursor, now)


class StoredRunSummary(BaseModel):
    run_id: str
    state: str | None
    ended_at: datetime | None


class StoredRunsResponse(BaseModel):
    runs_per_dag: int
    runs: list[StoredRunSummary]


@router.get("/held-runs")
def get_stored_runs(source: PushSource, db: Db, dag_id: str) -> StoredRunsResponse:
    """Return how many of a DAG's runs to import, and the runs that are already stored with all their tries."""
    runs_per_dag = source.options.runs
    with db.read() as conn:
        stored_runs = list_complete_runs(conn, source.id, dag_id, runs_per_dag)
    return StoredRunsResponse(
        runs_per_dag=runs_per_dag, runs=[StoredRunSummary(**run._asdict()) for run in stored_runs]
    )
