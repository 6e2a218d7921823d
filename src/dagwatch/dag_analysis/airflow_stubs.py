"""Models the parse-time behavior of Airflow's classes and decorators."""

import ast
import itertools
import re
import sys
from dataclasses import dataclass, field
from functools import lru_cache

from dagwatch.dag_analysis.interpreter_state import InterpreterState
from dagwatch.dag_analysis.values import (
    UNKNOWN,
    UNKNOWN_ITEM,
    Bindings,
    Class,
    External,
    Function,
    Instance,
    NativeFunction,
    Unknown,
    Value,
    concatenate_strings,
    get_items,
    get_possible_items,
    get_truth_value,
    to_string,
)

_ROLES = {
    "DAG": "dag",
    "TaskGroup": "group",
    "TriggerDagRunOperator": "trigger",
    "ExternalTaskSensor": "sensor",
    "ExternalTaskMarker": "marker",
}
_POSITIONAL_PARAMETERS = {
    "dag": ["dag_id"],
    "group": ["group_id", "prefix_group_id", "parent_group", "dag"],
    "trigger": ["trigger_dag_id"],
    "sensor": ["external_dag_id", "external_task_id"],
    "marker": ["external_dag_id", "external_task_id"],
}
_DECORATOR = re.compile(r"airflow\.(\w+\.)*(dag|task_group|setup|teardown|task(\.[a-z_]+)?)")
_EXECUTION_METHODS = ("pre_execute", "execute", "poke")
_OPERATOR = re.compile(r"(Operator|Sensor|Marker)(Async)?$")
_BASE_OPERATOR = External(name="airflow.BaseOperator")
_NON_FACTORY_MODULES = sys.stdlib_module_names | {
    "airflow",
    "pendulum",
    "dateutil",
    "pytz",
    "yaml",
    "kubernetes",
    "docker",
}


@dataclass(frozen=True)
class TaskDefinition:
    instance: Instance
    file: str
    line: int
    # False if the task may not exist, if its class is known only by name, or if it may change its target.
    is_certain: bool


