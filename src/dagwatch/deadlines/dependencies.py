"""Reads the upstream dependencies of DAGs and the writer tasks of datasets from the lineage graph."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import sqlalchemy as sa

from dagwatch.db.bulk import in_list
from dagwatch.db.tables.catalog import dags
from dagwatch.domain.facts import DatasetName
from dagwatch.domain.forecast.profiles import DagDependencies, ForecastStep
from dagwatch.lineage.details import fetch_rows_by_ids
from dagwatch.lineage.graph import EdgeRecord, Graph, Node
from dagwatch.lineage.node_keys import TaskKey, get_node_id

# The maximum nesting depth of jobs under a task. For example, a dbt model is nested under a dbt run.
MAX_JOB_DEPTH = 4
_DAGS_QUERY = sa.select(*dags.c["source_id", "dag_id", "id"]).where(
    dags.c.source_id == sa.bindparam("source_id"), in_list(dags.c.dag_id)
)


def find_dag_pks(conn: sa.Connection, dag_identities: Iterable[tuple[int, str]]) -> dict[tuple[int, str], int]:
    dag_ids_by_source = defaultdict(set)
    for source_id, dag_id in dag_identities:
        dag_ids_by_source[source_id].add(dag_id)
    rows = [
        row
        for source_id, dag_ids in dag_ids_by_source.items()
        for row in fetch_rows_by_ids(conn, _DAGS_QUERY, dag_ids, source_id=source_id)
    ]
    return {(source_id, dag_id): dag_pk for source_id, dag_id, dag_pk in rows}


def find_writer_steps(graph: Graph, datasets: Collection[DatasetName]) -> dict[DatasetName, list[ForecastStep]]:
    graph.load_nodes(map(get_node_id, datasets))
    canonical_ids = {
        name: graph.get_canonical_node(get_node_id(name)).id for name in datasets if get_node_id(name) in graph.nodes
    }
    steps_by_node = _resolve_steps(graph, canonical_ids.values())
    return {name: steps_by_node[canonical_ids[name]] if name in canonical_ids else [] for name in datasets}


def load_dag_dependencies(graph: Graph, dag_keys: dict[int, TaskKey]) -> dict[int, DagDependencies]:
    """`dag_keys` and the result are keyed by dag_pk."""
    graph.load_nodes(map(get_node_id, dag_keys.values()))
    dag_node_ids = {
        dag_pk: node_id for dag_pk, dag_key in dag_keys.items() if (node_id := get_node_id(dag_key)) in graph.nodes
    }
    graph.load_tasks(dag_node_ids.values())
    # Maps each DAG or task node to its own step, and each job node to the step that runs it.
    owner_steps = {
        member_id: ForecastStep(dag_pk, graph.get_canonical_node(member_id).task_id or "")
        for dag_pk, node_id in dag_node_ids.items()
        for member_id in graph.get_member_ids(node_id)
    }
    frontier = list(owner_steps)
    for _ in range(MAX_JOB_DEPTH):
        child_edges = [
            record
            for record in graph.load_edges(frontier, "downstream", only_parent_edges=True)
            if record.to_id not in owner_steps
        ]
        owner_steps |= {record.to_id: owner_steps[record.from_id] for record in child_edges}
        frontier = [record.to_id for record in child_edges]
    records = [
        record
        for record in _load_from_nodes(graph, graph.load_edges(owner_steps, "upstream"))
        if record.origin != "structure" and record.kind not in ("parent", "marker")
    ]
    steps_by_node = _resolve_steps(graph, {graph.get_canonical_node(record.from_id).id for record in records})
    dependencies: defaultdict[int, set[tuple[str, str, tuple[ForecastStep, ...]]]] = defaultdict(set)
    for record in records:
        owner_step = owner_steps[record.to_id]
        if steps := tuple(
            step
            for step in steps_by_node[graph.get_canonical_node(record.from_id).id]
            if step.dag_pk != owner_step.dag_pk
        ):
            dependencies[owner_step.dag_pk].add((record.kind, owner_step.task_id, steps))
    return {dag_pk: _group_dependencies(sorted(dependencies[dag_pk])) for dag_pk in dag_keys}


def _group_dependencies(dependencies: list[tuple[str, str, tuple[ForecastStep, ...]]]) -> DagDependencies:
    sensor_steps: defaultdict[str, list[ForecastStep]] = defaultdict(list)
    writer_steps: defaultdict[str, list[ForecastStep]] = defaultdict(list)
    other_writers: defaultdict[ForecastStep, set[ForecastStep]] = defaultdict(set)
    for kind, task_id, steps in dependencies:
        if kind not in ("trigger", "schedule"):
            (sensor_steps if kind == "sensor" else writer_steps)[task_id] += steps
        for step in steps if kind == "read" else ():
            other_writers[step] |= set(steps) - {step}
    triggers = [step for kind, _, steps in dependencies if kind == "trigger" for step in steps]
    asset_writers = [steps for kind, _, steps in dependencies if kind == "schedule"]
    return DagDependencies(sensor_steps, writer_steps, triggers, asset_writers, other_writers)


def _load_from_nodes(graph: Graph, records: list[EdgeRecord]) -> list[EdgeRecord]:
    graph.load_nodes(record.from_id for record in records)
    return [record for record in records if record.from_id in graph.nodes]


def _resolve_steps(graph: Graph, node_ids: Collection[int]) -> dict[int, list[ForecastStep]]:
    """Resolve a task or DAG to itself, a job to the task that runs it, and a dataset to its writers."""
    resolved_ids = {node: {node} for node in node_ids}
    for node_kind in ["dataset", *["job"] * MAX_JOB_DEPTH]:
        unresolved_ids = {
            node for current_ids in resolved_ids.values() for node in current_ids if graph.nodes[node].kind == node_kind
        }
        upstream_ids = defaultdict(set)
        for record in _load_from_nodes(
            graph,
            graph.load_edges(
                [alias_id for node in unresolved_ids for alias_id in graph.get_ids_with_aliases(node)], "upstream"
            ),
        ):
            if record.delivers_data if node_kind == "dataset" else record.kind == "parent":
                upstream_ids[graph.get_canonical_node(record.to_id).id].add(graph.get_canonical_node(record.from_id).id)
        resolved_ids = {
            start_id: {
                upstream_id
                for node in current_ids
                for upstream_id in (upstream_ids[node] if node in unresolved_ids else [node])
            }
            for start_id, current_ids in resolved_ids.items()
        }
    nodes = {node: graph.nodes[node] for current_ids in resolved_ids.values() for node in current_ids}
    dag_pks = find_dag_pks(graph.conn, map(_get_dag_identity, nodes.values()))
    steps = {
        node_id: ForecastStep(dag_pks[dag_identity], node.task_id or "")
        for node_id, node in nodes.items()
        if (dag_identity := _get_dag_identity(node)) in dag_pks
    }
    return {
        start_id: sorted({steps[node] for node in current_ids if node in steps})
        for start_id, current_ids in resolved_ids.items()
    }


def _get_dag_identity(node: Node) -> tuple[int, str]:
    return node.source_id or 0, node.dag_id or ""
