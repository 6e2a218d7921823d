"""A source with two DAGs that share a module, and a fake clock."""

from datetime import timedelta

import pytest

from dagwatch.alerts.incident_detail import load_incident_detail
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.domain import facts as f
from tests.health.conftest import HealthHarness

MODULE = "/dags/lib/shared.py"


class ChangeHarness(HealthHarness):
    def make_code(self, fileloc, text, **fields):
        fact_type = f.ModuleCode if "/lib/" in fileloc else f.SourceCode
        return fact_type(observed_at=self.now, fileloc=fileloc, text=text, **fields)

    def make_heartbeat(self, airflow_version="3.1.0", **providers):
        packages = [f.Package(f"apache-airflow-providers-{name}", version) for name, version in providers.items()]
        return f.Heartbeat(observed_at=self.now, airflow_version=airflow_version, providers=packages)

    def make_ended_run(self, dag_id, state, conf=None):
        """Returns the facts of a run of one minute that ends now."""
        facts = self.make_run(self.get_time_ago(minutes=1), 60, state, dag_id=dag_id)
        facts[0].conf = conf or {}
        return facts

    def make_baseline(self):
        """Returns the facts up to a successful run of the DAGs `a` and `b`, and advances the clock by an hour."""
        facts = [self.make_code(MODULE, "limit = 1\n"), self.make_heartbeat(http="5.0.0")]
        for dag_id in "ab":
            fileloc = f"/dags/{dag_id}.py"
            facts += [
                self.make_dag(dag_id, fileloc=fileloc),
                self.make_code(fileloc, f"name = {dag_id!r}\n"),
                f.LocalImports(observed_at=self.now, fileloc=fileloc, filelocs=[MODULE]),
                f.DagVersion(observed_at=self.now, dag_id=dag_id, number=1, bundle_version="a" * 40),
            ]
        self.now += timedelta(minutes=5)
        facts += [*self.make_ended_run("a", "success"), *self.make_ended_run("b", "success")]
        self.now += timedelta(hours=1)
        return facts

    def fail_dags(self, *dag_ids, conf=None):
        self.now += timedelta(minutes=2)
        self.ingest_facts(*(fact for dag_id in dag_ids for fact in self.make_ended_run(dag_id, "failed", conf)))

    def load_detail(self, dag_id="a"):
        incident = next(item for item in self.list_incidents(None) if item.alerts[0].dag_id == dag_id)
        with self.db.read() as conn:
            return load_incident_detail(conn, UNRESTRICTED, incident.id, self.now)

    def load_report(self, dag_id="a"):
        return self.load_detail(dag_id).what_changed


def list_labels(changes):
    return [change.label for change in changes]


@pytest.fixture
def harness(db):
    harness = ChangeHarness(db)
    harness.ingest_facts(*harness.make_baseline())
    return harness
