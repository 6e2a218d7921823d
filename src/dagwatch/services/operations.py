"""Operations on DAGs and runs in Airflow."""

import time
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.dags import get_dag_row
from dagwatch.catalog.runs import get_run_row
from dagwatch.catalog.sources import get_source
from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.pagination import Page, paginate_list
from dagwatch.domain.airflow_urls import build_airflow_url
from dagwatch.domain.errors import ConflictError
from dagwatch.operations import clear, dags, pauses, rerun_clear
from dagwatch.operations.context import OperationResult, RunRef
from dagwatch.operations.previews import ChangePreview
from dagwatch.operations.queued_work import run_due_job
from dagwatch.services.access import Audit, Context, service
from dagwatch.services.parameters import RowId
lazy from dagwatch.alerts.parts import get_part
lazy from dagwatch.health import timeout_recommendations
lazy from dagwatch.operations import mark, rerun_plan, reruns, stop, stop_verification

_RUN_FIELDS = ["source", "dag_id", "run_id"]
_TASK_FIELDS = [*_RUN_FIELDS, "task_id", "map_index"]


def _get_pause_action(target: Mapping[str, Any]) -> str:
    return "pause" if target.get("is_paused", True) else "unpause"


@service(
    "can_run_pipelines",
    Audit("trigger", [*_RUN_FIELDS, "conf", "logical_date", "unpause"], commit_first=True),
    per_team=True,
)
def trigger_dag(context: Context, request: dags.TriggerRequest) -> OperationResult:
    return _record_result(context, dags.trigger_dag(context.db, context.scope, request))


@service(
    "can_run_pipelines",
    Audit(_get_pause_action, ["source", "dag_id", "is_paused", "reason", "until"], commit_first=True),
    per_team=True,
)
def pause_dag(context: Context, request: pauses.PauseRequest) -> OperationResult:
    return _record_result(context, pauses.pause_dag(context.db, context.scope, request, context.caller.name))


@service("can_admin", Audit("delete pipeline", ["source", "dag_id", "confirm"], commit_first=True), per_team=True)
def delete_dag(context: Context, request: dags.DeleteDagRequest) -> OperationResult:
    return _record_result(context, dags.delete_dag(context.db, context.scope, request))


@service("can_run_pipelines", per_team=True)
def preview_clear(context: Context, request: clear.ClearRequest) -> ChangePreview:
    return clear.preview_clear(context.db, context.scope, request)


@service(
    "can_run_pipelines", Audit("clear", [*_TASK_FIELDS, "downstream", "failed_only"], commit_first=True), per_team=True
)
def clear_tasks(context: Context, request: clear.ClearRequest) -> OperationResult:
    return _record_result(context, clear.clear_tasks(context.db, context.scope, request))


@service("can_run_pipelines", per_team=True)
def preview_mark(context: Context, request: mark.MarkRequest) -> ChangePreview:
    return mark.preview_mark(context.db, context.scope, request)


@service("can_run_pipelines", Audit("mark", [*_TASK_FIELDS, "state"], commit_first=True), per_team=True)
def mark_state(context: Context, request: mark.MarkRequest) -> OperationResult:
    return _record_result(context, mark.mark_state(context.db, context.scope, request, context.audit_entry.id))


@service("can_run_pipelines", Audit("stop", _RUN_FIELDS, commit_first=True), per_team=True)
def stop_run(context: Context, request: RunRef) -> OperationResult:
    """Stop a run. Its stop status then reports whether its tasks ended."""
    return _record_result(
        context, stop.stop_run(context.db, context.scope, request, context.caller.name, context.audit_entry.id)
    )


@service("can_view_pipelines", per_team=True)
def get_stop_status(
    context: Context, source: str, dag_id: str, run_id: str
) -> stop_verification.StopVerification | None:
    with context.db.read() as conn:
        return stop_verification.find_verification(
            conn, get_run_row(conn, context.scope, get_source(conn, source), dag_id, run_id).id
        )


