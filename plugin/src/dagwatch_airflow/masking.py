"""Passes text through Airflow's secrets masker."""

from __future__ import annotations

import sys
from typing import Any, TypeVar

from dagwatch_airflow.versions import AIRFLOW_VERSION_INFO

T = TypeVar("T")

# From Airflow 3.1 the core and the task SDK have separate maskers and secrets. A masker in use is already imported.
if AIRFLOW_VERSION_INFO >= (3, 1):
    _MASKER_MODULES = ["airflow.sdk._shared.secrets_masker", "airflow._shared.secrets_masker"]
elif AIRFLOW_VERSION_INFO >= (3, 0):
    _MASKER_MODULES = ["airflow.sdk.execution_time.secrets_masker"]
else:
    _MASKER_MODULES = ["airflow.utils.log.secrets_masker"]


def mask_secrets(value: T) -> T:
    masked: Any = value
    for name in _MASKER_MODULES:
        if module := sys.modules.get(name):
            masked = module.redact(masked)
    return masked  # type: ignore[no-any-return]
