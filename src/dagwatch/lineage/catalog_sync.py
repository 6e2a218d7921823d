"""Retires and reactivates DAG and task nodes to match is_active in the catalog."""

from datetime import datetime

import sqlalchemy as sa

from dagwatch.catalog.writer import Changes
from dagwatch.db.bulk import in_list
from dagwatch.db.tables.catalog import dags, import_errors, tasks
from dagwatch.db.tables.lineage import nodes
from dagwatch.domain.dag_files import find_file
from dagwatch.lineage.batch import LineageBatch
from dagwatch.lineage.details import fetch_rows_by_ids
from dagwatch.lineage.node_keys import TaskKey, get_node_id

_DAGS_QUERY = sa.select(dags.c.id, dags.c.dag_id, dags.c.is_active, dags.c.active_at, dags.c.fileloc)
_DAGS_BY_PK_QUERY = _DAGS_QUERY.where(in_list(dags.c.id))
_RETIRED_NODES_QUERY = sa.select(nodes.c.id).where(in_list(nodes.c.id), nodes.c.retired_at.is_not(None))
_TASKS_QUERY = sa.select(tasks.c.dag_pk, tasks.c.task_id, tasks.c.is_active, tasks.c.active_at).where(
    in_list(tasks.c.dag_pk)
)


def sync_retired_nodes(conn: sa.Connection, batch: LineageBatch, changes: Changes, import_errors_changed: bool) -> None:
    source_id = batch.source_id
    dag_rows = fetch_rows_by_ids(conn, _DAGS_BY_PK_QUERY, changes.dags | changes.dags_with_changed_tasks)
    if import_errors_changed:
        dag_rows += conn.execute(_DAGS_QUERY.where(dags.c.source_id == source_id, ~dags.c.is_active))
    # Airflow deactivates a DAG whose file fails to import. Its lineage is kept, because users need its impact then.
    broken_files: set[str] = set()
    if not all(dag.is_active for dag in dag_rows):
        error_files = conn.scalar(sa.select(import_errors.c.files).where(import_errors.c.source_id == source_id))
        broken_files = {file["fileloc"] for file in error_files or ()}
    dags_by_pk = {dag.id: dag for dag in dag_rows}
    removed_dag_pks = {dag.id for dag in dag_rows if not dag.is_active and not find_file(dag.fileloc, broken_files)}
    expected_states = {TaskKey(source_id, dag.dag_id): (dag.id in removed_dag_pks, dag.active_at) for dag in dag_rows}
    changed_dag_ids = {node_key.dag_id for node_key in _apply_retirements(conn, batch, expected_states)}
    expected_states = {}
    for task in fetch_rows_by_ids(
        conn,
        _TASKS_QUERY,
        changes.dags_with_changed_tasks | {dag.id for dag in dag_rows if dag.dag_id in changed_dag_ids},
    ):
        dag = dags_by_pk[task.dag_pk]
        changed_at = (
            dag.active_at
            if task.is_active and (dag.id in removed_dag_pks or dag.dag_id in changed_dag_ids)
            else task.active_at
        )
        expected_states[TaskKey(source_id, dag.dag_id, task.task_id)] = (
            dag.id in removed_dag_pks or not task.is_active,
            changed_at,
        )
    _apply_retirements(conn, batch, expected_states)


def _apply_retirements(
    conn: sa.Connection, batch: LineageBatch, expected_states: dict[TaskKey, tuple[bool, datetime]]
) -> list[TaskKey]:
    retired_ids = {row.id for row in fetch_rows_by_ids(conn, _RETIRED_NODES_QUERY, map(get_node_id, expected_states))}
    changed_keys = [
        node_key
        for node_key, (is_retired, _) in expected_states.items()
        if is_retired != (get_node_id(node_key) in retired_ids)
    ]
    for node_key in changed_keys:
        batch.set_retired(node_key, *expected_states[node_key])
    return changed_keys
