"""Collects the SQL that a task ran and its target database. Never reads bound parameters or connection secrets."""

from __future__ import annotations

import re
import sys
from typing import Any

from dagwatch_airflow.facts import replace_surrogates
from dagwatch_airflow.masking import mask_secrets
from dagwatch_airflow.settings import find_connection

MAX_SQL_CHARS = 1_000_000


def collect_executed_queries(task: Any) -> list[dict[str, Any]]:
    queries = _collect_hook_queries() or _collect_operator_queries(task)
    return [
        {**query, "sql": replace_surrogates(mask_secrets(query["sql"]))}
        for query in queries
        if isinstance(query["sql"], str) and 0 < len(query["sql"]) <= MAX_SQL_CHARS
    ]


def _collect_hook_queries() -> list[dict[str, Any]]:
    # Any hook that reported lineage has imported this module. It backports the newer collector to Airflow 2.11 to 3.1.
    compat = sys.modules.get("airflow.providers.common.compat.lineage.hook")
    if not compat:
        return []
    queries = []
    targets_by_hook: dict[int, dict[str, Any]] = {}
    for entry in getattr(compat.get_hook_lineage_collector().collected_assets, "extra", []):
        if entry.key == "sql_job":
            hook, job = entry.context, entry.value
            if id(hook) not in targets_by_hook:
                conn_id = getattr(hook, getattr(hook, "conn_name_attr", ""), None)
                targets_by_hook[id(hook)] = _describe_target(conn_id, hook, getattr(hook, "_connection", None))
            job_fields = _filter_nonempty_strings(
                database=job.get("default_db"), schema=job.get("default_schema"), query_id=job.get("job_id")
            )
            queries.append({"sql": job.get("sql"), **targets_by_hook[id(hook)], **job_fields})
    return queries


def _collect_operator_queries(task: Any) -> list[dict[str, Any]]:
    sql = getattr(task, "sql", None)
    if isinstance(configuration := getattr(task, "configuration", None), dict):
        sql = sql or configuration.get("query", {}).get("query")
    attribute_names = ["conn_id", *(name for name in vars(task) if name.endswith("_conn_id"))]
    conn_ids = list(dict.fromkeys(filter(None, (getattr(task, name, None) for name in attribute_names))))
    # A transfer operator has several connections, and it is unknown which of them ran the statement.
    if not sql or len(conn_ids) != 1:
        return []
    target = _describe_target(conn_ids[0], task)
    return [{"sql": statement, **target} for statement in (sql if isinstance(sql, (list, tuple)) else [sql])]


def _describe_target(conn_id: str | None, owner: Any, connection: Any = None) -> dict[str, Any]:
    """Describes the target database. `owner` is the hook or operator, which may override the connection's values."""
    if not conn_id or not (connection := connection or find_connection(conn_id, in_task=True)):
        return _filter_nonempty_strings(conn_id=conn_id, conn_type=getattr(owner, "conn_type", None))
    conn_type = connection.conn_type or getattr(owner, "conn_type", None)
    extra = {key.rpartition("__")[2]: value for key, value in connection.extra_dejson.items()}
    overrides = {**vars(owner), **(getattr(owner, "hook_params", None) or {})}
    # The host field of some connections is a full URL that includes the password.
    host = re.sub(r"^\w+://|.*@|[?;].*", "", connection.host or "")
    database, schema = overrides.get("database") or overrides.get("schema") or connection.schema, None
    if conn_type == "snowflake":
        host = ".".join(filter(None, (overrides.get(name) or extra.get(name) for name in ("account", "region"))))
        database = overrides.get("database") or extra.get("database")
        schema = overrides.get("schema") or connection.schema
    elif conn_type in ("gcpbigquery", "google_cloud_platform"):
        conn_type, database = "gcpbigquery", overrides.get("project_id") or extra.get("project")
    elif conn_type == "databricks":
        database, schema = overrides.get("catalog"), overrides.get("schema")
    elif match := re.search(r"search_path=\"?([\w$]+)", str(overrides.get("options") or extra.get("options"))):
        schema = match[1]
    port_field = {"port": int(connection.port)} if connection.port else {}
    return {
        **_filter_nonempty_strings(conn_id=conn_id, conn_type=conn_type, host=host, database=database, schema=schema),
        **port_field,
    }


def _filter_nonempty_strings(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value and isinstance(value, str)}
