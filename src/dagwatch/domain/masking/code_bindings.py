"""Finds the string literals that a Python syntax tree binds to a secret-like name."""

import ast
import re
from collections.abc import Iterator
from itertools import count, pairwise

from dagwatch.domain.masking.names import NameKind, classify_name
from dagwatch.domain.masking.text import find_secrets
from dagwatch.domain.masking.values import is_password_like, is_secret_value

_MAX_NAME_CHARS = 100
_POSITIONAL_FIELD = re.compile(r"%[sd]|\{(\d*)\}")
# Functions whose result is their argument in another encoding.
_CONVERSION = re.compile(r"str|bytes|Secret(?:Str|Bytes)|\w*b64decode|quote(?:_plus)?|dedent|fromhex|join|Param")
# Functions whose first argument is a name, and whose second is its value or default.
_ACCESSOR = re.compile(r"get\w*|set\w*|put\w*|pop|option|config|env|add_\w+")
# By function, the index of the positional argument that is a secret.
_SECRET_ARGUMENT_INDEXES = {"Fernet": 0, "login": 1, "HTTPBasicAuth": 1, "HTTPDigestAuth": 1, "BasicAuth": 1, "FTP": 2}


def find_secret_literals(tree: ast.Module) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        yield from _find_template_arguments(node)
        for name, value in _iter_bindings(node):
            if kind := classify_name(name[-_MAX_NAME_CHARS:]):
                yield from (literal for literal, text in _iter_literals(value) if is_secret_value(text, kind))


def _find_template_arguments(node: ast.AST) -> Iterator[ast.expr]:
    """Yields the literals that `%` or `format` inserts at the position of a secret, as in "password=%s" % "x"."""
    match node:
        case ast.BinOp(left=ast.Constant(value=str(template)), op=ast.Mod(), right=right):
            arguments = right.elts if isinstance(right, ast.Tuple) else [right]
        case ast.Call(func=ast.Attribute(value=ast.Constant(value=str(template)), attr="format")):
            arguments = node.args
        case _:
            return
    literals = {f"Argument{index}x": item for index, item in enumerate(arguments) if isinstance(item, ast.Constant)}
    if literals:
        indexes = count()
        text = _POSITIONAL_FIELD.sub(lambda field: f"Argument{field[1] or next(indexes)}x", template)
        for start, end in find_secrets(text):
            yield from (literals[name] for name in re.findall(r"Argument\d+x", text[start:end]) if name in literals)


def _get_name(node: ast.AST | None) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.arg(arg=name):
            return name
        # A sentence is not a name.
        case ast.Constant(value=str(name)) if name.count(" ") <= 1:
            return name
        case ast.JoinedStr(values=parts):
            return "x".join(map(_get_name, parts))
        case ast.Subscript(slice=ast.Constant() as key):
            return _get_name(key)
        case ast.Subscript(value=container):
            return _get_name(container)
    return ""


def _iter_bindings(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.Assign(targets=targets, value=value):
            for target in targets:
                if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                    yield from zip(map(_get_name, target.elts), value.elts, strict=False)
                else:
                    yield _get_name(target), value
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr() if node.value:
            yield _get_name(node.target), node.value
        case ast.arguments():
            parameters = [*node.posonlyargs, *node.args][::-1]
            pairs = [
                *zip(parameters, node.defaults[::-1], strict=False),
                *zip(node.kwonlyargs, node.kw_defaults, strict=True),
            ]
            yield from ((parameter.arg, default) for parameter, default in pairs if default)
        case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq()], comparators=[right]):
            yield from (
                (_get_name(name), value)
                for name, value in ((left, right), (right, left))
                if not isinstance(name, ast.Constant)
            )
        case ast.FunctionDef(body=[*_, ast.Return(value=ast.Constant() as value)]):
            yield node.name.removeprefix("_").removeprefix("get_"), value
        case ast.Dict():
            yield from _iter_field_bindings(dict(zip(map(_get_name, node.keys), node.values, strict=True)))
        case ast.List(elts=items) | ast.Tuple(elts=items):
            for flag, value in pairwise(items):
                if _get_name(flag).startswith("--") and not _get_name(value).startswith("-"):
                    yield _get_name(flag), value
        case ast.Call():
            yield from _iter_call_bindings(node)


