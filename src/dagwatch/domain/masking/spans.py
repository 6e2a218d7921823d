"""Spans of text, and their replacement with a mask."""

import re
from collections.abc import Callable, Iterable, Iterator

MASK = "***"

type Span = tuple[int, int]

# A line without its indentation and its continuation backslash, which masked code needs in order to parse.
_LINE_CONTENT = re.compile(r"(?!\\[\r\n])\S(?:[^\r\n\\]++|\\(?![\r\n]))*+")


def split_spans_by_line(text: str, spans: Iterable[Span]) -> Iterator[Span]:
    """Yields sorted, disjoint spans that cover `spans` and contain no line break."""
    merged_spans: list[Span] = []
    for start, end in sorted(spans):
        if merged_spans and start <= merged_spans[-1][1]:
            merged_spans[-1] = merged_spans[-1][0], max(end, merged_spans[-1][1])
        else:
            merged_spans.append((start, end))
    for start, end in merged_spans:
        for line in _LINE_CONTENT.finditer(text, start, end):
            yield line.span()


def replace_spans(text: str, spans: Iterable[Span], build_mask: Callable[[str], str] = lambda _: MASK) -> str:
    """Replaces each line of each span, so that line numbers do not change."""
    parts: list[str] = []
    position = 0
    for start, end in split_spans_by_line(text, spans):
        parts += text[position:start], build_mask(text[start:end])
        position = end
    return "".join([*parts, text[position:]]) if parts else text


def get_line_prefix(text: str, position: int, max_chars: int = 200) -> str:
    """Returns the text of the line before `position`. `max_chars` keeps the cost linear on a very long line."""
    return text[max(position - max_chars, 0) : position].rpartition("\n")[2]
