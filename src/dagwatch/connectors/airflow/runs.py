"""Reads runs with their task instances and earlier tries."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache
from itertools import batched

from msgspec.structs import replace

from dagwatch.connectors.airflow import pagination, translate
from dagwatch.connectors.airflow.batch import Batch
from dagwatch.connectors.airflow.client import AirflowError, AirflowUnavailableError, Row, build_api_path
from dagwatch.connectors.airflow.cursor import RunKey, TryKey
from dagwatch.connectors.airflow.parallel import fetch_in_parallel
from dagwatch.connectors.airflow.progress import LogsFound, RunsRead
from dagwatch.connectors.airflow.rendered_fields import extract_task_lineage
from dagwatch.connectors.airflow.sensor_starts import add_first_starts
from dagwatch.connectors.airflow.sync_context import SyncContext
from dagwatch.domain.facts import Run, Try, TryDetail
from dagwatch.domain.states import ENDED_RUN_STATES

INSTANCES_PER_REQUEST = 1000
DEFAULT_INSTANCES_PER_RUN = 20
FACTS_PER_BATCH = 2000


class RunReader:
    """`instances_per_run` has an estimate for each DAG id, which determines how many runs one request covers."""

    def __init__(self, context: SyncContext, instances_per_run: Mapping[str, int]) -> None:
        self._airflow = context.airflow
        self._started_at = context.started_at
        self._instances_per_run = instances_per_run
        self._get_connection = cache(self._fetch_connection)

    def read_runs(self, runs: Iterable[Run], details_since: Mapping[str, datetime]) -> Iterator[Batch]:
        """Yields each run with all its tries. Tries that ended before `details_since` get no logs and no SQL."""
        batch, groups = Batch(), self._group_runs(runs)
        while groups:
            retry_groups: list[Sequence[Run]] = []
            for group, result in fetch_in_parallel(self._fetch_instances, groups):
                if result is None:
                    retry_groups += [[run] for run in group]
                    continue
                self._add_runs(batch, group, result, details_since.get(group[0].dag_id))
                if len(batch.facts) >= FACTS_PER_BATCH:
                    yield batch
                    batch = Batch()
            groups = retry_groups
        yield batch

    def read_tries(self, instances: Sequence[Row], observed_at: datetime) -> Batch:
        batch = Batch()
        incomplete_keys = self._add_tries(batch, instances, observed_at, None)
        batch.progress.append(RunsRead(set(), incomplete_keys))
        return batch

    def _group_runs(self, runs: Iterable[Run]) -> list[Sequence[Run]]:
        runs_by_dag = defaultdict(list)
        for run in runs:
            runs_by_dag[run.dag_id].append(run)
        groups: list[Sequence[Run]] = []
        for dag_id, dag_runs in runs_by_dag.items():
            instance_count = self._instances_per_run.get(dag_id) or DEFAULT_INSTANCES_PER_RUN
            groups += batched(dag_runs, max(1, INSTANCES_PER_REQUEST // instance_count), strict=False)
        return groups

    def _fetch_instances(self, group: Sequence[Run]) -> tuple[datetime, list[Row]] | None:
        """Returns None if the runs of `group` must be read individually."""
        observed_at = self._airflow.get_current_time()
        try:
            return observed_at, pagination.list_task_instances(self._airflow, group)
        except pagination.TooManyRowsError:
            return None
        except AirflowError as error:
            # Airflow 2 returns HTTP 500 for the whole page if one row violates its response schema.
            if len(group) > 1 and (error.status_code == 500 or isinstance(error, pagination.IncompleteListError)):
                return None
            raise

    def _add_runs(
        self,
        batch: Batch,
        group: Sequence[Run],
        result: tuple[datetime, list[Row]] | AirflowError,
        details_since: datetime | None,
    ) -> None:
        incomplete_keys: set[RunKey] = set()
        if isinstance(result, AirflowError):
            # The runs are still emitted, with is_complete=False.
            batch.record_error(result, group[0].dag_id, misses_events=False)
            incomplete_keys = {(run.dag_id, run.run_id) for run in group}
            result = self._started_at, result.rows if isinstance(result, pagination.IncompleteListError) else []
        observed_at, instances = result
        first_try_index = len(batch.facts)
        incomplete_keys |= self._add_tries(batch, instances, observed_at, details_since)
        add_first_starts(self._airflow, group, instances, batch.facts[first_try_index:])
        batch.facts += [replace(run, is_complete=(run.dag_id, run.run_id) not in incomplete_keys) for run in group]
        open_keys = {(run.dag_id, run.run_id) for run in group if run.state not in ENDED_RUN_STATES}
        batch.progress.append(RunsRead(open_keys, incomplete_keys))

    def _add_tries(
        self, batch: Batch, instances: Sequence[Row], observed_at: datetime, details_since: datetime | None
    ) -> set[RunKey]:
        """Returns the keys of the runs in which a try history could not be read."""
        airflow, version = self._airflow, self._airflow.version
        histories: dict[object, list[Row] | None] = {}
        incomplete_keys: set[RunKey] = set()
        retried_instances = [row for row in instances if translate.has_try_history(row, version)]
        for row, history in fetch_in_parallel(lambda row: pagination.list_tries(airflow, row), retried_instances):
            if isinstance(history, AirflowError):
                batch.record_error(history, row["dag_id"])
                incomplete_keys.add(pagination.get_run_key(row))
            histories[pagination.get_instance_key(row)] = None if isinstance(history, AirflowError) else history
        log_keys: list[TryKey] = []
        for row in instances:
            if (try_history := histories.get(pagination.get_instance_key(row), [])) is None:
                continue
            tries = translate.parse_tries(row, try_history, version, observed_at)
            batch.facts += tries
            for fact in tries:
                if not isinstance(fact.ended_at, datetime) or (details_since and fact.ended_at < details_since):
                    continue
                if fact.state in ("failed", "up_for_retry") and fact.try_number:
                    log_keys.append((fact.dag_id, fact.run_id, fact.task_id, fact.map_index, fact.try_number))
                    batch.facts += filter(None, [_parse_hostname(fact, [*try_history, row])])
                elif fact is tries[-1] and fact.state == "success":
                    batch.facts += filter(None, [extract_task_lineage(row, fact, self._get_connection)])
        if log_keys:
            batch.progress.append(LogsFound(log_keys))
        return incomplete_keys

    def _fetch_connection(self, conn_id: str) -> Row:
        try:
            return self._airflow.get(build_api_path("connections", conn_id))
        except AirflowError as error:
            if isinstance(error, AirflowUnavailableError) and error.is_retryable:
                raise
            # The Viewer role cannot read connections, and the API omits those stored in a secrets backend.
            return {}


def _parse_hostname(fact: Try, rows: Iterable[Row]) -> TryDetail | None:
    """`rows` are the task instance and its history."""
    hostnames = (row.get("hostname") for row in rows if row["try_number"] == fact.try_number and row["start_date"])
    if not (hostname := next(filter(None, hostnames), None)):
        return None
    key = {name: getattr(fact, name) for name in ("dag_id", "run_id", "task_id", "map_index", "try_number")}
    return TryDetail(observed_at=fact.observed_at, **key, hostname=hostname[:500])