def _iter_field_bindings(fields: dict[str, ast.expr]) -> Iterator[tuple[str, ast.expr]]:
    """Yields each field, and the pair that fields such as `name` and `value` form."""
    yield from fields.items()
    names = [_get_name(node) for field, node in fields.items() if field.lower() in ("name", "key")]
    for field, value in fields.items():
        if field.lower() in ("value", "val", "default", "default_var", "fallback"):
            yield from ((name, value) for name in names)


def _iter_call_bindings(call: ast.Call) -> Iterator[tuple[str, ast.expr]]:
    function, fields = _get_name(call.func), {keyword.arg or "": keyword.value for keyword in call.keywords}
    yield from _iter_field_bindings(fields)
    if call.args and isinstance(call.args[0], ast.Constant | ast.JoinedStr):
        yield from _iter_field_bindings(fields | {"name": call.args[0]}) if fields else ()
        if len(call.args) == 2 and _ACCESSOR.fullmatch(function):
            yield _get_name(call.args[0]), call.args[1]
    if (index := _SECRET_ARGUMENT_INDEXES.get(function, len(call.args))) < len(call.args):
        yield "password", call.args[index]
    elif function.lower() == "connect":
        # The position of the password depends on the driver.
        for argument in call.args[1:]:
            if isinstance(argument, ast.Constant) and is_password_like(str(argument.value)):
                yield "password", argument


def _iter_literals(expression: ast.expr) -> Iterator[tuple[ast.expr, str]]:
    """Yields the literals that become part of the value, and not those that only say where to look it up."""
    pending_nodes = [expression]
    while pending_nodes:
        match node := pending_nodes.pop():
            case ast.Constant(value=str(text)):
                # `bindings` masks what follows the scheme of an Authorization header.
                if not re.match(r"(?i)(?:bearer|basic|token) ", text):
                    yield node, text
            case ast.Constant(value=bytes(data)):
                yield node, data.decode(errors="replace")
            case ast.JoinedStr(values=parts):
                for part in parts:
                    if isinstance(part, ast.Constant) and (len(parts) == 1 or is_password_like(str(part.value))):
                        pending_nodes.append(part)
            case ast.BinOp(left=left, op=ast.Add(), right=right) | ast.IfExp(body=left, orelse=right):
                pending_nodes += left, right
            case ast.BoolOp(values=items) | ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                pending_nodes += items
            case ast.Dict(values=items):
                pending_nodes += [
                    item for item in items if isinstance(item, ast.Constant) and is_password_like(str(item.value))
                ]
            case ast.Call(func=ast.Attribute(value=receiver, attr="encode" | "decode" | "strip")):
                pending_nodes.append(receiver)
            case ast.Call(func=function, args=arguments):
                if _CONVERSION.fullmatch(_get_name(function)):
                    pending_nodes += arguments[:1]
                elif _get_name(function) in ("get", "getenv"):
                    pending_nodes += [item for item in arguments[1:2] if not _is_secret_name(item)]
                pending_nodes += [
                    item.value for item in node.keywords if item.arg in ("default", "default_var", "fallback")
                ]


def _is_secret_name(node: ast.expr) -> bool:
    """The second argument of ConfigParser.get is the name of an option, and not a default."""
    name = _get_name(node)[:_MAX_NAME_CHARS]
    return classify_name(name) in (NameKind.PASSWORD, NameKind.TOKEN) and bool(
        re.fullmatch(r"(?:[a-z]+_)?(?:password|token|secret|key)", name)
    )
