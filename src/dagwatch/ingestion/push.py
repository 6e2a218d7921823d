"""Handles pushed bodies. A single or large push is ingested at once; concurrent small ones are staged in the inbox."""

from collections.abc import Sequence
from datetime import datetime

from dagwatch.catalog.sources import Source
from dagwatch.connectors.push_format import ParseResult
from dagwatch.db.engine import Database
from dagwatch.db.errors import is_database_unavailable
from dagwatch.domain.clock_skew import Receipt
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.retries import process_with_bisection
from dagwatch.ingestion import inbox
from dagwatch.ingestion.invalid_inputs import record_invalid_inputs
from dagwatch.ingestion.payload_formats import parse_body
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts

# A larger batch already has a low cost per event, so it bypasses the inbox.
MAX_STAGED_BATCH_BYTES = 2**19
# Backpressure: above this size, the request ingests the inbox itself, so that the inbox cannot grow without bound.
MAX_PENDING_BYTES = 2**23


def accept_pushes(
    db: Database,
    source: Source,
    payload_format: str,
    bodies: list[bytes],
    now: datetime,
    receipts: Sequence[Receipt] = (),
) -> list[ParseResult | Exception]:
    """Commits the `bodies` of one batch of concurrent requests. Returns the parse result or the error of each.

    `receipts` has one item for each body, or is empty if all were received at `now` from a sender with an unknown time.
    """
    results: dict[int, ParseResult | Exception] = {}
    batches: dict[int, PreparedFacts] = {}
    for index, body in enumerate(bodies):
        try:
            results[index], batches[index] = parse_body(source, payload_format, body)
            batches[index].receipt = receipts[index] if receipts else Receipt(now)
        except Exception as error:
            results[index] = error

    def commit_bodies(indexes: list[int]) -> None:
        is_small = sum(len(bodies[index]) for index in indexes) <= MAX_STAGED_BATCH_BYTES
        _commit_batches(db, source, [batches[index] for index in indexes], now, is_small=is_small)

    if batches:
        for indexes, commit_error in process_with_bisection(list(batches), commit_bodies, is_database_unavailable):
            if commit_error:
                results |= dict.fromkeys(indexes, commit_error)
    record_invalid_inputs(db, source.id, [error for result in results.values() for error in _list_errors(result)], now)
    return list(results.values())


def _list_errors(result: ParseResult | Exception) -> list[str]:
    if isinstance(result, ParseResult):
        return [error for _, error in sorted((result.rejected | result.incomplete).items())]
    return [str(result)] if isinstance(result, DagwatchError) else []


def _commit_batches(
    db: Database, source: Source, batches: list[PreparedFacts], now: datetime, *, is_small: bool
) -> None:
    with db.write() as conn:
        pending_bytes = inbox.get_pending_bytes(conn, source.id)
        if is_small and (len(batches) > 1 or pending_bytes) and pending_bytes < MAX_PENDING_BYTES:
            inbox.enqueue_batches(conn, source.id, batches, now)
            return
        if not pending_bytes:
            ingest_facts(conn, batches, now)
            return
    # A heartbeat advances the source's watermark, so pending inbox rows are written first.
    inbox.drain_inbox(db, source, now)
    with db.write() as conn:
        ingest_facts(conn, batches, now)
