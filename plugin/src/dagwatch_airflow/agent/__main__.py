"""The agent process, started by the scheduler. It sends the spool, and syncs the data that no hook reports."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict

from dagwatch_airflow.agent.log_reader import FailureLogSender
from dagwatch_airflow.agent.sync import Syncer
from dagwatch_airflow.client import Client, ServerError
from dagwatch_airflow.error_handling import log
from dagwatch_airflow.settings import (
    NOT_CONFIGURED_MESSAGE,
    SettingsError,
    get_connection_id,
    get_spool_directory,
    load_settings,
)
from dagwatch_airflow.spool import Spool

SETTINGS_POLL_INTERVAL_S = 15
SPOOL_POLL_INTERVAL_S = 0.1
MAX_BACKOFF_S = 15


class Agent:
    def __init__(self) -> None:
        self._spool = Spool(get_spool_directory())
        self._log_sender = FailureLogSender()
        self._client: Client | None = None
        self._syncer: Syncer | None = None
        self._source: str | None = None
        self._status = ""

    def run(self, scheduler_pid: int) -> None:
        for step in (self._send_spool, self._run_sync, self._log_sender.send_next_log):
            threading.Thread(target=self._run_loop, args=(step,), daemon=True).start()
        # A separate thread, so that a blocked server or secrets backend cannot delay the exit of the agent.
        threading.Thread(target=self._poll_settings, daemon=True).start()
        while os.getppid() == scheduler_pid:
            time.sleep(0.5)
        # Gives the spool thread time to send the scheduler's last events.
        time.sleep(0.5)

    def _poll_settings(self) -> None:
        while True:
            try:
                self._reload_settings()
            except Exception as error:
                log.warning("Dagwatch failed to reload its settings and keeps the previous ones: %s", error)
            time.sleep(SETTINGS_POLL_INTERVAL_S)

    def _reload_settings(self) -> None:
        try:
            settings = load_settings()
            if settings:
                status = f"Dagwatch reports to {settings.url}, as set in {settings.origins['url']}."
            else:
                status = NOT_CONFIGURED_MESSAGE.format(connection=get_connection_id())
        except SettingsError as error:
            settings, status = None, f"Dagwatch is disabled. {error}"
        if status != self._status:
            (log.info if settings else log.warning)("%s", status)
            self._status = status
        if settings != (self._client and self._client.settings):
            self._client, self._source = Client(settings) if settings else None, None
        self._write_state_file()

    def _write_state_file(self) -> None:
        """Publishes the options and source name for hooks, which cannot safely call `load_settings`."""
        if client := self._client:
            with suppress(OSError):
                self._spool.prepare_directory()
            self._spool.write_state_file("agent", {"options": asdict(client.settings.options), "source": self._source})
        else:
            self._spool.remove_state_file("agent")

    def _run_loop(self, step: Callable[[Client], float]) -> None:
        """Calls `step` forever. It returns the delay in seconds; exceptions cause exponential backoff."""
        backoff_s, last_error = 0.0, ""
        while True:
            client = self._client
            try:
                delay_s = step(client) if client else 0.5
                backoff_s, last_error = 0, ""
            except Exception as error:
                delay_s = backoff_s = min(2 * backoff_s or 0.5, MAX_BACKOFF_S)
                if str(error) != last_error:
                    is_unexpected = not isinstance(error, ServerError)
                    log.warning("Dagwatch failed to send events and will retry: %s", error, exc_info=is_unexpected)
                last_error = str(error)
            wake_at = time.monotonic() + delay_s
            while self._client is client and (remaining_s := wake_at - time.monotonic()) > 0:
                time.sleep(min(remaining_s, 1))

    def _send_spool(self, client: Client) -> float:
        self._spool.drain_lines(client.send_lines)
        return SPOOL_POLL_INTERVAL_S

    def _run_sync(self, client: Client) -> float:
        if not self._syncer or self._syncer.client is not client or self._syncer.is_expired():
            self._syncer = Syncer(client, self._spool, self._log_sender)
            self._source = self._syncer.source
            self._write_state_file()
        return self._syncer.run_sync()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    Agent().run(int(sys.argv[1]))
    # A normal exit would wait for threads that are blocked in the database driver.
    os._exit(0)
