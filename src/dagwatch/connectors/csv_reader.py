"""A lenient CSV reader: accepts common separators, title rows, blank rows, and localized date and number formats.

An ambiguous format is inferred from the other cells of its column. If that is impossible, the file is rejected.
"""

import csv
import io
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import chain, islice
from typing import Literal, TextIO

from dateutil import parser

from dagwatch.domain.errors import DagwatchError

DateOrder = Literal["day-first", "month-first"]
DecimalMark = Literal[".", ","]

SEPARATORS = ",;\t|"
MAX_HEADER_SEARCH_ROWS = 30
NULL_VALUES = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"})
_NUMERIC_DATE = re.compile(r"(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})\b")
_DURATION = re.compile(r"(?:(\d+) days?,? )?(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
_GROUPED_DIGITS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])(?:\d{2,3}\1)*\d{3}")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)  # noqa: DTZ001

# A query's text can be far longer than the csv module's default field size limit.
csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class CsvChunk:
    """The requested columns of consecutive rows. An optional column that the file lacks is absent from `columns`."""

    line_numbers: list[int]
    columns: dict[str, list[str]]
    separator: str

    def parse_times(
        self, column: str, date_order: DateOrder | None = None, zone: tzinfo = UTC
    ) -> list[datetime | None]:
        """A time without a UTC offset is interpreted in `zone`."""
        cells = self.columns[column]
        date_order = date_order or self._infer_date_order(column)
        times = []
        for line_number, cell in zip(self.line_numbers, cells, strict=True):
            try:
                time = None if cell.lower() in NULL_VALUES else _parse_time(cell, date_order)
            except ValueError, OverflowError:
                raise _build_cell_error(
                    line_number, column, cell, "is not a date. Write it like 2026-03-01 06:00:00."
                ) from None
            times.append(time if time is None or time.tzinfo else time.replace(tzinfo=zone))
        return times

    def parse_numbers(self, column: str, decimal_mark: DecimalMark | None = None) -> list[float | None]:
        """A duration such as 0:05:30 is converted to seconds."""
        cells = [re.sub(r"(?<=\d)[\s'’](?=\d{3})", "", cell) for cell in self.columns[column]]
        mark = decimal_mark or self._infer_decimal_mark(column, cells)
        numbers = []
        for line_number, cell in zip(self.line_numbers, cells, strict=True):
            try:
                numbers.append(None if cell.lower() in NULL_VALUES else _parse_number(cell, mark))
            except ValueError:
                raise _build_cell_error(line_number, column, cell, "is not a number.") from None
        return numbers

    def _infer_date_order(self, column: str) -> DateOrder:
        cells = zip(self.line_numbers, self.columns[column], strict=True)
        dates = [(line_number, cell, match) for line_number, cell in cells if (match := _NUMERIC_DATE.match(cell))]
        if any(int(match[1]) > 12 or match[2] == "." for _, _, match in dates):
            return "day-first"
        if not any(int(match[3]) > 12 for _, _, match in dates):
            for line_number, cell, match in dates:
                if int(match[1]) != int(match[3]):
                    cause = _build_cell_error(line_number, column, cell, "could start with the day or the month.")
                    raise DagwatchError(
                        f"{cell!r} on line {line_number} could start with the day or the month. Select the date order.",
                        field="dates",
                        detail=f"{cause} Pass --dates day-first or --dates month-first, or write the year first.",
                    )
        return "month-first"

    def _infer_decimal_mark(self, column: str, cells: list[str]) -> DecimalMark:
        ambiguous_cell = None
        for line_number, cell in zip(self.line_numbers, cells, strict=True):
            marks = re.findall("[.,]", cell)
            if not marks or ":" in cell:
                continue
            if not _GROUPED_DIGITS.fullmatch(cell):
                return "." if marks[-1] == "." else ","
            if len(marks) > 1:
                return "," if marks[-1] == "." else "."
            # A point can be a thousands separator only in files where a comma can be the decimal mark.
            if marks == [","] or self.separator == ";":
                ambiguous_cell = ambiguous_cell or (line_number, cell)
        if ambiguous_cell:
            hint = "Pass --decimal-mark with a point or a comma."
            raise _build_cell_error(
                ambiguous_cell[0], column, ambiguous_cell[1], f"could hold decimals or thousands. {hint}"
            )
        return "."


def read_csv(
    text: str, column_aliases: Mapping[str, Collection[str]], optional_columns: Collection[str] = ()
) -> CsvChunk:
    """`column_aliases` maps column names to their aliases. Header matching ignores case, spaces and punctuation."""
    return next(read_csv_chunks(io.StringIO(text, newline=""), column_aliases, optional_columns, chunk_size=None))


