"""Pauses and unpauses DAGs, and ends a pause at its end time."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Self

import sqlalchemy as sa
from pydantic import AwareDatetime, Field, StringConstraints, field_validator, model_validator

from dagwatch.auth.audit import PendingEntry, record_entry
from dagwatch.auth.scope import UNRESTRICTED, AccessScope
from dagwatch.catalog.dags import get_dag_row
from dagwatch.catalog.pauses import NO_REQUEST, load_pause_rows, update_pause
from dagwatch.connectors.airflow import translate
from dagwatch.connectors.airflow.event_log import fetch_pause_events
from dagwatch.db.bulk import Row
from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.catalog import dags, runs
from dagwatch.db.tables.pauses import dag_pauses
from dagwatch.db.tables.sources import sources
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.formatting import format_time
from dagwatch.domain.masking import mask_text
from dagwatch.domain.states import SCHEDULED_RUN_TYPES
from dagwatch.health.pauses import MAX_CLOCK_SKEW
from dagwatch.operations.context import DagClient, DagRef, OperationResult, open_dag_client
from dagwatch.operations.queued_work import check_stored_scope, serialize_scope

MAX_PAUSE_DURATION = timedelta(days=366)
RETRY_INTERVAL = timedelta(seconds=30)
# An Airflow that is unreachable for less than this after the end of a pause raises no alert.
TRANSIENT_ERROR_TIMEOUT = timedelta(minutes=2)

Reason = Annotated[str, StringConstraints(strip_whitespace=True, max_length=500, pattern=r"^[^\x00]*$")]


class PauseRequest(DagRef):
    is_paused: bool = True
    reason: Reason | None = None
    until: AwareDatetime | None = Field(default=None, description="When Dagwatch unpauses the DAG. Default: never")

    @field_validator("until")
    @classmethod
    def _check_until(cls, until: datetime | None) -> datetime | None:
        if until and not timedelta() < until - datetime.now(UTC) <= MAX_PAUSE_DURATION:
            raise ValueError("The end of a pause must be in the future, and within a year.")
        return until

    @model_validator(mode="after")
    def _check_unpause(self) -> Self:
        if not self.is_paused and (self.reason or self.until):
            raise ValueError("reason and until apply only if is_paused is true.")
        return self


def pause_dag(db: Database, scope: AccessScope, request: PauseRequest, actor: str) -> OperationResult:
    with open_dag_client(db, scope, request) as dag:
        if not request.is_paused:
            set_paused(dag, False)
            return OperationResult(message="Unpaused.")
        cancellation_note = request_pause(dag, actor, request.reason, request.until, scope)
        message = f"Paused until {format_time(request.until)}." if request.until else f"Paused.{cancellation_note}"
        if dag.airflow.get(dag.build_path("dagRuns"), state="running", limit=1)["dag_runs"]:
            message += " The current run continues: pausing does not end its running tasks. Stop the run to end them."
        return OperationResult(message=message)


def request_pause(
    dag: DagClient, actor: str, reason: str | None, until: datetime | None = None, scope: AccessScope = UNRESTRICTED
) -> str:
    """Pause the DAG, and replace the request of an earlier pause. Return a sentence if that pause had an end."""
    # Ends a stored pause that was ended in Airflow since the last sync.
    _sync_dag(dag)
    previous_pause = find_pause(dag)
    request: dict[str, Any] = {"actor": actor, "reason": mask_text(reason) if reason else None, "ends_at": until}
    request |= {"team_ids": serialize_scope(scope)} | ({} if previous_pause else {"is_requested": True})
    set_paused(dag, True, NO_REQUEST | request)
    previous_end = previous_pause and previous_pause.ends_at
    return f" The DAG is no longer unpaused at {format_time(previous_end)}." if previous_end else ""


def set_paused(dag: DagClient, is_paused: bool, pause_values: Mapping[str, Any] | None = None) -> None:
    """`pause_values` are stored in the DAG's row of `dag_pauses`, in the transaction that stores the new state."""
    query = {"update_mask": "is_paused"}
    row = dag.airflow.request("PATCH", dag.build_path(), {"is_paused": is_paused}, query=query, retry=True)
    observed_at = dag.airflow.get_current_time()
    with dag.open_ingestion(translate.parse_dag(row, observed_at)) as conn:
        if pause_values:
            dag_pk = get_dag_row(conn, UNRESTRICTED, dag.source, dag.dag_id).id
            values = {**pause_values, "requested_at": pause_values["requested_at"] or observed_at}
            upsert_rows(
                conn, dag_pauses, [{"dag_pk": dag_pk, "paused_at": observed_at} | values], update_columns=[*values]
            )
            schedule_jobs(conn, JobKind.EVALUATE_DAG, [dag_pk], datetime.now(UTC))
            if ends_at := values["ends_at"]:
                schedule_jobs(conn, JobKind.END_PAUSE, [dag_pk], ends_at)


