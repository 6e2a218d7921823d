"""Reduces each run and each of its tasks to one `run_results` row with its final state and duration."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dagwatch.catalog.try_merging import has_authoritative_end
from dagwatch.db.bulk import Row, in_list, select_batch
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.catalog import runs, tasks, tries
from dagwatch.db.tables.health import run_results, source_evaluation_states
from dagwatch.domain.states import ENDED_RUN_STATES, ENDED_TRY_STATES

RunResult = dict[str, Any]

_FINAL_TRY_STATES = ENDED_TRY_STATES - {"up_for_retry"}
_SELECT_RUNS = sa.select(
    *runs.c["id", "dag_pk", "source_id", "run_type", "state", "started_at", "ended_at", "sort_at"]
).where(in_list(runs.c.id))
_SELECT_TRIES = (
    sa.select(tries, tasks.c.retries)
    .join_from(tries, runs)
    .outerjoin(tasks, (tasks.c.dag_pk == runs.c.dag_pk) & (tasks.c.task_id == tries.c.task_id))
    .where(in_list(tries.c.run_pk))
)
_SELECT_STORED_RESULTS = sa.select(run_results).where(in_list(run_results.c.run_pk))
_DELETE_RESULT = run_results.delete().where(
    *(column == sa.bindparam(column.name) for column in run_results.primary_key)
)

_LATEST_RUNS = (
    sa.select(*runs.c["id", "state"])
    .where(runs.c.dag_pk == sa.bindparam("dag_pk"))
    .order_by(runs.c.sort_at.desc())
    .limit(100)
    .subquery()
)
_HAS_RUN_RESULT = sa.exists().where(
    run_results.c.run_pk == _LATEST_RUNS.c.id,
    run_results.c.task_id == "",
    run_results.c.is_failed == (_LATEST_RUNS.c.state == "failed"),
)
_HAS_UNRECORDED_TASK = sa.exists().where(
    *(tries.c.run_pk == _LATEST_RUNS.c.id, tries.c.is_latest, tries.c.state == "success"),
    ~sa.exists().where(run_results.c.run_pk == tries.c.run_pk, run_results.c.task_id == tries.c.task_id),
)
_SELECT_UNRECORDED_RUNS = sa.select(_LATEST_RUNS.c.id).where(
    sa.case(
        ((_LATEST_RUNS.c.state == "success") | (_LATEST_RUNS.c.state == "failed"), ~_HAS_RUN_RESULT),
        (_LATEST_RUNS.c.state == "running", _HAS_UNRECORDED_TASK),
        else_=sa.false(),
    ),
)


@dataclass(frozen=True)
class ResultChanges:
    # dag_pk -> task_id -> the run_pks whose result changed. The empty task_id is the run itself.
    runs_by_dag: defaultdict[int, defaultdict[str, set[int]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(set))
    )
    # The (dag_pk, task_id) pairs with any change other than a new success.
    possibly_failed_tasks: set[tuple[int, str]] = field(default_factory=set)


def find_unrecorded_runs(conn: sa.Connection, dag_pks: Collection[int]) -> dict[int, int]:
    """Map run_pk to dag_pk for the DAGs' latest runs whose final state, or a successful task, has no result yet."""
    row_lists = select_batch(conn, _SELECT_UNRECORDED_RUNS, [{"dag_pk": dag_pk} for dag_pk in dag_pks])
    return {run.id: dag_pk for dag_pk, rows in zip(dag_pks, row_lists, strict=True) for run in rows}


