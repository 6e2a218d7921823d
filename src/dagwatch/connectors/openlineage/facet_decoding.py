"""Decodes facets. The invalid parts of a facet are dropped and reported, and its other parts are kept."""

from contextlib import suppress
from types import UnionType
from typing import Any, NamedTuple, get_args, get_origin

import msgspec
from msgspec import Raw, Struct

from dagwatch.domain.errors import describe_decode_error


class Decoded[T](NamedTuple):
    # None if the input is absent or has no valid part.
    value: T | None
    error: str | None = None


class _Deletion(Struct):
    is_deleted: bool = msgspec.field(name="_deleted")


class FacetReader:
    """Collects the errors in one event's facets."""

    def __init__(self) -> None:
        self.errors: dict[str, str] = {}

    def read_facet[T](self, facets: dict[str, Raw] | None, name: str, facet_type: type[T]) -> T | None:
        raw = facets.get(name) if facets else None
        return self.unwrap_value(name, decode_leniently(raw, facet_type)) if raw else None

    def unwrap_value[T](self, name: str, decoded: Decoded[T]) -> T | None:
        if decoded.error:
            self.errors.setdefault(name, decoded.error)
        return decoded.value


def decode_leniently[T](raw: Raw | bytes, value_type: type[T]) -> Decoded[T]:
    if not raw:
        return Decoded(None)
    try:
        return Decoded(msgspec.json.decode(raw, type=value_type, strict=False))
    except (ValueError, RecursionError) as error:
        message = describe_decode_error(error)
    with suppress(ValueError, RecursionError):
        deletion = msgspec.json.decode(raw, type=_Deletion | None)
        if deletion is None or deletion.is_deleted:
            return Decoded(None)
    with suppress(ValueError, RecursionError):
        if valid_parts := _drop_invalid_parts(raw, value_type):
            return Decoded(msgspec.json.decode(valid_parts, type=value_type, strict=False), message)
    return Decoded(None, message)


def _drop_invalid_parts(raw: Raw | bytes, value_type: Any) -> Raw | None:
    """Returns `raw` without the fields and items that do not match their types, or None if it is still invalid."""
    with suppress(ValueError):
        msgspec.json.decode(raw, type=value_type, strict=False)
        return Raw(raw)
    for member_type in get_args(value_type) if isinstance(value_type, UnionType) else (value_type,):
        with suppress(ValueError):
            valid_parts = msgspec.json.encode(_filter_children(raw, member_type))
            msgspec.json.decode(valid_parts, type=member_type, strict=False)
            return Raw(valid_parts)
    return None


def _filter_children(raw: Raw | bytes, container_type: Any) -> list[Raw] | dict[str, Raw]:
    origin, arguments = get_origin(container_type), get_args(container_type)
    if origin is list:
        items = msgspec.json.decode(raw, type=list[Raw])
        return [valid_item for item in items if (valid_item := _drop_invalid_parts(item, arguments[0]))]
    children = msgspec.json.decode(raw, type=dict[str, Raw])
    if origin is dict:
        types = {key: arguments[1] for key in children if _drop_invalid_parts(msgspec.json.encode(key), arguments[0])}
    elif isinstance(container_type, type) and issubclass(container_type, Struct):
        types = {field.encode_name: field.type for field in msgspec.structs.fields(container_type)}
    else:
        raise ValueError(f"{container_type} is not a container")
    return {
        key: valid_child
        for key, child in children.items()
        if key in types and (valid_child := _drop_invalid_parts(child, types[key]))
    }
