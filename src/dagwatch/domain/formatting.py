"""Human-readable formatting of counts, durations and times."""

from datetime import UTC, datetime, tzinfo

_UNITS = ((2 * 86400, 86400, "d"), (2 * 3600, 3600, "h"), (120, 60, "min"), (0, 1, "s"))


def _choose_unit(seconds: float) -> tuple[int, str]:
    return next(
        (unit_seconds, unit_name) for min_seconds, unit_seconds, unit_name in _UNITS if abs(seconds) >= min_seconds
    )


def _format_number(value: float) -> str:
    return f"{value:.0f}" if value >= 10 else f"{value:.2g}" if value >= 0.01 else "0"


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def format_duration(seconds: float) -> str:
    unit_seconds, unit_name = _choose_unit(seconds)
    return f"{_format_number(seconds / unit_seconds)} {unit_name}"


def format_duration_range(low: float, high: float) -> str:
    unit_seconds, unit_name = _choose_unit(high)
    if low < unit_seconds < high / 2 and unit_seconds > 1:
        return f"{format_duration(low)} to {format_duration(high)}"
    low_text, high_text = _format_number(low / unit_seconds), _format_number(high / unit_seconds)
    return f"{high_text} {unit_name}" if low_text == high_text else f"{low_text}-{high_text} {unit_name}"


def format_time(at: datetime, zone: tzinfo = UTC) -> str:
    local_time = at.astimezone(zone)
    return f"{local_time:%H:%M %Z} on {local_time:%a} {local_time.day} {local_time:%b}"
