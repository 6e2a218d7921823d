"""Parses a list of dates as users type or paste it: in several formats, with ranges, and with labels beside them."""

import re
import unicodedata
from collections.abc import Iterator
from datetime import date, timedelta

MAX_DATE_COUNT = 5000
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"\b(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_DATE_PATTERN = re.compile(
    rf"""(?<!\d)(?:
        (?P<ymd>\d{{4}}[-/.]\d\d?[-/.]\d\d?|20\d{{6}})
      | (?P<dmy>\d\d?\.[ ]?\d\d?\.[ ]?\d{{4}} | {_DAY}(?:[ ]of)?[- ]+{_MONTH}[-, ]+\d{{4}})
      | (?P<mdy>{_MONTH}[ ]+{_DAY}[, ]+\d{{4}})
      | (?P<either>\d\d?[-/]\d\d?[-/]\d{{4}})
    )(?:[t ]0?0:00(?::00)?z?)?(?!\d)""",
    re.VERBOSE,
)
_RANGE_SEPARATORS = ("..", "...", "-", "to", "until", "through")


def parse_dates(text: str) -> list[date]:
    """Return the sorted dates of `text`. Text beside a date is ignored, unless it contains a digit."""
    text = re.sub("[\u2010-\u2015\u2212]", "-", unicodedata.normalize("NFKC", text))
    lines = [line.strip() for line in re.sub("[\u200b-\u200f\ufeff]|#.*", "", text).splitlines()]
    # A date such as 03/04/2027 has the order of the unambiguous dates in the same list.
    orders = {
        "dmy" if first > 12 else "mdy"
        for match in _DATE_PATTERN.finditer("\n".join(lines).lower())
        if match["either"]
        for first, second, _ in [_split_numbers(match["either"])]
        if max(first, second) > 12
    }
    dates: set[date] = set()
    for line in filter(None, lines):
        for first_date, last_date in _parse_ranges(line, next(iter(orders)) if len(orders) == 1 else None):
            dates.update(first_date + timedelta(days) for days in range((last_date - first_date).days + 1))
            if len(dates) > MAX_DATE_COUNT:
                raise ValueError(f"give at most {MAX_DATE_COUNT:,} dates")
    return sorted(dates)


def _parse_ranges(line: str, default_order: str | None) -> Iterator[tuple[date, date]]:
    text = line.lower()
    matches = list(_DATE_PATTERN.finditer(text))
    if not matches or re.search(r"\d", _DATE_PATTERN.sub("", text)):
        raise ValueError(f"{line[:60]!r} is not a date with a year, such as 2027-12-24 or 24 December 2027")
    dates = [_parse_date(match, default_order) for match in matches]
    for index, day in enumerate(dates):
        is_range = index and text[matches[index - 1].end() : matches[index].start()].strip() in _RANGE_SEPARATORS
        if is_range and day < dates[index - 1]:
            raise ValueError(f"the range {line[:60]!r} ends before it starts")
        yield dates[index - 1] if is_range else day, day


def _split_numbers(text: str) -> list[int]:
    """A month name counts as its number."""
    parts = re.findall(rf"\d+|{_MONTH}", text) if not text.isdecimal() else [text[:4], text[4:6], text[6:]]
    return [int(part) if part.isdecimal() else _MONTHS.index(part[:3]) + 1 for part in parts]


def _parse_date(match: re.Match[str], default_order: str | None) -> date:
    order = match.lastgroup or ""
    numbers = _split_numbers(match[order])
    if order == "either":
        first, second, _ = numbers
        order = "dmy" if first > 12 or first == second else "mdy" if second > 12 else default_order or ""
        if not order:
            raise ValueError(f"the day and the month of {match[0]} are ambiguous; write it as YYYY-MM-DD")
    year, month, day = (numbers[order.index(letter)] for letter in "ymd")
    if not 1970 <= year <= 2100:
        raise ValueError(f"the year of {match[0]} is not between 1970 and 2100")
    try:
        return date(year, month, day)
    except ValueError:
        raise ValueError(f"the date {match[0]} does not exist") from None
