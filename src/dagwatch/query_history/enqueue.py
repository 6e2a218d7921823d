"""Enqueues the SQL that Airflow reports for parsing. Its literals have already been removed."""

from collections.abc import Iterable
from datetime import datetime

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from dagwatch.catalog.watermarks import has_better_query_method
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.tables.query_history import pending_queries
from dagwatch.domain.facts import IngestionMethod, TaskLineage


def enqueue_queries(
    conn: Connection, source_id: int, ingestion_method: IngestionMethod, facts: Iterable[TaskLineage], now: datetime
) -> None:
    query_facts = [fact for fact in facts if fact.queries]
    if not query_facts:
        return
    if has_better_query_method(conn, source_id, ingestion_method, now):
        # A pulled query often lacks the host that the plugin sends, which would create duplicate datasets.
        query_facts = [fact for fact in query_facts if all(query.host for query in fact.queries)]
    rows = [
        {"source_id": source_id, "activity": msgspec.msgpack.encode(replace(fact, inlets=[], outlets=[], links=[]))}
        for fact in query_facts
    ]
    if rows:
        conn.execute(pending_queries.insert(), rows)
        schedule_jobs(conn, JobKind.PARSE_QUERIES, [source_id], now)
