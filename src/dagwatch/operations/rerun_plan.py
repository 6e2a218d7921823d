"""Plans and previews the rerun of an incident's failed runs."""

import hashlib
from collections import defaultdict
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from dagwatch.alerts.model import FAILURE_KINDS
from dagwatch.alerts.parts import get_part
from dagwatch.auth.scope import AccessScope
from dagwatch.db.engine import Database
from dagwatch.db.tables.alerts import alerts, incident_events
from dagwatch.db.tables.catalog import dags, runs, tries
from dagwatch.db.tables.sources import sources
from dagwatch.domain.errors import DagwatchError, NotFoundError
from dagwatch.lineage.node_keys import NodeKey, TaskKey
from dagwatch.lineage.reachability import get_reachable_nodes
from dagwatch.operations.context import DagRef, RunRef, open_dag_client
from dagwatch.operations.previews import TaskInstanceChange
from dagwatch.operations.rerun_clear import plan_clear

IN_PROGRESS_STATUSES = ("waiting", "running")
PAUSED_NOTE = "The DAG is paused, so nothing runs until it is unpaused."
# Each previewed run takes several requests to Airflow.
MAX_PREVIEWED_RUNS = 25


class RerunStep(RunRef):
    after: list[int] = Field(description="The indexes of the steps that must succeed first")
    status: Literal["waiting", "running", "success", "failed", "not_run"] = "waiting"
    note: str | None = None
    changes: list[TaskInstanceChange] | None = Field(default=None, description="Null until they are known")
    is_paused: bool = Field(default=False, description="Whether the DAG was paused when the rerun was planned")
    is_in_progress: bool = Field(default=False, description="Whether the run was, so that more tasks can fail")
    unpause: bool = False


class Rerun(BaseModel):
    # None for a plan that has not been started.
    actor: str | None
    steps: list[RerunStep]

    @property
    def is_in_progress(self) -> bool:
        return self.actor is not None and any(step.status in IN_PROGRESS_STATUSES for step in self.steps)


class RerunPreview(Rerun):
    id: str
    notes: list[str]


def load_plan(conn: sa.Connection, scope: AccessScope, incident_id: int) -> RerunPreview:
    """Return the steps without their task instances. The runs of one DAG are adjacent and oldest first."""
    part = get_part(conn, scope, incident_id)
    failed_runs = _load_failed_runs(conn, scope, part.incident.id)
    open_dag_keys = {(run.source_id, run.dag_id) for run in failed_runs if run.is_open}
    notes = [] if part.is_whole else ["Runs of other teams are not rerun, and this rerun does not wait for them."]
    if open_dag_keys:
        failed_runs = [run for run in failed_runs if (run.source_id, run.dag_id) in open_dag_keys]
    if any(not run.is_open for run in failed_runs):
        notes.append("A later run may have succeeded since. Rerunning an older run can overwrite newer data.")
    dag_keys = list({TaskKey(run.source_id, run.dag_id) for run in failed_runs})
    upstream_dags: defaultdict[NodeKey, set[NodeKey]] = defaultdict(set)
    for dag_key, node_keys in get_reachable_nodes(conn, dag_keys if len(dag_keys) > 1 else [], "downstream").items():
        for node_key in node_keys:
            if isinstance(node_key, TaskKey) and (key := TaskKey(node_key.source_id, node_key.dag_id)) != dag_key:
                upstream_dags[key].add(dag_key)
    # Sorting by upstream DAG count is topological. A step waits only for earlier steps, so a cycle cannot deadlock.
    failed_runs.sort(key=lambda run: len(upstream_dags[TaskKey(run.source_id, run.dag_id)]))
    steps: list[RerunStep] = []
    step_indexes: defaultdict[NodeKey, list[int]] = defaultdict(list)
    for run in failed_runs:
        key = TaskKey(run.source_id, run.dag_id)
        after = sorted(index for upstream_key in upstream_dags[key] for index in step_indexes[upstream_key])
        step_indexes[key].append(len(steps))
        steps.append(
            RerunStep(source=run.name, dag_id=run.dag_id, run_id=run.run_id, after=after, is_paused=bool(run.is_paused))
        )
    return _build_preview(steps, notes)


