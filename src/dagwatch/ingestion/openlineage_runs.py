"""Infers the final states that Airflow's OpenLineage events omit.

Skipped, killed and manually marked tasks send no usable event, and older providers end a run without its Airflow ids.
The run's other events are stored, so that the result does not depend on the order in which they arrive.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain
from typing import Any

import sqlalchemy as sa

from dagwatch.db.bulk import Row, in_list, select_batch
from dagwatch.db.schema import MICROSECOND
from dagwatch.db.tables.catalog import dags, runs, tries
from dagwatch.db.tables.lineage import openlineage_runs
from dagwatch.db.unit_of_work import UnitOfWork
from dagwatch.domain.facts import Run, Try
from dagwatch.domain.lineage_facts import RunReport
from dagwatch.domain.states import ENDED_TRY_STATES
from dagwatch.lineage.details import fetch_rows_by_ids

# (reported, actual): the provider reports a skip as a success, and a failure that skips its retries as up_for_retry.
_MISREPORTED_STATES = {("success", "skipped"), ("up_for_retry", "failed")}
_SELECT_FINAL_REPORTS = (
    sa.select(openlineage_runs, runs.c.id.label("run_pk"))
    .add_columns(runs.c.state.label("run_state"), runs.c.ended_at.label("run_ended_at"))
    .join(dags, (dags.c.source_id == openlineage_runs.c.source_id) & (dags.c.dag_id == openlineage_runs.c.dag_id))
    .join(runs, (runs.c.dag_pk == dags.c.id) & (runs.c.run_id == openlineage_runs.c.run_id))
    .where(
        openlineage_runs.c.source_id == sa.bindparam("source"),
        openlineage_runs.c.dag_id == sa.bindparam("dag_id"),
        openlineage_runs.c.run_id == sa.bindparam("run_id"),
        openlineage_runs.c.state.is_not(None) | openlineage_runs.c.marks.is_not(None),
    )
)
_SELECT_TRIES = sa.select(
    *tries.c["run_pk", "task_id", "map_index", "try_number", "state", "started_at", "ended_at"]
).where(in_list(tries.c.run_pk))


def infer_final_states(conn: sa.Connection, source_id: int, reports: Sequence[RunReport]) -> list[Run | Try]:
    """Returns the facts implied by `reports` and stored reports. The events' own facts must already be stored."""
    if not reports:
        return []
    rows = UnitOfWork(conn, openlineage_runs, ("source_id", "uuid"), {(source_id, report.uuid) for report in reports})
    for report in reports:
        _merge_report(rows[source_id, report.uuid], report)
    rows.save_changes()
    # A cleared run gets a new OpenLineage id, so one run may have several rows.
    run_keys = {(row["dag_id"], row["run_id"]) for row in rows if row["run_id"] is not None}
    parameter_sets = [{"source": source_id, "dag_id": dag_id, "run_id": run_id} for dag_id, run_id in run_keys]
    final_reports = list(chain.from_iterable(select_batch(conn, _SELECT_FINAL_REPORTS, parameter_sets)))
    tries_by_run: defaultdict[int, defaultdict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for try_row in fetch_rows_by_ids(conn, _SELECT_TRIES, {final_report.run_pk for final_report in final_reports}):
        tries_by_run[try_row.run_pk][try_row.task_id].append(try_row)
    return [
        fact
        for final_report in final_reports
        for fact in _infer_run_facts(final_report, tries_by_run[final_report.run_pk])
    ]


def _merge_report(row: dict[str, Any], report: RunReport) -> None:
    if report.run_id is not None:
        row["dag_id"], row["run_id"] = report.dag_id, report.run_id
    if report.state and (row["ended_at"] is None or report.observed_at > row["ended_at"]):
        row["state"], row["ended_at"], row["task_states"] = report.state, report.observed_at, report.task_states
    for task_id, state in report.marks.items():
        marks = row["marks"] or {}
        row["marks"] = marks | {task_id: max(marks.get(task_id, []), [report.observed_at.isoformat(), state])}


def _infer_run_facts(final_report: Row, tries_by_task: defaultdict[str, list[Row]]) -> Iterator[Run | Try]:
    key = {"is_hint": True, "dag_id": final_report.dag_id, "run_id": final_report.run_id}
    observed_at = final_report.ended_at
    if observed_at:
        ended_at = observed_at - MICROSECOND
        if (final_report.run_state, final_report.run_ended_at) != (final_report.state, ended_at):
            yield Run(**key, observed_at=observed_at, state=final_report.state, ended_at=ended_at)
    for task_id, state in (final_report.task_states or {}).items():
        if state in ENDED_TRY_STATES:
            yield from _infer_try_states(key | {"task_id": task_id}, state, observed_at, tries_by_task[task_id])
    for task_id, (marked_at, state) in (final_report.marks or {}).items():
        try_rows = tries_by_task[task_id]
        # The event does not identify which instance of a mapped task was marked.
        if all(try_row.map_index == -1 for try_row in try_rows):
            yield _infer_marked_try(key | {"task_id": task_id}, state, datetime.fromisoformat(marked_at), try_rows)


def _infer_marked_try(key: dict[str, Any], state: str, marked_at: datetime, try_rows: list[Row]) -> Try:
    last_try = max(_filter_started_tries(marked_at, try_rows), key=lambda try_row: try_row.try_number, default=None)
    observed_at = marked_at
    if last_try and last_try.ended_at and last_try.ended_at >= marked_at:
        # Marking a running task terminates its process, whose later FAIL event must not override the marked state.
        observed_at = last_try.ended_at + 2 * MICROSECOND
    try_number = last_try.try_number if last_try else 0
    return Try(**key, try_number=try_number, observed_at=observed_at, state=state, ended_at=marked_at - MICROSECOND)


def _infer_try_states(key: dict[str, Any], state: str, observed_at: datetime, try_rows: list[Row]) -> Iterator[Try]:
    if not any(try_row.try_number for try_row in try_rows):
        yield Try(**key, try_number=0, observed_at=observed_at, state=state)
    started_tries = _filter_started_tries(observed_at, try_rows)
    last_tries = {
        try_row.map_index: try_row for try_row in sorted(started_tries, key=lambda try_row: try_row.try_number)
    }
    for try_row in started_tries:
        try_key = key | {"map_index": try_row.map_index, "try_number": try_row.try_number}
        is_last = last_tries[try_row.map_index] is try_row
        # An inferred state is timestamped just after the try's start, so that a delayed real event overrides it.
        if try_row.ended_at is None and try_row.started_at:
            inferred_state = state if is_last else "failed"
            if try_row.state != inferred_state:
                yield Try(
                    **try_key,
                    observed_at=try_row.started_at + MICROSECOND * (1 if is_last else 2),
                    state=inferred_state,
                )
        elif (
            is_last and (try_row.state, state) in _MISREPORTED_STATES and (try_row.map_index == -1 or state == "failed")
        ):
            yield Try(**try_key, observed_at=observed_at, state=state)


def _filter_started_tries(observed_at: datetime, try_rows: list[Row]) -> list[Row]:
    return [
        try_row
        for try_row in try_rows
        if try_row.try_number and (try_row.started_at or try_row.ended_at or observed_at) <= observed_at
    ]
