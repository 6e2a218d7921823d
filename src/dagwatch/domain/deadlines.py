"""A deadline's configuration and calendar, and the at-risk thresholds."""

from datetime import datetime, timedelta
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from dagwatch.domain.errors import DagwatchError, ModelFieldError
from dagwatch.domain.holiday_calendars import CalendarConfig
from dagwatch.domain.local_times import parse_time_of_day, parse_timezone_name
from dagwatch.domain.name_validation import check_name
from dagwatch.domain.schedules import Schedule, parse_schedule

DeadlineStatus = Literal["on_track", "at_risk", "missed", "met", "unknown"]

# The miss probability that raises an alert. The threshold is lower within FINAL_WINDOW of the due time.
AT_RISK_PROBABILITY = 0.95
FINAL_WINDOW_AT_RISK_PROBABILITY = 0.6
FINAL_WINDOW = timedelta(minutes=30)
# The alert clears when the probability has stayed at or below SAFE_PROBABILITY for MIN_SAFE_DURATION.
SAFE_PROBABILITY = 0.3
MIN_SAFE_DURATION = timedelta(minutes=10)


class Dataset(BaseModel):
    model_config = ConfigDict(extra="forbid", str_min_length=1, str_max_length=2000)

    namespace: str
    name: str


class DeadlineConfig(BaseModel):
    """Requires either `at` with `days`, or `cron`; and either a DAG with an optional task, or a dataset."""

    model_config = ConfigDict(extra="forbid", str_max_length=500)

    name: str
    at: str | None = None
    days: Literal["daily", "weekdays"] = "daily"
    cron: str | None = None
    timezone: str = "UTC"
    # The name of a holiday calendar.
    holidays: str | None = None
    source: str | None = None
    dag_id: str | None = None
    task_id: str | None = None
    dataset: Dataset | None = None
    # The team that a dataset's deadline belongs to.
    team: str | None = None

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        try:
            return check_name(name, "deadline")
        except DagwatchError as error:
            raise ValueError(str(error)) from None

    @field_validator("at")
    @classmethod
    def _parse_time(cls, text: str | None) -> str | None:
        return None if text is None else parse_time_of_day(text)

    @field_validator("days", mode="before")
    @classmethod
    def _parse_days(cls, days: object) -> object:
        normalized = days.strip().lower().replace("_", " ") if isinstance(days, str) else days
        return "daily" if normalized == "every day" else normalized

    @field_validator("cron")
    @classmethod
    def _check_cron(cls, cron: str | None) -> str | None:
        if cron is not None and (len(cron.split()) != 5 or not parse_schedule(" ".join(cron.split()), None, "UTC")):
            raise ValueError("give a five-field cron expression that has future occurrences, such as 0 8 1 * *")
        return cron and " ".join(cron.split())

    @field_validator("timezone")
    @classmethod
    def _parse_timezone(cls, name: str) -> str:
        return parse_timezone_name(name)

    @model_validator(mode="after")
    def _check_exclusive_fields(self) -> Self:
        if bool(self.at) == bool(self.cron) or (self.cron and self.days != "daily"):
            raise ModelFieldError(
                "Enter either a due time with its days, or a cron expression.",
                detail="give either `at` with its `days`, or `cron`",
            )
        if (self.source or self.dag_id or self.task_id) if self.dataset else not (self.source and self.dag_id):
            raise ModelFieldError(
                "Enter either a source and a DAG, or a dataset.",
                detail="give either `source` and `dag_id`, or `dataset`",
            )
        if self.team and not self.dataset:
            raise ModelFieldError(
                "A DAG's deadline belongs to the teams of that DAG, and takes no other.", field="team"
            )
        return self

    @property
    def calendar(self) -> Schedule:
        hour, _, minute = (self.at or "").partition(":")
        cron = self.cron or f"{int(minute)} {int(hour)} * * {'1-5' if self.days == 'weekdays' else '*'}"
        calendar = parse_schedule(cron, None, self.timezone)
        assert calendar
        return calendar

    def get_next_due_at(self, after: datetime, holiday_calendar: CalendarConfig | None) -> datetime:
        """Holidays only remove occurrences. Runs are still assigned to occurrences by `calendar`."""
        if holiday_calendar is None:
            return self.calendar.get_next_slot(after)
        return holiday_calendar.get_holidays(self.timezone).find_next_slot(self.calendar, after)


def evaluate_risk(
    was_alerting: bool, safe_since: datetime | None, miss_probability: float, due_at: datetime, now: datetime
) -> tuple[bool, datetime | None]:
    """Returns whether the at-risk alert is firing and, if so, since when `miss_probability` has been low."""
    if not was_alerting or miss_probability > SAFE_PROBABILITY:
        return was_alerting or miss_probability >= (
            FINAL_WINDOW_AT_RISK_PROBABILITY if due_at - now <= FINAL_WINDOW else AT_RISK_PROBABILITY
        ), None
    safe_since = safe_since or now
    return (True, safe_since) if now - safe_since < MIN_SAFE_DURATION else (False, None)
