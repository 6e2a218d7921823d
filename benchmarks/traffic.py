"""Generates the traffic of hourly SQL DAGs, as events like those of Airflow's OpenLineage provider or as plugin facts.

Each task reads one table and writes another, and the tables form a tree. One run in fifty fails.
"""

import random
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from dagwatch.domain import facts as f

DAG_COUNT, TASKS_PER_DAG = 100, 4
# A start and an end for each run and each task.
EVENTS_PER_ROUND = DAG_COUNT * (TASKS_PER_DAG + 1) * 2
WAREHOUSE = "postgres://warehouse:5432"
PRODUCER = "https://github.com/apache/airflow/tree/providers-openlineage/2.20.3"
OPERATOR = "airflow.providers.common.sql.operators.sql.SQLExecuteQueryOperator"
COLUMNS = ("id", "amount", "created_at")


@dataclass(frozen=True)
class StateChange:
    """The start or end of a task, or of a run if `task_index` is None."""

    observed_at: datetime
    dag_index: int
    run_after: datetime
    task_index: int | None
    state: str
    started_at: datetime

    @property
    def dag_id(self) -> str:
        return f"hourly_{self.dag_index}"

    @property
    def run_id(self) -> str:
        return f"scheduled__{self.run_after.isoformat()}"

    @property
    def tables(self) -> tuple[str, str]:
        output_index = self.dag_index * TASKS_PER_DAG + (self.task_index or 0) + 1
        return format_table_name((output_index - 1) // 4), format_table_name(output_index)


def format_table_name(index: int) -> str:
    return f"shop.public.table_{index}"


def generate_rounds(count: int) -> Iterator[list[StateChange]]:
    """Yields, for each of the last `count` hours, the events of one run of every DAG in time order."""
    rng, hour = random.Random(1), datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
    for age_hours in range(count, 0, -1):
        run_after, state_changes = hour - timedelta(hours=age_hours), []
        for dag_index in range(DAG_COUNT):
            timestamp = run_started_at = run_after + timedelta(seconds=rng.uniform(1, 600))
            final_state = "failed" if rng.random() < 0.02 else "success"
            state_changes.append(StateChange(timestamp, dag_index, run_after, None, "running", run_started_at))
            for task_index in range(TASKS_PER_DAG):
                start = timestamp + timedelta(seconds=1)
                timestamp = start + timedelta(seconds=(40 + dag_index) * rng.lognormvariate(0, 0.05))
                state_changes.append(StateChange(start, dag_index, run_after, task_index, "running", start))
                state_changes.append(
                    StateChange(
                        timestamp,
                        dag_index,
                        run_after,
                        task_index,
                        final_state if task_index == TASKS_PER_DAG - 1 else "success",
                        start,
                    )
                )
            state_changes.append(
                StateChange(timestamp + timedelta(seconds=1), dag_index, run_after, None, final_state, run_started_at)
            )
        yield sorted(state_changes, key=lambda change: change.observed_at)


def encode_facts(change: StateChange) -> bytes:
    """Returns the facts that the plugin would push for `change`, as JSON lines."""
    run: dict[str, Any] = {"observed_at": change.observed_at, "dag_id": change.dag_id, "run_id": change.run_id}
    state_fields = {
        "state": change.state,
        "started_at": change.started_at,
        "ended_at": None if change.state == "running" else change.observed_at,
    }
    if change.task_index is None:
        facts: list[f.AirflowFact] = [f.Run(**run, **state_fields, run_type="scheduled", run_after=change.run_after)]
        if change.state == "running":
            facts.append(
                f.Dag(observed_at=change.observed_at, dag_id=change.dag_id, schedule="0 * * * *", is_active=True)
            )
    else:
        key = run | {"task_id": f"load_{change.task_index}", "try_number": 1}
        facts = [f.Try(**key, **state_fields)]
        if change.state == "success":
            input_table, output_table = (f.DatasetName(WAREHOUSE, name) for name in change.tables)
            facts.append(f.TaskLineage(**key, inlets=[input_table], outlets=[output_table]))
        elif change.state == "failed":
            facts.append(f.TryDetail(**key, error=_format_error(change)))
    return msgspec.json.Encoder().encode_lines(facts)


def encode_event(change: StateChange) -> bytes:
    dag = {
        "dag_id": change.dag_id,
        "fileloc": f"/opt/airflow/dags/{change.dag_id}.py",
        "owner": "data",
        "tags": "['shop']",
    }
    dag |= {"timetable": {"expression": "0 * * * *", "timezone": "UTC"}}
    run = {"dag_id": change.dag_id, "run_id": change.run_id, "run_type": "scheduled", "conf": {}, "clear_number": 0}
    run |= dict.fromkeys(("data_interval_start", "data_interval_end", "logical_date", "run_after"), change.run_after)
    job_type = _build_facet(
        integration="AIRFLOW", jobType="DAG" if change.task_index is None else "TASK", processingType="BATCH"
    )
    event = {
        "eventTime": change.observed_at,
        "eventType": {"running": "START", "success": "COMPLETE", "failed": "FAIL"}[change.state],
        "producer": PRODUCER,
        "schemaURL": "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/RunEvent",
        "job": {"namespace": "airflow", "name": change.dag_id, "facets": {"jobType": job_type}},
        "run": {"runId": _build_run_uuid(change, change.task_index), "facets": {}},
        "inputs": [],
        "outputs": [],
    }
    event["job"]["facets"]["ownership"] = _build_facet(owners=[{"name": "data"}])
    event["run"]["facets"] = {
        "nominalTime": _build_facet(nominalStartTime=change.run_after, nominalEndTime=change.run_after),
        "processing_engine": _build_facet(name="Airflow", version="3.4.1", openlineageAdapterVersion="2.20.3"),
    }
    (_add_run_facets if change.task_index is None else _add_task_fields)(event, change, {"dag": dag, "dagRun": run})
    return msgspec.json.encode(event)


def _add_run_facets(event: dict[str, Any], change: StateChange, airflow_fields: dict[str, Any]) -> None:
    event["run"]["facets"]["airflowDagRun"] = _build_facet(**airflow_fields)
    if change.state == "running":
        tasks = {
            f"load_{index}": {"operator": OPERATOR, "downstream_task_ids": _get_downstream_task_ids(index)}
            for index in range(TASKS_PER_DAG)
        }
        event["job"]["facets"]["airflow"] = _build_facet(taskGroups={}, taskTree={}, tasks=tasks)
    else:
        states = {
            f"load_{index}": change.state if index == TASKS_PER_DAG - 1 else "success" for index in range(TASKS_PER_DAG)
        }
        event["run"]["facets"]["airflowState"] = _build_facet(dagRunState=change.state, tasksState=states)


def _add_task_fields(event: dict[str, Any], change: StateChange, airflow_fields: dict[str, Any]) -> None:
    task_id, (input_table, output_table) = f"load_{change.task_index}", change.tables
    task = {"task_id": task_id, "operator_class": OPERATOR.rpartition(".")[2], "operator_class_path": OPERATOR}
    task |= {
        "downstream_task_ids": repr(_get_downstream_task_ids(change.task_index or 0)),
        "inlets": "[]",
        "outlets": "[]",
        "mapped": False,
    }
    task |= {"owner": "data", "priority_weight": 1, "queue": "default", "retries": 0, "trigger_rule": "all_success"}
    instance = {"try_number": 1, "log_url": f"http://airflow/dags/{change.dag_id}/runs/{change.run_id}/tasks/{task_id}"}
    parent = {"job": {"namespace": "airflow", "name": change.dag_id}, "run": {"runId": _build_run_uuid(change, None)}}
    event["run"]["facets"] |= {
        "airflow": _build_facet(**airflow_fields, task=task, taskInstance=instance, taskUuid=event["run"]["runId"]),
        "parent": _build_facet(**parent, root=parent),
    }
    if change.state == "failed":
        event["run"]["facets"]["errorMessage"] = _build_facet(
            message=_format_error(change), programmingLanguage="python"
        )
    event["job"]["name"] += f".{task_id}"
    sql = f"insert into {output_table} select {', '.join(COLUMNS)} from {input_table} "
    sql += f"where created_at >= '{change.run_after}'"
    event["job"]["facets"]["sql"] = _build_facet(query=sql)
    schema = _build_facet(fields=[{"name": name, "type": "int8", "fields": []} for name in COLUMNS])
    origins = {
        name: {"inputFields": [{"namespace": WAREHOUSE, "name": input_table, "field": name}]} for name in COLUMNS
    }
    event["inputs"] = [{"namespace": WAREHOUSE, "name": input_table, "facets": {"schema": schema}}]
    facets = {"schema": schema, "columnLineage": _build_facet(fields=origins)}
    event["outputs"] = [{"namespace": WAREHOUSE, "name": output_table, "facets": facets}]


def _build_facet(**fields: Any) -> dict[str, Any]:
    return {
        "_producer": PRODUCER,
        "_schemaURL": "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/BaseFacet",
        **fields,
    }


def _get_downstream_task_ids(task_index: int) -> list[str]:
    return [f"load_{task_index + 1}"] if task_index + 1 < TASKS_PER_DAG else []


def _format_error(change: StateChange) -> str:
    return f"UndefinedTable: relation {change.tables[0]} does not exist"


def _build_run_uuid(change: StateChange, task_index: int | None) -> str:
    """Returns a version 7 UUID, as the provider does."""
    suffix = change.dag_index << 8 | (255 if task_index is None else task_index)
    return str(uuid.UUID(int=int(change.run_after.timestamp() * 1000) << 80 | 7 << 76 | 2 << 62 | suffix))
