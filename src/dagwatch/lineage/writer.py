"""Converts facts to lineage nodes and edges."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache

from msgspec import UNSET, UnsetType
from sqlalchemy import Connection

from dagwatch.catalog.sources import Source
from dagwatch.catalog.watermarks import get_inlet_origin
from dagwatch.catalog.writer import Changes
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.domain import facts as f
from dagwatch.domain.dataset_names import parse_declared_dataset
from dagwatch.domain.lineage_facts import (
    AnyFact,
    ColumnLineage,
    Dataset,
    DeclaredLineage,
    FactIndex,
    Job,
    JobName,
    ObservedLineage,
    Origin,
    TaskName,
)
from dagwatch.domain.masking import MAX_DETAIL_CHARS
from dagwatch.lineage import aliases, catalog_sync, parent_resolution, shared_datasets
from dagwatch.lineage.batch import EdgeKey, LineageBatch
from dagwatch.lineage.edge_lifecycle import EdgeObservation
from dagwatch.lineage.node_keys import TaskKey, build_node_key, get_node_id

_parse_name_cached = lru_cache(maxsize=20_000)(parse_declared_dataset)

DatasetOrTaskName = f.DatasetName | TaskName


def store_lineage(
    conn: Connection,
    source: Source,
    method: f.IngestionMethod | None,
    facts: FactIndex,
    changes: Changes,
    now: datetime,
) -> None:
    """The caller must hold the source's lock, and must have merged `facts` into the catalog."""
    writer = _LineageWriter(source, get_inlet_origin(method))
    for fact in facts:
        writer.add_fact(fact)
    catalog_sync.sync_retired_nodes(conn, writer.batch, changes, import_errors_changed=bool(facts[f.ImportErrors]))
    has_new_tasks = writer.save_changes(conn)
    # Derived facts add no task to the catalog, so they cannot change the result of a scan.
    if changes.files or (has_new_tasks and method):
        schedule_jobs(conn, JobKind.SCAN_DAG_FILES, [source.id], now)


