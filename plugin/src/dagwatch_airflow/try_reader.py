"""Reads every try of one run from the Airflow database."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from airflow.models.taskinstance import TaskInstance
from airflow.models.taskreschedule import TaskReschedule

from dagwatch_airflow.facts import Fact
from dagwatch_airflow.versions import AIRFLOW_VERSION_INFO

_NOT_RUN_STATES = (None, "upstream_failed")


def _get_map_index_column(table: Any) -> Any:
    if "region_index" not in table.c:
        return table.c.map_index
    from airflow.models.task_coordinates import public_map_index_expression

    return public_map_index_expression(table)


def _filter_by_run(query: Any, table: Any) -> Any:
    return query.where(table.c.dag_id == sa.bindparam("dag"), table.c.run_id == sa.bindparam("run"))


def _select_tries(table: Any, is_current: Any) -> Any:
    map_index = _get_map_index_column(table)
    # Airflow's UtcDateTime type converts every value in Python, which would double the cost of reading a large run.
    time_columns = [sa.type_coerce(table.c[name], sa.DateTime) for name in ("queued_dttm", "start_date", "end_date")]
    columns = [table.c.task_id, map_index, is_current, table.c.try_number, table.c.state, table.c.pool, *time_columns]
    return _filter_by_run(sa.select(*columns), table)


def _build_tries_query() -> Any:
    """Earlier tries are in task_instance in the newest versions, in its history table from 2.10, and lost before."""
    table = TaskInstance.__table__
    if "working_set" in table.c:
        return _select_tries(table, table.c.working_set)
    current_tries = _select_tries(table, sa.literal_column("1"))
    if AIRFLOW_VERSION_INFO < (2, 10):
        return current_tries
    from airflow.models.taskinstancehistory import TaskInstanceHistory

    return sa.union_all(current_tries, _select_tries(TaskInstanceHistory.__table__, sa.literal_column("0")))


def _build_first_pokes_query() -> Any:
    """Each poke of a sensor in reschedule mode overwrites its start_date, and adds a row to task_reschedule."""
    pokes = table = TaskReschedule.__table__
    query = sa.select(sa.type_coerce(sa.func.min(pokes.c.start_date), sa.DateTime))
    if "ti_id" in pokes.c:
        table = TaskInstance.__table__
        query = query.select_from(pokes.join(table, table.c.id == pokes.c.ti_id)).group_by(table.c.id)
    else:
        query = query.group_by(table.c.task_id, table.c.map_index, table.c.try_number)
    return _filter_by_run(query.add_columns(table.c.task_id, _get_map_index_column(table), table.c.try_number), table)


_TRIES_QUERY = _build_tries_query()
_FIRST_POKES_QUERY = _build_first_pokes_query()


def read_tries(connection: Any, dag_id: str, run_id: str, observed_at: str) -> dict[tuple[str, int], list[Fact]]:
    """Returns the tries by (task_id, map_index). Executes two SELECTs, with no flush, lock or commit."""
    tries: dict[tuple[str, int], list[Fact]] = defaultdict(list)
    current_tries = []
    for task_id, map_index, is_current, try_number, state, pool, queued_at, started_at, ended_at in connection.execute(
        _TRIES_QUERY, {"dag": dag_id, "run": run_id}
    ).fetchall():
        fact = {
            "type": "try",
            "observed_at": observed_at,
            "dag_id": dag_id,
            "run_id": run_id,
            "task_id": task_id,
            "map_index": map_index,
            "try_number": try_number or 0,
            "state": state,
            "pool": pool,
            "queued_at": queued_at,
            "started_at": started_at,
            "ended_at": ended_at,
        }
        if is_current:
            current_tries.append(fact)
        elif try_number and started_at and state not in _NOT_RUN_STATES:
            tries[task_id, map_index].append(fact)
    for fact in current_tries:
        key = fact["task_id"], fact["map_index"]
        _normalize_try_number(fact, tries[key])
        # A try in up_for_retry also has a history row, with the state failed.
        tries[key] = [*(earlier for earlier in tries[key] if earlier["try_number"] != fact["try_number"]), fact]
    first_pokes = connection.execute(_FIRST_POKES_QUERY, {"dag": dag_id, "run": run_id}).fetchall()
    for started_at, task_id, map_index, try_number in first_pokes:
        for fact in tries.get((task_id, map_index), ()):
            if fact["try_number"] == try_number:
                fact["first_started_at"] = started_at
    return tries


def _normalize_try_number(current_try: Fact, earlier_tries: list[Fact]) -> None:
    """Sets try_number to 0 for a try that has not run, regardless of how this Airflow version numbers it."""
    state, try_number = current_try["state"], current_try["try_number"]
    if state is None or (state in ("scheduled", "queued") and current_try["ended_at"]):
        # The row still has the timestamps of the previous try.
        queued_at = current_try["queued_at"] if state == "queued" else None
        current_try.update(started_at=None, ended_at=None, queued_at=queued_at)
    if AIRFLOW_VERSION_INFO < (2, 10):
        # The stored number is incremented when a try starts, and decremented while it is deferred or rescheduled.
        if state in ("deferred", "up_for_reschedule"):
            current_try["try_number"] += 1
        elif state in (*_NOT_RUN_STATES, "scheduled", "queued"):
            current_try.update(try_number=0, after_try=try_number)
    elif state in _NOT_RUN_STATES or state in ("up_for_retry", "skipped"):
        earlier_try_numbers = [fact["try_number"] for fact in earlier_tries]
        # From Airflow 3.4 the next try's row is created as soon as a try is cleared or fails.
        awaits_retry = state == "up_for_retry" and not current_try["started_at"]
        if state in _NOT_RUN_STATES or awaits_retry or (state == "skipped" and try_number in earlier_try_numbers):
            current_try.update(try_number=0, after_try=max(earlier_try_numbers, default=0))
