"""Converts rows of Airflow's REST API to facts. The values must equal those that the plugin reports."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

from msgspec import UNSET

from dagwatch.connectors.airflow.client import Row
from dagwatch.domain.facts import Dag, Run, Task, Try
from dagwatch.domain.schedules import SCHEDULE_ALIASES

_INTERVAL_PATTERN = re.compile(r"(?:(\d+) days?, )?(\d+):(\d\d):(\d\d(?:\.\d+)?)")
_NOT_RUN_STATES = (None, "upstream_failed")


def parse_time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text).astimezone(UTC) if text else None


def _parse_seconds(delta: Row | None) -> float | None:
    return timedelta(delta["days"], delta["seconds"], delta["microseconds"]).total_seconds() if delta else None


def _parse_schedule(row: Row) -> tuple[str | None, float | None]:
    summary = row.get("timetable_summary")
    if interval := row.get("schedule_interval"):
        if interval["__type"] == "TimeDelta":
            summary = str(timedelta(seconds=_parse_seconds(interval) or 0))
        else:
            summary = interval.get("value") or row.get("timetable_description") or "Custom interval"
    if match := _INTERVAL_PATTERN.fullmatch(summary or ""):
        days, hours, minutes, seconds = (float(part or 0) for part in match.groups())
        return f"every {summary}", timedelta(days, seconds, hours=hours, minutes=minutes).total_seconds()
    return SCHEDULE_ALIASES.get(summary, summary) if summary else None, None


def parse_dag(row: Row, observed_at: datetime) -> Dag:
    schedule, interval_s = _parse_schedule(row)
    return Dag(
        observed_at=observed_at,
        dag_id=row["dag_id"],
        schedule=schedule,
        interval_s=interval_s,
        tags=sorted(tag["name"] for tag in row.get("tags") or ()),
        owners=sorted(filter(None, (owner.strip() for owner in row.get("owners") or ()))),
        description=row.get("description"),
        is_paused=bool(row.get("is_paused")),
        is_active=bool(row.get("is_active", not row.get("is_stale"))),
        fileloc=row.get("fileloc"),
        next_run_at=parse_time(row.get("next_dagrun_run_after") or row.get("next_dagrun_create_after")),
        max_active_runs=row.get("max_active_runs"),
    )


def parse_task(dag_id: str, row: Row, observed_at: datetime) -> Task:
    return Task(
        observed_at=observed_at,
        dag_id=dag_id,
        task_id=row["task_id"],
        operator=row.get("operator_name") or (row.get("class_ref") or {}).get("class_name"),
        retries=max(int(row.get("retries") or 0), 0),
        retry_delay_s=_parse_seconds(row.get("retry_delay")),
        pool=row.get("pool"),
        queue=row.get("queue"),
        timeout_s=_parse_seconds(row.get("execution_timeout")),
        trigger_rule=row.get("trigger_rule"),
        is_mapped=bool(row.get("is_mapped")),
        downstream_task_ids=sorted(row.get("downstream_task_ids") or ()),
    )


class AssetIndex:
    """Asset URIs by the DAGs they trigger and the tasks that write or read them. Airflow 2 does not report readers."""

    def __init__(self, rows: Iterable[Row], has_consuming_tasks: bool):
        self._has_consuming_tasks = has_consuming_tasks
        self._uris: dict[tuple[str, str, str | None], set[str]] = {}
        for row in rows:
            for role in ("scheduled_dags", "consuming_dags", "producing_tasks", "consuming_tasks"):
                for reference in row.get(role) or ():
                    key = (
                        role.replace("consuming_dags", "scheduled_dags"),
                        reference["dag_id"],
                        reference.get("task_id"),
                    )
                    self._uris.setdefault(key, set()).add(row["uri"])

    def attach_assets(self, fact: Dag | Task) -> None:
        if isinstance(fact, Dag):
            fact.trigger_assets = sorted(self._uris.get(("scheduled_dags", fact.dag_id, None), ()))
            return
        fact.outlets = [*sorted(self._uris.get(("producing_tasks", fact.dag_id, fact.task_id), ()))]
        if self._has_consuming_tasks:
            fact.inlets = [*sorted(self._uris.get(("consuming_tasks", fact.dag_id, fact.task_id), ()))]


def parse_run(row: Row, observed_at: datetime) -> Run:
    logical_date = parse_time(row.get("logical_date") or row.get("execution_date"))
    run_after = row.get("run_after") or (row.get("data_interval_end") if row["run_type"] == "scheduled" else None)
    conf = row.get("conf")
    return Run(
        observed_at=observed_at,
        dag_id=row["dag_id"],
        run_id=row["dag_run_id"],
        run_type=row["run_type"],
        state=row["state"],
        logical_date=logical_date,
        run_after=parse_time(run_after) or logical_date,
        # Airflow 2's API omits queued_at.
        queued_at=parse_time(row["queued_at"]) if "queued_at" in row else UNSET,
        started_at=parse_time(row["start_date"]),
        ended_at=parse_time(row["end_date"]),
        conf=conf if isinstance(conf, dict) else {},
    )


def has_try_history(instance: Row, version: tuple[int, ...]) -> bool:
    """Whether Airflow may have archived tries of this task instance in addition to the current one."""
    min_try_number = 1 if instance["state"] in (*_NOT_RUN_STATES, "skipped") else 2
    return version >= (2, 10) and instance["try_number"] >= min_try_number


def parse_tries(instance: Row, history: Sequence[Row], version: tuple[int, ...], observed_at: datetime) -> list[Try]:
    """Returns the task instance's earlier tries, followed by its current one."""
    earlier_tries: dict[int, Try] = {}
    # Airflow appends the current row to the history, where it may have the same try_number as an archived try.
    archived_rows = history[:-1] if history and _is_current_try(history[-1], instance) else history
    for row in archived_rows:
        if row["try_number"] and row["state"] not in _NOT_RUN_STATES and row["start_date"]:
            earlier_tries[row["try_number"]] = _parse_try(instance, row, observed_at)
    current_try = _parse_try(instance, instance, observed_at)
    state, try_number = instance["state"], instance["try_number"]
    if version < (2, 10) and state in ("scheduled", "queued", "deferred", "up_for_reschedule"):
        # Before Airflow 2.10, try_number includes the current try only while it is running or after it ended.
        current_try.try_number += 1
    if state is None or (state in ("scheduled", "queued") and current_try.ended_at):
        # The row still has the timestamps of the previous try.
        current_try.started_at = current_try.ended_at = None
        if state != "queued":
            current_try.queued_at = None
    awaits_retry = state == "up_for_retry" and not current_try.started_at
    if state in _NOT_RUN_STATES or awaits_retry or (state == "skipped" and try_number in earlier_tries):
        # Newer versions increment try_number immediately, so only the history shows which try ran last.
        current_try.try_number, current_try.after_try = 0, max(earlier_tries, default=0 if history else try_number)
    earlier_tries.pop(current_try.try_number, None)
    return [*earlier_tries.values(), current_try]


def _is_current_try(row: Row, instance: Row) -> bool:
    return all(row[field] == instance[field] for field in ("try_number", "state", "start_date"))


def _parse_try(instance: Row, row: Row, observed_at: datetime) -> Try:
    return Try(
        observed_at=observed_at,
        dag_id=instance["dag_id"],
        run_id=instance["dag_run_id"],
        task_id=instance["task_id"],
        map_index=instance["map_index"],
        try_number=row["try_number"],
        state=row["state"],
        queued_at=parse_time(row.get("queued_when")),
        started_at=parse_time(row["start_date"]),
        ended_at=parse_time(row["end_date"]),
        pool=row.get("pool"),
    )
