"""The causes of failed tries across all sources, and the search over causes, task ids and incident notes."""

from typing import Annotated

from pydantic import BaseModel, Field

from dagwatch.alerts import error_search
from dagwatch.catalog import causes
from dagwatch.db.pagination import Page, paginate_list
from dagwatch.services.access import Context, service
from dagwatch.services.parameters import Cursor, Limit


class TaskAndNoteMatches(BaseModel):
    tasks: list[error_search.TaskMatch]
    notes: list[error_search.NoteMatch]


@service("can_view_pipelines", per_team=True)
def list_failed_tries(
    context: Context, filters: causes.FailedTryFilter, cursor: Cursor = None, limit: Limit = 100
) -> Page[error_search.FailedTry]:
    """List the failed tries whose cause contains `q`, newest first. Tries that were retried are included."""
    with context.db.read() as conn:
        page = causes.find_failed_tries(conn, context.scope, filters, cursor, limit)
        return Page(items=error_search.load_failed_tries(conn, page.items), next=page.next)


@service("can_view_pipelines", per_team=True)
def list_causes(
    context: Context, filters: causes.CauseFilter, cursor: Cursor = None, limit: Limit = 50
) -> Page[causes.Cause]:
    """List the causes of failed tries, the most recently seen first. `source` and `dag_id` also limit the counts."""
    with context.db.read() as conn:
        return causes.list_causes(conn, context.scope, filters, context.now, cursor, limit)


@service("can_view_pipelines", per_team=True)
def get_cause(context: Context, cause_key: str) -> causes.Cause:
    with context.db.read() as conn:
        return causes.get_cause(conn, context.scope, cause_key, context.now)


@service("can_view_pipelines", per_team=True)
def list_failed_dag_ids(
    context: Context, source: str | None = None, cursor: Cursor = None, limit: Limit = 10_000
) -> Page[str]:
    """List the ids of the DAGs that have a failed try with a cause."""
    with context.db.read() as conn:
        return paginate_list(causes.list_failed_dag_ids(conn, context.scope, source), cursor, limit)


@service("can_view_pipelines", per_team=True)
def search_tasks_and_notes(
    context: Context,
    q: Annotated[str, Field(max_length=10_000)],
    limit: Annotated[int, Field(ge=1, le=1000)] = 10,
) -> TaskAndNoteMatches:
    """Find up to `limit` tasks whose id contains `q`, and up to `limit` incident notes that contain it."""
    with context.db.read() as conn:
        return TaskAndNoteMatches(
            tasks=error_search.search_tasks(conn, context.scope, q, limit),
            notes=error_search.search_notes(conn, context.scope, q, limit),
        )
