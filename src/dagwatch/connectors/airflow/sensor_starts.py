"""Reads the start of a rescheduled sensor from its log. Airflow's API reports only the start of the last poke."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

import httpx2

from dagwatch.connectors.airflow.client import AirflowClient, AirflowError, Row, build_api_path
from dagwatch.connectors.airflow.parallel import fetch_in_parallel
from dagwatch.connectors.airflow.translate import parse_time
from dagwatch.domain.facts import Run, Try
from dagwatch.domain.states import ENDED_RUN_STATES

# A try that took longer is a sensor in poke mode, or a deferred one that kept its start.
MAX_POKE_DURATION = timedelta(seconds=60)
# A try that was last queued this soon after its run started has not waited.
MIN_WAIT = timedelta(seconds=3)
MAX_HEAD_BYTES = 64_000

# The time of a JSON record on Airflow 3, or of a line on Airflow 2. A time without an offset is ambiguous.
_TIMESTAMP_PATTERN = re.compile(
    rb'(?:"timestamp": ?"|^\[)(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d))["\]]', re.MULTILINE
)


def add_first_starts(
    airflow: AirflowClient, runs: Sequence[Run], instances: Sequence[Row], facts: Iterable[object]
) -> None:
    """Sets `first_started_at` on the sensors' tries in `facts`. `runs` and `instances` belong to one DAG."""
    sensor_ids = {row["task_id"] for row in instances if "sensor" in (row.get("operator") or "").lower()}
    # Before Airflow 2.6 every sync reads each running run in full.
    run_starts = {
        run.run_id: run.started_at
        for run in runs
        if run.started_at and (run.state in ENDED_RUN_STATES or airflow.version >= (2, 6))
    }
    candidates = [
        fact
        for fact in facts
        if isinstance(fact, Try)
        and fact.task_id in sensor_ids
        and fact.run_id in run_starts
        and _may_have_resumed(fact, run_starts[fact.run_id])
    ]
    for fact, logged_at in fetch_in_parallel(lambda fact: _fetch_first_log_time(airflow, fact), candidates):
        # Without a readable log, the start is that of the first poke that a sync observed.
        if isinstance(logged_at, datetime) and fact.queued_at and logged_at < fact.queued_at:
            # A run that is deleted and created again appends to the logs of its predecessor.
            is_from_earlier_run = logged_at < run_starts[fact.run_id] <= fact.queued_at
            if not is_from_earlier_run:
                fact.first_started_at = logged_at


def _may_have_resumed(fact: Try, run_started_at: datetime) -> bool:
    if not (fact.try_number and fact.queued_at and fact.started_at and fact.queued_at <= fact.started_at):
        return False
    is_single_poke = (fact.ended_at or fact.started_at) - fact.started_at < MAX_POKE_DURATION
    return is_single_poke and not timedelta(0) <= fact.queued_at - run_started_at < MIN_WAIT


def _fetch_first_log_time(airflow: AirflowClient, fact: Try) -> datetime | None:
    instance_path = ("dags", fact.dag_id, "dagRuns", fact.run_id, "taskInstances", fact.task_id)
    response = airflow.send_request(
        "GET",
        build_api_path(*instance_path, "logs", fact.try_number),
        stream=True,
        params={"map_index": fact.map_index} if fact.map_index >= 0 else {},
        headers={"Accept": "application/x-ndjson" if airflow.is_v3 else "text/plain"},
    )
    head = b""
    try:
        for chunk in response.iter_bytes():
            head += chunk
            if match := _TIMESTAMP_PATTERN.search(head):
                return parse_time(match[1].decode())
            if len(head) > MAX_HEAD_BYTES:
                break
    except (httpx2.HTTPError, ValueError) as error:
        raise AirflowError(
            f"Log request for task_id={fact.task_id}, try_number={fact.try_number} failed: {error}."
        ) from error
    finally:
        response.close()
    return None
