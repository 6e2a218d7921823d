"""Holiday calendars: the public holidays of a country, a list of dates, or both."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, field_validator, model_validator
lazy import holidays
lazy from holidays.registry import COUNTRIES

from dagwatch.domain.date_lists import parse_dates
from dagwatch.domain.local_times import parse_timezone_name
from dagwatch.domain.patterns import Name
from dagwatch.domain.schedules import Schedule, parse_timezone

# In an alert rule, it overrides the calendar of a wider scope.
NO_CALENDAR = "none"
MAX_SKIPPED_PERIOD = timedelta(days=3660)
_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Holidays:
    """The holidays of a calendar. Each lasts from midnight to midnight in `zone`. Times are Unix timestamps."""

    country: str | None = None
    subdivision: str | None = None
    dates: frozenset[date] = frozenset()
    zone: tzinfo = UTC

    def get_name(self, day: date) -> str | None:
        """Return None if `day` is no holiday, and an empty name for one of `dates`."""
        public_holidays = _load_public_holidays(self.country, self.subdivision, day.year) if self.country else {}
        return public_holidays.get(day, "" if day in self.dates else None)

    def contains(self, timestamp: float) -> bool:
        return self.get_name(datetime.fromtimestamp(timestamp, self.zone).date()) is not None

    def iterate_periods(self, start: float, end: float) -> Iterator[tuple[float, float]]:
        """Yield the start and the end of each holiday that overlaps the time from `start` to `end`."""
        day, last_day = (datetime.fromtimestamp(timestamp, self.zone).date() for timestamp in (start, end))
        while day <= last_day:
            if self.get_name(day) is not None:
                yield self._get_midnight(day), self._get_midnight(day + _DAY)
            day += _DAY

    def find_next_slot(self, schedule: Schedule, after: datetime) -> datetime:
        """Return the first slot that is not on a holiday, or else the first one after MAX_SKIPPED_PERIOD."""
        slot = schedule.get_next_slot(after)
        while self.contains(slot.timestamp()) and slot - after <= MAX_SKIPPED_PERIOD:
            next_midnight = self._get_midnight(slot.astimezone(self.zone).date() + _DAY)
            slot = schedule.get_next_slot(datetime.fromtimestamp(next_midnight - 1, UTC))
        return slot

    def _get_midnight(self, day: date) -> float:
        return datetime.combine(day, time(), self.zone).timestamp()


def exclude_periods[Time: float](times: Sequence[Time], periods: Iterable[tuple[float, float]]) -> Sequence[Time]:
    """`times` are ascending."""
    for start, end in periods:
        times = [*times[: bisect_left(times, start)], *times[bisect_left(times, end) :]]
    return times


@lru_cache(maxsize=1024)
def _load_public_holidays(country: str, subdivision: str | None, year: int) -> Mapping[date, str]:
    return dict(holidays.country_holidays(country, subdiv=subdivision, years=year, language="en_US"))


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", name).casefold())


class CalendarConfig(BaseModel):
    """Requires `country`, `dates` or both."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_max_length=200)

    name: Name
    country: str | None = None
    subdivision: str | None = None
    dates: list[date] = []
    # Learned cadences use it. By default, they use the DAG's time zone, or UTC for a source.
    timezone: Annotated[str, AfterValidator(parse_timezone_name)] | None = None

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if name.lower() == NO_CALENDAR:
            raise ValueError(f"the name {NO_CALENDAR} is reserved for an alert rule without a calendar")
        return name.replace("\xa0", " ")

    @field_validator("country")
    @classmethod
    def _parse_country(cls, text: str | None) -> str | None:
        if not text:
            return None
        codes = {_normalize_name(name): names[1] for names in COUNTRIES.values() for name in names}
        if code := codes.get(_normalize_name(text)):
            return str(code)
        raise ValueError("give the ISO code or the English name of a country, such as DE or Germany")

    @field_validator("subdivision")
    @classmethod
    def _parse_subdivision(cls, text: str | None, info: ValidationInfo) -> str | None:
        if not text or "country" not in info.data:
            return None
        if not (country := info.data["country"]):
            raise ValueError("a subdivision requires a country")
        entity = holidays.country_holidays(country)
        names = {prefix + code: code for code in entity.subdivisions for prefix in ("", country)}
        codes = {_normalize_name(name): code for name, code in (entity.subdivisions_aliases | names).items()}
        if code := codes.get(_normalize_name(text)):
            return code
        raise ValueError(f"the subdivisions of {country} are: {', '.join(entity.subdivisions) or 'none'}")

    @field_validator("dates", mode="before", json_schema_input_type=list[str] | str)
    @classmethod
    def _parse_dates(cls, value: object) -> list[date]:
        return parse_dates("\n".join(map(str, value)) if isinstance(value, list) else str(value or ""))

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not (self.country or self.dates):
            raise ValueError("give a country, at least one date, or both")
        return self

    def get_holidays(self, zone_name: str | None) -> Holidays:
        return Holidays(self.country, self.subdivision, frozenset(self.dates), parse_timezone(zone_name) or UTC)
