"""Reads the list of DAGs."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from msgspec.structs import replace

from dagwatch.connectors.airflow import event_log, pagination, translate
from dagwatch.connectors.airflow.batch import Batch
from dagwatch.connectors.airflow.client import Row
from dagwatch.connectors.airflow.cursor import NEVER, DagCursor, compute_digest
from dagwatch.connectors.airflow.progress import DagsListed
from dagwatch.connectors.airflow.sync_context import SyncContext
from dagwatch.domain.facts import Dag, DagVersion


@dataclass(frozen=True)
class DagList:
    rows: Mapping[str, Row]
    # DAGs whose file was deleted before the initial import. Only their runs are read, and only once.
    inactive_ids: Set[str]
    # Known DAGs that are missing from `rows` because the list is incomplete.
    unlisted_ids: Set[str]


def read_dag_list(context: SyncContext, *, with_inactive: bool) -> tuple[DagList, Batch]:
    """The batch has the facts of the DAGs whose rows changed."""
    previous_dags, batch = context.previous_cursor.dags, Batch()
    try:
        all_rows = pagination.list_dags(context.airflow, with_inactive=with_inactive)
    except pagination.IncompleteListError as error:
        all_rows = error.rows
        batch.record_error(error)
    rows = {row["dag_id"]: row for row in all_rows if context.options.includes_dag(row["dag_id"])}
    dags = [translate.parse_dag(row, context.started_at) for row in rows.values()]
    event_log.set_failure_limits(dags, rows)
    digests = {}
    for dag in dags:
        bundle_version = rows[dag.dag_id].get("bundle_version")
        digests[dag.dag_id] = compute_digest(replace(dag, observed_at=NEVER), *filter(None, [bundle_version]))
        if digests[dag.dag_id] != previous_dags.get(dag.dag_id, DagCursor()).row_digest:
            batch.facts.append(dag)
            if bundle_version:
                version = DagVersion(observed_at=dag.observed_at, dag_id=dag.dag_id, bundle_version=bundle_version)
                batch.facts.append(replace(version, unchanged_at=context.previous_cursor.since))
    changed_ids = {fact.dag_id for fact in batch.facts if isinstance(fact, Dag)}
    batch.facts += event_log.read_pause_evidence(context, dags, changed_ids)
    batch.progress.append(DagsListed(digests, {row["fileloc"] for row in rows.values()}, not batch.failures))
    unlisted_ids = previous_dags.keys() - rows.keys() if batch.failures else set()
    return DagList(rows, {dag.dag_id for dag in dags if not dag.is_active}, unlisted_ids), batch
