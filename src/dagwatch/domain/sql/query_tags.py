"""Parses the task reference in a query's tag or comments, in Dagwatch's format and in common third-party formats."""

import ast
import re
import warnings
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

MAX_TAG_CHARS = 10_000

_COMPACT_TAG = re.compile(r"dw-(0|[0-9a-f]{6})-([0-9a-f]{16})-([0-9a-f]{12})-(\d{1,10})-(x|\d{1,10})")
_KEY_VALUE_PAIR = re.compile(r"""\b(\w++)\s*+[=:]\s*(?:'((?:[^'\\]|\\.)*+)'|"([^"]*+)"|((?:[^,;\s\\*]|\\.)++))""")
_FIELD_ALIASES = {
    **{
        spelling.format(field): field
        for field in ("dag", "task")
        for spelling in ("{}_id", "{}", "{}_name", "airflow_{}_id", "airflow_{}")
    },
    **dict.fromkeys(("run_id", "dag_run_id", "airflow_run_id"), "run"),
    **dict.fromkeys(("try_number", "airflow_try_number"), "try"),
    **dict.fromkeys(("map_index", "airflow_map_index"), "map"),
    "dagwatch_source": "source",
    "dagwatch": "key",
    "airflow-dag": "dag_label",
    "airflow-task": "task_label",
}


class TaskReference(NamedTuple):
    """A task as a tag identifies it. `encoding` is "ids", "digest", or "labels" for Airflow's BigQuery labels."""

    encoding: str
    source: str | None
    dag: str
    task: str

    def __str__(self) -> str:
        if self.encoding == "digest":
            return f"dw-{self.source or 0}-{self.task}"
        return " / ".join(filter(None, (self.source, self.dag, self.task)))


class QueryTag(NamedTuple):
    task_reference: TaskReference
    # The run_id, or its digest if task_reference.encoding is "digest".
    run: str | None = None
    try_number: str | None = None
    map_index: str | None = None


def build_task_references(source: str, dag_id: str, task_id: str) -> list[TaskReference]:
    """Returns every TaskReference that identifies this task."""
    digest = _compute_digest(f"{dag_id}\0{task_id}", 16)
    return [
        TaskReference("ids", source, dag_id, task_id),
        TaskReference("ids", None, dag_id, task_id),
        TaskReference("digest", _compute_digest(source, 6), "", digest),
        TaskReference("digest", None, "", digest),
        TaskReference("labels", None, dag_id.lower(), task_id.lower().replace(".", "-")),
    ]


def compute_run_digest(run_id: str) -> str:
    return _compute_digest(run_id, 12)


def find_tag(native_tag: str | Mapping[str, object] | None, comments: Iterable[str]) -> QueryTag | None:
    """Returns the first valid tag. The warehouse's `native_tag` takes precedence over the statement's `comments`.

    >>> str(find_tag(None, ["dag_id='sales',task_id='load%20all'"]).task_reference)
    'sales / load all'
    """
    if native_tag and (
        tag := _parse_tag_text(native_tag) if isinstance(native_tag, str) else _parse_tag_fields(native_tag)
    ):
        return tag
    return next(filter(None, map(_parse_tag_text, comments)), None)


def _compute_digest(text: str, length: int) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:length]


def _parse_compact_tag(text: str) -> QueryTag | None:
    if not (match := _COMPACT_TAG.fullmatch(text)):
        return None
    source, task, run, try_number, map_index = match.groups()
    task_reference = TaskReference("digest", None if source == "0" else source, "", task)
    return QueryTag(task_reference, run, try_number, "-1" if map_index == "x" else map_index)


# Cached because all queries of one try have the same tag.
@lru_cache(maxsize=1024)
def _parse_tag_text(text: str) -> QueryTag | None:
    if text.startswith("dw-"):
        return _parse_compact_tag(text)
    if len(text) > MAX_TAG_CHARS or "dag" not in text.lower():
        return None
    if (start := text.find("{")) >= 0 and (fields := _parse_object(text[start : text.rfind("}") + 1])):
        return _parse_tag_fields(fields)
    # Dagwatch's comments escape with ! instead of %, which database drivers treat as a parameter placeholder.
    escape_character = "!" if "dagwatch='1'" in text else "%"
    return _parse_tag_fields(
        {
            key: unquote(encoded.replace(escape_character, "%").replace("\\'", "'"))
            or quoted
            or re.sub(r"\\(.)", r"\1", unquoted)
            for key, encoded, quoted, unquoted in _KEY_VALUE_PAIR.findall(text)
        }
    )


def _parse_object(text: str) -> dict[str, object] | None:
    try:
        value = msgspec.json.decode(text)
    except ValueError, RecursionError:
        try:
            # Astronomer's policy writes a Python dict.
            with warnings.catch_warnings(action="ignore"):
                value = ast.literal_eval(text)
        except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
            return None
    return value if isinstance(value, dict) else None


def _parse_tag_fields(fields: Mapping[str, object]) -> QueryTag | None:
    tag_fields = {
        field: str(value)
        for key, value in fields.items()
        if (field := _FIELD_ALIASES.get(str(key).lower())) and isinstance(value, str | int) and value != ""
    }
    if "key" in tag_fields and (tag := _parse_compact_tag(tag_fields["key"])):
        return tag
    if "dag" in tag_fields and "task" in tag_fields:
        task_reference = TaskReference("ids", tag_fields.get("source"), tag_fields["dag"], tag_fields["task"])
        return QueryTag(task_reference, tag_fields.get("run"), tag_fields.get("try"), tag_fields.get("map"))
    if "dag_label" in tag_fields and "task_label" in tag_fields:
        return QueryTag(TaskReference("labels", None, tag_fields["dag_label"], tag_fields["task_label"]))
    # dbt projects often put Airflow's ids in a nested object.
    return next(filter(None, (_parse_tag_fields(value) for value in fields.values() if isinstance(value, dict))), None)
