"""Applies team permissions to a request to Airflow 2, whose own per-DAG checks are incomplete.

A team's permission applies only to a list that Airflow filters by DAG, or to a request whose DAGs it all covers.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from airflow.models import DagModel, DagTag
from flask import current_app, request, session
from flask_login import current_user  # type: ignore[import-not-found]
from itsdangerous import BadData, URLSafeSerializer
from sqlalchemy import select

from dagwatch_airflow.agent.database import fetch_rows
from dagwatch_airflow.sign_in.dag_files import list_file_dag_ids, list_sibling_dag_ids
from dagwatch_airflow.sign_in.policy import Grants
from dagwatch_airflow.versions import AIRFLOW_VERSION_INFO

_MODEL_VIEWS = (
    "DagRunModelView",
    "SlaMissModelView",
    "TaskInstanceModelView",
    "TaskRescheduleModelView",
    "XComModelView",
)
_LIST_ENDPOINTS = {
    "Airflow.blocked",
    "Airflow.dag_stats",
    "Airflow.index",
    "Airflow.last_dagruns",
    "Airflow.next_run_datasets_summary",
    "Airflow.task_stats",
    "AutocompleteView.autocomplete",
    *(f"{view}.list" for view in _MODEL_VIEWS),
}
_LIST_API_ROUTES = {
    "GET /dags",
    "PATCH /dags",
    "GET /dags/<dag_id>/dagRuns",
    "POST /dags/~/dagRuns/list",
    "GET /dags/<dag_id>/dagRuns/<dag_run_id>/taskInstances/<task_id>/xcomEntries",
}
# Earlier versions do not filter these by DAG.
if AIRFLOW_VERSION_INFO >= (2, 9):
    _LIST_API_ROUTES |= {
        "GET /dags/<dag_id>/dagRuns/<dag_run_id>/taskInstances",
        "POST /dags/~/dagRuns/~/taskInstances/list",
        "GET /dagStats",
        "GET /dagWarnings",
        "GET /importErrors",
        "GET /importErrors/<int:import_error_id>",
    }
# The suffixes of the endpoints that always clear recursively. Marking a task clears its failed downstream tasks.
_RECURSIVE_ENDPOINTS = (
    "Airflow.dagrun_clear",
    "Airflow.failed",
    "Airflow.success",
    "_clear_dag_run",
    "_patch_mapped_task_instance",
    "_patch_task_instance",
    "_post_set_task_instances_state",
)


def is_list_request() -> bool:
    route = f"{request.method} {str(request.url_rule).removeprefix('/api/v1')}"
    is_for_all_dags = (request.view_args or {}).get("dag_id", "~") == "~"
    return request.endpoint in _LIST_ENDPOINTS or (route in _LIST_API_ROUTES and is_for_all_dags)


def restrict_to_request(grants: Grants) -> Grants:
    if not grants.team_dag_ids:
        return grants
    named_dag_ids = _get_named_dag_ids()
    if is_list_request():
        # Given a dag_id, some lists replace their filter with it.
        return grants.restrict_to_dags(named_dag_ids) if named_dag_ids else grants
    dag_ids = _find_target_dag_ids(named_dag_ids)
    if _is_recursive_clear():
        dag_ids = _add_dependent_dag_ids(dag_ids)
    return grants.restrict_to_dags(dag_ids and dag_ids | named_dag_ids)


def get_permitted_dag_ids(*, methods: Collection[str] | None = None, **_: Any) -> set[str]:
    """Returns the DAGs on which the current user can use any of `methods`."""
    grants: Grants = current_user.grants
    methods = methods or ["GET"]
    if any(grants.can_access_all("dag", method) for method in methods):
        return {row.dag_id for row in fetch_rows(select(DagModel.dag_id))}
    return {dag_id for method in methods for dag_id in grants.get_team_dag_ids("dag", method)}


def filter_page(_app: Any, template: Any, context: dict[str, Any], **_: Any) -> None:
    """Removes what Airflow's pages do not filter: other DAGs' tags, and the import errors of shared files."""
    grants: Grants = current_user.grants
    if grants.can_access_all("dag"):
        return
    dag_ids = grants.get_team_dag_ids("dag")
    if template.name == "airflow/dags.html":
        visible_tags = {row.name for row in fetch_rows(select(DagTag.name, DagTag.dag_id)) if row.dag_id in dag_ids}
        context["tags"] = [tag for tag in context["tags"] if tag["name"] in visible_tags]
    if any(category == "dag_import_error" for category, _message in session.get("_flashes", ())):
        dag_rows = fetch_rows(select(DagModel.dag_id, DagModel.fileloc))
        hidden_files = {row.fileloc for row in dag_rows if row.dag_id not in dag_ids}
        prefixes = tuple(f"Broken DAG: [{row.fileloc}]" for row in dag_rows if row.fileloc not in hidden_files)
        session["_flashes"] = [
            (category, message)
            for category, message in session["_flashes"]
            if category != "dag_import_error" or message.startswith(prefixes)
        ]


def _get_json_field(name: str) -> Any:
    body = request.get_json(silent=True)
    return body.get(name) if isinstance(body, dict) else None


def _get_named_dag_ids() -> set[str]:
    """Airflow's check and its handler may each read a different one of these values."""
    values = [*request.args.getlist("dag_id"), *request.form.getlist("dag_id"), _get_json_field("dag_id")]
    return {str(value) for value in [*values, (request.view_args or {}).get("dag_id")] if value and value != "~"}


def _find_target_dag_ids(named_dag_ids: set[str]) -> set[str]:
    """Returns the DAGs that the handler reads or changes. The result is empty for a route that is not per DAG."""
    path_values = request.view_args or {}
    if "file_token" in path_values:
        try:
            fileloc = URLSafeSerializer(current_app.config["SECRET_KEY"]).loads(path_values["file_token"])
        except BadData:
            return set()
        return set(list_file_dag_ids(fileloc))
    if request.blueprint in _MODEL_VIEWS:
        return _find_row_dag_ids([path_values["pk"]] if "pk" in path_values else request.form.getlist("rowid"))
    if request.endpoint == "Airflow.code":
        return {sibling for dag_id in named_dag_ids for sibling in list_sibling_dag_ids(dag_id)}
    if request.blueprint == "Airflow" or path_values.get("dag_id", "~") != "~":
        return named_dag_ids
    return set()


def _find_row_dag_ids(primary_keys: list[str]) -> set[str]:
    view = next(view for view in current_app.appbuilder.baseviews if view.endpoint == request.blueprint)
    try:
        return {view.datamodel.get(view._deserialize_pk_if_composite(key)).dag_id for key in primary_keys}
    except Exception:
        # A key is malformed or has no row. The exception's type depends on the model and the database.
        view.datamodel.session.rollback()
        return set()


def _is_recursive_clear() -> bool:
    return (
        (request.endpoint or "").endswith(_RECURSIVE_ENDPOINTS)
        or "true" in request.form.getlist("recursive")
        or bool(_get_json_field("include_subdags"))
    )


def _add_dependent_dag_ids(dag_ids: set[str]) -> set[str]:
    """A recursive clear follows each ExternalTaskMarker into the DAG that it names."""
    reached, pending = set(), list(dag_ids)
    while pending:
        if (dag_id := pending.pop()) not in reached:
            reached.add(dag_id)
            dag = current_app.dag_bag.get_dag(dag_id)
            markers = [task for task in (dag.tasks if dag else ()) if task.task_type == "ExternalTaskMarker"]
            # A mapped marker has no external_dag_id, and no team owns the empty id.
            pending += [getattr(marker, "external_dag_id", "") for marker in markers]
    return reached
