"""The interpreter's abstract values. Strings, numbers, lists, tuples and dicts are represented by themselves."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

Value = Any
Bindings = dict[Any, Value]


@dataclass(frozen=True, eq=False, slots=True)
class Unknown:
    """A value that cannot be determined statically. If it is a string, its prefix and suffix may be known."""

    prefix: str = ""
    suffix: str = ""


UNKNOWN = Unknown()
# In a list, it means that any item may be missing or repeated. As a dict key, it means that the dict has unknown keys.
UNKNOWN_ITEM = Unknown()
ABSENT = Unknown()
# The `__name__` that Airflow gives a file, which is never "__main__".
MODULE_NAME = Unknown()


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class External(Unknown):
    """A value from a module whose source is unavailable, such as `airflow.DAG` or `os.getenv()`."""

    name: str

    @property
    def last_name(self) -> str:
        return self.name.rpartition(".")[2]


@dataclass(eq=False, slots=True)
class Scope:
    file: str
    parent: Scope | None = None
    names: Bindings = field(default_factory=dict)
    # Maps each name declared global or nonlocal to the scope that defines it.
    declaring_scopes: dict[str, Scope] = field(default_factory=dict)
    return_values: list[Value] = field(default_factory=list)
    yielded_values: list[Value] = field(default_factory=list)
    # The context managers that were active at the latest yield.
    contexts: list[Value] = field(default_factory=list)
    # In a class body and its methods: the class, for super().
    owner_class: Class | None = None

    def iter_scope_chain(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    @property
    def module(self) -> Scope:
        return self.parent.module if self.parent else self


@dataclass(eq=False, slots=True)
class Module:
    # Its path without ".py" or "/__init__.py".
    stem: str
    names: Bindings


@dataclass(frozen=True, eq=False, slots=True)
class Function:
    # Its `__name__`, which may be reassigned, and any other attributes set on it.
    attributes: Bindings
    node: ast.FunctionDef | ast.Lambda
    scope: Scope
    defaults: Bindings
    # The unqualified names of decorators whose source is unavailable: "property", "classmethod", "lru_cache".
    decorators: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, slots=True)
class NativeFunction:
    """A callable that the interpreter implements."""

    call: Callable[[list[Value], Bindings], Value]
    attributes: Bindings = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Class:
    attributes: Bindings = field(default_factory=dict)
    # The class itself, then its ancestors in method resolution order.
    resolution_order: list[Class | Unknown] = field(default_factory=list)
    field_names: list[str] = field(default_factory=list)
    non_positional_fields: set[str] = field(default_factory=set)
    is_dataclass: bool = False
    enum_members: list[Instance] | None = None

    def has_external_base(self, *last_names: str) -> bool:
        return any(isinstance(base, External) and base.last_name in last_names for base in self.resolution_order)


@dataclass(eq=False, slots=True)
class Instance:
    resolution_order: list[Class | Unknown]
    attributes: Bindings = field(default_factory=dict)
    # The kind of Airflow object: "dag", "group", "task", "trigger", "sensor" or "marker".
    role: str | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Super:
    receiver: Value
    resolution_order: list[Class | Unknown]


class DefaultDict(dict[Any, Value]):
    def __init__(self, factory: Value) -> None:
        self.factory = factory


def get_truth_value(value: Value) -> bool | None:
    if isinstance(value, Unknown):
        return True if value.prefix or value.suffix else None
    if isinstance(value, list | tuple | dict) and UNKNOWN_ITEM in value:
        return None
    return bool(value)


def get_items(value: Value) -> list[Value]:
    """Returns the items that iterating over `value` yields."""
    if isinstance(value, dict) and UNKNOWN_ITEM in value:
        return [*(UNKNOWN if key is UNKNOWN_ITEM else key for key in value), UNKNOWN_ITEM]
    if isinstance(value, list | tuple | dict | str):
        return list(value)
    if isinstance(value, Class) and value.enum_members is not None:
        return list(value.enum_members)
    return [UNKNOWN, UNKNOWN_ITEM]


def get_possible_items(value: Value) -> list[Value]:
    """Like `get_items`, but without the UNKNOWN_ITEM marker."""
    return [item for item in get_items(value) if item is not UNKNOWN_ITEM]


def join_values(values: list[Value]) -> Value:
    """Returns one abstract value that covers the `values` of several alternative execution paths."""
    if not values or all(_is_same_value(values[0], other) for other in values[1:]):
        return values[0] if values else UNKNOWN
    if all(isinstance(candidate, list | dict) and len(candidate) <= 100 for candidate in values):
        if all(isinstance(candidate, list) for candidate in values):
            items = {item if isinstance(item, str) else id(item): item for candidate in values for item in candidate}
            return [*items.values(), UNKNOWN_ITEM]
        if all(isinstance(candidate, dict) and candidate.keys() == values[0].keys() for candidate in values):
            return {
                key: value if all(_is_same_value(value, candidate[key]) for candidate in values) else UNKNOWN
                for key, value in values[0].items()
            }
    return UNKNOWN


def _is_same_value(left: Value, right: Value) -> bool:
    if left is right or type(left) is not type(right):
        return left is right
    if isinstance(left, External):
        # Different Airflow versions export the same class from different modules.
        return bool(left.last_name == right.last_name)
    if isinstance(left, Instance):
        return left.role == right.role == "dag" and _is_same_value(
            left.attributes["dag_id"], right.attributes["dag_id"]
        )
    return isinstance(left, str | int) and bool(left == right)


def concatenate_strings(parts: list[Value]) -> Value:
    unknown_indexes = [index for index, part in enumerate(parts) if not isinstance(part, str)]
    if not unknown_indexes:
        return "".join(parts)
    first_index, last_index = unknown_indexes[0], unknown_indexes[-1]
    prefix = "".join(parts[:first_index]) + getattr(parts[first_index], "prefix", "")
    suffix = getattr(parts[last_index], "suffix", "") + "".join(parts[last_index + 1 :])
    return Unknown(prefix[:250], suffix[-250:])


def to_string(value: Value) -> str | Unknown:
    """Converts `value` for a parameter where Airflow expects a string. A member of a string enum is a string."""
    if isinstance(value, Instance):
        value = value.attributes.get("<text>")
    return value if isinstance(value, str | Unknown) else UNKNOWN
