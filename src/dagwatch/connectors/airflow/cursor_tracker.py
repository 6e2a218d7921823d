"""The owner of a sync's cursor, and every rule by which it advances."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from functools import reduce
from typing import Any, assert_never

from msgspec.structs import replace

from dagwatch.connectors.airflow import progress as p
from dagwatch.connectors.airflow.batch import Batch, Failure
from dagwatch.connectors.airflow.cursor import Cursor, DagCursor, RunKey, TryKey, compute_digest
from dagwatch.domain.facts import Snapshot

# An optional read is abandoned after it failed in this many syncs, because Airflow can return HTTP 500 for it forever.
MAX_FAILED_SYNCS = 3
MAX_PENDING_LOGS = 5000
MAX_STORED_LOG_DIGESTS = 1000
# Differs from every digest, and from the empty string that stands for an incomplete initial import.
_OUTDATED_DIGEST = "outdated"


class CursorTracker:
    """`cursor` covers only stored facts, so it can be saved at any moment."""

    def __init__(self, cursor: Cursor, started_at: datetime) -> None:
        self.cursor = cursor
        self._started_at = started_at
        # The remaining state lasts for one sync.
        self._unsent_snapshots: dict[p.SnapshotKey, Snapshot | None] = {}
        self._incomplete_run_keys: set[RunKey] = set()
        self._previous_log_digests = set(cursor.stored_log_digests)
        self._requested_logs: set[TryKey] = set()

    @property
    def unsent_snapshots(self) -> Mapping[p.SnapshotKey, Snapshot | None]:
        return self._unsent_snapshots

    def filter_new_logs(self, keys: Iterable[TryKey]) -> list[TryKey]:
        """Omits the logs that are stored or that this sync has requested."""
        unrequested_keys = [key for key in dict.fromkeys(keys) if key not in self._requested_logs]
        return [key for key in unrequested_keys if compute_digest(key) not in self._previous_log_digests]

    def list_unrequested_logs(self) -> list[TryKey]:
        return [key for key in self.cursor.pending_logs if key not in self._requested_logs]

    def advance_cursor(self, stored_batch: Batch) -> None:
        # One assignment, so that an interrupt cannot leave a part of the batch's progress applied.
        self.cursor = reduce(self._apply_progress, stored_batch.progress, self.cursor)
        self.record_failures(stored_batch.failures)

    def record_failures(self, failures: Iterable[Failure]) -> None:
        dag_ids = [failure.dag_id for failure in failures if failure.dag_id]
        self.cursor = _update_dags(self.cursor, dag_ids, has_failed=True)

    def _apply_progress(self, cursor: Cursor, progress: p.Progress) -> Cursor:
        match progress:
            case p.DagsListed():
                return _apply_dag_list(cursor, progress)
            case p.FilesRead(files):
                return replace(cursor, files={**cursor.files, **files})
            case p.DefinitionsOutdated(dag_ids):
                return _update_dags(cursor, dag_ids, needs_definition=True)
            case p.DefinitionsRead():
                return self._apply_definitions(cursor, progress)
            case p.RunsRead(open_keys, incomplete_keys):
                self._incomplete_run_keys |= incomplete_keys
                return self._add_incomplete_runs(replace(cursor, open_runs=cursor.open_runs | open_keys))
            case p.DagsReconciled(dag_ids):
                return _update_dags(cursor, dag_ids, reconciled_at=self._started_at, has_failed=False)
            case p.ChangesRead():
                return self._apply_changes(cursor, progress)
            case p.RunsCounted(until, run_count):
                return replace(cursor, run_count=(until, run_count))
            case p.RunsDeleted(dag_ids):
                # A snapshot from earlier in this sync may still contain the deleted run.
                for dag_id in dag_ids:
                    self._unsent_snapshots.pop(("runs", dag_id), None)
                return _update_dags(cursor, dag_ids, needs_run_snapshot=True)
            case p.LogsFound(keys):
                pending_logs = dict.fromkeys([*cursor.pending_logs, *self.filter_new_logs(keys)])
                return replace(cursor, pending_logs=list(pending_logs))
            case p.LogsRequested():
                return self._apply_log_requests(cursor, progress)
            case p.LogTimeLimitReached():
                return _truncate_pending_logs(cursor)
            case p.SnapshotsRead(snapshots):
                self._unsent_snapshots |= snapshots
                return _set_snapshot_flags(cursor, snapshots, is_needed=True)
            case p.SnapshotsSent(keys):
                return _set_snapshot_flags(cursor, keys, is_needed=False)
            case p.DagSnapshotSent(digest):
                return replace(cursor, dag_snapshot_digest=digest)
            case _:
                assert_never(progress)

    def _apply_definitions(self, cursor: Cursor, progress: p.DefinitionsRead) -> Cursor:
        dags = dict(cursor.dags)
        for dag_id, last_parsed_time in progress.last_parsed_times.items():
            failure_count = _count_failure(dags[dag_id].definition_failure_count, dag_id in progress.incomplete_dag_ids)
            dags[dag_id] = replace(
                dags[dag_id],
                last_parsed_time=last_parsed_time,
                definition_read_at=self._started_at,
                needs_definition=failure_count > 0,
                definition_failure_count=failure_count,
            )
        return replace(cursor, dags=dags)

    def _apply_changes(self, cursor: Cursor, progress: p.ChangesRead) -> Cursor:
        failure_count = _count_failure(cursor.instances_failure_count, progress.has_instance_query_failed)
        cursor = replace(
            cursor,
            since=self._started_at,
            open_runs=(cursor.open_runs - progress.checked_keys) | progress.open_keys,
            seen_digests=progress.seen_digests,
            instances_since=(cursor.instances_since or cursor.since) if failure_count else None,
            instances_failure_count=failure_count,
        )
        return self._add_incomplete_runs(cursor)

    def _add_incomplete_runs(self, cursor: Cursor) -> Cursor:
        """The next sync fetches an open run, but reads its tries only if the run's digest has not been seen."""
        if not self._incomplete_run_keys:
            return cursor
        return replace(cursor, open_runs=cursor.open_runs | self._incomplete_run_keys, seen_digests=frozenset())

    def _apply_log_requests(self, cursor: Cursor, progress: p.LogsRequested) -> Cursor:
        requested_keys = set(progress.keys)
        self._requested_logs |= requested_keys
        pending_logs = [key for key in cursor.pending_logs if key not in requested_keys]
        failure_counts = dict(cursor.log_failure_counts)
        for key in progress.keys:
            digest = compute_digest(key)
            if failure_count := _count_failure(failure_counts.pop(digest, 0), key in progress.retryable_keys):
                failure_counts[digest] = failure_count
                pending_logs.append(key)
        stored_digests = [*cursor.stored_log_digests, *map(compute_digest, progress.received_keys)]
        return replace(
            cursor,
            pending_logs=pending_logs,
            stored_log_digests=stored_digests[-MAX_STORED_LOG_DIGESTS:],
            log_failure_counts=failure_counts,
        )


