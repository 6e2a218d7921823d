"""Evaluates calls, attribute access and class definitions."""

import ast
from abc import abstractmethod
from dataclasses import replace

from dagwatch.dag_analysis import builtin_methods, stdlib_stubs
from dagwatch.dag_analysis.airflow_stubs import AirflowStub, has_stub, is_decorator
from dagwatch.dag_analysis.interpreter_state import MAX_STEPS, InterpreterState
from dagwatch.dag_analysis.values import (
    ABSENT,
    UNKNOWN,
    UNKNOWN_ITEM,
    Bindings,
    Class,
    External,
    Function,
    Instance,
    Module,
    NativeFunction,
    Scope,
    Super,
    Unknown,
    Value,
)

MAX_CALL_DEPTH = 30
_MARKER_BASES = ("object", "ABC", "Generic", "Protocol", "LoggingMixin")


class ObjectInterpreter(InterpreterState):
    def __init__(self) -> None:
        super().__init__()
        self.airflow = AirflowStub(self)
        self._call_stack: list[ast.AST] = []

    @abstractmethod
    def run_body(self, function: Function, scope: Scope) -> Value: ...

    @abstractmethod
    def load_submodule(self, package: Module, name: str) -> Value: ...

    def call_value(self, callee: Value, args: list[Value], keywords: Bindings) -> Value:
        self.consume_budget(1 + len(args) + len(keywords))
        match callee:
            case Function():
                return self._call_function(callee, args, keywords)
            case NativeFunction():
                return callee.call(args, keywords)
            case Class():
                return self._create_instance(callee, args, keywords)
            case Instance():
                return self.call_value(
                    self._get_inherited_attribute(callee, callee.resolution_order, "__call__"), args, keywords
                )
            case External() if (
                result := stdlib_stubs.call_stdlib_function(self, callee.name, args, keywords)
            ) is not ABSENT:
                return result
        return self.airflow.call_external(callee if isinstance(callee, Unknown) else UNKNOWN, args, keywords)

    def _call_function(self, function: Function, args: list[Value], keywords: Bindings) -> Value:
        # Recursion under an unknown condition would not terminate, and must leave budget for the rest of the file.
        max_recursion_depth = 2 if self.step_count < MAX_STEPS // 10 else 0
        if len(self._call_stack) >= MAX_CALL_DEPTH or (
            self.is_conditional and self._call_stack.count(function.node) > max_recursion_depth
        ):
            return self.airflow.call_external(UNKNOWN, args, keywords)
        if "<foreign>" in function.decorators:
            self.airflow.record_unresolved_call("", args, keywords)
        signature = function.node.args
        positional = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
        has_unknown_arguments = UNKNOWN_ITEM in args or UNKNOWN_ITEM in keywords
        known_args = args[: args.index(UNKNOWN_ITEM)] if UNKNOWN_ITEM in args else args
        names: Bindings = dict(zip(positional, known_args, strict=False))
        remaining_keywords = dict(keywords)
        defaults = function.defaults | self.airflow.get_default_args(function, keywords)
        for name in (*positional, *(parameter.arg for parameter in signature.kwonlyargs)):
            if name not in names:
                names[name] = remaining_keywords.pop(
                    name, UNKNOWN if has_unknown_arguments else defaults.get(name, UNKNOWN)
                )
        if signature.vararg:
            names[signature.vararg.arg] = tuple(args[min(len(positional), len(known_args)) :])
        if signature.kwarg:
            names[signature.kwarg.arg] = remaining_keywords
        scope = Scope(function.scope.file, function.scope, names)
        if function.scope.owner_class:
            # Names in the class body are not in a method's scope.
            scope.parent = function.scope.parent
            resolution_order = getattr(known_args[0], "resolution_order", []) if known_args else []
            if function.scope.owner_class in resolution_order:
                names["<super>"] = Super(
                    known_args[0], resolution_order[resolution_order.index(function.scope.owner_class) + 1 :]
                )
        self._call_stack.append(function.node)
        result = self.run_body(function, scope)
        self._call_stack.pop()
        return result

    def apply_decorator(self, decorator: Value, target: Value) -> Value:
        if not isinstance(decorator, Unknown) or is_decorator(decorator):
            return self.call_value(decorator, [target], {})
        name = decorator.name.removesuffix("()") if isinstance(decorator, External) else ""
        module, _, last_name = name.rpartition(".")
        if isinstance(target, Class):
            target.is_dataclass |= last_name in ("dataclass", "define", "frozen")
        if module.partition(".")[0] in ("builtins", "functools", "contextlib", "abc", "typing", "airflow"):
            decorator_name = last_name
        elif isinstance(target, Function) and "dag" in last_name.lower():
            # A custom @dag decorator: the body is interpreted, but dag_id is unknown.
            return self.call_value(External(name="airflow.dag"), [target], {"dag_id": UNKNOWN})
        else:
            decorator_name = "<foreign>"
        return (
            replace(target, decorators=(*target.decorators, decorator_name)) if isinstance(target, Function) else target
        )

    def finish_class(self, class_value: Class, bases: list[Value]) -> None:
        ancestors: list[Class | Unknown] = []
        for base in bases:
            if isinstance(base, Class):
                ancestors += base.resolution_order
            elif not (isinstance(base, External) and base.last_name in _MARKER_BASES):
                ancestors.append(base if isinstance(base, Unknown) else UNKNOWN)
        self.consume_budget(len(ancestors))
        # A shared ancestor comes after all that extend it.
        class_value.resolution_order = [class_value, *reversed(dict.fromkeys(reversed(ancestors)))]
        if class_value.has_external_base("Enum", "StrEnum", "IntEnum"):
            class_value.enum_members = []
            for name, value in list(class_value.attributes.items()):
                if not name.startswith("_") and not isinstance(value, Function):
                    if (
                        isinstance(value, External)
                        and value.name == "enum.auto()"
                        and class_value.has_external_base("StrEnum")
                    ):
                        value = name.lower()
                    member = Instance(class_value.resolution_order, {"name": name, "value": value, "<member>": True})
                    if class_value.has_external_base("str", "StrEnum"):
                        member.attributes["<text>"] = value
                    class_value.attributes[name] = member
                    class_value.enum_members.append(member)

    def _create_instance(self, class_value: Class, args: list[Value], keywords: Bindings) -> Value:
        for member in class_value.enum_members or ():
            if (
                len(args) == 1
                and builtin_methods.compare_values(self, ast.Eq(), member.attributes["value"], args[0]) is True
            ):
                return member
        # Pydantic's BaseSettings reads its values from the environment.
        if class_value.enum_members is not None or class_value.has_external_base("BaseSettings"):
            return UNKNOWN
        instance = Instance(class_value.resolution_order)
        is_record = class_value.has_external_base("NamedTuple", "BaseModel", "TypedDict") or any(
            isinstance(base, Class) and base.is_dataclass for base in class_value.resolution_order
        )
        if not is_record or "__init__" in class_value.attributes:
            self.call_value(
                self._get_inherited_attribute(instance, class_value.resolution_order, "__init__"), args, keywords
            )
            return instance
        if class_value.has_external_base("TypedDict"):
            return dict(keywords)
        classes = [base for base in reversed(class_value.resolution_order) if isinstance(base, Class)]
        fields = list(dict.fromkeys(name for base in classes for name in base.field_names))
        positional = [name for name in fields if not any(name in base.non_positional_fields for base in classes)]
        field_values = keywords if UNKNOWN_ITEM in args else dict(zip(positional, args, strict=False)) | keywords
        for name in fields:
            default = (
                UNKNOWN
                if UNKNOWN_ITEM in args or UNKNOWN_ITEM in keywords
                else self._get_inherited_attribute(instance, class_value.resolution_order, name)
            )
            instance.attributes[name] = field_values.get(
                name, default.copy() if isinstance(default, list | dict) else default
            )
        if any("__post_init__" in base.attributes for base in classes):
            self.call_value(self.get_attribute(instance, "__post_init__"), [], {})
        return instance

    def get_attribute(self, owner: Value, name: str) -> Value:
        match owner:
            case External() if name == "__init__":
                return NativeFunction(lambda args, keywords: self._call_base_init(owner, args, keywords))
            case External() if name == "TYPE_CHECKING":
                return False
            case External(name="os" | "os.path") if name == "sep":
                return "/"
            case External():
                return External(name=f"{owner.name}.{name}"[-200:])
            case Module():
                return owner.names[name] if name in owner.names else self.load_submodule(owner, name)
            case Instance() | NativeFunction() | Function() if name in owner.attributes:
                return owner.attributes[name]
            case Instance() if name == "__dict__":
                return owner.attributes
            case Instance() if "<text>" in owner.attributes and hasattr(str, name) and name[0] != "_":
                return builtin_methods.get_attribute(self, owner.attributes["<text>"], name)
            case Instance() if name == "__class__" and owner.resolution_order:
                return owner.resolution_order[0]
            case Instance() | Class():
                return self._get_inherited_attribute(owner, owner.resolution_order, name)
            case Super():
                return self._get_inherited_attribute(owner.receiver, owner.resolution_order, name)
        return builtin_methods.get_attribute(self, owner, name)

    def _get_inherited_attribute(
        self, receiver: Instance | Class, resolution_order: list[Class | Unknown], name: str
    ) -> Value:
        self.consume_budget(len(resolution_order))
        for base in resolution_order:
            if isinstance(base, Class) and name in base.attributes:
                return self._bind_member(receiver, base.attributes[name])
            if isinstance(base, Unknown) and name == "__init__" and isinstance(receiver, Instance):
                return self._build_external_init(
                    receiver, [base for base in resolution_order if isinstance(base, Unknown)]
                )
        if name == "__init__":
            return NativeFunction(lambda *_: None)
        if name == "partial" and isinstance(receiver, Class):
            return NativeFunction(lambda _, keywords: self.airflow.build_partial_operator(receiver, keywords))
        return (
            self.airflow.get_attribute(receiver, name) if isinstance(receiver, Instance) and receiver.role else UNKNOWN
        )

    def _build_external_init(self, instance: Instance, bases: list[Unknown]) -> NativeFunction:
        def initialize_instance(args: list[Value], keywords: Bindings) -> None:
            # External mixins are assumed to forward their arguments.
            base = max(bases, key=has_stub)
            if not self.airflow.initialize_instance(instance, base, args, keywords):
                self.airflow.call_external(base, args, keywords)

        return NativeFunction(initialize_instance)

    def _call_base_init(self, base: External, args: list[Value], keywords: Bindings) -> None:
        if args and isinstance(args[0], Instance):
            self._build_external_init(args[0], [base]).call(args[1:], keywords)

    def _bind_member(self, receiver: Instance | Class, value: Value) -> Value:
        if isinstance(value, NativeFunction) and "override" in value.attributes and isinstance(receiver, Instance):
            return NativeFunction(self.bind_arguments(value, [receiver], {}).call, value.attributes)
        if not isinstance(value, Function) or "staticmethod" in value.decorators:
            return value
        if "classmethod" in value.decorators:
            return self.bind_arguments(value, [receiver.resolution_order[0]], {})
        if isinstance(receiver, Class):
            return value
        if "property" in value.decorators or "cached_property" in value.decorators:
            return self.call_value(value, [receiver], {})
        return NativeFunction(self.bind_arguments(value, [receiver], {}).call, value.attributes)

    def set_attribute(self, owner: Value, name: str, value: Value) -> None:
        if isinstance(owner, Module):
            self.write_entry(owner.names, name, value, is_name=True)
        elif isinstance(owner, Function):
            self.write_entry(owner.attributes, name, value)
        elif isinstance(owner, Instance | Class):
            has_default = any(isinstance(base, Class) and name in base.attributes for base in owner.resolution_order)
            self.write_entry(owner.attributes, name, value, is_name=not has_default)
