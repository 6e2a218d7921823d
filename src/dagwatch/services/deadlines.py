"""Deadlines, estimated run end times, critical paths and bottlenecks."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, exists, select

from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.dags import get_dag_row
from dagwatch.catalog.runs import get_run_row
from dagwatch.catalog.sources import get_source
from dagwatch.catalog.team_selection import select_own_team
from dagwatch.db.pagination import Page, paginate_list
from dagwatch.db.tables.catalog import runs
from dagwatch.db.tables.deadlines import deadlines
from dagwatch.deadlines import run_analysis, schemas, store
from dagwatch.deadlines.access import build_deadline_condition
from dagwatch.deadlines.evaluation import update_deadlines
from dagwatch.deadlines.run_estimates import ExpectedEnd, estimate_run_ends
from dagwatch.deadlines.schemas import Deadline
from dagwatch.domain.deadlines import DeadlineConfig
from dagwatch.domain.errors import DagwatchError, NotFoundError
from dagwatch.domain.facts import DatasetName
from dagwatch.lineage.scoped_graph import ScopedGraph
from dagwatch.services.access import Audit, Context, EditRequest, service
from dagwatch.services.parameters import Cursor, Limit


class SaveDeadlineRequest(DeadlineConfig, EditRequest):
    pass


@service("can_view_pipelines", per_team=True)
def list_deadlines(context: Context, cursor: Cursor = None, limit: Limit = 1000) -> Page[Deadline]:
    with context.db.read() as conn:
        return paginate_list(schemas.list_deadlines(conn, context.scope, context.now), cursor, limit)


@service("can_admin", Audit("add deadline", ["name", "source", "dag_id", "task_id"]), per_team=True)
def add_deadline(context: Context, request: DeadlineConfig) -> Deadline:
    with _write_deadline(context, request.name, is_new=True) as conn:
        deadline_id = store.save_deadline(conn, _restrict_definition(conn, context.scope, request), context.now)
    return _evaluate_deadline(context, deadline_id)


@service("can_admin", Audit("save deadline", ["name", "source", "dag_id", "task_id"]), per_team=True)
def save_deadline(context: Context, request: SaveDeadlineRequest) -> Deadline:
    with _write_deadline(context, request.name, version=request.version) as conn:
        deadline_id = store.save_deadline(conn, _restrict_definition(conn, context.scope, request), context.now)
    return _evaluate_deadline(context, deadline_id)


@contextmanager
def _write_deadline(
    context: Context, name: str, *, version: str | None = None, is_new: bool = False
) -> Iterator[Connection]:
    label = f"deadline named {name!r}"
    with context.write_item(
        label, lambda conn: store.find_definition(conn, name), version=version, is_new=is_new
    ) as conn:
        if conn.scalar(select(exists().where(deadlines.c.name == name, ~build_deadline_condition(context.scope)))):
            raise NotFoundError(f"There is no deadline {name!r}.")
        yield conn


def _restrict_definition(conn: Connection, scope: AccessScope, request: DeadlineConfig) -> DeadlineConfig:
    """A team's deadline must be about its own DAG, or about a dataset that it reads or writes."""
    definition = DeadlineConfig(**request.model_dump())
    if scope.is_restricted and definition.source and definition.dag_id:
        get_dag_row(conn, scope, get_source(conn, definition.source), definition.dag_id)
    elif scope.is_restricted and definition.dataset:
        ScopedGraph(conn, scope).find_node(DatasetName(definition.dataset.namespace, definition.dataset.name))
        definition.team = select_own_team(conn, scope, definition.team)
    return definition


def _evaluate_deadline(context: Context, deadline_id: int) -> Deadline:
    update_deadlines(context.db, [deadline_id], context.now)
    with context.db.read() as conn:
        return schemas.list_deadlines(conn, context.scope, context.now, deadlines.c.id == deadline_id)[0]


@service("can_admin", Audit("remove deadline", ["name"]), per_team=True)
def remove_deadline(context: Context, name: str) -> None:
    with _write_deadline(context, name) as conn:
        store.remove_deadline(conn, name, context.now)


@service("can_view_pipelines", per_team=True)
def list_expected_ends(
    context: Context,
    source: str | None = None,
    dag_id: str | None = None,
    run_id: str | None = None,
    cursor: Cursor = None,
    limit: Limit = 50,
) -> Page[ExpectedEnd]:
    """List the estimated end times of running runs, longest-running first."""
    if dag_id and not source:
        raise DagwatchError("The dag_id parameter requires the source parameter.")
    with context.db.read() as conn:
        conditions = [runs.c.run_id == run_id] if run_id else []
        if source:
            stored_source = get_source(conn, source)
            conditions.append(
                runs.c.dag_pk == get_dag_row(conn, context.scope, stored_source, dag_id).id
                if dag_id
                else runs.c.source_id == stored_source.id
            )
        return estimate_run_ends(
            conn, context.now, cursor, limit, context.scope.includes_dag(runs.c.dag_pk), *conditions
        )


@service("can_view_pipelines", per_team=True)
def get_critical_path(context: Context, source: str, dag_id: str, run_id: str) -> run_analysis.CriticalPath:
    with context.db.read() as conn:
        return run_analysis.explain_run(
            conn, get_run_row(conn, context.scope, get_source(conn, source), dag_id, run_id).id, context.now
        )


@service("can_view_pipelines", per_team=True)
def get_bottlenecks(context: Context, source: str, dag_id: str) -> run_analysis.Bottlenecks:
    with context.db.read() as conn:
        return run_analysis.find_bottlenecks(
            conn, get_dag_row(conn, context.scope, get_source(conn, source), dag_id).id, context.now
        )
