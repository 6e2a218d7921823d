"""Cuts a log to a bounded size and keeps the lines that its diagnosis rests on."""

from dagwatch.domain.diagnosis.diagnose import find_cause, find_fatal_indexes, list_excerpt_indexes
from dagwatch.domain.diagnosis.log_lines import format_log, parse_lines, shorten_line
from dagwatch.domain.diagnosis.model import MAX_EXCERPT_LINES
from dagwatch.domain.diagnosis.tracebacks import find_tracebacks
from dagwatch.domain.masking import mask_text

_OMISSION_MARKER = "[…]"


def cut_log_tail(log: str, max_chars: int) -> str:
    """Returns at most `max_chars` characters: the end of `log`, preceded by the cause if that is earlier.

    A line "[…]" stands for omitted lines. A log that must be cut is masked, and its JSON records become text.
    """
    if len(log) <= max_chars:
        return log
    # A cut could separate a secret from the name or marker by which it is recognized.
    if len(log := mask_text(format_log(log))) <= max_chars:
        return log
    texts = log.split("\n")
    kept_texts: dict[int, str] = {}
    remaining_chars = max_chars
    # The marker, and the line breaks after it and after the line.
    overhead_chars = len(_OMISSION_MARKER) + 2
    for index in _list_required_indexes(log):
        text = shorten_line(texts[index], max(remaining_chars // 3, 20))
        if index not in kept_texts and len(text) + overhead_chars <= remaining_chars:
            kept_texts[index] = text
            remaining_chars -= len(text) + overhead_chars
    remaining_chars -= overhead_chars
    for index in reversed(range(len(texts))):
        if index not in kept_texts:
            text = shorten_line(texts[index], max(max_chars // 4, 20))
            if (remaining_chars := remaining_chars - len(text) - 1) < 0:
                break
            kept_texts[index] = text
    output: list[str] = []
    for index in sorted(kept_texts):
        if output and index - 1 not in kept_texts:
            output.append(_OMISSION_MARKER)
        output.append(kept_texts[index])
    return "\n".join(output)


def _list_required_indexes(log: str) -> list[int]:
    """Returns the excerpt, the task's exception and the headers of their tracebacks, most important first."""
    lines = parse_lines(log)
    finding = find_cause(lines)
    if finding is None:
        return []
    tracebacks = find_tracebacks(lines)
    indexes = [finding.index]
    if traceback := tracebacks.get(finding.index):
        indexes.append(traceback.header_index)
    if fatal_indexes := find_fatal_indexes(lines):
        indexes += [fatal_indexes.start, min(fatal_indexes.stop, len(lines) - 1)]
        for traceback in [item for index, item in tracebacks.items() if index in fatal_indexes][-5:]:
            # The separator of a chained exception is two lines above its header.
            separator_indexes = [traceback.header_index - 2] if traceback.inner else []
            indexes += [traceback.exception_index, traceback.header_index, *separator_indexes]
    indexes += list_excerpt_indexes(lines, finding)[:MAX_EXCERPT_LINES]
    return [lines[index].number - 1 for index in indexes]
