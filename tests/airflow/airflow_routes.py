"""Every route in Airflow's OpenAPI schemas, with a side-effect-free request and the permission it must require."""

import re
from dataclasses import dataclass

import httpx2
import yaml

VIEW, RUN, ADMIN = "can_view_pipelines", "can_run_pipelines", "can_admin"
PUBLIC, DENIED = "public", "denied"
# No DAG, pool or other entity has this id, so an authorized request changes nothing.
NONEXISTENT_ID = "signin_absent"

# The expected permission by route pattern, written independently of the plugin's policy. The first match applies.
REQUIRED_PERMISSIONS = [
    (PUBLIC, r"GET /(version|health|monitor/health|auth/log(in|out))$"),
    (DENIED, r"\w+ /(eventLogs|plugins|providers|users|roles|permissions|ui/teams)\b"),
    (ADMIN, r"\w+ (/ui)?/(connections|variables|pools|backfills)\b|GET /config"),
    (RUN, r"GET /dags/.*/xcomEntries"),
    (ADMIN, r"\w+ /dags/.*/xcomEntries"),
    (VIEW, r"GET /(assets|datasets|dags|dag(Bundles|Sources|Stats|Tags|Warnings)|importErrors|jobs)\b"),
    (
        VIEW,
        r"GET /ui/(assets|auth|calendar|config|dagBundles|dags|dashboard|dependencies|gantt|grid|structure)\b",
    ),
    (VIEW, r"GET /ui/(next_run_assets|partitioned_dag_runs|pending_partitioned_dag_run)\b"),
    (VIEW, r"POST /dags/.*/(list|favorite|unfavorite)$|POST /ui/auth/token$"),
    (ADMIN, r"\w+ /(assets|datasets)\b|DELETE /dags\b"),
    (RUN, r"PATCH /dags(/bulk|/{dag_id})?$|PUT /parseDagFile/"),
    (
        RUN,
        r"POST /dags/{dag_id}/(clear(TaskInstances|DagRuns|Partitions)|updateTaskInstancesState|dagRuns(/.*/clear)?)$",
    ),
    (RUN, r"PATCH /dags/{dag_id}/dagRuns\b|PUT /dags/.*/state-store/"),
]


def _build_bulk_body(action, entity):
    return {"actions": [{"action": action, "entities": [entity]}]}


# Routes on which Airflow reads the request body before it checks a permission.
REQUEST_BODIES = {
    "PATCH /connections": _build_bulk_body("delete", NONEXISTENT_ID),
    "PATCH /pools": _build_bulk_body("delete", NONEXISTENT_ID),
    "PATCH /variables": _build_bulk_body("delete", NONEXISTENT_ID),
    "PATCH /dags/bulk": _build_bulk_body("update", {"dag_id": NONEXISTENT_ID, "is_paused": True}),
    "PATCH /dags/{dag_id}/dagRuns": _build_bulk_body("update", {"dag_run_id": NONEXISTENT_ID, "state": "failed"}),
    "POST /dags/{dag_id}/clearDagRuns": {"dag_runs": [{"dag_run_id": NONEXISTENT_ID}]},
    "POST /assets/events": {"asset_id": 999_999},
}
# These routes would create an entity, so they are called only by users who must be rejected.
CREATE_ROUTES = ("POST /connections", "POST /pools", "POST /variables")
# Airflow rejects this route with the same 404 as for an unknown test, so a client cannot detect the rejection.
UNVERIFIABLE_ROUTE = "GET /connections/enqueue-test"


@dataclass
class Route:
    name: str
    method: str
    url: str
    query: dict
    body: object

    @property
    def required_permission(self):
        return next((permission for permission, pattern in REQUIRED_PERMISSIONS if re.match(pattern, self.name)), None)


def list_routes(airflow, values=frozendict()):
    """`values` replaces the generated values of parameters by name. An optional parameter is sent if it is there."""
    if airflow.major == 3:
        # The routes of Airflow's UI are omitted from the schema that it serves.
        private_schema_path = next(
            airflow.venv.glob("lib/*/site-packages/airflow/api_fastapi/core_api/openapi/_private_ui.yaml")
        )
        schemas = [("", _fetch_schema(airflow, "")), ("", yaml.load(private_schema_path.read_text(), yaml.CSafeLoader))]
    else:
        roots = ["/api/v1"] + ["/auth/fab/v1"] * (airflow.version_info >= (2, 9))
        schemas = [(root, _fetch_schema(airflow, root)) for root in roots]
    return [
        _build_route(schema, root, path, method.upper(), item.get("parameters", []), operation, values)
        for root, schema in schemas
        for path, item in schema["paths"].items()
        for method, operation in item.items()
        if method != "parameters"
    ]


def _fetch_schema(airflow, root):
    if root == "/auth/fab/v1":
        file = next(airflow.venv.glob("lib/*/site-packages/airflow/providers/fab/auth_manager/openapi/v1.yaml"))
        return yaml.load(file.read_text(), yaml.CSafeLoader)
    return httpx2.get(f"{airflow.url}{root}/openapi.json", timeout=120, trust_env=False).raise_for_status().json()


def _build_route(schema, root, path, method, shared_parameters, operation, values):
    name = f"{method} {path.removeprefix('/api/v2')}"
    parameters = [_resolve_ref(schema, parameter) for parameter in shared_parameters + operation.get("parameters", [])]
    required_values = {
        (parameter["in"], parameter["name"]): values.get(parameter["name"])
        or _build_example(schema, parameter["schema"])
        for parameter in parameters
        if parameter.get("required") or parameter["name"] in values
    }
    url = root + re.sub(r"{(.*?)}", lambda match: str(required_values.get(("path", match[1]), NONEXISTENT_ID)), path)
    content = operation.get("requestBody", {}).get("content", {}).get("application/json")
    body = REQUEST_BODIES.get(name, content and _build_example(schema, content["schema"]))
    return Route(
        name,
        method,
        url,
        {key: value for (location, key), value in required_values.items() if location == "query"},
        body,
    )


def _resolve_ref(schema, node):
    for segment in node["$ref"].split("/")[1:] if "$ref" in node else []:
        node = schema = schema[segment]
    return node


def _build_example(schema, node):
    """Returns the minimal value that passes validation, which Airflow 2 runs before it checks a permission."""
    node = _resolve_ref(schema, node)
    if "enum" in node:
        return node["enum"][0]
    if "type" not in node or node["type"] == "object":
        properties = node.get("properties", {})
        return {name: _build_example(schema, properties[name]) for name in node.get("required", [])}
    return {"integer": 999_999, "boolean": False, "array": []}.get(node["type"], NONEXISTENT_ID)
