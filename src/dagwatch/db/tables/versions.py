"""The history of each source's files and versions."""

from sqlalchemy import Column, Index, Table

from dagwatch.db.schema import Text, Time, foreign_key_column, metadata

# One row for each Span of each SeriesKey.
version_spans = Table(
    "version_spans",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("method", Text, primary_key=True),
    Column("first_seen_at", Time, primary_key=True),
    Column("last_seen_at", Time, nullable=False),
    # A digest for a file, and JSON for imports and providers.
    Column("value", Text, nullable=False),
    Column("modified_at", Time),
    Column("unchanged_at", Time),
    Index(None, "source_id", "first_seen_at"),
)

# The text of each version of a DAG file or a module.
file_texts = Table(
    "file_texts",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("text", Text, nullable=False),
)
