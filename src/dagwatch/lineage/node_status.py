"""Catalog data for lineage nodes: owners, latest state, alerts and unresolved cross-DAG dependencies."""

from collections.abc import Sequence
from typing import Literal, TypedDict

import msgspec
import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.catalog.reconciliation import is_in_history
from dagwatch.catalog.sources import list_sources
from dagwatch.db.bulk import Row, in_list
from dagwatch.db.tables.alerts import alerts
from dagwatch.db.tables.catalog import dags, runs, snapshots, tasks, tries
from dagwatch.db.tables.lineage import IS_CROSS_DAG_EDGE, edges, nodes
from dagwatch.domain.facts import DatasetName
from dagwatch.domain.states import aggregate_task_state
from dagwatch.lineage.details import fetch_rows_by_ids
from dagwatch.lineage.graph import Node
from dagwatch.lineage.node_keys import NodeKey, TaskKey, get_node_id
from dagwatch.lineage.schemas import LineageNode, serialize_nodes
from dagwatch.lineage.scoped_graph import ScopedGraph

_LATEST_RUN_SUBQUERY = (
    sa.select(runs.c.id)
    .where(runs.c.dag_pk == dags.c.id, is_in_history())
    .order_by(runs.c.sort_at.desc(), runs.c.id.desc())
    .limit(1)
    .scalar_subquery()
)
_DAGS_QUERY = sa.select(
    *dags.c["id", "source_id", "dag_id", "owners", "is_paused"], _LATEST_RUN_SUBQUERY.label("run_pk")
).where(dags.c.source_id == sa.bindparam("source_id"), in_list(dags.c.dag_id))
_RUN_STATES_QUERY = sa.select(runs.c.id, runs.c.state).where(in_list(runs.c.id))
_TRY_STATES_QUERY = sa.select(*tries.c["run_pk", "task_id", "state"]).where(in_list(tries.c.run_pk), tries.c.is_latest)
_TASK_GROUPS_QUERY = sa.select(*tasks.c["dag_pk", "task_id", "group_id"]).where(in_list(tasks.c.dag_pk))
_SNAPSHOTS_QUERY = sa.select(snapshots.c.dag_id).where(
    snapshots.c.source_id == sa.bindparam("source_id"), in_list(snapshots.c.dag_id), snapshots.c.of != "runs"
)
_MAX_ALERTS_PER_NODE = 5


class NodeAlert(TypedDict):
    kind: str
    summary: str
    incident_id: int | None


class NodeStatus(TypedDict):
    # The state in the latest run.
    state: str | None
    alerts: list[NodeAlert]
    is_paused: bool
    # The node is referenced, but Airflow has no such DAG or task.
    is_missing: bool
    owners: list[str]
    group_id: str | None
    # For example "spark".
    integration: str | None


class BrokenLink(BaseModel):
    task: LineageNode
    kind: str
    target: LineageNode
    problem: Literal["missing", "paused"]


def load_catalog_dags(conn: sa.Connection, graph_nodes: Sequence[Node]) -> dict[int, Row]:
    """Map the id of each DAG or task node to the catalog row of its DAG."""
    dag_rows: dict[tuple[int | None, str | None], Row] = {}
    for source_id in {node.source_id for node in graph_nodes if node.dag_id}:
        dag_ids = {node.dag_id for node in graph_nodes if node.source_id == source_id and node.dag_id}
        dag_rows |= {
            (source_id, dag.dag_id): dag for dag in fetch_rows_by_ids(conn, _DAGS_QUERY, dag_ids, source_id=source_id)
        }
    return {node.id: dag for node in graph_nodes if (dag := dag_rows.get((node.source_id, node.dag_id)))}


def load_node_statuses(graph: ScopedGraph, graph_nodes: Sequence[Node]) -> dict[int, NodeStatus]:
    """A hidden node has an empty status."""
    all_nodes, graph_nodes = graph_nodes, graph.select_visible(graph_nodes)
    conn, missing_ids = graph.conn, _find_missing_nodes(graph, graph_nodes)
    dags_by_node = load_catalog_dags(conn, graph_nodes)
    details = graph.load_details(
        (node.id for node in graph_nodes if not node.dag_id), ("owners", "state", "integration")
    )
    task_dags = [dags_by_node[node.id] for node in graph_nodes if node.task_id and node.id in dags_by_node]
    group_ids = {
        (row.dag_pk, row.task_id): row.group_id
        for row in fetch_rows_by_ids(conn, _TASK_GROUPS_QUERY, {dag.id for dag in task_dags})
    }
    run_rows = fetch_rows_by_ids(conn, _RUN_STATES_QUERY, {dag.run_pk for dag in dags_by_node.values()})
    states: dict[tuple[int, str | None], str | None] = {(run.id, None): run.state for run in run_rows}
    try_rows = fetch_rows_by_ids(conn, _TRY_STATES_QUERY.distinct(), {dag.run_pk for dag in task_dags})
    for run_pk, task_id, state in try_rows:
        states[run_pk, task_id] = aggregate_task_state([state, states.get((run_pk, task_id), state)])

    alerts_by_node = load_open_alerts(graph) if graph.as_of is None else {}
    alerts_by_node = {node.id: alerts_by_node.get(node.id, []) for node in graph_nodes}

    def build_status(node: Node) -> NodeStatus:
        dag = dags_by_node.get(node.id)
        state = states.get((dag.run_pk, node.task_id)) if dag else details.get((node.id, "state"))
        return {
            "state": state if graph.as_of is None else None,
            "alerts": alerts_by_node.get(node.id, [])[:_MAX_ALERTS_PER_NODE],
            "is_paused": bool(dag and dag.is_paused),
            "is_missing": node.id in missing_ids,
            "owners": dag.owners if dag else details.get((node.id, "owners"), []),
            "group_id": group_ids.get((dag.id, node.task_id)) if dag else None,
            "integration": details.get((node.id, "integration")),
        }

    return {node.id: build_status(node) for node in all_nodes}


