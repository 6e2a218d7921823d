"""Jobs that evaluate health after ingestion, after a settings change and when a deadline passes."""

from collections import defaultdict
from datetime import datetime
from functools import partial

import sqlalchemy as sa

from dagwatch.catalog.try_diagnoses import diagnose_runs
from dagwatch.db.bulk import in_list
from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import Job
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.tables.catalog import dags, runs
from dagwatch.health.evaluation import evaluate_dags
from dagwatch.health.source_health import evaluate_source
from dagwatch.health.worker_heartbeat import record_heartbeat, send_heartbeat

# Keeps each transaction short, so that it does not block ingestion for long.
BATCH_SIZE = 200


def _build_id_parameters(keys: list[str]) -> dict[str, list[int]]:
    return {"ids": [int(key) for key in keys]}


def _evaluate_runs(db: Database, keys: list[str], now: datetime) -> None:
    diagnose_runs(db, [int(key) for key in keys])
    with db.read() as conn:
        rows = conn.execute(
            sa.select(*runs.c["source_id", "dag_pk", "id"]).where(in_list(runs.c.id)), _build_id_parameters(keys)
        ).all()
    _evaluate_in_batches(
        db, [(source_id, dag_pk, run_pk) for source_id, dag_pk, run_pk in rows], now, is_full_evaluation=False
    )


def _evaluate_dags(db: Database, keys: list[str], now: datetime, *, is_full_evaluation: bool) -> None:
    with db.read() as conn:
        rows = conn.execute(
            sa.select(*dags.c["source_id", "id"]).where(in_list(dags.c.id)), _build_id_parameters(keys)
        ).all()
    _evaluate_in_batches(
        db, [(source_id, dag_pk, 0) for source_id, dag_pk in rows], now, is_full_evaluation=is_full_evaluation
    )


def _evaluate_in_batches(
    db: Database, rows: list[tuple[int, int, int]], now: datetime, *, is_full_evaluation: bool
) -> None:
    pairs_by_source = defaultdict(list)
    for source_id, dag_pk, run_pk in sorted(rows):
        pairs_by_source[source_id].append((dag_pk, run_pk))
    for source_id, pairs in pairs_by_source.items():
        for start in range(0, len(pairs), BATCH_SIZE):
            dag_pks, run_pks = map(set, zip(*pairs[start : start + BATCH_SIZE], strict=True))
            with db.write() as conn:
                # Ingestion takes the same lock, so the catalog cannot change during the evaluation.
                acquire_lock(conn, Lock.SOURCE, source_id)
                evaluate_dags(conn, source_id, dag_pks, run_pks - {0}, now, is_full_evaluation=is_full_evaluation)


def _evaluate_sources(db: Database, keys: list[str], now: datetime) -> dict[str, datetime]:
    due_times = {}
    for key in keys:
        with db.write() as conn:
            acquire_lock(conn, Lock.SOURCE, int(key))
            if next_evaluation_at := evaluate_source(conn, int(key), now):
                due_times[key] = next_evaluation_at
    return due_times


JOBS = [
    Job(JobKind.EVALUATE_RUN, _evaluate_runs, batch_size=2000, is_ingestion=True),
    Job(JobKind.EVALUATE_SOURCE, _evaluate_sources, is_ingestion=True),
    Job(JobKind.EVALUATE_DAG, partial(_evaluate_dags, is_full_evaluation=False), batch_size=50, is_ingestion=True),
    Job(JobKind.REEVALUATE_DAG, partial(_evaluate_dags, is_full_evaluation=True), batch_size=20, is_ingestion=True),
    Job(JobKind.RECORD_HEARTBEAT, record_heartbeat, runs_at_start=True),
    Job(JobKind.SEND_HEARTBEAT, send_heartbeat, runs_at_start=True),
]
