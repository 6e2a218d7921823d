"""Converts the entities that an ODD client posts to facts."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import UNSET

from dagwatch.connectors.odd.entities import Entity, EntityList, EntityRun
from dagwatch.domain import facts as f
from dagwatch.domain.dataset_names import parse_declared_dataset
from dagwatch.domain.errors import DagwatchError, TooLargeError, describe_decode_error
from dagwatch.domain.json_repair import repair_json
from dagwatch.domain.lineage_facts import (
    AnyFact,
    Column,
    Dataset,
    DeclaredLineage,
    Job,
    JobName,
    QualityTest,
    QualityTestDefinition,
    QualityTestResult,
    QualityTestRun,
    TaskName,
)

MAX_ENTITIES = 100_000
_STATE_BY_ODD_STATUS = {
    "SUCCESS": "success",
    "FAILED": "failed",
    "BROKEN": "failed",
    "ABORTED": "failed",
    "SKIPPED": "skipped",
}


@dataclass
class OddParseResult:
    facts: list[AnyFact] = field(default_factory=list)
    # ODD does not identify the DAG run, so each task run gets its own synthetic DAG run.
    synthetic_runs: list[AnyFact] = field(default_factory=list)
    accepted: int = 0
    # Error messages by entity index in the request.
    rejected: dict[int, str] = field(default_factory=dict)


def decode_body[T](body: bytes, body_type: type[T]) -> T:
    try:
        return msgspec.json.decode(repair_json(body), type=body_type)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise DagwatchError(
            f"The body is not a valid ODD {body_type.__name__}: {describe_decode_error(error)}"
        ) from None


def parse_entities(body: bytes, now: datetime) -> OddParseResult:
    entity_list = decode_body(body, EntityList)
    if len(entity_list.items or []) > MAX_ENTITIES:
        raise TooLargeError(f"A request may contain at most {MAX_ENTITIES:,} entities. Send smaller batches.")
    result = OddParseResult()
    for index, raw_entity in enumerate(entity_list.items or []):
        try:
            _parse_entity(msgspec.json.decode(raw_entity, type=Entity), entity_list.data_source_oddrn, now, result)
            result.accepted += 1
        except (msgspec.DecodeError, UnicodeError, RecursionError, OverflowError) as error:
            result.rejected[index] = describe_decode_error(error)
    if result.rejected and not result.accepted:
        index, reason = min(result.rejected.items())
        raise DagwatchError(f"All entities are invalid. Item {index}: {reason}")
    return result


def _parse_entity(entity: Entity, data_source_oddrn: str, now: datetime, result: OddParseResult) -> None:
    if run := entity.data_quality_test_run:
        oddrn = _require_oddrn(run.data_quality_test_oddrn, "data_quality_test_oddrn")
        # A test that was skipped or could not run is not a data quality result.
        if run.status in ("SUCCESS", "FAILED"):
            test_result = QualityTestResult(run.status, run.start_time, run.end_time, run.status_reason)
            result.facts.append(QualityTestRun(observed_at=now, oddrn=oddrn, result=test_result))
    elif test := entity.data_quality_test:
        # Great Expectations and dbt nest their arguments at different levels.
        arguments = test.expectation | (kwargs if isinstance(kwargs := test.expectation.get("kwargs"), dict) else {})
        column = arguments.get("column") or arguments.get("column_name")
        datasets = [name for name in _parse_oddrns(test.dataset_list) if isinstance(name, f.DatasetName)]
        is_blocking = str(arguments.get("severity")).lower() not in ("warn", "warning")
        definition = QualityTestDefinition(
            entity.name, datasets, column if isinstance(column, str) else None, is_blocking
        )
        result.facts.append(QualityTest(observed_at=now, oddrn=entity.oddrn, definition=definition))
    elif run := entity.data_transformer_run:
        _parse_transformer_run(run, data_source_oddrn, result)
    elif task := _parse_task_name(entity.oddrn):
        result.facts += _build_airflow_facts(entity, task, now)
    else:
        result.facts += _build_lineage_facts(entity, data_source_oddrn, now)


def _parse_transformer_run(run: EntityRun, data_source_oddrn: str, result: OddParseResult) -> None:
    oddrn = _require_oddrn(run.transformer_oddrn, "transformer_oddrn")
    state, task = _STATE_BY_ODD_STATUS.get(run.status), _parse_task_name(oddrn)
    observed_at = run.end_time or run.start_time
    if task is None:
        state = state or ("running" if run.status == "RUNNING" else None)
        error = run.status_reason if state == "failed" else None
        result.facts.append(
            Job(observed_at=observed_at, job=_build_job_name(oddrn, data_source_oddrn), state=state, error=error)
        )
    elif state and task.task_id:
        run_id = f"odd__{run.start_time.astimezone(UTC).isoformat()}"
        key_fields: dict[str, Any] = {
            "observed_at": observed_at,
            "is_hint": True,
            "dag_id": task.dag_id,
            "run_id": run_id,
        }
        # started_at is omitted so that the DAG run gets no duration; the real duration is unknown.
        run_state = "failed" if state == "failed" else "success"
        result.synthetic_runs.append(
            f.Run(**key_fields, state=run_state, run_after=run.start_time, ended_at=observed_at)
        )
        key_fields |= {"task_id": task.task_id, "try_number": 1}
        result.synthetic_runs.append(f.Try(**key_fields, state=state, started_at=run.start_time, ended_at=run.end_time))
        if state == "failed" and run.status_reason:
            result.synthetic_runs.append(f.TryDetail(**key_fields, error=run.status_reason))


def _build_airflow_facts(entity: Entity, name: TaskName, now: datetime) -> list[AnyFact]:
    common_fields: dict[str, Any] = {"observed_at": now, "is_hint": True, "dag_id": name.dag_id}
    if name.task_id:
        flow = entity.data_transformer
        lineage_fields: dict[str, Any] = {"inlets": flow.inputs or [], "outlets": flow.outputs or []} if flow else {}
        return [f.Task(**common_fields, task_id=name.task_id, **lineage_fields)]
    metadata = {key: value for entry in entity.metadata or [] for key, value in entry.metadata.items()}
    description = entity.description or metadata.get("Doc Md")
    # The schedule is omitted: it has no time zone, so it would cause false missed-run alerts.
    dag = f.Dag(
        **common_fields,
        is_active=True,
        description=description if isinstance(description, str) else UNSET,
        owners=[entity.owner] if entity.owner else UNSET,
        tags=[tag.name for tag in entity.tags] if entity.tags else UNSET,
    )
    if entity.data_entity_group is None:
        return [dag]
    members = map(_parse_task_name, entity.data_entity_group.entities_list)
    task_ids = [task.task_id for task in members if task and task.task_id and task.dag_id == name.dag_id]
    return [dag, f.Snapshot(**common_fields, of="tasks", ids=task_ids)]


def _build_lineage_facts(entity: Entity, data_source_oddrn: str, now: datetime) -> list[AnyFact]:
    facts: list[AnyFact] = []
    common_fields: dict[str, Any] = {
        "description": entity.description,
        "owners": [entity.owner] if entity.owner else None,
    }
    dataset_name = parse_declared_dataset(entity.oddrn) if entity.dataset else None
    if entity.dataset and isinstance(dataset_name, f.DatasetName):
        columns = [
            Column(column.name, column.type.logical_type, column.description) for column in entity.dataset.field_list
        ]
        facts.append(Dataset(observed_at=now, dataset=dataset_name, columns=columns or None, **common_fields))
    if flows := [flow for flow in (entity.data_transformer, entity.data_consumer, entity.data_input) if flow]:
        job = _build_job_name(entity.oddrn, data_source_oddrn)
        reads = _parse_oddrns([oddrn for flow in flows for oddrn in flow.inputs or []])
        # A view is both a dataset and the job that produces it.
        writes = _parse_oddrns([oddrn for flow in flows for oddrn in flow.outputs or []]) + (
            [dataset_name] if dataset_name else []
        )
        facts.append(Job(observed_at=now, job=job, integration=entity.type.lower(), **common_fields))
        facts.append(DeclaredLineage(observed_at=now, by=job, origin="odd", reads=reads, writes=writes))
    return facts


def _require_oddrn(oddrn: str | None, field_name: str) -> str:
    if oddrn is None:
        raise msgspec.ValidationError(f"Object missing required field `{field_name}`")
    return oddrn


def _parse_task_name(oddrn: str) -> TaskName | None:
    name = parse_declared_dataset(oddrn)
    if not isinstance(name, TaskName):
        return None
    msgspec.convert([name.dag_id, name.task_id], list[f.Id | None])
    return name


def _build_job_name(oddrn: str, data_source_oddrn: str) -> JobName:
    return JobName(data_source_oddrn, oddrn.removeprefix(data_source_oddrn).strip("/") or oddrn)


def _parse_oddrns(oddrns: list[str]) -> list[f.DatasetName | TaskName]:
    return [name for oddrn in oddrns if (name := parse_declared_dataset(oddrn))]
