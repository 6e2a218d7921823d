"""Compares the values of a stored item: its version for optimistic locking, and its changes for the audit log."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, SecretStr
from pydantic_core import to_jsonable_python

from dagwatch.domain.masking import MASK, mask_json

# The editable fields of an item, which may be nested. None if the item does not exist.
type Values = BaseModel | Mapping[str, Any] | None


@dataclass(frozen=True)
class Ciphertext:
    """An encrypted secret among `Values`. Unlike a SecretStr it affects the version, of which it reveals nothing."""

    text: str | None


class Change(BaseModel):
    # The dotted path of the field, such as `options.runs`.
    field: str
    # A secret is shown as `***`.
    before: Any
    after: Any


def compute_version(values: Values) -> str:
    fields = {path: value for path, value in _flatten_values(values) if value is not None}
    return hashlib.sha256(json.dumps(sorted(to_jsonable_python(list(fields.items())))).encode()).hexdigest()[:16]


def list_changes(before: Values, after: Values, decrypt: Callable[[str], str]) -> list[Change]:
    """Return the fields that differ, without secrets. Every field of a created or removed item is included."""
    old_fields, new_fields = (
        {path: _normalize_secret(value, decrypt) for path, value in _flatten_values(values)}
        for values in (before, after)
    )
    return [
        Change(
            field=".".join(path),
            before=_mask_value(path[-1], old_fields.get(path)),
            after=_mask_value(path[-1], new_fields.get(path)),
        )
        for path in old_fields | new_fields
        if before is None or after is None or old_fields.get(path) != new_fields.get(path)
    ]


def _flatten_values(values: Values, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in dict(values or {}).items():
        if isinstance(value, BaseModel | Mapping):
            yield from _flatten_values(value, (*path, str(name)))
        else:
            yield (*path, str(name)), value


def _normalize_secret(value: Any, decrypt: Callable[[str], str]) -> Any:
    if isinstance(value, Ciphertext):
        value = SecretStr(decrypt(value.text) if value.text else "")
    return (value or None) if isinstance(value, SecretStr) else value


def _mask_value(name: str, value: Any) -> Any:
    if isinstance(value, SecretStr):
        return MASK
    return value if value is None or isinstance(value, bool) else mask_json({name: to_jsonable_python(value)})[name]
