"""Converts the facets of Airflow's OpenLineage provider to provisional DAG, task and run facts."""

import ast
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from dagwatch.connectors.openlineage.facet_decoding import Decoded, FacetReader, decode_leniently
from dagwatch.domain.facts import (
    Count,
    CrossDagDependency,
    Dag,
    DagVersion,
    DatasetName,
    Id,
    MapIndex,
    Run,
    Snapshot,
    Task,
)
from dagwatch.domain.schedules import SCHEDULE_ALIASES

# The provider serializes lists with Python's repr().
ListOrRepr = str | list[Any] | None
_MAX_LIST_REPR_LENGTH = 500_000


class DagRun(Struct, gc=False):
    run_id: Id
    # If absent, it is read from the facet's `dag` field.
    dag_id: Id = ""
    run_type: str | UnsetType | None = UNSET
    logical_date: datetime | None = None
    execution_date: datetime | None = None
    data_interval_end: datetime | None = None
    run_after: datetime | None = None
    start_date: datetime | None = None
    conf: Raw = Raw()
    dag_version_number: Any = None
    dag_bundle_version: Any = None


class TaskInstance(Struct, gc=False):
    try_number: Count = 1
    map_index: MapIndex | None = None
    pool: str | UnsetType | None = UNSET
    queued_dttm: datetime | None = None


class _DagIdentity(Struct):
    dag_id: Id


class DagRunFacet(Struct, rename="camel", gc=False):
    dag_run: DagRun
    dag: Raw = Raw()

    def resolve_dag_id(self, reader: FacetReader, facet_name: str, dag_job_name: str | None) -> bool:
        """Sets a missing `dag_run.dag_id` from `dag`, or else to `dag_job_name`. Returns False if it stays unknown."""
        if not self.dag_run.dag_id:
            if identity := decode_leniently(self.dag, _DagIdentity).value:
                self.dag_run.dag_id = identity.dag_id
            else:
                reader.errors.setdefault(facet_name, "Neither `dagRun` nor `dag` has a valid `dag_id`")
                self.dag_run.dag_id = dag_job_name if dag_job_name and _is_valid_id(dag_job_name) else ""
        return bool(self.dag_run.dag_id)


class TaskRunFacet(DagRunFacet, kw_only=True):
    task: Raw = Raw()
    task_instance: TaskInstance = msgspec.field(default_factory=TaskInstance)


class EngineFacet(Struct, gc=False):
    version: Any = None


class StateFacet(Struct, rename="camel"):
    dag_run_state: str | None = None
    tasks_state: dict[Id, str | None] = {}


class _DagInfo(Struct):
    description: str | UnsetType | None = UNSET
    fileloc: Id | UnsetType | None = UNSET
    owner: str | None = None
    tags: ListOrRepr = None
    timetable: dict[str, Any] | None = None
    timetable_summary: str | None = None
    schedule_interval: Any = None


class _TaskInfo(Struct):
    task_id: Id | None = None
    operator_class: str | UnsetType = UNSET
    retries: Count | UnsetType | None = UNSET
    queue: str | UnsetType | None = UNSET
    trigger_rule: str | UnsetType | None = UNSET
    mapped: bool | UnsetType = UNSET
    downstream_task_ids: ListOrRepr = None
    inlets: ListOrRepr = None
    outlets: ListOrRepr = None
    trigger_dag_id: Any = None
    external_dag_id: Any = None
    external_task_id: Any = None
    external_task_ids: ListOrRepr = None


class _StructureTask(Struct):
    operator: str = ""
    task_group: str | None = None
    downstream_task_ids: list[Id] | UnsetType = UNSET


class _DagStructure(Struct):
    tasks: dict[Id, _StructureTask]


def ensure_timezone(time: datetime | None) -> datetime | UnsetType:
    """A naive `time` is interpreted as UTC."""
    if time is None:
        return UNSET
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def build_run_fact(run: DagRun, observed_at: datetime) -> Run:
    logical_date = run.logical_date or run.execution_date
    return Run(
        observed_at=observed_at,
        is_hint=True,
        dag_id=run.dag_id,
        run_id=run.run_id,
        run_type=run.run_type,
        logical_date=ensure_timezone(logical_date),
        run_after=ensure_timezone(
            run.run_after or (run.data_interval_end if run.run_type == "scheduled" else logical_date)
        ),
        started_at=ensure_timezone(run.start_date),
    )


def build_version_fact(run: DagRun, engine: EngineFacet | None, started_at: datetime) -> DagVersion:
    """An invalid version is omitted."""
    number, airflow_version = run.dag_version_number, engine.version if engine else None
    return DagVersion(
        observed_at=started_at,
        is_hint=True,
        modified_at=started_at,
        dag_id=run.dag_id,
        number=number if type(number) is int and 0 < number < 2**31 else None,
        bundle_version=run.dag_bundle_version if _is_valid_id(run.dag_bundle_version) else None,
        airflow_version=airflow_version if _is_valid_id(airflow_version) else None,
    )


