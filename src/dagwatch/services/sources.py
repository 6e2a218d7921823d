"""Sources (the monitored Airflow deployments) and their task logs."""

from contextlib import AbstractContextManager
from secrets import token_hex
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, Field
from sqlalchemy import Connection

from dagwatch.auth.api_tokens import create_token, find_token_values
from dagwatch.catalog import sources
from dagwatch.catalog.source_values import find_source_values
from dagwatch.db.pagination import Page, paginate_list
from dagwatch.domain.errors import DagwatchError
from dagwatch.ingestion import dead_letters, invalid_inputs
from dagwatch.ingestion.pull import source_config
from dagwatch.ingestion.pull.source_status import SourceView, SyncStatus, describe_source
from dagwatch.services.access import Audit, Context, EditRequest, service
from dagwatch.services.parameters import Cursor, Limit
lazy from dagwatch.ingestion.pull import sync
lazy from dagwatch.ingestion.pull.client_factory import ProbeResult, probe_airflow
lazy from dagwatch.ingestion.pull.task_logs import TaskLog, load_task_log
lazy from dagwatch.lineage.parent_resolution import resolve_all_parents

_SYNC_AUDIT = Audit("sync source", ["name", "full"])


class CreateSourceRequest(source_config.SourceConfig):
    name: str


class EditSourceRequest(source_config.SourceConfig, EditRequest):
    pass


class SourceTestRequest(source_config.SourceConfig):
    # The name of a stored source that supplies the omitted fields.
    name: str | None = None


class PushTokenResponse(BaseModel):
    name: str
    token: str


class DiscardResponse(BaseModel):
    discarded: int


def _describe_for_caller(context: Context, conn: Connection, source: sources.Source) -> SourceView:
    view = describe_source(conn, context.scope, source)
    if view.sign_in == "password" and "can_admin" in context.caller.permissions:
        credentials = sources.load_credentials(conn, source)
        view.username = credentials.username if credentials else None
    return view


def _write_source(context: Context, name: str, version: str | None = None) -> AbstractContextManager[Connection]:
    return context.write_item(f"source named {name!r}", lambda conn: find_source_values(conn, name), version=version)


def _check_attach_targets(conn: Connection, config: source_config.SourceConfig) -> None:
    if unknown_names := set(config.options.attach_to) - {source.name for source in sources.list_sources(conn)}:
        raise DagwatchError(
            f"Jobs cannot be attached to {min(unknown_names)!r}: there is no source with that name.",
            field="options.attach_to",
        )


@service("can_view_pipelines", per_team=True)
def list_sources(context: Context, cursor: Cursor = None, limit: Limit = 1000) -> Page[SourceView]:
    with context.db.read() as conn:
        page = paginate_list(sources.list_visible_sources(conn, context.scope), cursor, limit)
        return Page(items=[_describe_for_caller(context, conn, source) for source in page.items], next=page.next)


@service("can_view_pipelines", per_team=True)
def get_source(context: Context, name: str) -> SourceView:
    with context.db.read() as conn:
        return _describe_for_caller(context, conn, sources.get_visible_source(conn, context.scope, name))


@service("can_admin", Audit("add source", ["name"]))
def add_source(context: Context, request: CreateSourceRequest) -> SourceView:
    with _write_source(context, request.name) as conn:
        _check_attach_targets(conn, request)
        return _describe_for_caller(
            context, conn, source_config.register_source(conn, request.name, request, context.now)
        )


@service("can_admin", Audit("edit source", ["name"]))
def edit_source(context: Context, name: str, request: EditSourceRequest) -> SourceView:
    with _write_source(context, name, request.version) as conn:
        _check_attach_targets(conn, request)
        return _describe_for_caller(context, conn, source_config.edit_source(conn, name, request, context.now))


@service("can_admin", Audit("remove source", ["name"]))
def remove_source(context: Context, name: str) -> None:
    """Remove a source, including its history and its push tokens."""
    with _write_source(context, name) as conn:
        sources.remove_source(conn, sources.get_source(conn, name), context.now)
        resolve_all_parents(conn)


@service("can_admin", Audit("discard dead letters", ["name"]))
def discard_dead_letters(context: Context, name: str) -> DiscardResponse:
    """Delete a source's dead letters, so that its watermark advances again. Their data is lost."""
    with context.write() as conn:
        row_count = dead_letters.discard_dead_letters(conn, sources.get_source(conn, name).id, context.now)
    return DiscardResponse(discarded=row_count)


@service("can_admin", Audit("reset invalid inputs", ["name"]))
def reset_invalid_inputs(context: Context, name: str) -> None:
    """Set a source's count of invalid inputs to 0."""
    with context.write() as conn:
        invalid_inputs.reset_invalid_inputs(conn, sources.get_source(conn, name).id)


@service("can_admin", Audit("test source", ["name"]))
def probe_source(context: Context, request: SourceTestRequest) -> ProbeResult:
    with context.db.read() as conn:
        connection = source_config.resolve_connection(conn, request.name, request)
    result = probe_airflow(*connection)
    if not result.ok:
        context.audit_entry.result = f"failed: {result.message}"
    return result


@service("can_run_pipelines", _SYNC_AUDIT, per_team=True)
def request_sync(context: Context, name: str, full: bool = False) -> SourceView:
    """Request a sync. The source's `sync` field reports its progress."""
    with context.write() as conn:
        source = sources.get_visible_source(conn, context.scope, name)
        sync.request_sync(conn, source, context.now, full=full)
        context.audit_entry.result = "Requested a sync."
        return describe_source(conn, context.scope, source)


@service("can_run_pipelines", _SYNC_AUDIT)
def sync_and_wait(
    context: Context, name: str, full: bool = False, on_progress: sync.ProgressCallback | None = None
) -> SyncStatus:
    """Run a sync, or wait for the server that runs it."""
    with context.db.read() as conn:
        source = sources.get_source(conn, name)
    status = sync.sync_and_wait(context.db, source, full=full, on_progress=on_progress)
    if status.error:
        context.audit_entry.result = f"{status.status}: {status.error}"
    return status


@service("can_admin", Audit("create push token", ["name"]))
def create_push_token(context: Context, name: str, expires_at: AwareDatetime | None = None) -> PushTokenResponse:
    token_name = f"{name[:150]}-push-{token_hex(3)}"
    with context.write_item(f"token named {token_name!r}", lambda conn: find_token_values(conn, token_name)) as conn:
        source_id = sources.get_source(conn, name).id
        token = create_token(conn, token_name, context.now, source_id=source_id, expires_at=expires_at)
    return PushTokenResponse(name=token_name, token=token)


@service("can_view_pipelines", per_team=True)
def get_task_log(
    context: Context,
    source: str,
    dag_id: str,
    run_id: str,
    task_id: str,
    try_number: Annotated[int, Field(ge=0, lt=2**31)],
    map_index: Annotated[int, Field(ge=-1, lt=2**31)] = -1,
) -> TaskLog:
    with context.db.read() as conn:
        stored_source = sources.get_source(conn, source)
    return load_task_log(context.db, context.scope, stored_source, dag_id, run_id, task_id, map_index, try_number)
