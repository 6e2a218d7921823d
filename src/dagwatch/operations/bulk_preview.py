"""Selects the runs of a bulk operation and previews its changes. It reads the catalog, and sends no request."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, Self

import sqlalchemy as sa
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator

from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.sources import Source, list_visible_sources
from dagwatch.db.bulk import Row, in_list
from dagwatch.db.tables.catalog import dags, runs, tasks, tries
from dagwatch.domain.errors import DagwatchError, ModelFieldError, NotFoundError
from dagwatch.domain.formatting import format_count
from dagwatch.domain.patterns import Pattern, matches_any
from dagwatch.domain.states import FAILED_STATES
from dagwatch.operations.context import RunRef
from dagwatch.operations.mark import compute_run_changes
from dagwatch.operations.previews import TaskInstanceChange, build_preview
from dagwatch.operations.task_graph import TaskGraph

MAX_RUN_COUNT = 1000
MAX_INSTANCE_COUNT = 50_000

BulkAction = Literal["clear", "mark_success", "mark_failed"]
RunState = Literal["failed", "success", "running", "queued"]
RunType = Literal["scheduled", "manual", "backfill", "asset_triggered"]
DateField = Literal["logical_date", "started_at"]
Patterns = Annotated[list[Pattern], Field(max_length=100)]

_LOGICAL_DATE = sa.func.coalesce(runs.c.logical_date, runs.c.sort_at)
_TASKS_QUERY = sa.select(*tasks.c["dag_pk", "task_id", "trigger_rule", "downstream_task_ids"]).where(
    in_list(tasks.c.dag_pk), tasks.c.is_active
)


class BulkRequest(BaseModel):
    """A run must match every filter that is set, and any entry of a list."""

    # A misspelled filter must not widen the selection.
    model_config = ConfigDict(extra="forbid")

    action: BulkAction
    failed_only: bool = Field(default=False, description="With clear: only the failed task instances")
    source: Pattern | None = None
    dags: Patterns = Field(default=[], description="DAG ids. Only an entry with * or ? ignores case")
    tags: Patterns = []
    states: list[RunState] = []
    run_types: list[RunType] = []
    since: AwareDatetime | None = Field(default=None, description="Inclusive")
    until: AwareDatetime | None = Field(default=None, description="Exclusive")
    date_field: DateField = Field(default="logical_date", description="What since and until are compared with")

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.since and self.until and self.since >= self.until:
            raise ModelFieldError("The end of the date range must be later than its start.", field="until")
        if self.failed_only and self.action != "clear":
            raise ValueError("failed_only applies only to clear.")
        return self


class PreviewedRun(RunRef):
    state: str | None
    logical_date: datetime | None
    started_at: datetime | None
    changes: list[TaskInstanceChange]
    dag_pk: Annotated[int, Field(exclude=True)]


class BulkPreview(BaseModel):
    id: str
    # Oldest first, which is the order of the operation.
    runs: list[PreviewedRun]
    notes: list[str]


def preview_operation(conn: sa.Connection, scope: AccessScope, request: BulkRequest) -> BulkPreview:
    sources = {source.id: source for source in list_visible_sources(conn, scope)}
    dag_rows = _select_dags(conn, scope, request, sources.values())
    dags_by_pk = {dag.id: dag for dag in dag_rows if sources[dag.source_id].url}
    run_rows = _select_runs(conn, request, dags_by_pk)
    instances_by_run = _load_instances(conn, request, run_rows)
    graphs = _load_graphs(conn, {run.dag_pk for run in run_rows})
    previewed_runs = []
    for run in run_rows:
        dag = dags_by_pk[run.dag_pk]
        source = sources[dag.source_id]
        changes = _compute_changes(request, instances_by_run[run.id], graphs[dag.id], source)
        if changes or (request.action != "clear" and f"mark_{run.state}" != request.action):
            fields = {name: getattr(run, name) for name in ("dag_pk", "run_id", "state", "logical_date", "started_at")}
            previewed_runs.append(PreviewedRun(source=source.name, dag_id=dag.dag_id, changes=changes, **fields))
    notes = _build_run_notes(request, previewed_runs, dags_by_pk)
    if omitted_count := len(run_rows) - len(previewed_runs):
        notes.append(f"The list omits {format_count(omitted_count, 'matching run')} in which nothing would change.")
    if source_names := {sources[dag.source_id].name for dag in dag_rows if dag.id not in dags_by_pk}:
        notes.append(f"The list omits the runs of {_join_names(source_names)}: operations require a source's URL.")
    return BulkPreview(id=_compute_id(request, previewed_runs), runs=previewed_runs, notes=notes)


def _select_dags(conn: sa.Connection, scope: AccessScope, request: BulkRequest, sources: Iterable[Source]) -> list[Row]:
    source_ids = [source.id for source in sources if request.source in (None, source.name)]
    if request.source and not source_ids:
        raise NotFoundError(f"There is no source named {request.source!r}.", field="source")
    query = sa.select(*dags.c["id", "source_id", "dag_id", "tags", "is_paused"])
    rows = conn.execute(query.where(dags.c.source_id.in_(source_ids), dags.c.is_active, scope.includes_dag(dags.c.id)))
    all_dags = rows.all()
    selected_pks = set() if request.dags else {dag.id for dag in all_dags}
    for pattern in request.dags:
        # Two DAG ids can differ only in case.
        is_glob = "*" in pattern or "?" in pattern
        pks = {
            dag.id for dag in all_dags if (matches_any([pattern], [dag.dag_id]) if is_glob else dag.dag_id == pattern)
        }
        if not pks:
            raise NotFoundError(f"No DAG matches {pattern!r}.", field="dags")
        selected_pks |= pks
    return [dag for dag in all_dags if dag.id in selected_pks and matches_any(request.tags, dag.tags)]


def _select_runs(conn: sa.Connection, request: BulkRequest, dag_pks: Iterable[int]) -> list[Row]:
    date = runs.c.started_at if request.date_field == "started_at" else _LOGICAL_DATE
    query = sa.select(*runs.c["id", "dag_pk", "run_id", "state", "logical_date", "started_at", "sort_at"])
    query = query.where(in_list(runs.c.dag_pk), runs.c.is_active, runs.c.run_type.is_distinct_from("simulated"))
    if request.since:
        query = query.where(date >= request.since)
    if request.until:
        query = query.where(date < request.until)
    if request.states:
        query = query.where(runs.c.state.in_(request.states))
    if request.run_types:
        airflow_2_types = ["dataset_triggered"] if "asset_triggered" in request.run_types else []
        query = query.where(runs.c.run_type.in_([*request.run_types, *airflow_2_types]))
    # Without ORDER BY, the query ends as soon as the limit is exceeded.
    rows = conn.execute(query.limit(MAX_RUN_COUNT + 1), {"ids": list(dag_pks)}).all()
    _check_limit(len(rows), MAX_RUN_COUNT, "runs")
    return sorted(rows, key=lambda run: (run.logical_date or run.sort_at, run.id))


def _load_instances(
    conn: sa.Connection, request: BulkRequest, run_rows: Sequence[Row]
) -> dict[int, list[dict[str, Any]]]:
    query = sa.select(*tries.c["run_pk", "task_id", "map_index", "state"])
    query = query.where(in_list(tries.c.run_pk), tries.c.is_latest)
    if request.failed_only:
        query = query.where(tries.c.state.in_(FAILED_STATES))
    rows = conn.execute(query.limit(MAX_INSTANCE_COUNT + 1), {"ids": [run.id for run in run_rows]}).all()
    _check_limit(len(rows), MAX_INSTANCE_COUNT, "task instances")
    instances_by_run = defaultdict(list)
    for row in rows:
        instances_by_run[row.run_pk].append(row._asdict())
    return instances_by_run


def _load_graphs(conn: sa.Connection, dag_pks: set[int]) -> dict[int, TaskGraph]:
    tasks_by_dag = defaultdict(list)
    for task in conn.execute(_TASKS_QUERY, {"ids": list(dag_pks)}):
        tasks_by_dag[task.dag_pk].append(task._asdict())
    return {dag_pk: TaskGraph(tasks_by_dag[dag_pk]) for dag_pk in dag_pks}


def _compute_changes(
    request: BulkRequest, instances: list[dict[str, Any]], graph: TaskGraph, source: Source
) -> list[TaskInstanceChange]:
    if request.action == "clear":
        return build_preview(((row, None) for row in instances), []).changes
    version = tuple(map(int, re.findall(r"\d+", source.airflow_version or "3")[:3]))
    changes = compute_run_changes(request.action.removeprefix("mark_"), graph.filter_defined(instances), graph, version)
    return build_preview(((row, state) for row, state in changes if state != row["state"]), []).changes


def _build_run_notes(request: BulkRequest, previewed_runs: list[PreviewedRun], dags_by_pk: dict[int, Row]) -> list[str]:
    notes = []
    if any(change.state == "running" for run in previewed_runs for change in run.changes):
        notes.append(f"Tasks that are running will be stopped{' and started again' * (request.action == 'clear')}.")
    paused_ids = {run.dag_id for run in previewed_runs if dags_by_pk[run.dag_pk].is_paused}
    if paused_ids and request.action == "clear":
        notes.append(f"Nothing runs in a paused DAG until it is unpaused: {_join_names(paused_ids)}.")
    return notes


def _compute_id(request: BulkRequest, previewed_runs: list[PreviewedRun]) -> str:
    digest = hashlib.sha256(repr((request.action, request.failed_only)).encode())
    for run in previewed_runs:
        changes = [(change.task_id, change.map_index, change.new_state) for change in run.changes]
        digest.update(repr((run.dag_pk, run.run_id, run.state, run.started_at, changes)).encode())
    return digest.hexdigest()[:16]


def _check_limit(count: int, limit: int, noun: str) -> None:
    if count > limit:
        raise DagwatchError(f"More than {limit:,} {noun} match, which is the limit. Narrow the filters or the dates.")


def _join_names(names: set[str]) -> str:
    return ", ".join(sorted(names)[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
