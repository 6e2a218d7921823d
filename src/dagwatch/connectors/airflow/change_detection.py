"""Uses Airflow's API filters to find the runs and tries that changed since the previous sync."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from datetime import datetime, timedelta

from dagwatch.connectors.airflow import pagination, translate
from dagwatch.connectors.airflow.batch import Batch
from dagwatch.connectors.airflow.client import AirflowClient, AirflowError, Row, build_api_path
from dagwatch.connectors.airflow.cursor import RunKey, compute_digest
from dagwatch.connectors.airflow.pagination import get_instance_key, get_run_key
from dagwatch.connectors.airflow.parallel import fetch_in_parallel
from dagwatch.connectors.airflow.progress import ChangesRead, RunsCounted, RunsDeleted
from dagwatch.connectors.airflow.sync_context import SyncContext
from dagwatch.domain.facts import Run
from dagwatch.domain.states import ENDED_RUN_STATES

# Allows for transactions that commit late, and for clock skew between Airflow's hosts.
QUERY_OVERLAP = timedelta(seconds=60)
MAX_CHANGED_INSTANCES = 5000
MAX_SEEN_DIGESTS = 20_000


@dataclass(frozen=True)
class Changes:
    runs: Sequence[Run]
    # The changed task instances that are not in one of `runs`.
    instances: Sequence[Row]
    instances_observed_at: datetime
    # Valid once the tries of `runs` and `instances` have been stored.
    progress: ChangesRead


def find_changes(context: SyncContext, dag_ids: Set[str]) -> tuple[Changes | None, Batch]:
    """Returns None in place of the changes if the runs could not be listed. The batch contains no facts."""
    airflow, cursor, batch = context.airflow, context.previous_cursor, Batch()

    def is_tracked(key: RunKey) -> bool:
        """An open run is tracked until it ends, even if its DAG file was deleted."""
        return key[0] in dag_ids or (key in cursor.open_runs and context.options.includes_dag(key[0]))

    observed_at = airflow.get_current_time()
    try:
        rows = pagination.list_open_runs(airflow) + pagination.list_changed_runs(airflow, cursor.since - QUERY_OVERLAP)
    except AirflowError as error:
        batch.record_error(error)
        return None, batch
    run_rows = {get_run_key(row): row for row in rows if is_tracked(get_run_key(row))}

    instances_observed_at = airflow.get_current_time()
    instances_by_digest = _list_changed_instances(context, is_tracked, batch)
    has_instance_query_failed = bool(batch.failures)
    instances = [row for digest, row in (instances_by_digest or {}).items() if digest not in cursor.seen_digests]

    unlisted_keys = set(filter(is_tracked, (cursor.open_runs | set(map(get_run_key, instances))) - run_rows.keys()))
    fetched_rows, deleted_keys = _fetch_runs(airflow, unlisted_keys, batch)
    run_rows |= fetched_rows
    batch.progress.append(RunsDeleted([dag_id for dag_id, _ in deleted_keys]))

    # Before Airflow 2.6, task instances can be filtered only by end_date, so running runs are read in full.
    should_read_running_runs = instances_by_digest is None or airflow.version < (2, 6)
    run_digests = {key: _compute_run_digest(row) for key, row in run_rows.items()}
    changed_runs = {
        key: translate.parse_run(row, observed_at)
        for key, row in run_rows.items()
        if run_digests[key] not in cursor.seen_digests or (row["state"] == "running" and should_read_running_runs)
    }
    unfinished_keys = {key for key, row in run_rows.items() if row["state"] not in ENDED_RUN_STATES}
    progress = ChangesRead(
        checked_keys=cursor.open_runs | run_rows.keys(),
        open_keys=unfinished_keys | (unlisted_keys - fetched_rows.keys() - deleted_keys),
        seen_digests=frozenset([*(instances_by_digest or ()), *run_digests.values()][:MAX_SEEN_DIGESTS]),
        has_instance_query_failed=has_instance_query_failed,
    )
    covered_keys = changed_runs.keys() | deleted_keys
    remaining_instances = [row for row in instances if get_run_key(row) not in covered_keys]
    return Changes(list(changed_runs.values()), remaining_instances, instances_observed_at, progress), batch


def _compute_run_digest(row: Row) -> str:
    return compute_digest(get_run_key(row), row["state"], row["start_date"], row["end_date"])


def _compute_instance_digest(row: Row) -> str:
    return compute_digest(get_instance_key(row), row["try_number"], row["state"], row["start_date"], row["end_date"])


def _list_changed_instances(
    context: SyncContext, is_tracked: Callable[[RunKey], bool], batch: Batch
) -> dict[str, Row] | None:
    """Returns the rows by their digests, or None if they could not be listed."""
    since = context.previous_cursor.instances_since or context.previous_cursor.since
    try:
        rows = pagination.list_changed_instances(context.airflow, since - QUERY_OVERLAP, MAX_CHANGED_INSTANCES)
    except pagination.TooManyRowsError, pagination.IncompleteListError:
        # Running and changed runs are read in full instead. Only manual state changes in older runs are left to
        # reconciliation.
        return None
    except AirflowError as error:
        batch.record_error(error, misses_events=False)
        return None
    return {_compute_instance_digest(row): row for row in rows if is_tracked(get_run_key(row))}


def _fetch_runs(airflow: AirflowClient, keys: Set[RunKey], batch: Batch) -> tuple[dict[RunKey, Row], set[RunKey]]:
    """Returns the rows of the runs that exist, and the keys of those that were deleted."""

    def fetch_run(key: RunKey) -> Row | None:
        return airflow.get_or_none(build_api_path("dags", key[0], "dagRuns", key[1]))

    rows, deleted_keys = {}, set()
    for key, row in fetch_in_parallel(fetch_run, keys):
        if isinstance(row, AirflowError):
            batch.record_error(row, key[0])
        elif row:
            rows[key] = row
        else:
            deleted_keys.add(key)
    return rows, deleted_keys


def detect_deletions(context: SyncContext, imported_dag_ids: Sequence[str]) -> Batch:
    """A deletion shows only as a lower run count. If a new run offsets it, reconciliation finds it later."""
    airflow, previous_count, batch = context.airflow, context.previous_cursor.run_count, Batch()
    try:
        run_count = pagination.count_runs(airflow, context.started_at)
        if previous_count and pagination.count_runs(airflow, previous_count[0]) < previous_count[1]:
            batch.progress.append(RunsDeleted(imported_dag_ids))
        batch.progress.append(RunsCounted(context.started_at, run_count))
    except AirflowError as error:
        batch.record_error(error, misses_events=False)
    return batch
