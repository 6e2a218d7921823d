"""The jobs that parse SQL. The parser is imported lazily, because most commands do not need it."""

from datetime import datetime

from dagwatch.db.engine import Database
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import Job
lazy from dagwatch.ingestion.query_history import polling, reported_queries


# These are wrappers because referencing the lazily imported functions in JOBS would load the parser at startup.
def parse_pending_queries(db: Database, keys: list[str], now: datetime) -> dict[str, datetime]:
    return reported_queries.parse_pending_queries(db, keys, now)


def poll_warehouses(db: Database, keys: list[str], now: datetime) -> dict[str, datetime]:
    return polling.poll_warehouses(db, keys, now)


JOBS = [
    Job(JobKind.PARSE_QUERIES, parse_pending_queries, batch_size=1, is_ingestion=True),
    Job(JobKind.POLL_WAREHOUSE, poll_warehouses, batch_size=1, max_threads=2),
]
