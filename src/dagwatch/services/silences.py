"""Silences and maintenance windows."""

from typing import Annotated, Any

from pydantic import Field

from dagwatch.alerts import silences
from dagwatch.alerts.silences import SilenceConfig, SilenceStatus, SilenceView
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.pagination import Page
from dagwatch.domain.errors import ConflictError, ForbiddenError
from dagwatch.services.access import Audit, Context, service
from dagwatch.services.parameters import Cursor, Limit, RowId


@service("can_view_pipelines", per_team=True)
def list_silences(
    context: Context,
    status: Annotated[SilenceStatus | None, Field(description="By default, active and scheduled")] = None,
    cursor: Cursor = None,
    limit: Limit = 1000,
) -> Page[SilenceView]:
    """List silences by the end of their current or next period. Ended ones are listed latest first."""
    with context.db.read() as conn:
        return silences.list_silences(conn, context.scope, status, context.now, cursor, limit)


@service("can_run_pipelines", Audit("add silence", list(SilenceConfig.model_fields)), per_team=True)
def add_silence(context: Context, silence: SilenceConfig) -> SilenceView:
    """A silence that matches every alert needs `can_admin` and a comment."""
    with context.write() as conn:
        acquire_lock(conn, Lock.SETTINGS)
        is_admin = context.caller.get_scope("can_admin").includes_scope(context.scope)
        if silence.name and context.scope.is_restricted:
            raise ForbiddenError("A named silence belongs to the settings file, and so cannot be limited to a team.")
        if not is_admin and silences.matches_everything(conn, silence.match):
            raise ForbiddenError(
                "A silence that matches every alert needs the permission can_admin. "
                "Restrict it to some DAGs, tasks, tags, owners or alert kinds."
            )
        silences.check_comment(conn, silence)
        if silence.name and any(
            silence.name == item.name for item in silences.list_current_silences(conn, context.now)
        ):
            raise ConflictError(f"A silence named {silence.name!r} already exists.", field="name")
        added_silence = silences.add_silence(
            conn, context.scope, silence.match, silence, context.caller.name, context.now
        )
        context.record_changes(conn, None, _describe_silence(added_silence))
        return added_silence


@service("can_run_pipelines", Audit("end silence", ["silence_id"]), per_team=True)
def end_silence(context: Context, silence_id: RowId) -> None:
    """End a silence, including its future windows. It stays listed with the status `ended`."""
    with context.write() as conn:
        acquire_lock(conn, Lock.SETTINGS)
        silence = silences.end_silence(conn, context.scope, silence_id, context.now, context.caller.name)
        context.record_changes(conn, _describe_silence(silence), None)


def _describe_silence(silence: SilenceView) -> dict[str, Any]:
    fields = {"id", "incident_id", *SilenceConfig.model_fields}
    return silence.model_dump(mode="json", include=fields, exclude_defaults=True, exclude_none=True)
