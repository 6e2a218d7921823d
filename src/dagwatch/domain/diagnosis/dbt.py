"""Reads the failed models and tests from the output of dbt, and from the exception of Cosmos."""

import re
from collections.abc import Sequence
from dataclasses import replace

from dagwatch.domain.diagnosis.model import Finding, Line

_NODE_HEADER = re.compile(
    r"""(?:\S+:\ |\[ERROR\]\ )?(?:(?:\w+\ Error|Failure)\ )?
    in\ (model|test|unit_test|seed|snapshot|source|operation|macro)\ (\S+)\ \(\S+\)$""",
    re.VERBOSE,
)
_FAILING_ROWS = re.compile(r"(?:(\S+): )?Got (\d+) results?, configured to fail")
_FAILED_TEST = re.compile(r"\d+ of \d+ FAIL (\d+) (\S+)")
_COSMOS_PREFIX = re.compile(r".*dbt invocation completed with errors: ")


def find_dbt_failure(lines: Sequence[Line], indexes: Sequence[int]) -> Finding | None:
    """Returns the first failed node. The others are counted, and shown in the excerpt."""
    findings: dict[str, Finding] = {}
    for index in indexes:
        text = lines[index].text
        if not ("in " in text or "FAIL " in text or "Got " in text):
            continue
        text = text.strip()
        if prefix := _COSMOS_PREFIX.match(text):
            text = text[prefix.end() :]
        if header := _NODE_HEADER.match(text):
            if finding := _read_node_error(lines, index, header[1], header[2]):
                findings[header[2]] = finding
        elif result := _FAILED_TEST.match(text):
            findings.setdefault(result[2], _describe_failed_test(index, result[2], result[1]))
        elif (result := _FAILING_ROWS.match(text)) and result[1]:
            findings.setdefault(result[1], _describe_failed_test(index, result[1], result[2]))
    if not findings:
        return None
    first, *others = findings.values()
    other_indexes = [index for other in others[:4] for index in (other.index, *other.related_indexes[:1])]
    suffix = f" (and {len(others)} more failed)" if others else ""
    return replace(first, text=first.text + suffix, related_indexes=[*first.related_indexes, *other_indexes])


def _read_node_error(lines: Sequence[Line], header_index: int, kind: str, name: str) -> Finding | None:
    following_indexes = range(header_index + 1, min(len(lines), header_index + 6))
    indexes = [index for index in following_indexes if lines[index].text]
    if not indexes or _NODE_HEADER.match(message := lines[indexes[0]].text.strip()):
        return None
    index, related_indexes = indexes[0], [header_index, *indexes[1:3]]
    if result := _FAILING_ROWS.match(message):
        return replace(_describe_failed_test(index, name, result[2]), related_indexes=related_indexes)
    if len(indexes) > 1 and re.search(r"(?::|at position \d+)$", message):
        message = f"{message} {lines[indexes[1]].text.strip()}"
    return Finding(index, f"dbt {kind} {name} failed with error: {message}", related_indexes)


def _describe_failed_test(index: int, name: str, row_count: str) -> Finding:
    text = f"dbt test {name} failed: {row_count} failing row{'' if row_count == '1' else 's'}"
    return Finding(index, text, category="data", evidence=f"dbt test {name}")
