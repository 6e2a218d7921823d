"""DAGs, tasks, runs and tries."""

from typing import Annotated

from pydantic import BaseModel, Field

from dagwatch.catalog import dags, grid, overview, runs
from dagwatch.catalog.source_code import is_file_visible, read_code
from dagwatch.catalog.sources import get_source
from dagwatch.db.pagination import Page, paginate_list
from dagwatch.domain.errors import ForbiddenError
from dagwatch.services.access import Context, service
from dagwatch.services.parameters import Cursor, Limit


class DagCode(BaseModel):
    fileloc: str | None
    text: str | None


@service("can_view_pipelines", per_team=True)
def get_overview(context: Context) -> overview.Overview:
    with context.db.read() as conn:
        return overview.load_overview(conn, context.scope, context.now)


@service("can_view_pipelines", per_team=True)
def list_import_errors(context: Context, cursor: Cursor = None, limit: Limit = 1000) -> Page[overview.DagImportError]:
    with context.db.read() as conn:
        return paginate_list(overview.list_import_errors(conn, context.scope), cursor, limit)


@service("can_view_pipelines", per_team=True)
def list_dags(context: Context, filters: dags.DagFilter, cursor: Cursor = None, limit: Limit = 100) -> Page[dags.Dag]:
    with context.db.read() as conn:
        return dags.list_dags(conn, context.scope, filters, cursor, limit)


@service("can_view_pipelines", per_team=True)
def get_dag_facets(context: Context) -> dags.DagFacets:
    with context.db.read() as conn:
        return dags.load_dag_facets(conn, context.scope)


@service("can_view_pipelines", per_team=True)
def get_dag(context: Context, source: str, dag_id: str) -> dags.Dag:
    with context.db.read() as conn:
        stored_source = get_source(conn, source)
        return dags.describe_dag(conn, stored_source, dags.get_dag_row(conn, context.scope, stored_source, dag_id))


@service("can_view_pipelines", per_team=True)
def get_dag_code(context: Context, source: str, dag_id: str) -> DagCode:
    with context.db.read() as conn:
        stored_source = get_source(conn, source)
        fileloc = dags.get_dag_row(conn, context.scope, stored_source, dag_id).fileloc
        if fileloc and not is_file_visible(conn, context.scope, stored_source.id, fileloc):
            raise ForbiddenError("This file also defines DAGs of other teams. Reading it needs access to all of them.")
        text = read_code(conn, stored_source.id, fileloc) if fileloc and stored_source.options.source_code else None
        return DagCode(fileloc=fileloc, text=text)


@service("can_view_pipelines", per_team=True)
def list_tasks(
    context: Context, source: str, dag_id: str, with_retired: bool = False, cursor: Cursor = None, limit: Limit = 10_000
) -> Page[dags.Task]:
    """List a DAG's tasks in topological order."""
    with context.db.read() as conn:
        dag = dags.get_dag_row(conn, context.scope, get_source(conn, source), dag_id)
        return paginate_list(dags.list_tasks(conn, dag.id, with_retired=with_retired), cursor, limit)


@service("can_view_pipelines", per_team=True)
def list_runs(
    context: Context,
    source: str,
    dag_id: str | None = None,
    state: str | None = None,
    with_deleted: bool = False,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[runs.Run]:
    """List runs, newest first."""
    with context.db.read() as conn:
        stored_source = get_source(conn, source)
        page = runs.paginate_run_rows(
            conn, context.scope, stored_source, dag_id, cursor, limit, state=state, with_deleted=with_deleted
        )
    return Page(items=[runs.describe_run(stored_source, row) for row in page.items], next=page.next)


@service("can_view_pipelines", per_team=True)
def get_run(context: Context, source: str, dag_id: str, run_id: str) -> runs.Run:
    with context.db.read() as conn:
        stored_source = get_source(conn, source)
        return runs.describe_run(stored_source, runs.get_run_row(conn, context.scope, stored_source, dag_id, run_id))


@service("can_view_pipelines", per_team=True)
def get_grid(
    context: Context, source: str, dag_id: str, cursor: Cursor = None, limit: Annotated[int, Field(ge=1, le=200)] = 25
) -> Page[grid.GridRun]:
    """List a DAG's runs, newest first, each with one state per task."""
    with context.db.read() as conn:
        return grid.load_grid(conn, context.scope, get_source(conn, source), dag_id, cursor, limit)


@service("can_view_pipelines", per_team=True)
def list_run_tasks(
    context: Context, source: str, dag_id: str, run_id: str, cursor: Cursor = None, limit: Limit = 10_000
) -> Page[grid.RunTask]:
    """List a run's tasks: one row per task, regardless of its map indexes and tries."""
    with context.db.read() as conn:
        run = runs.get_run_row(conn, context.scope, get_source(conn, source), dag_id, run_id)
        return paginate_list(grid.load_run_tasks(conn, run.id), cursor, limit)


@service("can_view_pipelines", per_team=True)
def list_task_instances(
    context: Context,
    source: str,
    dag_id: str,
    run_id: str,
    filters: runs.TryFilter,
    cursor: Cursor = None,
    limit: Limit = 500,
) -> Page[runs.TaskTry]:
    """List a run's task instances: one row per try."""
    with context.db.read() as conn:
        stored_source = get_source(conn, source)
        run = runs.get_run_row(conn, context.scope, stored_source, dag_id, run_id)
        return runs.list_tries(conn, stored_source, run, filters, cursor, limit, context.db.settings.public_url)
