"""Raises in a Python task on SIGTERM. By default Airflow 3 only calls on_kill, and the task continues to run."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from types import FrameType


class TaskStopped(BaseException):
    """Used instead of AirflowTaskTerminated, which would skip the remaining retries of an evicted task.

    A task that was marked or cleared keeps its new state, because Airflow rejects the worker's retry request.
    """


def raise_on_sigterm(is_running: Callable[[], bool]) -> None:
    airflow_handler = signal.getsignal(signal.SIGTERM)
    pid = os.getpid()

    def handle_sigterm(signum: int, frame: FrameType | None) -> None:
        # Restore Airflow's handler, so that a second signal does not interrupt the task's cleanup.
        signal.signal(signal.SIGTERM, airflow_handler)
        if callable(airflow_handler):
            airflow_handler(signum, frame)
        if os.getpid() == pid and is_running():
            raise TaskStopped("The task received SIGTERM")

    signal.signal(signal.SIGTERM, handle_sigterm)
