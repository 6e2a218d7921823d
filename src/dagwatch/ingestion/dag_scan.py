"""Scans DAG files for triggers, sensors and markers, so that cross-DAG dependencies appear before the first run."""

from collections import defaultdict
from datetime import datetime

import sqlalchemy as sa

from dagwatch.catalog.sources import find_source_by_id
from dagwatch.dag_analysis import ScanResult, scan_files
from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import Job
from dagwatch.db.tables.catalog import code, dags, tasks
from dagwatch.db.tables.lineage import edges, nodes
from dagwatch.domain.facts import CrossDagDependency
from dagwatch.domain.lineage_facts import DeclaredLineage, TaskName
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts


def scan_dag_files(db: Database, keys: list[str], now: datetime) -> None:
    for source_id in map(int, keys):
        with db.read() as conn:
            source, files = find_source_by_id(conn, source_id), _load_current_files(conn, source_id)
        if not source or not files:
            continue
        scan_result = scan_files(files)
        with db.read() as conn:
            prepared = PreparedFacts(source, None, _build_declarations(conn, source_id, scan_result, set(files), now))
        with db.write() as conn:
            # The source may have been removed during the scan.
            if find_source_by_id(conn, source_id):
                ingest_facts(conn, [prepared], now)


def _load_current_files(conn: sa.Connection, source_id: int) -> dict[str, str]:
    version_rank = sa.func.row_number().over(
        partition_by=code.c.fileloc, order_by=(code.c.last_seen_at.desc(), code.c.digest.desc())
    )
    versions = (
        sa.select(code.c.fileloc, code.c.digest, version_rank.label("age"))
        .where(code.c.source_id == source_id)
        .subquery()
    )
    current_query = sa.select(code.c.fileloc, code.c.text).join(
        versions, (versions.c.fileloc == code.c.fileloc) & (versions.c.digest == code.c.digest)
    )
    return {
        row.fileloc: row.text
        for row in conn.execute(current_query.where(code.c.source_id == source_id, versions.c.age == 1))
    }


def _build_declarations(
    conn: sa.Connection, source_id: int, scan_result: ScanResult, files: set[str], now: datetime
) -> list[DeclaredLineage]:
    """Keep only links whose task the catalog has in the scanned file. That lookup also resolves a computed dag_id."""
    tasks_query = sa.select(dags.c.fileloc, dags.c.dag_id, tasks.c.task_id).join_from(dags, tasks)
    tasks_by_file: defaultdict[tuple[str, str | None], list[TaskName]] = defaultdict(list)
    fileloc_by_task: dict[TaskName, str] = {}
    for fileloc, dag_id, task_id in conn.execute(tasks_query.where(dags.c.source_id == source_id)):
        tasks_by_file[fileloc, task_id].append(TaskName(dag_id, task_id))
        fileloc_by_task[TaskName(dag_id, task_id)] = fileloc
    edge_owners_query = sa.select(nodes.c.dag_id, nodes.c.task_id).join(edges, edges.c.owner_id == nodes.c.id)
    edge_owners_query = edge_owners_query.where(
        edges.c.source_id == source_id, edges.c.origin == "code", edges.c.retired_at.is_(None)
    )
    scanned_files = files - scan_result.skipped.keys()
    declarations = {
        task: DeclaredLineage(observed_at=now, by=task, origin="code", links=[])
        for row in conn.execute(edge_owners_query)
        if fileloc_by_task.get(task := TaskName(*row)) in scanned_files
    }
    links: defaultdict[TaskName, list[CrossDagDependency]] = defaultdict(list)
    for link in scan_result.links:
        if link.dag_id is None:
            candidate_tasks = tasks_by_file[link.file, link.task_id]
        else:
            task = TaskName(link.dag_id, link.task_id)
            # The stored code of a DAG's previous file is outdated, so its links are ignored for that DAG.
            candidate_tasks = (
                [task]
                if task in fileloc_by_task
                and (fileloc_by_task[task] == link.file or fileloc_by_task[task] not in files)
                else []
            )
        if link.other_dag_id is not None and len(candidate_tasks) == 1:
            task, evidence = candidate_tasks[0], f"{link.file}, line {link.line}"
            links[task].append(CrossDagDependency(link.kind, link.other_dag_id, link.other_task_id))
            declarations[task] = DeclaredLineage(
                observed_at=now, by=task, origin="code", links=links[task], evidence=evidence
            )
    return list(declarations.values())


JOBS = [Job(JobKind.SCAN_DAG_FILES, scan_dag_files, batch_size=1, is_ingestion=True)]