def record_run_results(conn: sa.Connection, run_pks: Collection[int], changes: ResultChanges) -> None:
    """Update the `run_results` rows of `run_pks` from the catalog, and add the differences to `changes`.

    A run keeps its results after it is deleted in Airflow, and after retention has pruned its tries.
    """
    if not run_pks:
        return
    parameters = {"ids": list(run_pks)}
    stored_results = {
        (row.run_pk, row.task_id): row._asdict() for row in conn.execute(_SELECT_STORED_RESULTS, parameters)
    }
    attempts: defaultdict[int, defaultdict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for attempt in conn.execute(_SELECT_TRIES, parameters):
        attempts[attempt.run_pk][attempt.task_id].append(attempt)

    computed_results: dict[tuple[int, str], RunResult | None] = dict(stored_results)
    pruned_run_pks = {run_pk for run_pk, task_id in stored_results if task_id and run_pk not in attempts}
    task_start_times: defaultdict[int, list[datetime]] = defaultdict(list)
    for run in conn.execute(_SELECT_RUNS, parameters).all():
        stored_result = stored_results.get((run.id, ""))
        if run.id in pruned_run_pks and stored_result and stored_result["is_failed"] == (run.state == "failed"):
            continue
        run_attempts = [attempt for task_attempts in attempts[run.id].values() for attempt in task_attempts]
        # A task that the scheduler completes itself is never queued, so it is no evidence of a running worker.
        task_start_times[run.source_id] += [
            attempt.started_at for attempt in run_attempts if attempt.started_at and attempt.queued_at
        ]
        if run.state in ENDED_RUN_STATES:
            computed_results[run.id, ""] = _build_run_result(run, run_attempts)
        for task_id, task_attempts in attempts[run.id].items():
            computed_results[run.id, task_id] = _build_task_result(
                run, task_attempts, stored_results.get((run.id, task_id))
            )

    stale_rows = [row for key, row in stored_results.items() if row != computed_results.get(key)]
    new_rows = [row for key, row in computed_results.items() if row and row != stored_results.get(key)]
    if stale_rows:
        conn.execute(_DELETE_RESULT, stale_rows)
    upsert_rows(conn, run_results, new_rows, update_columns=())
    for row in stale_rows + new_rows:
        changes.runs_by_dag[row["dag_pk"]][row["task_id"]].add(row["run_pk"])
    for row in stale_rows + [row for row in new_rows if row["is_failed"]]:
        changes.possibly_failed_tasks.add((row["dag_pk"], row["task_id"]))
    source_state_rows = [
        {"source_id": source_id, "task_started_at": max(times)}
        for source_id, times in task_start_times.items()
        if times
    ]
    upsert_rows(conn, source_evaluation_states, source_state_rows, if_greater="task_started_at")


def _build_run_result(run: Row, attempts: list[Row]) -> RunResult:
    # Clearing some tasks resets the run's started_at, so the run's duration covers only those tasks.
    is_partial = run.started_at and any(
        attempt.is_latest and attempt.ended_at and attempt.ended_at < run.started_at for attempt in attempts
    )
    has_duration = run.state == "success" and not (is_partial and any(not attempt.is_latest for attempt in attempts))
    return _build_base_result(run, "", run.started_at, run.ended_at) | {
        "is_failed": run.state == "failed",
        "is_flaky": run.state == "success" and _has_succeeded_on_retry(attempts),
        "duration_s": _compute_duration_s(run.started_at, run.ended_at) if has_duration else None,
    }


def _build_task_result(run: Row, attempts: list[Row], stored_result: RunResult | None) -> RunResult | None:
    latest_attempts = [attempt for attempt in attempts if attempt.is_latest]
    if failed_attempts := [
        attempt for attempt in latest_attempts if attempt.state == "failed" and not _can_be_retried(run, attempt)
    ]:
        first_failure = min(failed_attempts, key=lambda attempt: attempt.map_index)
        return _aggregate_instances(run, failed_attempts, first_failure) | {"is_failed": True}
    if any(attempt.state not in _FINAL_TRY_STATES or attempt.state == "failed" for attempt in latest_attempts):
        # A cleared task keeps its stored result until it has a new one, unless the stored try was not final after all.
        is_stored_try_pending = stored_result and any(
            (attempt.map_index, attempt.try_number) == (stored_result["map_index"], stored_result["try_number"])
            for attempt in latest_attempts
        )
        return None if is_stored_try_pending else stored_result
    successful_attempts = [attempt for attempt in latest_attempts if attempt.state == "success"]
    if not successful_attempts:
        return None
    slowest = max(
        successful_attempts,
        key=lambda attempt: (_compute_duration_s(attempt.started_at, attempt.ended_at) or 0, attempt.map_index),
    )
    queue_times = [
        queue_time
        for attempt in successful_attempts
        if (queue_time := _compute_duration_s(attempt.queued_at, attempt.resumed_at or attempt.started_at)) is not None
    ]
    return _aggregate_instances(run, successful_attempts, slowest) | {
        "is_flaky": _has_succeeded_on_retry(attempts),
        "duration_s": _compute_duration_s(slowest.started_at, slowest.ended_at),
        "queued_s": max(queue_times, default=None),
    }


def _can_be_retried(run: Row, attempt: Row) -> bool:
    """Hooks and events also report state "failed" for a try that will be retried."""
    is_provisional = not has_authoritative_end(attempt.field_versions)
    return is_provisional and run.state not in ENDED_RUN_STATES and 0 < attempt.try_number <= (attempt.retries or 0)


def _has_succeeded_on_retry(attempts: list[Row]) -> bool:
    failed_instances = {
        (attempt.task_id, attempt.map_index)
        for attempt in attempts
        if not attempt.is_latest and attempt.state in ("failed", "up_for_retry")
    }
    return bool(failed_instances) and any(
        attempt.state == "success" and (attempt.task_id, attempt.map_index) in failed_instances for attempt in attempts
    )


def _aggregate_instances(run: Row, instances: list[Row], representative: Row) -> RunResult:
    start = min((instance.started_at for instance in instances if instance.started_at), default=None)
    end = max((instance.ended_at for instance in instances if instance.ended_at), default=None)
    instance_fields = {
        "map_index": representative.map_index,
        "try_number": representative.try_number,
        "instances": len(instances),
    }
    return _build_base_result(run, representative.task_id, start, end) | instance_fields


def _build_base_result(run: Row, task_id: str, start: datetime | None, end: datetime | None) -> RunResult:
    start = start or end or run.started_at or run.sort_at
    return {
        "dag_pk": run.dag_pk,
        "task_id": task_id,
        "at": start.timestamp(),
        "run_pk": run.id,
        "due": run.sort_at.timestamp(),
        "end": (end or start).timestamp(),
        "is_failed": False,
        "is_flaky": False,
        "is_backfill": run.run_type == "backfill",
        "duration_s": None,
        "queued_s": None,
        "map_index": -1,
        "try_number": None,
        "instances": 1,
    }


def _compute_duration_s(start: datetime | None, end: datetime | None) -> float | None:
    return (end - start).total_seconds() if start and end and end >= start else None
