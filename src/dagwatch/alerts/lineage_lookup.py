"""Lineage queries for the task, DAG or dataset of an alert."""

from collections.abc import Iterable, Mapping, Sequence

import sqlalchemy as sa

from dagwatch.alerts.grouping import AlertNodeKey, get_alert_node_key
from dagwatch.alerts.model import DEADLINE_KINDS, INFO_KINDS, StoredAlert
from dagwatch.domain.facts import DatasetName
from dagwatch.lineage import reachability
from dagwatch.lineage.node_keys import TaskKey, get_node_id

# Maps a lineage node to the ids of the nodes downstream of it.
DownstreamIds = Mapping[reachability.NodeKey, Sequence[int]]


def find_downstream_nodes(conn: sa.Connection, alerts: Iterable[StoredAlert]) -> dict[AlertNodeKey, set[AlertNodeKey]]:
    """Map each alert's node key to all downstream node keys. A DAG is downstream if any of its tasks is."""
    start_nodes = _map_lineage_keys(alerts)
    reachable_by_start = reachability.get_reachable_nodes(conn, list(start_nodes), "downstream") if start_nodes else {}
    return {
        start_nodes[start]: {
            alert_node_key for node_key in node_keys for alert_node_key in _to_alert_node_keys(node_key)
        }
        for start, node_keys in reachable_by_start.items()
    }


def load_downstream_ids(
    conn: sa.Connection, active_alerts: Sequence[StoredAlert], loaded_ids: DownstreamIds
) -> DownstreamIds:
    """Return `loaded_ids` with an entry for each alert that can be the cause of another."""
    causes = [alert for alert in active_alerts if alert.kind not in INFO_KINDS | DEADLINE_KINDS]
    starts = [start for start in _map_lineage_keys(causes) if start not in loaded_ids] if len(active_alerts) > 1 else []
    return {**loaded_ids, **reachability.load_downstream_ids(conn, starts)}


def map_downstream_alerts(
    active_alerts: Sequence[StoredAlert], downstream_ids: DownstreamIds
) -> dict[AlertNodeKey, list[AlertNodeKey]]:
    """Map the node key of each possible cause to the node keys of the `active_alerts` downstream of it."""
    alert_keys = _map_lineage_keys(active_alerts)
    alert_keys_by_id = {get_node_id(node_key): alert_key for node_key, alert_key in alert_keys.items()}
    return {
        alert_keys[start]: [alert_keys_by_id[node_id] for node_id in alert_keys_by_id.keys() & node_ids]
        for start, node_ids in downstream_ids.items()
        if start in alert_keys
    }


def _map_lineage_keys(alerts: Iterable[StoredAlert]) -> dict[reachability.NodeKey, AlertNodeKey]:
    node_keys: dict[reachability.NodeKey, AlertNodeKey] = {}
    for alert in alerts:
        if alert.dataset:
            node_keys[alert.dataset] = get_alert_node_key(alert)
        elif alert.source_id and alert.dag_id:
            node_keys[TaskKey(alert.source_id, alert.dag_id, alert.task_id)] = get_alert_node_key(alert)
    return node_keys


def find_writer_tasks(conn: sa.Connection, dataset: DatasetName) -> list[tuple[int, str, str | None]]:
    """Return the tasks that write `dataset`, directly or through a child job such as a dbt or Spark job."""
    node_keys = reachability.find_writers(conn, dataset)
    visited = set(node_keys)
    while jobs := [node_key for node_key in node_keys if isinstance(node_key, reachability.JobKey)]:
        parents = {
            step.source
            for step in reachability.get_reachable_subgraph(conn, jobs, "upstream", 1).edges
            if step.kind == "parent"
        }
        node_keys = [node_key for node_key in node_keys if node_key not in jobs] + list(parents - visited)
        visited |= parents
    return [
        (node_key.source_id, node_key.dag_id, node_key.task_id)
        for node_key in node_keys
        if isinstance(node_key, TaskKey)
    ]


def _to_alert_node_keys(node_key: reachability.NodeKey) -> list[AlertNodeKey]:
    if isinstance(node_key, TaskKey):
        return [(node_key.source_id, node_key.dag_id, node_key.task_id), (node_key.source_id, node_key.dag_id, None)]
    return [node_key] if isinstance(node_key, DatasetName) else []
