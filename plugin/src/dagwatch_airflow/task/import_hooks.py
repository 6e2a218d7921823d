"""Runs callbacks when a task imports a provider module. Importing all of them eagerly would cost each task seconds."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from dagwatch_airflow.error_handling import log_exceptions

_pending_callbacks: dict[str, list[Callable[[Any], None]]] = {}


def register_import_callback(module_name: str, callback: Callable[[Any], None]) -> None:
    if module_name in sys.modules:
        with log_exceptions(f"tag the queries of {module_name}"):
            callback(sys.modules[module_name])
        return
    _pending_callbacks.setdefault(module_name, []).append(callback)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class _CallbackFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in _pending_callbacks else None
        if spec and spec.loader:
            exec_module = spec.loader.exec_module

            def execute_with_callbacks(module: ModuleType) -> None:
                exec_module(module)
                for callback in _pending_callbacks.pop(module.__name__, []):
                    register_import_callback(module.__name__, callback)

            spec.loader.exec_module = execute_with_callbacks  # type: ignore[method-assign]
        return spec


_FINDER = _CallbackFinder()
