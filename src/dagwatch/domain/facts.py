"""Facts: normalized records about an Airflow installation. Serialized as JSON Lines, they are also the push format.

An UNSET field is unknown to the sender and leaves the stored value unchanged. None means that there is no value.
"""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

FORMAT_VERSION = 1
MAX_BASELINE_DIGESTS = 2000

Time = Annotated[datetime, Meta(tz=True)]
Id = Annotated[str, Meta(min_length=1, max_length=500, pattern=r"^[^\x00]*$")]
Count = Annotated[int, Meta(ge=0, lt=2**31)]
Digest = Annotated[int, Meta(ge=0, lt=2**32)]
MapIndex = Annotated[int, Meta(ge=-1, lt=2**31)]
IngestionMethod = Literal["pull", "plugin", "extract", "openlineage", "odd"]


class Fact(Struct, kw_only=True, omit_defaults=True, tag_field="type"):
    # When Airflow's database was read (just before the read), or when the event happened.
    observed_at: Time
    # True for a provisional fact, from a task hook or an OpenLineage event. Airflow's database takes precedence.
    is_hint: bool = False


class Dag(Fact, kw_only=True, tag="dag"):
    dag_id: Id
    # A cron expression or preset as Airflow shows it, or a description ("every 2:00:00", "Asset"). None: manual.
    schedule: str | UnsetType | None = UNSET
    interval_s: float | UnsetType | None = UNSET
    timezone: str | UnsetType | None = UNSET
    tags: list[str] | UnsetType = UNSET
    owners: list[str] | UnsetType = UNSET
    description: str | UnsetType | None = UNSET
    is_paused: bool | UnsetType = UNSET
    is_active: bool | UnsetType = UNSET
    fileloc: Id | UnsetType | None = UNSET
    # When Airflow will create the next run, which is not that run's logical date.
    next_run_at: Time | UnsetType | None = UNSET
    max_active_runs: Count | UnsetType | None = UNSET
    trigger_assets: list[str] | UnsetType = UNSET
    # Sent only for a paused DAG that has max_consecutive_failed_dag_runs, which is max_failed_runs.
    max_failed_runs: Count = 0
    # Whether Airflow's event log has a pause by the scheduler since the last unpause. None if it cannot be read.
    is_auto_paused: bool | None = None
    # The time of a pause by a user between that unpause and the scheduler's pause.
    user_paused_at: Time | None = None
    # The team of the DAG's bundle, in Airflow 3's multi-team mode.
    airflow_team: Id | UnsetType | None = UNSET


class DatasetName(Struct, frozen=True):
    namespace: str
    name: str


class CrossDagDependency(Struct, frozen=True, omit_defaults=True):
    """The target of a trigger, sensor or marker operator."""

    kind: Literal["trigger", "sensor", "marker"]
    dag_id: Id
    task_id: Id | None = None


class Task(Fact, kw_only=True, tag="task"):
    dag_id: Id
    task_id: Id
    operator: str | UnsetType | None = UNSET
    retries: Count | UnsetType | None = UNSET
    retry_delay_s: float | UnsetType | None = UNSET
    pool: str | UnsetType | None = UNSET
    queue: str | UnsetType | None = UNSET
    timeout_s: float | UnsetType | None = UNSET
    trigger_rule: str | UnsetType | None = UNSET
    is_mapped: bool | UnsetType = UNSET
    group_id: str | UnsetType | None = UNSET
    downstream_task_ids: list[Id] | UnsetType = UNSET
    # As declared, with templates unrendered. A string is an asset's URI or name, or an ODDRN.
    inlets: list[str | DatasetName] | UnsetType = UNSET
    outlets: list[str | DatasetName] | UnsetType = UNSET
    links: list[CrossDagDependency] | UnsetType = UNSET


class Run(Fact, kw_only=True, tag="run"):
    dag_id: Id
    run_id: Id
    run_type: str | UnsetType | None = UNSET
    state: str | UnsetType | None = UNSET
    logical_date: Time | UnsetType | None = UNSET
    # When the run was due. On Airflow 2: the end of a scheduled run's data interval, else its logical date.
    run_after: Time | UnsetType | None = UNSET
    queued_at: Time | UnsetType | None = UNSET
    started_at: Time | UnsetType | None = UNSET
    ended_at: Time | UnsetType | None = UNSET
    conf: dict[str, Any] | UnsetType | None = UNSET
    # False while the sender could not read all of the run's task instances.
    is_complete: bool | UnsetType = UNSET


class TryFact(Fact, kw_only=True):
    dag_id: Id
    run_id: Id
    task_id: Id
    map_index: MapIndex = -1
    try_number: Count


class Try(TryFact, kw_only=True, tag="try"):
    """One attempt of a task instance. Try 0 is a placeholder for an attempt that has not started."""

    # For try 0: the number of the try before it, when the task was cleared or awaits a retry.
    after_try: Count = 0
    state: str | UnsetType | None = UNSET
    queued_at: Time | UnsetType | None = UNSET
    started_at: Time | UnsetType | None = UNSET
    ended_at: Time | UnsetType | None = UNSET
    # When a rescheduled or deferred try first started. Airflow can overwrite started_at each time the try resumes.
    first_started_at: Time | UnsetType = UNSET
    pool: str | UnsetType | None = UNSET


