"""Resolves a query tag to a task and run. Tags are untrusted, so only tasks in the catalog can match."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dagwatch.db.tables.catalog import dags, runs, tasks
from dagwatch.db.tables.sources import sources
from dagwatch.domain.sql.query_tags import QueryTag, TaskReference, build_task_references, compute_run_digest
from dagwatch.query_history.attribution import CatalogTask

MAX_RECENT_RUNS = 500


class TagMatcher:
    def __init__(self, conn: sa.Connection, source_filter: str | None) -> None:
        columns = (sources.c.id, dags.c.id, dags.c.dag_id, tasks.c.task_id)
        query = (
            sa.select(sources.c.name, dags.c.is_active & tasks.c.is_active, *columns)
            .join_from(sources, dags)
            .join(tasks)
        )
        active_tasks: dict[TaskReference, list[CatalogTask]] = {}
        inactive_tasks: dict[TaskReference, list[CatalogTask]] = {}
        self._source_names: dict[int, str] = {}
        for source, is_active, *ids in conn.execute(
            query.where(sources.c.name == source_filter) if source_filter else query
        ):
            task = CatalogTask(*ids)
            self._source_names[task.source_id] = source
            for reference in build_task_references(source, task.dag_id, task.task_id):
                (active_tasks if is_active else inactive_tasks).setdefault(reference, []).append(task)
        self.tasks_by_reference = inactive_tasks | active_tasks
        self._run_cache: dict[int, dict[str, sa.Row[*tuple[Any, ...]]]] = {}

    def list_candidates(self, reference: TaskReference) -> list[str]:
        matching_tasks = self.tasks_by_reference.get(reference, [])
        return sorted(
            f"{self._source_names[task.source_id]} / {task.dag_id} / {task.task_id}" for task in matching_tasks
        )

    def resolve_run_id(
        self, conn: sa.Connection, task: CatalogTask, tag: QueryTag, executed_at: datetime
    ) -> str | None:
        if tag.run and tag.task_reference.encoding == "ids":
            return tag.run[:500]
        if task.dag_pk not in self._run_cache:
            query = sa.select(runs.c.run_id, runs.c.started_at, runs.c.ended_at).where(runs.c.dag_pk == task.dag_pk)
            rows = conn.execute(query.order_by(runs.c.sort_at.desc()).limit(MAX_RECENT_RUNS))
            self._run_cache[task.dag_pk] = {compute_run_digest(run.run_id): run for run in rows}
        runs_by_digest = self._run_cache[task.dag_pk]
        if tag.run:
            return runs_by_digest[tag.run].run_id if tag.run in runs_by_digest else None
        overlapping_runs = [
            run
            for run in runs_by_digest.values()
            if run.started_at and run.started_at <= executed_at <= (run.ended_at or executed_at)
        ]
        return overlapping_runs[0].run_id if len(overlapping_runs) == 1 else None
