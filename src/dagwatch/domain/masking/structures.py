"""Masks every text in a fact or a JSON value. A field is masked unless `ID_FIELDS` lists it."""

import re
from collections.abc import Callable, Hashable
from functools import cache, lru_cache
from typing import Any, cast

from msgspec import Struct, inspect
from msgspec.structs import fields, replace

from dagwatch.domain import facts as f
from dagwatch.domain.lineage_facts import AnyFact
from dagwatch.domain.masking.code import mask_code
from dagwatch.domain.masking.names import NameKind, classify_name
from dagwatch.domain.masking.spans import MASK
from dagwatch.domain.masking.sql import mask_sql
from dagwatch.domain.masking.text import mask_name, mask_text
from dagwatch.domain.masking.values import is_password_like, is_secret_value
lazy from dagwatch.domain.sql.redaction import remove_literals

MAX_ERROR_CHARS = 10_000
MAX_DETAIL_CHARS = 20_000
MAX_LOG_CHARS = 5_000_000
MAX_JSON_DEPTH = 50
# Text is masked this far beyond the point where it is truncated, so that a secret across that point is recognized.
_TRUNCATION_MARGIN_CHARS = 20_000
_MAX_CACHED_CHARS = 300

# Airflow's ids address its API, and rows refer to each other by them, so they are stored as they are.
ID_FIELDS = frozenset(
    {"dag_id", "task_id", "run_id", "run", "ids", "downstream_task_ids", "group_id", "root_job_name", "fileloc"}
    | {"filelocs", "uuid", "spool_id", "filter_key", "task_states", "marks"}
)
_NAME_FIELD = re.compile(r"(?:parameter_?|option_?)?(?:name|key)", re.IGNORECASE)
_VALUE_FIELD = re.compile(r"(?:parameter_?|string_?)?val(?:ue)?|default", re.IGNORECASE)

_NON_TEXT_TYPES = (inspect.BoolType, inspect.IntType, inspect.FloatType, inspect.DateTimeType, inspect.NoneType)

type Masker = Callable[[Any], Any]


def mask_head(text: str, max_chars: int) -> str:
    """Returns the first `max_chars` characters of the masked text, at a cost that does not grow with the rest."""
    return mask_text(text[: max_chars + _TRUNCATION_MARGIN_CHARS])[:max_chars]


def mask_tail(text: str, max_chars: int) -> str:
    """Returns the last `max_chars` characters of the masked text, at a cost that does not grow with the rest."""
    return mask_text(text[-max_chars - _TRUNCATION_MARGIN_CHARS :])[-max_chars:]


def mask_json(value: Any, depth: int = 0) -> Any:
    """Masks secrets in a JSON value such as a run's conf. The value of a secret-like key is replaced entirely."""
    if isinstance(value, str):
        return _mask_short_text(value) if len(value) <= _MAX_CACHED_CHARS else mask_text(value)
    if not isinstance(value, dict | list):
        return value
    if depth == MAX_JSON_DEPTH:
        return "(nested too deeply)"
    if isinstance(value, list):
        return _mask_arguments([mask_json(item, depth + 1) for item in value])
    # In {"name": "DB_PASSWORD", "value": "x"}, the name of the value is another field.
    pair_name = next((item for key, item in value.items() if isinstance(item, str) and _NAME_FIELD.fullmatch(key)), "")
    return {
        _mask_value(key): MASK
        if _is_secret_item(key, item)
        or (pair_name and _VALUE_FIELD.fullmatch(key) and _is_secret_item(pair_name, item))
        else mask_json(item, depth + 1)
        for key, item in value.items()
    }


def _is_secret_item(name: str, value: Any) -> bool:
    kind = classify_name(name[-100:])
    if kind is None or value is None or isinstance(value, bool):
        return False
    if isinstance(value, dict | list):
        return (
            kind is not NameKind.AMBIGUOUS
            or name.lower() == "secrets"
            or (isinstance(value, list) and name.lower().endswith("auth"))
        )
    return is_secret_value(str(value), kind)


