"""Measures the memory of a task's process tree, and terminates the task if it exceeds its limit."""

from __future__ import annotations

import _thread
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from dagwatch_airflow.error_handling import log_exceptions

# Time for a task to fail and run its callbacks before it receives SIGKILL.
KILL_GRACE_PERIOD_S = 10


def format_limit_error(used_bytes: int, limit_bytes: int) -> str:
    unit, unit_bytes = ("GiB", 2**30) if limit_bytes >= 2**30 else ("MiB", 2**20)
    # Rounded up, so that the usage never displays as equal to the limit.
    scale = 10 if unit == "GiB" else 1
    rounded_usage = -(-used_bytes * scale // unit_bytes) / scale
    return f"Memory limit exceeded: used {rounded_usage:g} {unit} of {round(limit_bytes / unit_bytes, 2):g} {unit}"


def measure_process_tree() -> int:
    """Returns the proportional set size (PSS) in bytes, which divides each shared page among its processes."""
    total_bytes = 0
    for process in (psutil.Process(), *_list_children()):
        with suppress(psutil.Error, OSError):
            info = process.memory_full_info()
            total_bytes += getattr(info, "pss", info.uss)
    return total_bytes


class MemoryMonitor:
    """`on_exceeded` is called on the main thread and must raise. `on_kill` is called before SIGKILL if that fails."""

    def __init__(self, limit_bytes: int, on_exceeded: Callable[[str], None], on_kill: Callable[[str], None]) -> None:
        self.peak_bytes = 0
        self._limit_bytes = limit_bytes
        self._on_exceeded = on_exceeded
        self._on_kill = on_kill
        self._error_message = ""
        self._is_stopped = False
        self._pid = os.getpid()

    def start(self) -> None:
        if self._limit_bytes:
            signal.signal(signal.SIGUSR1, self._handle_signal)
        # threading.Thread.start would block the hook until the new thread is first scheduled.
        _thread.start_new_thread(self._poll_usage, ())

    def stop(self) -> None:
        self._is_stopped = True

    def measure_usage(self) -> int:
        used_bytes = measure_process_tree()
        self.peak_bytes = max(self.peak_bytes, used_bytes)
        return used_bytes

    def _poll_usage(self) -> None:
        with log_exceptions("monitor the task's memory"):
            interval_s = delay_s = 0.2 if self._limit_bytes else 0.5
            while self._sleep_and_check_running(delay_s):
                cpu_start_s = time.thread_time()
                used_bytes = self.measure_usage()
                if self._limit_bytes and used_bytes > self._limit_bytes:
                    self._terminate_task(used_bytes)
                    return
                # Measuring costs more as the task grows. Limit it to 10% of one core with a memory limit, 1% without.
                delay_s = max(interval_s, (time.thread_time() - cpu_start_s) * (10 if self._limit_bytes else 100))

    def _sleep_and_check_running(self, seconds: float) -> bool:
        time.sleep(seconds)
        return not self._is_stopped

    def _terminate_task(self, used_bytes: int) -> None:
        self._error_message = format_limit_error(used_bytes, self._limit_bytes)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
        # The task may catch the exception, or be in C code that never checks for signals.
        if self._sleep_and_check_running(KILL_GRACE_PERIOD_S):
            try:
                self._on_kill(self._error_message)
            finally:
                _kill_children()
                os.kill(self._pid, signal.SIGKILL)

    def _handle_signal(self, signum: int, frame: object) -> None:
        if self._error_message and not self._is_stopped and os.getpid() == self._pid:
            _kill_children()
            self._on_exceeded(self._error_message)


def _list_children() -> list[psutil.Process]:
    # Listing children scans every process on the host, so first check that there are any. WNOWAIT reaps nothing.
    if hasattr(os, "waitid"):
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return []
    return psutil.Process().children(recursive=True)


def _kill_children() -> None:
    for child in _list_children():
        with suppress(psutil.Error):
            child.kill()
