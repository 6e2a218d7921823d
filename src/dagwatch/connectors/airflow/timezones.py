"""Infers a DAG's time zone. Recent versions of Airflow report their default time zone for every DAG."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

from dagwatch.connectors.airflow import translate
from dagwatch.connectors.airflow.client import Row
from dagwatch.domain.facts import Dag
from dagwatch.domain.schedules import parse_schedule, parse_timezone, to_local_timestamp

_ZONE_NAME_PATTERN = re.compile(r"""["']([A-Z][A-Za-z]+(?:/[A-Z][\w+-]+){1,2}|UTC|[CEMW]ET)["']""")
_UTC_OFFSETS = [
    f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"
    for minutes in (*range(-600, 781, 60), -210, -150, 210, 270, 330, 345, 390, 570, 630)
]
_SECONDS_PER_DAY = 86_400


def extract_timezone_names(source_code: str) -> list[str]:
    return [name for name in dict.fromkeys(_ZONE_NAME_PATTERN.findall(source_code)) if parse_timezone(name)][:20]


def infer_timezone(dag: Dag, details: Row, candidate_zones: Sequence[str]) -> str:
    """Returns a time zone in which the schedule gives `dag.next_run_at`.

    The reported zone and `candidate_zones` (those named in the DAG file) are tried first, then fixed UTC offsets.
    If several match, the one in which the DAG's start_date is nearest to midnight is preferred.
    """
    # Airflow 2.5 returns "Timezone('Europe/Berlin')".
    reported_zone = re.sub(r"""^\w*Timezone\(.*['"](.+)['"]\)$""", r"\1", details.get("timezone") or "UTC")
    start_date = translate.parse_time(details.get("start_date"))

    def matches_next_run(zone: str) -> bool:
        schedule = parse_schedule(dag.schedule, None, zone) if isinstance(dag.schedule, str) else None
        next_run_at = dag.next_run_at
        return (
            not (schedule and isinstance(next_run_at, datetime))
            or schedule.get_next_slot(next_run_at - timedelta(seconds=1)) == next_run_at
        )

    def compute_seconds_from_midnight(zone: str) -> float:
        seconds = to_local_timestamp(start_date, parse_timezone(zone)) % _SECONDS_PER_DAY if start_date else 0
        return min(seconds, _SECONDS_PER_DAY - seconds)

    if matching_zones := list(filter(matches_next_run, [reported_zone, *candidate_zones])):
        return next((zone for zone in matching_zones if compute_seconds_from_midnight(zone) == 0), matching_zones[0])
    return min(filter(matches_next_run, _UTC_OFFSETS), key=compute_seconds_from_midnight, default=reported_zone)
