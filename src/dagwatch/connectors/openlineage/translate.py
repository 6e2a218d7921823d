"""Converts a request's events to facts. Airflow events become provisional catalog facts; all others become jobs."""

from datetime import timedelta
from typing import Any

import msgspec
from msgspec import UNSET, Raw

from dagwatch.connectors.openlineage import airflow_facets as airflow
from dagwatch.connectors.openlineage import datasets, events
from dagwatch.connectors.openlineage.events import Event, Facets
from dagwatch.connectors.openlineage.facet_decoding import FacetReader, decode_leniently
from dagwatch.connectors.openlineage.outputs import classify_outputs
from dagwatch.connectors.push_format import ParseResult
from dagwatch.domain.errors import DagwatchError, TooLargeError, describe_decode_error
from dagwatch.domain.facts import CrossDagDependency, Dag, Id, Task, Try, TryDetail
from dagwatch.domain.json_repair import repair_json
from dagwatch.domain.lineage_facts import (
    AnyFact,
    DeclaredLineage,
    Job,
    JobName,
    ObservedLineage,
    RunReport,
    TaskName,
)
from dagwatch.domain.sql.redaction import remove_literals
from dagwatch.domain.states import ENDED_RUN_STATES

MAX_EVENTS = 100_000
_STATE_BY_EVENT_TYPE = {
    "START": "running",
    "RUNNING": "running",
    "COMPLETE": "success",
    "FAIL": "failed",
    "ABORT": "failed",
}
_EVENT_DECODER = msgspec.json.Decoder(Event)
_BATCH_DECODER = msgspec.json.Decoder(list[Raw])


def translate_event(body: bytes) -> ParseResult:
    result = _translate_events([repair_json(body)])
    if result.rejected:
        raise DagwatchError(f"The body is not a valid OpenLineage event: {result.rejected[0]}")
    return result


def translate_batch(body: bytes) -> ParseResult:
    try:
        raw_events = _BATCH_DECODER.decode(repair_json(body))
    except (ValueError, RecursionError) as error:
        raise DagwatchError(
            f"A batch must be a JSON array of OpenLineage events: {describe_decode_error(error)}"
        ) from error
    if len(raw_events) > MAX_EVENTS:
        raise TooLargeError(f"A batch may contain at most {MAX_EVENTS:,} events; this one has {len(raw_events):,}.")
    return _translate_events(raw_events)


def _translate_events(raw_events: list[Raw] | list[bytes]) -> ParseResult:
    result = ParseResult()
    for index, raw_event in enumerate(raw_events):
        try:
            event, event_error = _decode_event(raw_event)
            parser = _EventParser(event)
            parser.parse_event()
        except (ValueError, RecursionError) as error:
            result.rejected[index] = describe_decode_error(error)
        else:
            result.accepted += 1
            result.facts += parser.facts
            if event_error or parser.reader.errors:
                errors = [event_error, *(f"facet `{name}`: {error}" for name, error in parser.reader.errors.items())]
                description = "; ".join(filter(None, errors))
                job_name = event.job.name[:200] if event.job else "a dataset"
                result.incomplete[index] = (
                    f"The event of {job_name} was stored without its invalid parts: {description}"
                )
    return result


def _decode_event(raw_event: Raw | bytes) -> tuple[Event, str | None]:
    """Only a run event is kept in part, because a job event's datasets replace those of the previous one."""
    try:
        return _EVENT_DECODER.decode(raw_event), None
    except msgspec.ValidationError as error:
        event = decode_leniently(raw_event, Event).value
        if event and event.run and event.job:
            return event, str(error)
        raise


