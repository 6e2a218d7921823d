"""Validates user-chosen names of sources, tokens, groups and other objects."""

from dagwatch.domain.errors import DagwatchError

MAX_NAME_LENGTH = 200


def check_name(name: str, object_type: str) -> str:
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable() or name != name.strip():
        raise DagwatchError(
            f"A {object_type} name needs 1 to {MAX_NAME_LENGTH} printable characters, with no space at either end.",
            field="name",
        )
    return name
