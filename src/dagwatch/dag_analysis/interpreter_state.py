"""The interpreter's state: a step budget, and a journal that rolls back writes made under an unknown condition."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Flag, auto
from pathlib import PurePosixPath

from dagwatch.dag_analysis.values import (
    ABSENT,
    UNKNOWN,
    UNKNOWN_ITEM,
    Bindings,
    Class,
    Instance,
    NativeFunction,
    Value,
    join_values,
)

MAX_STEPS = 500_000
MAX_ITEMS = 5_000
MAX_STRING_CHARS = 2_000


class StepLimitError(Exception):
    pass


class ControlFlow(Flag):
    """The ways in which a statement may end."""

    RAISE = 0
    NEXT = auto()
    BREAK = auto()
    CONTINUE = auto()
    RETURN = auto()


@dataclass
class _Journal:
    # Maps (id of the dict, key) to (dict, previous value, is_name). is_name is true for a variable or attribute.
    slots: dict[tuple[int, Value], tuple[Bindings, Value, bool]] = field(default_factory=dict)
    extended_lists: dict[int, list[Value]] = field(default_factory=dict)


class InterpreterState(ABC):
    def __init__(self) -> None:
        self.step_count = 0
        self._journals: list[_Journal] = []
        # The file whose top level is being interpreted, and the line of its latest call.
        self.file = ""
        self.line = 0

    @abstractmethod
    def call_value(self, callee: Value, args: list[Value], keywords: Bindings) -> Value: ...

    @abstractmethod
    def get_attribute(self, owner: Value, name: str) -> Value: ...

    @abstractmethod
    def set_attribute(self, owner: Value, name: str, value: Value) -> None: ...

    @property
    def is_conditional(self) -> bool:
        return bool(self._journals)

    def consume_budget(self, step_count: int = 1) -> None:
        self.step_count += step_count
        if self.step_count > MAX_STEPS:
            raise StepLimitError

    def bind_arguments(self, callee: Value, args: list[Value], keywords: Bindings) -> NativeFunction:
        return NativeFunction(
            lambda extra_args, extra_keywords: self.call_value(callee, [*args, *extra_args], keywords | extra_keywords)
        )

    def is_concrete(self, value: Value) -> bool:
        """Returns whether `value` is fully known and small, so that native operations on it are correct and cheap."""
        self.consume_budget()
        if isinstance(value, str | PurePosixPath):
            self.consume_budget(min(len(str(value)), MAX_STRING_CHARS) // 20)
            return len(str(value)) <= MAX_STRING_CHARS
        if isinstance(value, dict):
            return self.is_concrete(list(value.items()))
        if isinstance(value, list | tuple):
            return len(value) <= MAX_ITEMS and all(map(self.is_concrete, value))
        return value is None or (isinstance(value, int | float) and abs(value) < 2**63)

    def limit_size(self, value: Value) -> Value:
        """Consumes budget for a newly built value. Returns UNKNOWN if it exceeds MAX_STRING_CHARS or MAX_ITEMS."""
        if isinstance(value, str | list | tuple | dict):
            self.consume_budget(len(value) // (500 if isinstance(value, str) else 10))
            if len(value) > (MAX_STRING_CHARS if isinstance(value, str) else MAX_ITEMS):
                return UNKNOWN
        return value

    def to_key(self, value: Value) -> Value:
        if isinstance(value, Instance) and self.is_concrete(text := value.attributes.get("<text>", UNKNOWN)):
            return text if isinstance(text, str) else UNKNOWN_ITEM
        if isinstance(value, Instance | Class):
            return value
        if not self.is_concrete(value):
            return UNKNOWN_ITEM
        try:
            hash(value)
        except TypeError:
            return UNKNOWN_ITEM
        return value

    def write_entry(self, target: Bindings, key: Value, value: Value, *, is_name: bool = False) -> None:
        if self._journals:
            self._journals[-1].slots.setdefault((id(target), key), (target, target.get(key, ABSENT), is_name))
        _set_or_delete(target, key, value)

    def update_dict(self, target: Bindings, source: Value) -> None:
        if not isinstance(source, dict):
            source = {UNKNOWN_ITEM: UNKNOWN}
        # An unknown key may overwrite any existing key, except in globals(), where factories only add DAGs.
        if UNKNOWN_ITEM in source and "__file__" not in target:
            source = dict.fromkeys(target, UNKNOWN) | source
        self.consume_budget(len(source))
        for key, value in list(source.items()):
            self.write_entry(target, key, value)

    def extend_list(self, target: list[Value], items: list[Value]) -> None:
        self.consume_budget(len(items))
        target.extend(items)
        if self._journals:
            self._journals[-1].extended_lists[id(target)] = target

    def run_branches(self, *branches: Callable[[], ControlFlow]) -> ControlFlow:
        """Runs each branch from the same initial state, then joins the values that the branches wrote."""
        flow = ControlFlow.RAISE
        combined_journal = _Journal()
        branch_writes = []
        for branch in branches:
            self._journals.append(journal := _Journal())
            branch_flow = branch()
            self._journals.pop()
            writes = {}
            for slot, (target, previous_value, _) in journal.slots.items():
                writes[slot] = target.get(slot[1], ABSENT)
                _set_or_delete(target, slot[1], previous_value)
            for items in journal.extended_lists.values():
                self.extend_list(items, [UNKNOWN_ITEM])
            if branch_flow:
                flow |= branch_flow
                branch_writes.append(writes)
                combined_journal.slots |= journal.slots
        self.consume_budget(len(combined_journal.slots))
        for slot, (target, previous_value, is_name) in combined_journal.slots.items():
            values = [writes.get(slot, previous_value) for writes in branch_writes]
            if is_name:
                # A branch that left the name unbound would raise on using it, so it is ignored.
                values = [value for value in values if value is not ABSENT]
            self.write_entry(target, slot[1], join_values(values), is_name=is_name)
        return flow

    def run_optional_branch(self, branch: Callable[[], ControlFlow]) -> ControlFlow:
        return self.run_branches(branch, lambda: ControlFlow.NEXT)


def _set_or_delete(target: Bindings, key: Value, value: Value) -> None:
    if value is ABSENT:
        target.pop(key, None)
    else:
        target[key] = value
