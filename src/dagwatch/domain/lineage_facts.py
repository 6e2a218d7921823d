"""Facts about lineage. Dataset names may be in any form, because they are canonicalized when stored.

The inbox stores facts as JSON, so their tags and field names are a stored format.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, cast

from msgspec import UNSET, Struct, UnsetType

from dagwatch.domain.facts import AirflowFact, CrossDagDependency, DatasetName, Fact, Time

# structure: a DAG's own dependencies. declared: inlets and outlets, from the plugin. asset: Airflow's assets.
# operator: a trigger's, sensor's or marker's arguments. code: DAG source. sql: statements that Airflow reported.
# query_tag: a warehouse's query history.
Origin = Literal["structure", "declared", "asset", "operator", "code", "openlineage", "odd", "sql", "query_tag"]


# A tuple, so that its JSON is distinguishable from that of the structs with which it shares unions.
class TaskName(NamedTuple):
    """A task of the sending source, or a DAG if `task_id` is None."""

    dag_id: str
    task_id: str | None = None


class JobName(Struct, frozen=True):
    """An OpenLineage job. Until it sends its own event, it resolves to the only task or DAG with that name, if any."""

    namespace: str
    name: str


class ColumnLineage(Struct, frozen=True):
    dataset: DatasetName
    column: str
    from_dataset: DatasetName
    from_column: str


class OutputStatistics(Struct, frozen=True):
    dataset: DatasetName
    rows: int | None = None
    bytes: int | None = None


class ObservedLineage(Fact, kw_only=True, tag="observed"):
    """Some or all of one run's lineage. An edge becomes stale, then retired, as successful runs omit it."""

    by: TaskName | JobName
    origin: Origin
    # Equal for all facts of one DAG run, so that it counts once however many statements, tries or instances it had.
    run: str
    succeeded: bool = True
    reads: list[DatasetName | TaskName] = []
    writes: list[DatasetName | TaskName] = []
    # Datasets that were changed without receiving data, as by TRUNCATE. They have write edges, but no last write.
    modifies: list[DatasetName] = []
    links: list[CrossDagDependency] = []
    columns: list[ColumnLineage] = []
    statistics: list[OutputStatistics] = []
    # Shown with the edges. Literals must already be removed from the SQL.
    evidence: str | None = None
    sql: str | None = None


class DeclaredLineage(Fact, kw_only=True, tag="declared"):
    """Each list that is set is complete, and replaces the list that the same origin declared before."""

    by: TaskName | JobName
    origin: Origin
    reads: list[DatasetName | TaskName] | UnsetType = UNSET
    writes: list[DatasetName | TaskName] | UnsetType = UNSET
    links: list[CrossDagDependency] | UnsetType = UNSET
    columns: list[ColumnLineage] = []
    evidence: str | None = None


class Job(Fact, kw_only=True, tag="job"):
    """A job that is not Airflow's, such as Spark's, dbt's or Flink's."""

    job: JobName
    parent: JobName | None = None
    # Such as "spark".
    integration: str | None = None
    owners: list[str] | None = None
    description: str | None = None
    sql: str | None = None
    # The state of the job's run, as an Airflow state name.
    state: str | None = None
    run: str | None = None
    error: str | None = None


class Column(Struct, frozen=True):
    name: str
    type: str | None = None
    description: str | None = None


class Dataset(Fact, kw_only=True, tag="dataset"):
    """Dataset metadata. A field that is None leaves the stored value unchanged."""

    dataset: DatasetName
    columns: list[Column] | None = None
    owners: list[str] | None = None
    description: str | None = None
    symlinks: list[DatasetName] = []


class Check(Fact, kw_only=True, tag="check"):
    """The result of one data quality assertion. `dataset`, `name` and `column` identify it across runs."""

    dataset: DatasetName
    name: str
    column: str | None = None
    passed: bool
    # False if the assertion's severity is only a warning.
    is_blocking: bool = True
    message: str | None = None
    by: TaskName | JobName | None = None
    # Airflow's run id, when `by` is a task.
    run_id: str | None = None
    # When `by` is a job that an orchestrator's task started: the name of the root job, which in Airflow is the DAG id.
    root_job_name: str | None = None


class QualityTestDefinition(Struct):
    name: str
    datasets: list[DatasetName]
    column: str | None
    is_blocking: bool


class QualityTest(Fact, kw_only=True, tag="quality_test"):
    """An ODD data quality test. Its runs refer to it only by ODDRN, and may arrive in other requests."""

    oddrn: str
    definition: QualityTestDefinition


class QualityTestResult(Struct):
    status: str
    start_time: Time
    end_time: Time | None = None
    status_reason: str | None = None


class QualityTestRun(Fact, kw_only=True, tag="quality_test_run"):
    """A run of the test `oddrn`. Together with the test's definition, it gives one Check for each dataset."""

    oddrn: str
    result: QualityTestResult


class RunReport(Fact, kw_only=True, tag="run_report"):
    """An OpenLineage event's data about an Airflow DAG run. Some events identify the run only by `uuid`."""

    uuid: str
    dag_id: str | None = None
    run_id: str | None = None
    # Set by the event that ends the run, which also includes the states of tasks that sent no event.
    state: str | None = None
    task_states: dict[str, str] = {}
    marks: dict[str, str] = {}


LineageFact = ObservedLineage | DeclaredLineage | Job | Dataset | Check | QualityTest | QualityTestRun | RunReport
AnyFact = AirflowFact | LineageFact


class FactIndex:
    """A sequence of facts that can also be indexed by exact type: `index[Run]` lists the Run facts."""

    def __init__(self, facts: Sequence[AnyFact]) -> None:
        self._facts = facts
        self._facts_by_type = defaultdict[type[Fact], list[AnyFact]](list)
        for fact in facts:
            self._facts_by_type[type(fact)].append(fact)

    def __iter__(self) -> Iterator[AnyFact]:
        return iter(self._facts)

    def __getitem__[F: AnyFact](self, fact_type: type[F]) -> list[F]:
        return cast(list[F], self._facts_by_type[fact_type])
