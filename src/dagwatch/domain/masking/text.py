"""Masks the secrets that the detectors find in a text, at every level of escaping."""

import hashlib
import html
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator

from dagwatch.domain.masking.bindings import find_bound_values
from dagwatch.domain.masking.commands import find_command_secrets
from dagwatch.domain.masking.private_keys import find_private_keys
from dagwatch.domain.masking.spans import MASK, Span, replace_spans
from dagwatch.domain.masking.tokens import find_tokens
from dagwatch.domain.masking.urls import find_url_secrets

_DETECTORS = (find_bound_values, find_url_secrets, find_command_secrets, find_private_keys, find_tokens)
_MAX_ESCAPE_DEPTH = 4
_MAX_PASS_COUNT = 4
# A digest of a shorter secret would let a reader test guesses of it.
_MIN_DIGESTED_CHARS = 16

_SINGLE_WORD = re.compile(r"[\w.-]*+")
_CONTROL_SEQUENCES = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]")
# The escapes of string literals, URLs, HTML and shell quoting that can hide the syntax around a secret.
_ESCAPE = re.compile(
    r"""\\(?:["'\\/nrt]|u00[2-7][0-9a-fA-F])|%(?:2[0267CFcf]|3[ABDFabdf]|40|7[BDbd])|&(?:quot|apos|amp|lt|gt|#3[49]|#x2[27]);|'"'"'|'\\''"""
)
_CHARACTER_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def mask_text(text: str) -> str:
    """Masks secrets in an error message, a log or other prose, and removes terminal control sequences.

    >>> mask_text("KeyError: 'token' in postgres://etl:a/b@db with ['--password', 'c']")
    "KeyError: 'token' in postgres://etl:***@db with ['--password', '***']"
    """
    return _mask_secrets(remove_control_sequences(text), lambda _: MASK)


def mask_name(name: str) -> str:
    """Masks text that identifies something. A long secret leaves a digest, so that two webhooks remain distinct."""
    printable_name = remove_control_sequences(name)
    masked_name = _mask_secrets(printable_name, _build_distinct_mask)
    return name if masked_name == printable_name else masked_name


def remove_control_sequences(text: str) -> str:
    return text if text.isprintable() else _CONTROL_SEQUENCES.sub("", text)


def _build_distinct_mask(secret: str) -> str:
    if len(secret) < _MIN_DIGESTED_CHARS:
        return MASK
    # Dataset names are case-folded when they are stored.
    return f"{MASK}~{hashlib.sha256(secret.lower().encode()).hexdigest()[:8]}"


def _mask_secrets(text: str, build_mask: Callable[[str], str]) -> str:
    # A mask can change how the text around it is read. Repeating until nothing changes makes masking idempotent.
    for _ in range(_MAX_PASS_COUNT):
        spans = find_secrets(text)
        if not spans or (masked_text := replace_spans(text, spans, build_mask)) == text:
            break
        text = masked_text
    return text


def find_secrets(text: str, escape_depth: int = 0) -> list[Span]:
    """Returns spans in any order. They may overlap."""
    if _SINGLE_WORD.fullmatch(text):
        # Most names are one word, which has no syntax that could bind a secret.
        return list(find_tokens(text, text))
    # U+0130 is the only character whose lowercase form is longer.
    lowercase_text = text.replace("\u0130", "I").lower()
    spans = [span for find_spans in _DETECTORS for span in find_spans(text, lowercase_text)]
    position = 0
    while escape_depth < _MAX_ESCAPE_DEPTH and (escape := _ESCAPE.search(text, position)):
        line_start, line_end = text.rfind("\n", 0, escape.start()) + 1, text.find("\n", escape.end())
        position = len(text) if line_end < 0 else line_end
        spans += _find_escaped_secrets(text, line_start, position, escape_depth)
    return spans


def _find_escaped_secrets(text: str, start: int, end: int, escape_depth: int) -> Iterator[Span]:
    """Decodes one level of escapes in text[start:end], and maps the secrets in the result back to `text`."""
    decoded_indexes: list[int] = []
    offsets = [start]

    def decode_escape(escape: re.Match[str]) -> str:
        decoded_indexes.append(escape.start() + start - offsets[-1])
        offsets.append(offsets[-1] + len(escape[0]) - 1)
        return _decode_escape(escape[0])

    decoded_text = _ESCAPE.sub(decode_escape, text[start:end])
    spans = find_secrets(decoded_text, escape_depth + 1)
    for span_start, span_end in spans:
        yield (
            span_start + offsets[bisect_left(decoded_indexes, span_start)],
            span_end + offsets[bisect_left(decoded_indexes, span_end)],
        )


def _decode_escape(escape: str) -> str:
    if escape.startswith(("%", "\\u")):
        return chr(int(escape[-2:], 16))
    return html.unescape(escape) if escape[0] == "&" else _CHARACTER_ESCAPES.get(escape[-1], escape[-1])
