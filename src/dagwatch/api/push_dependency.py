"""The dependency of push routes: a function that commits the request body in a given payload format."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Annotated

from fastapi import Depends, Header
from pydantic import AwareDatetime

from dagwatch.api.dependencies import Db, Now
from dagwatch.api.push_authentication import PushSource
from dagwatch.api.request_batching import submit_to_batch
from dagwatch.api.request_body import RawBody
from dagwatch.catalog.sources import Source
from dagwatch.connectors.push_format import ParseResult
from dagwatch.domain.clock_skew import Receipt
from dagwatch.ingestion.push import accept_pushes

CommitBody = Callable[[str], Awaitable[ParseResult]]
SentAt = Annotated[AwareDatetime | None, Header(description="The current time by the clock that dated the facts")]


async def _create_body_committer(
    # `now` is resolved before `body`, so that the duration of the upload does not count as clock skew.
    now: Now,
    source: PushSource,
    body: RawBody,
    db: Db,
    dagwatch_sent_at: SentAt = None,
) -> CommitBody:
    receipt = Receipt(now, (dagwatch_sent_at - now).total_seconds() if dagwatch_sent_at else None)

    async def commit_body(payload_format: str) -> ParseResult:
        def handle_batch(batch: list[tuple[Source, bytes, Receipt, datetime]]) -> list[ParseResult | Exception]:
            latest_source, _, _, received_at = batch[-1]
            bodies, receipts = [item[1] for item in batch], [item[2] for item in batch]
            return accept_pushes(db, latest_source, payload_format, bodies, received_at, receipts)

        return await submit_to_batch(
            (db, source.id, payload_format), handle_batch, (source, body, receipt, now), len(body)
        )

    return commit_body


BodyCommitter = Annotated[CommitBody, Depends(_create_body_committer)]
