"""Writes the facts of one Airflow process to the spool, and flushes them at exit if no agent is running."""

from __future__ import annotations

import socket
import threading
from contextlib import suppress

from dagwatch_airflow.error_handling import log, log_exceptions
from dagwatch_airflow.facts import Fact, encode_facts, get_utc_now
from dagwatch_airflow.settings import Options, Settings, apply_environment_overrides, get_spool_directory, load_settings
from dagwatch_airflow.spool import Spool

# The agent rewrites its state file well within this time, so an older file means that no agent drains this spool.
AGENT_STATE_TTL_S = 60
FLUSH_TIMEOUT_S = 1.0
# After a failed flush, the tasks on this host skip their flush for this long.
OUTAGE_BACKOFF_S = 30


def build_backlog_fact(spool: Spool) -> Fact:
    spool_id = f"{socket.gethostname()}:{spool.directory}"[:500]
    counts = {"waiting": spool.get_pending_count(), "dropped": spool.get_dropped_count()}
    return {"type": "backlog", "observed_at": get_utc_now(), "spool_id": spool_id, **counts}


class EventWriter:
    def __init__(self, spool: Spool, options: Options, source: str | None, settings: Settings | None = None) -> None:
        self.spool = spool
        self.options = options
        self.source = source
        # Set only if there is no agent. The token is never written to disk.
        self._settings = settings
        self._unwritten_lines: list[bytes] = []

    @classmethod
    def from_agent_state(cls) -> EventWriter | None:
        """Creates a writer from the state file of this host's agent, without querying the Airflow database."""
        spool = Spool(get_spool_directory())
        if not (agent_state := spool.read_state_file("agent", AGENT_STATE_TTL_S)):
            return None
        return cls(spool, apply_environment_overrides(agent_state["options"]), agent_state["source"])

    @classmethod
    def create_for_task(cls) -> EventWriter | None:
        if writer := cls.from_agent_state():
            return writer
        if not (settings := load_settings(in_task=True)):
            return None
        spool = Spool(get_spool_directory())
        with suppress(OSError):
            spool.prepare_directory()
        return cls(spool, settings.options, None, settings)

    def write_facts(self, *facts: Fact) -> None:
        lines = encode_facts(facts)
        try:
            self.spool.append_lines(lines, self.options.spool_limit)
        except OSError as error:
            if not self._unwritten_lines:
                log.warning("Dagwatch cannot write to its spool %s: %s", self.spool.directory, error)
            self._unwritten_lines += lines.splitlines()

    def drop_unwritten(self) -> None:
        self.spool.increment_dropped_count(len(self._unwritten_lines))
        self._unwritten_lines = []

    def flush_at_exit(self) -> None:
        """Makes one attempt, limited to FLUSH_TIMEOUT_S, to send the facts that no agent will send."""
        has_pending = self._unwritten_lines or (self._settings and not self.spool.is_empty())
        should_flush = has_pending and not self.spool.read_state_file("outage", OUTAGE_BACKOFF_S)
        if should_flush and (settings := self._settings or load_settings(in_task=True)):
            self._flush_with_timeout(settings)
        self.drop_unwritten()

    def _flush_with_timeout(self, settings: Settings) -> None:
        # Imported before the timeout starts, so that a slow import on a busy host is not recorded as a server outage.
        from dagwatch_airflow.client import Client, ServerError

        client, acknowledged = Client(settings), threading.Event()

        def send_batch(lines: list[bytes]) -> int:
            rejected_count = client.send_lines(lines)
            acknowledged.set()
            return rejected_count

        def send_all() -> None:
            with log_exceptions("send its events"):
                try:
                    if self._unwritten_lines:
                        self.spool.increment_dropped_count(send_batch(self._unwritten_lines))
                        self._unwritten_lines = []
                    self.spool.drain_lines(send_batch)
                    # Another task may have drained the spool concurrently, in which case nothing was sent here.
                    acknowledged.set()
                    # Reported only if facts were dropped: one spool per task pod would flood the source's page.
                    if self.spool.get_dropped_count():
                        client.send_facts([build_backlog_fact(self.spool)])
                except ServerError as error:
                    log.warning("Dagwatch failed to send events and will retry later: %s", error)

        # A socket timeout limits neither a DNS lookup nor a response that arrives byte by byte.
        sender_thread = threading.Thread(target=send_all, daemon=True)
        sender_thread.start()
        sender_thread.join(FLUSH_TIMEOUT_S)
        if not acknowledged.is_set():
            self.spool.write_state_file("outage", True)
