"""Models the built-in and standard library functions that DAG files use to build ids."""

import itertools
import json
import math
import posixpath
import re
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from pathlib import PurePosixPath

from dagwatch.dag_analysis.builtin_methods import build_dict, call_pure_function, format_value
from dagwatch.dag_analysis.interpreter_state import MAX_ITEMS, InterpreterState
from dagwatch.dag_analysis.values import (
    ABSENT,
    UNKNOWN,
    UNKNOWN_ITEM,
    Bindings,
    Class,
    DefaultDict,
    External,
    Function,
    Instance,
    NativeFunction,
    Unknown,
    Value,
    get_items,
    get_truth_value,
)

_PURE_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{f"builtins.{function.__name__}": function for function in (int, float, min, max, abs, any, all, chr, ord)},
    **{f"os.path.{name}": getattr(posixpath, name) for name in ("basename", "dirname", "join", "split", "splitext")},
    **dict.fromkeys(("os.path.abspath", "os.path.realpath", "os.path.normpath"), posixpath.normpath),
    **dict.fromkeys(("pathlib.Path", "pathlib.PurePath"), PurePosixPath),
    "json.loads": json.loads,
    "builtins.range": lambda *args: list(range(*args)) if len(range(*args)) <= MAX_ITEMS else UNKNOWN,
}
_TYPES = {f"builtins.{kind.__name__}": kind for kind in (str, int, float, bool, list, tuple, dict)}


