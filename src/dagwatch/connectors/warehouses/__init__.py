"""Reads the query history of each kind of warehouse as HistoryRow records."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime, tzinfo
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from dagwatch.connectors.csv_reader import DateOrder
from dagwatch.connectors.warehouses import bigquery, exports, postgres, postgres_log, snowflake
from dagwatch.domain.errors import DagwatchError, set_error_field
from dagwatch.domain.text_decoding import open_text, validate_text
from dagwatch.domain.warehouses import HistoryRow, QueryHistory, WarehouseSettings

# A file on disk, or the body of an upload.
HistoryFile = Path | BytesIO


def open_history(
    settings: WarehouseSettings, secret: str | None, since: datetime, now: datetime
) -> AbstractContextManager[QueryHistory]:
    if not settings.is_polled:
        raise DagwatchError(
            "This warehouse has no username and is not polled. Import its history from a file instead.",
            field="settings.username",
        )
    openers = {"postgres": postgres.open_log, "snowflake": snowflake.open_history, "bigquery": bigquery.open_jobs}
    return openers[settings.kind](settings, secret, since, now)


def read_files(
    settings: WarehouseSettings, files: Sequence[HistoryFile], date_order: DateOrder | None, zone: tzinfo
) -> Iterator[HistoryRow]:
    """`files` are log files in chronological order for PostgreSQL, and query history exports for other kinds."""
    # Rows are stored in batches, so every file is checked before the first row is yielded.
    for file in files:
        with set_error_field("file"):
            _validate_file(file)
    current_file = files[0]

    def open_files() -> Iterator[TextIO]:
        nonlocal current_file
        for current_file in files:
            with _open_decompressed(current_file) as stream, open_text(stream) as text:
                yield text

    try:
        if settings.kind == "postgres":
            records = (record for text in open_files() for record in postgres_log.read_records(text))
            yield from postgres_log.iter_committed_statements(records, settings)
        else:
            for text in open_files():
                yield from exports.read_export(text, date_order, zone)
    except DagwatchError as error:
        if isinstance(current_file, Path):
            raise DagwatchError(f"{current_file}: {error}") from None
        error.field = error.field or "file"
        raise


def _validate_file(file: HistoryFile) -> None:
    file_name = str(file) if isinstance(file, Path) else "The uploaded file"
    try:
        with _open_decompressed(file) as stream:
            validate_text(stream, file_name)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DagwatchError(f"{file_name} is not valid gzip: {error}.") from None


@contextmanager
def _open_decompressed(file: HistoryFile) -> Iterator[BinaryIO]:
    with file.open("rb") if isinstance(file, Path) else BytesIO(file.getvalue()) as stream:
        is_gzip = stream.read(2) == b"\x1f\x8b"
        stream.seek(0)
        yield cast(BinaryIO, gzip.GzipFile(fileobj=stream)) if is_gzip else stream
