"""The health check: database connectivity, the clock, ingestion backlog and dead letters."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from dagwatch.api.dependencies import Db, Now
from dagwatch.db.job_queue import count_pending_jobs
from dagwatch.ingestion.clock_steps import find_future_server_time
from dagwatch.ingestion.dead_letters import count_dead_letters
from dagwatch.worker import get_ingestion_job_kinds

router = APIRouter(tags=["status"])


class HealthResponse(BaseModel):
    # "clock_behind" while the database has times that are later than this replica's clock, so due jobs may not run.
    status: Literal["ok", "clock_behind"]
    # The number of accepted items that are not yet queryable and evaluated.
    pending: int
    # The number of accepted pushes that could not be ingested. This route is public, so it omits their errors.
    dead_letters: int


@router.get("/healthz")
def get_health(db: Db, now: Now) -> HealthResponse:
    """Readiness check. Returns 503 while the database is unreachable."""
    with db.read() as conn:
        return HealthResponse(
            status="clock_behind" if find_future_server_time(conn, now) else "ok",
            pending=count_pending_jobs(conn, get_ingestion_job_kinds(), now),
            dead_letters=sum(count_dead_letters(conn).values()),
        )
