"""The bundle file that `extract` writes and `upload` sends: gzipped JSON lines, streamed in both directions.

The first line is a header, the last a footer, and each line between is a fact in the push format.
"""

import gzip
import socket
import zlib
from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import count
from pathlib import Path
from typing import IO, Any, Literal

import msgspec
from msgspec import Struct

from dagwatch.connectors.airflow.cursor import compute_digest, parse_cursor
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.facts import FORMAT_VERSION, AirflowFact
from dagwatch.domain.masking import mask_fact
from dagwatch.domain.text_decoding import decode_text

MAX_LINE_BYTES = 16_000_000


class Header(Struct):
    bundle: Literal["dagwatch"]
    format: int


class Footer(Struct, tag_field="type", tag="end"):
    facts: int
    # The server stores this and returns it to the next `extract`.
    cursor: Any = None
    # Identifies the host whose clock the cursor's `skew_s` is relative to.
    host_digest: str = ""

    def get_airflow_clock_offset(self) -> timedelta | None:
        """Returns how far Airflow's clock is ahead of this host's. None if another host wrote the bundle."""
        is_local = self.host_digest == _compute_host_digest()
        return timedelta(seconds=parse_cursor(self.cursor).skew_s) if is_local else None


def _compute_host_digest() -> str:
    return compute_digest(socket.gethostname())


class BundleWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._gzip = gzip.GzipFile("", "wb", 5, file)
        self._encoder = msgspec.json.Encoder()
        self._gzip.write(self._encoder.encode_lines([Header("dagwatch", FORMAT_VERSION)]))
        self.fact_count = 0

    def write_facts(self, facts: Iterable[AirflowFact]) -> None:
        masked_facts = [mask_fact(fact) for fact in facts]
        self._gzip.write(self._encoder.encode_lines(masked_facts))
        self.fact_count += len(masked_facts)

    def write_footer(self, cursor: object) -> None:
        self._gzip.write(self._encoder.encode_lines([Footer(self.fact_count, cursor, _compute_host_digest())]))
        self._gzip.close()


def validate_bundle(path: Path) -> Footer:
    """Reads the whole file, so that a corrupt bundle is rejected before any of it is sent."""
    fact_count, last_line = -1, b""
    for line in _iter_lines(path):
        fact_count, last_line = fact_count + 1, line
    try:
        footer = msgspec.json.decode(last_line, type=Footer)
    except ValueError, RecursionError:
        raise DagwatchError(f"{path} is truncated: its footer is missing. Copy or extract it again.") from None
    if footer.facts != fact_count:
        raise DagwatchError(
            f"{path} contains {fact_count} facts, but its footer declares {footer.facts}. Copy or extract it again."
        )
    return footer


def iter_fact_lines(path: Path) -> Iterator[bytes]:
    """Yields the lines between the header and the footer."""
    lines = _iter_lines(path)
    previous_line = next(lines, b"")
    for line in lines:
        yield previous_line
        previous_line = line


def _iter_lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as raw_file:
        # A browser or mail gateway may have decompressed the file in transit.
        file: IO[bytes] | gzip.GzipFile = (
            gzip.GzipFile(fileobj=raw_file) if raw_file.peek(2).startswith(b"\x1f\x8b") else raw_file
        )
        try:
            for line_number in count(1):
                line = file.readline(MAX_LINE_BYTES)
                if len(line) == MAX_LINE_BYTES:
                    raise DagwatchError(f"{path} has a line of more than {MAX_LINE_BYTES // 10**6} MB.")
                text = decode_text(line, str(path), line_number).strip()
                if line_number == 1:
                    _check_header(path, text)
                elif text:
                    yield text.encode()
                elif not line:
                    return
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise DagwatchError(f"{path} is corrupt or truncated ({error}). Copy or extract it again.") from None


def _check_header(path: Path, line: str) -> None:
    try:
        header = msgspec.json.decode(line, type=Header)
    except ValueError, RecursionError:
        raise DagwatchError(f"{path} is not a bundle written by `dagwatch extract --out`.") from None
    if header.format != FORMAT_VERSION:
        raise DagwatchError(f"{path} has format {header.format}; this Dagwatch reads format {FORMAT_VERSION}.")
