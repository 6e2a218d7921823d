"""Verifies that the processes of tasks that were marked failed have exited, and advances the teardown.

Airflow's database reports "failed" immediately, so the evidence is the task runner's log.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.auth import audit
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.catalog.runs import RUNS_WITH_DAG, get_run_row
from dagwatch.catalog.sources import find_source_by_id
from dagwatch.connectors.airflow.client import Row
from dagwatch.connectors.airflow.logs import MAX_TAIL_CHARS, fetch_log_tail
from dagwatch.db import job_queue
from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.catalog import runs, tries
from dagwatch.db.tables.operations import stops
from dagwatch.domain.errors import DagwatchError, NotFoundError
from dagwatch.operations.context import DagClient, DagRef, open_dag_client
from dagwatch.operations.previews import format_instance_names
from dagwatch.operations.teardown import TeardownProgress, advance_teardown

# Airflow gives a task a minute to clean up before it kills it.
EXIT_TIMEOUT = timedelta(seconds=90)
# A task that ignored the stop may report success much later, so polling continues for this long.
MAX_VERIFICATION_DURATION = timedelta(hours=1)
MAX_TEARDOWN_DURATION = timedelta(days=1)
# The job resumes a stop whose request has not finished marking tasks after this long.
MARKING_TIMEOUT = timedelta(seconds=30)
_AIRFLOW_2_EXIT_PATTERN = re.compile(r"terminated with exit code|Task exited with return code")
_AIRFLOW_3_EXIT_PATTERN = re.compile(r"Task killed!|Task failed with exception")

VerificationStatus = Literal["waiting", "ended", "unconfirmed", "did_not_hold", "teardown_blocked", "teardown_failed"]


class StopVerification(BaseModel):
    asked_at: datetime
    status: VerificationStatus
    message: str


def filter_running(instances: Iterable[Row]) -> list[Row]:
    return [row for row in instances if row["state"] == "running"]


def schedule_verification(
    dag: DagClient, run_id: str, instances: Iterable[Row], audit_id: int, teardown: TeardownProgress | None = None
) -> int:
    """Schedule verification of the `instances` that were running when they were marked. Return their count."""
    try_keys = sorted({(row["task_id"], row["map_index"], row["try_number"]) for row in filter_running(instances)})
    if not try_keys and not teardown:
        return 0
    now = datetime.now(UTC)
    with dag.db.write() as conn:
        run = get_run_row(conn, UNRESTRICTED, dag.source, dag.dag_id, run_id)
        # Marking a task must not abandon the teardown of an earlier stop.
        teardown = teardown or _find_pending_teardown(conn, run.id)
        status, message = _evaluate_stop(try_keys, try_keys, [], teardown, timedelta())
        stop = {"run_pk": run.id, "audit_id": audit_id, "asked_at": now, "tries": try_keys, "unconfirmed": try_keys}
        stop |= {"failed_the_run": run.state == "failed", "status": status, "message": message}
        upsert_rows(conn, stops, [stop | {"teardown": teardown and teardown.model_dump(mode="json")}])
        delay = MARKING_TIMEOUT if teardown and teardown.phase == "marking" else timedelta(seconds=0 if teardown else 2)
        job_queue.schedule_jobs(conn, JobKind.VERIFY_STOP, [run.id], now + delay)
    return len(try_keys)


def _find_pending_teardown(conn: sa.Connection, run_pk: int) -> TeardownProgress | None:
    stored_teardown = conn.scalar(sa.select(stops.c.teardown).filter_by(run_pk=run_pk))
    teardown = TeardownProgress(**stored_teardown) if stored_teardown else None
    return teardown if teardown and not teardown.is_finished else None


def find_verification(conn: sa.Connection, run_pk: int) -> StopVerification | None:
    """Return None if the run was not stopped, or was cleared since, in Dagwatch or in Airflow."""
    query = sa.select(stops, runs.c.state, runs.c.started_at).join(runs).where(stops.c.run_pk == run_pk)
    stop = conn.execute(query).first()
    if stop is None:
        return None
    previous_tries = sa.select(*tries.c["task_id", "map_index", "try_number"]).filter_by(run_pk=run_pk, is_latest=False)
    stopped_keys = set(map(tuple, stop.tries))
    is_outdated = any(tuple(key) in stopped_keys for key in conn.execute(previous_tries))
    if teardown := stop.teardown and TeardownProgress(**stop.teardown):
        has_restarted = teardown.ended_at and stop.started_at and stop.started_at > teardown.ended_at
        is_outdated = is_outdated or teardown.phase == "cancelled" or bool(has_restarted)
    if stop.status in ("ended", "teardown_failed") and (stop.failed_the_run or teardown):
        is_outdated = is_outdated or stop.state != "failed"
    return None if is_outdated else StopVerification(**stop._mapping)


def verify_stop(db: Database, run_pk: int, now: datetime) -> datetime | None:
    """Update the status of a run's stop. Return the time of the next poll, or None if verification is finished."""
    with db.read() as conn:
        query = RUNS_WITH_DAG.join(stops).add_columns(
            *stops.c["audit_id", "asked_at", "tries", "unconfirmed", "status", "failed_the_run", "teardown"]
        )
        stop = conn.execute(query.where(runs.c.id == run_pk)).first()
        source = stop and find_source_by_id(conn, stop.source_id)
    if not stop or not source:
        return None
    ref, elapsed = DagRef(source=source.name, dag_id=stop.dag_id), now - stop.asked_at
    teardown = _advance_teardown(db, ref, stop, elapsed) if stop.teardown else None
    unconfirmed_keys = _find_unconfirmed_tries(db, ref, stop)
    with db.write() as conn:
        succeeded_query = sa.select(*tries.c["task_id", "map_index", "try_number"]).filter_by(
            run_pk=run_pk, state="success"
        )
        succeeded_keys = [key for key in map(list, conn.execute(succeeded_query)) if key in stop.tries]
        status, message = _evaluate_stop(stop.tries, unconfirmed_keys, succeeded_keys, teardown, elapsed)
        statement = stops.update().filter_by(run_pk=run_pk, audit_id=stop.audit_id)
        conn.execute(statement.values(unconfirmed=unconfirmed_keys, status=status, message=message))
        if status not in (stop.status, "waiting"):
            audit.set_result(conn, stop.audit_id, f"Marked failed. {message}")
    is_verifying = unconfirmed_keys and not succeeded_keys and elapsed <= MAX_VERIFICATION_DURATION
    if not is_verifying and (teardown is None or teardown.is_finished):
        return None
    return now + timedelta(seconds=30 if status != "waiting" else 2 if elapsed < EXIT_TIMEOUT else 10)