def _copy_recursively(interpreter: InterpreterState, value: Value) -> Value:
    interpreter.consume_budget()
    if isinstance(value, dict):
        return {key: _copy_recursively(interpreter, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy_recursively(interpreter, item) for item in value]
    return UNKNOWN if isinstance(value, Instance) else value


def _is_instance(value: Value, class_info: Value) -> Value:
    results = set()
    for class_value in class_info if isinstance(class_info, tuple) else (class_info,):
        if isinstance(class_value, Class):
            results.add(isinstance(value, Instance) and class_value in value.resolution_order)
        elif isinstance(class_value, External) and class_value.name in _TYPES and not isinstance(value, Instance):
            results.add(isinstance(value, _TYPES[class_value.name]))
        else:
            return UNKNOWN
    return UNKNOWN if isinstance(value, Unknown) else any(results)


def _has_attribute(owner: Value, name: str) -> Value:
    if not isinstance(owner, Instance | Class):
        return UNKNOWN
    for candidate in (owner, *owner.resolution_order):
        if (
            isinstance(candidate, Unknown)
            or UNKNOWN_ITEM in candidate.attributes
            or "__getattr__" in candidate.attributes
        ):
            return UNKNOWN
        if name in candidate.attributes:
            return UNKNOWN if candidate.attributes[name] is UNKNOWN else True
    return False


def _substitute_regex(interpreter: InterpreterState, pattern: str, replacement: str, text: str) -> Value:
    # Matching cannot be interrupted, so only patterns with bounded backtracking are run.
    cost = (len(text) + 2) ** (1 + len(re.findall(r"[*+{]", pattern[:100]))) * 2 ** len(
        re.findall(r"[?|]", pattern[:100])
    )
    if len(pattern + replacement) > 100 or re.search(r"\)[*+{]|\(\?[a-z]*x|\{\d\d", pattern) or cost > 10**6:
        return UNKNOWN
    interpreter.consume_budget(cost // 100)
    return call_pure_function(interpreter, re.sub, [pattern, replacement, text], {})


def _rename_wrapper(args: list[Value], _: Bindings) -> Value:
    name, wrapper = args[0], args[-1]
    return replace(wrapper, attributes={"__name__": name}) if isinstance(wrapper, Function) else wrapper


def _sort_items(interpreter: InterpreterState, items: list[Value], keywords: Bindings) -> Value:
    key = keywords.get("key")
    # Dict items are sorted by key only, because their values may be unknown.
    sort_keys = [
        interpreter.call_value(key, [item], {}) if key else item[:1] if isinstance(item, tuple) else item
        for item in items
    ]
    if not key and interpreter.is_concrete(items):
        sort_keys = items
    reverse = {"reverse": keywords.get("reverse", False)}
    sorted_indexes = call_pure_function(
        interpreter,
        lambda keys, **options: sorted(range(len(keys)), key=keys.__getitem__, **options),
        [sort_keys],
        reverse,
    )
    return [*items, UNKNOWN_ITEM] if isinstance(sorted_indexes, Unknown) else [items[index] for index in sorted_indexes]


def _call_sequence_function(interpreter: InterpreterState, name: str, args: list[Value], keywords: Bindings) -> Value:
    lists = [get_items(interpreter.limit_size(arg)) for arg in args]
    interpreter.consume_budget(sum(map(len, lists)) // 10)
    is_complete = not any(UNKNOWN_ITEM in items for items in lists)
    match name, lists:
        case "list" | "tuple" | "set" | "frozenset", []:
            return []
        case "list" | "iter", [items]:
            return items
        case "tuple", [items]:
            return tuple(items)
        case "set" | "frozenset", [items]:
            unique = call_pure_function(interpreter, lambda item: list(dict.fromkeys(item)), [items], {})
            return items if isinstance(unique, Unknown) else unique
        case "reversed", [items]:
            return items[::-1]
        case "sorted", [items]:
            return _sort_items(interpreter, items, keywords)
        case "next", [items, *_] if items:
            # Pop the item, so that a second next() on the same iterator returns the following one.
            return interpreter.call_value(interpreter.get_attribute(args[0], "pop"), [0], {})
        case "len", [items] if is_complete:
            return len(items)
        case "enumerate", [items, *_]:
            start = args[1] if args[1:] else keywords.get("start", 0)
            if UNKNOWN_ITEM not in items and isinstance(start, int):
                return list(enumerate(items, start))
            return [UNKNOWN_ITEM if item is UNKNOWN_ITEM else (UNKNOWN, item) for item in items]
        case "zip", _ if is_complete:
            return list(zip(*lists, strict=False))
        case "map", [_, items]:
            return [
                UNKNOWN_ITEM if item is UNKNOWN_ITEM else interpreter.call_value(args[0], [item], {}) for item in items
            ]
        case "filter", [_, items]:
            results = [
                get_truth_value(interpreter.call_value(args[0], [item], {}) if args[0] else item) for item in items
            ]
            selected_items = [item for item, answer in zip(items, results, strict=True) if answer is not False]
            return [*selected_items, UNKNOWN_ITEM] if None in results else selected_items
        case "pairwise", [items] if is_complete:
            return list(itertools.pairwise(items))
        case "chain.from_iterable", [items]:
            return _call_sequence_function(interpreter, "chain", items, {})
        case "sum", [items, _] if isinstance(args[1], list):
            return _call_sequence_function(interpreter, "chain", [args[1], *items], {})
        case "chain", _:
            return [item for items in lists for item in items]
        case "product", _ if is_complete and not keywords and math.prod(map(len, lists)) <= MAX_ITEMS:
            return list(itertools.product(*lists))
    return ABSENT


def call_stdlib_function(interpreter: InterpreterState, name: str, args: list[Value], keywords: Bindings) -> Value:
    """Returns the result of the standard library function `name`, or ABSENT if it has no stub."""
    if function := _PURE_FUNCTIONS.get(name):
        return call_pure_function(interpreter, function, args, keywords)
    match name, args:
        case "builtins.dict" | "collections.OrderedDict", _:
            return build_dict(interpreter, args, keywords)
        case "builtins.str", [value]:
            return format_value(interpreter, value)
        case _, [str() as text, *remaining_args] if name.startswith("builtins.str."):
            return interpreter.call_value(
                interpreter.get_attribute(text, name.rpartition(".")[2]), remaining_args, keywords
            )
        case "builtins.bool", [value] if get_truth_value(value) is not None:
            return get_truth_value(value)
        case "builtins.isinstance", [value, class_info]:
            return _is_instance(value, class_info)
        case "builtins.getattr", [owner, str(attribute_name), default] if (
            _has_attribute(owner, attribute_name) is False
        ):
            return default
        case "builtins.hasattr", [owner, str(attribute_name)]:
            return _has_attribute(owner, attribute_name)
        case "builtins.type", [Instance() as instance]:
            return interpreter.get_attribute(instance, "__class__")
        case "builtins.dict.fromkeys", [keys, *value]:
            return {
                interpreter.to_key(key): value[0] if value else None for key in get_items(interpreter.limit_size(keys))
            }
        case "collections.defaultdict", [factory]:
            return DefaultDict(factory)
        case "dataclasses.replace", [Instance() as instance]:
            return interpreter.call_value(
                interpreter.get_attribute(instance, "__class__"), [], instance.attributes | keywords
            )
        case "re.sub", [str(pattern), str(replacement), str(text)] if not keywords:
            return _substitute_regex(interpreter, pattern, replacement, text)
        case "re.compile", [pattern] if not keywords:
            return NativeFunction(
                lambda *_: UNKNOWN, {"sub": interpreter.bind_arguments(External(name="re.sub"), [pattern], {})}
            )
        case "builtins.getattr", [owner, str(attribute_name), *_]:
            return interpreter.get_attribute(owner, attribute_name)
        case "builtins.setattr", [owner, str(attribute_name), value]:
            return interpreter.set_attribute(owner, attribute_name, value)
        case "builtins.vars" | "dataclasses.asdict", [Instance() as instance]:
            return dict(instance.attributes)
        case "copy.copy", [list() | dict() as value]:
            return interpreter.limit_size(value.copy())
        case "copy.deepcopy", [value]:
            return _copy_recursively(interpreter, value)
        case "typing.cast" | "types.MappingProxyType", [*_, value]:
            return value
        case "functools.partial", [callee, *remaining_args]:
            return interpreter.bind_arguments(callee, remaining_args, keywords)
        case "functools.reduce", [reducer, values, *start] if (
            items := start + get_items(values)
        ) and UNKNOWN_ITEM not in items:
            return reduce(lambda *pair: interpreter.call_value(reducer, list(pair), {}), items)
        case "functools.wraps", [wrapped]:
            return interpreter.bind_arguments(
                NativeFunction(_rename_wrapper), [interpreter.get_attribute(wrapped, "__name__")], {}
            )
        case "types.SimpleNamespace", []:
            return Instance([], dict(keywords))
        case "dataclasses.field" | "pydantic.Field", _:
            if factory := keywords.get("default_factory"):
                return interpreter.call_value(factory, [], {})
            return keywords.get("default", args[0] if args else UNKNOWN)
        case "collections.namedtuple", [_, fields]:
            names = fields.replace(",", " ").split() if isinstance(fields, str) else get_items(fields)
            record = Class(field_names=[item for item in names if isinstance(item, str)])
            record.resolution_order = [record, External(name="typing.NamedTuple")]
            return record
    module, _, last_name = name.partition(".")
    if module in ("builtins", "itertools"):
        return interpreter.limit_size(_call_sequence_function(interpreter, last_name, args, keywords))
    return ABSENT