@lru_cache(maxsize=5000)
def parse_dag_fields(dag_id: str, raw: bytes) -> Decoded[dict[str, Any]]:
    """Return keyword arguments for a Dag fact."""
    info, error = decode_leniently(raw, _DagInfo)
    info = info or _DagInfo()
    fields: dict[str, Any] = {"dag_id": dag_id, "description": info.description, "fileloc": info.fileloc}
    if info.owner:
        fields["owners"] = sorted(owner.strip() for owner in info.owner.split(","))
    if (tags := _parse_list(info.tags)) is not None:
        fields["tags"] = sorted(map(str, tags))
    timetable = info.timetable or {}
    if schedule := timetable.get("expression") or info.timetable_summary or info.schedule_interval:
        fields["schedule"] = SCHEDULE_ALIASES.get(str(schedule), str(schedule))
    if isinstance(timetable.get("timezone"), str):
        fields["timezone"] = timetable["timezone"]
    if isinstance(timetable.get("delta"), int | float) and 0 < timetable["delta"] < 1e9:
        fields |= {"interval_s": float(timetable["delta"]), "schedule": f"every {schedule}" if schedule else UNSET}
    if info.timetable is not None:
        fields["trigger_assets"] = list(_iter_asset_uris(timetable))
    return Decoded(fields, error)


@lru_cache(maxsize=20_000)
def parse_task_fields(
    dag_id: str, job_name: str, raw: bytes
) -> Decoded[tuple[dict[str, Any], list[CrossDagDependency]]]:
    """Return keyword arguments for a Task fact, and the cross-DAG dependencies of this try."""
    info, error = decode_leniently(raw, _TaskInfo)
    info = info or _TaskInfo()
    if info.task_id is None:
        error = error or "Object missing required field `task_id`"
        # The provider names a task's job "DAG_ID.TASK_ID".
        info.task_id = job_name.removeprefix(f"{dag_id}.")
        if info.task_id == job_name or not _is_valid_id(info.task_id):
            return Decoded(None, error)
    fields: dict[str, Any] = {
        "dag_id": dag_id,
        "task_id": info.task_id,
        "operator": info.operator_class,
        "retries": info.retries,
        "queue": info.queue,
        "trigger_rule": info.trigger_rule,
        "is_mapped": info.mapped,
    }
    if (downstream := _parse_list(info.downstream_task_ids)) is not None:
        fields["downstream_task_ids"] = sorted(filter(_is_valid_id, downstream))
    for field_name, raw_list in (("inlets", info.inlets), ("outlets", info.outlets)):
        if (items := _parse_list(raw_list)) is not None:
            fields[field_name] = [asset for item in items if (asset := _parse_asset(item))]
    return Decoded((fields, _build_links(info)), error)


def parse_dag_structure(
    reader: FacetReader, dag_id: str, raw: Raw, observed_at: datetime
) -> list[Dag | Task | Snapshot]:
    """Build facts for all tasks of the DAG, which the START event of a DAG run lists."""
    decoded = decode_leniently(raw, _DagStructure)
    structure = reader.unwrap_value("airflow", decoded)
    if not structure or not structure.tasks:
        return []
    tasks = [
        Task(
            observed_at=observed_at,
            is_hint=True,
            dag_id=dag_id,
            task_id=task_id,
            operator=task.operator.rpartition(".")[2] or UNSET,
            group_id=task.task_group,
            downstream_task_ids=task.downstream_task_ids,
        )
        for task_id, task in structure.tasks.items()
    ]
    snapshot = Snapshot(observed_at=observed_at, is_hint=True, of="tasks", dag_id=dag_id, ids=list(structure.tasks))
    # A snapshot would deactivate the tasks that were dropped as invalid.
    return [*tasks] if decoded.error else [*tasks, snapshot]


def _build_links(info: _TaskInfo) -> list[CrossDagDependency]:
    if _is_valid_id(info.trigger_dag_id):
        return [CrossDagDependency("trigger", info.trigger_dag_id)]
    if not _is_valid_id(info.external_dag_id):
        return []
    kind: Literal["marker", "sensor"] = "marker" if "Marker" in str(info.operator_class) else "sensor"
    task_ids = _parse_list(info.external_task_ids) or [info.external_task_id]
    return [
        CrossDagDependency(kind, info.external_dag_id, task_id)
        for task_id in task_ids
        if task_id is None or _is_valid_id(task_id)
    ]


def _is_valid_id(value: Any) -> bool:
    try:
        return not msgspec.convert(value, Id).startswith("<<non-serializable")
    except msgspec.ValidationError:
        return False


def _parse_asset(item: Any) -> str | DatasetName | None:
    match item:
        case {"uri": str(uri)} if uri:
            return uri
        case {"namespace": str(namespace), "name": str(name)}:
            return DatasetName(namespace, name)
    return None


def _parse_list(value: ListOrRepr) -> list[Any] | None:
    if not isinstance(value, str):
        return value
    if value == "[]":
        return []
    try:
        items = ast.literal_eval(value) if len(value) < _MAX_LIST_REPR_LENGTH else None
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return None
    return list(items) if isinstance(items, list | tuple | set) else None


def _iter_asset_uris(condition: Any) -> Iterator[str]:
    if isinstance(condition, dict) and isinstance(condition.get("uri"), str):
        yield condition["uri"]
    elif isinstance(condition, dict | list):
        for operand in condition.values() if isinstance(condition, dict) else condition:
            yield from _iter_asset_uris(operand)
