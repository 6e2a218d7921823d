"""Converts catalog rows and lineage edges to ODD entities."""

from collections import defaultdict

import sqlalchemy as sa

from dagwatch.connectors.odd.entities import DataFlow, Entity, EntityRun, Group, Metadata, Tag
from dagwatch.connectors.odd.oddrns import format_dataset_oddrn, format_oddrn
from dagwatch.db.bulk import Row
from dagwatch.db.tables.catalog import runs, tasks, tries, try_details
from dagwatch.domain.dataset_names import parse_declared_dataset
from dagwatch.domain.facts import DatasetName
from dagwatch.lineage.reachability import NodeKey, TaskKey, list_dag_edges

# ODD requires a schema URL but never fetches it.
_SCHEMA_URL = "https://raw.githubusercontent.com/opendatadiscovery/"
_ODD_STATUS_BY_STATE = {
    "success": "SUCCESS",
    "failed": "FAILED",
    "up_for_retry": "FAILED",
    "skipped": "SKIPPED",
    "upstream_failed": "ABORTED",
    "removed": "ABORTED",
    **dict.fromkeys(("running", "deferred", "up_for_reschedule"), "RUNNING"),
}


def build_dag_entities(conn: sa.Connection, root_oddrn: str, dag: Row) -> list[Entity]:
    """ODD replaces an entity's edges on each push, so an active task lists all its edges and a retired task none."""
    task_rows = conn.execute(sa.select(tasks).where(tasks.c.dag_pk == dag.id).order_by(tasks.c.task_id)).all()
    active_task_ids = [task.task_id for task in task_rows if task.is_active and dag.is_active]
    upstream, downstream = _load_task_neighbors(conn, dag, active_task_ids)
    # A declared ODDRN is sent verbatim, because it may distinguish a view from a table.
    declared_names = [text for task in task_rows for text in (*task.inlets, *task.outlets) if isinstance(text, str)]
    declared_oddrns = {
        parse_declared_dataset(text): text for text in declared_names if text.startswith("//") and "{" not in text
    }

    def format_oddrns(node_keys: set[NodeKey]) -> list[str]:
        dataset_oddrns = {
            declared_oddrns.get(key) or format_dataset_oddrn(key) for key in node_keys if isinstance(key, DatasetName)
        }
        task_keys = [key for key in node_keys if isinstance(key, TaskKey) and key.source_id == dag.source_id]
        return sorted(
            dataset_oddrns | {format_oddrn(root_oddrn, dags=key.dag_id, tasks=key.task_id) for key in task_keys}
        )

    jobs = [
        Entity(
            format_oddrn(root_oddrn, dags=dag.dag_id, tasks=task.task_id),
            task.task_id,
            "JOB",
            metadata=_build_metadata(Dag=dag.dag_id, operator=task.operator, retries=task.retries, pool=task.pool),
            data_transformer=DataFlow(
                format_oddrns(upstream.get(task.task_id, set())), format_oddrns(downstream.get(task.task_id, set()))
            ),
        )
        for task in task_rows
    ]
    group = Entity(
        format_oddrn(root_oddrn, dags=dag.dag_id),
        dag.dag_id,
        "DAG",
        description=dag.description,
        owner=", ".join(dag.owners) or None,
        tags=[Tag(tag) for tag in dag.tags],
        metadata=_build_metadata(
            Dag=dag.dag_id, schedule=dag.schedule, is_paused=dag.is_paused, is_active=dag.is_active
        ),
        data_entity_group=Group(
            [format_oddrn(root_oddrn, dags=dag.dag_id, tasks=task_id) for task_id in active_task_ids]
        ),
    )
    return [*jobs, group]


def _load_task_neighbors(conn: sa.Connection, dag: Row, task_ids: list[str]) -> tuple[dict[str, set[NodeKey]], ...]:
    dag_key = TaskKey(dag.source_id, dag.dag_id)
    task_ids_by_key = {TaskKey(dag.source_id, dag.dag_id, task_id): task_id for task_id in task_ids}
    upstream: dict[NodeKey, set[NodeKey]] = defaultdict(set)
    downstream: dict[NodeKey, set[NodeKey]] = defaultdict(set)
    for edge in list_dag_edges(conn, dag.source_id, dag.dag_id):
        upstream[edge.target].add(edge.source)
        downstream[edge.source].add(edge.target)
    # ODD groups have no edges, so a DAG's incoming edges go to its root tasks and its outgoing edges to its leaf tasks.
    for neighbors in (upstream, downstream):
        for task_key in task_ids_by_key:
            if not any(neighbor in task_ids_by_key for neighbor in neighbors[task_key]):
                neighbors[task_key] |= neighbors[dag_key]
    return tuple(
        {task_id: neighbors[task_key] for task_key, task_id in task_ids_by_key.items()}
        for neighbors in (upstream, downstream)
    )


def build_run_entities(conn: sa.Connection, root_oddrn: str, dag: Row, run_pks: list[int]) -> list[Entity]:
    join_conditions = [
        tries.c[name] == try_details.c[name] for name in ("run_pk", "task_id", "map_index", "try_number")
    ]
    query = (
        sa.select(tries, runs.c.run_id, try_details.c.error)
        .join_from(tries, runs)
        # The platform rejects a run of an unknown job.
        .join(tasks, (tasks.c.dag_pk == runs.c.dag_pk) & (tasks.c.task_id == tries.c.task_id))
        .outerjoin(try_details, sa.and_(*join_conditions))
        .where(runs.c.id.in_(run_pks), tries.c.state.in_(_ODD_STATUS_BY_STATE), tries.c.started_at.is_not(None))
    )
    entities = []
    for row in conn.execute(query):
        job_oddrn = format_oddrn(root_oddrn, dags=dag.dag_id, tasks=row.task_id)
        name = row.run_id + (f"[{row.map_index}]" if row.map_index >= 0 else "") + f"#{row.try_number}"
        reason = row.error and row.error[:2000]
        entity_run = EntityRun(
            _ODD_STATUS_BY_STATE[row.state], row.started_at, row.ended_at, reason, transformer_oddrn=job_oddrn
        )
        entities.append(Entity(format_oddrn(job_oddrn, runs=name), name, "JOB_RUN", data_transformer_run=entity_run))
    return entities


def _build_metadata(**values: object) -> list[Metadata]:
    return [Metadata(_SCHEMA_URL, {key: value for key, value in values.items() if value is not None})]
