"""Fetches a try's log from Airflow, falling back to the copy that was stored when the try failed."""

import threading
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.log_baselines import load_baseline_digests
from dagwatch.catalog.runs import FAILED_TRY_STATES, get_effective_state, get_run_row
from dagwatch.catalog.sources import Source
from dagwatch.catalog.try_diagnoses import diagnose_safely
from dagwatch.connectors.airflow.logs import MAX_FULL_LOG_CHARS, LogTail, fetch_log_tail
from dagwatch.db.engine import Database
from dagwatch.db.tables.catalog import tries, try_details
from dagwatch.domain.diagnosis import TryContext
from dagwatch.domain.errors import DagwatchError, NotFoundError
from dagwatch.domain.masking import mask_text
from dagwatch.ingestion.pull.client_factory import open_airflow

# Airflow 2 holds a whole log in memory to send it.
_LOG_REQUEST_SEMAPHORE = threading.BoundedSemaphore(4)


class TaskLog(BaseModel):
    text: str
    origin: Literal["airflow", "stored", "none"]
    is_start_cut: bool = False
    is_end_cut: bool = False
    # Set when `text` is not the complete log from Airflow, with the reason.
    note: str | None = None
    # For a failed try: the lines of `text` that show the cause, counted from 1.
    cause_line: int | None = None
    excerpt_lines: tuple[int, ...] = ()


def load_task_log(
    db: Database,
    scope: AccessScope,
    source: Source,
    dag_id: str,
    run_id: str,
    task_id: str,
    map_index: int,
    try_number: int,
) -> TaskLog:
    with db.read() as conn:
        run = get_run_row(conn, scope, source, dag_id, run_id)
        try_key = {"run_pk": run.id, "task_id": task_id, "map_index": map_index, "try_number": try_number}
        detail = conn.execute(sa.select(try_details).filter_by(**try_key)).first()
        try_row = conn.execute(sa.select(tries).filter_by(**try_key)).mappings().first()
        baseline_digests = load_baseline_digests(conn, run.dag_pk, task_id)
    stored_log, error, hostname = (detail.log, detail.error, detail.hostname) if detail else (None, None, None)
    if stored_log is None and try_row is None:
        raise NotFoundError(f"Run {run_id!r} has no try {try_number} of task {task_id!r}.")
    log = _choose_log(db, source, dag_id, run_id, task_id, map_index, try_number, stored_log)
    if log.text and not log.is_end_cut and (try_row is None or get_effective_state(try_row) in FAILED_TRY_STATES):
        # The stored diagnosis has the line numbers of the stored tail, which differ from those of Airflow's log.
        diagnosis = diagnose_safely(log.text, error, TryContext(dag_id, task_id, run_id, hostname, baseline_digests))
        log.cause_line, log.excerpt_lines = diagnosis.cause_line, diagnosis.excerpt_lines
    return log


def _choose_log(
    db: Database,
    source: Source,
    dag_id: str,
    run_id: str,
    task_id: str,
    map_index: int,
    try_number: int,
    stored_log: str | None,
) -> TaskLog:
    if try_number == 0:
        return TaskLog(text="", origin="none", note="This task has not run, so it has no log.")
    try:
        log = _fetch_log(db, source, dag_id, run_id, task_id, map_index, try_number)
    except DagwatchError as error:
        return TaskLog(text=stored_log or "", origin="stored" if stored_log else "none", note=mask_text(str(error)))
    if stored_log and (log.is_missing or log.is_end_truncated):
        return TaskLog(text=stored_log, origin="stored", note="Airflow did not return the end of this log.")
    note = None
    if log.is_missing:
        note = "Airflow has no log of this try."
    elif log.is_end_truncated:
        note = "This log is too large to read to its end. Open it in Airflow."
    return TaskLog(
        text=mask_text(log.text),
        origin="airflow",
        is_start_cut=log.is_start_truncated,
        is_end_cut=log.is_end_truncated,
        note=note,
    )


def _fetch_log(
    db: Database, source: Source, dag_id: str, run_id: str, task_id: str, map_index: int, try_number: int
) -> LogTail:
    if source.url is None:
        raise DagwatchError("This source is push-only, so Dagwatch has only the logs it received for failed tries.")
    if not _LOG_REQUEST_SEMAPHORE.acquire(timeout=10):
        raise DagwatchError("Too many log requests are in progress. Try again in a moment.")
    try:
        with open_airflow(db, source, retries=0, timeout_s=15) as airflow:
            return fetch_log_tail(airflow, dag_id, run_id, task_id, map_index, try_number, MAX_FULL_LOG_CHARS)
    finally:
        _LOG_REQUEST_SEMAPHORE.release()
