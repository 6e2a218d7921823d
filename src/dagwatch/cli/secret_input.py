"""Reads a password, token or key from standard input."""

import getpass
import sys

from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.text_decoding import decode_text


def read_secret(secret_name: str, *, is_multiline: bool = False) -> str:
    """Prompt for `secret_name` in a terminal. Otherwise read the first line, or every line if `is_multiline`."""
    if sys.stdin.isatty():
        secret = getpass.getpass(f"Enter the {secret_name}: ")
    else:
        data = sys.stdin.buffer.read() if is_multiline else sys.stdin.buffer.readline()
        secret = decode_text(data, f"The {secret_name} on standard input").rstrip("\r\n")
    if not secret.strip():
        raise DagwatchError(f"There is no {secret_name} on standard input.")
    return secret
