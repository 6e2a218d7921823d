"""Reads the large, optionally gzipped bodies of push routes, and limits their total size in memory."""

import gzip
import io
import zlib
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool

from dagwatch.domain.errors import DagwatchError, TooLargeError, UnavailableError

MAX_BODY_BYTES = 64 * 2**20
# The total for all requests. It does not apply to a sole request, so any body within MAX_BODY_BYTES can succeed.
MAX_BUFFERED_BYTES = 64 * 2**20
# The approximate memory use of a pending request, excluding its body.
REQUEST_OVERHEAD_BYTES = 64 * 2**10
_CHUNK_BYTES = 2**20


class _MemoryReservation:
    """One request's reservation out of MAX_BUFFERED_BYTES."""

    total_bytes = 0

    def __init__(self) -> None:
        self.reserved_bytes = 0

    def reserve_bytes(self, byte_count: int) -> None:
        if (
            _MemoryReservation.total_bytes > self.reserved_bytes
            and _MemoryReservation.total_bytes + byte_count > MAX_BUFFERED_BYTES
        ):
            raise UnavailableError("The server's request buffer is full. Nothing was stored; retry the request.")
        self.reserved_bytes += byte_count
        _MemoryReservation.total_bytes += byte_count

    def release_bytes(self) -> None:
        _MemoryReservation.total_bytes -= self.reserved_bytes


async def _read_body(request: Request) -> AsyncIterator[bytes]:
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("gzip", "identity"):
        raise DagwatchError(f"Content-Encoding {encoding!r} is not supported. Use gzip or none.")
    reservation = _MemoryReservation()
    try:
        reservation.reserve_bytes(REQUEST_OVERHEAD_BYTES)
        body = await _collect_chunks(request.stream(), reservation)
        yield await _collect_chunks(_decompress_gzip(body), reservation) if encoding == "gzip" else body
    finally:
        reservation.release_bytes()


async def _collect_chunks(chunks: AsyncIterator[bytes], reservation: _MemoryReservation) -> bytes:
    # An exception's traceback may outlive the request, and must not keep the buffer alive.
    with io.BytesIO() as body:
        async for chunk in chunks:
            if body.tell() + len(chunk) > MAX_BODY_BYTES:
                raise TooLargeError(f"The uncompressed body exceeds {MAX_BODY_BYTES >> 20} MB. Send smaller batches.")
            reservation.reserve_bytes(len(chunk))
            body.write(chunk)
        return body.getvalue()


async def _decompress_gzip(compressed: bytes) -> AsyncIterator[bytes]:
    file = gzip.GzipFile(fileobj=io.BytesIO(compressed))
    try:
        while chunk := await run_in_threadpool(file.read, _CHUNK_BYTES):
            yield chunk
    except (OSError, EOFError, zlib.error) as error:
        raise DagwatchError(f"The body is not valid gzip: {error}.") from None


# Declare it after the route's authorization dependency, so that an unauthenticated request's body is never read.
# The route must set max_body_size=MAX_BODY_BYTES.
RawBody = Annotated[bytes, Depends(_read_body, scope="function")]
