"""Parses the push format: one JSON fact per line."""

import io
from dataclasses import dataclass, field

import msgspec

from dagwatch.domain.errors import TooLargeError, describe_decode_error
from dagwatch.domain.facts import AirflowFact
from dagwatch.domain.json_repair import decode_with_repair
from dagwatch.domain.lineage_facts import AnyFact

MAX_LINES = 100_000

_decoder: msgspec.json.Decoder[AirflowFact] = msgspec.json.Decoder(AirflowFact)


@dataclass
class ParseResult:
    """The parsed content of one request body."""

    facts: list[AnyFact] = field(default_factory=list)
    # The error message for each line or event that could not be parsed, keyed by its position.
    rejected: dict[int, str] = field(default_factory=dict)
    accepted: int = 0
    # The same for each accepted event of which an invalid part was dropped.
    incomplete: dict[int, str] = field(default_factory=dict)


def parse_facts(body: bytes) -> ParseResult:
    """The keys of `rejected` in the result are 1-based line numbers."""
    if body.count(b"\n") > MAX_LINES:
        raise TooLargeError(f"The batch has over {MAX_LINES:,} lines. Send smaller batches.")
    result = ParseResult()
    for line_number, line in enumerate(io.BytesIO(body), 1):
        if not line.isspace():
            try:
                result.facts.append(decode_with_repair(line, _parse_fact))
                result.accepted += 1
            except (ValueError, msgspec.MsgspecError, RecursionError) as error:
                result.rejected[line_number] = describe_decode_error(error)[:500]
    return result


def _parse_fact(line: bytes) -> AirflowFact:
    fact = _decoder.decode(line)
    if not 1970 <= fact.observed_at.year < 9000:
        raise ValueError("The time is out of range - at `$.observed_at`")
    return fact
