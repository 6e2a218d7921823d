"""Writes CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable


def format_csv_row(values: Iterable[object]) -> str:
    output = io.StringIO()
    csv.writer(output).writerow(map(_escape_cell, values))
    return output.getvalue()


def _escape_cell(value: object) -> str:
    """Prevent CSV formula injection, also in the cells that a spreadsheet splits off at a semicolon or tab."""
    return re.sub(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])", r"\1'", "" if value is None else str(value))
