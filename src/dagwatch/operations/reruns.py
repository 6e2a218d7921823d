"""Reruns an incident's failed runs, each after its upstream runs have succeeded."""

from collections.abc import Callable
from datetime import datetime, timedelta

import sqlalchemy as sa

from dagwatch.alerts.incidents import build_incident_condition
from dagwatch.alerts.parts import get_part
from dagwatch.alerts.timeline import record_incident_event
from dagwatch.auth.scope import UNRESTRICTED, AccessScope
from dagwatch.catalog.runs import get_run_row
from dagwatch.db import job_queue
from dagwatch.db.bulk import Row
from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.alerts import incidents
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.operations import reruns
from dagwatch.db.tables.sources import sources
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.formatting import format_count
from dagwatch.domain.states import ENDED_RUN_STATES
from dagwatch.operations.context import DagClient, open_dag_client
from dagwatch.operations.rerun_clear import RerunClearRequest, RerunClearResult
from dagwatch.operations.rerun_plan import IN_PROGRESS_STATUSES, PAUSED_NOTE, Rerun, RerunStep
from dagwatch.operations.rerun_selection import evaluate_rerun
from dagwatch.operations.stop_verification import find_verification

_BLOCKING_STATUSES = ("failed", "not_run")
# Clears task instances on behalf of the given actor.
type ClearCallback = Callable[[str, RerunClearRequest], RerunClearResult]


def find_latest_rerun(conn: sa.Connection, scope: AccessScope, incident_id: int) -> Rerun | None:
    """Return the steps in `scope`. Prefers a rerun in progress, even that of an incident merged into this one."""
    stored_reruns = _load_reruns(conn, scope, get_part(conn, scope, incident_id).incident.id)
    return max((rerun for _, rerun in stored_reruns), key=lambda rerun: rerun.is_in_progress, default=None)


def start_rerun(
    conn: sa.Connection, scope: AccessScope, incident_id: int, steps: list[RerunStep], actor: str, now: datetime
) -> Rerun:
    """If a rerun that covers the scope's part of the incident is in progress, return it and start nothing."""
    acquire_lock(conn, Lock.INCIDENTS)
    part = get_part(conn, scope, incident_id)
    incident_id, part_scope = part.incident.id, AccessScope(part.team_ids)
    for stored_scope, current_rerun in _load_reruns(conn, scope, incident_id):
        if current_rerun.is_in_progress and stored_scope.includes_scope(part_scope):
            return current_rerun
    rerun = Rerun(actor=actor, steps=steps)
    if not rerun.steps:
        raise DagwatchError("This incident has no failed run to rerun.")
    scope_key = ",".join(map(str, sorted(part.team_ids or ())))
    key = {"incident_id": incident_id, "scope_key": scope_key, "started_at": now}
    upsert_rows(conn, reruns, [key | rerun.model_dump()])
    text = f"Started a rerun of {format_count(len(steps), 'failed run')}"
    record_incident_event(conn, incident_id, "rerun", text, now, actor, part.team_ids)
    job_queue.schedule_jobs(conn, JobKind.ADVANCE_RERUN, [incident_id], now)
    return rerun


def advance_reruns(db: Database, incident_id: int, now: datetime, clear_run: ClearCallback) -> datetime | None:
    """Return the time of the next poll, or None if the incident's reruns have finished."""
    with db.read() as conn:
        rows = conn.execute(sa.select(reruns).filter_by(incident_id=incident_id)).all()
    remaining_rows = [row for row in rows if _advance_rerun(db, row, clear_run).is_in_progress]
    return now + timedelta(seconds=5) if remaining_rows else None


def _parse_scope_key(scope_key: str) -> AccessScope:
    return AccessScope(frozenset(map(int, scope_key.split(","))) if scope_key else None)


def _load_reruns(conn: sa.Connection, scope: AccessScope, incident_id: int) -> list[tuple[AccessScope, Rerun]]:
    """Return the reruns that have steps in `scope`, newest first, each with the scope that started it."""
    query = sa.select(reruns).join(incidents).where(build_incident_condition(incident_id))
    rows = conn.execute(query.order_by(reruns.c.started_at.desc().nulls_last(), incidents.c.id)).all()
    return [
        (_parse_scope_key(row.scope_key), rerun)
        for row in rows
        if (rerun := _restrict_rerun(conn, scope, Rerun(actor=row.actor, steps=row.steps))).steps
    ]


