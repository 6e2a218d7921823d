"""Applies a settings file to the database and reports the changes."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection

from dagwatch.auth.changes import Values
from dagwatch.config.sections import SECTIONS, Section
from dagwatch.config.yaml_loader import Document, KeyPath
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.validation_messages import get_validation_message

ItemsByName = dict[str, BaseModel]

# The keys that name or refer to a source, warehouse or deadline. Those names cannot contain a no-break space.
_NAME_KEY_PATTERN = re.compile(r"(sources|warehouses|deadlines)\.name|.+\.sources?")


def apply_document(
    conn: Connection,
    document: Document,
    now: datetime,
    *,
    prune: bool = False,
    record_changes: Callable[[Connection, Values, Values], None] | None = None,
) -> list[str]:
    """Return one line per change. The caller rolls back after an error or for a dry run."""
    desired_items = _validate_document(document)
    # Pruning removes alert rules after deadlines, but the lock order requires this lock before DEADLINES.
    acquire_lock(conn, Lock.ALERT_RULES)
    sections = [section for section in SECTIONS if section.key in desired_items]
    stored_items = {section.key: _load_items(conn, section) for section in sections}
    for section in sections:
        for index, (name, item) in enumerate(desired_items[section.key].items()):
            if name not in stored_items[section.key] or dict(item) != dict(stored_items[section.key][name]):
                with _locate_errors(document, (section.key, index), section.model.model_fields):
                    section.save_item(conn, item, now)
    for section in reversed(sections):
        for name, item in stored_items[section.key].items():
            if prune and section.remove_item and name not in desired_items[section.key]:
                section.remove_item(conn, item, now)
    saved_items = {section.key: _load_items(conn, section) for section in sections}
    if record_changes:
        record_changes(conn, stored_items, saved_items)
    return [
        line
        for section in sections
        for line in _describe_changes(section, stored_items[section.key], saved_items[section.key])
    ]


def _validate_document(document: Document) -> dict[str, ItemsByName]:
    sections_by_key = {section.key: section for section in SECTIONS}
    if not isinstance(document.value, dict) or not document.value:
        raise DagwatchError(
            f"The file sets nothing. It should contain some of these keys: {', '.join(sections_by_key)}."
        )
    desired_items: dict[str, ItemsByName] = {}
    error_messages = []
    for key, entries in document.value.items():
        if key not in sections_by_key or not isinstance(entries, list):
            message = (
                "this should be a list, each entry starting with a dash"
                if key in sections_by_key
                else _describe_unknown_key(key, sections_by_key)
            )
            error_messages.append(document.format_error((key,), message))
            continue
        section, items = sections_by_key[key], desired_items.setdefault(key, {})
        for index, entry in enumerate(entries):
            try:
                with _locate_errors(document, (key, index), section.model.model_fields):
                    item = section.model.model_validate(_normalize_names(entry, key))
                    if items.setdefault(section.get_name(item), item) is not item:
                        raise DagwatchError(f"the {section.item_label} {section.get_name(item)} is given twice")
            except DagwatchError as error:
                error_messages.append(str(error))
    if error_messages:
        raise DagwatchError("\n".join(error_messages))
    return desired_items


def _normalize_names(value: Any, dotted_key: str) -> Any:
    """Replace the no-break spaces in names, which text copied from a web page contains. Other values are unchanged."""
    if isinstance(value, dict):
        return {key: _normalize_names(item, f"{dotted_key}.{key}") for key, item in value.items()}
    if isinstance(value, list):
        return [_normalize_names(item, dotted_key) for item in value]
    if value and _NAME_KEY_PATTERN.fullmatch(dotted_key):
        return re.sub("[\xa0\u2007\u202f]", " ", value).strip()
    return value


@contextmanager
def _locate_errors(document: Document, path: KeyPath, fields: Iterable[str]) -> Iterator[None]:
    """Re-raise an error with the file, line and key that caused it. The value is omitted, as it may be a secret."""
    try:
        yield
    except ValidationError as error:
        lines = []
        for error_detail in error.errors():
            key_path = tuple(part for part in error_detail["loc"] if part != "[key]")
            message = get_validation_message(error_detail)
            if error_detail["type"] == "extra_forbidden":
                message = (
                    _describe_unknown_key(str(key_path[-1]), fields) if len(key_path) == 1 else "there is no such key"
                )
            elif error_detail["type"] in ("model_type", "dict_type"):
                message = "this should be `key: value` pairs, with a plain space after each colon"
            lines.append(document.format_error((*path, *key_path), message))
        raise DagwatchError("\n".join(lines)) from None
    except DagwatchError as error:
        key, _, detail = str(error).partition(": ")
        located_message = (
            document.format_error((*path, key), detail) if key in fields else document.format_error(path, str(error))
        )
        raise DagwatchError(located_message) from None


def _describe_unknown_key(key: str, valid_keys: Iterable[str]) -> str:
    close_matches = get_close_matches(key.lower(), list(valid_keys), 1)
    return (
        f"there is no such key; did you mean {close_matches[0]}?"
        if close_matches
        else f"use one of {', '.join(valid_keys)}"
    )


def _load_items(conn: Connection, section: Section[Any]) -> ItemsByName:
    return {section.get_name(item): item for item in section.read_items(conn)}


def _describe_changes(section: Section[Any], old_items: ItemsByName, new_items: ItemsByName) -> Iterator[str]:
    for name, item in new_items.items():
        if name not in old_items:
            yield f"add {section.item_label} {name}"
        elif changed_fields := [field for field, value in item if value != getattr(old_items[name], field)]:
            yield f"change {section.item_label} {name}: {', '.join(changed_fields)}"
    yield from (f"remove {section.item_label} {name}" for name in old_items if name not in new_items)
