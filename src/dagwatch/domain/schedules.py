"""Computes the due times (slots) of a DAG's schedule. They match Airflow's, including across DST transitions."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from croniter import CroniterError, croniter

# Airflow's labels for no schedule and for an asset schedule differ by version.
SCHEDULE_ALIASES = {"None": None, "Dataset": "Asset"}
PRESETS = {"@quarterly": "0 0 1 */3 *"}
MAX_DST_SHIFT = timedelta(hours=2)


@lru_cache(maxsize=256)
def parse_timezone(name: str | None) -> tzinfo | None:
    """Returns the time zone for `name`, which may be a UTC offset such as +05:30. Returns None if it is unknown."""
    if not name:
        return UTC
    try:
        if name.lstrip("+-").isdecimal() and len(name) != 5:
            return timezone(timedelta(seconds=int(name)))
        return datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError, OverflowError:
        return None


def to_local_timestamp(at: datetime, zone: tzinfo | None) -> float:
    """Returns the local time of `at` in `zone`, as seconds since 1970-01-01 00:00 local time."""
    return at.astimezone(zone or UTC).replace(tzinfo=UTC).timestamp()


def to_utc_datetime(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def shift_to_local(timestamp: float, zone: tzinfo | None) -> float:
    """Like `to_local_timestamp`, for a Unix timestamp. It uses the UTC offset at the start of the hour."""
    return timestamp + _get_utc_offset(zone, timestamp // 3600)


@lru_cache(maxsize=65536)
def _get_utc_offset(zone: tzinfo | None, hour: float) -> float:
    return to_local_timestamp(to_utc_datetime(hour * 3600), zone) - hour * 3600


@dataclass(frozen=True)
class Schedule:
    zone: tzinfo
    crons: tuple[str, ...] = ()
    interval: timedelta | None = None

    def get_next_slot(self, after: datetime) -> datetime:
        if self.interval:
            return after + self.interval
        return min(_get_next_cron_slot(cron, self.zone, after) for cron in self.crons)


@lru_cache(maxsize=4096)
def parse_schedule(text: str | None, interval_s: float | None, zone_name: str | None) -> Schedule | None:
    """Returns None for a DAG that is manual, triggered by assets or has a custom timetable."""
    zone = parse_timezone(zone_name)
    if interval_s and 1 <= interval_s < 1e9:
        return Schedule(zone or UTC, interval=timedelta(seconds=interval_s))
    if not text or zone is None:
        return None
    schedule = Schedule(zone, tuple(PRESETS.get(cron, cron) for cron in text.strip().split(", ")))
    try:
        schedule.get_next_slot(datetime(2000, 1, 1, tzinfo=UTC))
        schedule.get_next_slot(datetime(2090, 1, 1, tzinfo=UTC))
    except CroniterError, ValueError:
        return None
    return schedule


# Many DAGs share the same few schedules, and croniter is slow.
@lru_cache(maxsize=8192)
def _get_next_cron_slot(expression: str, zone: tzinfo, after: datetime) -> datetime:
    after = after.astimezone(UTC)
    # Use naive local time: with an aware time, croniter fires a daily job twice when DST ends.
    local_time = after.astimezone(zone).replace(tzinfo=None)
    cron = croniter(expression, local_time)
    local_slot = cron.get_next(datetime)
    if cron.expanded[1] != ["*"]:
        # Airflow uses the second occurrence of an ambiguous time, and moves a nonexistent time forward.
        while (slot := max(_get_utc_candidates(local_slot, zone))) <= after:
            local_slot = cron.get_next(datetime)
        return slot

    if len(_get_utc_candidates(local_time, zone)) == len(candidates := _get_utc_candidates(local_slot, zone)) == 1:
        return candidates.pop()
    # An hourly schedule fires in both occurrences of a repeated hour, and not in a skipped hour.
    if len(_get_utc_candidates(local_time, zone)) > 1:
        cron = croniter(expression, local_time - MAX_DST_SHIFT)
        local_slot = cron.get_next(datetime)
    slots: list[datetime] = []
    while not slots or len(_get_utc_candidates(local_slot, zone)) > 1 or local_slot <= local_time:
        slots += [
            at
            for at in _get_utc_candidates(local_slot, zone)
            if at > after and at.astimezone(zone).replace(tzinfo=None) == local_slot
        ]
        local_slot = cron.get_next(datetime)
    return min(slots)


def _get_utc_candidates(local_time: datetime, zone: tzinfo) -> set[datetime]:
    return {local_time.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)}
