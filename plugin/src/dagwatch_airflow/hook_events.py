"""Builds provisional facts from task hooks. They can be wrong, so facts from the Airflow database take precedence."""

from __future__ import annotations

from typing import Any

from dagwatch_airflow.facts import Fact, get_try_key, get_utc_now, replace_surrogates
from dagwatch_airflow.masking import mask_secrets

MAX_ERROR_CHARS = 10_000


def build_provisional_try(task_instance: Any, state: str) -> Fact:
    observed_at = get_utc_now()
    return {
        "type": "try",
        "observed_at": observed_at,
        "is_hint": True,
        **get_try_key(task_instance),
        "state": state,
        "started_at": task_instance.start_date,
        "ended_at": None if state == "running" else getattr(task_instance, "end_date", None) or observed_at,
    }


def infer_failure_state(task_instance: Any, error: object) -> str:
    if task_instance.state in ("failed", "up_for_retry"):
        return "failed" if task_instance.state == "failed" else "up_for_retry"
    # From Airflow 2.6 to 2.9 the hook fires before Airflow decides whether to retry.
    is_final = any(
        error_class.__name__ in ("AirflowFailException", "AirflowSensorTimeout") for error_class in type(error).__mro__
    )
    has_retries = get_try_key(task_instance)["try_number"] <= task_instance.max_tries
    return "up_for_retry" if has_retries and not is_final else "failed"


def describe_error(error: object) -> str:
    text = str(error)
    if isinstance(error, BaseException):
        text = f"{type(error).__name__}: {text}" if text else type(error).__name__
    # Mask before truncating, because the masker would not match a partial secret.
    return replace_surrogates(mask_secrets(text)[:MAX_ERROR_CHARS])
