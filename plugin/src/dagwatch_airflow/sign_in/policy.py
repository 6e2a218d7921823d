"""Maps Dagwatch permissions to Airflow operations, for every Airflow version. Anything not listed is denied."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

VIEW, RUN, ADMIN = "can_view_pipelines", "can_run_pipelines", "can_admin"

_READ_ONLY = {"GET": VIEW}
_OPERATOR_ACCESS = {"GET": VIEW, "PUT": RUN, "DELETE": ADMIN}
_ADMIN_ONLY = dict.fromkeys(("GET", "POST", "PUT", "DELETE"), ADMIN)
_NO_ACCESS: dict[str, str] = {}

# The required permission by Airflow 3 resource, entity or view, and by HTTP method.
POLICY: dict[str, dict[str, str]] = {
    "dag": _OPERATOR_ACCESS,
    "run": {**_OPERATOR_ACCESS, "POST": RUN},
    "task_instance": _OPERATOR_ACCESS,
    # Airflow's DAG list requires read access to this entity.
    "hitl_detail": {"GET": VIEW, "PUT": RUN},
    "reparse_all": {"GET": RUN},
    "xcom": {**_ADMIN_ONLY, "GET": RUN},
    "asset": {**_ADMIN_ONLY, "GET": VIEW},
    "sla_miss": {**_ADMIN_ONLY, "GET": VIEW},
    "asset_alias": _READ_ONLY,
    "cluster_activity": _READ_ONLY,
    "code": _READ_ONLY,
    "dag_bundles": _READ_ONLY,
    "dependencies": _READ_ONLY,
    "docs": _READ_ONLY,
    "import_errors": _READ_ONLY,
    "import_errors_all": _READ_ONLY,
    "jobs": _READ_ONLY,
    "task": _READ_ONLY,
    "task_logs": _READ_ONLY,
    "task_reschedule": _READ_ONLY,
    "triggers": _READ_ONLY,
    "version": _READ_ONLY,
    "warning": _READ_ONLY,
    "website": _READ_ONLY,
    "backfill": _ADMIN_ONLY,
    "configuration": {"GET": ADMIN},
    "connection": _ADMIN_ONLY,
    "pool": _ADMIN_ONLY,
    "variable": _ADMIN_ONLY,
    "audit_log": _NO_ACCESS,
    "audit_logs_all": _NO_ACCESS,
    "plugins": _NO_ACCESS,
    "providers": _NO_ACCESS,
    "roles": _NO_ACCESS,
    "users": _NO_ACCESS,
}
# The resources that a team's permission covers. Any other is shared by all teams, or names other teams' DAGs.
TEAM_RESOURCES = frozenset(
    {
        "code",
        "dag",
        "docs",
        "hitl_detail",
        "import_errors",
        "run",
        "sla_miss",
        "task",
        "task_instance",
        "task_logs",
        "task_reschedule",
        "version",
        "warning",
        "website",
        "xcom",
    }
)


@dataclass(frozen=True)
class Grants:
    # The permissions for every DAG.
    permissions: tuple[str, ...] = ()
    # By permission, the DAGs for which a team grants it. No set is empty.
    team_dag_ids: Mapping[str, frozenset[str]] = field(default_factory=dict)

    def get_team_dag_ids(self, resource: str, method: str = "GET") -> frozenset[str]:
        permission = POLICY[resource].get(method, "") if resource in TEAM_RESOURCES else ""
        return self.team_dag_ids.get(permission, frozenset())

    def can_access_all(self, resource: str, method: str = "GET") -> bool:
        return is_allowed(self.permissions, resource, method)

    def can_access_dags(self, dag_ids: Collection[str], resource: str, method: str = "GET") -> bool:
        team_dag_ids = self.get_team_dag_ids(resource, method)
        return self.can_access_all(resource, method) or (bool(dag_ids) and team_dag_ids.issuperset(dag_ids))

    def can_list(self, resource: str) -> bool:
        """Airflow filters every list by the visible DAGs, so `resource` must be readable for each of those."""
        return self.can_access_dags(self.get_team_dag_ids("dag"), resource)

    def restrict_to_dags(self, dag_ids: Collection[str]) -> Grants:
        """Keeps the team permissions that cover all of `dag_ids`, and none if `dag_ids` is empty."""
        covering = {name: ids for name, ids in self.team_dag_ids.items() if dag_ids and ids.issuperset(dag_ids)}
        return replace(self, team_dag_ids=covering)


def is_allowed(permissions: Collection[str], resource: str, method: str = "GET") -> bool:
    """`permissions` is the user's full list as Dagwatch returns it, including implied permissions."""
    return POLICY.get(resource, _NO_ACCESS).get(method) in permissions