def find_pause(dag: DagClient) -> Row | None:
    with dag.db.read() as conn:
        dag_pk = get_dag_row(conn, UNRESTRICTED, dag.source, dag.dag_id).id
        return load_pause_rows(conn, [dag_pk]).get(dag_pk)


def end_pause(db: Database, dag_pk: int, now: datetime) -> datetime | None:
    """Unpause the DAG if its pause has ended. Return the time of the next attempt, or None if there is none."""
    query = sa.select(dag_pauses, *dags.c["dag_id", "source_id"], sources.c.name.label("source"))
    query = query.join_from(dag_pauses, dags).join(sources).where(dags.c.id == dag_pk)
    with db.read() as conn:
        pause = conn.execute(query).first()
    if pause is None or pause.ends_at is None:
        return None
    if pause.ends_at > now:
        next_attempt_at: datetime = pause.ends_at
        return next_attempt_at
    target = {"source": pause.source, "dag_id": pause.dag_id, "is_paused": False, "until": pause.ends_at.isoformat()}
    entry = PendingEntry(pause.actor, "unpause", target, now, "Unpaused by Dagwatch at the end of the pause.")
    try:
        check_stored_scope(db, pause.team_ids, dag_pk)
        with open_dag_client(db, UNRESTRICTED, DagRef(source=pause.source, dag_id=pause.dag_id)) as dag:
            if obstacle := _find_obstacle(dag, pause):
                entry.result = f"refused: {obstacle}"
            else:
                set_paused(dag, False)
    except DagwatchError as error:
        if not getattr(error, "is_retryable", False) or now - pause.ends_at >= TRANSIENT_ERROR_TIMEOUT:
            _record_error(db, pause, entry, str(error))
        return now + RETRY_INTERVAL
    with entry.open_transaction(db) as conn:
        _update_unchanged_pause(conn, pause, NO_REQUEST, now)
    return None


def _sync_dag(dag: DagClient) -> bool:
    """Ingest the DAG's current state. Return False if Airflow does not have the DAG."""
    observed_at, row = dag.airflow.get_current_time(), dag.airflow.get_or_none(dag.build_path())
    if row:
        dag.ingest_facts(translate.parse_dag(row, observed_at))
    return bool(row)


def _find_obstacle(dag: DagClient, pause: Row) -> str | None:
    """Say why `pause` is no longer the DAG's current pause, if so."""
    if not _sync_dag(dag):
        return "Airflow no longer has the DAG."
    events = fetch_pause_events(dag.airflow, dag.dag_id) or []
    # The clocks can differ, so the request's own entry is the pause that is nearest to requested_at.
    pause_times = [event.at for event in events if event.kind == "pause"]
    logged_at = min(pause_times, key=lambda time: abs(time - pause.requested_at), default=pause.requested_at)
    if abs(logged_at - pause.requested_at) > 2 * MAX_CLOCK_SKEW:
        logged_at = pause.requested_at
    has_unpause_event = any(event.kind == "unpause" and event.at > logged_at for event in events)
    # Airflow starts no run of a paused DAG.
    has_later_run = sa.exists().where(
        runs.c.dag_pk == pause.dag_pk,
        runs.c.started_at > pause.requested_at + MAX_CLOCK_SKEW,
        runs.c.run_type.in_(SCHEDULED_RUN_TYPES),
    )
    with dag.db.read() as conn:
        was_unpaused = has_unpause_event or conn.scalar(sa.select(has_later_run))
    if (current_pause := find_pause(dag)) is None:
        return "The DAG had already been unpaused."
    if current_pause.requested_at != pause.requested_at:
        return "The pause has been replaced."
    return "The DAG was unpaused and paused again in Airflow, so it stays paused." if was_unpaused else None


def _record_error(db: Database, pause: Row, entry: PendingEntry, message: str) -> None:
    """Store the error, which raises an alert. Only the first error of a pause is audited."""
    with db.write() as conn:
        if message != pause.error:
            _update_unchanged_pause(conn, pause, {"error": message}, entry.at)
        if pause.error is None:
            record_entry(conn, entry.actor, entry.action, entry.target, f"failed: {message}", entry.at)


def _update_unchanged_pause(conn: sa.Connection, pause: Row, values: Mapping[str, Any], now: datetime) -> None:
    acquire_lock(conn, Lock.SOURCE, pause.source_id)
    current_pause = load_pause_rows(conn, [pause.dag_pk]).get(pause.dag_pk)
    if current_pause and current_pause.requested_at == pause.requested_at:
        update_pause(conn, pause.dag_pk, values)
        schedule_jobs(conn, JobKind.EVALUATE_DAG, [pause.dag_pk], now)
