"""Tags a task's queries with the try that ran them, so that a warehouse's query history can be attributed to tasks."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from contextlib import closing
from functools import partial, wraps
from hashlib import sha256
from typing import Any
from urllib.parse import quote

from dagwatch_airflow.error_handling import log_exceptions
from dagwatch_airflow.facts import Fact
from dagwatch_airflow.task.import_hooks import register_import_callback

_MAX_SNOWFLAKE_TAG_CHARS = 2000
_MAX_BIGQUERY_LABELS = 64
# A leading comment is safe only on these statements: drivers dispatch others, such as PUT, on their first word.
_COMMENTABLE_STATEMENT = re.compile(
    r"(?is)(?:\s|\(|--[^\n]*\n)*(?:select|with|insert|update|delete|merge|create|alter|copy)\b"
)


class QueryTags:
    def __init__(self, source: str | None, try_key: Fact) -> None:
        self._source = source
        self._try_key = try_key
        self._fields = {"dagwatch_source": source, **try_key} if source else try_key

    def format_short_tag(self) -> str:
        """Returns at most 61 lower-case letters, digits and hyphens, which fit an application name or a label."""
        key = self._try_key
        source_digest = _compute_digest(self._source, 6) if self._source else 0
        task_digest = _compute_digest(f"{key['dag_id']}\0{key['task_id']}", 16)
        map_index = key["map_index"] if key["map_index"] >= 0 else "x"
        return f"dw-{source_digest}-{task_digest}-{_compute_digest(key['run_id'], 12)}-{key['try_number']}-{map_index}"

    def add_comment(self, sql: str, conn_type: str | None) -> str:
        if not _COMMENTABLE_STATEMENT.match(sql):
            return sql
        # The driver would interpret % as a parameter placeholder.
        values = {name: quote(str(value), safe="").replace("%", "!") for name, value in self._fields.items()}
        comment = "/* dagwatch='1'," + ",".join(f"{name}='{value}'" for name, value in values.items()) + " */"
        if conn_type != "snowflake":
            return f"{comment} {sql}"
        # Snowflake drops a leading comment, and counts one after the last semicolon as a statement.
        statement = sql.rstrip("; \t\r\n")
        return sql if ";" in statement else f"{statement}\n{comment}{sql[len(statement) :]}"

    def merge_query_tag(self, current_tag: str | None) -> str | None:
        """Merges the tags into Snowflake's QUERY_TAG. Returns None if `current_tag` is not a JSON object or is full."""
        try:
            user_fields = json.loads(current_tag or "{}")
        except ValueError:
            return None
        if isinstance(user_fields, dict):
            for plugin_fields in (self._fields, {"dagwatch": self.format_short_tag()}):
                tag = json.dumps({**user_fields, **plugin_fields}, ensure_ascii=False, separators=(",", ":"))
                if len(tag) <= _MAX_SNOWFLAKE_TAG_CHARS and all(
                    user_fields.get(key, plugin_fields[key]) == plugin_fields[key] for key in plugin_fields
                ):
                    return tag
        return None

    def add_job_label(self, configuration: dict[str, Any]) -> dict[str, Any]:
        """Adds a label to a copy of a BigQuery job configuration: the operator derives the job id from the original."""
        labels = configuration.get("labels") or {}
        if len(labels) >= _MAX_BIGQUERY_LABELS:
            return configuration
        return {**configuration, "labels": {"dagwatch": self.format_short_tag(), **labels}}


def install_native_tags(tags: QueryTags) -> None:
    # libpq uses this only if neither the connection nor the code sets an application name.
    os.environ.setdefault("PGAPPNAME", tags.format_short_tag())
    register_import_callback("airflow.providers.snowflake.hooks.snowflake", partial(_patch_snowflake_hook, tags=tags))
    register_import_callback("airflow.providers.google.cloud.hooks.bigquery", partial(_patch_bigquery_hook, tags=tags))


def install_comment_tags(tags: QueryTags) -> None:
    def add_comment(hook: Any, sql: Any) -> Any:
        return tags.add_comment(sql, getattr(hook, "conn_type", None)) if isinstance(sql, str) else sql

    # Every statement of a hook's run() passes through this method, after a script has been split.
    for module_name, class_name in (
        ("common.sql.hooks.sql", "DbApiHook"),
        ("snowflake.hooks.snowflake", "SnowflakeHook"),
    ):

        def patch_hook(module: Any, class_name: str = class_name) -> None:
            if "_run_command" in vars(hook_class := getattr(module, class_name)):
                _patch_method_argument(hook_class, "_run_command", 2, "sql_statement", add_comment)

        register_import_callback(f"airflow.providers.{module_name}", patch_hook)


def _patch_bigquery_hook(module: Any, tags: QueryTags) -> None:
    _patch_method_argument(
        module.BigQueryHook, "insert_job", 1, "configuration", lambda _, job: tags.add_job_label(job)
    )


def _patch_snowflake_hook(module: Any, tags: QueryTags) -> None:
    """Tags each session after it opens, because only then is the user's or account's default QUERY_TAG known."""
    original_get_conn = module.SnowflakeHook.get_conn

    @wraps(original_get_conn)
    def get_conn(*args: Any, **kwargs: Any) -> Any:
        connection = original_get_conn(*args, **kwargs)
        with log_exceptions("tag a query"), closing(connection.cursor()) as cursor:
            cursor.execute("SHOW PARAMETERS LIKE 'QUERY_TAG' IN SESSION")
            if tag := tags.merge_query_tag(cursor.fetchone()[1]):
                # A literal, because the connection's paramstyle is user-configurable.
                literal = tag.replace("\\", "\\\\").replace("'", "''")
                cursor.execute(f"ALTER SESSION SET QUERY_TAG = '{literal}'")
        return connection

    module.SnowflakeHook.get_conn = get_conn


def _patch_method_argument(
    target_class: Any, method_name: str, position: int, keyword: str, transform: Callable[[Any, Any], Any]
) -> None:
    original = getattr(target_class, method_name)

    @wraps(original)
    def call_with_transform(*args: Any, **kwargs: Any) -> Any:
        new_args = list(args)
        with log_exceptions("tag a query"):
            if keyword in kwargs:
                kwargs[keyword] = transform(args[0], kwargs[keyword])
            else:
                new_args[position] = transform(args[0], args[position])
        return original(*new_args, **kwargs)

    setattr(target_class, method_name, call_with_transform)


def _compute_digest(text: str, length: int) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:length]