class _LineageWriter:
    def __init__(self, source: Source, inlet_origin: Origin) -> None:
        self.batch = LineageBatch(source.id)
        self._source, self._source_id = source, source.id
        self._dataset_details: shared_datasets.DatasetDetails = {}
        self._inlet_origin = inlet_origin
        self._symlinks: set[tuple[int, int]] = set()

    def add_fact(self, fact: AnyFact) -> None:
        match fact:
            case f.Task():
                self._add_task(fact)
            case f.Dag():
                self._add_dag(fact)
            case ObservedLineage():
                self._add_observed(fact)
            case Dataset():
                self._add_dataset(fact)
            case Job():
                self._add_job(fact)
            case DeclaredLineage():
                self._add_declared(fact)
            case f.TaskLineage():
                self._add_task_lineage(fact)

    def save_changes(self, conn: Connection) -> bool:
        """Returns True if a task node was added."""
        new_nodes = self.batch.save_changes(conn)
        aliases.store_alias_pairs(conn, set(), [node for node in new_nodes if node["kind"] == "dataset"])
        shared_datasets.store_symlinks(conn, self._source, self._symlinks)
        shared_datasets.store_dataset_details(conn, self._source, self._dataset_details)
        parent_resolution.resolve_parents(conn, {node["name_hash"] for node in new_nodes if node["kind"] != "dataset"})
        return any(node["kind"] == "task" for node in new_nodes)

    def _add_node(self, name: DatasetOrTaskName | JobName, known_at: datetime | None = None) -> int:
        return self.batch.add_node(build_node_key(self._source_id, name), known_at)

    def _add_dag(self, fact: f.Dag) -> None:
        dag_node_id = self.batch.add_node(TaskKey(self._source_id, fact.dag_id), fact.observed_at)
        if fact.trigger_assets is not UNSET:
            edge_keys = [
                (self._add_node(asset), dag_node_id, "schedule") for asset in _parse_names(fact.trigger_assets)
            ]
            self.batch.add_edges(dag_node_id, "asset", "schedule", EdgeObservation(fact.observed_at, True), edge_keys)

    def _add_task(self, fact: f.Task) -> None:
        batch, source_id, observation = self.batch, self._source_id, EdgeObservation(fact.observed_at, True)
        node_id = batch.add_node(TaskKey(source_id, fact.dag_id, fact.task_id), fact.observed_at)
        if fact.downstream_task_ids is not UNSET:
            task_keys = [TaskKey(source_id, fact.dag_id, task_id) for task_id in fact.downstream_task_ids]
            edge_keys = [(node_id, batch.add_node(task_key), "dependency") for task_key in task_keys]
            batch.add_edges(node_id, "structure", "downstream", observation, edge_keys)
        if fact.inlets is not UNSET:
            edge_keys = self._build_read_edges(node_id, _parse_names(fact.inlets))
            batch.add_edges(node_id, self._inlet_origin, "reads", observation, edge_keys)
        if fact.outlets is not UNSET:
            edge_keys = self._build_write_edges(node_id, _parse_names(fact.outlets))
            batch.add_edges(node_id, self._inlet_origin, "writes", observation, edge_keys)
        if fact.links is not UNSET:
            batch.add_edges(node_id, "operator", "links", observation, self._build_link_edges(node_id, fact.links))

    def _add_task_lineage(self, fact: f.TaskLineage) -> None:
        reporter, observed_at = TaskName(fact.dag_id, fact.task_id), fact.observed_at
        if fact.inlets or fact.outlets:
            reads, writes, origin = _parse_names(fact.inlets), _parse_names(fact.outlets), self._inlet_origin
            self._add_observed(
                ObservedLineage(
                    observed_at=observed_at, by=reporter, origin=origin, run=fact.run_id, reads=reads, writes=writes
                )
            )
        if fact.links:
            self._add_observed(
                ObservedLineage(
                    observed_at=observed_at, by=reporter, origin="operator", run=fact.run_id, links=fact.links
                )
            )

    def _add_observed(self, fact: ObservedLineage) -> None:
        observed_at = fact.observed_at
        # A job that is known only from its queries is not marked as existing, so it can still resolve to a task.
        owner_id = self._add_node(fact.by, observed_at if isinstance(fact.by, TaskName) else None)
        observation = EdgeObservation(observed_at, False, fact.run, fact.succeeded, fact.evidence)
        reads, writes = self._add_edge_lists(owner_id, fact, observation)
        if fact.modifies:
            edge_keys = self._build_write_edges(owner_id, fact.modifies)
            writes |= self.batch.add_edges(owner_id, fact.origin, "modifies", observation, edge_keys)
        if fact.succeeded:
            self.batch.add_success(owner_id, fact.origin, fact.run, observed_at)
        if fact.sql:
            for edge_id in writes or reads:
                self.batch.set_detail(edge_id, "sql", observed_at, fact.sql[:MAX_DETAIL_CHARS])
        for statistics in fact.statistics:
            for edge_id, (_, dataset_id, _) in writes.items():
                if dataset_id == get_node_id(statistics.dataset):
                    self.batch.set_detail(
                        edge_id, "statistics", observed_at, {"rows": statistics.rows, "bytes": statistics.bytes}
                    )

    def _add_declared(self, fact: DeclaredLineage) -> None:
        owner_id = self._add_node(fact.by, fact.observed_at)
        self._add_edge_lists(owner_id, fact, EdgeObservation(fact.observed_at, True, evidence=fact.evidence))

    def _add_edge_lists(
        self, owner_id: int, fact: ObservedLineage | DeclaredLineage, observation: EdgeObservation
    ) -> tuple[dict[int, EdgeKey], dict[int, EdgeKey]]:
        batch, reads, writes = self.batch, {}, {}
        if not isinstance(fact.reads, UnsetType):
            reads = batch.add_edges(
                owner_id, fact.origin, "reads", observation, self._build_read_edges(owner_id, fact.reads)
            )
        if not isinstance(fact.writes, UnsetType):
            writes = batch.add_edges(
                owner_id, fact.origin, "writes", observation, self._build_write_edges(owner_id, fact.writes)
            )
        if not isinstance(fact.links, UnsetType):
            batch.add_edges(owner_id, fact.origin, "links", observation, self._build_link_edges(owner_id, fact.links))
        if fact.columns:
            column_links = self._group_column_links(fact.columns)
            for edge_id, (_, dataset_id, _) in writes.items():
                batch.set_detail(edge_id, "column_links", observation.at, column_links.get(dataset_id))
        return reads, writes

    def _group_column_links(self, links: list[ColumnLineage]) -> dict[int, dict[str, list[tuple[str, str]]]]:
        """Map output dataset id -> input dataset id as a string -> (output column, input column) pairs."""
        column_pairs: defaultdict[tuple[f.DatasetName, f.DatasetName], list[tuple[str, str]]] = defaultdict(list)
        for link in links:
            column_pairs[link.dataset, link.from_dataset].append((link.column, link.from_column))
        links_by_output: dict[int, dict[str, list[tuple[str, str]]]] = {}
        for (output_dataset, input_dataset), columns in column_pairs.items():
            links_by_output.setdefault(get_node_id(output_dataset), {}).setdefault(
                str(self.batch.add_node(input_dataset)), []
            ).extend(columns)
        return links_by_output

    def _build_read_edges(self, owner_id: int, names: Iterable[DatasetOrTaskName]) -> list[EdgeKey]:
        return [
            (self._add_node(name), owner_id, "dependency" if isinstance(name, TaskName) else "read") for name in names
        ]

    def _build_write_edges(self, owner_id: int, names: Iterable[DatasetOrTaskName]) -> list[EdgeKey]:
        return [
            (owner_id, self._add_node(name), "dependency" if isinstance(name, TaskName) else "write") for name in names
        ]

    def _build_link_edges(self, owner_id: int, links: Iterable[f.CrossDagDependency]) -> Iterator[EdgeKey]:
        for link in links:
            # A templated target is unknown until a run renders it.
            if "{" not in f"{link.dag_id}{link.task_id}":
                linked_id = self._add_node(TaskName(link.dag_id, link.task_id))
                yield (linked_id, owner_id, link.kind) if link.kind == "sensor" else (owner_id, linked_id, link.kind)

    def _add_job(self, fact: Job) -> None:
        batch, observed_at = self.batch, fact.observed_at
        job_node_id = self._add_node(fact.job, observed_at)
        if fact.parent:
            edge_keys = [(self._add_node(fact.parent), job_node_id, "parent")]
            batch.add_edges(
                job_node_id, "openlineage", "parent", EdgeObservation(observed_at, False, fact.run), edge_keys
            )
        batch.set_detail(job_node_id, "integration", observed_at, fact.integration)
        batch.set_detail(job_node_id, "owners", observed_at, fact.owners)
        batch.set_detail(job_node_id, "description", observed_at, fact.description)
        batch.set_detail(job_node_id, "sql", observed_at, fact.sql and fact.sql[:MAX_DETAIL_CHARS])
        batch.set_detail(job_node_id, "state", observed_at, fact.state)
        batch.set_detail(job_node_id, "error", observed_at, fact.error)

    def _add_dataset(self, fact: Dataset) -> None:
        dataset_id, observed_at = self.batch.add_node(fact.dataset), fact.observed_at
        for name, value in (
            ("columns", fact.columns),
            ("owners", fact.owners),
            ("description", fact.description or None),
        ):
            previous = self._dataset_details.get((dataset_id, name))
            if value is not None and (previous is None or observed_at > previous[0]):
                self._dataset_details[dataset_id, name] = observed_at, value
        self._symlinks.update((self.batch.add_node(symlink), dataset_id) for symlink in fact.symlinks)


def _parse_names(declared_names: Iterable[str | f.DatasetName]) -> list[DatasetOrTaskName]:
    return [name for item in declared_names if (name := _parse_name_cached(item)) is not None]
