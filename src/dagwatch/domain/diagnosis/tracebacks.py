"""Finds exceptions in a log, and follows Python's and Java's exception chains to the cause."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dagwatch.domain.diagnosis.categories import classify_message
from dagwatch.domain.diagnosis.evidence import has_named_subject
from dagwatch.domain.diagnosis.log_lines import EXPLICIT_CHAIN_SEPARATOR, IMPLICIT_CHAIN_SEPARATOR, TRACEBACK_HEADER
from dagwatch.domain.diagnosis.messages import STACK_FRAME, read_message
from dagwatch.domain.diagnosis.model import Finding, Line
from dagwatch.domain.diagnosis.wrappers import EXCEPTION_PREFIX, is_wrapper

_MAX_CHAIN_LENGTH = 10
_MAX_STACK_TRACE_LINES = 1000
_NESTED_CAUSE = re.compile(r"\s*(?:Caused by: |\[cause\]: |: (?=[\w$]+\.[\w.$]+)|---> )")


@dataclass(frozen=True)
class Traceback:
    header_index: int
    exception_index: int
    # The exception from which this one was raised, or during whose handling.
    inner: Traceback | None
    is_raised_from_inner: bool
    # The header of the first traceback of the chain.
    start_index: int


def find_tracebacks(lines: Sequence[Line]) -> dict[int, Traceback]:
    """Returns Python's tracebacks by the index of their exception line, in order."""
    tracebacks: dict[int, Traceback] = {}
    previous: Traceback | None = None
    header_index = separator = None
    header_indent = 0
    for index, line in enumerate(lines):
        text = line.text.lstrip()
        if text.endswith(TRACEBACK_HEADER):
            header_index, header_indent = index, len(line.text) - len(text)
        elif text in (EXPLICIT_CHAIN_SEPARATOR, IMPLICIT_CHAIN_SEPARATOR):
            separator = text
        # Some operators strip the indentation from the output of their child process.
        elif header_index is not None and len(line.text) - len(text) <= header_indent and EXCEPTION_PREFIX.match(text):
            inner = previous if separator else None
            start_index = inner.start_index if inner else header_index
            previous = Traceback(header_index, index, inner, separator == EXPLICIT_CHAIN_SEPARATOR, start_index)
            tracebacks[index] = previous
            header_index = separator = None
    return tracebacks


def read_root_cause(lines: Sequence[Line], index: int, tracebacks: Mapping[int, Traceback]) -> Finding:
    """Returns the cause of the error at `index`: that error itself, or one that it wraps."""
    index = _find_outermost_index(lines, index)
    chain = [_read_exception(lines, index, tracebacks)]
    traceback = tracebacks.get(index)
    while traceback and traceback.inner and len(chain) < _MAX_CHAIN_LENGTH:
        inner = _read_exception(lines, traceback.inner.exception_index, tracebacks)
        if not traceback.is_raised_from_inner and not _explains_outer(inner, chain[-1]):
            break
        chain.append(inner)
        traceback = traceback.inner
    chain += [read_message(lines, *position) for position in _find_nested_causes(lines, chain[-1].index)]
    causes = [finding for finding in chain if not is_wrapper(finding.text)] or chain[:1]
    if len(causes) == 1:
        return causes[0]
    # A driver names the host or table, which the socket error beneath it does not.
    named_causes = (finding for finding in causes if has_named_subject(finding))
    classified_causes = (finding for finding in reversed(causes) if classify_message(finding.text) != "unknown")
    return next(named_causes, None) or next(classified_causes, causes[-1])


def _find_outermost_index(lines: Sequence[Line], index: int) -> int:
    """Goes from a "Caused by" line up to the exception that the stack trace starts with."""
    for previous_index in range(index - 1, max(-1, index - _MAX_STACK_TRACE_LINES), -1):
        if not _NESTED_CAUSE.match(lines[index].text):
            break
        if not STACK_FRAME.match(lines[previous_index].text):
            if previous_index == index - 1:
                break
            index = previous_index
    return index


def _explains_outer(inner: Finding, outer: Finding) -> bool:
    """An exception raised in an `except` block can be a translation of the handled one, or an unrelated failure."""
    return is_wrapper(outer.text) or (
        classify_message(outer.text) == "unknown" and classify_message(inner.text) not in ("unknown", "code")
    )


def _read_exception(lines: Sequence[Line], index: int, tracebacks: Mapping[int, Traceback]) -> Finding:
    traceback = tracebacks.get(index)
    frame_indexes = range(index - 1, traceback.header_index - 1, -1)[:6] if traceback else ()
    return read_message(lines, index, frame_indexes=frame_indexes)


def _find_nested_causes(lines: Sequence[Line], index: int) -> list[tuple[int, int]]:
    """Returns the line index and text offset of each "Caused by" in the stack trace that starts at `index`."""
    positions, other_line_count = [], 0
    for next_index in range(index + 1, min(len(lines), index + _MAX_STACK_TRACE_LINES)):
        text = lines[next_index].text
        if prefix := _NESTED_CAUSE.match(text):
            positions.append((next_index, prefix.end()))
            other_line_count = 0
        elif STACK_FRAME.match(text):
            other_line_count = 0
        elif (other_line_count := other_line_count + bool(text)) > 4 or text.endswith(TRACEBACK_HEADER):
            break
    return positions[-_MAX_CHAIN_LENGTH:]