def find_broken_links(graph: ScopedGraph, dag_key: TaskKey | None) -> list[BrokenLink]:
    """List triggers, sensors and markers whose target does not exist, and sensors whose target DAG is paused."""
    conn = graph.conn
    query = sa.select(*edges.c["owner_id", "from_id", "to_id", "kind"]).distinct()
    query = query.where(IS_CROSS_DAG_EDGE, edges.c.retired_at.is_(None))
    if dag_key:
        query = query.where(edges.c.owner_id.in_(sa.select(nodes.c.id).where(nodes.c.dag_node == get_node_id(dag_key))))
    links = [
        (row.owner_id, row.kind, row.from_id if row.kind == "sensor" else row.to_id) for row in conn.execute(query)
    ]
    graph.load_nodes(node_id for task_node_id, _, target_id in links for node_id in (task_node_id, target_id))
    own_ids = {node.id for node in graph.select_visible([graph.nodes[link[0]] for link in links])}
    links = [link for link in links if link[0] in own_ids]
    target_nodes = [graph.nodes[target_id] for target_id in {link[2] for link in links}]
    missing_ids, dags_by_node = _find_missing_nodes(graph, target_nodes), load_catalog_dags(conn, target_nodes)
    serialized_nodes = graph.serialize_nodes(graph.nodes[node_id] for link in links for node_id in (link[0], link[2]))
    # The name of a target that does not exist comes from the task's own code.
    serialized_nodes |= serialize_nodes(conn, (graph.nodes[node_id] for node_id in missing_ids))
    broken_links = [
        BrokenLink(
            task=serialized_nodes[task_node_id],
            kind=kind,
            target=serialized_nodes[target_id],
            problem="missing" if target_id in missing_ids else "paused",
        )
        for task_node_id, kind, target_id in links
        if target_id in missing_ids
        or (kind == "sensor" and target_id in dags_by_node and dags_by_node[target_id].is_paused)
    ]
    return sorted(broken_links, key=lambda link: (link.task["name"], link.target["name"]))


def load_open_alerts(graph: ScopedGraph) -> dict[int, list[NodeAlert]]:
    """Group open alerts by node id. A task's alerts are also listed for its DAG."""
    query = sa.select(*alerts.c["source_id", "dag_id", "task_id", "dataset", "kind", "summary", "incident_id"])
    query = query.where(graph.scope.includes_dag_id(alerts.c.source_id, alerts.c.dag_id))
    alerts_by_node: dict[int, list[NodeAlert]] = {}
    for row in graph.conn.execute(
        query.where(alerts.c.in_open_incident, alerts.c.cleared_at.is_(None)).order_by(alerts.c.id)
    ):
        node_keys: set[NodeKey] = {
            TaskKey(row.source_id, row.dag_id, task_id) for task_id in (row.task_id, None) if row.dag_id
        }
        if row.dataset:
            node_keys.add(msgspec.convert(row.dataset, DatasetName))
        for node_id in map(get_node_id, node_keys):
            if node_id in graph.nodes:
                alert = NodeAlert(kind=row.kind, summary=row.summary, incident_id=row.incident_id)
                alerts_by_node.setdefault(graph.get_canonical_node(node_id).id, []).append(alert)
    return alerts_by_node


def _find_missing_nodes(graph: ScopedGraph, graph_nodes: Sequence[Node]) -> set[int]:
    """Only a snapshot proves that a DAG or task does not exist, and only if the source's globs include its dag_id."""
    inactive_nodes = [node for node in graph_nodes if node.dag_id and not graph.is_active(node)]
    missing_ids = {node.id for node in inactive_nodes if node.retired_at}
    for source in list_sources(graph.conn) if inactive_nodes else ():
        included_nodes = [
            node
            for node in inactive_nodes
            if node.source_id == source.id and source.options.includes_dag(node.dag_id or "")
        ]
        graph.load_nodes(node.dag_node for node in included_nodes if node.dag_node)
        snapshot_dag_ids = {
            row.dag_id
            for row in fetch_rows_by_ids(
                graph.conn, _SNAPSHOTS_QUERY, {"", *(node.dag_id for node in included_nodes)}, source_id=source.id
            )
        }
        for node in included_nodes:
            has_dag = node.dag_node is not None and graph.is_active(graph.nodes[node.dag_node])
            if (node.dag_id if has_dag else "") in snapshot_dag_ids:
                missing_ids.add(node.id)
    return missing_ids
