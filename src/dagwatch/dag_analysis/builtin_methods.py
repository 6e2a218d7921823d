"""Models the subset of Python's operators and built-in methods that DAG files use to build ids."""

import ast
import itertools
import operator
import posixpath
import re
from collections.abc import Callable
from pathlib import PurePosixPath
from string import Formatter

from dagwatch.dag_analysis.interpreter_state import MAX_ITEMS, InterpreterState
from dagwatch.dag_analysis.values import (
    ABSENT,
    MODULE_NAME,
    UNKNOWN,
    UNKNOWN_ITEM,
    Bindings,
    Class,
    DefaultDict,
    External,
    Instance,
    NativeFunction,
    Unknown,
    Value,
    concatenate_strings,
    get_items,
    get_truth_value,
    to_string,
)

# The exceptions that Python raises for invalid arguments. The result is then UNKNOWN.
_ARGUMENT_ERRORS = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, re.error)
# A format specifier whose width could exhaust memory.
_UNBOUNDED_WIDTH_FORMAT = re.compile(r"%(\([^)]*\))?[-+ #0-9.]{0,9}(\*|\d{4})")
_SET_OPERATORS = {ast.Sub: "difference", ast.BitAnd: "intersection", ast.BitOr: "union"}
_OPERATORS: dict[type, Callable[[Value, Value], Value]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_NEGATIONS: dict[type, ast.cmpop] = {ast.NotEq: ast.Eq(), ast.IsNot: ast.Is(), ast.NotIn: ast.In()}
_STRING_METHODS = re.compile(
    r"[lr]?strip|r?split(lines)?|r?partition|r?find|(starts|ends)with|remove(pre|suf)fix|is[a-z]+"
    r"|lower|upper|title|capitalize|casefold|replace|join|count|index"
)


def call_pure_function(
    interpreter: InterpreterState, function: Callable[..., Value], args: list[Value], keywords: Bindings
) -> Value:
    """Calls a side-effect-free Python function if all its arguments are concrete. Otherwise returns UNKNOWN."""
    initial_step_count = interpreter.step_count
    # The steps that is_concrete consumes measure the total size of the arguments.
    if (
        not interpreter.is_concrete([args, keywords] if keywords else args)
        or interpreter.step_count - initial_step_count > 2 * MAX_ITEMS
    ):
        return UNKNOWN
    try:
        return interpreter.limit_size(function(*args, **keywords))
    except _ARGUMENT_ERRORS:
        return UNKNOWN


def format_value(interpreter: InterpreterState, value: Value, format_spec: Value = "") -> Value:
    if isinstance(value, Instance):
        classes = [base for base in value.resolution_order if isinstance(base, Class)]
        if any("__str__" in base.attributes for base in classes):
            value = to_string(interpreter.call_value(interpreter.get_attribute(value, "__str__"), [], {}))
        elif any(base.has_external_base("StrEnum") for base in classes):
            value = to_string(value)
    if format_spec == "":
        return value if isinstance(value, str | Unknown) else call_pure_function(interpreter, str, [value], {})
    if not isinstance(format_spec, str) or re.search(r"\d{4}", format_spec):
        return UNKNOWN
    return call_pure_function(interpreter, format, [value, format_spec], {})


def apply_binary_operator(interpreter: InterpreterState, op: ast.operator, left: Value, right: Value) -> Value:
    match op:
        case ast.Add() if isinstance(left, list) or isinstance(right, list):
            return interpreter.limit_size(get_items(left) + get_items(right))
        case ast.Add() if isinstance(left, tuple) and isinstance(right, tuple):
            return interpreter.limit_size(left + right)
        case ast.Add() if isinstance(left, str) or isinstance(right, str):
            return interpreter.limit_size(concatenate_strings([to_string(left), to_string(right)]))
        case ast.BitOr() if isinstance(left, dict):
            interpreter.update_dict(merged := dict(left), right)
            return interpreter.limit_size(merged)
        case ast.Sub() | ast.BitAnd() | ast.BitOr() if isinstance(left, list):
            return _call_list_method(interpreter, left, _SET_OPERATORS[type(op)], [right], {})
        case ast.Mult() if not (isinstance(left, int | float) and isinstance(right, int | float)):
            return UNKNOWN
        case ast.Mod() if isinstance(left, str) and not _is_safe_format(interpreter, left):
            return UNKNOWN
        case ast.Mod() if isinstance(left, str) and isinstance(right, dict):
            # An entry that the template does not use may be unknown.
            right = {key: value for key, value in right.items() if f"({key})" in left or "%(" not in left}
    function = _OPERATORS.get(type(op))
    return call_pure_function(interpreter, function, [left, right], {}) if function else UNKNOWN


def _is_safe_format(interpreter: InterpreterState, template: str) -> bool:
    interpreter.consume_budget(len(template) // 20)
    return interpreter.is_concrete(template) and not _UNBOUNDED_WIDTH_FORMAT.search(template)


def compare_values(interpreter: InterpreterState, op: ast.cmpop, left: Value, right: Value) -> Value:
    if positive_op := _NEGATIONS.get(type(op)):
        result = compare_values(interpreter, positive_op, left, right)
        return result if isinstance(result, Unknown) else not result
    if not isinstance(op, ast.Is):
        left, right = (
            operand.attributes.get("<text>", operand) if isinstance(operand, Instance) else operand
            for operand in (left, right)
        )
    if MODULE_NAME in (left, right) and any(
        operand in ("__main__", ("__main__",), ["__main__"]) for operand in (left, right)
    ):
        return False
    if isinstance(left, Unknown) or isinstance(right, Unknown):
        return UNKNOWN
    match op:
        case ast.Is():
            return left is right
        case ast.Eq() if left is right or left is None or right is None:
            return left is right
        case ast.Eq() if isinstance(left, Instance) and isinstance(right, Instance):
            return False if "<member>" in left.attributes and "<member>" in right.attributes else UNKNOWN
        case ast.In() if isinstance(right, dict):
            key = interpreter.to_key(left)
            # A key that was set under an unknown condition has the value UNKNOWN.
            if key is UNKNOWN_ITEM or right.get(key) is UNKNOWN:
                return UNKNOWN
            return key in right or (UNKNOWN if UNKNOWN_ITEM in right else False)
        case ast.In() if isinstance(right, list | tuple):
            interpreter.consume_budget(len(right))
            results = [compare_values(interpreter, ast.Eq(), left, element) for element in right]
            return UNKNOWN if UNKNOWN_ITEM in right else True in results or (UNKNOWN if UNKNOWN in results else False)
        case ast.In():
            return call_pure_function(interpreter, operator.contains, [right, left], {})
    return call_pure_function(interpreter, _OPERATORS[type(op)], [left, right], {})


def get_item(interpreter: InterpreterState, container: Value, key: Value, default: Value = UNKNOWN) -> Value:
    if isinstance(container, dict):
        key = interpreter.to_key(key)
        if (
            isinstance(container, DefaultDict)
            and default is UNKNOWN
            and key is not UNKNOWN_ITEM
            and key not in container
        ):
            interpreter.write_entry(
                container,
                key,
                UNKNOWN if UNKNOWN_ITEM in container else interpreter.call_value(container.factory, [], {}),
            )
        return UNKNOWN if key is UNKNOWN_ITEM else container.get(key, UNKNOWN if UNKNOWN_ITEM in container else default)
    if isinstance(container, Class) and container.enum_members and isinstance(key, str):
        return container.attributes.get(key, UNKNOWN)
    if not isinstance(container, list | tuple | str) or get_truth_value(interpreter.limit_size(container)) is None:
        return UNKNOWN
    try:
        return container[key]
    except _ARGUMENT_ERRORS:
        return UNKNOWN


def get_attribute(interpreter: InterpreterState, owner: Value, name: str) -> Value:
    """Returns an attribute of a string, path, list or dict."""
    if isinstance(owner, PurePosixPath):
        if name == "parents":
            return list(owner.parents)
        if name in ("resolve", "absolute"):
            return NativeFunction(lambda *_: PurePosixPath(posixpath.normpath(owner)))
        if name in ("with_suffix", "with_name", "joinpath", "relative_to", "as_posix"):
            return NativeFunction(lambda args, _: call_pure_function(interpreter, getattr(owner, name), args, {}))
        return getattr(owner, name) if name in ("name", "stem", "suffix", "parent", "parts") else UNKNOWN
    if isinstance(owner, str):
        return NativeFunction(lambda args, keywords: _call_string_method(interpreter, owner, name, args, keywords))
    if isinstance(owner, dict):
        return NativeFunction(lambda args, keywords: _call_dict_method(interpreter, owner, name, args, keywords))
    if isinstance(owner, list):
        return NativeFunction(lambda args, keywords: _call_list_method(interpreter, owner, name, args, keywords))
    return UNKNOWN


def _call_string_method(
    interpreter: InterpreterState, text: str, name: str, args: list[Value], keywords: Bindings
) -> Value:
    if name == "format":
        return _format_template(interpreter, text, args, keywords)
    if not (_STRING_METHODS.fullmatch(name) or (name == "zfill" and args in [[width] for width in range(20)])):
        return UNKNOWN
    return (
        call_pure_function(interpreter, getattr(str, name), [text, *args], keywords) if hasattr(str, name) else UNKNOWN
    )


def _format_template(interpreter: InterpreterState, template: str, args: list[Value], keywords: Bindings) -> Value:
    fields = call_pure_function(interpreter, lambda text: list(Formatter().parse(text)), [template], {})
    if isinstance(fields, Unknown):
        return UNKNOWN
    parts, positions = [], itertools.count()
    for literal, field, format_spec, conversion in fields:
        parts.append(literal)
        if field is not None:
            name, *path = field.split(".")
            is_named = name and not name.isdecimal()
            value = (
                keywords.get(name, UNKNOWN) if is_named else get_item(interpreter, args, int(name or next(positions)))
            )
            for attribute_name in path:
                value = interpreter.get_attribute(value, attribute_name)
            parts.append(
                interpreter.limit_size(format_value(interpreter, value, format_spec))
                if conversion in (None, "s")
                else UNKNOWN
            )
    return interpreter.limit_size(concatenate_strings(parts))


def _call_dict_method(
    interpreter: InterpreterState, mapping: Bindings, name: str, args: list[Value], keywords: Bindings
) -> Value:
    unknown_items = [UNKNOWN_ITEM] if UNKNOWN_ITEM in mapping else []
    match name, args:
        case "get", [key, *default]:
            return get_item(interpreter, mapping, key, default[0] if default else None)
        case "items", []:
            return interpreter.limit_size([*zip(get_items(mapping), mapping.values(), strict=False), *unknown_items])
        case "values", []:
            return interpreter.limit_size([*mapping.values(), *unknown_items])
        case "keys", []:
            return interpreter.limit_size(get_items(mapping))
        case "copy", []:
            return interpreter.limit_size(dict(mapping))
        case "update", _:
            interpreter.update_dict(mapping, build_dict(interpreter, args, keywords))
            return None
        case "setdefault" | "pop", [key, *default] if interpreter.to_key(key) is not UNKNOWN_ITEM:
            value = get_item(interpreter, mapping, key, default[0] if default else None)
            interpreter.write_entry(mapping, interpreter.to_key(key), ABSENT if name == "pop" else value)
            return value
    interpreter.update_dict(mapping, UNKNOWN)
    return UNKNOWN


def _call_list_method(
    interpreter: InterpreterState, items: list[Value], name: str, args: list[Value], keywords: Bindings
) -> Value:
    interpreter.consume_budget(len(items) // 100)
    match name, args:
        case "add", [value] if compare_values(interpreter, ast.In(), value, items) is True:
            pass
        case "append" | "add", [value]:
            interpreter.extend_list(items, [value])
        case "extend", [values]:
            interpreter.extend_list(items, get_items(values))
        case "update", [values]:
            interpreter.extend_list(items, _call_list_method(interpreter, get_items(values), "difference", [items], {}))
        case "union", [values]:
            return interpreter.limit_size(
                items + _call_list_method(interpreter, get_items(values), "difference", [items], {})
            )
        case "difference" | "intersection", [values]:
            results = [compare_values(interpreter, ast.In(), element, get_items(values)) for element in items]
            selected_items = [
                element for element, result in zip(items, results, strict=True) if result is not (name == "difference")
            ]
            return [*selected_items, UNKNOWN_ITEM] if UNKNOWN in results else selected_items
        case "reverse", [] if not interpreter.is_conditional:
            items.reverse()
        case "sort", [] if not interpreter.is_conditional:
            items[:] = get_items(interpreter.call_value(External(name="builtins.sorted"), [items], keywords))
        case "insert", [int(index), value] if not interpreter.is_conditional and abs(index) <= MAX_ITEMS:
            items.insert(index, value)
        case "pop", [] | [0] if items and not interpreter.is_conditional and UNKNOWN_ITEM not in items:
            return items.pop(*args)
        case "copy", []:
            return list(items)
        case "index" | "count", _:
            return call_pure_function(interpreter, getattr(list, name), [items, *args], {})
        case "pop" | "remove" | "clear", _ if not interpreter.is_conditional and interpreter.is_concrete(
            [items, args, keywords]
        ):
            return call_pure_function(interpreter, getattr(list, name), [items, *args], keywords)
        case _:
            items[:] = get_items(UNKNOWN)
            return UNKNOWN
    return None


def build_dict(interpreter: InterpreterState, args: list[Value], keywords: Bindings) -> Bindings:
    result: Bindings = {}
    if args and isinstance(args[0], dict):
        interpreter.update_dict(result, args[0])
    elif args:
        for pair in get_items(args[0]):
            result[interpreter.to_key(get_item(interpreter, pair, 0))] = get_item(interpreter, pair, 1)
    interpreter.update_dict(result, keywords)
    return result
