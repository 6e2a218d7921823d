"""Periodic syncs of the Airflow database to the server. Each sync ends with a heartbeat.

These facts bypass the spool, because the Airflow database already persists them. After an outage or a restart, the
server returns its watermark (`heard_until`) and the next sync resumes from it.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from urllib.parse import urlencode

import sqlalchemy as sa
from airflow.configuration import conf
from airflow.utils.sqlalchemy import UtcDateTime

from dagwatch_airflow.agent.dag_reader import DagReader
from dagwatch_airflow.agent.database import fetch_rows
from dagwatch_airflow.agent.log_reader import FailureLogSender
from dagwatch_airflow.agent.providers import list_providers
from dagwatch_airflow.agent.run_reader import RunReader, parse_time
from dagwatch_airflow.client import Client
from dagwatch_airflow.event_writer import build_backlog_fact
from dagwatch_airflow.facts import Fact, get_utc_now
from dagwatch_airflow.spool import Spool
from dagwatch_airflow.versions import AIRFLOW_VERSION, AIRFLOW_VERSION_INFO

SYNC_INTERVAL_S = 10
FULL_SYNC_INTERVAL_S = 6 * 3600

_JOBS = sa.table("job", sa.column("job_type"), sa.column("latest_heartbeat", UtcDateTime))


class Syncer:
    def __init__(self, client: Client, spool: Spool, log_sender: FailureLogSender) -> None:
        self.client = client
        self.source: str = client.get_source_info()["source"]
        self._spool = spool
        self._log_sender = log_sender
        self._created_at = time.monotonic()
        self._dag_reader = DagReader(client.settings.options)
        self._run_reader: RunReader | None = None

    def is_expired(self) -> bool:
        return time.monotonic() - self._created_at > FULL_SYNC_INTERVAL_S

    def run_sync(self) -> float:
        """Runs one sync. Returns the delay in seconds before the next one."""
        observed_at, deadline = get_utc_now(), time.monotonic() + SYNC_INTERVAL_S
        options = self.client.settings.options
        # Restored only if this sync succeeds. After a failure, the next sync resumes from the server's watermark.
        run_reader, self._run_reader = self._run_reader, None
        if not run_reader:
            watermark = parse_time(self.client.get_source_info()["heard_until"])
            run_reader = RunReader(options, watermark or observed_at, self._log_sender.enqueue_if_failed)
        self._send_facts(self._dag_reader.read_changes())
        self._dag_reader.confirm_changes()
        self._send_facts(run_reader.read_changes())
        self._send_facts(self._reconcile_history(run_reader, deadline=deadline))
        heartbeat = {
            "type": "heartbeat",
            "observed_at": observed_at,
            "interval_s": SYNC_INTERVAL_S,
            **_describe_airflow(),
            "providers": list_providers(),
            "is_narrowed": options.is_filtered,
            "filter_key": options.filter_key,
        }
        self.client.send_facts([build_backlog_fact(self._spool), heartbeat])
        self._run_reader = run_reader
        return max(deadline - time.monotonic(), 1)

    def _send_facts(self, facts: Iterator[Fact]) -> None:
        self._spool.increment_dropped_count(self.client.send_facts(facts))

    def _reconcile_history(self, run_reader: RunReader, deadline: float) -> Iterator[Fact]:
        """Reconciles the latest runs DAG by DAG until `deadline`, so that a history import does not delay new facts."""
        for dag_id in self._dag_reader.dag_ids:
            if dag_id not in run_reader.reconciled_dag_ids:
                response = self.client.request_json(f"held-runs?{urlencode({'dag_id': dag_id})}", expected_key="runs")
                yield from run_reader.reconcile_history(dag_id, response["runs_per_dag"], response["runs"])
                if time.monotonic() > deadline:
                    return


def _describe_airflow() -> Fact:
    heartbeat_query = sa.select(sa.func.max(_JOBS.c.latest_heartbeat)).where(_JOBS.c.job_type == "SchedulerJob")
    web_url = conf.get("api" if AIRFLOW_VERSION_INFO >= (3, 0) else "webserver", "base_url", fallback="") or ""
    url_field = {"web_url": web_url.rstrip("/")} if web_url.startswith("http") else {}
    return {"airflow_version": AIRFLOW_VERSION, "scheduler_seen_at": fetch_rows(heartbeat_query)[0][0], **url_field}