def _restrict_rerun(conn: sa.Connection, scope: AccessScope, rerun: Rerun) -> Rerun:
    if not scope.is_restricted:
        return rerun
    query = sa.select(sources.c.name, dags.c.dag_id).join(dags).where(scope.includes_dag(dags.c.id))
    dag_keys = {(row.name, row.dag_id) for row in conn.execute(query)}
    visible_indexes = [index for index, step in enumerate(rerun.steps) if (step.source, step.dag_id) in dag_keys]
    new_indexes = {index: new_index for new_index, index in enumerate(visible_indexes)}
    steps = [rerun.steps[index] for index in visible_indexes]
    for step in steps:
        if any(rerun.steps[index].status in _BLOCKING_STATUSES for index in step.after if index not in new_indexes):
            step.note = "A run of another team did not succeed."
        step.after = [new_indexes[index] for index in step.after if index in new_indexes]
    return Rerun(actor=rerun.actor, steps=steps)


def _advance_rerun(db: Database, row: Row, clear_run: ClearCallback) -> Rerun:
    """The stored scope is applied to each step, so a DAG that has left the team since the start is not run."""
    rerun, scope = Rerun(actor=row.actor, steps=row.steps), _parse_scope_key(row.scope_key)
    update = reruns.update().filter_by(incident_id=row.incident_id, scope_key=row.scope_key)
    busy_dags: set[tuple[str, str]] = set()
    for step in rerun.steps:
        # The runs of one DAG are rerun one at a time, so that the newest run's data is written last.
        if step.status not in IN_PROGRESS_STATUSES or (step.source, step.dag_id) in busy_dags:
            continue
        previous_step = step.model_copy()
        _advance_step(db, scope, row.actor, step, [rerun.steps[index] for index in step.after], clear_run)
        if step.unpause and step.status == "running":
            # A DAG is unpaused only once, so that a later pause or stop holds its remaining runs.
            for other in rerun.steps:
                other.unpause &= (other.source, other.dag_id) != (step.source, step.dag_id)
        if step != previous_step:
            with db.write() as conn:
                conn.execute(update.values(rerun.model_dump()))
        if step.status in IN_PROGRESS_STATUSES:
            busy_dags.add((step.source, step.dag_id))
    return rerun


def _advance_step(
    db: Database,
    scope: AccessScope,
    actor: str,
    step: RerunStep,
    prerequisites: list[RerunStep],
    clear_run: ClearCallback,
) -> None:
    if blocker := next((other for other in prerequisites if other.status in _BLOCKING_STATUSES), None):
        step.status, step.note = "not_run", f"Run {blocker.run_id} of {blocker.dag_id} did not succeed."
        return
    if any(other.status != "success" for other in prerequisites):
        return
    try:
        with open_dag_client(db, scope, step) as dag:
            if step.status == "waiting":
                _start_step(dag, step, lambda request: clear_run(actor, request))
            else:
                _poll_step(dag, step)
    except DagwatchError as error:
        step.note = str(error)
        if not getattr(error, "is_retryable", False):
            step.status = "not_run"


def _start_step(dag: DagClient, step: RerunStep, clear_run: Callable[[RerunClearRequest], RerunClearResult]) -> None:
    with dag.db.read() as conn:
        stop = find_verification(conn, get_run_row(conn, UNRESTRICTED, dag.source, step.dag_id, step.run_id).id)
    if stop and stop.status in ("waiting", "teardown_blocked"):
        # A stopped task's process can continue for a minute, and would overlap its next try.
        step.note = stop.message
        return
    run_state = dag.fetch_run(step.run_id).state
    if run_state not in ENDED_RUN_STATES and dag.fetch_task_graph().teardown_ids:
        # Clearing the setup now would run it concurrently with the teardown.
        step.note = "Waiting for the run and its teardown to end."
        return
    request = RerunClearRequest(source=step.source, dag_id=step.dag_id, run_id=step.run_id, unpause=step.unpause)
    request.previewed_changes = None if step.is_in_progress else step.changes
    result = clear_run(request)
    if result.changes or run_state not in ENDED_RUN_STATES:
        step.status, step.changes = "running", result.changes or step.changes
        _poll_step(dag, step)
    elif run_state == "success":
        step.status, step.note, step.changes = "success", "The run had already succeeded.", []
    else:
        step.status, step.note, step.changes = "not_run", result.message, []


def _poll_step(dag: DagClient, step: RerunStep) -> None:
    run_state = dag.fetch_run(step.run_id).state
    if run_state not in ENDED_RUN_STATES:
        step.note = PAUSED_NOTE if dag.airflow.get(dag.build_path())["is_paused"] else None
        return
    dag.sync_run(step.run_id)
    instances = dag.fetch_task_instances(step.run_id)
    cleared_keys = {(change.task_id, change.map_index) for change in step.changes or ()}
    step.status, step.note = evaluate_rerun(instances, str(run_state), cleared_keys)
