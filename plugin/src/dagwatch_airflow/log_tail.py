"""Cuts a log to a bounded size, and keeps the earlier lines among which the server can find a failure's cause."""

from __future__ import annotations

import re

MAX_EARLIER_CHARS = 16_000
_MAX_LINE_CHARS = 4000
# A message, or the exception after a stack frame, can continue for this many lines.
_FOLLOWING_LINE_COUNT = 3
_OMISSION_MARKER = "[…]"
_ERROR_WORDS = re.compile(
    r"""error|exception|fail|fatal|panic|traceback|file "|caused by|killed|evicted|memory|refused|denied|timed out"""
    r"|not found|not exist|no such|cannot|could not|unable to|invalid|missing|unexpected|unreachable"
)


def cut_log_tail(log: str, max_tail_chars: int) -> str:
    """Returns the last `max_tail_chars` characters, preceded by the last error lines before them. Mask `log` first."""
    if len(log) <= max_tail_chars:
        return log
    lines = [_shorten_line(line) for line in log.split("\n")]
    tail_index, remaining_chars = len(lines), max_tail_chars
    while tail_index and len(lines[tail_index - 1]) < remaining_chars:
        tail_index -= 1
        remaining_chars -= len(lines[tail_index]) + 1
    kept_indexes, remaining_chars = set(range(tail_index, len(lines))), MAX_EARLIER_CHARS
    for index in reversed(range(tail_index)):
        if _ERROR_WORDS.search(lines[index].lower()):
            indexes = set(range(index, min(tail_index, index + _FOLLOWING_LINE_COUNT + 1))) - kept_indexes
            remaining_chars -= sum(len(lines[other]) + 1 for other in indexes) + len(_OMISSION_MARKER) + 1
            if remaining_chars < 0:
                break
            kept_indexes |= indexes
    return "\n".join(
        lines[index] if not index or index - 1 in kept_indexes else f"{_OMISSION_MARKER}\n{lines[index]}"
        for index in sorted(kept_indexes)
    )


def has_error_output(log: str) -> bool:
    """Returns whether `log` has an error line before the task's exception. Only then can a baseline matter."""
    output = log.rpartition("Task failed with exception")[0] or log
    return bool(_ERROR_WORDS.search(output.rpartition("\n")[0].lower()))


def _shorten_line(line: str) -> str:
    """Cuts between words, because the server's masking would not match a partial secret."""
    return line if len(line) <= _MAX_LINE_CHARS else f"{line[:_MAX_LINE_CHARS].rpartition(' ')[0]} …"
