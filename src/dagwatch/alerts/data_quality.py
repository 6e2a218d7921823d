"""Data quality: a failed check raises an alert on its dataset, attributed to the task that writes the dataset."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

import sqlalchemy as sa

from dagwatch.alerts.lineage_lookup import find_writer_tasks
from dagwatch.alerts.model import Alert, AlertKey
from dagwatch.alerts.store import clear_alerts, compute_digest, raise_alerts
from dagwatch.catalog.sources import Source, get_permitted_source_ids
from dagwatch.db.bulk import in_list
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.alerts import checks
from dagwatch.domain.dataset_names import canonicalize_dataset
from dagwatch.domain.facts import DatasetName
from dagwatch.domain.lineage_facts import Check, TaskName

_SELECT_CHECKS = sa.select(checks).where(in_list(checks.c.key))


def store_checks(conn: sa.Connection, source: Source, results: Iterable[Check], now: datetime) -> None:
    """Store the latest result of each check and update its alert. With equal `observed_at`, a failure wins.

    Each source has its own results, which it shares only with the sources that it may attach to.
    """
    latest_checks: dict[str, tuple[DatasetName, Check]] = {}
    for check in sorted(results, key=lambda check: (check.observed_at, not check.passed)):
        dataset = canonicalize_dataset(check.dataset.namespace, check.dataset.name)
        latest_checks[compute_digest([dataset, check.name, check.column])] = dataset, check
    if not latest_checks:
        return
    acquire_lock(conn, Lock.INCIDENTS)
    source_ids = get_permitted_source_ids(conn, source)
    keys = [f"{source_id}:{digest}" for source_id in source_ids for digest in latest_checks]
    rows_by_key = {row.key: row for row in conn.execute(_SELECT_CHECKS, {"ids": keys})}
    rows, firing_alerts, passed_keys, replaced_keys = [], [], set[AlertKey](), set[AlertKey]()
    for digest, (dataset, check) in latest_checks.items():
        stored_rows = [row for source_id in source_ids if (row := rows_by_key.get(f"{source_id}:{digest}"))]
        if any((row.observed_at, not row.passed) >= (check.observed_at, not check.passed) for row in stored_rows):
            continue
        alert = None if check.passed else _build_check_alert(conn, source.id, source_ids, dataset, check)
        firing_alerts += [alert] if alert else []
        cleared_keys = passed_keys if check.passed else replaced_keys
        cleared_keys |= {AlertKey(*row.alert_key) for row in stored_rows if row.alert_key} - {alert and alert.key}
        # The row that refers to an alert belongs to the alert's source, so no other source can clear the alert.
        owner_key = f"{alert.source_id if alert else source.id}:{digest}"
        rows += [
            {
                "key": key,
                "passed": check.passed,
                "observed_at": check.observed_at,
                "alert_key": alert.key if alert and key == owner_key else None,
            }
            for key in {owner_key, *(row.key for row in stored_rows)}
        ]
    upsert_rows(conn, checks, rows)
    clear_alerts(conn, passed_keys, now)
    clear_alerts(conn, replaced_keys, now, "The check still fails, and has a new alert with another severity or task.")
    raise_alerts(conn, firing_alerts, now)


def _build_check_alert(
    conn: sa.Connection, source_id: int, permitted_source_ids: set[int], dataset: DatasetName, check: Check
) -> Alert:
    name = f"{check.name} ({check.column})" if check.column else check.name
    alert = Alert(
        kind="check_failed" if check.is_blocking else "check_warning",
        source_id=source_id,
        subject=f"{name} on {dataset.name} in {dataset.namespace}",
        summary=f"The check {name} failed on {dataset.name}.",
        since=check.observed_at,
        occurrence_key=check.observed_at.isoformat(),
        error=check.message or None,
        dataset=dataset,
    )
    if isinstance(check.by, TaskName):
        check_task_key = (source_id, check.by.dag_id, check.by.task_id)
        alert = replace(
            alert,
            dag_id=check.by.dag_id,
            task_id=check.by.task_id,
            run_id=check.run_id,
            cause_task_keys=(check_task_key,),
        )
    dag_key = (alert.source_id, alert.dag_id)
    # Among several writers, prefer the task that ran the check, then a task in the same DAG.
    writer = min(
        (task for task in find_writer_tasks(conn, dataset) if task[0] in permitted_source_ids),
        key=lambda task: (task not in alert.cause_task_keys, task[:2] != dag_key, repr(task)),
        default=None,
    )
    if writer is None:
        return alert
    run_id = alert.run_id if writer[:2] == dag_key else None
    return replace(alert, source_id=writer[0], dag_id=writer[1], task_id=writer[2], run_id=run_id)
