"""What a reader reports along with its facts. `CursorTracker` applies it once those facts have been stored."""

from collections.abc import Mapping, Sequence, Set
from datetime import datetime
from typing import Literal, NamedTuple

from dagwatch.connectors.airflow.cursor import FileCursor, RunKey, TryKey
from dagwatch.domain.facts import Snapshot

# (Snapshot.of, Snapshot.dag_id)
SnapshotKey = tuple[Literal["tasks", "runs"], str]


class DagsListed(NamedTuple):
    row_digests: Mapping[str, str]
    filelocs: Set[str]
    is_complete: bool


class FilesRead(NamedTuple):
    files: Mapping[str, FileCursor]


class DefinitionsOutdated(NamedTuple):
    dag_ids: Sequence[str]


class DefinitionsRead(NamedTuple):
    last_parsed_times: Mapping[str, str | None]
    # DAGs whose tasks, assets or source code could not be read this time.
    incomplete_dag_ids: Set[str]


class RunsRead(NamedTuple):
    open_keys: Set[RunKey]
    incomplete_keys: Set[RunKey]


class DagsReconciled(NamedTuple):
    dag_ids: Sequence[str]


class ChangesRead(NamedTuple):
    # Every run whose state was checked, and those of them that are unfinished or could not be fetched.
    checked_keys: Set[RunKey]
    open_keys: Set[RunKey]
    seen_digests: frozenset[str]
    has_instance_query_failed: bool


class RunsCounted(NamedTuple):
    until: datetime
    run_count: int


class RunsDeleted(NamedTuple):
    """These DAGs may have stored runs that Airflow no longer has."""

    dag_ids: Sequence[str]


class LogsFound(NamedTuple):
    keys: Sequence[TryKey]


class LogsRequested(NamedTuple):
    keys: Sequence[TryKey]
    received_keys: Sequence[TryKey]
    retryable_keys: Set[TryKey]


class LogTimeLimitReached(NamedTuple):
    """The remaining logs are left to the next sync."""


class SnapshotsRead(NamedTuple):
    """These are not in the batch's facts, because only a sync without errors may deactivate anything."""

    # None if Airflow's response does not allow a snapshot.
    snapshots: Mapping[SnapshotKey, Snapshot | None]


class SnapshotsSent(NamedTuple):
    keys: Sequence[SnapshotKey]


class DagSnapshotSent(NamedTuple):
    digest: str


type Progress = (
    DagsListed
    | FilesRead
    | DefinitionsOutdated
    | DefinitionsRead
    | RunsRead
    | DagsReconciled
    | ChangesRead
    | RunsCounted
    | RunsDeleted
    | LogsFound
    | LogsRequested
    | LogTimeLimitReached
    | SnapshotsRead
    | SnapshotsSent
    | DagSnapshotSent
)
