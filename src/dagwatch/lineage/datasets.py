"""Details of one dataset: columns, writers, readers, last write and column-level lineage."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.db.bulk import Row, in_list
from dagwatch.db.tables.catalog import runs, tries
from dagwatch.db.tables.lineage import edges
from dagwatch.domain.facts import DatasetName
from dagwatch.lineage.details import fetch_rows_by_ids, read_details
from dagwatch.lineage.graph import DIRECTIONS, Direction, EdgeRecord, Node
from dagwatch.lineage.node_status import NodeAlert, load_catalog_dags, load_open_alerts
from dagwatch.lineage.reachability import load_dataset_detail
from dagwatch.lineage.schemas import LineageNode
from dagwatch.lineage.scoped_graph import ScopedGraph

MAX_ACCESSORS = 200
# The limit applies to each direction separately.
MAX_COLUMN_STEPS = 250
_RECENT_RUN_COUNT = 100
_EDGES_QUERY = sa.select(edges).where(in_list(edges.c.id))


class DatasetColumn(BaseModel):
    name: str
    type: str | None = None
    description: str | None = None


class DatasetAccessor(BaseModel):
    node: LineageNode
    kind: str
    origins: list[str]
    last_seen_at: datetime
    is_fading: bool


class LastWrite(BaseModel):
    at: datetime
    by: LineageNode
    rows: int | None = None
    bytes: int | None = None


class DatasetDetail(BaseModel):
    node: LineageNode
    aliases: list[LineageNode]
    description: str | None
    owners: list[str]
    alerts: list[NodeAlert]
    columns: list[DatasetColumn]
    last_write: LastWrite | None
    # Each list has at most MAX_ACCESSORS entries: those with the latest last_seen_at.
    writers: list[DatasetAccessor]
    readers: list[DatasetAccessor]
    writer_count: int
    reader_count: int


class ColumnStep(BaseModel):
    """The task or job `by` derives `column` of `dataset` from `from_column` of `from_dataset`."""

    direction: Direction
    depth: int
    from_dataset: LineageNode
    from_column: str
    dataset: LineageNode
    column: str
    by: LineageNode


class ColumnTrace(BaseModel):
    steps: list[ColumnStep]
    truncated: bool


def load_column_names(conn: sa.Connection, datasets: Iterable[DatasetName]) -> dict[DatasetName, list[str]]:
    columns_by_dataset = load_dataset_detail(conn, datasets, "columns")
    return {dataset: [column["name"] for column in columns] for dataset, columns in columns_by_dataset.items()}


def describe_dataset(graph: ScopedGraph, dataset: Node) -> DatasetDetail:
    node_ids = graph.get_ids_with_aliases(dataset.id)
    details = graph.load_details([dataset.id], ("columns", "owners", "description"))
    columns = [DatasetColumn(**column) for column in details.get((dataset.id, "columns"), ())]
    writers, writer_count = _list_accessors(graph, dataset, "upstream")
    readers, reader_count = _list_accessors(graph, dataset, "downstream")
    # If no schema was reported, fall back to the written columns in the column lineage.
    written_columns = {link[2] for link in _iter_column_links(graph, [dataset.id], "upstream")} if not columns else ()
    serialized_nodes = graph.serialize_nodes(graph.nodes[name] for name in node_ids)
    return DatasetDetail(
        node=serialized_nodes[dataset.id],
        aliases=sorted((serialized_nodes[name] for name in node_ids[1:]), key=lambda alias: alias["id"]),
        description=details.get((dataset.id, "description")),
        owners=details.get((dataset.id, "owners"), []),
        alerts=load_open_alerts(graph).get(dataset.id, []),
        columns=columns or [DatasetColumn(name=name) for name in sorted(written_columns)],
        last_write=find_last_write(graph, dataset),
        writers=writers,
        readers=readers,
        writer_count=writer_count,
        reader_count=reader_count,
    )


def find_last_write(graph: ScopedGraph, dataset: Node) -> LastWrite | None:
    all_records = graph.load_edges(graph.get_ids_with_aliases(dataset.id), "upstream")
    records = sorted((record for record in all_records if record.delivers_data), key=lambda record: record.last_seen_at)
    rows = fetch_rows_by_ids(graph.conn, _EDGES_QUERY, [record.id for record in records[-MAX_ACCESSORS:]])
    graph.load_nodes(row.from_id for row in rows)
    dags_by_node = load_catalog_dags(graph.conn, [graph.get_canonical_node(row.from_id) for row in rows])
    writes = []
    for row in rows:
        writer = graph.get_canonical_node(row.from_id)
        written_at = row.succeeded_at
        if written_at is None and writer.task_id and writer.id in dags_by_node:
            written_at = _find_last_success_time(graph.conn, dags_by_node[writer.id].id, writer.task_id, row)
        if written_at:
            writes.append((written_at, row.id, writer))
    if not writes:
        return None
    written_at, edge_id, writer = max(writes, key=lambda write: write[:2])
    statistics = read_details(graph.conn, [edge_id], ["statistics"]).get((edge_id, "statistics"))
    return LastWrite(
        at=written_at, by=graph.serialize_nodes([writer])[writer.id], **(statistics.value if statistics else {})
    )


def trace_column(graph: ScopedGraph, dataset: Node, column: str) -> ColumnTrace:
    """Column names are compared case-insensitively, because producers differ in letter case."""
    all_steps, is_truncated = [], False
    for direction in DIRECTIONS:
        steps: list[dict[str, Any]] = []
        visited, depth = {(dataset.id, column.casefold())}, 0
        frontier = set(visited)
        while frontier and len(steps) <= MAX_COLUMN_STEPS:
            depth, next_columns = depth + 1, set()
            for link in sorted(set(_iter_column_links(graph, {node_id for node_id, _ in frontier}, direction))):
                writer_id, output_id, output_column, input_id, input_column = link
                endpoints = (output_id, output_column.casefold()), (input_id, input_column.casefold())
                near_column, far_column = endpoints if direction == "upstream" else reversed(endpoints)
                if near_column in frontier:
                    next_columns.add(far_column)
                    steps.append(
                        {"direction": direction, "depth": depth, "column": output_column, "from_column": input_column}
                        | {"by": writer_id, "dataset": output_id, "from_dataset": input_id}
                    )
            frontier = next_columns - visited
            visited |= next_columns
        all_steps += steps[:MAX_COLUMN_STEPS]
        is_truncated |= len(steps) > MAX_COLUMN_STEPS
    node_fields = ("by", "dataset", "from_dataset")
    serialized_nodes = graph.serialize_nodes(graph.nodes[step[field]] for step in all_steps for field in node_fields)
    for step in all_steps:
        for dataset_field, column_field in (("dataset", "column"), ("from_dataset", "from_column")):
            if "hidden_teams" in serialized_nodes[step[dataset_field]]:
                step[column_field] = ""
    return ColumnTrace(
        steps=[
            ColumnStep.model_validate(step | {field: serialized_nodes[step[field]] for field in node_fields})
            for step in all_steps
        ],
        truncated=is_truncated,
    )


def _iter_column_links(
    graph: ScopedGraph, dataset_ids: Iterable[int], direction: Direction
) -> Iterator[tuple[int, int, str, int, str]]:
    """Yield (writer id, output dataset id, output column, input dataset id, input column).

    Upstream covers the writers of `dataset_ids`; downstream covers their readers.
    """
    records = graph.load_edges(
        [node_id for dataset_id in dataset_ids for node_id in graph.get_ids_with_aliases(dataset_id)], direction
    )
    if direction == "downstream":
        records = graph.load_edges({record.to_id for record in records}, direction)
    write_records = {record.id: record for record in records if record.kind == "write"}
    detail_rows = read_details(graph.conn, write_records, ["column_links"]).values()
    graph.load_nodes(int(input_id) for row in detail_rows for input_id in row.value)
    graph.load_nodes(node_id for record in write_records.values() for node_id in (record.from_id, record.to_id))
    for row in detail_rows:
        writer_id, output_id = (
            graph.get_canonical_node(write_records[row.subject_id].from_id).id,
            graph.get_canonical_node(write_records[row.subject_id].to_id).id,
        )
        for input_id, column_pairs in row.value.items():
            for column, from_column in column_pairs:
                yield writer_id, output_id, column, graph.get_canonical_node(int(input_id)).id, from_column


def _list_accessors(graph: ScopedGraph, dataset: Node, direction: Direction) -> tuple[list[DatasetAccessor], int]:
    records = graph.load_edges(graph.get_ids_with_aliases(dataset.id), direction)
    graph.load_nodes(record.get_far_id(direction) for record in records)
    records_by_accessor: dict[int, list[EdgeRecord]] = {}
    for record in sorted(records, key=lambda record: record.last_seen_at, reverse=True):
        records_by_accessor.setdefault(graph.get_canonical_node(record.get_far_id(direction)).id, []).append(record)
    serialized_nodes = graph.serialize_nodes(
        graph.nodes[accessor] for accessor in list(records_by_accessor)[:MAX_ACCESSORS]
    )
    accessors = [
        DatasetAccessor(
            node=serialized_node,
            kind=records_by_accessor[accessor][0].kind,
            origins=sorted({record.origin for record in records_by_accessor[accessor]}),
            last_seen_at=records_by_accessor[accessor][0].last_seen_at,
            is_fading=all(record.is_fading for record in records_by_accessor[accessor]),
        )
        for accessor, serialized_node in serialized_nodes.items()
    ]
    return sorted(accessors, key=lambda accessor: accessor.node["name"]), len(records_by_accessor)


def _find_last_success_time(conn: sa.Connection, dag_pk: int, task_id: str, edge: Row) -> datetime | None:
    """A declared outlet counts as written by any successful try; an observed one only by a try in `edge.run`."""
    recent_runs_query = (
        sa.select(runs.c.id).where(runs.c.dag_pk == dag_pk).order_by(runs.c.sort_at.desc()).limit(_RECENT_RUN_COUNT)
    )
    if not edge.is_declared:
        recent_runs_query = recent_runs_query.where(runs.c.run_id == edge.run)
    ended_at: datetime | None = conn.scalar(
        sa.select(sa.func.max(tries.c.ended_at)).where(
            tries.c.run_pk.in_(recent_runs_query), tries.c.task_id == task_id, tries.c.state == "success"
        )
    )
    return ended_at
