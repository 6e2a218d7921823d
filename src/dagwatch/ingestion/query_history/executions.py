"""Prepares and stores the results of SQL analysis: lineage facts, and each task's list of queries."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from dagwatch.catalog.sources import list_sources
from dagwatch.db.bulk import in_list
from dagwatch.db.tables.catalog import dags
from dagwatch.domain.lineage_facts import AnyFact, Origin
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from dagwatch.query_history.attribution import TaskExecution, build_lineage_facts, store_task_queries

_SELECT_DAG_PKS = sa.select(dags.c.id).where(in_list(dags.c.id))


@dataclass(frozen=True)
class PreparedExecutions:
    origin: Origin
    executions: list[TaskExecution]
    batches: list[PreparedFacts]


def prepare_executions(conn: sa.Connection, executions: Sequence[TaskExecution], origin: Origin) -> PreparedExecutions:
    """Only reads. Omits the executions of excluded DAGs, and of DAGs that were deleted while the SQL was parsed."""
    dag_pks = set(conn.scalars(_SELECT_DAG_PKS, {"ids": list({execution.task.dag_pk for execution in executions})}))
    sources = {source.id: source for source in list_sources(conn)}
    included_executions, facts = [], defaultdict[int, list[AnyFact]](list)
    for execution in sorted(executions, key=lambda execution: execution.executed_at):
        task, source = execution.task, sources.get(execution.task.source_id)
        if source and task.dag_pk in dag_pks and source.options.includes_dag(task.dag_id):
            included_executions.append(execution)
            facts[source.id] += build_lineage_facts(execution, origin)
    batches = [PreparedFacts(sources[source_id], None, facts[source_id]) for source_id in facts]
    return PreparedExecutions(origin, included_executions, batches)


def store_executions(
    conn: sa.Connection, prepared: PreparedExecutions, now: datetime, warehouse_id: int | None = None
) -> None:
    ingest_facts(conn, prepared.batches, now)
    store_task_queries(conn, prepared.executions, prepared.origin, now, warehouse_id)
