"""Decodes the files and streams that users provide. They must be UTF-8, with or without a byte order mark."""

import io
from typing import BinaryIO, TextIO

from dagwatch.domain.errors import DagwatchError

_ENCODING = "utf-8-sig"
_CHUNK_BYTES = 2**20


def decode_text(data: bytes, file_name: str, first_line_number: int = 1) -> str:
    """Raises DagwatchError, with `file_name` and the line number, if `data` is not UTF-8 text."""
    try:
        text = data.decode(_ENCODING)
    except UnicodeDecodeError as error:
        data, invalid_index = error.object, error.start
    else:
        # UTF-16 without a byte order mark can be valid UTF-8, with a NUL beside each ASCII character.
        if (invalid_index := data.find(0)) < 0:
            return text
    line_number = first_line_number + data.count(b"\n", 0, invalid_index)
    raise DagwatchError(f"{file_name} is not UTF-8 text (line {line_number}). Save it as UTF-8.")


def validate_text(file: BinaryIO, file_name: str) -> None:
    """Checks `file` as `decode_text` does, without loading all of it into memory."""
    line_number = 1
    while chunk := file.read(_CHUNK_BYTES) + file.readline():
        decode_text(chunk, file_name, line_number)
        line_number += chunk.count(b"\n")


def open_text(file: BinaryIO) -> TextIO:
    """Decodes a file that passed `validate_text`. Line endings are not translated."""
    return io.TextIOWrapper(file, _ENCODING, newline="")
