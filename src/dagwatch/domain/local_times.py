"""Parses the times of day and time zone names that users type."""

import re
from functools import lru_cache
from zoneinfo import available_timezones

_TIME_OF_DAY = re.compile(r"(\d{1,2})(?:[:.h](\d\d)(?::00)?)?\s*(?:([ap])\.?m\.?)?", re.IGNORECASE)


def parse_time_of_day(text: str) -> str:
    """Return `text` as HH:MM."""
    if match := _TIME_OF_DAY.fullmatch(text.strip()):
        hour, minute, meridiem = int(match[1]), int(match[2] or 0), (match[3] or "").lower()
        if minute < 60 and (1 <= hour <= 12 if meridiem else hour < 24):
            return f"{hour % 12 + 12 * (meridiem == 'p') if meridiem else hour:02}:{minute:02}"
    raise ValueError("give a time of day, such as 08:00")


def parse_timezone_name(name: str) -> str:
    """Return the IANA spelling of `name`."""
    if zone := _load_timezone_names().get(name.strip().lower().replace(" ", "_")):
        return zone
    raise ValueError("give the name of a time zone, such as Europe/Berlin")


@lru_cache(maxsize=1)
def _load_timezone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() | {"UTC"}}
