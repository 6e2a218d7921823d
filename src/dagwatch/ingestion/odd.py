"""Ingests the entities that an ODD client posts."""

from datetime import datetime

from dagwatch.catalog.sources import Source
from dagwatch.catalog.watermarks import receives_real_runs
from dagwatch.connectors.odd.translate import OddParseResult, parse_entities
from dagwatch.db.engine import Database
from dagwatch.domain.errors import DagwatchError
from dagwatch.ingestion.invalid_inputs import record_invalid_inputs
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts


def ingest_entities(db: Database, source: Source, body: bytes, now: datetime) -> OddParseResult:
    try:
        parse_result = parse_entities(body, now)
    except DagwatchError as error:
        record_invalid_inputs(db, source.id, [str(error)], now)
        raise
    facts = parse_result.facts
    if parse_result.synthetic_runs:
        with db.read() as conn:
            # A synthetic run would duplicate the real one.
            if not receives_real_runs(conn, source.id, now):
                facts = facts + parse_result.synthetic_runs
    prepared = PreparedFacts(source, "odd", facts)
    with db.write() as conn:
        ingest_facts(conn, [prepared], now)
    record_invalid_inputs(db, source.id, list(parse_result.rejected.values()), now)
    return parse_result
