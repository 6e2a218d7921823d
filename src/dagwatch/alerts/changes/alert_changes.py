"""Selects the two moments that are compared for an alert: its DAG's last good run, and the start of the problem."""

import json
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import sqlalchemy as sa

from dagwatch.alerts.changes.comparison import Comparison, Difference, compare_dag, sort_differences
from dagwatch.alerts.changes.formatting import format_labels
from dagwatch.alerts.model import DEADLINE_KINDS, INFO_KINDS, OUTAGE_KINDS, StoredAlert
from dagwatch.alerts.store import find_last_successful_run
from dagwatch.db.bulk import Row
from dagwatch.db.tables.alerts import incident_events
from dagwatch.db.tables.catalog import dags, runs
from dagwatch.domain.dag_files import find_file

# The last good run of a DAG says nothing about these.
UNCOMPARED_KINDS = OUTAGE_KINDS | DEADLINE_KINDS | INFO_KINDS
# The period that is compared for an import error, if no DAG of its file has succeeded.
IMPORT_ERROR_LOOKBACK = timedelta(hours=1)
# A file can define thousands of DAGs. The last good run of an import error is that of the first few.
MAX_DAGS_PER_FILE = 20


@dataclass(frozen=True)
class AlertChanges:
    source_id: int
    dag_id: str | None
    last_good_run_id: str | None
    start: datetime
    end: datetime
    comparison: Comparison
    # As JSON: the conf of the last good run, and that of the alert's run. None if either is unknown.
    confs: tuple[str, str] | None

    def list_differences(self) -> list[Difference]:
        differences = self.comparison.list_differences()
        if self.confs and self.confs[0] != self.confs[1]:
            differences.append(Difference("conf", "", *self.confs, self.end))
        return sort_differences(differences)


def load_alert_changes(conn: sa.Connection, alert: StoredAlert) -> AlertChanges | None:
    """Returns None if `alert` is not about a DAG or its file, or there is no earlier state to compare with."""
    if alert.source_id is None or alert.kind in UNCOMPARED_KINDS:
        return None
    dag_rows = _load_dag_rows(conn, alert)
    good_runs = [
        (run.started_at, run.run_id, dag)
        for dag in dag_rows
        if (run := find_last_successful_run(conn, replace(alert, dag_id=dag.dag_id)))
    ]
    if good_runs:
        start, run_id, dag = max(good_runs, key=lambda entry: entry[:2])
    elif dag_rows and alert.kind == "import_error":
        start, run_id, dag = alert.since - IMPORT_ERROR_LOOKBACK, None, dag_rows[0]
    else:
        return None
    comparison = compare_dag(conn, alert.source_id, dag.dag_id, dag.fileloc, start, alert.since)
    confs = _load_confs(conn, alert, dag.id, run_id) if run_id and alert.run_id else None
    return AlertChanges(alert.source_id, dag.dag_id, run_id, start, alert.since, comparison, confs)


def describe_changes(conn: sa.Connection, alert: StoredAlert) -> str | None:
    """Returns the line about what changed for an incident's first message, or None if nothing is known to have."""
    if not (changes := load_alert_changes(conn, alert)) or not (differences := changes.list_differences()):
        return None
    period = "since the last good run" if changes.last_good_run_id else "before the error"
    return f"Changed {period}: {format_labels(differences)}."


def _load_dag_rows(conn: sa.Connection, alert: StoredAlert) -> list[Row]:
    query = sa.select(*dags.c["id", "dag_id", "fileloc"]).filter_by(source_id=alert.source_id)
    if alert.kind != "import_error":
        return list(conn.execute(query.filter_by(dag_id=alert.dag_id)))
    query = query.where(dags.c.fileloc.endswith(alert.subject, autoescape=True)).order_by(dags.c.dag_id)
    rows = [row for row in conn.execute(query) if find_file(row.fileloc, [alert.subject])]
    # Airflow 3 reports a path relative to the bundle, with which the path of a file in a subdirectory can also end.
    fileloc = min((row.fileloc for row in rows), key=len, default=None)
    return [row for row in rows if row.fileloc == fileloc][:MAX_DAGS_PER_FILE]


def _load_confs(conn: sa.Connection, alert: StoredAlert, dag_pk: int, good_run_id: str) -> tuple[str, str] | None:
    run_id = alert.run_id
    if alert.repeats:
        # `alert.run_id` is the latest occurrence, and the timeline has the one at `alert.since`.
        occurrence = {"incident_id": alert.incident_id, "alert_id": alert.id, "kind": "alert", "at": alert.since}
        run_id = conn.scalar(sa.select(incident_events.c.run_id).filter_by(**occurrence).limit(1)) or alert.first_run_id
    query = sa.select(runs.c.run_id, runs.c.conf).where(runs.c.dag_pk == dag_pk, runs.c.conf.is_not(None))
    confs = {
        row.run_id: json.dumps(row.conf, indent=2, sort_keys=True, ensure_ascii=False)
        for row in conn.execute(query.where(runs.c.run_id.in_([good_run_id, run_id])))
    }
    return (confs[good_run_id], confs[run_id]) if good_run_id in confs and run_id in confs else None