def _count_failure(previous_count: int, has_failed: bool) -> int:
    """Returns the new number of consecutive failures of a read, or 0 if it must not be retried."""
    return previous_count + 1 if has_failed and previous_count + 1 < MAX_FAILED_SYNCS else 0


def _update_dags(cursor: Cursor, dag_ids: Iterable[str], **fields: Any) -> Cursor:
    """Ignores unknown `dag_ids`: the open run of a deleted DAG is still read."""
    updated_dags = {dag_id: replace(cursor.dags[dag_id], **fields) for dag_id in dag_ids if dag_id in cursor.dags}
    return replace(cursor, dags={**cursor.dags, **updated_dags}) if updated_dags else cursor


def _set_snapshot_flags(cursor: Cursor, keys: Collection[p.SnapshotKey], *, is_needed: bool) -> Cursor:
    cursor = _update_dags(cursor, [dag_id for of, dag_id in keys if of == "tasks"], needs_task_snapshot=is_needed)
    return _update_dags(cursor, [dag_id for of, dag_id in keys if of == "runs"], needs_run_snapshot=is_needed)


def _truncate_pending_logs(cursor: Cursor) -> Cursor:
    dropped_digests = set(map(compute_digest, cursor.pending_logs[MAX_PENDING_LOGS:]))
    counts = {digest: count for digest, count in cursor.log_failure_counts.items() if digest not in dropped_digests}
    return replace(cursor, pending_logs=cursor.pending_logs[:MAX_PENDING_LOGS], log_failure_counts=counts)


def _apply_dag_list(cursor: Cursor, progress: p.DagsListed) -> Cursor:
    dags = {
        dag_id: replace(cursor.dags.get(dag_id, DagCursor()), row_digest=row_digest)
        for dag_id, row_digest in progress.row_digests.items()
    }
    if cursor.dag_snapshot_digest and dags.keys() - cursor.dags.keys():
        # If a new DAG is deleted before the next snapshot is stored, the list has its old digest again.
        cursor = replace(cursor, dag_snapshot_digest=_OUTDATED_DIGEST)
    if not progress.is_complete:
        return replace(cursor, dags={**cursor.dags, **dags})
    files = {fileloc: file for fileloc, file in cursor.files.items() if fileloc in progress.filelocs}
    return replace(cursor, dags=dags, files=files)
