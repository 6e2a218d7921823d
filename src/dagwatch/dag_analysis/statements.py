"""The top layer of the interpreter, which runs statements and imports."""

import ast
import posixpath
from functools import partial

from dagwatch.dag_analysis import builtin_methods
from dagwatch.dag_analysis.expressions import ExpressionInterpreter
from dagwatch.dag_analysis.import_resolution import ModuleResolver
from dagwatch.dag_analysis.interpreter_state import ControlFlow
from dagwatch.dag_analysis.values import (
    MODULE_NAME,
    UNKNOWN,
    Bindings,
    Class,
    External,
    Function,
    Instance,
    Module,
    NativeFunction,
    Scope,
    Unknown,
    Value,
    get_items,
    join_values,
)

MAX_WHILE_ITERATIONS = 1_000
_NON_POSITIONAL_OPTIONS = ("init=False", "kw_only=True")


class Interpreter(ExpressionInterpreter):
    """Interprets one file and its imports. Airflow parses each file in a separate process, so no state is shared."""

    def __init__(self, resolver: ModuleResolver) -> None:
        super().__init__()
        self._resolver = resolver
        self._loaded_modules: dict[str, Module] = {}

    def run_file(self, file: str, tree: ast.Module, module: Module | None = None) -> None:
        scope = Scope(file, names=module.names if module else {})
        scope.names |= {"__file__": file, "__name__": MODULE_NAME}
        importer_position = self.file, self.line
        self.file = file
        self._run_block(tree.body, scope)
        self.file, self.line = importer_position

    def run_body(self, function: Function, scope: Scope) -> Value:
        if isinstance(function.node, ast.Lambda):
            return self.evaluate_expression(function.node.body, scope)
        flow = self._run_block(function.node.body, scope)
        if "contextmanager" in function.decorators:
            open_contexts = scope.contexts[len(self.airflow.contexts) :]
            return Instance(
                [],
                {
                    "__enter__": NativeFunction(
                        lambda *_: self.airflow.restore_contexts(open_contexts, join_values(scope.yielded_values))
                    )
                },
            )
        if scope.yielded_values:
            return scope.yielded_values
        return join_values([*scope.return_values, None] if ControlFlow.NEXT in flow else scope.return_values)

    def call_value(self, callee: Value, args: list[Value], keywords: Bindings) -> Value:
        match callee, args:
            case External(name="importlib.import_module"), [str(name)]:
                if (root := self._resolver.find_import_root(name, self.file)) is not None:
                    return self._load_module(root + name.replace(".", "/"))
        return super().call_value(callee, args, keywords)

    def _run_block(self, body: list[ast.stmt], scope: Scope) -> ControlFlow:
        for index, statement in enumerate(body):
            flow = self._run_statement(statement, scope)
            if ControlFlow.NEXT not in flow:
                return flow
            if flow is not ControlFlow.NEXT:
                return self.run_branches(
                    partial(self._run_block, body[index + 1 :], scope),
                    partial(ControlFlow.__xor__, flow, ControlFlow.NEXT),
                )
        return ControlFlow.NEXT

    def _run_statement(self, node: ast.stmt, scope: Scope) -> ControlFlow:
        self.consume_budget()
        match node:
            case ast.Assign():
                value = self.evaluate_expression(node.value, scope)
                for target in node.targets:
                    self.assign_target(target, value, scope)
            case ast.Expr():
                self.evaluate_expression(node.value, scope)
            case ast.Import():
                self._run_import(node, scope)
            case ast.ImportFrom():
                self._run_import_from(node, scope)
            case ast.FunctionDef():
                self._bind_definition(node, self.define_function(node.name, node, scope), scope)
            case ast.Return():
                scope.return_values.append(node.value and self.evaluate_expression(node.value, scope))
                return ControlFlow.RETURN
            case ast.If():
                truth_value = self.evaluate_condition(node.test, scope)
                if truth_value is None:
                    return self.run_branches(
                        *(partial(self._run_block, candidate, scope) for candidate in (node.body, node.orelse))
                    )
                return self._run_block(node.body if truth_value else node.orelse, scope)
            case ast.With():
                return self._run_with(node, scope)
            case ast.For():
                body = partial(self._run_block, node.body, scope)
                return self._finish_loop(
                    node, self.run_loop(node.target, self.evaluate_expression(node.iter, scope), scope, body), scope
                )
            case ast.While():
                return self._finish_loop(node, self._run_while(node, scope), scope)
            case ast.ClassDef():
                class_value = Class({"__name__": node.name})
                bases = [self.evaluate_expression(base, scope) for base in node.bases]
                self._run_block(node.body, Scope(scope.file, scope, class_value.attributes, owner_class=class_value))
                self.finish_class(class_value, bases)
                self._bind_definition(node, class_value, scope)
            case ast.AnnAssign():
                if (
                    scope.owner_class
                    and isinstance(node.target, ast.Name)
                    and "ClassVar" not in ast.dump(node.annotation)
                ):
                    scope.owner_class.field_names.append(node.target.id)
                    if any(
                        ast.unparse(candidate) in _NON_POSITIONAL_OPTIONS
                        for candidate in getattr(node.value, "keywords", ())
                    ):
                        scope.owner_class.non_positional_fields.add(node.target.id)
                if node.value:
                    self.assign_target(node.target, self.evaluate_expression(node.value, scope), scope)
            case ast.AugAssign():
                left, right = self.evaluate_expression(node.target, scope), self.evaluate_expression(node.value, scope)
                if isinstance(left, list) and isinstance(node.op, ast.Add):
                    self.extend_list(left, get_items(right))
                else:
                    self.assign_target(node.target, self.apply_binary_operator(node.op, left, right), scope)
            case ast.Try() | ast.TryStar():
                return self._run_try(node, scope)
            case ast.Match():
                return self._run_match(self.evaluate_expression(node.subject, scope), node.cases, scope)
            case ast.Global():
                scope.declaring_scopes |= dict.fromkeys(node.names, scope.module)
            case ast.Nonlocal():
                for name in node.names:
                    scope.declaring_scopes[name] = next(
                        (candidate for candidate in scope.iter_scope_chain() if name in candidate.names), scope
                    )
            case ast.Delete():
                for target in node.targets:
                    if isinstance(target, ast.Subscript):
                        container = self.evaluate_expression(target.value, scope)
                        self.call_value(
                            self.get_attribute(container, "pop"), [self.evaluate_expression(target.slice, scope)], {}
                        )
            case ast.Raise():
                return ControlFlow.RAISE
            case ast.Break():
                return ControlFlow.BREAK
            case ast.Continue():
                return ControlFlow.CONTINUE
        return ControlFlow.NEXT

    def _bind_definition(self, node: ast.FunctionDef | ast.ClassDef, value: Value, scope: Scope) -> None:
        for decorator in reversed(node.decorator_list):
            if isinstance(decorator, ast.Attribute) and decorator.attr in ("setter", "deleter"):
                return
            value = self.apply_decorator(self.evaluate_expression(decorator, scope), value)
        self.set_name(node.name, value, scope)

    def _run_with(self, node: ast.With, scope: Scope) -> ControlFlow:
        depth = len(self.airflow.contexts)
        for item in node.items:
            value, context_count = self.evaluate_expression(item.context_expr, scope), len(self.airflow.contexts)
            is_interpreted = isinstance(value, Instance) and value.role is None
            if is_interpreted:
                value = self.call_value(self.get_attribute(value, "__enter__"), [], {})
            # An interpreted __enter__ has already pushed the contexts that it opens.
            if not is_interpreted or (
                len(self.airflow.contexts) == context_count
                and (isinstance(value, Unknown) or getattr(value, "role", None))
            ):
                self.airflow.enter_context(value)
            if item.optional_vars:
                self.assign_target(item.optional_vars, value, scope)
        flow = self._run_block(node.body, scope)
        del self.airflow.contexts[depth:]
        return flow

    def _run_while(self, node: ast.While, scope: Scope) -> ControlFlow:
        flow = ControlFlow.NEXT
        for _ in range(MAX_WHILE_ITERATIONS):
            truth_value = self.evaluate_condition(node.test, scope)
            if truth_value is False:
                return ControlFlow.NEXT
            if truth_value is None:
                break
            flow = self._run_block(node.body, scope)
            if not flow & (ControlFlow.NEXT | ControlFlow.CONTINUE):
                return flow
            if flow & (ControlFlow.BREAK | ControlFlow.RETURN):
                break
        return (flow | self.run_optional_branch(partial(self._run_block, node.body, scope))) & ~ControlFlow.CONTINUE

    def _finish_loop(self, node: ast.For | ast.While, flow: ControlFlow, scope: Scope) -> ControlFlow:
        result_flow = flow & ControlFlow.RETURN
        if ControlFlow.NEXT in flow:
            run_else_block = partial(self._run_block, node.orelse, scope)
            result_flow |= run_else_block() if flow is ControlFlow.NEXT else self.run_optional_branch(run_else_block)
        return result_flow | ControlFlow.NEXT if ControlFlow.BREAK in flow else result_flow

    def _run_try(self, node: ast.Try | ast.TryStar, scope: Scope) -> ControlFlow:
        run_try_block = partial(self._run_block, [*node.body, *node.orelse], scope)
        # Imports are assumed to succeed, because their fallback is for a different or missing Airflow version.
        has_only_imports = isinstance(node.body[0], ast.Import | ast.ImportFrom) and not any(
            isinstance(child, ast.Call) for statement in node.body for child in ast.walk(statement)
        )
        if has_only_imports or not node.handlers:
            flow = run_try_block()
        else:
            flow = self.run_branches(
                run_try_block, *(partial(self._run_block, handler.body, scope) for handler in node.handlers)
            )
        finally_flow = self._run_block(node.finalbody, scope)
        return flow if finally_flow is ControlFlow.NEXT else finally_flow

    def _run_match(self, subject: Value, cases: list[ast.match_case], scope: Scope) -> ControlFlow:
        for index, case in enumerate(cases):
            truth_value: Value = UNKNOWN
            if isinstance(case.pattern, ast.MatchValue):
                truth_value = builtin_methods.compare_values(
                    self, ast.Eq(), subject, self.evaluate_expression(case.pattern.value, scope)
                )
            elif isinstance(case.pattern, ast.MatchAs) and case.pattern.pattern is None:
                truth_value = True
            for child in ast.walk(case.pattern):
                if isinstance(child, ast.MatchAs | ast.MatchStar) and child.name:
                    self.set_name(child.name, UNKNOWN, scope)
            if truth_value is True and case.guard is None:
                return self._run_block(case.body, scope)
            if truth_value is not False:
                run_remaining_cases = partial(self._run_match, subject, cases[index + 1 :], scope)
                return self.run_branches(partial(self._run_block, case.body, scope), run_remaining_cases)
        return ControlFlow.NEXT

    def _run_import(self, node: ast.Import, scope: Scope) -> None:
        for alias in node.names:
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            root = self._resolver.find_import_root(alias.name, scope.file)
            module = External(name=name) if root is None else self._load_module(root + name.replace(".", "/"))
            self.set_name(alias.asname or name, module, scope)

    def _run_import_from(self, node: ast.ImportFrom, scope: Scope) -> None:
        name = node.module or ""
        module: Value = External(name=name)
        if node.level:
            stem = posixpath.normpath(posixpath.join(scope.file, *[".."] * node.level, *name.split(".")))
            if not name or self._resolver.has_module(stem):
                module = self._load_module("" if stem == "." else stem)
        elif (root := self._resolver.find_import_root(name, scope.file)) is not None:
            module = self._load_module(root + name.replace(".", "/"))
        elif (
            relocated_stem := self._resolver.find_relocated_module(name, [alias.name for alias in node.names])
        ) is not None:
            module = self._load_module(relocated_stem)
        for alias in node.names:
            if alias.name != "*":
                self.set_name(alias.asname or alias.name, self.get_attribute(module, alias.name), scope)
            elif isinstance(module, Module):
                self.consume_budget(len(module.names) // 5)
                for key, value in list(module.names.items()):
                    if isinstance(key, str) and not key.startswith("_"):
                        self.set_name(key, value, scope)
            else:
                self.set_name("<star>", name, scope)

    def load_submodule(self, package: Module, name: str) -> Value:
        stem = posixpath.join(package.stem, name)
        if self._resolver.has_module(stem):
            return self._load_module(stem)
        return External(name=f"<{posixpath.basename(package.stem)}>.{name}")

    def _load_module(self, stem: str) -> Module:
        if stem not in self._loaded_modules:
            module = self._loaded_modules[stem] = Module(stem, {})
            if (file := self._resolver.find_file(stem)) and (tree := self._resolver.parse_imported_file(file)):
                # A module is loaded only once, so its writes must not be rolled back with the importing branch.
                journals, self._journals = self._journals, []
                self.run_file(file, tree, module)
                self._journals = journals
        return self._loaded_modules[stem]