def _mask_arguments(items: list[Any]) -> list[Any]:
    """Masks the items that only an earlier item identifies as secret, as in ["mysql", "-px"] and ["password", "x"]."""
    if (
        len(items) == 2
        and isinstance(items[0], str)
        and _is_secret_item(items[0], items[1])
        and is_password_like(str(items[1]))
    ):
        return [items[0], MASK]
    if not any(isinstance(item, str) and item.startswith("-") for item in items):
        return items
    # Masking keeps line numbers, so each line of the result belongs to one item.
    lines = [
        '"' + re.sub(r'["\\\r\n]', "_", item if isinstance(item, str) else repr(item)[:100]) + '",' for item in items
    ]
    masked_lines = mask_text("\n".join(lines)).split("\n")
    return [
        item if masked_line == line or isinstance(item, dict | list) else masked_line[1:].removesuffix('",')
        for item, line, masked_line in zip(items, lines, masked_lines, strict=True)
    ]


def mask_fact[F: AnyFact](fact: F) -> F:
    """Masks secrets, removes literals from reported queries, and truncates long text."""
    masked_fact: F = _mask_struct(fact)
    return masked_fact


def _mask_struct(struct: Any) -> Any:
    changes, struct_type = {}, cast(Hashable, type(struct))
    for name, mask in _get_field_maskers(struct_type):
        if (value := getattr(struct, name)) and (masked_value := mask(value)) != value:
            changes[name] = masked_value
    if isinstance(struct, f.Query):
        changes["sql"] = remove_literals(struct.sql, struct.conn_type)
    return replace(struct, **changes) if changes else struct


def _mask_value(value: Any) -> Any:
    if isinstance(value, str):
        return _mask_short_name(value) if len(value) <= _MAX_CACHED_CHARS else mask_name(value)
    if isinstance(value, list):
        return list(map(_mask_value, value))
    if isinstance(value, Struct):
        return _mask_frozen_struct(value) if value.__struct_config__.frozen else _mask_struct(value)
    return mask_json(value) if isinstance(value, dict) else value


# States, pools, column names and dataset names repeat in almost every fact.
_mask_short_name = lru_cache(maxsize=50_000)(mask_name)
_mask_frozen_struct = lru_cache(maxsize=50_000)(_mask_struct)
_mask_short_text = lru_cache(maxsize=10_000)(mask_text)


def _build_head_masker(max_chars: int) -> Masker:
    return lambda text: _mask_short_text(text) if len(text) <= _MAX_CACHED_CHARS else mask_head(text, max_chars)


# By "Class.field" or "field", the fields that hold prose or code. Any other text is masked as a name.
_FIELD_MASKERS: dict[str, Masker] = {
    "error": _build_head_masker(MAX_ERROR_CHARS),
    "message": _build_head_masker(MAX_ERROR_CHARS),
    "status_reason": _build_head_masker(MAX_ERROR_CHARS),
    "description": _build_head_masker(MAX_DETAIL_CHARS),
    "Job.error": _build_head_masker(MAX_DETAIL_CHARS),
    "FileImportError.error": lambda text: mask_tail(text, MAX_ERROR_CHARS),
    "log": lambda text: mask_tail(text, MAX_LOG_CHARS),
    "SourceCode.text": mask_code,
    "ModuleCode.text": mask_code,
    "sql": mask_sql,
    # `remove_literals` masks it, and needs the dialect.
    "Query.sql": str,
}


@cache
def _get_field_maskers(struct_type: type[Struct]) -> list[tuple[str, Masker]]:
    return [
        (
            field.name,
            _FIELD_MASKERS.get(f"{struct_type.__name__}.{field.name}") or _FIELD_MASKERS.get(field.name, _mask_value),
        )
        for field in fields(struct_type)
        if field.name not in ID_FIELDS and _can_hold_text(inspect.type_info(field.type))
    ]


def _can_hold_text(info: inspect.Type) -> bool:
    if isinstance(info, inspect.UnionType):
        return any(map(_can_hold_text, info.types))
    return not isinstance(info, _NON_TEXT_TYPES)
