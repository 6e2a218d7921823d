"""The single write path: stores facts and enqueues the jobs that they cause, in the caller's transaction.

Two kinds of facts depend on stored rows, and so are derived here under the source's lock: the final states that
OpenLineage omits, and the checks of ODD's test runs. They only combine prepared and stored values, so they need no
masking.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import batched

from sqlalchemy import Connection

from dagwatch.alerts.data_quality import store_checks
from dagwatch.alerts.history import recheck_reruns
from dagwatch.catalog.event_activity import record_activity
from dagwatch.catalog.filtered_senders import store_filtered_heartbeats
from dagwatch.catalog.sources import Source
from dagwatch.catalog.watermarks import is_event_method, is_method_idle, is_pushed_method
from dagwatch.catalog.writer import Changes, store_dag_facts, store_source_facts
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.deadlines.store import enqueue_affected_deadlines
from dagwatch.domain.facts import Heartbeat, IngestionMethod, TaskLineage
from dagwatch.domain.lineage_facts import AnyFact, Check, FactIndex, QualityTest, QualityTestRun, RunReport
from dagwatch.ingestion.clock_correction import ClockCorrector
from dagwatch.ingestion.dead_letters import has_dead_letters
from dagwatch.ingestion.openlineage_runs import infer_final_states
from dagwatch.ingestion.prepared_facts import PreparedFacts, is_included
from dagwatch.ingestion.quality_tests import resolve_checks
from dagwatch.lineage.writer import store_lineage
from dagwatch.odd_export import platforms as odd
from dagwatch.query_history.enqueue import enqueue_queries

# Bounds the rows that are held in memory.
CHUNK_SIZE = 10_000


def ingest_facts(conn: Connection, batches: Sequence[PreparedFacts], now: datetime) -> None:
    """Call this once per transaction with all of its `batches`, so that locks are acquired in the required order."""
    sources = {batch.source.id: batch.source for batch in batches}
    for source_id in sorted(sources):
        acquire_lock(conn, Lock.SOURCE, source_id)
    clock_corrector = ClockCorrector(conn, now)
    facts_by_sender = defaultdict[tuple[int, IngestionMethod | None], list[AnyFact]](list)
    for batch in batches:
        facts_by_sender[batch.source.id, batch.method] += clock_corrector.correct_batch(batch)
    changes, checks = defaultdict[int, Changes](Changes), defaultdict[int, list[Check]](list)
    for (source_id, method), facts in facts_by_sender.items():
        # An empty batch still records that its method delivered something.
        for chunk in map(FactIndex, batched(facts, CHUNK_SIZE, strict=False) if facts else [()]):
            changes[source_id].add_changes(_store_chunk(conn, sources[source_id], method, chunk, now))
            checks[source_id] += chunk[Check]
            checks[source_id] += resolve_checks(conn, source_id, chunk[QualityTest], chunk[QualityTestRun])
    for source_id in sources:
        store_checks(conn, sources[source_id], checks[source_id], now)
        _schedule_jobs_for_changes(conn, source_id, changes[source_id], now)
        if changes[source_id].has_new_versions:
            recheck_reruns(conn, source_id, now)


def _store_chunk(
    conn: Connection, source: Source, method: IngestionMethod | None, facts: FactIndex, now: datetime
) -> Changes:
    changes = store_dag_facts(conn, source.id, method, facts)
    # A stored report may belong to a DAG that has been excluded since.
    if final_states := [
        fact for fact in infer_final_states(conn, source.id, facts[RunReport]) if is_included(source, fact)
    ]:
        changes.add_changes(store_dag_facts(conn, source.id, method, FactIndex(final_states)))
    if method:
        changes.add_changes(_store_receipt(conn, source.id, method, facts, now))
        enqueue_queries(conn, source.id, method, facts[TaskLineage], now)
    store_lineage(conn, source, method, facts, changes, now)
    return changes


def _store_receipt(
    conn: Connection, source_id: int, method: IngestionMethod, facts: FactIndex, now: datetime
) -> Changes:
    # A heartbeat states that everything before it has been stored, which a dead letter disproves.
    if facts[Heartbeat] and is_pushed_method(method) and has_dead_letters(conn, source_id):
        facts = FactIndex([fact for fact in facts if not isinstance(fact, Heartbeat)])
    was_idle = is_event_method(method) and is_method_idle(conn, source_id, method, now)
    changes = store_source_facts(conn, source_id, method, facts, now)
    store_filtered_heartbeats(conn, source_id, method, facts[Heartbeat], now)
    if is_event_method(method):
        record_activity(conn, source_id, facts, now)
    changes.has_source_facts |= was_idle
    return changes


def _schedule_jobs_for_changes(conn: Connection, source_id: int, changes: Changes, now: datetime) -> None:
    odd.enqueue_changes(conn, source_id, changes, now)
    enqueue_affected_deadlines(conn, changes, now)
    # Evaluating a run also evaluates its DAG.
    dag_pks = (changes.dags | changes.dags_with_changed_tasks) - changes.dags_with_changed_runs
    schedule_jobs(conn, JobKind.EVALUATE_DAG, dag_pks, now)
    schedule_jobs(conn, JobKind.EVALUATE_RUN, changes.runs, now)
    if changes.has_source_facts:
        schedule_jobs(conn, JobKind.EVALUATE_SOURCE, [source_id], now)
