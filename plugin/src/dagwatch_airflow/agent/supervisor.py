"""Starts the agent as a child process of the scheduler, and restarts it when it exits.

The agent is a process rather than a thread because the scheduler forks frequently, and a fork inherits any lock that a
thread holds. A separate process also cannot slow the scheduler loop or share its database session.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from subprocess import DEVNULL, Popen

from dagwatch_airflow.error_handling import log, log_exceptions


def start_agent() -> None:
    threading.Thread(target=_restart_on_exit, args=(_spawn_agent(),), name="dagwatch-supervisor", daemon=True).start()


def _spawn_agent() -> Popen[bytes]:
    return Popen([sys.executable, "-m", "dagwatch_airflow.agent", str(os.getpid())], stdin=DEVNULL)


def _restart_on_exit(agent: Popen[bytes]) -> None:
    backoff_s = 5
    while True:
        started_at = time.monotonic()
        exit_code = agent.wait()
        backoff_s = 5 if time.monotonic() - started_at > 60 else min(2 * backoff_s, 300)
        time.sleep(backoff_s)
        log.warning("The Dagwatch agent exited with code %s and is being restarted.", exit_code)
        with log_exceptions("start its agent"):
            agent = _spawn_agent()
