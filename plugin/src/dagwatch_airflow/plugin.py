"""The plugin's Airflow entry point. Importing it starts no thread and opens no connection."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from airflow.plugins_manager import AirflowPlugin

from dagwatch_airflow.error_handling import log_exceptions
from dagwatch_airflow.listener import listener
from dagwatch_airflow.versions import AIRFLOW_VERSION_INFO


def _load_lineage_readers() -> list[Any]:
    """Hooks report the SQL that they run only if a plugin has registered a lineage reader."""
    if AIRFLOW_VERSION_INFO >= (2, 10):
        with log_exceptions("register the hook lineage reader"):
            lineage = import_module("airflow.sdk.lineage" if AIRFLOW_VERSION_INFO >= (3, 2) else "airflow.lineage.hook")
            return [lineage.HookLineageReader]
    return []


def _add_sign_in_middleware(app: Any) -> Any:
    """Only the API server calls this, so no other process imports the auth manager."""
    from airflow.api_fastapi.app import get_auth_manager_cls

    from dagwatch_airflow.sign_in.airflow3 import DagwatchAuthManager, add_missing_middleware

    return add_missing_middleware(app) if issubclass(get_auth_manager_cls(), DagwatchAuthManager) else app


class DagwatchPlugin(AirflowPlugin):  # type: ignore[misc]
    name = "dagwatch"
    listeners = (listener,)
    hook_lineage_readers = _load_lineage_readers()
    if (3, 1) <= AIRFLOW_VERSION_INFO < (3, 3):
        fastapi_root_middlewares = ({"name": "Dagwatch sign-in", "middleware": _add_sign_in_middleware},)
