"""Evaluates expressions and assignments."""

import ast
import builtins
import operator
from collections.abc import Callable

from dagwatch.dag_analysis import builtin_methods, stdlib_stubs
from dagwatch.dag_analysis.interpreter_state import ControlFlow
from dagwatch.dag_analysis.objects import ObjectInterpreter
from dagwatch.dag_analysis.values import (
    UNKNOWN,
    UNKNOWN_ITEM,
    Bindings,
    Class,
    External,
    Function,
    Instance,
    Scope,
    Unknown,
    Value,
    concatenate_strings,
    get_items,
    get_possible_items,
    get_truth_value,
    join_values,
)


class ExpressionInterpreter(ObjectInterpreter):
    def evaluate_expression(self, node: ast.expr, scope: Scope) -> Value:
        self.consume_budget()
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return _resolve_name(node.id, scope)
            case ast.Call():
                return self._evaluate_call(node, scope)
            case ast.Attribute():
                return self.get_attribute(self.evaluate_expression(node.value, scope), node.attr)
            case ast.List():
                return self._evaluate_sequence(node.elts, scope)
            case ast.Tuple():
                return tuple(self._evaluate_sequence(node.elts, scope))
            case ast.Set():
                return stdlib_stubs.call_stdlib_function(
                    self, "builtins.set", [self._evaluate_sequence(node.elts, scope)], {}
                )
            case ast.Dict():
                result: Bindings = {}
                for key, value_node in zip(node.keys, node.values, strict=True):
                    if key is None:
                        self.update_dict(result, self.evaluate_expression(value_node, scope))
                    else:
                        result[self.to_key(self.evaluate_expression(key, scope))] = self.evaluate_expression(
                            value_node, scope
                        )
                return result
            case ast.JoinedStr():
                return self.limit_size(
                    concatenate_strings(
                        [self.limit_size(self.evaluate_expression(part, scope)) for part in node.values]
                    )
                )
            case ast.FormattedValue():
                value = self.evaluate_expression(node.value, scope)
                format_spec = self.evaluate_expression(node.format_spec, scope) if node.format_spec else ""
                return (
                    builtin_methods.format_value(self, value, format_spec)
                    if node.conversion in (-1, ord("s"))
                    else UNKNOWN
                )
            case ast.BinOp():
                return self._evaluate_operator_chain(node, scope)
            case ast.Subscript():
                container = self.evaluate_expression(node.value, scope)
                if isinstance(container, External) or (isinstance(container, Class) and container.enum_members is None):
                    # Such as Generic[T] or os.environ["NAME"].
                    return container
                return builtin_methods.get_item(
                    self, _unpack_named_tuple(container), self.evaluate_expression(node.slice, scope)
                )
            case ast.Slice():
                bounds = [
                    bound and self.evaluate_expression(bound, scope) for bound in (node.lower, node.upper, node.step)
                ]
                return builtin_methods.call_pure_function(self, slice, bounds, {})
            case ast.Compare():
                values = [self.evaluate_expression(operand, scope) for operand in (node.left, *node.comparators)]
                comparison_results = [
                    builtin_methods.compare_values(self, op, *values[index : index + 2])
                    for index, op in enumerate(node.ops)
                ]
                return False if False in comparison_results else join_values(comparison_results)
            case ast.BoolOp():
                return self._evaluate_short_circuit(node.values, isinstance(node.op, ast.Or), scope)
            case ast.UnaryOp(op=ast.Not()):
                truth_value = self.evaluate_condition(node.operand, scope)
                return UNKNOWN if truth_value is None else not truth_value
            case ast.UnaryOp(op=ast.USub()):
                return builtin_methods.call_pure_function(
                    self, operator.neg, [self.evaluate_expression(node.operand, scope)], {}
                )
            case ast.IfExp():
                truth_value = self.evaluate_condition(node.test, scope)
                if truth_value is None:
                    return join_values(
                        [self._evaluate_conditionally(operand, scope) for operand in (node.body, node.orelse)]
                    )
                return self.evaluate_expression(node.body if truth_value else node.orelse, scope)
            case ast.ListComp() | ast.GeneratorExp():
                return self._evaluate_comprehension(node.generators, node.elt, scope)
            case ast.SetComp():
                return stdlib_stubs.call_stdlib_function(
                    self, "builtins.set", [self._evaluate_comprehension(node.generators, node.elt, scope)], {}
                )
            case ast.DictComp(value=ast.expr() as value_node):
                pairs = self._evaluate_comprehension(node.generators, ast.Tuple([node.key, value_node]), scope)
                return stdlib_stubs.call_stdlib_function(self, "builtins.dict", [pairs], {})
            case ast.Lambda():
                return self.define_function("<lambda>", node, scope)
            case ast.NamedExpr():
                self.assign_target(node.target, value := self.evaluate_expression(node.value, scope), scope)
                return value
            case ast.Yield():
                scope.contexts = list(self.airflow.contexts)
                self.extend_list(scope.yielded_values, [node.value and self.evaluate_expression(node.value, scope)])
            case ast.YieldFrom():
                self.extend_list(scope.yielded_values, get_items(self.evaluate_expression(node.value, scope)))
        return UNKNOWN

    def evaluate_condition(self, node: ast.expr, scope: Scope) -> bool | None:
        return get_truth_value(self.limit_size(self.evaluate_expression(node, scope)))

    def define_function(self, name: str, node: ast.FunctionDef | ast.Lambda, scope: Scope) -> Function:
        signature = node.args
        positional = zip(
            reversed([*signature.posonlyargs, *signature.args]), reversed(signature.defaults), strict=False
        )
        pairs = [*positional, *zip(signature.kwonlyargs, signature.kw_defaults, strict=True)]
        defaults = {arg.arg: self.evaluate_expression(value, scope) for arg, value in pairs if value}
        return Function({"__name__": name}, node, scope, defaults)

    def apply_binary_operator(self, op: ast.operator, left: Value, right: Value) -> Value:
        if isinstance(op, ast.RShift | ast.LShift):
            self.airflow.propagate_dag(left, right)
            return right
        return builtin_methods.apply_binary_operator(self, op, left, right)

    def set_name(self, name: str, value: Value, scope: Scope) -> None:
        self.write_entry(scope.declaring_scopes.get(name, scope).names, name, value, is_name=True)

    def assign_target(self, target: ast.expr, value: Value, scope: Scope) -> None:
        match target:
            case ast.Name():
                self.set_name(target.id, value, scope)
            case ast.Attribute():
                self.set_attribute(self.evaluate_expression(target.value, scope), target.attr, value)
            case ast.Subscript():
                container, key = (
                    self.evaluate_expression(target.value, scope),
                    self.evaluate_expression(target.slice, scope),
                )
                if isinstance(container, dict):
                    self.update_dict(container, {self.to_key(key): value})
                    if "__file__" in container and isinstance(value, Unknown):
                        self.airflow.dag_ids.append(UNKNOWN)
                elif isinstance(container, list):
                    is_known = (
                        isinstance(key, int) and -len(container) <= key < len(container) and not self.is_conditional
                    )
                    container[key if is_known else slice(None)] = value if is_known else get_items(UNKNOWN)
            case ast.Tuple() | ast.List():
                items = get_items(self.limit_size(_unpack_named_tuple(value)))
                star_index = next(
                    (index for index, element in enumerate(target.elts) if isinstance(element, ast.Starred)), None
                )
                if star_index is not None and UNKNOWN_ITEM not in items:
                    end = len(items) - len(target.elts) + star_index + 1
                    items[star_index:end] = [items[star_index:end]]
                if UNKNOWN_ITEM in items or len(items) != len(target.elts):
                    items = [UNKNOWN] * len(target.elts)
                for element, item in zip(target.elts, items, strict=True):
                    self.assign_target(element.value if isinstance(element, ast.Starred) else element, item, scope)

    def run_loop(self, target: ast.expr, iterable: Value, scope: Scope, body: Callable[[], ControlFlow]) -> ControlFlow:
        """Runs a for loop. The body runs once if `iterable` is unknown."""
        items = get_items(iterable)
        self.consume_budget(len(items))
        may_skip = UNKNOWN_ITEM in items
        flow = ControlFlow.RAISE
        for item in get_possible_items(items):

            def run_iteration(value: Value = item) -> ControlFlow:
                self.assign_target(target, value, scope)
                return body()

            iteration_flow = self.run_optional_branch(run_iteration) if may_skip else run_iteration()
            flow |= iteration_flow & (ControlFlow.BREAK | ControlFlow.RETURN)
            if not iteration_flow & (ControlFlow.NEXT | ControlFlow.CONTINUE):
                return flow
            may_skip |= bool(flow)
        return flow | ControlFlow.NEXT

    def _evaluate_operator_chain(self, node: ast.BinOp, scope: Scope) -> Value:
        # Iterative, because a chain such as `a >> b >> c ...` can exceed Python's recursion limit.
        operations = [node]
        while isinstance(left := operations[-1].left, ast.BinOp):
            operations.append(left)
        value = self.evaluate_expression(left, scope)
        for operation in reversed(operations):
            value = self.apply_binary_operator(operation.op, value, self.evaluate_expression(operation.right, scope))
        return value

    def _evaluate_sequence(self, nodes: list[ast.expr], scope: Scope) -> list[Value]:
        items = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += get_items(self.limit_size(_unpack_named_tuple(self.evaluate_expression(node.value, scope))))
            else:
                items.append(self.evaluate_expression(node, scope))
        return items

    def _evaluate_call(self, node: ast.Call, scope: Scope) -> Value:
        callee = self.evaluate_expression(node.func, scope)
        if isinstance(callee, External):
            if callee.name == "builtins.super":
                return _resolve_name("<super>", scope)
            if callee.name in ("builtins.globals", "builtins.locals"):
                return (scope.module if callee.last_name == "globals" else scope).names
        args = self._evaluate_sequence(node.args, scope)
        keywords: Bindings = {}
        for keyword in node.keywords:
            value = self.evaluate_expression(keyword.value, scope)
            if keyword.arg:
                keywords[keyword.arg] = value
            else:
                keywords |= value if isinstance(self.limit_size(value), dict) else {UNKNOWN_ITEM: UNKNOWN}
        if scope.file == self.file:
            self.line = node.lineno
        return self.call_value(callee, args, keywords)

    def _evaluate_conditionally(self, node: ast.expr, scope: Scope) -> Value:
        results = []

        def evaluate_branch() -> ControlFlow:
            results.append(self.evaluate_expression(node, scope))
            return ControlFlow.NEXT

        self.run_optional_branch(evaluate_branch)
        return results[0]

    def _evaluate_short_circuit(self, nodes: list[ast.expr], stop_value: bool, scope: Scope) -> Value:
        is_known = True
        for node in nodes:
            value = self.evaluate_expression(node, scope) if is_known else self._evaluate_conditionally(node, scope)
            truth_value = get_truth_value(self.limit_size(value))
            if truth_value is stop_value:
                # `unknown and False` is false for any value of the unknown operand.
                return value if is_known or value is False else UNKNOWN
            is_known &= truth_value is not None or node is nodes[-1]
        return value if is_known else UNKNOWN

    def _evaluate_comprehension(
        self, loops: list[ast.comprehension], element: ast.expr, outer_scope: Scope
    ) -> list[Value]:
        scope = Scope(outer_scope.file, outer_scope)
        results: list[Value] = []

        def run_nested_loop(depth: int) -> ControlFlow:
            if depth == len(loops):
                self.extend_list(results, self._evaluate_sequence([element], scope))
                return ControlFlow.NEXT
            loop = loops[depth]

            def run_iteration() -> ControlFlow:
                truth_values = [self.evaluate_condition(condition, scope) for condition in loop.ifs]
                if False in truth_values:
                    return ControlFlow.NEXT
                return (
                    self.run_optional_branch(lambda: run_nested_loop(depth + 1))
                    if None in truth_values
                    else run_nested_loop(depth + 1)
                )

            return self.run_loop(loop.target, self.evaluate_expression(loop.iter, scope), scope, run_iteration)

        run_nested_loop(0)
        return results


def _resolve_name(name: str, scope: Scope) -> Value:
    for enclosing_scope in scope.iter_scope_chain():
        if name in enclosing_scope.names:
            return enclosing_scope.names[name]
    if hasattr(builtins, name):
        return External(name=f"builtins.{name}")
    # The name may come from an `import *` of a module whose source is unavailable.
    return External(name=f"{scope.module.names.get('<star>', '')}.{name}")


def _unpack_named_tuple(value: Value) -> Value:
    class_value = value.resolution_order[0] if isinstance(value, Instance) and value.resolution_order else None
    if isinstance(class_value, Class) and class_value.has_external_base("NamedTuple"):
        return tuple(value.attributes.get(name, UNKNOWN) for name in class_value.field_names)
    return value
