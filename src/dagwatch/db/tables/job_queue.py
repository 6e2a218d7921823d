"""The job queue's table."""

from sqlalchemy import Column, Index, Integer, Table

from dagwatch.db.schema import Text, Time, metadata

queued_jobs = Table(
    "queued_jobs",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    # While the job is leased, due_at is the lease's expiry, and rescheduled_at is any due time requested since.
    Column("due_at", Time, nullable=False),
    Column("lease", Text),
    Column("rescheduled_at", Time),
    Column("failures", Integer, nullable=False, default=0),
    Index(None, "kind", "due_at"),
    Index(None, "lease"),
)
