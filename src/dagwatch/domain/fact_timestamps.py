"""Reads and replaces the event timestamps of any fact. Fields are found by their type, so a new one is covered."""

from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any, get_args, get_type_hints

from msgspec import Struct
from msgspec.structs import replace

# These belong to a schedule instead of recording an event. They can be in the future, and are never corrected.
SCHEDULE_FIELDS = frozenset(
    {"logical_date", "run_after", "next_run_at", "data_interval_start", "data_interval_end", "since"}
)


def list_timestamps(fact: Struct) -> list[datetime]:
    timestamps: list[datetime] = []
    for name in _list_timestamp_fields(type(fact)):
        if isinstance(value := getattr(fact, name), datetime):
            timestamps.append(value)
        elif value:
            map_timestamps(value, timestamps.append)
    return timestamps


def map_timestamps(value: Any, convert: Callable[[datetime], object]) -> Any:
    """Returns a copy of `value` in which `convert` has replaced each timestamp."""
    if isinstance(value, datetime):
        return convert(value)
    if isinstance(value, Struct):
        names = _list_timestamp_fields(type(value))
        return replace(value, **{name: map_timestamps(getattr(value, name), convert) for name in names})
    if isinstance(value, dict):
        return {key: map_timestamps(item, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [map_timestamps(item, convert) for item in value]
    return value


@cache
def _list_timestamp_fields(struct_type: type[Struct]) -> tuple[str, ...]:
    hints = get_type_hints(struct_type)
    names = (name for name in struct_type.__struct_fields__ if name not in SCHEDULE_FIELDS)
    return tuple(name for name in names if _contains_timestamp(hints[name]))


def _contains_timestamp(hint: object) -> bool:
    if isinstance(hint, type) and issubclass(hint, Struct):
        return bool(_list_timestamp_fields(hint))
    return hint is datetime or any(map(_contains_timestamp, get_args(hint)))