def read_csv_chunks(
    text: TextIO,
    column_aliases: Mapping[str, Collection[str]],
    optional_columns: Collection[str],
    chunk_size: int | None,
) -> Iterator[CsvChunk]:
    """Yields chunks of `chunk_size` rows to bound memory use, or a single chunk if `chunk_size` is None."""
    if not text.read(1):
        raise DagwatchError("The file is empty.")
    required_columns = [name for name in column_aliases if name not in optional_columns]
    missing_columns = required_columns
    for separator in SEPARATORS:
        text.seek(0)
        rows = _iter_rows(text, separator)
        for _ in range(MAX_HEADER_SEARCH_ROWS):
            try:
                _, header = next(rows)
            except StopIteration, DagwatchError:
                break
            column_indexes = _find_columns(header, column_aliases)
            missing_columns = min(
                missing_columns, [name for name in required_columns if name not in column_indexes], key=len
            )
            if not missing_columns:
                yield _build_chunk(islice(rows, chunk_size), header, column_indexes, separator)
                for first_row in rows:
                    yield _build_chunk(islice(chain([first_row], rows), chunk_size), header, column_indexes, separator)
                return
    raise DagwatchError(
        f"The file has no column {' or '.join(missing_columns)}. Required columns: {', '.join(required_columns)}."
    )


def _iter_rows(text: TextIO, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise DagwatchError(f"Line {reader.line_num} is not CSV: {error}.") from None


def _find_columns(header: Sequence[str], column_aliases: Mapping[str, Collection[str]]) -> dict[str, int]:
    def normalize_name(name: str) -> str:
        return re.sub(r"[\W_]", "", name).lower()

    header_names = [normalize_name(cell) for cell in header]
    column_indexes = {}
    for name, aliases in column_aliases.items():
        if header_name := next(
            (alias for alias in map(normalize_name, (name, *aliases)) if alias in header_names), None
        ):
            if header_names.count(header_name) > 1:
                raise DagwatchError(f"The file has two columns called {name}. Remove or rename one.")
            column_indexes[name] = header_names.index(header_name)
    return column_indexes


def _build_chunk(
    rows: Iterator[tuple[int, list[str]]], header: list[str], column_indexes: dict[str, int], separator: str
) -> CsvChunk:
    chunk = CsvChunk([], {name: [] for name in column_indexes}, separator)
    for line_number, row in rows:
        # Concatenated files repeat the header.
        if row == header:
            continue
        if any(row[len(header) :]):
            raise DagwatchError(
                f"Line {line_number} has more cells than the header. Quote cells that contain {separator!r}."
            )
        chunk.line_numbers.append(line_number)
        for name, index in column_indexes.items():
            chunk.columns[name].append(row[index] if index < len(row) else "")
    return chunk


def _build_cell_error(line_number: int, column: str, cell: str, problem: str) -> DagwatchError:
    return DagwatchError(f"Line {line_number}: {column} {cell[:60]!r} {problem}")


def _parse_time(cell: str, date_order: DateOrder) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", cell):
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(cell.replace(",", ".")) * 86400))
    if re.fullmatch(r"\d{10}(\.\d+)?|\d{13}", cell):
        return datetime.fromtimestamp(float(cell) / (1000 if float(cell) > 1e11 else 1), UTC)
    try:
        return datetime.fromisoformat(cell)
    except ValueError:
        pass
    is_day_first = date_order == "day-first"
    if match := _NUMERIC_DATE.match(cell):
        # Reorder to year-month-day, because dateutil silently swaps day and month when the month is out of range.
        day, month = (match[1], match[3]) if is_day_first else (match[3], match[1])
        year = match[4] if len(match[4]) == 4 else f"20{match[4]}"
        cell = f"{year}-{month}-{day}{cell[match.end() :]}"
    # dateutil interprets GMT+1 the POSIX way, as one hour behind UTC.
    cell = re.sub(r"(?:UTC|GMT)(?=[+-]\d)", "", cell)
    # dateutil fills missing fields from `default`. Parsing with two different defaults detects an incomplete date.
    first_result, second_result = (
        parser.parse(cell, default=_SPREADSHEET_EPOCH.replace(*day), tzinfos=_require_utc_offset)
        for day in ((2000, 1, 1), (2004, 3, 2))
    )
    if first_result != second_result:
        raise ValueError(cell)
    return first_result


def _require_utc_offset(name: str | None, seconds: int | None) -> int | None:
    # Abbreviations such as CST and IST are ambiguous.
    if name and seconds is None:
        raise ValueError(name)
    return seconds


def _parse_number(cell: str, decimal_mark: DecimalMark) -> float:
    if match := _DURATION.fullmatch(cell):
        days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    integer_part, _, fraction = cell.replace("\N{MINUS SIGN}", "-").partition(decimal_mark)
    if _GROUPED_DIGITS.fullmatch(integer_part):
        integer_part = re.sub("[.,]", "", integer_part)
    number = float(
        f"{integer_part}.{fraction}" if fraction else integer_part if not re.search("[.,]", integer_part) else "nan"
    )
    if not math.isfinite(number):
        raise ValueError(cell)
    return number
