"""One sync of an Airflow: the initial import, incremental changes, and reconciliation of what its filters miss.

A reader takes immutable inputs and returns a `Batch`. `AirflowSync` chooses the reads and has each batch's facts
stored. Only then does it pass the batch to the `CursorTracker`.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import batched
from typing import Literal

from dagwatch.connectors.airflow import change_detection, progress
from dagwatch.connectors.airflow.baselines import BaselineReader
from dagwatch.connectors.airflow.batch import Batch, Failure, SyncAbortedError
from dagwatch.connectors.airflow.client import AirflowClient
from dagwatch.connectors.airflow.cursor import NEVER, Cursor, TryKey, compute_digest, rewind_cursor
from dagwatch.connectors.airflow.cursor_tracker import CursorTracker
from dagwatch.connectors.airflow.dag_list import DagList, read_dag_list
from dagwatch.connectors.airflow.definitions import DefinitionReader
from dagwatch.connectors.airflow.health import read_health
from dagwatch.connectors.airflow.logs import read_logs
from dagwatch.connectors.airflow.parallel import THREAD_COUNT
from dagwatch.connectors.airflow.runs import RunReader
from dagwatch.connectors.airflow.snapshots import read_latest_runs, read_task_snapshots
from dagwatch.connectors.airflow.sync_context import SyncContext
from dagwatch.connectors.airflow.validation import build_format_error, filter_valid_facts
from dagwatch.connectors.airflow.versions import fetch_providers
from dagwatch.domain.facts import AirflowFact, Run, Snapshot, Task, Try
from dagwatch.domain.sources import SourceOptions

DAG_BATCH_SIZE = 12
SNAPSHOTS_PER_BATCH = 100
LOGS_PER_BATCH = 4 * THREAD_COUNT
ESTIMATED_INSTANCES_PER_MAPPED_TASK = 10
RECONCILIATION_INTERVAL = timedelta(hours=1)
# Reconciliation lists all of a DAG's latest runs, but reads the tries of only this many.
RECONCILED_RUN_COUNT = 10
POLL_RECHECK_INTERVAL = timedelta(minutes=5)
POLL_LOG_TIME_LIMIT_S = 20

# "poll" defers non-urgent reads to later syncs. "quick" reads logs and SQL only for each DAG's last two runs.
SyncMode = Literal["poll", "full", "quick"]


class AirflowSync:
    def __init__(
        self,
        airflow: AirflowClient,
        options: SourceOptions,
        cursor: Cursor,
        mode: SyncMode = "full",
        interval_s: float | None = None,
    ) -> None:
        scope = compute_digest(airflow.url, airflow.version[:2], options.runs, options.source_code, options.full_logs)
        skew_s = airflow.set_clock_skew(cursor.skew_s)
        started_at = airflow.get_current_time()
        cursor = (
            rewind_cursor(cursor, skew_s, started_at)
            if cursor.scope == scope
            else Cursor(scope, skew_s, since=started_at)
        )
        self._context = SyncContext(airflow, options, cursor, started_at)
        self._tracker = CursorTracker(cursor, started_at)
        self._mode = mode
        self._interval_s = interval_s
        self._failures: list[Failure] = []
        self._has_failed_task = False
        self._requested_definitions: set[str] = set()
        self._instances_per_run = Counter[str]()
        self._run_reader = RunReader(self._context, self._instances_per_run)
        self._baseline_reader = BaselineReader(airflow, has_time_limit=mode == "poll")
        # The DAGs whose runs this sync imports or reconciles.
        self.completed_dag_count = self.total_dag_count = 0

    @property
    def cursor(self) -> Cursor:
        """Covers only the facts for which `store_facts` has returned, so it can be saved at any moment."""
        return self._tracker.cursor

    @property
    def error_summary(self) -> str | None:
        """Why the sync was partial, or None if it was complete."""
        messages = list(dict.fromkeys(failure.message for failure in self._failures))
        suffix = f" ({len(messages) - 3} more errors.)" if len(messages) > 3 else ""
        return " ".join(messages[:3]) + suffix if messages else None

    def read_facts(self, store_facts: Callable[[list[AirflowFact]], object]) -> None:
        """Calls `store_facts` for each batch. It must store all of the facts, or raise to end the sync."""
        for batch in self._read_batches():
            if facts := filter_valid_facts(batch.facts, batch.record_error):
                store_facts(facts)
            self._tracker.advance_cursor(batch)
            self._failures += batch.failures
            self._has_failed_task |= any(isinstance(fact, Try) and fact.state == "failed" for fact in facts)

    def _read_batches(self) -> Iterator[Batch]:
        try:
            yield from self._read_airflow()
        except SyncAbortedError as error:
            self._tracker.record_failures(error.failures)
            raise
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
            raise build_format_error(error) from error

    def _read_airflow(self) -> Iterator[Batch]:
        is_initial_import = not self.cursor.dag_snapshot_digest
        dag_list, batch = read_dag_list(self._context, with_inactive=is_initial_import and self._mode != "quick")
        yield batch
        definitions = DefinitionReader(self._context, dag_list)
        new_ids = [dag_id for dag_id in self._sort_dag_ids(dag_list) if self.cursor.dags[dag_id].reconciled_at == NEVER]
        due_ids = self._select_dags_to_reconcile(dag_list)
        self.total_dag_count = len(new_ids) + len(due_ids)
        yield from self._reconcile_dags(dag_list, definitions, new_ids)
        yield from self._read_changes(dag_list, definitions)
        yield from self._baseline_reader.read_baselines()
        yield from self._reconcile_dags(dag_list, definitions, due_ids)
        yield from self._read_pending_logs()
        yield from self._baseline_reader.read_baselines()
        heartbeat, health_batch = read_health(self._context, self._interval_s)
        if not health_batch.failures:
            yield from self._read_missing_snapshots(dag_list)
            if not self._failures:
                yield from self._send_snapshots(dag_list, force_dag_snapshot=bool(due_ids) or self._mode != "poll")
        if not any(failure.misses_events for failure in self._failures):
            # Providers rarely change, so a poll reads them only with a reconciliation or to explain a failure.
            if self._mode == "full" or (self._mode == "poll" and (self.total_dag_count or self._has_failed_task)):
                heartbeat.providers = fetch_providers(self._context.airflow)
            health_batch.facts.append(heartbeat)
        yield health_batch

    def _sort_dag_ids(self, dag_list: DagList) -> list[str]:
        """DAGs that failed in the previous sync sort last, so that they cannot block the others."""
        dags, rows, inactive_ids = self.cursor.dags, dag_list.rows, dag_list.inactive_ids
        return sorted(
            rows, key=lambda dag_id: (dags[dag_id].has_failed, dag_id in inactive_ids, bool(rows[dag_id]["is_paused"]))
        )

    def _select_dags_to_reconcile(self, dag_list: DagList) -> list[str]:
        """Returns the least recently reconciled DAGs, at a rate that covers all twice per RECONCILIATION_INTERVAL."""
        now, dags = self._context.started_at, self.cursor.dags
        due_before = now - RECONCILIATION_INTERVAL
        due_ids = [dag_id for dag_id in dag_list.rows if NEVER < dags[dag_id].reconciled_at <= due_before]
        elapsed_fraction = (now - self.cursor.since) / RECONCILIATION_INTERVAL
        max_count = max(2, math.ceil(2 * elapsed_fraction * len(dags)))
        return sorted(due_ids, key=lambda dag_id: dags[dag_id].reconciled_at)[:max_count]

    def _reconcile_dags(
        self, dag_list: DagList, definitions: DefinitionReader, all_dag_ids: Sequence[str]
    ) -> Iterator[Batch]:
        for dag_ids in batched(all_dag_ids, DAG_BATCH_SIZE, strict=False):
            yield self._read_definitions(dag_list, definitions, dag_ids)
            runs_by_dag, batch = read_latest_runs(self._context, dag_list.rows, dag_ids)
            yield batch
            runs, details_since = [], {}
            for dag_id, dag_runs in runs_by_dag.items():
                is_new = self.cursor.dags[dag_id].reconciled_at == NEVER
                runs += dag_runs if is_new else dag_runs[:RECONCILED_RUN_COUNT]
                needs_all_details = is_new and dag_id not in dag_list.inactive_ids
                details_since[dag_id] = self._compute_details_start(dag_runs, needs_all_details)
            yield from map(self._attach_logs, self._run_reader.read_runs(runs, details_since))
            yield Batch(progress=[progress.DagsReconciled(list(runs_by_dag))])
            self.completed_dag_count += len(dag_ids)

    def _compute_details_start(self, latest_runs: Sequence[Run], needs_all_details: bool) -> datetime:
        """Returns the end time from which on the logs and SQL of a DAG's tries are read."""
        if self._mode == "quick":
            start_times = [run.started_at for run in latest_runs if isinstance(run.started_at, datetime)]
            return min(start_times[:2], default=NEVER)
        return NEVER if needs_all_details else self._context.started_at - change_detection.QUERY_OVERLAP

    def _read_definitions(self, dag_list: DagList, definitions: DefinitionReader, dag_ids: Iterable[str]) -> Batch:
        """Skips inactive DAGs, and those whose definition this sync has already requested."""
        active_ids = [dag_id for dag_id in dag_ids if dag_id not in dag_list.inactive_ids]
        dag_ids = [dag_id for dag_id in active_ids if dag_id not in self._requested_definitions]
        if not dag_ids:
            return Batch()
        self._requested_definitions.update(dag_ids)
        batch = definitions.read_definitions(dag_ids)
        for fact in batch.facts:
            if isinstance(fact, Task):
                self._instances_per_run[fact.dag_id] += ESTIMATED_INSTANCES_PER_MAPPED_TASK if fact.is_mapped else 1
        return batch

    def _read_changes(self, dag_list: DagList, definitions: DefinitionReader) -> Iterator[Batch]:
        changes, batch = change_detection.find_changes(self._context, self.cursor.dags.keys())
        yield batch
        if changes is None:
            return
        recheck_interval = POLL_RECHECK_INTERVAL if self._mode == "poll" else timedelta()
        runs = [run for run in changes.runs if self._should_recheck_definition(run, dag_list, recheck_interval)]
        yield Batch(progress=[progress.DefinitionsOutdated([run.dag_id for run in runs])])
        yield definitions.check_files(recheck_interval)
        outdated_ids = [dag_id for dag_id in self._sort_dag_ids(dag_list) if self.cursor.dags[dag_id].needs_definition]
        yield self._read_definitions(dag_list, definitions, outdated_ids)
        yield self._attach_logs(self._run_reader.read_tries(changes.instances, changes.instances_observed_at))
        yield from map(self._attach_logs, self._run_reader.read_runs(changes.runs, {}))
        yield Batch(progress=[changes.progress])
        imported_ids = [dag_id for dag_id, dag in self.cursor.dags.items() if dag.reconciled_at != NEVER]
        yield change_detection.detect_deletions(self._context, imported_ids)

    def _should_recheck_definition(self, run: Run, dag_list: DagList, recheck_interval: timedelta) -> bool:
        """A changed run may be the first sign of an edit, and a failure must be shown with the code that caused it."""
        row = dag_list.rows.get(run.dag_id)
        if not row or (dag := self.cursor.dags[run.dag_id]).last_parsed_time == row["last_parsed_time"]:
            return False
        return run.state == "failed" or dag.definition_read_at + recheck_interval <= self._context.started_at

    def _attach_logs(self, batch: Batch) -> Batch:
        """Alerts should include the error, but are delayed by at most one parallel round of log requests."""
        keys = [key for item in batch.progress if isinstance(item, progress.LogsFound) for key in item.keys]
        new_keys = self._tracker.filter_new_logs(keys)
        return batch + self._read_logs(new_keys[:THREAD_COUNT]) if new_keys else batch

    def _read_pending_logs(self) -> Iterator[Batch]:
        deadline = time.monotonic() + POLL_LOG_TIME_LIMIT_S
        for keys in batched(self._tracker.list_unrequested_logs(), LOGS_PER_BATCH, strict=False):
            if self._mode == "poll" and time.monotonic() > deadline:
                yield Batch(progress=[progress.LogTimeLimitReached()])
                return
            yield self._read_logs(keys)

    def _read_logs(self, keys: Sequence[TryKey]) -> Batch:
        batch = read_logs(self._context.airflow, keys, full_logs=self._context.options.full_logs)
        self._baseline_reader.enqueue_failures(batch.facts)
        return batch

    def _read_missing_snapshots(self, dag_list: DagList) -> Iterator[Batch]:
        """Reads the snapshots that a deletion requires, or that an earlier sync read but could not send."""
        unsent = self._tracker.unsent_snapshots
        # After a failure no snapshot is sent, so the DAGs that are likely to fail come first.
        dags = [(dag_id, self.cursor.dags[dag_id]) for dag_id in reversed(self._sort_dag_ids(dag_list))]
        run_dag_ids = [dag_id for dag_id, dag in dags if dag.needs_run_snapshot and ("runs", dag_id) not in unsent]
        task_dag_ids = [dag_id for dag_id, dag in dags if dag.needs_task_snapshot and ("tasks", dag_id) not in unsent]
        for chunk in batched(run_dag_ids, DAG_BATCH_SIZE, strict=False):
            if not self._failures:
                yield read_latest_runs(self._context, dag_list.rows, chunk)[1]
        for chunk in batched(task_dag_ids, DAG_BATCH_SIZE, strict=False):
            if not self._failures:
                yield read_task_snapshots(self._context.airflow, chunk)

    def _send_snapshots(self, dag_list: DagList, *, force_dag_snapshot: bool) -> Iterator[Batch]:
        unsent = self._tracker.unsent_snapshots
        batches = [
            Batch([snapshot for key in keys if (snapshot := unsent[key])], [progress.SnapshotsSent(keys)])
            for keys in batched(unsent, SNAPSHOTS_PER_BATCH, strict=False)
        ] or [Batch()]
        active_ids = sorted(dag_list.rows.keys() - dag_list.inactive_ids)
        if (digest := compute_digest(active_ids)) != self.cursor.dag_snapshot_digest or force_dag_snapshot:
            snapshot = Snapshot(observed_at=self._context.started_at, of="dags", ids=active_ids)
            batches[-1] += Batch([snapshot], [progress.DagSnapshotSent(digest)])
        yield from batches
