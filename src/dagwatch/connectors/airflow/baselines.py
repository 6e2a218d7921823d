"""Reads the last successful log of a failed task, if the cause of the failure depends on it."""

import time
from collections.abc import Iterable, Iterator
from itertools import batched

from msgspec import UNSET
from msgspec.structs import replace

from dagwatch.connectors.airflow.batch import Batch
from dagwatch.connectors.airflow.client import AirflowClient, AirflowError, Row, build_api_path
from dagwatch.connectors.airflow.logs import MAX_FULL_LOG_CHARS, fetch_log_tail
from dagwatch.connectors.airflow.parallel import THREAD_COUNT, fetch_in_parallel
from dagwatch.domain.diagnosis import compute_baseline_digests, depends_on_baseline
from dagwatch.domain.facts import AirflowFact, TryDetail
from dagwatch.domain.masking import mask_text

POLL_TIME_LIMIT_S = 10
# Airflow 2 cannot sort task instances, so this many of the latest runs and of the latest successful runs are searched.
SEARCHED_RUN_COUNT = 3

# (dag_id, task_id)
type _TaskKey = tuple[str, str]


class BaselineReader:
    """Lasts for one sync, in which it reads each task's baseline at most once. A read that fails is not repeated."""

    def __init__(self, airflow: AirflowClient, *, has_time_limit: bool) -> None:
        self._airflow = airflow
        self._has_time_limit = has_time_limit
        # One try of each run, by run_id.
        self._pending_tries: dict[_TaskKey, dict[str, TryDetail]] = {}
        self._digests: dict[_TaskKey, list[int]] = {}

    def enqueue_failures(self, facts: Iterable[AirflowFact]) -> None:
        for fact in facts:
            if isinstance(fact, TryDetail) and fact.log:
                key = fact.dag_id, fact.task_id
                if fact.run_id not in self._pending_tries.get(key, ()) and depends_on_baseline(fact.log):
                    self._pending_tries.setdefault(key, {})[fact.run_id] = replace(fact, error=UNSET, log=UNSET)

    def read_baselines(self) -> Iterator[Batch]:
        """Call this after the failures have been stored, so that it does not delay their alerts."""
        deadline = time.monotonic() + POLL_TIME_LIMIT_S
        for keys in batched(list(self._pending_tries), THREAD_COUNT, strict=False):
            if self._has_time_limit and time.monotonic() > deadline:
                return
            for key, digests in fetch_in_parallel(self._fetch_digests, set(keys) - self._digests.keys()):
                self._digests[key] = [] if isinstance(digests, AirflowError) else digests
            facts = [(fact, self._digests[key]) for key in keys for fact in self._pending_tries.pop(key).values()]
            yield Batch([replace(fact, baseline_digests=digests) for fact, digests in facts if digests])

    def _fetch_digests(self, key: _TaskKey) -> list[int]:
        if not (row := next(_iter_successes(self._airflow, *key), None)):
            return []
        try_key = key[0], row["dag_run_id"], key[1], row["map_index"], row["try_number"]
        log = fetch_log_tail(self._airflow, *try_key, MAX_FULL_LOG_CHARS)
        return [] if log.is_missing else compute_baseline_digests(mask_text(log.text))


def _iter_successes(airflow: AirflowClient, dag_id: str, task_id: str) -> Iterator[Row]:
    """Yields task instances that ran and succeeded, latest first."""
    if airflow.is_v3:
        path = build_api_path("dags", dag_id, "dagRuns", "~", "taskInstances")
        query = {"task_id": task_id, "state": "success", "order_by": "-start_date", "limit": 10}
        rows: Iterable[Row] = airflow.get(path, **query)["task_instances"]
    else:
        rows = (
            row
            for run_id in _iter_run_ids(airflow, dag_id)
            for row in _list_instances(airflow, dag_id, run_id, task_id)
        )
    # A task that was marked successful without running has no log.
    return (row for row in rows if row["state"] == "success" and row["task_id"] == task_id and row["try_number"])


def _iter_run_ids(airflow: AirflowClient, dag_id: str) -> Iterator[str]:
    path, seen_ids = build_api_path("dags", dag_id, "dagRuns"), set()
    for states in (["success", "failed"], ["success"]):
        for row in airflow.get(path, state=states, order_by="-execution_date", limit=SEARCHED_RUN_COUNT)["dag_runs"]:
            if row["dag_run_id"] not in seen_ids:
                seen_ids.add(row["dag_run_id"])
                yield row["dag_run_id"]


def _list_instances(airflow: AirflowClient, dag_id: str, run_id: str, task_id: str) -> list[Row]:
    path = build_api_path("dags", dag_id, "dagRuns", run_id, "taskInstances", task_id)
    if row := airflow.get_or_none(path):
        return [row]
    try:
        rows: list[Row] = airflow.get(f"{path}/listMapped", state="success", limit=1)["task_instances"]
    except AirflowError as error:
        if error.status_code != 404:
            raise
        return []
    return rows
