"""The endpoint to which data quality tools report check results."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from dagwatch.api.dependencies import Db, Now
from dagwatch.api.push_authentication import PushSource
from dagwatch.domain.facts import DatasetName
from dagwatch.domain.json_repair import repair_json
from dagwatch.domain.lineage_facts import Check, TaskName
from dagwatch.domain.patterns import Pattern
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts


class _RepairingRequest(Request):
    async def body(self) -> bytes:
        return repair_json(await super().body())


class _RepairingRoute(APIRoute):
    """A NUL or a lone surrogate in a result is replaced, because rejecting the result would lose a failure."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle_request = super().get_route_handler()

        async def handle_repaired_request(request: Request) -> Response:
            return await handle_request(_RepairingRequest(request.scope, request.receive))

        return handle_repaired_request


router = APIRouter(prefix="/api/v1/source", tags=["push"], route_class=_RepairingRoute)


class CheckedDataset(BaseModel):
    namespace: Pattern
    name: Pattern


class CheckResult(BaseModel):
    model_config = ConfigDict(extra="forbid")

    dataset: CheckedDataset
    name: Pattern
    column: Pattern | None = None
    passed: bool
    is_blocking: Annotated[bool, Field(description="If false, a failure has severity note and notifies nobody")] = True
    message: str | None = None
    observed_at: Annotated[AwareDatetime | None, Field(description="Default: the current time")] = None
    dag_id: Annotated[Pattern | None, Field(description="The DAG of the Airflow task that ran the check")] = None
    task_id: Pattern | None = None
    run_id: Pattern | None = None


@router.post("/checks", status_code=204)
def report_check(source: PushSource, db: Db, now: Now, result: CheckResult) -> None:
    """Store a check result. A failure raises an alert on the dataset; the check's next success clears it."""
    check = Check(
        **result.model_dump(include={"name", "column", "passed", "is_blocking", "message", "run_id"}),
        dataset=DatasetName(result.dataset.namespace, result.dataset.name),
        observed_at=result.observed_at or now,
        by=TaskName(result.dag_id, result.task_id) if result.dag_id else None,
    )
    prepared = PreparedFacts(source, None, [check])
    with db.write() as conn:
        ingest_facts(conn, [prepared], now)
