"""Replaces the characters that JSON can express but that cannot be decoded or stored."""

import re
from collections.abc import Callable

_SUSPECT_ESCAPE = re.compile(rb"\\u(?:0000|[dD][89a-fA-F])")
# Group 1 is kept: an escaped backslash, after which "u0000" is plain text, or a complete surrogate pair.
_ESCAPE = re.compile(
    rb"(\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\u(?:0000|d[89a-f][0-9a-f]{2})", re.IGNORECASE
)


def repair_json(data: bytes) -> bytes:
    r"""Replaces NUL, lone surrogates and invalid UTF-8 with U+FFFD.

    >>> print(repair_json(rb'"\u0000 \ud800 \ud83d\ude00 \\u0000"').decode())
    "\ufffd \ufffd \ud83d\ude00 \\u0000"
    """
    if not data.isascii():
        data = data.decode(errors="replace").encode()
    if _SUSPECT_ESCAPE.search(data):
        data = _ESCAPE.sub(lambda match: match[1] or rb"\ufffd", data)
    return data


def decode_with_repair[T](data: bytes, decode: Callable[[bytes], T]) -> T:
    """Repairs `data` only if `decode` rejects it. A NUL in a log is thus kept, for masking to remove."""
    try:
        return decode(data)
    except ValueError:
        if (repaired_data := repair_json(data)) == data:
            raise
        return decode(repaired_data)
