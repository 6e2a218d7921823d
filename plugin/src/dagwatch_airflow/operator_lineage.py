"""Extracts the lineage that an operator declares: inlets, outlets and cross-DAG dependencies."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

from dagwatch_airflow.masking import mask_secrets

_REPR_PATTERN = re.compile(r"\w+\(\w+=.*\)", re.DOTALL)
_REPR_FIELD_PATTERN = re.compile(r"""(\w+)=(?:'([^']*)'|"([^"]*)")""")
_NAME_FIELDS = ("uri", "url", "namespace", "cluster", "database", "name")


def get_dataset_names(items: Iterable[Any], render: Callable[[str], str | None] = str) -> list[str | dict[str, str]]:
    """Returns URIs, asset names and OpenLineage names. Omits an item if `render` returns None for any part of it."""
    names: list[str | dict[str, str]] = []
    for item in items:
        parts = [mask_secrets(text) for part in _get_name_parts(item) if (text := render(part))]
        if parts and len(parts) == len(_get_name_parts(item)):
            name = parts[0] if len(parts) == 1 else {"namespace": parts[0], "name": parts[1]}
            if name not in names:
                names.append(name)
    return names


def get_declared_datasets(task: Any, attribute: str) -> list[Any]:
    """Returns the task's "inlets" or "outlets", excluding references to other tasks."""
    items = getattr(task, attribute, None) or []
    tasks = getattr(getattr(task, "dag", None), "task_dict", {})
    return [
        item
        for item in (items if isinstance(items, (list, tuple, set)) else [items])
        if not (isinstance(item, str) and (item in tasks or item.lower() == "auto" or item.startswith("<")))
    ]


def _get_name_parts(item: Any) -> tuple[str, ...]:
    if not isinstance(item, str):
        class_name = type(item).__name__
        fields = {name: value for name in _NAME_FIELDS if isinstance(value := getattr(item, name, None), str)}
    elif _REPR_PATTERN.fullmatch(item):
        # A serialized DAG stores an entity as its repr. Later occurrences of a field belong to nested objects.
        class_name = item.partition("(")[0]
        fields = {
            name: single_quoted or double_quoted
            for name, single_quoted, double_quoted in reversed(_REPR_FIELD_PATTERN.findall(item))
        }
    else:
        return (item,)
    if "namespace" in fields and "name" in fields:
        return fields["namespace"], fields["name"]
    if "cluster" in fields and "database" in fields and "name" in fields:
        # Matches the name that the OpenLineage provider gives to Airflow's Table entity.
        return fields["cluster"], f"{fields['database']}.{fields['name']}"
    identifier = fields.get("uri") or fields.get("url") or (class_name.endswith("NameRef") and fields.get("name"))
    return (identifier,) if identifier else ()


def get_cross_dag_dependencies(task: Any) -> list[dict[str, str]]:
    """Identifies the operator by its template fields, because serialization keeps those but not the base classes."""
    fields = getattr(task, "template_fields", None) or ()
    if "trigger_dag_id" in fields:
        kind, dag_field = "trigger", "trigger_dag_id"
    elif "external_dag_id" in fields:
        is_marker = "logical_date" in fields or "execution_date" in fields
        kind, dag_field = "marker" if is_marker else "sensor", "external_dag_id"
    else:
        return []
    task_ids = _get_argument_ids(task, "external_task_ids") or _get_argument_ids(task, "external_task_id")
    return [
        {"kind": kind, "dag_id": dag_id, **target_fields}
        for dag_id in _get_argument_ids(task, dag_field)
        for target_fields in [{"task_id": task_id} for task_id in task_ids] or [{}]
    ]


def _get_argument_ids(task: Any, name: str) -> list[str]:
    """Returns the ids in the operator argument `name`, including those in a mapped task's literal list."""
    value = getattr(task, "partial_kwargs", {}).get(name) or getattr(task, name, None)
    if mapped := getattr(getattr(task, "expand_input", None), "value", None):
        kwargs_list = [mapped] if isinstance(mapped, dict) else mapped if isinstance(mapped, list) else []
        value = value or [kwargs.get(name) for kwargs in kwargs_list if isinstance(kwargs, dict)]
    return list(dict.fromkeys(_parse_ids(value)))


def _parse_ids(value: Any) -> list[str]:
    if isinstance(value, (list, tuple, set)):
        return [parsed_id for item in value for parsed_id in _parse_ids(item)]
    if not isinstance(value, str):
        return []
    # Older Airflow versions serialize a tuple as its repr.
    parts = re.findall(r"'([^']+)'", value) if value.startswith(("(", "[")) else [value]
    # Any other value is a template, which is rendered only when the task runs.
    return [part for part in parts if re.fullmatch(r"[\w.-]+", part)]
