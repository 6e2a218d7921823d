"""Previews of the task instances that a clear or mark operation will change."""

import hashlib
from collections.abc import Callable, Iterable

import sqlalchemy as sa
from pydantic import BaseModel, Field

from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.runs import get_run_row
from dagwatch.catalog.sources import get_source
from dagwatch.connectors.airflow.client import Row
from dagwatch.db.engine import Database
from dagwatch.db.tables.catalog import tries
from dagwatch.domain.errors import ConflictError, DagwatchError, NotFoundError
from dagwatch.domain.formatting import format_count
from dagwatch.operations.context import RunRef


class TaskSelection(RunRef):
    """A run, one of its tasks, or one instance of a mapped task."""

    task_id: str | None = None
    map_index: int | None = Field(default=None, ge=-1, lt=2**31)
    preview: str | None = Field(default=None, description="A preview's id. If it is outdated, nothing is changed")

    def matches_instance(self, instance: Row) -> bool:
        return self.task_id in (None, instance["task_id"]) and self.map_index in (None, -1, instance["map_index"])


class TaskInstanceChange(BaseModel):
    task_id: str
    map_index: int
    state: str | None
    # None if the task instance is cleared.
    new_state: str | None


class ChangePreview(BaseModel):
    id: str
    changes: list[TaskInstanceChange]
    notes: list[str]


# Raises ConflictError if the changes that Airflow would make now are not the previewed ones.
type PreviewCheck = Callable[[ChangePreview], None]


def build_preview(changes: Iterable[tuple[Row, str | None]], notes: list[str]) -> ChangePreview:
    instance_changes = [
        TaskInstanceChange(task_id=row["task_id"], map_index=row["map_index"], state=row["state"], new_state=new_state)
        for row, new_state in changes
    ]
    instance_changes.sort(key=lambda change: (change.task_id, change.map_index))
    canonical_text = repr([(change.task_id, change.map_index, change.new_state) for change in instance_changes])
    return ChangePreview(
        id=hashlib.sha256(canonical_text.encode()).hexdigest()[:16], changes=instance_changes, notes=notes
    )


def check_unchanged(request: TaskSelection, preview: ChangePreview) -> None:
    if request.preview not in (None, preview.id):
        raise ConflictError("The run has changed since the preview, so nothing was done. Review the new preview.")


def check_task_exists(db: Database, scope: AccessScope, request: TaskSelection) -> None:
    """Given an unknown task_id, Airflow can reset runs of other DAGs to running."""
    if request.task_id is None:
        if request.map_index is not None:
            raise DagwatchError(f"Map index {request.map_index} was given without a task.")
        return
    with db.read() as conn:
        run = get_run_row(conn, scope, get_source(conn, request.source), request.dag_id, request.run_id)
        map_indexes = conn.scalars(sa.select(tries.c.map_index).filter_by(run_pk=run.id, task_id=request.task_id)).all()
    if not map_indexes:
        raise NotFoundError(f"Run {request.run_id!r} has no task {request.task_id!r}.")
    if request.map_index not in (None, -1, *map_indexes):
        raise NotFoundError(f"Task {request.task_id!r} has no map index {request.map_index} in this run.")


def format_instance_names(instances: Iterable[Row]) -> str:
    keys = sorted((row["task_id"], row["map_index"]) for row in instances)
    names = [task_id if map_index < 0 else f"{task_id}[{map_index}]" for task_id, map_index in keys]
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def format_instance_count(count: int) -> str:
    return format_count(count, "task instance")
