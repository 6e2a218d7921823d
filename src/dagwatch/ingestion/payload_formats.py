"""The formats of pushed request bodies."""

from collections.abc import Callable

from dagwatch.catalog.sources import Source
from dagwatch.connectors.openlineage.translate import translate_batch, translate_event
from dagwatch.connectors.push_format import ParseResult, parse_facts
from dagwatch.domain.facts import IngestionMethod
from dagwatch.ingestion.prepared_facts import PreparedFacts

# The inbox rows of release 0.1.0 store these keys.
_PAYLOAD_FORMATS: dict[str, tuple[IngestionMethod, Callable[[bytes], ParseResult]]] = {
    "event": ("openlineage", translate_event),
    "batch": ("openlineage", translate_batch),
    "plugin": ("plugin", parse_facts),
    "extract": ("extract", parse_facts),
}


def parse_body(source: Source, payload_format: str, body: bytes) -> tuple[ParseResult, PreparedFacts]:
    method, parse = _PAYLOAD_FORMATS[payload_format]
    parse_result = parse(body)
    return parse_result, PreparedFacts(source, method, parse_result.facts)