@dataclass
class AirflowStub:
    interpreter: InterpreterState
    # An Unknown entry represents DAGs that code with unavailable source may have created.
    dag_ids: list[str | Unknown] = field(default_factory=list)
    tasks: list[TaskDefinition] = field(default_factory=list)
    # DAGs to which such code may have added tasks.
    incomplete_dags: list[Instance] = field(default_factory=list)
    # The values of the enclosing `with` statements, innermost last.
    contexts: list[Value] = field(default_factory=list)
    _id_collision_counts: dict[tuple[int, str], int] = field(default_factory=dict)

    def enter_context(self, value: Value) -> None:
        is_non_factory = isinstance(value, External) and _is_non_factory(value)
        if not isinstance(value, Unknown) and not (isinstance(value, Instance) and value.role):
            value = UNKNOWN
        self.contexts.append(None if is_non_factory else value)

    def restore_contexts(self, contexts: list[Value], result: Value) -> Value:
        self.contexts += contexts
        return result

    def _exit_context(self, instance: Instance) -> None:
        self.contexts[:] = [None if context is instance else context for context in self.contexts]

    def _get_current_context(self, role: str) -> Value:
        """Returns the innermost DAG or group. Without a DAG, the outermost unresolved context is assumed to be one."""
        roles = [context.role if isinstance(context, Instance) else context and "opaque" for context in self.contexts]
        if "dag" not in roles and "opaque" in roles:
            outermost_index = roles.index("opaque")
            if "group" not in getattr(self.contexts[outermost_index], "name", "").lower():
                roles[outermost_index] = "dag"
        for context, context_role in zip(reversed(self.contexts), reversed(roles), strict=True):
            if context_role == role or (role == "group" and context_role == "opaque"):
                return context
            if context_role == "dag":
                break
        return None

    def call_external(self, callee: Unknown, args: list[Value], keywords: Bindings) -> Value:
        """Models a call to a callable whose source is unavailable."""
        name = callee.name if isinstance(callee, External) else ""
        if is_decorator(callee):
            return self._apply_decorator(name, args, keywords)
        if name.endswith((".chain", ".chain_linear", ".cross_downstream")) and name.startswith("airflow."):
            return self.propagate_dag(*args)
        if name.endswith(("DagContext.get_current_dag", "DagContext.get_current")):
            return self._get_current_context("dag")
        if name.endswith(".partial") and "task_id" in keywords:
            return self.build_partial_operator(External(name=name.removesuffix(".partial")), keywords)
        instance = Instance([callee])
        if self.initialize_instance(instance, callee, args, keywords):
            return instance
        if not (isinstance(callee, External) and _is_non_factory(callee)):
            self.record_unresolved_call(name, args, keywords)
        return External(name=f"{name}()"[-200:]) if name else UNKNOWN

    def record_unresolved_call(self, name: str, args: list[Value], keywords: Bindings) -> None:
        """Records the DAGs and tasks that a call to unavailable code might have created."""
        arguments = [*args, *keywords.values()]
        dags = [value for value in [*arguments, *self.contexts] if isinstance(value, Instance) and value.role == "dag"]
        self.incomplete_dags += dags
        self.propagate_dag(UNKNOWN, *arguments)
        if not dags:
            self.dag_ids += [value for value in arguments if isinstance(value, str)]
            takes_globals = any(isinstance(value, dict) and "__file__" in value for value in arguments)
            if takes_globals or "dag_id" in keywords or re.search("dag|factory|pipeline|workflow", name.lower()):
                self.dag_ids.append(UNKNOWN)

    def initialize_instance(self, instance: Instance, base: Unknown, args: list[Value], keywords: Bindings) -> bool:
        """Models `base.__init__` if `base` is a DAG, task group or operator. Returns whether it is one."""
        last_name = base.last_name if isinstance(base, External) else ""
        role = _ROLES.get(last_name) or _infer_role(last_name, keywords)
        if role is None:
            return False
        arguments = dict(zip(_POSITIONAL_PARAMETERS.get(role, []), args, strict=False)) | keywords
        instance.role = role
        attributes = instance.attributes
        if role == "dag":
            attributes |= arguments | {"dag_id": to_string(arguments.get("dag_id")), "<file>": self.interpreter.file}
            if isinstance(defaults := arguments.get("default_args"), dict):
                attributes["default_args"] = self.interpreter.limit_size(dict(defaults))
            self.dag_ids.append(attributes["dag_id"])
            return True
        dag, group, defaults = self._resolve_parents(arguments)
        if role == "group":
            arguments["default_args"] = defaults
        else:
            arguments = defaults | arguments
            dag = dag or defaults.get("dag")
        id_parameter = "group_id" if role == "group" else "task_id"
        object_id = _build_child_id(group, to_string(arguments.get(id_parameter)))
        if isinstance(object_id, str):
            collision_key = (id(dag), object_id)
            collision_count = self._id_collision_counts[collision_key] = (
                self._id_collision_counts.get(collision_key, -1) + 1
            )
            if collision_count and arguments.get("add_suffix_on_collision"):
                object_id = f"{object_id}__{collision_count}"
        attributes |= arguments | {
            "dag": dag,
            id_parameter: object_id,
            "dag_id": _get_instance_attribute(dag, "dag_id") or UNKNOWN,
        }
        if role != "group":
            self.interpreter.consume_budget(len(get_items(attributes.get("external_task_ids"))))
            is_certain = last_name in _ROLES and not self.interpreter.is_conditional
            has_static_target = role == "task" or not _has_runtime_target(instance)
            self.tasks.append(
                TaskDefinition(instance, self.interpreter.file, self.interpreter.line, is_certain and has_static_target)
            )
            if not (is_certain or _OPERATOR.search(last_name)):
                # A helper function that takes a task_id may create arbitrary tasks.
                self.record_unresolved_call("", [dag], {})
        return True

    def _resolve_parents(self, arguments: Bindings) -> tuple[Value, Value, Bindings]:
        """Returns the DAG, the task group and the merged `default_args` of a new task or group."""
        group = arguments.get("task_group") or arguments.get("parent_group") or self._get_current_context("group")
        dag = (
            arguments.get("dag")
            or self._get_current_context("dag")
            or _get_instance_attribute(group, "dag")
            or (UNKNOWN if UNKNOWN_ITEM in arguments else None)
        )
        merged: Bindings = {}
        for owner in (dag, group, Instance([], arguments)):
            if isinstance(defaults := _get_instance_attribute(owner, "default_args"), dict):
                self.interpreter.consume_budget(len(defaults) // 10)
                merged |= defaults
        return dag, group, merged

    def get_default_args(self, function: Function, keywords: Bindings) -> Bindings:
        """Airflow fills the named parameters of every operator's `__init__` from `default_args`."""
        owner = function.scope.owner_class
        if not owner or function.attributes["__name__"] != "__init__":
            return {}
        is_operator = any(isinstance(base, External) and _OPERATOR.search(base.name) for base in owner.resolution_order)
        return self._resolve_parents(keywords)[2] if is_operator else {}

    def get_attribute(self, instance: Instance, name: str) -> Value:
        if name in ("set_upstream", "set_downstream", "add_task", "add_tasks"):
            return NativeFunction(lambda args, keywords: self.propagate_dag(instance, *args, *keywords.values()))
        if name == "__enter__":
            return NativeFunction(lambda *_: self.restore_contexts([instance], instance))
        if name == "__exit__":
            return NativeFunction(lambda *_: self._exit_context(instance))
        if name == "task" and instance.role == "dag":
            return self.interpreter.bind_arguments(External(name="airflow.decorators.task"), [], {"dag": instance})
        return instance if name == "operator" else External(name=f"airflow.<object>.<{name}>")

    def propagate_dag(self, *values: Value) -> None:
        """Assigns each task that has no DAG to the DAG of a related task."""
        items = [item for value in values for item in (value if isinstance(value, list | tuple) else [value])]
        self.interpreter.consume_budget(len(items))
        instances = [item for item in items if isinstance(item, Instance) and item.role]
        dags = [item if item.role == "dag" else item.attributes["dag"] for item in instances]
        fallback = UNKNOWN if any(isinstance(item, Unknown) for item in [*items, *dags]) else None
        dag = next((item for item in dags if isinstance(item, Instance)), fallback)
        for instance in instances:
            if instance.role != "dag" and not isinstance(instance.attributes["dag"], Instance):
                instance.attributes["dag"] = dag

    def build_partial_operator(self, operator: Value, partial_keywords: Bindings) -> NativeFunction:
        """Models a mapped task as one task for each argument combination, all with the same task_id."""

        def build_tasks(keyword_sets: list[Value]) -> Value:
            tasks = [
                self.interpreter.call_value(operator, [], partial_keywords | keyword_set)
                for keyword_set in keyword_sets
            ]
            return tasks[0] if tasks else self.call_external(_BASE_OPERATOR, [], partial_keywords)

        def expand_product(_: list[Value], keywords: Bindings) -> Value:
            keyword_sets = []
            for values in itertools.product(*map(get_possible_items, keywords.values())):
                self.interpreter.consume_budget(10)
                keyword_sets.append(dict(zip(keywords, values, strict=True)))
            return build_tasks(keyword_sets)

        def expand_kwargs(args: list[Value], _: Bindings) -> Value:
            return build_tasks(
                [
                    keyword_set if isinstance(keyword_set, dict) else {UNKNOWN_ITEM: UNKNOWN}
                    for keyword_set in get_possible_items(args and args[0])
                ]
            )

        return NativeFunction(
            lambda *_: UNKNOWN,
            {"expand": NativeFunction(expand_product), "expand_kwargs": NativeFunction(expand_kwargs)},
        )

    def _apply_decorator(self, name: str, args: list[Value], options: Bindings) -> Value:
        kind = name.rpartition(".")[2]
        if kind in ("run_if", "skip_if"):
            return NativeFunction(lambda decorated, _: decorated[0] if decorated else UNKNOWN)
        if args and isinstance(args[0], NativeFunction):
            return args[0]
        if args and isinstance(args[0], Function):
            return self._wrap_function(kind, args[0], options)
        if args and kind in ("dag", "task_group"):
            options = options | {"dag_id" if kind == "dag" else "group_id": args[0]}
        return self.interpreter.bind_arguments(External(name=name), [], options)

    def _wrap_function(self, kind: str, function: Function, options: Bindings) -> NativeFunction:
        class_name, id_parameter = {"dag": ("DAG", "dag_id"), "task_group": ("TaskGroup", "group_id")}.get(
            kind, ("BaseOperator", "task_id")
        )

        def call_decorated(args: list[Value], keywords: Bindings) -> Value:
            object_id = (
                options.get(id_parameter, UNKNOWN if UNKNOWN_ITEM in options else None)
                or function.attributes["__name__"]
            )
            instance = self.call_external(
                External(name=f"airflow.{class_name}"),
                [],
                options | {id_parameter: object_id, "add_suffix_on_collision": True},
            )
            if id_parameter == "task_id":
                # The body runs in a worker, not when the file is parsed.
                return instance
            if kind == "dag":
                # Its arguments become params, which each run may set.
                args, keywords = [], {UNKNOWN_ITEM: UNKNOWN}
            self.contexts.append(instance)
            result = self.interpreter.call_value(function, args, keywords)
            self.contexts.pop()
            return instance if kind == "dag" or result is None else result

        def build_mapping_methods(partial_keywords: Bindings) -> Bindings:
            return {
                "expand": NativeFunction(
                    lambda _, keywords: call_decorated([], partial_keywords | dict.fromkeys(keywords, UNKNOWN))
                ),
                "expand_kwargs": NativeFunction(
                    lambda *_: call_decorated([], partial_keywords | {UNKNOWN_ITEM: UNKNOWN})
                ),
                "partial": NativeFunction(
                    lambda _, keywords: NativeFunction(
                        call_decorated, build_mapping_methods(partial_keywords | keywords)
                    )
                ),
                "override": NativeFunction(lambda _, keywords: self._wrap_function(kind, function, options | keywords)),
            }

        return NativeFunction(call_decorated, build_mapping_methods({}))


def is_decorator(value: Value) -> bool:
    return isinstance(value, External) and bool(_DECORATOR.fullmatch(value.name))


def has_stub(base: Unknown) -> bool:
    return isinstance(base, External) and base.last_name in _ROLES


def _is_non_factory(value: External) -> bool:
    if value.name.startswith(("builtins.exec", "builtins.eval", "builtins.__import__", "importlib.")):
        return False
    return value.name.partition(".")[0] in _NON_FACTORY_MODULES


def _infer_role(class_name: str, keywords: Bindings) -> str | None:
    """Infers the role of a subclass whose source is unavailable, such as one from a plugin."""
    # An operator that takes a connection id targets another Airflow deployment.
    if not any(str(key).endswith("conn_id") for key in keywords):
        if "trigger_dag_id" in keywords and "TriggerDagRun" in class_name:
            return "trigger"
        if "external_dag_id" in keywords and (kind := re.search(r"ExternalTask\w*(Sensor|Marker)", class_name)):
            return kind[1].lower()
    return "task" if "task_id" in keywords or class_name.endswith(("Operator", "Sensor")) else None


def _has_runtime_target(instance: Instance) -> bool:
    """A subclass that sets its target at run time is usually constructed with a placeholder."""
    methods = [
        base.attributes.get(name)
        for base in instance.resolution_order
        if isinstance(base, Class)
        for name in _EXECUTION_METHODS
    ]
    return any(_has_target_assignment(method.node) for method in methods if isinstance(method, Function))


@lru_cache(maxsize=64)
def _has_target_assignment(method: ast.AST) -> bool:
    assigned_attributes = (
        node.attr for node in ast.walk(method) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    )
    return any(
        name in _POSITIONAL_PARAMETERS["trigger"] + _POSITIONAL_PARAMETERS["sensor"] for name in assigned_attributes
    )


def _get_instance_attribute(owner: Value, name: str) -> Value:
    return owner.attributes.get(name) if isinstance(owner, Instance) else owner and UNKNOWN


def _build_child_id(group: Value, label: str | Unknown) -> Value:
    if group is None:
        return label
    if not isinstance(group, Instance) or group.role != "group":
        return UNKNOWN
    has_prefix = get_truth_value(group.attributes.get("prefix_group_id", True))
    if has_prefix is None:
        return UNKNOWN
    return concatenate_strings([to_string(group.attributes["group_id"]), ".", label]) if has_prefix else label