class _EventParser:
    """Converts one event to facts. A RunReport follows the event's catalog facts, which must be stored before it."""

    def __init__(self, event: Event) -> None:
        self.event = event
        self.facts: list[AnyFact] = []
        self.reader = FacetReader()
        self.state = _STATE_BY_EVENT_TYPE.get((event.event_type or "").upper())
        self.event_time = events.parse_event_time(event.event_time)
        # The extra microsecond gives a terminal event precedence over a START event with the same eventTime.
        self.observed_at = (
            self.event_time + timedelta(microseconds=1) if self.state in ENDED_RUN_STATES else self.event_time
        )
        self.run_facets: Facets = (event.run and event.run.facets) or {}
        self.job_facets: Facets = (event.job and event.job.facets) or {}
        self.parent = self.reader.read_facet(self.run_facets, "parent", events.Parent)

    def parse_event(self) -> None:
        job, run, dataset = self.event.job, self.event.run, self.event.dataset
        if job and run:
            self._parse_run_event(job, run)
        elif job:
            self._parse_job_event(job)
        elif dataset:
            self.facts.append(datasets.build_dataset_fact(self.reader, dataset, self.observed_at))
            self.facts += datasets.parse_checks(self.reader, dataset, self.observed_at)
        else:
            raise ValueError("An event needs a `job` or a `dataset`")

    def _parse_run_event(self, job: events.Job, run: events.Run) -> None:
        reader, parent = self.reader, self.parent
        facet = reader.read_facet(self.run_facets, "airflow", airflow.TaskRunFacet)
        if facet and facet.resolve_dag_id(reader, "airflow", parent.job.name if parent else None):
            decoded_task = airflow.parse_task_fields(facet.dag_run.dag_id, job.name, bytes(facet.task))
            if parsed_task := reader.unwrap_value("airflow.task", decoded_task):
                return self._parse_task_event(facet, *parsed_task)
        job_type = self.reader.read_facet(self.job_facets, "jobType", events.JobType) or events.JobType()
        airflow_job_type = job_type.job_type if job_type.integration == "AIRFLOW" else None
        dag_facet = self.reader.read_facet(self.run_facets, "airflowDagRun", airflow.DagRunFacet)
        if dag_facet and not dag_facet.resolve_dag_id(reader, "airflowDagRun", job.name):
            dag_facet = None
        is_task = airflow_job_type == "TASK" or "airflow" in reader.errors
        if dag_facet or airflow_job_type == "DAG" or "airflowDagRun" in reader.errors:
            self._parse_dag_event(run, dag_facet)
        elif airflow_job_type == "QUERY" and parent:
            self._add_observed_lineage(JobName(parent.job.namespace, parent.job.name))
        elif is_task and parent and job.name.startswith(f"{parent.job.name}."):
            self._parse_marked_task(parent, msgspec.convert(job.name.removeprefix(f"{parent.job.name}."), Id))
        else:
            self._add_observed_lineage(self._add_job_fact(job, job_type), record_empty_success=True)
        return None

    def _parse_task_event(
        self, facet: airflow.TaskRunFacet, task_fields: dict[str, Any], links: list[CrossDagDependency]
    ) -> None:
        run, instance, observed_at = facet.dag_run, facet.task_instance, self.observed_at
        key_fields: dict[str, Any] = {
            "observed_at": observed_at,
            "is_hint": True,
            "dag_id": run.dag_id,
            "run_id": run.run_id,
            "task_id": task_fields["task_id"],
            "map_index": -1 if instance.map_index is None else instance.map_index,
            "try_number": instance.try_number,
        }
        will_retry = self.state == "failed" and instance.try_number <= (task_fields["retries"] or 0)
        self.facts += (
            self._build_dag_fact("airflow.dag", facet),
            Task(observed_at=observed_at, is_hint=True, **task_fields),
            airflow.build_run_fact(run, observed_at),
            Try(
                **key_fields,
                state="up_for_retry" if will_retry else self.state or UNSET,
                started_at=self.event_time if self.event.event_type == "START" else UNSET,
                ended_at=self.event_time if self.state in ENDED_RUN_STATES else UNSET,
                queued_at=airflow.ensure_timezone(instance.queued_dttm),
                pool=instance.pool,
            ),
        )
        if error := self._parse_error():
            self.facts.append(TryDetail(**key_fields, error=error))
        if self.parent:
            uuid = self.parent.run.run_id
            self.facts.append(RunReport(observed_at=observed_at, uuid=uuid, dag_id=run.dag_id, run_id=run.run_id))
        self._add_observed_lineage(TaskName(run.dag_id, task_fields["task_id"]), links=links, run_id=run.run_id)

    def _parse_marked_task(self, parent: events.Parent, task_id: str) -> None:
        """The event has no run_id and no try_number if the task was marked manually or its facet is invalid."""
        if self.state in ENDED_RUN_STATES:
            marks = {task_id: self.state}
            self.facts.append(RunReport(observed_at=self.observed_at, uuid=parent.run.run_id, marks=marks))
        self._add_observed_lineage(TaskName(msgspec.convert(parent.job.name, Id), task_id))

    def _parse_dag_event(self, run: events.Run, facet: airflow.DagRunFacet | None) -> None:
        report = RunReport(observed_at=self.observed_at, uuid=run.run_id)
        if self.state in ENDED_RUN_STATES:
            state_facet = (
                self.reader.read_facet(self.run_facets, "airflowState", airflow.StateFacet) or airflow.StateFacet()
            )
            report.state = self.state
            report.task_states = {task_id: state for task_id, state in state_facet.tasks_state.items() if state}
        if facet:
            report.dag_id, report.run_id = facet.dag_run.dag_id, facet.dag_run.run_id
            self._add_dag_run_facts(facet)
        self.facts.append(report)

    def _add_dag_run_facts(self, facet: airflow.DagRunFacet) -> None:
        observed_at, dag_id = self.observed_at, facet.dag_run.dag_id
        fact = airflow.build_run_fact(facet.dag_run, observed_at)
        if self.state:
            fact.state, fact.ended_at = self.state, self.event_time if self.state in ENDED_RUN_STATES else None
        if self.event.event_type == "START":
            fact.started_at = fact.started_at or self.event_time
            engine = self.reader.read_facet(self.run_facets, "processing_engine", airflow.EngineFacet)
            self.facts.append(airflow.build_version_fact(facet.dag_run, engine, fact.started_at))
        conf = decode_leniently(facet.dag_run.conf, dict[str, Any]).value
        fact.conf = UNSET if conf is None else conf
        self.facts += (self._build_dag_fact("airflowDagRun.dag", facet), fact)
        self.facts += airflow.parse_dag_structure(
            self.reader, dag_id, self.job_facets.get("airflow", Raw()), observed_at
        )

    def _build_dag_fact(self, facet_name: str, facet: airflow.DagRunFacet) -> Dag:
        fields = self.reader.unwrap_value(facet_name, airflow.parse_dag_fields(facet.dag_run.dag_id, bytes(facet.dag)))
        return Dag(observed_at=self.observed_at, is_hint=True, **fields or {})

    def _add_job_fact(self, job: events.Job, job_type: events.JobType) -> JobName:
        name = JobName(job.namespace, job.name)
        self.facts.append(
            Job(
                observed_at=self.observed_at,
                job=name,
                parent=JobName(self.parent.job.namespace, self.parent.job.name) if self.parent else None,
                integration=job_type.integration.lower() if job_type.integration else None,
                owners=datasets.parse_owners(self.reader, self.job_facets),
                description=datasets.parse_description(self.reader, self.job_facets),
                sql=self._parse_sql(),
                state=self.state if self.event.run else None,
                run=self._get_root_run_id(),
                error=self._parse_error(),
            )
        )
        return name

    def _parse_job_event(self, job: events.Job) -> None:
        inputs, outputs = self.event.inputs, self.event.outputs
        name = self._add_job_fact(
            job, self.reader.read_facet(self.job_facets, "jobType", events.JobType) or events.JobType()
        )
        # The standard client sends empty lists when inputs and outputs are unset.
        if inputs or outputs:
            self._add_dataset_facts(name, None)
            self.facts.append(
                DeclaredLineage(
                    observed_at=self.observed_at,
                    by=name,
                    origin="openlineage",
                    reads=UNSET if inputs is None else [datasets.get_dataset_name(dataset) for dataset in inputs],
                    writes=UNSET if outputs is None else [datasets.get_dataset_name(dataset) for dataset in outputs],
                    columns=datasets.parse_column_links(self.reader, outputs or []),
                )
            )

    def _add_observed_lineage(
        self,
        reporter: TaskName | JobName,
        links: list[CrossDagDependency] | None = None,
        run_id: str | None = None,
        record_empty_success: bool = False,
    ) -> None:
        inputs, outputs = self.event.inputs or [], self.event.outputs or []
        # Airflow reports a skipped task as COMPLETE, so a task's empty event does not prove that it stopped writing.
        if not (inputs or outputs or links or (record_empty_success and self.state == "success")):
            return
        self._add_dataset_facts(reporter, run_id)
        sql = self._parse_sql()
        writes, modifies = classify_outputs(self.reader, outputs, sql)
        self.facts.append(
            ObservedLineage(
                observed_at=self.observed_at,
                by=reporter,
                origin="openlineage",
                run=run_id or self._get_root_run_id() or "",
                # A success would also count for the START event's outputs, which may lack the lifecycle facet.
                succeeded=self.state == "success" and bool(writes or not outputs),
                reads=[datasets.get_dataset_name(dataset) for dataset in inputs],
                writes=[*writes],
                modifies=modifies,
                links=links or [],
                columns=datasets.parse_column_links(self.reader, outputs),
                statistics=datasets.parse_output_statistics(self.reader, outputs),
                sql=sql,
            )
        )

    def _add_dataset_facts(self, reporter: TaskName | JobName, run_id: str | None) -> None:
        root_job_name = self._get_root_job_name() if isinstance(reporter, JobName) else None
        for dataset in (*(self.event.inputs or ()), *(self.event.outputs or ())):
            if dataset.facets:
                self.facts.append(datasets.build_dataset_fact(self.reader, dataset, self.observed_at))
            if dataset.facets or dataset.input_facets:
                self.facts += datasets.parse_checks(
                    self.reader, dataset, self.observed_at, reporter, run_id, root_job_name
                )

    def _get_root_job_name(self) -> str | None:
        """Returns None if the root job is the parent, because a job's parent in Airflow is a task and not a DAG."""
        parent = self.parent
        root_job = parent.root.job if parent and parent.root else None
        return root_job.name if parent and root_job and root_job != parent.job else None

    def _get_root_run_id(self) -> str | None:
        """Return the id of the root run, else of the parent run, else of this event's run."""
        root_run = (self.parent.root or self.parent).run if self.parent else self.event.run
        return root_run.run_id if root_run else None

    def _parse_sql(self) -> str | None:
        sql = self.reader.read_facet(self.job_facets, "sql", events.Sql)
        if sql is None:
            return None
        event_datasets = self.event.outputs or self.event.inputs
        return remove_literals(
            sql.query, sql.dialect or (event_datasets[0].namespace.partition(":")[0] if event_datasets else None)
        )

    def _parse_error(self) -> str | None:
        error = self.reader.read_facet(self.run_facets, "errorMessage", events.ErrorMessage)
        if error is None:
            return None
        trace = error.stack_trace or ""
        return trace if error.message in trace else f"{trace}\n{error.message}".strip()