def add_task_instances(db: Database, scope: AccessScope, plan: RerunPreview) -> RerunPreview:
    """Ask Airflow for the task instances that each step will clear, and whether its DAG is paused."""
    steps_by_dag: defaultdict[tuple[str, str], list[RerunStep]] = defaultdict(list)
    for step in plan.steps[:MAX_PREVIEWED_RUNS]:
        steps_by_dag[step.source, step.dag_id].append(step)
    source_errors: dict[str, str] = {}
    for (source, dag_id), steps in steps_by_dag.items():
        error_message = source_errors.get(source)
        try:
            if error_message is None:
                _preview_dag_steps(db, scope, DagRef(source=source, dag_id=dag_id), steps)
        except DagwatchError as error:
            error_message = str(error)
            if getattr(error, "is_retryable", False):
                source_errors[source] = error_message
        for step in steps:
            step.note = error_message or step.note
    notes = plan.notes.copy()
    if len(plan.steps) > MAX_PREVIEWED_RUNS:
        notes.append(f"Task instances are listed for the first {MAX_PREVIEWED_RUNS} of {len(plan.steps)} runs.")
    return _build_preview(plan.steps, notes)


def _preview_dag_steps(db: Database, scope: AccessScope, ref: DagRef, steps: list[RerunStep]) -> None:
    with open_dag_client(db, scope, ref) as dag:
        is_paused = bool(dag.airflow.get(dag.build_path())["is_paused"])
        for step in steps:
            step.is_paused = is_paused
            try:
                plan = plan_clear(dag, step.run_id)
            except NotFoundError as error:
                step.note = str(error)
                continue
            step.changes, step.is_in_progress = plan.changes, not plan.has_run_ended
            step.note = None if plan.changes else "There is nothing to clear."


def _build_preview(steps: list[RerunStep], notes: list[str]) -> RerunPreview:
    canonical_text = repr([step.model_dump(include={"source", "dag_id", "run_id", "changes"}) for step in steps])
    preview_id = hashlib.sha256(canonical_text.encode()).hexdigest()[:16]
    for step in steps:
        step.note = step.note or (PAUSED_NOTE if step.is_paused else None)
    return RerunPreview(actor=None, steps=steps, id=preview_id, notes=notes)


def _load_failed_runs(conn: sa.Connection, scope: AccessScope, incident_id: int) -> list[sa.Row[*tuple[Any, ...]]]:
    """Return the incident's runs that are still failed or have a failed task, by DAG and oldest first."""
    failure_alerts = sa.select(alerts.c.id).where(alerts.c.incident_id == incident_id, alerts.c.kind.in_(FAILURE_KINDS))
    alert_runs = sa.union(
        failure_alerts.add_columns(alerts.c.run_id),
        failure_alerts.add_columns(alerts.c.first_run_id),
        failure_alerts.add_columns(incident_events.c.run_id).join(
            incident_events,
            (incident_events.c.alert_id == alerts.c.id) & (incident_events.c.incident_id == incident_id),
        ),
    ).subquery()
    has_failed_task = sa.exists().where(tries.c.run_pk == runs.c.id, tries.c.is_latest, tries.c.state == "failed")
    is_open = sa.func.max(sa.case((alerts.c.cleared_at.is_(None), 1), else_=0)).label("is_open")
    columns = [sources.c.name, *dags.c["source_id", "dag_id", "is_paused"], *runs.c["run_id", "sort_at"]]
    query = (
        sa.select(*columns, is_open)
        .select_from(alert_runs)
        .join(alerts, alerts.c.id == alert_runs.c.id)
        .join(dags, sa.and_(dags.c.source_id == alerts.c.source_id, dags.c.dag_id == alerts.c.dag_id))
        .join(sources, sources.c.id == dags.c.source_id)
        .join(runs, sa.and_(runs.c.dag_pk == dags.c.id, runs.c.run_id == alert_runs.c.run_id))
        .where(scope.includes_dag(dags.c.id), runs.c.is_active, (runs.c.state == "failed") | has_failed_task)
        .group_by(*columns)
        .order_by(sources.c.name, dags.c.dag_id, runs.c.sort_at, runs.c.run_id)
    )
    return list(conn.execute(query))
