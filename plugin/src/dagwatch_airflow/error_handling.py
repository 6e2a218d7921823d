"""Prevents exceptions in the plugin from propagating to Airflow."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

# A child of the "airflow" logger, so that it inherits Airflow's log level and handlers.
log = logging.getLogger("airflow.dagwatch")


@contextmanager
def log_exceptions(action: str) -> Iterator[None]:
    """Logs and suppresses exceptions, except for Airflow's timeouts and signals. `action` completes the message."""
    try:
        yield
    except Exception as error:
        if is_interruption(error):
            raise
        log.warning("Dagwatch could not %s. Airflow is not affected.", action, exc_info=True)


def is_interruption(error: Exception) -> bool:
    """Before Airflow 2.9, timeouts and SIGTERM are plain Exceptions that a signal handler can raise in any code."""
    frames = traceback.walk_tb(error.__traceback__)
    return type(error).__name__ == "AirflowTaskTimeout" or any(
        "signum" in frame.f_code.co_varnames[: frame.f_code.co_argcount] for frame, _ in frames
    )
