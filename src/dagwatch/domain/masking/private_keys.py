"""Finds the body of a PEM private key, also if each line has a log prefix or one of the two markers was cut off."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from dagwatch.domain.masking.spans import Span

_MARKER = re.compile(r"(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)? ?-{4,5}")
_LINE = re.compile(r"^.*$", re.MULTILINE)
_BASE64_RUN = re.compile(r"[A-Za-z0-9+/=]{40,}")
_SINGLE_LINE_BODY = re.compile(r"[\w+/= ,:-]*[\w+/=](?= ?-{4,5} ?\Z)|[ ]?[A-Za-z0-9+/=]{16,}")
_SHORT_LINE = re.compile(
    r"""(?:^|\s-\s|["'#])\s{0,80}(?:([A-Za-z0-9+/=]++)|\*{3}|(?:Proc-Type|DEK-Info|Version|Comment): ([^"'\\\r]++)|)"""
    r"""(?:\\n)?["',}\s]{0,80}\Z"""
)


def find_private_keys(text: str, lowercase_text: str) -> Iterator[Span]:
    if "PRIVATE KEY" not in text:
        return
    for previous, following in pairwise([None, *_MARKER.finditer(text), None]):
        start, end = previous.end() if previous else 0, following.start() if following else len(text)
        has_begin, has_end = previous and previous[1] == "BEGIN", following and following[1] == "END"
        if not (has_begin or has_end):
            continue
        lines = [(start + line.start(), start + line.end()) for line in _LINE.finditer(text[start:end])]
        if has_begin:
            if body := _SINGLE_LINE_BODY.match(text, *lines[0]):
                yield body.span()
            yield from (run.span() for run in _BASE64_RUN.finditer(text, *lines[0]))
            yield from _find_body_lines(text, lines[1:])
        if has_end:
            yield from (run.span() for run in _BASE64_RUN.finditer(text, *lines[-1]))
            yield from _find_body_lines(text, reversed(lines[:-1]))


def _find_body_lines(text: str, lines: Iterable[Span]) -> Iterator[Span]:
    """Stops at the first line that cannot be part of a key."""
    for start, end in lines:
        if runs := list(_BASE64_RUN.finditer(text, start, end)):
            yield from (run.span() for run in runs)
        elif line := _SHORT_LINE.search(text[start:end]):
            if line.lastindex:
                yield start + line.start(line.lastindex), start + line.end(line.lastindex)
        else:
            return
