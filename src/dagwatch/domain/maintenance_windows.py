"""Recurring maintenance windows, defined in local time."""

import calendar
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Annotated, Literal, NamedTuple, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, field_validator, model_validator

from dagwatch.domain.errors import ModelFieldError
from dagwatch.domain.local_times import parse_time_of_day

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
WEEKDAYS: tuple[Weekday, ...] = get_args(Weekday)
_WEEKDAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WEEKDAY_GROUPS = {"daily": WEEKDAYS, "every day": WEEKDAYS, "weekdays": WEEKDAYS[:5], "weekends": WEEKDAYS[5:]}
# Every combination of a weekday and a day of the month occurs within this many days.
SEARCH_DAYS = 800
_DAY = timedelta(days=1)

TimeOfDay = Annotated[str, AfterValidator(lambda text: "00:00" if text == "24:00" else parse_time_of_day(text))]


class Period(NamedTuple):
    starts_at: datetime
    ends_at: datetime


def _split_items(value: object) -> object:
    return value.split(",") if isinstance(value, str) else [value] if isinstance(value, int) else value


class Window(BaseModel):
    """Starts at `start` on each day that matches `days` and `days_of_month`, and ends at the next `end`."""

    model_config = ConfigDict(extra="forbid")

    start: TimeOfDay
    end: TimeOfDay
    days: list[Weekday] = list(WEEKDAYS)
    # -1 is the last day. An empty list matches every day.
    days_of_month: Annotated[list[int], BeforeValidator(_split_items)] = []

    @field_validator("days", mode="before")
    @classmethod
    def _parse_days(cls, value: object) -> list[Weekday]:
        items = _split_items(value)
        if not isinstance(items, list) or not items:
            raise ModelFieldError("Select at least one day.", detail="give at least one day, such as [sat, sun]")
        days = {day for item in items for day in _parse_weekdays(str(item).strip().lower())}
        return [day for day in WEEKDAYS if day in days]

    @field_validator("days_of_month")
    @classmethod
    def _check_days_of_month(cls, days: list[int]) -> list[int]:
        if not all(1 <= abs(day) <= 31 for day in days):
            raise ValueError("give numbers from 1 to 31, or -1 for the last day of the month")
        return sorted(set(days))

    @model_validator(mode="after")
    def _check_gap(self) -> Self:
        if self.start == self.end and all(self._matches_day(date(2000, 1, 1) + index * _DAY) for index in range(366)):
            raise ModelFieldError(
                "This window never ends. Enter an end that differs from the start, or fewer days.", field="end"
            )
        return self

    def find_period(self, zone: tzinfo, at: datetime) -> Period | None:
        """Return the occurrence that contains `at`, or else the next one. Adjacent occurrences are joined."""
        found = None
        for day in self._iterate_days(at.astimezone(zone).date() - _DAY):
            period = self._get_period(day, zone)
            if found and period.starts_at > found.ends_at:
                break
            if period.ends_at > at:
                found = Period((found or period).starts_at, period.ends_at)
        return found

    def _iterate_days(self, first_day: date) -> Iterator[date]:
        return filter(self._matches_day, (first_day + index * _DAY for index in range(SEARCH_DAYS)))

    def _matches_day(self, day: date) -> bool:
        day_numbers = {day.day, day.day - calendar.monthrange(day.year, day.month)[1] - 1}
        return WEEKDAYS[day.weekday()] in self.days and (
            not self.days_of_month or not day_numbers.isdisjoint(self.days_of_month)
        )

    def _get_period(self, day: date, zone: tzinfo) -> Period:
        local_start = datetime.combine(day, time.fromisoformat(self.start))
        local_end = datetime.combine(day + _DAY * (self.end <= self.start), time.fromisoformat(self.end))
        starts_at, ends_at = min(_list_instants(local_start, zone)), max(_list_instants(local_end, zone))
        # A window that lies within a skipped hour starts at the clock change, and keeps its duration.
        return Period(starts_at, ends_at if ends_at > starts_at else starts_at + (local_end - local_start))


def _parse_weekdays(text: str) -> tuple[Weekday, ...]:
    if text in _WEEKDAY_GROUPS:
        return _WEEKDAY_GROUPS[text]
    first, last = _get_weekday_index(text.partition("-")[0]), _get_weekday_index(text.rpartition("-")[2])
    return (WEEKDAYS * 2)[first : first + (last - first) % 7 + 1]


def _get_weekday_index(text: str) -> int:
    for index, name in enumerate(_WEEKDAY_NAMES):
        if len(text.strip()) >= 3 and name.startswith(text.strip()):
            return index
    raise ValueError("give days such as [sat, sun], mon-fri, weekdays, weekends or daily")


def _list_instants(local_time: datetime, zone: tzinfo) -> list[datetime]:
    """Return both instants of an ambiguous `local_time`, or the clock change that skips a nonexistent one."""
    first, second = (local_time.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    if first <= second:
        return [first, second]
    while second.astimezone(zone).replace(tzinfo=None) < local_time:
        second += timedelta(minutes=1)
    return [second]
