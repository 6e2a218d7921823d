"""Detects changed runs, including changes that fire no hook: marks, clears, skips, killed tasks and deletions."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa
from airflow import settings
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance

from dagwatch_airflow.agent.database import fetch_rows
from dagwatch_airflow.facts import Fact, build_run_fact, get_utc_now, replace_surrogates
from dagwatch_airflow.masking import mask_secrets
from dagwatch_airflow.settings import Options
from dagwatch_airflow.try_reader import read_tries
from dagwatch_airflow.versions import AIRFLOW_VERSION_INFO

# Allows for transactions that commit late and for clock skew between Airflow hosts.
OVERLAP = timedelta(seconds=60)

_RUNS = DagRun.__table__
_INSTANCES = TaskInstance.__table__
if AIRFLOW_VERSION_INFO >= (3, 0):
    _RUN_AFTER = _RUNS.c.run_after
else:
    _RUN_AFTER = sa.func.coalesce(
        sa.case((_RUNS.c.run_type == "scheduled", _RUNS.c.data_interval_end)), _RUNS.c.execution_date
    )


class RunReader:
    def __init__(self, options: Options, since: datetime, on_try: Callable[[Fact], None]) -> None:
        # The DAGs whose run history has been reconciled with the server.
        self.reconciled_dag_ids: set[str] = set()
        self._options = options
        self._since = since
        self._on_try = on_try
        self._scanned_at = time.monotonic()
        self._next_scan_at = 0.0
        self._run_count_and_max_pk: tuple[int, int] = (0, 0)
        # By run primary key, hashes of the facts last sent for the run and for each of its task instances.
        self._sent_hashes: dict[int, dict[object, int]] = {}
        self._unfinished_pks: set[int] = set()

    def read_changes(self) -> Iterator[Fact]:
        unfinished_runs = sa.select(_RUNS.c.id).where(_RUNS.c.state.in_(["queued", "running"]))
        unfinished_pks = {pk for (pk,) in fetch_rows(unfinished_runs)}
        updated_pks = self._scan_updated_runs() if time.monotonic() >= self._next_scan_at else None
        run_pks = sorted(unfinished_pks | self._unfinished_pks | (updated_pks or set()), reverse=True)
        self._unfinished_pks = unfinished_pks
        if updated_pks is not None:
            self._sent_hashes = {pk: self._sent_hashes[pk] for pk in run_pks if pk in self._sent_hashes}
        for offset in range(0, len(run_pks), 200):
            observed_at = get_utc_now()
            for run in fetch_rows(sa.select(_RUNS).where(_RUNS.c.id.in_(run_pks[offset : offset + 200]))):
                if self._options.includes_dag(run.dag_id):
                    yield from self._read_run(run, observed_at, self._sent_hashes.setdefault(run.id, {}))

    def reconcile_history(self, dag_id: str, max_runs: int, stored_runs: list[Fact]) -> Iterator[Fact]:
        """Yields those of the latest `max_runs` runs that differ from `stored_runs`, then a snapshot of their ids.

        The server deactivates deleted runs based on the snapshot.
        """
        observed_at = get_utc_now()
        self.reconciled_dag_ids.add(dag_id)
        if not max_runs:
            # An empty snapshot would report every run as deleted.
            return
        latest_runs = fetch_rows(
            sa.select(_RUNS).where(_RUNS.c.dag_id == dag_id).order_by(_RUN_AFTER.desc()).limit(max_runs)
        )
        stored_states = {run["run_id"]: (run["state"], parse_time(run["ended_at"])) for run in stored_runs}
        for run in latest_runs:
            if run.id not in self._sent_hashes and stored_states.get(run.run_id) != (run.state, run.end_date):
                yield from self._read_run(run, observed_at, {})
        is_truncated = latest_runs and len(latest_runs) == max_runs
        since = build_run_fact(latest_runs[-1], observed_at)["run_after"] if is_truncated else None
        run_ids = [run.run_id for run in latest_runs]
        yield {
            "type": "listing",
            "observed_at": observed_at,
            "of": "runs",
            "dag_id": dag_id,
            "ids": run_ids,
            "since": since,
        }

    def _scan_updated_runs(self) -> set[int]:
        """Returns the ids of recently updated runs. No index applies, so scans are throttled to 2% of elapsed time."""
        started_at, started_monotonic = get_utc_now(), time.monotonic()
        # If the clock has stepped back since the last scan, the changes after the step are dated before `_since`.
        elapsed_time = timedelta(seconds=started_monotonic - self._scanned_at)
        since = min(self._since, started_at - elapsed_time) - OVERLAP
        # On Airflow 2, a task that is stopped externally resets its run's updated_at to an earlier value.
        updated_runs = sa.select(_RUNS.c.id).where(sa.or_(_RUNS.c.updated_at >= since, _RUNS.c.end_date >= since))
        same_run = sa.and_(_RUNS.c.dag_id == _INSTANCES.c.dag_id, _RUNS.c.run_id == _INSTANCES.c.run_id)
        runs_with_updated_tasks = sa.select(_RUNS.c.id).where(same_run, _INSTANCES.c.updated_at >= since)
        updated_pks = {pk for (pk,) in fetch_rows(sa.union(updated_runs, runs_with_updated_tasks))}
        previous_count, previous_max_pk = self._run_count_and_max_pk
        count_existing = sa.func.count(sa.case((_RUNS.c.id <= previous_max_pk, 1)))
        ((remaining_count, total_count, max_pk),) = fetch_rows(
            sa.select(count_existing, sa.func.count(), sa.func.max(_RUNS.c.id))
        )
        if remaining_count < previous_count:
            # Runs were deleted and their ids are unknown, so every DAG must be reconciled again.
            self.reconciled_dag_ids.clear()
        self._run_count_and_max_pk, self._since = (total_count, max_pk or 0), started_at
        self._scanned_at = started_monotonic
        self._next_scan_at = started_monotonic + 50 * (time.monotonic() - started_monotonic)
        return updated_pks

    def _read_run(self, run: Any, observed_at: datetime, sent_hashes: dict[object, int]) -> Iterator[Fact]:
        with settings.engine.connect() as connection:
            instances = read_tries(connection, run.dag_id, run.run_id, get_utc_now().isoformat())
        facts_by_key: dict[Any, list[Fact]] = {**instances}
        # The run is sent last, so that the server never stores a finished run without its tries.
        facts_by_key[None] = [
            {**build_run_fact(run, observed_at), "conf": _serialize_conf(run.conf), "is_complete": True}
        ]
        for key, facts in facts_by_key.items():
            digest = hash(repr([{**fact, "observed_at": None} for fact in facts]))
            if sent_hashes.get(key) != digest:
                sent_hashes[key] = digest
                yield from facts
                for fact in facts if key else ():
                    self._on_try(fact)


def _serialize_conf(conf: object) -> Any:
    """Converts `conf` to strict JSON. Airflow 2 pickles it, so it can contain any object."""
    text = json.dumps(conf if isinstance(conf, dict) else {}, default=str, skipkeys=True, ensure_ascii=False)
    return mask_secrets(json.loads(replace_surrogates(text), parse_constant=str))


def parse_time(text: str | None) -> datetime | None:
    # On Python 3.9, fromisoformat does not accept the Z suffix.
    return datetime.fromisoformat(text.replace("Z", "+00:00")) if text else None
