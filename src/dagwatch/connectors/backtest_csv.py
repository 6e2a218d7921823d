"""Reads the CSV run histories that `dagwatch backtest` accepts."""

import re
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple
from unicodedata import normalize

from dagwatch.connectors.csv_reader import DateOrder, DecimalMark, read_csv
from dagwatch.domain.errors import DagwatchError

COLUMN_ALIASES = {
    "series": ("dag_id", "job", "name"),
    "started_at": ("start_date", "start_time", "start"),
    "duration_s": ("duration_seconds", "duration_sec", "seconds", "duration"),
    "state": ("status",),
}
UNSUCCESSFUL_STATES = frozenset({"failed", "failure", "error", "upstream_failed", "up_for_retry", "skipped", "running"})
_SECONDS_SUFFIX = re.compile(r"(?<=\d) ?(s|secs?|seconds?)$")


class TimedRun(NamedTuple):
    series: str
    started_at: datetime
    # None unless the run succeeded.
    duration_s: float | None


def read_durations(
    text: str, zone: tzinfo, date_order: DateOrder | None, decimal_mark: DecimalMark | None
) -> list[TimedRun]:
    """Returns the file's runs, sorted by series and then by started_at."""
    chunk = read_csv(text, COLUMN_ALIASES, optional_columns=["state"])
    states = chunk.columns.get("state", [""] * len(chunk.line_numbers))
    # Series names that differ only in no-break spaces or Unicode normalization are the same series.
    chunk.columns["series"] = [normalize("NFC", name).replace("\xa0", " ") for name in chunk.columns["series"]]
    chunk.columns["duration_s"] = [
        _SECONDS_SUFFIX.sub("", normalize("NFKC", cell)) for cell in chunk.columns["duration_s"]
    ]
    columns = (
        chunk.columns["series"],
        chunk.parse_times("started_at", date_order, zone),
        chunk.parse_numbers("duration_s", decimal_mark),
    )
    runs = []
    for line_number, state, series, started_at, duration_s in zip(chunk.line_numbers, states, *columns, strict=True):
        if started_at is None and series.lower() in ("total", "sum", "average"):
            continue
        if not series or started_at is None:
            raise DagwatchError(
                f"Line {line_number} has no {'started_at' if series else 'series'}. Fill it in or remove the line."
            )
        if not 1971 <= started_at.year < 3000:
            raise DagwatchError(f"Line {line_number}: started_at year {started_at.year} is not in 1971-2999.")
        if not 0 <= (duration_s or 0) <= 1e9:
            raise DagwatchError(f"Line {line_number}: duration_s {duration_s:g} is not between 0 and 1e9.")
        runs.append(
            TimedRun(series, started_at.astimezone(UTC), None if state.lower() in UNSUCCESSFUL_STATES else duration_s)
        )
    return sorted(runs, key=lambda run: (run.series, run.started_at, run.duration_s or 0))
