"""Translates the policy into Airflow 2's FAB permissions, which are (action, resource) pairs."""

from __future__ import annotations

from functools import lru_cache

from dagwatch_airflow.sign_in.policy import TEAM_RESOURCES, Grants, is_allowed

METHOD_BY_ACTION = {
    "menu_access": "GET",
    "can_read": "GET",
    "can_create": "POST",
    "can_edit": "PUT",
    "can_delete": "DELETE",
}
RESOURCE_BY_FAB_NAME = {
    # A menu is visible to any user who can access one of its items.
    "Admin": "xcom",
    "Audit Logs": "audit_log",
    "Browse": "website",
    "Cluster Activity": "cluster_activity",
    "Configurations": "configuration",
    "Connections": "connection",
    "DAG Code": "code",
    "DAG Dependencies": "dependencies",
    "DAG Runs": "run",
    "DAG Warnings": "warning",
    "DAGs": "dag",
    "Datasets": "asset",
    "Docs": "docs",
    "Documentation": "docs",
    "ImportError": "import_errors",
    "Jobs": "jobs",
    "My Password": "users",
    "My Profile": "users",
    "Passwords": "users",
    "Permission Views": "roles",
    "Permissions": "roles",
    "Plugins": "plugins",
    "Pools": "pool",
    "Providers": "providers",
    "Roles": "roles",
    "SLA Misses": "sla_miss",
    "Task Instances": "task_instance",
    "Task Logs": "task_logs",
    "Task Reschedules": "task_reschedule",
    "Triggers": "triggers",
    "User Stats Chart": "users",
    "Users": "users",
    "Variables": "variable",
    "View Menus": "roles",
    "Website": "website",
    "XComs": "xcom",
}
# Airflow 2.5 checks these actions by name in its task instance list.
_LIST_ACTIONS = ("clear", "set_failed", "set_retry", "set_running", "set_skipped", "set_success")
# On these endpoints Airflow 2.5 requires can_delete to clear task instances.
_CLEAR_ENDPOINTS = ("Airflow.clear", "Airflow.dagrun_clear")


def get_fab_permissions(grants: Grants, endpoint: str | None, *, is_list: bool) -> frozenset[tuple[str, str]]:
    """FAB's permissions for runs, tasks and XComs are not per DAG, so `grants` must be restricted to the request."""
    team_pairs = {
        (action, name)
        for action, name in _translate_permissions(tuple(grants.team_dag_ids), endpoint)
        if (resource := RESOURCE_BY_FAB_NAME[name]) in TEAM_RESOURCES
        # FAB's resource "DAGs" stands for every DAG.
        and (name != "DAGs" or action == "menu_access")
        and (not is_list or grants.can_list(resource))
    }
    dag_pairs = {
        (action, f"DAG:{dag_id}")
        for action in ("can_read", "can_edit", "can_delete")
        for dag_id in grants.get_team_dag_ids("dag", METHOD_BY_ACTION[action])
    }
    # Every user can be redirected to the home page, which reports a denied request.
    return _translate_permissions(grants.permissions, endpoint) | team_pairs | dag_pairs | {("can_read", "Website")}


@lru_cache(maxsize=1024)
def _translate_permissions(permissions: tuple[str, ...], endpoint: str | None) -> frozenset[tuple[str, str]]:
    pairs = {
        (action, name)
        for action, method in METHOD_BY_ACTION.items()
        for name, resource in RESOURCE_BY_FAB_NAME.items()
        if is_allowed(permissions, resource, method)
    }
    if is_allowed(permissions, "task_instance", "PUT"):
        actions = ("can_delete",) if endpoint in _CLEAR_ENDPOINTS else _LIST_ACTIONS
        pairs |= {(action, "Task Instances") for action in actions}
    return frozenset(pairs)