class TryDetail(TryFact, kw_only=True, tag="try_detail"):
    """Attributes of a try that only some tries have, such as those of a failure."""

    error: str | UnsetType = UNSET
    log: str | UnsetType = UNSET
    peak_memory_bytes: Annotated[int, Meta(ge=0, lt=2**53)] | UnsetType = UNSET
    # The worker that ran a failed try.
    hostname: Id | UnsetType = UNSET
    # The task's last successful log, sent with any one of its failed tries in a run. Only its digests are stored.
    baseline_log: str | UnsetType = UNSET
    baseline_digests: Annotated[list[Digest], Meta(max_length=MAX_BASELINE_DIGESTS)] | UnsetType = UNSET


class Query(Struct, omit_defaults=True):
    sql: str
    # Airflow's connection type, such as "postgres". Not every sender knows the type, host and port.
    conn_type: str | None = None
    conn_id: str | None = None
    host: str | None = None
    port: int | None = None
    database: str | None = None
    schema: str | None = None
    query_id: str | None = None


class TaskLineage(TryFact, kw_only=True, tag="activity"):
    """The datasets, cross-DAG dependencies and queries of a successful try, with templates rendered."""

    inlets: list[str | DatasetName] = []
    outlets: list[str | DatasetName] = []
    links: list[CrossDagDependency] = []
    queries: list[Query] = []


class Snapshot(Fact, kw_only=True, tag="listing"):
    """All ids of a source's active DAGs, or of a DAG's tasks or runs. Only a snapshot deactivates omitted rows."""

    of: Literal["dags", "tasks", "runs"]
    dag_id: Id | None = None
    ids: list[Id]
    # For runs: the snapshot covers those whose run_after is later than this.
    since: Time | None = None
    # For DAGs: the list is filtered by the sender's globs. Another ingestion method may still report the others.
    is_narrowed: bool = False
    # Optional with `is_narrowed`: an opaque value that is equal for equal globs.
    filter_key: Id | None = None


class VersionFact(Fact, kw_only=True):
    """A version of something that a DAG depends on."""

    # If the sender knows them: when this version was created, and the last time at which it saw the previous one.
    modified_at: Time | None = None
    unchanged_at: Time | None = None


class SourceCode(VersionFact, kw_only=True, tag="code"):
    fileloc: Id
    text: str


class ModuleCode(VersionFact, kw_only=True, tag="module"):
    """A Python file that a DAG file imports, and that defines no DAG itself."""

    fileloc: Id
    text: str


class LocalImports(VersionFact, kw_only=True, tag="imports"):
    """The files in the DAGs directory or bundle that the DAG file `fileloc` imports, directly or not."""

    fileloc: Id
    filelocs: Annotated[list[Id], Meta(max_length=1000)]
    # False if the sender omitted some because of a limit.
    is_complete: bool = True


class DagVersion(VersionFact, kw_only=True, tag="dag_version"):
    """`number` and `bundle_version` exist from Airflow 3. `airflow_version` is for a sender without heartbeats."""

    dag_id: Id
    number: Count | None = None
    bundle_version: Id | None = None
    airflow_version: Id | None = None


class Package(Struct, frozen=True):
    name: Id
    version: Id


class FileImportError(Struct):
    fileloc: str
    error: str


class ImportErrors(Fact, kw_only=True, tag="import_errors"):
    """All files that Airflow currently fails to import."""

    files: list[FileImportError]


class Heartbeat(Fact, kw_only=True, tag="heartbeat"):
    """The last fact of a sync. It sets the watermark: everything before `observed_at` has been reported."""

    airflow_version: str | UnsetType = UNSET
    # All installed provider packages.
    providers: Annotated[list[Package], Meta(max_length=1000)] | UnsetType = UNSET
    # The base URL of Airflow's web UI.
    web_url: Annotated[str, Meta(pattern=r"^https?://[^@]*$")] | UnsetType | None = UNSET
    scheduler_seen_at: Time | UnsetType | None = UNSET
    # Seconds until the sender's next heartbeat. None if it has no fixed interval.
    interval_s: Annotated[float, Meta(ge=0, le=10**8)] | None = None
    # True if the sender's globs filter out some DAGs.
    is_narrowed: bool = False
    # Optional with `is_narrowed`: the `filter_key` of the sender's snapshots.
    filter_key: Id | None = None


class SpoolBacklog(Fact, kw_only=True, tag="backlog"):
    """The state of one plugin spool."""

    spool_id: Id
    waiting: Count
    dropped: Count


AirflowFact = (
    Dag
    | Task
    | Run
    | Try
    | TryDetail
    | TaskLineage
    | Snapshot
    | SourceCode
    | ModuleCode
    | LocalImports
    | DagVersion
    | ImportErrors
    | Heartbeat
    | SpoolBacklog
)