def _advance_teardown(
    db: Database, ref: DagRef, stop: sa.Row[*tuple[Any, ...]], elapsed: timedelta
) -> TeardownProgress:
    progress = TeardownProgress(**stop.teardown)

    def save_progress() -> None:
        with db.write() as conn:
            statement = stops.update().filter_by(run_pk=stop.id, audit_id=stop.audit_id)
            conn.execute(statement.values(teardown=progress.model_dump(mode="json")))

    if progress.is_finished:
        return progress
    try:
        with open_dag_client(db, UNRESTRICTED, ref) as dag:
            advance_teardown(dag, stop.run_id, progress, elapsed, save_progress)
    except DagwatchError as error:
        progress.message = f"The teardown is unconfirmed. {error}"
        if isinstance(error, NotFoundError):
            progress.phase = "failed"
    if not progress.is_finished and elapsed > MAX_TEARDOWN_DURATION:
        progress.phase, progress.message = "failed", f"{progress.message} Dagwatch stopped checking after a day."
    save_progress()
    return progress


def _find_unconfirmed_tries(db: Database, ref: DagRef, stop: sa.Row[*tuple[Any, ...]]) -> list[list[Any]]:
    try_keys: list[list[Any]] = stop.unconfirmed
    try:
        with open_dag_client(db, UNRESTRICTED, ref) as dag:
            exit_pattern = _AIRFLOW_3_EXIT_PATTERN if dag.airflow.is_v3 else _AIRFLOW_2_EXIT_PATTERN
            logs = (
                fetch_log_tail(dag.airflow, ref.dag_id, stop.run_id, task_id, map_index, try_number, MAX_TAIL_CHARS)
                for task_id, map_index, try_number in try_keys
            )
            unconfirmed_keys = [
                key for key, log in zip(try_keys, logs, strict=True) if not exit_pattern.search(log.text)
            ]
            if stop.failed_the_run and _was_reset_to_running(dag, stop):
                dag.mark_run(stop.run_id, "failed")
            dag.sync_run(stop.run_id)
            return unconfirmed_keys
    except DagwatchError:
        return try_keys


def _was_reset_to_running(dag: DagClient, stop: sa.Row[*tuple[Any, ...]]) -> bool:
    """On Airflow 2.5 a terminating task saves its stale copy of the run, which resets the run to running."""
    run = dag.fetch_run(stop.run_id)
    # Clearing any task resets the run's start time, which distinguishes a deliberate restart.
    if run.state != "running" or (run.started_at and run.started_at > stop.asked_at):
        return False
    failed_keys = [
        [row["task_id"], row["map_index"], row["try_number"]]
        for row in dag.fetch_task_instances(stop.run_id)
        if row["state"] == "failed"
    ]
    return all(key in failed_keys for key in stop.tries)


def _evaluate_stop(
    try_keys: list[Any],
    unconfirmed_keys: list[Any],
    succeeded_keys: list[Any],
    teardown: TeardownProgress | None,
    elapsed: timedelta,
) -> tuple[VerificationStatus, str]:
    status, message = _evaluate_tries(try_keys, unconfirmed_keys, succeeded_keys, elapsed)
    if teardown is None:
        return status, message
    if teardown.phase == "blocked":
        status = "teardown_blocked"
    elif not teardown.is_finished:
        status = "waiting"
    elif teardown.phase == "failed" and status == "ended":
        status = "teardown_failed"
    return status, f"{message} {teardown.format_message()}" if try_keys else teardown.format_message()


def _evaluate_tries(
    try_keys: list[Any], unconfirmed_keys: list[Any], succeeded_keys: list[Any], elapsed: timedelta
) -> tuple[VerificationStatus, str]:
    if succeeded_keys:
        return (
            "did_not_hold",
            f"The stop was ineffective: {_format_task_names(succeeded_keys)} continued and succeeded.",
        )
    if not unconfirmed_keys:
        return "ended", f"{_format_task_names(try_keys)} ended."
    if elapsed < EXIT_TIMEOUT:
        return "waiting", f"Waiting for {_format_task_names(unconfirmed_keys)} to end."
    return (
        "unconfirmed",
        f"{_format_task_names(unconfirmed_keys)} may still be running: the log shows no exit. Check the worker.",
    )


def _format_task_names(try_keys: Sequence[Sequence[Any]]) -> str:
    return format_instance_names({"task_id": task_id, "map_index": map_index} for task_id, map_index, _ in try_keys)
