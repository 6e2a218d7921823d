"""Reads an error message, which can span several lines, and formats it as one short line."""

import re
from collections.abc import Sequence

import msgspec

from dagwatch.domain.diagnosis.categories import match_category
from dagwatch.domain.diagnosis.log_lines import TRACEBACK_HEADER, shorten_line
from dagwatch.domain.diagnosis.model import Finding, Line
from dagwatch.domain.diagnosis.wrappers import remove_exception_name
from dagwatch.domain.masking import mask_text

MAX_CAUSE_CHARS = 300
_MAX_MESSAGE_CHARS = 600
_MAX_BODY_LINES = 11
_MAX_QUERY_LINES = 300

STACK_FRAME = re.compile(
    r"\s*(?:at [\w$<./@\[(]\S*(?: |\(|$)|File \"|\.\.\. \d+ (?:more|common|lines)|from \S+:\d+:in )"
)
_END_OF_MESSAGE = re.compile(
    r"\s*(?:During handling|The above exception|Caused by|Command exited|Task (?:exited|failed)|Marking task|::)"
)
_CONTINUATION = re.compile(r"\s+\S|(?:DETAIL|HINT|CONTEXT|LINE \d+):|Is the server|TCP/IP")
_NOISE = re.compile(
    r"""
      ^Exception\ in\ thread\ "[^"]*"\ | ^(?:Caused\ by|\[cause\]):\  | ^:\ | ^E\ {3,} | ^Uncaught[ ] | ^\#[ ]
    | (?<![\w./$-])(?:[a-z_][\w$]*+\.|<\w+>\.)++(?=[A-Z][\w$]*+(?::\ |:?$))
    | \b\d{6}\ \(\w{5}\):\ (?:[0-9a-f-]{36}:\ )?
    | (?<=FATAL\ ERROR:\ ).*\ Allocation\ failed\ -\ | <[\w.]+\ object\ at\ 0x[0-9a-f]+>[:,]?\ ?
    | \ (?:For\ more\ information,\ see|Learn\ more:|\(See\ http|\(Background\ on).*
    """,
    re.VERBOSE,
)
_INTRODUCTION = re.compile(
    r"(?:[:,]|line \d+ at position \d+|\d validation errors? for \w+|^(?:Database|Runtime|Compilation) Error)$"
)
_SQL_CHECK = re.compile(r"Test failed\.$|Threshold Check: |The following tests have failed")


def read_message(lines: Sequence[Line], index: int, offset: int = 0, frame_indexes: Sequence[int] = ()) -> Finding:
    """Reads the message that starts at `offset` in line `index`. `frame_indexes` is its traceback, last line first."""
    text = lines[index].text[offset:].strip()
    is_sql_check, is_incomplete = _SQL_CHECK.match(remove_exception_name(text)), _is_incomplete(text)
    body_indexes = _list_body_indexes(
        lines, index, _MAX_QUERY_LINES if is_sql_check else _MAX_BODY_LINES, is_incomplete
    )
    body = [lines[body_index].text.strip() for body_index in body_indexes]
    if is_sql_check:
        text = shorten_line(" ".join([text, *body]), MAX_CAUSE_CHARS)
        return Finding(index, text, body_indexes, category="data", evidence="")
    if body and is_incomplete:
        text = f"{text} {body.pop(0)}"
        if body and (text.endswith(":") or "validation error" in text):
            text = f"{text} {body.pop(0)}"
    related_indexes = [*body_indexes[:3], *frame_indexes, *body_indexes[3:]]
    return Finding(
        index, _shorten_message(text, _MAX_MESSAGE_CHARS), related_indexes, " ".join(body)[:_MAX_MESSAGE_CHARS]
    )


def _list_body_indexes(lines: Sequence[Line], index: int, max_line_count: int, is_incomplete: bool) -> list[int]:
    # Within one record, a message ends with the record. In the output of a child process, every line is a record.
    first_line = lines[index]
    is_within_record = not first_line.starts_record and (first_line.level or not first_line.number)
    body_indexes: list[int] = []
    for next_index in range(index + 1, min(len(lines), index + 1 + max_line_count)):
        line = lines[next_index]
        if not line.text:
            continue
        if STACK_FRAME.match(line.text) or _END_OF_MESSAGE.match(line.text) or line.text.endswith(TRACEBACK_HEADER):
            break
        if is_within_record:
            is_continuation = not line.starts_record
        else:
            is_continuation = bool(_CONTINUATION.match(line.text)) or (is_incomplete and not body_indexes)
        if not is_continuation:
            break
        body_indexes.append(next_index)
    return body_indexes


def _is_incomplete(text: str) -> bool:
    """Whether `text` only introduces the next line, as "SQL compilation error:" does."""
    return bool(_INTRODUCTION.search(text[-80:]))


def format_cause(text: str) -> str:
    """Returns one line without module names, object addresses and links to documentation."""
    text = _read_structured_message(text) or text
    return _shorten_message(" ".join(_NOISE.sub("", " ".join(text.split())).split()) or text, MAX_CAUSE_CHARS)


def _read_structured_message(text: str) -> str | None:
    """Returns the message and the error in a line of a JSON logger."""
    try:
        record = msgspec.json.decode(text.encode(), type=dict[str, object]) if text.startswith("{") else {}
    except ValueError, RecursionError:
        return None
    values = [record[name] for name in ("msg", "message", "error", "err", "exception") if record.get(name)]
    return ": ".join(map(str, values))


def _shorten_message(text: str, max_chars: int) -> str:
    """Keeps the start, and the phrase that shows the category or else the end."""
    if len(text) <= max_chars:
        return text
    # Masking does not recognize part of a secret.
    text, third = mask_text(text), max_chars // 3
    category, offset = match_category(text)
    if category == "unknown":
        offset = len(text) - third
    if offset > 2 * third:
        text = f"{text[: third - 3]} … {text[offset - third :]}"
    return text if len(text) <= max_chars else f"{text[: max_chars - 1]}…"
