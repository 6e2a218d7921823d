import fcntl
import json
import os
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import msgspec
import psutil
import sqlalchemy as sa

from dagwatch.catalog.sources import add_source
from dagwatch.db.tables.catalog import code, dags, import_errors, runs, tasks, tries, try_details
from dagwatch.domain import facts as f
from harness.airflow import wait_until
from tests.airflow.recording_proxy import RecordingProxy
from tests.conftest import create_auth_headers


class PluginHarness:
    """One Airflow instance, and the data that a Dagwatch server has received from its plugin."""

    def __init__(self, airflow, db, api):
        self.airflow, self.db, self.api = airflow, db, api
        self.spool_directory = airflow.home / "dagwatch-spool"
        self.proxy = RecordingProxy(str(api.base_url))
        self.source = self.add_source("plugin")
        self.token = self.create_token(self.source)

    def add_source(self, name):
        with self.db.write() as conn:
            return add_source(conn, name, datetime.now(UTC))

    def create_token(self, source):
        return create_auth_headers(self.db, source=source)["Authorization"].split()[1]

    def fetch_rows(self, query):
        with self.db.read() as conn:
            return [row._asdict() for row in conn.execute(query)]

    def read_catalog(self, source=None):
        source = source or self.source
        is_active_dag = sa.and_(dags.c.source_id == source.id, dags.c.is_active)
        active_runs = (
            sa.select(dags.c.dag_id, runs.c.run_id).select_from(dags.join(runs)).where(is_active_dag, runs.c.is_active)
        )
        queries = {
            "dags": sa.select(dags).where(is_active_dag),
            "tasks": sa.select(dags.c.dag_id, tasks).join_from(dags, tasks).where(is_active_dag, tasks.c.is_active),
            "runs": active_runs.with_only_columns(dags.c.dag_id, runs),
            "tries": active_runs.join(tries).add_columns(tries),
            "details": active_runs.join(try_details).add_columns(try_details),
            "code": sa.select(code).where(code.c.source_id == source.id),
            "import_errors": sa.select(import_errors).where(import_errors.c.source_id == source.id),
        }
        return {name: self.fetch_rows(query) for name, query in queries.items()}

    def find_rows(self, table, **filters):
        return [row for row in self.read_catalog()[table] if filters.items() <= row.items()]

    def wait_for_detail(self, field, try_number=1, **filters):
        def get_value():
            return next((row[field] for row in self.find_rows("details", try_number=try_number, **filters)), None)

        return wait_until(get_value, f"the {field} of {filters}", 90)

    def get_sent_facts(self, fact_type, **filters):
        """Decodes with the server's own types, so any drift between the two formats fails here."""
        facts = [
            msgspec.json.decode(line, type=f.AirflowFact) for body in self.proxy.bodies for line in body.splitlines()
        ]
        return [
            fact
            for fact in facts
            if type(fact) is fact_type and all(getattr(fact, name) == value for name, value in filters.items())
        ]

    def wait_for_sent_facts(self, fact_type, **filters):
        """A task writes some facts after Airflow has stored its state, and the spool is sent asynchronously."""
        return wait_until(
            lambda: self.get_sent_facts(fact_type, **filters), f"a {fact_type.__name__} of {filters}", 120
        )

    def run_dags(self, *dag_ids):
        run_id = f"run+{os.urandom(4).hex()}"
        for dag_id in dag_ids:
            self.airflow.trigger_dag(dag_id, run_id, {"day": 1})
        for dag_id in dag_ids:
            self.airflow.wait_for_run(dag_id, run_id)
        return run_id

    def find_differences(self):
        """Returns the rows that differ between the catalog and Airflow's tables."""
        airflow_rows, catalog = set(), self.read_catalog()
        dag_filter = "where dag_id like 'plugin!_%' escape '!' and dag_id != 'plugin_excluded'"
        for row in self.airflow.execute_sql(f"select dag_id, run_id, state, end_date from dag_run {dag_filter}"):
            airflow_rows.add((row["dag_id"], row["run_id"], row["state"], to_utc(row["end_date"])))
        catalog_rows = {(row["dag_id"], row["run_id"], row["state"], row["ended_at"]) for row in catalog["runs"]}
        tables = ["task_instance"] + ["task_instance_history"] * ((2, 10) <= self.airflow.version_info < (3, 4))
        for row in (row for table in tables for row in self.airflow.execute_sql(f"select * from {table} {dag_filter}")):
            has_run = row["state"] not in (None, "upstream_failed")
            key = row["dag_id"], row["run_id"], row["task_id"], row.get("map_index", row.get("region_index"))
            times = (row["try_number"], to_utc(row["start_date"]), to_utc(row["end_date"])) if has_run else ()
            if has_run or row.get("working_set", "task_instance_id" not in row):
                airflow_rows.add((*key, row["state"], *times))
        for row in catalog["tries"]:
            has_run = row["state"] not in (None, "upstream_failed")
            key = row["dag_id"], row["run_id"], row["task_id"], row["map_index"]
            times = (row["try_number"], row["resumed_at"] or row["started_at"], row["ended_at"]) if has_run else ()
            if row["is_latest"] or self.airflow.version_info >= (2, 10):
                catalog_rows.add((*key, row["state"], *times))
        return sorted(
            [("only in Airflow", *record) for record in airflow_rows - catalog_rows]
            + [("only in catalog", *record) for record in catalog_rows - airflow_rows],
            key=str,
        )

    def assert_equal_within(self, timeout_s):
        with suppress(TimeoutError):
            wait_until(lambda: not self.find_differences(), timeout_s=timeout_s)
        assert self.find_differences() == []

    def find_agent_process(self, component="scheduler"):
        scheduler = psutil.Process(json.loads((self.airflow.home / f"{component}.process").read_text())[0])
        for child in scheduler.children():
            # Another child may exit during the scan.
            with suppress(psutil.NoSuchProcess):
                if "dagwatch_airflow.agent" in child.cmdline():
                    return child
        return None

    @contextmanager
    def suspend_agent(self):
        """Simulates a worker host, which has no agent."""
        agent = self.find_agent_process()
        with (self.spool_directory / "sender.lock").open() as lock:
            # If suspended while holding the sender lock, the agent would block the tasks from draining the spool.
            fcntl.flock(lock, fcntl.LOCK_EX)
            agent.suspend()
        (self.spool_directory / "agent.v1.json").unlink()
        try:
            yield
        finally:
            agent.resume()
            wait_until((self.spool_directory / "agent.v1.json").exists, "the agent's state file")


def to_utc(value):
    value = datetime.fromisoformat(value) if isinstance(value, str) else value
    return value and value.replace(tzinfo=value.tzinfo or UTC)
