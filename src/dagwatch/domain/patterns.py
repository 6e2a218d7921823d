"""The wildcard patterns of routes, silences and teams."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import BeforeValidator, StringConstraints

Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")
]
Pattern = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500, pattern=r"^[^\x00]*$")]
COERCE_TO_LIST = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value or [])


def matches_any(patterns: list[str], values: Iterable[str | None]) -> bool:
    """An empty list of `patterns` matches everything. Case is ignored, and only * and ? are wildcards."""
    return not patterns or any(
        fnmatchcase(value.casefold(), pattern.casefold().replace("[", "[[]"))
        for value in values
        if value is not None
        for pattern in patterns
    )
