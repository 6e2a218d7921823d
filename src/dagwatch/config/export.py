"""Exports the stored settings as YAML for `dagwatch apply`, with environment variables instead of secrets."""

import re
from typing import Any

import yaml
from pydantic import SecretStr
from sqlalchemy import Connection

from dagwatch.config.sections import SECTIONS
from dagwatch.config.yaml_loader import escape_variables

HEADER = "# Secrets come from the environment. While a variable is unset, the stored secret is kept.\n"
_LEADING_KEYS = ("name", "type", "url", "username", "password", "token")


def export_document(conn: Connection) -> str:
    document: dict[str, list[dict[str, Any]]] = {}
    variable_names: set[str] = set()
    for section in SECTIONS:
        document[section.key] = []
        for item in section.read_items(conn):
            entry = _escape_strings(item.model_dump(mode="json", exclude_defaults=True))
            for field, value in item:
                if isinstance(value, SecretStr) and value:
                    name = _allocate_variable_name(
                        f"{section.item_label}_{section.get_name(item)}_{field}", variable_names
                    )
                    entry[field] = f"${{{name}:-}}"
            document[section.key].append({key: entry[key] for key in _LEADING_KEYS if key in entry} | entry)
    return HEADER + yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=120)


def _allocate_variable_name(label: str, used_names: set[str]) -> str:
    name = re.sub(r"[^A-Z0-9]+", "_", label.upper())
    # Two sources that shared a variable would receive each other's password.
    while name in used_names:
        name += "_2"
    used_names.add(name)
    return name


def _escape_strings(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escape_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escape_strings(item) for item in value]
    return escape_variables(value) if isinstance(value, str) else value