@service("can_run_pipelines", per_team=True)
def wait_for_stop(context: Context, source: str, dag_id: str, run_id: str) -> stop_verification.StopVerification | None:
    """Finish a stop, with or without a worker. Return None if nothing was stopped since `context.now`."""
    with context.db.read() as conn:
        run_pk = get_run_row(conn, context.scope, get_source(conn, source), dag_id, run_id).id
    while (verification := get_stop_status(context, source, dag_id, run_id)) and verification.asked_at >= context.now:
        if verification.status != "waiting":
            return verification
        time.sleep(0.5)
        run_due_job(context.db, JobKind.VERIFY_STOP, run_pk, stop_verification.verify_stop)
    return None


@service("can_view_pipelines", per_team=True)
def preview_rerun(context: Context, incident_id: RowId, with_task_instances: bool = True) -> rerun_plan.RerunPreview:
    """List the runs that the caller can rerun or, if there are none, see. Only the former list task instances."""
    run_scope = context.scope.intersect(context.caller.get_scope(rerun_incident.permission))
    with context.db.read() as conn:
        part = get_part(conn, context.scope, incident_id)
        if run_scope.is_restricted and not part.restrict_to(run_scope).items:
            return rerun_plan.load_plan(conn, context.scope, incident_id)
    return _plan_rerun(context.db, run_scope, incident_id, with_task_instances)


@service("can_view_pipelines", per_team=True)
def get_rerun(context: Context, incident_id: RowId) -> rerun_plan.Rerun | None:
    with context.db.read() as conn:
        return reruns.find_latest_rerun(conn, context.scope, incident_id)


@service("can_run_pipelines", Audit("rerun incident", ["incident_id", "unpause"]), per_team=True)
def rerun_incident(
    context: Context, incident_id: RowId, preview: str | None = None, unpause: bool = False
) -> rerun_plan.Rerun:
    """`preview` is a preview's id. If it is outdated, nothing is started. `unpause` unpauses the paused DAGs."""
    plan = _plan_rerun(context.db, context.scope, incident_id, with_task_instances=preview is not None)
    if preview not in (None, plan.id):
        raise ConflictError("The runs have changed since the preview, so nothing was done. Review the new preview.")
    steps = [step.model_copy(update={"unpause": unpause and step.is_paused, "note": None}) for step in plan.steps]
    context.audit_entry.result = "The rerun is queued. Each run that it clears has its own entry."
    with context.write() as conn:
        return reruns.start_rerun(conn, context.scope, incident_id, steps, context.caller.name, context.now)


def _plan_rerun(
    db: Database, scope: AccessScope, incident_id: int, with_task_instances: bool
) -> rerun_plan.RerunPreview:
    with db.read() as conn:
        plan = rerun_plan.load_plan(conn, scope, incident_id)
    return rerun_plan.add_task_instances(db, scope, plan) if with_task_instances else plan


@service("can_run_pipelines", Audit("clear", [*_RUN_FIELDS, "unpause"], commit_first=True), per_team=True)
def clear_run_for_rerun(context: Context, request: rerun_clear.RerunClearRequest) -> rerun_clear.RerunClearResult:
    return _record_result(context, rerun_clear.clear_run(context.db, context.scope, request))


class AirflowLink(BaseModel):
    airflow_url: str | None


@service("can_view_pipelines", per_team=True)
def get_mapped_task_link(context: Context, source: str, dag_id: str, run_id: str, task_id: str) -> AirflowLink:
    """Return the URL of the page in Airflow that lists a mapped task's instances."""
    with context.db.read() as conn:
        stored_source = get_source(conn, source)
        get_run_row(conn, context.scope, stored_source, dag_id, run_id)
    web_url, version = stored_source.web_url, stored_source.airflow_version
    return AirflowLink(airflow_url=build_airflow_url(web_url, version, dag_id, run_id, task_id, map_index=None))


@service("can_view_pipelines", per_team=True)
def list_timeout_recommendations(
    context: Context, source: str, dag_id: str
) -> Page[timeout_recommendations.TimeoutRecommendation]:
    """Recommend a timeout for each task that has no execution_timeout."""
    with context.db.read() as conn:
        return paginate_list(
            timeout_recommendations.recommend_timeouts(
                conn, get_dag_row(conn, context.scope, get_source(conn, source), dag_id).id
            )
        )


def _record_result[Result: OperationResult](context: Context, result: Result) -> Result:
    context.audit_entry.result = result.message
    return result
